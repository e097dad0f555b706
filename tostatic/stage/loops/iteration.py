"""Iteration. Whatever can be indexed becomes a counted loop, and a generator calls its consumer.

Both take the whole of an iterator at once. That is a guess: if the iterator is used again, the
function is staged anew, with one step for each item.
"""

from __future__ import annotations

import functools
import types
from collections import abc
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import (
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    operations,
    provenance,
)
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import Loop
from tostatic.stage.core.protocol import Kind, Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, Poison, Record, Spread, needs_constant, record
from tostatic.stage.core.trace import Flag
from tostatic.stage.loops import loop_prelude, rolling
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, add, compare, sub
from tostatic.stage.numbers.scalars import Scalar, is_number
from tostatic.stage.objects.plain_objects import PlainObject

Body = Callable[[Any], object]
End = Callable[[object], object]  # Is given what a generator returns, when no item is left.
_OUTLIVING = "an iterator that outlives the compiled function", "Make a list of it."
_TAKEN = "an iterator that a loop has used up", "Make a list of it first."


class Request(NamedTuple):
    """What resumes an iterator: a value that is sent, or an exception that is thrown in."""

    value: object = None
    error: BaseException | None = None

    @property
    def closes(self) -> bool:
        return isinstance(self.error, GeneratorExit)

    def delivered(self) -> object:
        return self.value if self.error is None else exceptions.throw(self.error)


NEXT = Request()


class ConvertedIterator(PlainObject[object]):
    """The adapter for an iterator of the prelude's."""

    def built(self, recipe: Recipe) -> NoReturn:
        raise Refusal(*_OUTLIVING)


@provenance.opaque
class StagedIterator(Kind, Iterator[Any]):
    """An iterator of our own. fields: its places, one of which is "position".

    is_named: a variable holds it, so it lives on after a loop over it is left.
    """

    methods: ClassVar[tuple[str, ...]] = ("__next__", "__iter__")
    fields: ClassVar[tuple[str, ...]]
    is_named = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        return step(self, stop)

    def advance(self, end: End, request: Request = NEXT) -> object:
        """The next item, or `end(result)`."""
        raise NotImplementedError

    def hand_next(self, body: Body, end: End) -> object:
        """`body` of the next item. An iterator may stage that once for each kind of item."""
        return body(step(self, end))

    def may_push(self) -> bool:
        return False

    def push(self, body: Body) -> object:
        """Call `body` on each item, and give what a generator returns."""
        raise NotImplementedError

    def field(self, name: str) -> Any:
        return choices.single(heap.read(self, name))

    def take(self) -> Guess:
        """Guess that it is of no more use."""
        guesses.make(guess := fusing())
        heap.write(self, "position", Poison(*_TAKEN, frozenset([guess])))
        return guess

    def special(self, name: str) -> object:
        return self.get_attribute(name) if name in StagedIterator.methods else None

    def get_attribute(self, name: str) -> object:
        return getattr(self, name) if name in self.methods else super().get_attribute(name)

    def as_type(self) -> NoReturn:
        raise Refusal("`type` of an iterator", "Use `isinstance` with `collections.abc.Iterator`.")

    def assigned_to(self, name: str | None) -> None:
        self.is_named = True

    def sort(self) -> Hashable:
        """Iterators of one class and sort merge."""
        return None

    def merging(self, paths: Join) -> Merging:
        return Merging(Join.by_value, (type(self), self.sort()), Join.keep_older)

    def changing_places(self) -> list[Hashable]:
        return list(self.fields)

    def built(self, recipe: Recipe) -> NoReturn:
        raise Refusal(*_OUTLIVING)

    def to_library(self, bridge: Bridge) -> Iterator[object]:
        return iter(list(map(bridge.export, items_of(self))))


@record
class View(Record):
    """The sequence `make(*parts)`. Unlike a `Seq`, it can pass through a join."""

    make: Callable[..., Seq]
    parts: tuple[object, ...]
    static = ("make",)

    def as_sequence(self) -> Seq:
        return self.make(*self.parts)


class Cursor(StagedIterator):
    """An iterator over `source`, which can be indexed. seq: that, unless a join has made us."""

    fields = ("source", "position")
    seq: Seq | None = None

    def __init__(self, source: object) -> None:
        self.source, self.position, self.seq = source, 0, sequence(source)
        heap.born(self)

    def rest(self) -> View:
        """The items that are left, taken at once."""
        view = View(_after, (self.field("source"), self.field("position")))
        self.take()
        return view

    def advance(self, end: End, request: Request = NEXT) -> object:
        position, seq = self.field("position"), self.seq or sequence(self.field("source"))

        def take_one() -> object:
            heap.write(self, "position", add(position, 1))
            return seq.get(position)

        return flow.branch(compare("lt", position, seq.length()), take_one, lambda: end(None))


def over(make: Callable[..., Seq], *parts: object) -> Cursor:
    return Cursor(View(make, parts))


