"""The ops of a jitted function that is inlined, which must round as they do in its own module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive

from tostatic.base import jaxprs
from tostatic.base.dtypes import is_tracer
from tostatic.ir.division import Division
from tostatic.ir.ops import KEEP_VALUES
from tostatic.ir.program import Atom, Op
from tostatic.runtime import placement
from tostatic.sizes.interpreter import walk
from tostatic.stage.core.callees import Keywords

# A jitted function this short is inlined, so that the passes see what it does.
_INLINED_EQUATIONS = 32
_FOLDED_ITEMS = 2**16
_MERGING = ("add", "div", "integer_pow", "mul", "square", "sub")
_FOLDING = ("div", "reduce_sum")
# What a value depends on, at most: literals, constant arguments, sums of those, or run-time values.
_LITERAL, _PASSED, _SUMMED, _VARYING = range(4)


def is_worthwhile(params: Keywords) -> bool:
    shardings = (*params["in_shardings"], *params["out_shardings"])
    if any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings):
        return False
    return bool(params["jaxpr"].effects) or len(params["jaxpr"].eqns) <= _INLINED_EQUATIONS


def may_merge_steps(body: ClosedJaxpr) -> bool:
    """Whether it only computes, and has steps on floats that XLA could merge."""
    steps = [x.primitive.name for x in walk(body.eqns) if any(map(_is_float, x.outvars))]
    has_several = sum(name in _MERGING for name in steps) > 1
    return has_several and not body.effects and not jaxprs.contains(body, "rounded")


def _is_float(var: Any) -> bool:
    return jnp.issubdtype(getattr(var.aval, "dtype", bool), jnp.inexact)


def on_constants(jit: Primitive, inputs: Sequence[Any], params: Keywords) -> list[Any] | None:
    """What plain JAX gives, for a call on constant numbers. XLA would fold it without fusing."""
    sizes: list[Any] = [
        x.size if isinstance(x.dtype, np.dtype) else None for x in params["jaxpr"].out_avals
    ]
    is_small = all(isinstance(size, int) for size in sizes) and sum(sizes) <= _FOLDED_ITEMS
    is_apt = is_small and not any(is_tracer(x) or np.ndim(x) for x in inputs)
    if not is_apt or placement.matters() or jaxprs.loops_in(params["jaxpr"]):
        return None
    with jax.core.eval_context(), jax.debug_nans(False), jax.debug_infs(False):
        return jit.bind(*inputs, **jit.get_bind_params(params))


def is_div(primitive: object) -> bool:
    return getattr(primitive, "name", None) == "div"


def place_divisions(ops: list[Op], params: Keywords) -> None:
    """Tell the ops of a jitted function's divisions what XLA would see around them."""
    jaxpr = params["jaxpr"].jaxpr
    divisions = [op for op in ops if is_div(op.attrs.get("primitive"))]
    equations = [eqn for eqn in jaxpr.eqns if is_div(eqn.primitive)]
    for op, eqn in zip(divisions, equations) if len(divisions) == len(equations) else ():
        if isinstance(how := op.attrs.get("rounds"), Division) and eqn.primitive is jax.lax.div_p:
            op.attrs["rounds"] = how.inside(jaxpr, eqn, is_inline=params["inline"] is True)


def round_results_only(ops: list[Op], results: list[Atom]) -> None:
    """Plain JAX lets XLA fuse these ops, so the same bits need the same freedom."""
    given = set(results)
    for op in reversed(ops):
        if given.isdisjoint(op.outputs):
            op.attrs["rounds"] = "later"
        elif op.attrs["primitive"].name in KEEP_VALUES:
            given.update(op.inputs)


def passed_constants(ops: list[Op], jaxpr: Jaxpr, varies: Sequence[object]) -> dict[Op, object]:
    """How sums and divisions of constants round, where plain JAX has those as arguments."""
    steps = [op for op in ops if getattr(op.attrs.get("primitive"), "name", "") in _FOLDING]
    operands, found = list[list[int]](), dict[Op, object]()
    if steps:
        _follow(jaxpr, [_VARYING if x else _PASSED for x in varies], operands)
    for op, levels in zip(steps, operands) if len(steps) == len(operands) else ():
        how, is_passed = op.attrs.get("rounds"), levels[-1] == _PASSED
        if isinstance(how, Division):
            if levels[0] == _SUMMED or (is_passed and (how.has_other_uses or not how.is_shared)):
                found[op] = how
        elif not is_div(op.attrs["primitive"]) and (is_passed or how == "unfolded"):
            found[op] = "unfolded" if is_passed else "result"
    return found


def _follow(jaxpr: Jaxpr, given: list[int], found: list[list[int]]) -> list[int]:
    """What the outputs depend on. found: gets the same for the operands of sums and divisions."""
    levels = dict(zip(map(id, jaxpr.invars), given))
    for eqn in jaxpr.eqns:
        taken = [levels.get(id(x), _LITERAL) for x in eqn.invars]
        results = [max(taken, default=_LITERAL)] * len(eqn.outvars)
        if eqn.primitive.name == "jit" and is_worthwhile(eqn.params):
            results = _follow(eqn.params["jaxpr"].jaxpr, taken, found)
        elif eqn.primitive.name in _FOLDING:
            found.append(taken)
            results = [_SUMMED] if taken == [_PASSED] else results
        levels.update(zip(map(id, eqn.outvars), results))
    return [levels.get(id(x), _LITERAL) for x in jaxpr.outvars]
