"""Iteration. Whatever can be indexed becomes a counted loop, and a generator calls its consumer.

Both take the whole of an iterator at once. That is a guess: if the iterator is used again, the
function is staged anew, with one `next` for each item.
"""

from __future__ import annotations

import types
from collections import abc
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
    operations,
    provenance,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import Loop
from tostatic.stage.core.protocol import Kind, Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, Leaving, Poison, Record, needs_constant
from tostatic.stage.loops import loop_prelude, rolling
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, add, compare, sub
from tostatic.stage.numbers.scalars import is_number
from tostatic.stage.objects.plain_objects import PlainObject
from tostatic.transpile.convert import conversion

Body = Callable[[Any], object]
End = Callable[[object], object]  # Is given what a generator returns, when no item is left.
_POSITION = "position"
_OUTLIVING = "an iterator that outlives the compiled function", "Make a list of it."
_IRREGULAR = (
    "a generator that is advanced step by step, inside a run-time branch or loop",
    "Iterate over it with a plain `for` loop, or make a list of it first.",
)


class _Exhausted(NamedTuple):
    result: object = None


class _NextGenerator(PerAttempt):
    """consumer: what the generator that is about to start hands its items to."""

    def __init__(self) -> None:
        self.consumer: Body | None = None


next_generator = _NextGenerator()


class ConvertedIterator(PlainObject[object]):
    """The adapter for an iterator of the prelude's."""

    def built(self, recipe: Recipe) -> NoReturn:
        raise Refusal(*_OUTLIVING)


