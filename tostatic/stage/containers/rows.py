"""The contents of a list or deque whose length is known only at run time.

Its items all have one layout, and each of their leaves has a column: a ring buffer.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir.program import Type
from tostatic.runtime import number_types
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import Items
from tostatic.stage.arrays import layouts, ndarrays, windows
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.containers import array_items, container_joins, row_recipes
from tostatic.stage.core import aliases, anatomy, choices, guesses, heap, outside, protocol
from tostatic.stage.core.attempts import PerAttempt, attempt, caller
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import COPY_ARRAYS, DATA, REFER, Bet, Causes, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Choice, Poison, Record, record
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers import growth, indices, mixed, weak_types
from tostatic.stage.numbers.indices import Index, add, compare, sub
from tostatic.stage.numbers.mixed import Mixed
from tostatic.stage.numbers.scalars import Scalar, is_jax, is_number
from tostatic.stage.numbers.weak_types import Flagged

_UNLIKE = (
    "a list whose length is known only at run time, and whose items differ in shape or kind",
    "Make every item a number, a string, an array of one shape and dtype, or a tuple of those.",
)
_COPY_OBJECTS = Guess(Bet.ITEMS, "objects")
_SHARED = (
    "a list whose length is known only at run time, after a write to one of its items",
    "Append a `.copy()`, and replace an item in place of changing it.",
)

Arrays = tuple[Any, ...]  # Those of one column. Only items of several types take more than one.


class Column(NamedTuple):
    """kind: the Python type of its items: a number's, `np.ndarray` or `jax.Array`. Or `Choice`,
    if each is one of some constants or older objects: it then holds one of their `tags`.

    weak: whether its JAX arrays are weakly typed, or None if a second array tells of each.
    is_padded: its arrays may be smaller than `shape`. is_old: they all come from buffers that are
    older than the loops, so that views of those could stand in for the copies.
    variants: if it holds numbers, their types. The other fields then tell of the widest.
    order: in memory, of its NumPy arrays, if they all have one that is not C's.
    """

    kind: type
    shape: tuple[int, ...]
    dtype: Any
    weak: bool | None = False
    tags: tuple[int, ...] = ()
    is_padded: bool = False
    is_old: bool = False
    variants: tuple[Variant, ...] = ()
    order: bytes | None = None

    @staticmethod
    def of_numbers(variants: tuple[Variant, ...]) -> Column:
        wide = mixed.widest(variants)
        return Column(wide.kind, (), wide.dtype, wide.is_weak, variants=variants)

    @property
    def types(self) -> list[tuple[tuple[int, ...], Any]]:
        """The shape of a row, and the dtype, for each of the arrays that hold it."""
        if self.variants:
            return [((), dtype) for dtype in number_types.packed_dtypes(self.variants, caller.x64)]
        return [(self.shape, self.dtype), *[((), np.dtype(bool))] * (self.weak is None)]


class Layout(NamedTuple):
    """How an item is put together. With nothing to assemble it, it is a column's."""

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
        value = choices.narrow(value, self.moment)
        if isinstance(value, NDArray) and not _is_held_by_tag(value):
            return self._array(value)
        if isinstance(value, jax.Array) or is_tracer(value) or is_number(value):
            self.is_valid &= not is_number(value) or mixed.is_numeric(value)
            self.leaves.append(weak_types.flagged(aliases.forget_identity(value), self.moment))
        elif isinstance(value, Mixed):
            options = choices.possible(value, self.moment)
            self.leaves.append(aliases.forget_identity(Mixed(tuple(options), value.wide)))
        elif isinstance(value, Choice):
            options = choices.possible(value, self.moment)
            self.is_valid &= all(_is_held_by_tag(option) for _, option in options)
            self.leaves.append(Choice(tuple(options)))
        elif _is_held_by_tag(value):
            self.leaves.append(Choice(((True, value),)))
        elif isinstance(value, Record) and not value.is_text:
            self.is_valid = False
        elif found := protocol.parts(value):
            return Layout(found.layout, tuple(map(self._visit, found.children)), found.assemble)
        elif isinstance(value, functools.partial) or any(value is x for x in self.mutable):
            self.is_valid = False
        else:
            self.mutable.append(value)
            names = heap.fields(value)
            held = tuple(self._visit(heap.place(value, name).at(self.moment)) for name in names)
            assemble = functools.partial(heap.assembled, anatomy.blank_maker(value), names)
            return Layout((type(value), *names), held, assemble)
        return Layout(None)

    def _array(self, array: NDArray) -> Layout:
        is_segment = array.is_view and not array.is_fixed  # Each copy would be as large as all.
        is_wanted = is_segment or guesses.is_dropped(COPY_ARRAYS)
        if is_wanted and _may_refer(array.buffer) and guesses.make(REFER):
            self.leaves.append(Choice(((True, array.buffer),)))
        else:
            data = heap.place(array.buffer, VALUE).at(self.moment)
            self.is_valid &= not isinstance(data, Poison)
            self.mutable.append(array.buffer)
            self.leaves.append((array, data))
            if array.is_fixed:
                return Layout(None)
            array = array_items.as_copy(array)
        outline, ints = array_items.apart(array)
        self.leaves += ints
        return Layout(outline, (Layout(None),) * (1 + len(ints)), outline.assemble)


