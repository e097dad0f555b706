"""64-bit values beneath a transformation of the caller's whose x64 setting is off.

`enable_x64` around the call is not enough, because JAX lowers and transposes after the block has
ended. So the function becomes one primitive, each of whose rules turns x64 on again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from tostatic.backends.interface import Target
from tostatic.backends.xla import eager, linear_map
from tostatic.backends.xla.jaxpr_edits import forward_pass, pick, put, repeatable, trace
from tostatic.base import jax_internals
from tostatic.base.jaxprs import loops_in

Function = Callable[..., Any]
_NARROWED = (jnp.int32, jnp.uint32, jnp.float32, jnp.complex64)

wide_p = jax_internals.primitive_with_jaxprs("with_x64")


def call_with_x64(function: Function, *args: Any, direct: Function | None = None) -> Any:
    """`function(*args)` with x64 on. It may close over tracers, and return any nest of arrays.

    direct: a faster equal, which takes a `Target` first. It is lowered instead for one device,
    unless a rule has applied.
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

    def run_direct(target: Target, *operands: Any) -> Any:
        return jax.tree.leaves(direct and direct(target, *put(constants, given, operands)))

    operands = _settled(pick([*args, *closed.consts], given + traced))
    with jax.enable_x64(True):
        jaxpr = trace(run, [jax.typeof(x) for x in operands])
        is_direct = direct and not jaxpr.effects and not any(traced)
        direct_p = run_direct if is_direct else None
        results = wide_p.bind(*operands, jaxpr=jaxpr, memo=eager.Memo(), direct=direct_p)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def call_jitted(function: jax.stages.Wrapped, args: Sequence[Any], memo: eager.Memo) -> Any:
    """`function(*args)`, but so that we launch it, and its derivatives, ourselves."""
    traced, operands = function.trace(*args), _settled(args)
    with jax.enable_x64(True):
        return jax.tree.unflatten(
            traced.out_tree, wide_p.bind(*operands, jaxpr=traced.jaxpr, memo=memo)
        )


def _settled(operands: Sequence[Any]) -> list[Any]:
    """Under an eager `grad`, a 32-bit tracer may stand for a Python float or a 64-bit NumPy array
    that is yet to be narrowed. Any operation under the caller's own setting does that.
    """
    is_jax = [isinstance(jax_internals.underlying(x), jax.Array) for x in operands]
    return [
        x if is_settled or jax.typeof(x).dtype not in _NARROWED else jnp.copy(x)
        for x, is_settled in zip(operands, is_jax)
    ]


@wide_p.def_impl
def _run(*args: Any, jaxpr: ClosedJaxpr, memo: eager.Memo, **_: Any) -> list[Any]:
    with jax.enable_x64(True):
        return eager.run(jaxpr, args, memo)


@wide_p.def_effectful_abstract_eval
def _abstract(*types: Any, jaxpr: ClosedJaxpr, **_: Any) -> tuple[list[Any], Any]:
    return jaxpr.out_avals, jaxpr.effects


def _lower(
    context: Any, *args: Any, jaxpr: ClosedJaxpr, direct: Function | None = None, **_: Any
) -> Any:
    target = Target.of_lowering(context)
    with jax.enable_x64(True):
        function = functools.partial(direct, target) if direct and target else jaxpr_as_fun(jaxpr)
        return mlir.lower_fun(function)(context, *args)


def _jvp(
    args: Any, tangents: Any, *, jaxpr: ClosedJaxpr, memo: eager.Memo, **_: Any
) -> tuple[list[Any], list[Any]]:
    """The derivative runs the function again, so no 64-bit residual is left to the caller."""

    def derive() -> tuple[list[bool], ClosedJaxpr, linear_map.LinearMap]:
        moving = jax_internals.outputs_with_tangents(jaxpr, active)
        again = jaxpr_as_fun(repeatable(jaxpr))
        types = [type.to_tangent_aval() for type in pick(jaxpr.out_avals, moving)]
        linear = linear_map.derivative(
            lambda _, point: pick(again(*point), moving), active, types, loops_in(jaxpr)
        )
        return moving, forward_pass(jaxpr, active, moving), linear

    with jax.enable_x64(True):
        active = [not linear_map.is_zero(tangent) for tangent in tangents]
        moving, first, linear = memo.once((_jvp, jaxpr, *active), derive)
        results = wide_p.bind(*args, jaxpr=first, memo=memo)
        zeros = [linear_map.zero_for(result) for result in results]
        return results, put(zeros, moving, linear(*args, *pick(tangents, active)))


def _batched(
    axis: Any, args: Any, axes: Any, *, jaxpr: ClosedJaxpr, memo: eager.Memo, **_: Any
) -> tuple[list[Any], list[Any]]:
    with jax.enable_x64(True):
        args = [jnp.moveaxis(x, at, 0) if at else x for x, at in zip(args, axes)]
        batched, unforced = [at is not None for at in axes], [False] * len(jaxpr.out_avals)
        mapped, batched = jax_internals.batch_jaxpr(jaxpr, axis, batched, unforced)
        return wide_p.bind(*args, jaxpr=mapped, memo=memo), [
            0 if is_mapped else None for is_mapped in batched
        ]


mlir.register_lowering(wide_p, _lower)
# A `custom_jvp` rule mixes values with tangents, which reverse mode must be able to part.
jax_internals.on_partial_evaluation(wide_p, _run)
ad.primitive_jvps[wide_p] = _jvp
batching.fancy_primitive_batchers[wide_p] = _batched
