"""The contents of a list or deque whose length is known only at run time.

Its items all have one layout, and each of their leaves has a column: a ring buffer.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.ir.program import Type
from tostatic.stage import anatomy, array_joins, arrays, growth, numbers, symbols, windows
from tostatic.stage.arrays import VALUE, Buffer, NDArray
from tostatic.stage.numbers import Index, add, compare, sub
from tostatic.stage.state import now
from tostatic.stage.storage import CONTENTS, Items
from tostatic.stage.trace import DATA
from tostatic.stage.values import (
    UNBOUND,
    Poison,
    Record,
    Scalar,
    is_number,
    is_tracer,
    record,
    type_of,
)

if TYPE_CHECKING:
    from tostatic.stage.join import Join, Path, Source

_UNLIKE = (
    "a list whose length is known only at run time, and whose items differ in shape or kind",
    "Make every item a number, an array of one shape and dtype, or a tuple of those.",
)
_SHARED = (
    "a list whose length is known only at run time, after a write to one of its items",
    "Append a `.copy()`, and replace an item in place of changing it.",
)


class Column(NamedTuple):
    """kind: the Python type of its items: a number's, `np.ndarray` or `jax.Array`."""

    kind: type
    shape: tuple[int, ...]
    dtype: Any
    weak: bool = False


class Layout(NamedTuple):
    """How an item is put together. With no children, it is a constant or else a column's."""

    key: Hashable
    children: tuple[Layout, ...] = ()
    assemble: Callable[[Sequence[Any]], Any] | None = None

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.assemble is None:
            return next(leaves)
        return self.assemble([child.build(leaves) for child in self.children])

    @property
    def outline(self) -> Hashable:
        return self.key, tuple(child.outline for child in self.children)


class Flat:
    """An item taken apart. mutable: the buffers and objects that it was read from."""

    def __init__(self, item: Any, moment: int) -> None:
        self.moment = moment
        self.leaves: list[Any] = []
        self.mutable: list[Any] = []
        self.is_valid = True
        self.layout = self._visit(item)

    def _visit(self, value: Any) -> Layout:
        value = now.flow.narrow(value, self.moment)
        if isinstance(value, NDArray) and value.is_fixed:
            data = now.heap.place(value.buffer, VALUE).at(self.moment)
            self.is_valid &= not isinstance(data, Poison)
            self.mutable.append(value.buffer)
            self.leaves.append((value, data))
        elif isinstance(value, jax.Array) or is_tracer(value) or is_number(value):
            self.leaves.append(value)
        elif isinstance(value, Record) or any(value is seen for seen in self.mutable):
            self.is_valid = False
        elif found := anatomy.parts(value):
            return Layout(found.layout, tuple(map(self._visit, found.children)), found.assemble)
        elif anatomy.is_object(value) and id(value) in now.heap.births:
            self.mutable.append(value)
            names = anatomy.fields(value)
            held = tuple(self._visit(now.heap.place(value, name).at(self.moment)) for name in names)
            assemble = functools.partial(anatomy.assembled, anatomy.blank_maker(value), names)
            return Layout((type(value), *names), held, assemble)
        else:
            self.is_valid &= value not in now.outside
            return Layout(value if type(value) is str else id(value), (), lambda _: value)
        return Layout(None)


def _column_of(leaf: Any) -> Column:
    if isinstance(leaf, tuple):
        return Column(np.ndarray, leaf[0].shape, leaf[0].dtype)
    if is_number(leaf):
        return Column(type_of(leaf), (), numbers.dtype_of(type_of(leaf)))
    return Column(jax.Array, leaf.shape, leaf.dtype, jax.typeof(leaf).weak_type)


def _widest(columns: Sequence[Column]) -> Column | None:
    first, *others = columns = list(dict.fromkeys(columns))
    if not others:
        return first
    if all(column[:3] == first[:3] for column in others):
        return first._replace(weak=False)
    if any(c.shape or c.kind is np.ndarray or not isinstance(c.dtype, np.dtype) for c in columns):
        return None
    if len({column.dtype.kind == "b" for column in columns}) > 1:
        return None
    kinds = [column.kind for column in columns if column.kind is not jax.Array]
    if len(kinds) == len(columns):
        return Column(kind := numbers.kind_of_sum(kinds), (), numbers.dtype_of(kind))
    types = [Type((), c.dtype, weak_type=c.weak) for c in columns if c.kind is jax.Array]
    return Column(jax.Array, (), *array_joins.sum_type(types, kinds))


