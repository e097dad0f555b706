"""64-bit values beneath a transformation of the caller's whose x64 setting is off.

`enable_x64` around the call is not enough, because JAX lowers and transposes after the block has
ended. So the function becomes one primitive, each of whose rules turns x64 on again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from tostatic import jax_internals
from tostatic.lower import linear_map
from tostatic.lower.jaxpr_edits import forward_pass, pick, put, repeatable, trace

Function = Callable[..., Any]
_NARROWED = (jnp.int32, jnp.uint32, jnp.float32, jnp.complex64)

wide_p = jax_internals.primitive_with_jaxprs("with_x64")
wide_p.multiple_results = True


def call_with_x64(function: Function, *args: Any, direct: Function | None = None) -> Any:
    """`function(*args)` with x64 on. It may close over tracers, and return any nest of arrays.

    direct: a faster equal, which is lowered instead for one device, unless a rule has applied.
    """
    given = [isinstance(x, jax.core.Tracer) for x in args]
    constants = put(args, given, [None] * len(args))
    with jax.enable_x64(True):
        closed, shapes = jax.make_jaxpr(
            lambda *xs: function(*put(constants, given, xs)), return_shape=True
        )(*pick(args, given))
        # Only tracers become operands: the caller's trace would narrow a 64-bit constant.
        traced = [isinstance(value, jax.core.Tracer) for value in closed.consts]

    def run(*operands: Any) -> Any:
        consts = put(closed.consts, traced, operands[sum(given) :])
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *operands[: sum(given)])

    def run_direct(*operands: Any) -> Any:
        return jax.tree.leaves((direct or function)(*put(constants, given, operands)))

    # Under an eager `grad`, a 32-bit tracer may stand for a Python float or a 64-bit NumPy array
    # that is yet to be narrowed. Any operation under the caller's own setting does that.
    operands = pick([*args, *closed.consts], given + traced)
    operands = [jnp.copy(x) if x.dtype in _NARROWED else x for x in operands]
    with jax.enable_x64(True):
        jaxpr = trace(run, [jax.typeof(x) for x in operands])
        is_direct = direct and not jaxpr.effects and not any(traced)
        results = wide_p.bind(*operands, jaxpr=jaxpr, direct=run_direct if is_direct else None)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


@wide_p.def_impl
def _run(*args: Any, jaxpr: ClosedJaxpr, **_: Any) -> list[Any]:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*args)


@wide_p.def_effectful_abstract_eval
def _abstract(*types: Any, jaxpr: ClosedJaxpr, **_: Any) -> tuple[list[Any], Any]:
    return jaxpr.out_avals, jaxpr.effects


def _lower(context: Any, *args: Any, jaxpr: ClosedJaxpr, direct: Function | None = None) -> Any:
    is_alone = getattr(context.module_context.axis_context, "num_devices", None) == 1
    with jax.enable_x64(True):
        function = direct if direct and is_alone else jaxpr_as_fun(jaxpr)
        return mlir.lower_fun(function)(context, *args)


def _jvp(args: Any, tangents: Any, *, jaxpr: ClosedJaxpr, **_: Any) -> tuple[list[Any], list[Any]]:
    """The derivative runs the function again, so no 64-bit residual is left to the caller."""
    with jax.enable_x64(True):
        active = [not linear_map.is_zero(tangent) for tangent in tangents]
        moving = jax_internals.outputs_with_tangents(jaxpr, active)
        results = wide_p.bind(*args, jaxpr=forward_pass(jaxpr, active, moving))
        again = jaxpr_as_fun(repeatable(jaxpr))
        types = linear_map.tangent_types(pick(results, moving))
        linear = linear_map.derivative(lambda _, point: pick(again(*point), moving), active, types)
        zeros = [linear_map.zero_for(result) for result in results]
        return results, put(zeros, moving, linear(*args, *pick(tangents, active)))


def _batched(
    axis: Any, args: Any, axes: Any, *, jaxpr: ClosedJaxpr, **_: Any
) -> tuple[list[Any], list[Any]]:
    with jax.enable_x64(True):
        args = [jnp.moveaxis(x, at, 0) if at else x for x, at in zip(args, axes)]
        batched, unforced = [at is not None for at in axes], [False] * len(jaxpr.out_avals)
        mapped, batched = jax_internals.batch_jaxpr(jaxpr, axis, batched, unforced)
        return wide_p.bind(*args, jaxpr=mapped), [0 if is_mapped else None for is_mapped in batched]


mlir.register_lowering(wide_p, _lower)
# A `custom_jvp` rule mixes values with tangents, which reverse mode must be able to part.
jax_internals.on_partial_evaluation(wide_p, _run)
ad.primitive_jvps[wide_p] = _jvp
batching.fancy_primitive_batchers[wide_p] = _batched
