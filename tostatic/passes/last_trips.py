"""Moves the stores that come just before a `break` or a `return` out of the loop.

Otherwise the loop would carry a second copy of an array that it does not change on other trips.
"""

from __future__ import annotations

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Op, Program
from tostatic.passes.rewriting import close, defined_in, each_block, fresh, is_update, reads, rename


def sink_last_trips(program: Program) -> Program:
    for block, _ in each_block(program.body):
        block.ops = [_sink(op) if op.name in LOOPS else op for op in block.ops]
    return program


def _sink(loop: Op) -> Op:
    """The loop, inside a `block` for each way out that is followed by what was moved."""
    inside, targets, result = defined_in(loop.blocks[0]), {loop, *loop.blocks[0].walk()}, loop
    for block, _ in list(each_block(loop.blocks[0])):
        if block.ops[-1].name != "exit" or block.ops[-1].attrs["target"] in targets:
            continue
        start = len(block.ops) - 1
        while start and not _may_jump(block.ops[start - 1]):
            start -= 1
        tail = Block(ops=block.ops[start:])
        if not any(is_update(op) and op.inputs[0] not in inside for op in tail.walk()):
            continue
        earlier = inside - defined_in(tail)
        passed: list[Atom] = [
            *dict.fromkeys(x for op in tail.ops for x in reads(op) if x in earlier)
        ]
        way_out = Op("block", [], [*map(fresh, passed)], blocks=[Block(ops=[result])])
        around = Op("block", [], result.outputs, blocks=[Block(ops=[way_out, *tail.ops])])
        result.outputs = [*map(fresh, result.outputs)]
        close(around, way_out.blocks[0], result.outputs)
        rename(tail.ops, dict(zip(passed, way_out.outputs)))
        del block.ops[start:]
        close(way_out, block, passed)
        block.ops[-1].attrs["raises"] = tail.ops[-1].attrs.get("raises", False)
        result = around
    return result


def _may_jump(op: Op) -> bool:
    inner = {op, *(x for block in op.blocks for x in block.walk())}
    return any(x.name == "exit" and x.attrs["target"] not in inner for x in inner)
