"""Which ops a kernel has rules for."""

from __future__ import annotations

import math

import jax
from jax.extend.core import jaxprs_in_params

from tostatic.backends.kernel import (
    elementwise,
    indexing,
    inlining,
    masks,
    moves,
    products,
    reductions,
    scalars,
    windows,
)
from tostatic.backends.kernel.calls import Rule, Update
from tostatic.backends.kernel.code import TYPES
from tostatic.ir.program import Op
from tostatic.passes.rewriting import as_op, kind

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **indexing.RULES,
    **masks.RULES,
    **moves.RULES,
    **products.RULES,
    **reductions.RULES,
    **windows.RULES,
}
UPDATES: dict[str, Update] = indexing.UPDATES | masks.UPDATES | windows.UPDATES
# These give zeros for zeros, so they need not go past an operand's true sizes.
KEEP_ZEROS = elementwise.KEEP_ZEROS | moves.KEEP_ZEROS | reductions.KEEP_ZEROS
_ONLY_REAL = (
    elementwise.RULES.keys() - scalars.ON_COMPLEX - elementwise.ON_LOOPS.keys() - {"complex"}
) | (reductions.RULES.keys() - reductions.ON_COMPLEX)


def name_of(op: Op) -> str:
    """What picks its rule."""
    return op.attrs["rule"] if op.name == "sized" else kind(op)


def obstacle(op: Op) -> str | None:
    """What a kernel lacks for this op, apart from its blocks."""
    name, types = name_of(op), [atom.type for atom in (*op.inputs, *op.outputs)]
    for type in types:
        if getattr(type, "dtype", None) not in TYPES:
            return f"a value of type {getattr(type, 'dtype', type)}"
        if any(map(jax.export.is_symbolic_dim, type.shape)):
            return "an axis that is left open"
        if math.prod(type.shape) >= 2**62:
            return "an array with no useful bound on its size"
    if op.name not in ("primitive", "sized") or name == "store":
        return None
    if name == "lax.while" and op.attrs["params"]["cond_jaxpr"].out_avals[0].shape:
        return "a loop that `vmap` has made"
    if name in inlining.RULES:
        inner = (eqn for jaxpr in jaxprs_in_params(op.attrs["params"]) for eqn in jaxpr.eqns)
        return next(filter(None, (obstacle(as_op(eqn)) for eqn in inner)), None)
    if name in _ONLY_REAL and any(type.dtype.kind == "c" for type in types):
        return f"`{name}` of complex numbers"
    is_resized = name == "bitcast_convert_type" and types[0].shape != types[-1].shape
    is_applied = name == "scatter" and op.attrs.get("params", {}).get("update_jaxpr")
    is_known = (name in RULES or name in UPDATES) and not (is_resized or is_applied)
    return None if is_known else f"`{name}`"
