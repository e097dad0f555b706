"""Computes each value once: drops ops that change nothing, repeat another, or repeat every trip."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Const, Op, Program
from tostatic.passes.rewriting import (
    PLAIN,
    Renaming,
    defined_in,
    each_block,
    has_one_trip,
    is_inexact,
    is_numeric,
    is_update,
    kind,
    number,
    size,
)


def drop_repeats(program: Program) -> Program:
    """A repeated `check` goes too: if the first has passed, so would the second."""
    _drop(program.body, ChainMap(), {})
    return program


def _drop(block: Block, seen: ChainMap[Hashable, Op], renamed: Renaming) -> None:
    ops = []
    negated: Renaming = {}
    for op in block.ops:
        op.inputs = [renamed.get(atom, atom) for atom in op.inputs]
        for inner in op.blocks:
            _drop(inner, seen.new_child(), renamed)
        if same := _plain_result(op) or (kind(op) == "not" and negated.get(op.inputs[0])):
            renamed[op.outputs[0]] = same
        elif (key := _key(op)) and (first := seen.setdefault(key, op)) is not op:
            renamed.update(zip(op.outputs, first.outputs))
        else:
            ops.append(op)
            negated |= {op.outputs[0]: op.inputs[0]} if kind(op) == "not" else {}
    block.ops = ops


def _plain_result(op: Op) -> Atom | None:
    name = kind(op)
    if name == "select_n" and (which := number(op.inputs[0])) is not None:
        return op.inputs[1 + which]
    if name not in ("reshape", "convert_element_type", "broadcast_in_dim") or len(op.inputs) > 1:
        return None
    type, params, value = op.outputs[0].type, op.attrs["params"], number(op.inputs[0])
    if params.get("sharding") or params.get("dimensions"):
        return None
    if op.inputs[0].type == type:
        return op.inputs[0]
    is_exact = isinstance(value, (int, float)) and 0 <= value < 128 and value == int(value)
    if is_exact and not type.shape and not type.weak_type and type.dtype.kind in "iuf":
        return Const(type, type.dtype.type(value))
    return None


def _key(op: Op) -> Hashable:
    inputs = [x if number(x) is None else (x.type, repr(number(x))) for x in op.inputs]
    if op.name == "check":
        return "check", inputs[0]
    if op.name == "sized" and not is_update(op):
        return op.attrs["rule"], *inputs, repr(op.attrs["arguments"]), *(x.type for x in op.outputs)
    if kind(op) not in PLAIN:
        return None
    params = op.attrs.get("params", op.attrs)
    rounds = op.attrs.get("rounds", "each") if is_inexact(op.outputs[0]) else None
    return kind(op), *inputs, repr(params), rounds, *(var.type for var in op.outputs)


def hoist_invariants(program: Program) -> Program:
    """Move before a loop the plain ops that give it the same scalar on every trip."""
    for block, _ in each_block(program.body):
        block.ops = [new for op in block.ops for new in (*_invariants(op), op)]
    return program


def _invariants(loop: Op) -> list[Op]:
    if loop.name not in LOOPS or has_one_trip(loop):
        return []
    body, hoisted, kept = loop.blocks[0], list[Op](), list[Op]()
    varying = defined_in(body)
    for op in body.ops:
        is_cheap = kind(op) in PLAIN and all(size(x) == 1 and is_numeric(x) for x in op.outputs)
        if is_cheap and varying.isdisjoint(op.inputs):
            hoisted.append(op)
            varying.difference_update(op.outputs)
        else:
            kept.append(op)
    body.ops = kept
    return hoisted
