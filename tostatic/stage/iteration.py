"""Iteration. Whatever can be indexed becomes a counted loop, and a generator calls its consumer.

Both take the whole of an iterator at once. That is a guess: if the iterator is used again, the
function is staged anew, with one `next` for each item.
"""

from __future__ import annotations

import collections.abc
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime.storage import UNBOUND
from tostatic.stage import (
    attributes,
    calls,
    containers,
    flow,
    libraries,
    loops,
    numbers,
    operators,
    prelude,
    sequences,
    state,
)
from tostatic.stage.heap import KNOWN
from tostatic.stage.numbers import Index, add, compare, sub
from tostatic.stage.state import Guess, now
from tostatic.stage.values import (
    Choice,
    LongTuple,
    Poison,
    Record,
    Scalar,
    Spread,
    is_number,
    needs_constant,
    type_of,
)
from tostatic.transpile.convert import conversion

POSITION = "position"
_IRREGULAR = (
    "a generator that is advanced step by step, inside a run-time branch or loop",
    "Iterate over it with a plain `for` loop, or make a list of it first.",
)


class _End(NamedTuple):
    result: Any = None


class Cursor(collections.abc.Iterator[Any]):
    """An iterator over something that can be indexed."""

    def __init__(self, seq: sequences.Seq) -> None:
        self.seq, self.position = seq, 0
        now.heap.born(self)

    def __next__(self) -> Any:
        return next(pull(self))


class FlatIterator(Cursor):
    """`array.flat`, which can also be indexed. view: the array, with one axis."""

    def __init__(self, view: Any) -> None:
        super().__init__(sequences.seq_of(view))  # type: ignore[arg-type]
        self.view = view


class Generator(Cursor):
    """`start(pushing)` calls the converted function. `steps` counts real, irreversible ones."""

    def __init__(self, function: types.FunctionType, start: Callable[[bool], Any]) -> None:
        self.function, self.start, self.position, self.steps = function, start, 0, 0
        self.running: Any = None
        self.is_named = False  # If so, it lives on after a loop over it is left.
        now.heap.born(self)

    def send(self, value: Any) -> Any:
        return _resume(self, lambda *result: now.flow.throw(StopIteration(*result)), value)

    def throw(self, *_: Any) -> None:
        raise Refusal("`throw` or `close` of a generator", "Let it run to its end.")

    close = throw


_INDEXED = Cursor, FlatIterator


def cursor_of(value: Any, backward: bool = False) -> Cursor:
    seq = sequences.seq_of(value, natively=True)
    assert seq
    return Cursor(sequences.backward(seq) if backward else seq)


def _position(cursor: Cursor) -> Any:
    return now.flow.single(now.heap.read(cursor, POSITION))


def _may_fuse() -> bool:
    return Guess("fuse", state.site()) not in now.lessons.dropped


def _may_take(cursor: Cursor) -> bool:
    return _may_fuse() and getattr(cursor, "running", None) is None


def _take(cursor: Cursor) -> Index:
    """Give the position of an iterator, which is then of no more use."""
    start, guess = _position(cursor), Guess("fuse", state.site())
    now.guess(guess)
    now.heap.write(cursor, POSITION, Poison(*_IRREGULAR, frozenset([guess])))
    return start


def _rest(cursor: Cursor) -> sequences.Seq:
    seq, start = cursor.seq, _take(cursor)
    return sequences.Seq(
        lambda: sub(seq.length(), start), lambda i: seq.get(add(start, i)), seq.rolls
    )


def indexable(values: Sequence[Any]) -> list[sequences.Seq] | None:
    """A `Seq` for each of `values`, or None if one has none."""
    values = list(map(now.flow.single, values))
    cursors = [value for value in values if type(value) in _INDEXED and _may_take(value)]
    seqs = [None if isinstance(value, Cursor) else sequences.seq_of(value) for value in values]
    if len(set(map(id, cursors))) != seqs.count(None):
        return None
    return [seq or _rest(value) for seq, value in zip(seqs, values)]


def each(value: Any, body: Callable[[Any], None], cells: dict[str, Any] | None = None) -> Any:
    """`for item in value: body(item)`. It gives what a generator returns."""

    def over(value: Any) -> Any:
        if isinstance(value, Generator) and _may_take(value):
            _take(value)
            if conversion(value.function, True).has_handlers or _may_stop(value.function):
                return run_inside(value, body, is_context=False)
            now.flow.consumer = body
            return value.start(True)
        if _may_fuse() and (seqs := indexable([value])):
            with loops.staging_loop(cells or {}) as loop:
                _count_through(seqs[0], body, loop)
        elif isinstance(value, Cursor) or attributes.special(value, "__next__") is not None:
            calls.call(prelude.drive, value, body)
        elif type(iterator := iterator_of(value)) is Cursor:
            calls.call(prelude.drive, iterator, body)
        else:
            return each(iterator, body, cells)
        return None

    return now.flow.deciding(lambda: over(now.flow.single(value)))


