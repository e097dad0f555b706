"""Runs both arms of a branch in turn, each made harmless unless it is the one taken.

XLA's conditional is slow, and copies every array that it gives. So a cheap arm always runs, with
its checks and stores predicated, and a costly one becomes a loop of no trips or one. An array that
both update goes through the first and then the second, and is never selected or copied.
"""

from __future__ import annotations

import math

from jax import lax

from tostatic.ir.ops import BOOL
from tostatic.ir.program import Atom, Block, Const, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import FALSE, Renaming, Writer, kind, rename, size

_CHEAP = 96  # The work of an arm that is run for nothing, in quick scalar ops.
_LANES = 32  # Elements of an array that cost as much as one scalar op.


def flatten_branches(program: Program) -> Program:
    renamed: Renaming = {}
    for block, depth in rewriting.each_block(program.body):
        out = Writer()
        for op in block.ops:
            if op.name == "if":
                rename([op], renamed)
            if op.name != "if" or not _flatten(op, depth > 0, out, renamed):
                out.ops.append(op)
        block.ops = out.ops
    rename(program.body.ops, renamed)
    return program


def _cost(op: Op) -> float:
    name = kind(op)
    if name in ("check", "sound", "exit"):
        return 0
    if name != "set" and name not in rewriting.PLAIN:
        return math.inf
    touched = op.inputs[name == "set" :] if name in ("set", *rewriting.REDUCTIONS) else op.outputs
    return (1 + max(map(size, touched)) / _LANES) * (4 if name in rewriting.SLOW else 1)


def _flatten(op: Op, is_in_loop: bool, out: Writer, renamed: Renaming) -> bool:
    origins = [rewriting.origins(arm) for arm in op.blocks]
    ends = [arm.ops[-1].inputs for arm in op.blocks]
    threads: dict[Atom, int] = {}
    for position, (a, b) in enumerate(zip(*ends)):
        if a.type.shape and (origin := origins[0].get(a, a)) is origins[1].get(b, b):
            threads.setdefault(origin, position)
    selected = [x for i, x in enumerate(op.outputs) if i not in threads.values()]
    costs = [sum(map(_cost, arm.ops)) for arm in op.blocks]
    is_cheap = max(costs) <= _CHEAP and sum(map(size, selected)) <= _CHEAP * _LANES
    inside = {var for arm in op.blocks for inner in arm.ops for var in inner.outputs}
    passes_array = threads or any(size(x) > _CHEAP and x not in inside for x in ends[0] + ends[1])
    if not all(map(rewriting.is_numeric, op.outputs)):
        return False
    if not is_cheap and not (is_in_loop and passes_array):
        return False

    conditions = op.inputs[0], out.apply(lax.not_p, op.inputs[0])
    values: list[Atom] = [Const(var.type) for var in op.outputs]
    for origin, position in threads.items():
        values[position] = origin
    for turn, which in enumerate(sorted((0, 1), key=costs.__getitem__)):
        arm, taken = op.blocks[which], conditions[which]
        rename(arm.ops, {x: values[position] for x, position in threads.items()})
        if costs[which] > _CHEAP or (turn and not is_cheap):
            values = _as_loop(arm, taken, values, out)
            continue
        _predicate(arm, taken, out)
        values = [
            new if i in threads.values() else _merge(op.inputs[0], which, new, old, out)
            for i, (new, old) in enumerate(zip(arm.ops[-1].inputs, values))
        ]
    renamed.update(zip(op.outputs, values))
    return True


def _merge(condition: Atom, which: int, new: Atom, old: Atom, out: Writer) -> Atom:
    return out.select(condition, old, new) if which else out.select(condition, new, old)


def _predicate(arm: Block, taken: Atom, out: Writer) -> None:
    for op in arm.ops[:-1]:
        if op.name == "check":
            op.inputs[0] = out.apply(lax.or_p, out.apply(lax.not_p, taken), op.inputs[0])
        elif op.name == "set":
            array, value, *starts = op.inputs
            old = out.add("get", [array, *starts], value.type, **op.attrs)
            op.inputs[1] = out.select(taken, value, old)
        out.ops.append(op)


def _as_loop(arm: Block, taken: Atom, otherwise: list[Atom], out: Writer) -> list[Atom]:
    params, outputs = ([Var(BOOL), *map(rewriting.fresh, otherwise)] for _ in range(2))
    # Numbers stay as they are: an inner loop's FALSE shows that it has one trip.
    rename(arm.ops, {x: p for x, p in zip(otherwise, params[1:]) if rewriting.number(x) is None})
    body = Block(params, arm.ops[:-1])
    out.ops.append(Op("while", [taken, *otherwise], outputs, {"unroll": None}, [body]))
    rewriting.close(out.ops[-1], body, [FALSE, *arm.ops[-1].inputs])
    return [*outputs[1:]]
