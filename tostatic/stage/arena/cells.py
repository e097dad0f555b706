"""The arena's arrays. Each is in a place, so joins and loops carry them as they do any other."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Block, Op, Type
from tostatic.runtime.arena import HEADER
from tostatic.runtime.steps import Build
from tostatic.stage.arrays import windows
from tostatic.stage.arrays.windows import Box
from tostatic.stage.core import guesses, heap, nesting, outside
from tostatic.stage.core.attempts import PerAttempt, attempt, caller
from tostatic.stage.core.lessons import DATA, SHORT_STACKS, Restage
from tostatic.stage.core.locations import Site
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Memory
from tostatic.stage.core.trace import Builder, Data, Flag, recording
from tostatic.stage.numbers import growth, indices
from tostatic.stage.numbers.indices import Axis, Index, add
from tostatic.stage.numbers.scalars import Scalar

SITE = "the arena"
FIRST_CAPACITY = 2**14
MOST = 2**41  # More than any address, length or hash.
_MOST_EXPECTED, _AMPLE = 2**23, 2**18
PARTS: tuple[np.dtype, ...] = tuple(map(np.dtype, (np.int32, np.int64, np.float64)))
TAG, INT, REAL = PARTS


class Cell(NamedTuple):
    """What one holds. A part that its sort does not read is None.

    real: a float that a derivative may go through. Any other lies in `whole`, as its bits.
    """

    tag: Index
    whole: Index | None = None
    real: Data | None = None


class Column(Memory):
    def __init__(self, value: Data) -> None:
        self.value = value


def _zeros(capacity: int, dtype: np.dtype) -> jax.Array:
    with recording.builder.at_start():
        array: Any = jnp.zeros(capacity, dtype)
    array.causes = DATA
    return array


class Space:
    """Arrays of one capacity, of which all before `top` is taken.

    charges: how much of it each op stands for, each time that it runs.
    """

    def __init__(self, site: Hashable, arrays: Sequence[Data], top: Data) -> None:
        self.site, self.capacity, self.top = site, arrays[0].size, Column(top)
        self.columns = {array.dtype: Column(array) for array in arrays}
        self._first = list(self.columns)[:2]
        self.item_bytes = sum(dtype.itemsize for dtype in self.columns)
        self.charges: dict[Op, int] = {}

    @staticmethod
    def capacity_at(site: Hashable, dtypes: Sequence[np.dtype]) -> int:
        if not guesses.is_dropped(SHORT_STACKS):  # A file is given ample room instead.
            nest.unbounded.add(site)
        capacity = nesting.scaled(FIRST_CAPACITY, site)
        growth.require_memory(capacity * sum(dtype.itemsize for dtype in dtypes))
        return capacity

    @classmethod
    def empty(cls, site: Hashable, dtypes: Sequence[np.dtype], top: int) -> Space:
        capacity = cls.capacity_at(site, dtypes)
        return cls(site, [_zeros(capacity, dtype) for dtype in dtypes], np.int64(top))

    def end(self) -> Index:
        return as_index(heap.read(self.top, VALUE))

    def data(self, dtype: np.dtype) -> jax.Array:
        if dtype not in self.columns:  # The cells get their floats when those are first needed.
            self.columns[dtype] = Column(_zeros(self.capacity, dtype))
        return heap.read(self.columns[dtype], VALUE)

    def get(self, dtype: np.dtype, at: Index) -> jax.Array:
        inputs, has_room = [self.data(dtype), indices.data(at)], self._has_room(dtype)
        return recording.builder.emit("get", inputs, sizes=(1,), drop=(0,), has_room=has_room)[0]

    def _has_room(self, dtype: np.dtype) -> bool:
        """Whether `reserve` has always known of this array."""
        return dtype in self._first

    def put(self, dtype: np.dtype, at: Index, value: object, has_room: bool = True) -> None:
        has_room &= self._has_room(dtype)
        inputs = [self.data(dtype), indices.converted(value, dtype), indices.data(at)]
        (data,) = recording.builder.emit("set", inputs, sizes=(1,), drop=(0,), has_room=has_room)
        current().change(self.columns[dtype], data)

    def get_run(self, dtype: np.dtype, at: Index, count: Index, most: int) -> jax.Array:
        return windows.read([Box((Axis(at, 1, count),), (0,), (most,))], self.data(dtype))

    def put_run(self, at: Index, count: Index, data: Data) -> None:
        box = Box((Axis(at, 1, count),), (0,), (data.size,))
        current().change(
            self.columns[data.dtype], windows.write([box], self.data(data.dtype), data)
        )

    def reserve(self, size: Index) -> Index:
        at = self.end()
        if indices.is_fixed(size) and size >= self.capacity:
            self.expect(2 * size)
        growth.check(add(end := add(at, size), 1), self.capacity, self.site, self.item_bytes)
        for dtype in self._first:
            self.put(dtype, end, 0, has_room=False)  # A kernel grows its memory here.
        heap.write(self.top, VALUE, indices.data(end))
        return at

    def charge(self, count: Index) -> None:
        if (most := indices.bounds(count)[1]) < _MOST_EXPECTED:
            op = recording.builder.region.block.ops[-1]
            self.charges[op] = self.charges.get(op, 0) + most

    def expect(self, count: float) -> NoReturn:
        """Start again, with room for so much."""
        attempt.lessons.capacities[self.site] = 2 ** math.ceil(math.log2(count / FIRST_CAPACITY))
        raise Restage


Plan = tuple[tuple[Hashable, tuple[np.dtype, ...], int], ...]  # Each space's site, dtypes and room.


class Arena:
    """cells: those from its top on are zero. pools: the elements of arrays, by their dtype.

    kept: for each loop, the bytes that were in use when it last reclaimed some.
    seed: if it holds the caller's objects, what makes a reader give those.
    has_changed, has_rewritten_arrays: whether the program stores to any cell, or any older array.
    """

    def __init__(self, cells: Space, *pools: Space) -> None:
        self.cells, self.pools = cells, list(pools)
        self.kept: dict[Site, Column] = {}
        self.seed: Callable[[Recipe, Build], Build] | None = None
        self.has_changed = self.has_rewritten_arrays = False

    def change(self, place: Column, data: object) -> None:
        self.has_changed = True
        outside.writes.has_changed_objects |= self.seed is not None
        heap.write(place, VALUE, data)

    def spaces(self) -> list[Space]:
        return [self.cells, *self.pools]

    def places(self) -> list[Column]:
        return [x for space in self.spaces() for x in (*space.columns.values(), space.top)]

    @property
    def plan(self) -> Plan:
        return tuple((x.site, tuple(x.columns), x.capacity) for x in self.spaces())

    def pool_for(self, dtype: np.dtype) -> int:
        """Its position."""
        if not any(dtype in pool.columns for pool in self.pools):
            self.pools.append(Space.empty(pool_site(dtype), [dtype], 0))
        return next(i for i, pool in enumerate(self.pools) if dtype in pool.columns)

    def require_current(self) -> None:
        if self is not existing():
            what = "linked or nested objects that are made outside a JAX transformation, inside it"
            raise Refusal(what, "Make them inside it, or pass their numbers in arrays.")


class _Arenas(PerAttempt):
    """What a transformation traces has one of its own."""

    def __init__(self) -> None:
        self.by_builder: dict[Builder, Arena] = {}


_arenas = _Arenas()


def pool_site(dtype: np.dtype) -> Hashable:
    return SITE, dtype.name


def install(*spaces: Space) -> Arena:
    return _arenas.by_builder.setdefault(recording.builder, Arena(*spaces))


def existing() -> Arena | None:
    return _arenas.by_builder.get(recording.builder)


def current() -> Arena:
    if arena := existing():
        return arena
    outside.stage_for_kernel()
    return install(Space.empty(SITE, [TAG, INT], 1))


def given(plan: Plan) -> Arena:
    """One whose places are the first inputs of the Program."""
    new = functools.partial(recording.builder.input, name=None)
    spaces = [
        Space(site, [new(Type((capacity,), x)) for x in dtypes], new(Type((), INT)))
        for site, dtypes, capacity in plan
    ]
    return install(*spaces)


def require_room() -> None:
    """Start again, if the loops that have a bound may need more room than there is.

    Until that has been too little, a kernel may yet run the program, and needs none. After that, or
    if the call cannot be retried, the loops that have no bound get some too.
    """

    def needed(block: Block, builder: Builder, space: Space, usual_trips: int) -> int:
        total = 0
        for op in block.ops:
            inner = max((needed(x, builder, space, usual_trips) for x in op.blocks), default=0)
            trips = (builder.trips.get(op) or usual_trips) if op.name in LOOPS else 1
            total += space.charges.get(op, 0) + inner * trips
        return min(total, _MOST_EXPECTED)

    is_final = caller.is_transformed or guesses.is_dropped(SHORT_STACKS)
    for builder, arena in _arenas.by_builder.items():
        for space in arena.spaces():
            count = needed(builder.root.block, builder, space, 1)
            is_guess = is_final or (space.site in attempt.lessons.capacities and not arena.seed)
            if is_guess:
                count = max(count, min(needed(builder.root.block, builder, space, 256), _AMPLE))
            if (is_guess or outside.inputs.uses_jax) and count > space.capacity:
                space.expect(count)


# One cell


def get(dtype: np.dtype, at: Index) -> jax.Array:
    return current().cells.get(dtype, at)


def put(dtype: np.dtype, at: Index, value: object) -> None:
    current().cells.put(dtype, at, value)


def as_index(data: Data) -> Index:
    return small(Scalar(data, int)) if is_tracer(data) else int(data)


def whole_at(at: Index) -> Index:
    return Scalar(get(INT, at), int)


def peek(at: Index, offset: Index = 0) -> Index:
    """An address, a size or a hash."""
    return small(whole_at(add(at, offset)))


def poke(at: Index, offset: Index, value: Index) -> None:
    put(INT, add(at, offset), value)


def small(value: Index) -> Index:
    """Its sums then need no check for overflow."""
    return indices.bounded(value, 0, MOST)


def tag_at(at: Index) -> Index:
    return Scalar(indices.converted(get(TAG, at), INT), int)  # type: ignore[arg-type]


def write(at: Index, cell: Cell) -> None:
    for dtype, part in zip(PARTS, cell):
        if part is not None:
            put(dtype, at, part)


def copy_cell(source: Index, target: Index) -> None:
    for dtype in current().cells.columns:
        put(dtype, target, get(dtype, source))


def clear_cell(at: Index) -> None:
    for dtype in current().cells.columns:
        put(dtype, at, 0)


def copy_element(pool: int, source: Index, target: Index) -> None:
    (dtype,) = (space := _space(pool)).columns
    space.put(dtype, target, space.get(dtype, source))


def either(flag: Flag, first: Cell, second: Cell) -> Cell:
    def part(dtype: np.dtype, a: object, b: object) -> Any:
        if a is None or b is None:
            return b if a is None else a
        if dtype == REAL:
            return jax.lax.select(flag, indices.converted(a, REAL), indices.converted(b, REAL))
        return indices.select(flag, a, b)  # type: ignore[arg-type]

    return Cell(*map(part, PARTS, first, second))


def fill(at: Index, cells: Sequence[Cell]) -> None:
    """Write to cells that are still zero. Constants go in at once, and so do repeats."""
    for dtype, parts in zip(PARTS, zip(*cells)):
        datas = [part.data if isinstance(part, Scalar) else part for part in parts]
        traced = {i: data for i, data in enumerate(datas) if is_tracer(data)}
        known = np.array([0 if x is None or is_tracer(x) else x for x in datas], dtype)
        if len(cells) > 4 and len(traced) == len(cells) and len(set(map(id, datas))) == 1:
            current().cells.put_run(at, len(cells), jnp.full(len(cells), datas[0], dtype))
            continue
        if len(used := np.flatnonzero(known.view(f"i{dtype.itemsize}"))) > 4:
            current().cells.put_run(at, len(cells), known)
        else:
            traced |= {int(i): known[i] for i in used}
        for i, data in traced.items():
            put(dtype, add(at, i), data)


# Blocks. pool: the position of one, to use in place of the cells.


def _space(pool: int | None) -> Space:
    return current().cells if pool is None else current().pools[pool]


def top(pool: int | None = None) -> Index:
    return _space(pool).end()


def set_top(at: Index, pool: int | None = None) -> None:
    heap.write(_space(pool).top, VALUE, indices.data(at))


def reserve(size: Index, pool: int | None = None) -> Index:
    return _space(pool).reserve(size)


def allocate(count: Index, tag: int = HEADER, is_charged: bool = True) -> Index:
    """The address of a new block, with so many cells after its header.

    is_charged: unless those that gain by it have been charged already, as for a list's growth.
    """
    write(at := reserve(size := add(count, 1)), Cell(tag, size))
    charge(size if is_charged else 0)
    return at


def charge(count: Index) -> None:
    current().cells.charge(count)