@provenance.opaque
class Cursor(Kind, Iterator[Any]):
    """An iterator over something that can be indexed."""

    methods: ClassVar[tuple[str, ...]] = ("__next__", "__iter__")

    def __init__(self, seq: Seq) -> None:
        self.seq, self.position = seq, 0
        heap.born(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        return next(pull(self))

    def special(self, name: str) -> object:
        return self.get_attribute(name) if name in Cursor.methods else None

    def get_attribute(self, name: str) -> object:
        return getattr(self, name) if name in self.methods else super().get_attribute(name)

    def as_type(self) -> NoReturn:
        raise Refusal("`type` of an iterator", "Use `isinstance` with `collections.abc.Iterator`.")

    def built(self, recipe: Recipe) -> NoReturn:
        raise Refusal(*_OUTLIVING)

    def to_library(self, bridge: Bridge) -> Iterator[object]:
        return iter(list(map(bridge.export, items_of(self))))

    def _position(self) -> Index:
        return choices.single(heap.read(self, _POSITION))

    def _take(self) -> Index:
        """Give its position. It is then of no more use."""
        start, guess = self._position(), _fusing()
        guesses.make(guess)
        heap.write(self, _POSITION, Poison(*_IRREGULAR, frozenset([guess])))
        return start

    def has_rest(self) -> bool:
        """Whether the items that are left may be taken at once, as a `Seq`."""
        return not guesses.is_dropped(_fusing())

    def rest(self) -> Seq:
        seq, start = self.seq, self._take()
        return Seq(lambda: sub(seq.length(), start), lambda i: seq.get(add(start, i)), seq.rolls)

    def advance(self, end: End) -> object:
        position = self._position()

        def step() -> object:
            heap.write(self, _POSITION, add(position, 1))
            return self.seq.get(position)

        return flow.branch(compare("lt", position, self.seq.length()), step, lambda: end(None))


class Generator(Cursor):
    """A generator object. `start(pushing)` calls the converted function.

    running: the real generator, if it is advanced step by step. steps: how often, with no way back.
    is_named: a variable holds it, so it lives on after a loop over it is left.
    """

    methods = (*Cursor.methods, "send", "throw", "close")
    real_class = types.GeneratorType

    def __init__(self, function: types.FunctionType, start: Callable[[bool], Any]) -> None:
        self.function, self.start, self.position, self.steps = function, start, 0, 0
        self.running: Any = None
        self.is_named = False
        heap.born(self)

    def assigned_to(self, name: str | None) -> None:
        self.is_named = True

    def send(self, value: object) -> object:
        return self.resume(_stop, value)

    def throw(self, *_: object) -> None:
        raise Refusal("`throw` or `close` of a generator", "Let it run to its end.")

    close = throw

    def has_rest(self) -> bool:
        return False

    def may_push(self) -> bool:
        return self.running is None and not guesses.is_dropped(_fusing())

    def push(self, body: Body) -> object:
        """Call `body` on each item, and give what the generator returns."""
        self._take()
        names = self.function.__code__.co_names
        may_stop = "next" in names or "StopIteration" in names
        has_handlers = conversion(self.function, True).has_handlers
        if has_handlers or (may_stop and not provenance.is_ours(self.function)):
            return run_inside(self, body, is_context=False)
        next_generator.consumer = body
        return self.start(True)

    def advance(self, end: End) -> object:
        def first(found: flow.Target) -> object:
            def leave(item: object) -> NoReturn:
                raise flow.Jump(found, item)

            return end(each(self, leave))

        return flow.block(first) if self.may_push() else self.resume(end)

    def resume(self, end: End, value: object = None) -> object:
        if indices.fixed_or(position := self._position(), None) != self.steps:
            raise Refusal(*_IRREGULAR, position)
        if conversion(self.function).has_handlers:
            what = "a generator that has `try` or `with`, and is advanced step by step"
            raise Refusal(what, _IRREGULAR[1])
        self.running = self.running or self.start(False)
        self.steps += 1
        heap.write(self, _POSITION, self.steps)
        try:
            return self.running.send(value)
        except StopIteration as stop:
            result = stop.value
        return end(result)


def _fusing() -> Guess:
    return Guess(Bet.FUSE, locations.site())


def _stop(result: object) -> NoReturn:
    exceptions.throw(StopIteration() if result is None else StopIteration(result))


# All the items at once


def item_at(seq: Seq, key: object) -> Any:
    return seq.get(indices.checked(operations.index(key), seq.length(), "index out of range"))


def backward(seq: Seq) -> Seq:
    size = seq.length()
    return Seq(lambda: size, lambda i: seq.get(sub(sub(size, 1), i)), seq.rolls)


def indexable(values: Sequence[object]) -> list[Seq] | None:
    """A `Seq` for each of `values`, or None if one has none."""
    given = list(map(choices.single, values))
    cursors = {id(x) for x in given if isinstance(x, Cursor) and x.has_rest()}
    seqs = [of(x).as_sequence() for x in given]
    if len(cursors) != seqs.count(None):
        return None
    return [seq or x.rest() for seq, x in zip(seqs, given)]


def each(value: object, body: Body, cells: dict[str, types.CellType] | None = None) -> Any:
    """`for item in value: body(item)`. It gives what a generator returns."""

    def over(value: object) -> object:
        if isinstance(value, Generator) and value.may_push():
            return value.push(body)
        if not guesses.is_dropped(_fusing()) and (seqs := indexable([value])):
            with rolling.staging_loop(cells or {}) as loop:
                _count_through(seqs[0], body, loop)
        elif operations.special(value, "__next__") is not None:
            calls.call(loop_prelude.drive, value, body)
        elif type(iterator := iterator_of(value)) is Cursor:
            calls.call(loop_prelude.drive, iterator, body)
        else:
            return each(iterator, body, cells)
        return None

    return choices.deciding(lambda: over(choices.single(value)))


def _count_through(seq: Seq, body: Body, loop: Loop) -> None:
    size = seq.length()

    def trip(i: Index) -> None:
        body(choices.deciding(lambda: seq.get(i)))
        after = choices.deciding(seq.length)
        if isinstance(after, Choice) or not indices.same(after, size):
            guesses.drop(Guess(Bet.FUSE, loop.site))

    rolling.for_loop(loop, size, trip, seq.rolls)


def run_inside(generator: Generator, body: Body, is_context: bool) -> object:
    """Run `body` in place of each `yield`. Its jumps wait until the generator has cleaned up.

    A context manager is sent the body's exception. Any other generator is closed.
    """
    held, result = (heap.born(types.SimpleNamespace(value=None)) for _ in range(2))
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

    def consume(value: object) -> None:
        choices.split(flow.block(lambda _: body(value), "everything"), note)

    def run(_: flow.Target) -> None:
        next_generator.consumer = consume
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


def items_of(value: object) -> list[Any]:
    """The items one by one, which needs their number to be a constant."""
    if type(value := choices.single(value)) is tuple:
        return list(value)
    if seqs := indexable([value]):
        size = indices.require_fixed(seqs[0].length(), "is the number of items to take apart")
        return list(map(seqs[0].get, range(size)))
    return list(operations.fixed_items(calls.call(loop_prelude.collect, value)).data)


def unpack(value: object, shape: tuple[object, ...]) -> list[object]:
    """The items for a target such as `a, (b, c), *d`. Python itself then counts them."""
    value = choices.single(value)
    seqs = None if "*" in shape or type(value) is tuple else indexable([value])
    if seqs and not indices.is_fixed(size := seqs[0].length()):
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


def unless_noticeable(read_ahead: object, generator: object) -> Any:
    """`read_ahead(generator)`, or the generator itself if it writes or calls the host."""
    with flow.Trial() as trial:
        result = calls.call(read_ahead, generator)
        places = heap.changed(trial.moment)
        writes = any(x.key is not heap.KNOWN and not isinstance(x.owner, Cursor) for x in places)
        if writes or any(op.name == "host_call" for op in trial.region.block.walk()):
            trial.abandon()
    return result if trial.is_kept else generator


# One item at a time


def iterator_of(value: object) -> object:
    if seq := of(value := choices.single(value)).as_sequence():
        return Cursor(seq)
    if (method := operations.special(value, "__iter__")) is not None:
        return calls.call(method)
    if not is_number(value):
        if operations.special(value, "__getitem__") is not None:
            return calls.call(loop_prelude.by_index, value)
        if isinstance(value, Record):
            raise needs_constant(value, "is iterated over")
    exceptions.throw(TypeError(f"{type_of(value).__name__!r} object is not iterable"))


@serves(next)
def advance(iterator: object, default: object = UNBOUND) -> object:
    if isinstance(iterator := choices.single(iterator), Cursor):
        return iterator.advance(_stop if default is UNBOUND else lambda _: default)
    if (method := operations.special(iterator, "__next__")) is None:
        exceptions.throw(TypeError(f"{type_of(iterator).__name__!r} object is not an iterator"))
    if default is UNBOUND:
        return calls.call(method)
    return calls.call(loop_prelude.next_or, method, default)


def pull(value: object) -> abc.Generator[object, None, object]:
    """A real generator, for a loop that stays Python's own."""
    iterator = choices.deciding(lambda: iterator_of(value))
    for _ in range(100 * limits.UNROLLED_TRIPS):
        if isinstance(iterator, Generator):
            item = iterator.resume(_Exhausted)
        else:
            item = choices.narrow(choices.deciding(lambda: advance(iterator, _Exhausted())))
        if type(item) is _Exhausted:
            return item.result
        if isinstance(item, Choice) and any(type(x) is _Exhausted for _, x in item.options):
            raise Refusal(*_IRREGULAR)
        yield item
    raise limits.exceeded("UNROLLED_TRIPS")