def fusing() -> Guess:
    return Guess(Bet.FUSE, locations.site())


def stop(result: object) -> NoReturn:
    exceptions.throw(StopIteration() if result is None else StopIteration(result))


# All the items at once


def sequence(source: object) -> Seq:
    seq = of(choices.single(source)).as_sequence()
    assert seq
    return seq


def item_at(seq: Seq, key: object) -> Any:
    return seq.get(indices.checked(operations.index(key), seq.length(), "index out of range"))


def _after(source: object, start: Index) -> Seq:
    seq = sequence(source)
    return Seq(lambda: sub(seq.length(), start), lambda i: seq.get(add(start, i)), seq.rolls)


def backward(source: object) -> Cursor:
    return over(_backward, source, sequence(source).length())


def _backward(source: object, size: Index) -> Seq:
    seq = sequence(source)
    return Seq(lambda: size, lambda i: seq.get(sub(sub(size, 1), i)), seq.rolls)


def _as_source(value: object) -> object:
    """`value` as a `Cursor` holds it, or None if it cannot be indexed."""
    if (seq := of(value).as_sequence()) is None:
        return None
    is_hashed = issubclass(type_of(value), (dict, set, abc.MappingView))
    return View(_of_size, (value, seq.length())) if is_hashed else value


def _of_size(source: object, size: Index) -> Seq:
    """A dict or a set must keep the size that it had when its iterator was made."""

    def length() -> Index:
        failure = Failure(RuntimeError, "dictionary changed size during iteration")
        exceptions.check(compare("eq", seq.length(), size), failure)
        return size

    return (seq := sequence(source))._replace(length=length)


def indexable(values: Sequence[object]) -> list[object] | None:
    """A source for a `Cursor` from each of `values`, or None if one has none."""
    given = list(map(choices.single, values))
    cursors = {id(x) for x in given if isinstance(x, Cursor) and not guesses.is_dropped(fusing())}
    sources = list(map(_as_source, given))
    if len(cursors) != sum(source is None for source in sources):
        return None
    return [x.rest() if source is None else source for source, x in zip(sources, given)]


def _whole(value: object) -> Seq | None:
    sources = indexable([value])
    return sequence(sources[0]) if sources else None


def each(value: object, body: Body, cells: dict[str, types.CellType] | None = None) -> Any:
    """`for item in value: body(item)`. It gives what a generator returns."""

    def run(value: object) -> object:
        if isinstance(value, StagedIterator) and value.may_push():
            return value.push(body)
        if not guesses.is_dropped(fusing()) and (seq := _whole(value)):
            with rolling.staging_loop(cells or {}) as loop:
                _count_through(seq, body, loop)
            return None
        if operations.special(value, "__next__") is None:
            value = iterator_of(value)
            if type(value) is not Cursor:
                return each(value, body, cells)
        with rolling.staging_loop(cells or {}) as loop:
            return flow.block(functools.partial(_step_through, value, body, loop))

    return choices.deciding(lambda: run(choices.single(value)))


def _step_through(iterator: Any, body: Body, loop: Loop, done: flow.Target) -> None:
    def end(result: object) -> NoReturn:
        raise flow.Jump(done, result)

    def trip() -> None:
        iterator.hand_next(body, end) if is_ours else body(step(iterator, end))

    if (is_ours := isinstance(iterator, StagedIterator)) and not iterator.fields:
        return rolling.roll_while(loop, True, lambda: True, trip)  # Only a run knows its end.
    rolling.while_loop(loop, lambda: True, trip)


def _count_through(seq: Seq, body: Body, loop: Loop) -> None:
    size = seq.length()
    if not indices.same(size, seq.length()):  # Another name for the same list may change it.
        return _walk_through(seq, body, loop)

    def trip(i: Index) -> None:
        body(choices.deciding(lambda: seq.get(i)))
        after = choices.deciding(seq.length)
        if isinstance(after, Choice) or not indices.same(after, size):
            guesses.drop(Guess(Bet.FUSE, loop.site))

    rolling.for_loop(loop, size, trip, seq.rolls)


def _walk_through(seq: Seq, body: Body, loop: Loop) -> None:
    done = loop.counter = heap.born(heap.Places(count=0))

    def position() -> Index:
        return indices.bounded(heap.read(done, "count"), 0, 2**48)

    def trip() -> None:
        heap.write(done, "count", add(i := position(), 1))
        body(choices.deciding(lambda: seq.get(i)))

    def test() -> Flag:
        return compare("lt", position(), choices.deciding(seq.length))

    rolling.roll_while(loop, test(), test, trip)


def items_of(value: object) -> list[Any]:
    """The items one by one, which needs their number to be a constant."""
    if type(value := choices.single(value)) is tuple:
        return list(value)
    if seq := _whole(value):
        size = indices.require_fixed(seq.length(), "is the number of items to take apart")
        return list(map(seq.get, range(size)))
    return list(operations.fixed_items(calls.call(loop_prelude.collect, value)).data)


