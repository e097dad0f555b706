"""Forwards values that a branch or a loop only passes on. It needs exits to be removed first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program


def simplify(program: Program) -> Program:
    _simplify(program.body, {})
    return program


def _is_undefined(atom: Atom) -> bool:
    return isinstance(atom, Const) and atom.value is None


def _equal(a: Atom, b: Atom) -> bool:
    if (
        not (isinstance(a, Const) and isinstance(b, Const))
        or a.type.shape
        or _is_undefined(a)
        or _is_undefined(b)
    ):
        return a is b
    return (
        isinstance(a.type.dtype, np.dtype)
        and np.asarray(a.value).tobytes() == np.asarray(b.value).tobytes()
    )


def _simplify(block: Block, renamed: dict[Atom, Atom]) -> None:
    ops: list[Op] = []
    for op in block.ops:
        op.inputs = [renamed.get(atom, atom) for atom in op.inputs]
        if op.name in LOOPS:
            _simplify_loop(op, renamed)
        elif op.name == "if" and isinstance(condition := op.inputs[0], Const):
            _simplify(taken := op.blocks[not condition.value], renamed)
            renamed.update(zip(op.outputs, taken.ops.pop().inputs))
            ops += taken.ops
            continue
        elif op.name == "if":
            _simplify_branch(op, renamed)
        ops.append(op)
    block.ops = ops


def _simplify_branch(op: Op, renamed: dict[Atom, Atom]) -> None:
    for arm in op.blocks:
        _simplify(arm, renamed)
    inside = {var for arm in op.blocks for inner in arm.ops for var in inner.outputs}
    seen: dict[tuple[int, int], Atom] = {}
    for output, a, b in zip(op.outputs, *(arm.ops[-1].inputs for arm in op.blocks)):
        if (_equal(a, b) or _is_undefined(b)) and a not in inside:
            renamed[output] = a
        elif _is_undefined(a) and b not in inside:
            renamed[output] = b
        elif output.type.dtype == bool and not output.type.shape and _are((a, b), (True, False)):
            renamed[output] = op.inputs[0]
        elif seen.setdefault((id(a), id(b)), output) is not output:
            renamed[output] = seen[id(a), id(b)]


def _are(atoms: Sequence[Atom], values: Sequence[bool]) -> bool:
    return all(
        isinstance(x, Const) and x.value is not None and bool(x.value) == v
        for x, v in zip(atoms, values)
    )


def _simplify_loop(op: Op, renamed: dict[Atom, Atom]) -> None:
    body, params = op.blocks[0], carried(op)
    _simplify(body, renamed)
    initial, fixed = op.inputs[op.name == "for" :], dict[Atom, Atom]()
    for position, (param, first, last) in enumerate(zip(params, initial, body.ops[-1].inputs)):
        if position and (last is param or _equal(last, first) or _is_undefined(last)):
            fixed[param] = renamed[op.outputs[position]] = first
    if fixed:
        _simplify(body, fixed)
