"""What the way back through a Program needs of the way there.

A value is computed again if that needs no more to be kept than the value itself would. The others
go on a tape, which has a column for each of them and a row for each trip of its loop.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence

from jax import lax

from tostatic.backends.xla.passes.timing import LOOK_UP
from tostatic.ir.ops import INT, LOOPS
from tostatic.ir.program import Atom, Block, Const, Op, Program, Type, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import (
    Renaming,
    Writer,
    cloned,
    integer,
    is_update,
    kind,
    number,
    size,
    slots,
)

Cells = dict[Hashable, Atom]


def weight(atoms: Iterable[Atom]) -> float:
    return sum(size(x) * x.type.dtype.itemsize for x in atoms)


@dataclasses.dataclass
class _Scope:
    """A block. loop: whose trips number its rows, or the root. head: where the way back begins."""

    loop: Op
    head: Writer = dataclasses.field(default_factory=Writer)


class Tape:
    """It adds counters to the Program at once, and the columns when `record` is called.

    trips: for each loop, how many it makes when it is entered. counters: which of them this is.
    used: at the end of a trip of the outermost loop, the rows that each inner loop has filled.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.columns = program, dict[Var, Var]()
        self.trips, self.counters = dict[Op, Atom](), dict[Op, Var]()
        self.used = dict[Op, Atom]()
        self._rows: dict[Op, Atom] = {program.root: integer(0)}
        self._count_trips()
        self._number_rows()
        self._blocks, self._scopes = dict[Block, _Scope](), dict[Atom, _Scope]()
        self._makers, self._leaves = dict[Atom, Op](), dict[Atom, frozenset[Atom]]()
        self._known: Renaming = {}
        self._order = {op: position for position, op in enumerate(program.body.walk())}
        for op in program.body.ops:
            for block in op.blocks:
                self._survey(block, op if op.name in LOOPS else program.root)

    def _count_trips(self) -> None:
        for block, _ in rewriting.each_block(self.program.body):
            out = Writer()
            for op in block.ops:
                if rewriting.never_breaks(op):
                    count, self.counters[op] = op.inputs[0], op.blocks[0].params[0]
                    is_fixed = number(count) is not None
                    fixed = integer(max(number(count) or 0, 0))
                    self.trips[op] = fixed if is_fixed else out.apply(lax.max_p, count, integer(0))
                elif op.name in LOOPS:
                    (body,), step = op.blocks, Writer()
                    body.params.append(counter := Var(INT))
                    body.ops[-1].inputs.append(step.apply(lax.add_p, counter, integer(1)))
                    body.ops[:0] = step.ops
                    op.inputs.append(integer(0))
                    op.outputs.append(Var(INT))
                    self.trips[op], self.counters[op] = op.outputs[-1], counter
                out.ops.append(op)
            block.ops = out.ops

    def _number_rows(self) -> None:
        def inner_loops(op: Op) -> list[Hashable]:
            return [x for block in op.blocks for x in block.walk() if x.name in LOOPS]

        def after(site: Op, cells: Cells, out: Writer) -> None:
            if site.name in LOOPS:
                head = Writer()
                self._rows[site] = head.apply(lax.add_p, cells[site], self.counters[site])
                site.blocks[0].ops[:0] = head.ops
                cells[site] = out.apply(lax.add_p, cells[site], self.trips[site])

        _thread(self.program.body, dict.fromkeys(self.trips, integer(0)), inner_loops, after)
        for op in self.program.body.ops:
            if op.name in LOOPS and (inner := inner_loops(op)):
                self.used.update(zip(inner, op.blocks[0].ops[-1].inputs[-len(inner) :]))  # type: ignore[arg-type]

    def _survey(self, block: Block, loop: Op) -> None:
        """leaves: what must be on the tape to have a value. The outermost block needs nothing."""
        scope = self._blocks[block] = _Scope(loop)
        self._scopes.update(dict.fromkeys(block.params, scope))
        free = {*self._steps(loop), *block.params[: loop.name == "for"]} if block.params else ()
        self._leaves.update({x: frozenset([] if x in free else [x]) for x in block.params})
        for op in block.ops:
            for inner in op.blocks:
                self._survey(inner, op if op.name in LOOPS else loop)
            needs = frozenset[Atom]().union(*(self._leaves.get(x, ()) for x in op.inputs))
            own = [x for x in needs if self._scopes[x].loop is loop]
            is_repeated = self._is_light(op) and weight(own) <= weight(op.outputs)
            for var in op.outputs:
                self._scopes[var], self._leaves[var] = (
                    scope,
                    needs if is_repeated else frozenset([var]),
                )
            self._makers.update(dict.fromkeys(op.outputs, op) if is_repeated else {})

    def _is_light(self, op: Op) -> bool:
        if op.name not in ("get", "primitive") or is_update(op):
            return False
        if kind(op) in LOOK_UP:
            return op.inputs[0] not in self._scopes
        return max(map(size, op.inputs), default=0) <= max(map(size, op.outputs))

    def _steps(self, loop: Op) -> dict[Var, tuple[Atom, int]]:
        """The integers that each trip moves by as much, with their first values."""
        makers = {var: op for op in loop.blocks[0].ops for var in op.outputs}
        found = {}
        for param, first, last, _ in slots(loop):
            op = makers.get(last)  # type: ignore[arg-type]
            is_step = op and kind(op) in ("add", "sub") and op.inputs[0] is param
            if op and is_step and param.type.dtype == INT.dtype and (by := number(op.inputs[1])):
                found[param] = first, by if kind(op) == "add" else -by
        return found

    def head(self, block: Block) -> Writer:
        """The ops that must come first on the way back through this block."""
        return self._blocks[block].head

    def enter(self, loop: Op, trip: Atom) -> None:
        """The way back is at this trip of the loop."""
        body, out = loop.blocks[0], self.head(loop.blocks[0])
        self._known.update(dict.fromkeys(body.params[: loop.name == "for"], trip))
        for param, (first, step) in self._steps(loop).items():
            moved = trip if step == 1 else out.apply(lax.mul_p, trip, integer(step))
            self._known[param] = out.apply(lax.add_p, self.value(first), moved)

    def value(self, atom: Atom) -> Atom:
        """As it was on the way there."""
        ops, pending = set[Op](), [atom]
        while pending:
            var = pending.pop()
            if var in self._known or var not in self._scopes or not isinstance(var, Var):
                continue
            if var not in self._makers:
                self._known[var] = self._read(var)
            elif (op := self._makers[var]) not in ops:
                ops.add(op)
                pending += op.inputs
        for op in sorted(ops, key=self._order.__getitem__):
            if op.outputs[0] not in self._known:
                self._scopes[op.outputs[0]].head.ops += cloned([op], self._known)
        return self._known.get(atom, atom)

    def _read(self, var: Var) -> Atom:
        scope = self._scopes[var]
        column = self.columns[var] = Var(var.type)  # It stands in until `record`.
        starts, box = _row_of(var, self.value(self._rows[scope.loop]))
        return scope.head.add("get", [column, *starts], var.type, **box)

    def row_bytes(self) -> dict[Op, float]:
        """For each loop that keeps anything. The root stands for branches outside loops."""
        loops = dict.fromkeys(self._scopes[var].loop for var in self.columns)
        return {
            x: weight(var for var in self.columns if self._scopes[var].loop is x) for x in loops
        }

    def record(self, rows: dict[Op, int]) -> Renaming:
        """Make the Program fill its columns. It gives what to read in place of `columns`."""

        def inside(op: Op) -> list[Hashable]:
            defined = set[Atom]().union(*map(rewriting.defined_in, op.blocks))
            return [var for var in self.columns if var in defined]

        def after(site: Op, cells: Cells, out: Writer) -> None:
            for var in [*site.outputs, *waiting.pop(site, [])]:
                if var in self.columns:
                    starts, box = _row_of(var, self._rows[self._scopes[var].loop])
                    cells[var] = out.add("set", [cells[var], var, *starts], cells[var].type, **box)

        # A loop's parameters wait for the op that gives their row, which comes first in its body.
        waiting = {x.blocks[0].ops[0]: [*x.blocks[0].params] for x in self.trips}
        cells: Cells = {
            var: Const(Type((rows[self._scopes[var].loop], *var.type.shape), var.type.dtype))
            for var in self.columns
        }
        _thread(self.program.body, cells, inside, after)
        return {column: cells[var] for var, column in self.columns.items()}


def _row_of(var: Var, row: Atom) -> tuple[list[Atom], dict[str, tuple[int, ...]]]:
    return [row, *[integer(0)] * var.type.ndim], {"sizes": (1, *var.type.shape), "drop": (0,)}


def _thread(
    block: Block,
    cells: Cells,
    changed_in: Callable[[Op], Sequence[Hashable]],
    after: Callable[[Op, Cells, Writer], None],
) -> None:
    """Carry variables through the loops and branches that change them. `after` changes them."""
    out = Writer()
    for op in block.ops[:-1]:
        keys = changed_in(op) if op.blocks else ()
        for inner in op.blocks:
            own = dict(cells)
            if op.name in LOOPS:
                op.inputs += [cells[key] for key in keys]
                inner.params += (params := [Var(cells[key].type) for key in keys])
                own.update(zip(keys, params))
            _thread(inner, own, changed_in, after)
            inner.ops[-1].inputs += [own[key] for key in keys]
        op.outputs = op.outputs + (outputs := [Var(cells[key].type) for key in keys])
        cells.update(zip(keys, outputs))
        out.ops.append(op)
        after(op, cells, out)
    block.ops = [*out.ops, block.ops[-1]]