def _leaf_data(leaf: Any, column: Column) -> Any:
    if isinstance(leaf, tuple):
        return windows.read(leaf[0].windows, leaf[1])
    return numbers.converted(leaf, column.dtype) if isinstance(column.dtype, np.dtype) else leaf


class Plan(NamedTuple):
    """most: a guess at the greatest length. loop: the loop that has fixed the capacity.

    grown_for: that loop, if the capacity allows for what its trips add.
    """

    layout: Layout
    columns: tuple[Column, ...]
    capacity: int
    most: float
    loop: Any = None
    grown_for: Any = None


@record
class Rows(Record):
    """token: a buffer that is spoiled by a write to anything that an item was copied from."""

    data: tuple[Any, ...]
    start: Index
    length: Index
    token: Buffer
    plan: Plan
    static = ("plan",)

    def _slot(self, position: Index) -> Index:
        if numbers.same(self.start, 0):
            return position
        slot, capacity = add(self.start, position), self.plan.capacity
        return numbers.select(compare("lt", slot, capacity), slot, sub(slot, capacity))

    def _boxes(self, position: Index) -> list[windows.Box]:
        row = windows.Axis(self._slot(position))
        shapes = [column.shape for column in self.plan.columns]
        return [
            windows.Box((row, *rest.axes), tuple(range(1, len(shape) + 1)), (1, *shape))
            for shape, rest in zip(shapes, map(windows.Box.whole, shapes, shapes))
        ]

    def get(self, position: Index) -> Any:
        self.token.data  # noqa: B018
        moment, leaves = now.heap.moment(), []
        for box, data, column in zip(self._boxes(position), self.data, self.plan.columns):
            leaves.append(_leaf(box.read(data), column))
        item = self.plan.layout.build(iter(leaves))
        for part in Flat(item, now.heap.moment()).mutable:
            if now.heap.is_fresh(part, moment):
                now.heap.entangle(part, [self.token], now.heap.vague[id(self.token)])
        return item

    def put(self, position: Index, item: Any) -> Rows:
        flat = Flat(item, now.heap.moment())
        plan = _plan([self], [flat])
        if plan is None:
            raise Refusal(*_UNLIKE, self.length)
        rows = self.fitted(self.plan._replace(columns=plan.columns))
        now.heap.entangle(self.token, flat.mutable, now.heap.vague[id(self.token)])
        parts = zip(rows._boxes(position), rows.data, flat.leaves, plan.columns)
        data = tuple(box.write(old, _leaf_data(leaf, column)) for box, old, leaf, column in parts)
        return dataclasses.replace(rows, data=data)

    def grown(self, at_front: bool = False) -> Rows:
        """With one more item, which is yet to be put."""
        plan, length = self.plan._replace(most=self.plan.most + 1), add(self.length, 1)
        if plan.loop and plan.loop.is_open:
            growth.check(length, plan.capacity, plan.loop.site)
        elif numbers.bounds(length)[1] > plan.capacity:
            plan = plan._replace(capacity=plan.capacity + 1)
        rows = self.fitted(plan)
        start = rows.start
        if at_front:
            start = sub(numbers.select(compare("eq", start, 0), plan.capacity, start), 1)
        return dataclasses.replace(rows, start=start, length=length)

    def shrunk(self, at_front: bool, enabled: Any = True) -> Rows:
        count = numbers.select(enabled, 1, 0)
        start = self._slot(count) if at_front else self.start
        plan = self.plan._replace(most=self.plan.most - 1)
        return Rows(self.data, start, sub(self.length, count), self.token, plan)

    def sliced(self, key: slice) -> Rows:
        data = []
        for column in self.in_order():
            whole = windows.Box.whole((self.length, *column.shape[1:]), column.shape)
            box = windows.narrowed(whole, [key, *[slice(None)] * (column.ndim - 1)])
            data.append(windows.resized(box.read(column), column.shape))
        length = windows.sliced(key, self.length, self.plan.capacity)[0].length
        return Rows(tuple(data), 0, length, self.token, self.plan)

    def in_order(self) -> tuple[Any, ...]:
        """The columns, with the first item first."""
        if numbers.same(self.start, 0):
            return self.data
        return tuple(jnp.roll(data, -numbers.data(self.start), 0) for data in self.data)

    def fitted(self, plan: Plan) -> Rows:
        data, start = self.data, self.start
        if plan.capacity != self.plan.capacity:
            growth.check(self.length, plan.capacity, plan.loop and plan.loop.site)
            data = tuple(windows.resized(x, (plan.capacity, *x.shape[1:])) for x in self.in_order())
            start = 0
        data = tuple(map(_leaf_data, data, plan.columns))
        return Rows(data, start, self.length, self.token, plan)

    def stacked(self) -> list[Any]:
        """The columns, each as an array of the list's length, which may be padded."""
        self.token.data  # noqa: B018
        columns = list(map(jnp.asarray, self.in_order()))
        if not isinstance(self.length, Scalar):
            return [data[: self.length] for data in columns]
        return [arrays.with_sizes(data, (self.length, *data.shape[1:])) for data in columns]

    def sample(self) -> Any:
        """An item, of which only the layout and the types may be used."""
        types = [Type(column.shape, column.dtype) for column in self.plan.columns]
        leaves = [now.trace.variable(type, DATA) for type in types]
        return self.plan.layout.build(iter(map(_leaf, leaves, self.plan.columns)))


