"""Checks that a Program is well formed."""

from __future__ import annotations

import operator

from tostatic.ir.ops import same_type
from tostatic.ir.program import Op, Program, Var
from tostatic.ir.schema import SCHEMAS

Checked = dict[Op, list[object]]


class InvalidProgram(Exception):
    """A fault of the compiler, never of the user's code."""


def verify(program: Program, checked: Checked | None = None) -> None:
    """Check each op against its schema, and that variables and targets are in scope.

    checked: what earlier calls have found to be right. This one adds to it.
    """
    _Verifier(program, {} if checked is None else checked).visit(program.root)


class _Verifier:
    def __init__(self, program: Program, checked: Checked) -> None:
        self.checked = checked
        self.defined = set(program.inputs)
        self.visible = set(program.inputs)
        self.targets: list[Op] = []

    def visit(self, op: Op) -> None:
        self.require(op.name in SCHEMAS, op, "has no schema")
        for atom in op.inputs:
            self.require(not isinstance(atom, Var) or atom in self.visible, op, "reads a stray")
        self.check_types(op)
        if op.name == "exit":
            self.require(op.attrs["target"] in self.targets, op, "is outside its target")
        self.targets.append(op)
        for block in op.blocks:
            self.define(block.params, op)
            ends = [inner.name in ("exit", "unreachable") for inner in block.ops]
            self.require(sum(ends) == 1 and ends[-1], op, "needs one exit, last, in each block")
            for inner in block.ops:
                self.visit(inner)
            self.visible.difference_update(block.params, *(inner.outputs for inner in block.ops))
        self.targets.pop()
        self.define(op.outputs, op)

    def check_types(self, op: Op) -> None:
        if op.name == "primitive":  # JAX's shape rules are slow, and a pass changes few ops.
            params, before = op.attrs.get("params", {}), self.checked.get(op, [])
            facts: list[object] = [x.type for x in (*op.inputs, *op.outputs)]
            facts += [len(op.inputs), *op.attrs, *op.attrs.values(), *params, *params.values()]
            if len(facts) == len(before) and all(map(operator.is_, facts, before)):
                return
            self.checked[op] = facts
        try:
            types = SCHEMAS[op.name](op).infer()
        except (TypeError, ValueError) as error:
            raise InvalidProgram(f"{error}{_place(op)}") from error
        given = [var.type for var in op.outputs]
        fits = len(types) == len(given) and all(map(same_type, types, given))
        self.require(fits, op, f"gives {given}, but its shape rule says {list(types)}")

    def define(self, variables: list[Var], op: Op) -> None:
        for var in variables:
            self.require(var not in self.defined, op, "defines a variable again")
            self.defined.add(var)
            self.visible.add(var)

    def require(self, holds: bool, op: Op, problem: str) -> None:
        if not holds:
            raise InvalidProgram(f"{op.name}: {problem}{_place(op)}")


def _place(op: Op) -> str:
    return f" ({op.location.file}:{op.location.line})" if op.location else ""