def unpack(value: object, shape: tuple[object, ...]) -> list[object]:
    """The items for a target such as `a, (b, c), *d`. Python itself then counts them."""
    value = choices.single(value)
    star = next((i for i, part in enumerate(shape) if isinstance(part, str)), len(shape))
    seq = None if "*." in shape or type(value) is tuple else _whole(value)
    size = seq.length() if seq else 0
    if seq and not indices.is_fixed(size):
        items = _counted_out(seq, size, star, len(shape))
    else:
        items = list(map(seq.get, range(size))) if seq else items_of(value)  # type: ignore[arg-type]
    if star == len(shape) != len(items):  # Here, so that other paths may have the right number.
        few = f"not enough values to unpack (expected {star}, got {len(items)})"
        many = f"too many values to unpack (expected {star})"
        exceptions.throw(ValueError(few if len(items) < star else many))
    is_enough = len(items) >= len(shape) - (star < len(shape))
    for position, inner in enumerate(shape):
        if is_enough and isinstance(inner, tuple):
            at = position if position < star else position - len(shape)
            items[at] = tuple(unpack(items[at], inner))
    return items


def _counted_out(seq: Seq, size: Scalar, star: int, count: int) -> list[object]:
    """So many items, of a run-time number. One `Spread` has all for the star, if there is any."""
    is_exact = star == count
    fits = compare("eq", size, count) if is_exact else compare("ge", size, count - 1)
    message = f"wrong number of values to unpack (expected {count - (not is_exact)}, got {{}})"
    exceptions.check(fits, Failure(ValueError, message), size.data)
    if is_exact:
        return list(map(seq.get, range(count)))
    first, last = list(map(seq.get, range(star))), range(star + 1 - count, 0)
    middle = Seq(lambda: sub(size, count - 1), lambda i: seq.get(add(i, star)))
    rest = calls.call(loop_prelude.collect, over(lambda: middle))
    return [*first, Spread(rest), *(seq.get(add(size, i)) for i in last)]


# One item at a time


def iterator_of(value: object) -> object:
    if (source := _as_source(value := choices.single(value))) is not None:
        return Cursor(source)
    if (method := operations.special(value, "__iter__")) is not None:
        return calls.call(method)
    if not is_number(value):
        if operations.special(value, "__getitem__") is not None:
            return calls.call(loop_prelude.by_index, value)
        if isinstance(value, Record):
            raise needs_constant(value, "is iterated over")
    exceptions.throw(TypeError(f"{type_of(value).__name__!r} object is not iterable"))


def step(iterator: object, end: End, request: Request = NEXT) -> object:
    """The next item of any iterator, or `end(result)`."""

    def advance() -> object:
        single = choices.single(iterator)
        args: list[object]
        is_ours = isinstance(single, StagedIterator)
        if is_ours and (request is NEXT or "send" in single.methods):
            return single.advance(end, request)
        if request.error is not None:
            throw = calls.call(getattr, single, "throw", None)
            method, args = throw or request.delivered(), [request.error]
        elif request.value is not None:
            method, args = operations.get_attribute(single, "send"), [request.value]
        elif (method := operations.special(single, "__next__")) is None:
            exceptions.throw(TypeError(f"{type_of(single).__name__!r} object is not an iterator"))
        else:
            args = []
        if end is stop:
            return calls.call(method, *args)
        return calls.call(loop_prelude.item_or, lambda result: end(result), method, *args)

    return choices.deciding(advance)


def close(iterator: object) -> None:
    choices.split(calls.call(getattr, iterator, "close", None), lambda x: x and calls.call(x))


@serves(next)
def _next(iterator: object, default: object = UNBOUND) -> object:
    end: End = stop if default is UNBOUND else lambda _: default

    def first(found: flow.Target) -> object:
        def leave(item: object) -> NoReturn:
            raise flow.Jump(found, item)

        return end(each(iterator, leave))

    # A search, as in `next(x for x in xs if test(x))`, is best as a counted loop.
    iterator = choices.single(iterator)
    is_search = isinstance(iterator, StagedIterator) and not iterator.is_named
    return flow.block(first) if is_search and iterator.may_push() else step(iterator, end)


def pull(value: object) -> Iterator[object]:
    """A real generator, for a loop that stays Python's own."""
    iterator = choices.deciding(lambda: iterator_of(value))
    for _ in range(100 * limits.UNROLLED_TRIPS):
        item = choices.narrow(step(iterator, lambda _: UNBOUND))
        if item is UNBOUND:
            return
        if any(option is UNBOUND for _, option in choices.open_options(item)):
            raise needs_constant(item, "ends a loop in a class body, or around an `except*`")
        yield item
    raise limits.exceeded("UNROLLED_TRIPS")