def _leaf(data: Any, column: Column) -> Any:
    if column.kind is np.ndarray:
        return arrays.new_array(data, is_c_ordered=False)
    if column.kind is not jax.Array:
        return numbers.scalar(data, column.kind)
    data = jnp.asarray(data)
    return numbers.converted(data, column.dtype, weak=True) if column.weak else data


def _plan(rows: Sequence[Rows], flats: Sequence[Flat]) -> Plan | None:
    layouts = [x.plan.layout for x in rows] + [flat.layout for flat in flats]
    if len({layout.outline for layout in layouts}) != 1 or not all(x.is_valid for x in flats):
        return None
    found = [x.plan.columns for x in rows] + [list(map(_column_of, x.leaves)) for x in flats]
    columns = tuple(map(_widest, zip(*found)))
    if None in columns:
        return None
    for flat in flats:
        for leaf, column in zip(flat.leaves, columns):
            if is_number(leaf) and not numbers.fits(leaf, column.dtype.type):  # type: ignore[union-attr]
                return None
    return Plan(layouts[0], columns, 0, 0)  # type: ignore[arg-type]


def _token(sources: Sequence[Any], needs: frozenset[Any]) -> Buffer:
    token = now.heap.born(Buffer(np.zeros(0), (0,), np.dtype(float), None))
    now.heap.entangle(token, sources, Poison(*_SHARED, needs))
    return token


def _stack(flats: Sequence[Flat], plan: Plan, position: int) -> Any:
    column = plan.columns[position]
    items = [_leaf_data(flat.leaves[position], column) for flat in flats]
    if not items:
        return jnp.zeros((plan.capacity, *column.shape), column.dtype)
    stacked = (jnp.stack if any(isinstance(x, jax.Array) for x in items) else np.stack)(items)
    return windows.resized(stacked, (plan.capacity, *column.shape))


def from_items(items: Sequence[Any], numbers_only: bool = False) -> Rows | None:
    """numbers_only: only if nothing in the items is mutable, and no number changes its type."""
    flats = [Flat(item, now.heap.moment()) for item in items]
    plan = _plan([], flats)
    if plan is None:
        return None
    mutable = [part for flat in flats for part in flat.mutable]
    if numbers_only and mutable:
        return None
    plan = plan._replace(capacity=len(items), most=len(items))
    data = tuple(_stack(flats, plan, position) for position in range(len(plan.columns)))
    return Rows(data, 0, len(items), _token(mutable, DATA), plan)


def from_array(data: Any, length: Index, kind: type) -> Rows:
    column = Column(kind, data.shape[1:], data.dtype)
    plan = Plan(Layout(None), (column,), len(data), len(data))
    return Rows((data,), 0, length, _token([], DATA), plan)


# Merging


def _is_sequence(value: Any) -> bool:
    is_items = isinstance(value, Items) and isinstance(value.data, (list, collections.deque))
    return is_items or isinstance(value, Rows)


def regroup(join: Join, sources: Sequence[Source], kinds: list[Any]) -> list[Any]:
    """Lists of different lengths become rows if they can."""
    members = [source for source in sources if _is_sequence(source.value)]
    lengths = {len(s.value.data) if isinstance(s.value, Items) else None for s in members}
    if len(lengths) < 2 and None not in lengths:
        return kinds
    plan = _plan(*_parts_of(members))
    if plan is None and not join.loop:
        apart = [(_merge_rows, i) for i in range(len(kinds))]
        return [own if isinstance(s.value, Rows) else k for s, k, own in zip(sources, kinds, apart)]
    kind = (_merge_rows if plan else _unlike,)
    return [kind if _is_sequence(source.value) else k for source, k in zip(sources, kinds)]


