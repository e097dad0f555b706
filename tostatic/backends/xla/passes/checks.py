"""Gathers checks, since each change of the status is a step of its own for XLA."""

from __future__ import annotations

from tostatic.ir.program import Op, Program
from tostatic.passes.rewriting import PLAIN, each_block, kind


def gather_checks(program: Program) -> Program:
    """Delay checks until something heeds a failure, so that the status changes once for many."""
    for block, _ in each_block(program.body):
        ops: list[Op] = []
        waiting: list[Op] = []
        for op in block.ops:
            if op.name == "check":
                waiting.append(op)
            elif op.name == "set" or kind(op) in PLAIN:
                ops.append(op)
            else:
                ops += [*waiting, op]
                waiting = []
        block.ops = ops
    return program
