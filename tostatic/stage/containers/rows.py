"""The contents of a list or deque whose length is known only at run time.

Its items all have one layout, and each of their leaves has a column: a ring buffer.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import dtypes
from tostatic.errors import Refusal
from tostatic.runtime import steps, storage
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays import array_recipes, ndarrays, windows
from tostatic.stage.arrays.ndarrays import Buffer
from tostatic.stage.arrays.windows import Box
from tostatic.stage.containers import container_joins
from tostatic.stage.containers.columns import Array, Arrays, Column, Layout, Numbers, united
from tostatic.stage.containers.item_layouts import FlatItem
from tostatic.stage.core import aliases, choices, guesses, heap
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import COPY_OBJECTS, DATA, Bet, Causes
from tostatic.stage.core.nesting import BOUNDLESS, Loop
from tostatic.stage.core.recipes import HostLeaf, Recipe
from tostatic.stage.core.records import VALUE, Poison, Record, record
from tostatic.stage.core.trace import Data, Flag
from tostatic.stage.numbers import growth, indices
from tostatic.stage.numbers.indices import Index, add, compare, sub
from tostatic.stage.numbers.scalars import is_jax

_UNLIKE = (
    "a list whose length is known only at run time, and whose items differ in shape or kind",
    "Make every item a number, a string, an array of one shape and dtype, or a tuple of those.",
)
_SHARED = (
    "a list whose length is known only at run time, after a write to one of its items",
    "Append a `.copy()`, and replace an item in place of changing it.",
)


class RowPlan(NamedTuple):
    """How a list's items lie in arrays. most: a guess at the greatest length.

    loop: the one that has fixed the capacity. grown_for: the same, if that allows for its trips.
    has_repeats: one object or array may be in it twice, or in another list too.
    """

    layout: Layout
    columns: tuple[Column, ...]
    capacity: int = 0
    most: float = 0
    loop: Loop | None = None
    grown_for: Loop | None = None
    has_repeats: bool = False

    @property
    def item_bytes(self) -> int:
        return sum(math.prod(dtypes.sample_shape(x.shape)) * x.dtype.itemsize for x in self.columns)

    @property
    def least_item_bytes(self) -> int:
        return self._replace(columns=tuple(x for x in self.columns if not x.is_padded)).item_bytes


@record
class Rows(Record):
    """A list's contents. token: a write to anything that an item was copied from poisons it."""

    data: tuple[Arrays, ...]
    start: Index
    length: Index
    token: Buffer
    plan: RowPlan
    static = ("plan",)
    is_fixed, rolls = False, True

    def get_length(self) -> Index:
        return self.length

    def item_at(self, position: Index) -> object:
        self.require_unchanged()
        moment, leaves = heap.moment(), []
        for boxes, data, column in zip(self._boxes(position), self.data, self.plan.columns):
            leaves.append(column.unpacked(list(map(Box.read, boxes, data))))
        item = self.plan.layout.build(iter(leaves))
        for part in FlatItem(item, heap.moment()).mutable:
            if heap.is_fresh(part, moment):
                aliases.entangle(part, [self.token], aliases.links.untracked[id(self.token)])
        return item

    def as_rows(self, numbers_only: bool = False) -> Rows:
        return self

    def as_items(self, container: object) -> storage.Items:
        if not indices.is_fixed(self.length):
            what = (
                f"this use of a {type(container).__name__} whose length is known only at run time"
            )
            raise Refusal(what, "Turn it into an array first.", self.length)
        items = list(map(self.item_at, range(self.length)))
        return storage.load(container, storage.CONTENTS).with_values(items)

    def require_unchanged(self) -> None:
        """Refuse if something that an item was copied from has been written to."""
        choices.usable(heap.read(self.token, VALUE))

    def _slot(self, position: Index) -> Index:
        if indices.same(self.start, 0):
            return position
        slot, capacity = add(self.start, position), self.plan.capacity
        return indices.select(compare("lt", slot, capacity), slot, sub(slot, capacity))

    def _boxes(self, position: Index) -> list[list[Box]]:
        row = indices.Axis(self._slot(position))

        def box(shape: tuple[int, ...]) -> Box:
            axes = row, *Box.whole(shape, shape).axes
            return Box(axes, tuple(range(1, len(shape) + 1)), (1, *shape))

        return [[box(shape) for shape, _ in column.types] for column in self.plan.columns]

    # Changed copies

    def takes(self, item: object) -> bool:
        return plan_for([self.plan], [FlatItem(item, heap.moment())]) is not None

    def put(self, position: Index, item: object) -> Rows:
        flat = FlatItem(item, heap.moment())
        if (plan := plan_for([self.plan], [flat])) is None:
            raise Refusal(*why_no_rows(), self.length)
        rows = self.fitted(
            self.plan._replace(columns=plan.columns, has_repeats=plan.has_repeats or flat.may_recur)
        )
        causes = aliases.links.untracked[id(self.token)].causes
        aliases.entangle(self.token, flat.mutable, after_write(causes))
        parts = zip(rows._boxes(position), rows.data, flat.leaves, plan.columns)
        data = tuple(
            tuple(map(Box.write, boxes, old, column.packed(leaf)))
            for boxes, old, (_, leaf), column in parts
        )
        return dataclasses.replace(rows, data=data)

    def cleared(self) -> Rows:
        return dataclasses.replace(self, start=0, length=0)

    def with_one_more(self, item: object, at_front: bool) -> Rows:
        plan, length = self.plan._replace(most=self.plan.most + 1), add(self.length, 1)
        if plan.loop and plan.loop.is_open:
            growth.check(length, plan.capacity, plan.loop.site, plan.least_item_bytes)
        elif indices.bounds(length)[1] > plan.capacity:
            plan = plan._replace(capacity=plan.capacity + 1)
        rows = self.fitted(plan)
        start = rows.start
        if at_front:
            start = sub(indices.select(compare("eq", start, 0), plan.capacity, start), 1)
        rows = dataclasses.replace(rows, start=start, length=length)
        return rows.put(0 if at_front else self.length, item)

    def shrunk(self, at_front: bool, enabled: Flag = True) -> Rows:
        count = indices.select(enabled, 1, 0)
        start = self._slot(count) if at_front else self.start
        plan = self.plan._replace(most=self.plan.most - 1)
        return Rows(self.data, start, sub(self.length, count), self.token, plan)

    @property
    def can_turn(self) -> bool:
        """Whether items can come and go at its front. With no capacity, there is no ring."""
        return self.plan.capacity < BOUNDLESS

    def sliced(self, key: slice) -> Rows:
        def part(array: Data) -> Data:
            whole = Box.whole((self.length, *array.shape[1:]), array.shape)
            box = windows.narrowed(whole, [key, *[slice(None)] * (array.ndim - 1)])
            return windows.resized(windows.read([box], array), array.shape)

        length = indices.sliced(key, self.length, self.plan.capacity)[0].length
        assert length is not None
        return Rows(jax.tree.map(part, self.in_order()), 0, length, self.token, self.plan)

    def fitted(self, plan: RowPlan) -> Rows:
        data, start = self.data, self.start
        if plan.capacity != self.plan.capacity:
            growth.check(self.length, plan.capacity, plan.loop and plan.loop.site)
            data, start = jax.tree.map(partial(_resized, plan.capacity), self.in_order()), 0
        parts = zip(plan.columns, data, self.plan.columns)
        data = tuple(new.refitted(arrays, old) for new, arrays, old in parts)
        return Rows(data, start, self.length, self.token, plan)

    def copied(self, copy_part: Callable[[Any], object], memo: dict[int, object]) -> Rows:
        copies = [column.copied(x, copy_part) for column, x in zip(self.plan.columns, self.data)]
        self.require_unchanged()
        plan = self.plan._replace(columns=tuple(x for _, x in copies), has_repeats=False)
        return Rows(tuple(x for x, _ in copies), self.start, self.length, new_token([]), plan)

    # As arrays

    def in_order(self) -> tuple[Arrays, ...]:
        """The columns, with the first item first."""
        if indices.same(self.start, 0):
            return self.data
        return jax.tree.map(lambda x: jnp.roll(x, -indices.data(self.start), 0), self.data)

    def used_rows(self) -> jax.Array:
        """A mask of the rows that hold items, once they are in order."""
        return jnp.arange(self.plan.capacity) < indices.data(self.length)

    def cut(self, columns: Sequence[Data]) -> list[jax.Array | Padded]:
        """Arrays of the list's capacity, as arrays of its length."""
        arrays = list(map(jnp.asarray, columns))
        if indices.is_fixed(self.length):
            return [data[: self.length] for data in arrays]
        return [ndarrays.with_sizes(data, (self.length, *data.shape[1:])) for data in arrays]

    def sample(self) -> object:
        """An item, of which only the layout and the types may be used."""
        return self.plan.layout.build(column.sample() for column in self.plan.columns)

    def sample_items(self) -> list[object]:
        return [self.sample()] * 2

    # At joins and on the host

    def merging(self, paths: Join) -> Merging:
        return dataclasses.replace(super().merging(paths), regroup=container_joins.into_rows)

    def outlined(self) -> tuple[object, Sequence[object]]:
        plan, is_filled = self.plan, indices.bounds(self.length)[0] > 0
        label = plan.layout, plan.columns, plan.grown_for, plan.has_repeats, is_filled
        return label, (self.data, self.start, self.length, self.token)

    def number_types(self) -> set[Variant]:
        groups = (column.variants for column in self.plan.columns)
        return {variant.any_value for group in groups if group[1:] for variant in group}

    def built(self, recipe: Recipe) -> Build:
        self.require_unchanged()
        if recipe.is_live:
            recipe.note_copies(self.token, self.plan.has_repeats)
        arrays: list[tuple[Build, type]] = []

        def read(array: Build, kind: type) -> Build:
            arrays.append((array, kind))
            return partial(steps.output, len(arrays) - 1)

        data = self.data
        if self.plan.capacity >= BOUNDLESS:
            data = jax.tree.map(lambda x: array_recipes.exact(x, (self.length, *x.shape[1:])), data)
        pairs = zip(self.plan.columns, data)
        leaves = [HostLeaf(column.built(x, recipe, read)) for column, x in pairs]
        item = Recipe(is_live=False).of(self.plan.layout.build(iter(leaves)))
        return partial(steps.rows, arrays, recipe.of(self.start), recipe.of(self.length), item)


