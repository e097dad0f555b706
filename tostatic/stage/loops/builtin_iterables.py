"""`range`, whose ends may be known only at run time, and the builtins that make iterators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from tostatic.base.checks import Failure
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import calls, choices, exceptions, operations, records
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import Seq, adapts, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, record
from tostatic.stage.loops import iteration, loop_prelude
from tostatic.stage.loops.iteration import Cursor, sequence
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.numbers.indices import Index, add, compare, mul
from tostatic.stage.objects.immutables import Constant


@record
class Range(Record):
    """A range with an end or a step that is known only at run time."""

    start: Index
    stop: Index
    step: Index

    @property
    def python_type(self) -> type:
        return range

    def attribute(self, name: str) -> object:
        return getattr(self, name) if name in ("start", "stop", "step") else super().attribute(name)

    def require_operand(self, operands: tuple[object, ...]) -> None:
        raise records.no_operand(operands)

    def get_length(self) -> Index:
        return indices.count(self.start, self.stop, self.step)

    def get_item(self, key: object) -> object:
        if not isinstance(key := choices.single_or_mixed(key), slice):
            return iteration.item_at(self.as_sequence(), key)
        size = self.get_length()
        part = indices.sliced(operations.slice_of_indices(key), size, indices.bounds(size)[1])[0]
        assert part.length is not None
        start, step = add(self.start, mul(part.start, self.step)), mul(part.step, self.step)
        return Range(start, add(start, mul(part.length, step)), step)

    def as_sequence(self) -> Seq:
        return _over_range(self)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(range, self.start, self.stop, self.step)

    def to_library(self, bridge: Bridge) -> list[object]:
        return list(map(bridge.export, iteration.items_of(self)))

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return convert(calls.apply(np.arange, self.start, self.stop, self.step))


@adapts(range)
class FixedRange(Constant[range]):
    """A real range, which may meet run-time numbers."""

    def get_item(self, key: object) -> object:
        if scalars.is_run_time(key := choices.single_or_mixed(key)):
            return iteration.item_at(self.as_sequence(), key)
        return super().get_item(key)

    def has_item(self, item: object) -> object:
        return None if scalars.is_run_time(choices.narrow(item)) else super().has_item(item)

    def as_sequence(self) -> Seq:
        return _over_range(self.value)


def _over_range(value: range | Range) -> Seq:
    size = indices.count(value.start, value.stop, value.step)
    return Seq(lambda: size, lambda i: add(value.start, mul(i, value.step)))


@serves(range)
def _range(*args: object) -> object:
    ends = list(map(operations.index, args))
    if indices.are_fixed(ends):
        return exceptions.natively(range, *ends)
    start, stop, step = [0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]
    exceptions.check(compare("ne", step, 0), Failure(ValueError, "range() arg 3 must not be zero"))
    return Range(start, stop, step)


@serves(zip)
def _zip(*values: object, strict: bool = False) -> object:
    if not values or not (sources := iteration.indexable(values)):
        return calls.call(loop_prelude.zipped, values, strict)
    sizes = [sequence(source).length() for source in sources]
    if strict and not all(indices.same(size, sizes[0]) for size in sizes):
        return calls.call(loop_prelude.zipped, tuple(map(Cursor, sources)), strict)
    return iteration.over(_zipped, *sources)


def _zipped(*sources: object) -> Seq:
    seqs = list(map(sequence, sources))

    def size() -> Index:
        return functools.reduce(indices.minimum, [seq.length() for seq in seqs])

    return Seq(size, lambda i: tuple(seq.get(i) for seq in seqs), all(x.rolls for x in seqs))


@serves(enumerate)
def _enumerate(iterable: object, start: object = 0) -> object:
    start = operations.index(start)
    if not (sources := iteration.indexable([iterable])):
        return calls.call(loop_prelude.enumerated, iteration.iterator_of(iterable), start)
    return iteration.over(_enumerated, *sources, start)


def _enumerated(source: object, start: Index) -> Seq:
    seq = sequence(source)
    return seq._replace(get=lambda i: (calls.apply(operator.add, start, i), seq.get(i)))


@serves(reversed)
def _reversed(value: object) -> object:
    if of(value := choices.single(value)).as_sequence():
        return iteration.backward(value)
    if (method := operations.special(value, "__reversed__")) is None:
        return calls.call(loop_prelude.by_index_backward, value)
    return calls.call(method)


@serves(iter)
def _iter(value: object, sentinel: object = UNBOUND) -> object:
    if sentinel is UNBOUND:
        return iteration.iterator_of(value)
    return calls.call(loop_prelude.until, value, sentinel)