def _flats(source: Source) -> list[Flat]:
    items = source.value.values if isinstance(source.value, Items) else []
    return [Flat(item, source.path.moment) for item in items]


def _parts_of(sources: Sequence[Source]) -> tuple[list[Rows], list[Flat]]:
    rows = [source.value for source in sources if isinstance(source.value, Rows)]
    return rows, [flat for source in sources for flat in _flats(source)]


def _unlike(join: Join, sources: Sequence[Source]) -> Poison:
    join.outline.append("unlike")
    return Poison(*_UNLIKE, join.loop.needs)


def _sized(join: Join, values: Sequence[Any], plan: Plan) -> Plan:
    plans = [value.plan for value in values if isinstance(value, Rows)]
    mosts = [x.plan.most if isinstance(x, Rows) else len(x.data) for x in values]
    loop = join.loop
    for outer in plans:
        if outer.loop and outer.loop.is_open and outer.loop is not loop:
            return outer._replace(columns=plan.columns, most=max(mosts))
    capacities = [x.plan.capacity if isinstance(x, Rows) else len(x.data) for x in values]
    if not loop:
        return plan._replace(capacity=max(capacities), most=max(mosts))
    # Only attempts that began with no room for growth show how much one trip adds.
    grown = (i for i, x in enumerate(values) if getattr(x, "plan", plan).grown_for is loop)
    seen = next(grown, len(values))
    gain = max(mosts[:seen]) - mosts[0] if math.isfinite(mosts[0]) else math.inf
    capacity = max(loop.capacity(capacities[0], gain), *capacities[:seen], 1)
    size = sum(
        math.prod(symbols.sample(column.shape)) * column.dtype.itemsize for column in plan.columns
    )
    growth.require_memory(capacity * size)
    most = mosts[0] + gain * (loop.trips or math.inf) if gain else mosts[0]
    return plan._replace(capacity=capacity, most=most, loop=loop, grown_for=loop if gain else None)


def _merge_rows(join: Join, sources: Sequence[Source]) -> Rows:
    plan = _plan(*_parts_of(sources))
    assert plan
    plan = _sized(join, [source.value for source in sources], plan)
    join.outline.append((plan.layout.outline, plan.columns, plan.grown_for))
    needs = join.loop.needs if join.loop else DATA
    makers, starts, lengths, tokens = (list[Any]() for _ in range(4))
    for source in sources:
        if isinstance(rows := source.value, Rows):
            make = functools.partial(_fitted_column, rows, plan)
            start = rows.start if rows.plan.capacity == plan.capacity else 0
            length, token = rows.length, rows.token
        else:
            flats = _flats(source)
            make, start, length = functools.partial(_stack, flats, plan), 0, len(flats)
            token = _token([part for flat in flats for part in flat.mutable], needs)
        for column, value in zip((makers, starts, lengths, tokens), (make, start, length, token)):
            column.append(source.having(value))
    data = tuple(
        join.phi(Type((plan.capacity, *c.shape), c.dtype), makers, lambda make, i=i: make(i))  # type: ignore[misc]
        for i, c in enumerate(plan.columns)
    )
    start = numbers.merge_index(join, starts, plan.capacity)
    least = int(all(numbers.bounds(source.value)[0] > 0 for source in lengths))
    join.outline.append(least)
    length = numbers.merge_index(join, lengths, plan.capacity, least)
    forced, join.forced = join.forced, False
    token, join.forced = join.by_value(tokens), forced
    now.heap.vague[id(token)] = Poison(*_SHARED, needs)
    return Rows(data, start, length, token, plan)


def _fitted_column(rows: Rows, plan: Plan, position: int) -> Any:
    return rows.fitted(plan).data[position]


def after_loop(loop: Any, header: Join, ends: Sequence[Path]) -> None:
    """A counted loop that appends as many items on each trip leaves a length that is known."""
    owners = [place.owner for place in header.writes if place.key is CONTENTS]
    for place in (now.heap.place(owner, CONTENTS) for owner in owners if loop.exact and ends):
        rows, first = place.get(), place.at(header.start)
        before = len(first.data) if isinstance(first, Items) else getattr(first, "length", UNBOUND)
        last = [place.at(end.moment) for end in ends]
        if isinstance(before, int) and all(isinstance(x, Rows) for x in (rows, *last)):
            gains = {numbers.difference(x.length, rows.length) for x in last}
            if len(gains) == 1 and (gain := gains.pop()) is not None:
                length = before + gain * loop.trips
                if 0 <= length <= rows.plan.capacity:
                    now.heap.assign(place, dataclasses.replace(rows, length=length))
