"""Iteration. Whatever can be indexed becomes a counted loop, and a generator calls its consumer.

Both take the whole of an iterator at once. That is a guess: if the iterator is used again, the
function is staged anew, with one `next` for each item.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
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
    nesting,
    operations,
    provenance,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.heap import KNOWN
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import Kind, Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, Leaving, Poison, Record, needs_constant
from tostatic.stage.loops import loop_prelude, rolling
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, add, compare, sub
from tostatic.stage.numbers.scalars import Scalar, is_number
from tostatic.stage.objects.plain_objects import PlainObject
from tostatic.transpile.convert import conversion

POSITION = "position"
_IRREGULAR = (
    "a generator that is advanced step by step, inside a run-time branch or loop",
    "Iterate over it with a plain `for` loop, or make a list of it first.",
)


class _End(NamedTuple):
    result: Any = None


class _Pushed(PerAttempt):
    """consumer: what the generator that is about to start hands its items to."""

    def __init__(self) -> None:
        self.consumer: Callable[[Any], Any] | None = None


pushed = _Pushed()


@provenance.opaque
class Cursor(Kind, Iterator[Any]):
    """An iterator over something that can be indexed."""

    methods: ClassVar[tuple[str, ...]] = ("__next__", "__iter__")

    def __init__(self, seq: Seq) -> None:
        self.seq, self.position = seq, 0
        heap.born(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(pull(self))

    def special(self, name: str) -> Any:
        return self.get_attribute(name) if name in ("__next__", "__iter__") else None

    def get_attribute(self, name: str) -> Any:
        if name not in self.methods:
            return super().get_attribute(name)
        return types.MethodType(getattr(type(self), name), self)

    def as_type(self) -> NoReturn:
        raise Refusal("`type` of an iterator", "Use `isinstance` with `collections.abc.Iterator`.")

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Cursor:
        return self

    def built(self, recipe: Recipe) -> NoReturn:
        raise outliving()

    def to_library(self, bridge: Bridge) -> Iterator[Any]:
        return iter(list(map(bridge.export, items_of(self))))


class Generator(Cursor):
    """`start(pushing)` calls the converted function. `steps` counts real, irreversible ones."""

    methods = (*Cursor.methods, "send", "throw", "close")
    real_class = types.GeneratorType

    def __init__(self, function: types.FunctionType, start: Callable[[bool], Any]) -> None:
        self.function, self.start, self.position, self.steps = function, start, 0, 0
        self.running: Any = None
        self.is_named = False  # If so, it lives on after a loop over it is left.
        heap.born(self)

    def assigned_to(self, name: str | None) -> None:
        self.is_named = True

    def send(self, value: Any) -> Any:
        return _resume(self, lambda *result: exceptions.throw(StopIteration(*result)), value)

    def throw(self, *_: Any) -> None:
        raise Refusal("`throw` or `close` of a generator", "Let it run to its end.")

    close = throw


def outliving() -> Refusal:
    return Refusal("an iterator that outlives the compiled function", "Make a list of it.")


def item_at(seq: Seq, key: object) -> Any:
    return seq.get(indices.checked(operations.index(key), seq.length(), "index out of range"))


def _position(cursor: Cursor) -> Any:
    return choices.single(heap.read(cursor, POSITION))


def _may_fuse() -> bool:
    return not guesses.is_dropped(Guess(Bet.FUSE, locations.site()))


def _may_take(cursor: Cursor) -> bool:
    return _may_fuse() and getattr(cursor, "running", None) is None


def _take(cursor: Cursor) -> Index:
    """Give the position of an iterator, which is then of no more use."""
    start, guess = _position(cursor), Guess(Bet.FUSE, locations.site())
    guesses.make(guess)
    heap.write(cursor, POSITION, Poison(*_IRREGULAR, frozenset([guess])))
    return start


def _rest(cursor: Cursor) -> Seq:
    seq, start = cursor.seq, _take(cursor)
    return Seq(lambda: sub(seq.length(), start), lambda i: seq.get(add(start, i)), seq.rolls)


def indexable(values: Sequence[Any]) -> list[Seq] | None:
    """A `Seq` for each of `values`, or None if one has none."""
    values = list(map(choices.single, values))
    cursors = [
        value
        for value in values
        if isinstance(value, Cursor) and not isinstance(value, Generator) and _may_take(value)
    ]
    seqs = [of(value).as_sequence() for value in values]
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
            pushed.consumer = body
            return value.start(True)
        if _may_fuse() and (seqs := indexable([value])):
            with rolling.staging_loop(cells or {}) as loop:
                _count_through(seqs[0], body, loop)
        elif isinstance(value, Cursor) or operations.special(value, "__next__") is not None:
            calls.call(loop_prelude.drive, value, body)
        elif type(iterator := iterator_of(value)) is Cursor:
            calls.call(loop_prelude.drive, iterator, body)
        else:
            return each(iterator, body, cells)
        return None

    return choices.deciding(lambda: over(choices.single(value)))


def unless_noticeable(read_ahead: Any, generator: Any) -> Any:
    """`read_ahead(generator)`, or the generator itself if it writes or calls the host."""
    with flow.Trial() as trial:
        result = calls.call(read_ahead, generator)
        places = heap.changed(trial.moment)
        writes = any(x.key is not KNOWN and not isinstance(x.owner, Cursor) for x in places)
        if writes or any(op.name == "host_call" for op in trial.region.block.walk()):
            trial.abandon()
    return result if trial.is_kept else generator


def _may_stop(function: types.FunctionType) -> bool:
    is_named = not {"next", "StopIteration"}.isdisjoint(function.__code__.co_names)
    return is_named and not provenance.is_ours(function)


def run_inside(generator: Generator, body: Callable[[Any], Any], is_context: bool) -> Any:
    """Run `body` in place of each `yield`. Its jumps wait until the generator has cleaned up.

    A context manager is sent the body's exception. Any other generator is closed.
    """
    held, result = heap.born(rolling.Counter(None)), heap.born(rolling.Counter(None))
    closing = heap.born(GeneratorExit())

    def note(leaving: Leaving | None) -> None:
        if leaving and is_context and leaving.target is None:
            flow.resume(leaving)
        heap.write(held, "value", leaving)
        if leaving and not is_context:
            if generator.is_named and conversion(generator.function, True).has_handlers:
                what = "leaving a loop over a generator that has `try` or `with`, and lives on"
                raise Refusal(what, "Make the generator in the `for` statement itself.")
            exceptions.throw(closing)

    def consume(value: Any) -> None:
        choices.split(flow.block(lambda _: body(value), "everything"), note)

    def run(_: flow.Target) -> None:
        pushed.consumer = consume
        heap.write(result, "value", generator.start(True))

    def escape(error: BaseException) -> None:
        if isinstance(error, StopIteration):
            error = RuntimeError("generator raised StopIteration")
        if type(error) is not GeneratorExit:
            exceptions.throw(error)

    def finish(leaving: Leaving | None) -> None:
        if leaving:
            choices.split(leaving.value, escape)
        choices.split(heap.read(held, "value"), lambda jump: jump and flow.resume(jump))

    choices.split(flow.block(run, None if is_context else "exceptions"), finish)
    return heap.read(result, "value")


def _count_through(seq: Seq, body: Callable[[Any], None], loop: nesting.Loop) -> None:
    size = seq.length()

    def trip(i: Index) -> None:
        body(choices.deciding(lambda: seq.get(i)))
        after = choices.deciding(seq.length)
        if isinstance(after, Choice) or not indices.same(after, size):
            guesses.drop(Guess(Bet.FUSE, loop.site))

    rolling.for_loop(loop, size, trip, seq.rolls)


def iterator_of(value: Any) -> Any:
    if isinstance(value := choices.single(value), Cursor):
        return value
    if seq := of(value).as_sequence():
        return Cursor(seq)
    if (method := operations.special(value, "__iter__")) is not None:
        return calls.call(method)
    if operations.special(value, "__getitem__") is not None and not is_number(value):
        return calls.call(loop_prelude.by_index, value)
    if isinstance(value, Record) and not is_number(value):
        raise needs_constant(value, "is iterated over")
    exceptions.throw(TypeError(f"{type_of(value).__name__!r} object is not iterable"))


def advance(iterator: Any, default: Any = UNBOUND) -> Any:
    """`next(iterator, default)`."""

    def end(*result: Any) -> Any:
        return exceptions.throw(StopIteration(*result)) if default is UNBOUND else default

    iterator = choices.single(iterator)
    if isinstance(iterator, Generator):
        return _first(iterator, end) if _may_take(iterator) else _resume(iterator, end)
    if isinstance(iterator, Cursor):
        position = _position(iterator)

        def step() -> Any:
            heap.write(iterator, POSITION, add(position, 1))
            return iterator.seq.get(position)

        return flow.branch(compare("lt", position, iterator.seq.length()), step, end)
    if (method := operations.special(iterator, "__next__")) is None:
        exceptions.throw(TypeError(f"{type_of(iterator).__name__!r} object is not an iterator"))
    if default is UNBOUND:
        return calls.call(method)
    return calls.call(loop_prelude.next_or, method, default)


def _first(generator: Generator, end: Callable[..., Any]) -> Any:
    def search(found: flow.Target) -> Any:
        def leave(item: Any) -> None:
            raise flow.Jump(found, item)

        return _ended(end, each(generator, leave))

    return flow.block(search)


def _resume(generator: Generator, end: Callable[..., Any], value: Any = None) -> Any:
    position = _position(generator)
    if isinstance(position, Scalar) or position != generator.steps:
        raise Refusal(*_IRREGULAR, position)
    if conversion(generator.function).has_handlers:
        what = "a generator that has `try` or `with`, and is advanced step by step"
        raise Refusal(what, _IRREGULAR[1])
    generator.running = generator.running or generator.start(False)
    generator.steps += 1
    heap.write(generator, POSITION, generator.steps)
    try:
        return generator.running.send(value)
    except StopIteration as stop:
        result = stop.value
    return _ended(end, result)


def _ended(end: Callable[..., Any], result: Any) -> Any:
    return end() if result is None else end(result)


def pull(value: Any) -> Any:
    """A real generator, for a loop that stays Python's own."""
    iterator = choices.deciding(lambda: iterator_of(value))
    for _ in range(100 * limits.UNROLLED_TRIPS):
        if isinstance(iterator, Generator):
            item = _resume(iterator, _End)
        else:
            item = choices.narrow(choices.deciding(lambda: advance(iterator, _End())))
        if type(item) is _End:
            return item.result
        if isinstance(item, Choice) and any(type(option) is _End for _, option in item.options):
            raise Refusal(*_IRREGULAR)
        yield item
    raise limits.exceeded("UNROLLED_TRIPS")


