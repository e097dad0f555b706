"""Keeps XLA from copying an array that a loop updates.

XLA fuses a read of an array into the ops that use it. If one of those comes after a store, it
needs the old contents, and copies them on every trip. A fence is a call that it cannot see into:
what passes through one together with the array has been read before the store.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tostatic.backends.xla.xla_internals import opaque_call
from tostatic.ir.ops import INT, LOOPS
from tostatic.ir.program import Atom, Block, Op, Var
from tostatic.passes.rewriting import is_numeric, is_update, reads, size

_SMALL = 8  # Copying this many elements costs no more than the fusion that a fence prevents.
STATUS = Var(INT, "status")  # Stands for the status, which checks compute from what they read.

fence_p = Primitive("fence")
fence_p.multiple_results = True
fence_p.def_impl(lambda *values, count: values[:count])
fence_p.def_abstract_eval(lambda *types, count: types[:count])


def after(value: Any, *others: Any) -> Any:
    """`value`, once it and the others have been computed."""
    return fence_p.bind(value, *others, count=1)[0]


def fence(*values: Any, is_in_small_call: bool = False) -> list[Any]:
    """The runtime pays for each call. In a small call, only the tuple of many results costs."""
    if not is_in_small_call:
        return fence_p.bind(*values, count=len(values))
    token = after(np.True_, *values)
    return [after(value, token) for value in values]


def _barrier(*values: Any, count: int) -> Any:
    """The GPU's compiler keeps one until it has assigned buffers. The CPU's drops it too soon."""
    return lax.optimization_barrier(values)[:count]


mlir.register_lowering(fence_p, lambda context, *values, count: values[:count])
mlir.register_lowering(fence_p, opaque_call, platform="cpu")
mlir.register_lowering(fence_p, mlir.lower_fun(_barrier), platform="gpu")


def fences(block: Block) -> dict[Op, list[Atom]]:
    """What passes through a fence before each op that overwrites an array."""
    inputs = [reads(op) for op in block.ops]
    last_use = {atom: position for position, atoms in enumerate(inputs) for atom in atoms}
    sources: dict[Atom, frozenset[Atom]] = {}  # for each live value, the arrays it was read from
    found = {}
    for position, op in enumerate(block.ops):
        arrays = _overwritten(op)
        readers = (x for x, read in sources.items() if not read.isdisjoint(arrays))
        if pending := arrays and [x for x in readers if is_numeric(x) and x not in arrays]:
            found[op] = [*arrays, *pending]
            sources.update({x: sources[x].difference(arrays) for x in pending})
        read = frozenset(x for x in inputs[position] if size(x) > _SMALL and x not in arrays)
        read = read.union(*(sources.get(x, ()) for x in inputs[position]))
        sources.update({x: read for x in op.outputs if x in last_use and read})
        for atom in inputs[position]:
            if last_use[atom] == position:
                sources.pop(atom, None)
        if op.name == "check":
            sources[STATUS] = sources.get(STATUS, frozenset()) | read
    return found


def _overwritten(op: Op) -> list[Atom]:
    arrays = op.inputs if op.name in LOOPS else op.inputs[:1] if is_update(op) else []
    large = (x for x in arrays if isinstance(x, Var) and is_numeric(x) and size(x) > _SMALL)
    return list(dict.fromkeys(large))
