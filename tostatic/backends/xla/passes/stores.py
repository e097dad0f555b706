"""Puts reads before the stores that cannot affect them, so that fewer fences are needed."""

from __future__ import annotations

from tostatic.ir.program import Atom, Block, Op, Program
from tostatic.passes.indices import Indices
from tostatic.passes.rewriting import Renaming, each_block, reads, rename

_MOST_WAITING = 32  # Each read is compared with this many stores at most.


def delay_stores(program: Program) -> Program:
    """A read of what was just stored takes that value, and a store that is overwritten goes."""
    if any(op.name == "set" for op in program.body.walk()):
        indices = Indices(program)
        for block, depth in each_block(program.body):
            if depth:
                _delay(block, indices)
    return program


def _delay(block: Block, indices: Indices) -> None:
    renamed: Renaming = {}
    waiting: dict[Atom, Op] = {}
    ops: list[Op] = []
    for op in block.ops:
        op.inputs = [renamed.get(atom, atom) for atom in op.inputs]
        store = waiting.get(op.inputs[0]) if op.name in ("get", "set") else None
        while op.name == "get" and store and indices.apart(op, store):
            op.inputs[0] = store.inputs[0]
            store = waiting.get(op.inputs[0])
        if store and indices.same(op, store):
            if op.name == "get":
                renamed[op.outputs[0]] = store.inputs[1]
                continue
            op.inputs[0] = store.inputs[0]
        needs_store = any(atom in waiting for atom in reads(op)[op.name == "set" :])
        if needs_store or op.name == "exit" or len(waiting) >= _MOST_WAITING:
            ops += waiting.values()
            waiting.clear()
        if op.name == "set":
            waiting[op.outputs[0]] = op
        else:
            ops.append(op)
    block.ops = ops
    rename(ops, renamed)
