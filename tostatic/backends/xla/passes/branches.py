"""Runs both arms of a branch in turn, each made harmless unless it is the one taken.

XLA's conditional is slow, and copies every array that it gives. So a cheap arm always runs, with
its checks and stores predicated, and a costly one becomes a loop of no trips or one. An array that
both update goes through the first and then the second, and is never selected or copied.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from jax import lax

from tostatic.backends.xla.passes.predication import guarded, predicate
from tostatic.ir.ops import BOOL
from tostatic.ir.program import Atom, Block, Const, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import FALSE, Renaming, Writer, kind, rename, size

_CHEAP = 96  # The work of an arm that is run for nothing, in quick scalar ops.
_LANES = 32  # Elements of an array that cost as much as one scalar op.


def flatten_branches(program: Program) -> Program:
    renamed: Renaming = {}
    for block, depth in rewriting.each_block(program.body):
        replace_branches(block, functools.partial(_flatten, depth > 0), renamed)
    rename(program.body.ops, renamed)
    return program


def flatten_for_gradients(program: Program) -> Program:
    """Only cheap branches inside loops, and so that no NaN of the other arm reaches a gradient."""

    def flatten(op: Op, out: Writer) -> list[Atom] | None:
        if not (_is_cheap(op) and all(map(rewriting.is_numeric, op.outputs))):
            return None
        for arm, taken in zip(op.blocks, (op.inputs[0], out.apply(lax.not_p, op.inputs[0]))):
            arm.ops = guarded(arm.ops, taken)
        return run_both(op, out)

    renamed: Renaming = {}
    for block, depth in rewriting.each_block(program.body):
        if depth:
            replace_branches(block, flatten, renamed)
    rename(program.body.ops, renamed)
    return program


def replace_branches(
    block: Block, replace: Callable[[Op, Writer], Sequence[Atom] | None], renamed: Renaming
) -> None:
    """replace: writes what stands for a branch and gives its results, or else gives None."""
    out = Writer()
    for op in block.ops:
        rename([op] if op.name == "if" else [], renamed)
        if op.name == "if" and (values := replace(op, out)) is not None:
            renamed.update(zip(op.outputs, (renamed.get(x, x) for x in values)))
        else:
            out.ops.append(op)
    block.ops = out.ops


def _cost(op: Op) -> float:
    name = kind(op)
    if name in ("check", "sound", "exit"):
        return 0
    if name != "set" and name not in rewriting.PLAIN:
        return math.inf
    touched = op.inputs[name == "set" :] if name in ("set", *rewriting.REDUCTIONS) else op.outputs
    return (1 + max(map(size, touched)) / _LANES) * (4 if name in rewriting.SLOW else 1)


def _threads(op: Op) -> dict[Atom, int]:
    """The arrays that both arms at most update, each with its position among the results."""
    origins = [rewriting.origins(arm) for arm in op.blocks]
    threads: dict[Atom, int] = {}
    for position, (a, b) in enumerate(zip(*(arm.ops[-1].inputs for arm in op.blocks))):
        if a.type.shape and (origin := origins[0].get(a, a)) is origins[1].get(b, b):
            threads.setdefault(origin, position)
    return threads


def selected(op: Op) -> float:
    """How many elements of its results must be chosen between, if both arms run."""
    threads = _threads(op).values()
    return sum(size(x) for i, x in enumerate(op.outputs) if i not in threads)


def _is_cheap(op: Op) -> bool:
    costs = (sum(map(_cost, arm.ops)) for arm in op.blocks)
    return max(costs) <= _CHEAP and selected(op) <= _CHEAP * _LANES


def _flatten(is_in_loop: bool, op: Op, out: Writer) -> list[Atom] | None:
    ends = [arm.ops[-1].inputs for arm in op.blocks]
    costs = [sum(map(_cost, arm.ops)) for arm in op.blocks]
    is_cheap = _is_cheap(op)
    inside = {var for arm in op.blocks for inner in arm.ops for var in inner.outputs}
    is_passed = (size(x) > _CHEAP and x not in inside for x in ends[0] + ends[1])
    if not all(map(rewriting.is_numeric, op.outputs)):
        return None
    if not is_cheap and not (is_in_loop and (_threads(op) or any(is_passed))):
        return None
    first, second = sorted((0, 1), key=costs.__getitem__)
    return _in_turn(op, {first: costs[first] > _CHEAP, second: not is_cheap}, out)


def run_both(op: Op, out: Writer) -> list[Atom]:
    """For a branch whose every op `can_predicate`."""
    first, second = sorted((0, 1), key=lambda which: len(op.blocks[which].ops))
    return _in_turn(op, {first: False, second: False}, out)


def _in_turn(op: Op, is_loop: dict[int, bool], out: Writer) -> list[Atom]:
    """is_loop: for each arm, in the order in which they are to run."""
    threads = _threads(op)
    conditions = op.inputs[0], out.apply(lax.not_p, op.inputs[0])
    values: list[Atom] = [Const(var.type) for var in op.outputs]
    for origin, position in threads.items():
        values[position] = origin
    for which in is_loop:
        arm, taken = op.blocks[which], conditions[which]
        rename(arm.ops, {x: values[position] for x, position in threads.items()})
        if is_loop[which]:
            values = _as_loop(arm, taken, values, out)
            continue
        predicate(arm.ops[:-1], taken, out)
        values = [
            new if i in threads.values() else _merge(op.inputs[0], which, new, old, out)
            for i, (new, old) in enumerate(zip(arm.ops[-1].inputs, values))
        ]
    return values


def _merge(condition: Atom, which: int, new: Atom, old: Atom, out: Writer) -> Atom:
    return out.select(condition, old, new) if which else out.select(condition, new, old)


def _as_loop(arm: Block, taken: Atom, otherwise: list[Atom], out: Writer) -> list[Atom]:
    params, outputs = ([Var(BOOL), *map(rewriting.fresh, otherwise)] for _ in range(2))
    # Numbers stay as they are: an inner loop's FALSE shows that it has one trip.
    rename(arm.ops, {x: p for x, p in zip(otherwise, params[1:]) if rewriting.number(x) is None})
    body = Block(params, arm.ops[:-1])
    out.ops.append(Op("while", [taken, *otherwise], outputs, {"unroll": None}, [body]))
    rewriting.close(out.ops[-1], body, [FALSE, *arm.ops[-1].inputs])
    return [*outputs[1:]]