def plan_for(plans: Sequence[RowPlan], flats: Sequence[FlatItem]) -> RowPlan | None:
    """One that suits the items of these plans, and these others. It has no room yet."""
    layouts = [x.layout for x in plans] + [flat.layout for flat in flats]
    if len(set(layouts)) != 1 or not all(x.is_valid for x in flats):
        return None
    own = [[kind.holding(leaf) for kind, leaf in flat.leaves] for flat in flats]
    columns = []
    for candidates in zip(*(x.columns for x in plans), *own):
        column, *others = dict.fromkeys(candidates)
        for other in others:
            if (column := united(column, other)) is None:
                return None
        columns.append(column)
    parts = [id(part) for flat in flats for part in flat.mutable]
    are_known = len(set(parts)) < len(parts) or not aliases.links.untracked.keys().isdisjoint(parts)
    has_repeats = are_known or any(plan.has_repeats for plan in plans)
    return RowPlan(layouts[0], tuple(columns), has_repeats=has_repeats)


def stack(flats: Sequence[FlatItem], plan: RowPlan, position: int) -> Arrays:
    """The arrays of one column, for these items."""
    column = plan.columns[position]
    if not flats and column.is_padded:
        # From nothing, so that a kernel's rows are as long as need be.
        return tuple(
            windows.resized(jnp.zeros((0,) * (1 + len(shape)), dtype), (plan.capacity, *shape))
            for shape, dtype in column.types
        )
    if not flats:
        return tuple(jnp.zeros((plan.capacity, *shape), dtype) for shape, dtype in column.types)
    arrays = zip(*(column.packed(flat.leaves[position][1]) for flat in flats))
    stacked = ((jnp if any(map(is_jax, rows)) else np).stack(rows) for rows in arrays)
    return tuple(_resized(plan.capacity, array) for array in stacked)


