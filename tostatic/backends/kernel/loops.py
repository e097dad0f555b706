"""Loops. An array that one carries keeps one storage, and swaps memory with its next value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tostatic.backends.kernel import tables, threads
from tostatic.backends.kernel.arrays import Array, Dims, Storage, View, constant
from tostatic.backends.kernel.code import (
    BOOL,
    FUEL,
    INDEX,
    Cell,
    Flag,
    Index,
    Value,
    as_index,
    same,
)
from tostatic.backends.kernel.flow import Emitter, detach_from_writes, holds, outside_of
from tostatic.base import limits
from tostatic.ir.ops import LOOPS, can_fail, carried, is_polled
from tostatic.ir.program import Atom, Op, Var
from tostatic.passes.rewriting import is_undefined, never_breaks

_LARGE = 2**14  # With a capacity of more elements, an array that starts short stays so.
_STRETCH = 2**25  # The work that threads share between two looks for Ctrl-C.


class _Carried:
    """The values that a loop carries, in cells and storages."""

    def __init__(self, emitter: Emitter, op: Op, first: Sequence[Array | None]) -> None:
        self.emitter, self.code, self.memory = emitter, emitter.code, emitter.memory
        self.vars, lessons = carried(op), emitter.lessons
        self.cells = {x: self.code.cell(x.type.dtype) for x in self.vars if not x.type.shape}
        self.storages: dict[Var, Storage] = {}
        self.outside: dict[Var, Var] = {}
        self.sizes: dict[tuple[Var, int], Cell] = {}
        self.kept: dict[tuple[Var, int], Value] = {}  # Open sizes that are taken not to change.
        self.undefined = {var for var, array in zip(self.vars, first) if array is None}
        for var, array in zip(self.vars, first):
            if var in self.cells:
                continue
            target = lessons.outside.get(var, outside_of(emitter, array))
            if target and (array is None or array is emitter.outside[target]):
                self.outside[var] = target
                continue
            is_large = math.prod(var.type.shape) > _LARGE
            for axis, capacity in enumerate(var.type.shape):
                size = array.dims[axis] if array else capacity
                is_short = isinstance(size, Value) or (is_large and size < capacity)
                if isinstance(size, Value) and size.gaps and (var, axis) not in lessons.ragged:
                    self.kept[var, axis] = size
                elif is_short or (var, axis) in lessons.ragged or capacity > self.code.largest:
                    self.sizes[var, axis] = self.code.cell(INDEX)
            self.storages[var] = self._storage_for(var, array)

    def _storage_for(self, var: Var, first: Array | None) -> Storage:
        """That of its first value, if nothing else needs that."""
        memory = self.memory
        if isinstance(first, View) and holds(first.storage, var):
            is_free = first.storage not in self.storages.values()
            if is_free and memory.claim(first, list(memory.arrays)):
                return first.storage
        return memory.room_for(var.type.dtype, var.type.shape)

    def _steady(self, var: Var) -> list[Index]:
        """Its dims, along the axes that have no cell."""
        return [self.kept.get((var, axis), size) for axis, size in enumerate(var.type.shape)]

    def _learn(self, var: Var, array: Array | None) -> Array | None:
        """The next value, or something that fits if this try has guessed wrong."""
        lessons, target = self.emitter.lessons, outside_of(self.emitter, array)
        is_unsettled = var in self.undefined and var not in lessons.outside
        if array and target is not self.outside.get(var) and (var in self.outside or is_unsettled):
            lessons.outside[var] = None if var in self.outside else target
            lessons.count += 1
        if array is None or var not in self.storages:
            return array
        dims = list(array.dims)
        for axis, size in enumerate(self._steady(var)):
            if (var, axis) not in self.sizes:
                may_change = isinstance(dims[axis], Value) or isinstance(size, Value)
                if may_change and not same(dims[axis], size):
                    lessons.ragged.add((var, axis))
                    lessons.count += 1
                dims[axis] = size
        return array.fitted(dims)

    def set(self, values: Sequence[Array | None]) -> None:
        given = {
            var: self._learn(var, x) if var.type.shape else x for var, x in zip(self.vars, values)
        }
        for var, cell in self.cells.items():
            cell.set(array.item() if (array := given[var]) else 0)

        def dims_of(var: Var) -> Dims:
            steady = enumerate(self._steady(var))
            empty = (0 if (var, axis) in self.sizes else n for axis, n in steady)
            return array.dims if (array := given[var]) else tuple(empty)

        for (var, axis), cell in self.sizes.items():
            cell.set(dims_of(var)[axis])
        targets = [
            (storage, var.type.dtype, dims_of(var)) for var, storage in self.storages.items()
        ]
        self.memory.move([given[var] for var in self.storages], targets)

    def get(self, var: Var) -> Array:
        if var in self.cells:
            return constant(self.cells[var].get())
        if var in self.outside:
            return self.emitter.outside[self.outside[var]]
        dims = self._steady(var)
        for axis, capacity in enumerate(var.type.shape):
            if cell := self.sizes.get((var, axis)):
                dims[axis] = size = cell.get()
                size.high = capacity
        return self.memory.view(self.storages[var], var.type.dtype, tuple(dims))


def loop(emitter: Emitter, op: Op, dead: Sequence[Atom]) -> list[Array]:
    memory, inside = emitter.memory, emitter.facts.used_inside(op)
    first = [None if is_undefined(x) else emitter.read(x) for x in op.inputs[op.name == "for" :]]
    memory.in_use = {storage for array in first if array for storage in array.reads}
    memory.forget([var for var in dead if var not in inside])
    for var in inside:
        if (array := memory.arrays[var]).cost > (0 if array.reads else 4):
            memory.arrays[var] = memory.copy(array)
    detach_from_writes(emitter, op, list(memory.arrays))
    values = _Carried(emitter, op, first)
    values.set(first)
    memory.in_use = set(values.storages.values())
    memory.trim()
    _Loop(emitter, op, values).write()
    memory.forget([var for var in dead if var in inside])
    return list(map(values.get, values.vars))


class _Loop:
    """A counted loop that is innermost, or shared by threads, heeds Ctrl-C between stretches."""

    def __init__(self, emitter: Emitter, op: Op, values: _Carried) -> None:
        self.emitter, self.op, self.values, self.body = emitter, op, values, op.blocks[0]
        self.code, self.status = emitter.code, emitter.status
        self.count = as_index(emitter.read(op.inputs[0]).item()) if op.name == "for" else None
        self.counter = self.code.cell(INDEX, 0)

    def write(self) -> None:
        code, count, work, after = self.code, self.count, len(self.body.ops), self.code.label()
        with code.repeat() as leave_unless:
            index = self._next(leave_unless, count)
            if is_polled(self.op):
                self.status.poll(self.op, after)
            if count is not None and self._may_be_shared():
                self._share(index, count - index)
            elif count is not None and is_polled(self.op) and all(map(_is_brief, self.body.walk())):
                end = index + code.minimum(count - index, max(FUEL // work, 1))
                code.spend((end - index) * work)
                with code.repeat() as stay_if:
                    self._in_order(self._next(stay_if, end))
            else:
                code.spend(work if is_polled(self.op) else 0)
                self._in_order(index)
        code.jump(after)
        code.start(after)
        code.spend(0 if is_polled(self.op) else self.counter.get() * work)

    def _next(self, leave_unless: Callable[[Flag], None], end: Index | None) -> Value:
        index = self.counter.get()
        leave_unless(True if end is None else index < end)
        leave_unless(never_breaks(self.op) or self.values.get(self.values.vars[0]).item())
        leave_unless(self.status.is_sound())
        return index

    def _trip(
        self, index: Index, given: list[Array], take: Callable[[list[Array | None]], None]
    ) -> None:
        emitter, memory = self.emitter, self.emitter.memory
        memory.loops += 1
        with memory.inside(emitter.facts.used_inside(self.op), list(memory.arrays)):
            counted = [constant(self.code.typed(index, INDEX))] * (self.count is not None)
            for var, array in zip(self.body.params, counted + given):
                emitter.define(var, array)
            take(emitter.block(self.body))
        memory.loops -= 1

    def _in_order(self, index: Value) -> None:
        self._trip(index, list(map(self.values.get, self.values.vars)), self.values.set)
        self.counter.set(self.code.instruction("add nuw nsw", index, 1))

    def _may_be_shared(self) -> bool:
        """A trip that fails must leave no trace of later ones, and these must not run for ever."""
        op, facts = self.op, self.emitter.facts
        trips = self.count if isinstance(self.count, int) else max(facts.most_trips(op), 2**20)
        is_long = trips > 1 and threads.is_worthwhile(self.code, trips * facts.work(self.body))
        if not is_long or op in self.emitter.lessons.serial or not never_breaks(op):
            return False
        failures = list(filter(can_fail, self.body.walk()))
        is_stuck = any(self.status.lingers(x) or x.name not in ("check", "for") for x in failures)
        return len(self.values.cells) == 1 and not is_stuck and not (failures and facts.written(op))

    def _work_of_a_trip(self) -> Index:
        """Each factor that is the capacity of an open size gives way to the largest real one."""
        code, facts = self.code, self.emitter.facts
        sizes = [as_index(self.emitter.read(var).item()) for var in facts.any_size]
        estimate = facts.work(self.body)
        degree = int(math.log(8 * estimate, limits.OPEN)) if sizes else 0
        work: Index = max(int(min(estimate / limits.OPEN**degree, _STRETCH)), 1)
        for _ in range(degree):
            work = code.minimum(work * functools.reduce(code.maximum, sizes), _STRETCH)
        return work

    def _share(self, index: Value, left: Index) -> None:
        code, emitter, op = self.code, self.emitter, self.op
        work = self._work_of_a_trip()
        trips_at_once = code.maximum(code.quotient(_STRETCH, work), 2)
        length = code.minimum(left, trips_at_once) if is_polled(op) else left
        given = [constant(code.typed(True, BOOL)), *map(self.values.get, self.values.vars[1:])]

        def take(ends: list[Array | None]) -> None:
            for start, end in zip(given[1:], ends[1:]):
                trips.needs_one_thread |= not (end and _are_one(start, end))

        listens = any(map(is_polled, self.body.walk()))
        with self.status.shared(length, length * work, listens) as chunk:
            code.trips = trips = threads.Trips(emitter.memory.next_tag())
            emitter.shared_loop = op
            emitter.shared.append(op)
            with code.loop(chunk.length) as position:
                self._trip(index + chunk.start + position, given, take)
            code.trips = emitter.shared_loop = None
        self.counter.set(index + length)
        if not trips.are_independent:
            emitter.lessons.serial.add(op)
            emitter.lessons.count += 1


def _are_one(a: Array, b: Array) -> bool:
    """Whether two views are the whole of one storage."""
    is_whole = isinstance(b, View) and b.is_dense and b.is_packed()
    return a is b or (is_whole and a.reads.keys() == b.reads.keys() and same(a.dims, b.dims))


def _is_brief(op: Op) -> bool:
    """Whether it takes a few instructions."""
    name = tables.name_of(op)
    if name in (*LOOPS, "host_call", "routine"):
        return False
    touched = op.inputs[1:] + op.outputs * (name == "get")
    atoms = touched if name in ("get", "set", "store") else op.inputs + op.outputs
    return name in ("exit", "if") or not any(atom.type.shape for atom in atoms)
