"""Keeps XLA's CPU compiler from reading an array while it overwrites it.

XLA fuses the computing of new values into the store, which it makes in place. It looks out for
reads of the same array, but misses those that a reshape stands between, and it moves reshapes there
itself. So what may read other parts of the array is finished first.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Op, Program
from tostatic.passes import rewriting
from tostatic.passes.rewriting import QUICK, SLOW, is_update, kind, number, reads, size, slots

_SEARCHED = 500  # A value with more sources than this is taken to overlap, which is always safe.


def _through_a_branch(value: Any) -> Any:
    """XLA drops the barrier before it fuses, but after it has looked for constant conditions."""
    with jax.enable_x64(True):
        always = lax.optimization_barrier(np.True_)
        return lax.cond(always, lambda: value, lambda: lax.full_like(value, 0))


# Dearer than a fence, but it can be differentiated and batched, and loading does not inline it.
finished_p = Primitive("finished")
finished_p.def_impl(lambda value: value)
finished_p.def_abstract_eval(lambda type: type)
ad.deflinear2(finished_p, lambda cotangent, _: [cotangent])
batching.defvectorized(finished_p)
mlir.register_lowering(finished_p, lambda context, value: [value])
mlir.register_lowering(finished_p, mlir.lower_fun(_through_a_branch, False), platform="cpu")


def early_reads(program: Program) -> dict[Op, list[Atom]]:
    """For each store of several elements, the inputs that must be finished before it begins."""
    ops = list(program.body.walk())
    makers: dict[Atom, Op] = {var: op for op in ops for var in op.outputs}
    for op in ops:
        if op.name in LOOPS and rewriting.has_one_trip(op):
            makers.update({slot[0]: op for slot in slots(op)})  # XLA may inline its one trip.
    stores = (op for op in ops if is_update(op) and size(_stored(op)) > 1)
    return {op: list(_overlapping(op, makers)) for op in stores}


def _stored(store: Op) -> Atom:
    return store.inputs[2 if kind(store).startswith("scatter") else 1]


def _overlapping(store: Op, makers: dict[Atom, Op]) -> Iterator[Atom]:
    aliases = _aliases(store.inputs[0], makers)
    for atom in dict.fromkeys(store.inputs[1:]):
        # With each source goes whether its elements are used only where they are then stored.
        sources = [(atom, atom is _stored(store))]
        seen = set(sources)
        for source, is_in_step in sources:
            if source in aliases or len(seen) > _SEARCHED:
                yield atom
                break
            op = makers.get(source)
            if op is None or (is_in_step and _reads_same_box(op, store)):
                continue
            is_in_step &= kind(op) in QUICK or kind(op) in SLOW
            steps = {(x, is_in_step and x.type.shape == source.type.shape) for x in reads(op)}
            sources += steps - seen
            seen |= steps


def _aliases(array: Atom, makers: dict[Atom, Op]) -> set[Atom]:
    """What may be the same memory once XLA has dropped reshapes, copies, `+ 0` and the like."""
    found, pending = {array}, [array]
    while pending:
        op = makers.get(pending.pop())
        if op and not is_update(op):
            new = {x for x in reads(op) if size(x) == size(array)} - found
            found |= new
            pending += new
    return found


def _reads_same_box(op: Op, store: Op) -> bool:
    if (op.name, store.name) != ("get", "set") or op.attrs["sizes"] != store.attrs["sizes"]:
        return False
    pairs = zip(op.inputs, [store.inputs[0], *store.inputs[2:]])
    return all(a is b or (number(a) is not None and number(a) == number(b)) for a, b in pairs)