def unless_noticeable(read_ahead: Any, generator: Any) -> Any:
    """`read_ahead(generator)`, or the generator itself if it writes or calls the host."""
    with flow.Trial() as trial:
        result = calls.call(read_ahead, generator)
        places = now.heap.changed(trial.moment)
        writes = any(x.key is not KNOWN and not isinstance(x.owner, Cursor) for x in places)
        if writes or any(op.name == "host_call" for op in trial.scope.block.walk()):
            trial.abandon()
    return result if trial.is_kept else generator


def _may_stop(function: types.FunctionType) -> bool:
    is_named = not {"next", "StopIteration"}.isdisjoint(function.__code__.co_names)
    return is_named and not libraries.is_ours(function)


def run_inside(generator: Generator, body: Callable[[Any], Any], is_context: bool) -> Any:
    """Run `body` in place of each `yield`. Its jumps wait until the generator has cleaned up.

    A context manager is sent the body's exception. Any other generator is closed.
    """
    held, result = now.heap.born(loops.Counter(None)), now.heap.born(loops.Counter(None))
    closing = now.heap.born(GeneratorExit())

    def note(leaving: flow.Leaving | None) -> None:
        if leaving and is_context and leaving.target is None:
            now.flow.resume(leaving)
        now.heap.write(held, "value", leaving)
        if leaving and not is_context:
            if generator.is_named and conversion(generator.function, True).has_handlers:
                what = "leaving a loop over a generator that has `try` or `with`, and lives on"
                raise Refusal(what, "Make the generator in the `for` statement itself.")
            now.flow.throw(closing)

    def consume(value: Any) -> None:
        now.flow.split(now.flow.block(lambda _: body(value), "everything"), note)

    def run(_: flow.Target) -> None:
        now.flow.consumer = consume
        now.heap.write(result, "value", generator.start(True))

    def escape(error: BaseException) -> None:
        if isinstance(error, StopIteration):
            error = RuntimeError("generator raised StopIteration")
        if type(error) is not GeneratorExit:
            now.flow.throw(error)

    def finish(leaving: flow.Leaving | None) -> None:
        if leaving:
            now.flow.split(leaving.value, escape)
        now.flow.split(now.heap.read(held, "value"), lambda jump: jump and now.flow.resume(jump))

    now.flow.split(now.flow.block(run, None if is_context else "exceptions"), finish)
    return now.heap.read(result, "value")


def _count_through(seq: sequences.Seq, body: Callable[[Any], None], loop: loops.Loop) -> None:
    size = seq.length()

    def trip(i: Index) -> None:
        body(now.flow.deciding(lambda: seq.get(i)))
        after = now.flow.deciding(seq.length)
        if isinstance(after, Choice) or not numbers.same(after, size):
            now.lessons.drop(Guess("fuse", loop.site))

    loops.for_loop(loop, size, trip, seq.rolls)


def iterator_of(value: Any) -> Any:
    if isinstance(value := now.flow.single(value), Cursor):
        return value
    if seq := sequences.seq_of(value):
        return Cursor(seq)
    if (method := attributes.special(value, "__iter__")) is not None:
        return calls.call(method)
    if attributes.special(value, "__getitem__") is not None and not is_number(value):
        return calls.call(prelude.by_index, value)
    if isinstance(value, Record) and not is_number(value):
        raise needs_constant(value, "is iterated over")
    now.flow.throw(TypeError(f"{type_of(value).__name__!r} object is not iterable"))


def advance(iterator: Any, default: Any = UNBOUND) -> Any:
    """`next(iterator, default)`."""

    def end(*result: Any) -> Any:
        return now.flow.throw(StopIteration(*result)) if default is UNBOUND else default

    iterator = now.flow.single(iterator)
    if isinstance(iterator, Generator):
        return _first(iterator, end) if _may_take(iterator) else _resume(iterator, end)
    if isinstance(iterator, Cursor):
        position = _position(iterator)

        def step() -> Any:
            now.heap.write(iterator, POSITION, add(position, 1))
            return iterator.seq.get(position)

        return now.flow.branch(compare("lt", position, iterator.seq.length()), step, end)
    if (method := attributes.special(iterator, "__next__")) is None:
        now.flow.throw(TypeError(f"{type_of(iterator).__name__!r} object is not an iterator"))
    if default is UNBOUND:
        return calls.call(method)
    return calls.call(prelude.next_or, method, default)


def _first(generator: Generator, end: Callable[..., Any]) -> Any:
    def search(found: flow.Target) -> Any:
        def leave(item: Any) -> None:
            raise flow.Jump(found, item)

        return _ended(end, each(generator, leave))

    return now.flow.block(search)


def _resume(generator: Generator, end: Callable[..., Any], value: Any = None) -> Any:
    position = _position(generator)
    if isinstance(position, Scalar) or position != generator.steps:
        raise Refusal(*_IRREGULAR, position)
    if conversion(generator.function).has_handlers:
        what = "a generator that has `try` or `with`, and is advanced step by step"
        raise Refusal(what, _IRREGULAR[1])
    generator.running = generator.running or generator.start(False)
    generator.steps += 1
    now.heap.write(generator, POSITION, generator.steps)
    try:
        return generator.running.send(value)
    except StopIteration as stop:
        result = stop.value
    return _ended(end, result)


