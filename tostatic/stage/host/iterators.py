"""The caller's iterators and generators. The host takes each item, whose form is learnt.

The body of a loop is staged for each of the first few shapes, so that full batches pay nothing for
a short one. With more shapes it is staged for the first, and for sizes that are known at run time.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.runtime.feeds import END, Feed
from tostatic.runtime.result_forms import Sighting, Variant
from tostatic.runtime.steps import Build
from tostatic.sizes import meanings
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import flow, guesses, locations, nesting, outside
from tostatic.stage.core.attempts import attempt, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import TAKE_ITEMS, Bet, Guess
from tostatic.stage.core.outside import Found
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Poison
from tostatic.stage.host import item_writes, kept_items, results, services
from tostatic.stage.host.effects import Call
from tostatic.stage.host.item_writes import Held
from tostatic.stage.host.results import Given, Layout
from tostatic.stage.host.services import NOTHING
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import NEXT, Body, End, Request, StagedIterator
from tostatic.stage.numbers import indices, open_sizes
from tostatic.stage.numbers.indices import Index
from tostatic.stage.objects import plain_objects

_FEW_SHAPES = 2
_ARRAYS = ("numpy", "jax", "numbers")


class OutsideIterator(StagedIterator):
    """Its state is all on the host, so it has no places."""

    fields = ()
    is_named = True

    def __init__(self, found: Found) -> None:
        self.found = found

    @property
    def python_type(self) -> type:
        return type(self.found.value)

    def as_type(self) -> type:  # type: ignore[override]
        return self.python_type

    def attribute(self, name: str) -> NoReturn:
        what = f"`.{name}` of `{self.found.path}`, which only the host can step"
        raise Refusal(what, "Use it in a function that you pass to `tostatic.host_call`.")

    def is_same_as(self, other: Any) -> None:
        what = "`is` between two of the caller's iterators"
        raise Refusal(what, "Compare them before the call.")

    def require_copyable(self) -> None:
        raise Refusal(f"a copy of the iterator `{self.found.path}`", "Copy it before the call.")

    def merging(self, paths: Join) -> Merging:
        return Merging(Join.constant, (id(self),))

    def outlined(self) -> tuple[object, Sequence[object]]:
        return id(self), ()

    def built(self, recipe: Recipe) -> Build:  # type: ignore[override]
        return recipe.kept(self.found.source)

    def to_library(self, bridge: Bridge) -> NoReturn:
        what = f"handing the iterator `{self.found.path}` to code that we do not convert"
        raise Refusal(what, "Take its items with `for` or `next`.")

    def delegated_to(self, body: Body) -> object:
        """`yield from self`. A generator is closed with the one that delegates to it."""
        if self.python_type is not types.GeneratorType:
            return iteration.each(self, body)
        close = Call(types.GeneratorType.close, (self,), {}, may_raise=True)
        return services.until_left(lambda: iteration.each(self, body), lambda: NOTHING(close))

    def advance(self, end: End, request: Request = NEXT) -> object:
        return self._step(lambda item: item, end, is_trip=False)

    def hand_next(self, body: Body, end: End) -> object:
        return self._step(body, end, is_trip=True)

    def _step(self, body: Body, end: End, is_trip: bool) -> object:
        services.require_own_run("taking an item from an iterator", "Take it outside that.")
        path, key = self.found.path, (locations.site(), self.found.path)
        if guesses.is_dropped(TAKE_ITEMS):
            what = f"taking an item from `{path}`, which plain Python would miss after a refusal"
            raise Refusal(what, "Leave out `full_graph=False`, or pass a list.")
        for loop in nesting.nest.loops:
            loop.is_fed = True
        is_in_loop = bool(nesting.nest.loops)
        is_prepared = is_in_loop and attempt.lessons.has_long_feeds
        position, follows_writes = guards.keep(self.found.source), bool(outside.writes.lines)
        watched = {is_end for is_end in (False, True) if kept_items.is_watched(path, is_end)}
        feed = Feed(position, hash(key), path, is_in_loop, is_prepared, follows_writes, watched)

        def layout(sightings: Sequence[Sighting], given: Given, name: str) -> Layout:
            return _Items(feed, is_trip, sightings, given, name)

        def use(*box: object) -> object:
            return end(box[1]) if box[1:] else body(box[0])

        call = Call(next, (), {}, may_raise=True, is_users=True, feed=feed)
        sightings = [*seen, END] if (seen := results.seen(key)) else []
        return results.learnt(call, key, sightings, use=use, layout=layout)


serves(plain_objects.bring_iterator)(lambda found: OutsideIterator(found))


class _Items(Layout):
    """shapes: the facts for which the body is staged with fixed sizes.

    unchanged: the guess that the program writes to no item, so that it need not ask whose one is.
    is_trip: the item is for one trip of a loop. held: its parts that the trip may then change.
    """

    def __init__(
        self, feed: Feed, is_trip: bool, sightings: Sequence[Sighting], given: Given, name: str
    ) -> None:
        self.is_trip, self.held = is_trip, list[tuple[Held, object]]()
        self.feed, self.unchanged = feed, Guess(Bet.UNREAD, ("the items of", feed.path))
        variant = Variant(sightings, 0)
        self.is_end = variant.parts[:1] == END.parts[:1] and len(variant.parts) > 1
        self.sizes = [at for at, column in enumerate(variant.columns) if type(column[0]) is int]
        self.shapes = list(dict.fromkeys(map(self._shape_of, sightings)))
        shorter = _shorter(variant, sightings) if feed.is_prepared else []
        feed.is_varied |= len(self.shapes) > _FEW_SHAPES
        is_wanted = bool(shorter) or len(self.shapes) > _FEW_SHAPES
        self.is_open = is_wanted and guesses.make(Guess(Bet.SIZE, f"the items of {feed.path}"))
        if self.is_open:
            variant, self.shapes = Variant([*sightings, *shorter], 0), self.shapes[:1]
        else:
            variant.only = self.sizes, set(self.shapes)
        if len(self.shapes) > limits.RESULT_FORMS:
            why = attempt.lessons.why_fixed.get(f"the items of {feed.path}", "this code")
            what = f"items of over {limits.RESULT_FORMS} shapes from `{feed.path}`, for {why}"
            raise Refusal(what, "Pad them to a few shapes.")
        self.is_unchanged = guesses.make(self.unchanged)
        if self.is_unchanged:
            variant.held = frozenset(range(len(variant.parts)))
            firsts = {self._shape_of(x): x._replace(held=variant.held) for x in sightings}
            if variant.parts[:1] != END.parts[:1]:
                feed.expected = *feed.expected, *map(firsts.__getitem__, self.shapes)
        self.take(variant, given, name)

    def _shape_of(self, sighting: Sighting) -> tuple[Any, ...]:
        return tuple(sighting.facts[at] for at in self.sizes)

    def first_capacity(self, at: int, ndim: int) -> int:
        """Most batches are as large as the first."""
        first, *rest = column = self.variant.columns[at]
        if not self.is_open or (first == max(column) and len(set(rest) - {first}) <= _FEW_SHAPES):
            return max(*column, 1)
        return open_sizes.capacity_for(max(column) * (1 + self.feed.is_prepared), is_roomy=True)

    def passed_to(self, use: Callable[..., object], data: Sequence[Any]) -> object:
        facts = {x.position: value for x, value in zip(self.slots, data) if x.is_fact}

        def from_here(number: int) -> object:
            if number == len(self.shapes):
                return self._use(use, data, {})
            sizes = {at: size for at, size in zip(self.sizes, self.shapes[number]) if at in facts}
            is_last = number == len(self.shapes) - 1 and not self.is_open
            fits = is_last or indices.all_of([facts[at] == size for at, size in sizes.items()])
            rest = functools.partial(from_here, number + 1)
            return flow.branch(fits, lambda: self._use(use, data, sizes), rest)

        return from_here(0)

    def _use(
        self, use: Callable[..., object], data: Sequence[Any], sizes: dict[int, int]
    ) -> object:
        kept_items.expire(self.feed.path, self.is_end)
        box = self.staged(data, sizes)
        held, self.held = self.held, []
        if not held:
            return use(*box)
        try:
            return item_writes.around(lambda: use(*box), [x for x, _ in held], self.feed.key)
        finally:
            for (position, value), owner in held:
                super().note_made(position, value, owner)

    def note_made(self, position: int, value: Any, owner: object) -> None:
        if position in self.variant.held and not self.is_end:
            kept_items.note(self.feed, position, owner)
        is_stored = self.is_trip and not self.is_unchanged and isinstance(value, (NDArray, dict))
        if is_stored and position in self.variant.held:
            self.held.append((Held(position, value), owner))
        else:
            super().note_made(position, value, owner)

    def cut(self, position: int, data: Any, sizes: Sequence[Index]) -> Any:
        """A kernel would not know that the host has given just these sizes, and copy the array."""
        if all(at in self.variant.fixed for at in self.facts_of(position)):
            return data
        shape = [size if type(size) is int else most for size, most in zip(sizes, data.shape)]
        arguments = data, *(size if type(size) is int else indices.data(size) for size in sizes)
        corner = functools.partial(jax.lax.slice, data, [0] * data.ndim, shape)
        return meanings.meant("at_least", arguments, lambda: jax.lax.copy_p.bind(corner()))

    def blame_for_change(self) -> object:
        return Poison("", "", frozenset([self.unchanged])) if self.is_unchanged else None


def _shorter(variant: Variant, sightings: Sequence[Sighting]) -> list[Sighting]:
    """The first, as it would be with no rows. Its first array tells how many it has."""
    first, parts = sightings[0], zip(variant.parts, variant.starts)
    leading = [start for part, start in parts if part.role in _ARRAYS and part.ndim]
    rows = {at for at in leading if variant.columns[at] == variant.columns[leading[0]]}
    facts = tuple(0 if at in rows else fact for at, fact in enumerate(first.facts))
    return [first._replace(facts=facts)] if rows else []
