"""Makes checks cheaper."""

from __future__ import annotations

from tostatic.ir.program import Block, Op, Program
from tostatic.passes.rewriting import PLAIN, TRUE, Renaming, each_block, kind, rename


def settle_soundness(program: Program) -> Program:
    """`sound` is true wherever no check can have run yet."""
    renamed: Renaming = {}
    for op in program.body.ops:
        inner = list(Block(ops=[op]).walk())
        if any(x.name in ("check", "host_call") for x in inner):
            break
        renamed |= {x.outputs[0]: TRUE for x in inner if x.name == "sound"}
    rename(program.body.ops, renamed)
    return program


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