def _resized(capacity: int, array: Array) -> Array:
    return windows.resized(array, (capacity, *array.shape[1:]))


def from_items(items: Sequence[object], numbers_only: bool = False) -> Rows | None:
    """numbers_only: only if the items differ in their numbers alone, and none is mutable."""
    flats = [FlatItem(item, heap.moment()) for item in items]
    if (plan := plan_for([], flats)) is None:
        return None
    mutable = [part for flat in flats for part in flat.mutable]
    if numbers_only and (mutable or any(column.tags[1:] for column in plan.columns)):
        return None
    plan = plan._replace(capacity=len(items), most=len(items))
    data = tuple(stack(flats, plan, position) for position in range(len(plan.columns)))
    return Rows(data, 0, len(items), new_token(mutable), plan)


def from_numbers(data: Arrays, length: Index, variants: tuple[Variant, ...]) -> Rows:
    plan = RowPlan(Layout(), (Numbers.of_types(variants),), len(data[0]), len(data[0]))
    return Rows((data,), 0, length, new_token([]), plan)


def new_token(sources: Sequence[object], causes: Causes = DATA) -> Buffer:
    token = heap.born(Buffer(np.zeros(0), (0,), np.dtype(float), None))
    aliases.entangle(token, sources, after_write(causes))
    return token


def after_write(causes: Causes) -> Poison:
    return Poison(*_SHARED, causes | {x for x in attempt.guesses if x.bet is Bet.ITEMS})


def why_no_rows() -> tuple[str, str]:
    """Items are held by tag only because a write to a copy was refused, so that is the cause."""
    return _SHARED if guesses.is_dropped(COPY_OBJECTS) else _UNLIKE
