"""Drops what only a derivative needs, such as the guards around padding.

`stop_gradient` changes no value, and neither does a select between a value and itself.
"""

from __future__ import annotations

from tostatic.ir.program import Program
from tostatic.passes.rewriting import Renaming, each_block, kind, rename


def drop_guards(program: Program) -> Program:
    renamed: Renaming = {}
    for op in program.body.walk():
        if kind(op) in ("select_n", "stop_gradient"):
            first, *others = (renamed.get(x, x) for x in op.inputs[kind(op) == "select_n" :])
            if first.type == op.outputs[0].type and all(x is first for x in others):
                renamed[op.outputs[0]] = first
    for block, _ in each_block(program.body):
        block.ops = [op for op in block.ops if not (op.outputs and op.outputs[0] in renamed)]
    rename(program.body.ops, renamed)
    return program