def items_of(value: Any) -> list[Any]:
    """The items one by one, which needs their number to be a constant."""
    if type(value := choices.single(value)) is tuple:
        return list(value)
    if seqs := indexable([value]):
        if isinstance(size := seqs[0].length(), Scalar):
            raise needs_constant(size, "is the number of items to take apart")
        return list(map(seqs[0].get, range(size)))
    return list(operations.fixed_items(calls.call(loop_prelude.collect, value)).data)


def unpack(value: Any, shape: tuple[Any, ...]) -> list[Any]:
    """The items for a target such as `a, (b, c), *d`. Python itself then counts them."""
    value = choices.single(value)
    seqs = None if "*" in shape or type(value) is tuple else indexable([value])
    if seqs and isinstance(size := seqs[0].length(), Scalar):
        message = f"wrong number of values to unpack (expected {len(shape)}, got {{}})"
        exceptions.check(compare("eq", size, len(shape)), Failure(ValueError, message), size.data)
        size = len(shape)
    items = list(map(seqs[0].get, range(size))) if seqs else items_of(value)
    star = shape.index("*") if "*" in shape else len(shape)
    is_enough = len(items) >= len(shape) - ("*" in shape)
    for position, inner in enumerate(shape):
        if is_enough and isinstance(inner, tuple):
            at = position if position < star else position - len(shape)
            items[at] = tuple(unpack(items[at], inner))
    return items