def _ended(end: Callable[..., Any], result: Any) -> Any:
    return end() if result is None else end(result)


def pull(value: Any) -> Any:
    """A real generator, for a loop that stays Python's own."""
    iterator = now.flow.deciding(lambda: iterator_of(value))
    for _ in range(100 * limits.UNROLLED_TRIPS):
        if isinstance(iterator, Generator):
            item = _resume(iterator, _End)
        else:
            item = now.flow.narrow(now.flow.deciding(lambda: advance(iterator, _End())))
        if type(item) is _End:
            return item.result
        if isinstance(item, Choice) and any(type(option) is _End for _, option in item.options):
            raise Refusal(*_IRREGULAR)
        yield item
    raise limits.exceeded("UNROLLED_TRIPS")


def items_of(value: Any) -> list[Any]:
    """The items one by one, which needs their number to be a constant."""
    if type(value := now.flow.single(value)) is tuple:
        return list(value)
    if seqs := indexable([value]):
        if isinstance(size := seqs[0].length(), Scalar):
            raise needs_constant(size, "is the number of items to take apart")
        return list(map(seqs[0].get, range(size)))
    return list(containers.as_items(calls.call(prelude.collect, value)).data)


def tuple_of(value: Any) -> tuple[Any, ...] | LongTuple:
    if isinstance(value := now.flow.single(value), LongTuple) or type(value) is tuple:
        return value
    if (seq := sequences.seq_of(value)) and not isinstance(seq.length(), Scalar):
        return tuple(items_of(value))
    items = calls.call(list, value)
    if not isinstance(size := containers.length(items), Scalar):
        return tuple(containers.as_items(items).data)
    loops.unroll_if_short(size.data.needs)
    return LongTuple(items)


def spread_last(value: Any) -> tuple[Any, ...]:
    items = tuple_of(value)
    return (Spread(items),) if isinstance(items, LongTuple) else items


def unpack(value: Any, shape: tuple[Any, ...]) -> list[Any]:
    """The items for a target such as `a, (b, c), *d`. Python itself then counts them."""
    value = now.flow.single(value)
    seqs = None if "*" in shape or type(value) is tuple else indexable([value])
    if seqs and isinstance(size := seqs[0].length(), Scalar):
        message = f"wrong number of values to unpack (expected {len(shape)}, got {{}})"
        now.flow.check(compare("eq", size, len(shape)), Failure(ValueError, message), size.data)
        size = len(shape)
    items = list(map(seqs[0].get, range(size))) if seqs else items_of(value)
    star = shape.index("*") if "*" in shape else len(shape)
    is_enough = len(items) >= len(shape) - ("*" in shape)
    for position, inner in enumerate(shape):
        if is_enough and isinstance(inner, tuple):
            at = position if position < star else position - len(shape)
            items[at] = tuple(unpack(items[at], inner))
    return items


@libraries.serves(zip)
def _zip(*values: Any, strict: bool = False) -> Any:
    if not values or not (seqs := indexable(values)):
        return calls.call(prelude.zipped, values, strict)
    sizes = [seq.length() for seq in seqs]
    if strict and not all(numbers.same(size, sizes[0]) for size in sizes):
        return calls.call(prelude.zipped, tuple(map(Cursor, seqs)), strict)

    def size() -> Index:
        return functools.reduce(numbers.minimum, [seq.length() for seq in seqs])

    rolls = all(seq.rolls for seq in seqs)
    return Cursor(sequences.Seq(size, lambda i: tuple(seq.get(i) for seq in seqs), rolls))


def transposed(items: LongTuple) -> Cursor:
    """`zip(*items)`."""
    held = containers.contents(items.items)
    width = len(items_of(held.sample()))
    columns = [LongTuple(calls.call(prelude.column, items, k)) for k in range(width)]
    size = numbers.select(compare("gt", held.length, 0), width, 0)
    return Cursor(sequences.Seq(lambda: size, functools.partial(containers.pick, columns), False))


@libraries.serves(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    start = operators.index(start)
    if not (seqs := indexable([iterable])):
        return calls.call(prelude.enumerated, iterator_of(iterable), start)
    (seq,) = seqs
    return Cursor(seq._replace(get=lambda i: (operators.apply(operator.add, start, i), seq.get(i))))


@libraries.serves(reversed)
def _reversed(value: Any) -> Any:
    if seq := sequences.seq_of(value := now.flow.single(value)):
        return Cursor(sequences.backward(seq))
    method = attributes.special(value, "__reversed__")
    return calls.call(prelude.by_index_backward, value) if method is None else calls.call(method)


@libraries.serves(iter)
def _iter(value: Any, sentinel: Any = UNBOUND) -> Any:
    return iterator_of(value) if sentinel is UNBOUND else calls.call(prelude.until, value, sentinel)


libraries.serves(next)(advance)
