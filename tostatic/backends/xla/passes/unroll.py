"""Writes out the trips of a short innermost loop, which costs more to enter than to run."""

from __future__ import annotations

import dataclasses

from tostatic.ir.program import Op, Program
from tostatic.passes import rewriting
from tostatic.passes.rewriting import Renaming, fresh, integer, kind, number, size

_MOST_TRIPS, _MOST_OPS = 8, 40


def unroll_loops(program: Program) -> Program:
    for block, _ in rewriting.each_block(program.body):
        renamed: Renaming = {}
        block.ops = [
            x for op in block.ops for x in (_trips(op, renamed) if _is_short(op) else [op])
        ]
        rewriting.rename(block.ops if renamed else [], renamed)
    return program


def _is_short(loop: Op) -> bool:
    if not rewriting.never_breaks(loop) or loop.attrs.get("unroll"):
        return False
    ops, count = loop.blocks[0].ops[:-1], number(loop.inputs[0])
    if len(ops) > _MOST_OPS or not {*map(kind, ops)} <= {"set", "check", *rewriting.PLAIN}:
        return False
    values = [x for op in ops for x in (op.inputs[1:2] if op.name == "set" else op.outputs)]
    is_light = all(size(value) == 1 for value in values) or all(op.name != "set" for op in ops)
    return is_light and 1 < (count or 0) <= _MOST_TRIPS


def _trips(loop: Op, renamed: Renaming) -> list[Op]:
    body, ops = loop.blocks[0], []
    values = [renamed.get(x, x) for x in loop.inputs[1:]]
    for trip in range(number(loop.inputs[0])):
        new: Renaming = dict(zip(body.params, [integer(trip), *values]))
        for op in body.ops:
            values = [new.get(x) or renamed.get(x, x) for x in op.inputs]
            new.update(zip(op.outputs, outputs := [*map(fresh, op.outputs)]))
            if op.name != "exit":
                ops.append(dataclasses.replace(op, inputs=values, outputs=outputs))
    renamed.update(zip(loop.outputs, values))
    return ops
