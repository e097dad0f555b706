"""Masks what a loop stores in an array, in place of masking the whole array on every trip.

A product over an axis of open size wants zeros in the padding, so a decoder would go through all of
its cache for each token. If a loop reads an array only through one mask, which does not change, the
array may as well hold what that gives.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import lax

from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Block, Op, Program
from tostatic.passes import rewriting
from tostatic.passes.rewriting import PLAIN, Renaming, Writer, kind, size

_STORED = {"dynamic_update_slice": 1, "scatter": 2}  # Which operand has the new values.
_Uses = dict[Atom, list[tuple[Op, int]]]


def mask_stores(program: Program) -> Program:
    uses: _Uses = {}
    _survey(program, uses)
    for block, _ in [*rewriting.each_block(program.body)]:
        for loop in [op for op in block.ops if op.name in LOOPS]:
            for slot in range(len(loop.outputs)):
                if before := _move_mask(loop, slot, uses):
                    at = block.ops.index(loop)
                    block.ops[at:at] = before
                    _survey(program, uses)
    return program


def _survey(program: Program, uses: _Uses) -> None:
    uses.clear()
    for op in program.body.walk():
        for at, atom in enumerate(op.inputs):
            uses.setdefault(atom, []).append((op, at))


def _move_mask(loop: Op, slot: int, uses: _Uses) -> list[Op]:
    """Changes the loop if it can, and gives the ops that must then precede it."""
    param, before, at = carried(loop)[slot], Writer(), slot + (loop.name == "for")
    if not 1 < size(param) < np.inf or loop.outputs[slot] in uses:
        return []
    stores, selects = _stores_and_selects(loop, slot, uses) or ([], [])
    if len({(*op.inputs[:2],) for op in selects}) != 1:
        return []
    if outer := _hoisted(selects[0].inputs[:2], loop.blocks[0], before):
        loop.inputs[at] = before.apply(lax.select_n_p, *outer, loop.inputs[at])
        _rewrite(loop.blocks[0], stores, selects, outer)
    return before.ops


def _stores_and_selects(loop: Op, slot: int, uses: _Uses) -> tuple[list[Op], list[Op]] | None:
    """What a trip does with a carried array, if it does nothing else and mixes in no other."""
    states: list[Atom] = [carried(loop)[slot]]
    stores, selects = list[Op](), list[Op]()
    for state in states:
        for op, at in uses.get(state, ()):
            if kind(op) == "select_n" and (at, len(op.inputs)) == (2, 3) and op.inputs[0].type.ndim:
                selects.append(op)
            elif kind(op) in _STORED and at == 0 and not op.attrs["params"].get("update_jaxpr"):
                stores.append(op)
                states.append(op.outputs[0])
            elif op.name != "exit":
                return None
            elif (target := op.attrs["target"]) is loop:
                if at != slot:
                    return None
            elif target.name != "if":
                return None
            elif target.outputs[at] not in states:
                states.append(target.outputs[at])
    arrivals = _arrivals(loop, slot, states)
    is_closed = all(x in states for x in arrivals)
    return (stores, selects) if is_closed else None


def _arrivals(loop: Op, slot: int, states: list[Atom]) -> Iterator[Atom]:
    """The values that become one of these states at the end of a trip or of an arm."""
    yield loop.blocks[0].ops[-1].inputs[slot]
    for op in loop.blocks[0].walk():
        for at, output in enumerate(op.outputs if op.name == "if" else ()):
            yield from (arm.ops[-1].inputs[at] for arm in op.blocks if output in states)


def _hoisted(atoms: list[Atom], body: Block, before: Writer) -> list[Atom] | None:
    """The same values, computed before the loop; or None if they may differ by trip."""
    inside, needed, ops = rewriting.defined_in(body), {*atoms}, list[Op]()
    for op in reversed([*body.walk()]):
        if kind(op) in PLAIN and not needed.isdisjoint(op.outputs):
            ops.append(op)
            needed = needed.difference(op.outputs).union(op.inputs)
    if not inside.isdisjoint(needed):
        return None
    copies: Renaming = {}
    before.ops += rewriting.cloned(ops[::-1], copies)
    return [copies.get(x, x) for x in atoms]


def _rewrite(body: Block, stores: list[Op], selects: list[Op], outer: list[Atom]) -> None:
    for block, _ in rewriting.each_block(body):
        new = Writer()
        for op in block.ops:
            if op in stores:
                (values,) = new.trace(functools.partial(_masked, op), *outer, *op.inputs[1:])
                op.inputs[_STORED[kind(op)]] = values
            new.ops += [] if op in selects else [op]
        block.ops = new.ops
    rewriting.rename(body.ops, {op.outputs[0]: op.inputs[2] for op in selects})


def _masked(store: Op, mask: Any, fill: Any, *operands: Any) -> Any:
    """What a store is to write: its own values where the mask is true, and elsewhere the fill."""
    is_kept, filled = (_where_stored(store, x, *operands) for x in (mask, fill))
    return lax.select(is_kept, operands[_STORED[kind(store)] - 1], filled)


def _where_stored(store: Op, array: Any, *operands: Any) -> Any:
    if kind(store) != "scatter":
        values, *starts = operands
        return lax.dynamic_slice(array, starts, values.shape, allow_negative_indices=False)
    (indices, values), to = operands, store.attrs["params"]["dimension_numbers"]
    dropped = (*to.inserted_window_dims, *to.operand_batching_dims)
    window = (values.shape[axis] for axis in to.update_window_dims)
    sizes = [1 if axis in dropped else next(window) for axis in range(array.ndim)]
    return lax.gather(array, indices, lax.GatherDimensionNumbers(*to), sizes, mode="clip")
