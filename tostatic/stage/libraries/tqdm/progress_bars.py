"""Progress bars. The bar is on the host, and a loop over it is the loop over what it wraps."""

from __future__ import annotations

import functools
import time
import types
from typing import Any

from tqdm.std import tqdm

from tostatic.runtime.host_objects import HostObjects
from tostatic.stage.core import calls, choices, flow, guesses, heap, outside, provenance
from tostatic.stage.core.callees import Args, Effects, Group, Keywords, rule_for
from tostatic.stage.core.protocol import adapts, type_of
from tostatic.stage.core.records import record
from tostatic.stage.host import effects, services
from tostatic.stage.host.effects import Call
from tostatic.stage.host.iterators import OutsideIterator
from tostatic.stage.host.services import (
    AS_MANAGER,
    COUNT,
    NOTHING,
    OBJECTS,
    TRUTH,
    Outside,
    Served,
    unused,
)
from tostatic.stage.loops import iteration, loop_prelude
from tostatic.stage.loops.iteration import NEXT, Body, End, Request, StagedIterator
from tostatic.stage.numbers import indices

_INTERVAL = 1e-3  # A loop with quicker trips tells the host of several at once.
_CHANGING = """clear close reset unpause set_postfix set_postfix_str set_description
    set_description_str""".split()  # noqa: SIM905


services.describe(
    tqdm,
    dict.fromkeys(_CHANGING, NOTHING) | dict.fromkeys(["update", "refresh"], unused) | AS_MANAGER,
    {"n": COUNT, "total": COUNT, "disable": TRUTH, "desc": services.string},
    services.entered,
)
services.serve({tqdm.write.__func__: NOTHING})


class _Bar:
    """What the two kinds of bar share."""

    __slots__ = ()
    itself: Any

    def wrapped(self) -> object:
        raise NotImplementedError

    def served(self, name: str) -> object:
        if name == "write":
            return types.MethodType(tqdm.write.__func__, type_of(self.itself))
        return super().served(name)  # type: ignore[misc]

    def special(self, name: str) -> object:
        if name == "__iter__":
            return lambda: Progress(self.itself, self.wrapped())
        return super().special(name)  # type: ignore[misc]

    def get_length(self) -> object:
        items = choices.single(self.wrapped())
        is_sized = hasattr(type_of(items), "__len__")
        return calls.call(len, items) if is_sized else COUNT(Call(len, (self.itself,), {}, True))

    def as_truth(self) -> object:
        has_items = choices.single(self.wrapped()) is not None
        return effects.ask(_is_true, self.itself, has_items).data  # type: ignore[attr-defined]


def _is_true(bar: tqdm, has_items: bool) -> bool:
    return (has_items and bar.total is None) or bool(bar)


@record
class NewBar(_Bar, Served):  # type: ignore[misc]
    """items: what it wraps. The real bar knows only their number."""

    items: object

    def wrapped(self) -> object:
        return self.items


@adapts(tqdm)
class OutsideBar(_Bar, Outside):  # type: ignore[misc]
    __slots__ = ()

    def wrapped(self) -> object:
        return outside.attribute(self.value, "iterable", self.value.iterable)

    def get_plainly(self, name: str, fallback: object = None) -> object:
        return self.served(name) if hasattr(self.value, name) else super().get_plainly(name)


def _is_bar(kind: type) -> bool:
    return issubclass(kind, tqdm) and provenance.package_of(kind) == "tqdm"


@rule_for(Group.INSTANCES(type), when=_is_bar, effects=Effects.HOST)
def _make(kind: type, args: Args, kwargs: Keywords) -> NewBar:
    named = {**dict(zip(("iterable", "desc", "total"), args)), **kwargs}
    items = choices.single(named.pop("iterable", None))
    desc, total = named.pop("desc", None), choices.single(named.pop("total", None))
    if total is None and items is not None:
        total = calls.call(loop_prelude.length_or_none, items)
    call = services.call_of(kind, (None, desc, total, *args[3:]), named)
    return NewBar(effects.as_stream(call, kind).data, kind, items)


class _Counter:
    """The host's side of a loop over a bar. As a manager, it closes the bar."""

    def __init__(self, objects: HostObjects, bar: tqdm, iterator: object) -> None:
        """iterator: what the bar wraps, if that is one of the caller's iterators."""
        self.iterator = iterator
        self.bar, self.first, self.done, self.stride = bar, bar.n, 0, 1
        self.interval = _INTERVAL if bar.disable else min(_INTERVAL, bar.mininterval)
        self.told_at = time.perf_counter()
        objects.entered.append(self)

    def advance(self, done: int) -> int:
        """It gives the number of trips after which it is to be told again."""
        self.bar.update(done - self.done)
        is_quick = (now := time.perf_counter()) - self.told_at < self.interval
        self.done, self.told_at = done, now
        self.stride = self.stride * 4 if is_quick else max(self.stride // 4, 1)
        return done + self.stride

    def finish(self, objects: HostObjects, done: int) -> None:
        self.done = done
        objects.leave(self)

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.n = self.first + self.done
            self.bar.close()
        elif isinstance(self.iterator, types.GeneratorType) and _closes_when_disabled():
            self.iterator.close()


def count_trips(*args: Any) -> _Counter:
    return _Counter(*args)


@functools.cache
def _closes_when_disabled() -> bool:
    """Some versions then delegate to a generator, so that `break` closes that too."""
    next(iter(tqdm(items := (x for x in range(2)), disable=True)))
    return next(items, None) is None


class Progress(StagedIterator):
    """position: the number of items that it has given. due: that at which it tells the host."""

    fields = ("counter", "items", "position", "due")

    def __init__(self, bar: object, items: object) -> None:
        services.require_own_run()
        self.items = items
        iterator = items if isinstance(items, OutsideIterator) else None
        self.counter = effects.as_stream(Call(count_trips, (OBJECTS, bar, iterator), {}), _Counter)
        self.position, self.due = 0, 1
        heap.born(self)

    def may_push(self) -> bool:
        is_new = not heap.place(self, "position").times and type(self.position) is int
        return is_new and not guesses.is_dropped(iteration.fusing())

    def push(self, body: Body) -> None:
        counter, items = self.field("counter"), heap.read(self, "items")
        self.take()
        trips = heap.born(heap.Places(position=0, due=1))

        def trip(item: object) -> None:
            body(item)
            heap.write(trips, "position", indices.add(heap.read(trips, "position"), 1))
            _tell(counter, trips)

        services.until_left(lambda: iteration.each(items, trip), lambda: _finish(counter, trips))

    def advance(self, end: End, request: Request = NEXT) -> object:
        counter, position = self.field("counter"), self.field("position")
        heap.write(self, "items", items := iteration.iterator_of(heap.read(self, "items")))
        _tell(counter, self)

        def run(given: flow.Target) -> object:
            def finish(result: object) -> None:
                _finish(counter, self)
                raise flow.Jump(given, end(None))

            item = iteration.step(items, finish)
            heap.write(self, "position", indices.add(position, 1))
            return item

        return flow.block(run)


def _tell(counter: object, trips: object) -> None:
    done = heap.read(trips, "position")

    def tell() -> None:
        heap.write(trips, "due", COUNT(Call(_Counter.advance, (counter, done), {}, True)))

    flow.branch(indices.compare("ge", done, heap.read(trips, "due")), tell)


def _finish(counter: object, trips: object) -> None:
    NOTHING(Call(_Counter.finish, (counter, OBJECTS, heap.read(trips, "position")), {}, True))
