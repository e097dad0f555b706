"""The arena's arrays. Each is in a place, so joins and loops carry them as they do any other."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Block, Op, Type
from tostatic.runtime.arena import HEADER
from tostatic.stage.arrays import windows
from tostatic.stage.arrays.windows import Box
from tostatic.stage.core import guesses, heap, nesting, outside
from tostatic.stage.core.attempts import PerAttempt, attempt, caller
from tostatic.stage.core.lessons import DATA, SHORT_STACKS, Restage
from tostatic.stage.core.locations import Site
from tostatic.stage.core.nesting import nest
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
    """What one holds. A part that its sort does not read is None."""

    tag: Index
    whole: Index | None = None
    real: Data | None = None


class Column(Memory):
    def __init__(self, value: Data) -> None:
        self.value = value


class Space:
    """Arrays of one capacity, of which all before `top` is taken.

    charges: how much of it each op stands for, each time that it runs.
    """

    def __init__(self, site: Hashable, arrays: Sequence[Data], top: Data) -> None:
        self.site, self.capacity, self.top = site, arrays[0].size, Column(top)
        self.columns = {array.dtype: Column(array) for array in arrays}
        self.item_bytes = sum(dtype.itemsize for dtype in self.columns)
        self.charges: dict[Op, int] = {}

    @classmethod
    def empty(cls, site: Hashable, dtypes: Sequence[np.dtype], top: int) -> Space:
        if not guesses.is_dropped(SHORT_STACKS):  # A file is given ample room instead.
            nest.unbounded.add(site)
        capacity = nesting.scaled(FIRST_CAPACITY, site)
        growth.require_memory(capacity * sum(dtype.itemsize for dtype in dtypes))
        with recording.builder.at_start():
            arrays: list[Any] = [jnp.zeros(capacity, dtype) for dtype in dtypes]
        for array in arrays:
            array.causes = DATA
        return cls(site, arrays, np.int64(top))

    def end(self) -> Index:
        return as_index(heap.read(self.top, VALUE))

    def data(self, dtype: np.dtype) -> jax.Array:
        return heap.read(self.columns[dtype], VALUE)

    def get(self, dtype: np.dtype, at: Index) -> jax.Array:
        inputs = [self.data(dtype), indices.data(at)]
        return recording.builder.emit("get", inputs, sizes=(1,), drop=(0,), has_room=True)[0]

    def put(self, dtype: np.dtype, at: Index, value: object, has_room: bool = True) -> None:
        inputs = [self.data(dtype), indices.converted(value, dtype), indices.data(at)]
        (data,) = recording.builder.emit("set", inputs, sizes=(1,), drop=(0,), has_room=has_room)
        heap.write(self.columns[dtype], VALUE, data)

    def get_run(self, dtype: np.dtype, at: Index, count: Index, most: int) -> jax.Array:
        return windows.read([Box((Axis(at, 1, count),), (0,), (most,))], self.data(dtype))

    def put_run(self, at: Index, count: Index, data: Data) -> None:
        box = Box((Axis(at, 1, count),), (0,), (data.size,))
        heap.write(
            self.columns[data.dtype], VALUE, windows.write([box], self.data(data.dtype), data)
        )

    def reserve(self, size: Index) -> Index:
        at = self.end()
        if indices.is_fixed(size) and size >= self.capacity:
            self.expect(2 * size)
        growth.check(add(end := add(at, size), 1), self.capacity, self.site, self.item_bytes)
        for dtype in self.columns:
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
    """

    def __init__(self, cells: Space, *pools: Space) -> None:
        self.cells, self.pools = cells, list(pools)
        self.kept: dict[Site, Column] = {}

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
            self.pools.append(Space.empty((SITE, dtype.name), [dtype], 0))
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


def existing() -> Arena | None:
    return _arenas.by_builder.get(recording.builder)


def current() -> Arena:
    arena = existing() or Arena(Space.empty(SITE, PARTS, 1))
    return _arenas.by_builder.setdefault(recording.builder, arena)


def given(plan: Plan) -> Arena:
    """One whose places are the first inputs of the Program."""
    new = functools.partial(recording.builder.input, name=None)
    spaces = [
        Space(site, [new(Type((capacity,), x)) for x in dtypes], new(Type((), INT)))
        for site, dtypes, capacity in plan
    ]
    return _arenas.by_builder.setdefault(recording.builder, Arena(*spaces))


def require_room() -> None:
    """Start again, if the loops that have a bound may need more room than there is.

    Unless that was too little before, a kernel may yet run the program, and needs none. A call
    that cannot be retried also gets some for the loops that have no bound.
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
            if is_final:
                count = max(count, min(needed(builder.root.block, builder, space, 256), _AMPLE))
            is_due = is_final or outside.inputs.uses_jax or space.site in attempt.lessons.capacities
            if is_due and count > space.capacity:
                space.expect(count)


# One cell


def get(dtype: np.dtype, at: Index) -> jax.Array:
    return current().cells.get(dtype, at)


def put(dtype: np.dtype, at: Index, value: object) -> None:
    current().cells.put(dtype, at, value)


def as_index(data: Data) -> Index:
    return small(Scalar(data, int)) if is_tracer(data) else int(data)


def peek(at: Index, offset: Index = 0) -> Index:
    """An address, a size or a hash."""
    return small(Scalar(get(INT, add(at, offset)), int))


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
    for dtype in PARTS:
        put(dtype, target, get(dtype, source))


def clear_cell(at: Index) -> None:
    write(at, Cell(0, 0, np.float64(0)))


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
