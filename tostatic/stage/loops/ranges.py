"""`range`, whose ends may be known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.base.checks import Failure
from tostatic.runtime.steps import Build
from tostatic.stage.core import calls, choices, exceptions, operations, records
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import Seq, adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, record
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.numbers.indices import Index, add, compare, mul
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.objects.immutables import Constant


@record
class Range(Record):
    start: Index
    stop: Index
    step: Index

    @property
    def python_type(self) -> type:
        return range

    def attribute(self, name: str) -> Any:
        return getattr(self, name) if name in ("start", "stop", "step") else super().attribute(name)

    def require_operand(self, operands: tuple[object, ...]) -> None:
        raise records.no_operand(operands)

    def get_length(self) -> Index:
        return indices.count(self.start, self.stop, self.step)

    def get_item(self, key: object) -> Any:
        if not isinstance(key := choices.single_or_mixed(key), slice):
            return iteration.item_at(self.as_sequence(), key)
        size = self.get_length()
        part = indices.sliced(operations.slice_of_indices(key), size, indices.bounds(size)[1])[0]
        start, step = add(self.start, mul(part.start, self.step)), mul(part.step, self.step)
        return Range(start, add(start, mul(part.length, step)), step)

    def as_sequence(self) -> Seq:
        return _over_range(self)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(range, self.start, self.stop, self.step)

    def to_library(self, bridge: Bridge) -> list[Any]:
        return list(map(bridge.export, iteration.items_of(self)))

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        return convert(calls.apply(np.arange, self.start, self.stop, self.step))


def _over_range(value: Any) -> Seq:
    size = indices.count(value.start, value.stop, value.step)
    return Seq(lambda: size, lambda i: add(value.start, mul(i, value.step)))


@serves(range)
def _range(*args: Any) -> Any:
    ends = list(map(operations.index, args))
    if not any(isinstance(end, Scalar) for end in ends):
        return exceptions.natively(range, *ends)
    start, stop, step = [0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]
    exceptions.check(compare("ne", step, 0), Failure(ValueError, "range() arg 3 must not be zero"))
    return Range(start, stop, step)


@adapts(range)
class FixedRange(Constant[range]):
    def get_item(self, key: object) -> Any:
        if scalars.is_run_time(key := choices.single_or_mixed(key)):
            return iteration.item_at(self.as_sequence(), key)
        return super().get_item(key)

    def has_item(self, item: object) -> Any:
        return None if scalars.is_run_time(choices.narrow(item)) else super().has_item(item)

    def as_sequence(self) -> Seq:
        return _over_range(self.value)
