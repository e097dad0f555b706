"""Tuples whose length is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.steps import Build
from tostatic.runtime.storage import Items
from tostatic.stage.containers import container_prelude, contents, lists, mixed_sequences
from tostatic.stage.core import calls, choices, operations, records
from tostatic.stage.core.protocol import Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Spread, Symbolic, record
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Cursor
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, compare


@record
class LongTuple(Symbolic):
    """A tuple whose length is known only at run time. items: a list that nothing else holds."""

    items: list[object]

    @property
    def python_type(self) -> type:
        return tuple

    def require_operand(self, operands: tuple[object, ...]) -> None:
        raise records.no_operand(operands)

    def get_length(self) -> Index:
        return lists.length(self.items)

    def get_item(self, key: object) -> object:
        part = of(self.items).get_item(key := choices.single_or_mixed(key))
        return tuple_of(part) if isinstance(key, slice) else part

    def as_sequence(self) -> Seq:
        return lists.seq_of(list, self.items)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(tuple, self.items)

    def sample_items(self) -> Sequence[object] | None:
        return of(self.items).sample_items()

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return convert(self.items)

    def stored_as(self, dtype: np.dtype) -> object:
        return mixed_sequences.as_stored(self, dtype)


def tuple_of(value: Any) -> tuple[object, ...] | LongTuple:
    if type_of(value := choices.single(value)) is tuple:
        return value
    if (seq := of(value).as_sequence()) and indices.is_fixed(seq.length()):
        return tuple(iteration.items_of(value))
    items = calls.call(list, value)
    if indices.is_fixed(size := lists.length(items)):
        return tuple(operations.fixed_items(items).data)
    contents.unroll_for(size)
    return LongTuple(items)


def spread_last(value: object) -> tuple[object, ...]:
    items = tuple_of(value)
    return (Spread(items),) if isinstance(items, LongTuple) else items


def transposed(items: LongTuple) -> Cursor:
    """`zip(*items)`."""
    held = lists.contents(items.items)
    width = len(iteration.items_of(held.sample()))
    columns = [LongTuple(calls.call(container_prelude.column, items, k)) for k in range(width)]
    size = indices.select(compare("gt", held.length, 0), width, 0)
    return iteration.over(_first, size, *columns)


def _first(size: indices.Index, *items: object) -> Seq:
    return Seq(lambda: size, contents.wrapped(Items(items)).item_at, False)