class _Tags(PerAttempt):
    """values: what lists of run-time length hold by number. numbers: by a string, or an id."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.numbers: dict[str | int, int] = {}


TAGS = _Tags()


def _is_old(value: Any) -> bool:
    """Whether it is one object at run time. One that a loop makes is another on each trip."""
    starts = nest.starts()
    return not starts or not heap.is_fresh(value, starts[0])


def _may_refer(buffer: Buffer) -> bool:
    return _is_old(buffer) and not caller.jax_as_numpy and not outside.inputs.has_symbols


def _is_held_by_tag(value: Any) -> bool:
    if id(value) in outside.objects.views:
        return True
    if is_number(value) or is_jax(value) or isinstance(value, Record) or protocol.parts(value):
        return False
    if not anatomy.is_object(value) or not heap.is_made(value):
        return True
    return _is_old(value) and not guesses.make(_COPY_OBJECTS)


def _tag(value: Any) -> int:
    """Tags hold for the whole staging, so that merging two lists need not renumber them."""
    key = value if type(value) is str else id(value)
    if key not in TAGS.numbers:
        TAGS.numbers[key] = len(TAGS.values)
        TAGS.values.append(value)
    return TAGS.numbers[key]


def _column_of(leaf: Any) -> Column:
    if isinstance(leaf, Flagged):
        if mixed.is_numeric(leaf.data):
            return Column.of_numbers(leaf.variants)
        return _column_of(leaf.data)._replace(weak=leaf.flag is True or None)
    if isinstance(leaf, tuple):
        array, is_old = leaf[0], _may_refer(leaf[0].buffer) and guesses.make(COPY_ARRAYS)
        column = Column(np.ndarray, array.capacity, array.dtype, order=layouts.only_order(array))
        return column._replace(is_padded=not array.is_fixed, is_old=is_old)
    if mixed.is_numeric(leaf):
        return Column.of_numbers(mixed.variants_of(leaf))
    if isinstance(leaf, Choice):
        tags = sorted({_tag(option) for _, option in leaf.options})
        return Column(Choice, (), np.dtype(np.int64), tags=tuple(tags))
    return Column(jax.Array, leaf.shape, leaf.dtype, jax.typeof(leaf).weak_type)


def _widest(columns: Sequence[Column]) -> Column | None:
    first, *others = columns = list(dict.fromkeys(columns))
    if not others:
        return first
    if all(column.variants for column in columns):
        return Column.of_numbers(
            number_types.united(x for column in columns for x in column.variants)
        )
    if first.is_padded:  # So are the others, and of the same rank, since their layouts agree.
        shape = tuple(map(max, *(column.shape for column in columns)))
        first, *others = columns = [column._replace(shape=shape) for column in columns]
    if all(column[:3] == first[:3] for column in others):
        tags = sorted({tag for column in columns for tag in column.tags})
        first = first if len({c.order for c in columns}) == 1 else first._replace(order=None)
        weak = first.weak if len({c.weak for c in columns}) == 1 else None
        return first._replace(weak=weak, tags=tuple(tags), is_old=all(c.is_old for c in columns))
    return None


def _leaf_data(leaf: Any, column: Column) -> list[Any]:
    if column.variants:
        return mixed.pack(leaf.as_number() if type(leaf) is Flagged else leaf, column.variants)
    if column.kind is jax.Array:
        data, flag = leaf if type(leaf) is Flagged else (leaf, jax.typeof(leaf).weak_type)
        data = indices.converted(data, column.dtype) if isinstance(column.dtype, np.dtype) else data
        return [data, indices.converted(flag, np.dtype(bool))] if column.weak is None else [data]
    if isinstance(leaf, tuple):
        leaf = windows.read(leaf[0].windows, leaf[1])
    if isinstance(leaf, Choice):
        tag: Any = np.int64(_tag(leaf.options[0][1]))
        for flag, option in leaf.options[1:]:
            tag = jax.lax.select(flag, np.int64(_tag(option)), tag)
        return [tag]
    if column.is_padded:
        return [windows.resized(leaf, (*leaf.shape[: -len(column.shape)], *column.shape))]
    return [indices.converted(leaf, column.dtype)]


def _refitted(data: Arrays, old: Column, new: Column) -> Arrays:
    if new.weak is None:
        return data if old.weak is None else (data[0], jnp.full(len(data[0]), old.weak))
    if not new.variants:
        return tuple(_leaf_data(data[0], new))
    if old == new or not new.variants[1:]:
        return data
    parts = mixed.pack(mixed.unpack(data, old.variants), new.variants)
    return tuple(jnp.broadcast_to(part, data[0].shape) for part in parts)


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

    data: tuple[Arrays, ...]
    start: Index
    length: Index
    token: Buffer
    plan: Plan
    static = ("plan",)

    def _slot(self, position: Index) -> Index:
        if indices.same(self.start, 0):
            return position
        slot, capacity = add(self.start, position), self.plan.capacity
        return indices.select(compare("lt", slot, capacity), slot, sub(slot, capacity))

    def _boxes(self, position: Index) -> list[list[windows.Box]]:
        row = indices.Axis(self._slot(position))

        def box(shape: tuple[int, ...]) -> windows.Box:
            axes = row, *windows.Box.whole(shape, shape).axes
            return windows.Box(axes, tuple(range(1, len(shape) + 1)), (1, *shape))

        return [[box(shape) for shape, _ in column.types] for column in self.plan.columns]

    def get(self, position: Index) -> Any:
        self.require_unchanged()
        moment, leaves = heap.moment(), []
        for boxes, data, column in zip(self._boxes(position), self.data, self.plan.columns):
            leaves.append(_leaf(list(map(windows.Box.read, boxes, data)), column))
        item = self.plan.layout.build(iter(leaves))
        for part in Flat(item, heap.moment()).mutable:
            if heap.is_fresh(part, moment):
                aliases.entangle(part, [self.token], aliases.links.untracked[id(self.token)])
        return item

    def put(self, position: Index, item: Any) -> Rows:
        flat = Flat(item, heap.moment())
        plan = plan_for([self], [flat])
        if plan is None:
            raise Refusal(*why_no_rows(), self.length)
        rows = self.fitted(self.plan._replace(columns=plan.columns))
        aliases.entangle(
            self.token, flat.mutable, after_write(aliases.links.untracked[id(self.token)].causes)
        )
        parts = zip(rows._boxes(position), rows.data, flat.leaves, plan.columns)
        data = tuple(
            tuple(map(windows.Box.write, boxes, old, _leaf_data(leaf, column)))
            for boxes, old, leaf, column in parts
        )
        return dataclasses.replace(rows, data=data)

    def grown(self, at_front: bool = False) -> Rows:
        """With one more item, which is yet to be put."""
        plan, length = self.plan._replace(most=self.plan.most + 1), add(self.length, 1)
        if plan.loop and plan.loop.is_open:
            growth.check(length, plan.capacity, plan.loop.site)
        elif indices.bounds(length)[1] > plan.capacity:
            plan = plan._replace(capacity=plan.capacity + 1)
        rows = self.fitted(plan)
        start = rows.start
        if at_front:
            start = sub(indices.select(compare("eq", start, 0), plan.capacity, start), 1)
        return dataclasses.replace(rows, start=start, length=length)

    def shrunk(self, at_front: bool, enabled: Any = True) -> Rows:
        count = indices.select(enabled, 1, 0)
        start = self._slot(count) if at_front else self.start
        plan = self.plan._replace(most=self.plan.most - 1)
        return Rows(self.data, start, sub(self.length, count), self.token, plan)

    def _each_array(self, change: Callable[[Any], Any]) -> tuple[Arrays, ...]:
        return tuple(tuple(map(change, data)) for data in self.in_order())

    def sliced(self, key: slice) -> Rows:
        def part(array: Any) -> Any:
            whole = windows.Box.whole((self.length, *array.shape[1:]), array.shape)
            box = windows.narrowed(whole, [key, *[slice(None)] * (array.ndim - 1)])
            return windows.resized(box.read(array), array.shape)

        length = indices.sliced(key, self.length, self.plan.capacity)[0].length
        return Rows(self._each_array(part), 0, length, self.token, self.plan)

    def in_order(self) -> tuple[Arrays, ...]:
        """The columns, with the first item first."""
        if indices.same(self.start, 0):
            return self.data
        return jax.tree.map(lambda x: jnp.roll(x, -indices.data(self.start), 0), self.data)

    def whole_columns(self) -> list[Any]:
        """In order. One of numbers is given as if it were one number, whose data are arrays."""
        pairs = zip(self.in_order(), self.plan.columns)
        return [
            mixed.unpack(x, column.variants) if column.variants else x[0] for x, column in pairs
        ]

    def fitted(self, plan: Plan) -> Rows:
        data, start = self.data, self.start
        if plan.capacity != self.plan.capacity:
            growth.check(self.length, plan.capacity, plan.loop and plan.loop.site)
            data = self._each_array(lambda x: windows.resized(x, (plan.capacity, *x.shape[1:])))
            start = 0
        data = tuple(map(_refitted, data, self.plan.columns, plan.columns))
        return Rows(data, start, self.length, self.token, plan)

    def copied(self, copy: Callable[[Any], Any], memo: dict[int, Any]) -> Rows:
        """With `copy` of each thing that is held by tag. All else is a copy already."""
        data, columns = list(self.data), list(self.plan.columns)
        for i, column in enumerate(columns):
            tags = [_tag(copy(TAGS.values[tag])) for tag in column.tags]
            for old, new in zip(column.tags, tags):
                if old != new:
                    data[i] = (jnp.where(self.data[i][0] == old, new, data[i][0]),)
            columns[i] = column._replace(tags=tuple(sorted(tags)), is_old=False)
        self.require_unchanged()
        plan = self.plan._replace(columns=tuple(columns))
        return Rows(tuple(data), self.start, self.length, new_token([], DATA), plan)

    def stacked(self) -> list[Any]:
        """The columns, each as an array of the list's length, which may be padded.

        Numbers of several types are given as the widest.
        """
        self.require_unchanged()
        return self.cut([data[0] for data in self.in_order()])

    def cut(self, columns: Sequence[Any]) -> list[Any]:
        """Arrays of the list's capacity, as arrays of its length."""
        columns = list(map(jnp.asarray, columns))
        if not isinstance(self.length, Scalar):
            return [data[: self.length] for data in columns]
        return [ndarrays.with_sizes(data, (self.length, *data.shape[1:])) for data in columns]

    def sample(self) -> Any:
        """An item, of which only the layout and the types may be used."""

        def leaf(column: Column) -> Any:
            if column.tags:
                return TAGS.values[column.tags[0]]
            column = column._replace(variants=column.variants and (mixed.widest(column.variants),))
            return _leaf(
                [recording.builder.variable(Type(column.shape, column.dtype), DATA)], column
            )

        return self.plan.layout.build(map(leaf, self.plan.columns))

    def require_unchanged(self) -> None:
        """Refuse if something that an item was copied from has been written to."""
        choices.usable(heap.read(self.token, VALUE))

    def as_items(self, container: Any) -> Items:
        if isinstance(self.length, Scalar):
            what = "this use of a list whose length is known only at run time"
            raise Refusal(what, "Turn the list into an array first.", self.length)
        items = [self.get(i) for i in range(self.length)]
        is_deque = isinstance(container, collections.deque)
        return Items(collections.deque(items, container.maxlen) if is_deque else items)

    def sample_items(self) -> list[object]:
        return [self.sample()] * 2

    def merging(self, paths: Join) -> Merging:
        return container_joins.merging(paths, self)

    def outlined(self) -> tuple[object, Sequence[object]]:
        plan, is_filled = self.plan, indices.bounds(self.length)[0] > 0
        label = plan.layout.outline, plan.columns, plan.grown_for, is_filled
        return label, (self.data, self.start, self.length, self.token)

    def number_types(self) -> set[Variant]:
        groups = (column.variants for column in self.plan.columns)
        return {variant.any_value for group in groups if group[1:] for variant in group}

    def built(self, recipe: Recipe) -> Build:
        return row_recipes.of_rows(recipe, self)


