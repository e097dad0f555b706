"""Tuples whose length is known only at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.steps import Build
from tostatic.stage.containers import container_prelude, lists, mixed_sequences
from tostatic.stage.core import calls, choices, operations, protocol, records
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.protocol import Seq, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Spread, Symbolic, record
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Cursor
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, compare
from tostatic.stage.numbers.scalars import Scalar


@record
class LongTuple(Symbolic):
    """A tuple whose length is known only at run time. items: a list that nothing else holds."""

    items: list[Any]

    @property
    def python_type(self) -> type:
        return tuple

    def require_operand(self, operands: tuple[object, ...]) -> None:
        raise records.no_operand(operands)

    def get_length(self) -> Index:
        return lists.length(self.items)

    def get_item(self, key: object) -> Any:
        part = of(self.items).get_item(key := choices.single_or_mixed(key))
        return tuple_of(part) if isinstance(key, slice) else part

    def as_sequence(self) -> Seq:
        return lists.seq_of(self.items)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(tuple, self.items)

    def sample_items(self) -> Sequence[object] | None:
        return of(self.items).sample_items()

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        return convert(self.items)

    def stored_as(self, dtype: np.dtype[Any]) -> Any:
        return mixed_sequences.as_stored(self, dtype)


def tuple_of(value: Any) -> tuple[Any, ...] | LongTuple:
    if isinstance(value := choices.single(value), LongTuple) or type(value) is tuple:
        return value
    if (seq := of(value).as_sequence()) and not isinstance(seq.length(), Scalar):
        return tuple(iteration.items_of(value))
    items = calls.call(list, value)
    if not isinstance(size := lists.length(items), Scalar):
        return tuple(operations.fixed_items(items).data)
    nest.unroll_if_short(size.data.causes)
    return LongTuple(items)


def spread_last(value: Any) -> tuple[Any, ...]:
    items = tuple_of(value)
    return (Spread(items),) if isinstance(items, LongTuple) else items


def transposed(items: LongTuple) -> Cursor:
    """`zip(*items)`."""
    held = lists.contents(items.items)
    width = len(iteration.items_of(held.sample()))
    columns = [LongTuple(calls.call(container_prelude.column, items, k)) for k in range(width)]
    size = indices.select(compare("gt", held.length, 0), width, 0)
    return Cursor(protocol.Seq(lambda: size, functools.partial(lists.pick, columns), False))
