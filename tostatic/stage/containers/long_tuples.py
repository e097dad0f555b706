"""Tuples whose length is known only at run time."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.steps import Build
from tostatic.runtime.storage import Items
from tostatic.stage.containers import container_prelude, contents, lists, mixed_sequences
from tostatic.stage.core import calls, choices, flow, guesses, operations
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.moving import MOVE
from tostatic.stage.core.nesting import FREE, nest
from tostatic.stage.core.protocol import Seq, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Spread, Symbolic, record
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Cursor
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, compare
from tostatic.stage.numbers.scalars import Scalar

_FEW_LENGTHS = 3


@record
class LongTuple(Symbolic):
    """A tuple whose length is known only at run time. items: a list that nothing else holds."""

    items: list[object]

    @property
    def python_type(self) -> type:
        return tuple

    def special(self, name: str) -> object:
        rule = container_prelude.OF_TUPLES.get(name)
        return rule and types.MethodType(rule, self)

    def attribute(self, name: str) -> object:
        return self.special(name) or super().attribute(name)

    def as_hash(self) -> Index:
        return calls.call(container_prelude.hash_of_items, self.items)

    def merging(self, paths: Join) -> Merging:
        return dataclasses.replace(super().merging(paths), regroup=into_long)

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
    if (seq := of(value).as_sequence()) and _is_short(value, seq.length()):
        return tuple(iteration.items_of(value))
    items = calls.call(list, value)
    if _is_short(items, lists.length(items)):
        return tuple(operations.fixed_items(items).data)
    return LongTuple(items)


def _is_short(value: object, size: Index) -> bool:
    """Whether its items are to be had one by one, or are few enough to be taken out."""
    is_packed = type(value) is list and not contents.held_by(value).is_fixed
    return indices.is_fixed(size) and not (is_packed and size > FREE)


def into_long(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    """Tuples of many lengths merge as lists do."""
    members = [i for i, source in enumerate(sources) if type(source.value) in (tuple, LongTuple)]
    values = [sources[i].value for i in members]
    lengths = {len(x) if type(x) is tuple else None for x in values}
    is_many = (None in lengths and len(lengths) > 1) or len(lengths) > _FEW_LENGTHS
    is_many = is_many or (len(lengths) > 1 and _are_extended(values))
    if not (is_many and guesses.make(MOVE)):
        return mergings
    return [Merging(_merge_as_lists) if i in members else x for i, x in enumerate(mergings)]


def _are_extended(tuples: Sequence[Any]) -> bool:
    """As by `prefix + (token,)` in a loop, which finds one more length each time it is staged."""
    last, *others = (x[-1] if x else None for x in tuples)
    return bool(nest.starts()) and isinstance(last, Scalar) and all(x is last for x in others)


def _merge_as_lists(join: Join, sources: Sequence[Arrival]) -> LongTuple:
    def as_list(source: Arrival) -> Arrival:
        if isinstance(source.value, LongTuple):
            return source.having(source.value.items)
        return join.stand_in(source, lambda: list(source.value))

    return LongTuple(join.by_value(list(map(as_list, sources))))


def spread_last(value: object) -> tuple[object, ...]:
    items = tuple_of(value)
    return (Spread(items),) if isinstance(items, LongTuple) else items


def transposed(items: LongTuple) -> Cursor:
    """`zip(*items)`."""
    held = lists.contents(items.items)
    with flow.Trial() as trial:
        width = len(iteration.items_of(held.sample() if held.as_rows() else held.item_at(0)))
        trial.abandon()
    columns = [LongTuple(calls.call(container_prelude.column, items, k)) for k in range(width)]
    size = indices.select(compare("gt", held.get_length(), 0), width, 0)
    return iteration.over(_first, size, *columns)


def _first(size: indices.Index, *items: object) -> Seq:
    return Seq(lambda: size, contents.wrapped(Items(items)).item_at, False)