def _leaf(parts: Sequence[Any], column: Column) -> Any:
    if column.variants:
        return aliases.forget_identity(mixed.unpack(parts, column.variants))
    data, *flag = parts
    if column.tags:
        tag = indices.scalar(data, int) if column.tags[1:] else column.tags[0]
        options = [(compare("eq", tag, known), TAGS.values[known]) for known in column.tags]
        return choices.narrow(Choice(tuple(options)))
    if column.kind is np.ndarray:
        array = ndarrays.new_array(data, is_c_ordered=False)
        array.buffer.order = column.order
        return array
    data = jnp.asarray(data)
    if flag:
        weak_types.mark(data := weak_types.unmarked(data, False), jnp.asarray(*flag))
    return indices.converted(data, column.dtype, weak=True) if column.weak else data


def plan_for(rows: Sequence[Rows], flats: Sequence[Flat]) -> Plan | None:
    layouts = [x.plan.layout for x in rows] + [flat.layout for flat in flats]
    if len({layout.outline for layout in layouts}) != 1 or not all(x.is_valid for x in flats):
        return None
    found = [x.plan.columns for x in rows] + [list(map(_column_of, x.leaves)) for x in flats]
    columns = tuple(map(_widest, zip(*found)))
    return None if None in columns else Plan(layouts[0], columns, 0, 0)  # type: ignore[arg-type]