@serves(zip)
def _zip(*values: Any, strict: bool = False) -> Any:
    if not values or not (seqs := indexable(values)):
        return calls.call(loop_prelude.zipped, values, strict)
    sizes = [seq.length() for seq in seqs]
    if strict and not all(indices.same(size, sizes[0]) for size in sizes):
        return calls.call(loop_prelude.zipped, tuple(map(Cursor, seqs)), strict)

    def size() -> Index:
        return functools.reduce(indices.minimum, [seq.length() for seq in seqs])

    rolls = all(seq.rolls for seq in seqs)
    return Cursor(Seq(size, lambda i: tuple(seq.get(i) for seq in seqs), rolls))


@serves(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    start = operations.index(start)
    if not (seqs := indexable([iterable])):
        return calls.call(loop_prelude.enumerated, iterator_of(iterable), start)
    (seq,) = seqs
    return Cursor(seq._replace(get=lambda i: (calls.apply(operator.add, start, i), seq.get(i))))


@serves(reversed)
def _reversed(value: Any) -> Any:
    if seq := of(value := choices.single(value)).as_sequence():
        return Cursor(backward(seq))
    method = operations.special(value, "__reversed__")
    return (
        calls.call(loop_prelude.by_index_backward, value) if method is None else calls.call(method)
    )


@serves(iter)
def _iter(value: Any, sentinel: Any = UNBOUND) -> Any:
    return (
        iterator_of(value)
        if sentinel is UNBOUND
        else calls.call(loop_prelude.until, value, sentinel)
    )


serves(next)(advance)


def backward(seq: Seq) -> Seq:
    size = seq.length()
    return Seq(lambda: size, lambda i: seq.get(sub(sub(size, 1), i)), seq.rolls)


class ConvertedIterator(PlainObject[object]):
    """The adapter for an iterator of the prelude's."""

    def built(self, recipe: Recipe) -> NoReturn:
        raise outliving()
