"""Drops what no result and no effect depends on, carried variables included.

A check that is only for one variable goes with that. If it stays, it becomes like any other, since
later passes rely on checks and replace variables.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from tostatic.ir.ops import LOOPS, carried, has_effect
from tostatic.ir.program import Atom, Const, Op, Program, Var

A = TypeVar("A", bound=Atom)


def drop_dead_code(program: Program) -> Program:
    live = _Liveness(program)
    for op in (program.root, *program.body.walk()):
        if op.blocks and op in live.ops:
            _prune(op, live)
    return program


class _Liveness:
    def __init__(self, program: Program) -> None:
        self.parents: dict[Op, Op] = {}
        self.exits: dict[Op, list[Op]] = defaultdict(list)
        self.definers: dict[Var, tuple[Op, int | None]] = {}
        self.ops: set[Op] = set()
        self.slots: set[tuple[Op, int]] = set()
        self.lazy_checks: dict[Var, list[Op]] = defaultdict(list)
        self.pending: list[Op | Atom] = [program.root, *program.outputs]
        for op in (program.root, *program.body.walk()):
            self._index(op)
        for var in self.lazy_checks.keys() - self.definers.keys():
            self._keep_checks(var)
        while self.pending:
            item = self.pending.pop()
            if isinstance(item, Op):
                self._mark_op(item)
            elif isinstance(item, Var) and item in self.definers:
                self._mark_definer(*self.definers.pop(item))
                self._keep_checks(item)

    def _keep_checks(self, var: Var) -> None:
        for op in self.lazy_checks.get(var, ()):
            op.attrs["failure"] = dataclasses.replace(op.attrs["failure"], only_for=None)
            self.pending.append(op)

    def _index(self, op: Op) -> None:
        for block in op.blocks:
            self.parents.update(dict.fromkeys(block.ops, op))
        for variables in (op.outputs, carried(op)) if op.blocks else (op.outputs,):
            self.definers.update(
                {var: (op, i if op.blocks else None) for i, var in enumerate(variables)}
            )
        if op.name == "exit":
            self.exits[op.attrs["target"]].append(op)
        if op.name == "check" and (var := getattr(op.attrs["failure"], "only_for", None)):
            self.lazy_checks[var].append(op)
        elif has_effect(op):
            self.pending.append(op)

    def _mark_op(self, op: Op) -> None:
        if op in self.ops:
            return
        self.ops.add(op)
        self.pending += [self.parents[op]] if op in self.parents else []
        self.pending += self.exits[op]
        if op.name in LOOPS:
            self.pending += op.inputs[: op.name == "for"]
            self._mark_definer(op, 0)
        elif op.name != "exit":
            self.pending += op.inputs

    def _mark_definer(self, op: Op, position: int | None) -> None:
        self.pending.append(op)
        if position is not None and (op, position) not in self.slots:
            self.slots.add((op, position))
            self.pending += [exit.inputs[position] for exit in self.exits[op]]
            if op.name in LOOPS:
                self.pending.append(op.inputs[position + (op.name == "for")])


def _prune(op: Op, live: _Liveness) -> None:
    def kept(values: Sequence[A], skip: int = 0) -> list[A]:
        return [x for i, x in enumerate(values) if i < skip or (op, i - skip) in live.slots]

    op.outputs = kept(op.outputs)
    for exit in live.exits[op]:
        exit.inputs = kept(exit.inputs)
    if op.name in LOOPS:
        op.inputs = kept(op.inputs, op.name == "for")
        op.blocks[0].params = kept(op.blocks[0].params, op.name == "for")
    for block in op.blocks:
        block.ops = [
            x for x in block.ops if x is block.ops[-1] or (x in live.ops and not _is_idle(x))
        ]


def _is_idle(op: Op) -> bool:
    """A check that cannot fail serves only to count its detail as used."""
    return op.name == "check" and isinstance(ok := op.inputs[0], Const) and bool(ok.value)
