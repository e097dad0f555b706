"""The items that a caller's list or deque of any length holds before the call.

The program gets copies, in columns: of all the items as its inputs, or of a few from the host as it
runs. That is a guess, which is dropped if anything could tell a copy from its original.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.ir.failures import Overflow
from tostatic.ir.ops import BOOL, INT
from tostatic.ir.program import Type
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import item_forms, number_types, placement
from tostatic.runtime.guards import Aspect, Source, Step
from tostatic.runtime.item_forms import DeviceArrays, Form, HostArrays, Leaf, Nest, Reader, Words
from tostatic.runtime.storage import CONTENTS, UNREAD
from tostatic.stage.containers import columns, rows
from tostatic.stage.containers.columns import Column
from tostatic.stage.containers.item_layouts import FlatItem
from tostatic.stage.containers.rows import RowPlan, Rows
from tostatic.stage.core import (
    aliases,
    attempts,
    calls,
    choices,
    exceptions,
    guesses,
    heap,
    locations,
    moving,
    outside,
    provenance,
    recipes,
)
from tostatic.stage.core.attempts import attempt, caller, guards
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.outside import Found
from tostatic.stage.core.records import VALUE, Poison
from tostatic.stage.core.trace import Data, Flag, causes_of
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import Scalar

LONGEST = 2**48
_FEW, _FEW_BYTES = 64, 2**18  # To bring so little in whole costs less than a call of the host.
_MOST_LOOKUPS = 1024  # Of one place in the code, in one run.
_MOST_SURPRISES = 4**4  # Each item that did not fit has multiplied a capacity by four.


def of(found: Found, items: Sequence[object]) -> OlderItems | None:
    """None unless the items are alike, and it has not been learnt that copies will not do."""
    guess, lessons = Guess(Bet.PAD, f"the items of {found.path}"), attempt.lessons
    if not items or caller.jax_as_numpy or guesses.is_dropped(guess):
        return None
    if guess in lessons.capacities or lessons.capacities.get(guess.subject, 1) > _MOST_SURPRISES:
        return None
    if (form := item_forms.form_of(items)) is None or not _is_supported(form):
        return None
    guesses.make(guess)
    return OlderItems(found, items, form, guess)


def _is_supported(form: Form) -> bool:
    if isinstance(form, Nest):
        is_plain = issubclass(form.kind, tuple) or moving.is_movable(form.kind)
        return is_plain and all(map(_is_supported, form.children))
    if isinstance(form, item_forms.Numbers):
        return all(x.dtype in DTYPES for x in form.variants)
    return not isinstance(form, HostArrays) or form.dtype in DTYPES


@provenance.opaque
class OlderItems:
    """count: how many there are. whole: the rows of all, once they have become inputs.

    copies: a token, which a write to any copy poisons. sources: the same for the items that the
    function has added, and that have then been copied.
    written: the positions of the kept objects that the program writes to, once that is known.
    """

    def __init__(self, found: Found, items: Sequence[object], form: Form, guess: Guess) -> None:
        self.found, self.items, self.form, self.guess = found, items, form, guess
        self.reader, self.leaves = Reader(form, caller.x64), list(item_forms.leaves(form))
        self.limit = found.value.maxlen if type(found.value) is collections.deque else None
        outside.require_tracing(False)
        size = found.source.through(len).through(np.int64)
        count = outside.new_input(INT, size, f"the length of {found.path}", frozenset([guess]))
        self.count = indices.bounded(Scalar(count, int), 0, self.limit or LONGEST)
        own = tuple(map(_column, self.leaves))
        sample = _sample(form, (column.sample() for column in own))
        self.plan = RowPlan(FlatItem(sample, heap.moment(), as_copy=True).layout, own)
        self.copies, self.sources = (rows.new_token([], frozenset([guess])) for _ in range(2))
        heap.predate(self.copies)
        heap.predate(self.sources)
        self.whole: list[Data] | None = None
        self.written: list[int] = []
        self.is_read = False
        recipes.at_the_end.checks.append(self._require_copies_unnoticed)

    def give_up(self) -> NoReturn:
        guesses.drop(self.guess)

    def give_up_unless(self, flag: Flag) -> None:
        """At run time, after which the call is tried again."""
        exceptions.check(flag, Overflow(self.guess, 1))

    @property
    def _has_arrays(self) -> bool:
        """If not, the arena can hold the items, and serves better for all but a few lookups."""
        is_jax = any(column.kind is jax.Array for column in self.plan.columns)
        return is_jax or any(isinstance(leaf, HostArrays) for leaf in self.leaves)

    # Reading

    def at(self, positions: jax.Array, is_batch: bool = False) -> Rows:
        """A row for each. Those past the older items mean nothing.

        is_batch: the positions were drawn together, so the host is called each time anyway.
        """
        if self.whole is None and self._is_worth_a_lookup(positions, is_batch):
            return self._rows(self._looked_up(positions))
        return self._rows([jnp.take(x, positions, 0, mode="clip") for x in self.bring_whole()])

    def all(self) -> Rows:
        return self._rows(self.bring_whole())

    def unless_unused(self, read: Callable[[], object]) -> object:
        """`read()`, once it has been learnt that the function does not throw that away."""
        if not guesses.make(unused := Guess(Bet.UNUSED, locations.site())):
            return read()
        return Poison("an item that was popped", "Read it before you pop it.", frozenset([unused]))

    def _is_worth_a_lookup(self, positions: jax.Array, is_batch: bool) -> bool:
        is_placed = any(isinstance(x, DeviceArrays) and x.is_committed for x in self.leaves)
        if is_placed and placement.matters():
            return False
        if is_batch:
            return True
        is_small = len(self.items) <= _FEW and len(self.items) * self.plan.item_bytes <= _FEW_BYTES
        if is_small if self._has_arrays else causes_of(positions) <= {self.guess}:
            return False
        loops = [loop for loop in nest.loops if loop.start is not None]
        times = nest.unrolled * math.prod(loop.trips or math.inf for loop in loops)
        return times <= min(_MOST_LOOKUPS, (self.limit or LONGEST) // 2)

    def _looked_up(self, positions: jax.Array) -> list[Data]:
        types = [BOOL, *self._types(len(positions))]
        self._note_read()
        given = self.found.value, self.count, positions
        fits, *arrays = calls.apply(Reader.at, self.reader, *given, self.written, types)
        exceptions.check(fits, Overflow(self.guess.subject, 1))  # The next staging sees that item.
        return arrays

    def bring_whole(self) -> list[Data]:
        if self.whole is None:
            if not self._has_arrays:
                self.give_up()
            self._note_read()
            self.whole = self._as_inputs()
        return self.whole

    def _as_inputs(self) -> list[Data]:
        """Small items get more room to grow, since that costs little."""
        (_, source, path), size = self.found, len(self.items)
        room = min(max(_FEW_BYTES // max(self.plan.item_bytes, 1), 4), max(2 * size, _FEW))
        capacity = 2 ** (min(max(room, size + 1), self.limit or LONGEST) - 1).bit_length()
        later = guards.answer(self.reader.whole, source, capacity)
        guards.holds(later, Aspect("length or the items", path))
        with attempts.suspended():
            real = self.reader.whole(self.items, capacity)
        return [
            outside.bring(x, later.item(i), path)
            if isinstance(x, jax.Array)
            else outside.new_input(Type(x.shape, x.dtype), later.item(i), path)
            for i, x in enumerate(real or ())
        ]

    def _note_read(self) -> None:
        self.is_read = True
        if any(column.kind is jax.Array for column in self.plan.columns):
            outside.note_jax()

    def _types(self, capacity: int) -> list[Type]:
        return [Type((capacity, *x), dtype) for own in self.plan.columns for x, dtype in own.types]

    def _rows(self, arrays: Sequence[Any]) -> Rows:
        rest, size, data = iter(arrays), len(arrays[0]), []
        for leaf, column in zip(self.leaves, self.plan.columns):
            own = [next(rest) for _ in column.types]
            if isinstance(leaf, Words):
                tags = np.array([_words([x]).tags[0] for x in leaf.values])
                own = [jnp.take(tags, own[0], mode="clip")]
            data.append(tuple(own))
        return Rows(tuple(data), 0, size, self.copies, self.plan._replace(capacity=size, most=size))

    def note_copied(self, parts: Sequence[object]) -> None:
        aliases.entangle(self.sources, parts, aliases.links.untracked[id(self.sources)])

    # When staging is over

    def _require_copies_unnoticed(self, recipe: recipes.Recipe) -> None:
        held = heap.place(self.found.value, CONTENTS).get()
        for _, option in choices.open_options(choices.narrow(held)):
            if option is not UNREAD and not hasattr(option, "older"):
                self.give_up()  # The host would put copies in place of the items.
        if not self.is_read:
            return
        if any(heap.place(token, VALUE).times for token in (self.copies, self.sources)):
            self.give_up()
        if not (kinds := tuple(item_forms.mutable_kinds(self.form))):
            return
        copies = list(aliases.links.possible.get(id(self.copies), {}).values())
        has_moved = any(heap.place(x, heap.ADDRESS).times for x in copies)
        if (
            has_moved
            or outside.objects.identity_matters
            or recipe.hands_out([self.copies, *copies])
        ):
            self.give_up()
        written = _written(kinds)
        if self.reader.by_leaf(self.items, [x.value for x in written]) is None:
            self.give_up()
        self.written += [guards.keep(x.source) for x in written]
        if self.whole is not None and written:
            others = Source(Step.LIST, tuple(x.source for x in written))
            apart = guards.answer(self.reader.by_leaf, self.found.source.through(list), others)
            guards.holds(apart, Aspect("identity", f"an item of {self.found.path}"))


def _written(kinds: tuple[type, ...]) -> list[Found]:
    """The outside objects of these types that the program writes to."""
    arrays = [x.origin for x, first in outside.inputs.buffers if x.origin and x.value is not first]
    owners = {id(place.owner) for place in outside.writes.places} | outside.writes.tails.keys()
    objects = [x for key, x in outside.objects.found.items() if key in owners]
    return [x for x in (*arrays, *objects) if isinstance(x.value, kinds)]


def _words(values: Sequence[object]) -> Column:
    return columns.Tagged.holding([(True, x) for x in values])


def _column(leaf: Leaf) -> Column:
    if isinstance(leaf, HostArrays):
        return columns.Copies(
            np.ndarray, leaf.shape, leaf.dtype, orders=(bytes(range(len(leaf.shape))),)
        )
    if isinstance(leaf, Words):
        return _words(leaf.values)
    if isinstance(leaf, item_forms.Numbers):
        return columns.Numbers.of_types(leaf.variants)
    shape, dtype, is_weak = leaf.type.shape, leaf.type.dtype, leaf.type.weak_type
    if shape:
        return columns.JaxArrays(jax.Array, shape, dtype, is_weak)
    return columns.Numbers.of_types((number_types.Variant(jax.Array, dtype, is_weak),))


def _sample(form: Form, leaves: Iterator[object]) -> object:
    """An item, of which only the layout may be used."""
    if not isinstance(form, Nest):
        return next(leaves)
    parts, kind = [_sample(child, leaves) for child in form.children], form.kind
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts)
    if kind in (list, dict):
        return heap.born(parts if kind is list else dict(zip(form.keys, parts)))
    return heap.assembled(lambda: object.__new__(kind), form.keys, parts)