def new_token(sources: Sequence[Any], causes: Causes) -> Buffer:
    token = heap.born(Buffer(np.zeros(0), (0,), np.dtype(float), None))
    aliases.entangle(token, sources, after_write(causes))
    return token


def why_no_rows() -> tuple[str, str]:
    """Items are held by tag only because a write to a copy was refused, so that is the cause."""
    return _SHARED if guesses.is_dropped(_COPY_OBJECTS) else _UNLIKE


def after_write(causes: Causes) -> Poison:
    return Poison(*_SHARED, causes | (attempt.guesses.keys() & {_COPY_OBJECTS, COPY_ARRAYS}))


def stack(flats: Sequence[Flat], plan: Plan, position: int) -> Arrays:
    column = plan.columns[position]
    if not flats:
        return tuple(jnp.zeros((plan.capacity, *shape), dtype) for shape, dtype in column.types)

    def stacked(items: Sequence[Any]) -> Any:
        library = jnp if any(isinstance(x, jax.Array) for x in items) else np
        return windows.resized(library.stack(items), (plan.capacity, *np.shape(items[0])))

    return tuple(map(stacked, zip(*(_leaf_data(flat.leaves[position], column) for flat in flats))))


def from_items(items: Sequence[Any], numbers_only: bool = False) -> Rows | None:
    """numbers_only: only if the items differ in their numbers alone, and none is mutable."""
    flats = [Flat(item, heap.moment()) for item in items]
    plan = plan_for([], flats)
    if plan is None:
        return None
    mutable = [part for flat in flats for part in flat.mutable]
    if numbers_only and (mutable or any(column.tags[1:] for column in plan.columns)):
        return None
    plan = plan._replace(capacity=len(items), most=len(items))
    data = tuple(stack(flats, plan, position) for position in range(len(plan.columns)))
    return Rows(data, 0, len(items), new_token(mutable, DATA), plan)


def from_numbers(data: Arrays, length: Index, variants: tuple[Variant, ...]) -> Rows:
    plan = Plan(Layout(None), (Column.of_numbers(variants),), len(data[0]), len(data[0]))
    return Rows((data,), 0, length, new_token([], DATA), plan)
