"""What a container holds: fixed `Items`, `Rows` of run-time length, or `Stored` ones."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.containers import container_inputs, container_joins, rows, words
from tostatic.stage.containers.view_lists import are_slices, slice_at
from tostatic.stage.core import choices, heap, outside, trace
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.protocol import Adapter, Parts, adapts, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record
from tostatic.stage.loops.rolling import SHORT
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Scalar, is_number

V = TypeVar("V")
LONG = 16  # A list of more numbers or slices than this is looped over, not unrolled.


class Contents(Protocol):
    """What all three answer, besides the questions for any `Kind`."""

    @property
    def is_fixed(self) -> bool:
        """Whether they are `Items`."""

    @property
    def rolls(self) -> bool:
        """Whether a loop over them is better kept than unrolled."""

    def get_length(self) -> Index: ...

    def item_at(self, position: Index) -> object:
        """A sequence's item, or a table's key, at a position that is known to be inside."""

    def as_rows(self, numbers_only: bool = False) -> rows.Rows | None:
        """A sequence's items in columns, if they fit. See `rows.from_items`."""

    def as_items(self, container: object) -> Items: ...


class Edited(Record):
    """Contents that are edits of a caller's list, and have methods of their own: a `Backlog`."""

    is_fixed, rolls = False, True

    def as_rows(self, numbers_only: bool = False) -> rows.Rows:
        raise NotImplementedError

    def method(self, name: str, container: object, *args: object) -> object:
        raise NotImplementedError

    def for_a_list(self) -> Edited:
        """The contents of `list(container)`."""
        raise NotImplementedError

    def expect_a_walk(self) -> None:
        """All the items are about to be read one by one."""


def held_by(container: object) -> Contents:
    return wrapped(heap.read(container, CONTENTS))


def wrapped(held: object) -> Contents:
    """What answers for a value that the place of a container has held."""
    found = choices.single(held)
    return FixedItems(found) if isinstance(found, Items) else found


@adapts(Items)
class FixedItems(Adapter[Items]):
    is_fixed = True

    @property
    def is_keyed(self) -> bool:
        return isinstance(self.value.data, (dict, set))

    @property
    def rolls(self) -> bool:
        items = self.value.data
        is_regular = _are_numbers_of_one_type, are_slices, _period
        return len(items) > LONG and any(test(items) for test in is_regular)

    def get_length(self) -> int:
        return len(self.value.data)

    def item_at(self, position: Index) -> object:
        items = self.value.data
        if indices.is_fixed(position):
            return items[position]
        if len(items) > LONG and are_slices(items):
            return slice_at(items, position)
        if not _are_numbers_of_one_type(items):
            if len(items) > LONG and (period := _period(items)):
                rounds = indices.mul(indices.divide(position, period), period)
                return at_each(period, indices.sub(position, rounds), items.__getitem__)
            unroll_for(position)
        if words.is_vocabulary(items):
            return words.picked(items, position)
        if (held := self.as_rows(numbers_only=True)) is not None:
            return held.item_at(position)
        return at_each(len(items), position, items.__getitem__)

    def as_rows(self, numbers_only: bool = False) -> rows.Rows | None:
        return rows.from_items(self.value.data, numbers_only)

    def as_items(self, container: object) -> Items:
        return self.value

    def taken_apart(self) -> Parts:
        items = self.value
        return Parts(items.layout, items.values, lambda new: items.with_values(list(new)))

    def sample_items(self) -> list[object]:
        return self.value.values

    def merging(self, paths: Join) -> Merging:
        regroup = container_joins.into_tables if self.is_keyed else container_joins.into_rows
        return dataclasses.replace(super().merging(paths), regroup=regroup)

    def entered(self, found: outside.Found) -> object:
        """found: the container."""
        return container_inputs.contents(found, self.value, self.is_keyed)

    def built(self, recipe: Recipe) -> Build:
        items = self.value
        if self.is_keyed and any(outside.has(x) or heap.is_made(x) for x in items.data):
            values = None if isinstance(items.data, set) else Items(items.values)
            return recipe.applied(steps.table, Items(list(items.data)), values)  # It keeps no key.
        like = items.with_values([None] * len(items.values)).data
        return partial(steps.items, like, recipe.each(items.values))

    def from_library(self, bridge: Bridge) -> Items:
        return self.value.with_values(list(map(bridge.absorb, self.value.values)))


def _are_numbers_of_one_type(items: Sequence[object]) -> bool:
    return all(map(is_number, items)) and len(set(map(type_of, items))) == 1


def _period(items: Sequence[object]) -> int | None:
    """The length of a short pattern of objects that they repeat, as in `[a, b] * n`."""
    for period in range(1, SHORT + 1):
        if all(map(operator.is_, items, itertools.islice(items, period, None))):
            return period
    return None


def unroll_for(index: Scalar) -> None:
    """Start again, if unrolling short loops would make a constant of it."""
    nest.unroll_if_short(trace.causes_of(index.data))


def at_each(count: int, position: Index, use: Callable[[int], V]) -> V:
    """`use(position)`, in one branch for each value that it may have."""
    return choices.switch([(indices.compare("eq", position, i), i) for i in range(count)], use)
