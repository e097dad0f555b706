"""Primitives that act on each item alone. They run on the whole buffer, as on a fixed shape."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.dtypes import is_tracer
from tostatic.sizes.padded import Array, parts, same, sized
from tostatic.sizes.step import Step, table


def _is_full(step: Step, x: Array) -> bool:
    """Whether the operand is broadcast along no run-time axis."""
    sizes = parts(x)[1]
    pairs = zip(sizes, step.sizes)
    return len(sizes) == len(step.sizes) and all(same(m, n) or isinstance(n, int) for m, n in pairs)


def _linear(step: Step, *operands: Array) -> Any:
    scope, result = step.scope, step.bind(*operands)
    moving = [x for x in operands if scope.has_slope(parts(x)[0])]
    if moving and all(_is_full(step, x) and scope.is_guarded(x) for x in moving):
        scope.note_guarded(result, step.sizes)
    return result


def _nonlinear(step: Step, *operands: Array) -> Any:
    def guarded(x: Array) -> Any:
        data = parts(x)[0]
        if step.scope.has_slope(data) and not _is_full(step, x):
            x = sized(jnp.broadcast_to(data, step.shape), step.sizes)
        return step.scope.guarded(x)

    result = step.bind(*map(guarded, operands))
    step.scope.note_guarded(result, step.sizes)
    return result


def _iterative(step: Step, *operands: Array) -> Any:
    """It loops until every item has converged, which garbage may be slow to do."""
    spread = (sized(jnp.broadcast_to(parts(x)[0], step.shape), step.sizes) for x in operands)
    return step.bind(*(step.scope.filled(x, 1) for x in spread))


def _is_plain_factor(x: Array) -> bool:
    data = parts(x)[0]
    return not is_tracer(data) and not np.ndim(data) and bool(np.isfinite(data) and data != 0)


def _by_reciprocal(step: Step, x: Array, divisor: jax.Array) -> jax.Array:
    """For a fixed size XLA would know this divisor, and would not divide."""
    items, inverse = step.scope.guarded(x), lax.div(lax.full_like(divisor, 1), divisor)
    result = lax.mul(items, inverse)
    if not inverse.ndim:
        step.scope.quotients[id(result)] = items, inverse, result
    return result


def _multiply(step: Step, x: Array, y: Array) -> Any:
    for quotient, other in ((x, y), (y, x)):
        found, (data, sizes) = step.scope.quotients.get(id(parts(quotient)[0])), parts(other)
        if found and all(same(n, 1) for n in sizes) and quotient.dtype == other.dtype:
            # XLA would multiply the two scalars first.
            factor = lax.mul(lax.reshape(data, ()), found[1])
            return _nonlinear(step, sized(found[0], parts(quotient)[1]), factor)
    return (_linear if _is_plain_factor(x) or _is_plain_factor(y) else _nonlinear)(step, x, y)


def _divide(step: Step, x: Array, y: Array) -> Any:
    """The shape of a divisor decides how XLA rounds, so it is never broadcast."""
    scope, divisor = step.scope, parts(y)[0]
    if _is_plain_factor(y):
        return _linear(step, x, y)
    is_float = jnp.issubdtype(y.dtype, jnp.floating) and step.eqn.primitive is lax.div_p
    if is_float and id(divisor) in scope.constants and id(parts(x)[0]) not in scope.constants:
        return _by_reciprocal(step, x, divisor)
    if _is_full(step, y) or not scope.has_slope(divisor):
        return _nonlinear(step, x, y)
    # With no items at all, the slope of the divisor is zero even if the divisor is.
    has_items = functools.reduce(
        lax.bitwise_and, [n > 0 for n in step.sizes if not isinstance(n, int)]
    )
    spread = sized(jnp.broadcast_to(parts(x)[0], step.shape), step.sizes)
    return step.bind(scope.filled(spread), scope.only_where(has_items, scope.guarded(y)))


# These are linear, or have no slope, so that garbage cannot reach a gradient through them.
_LINEAR = """add add_any and bitcast_convert_type borrow ceil clz complex conj convert_element_type
    copy eq eq_to finished floor ge gt imag is_finite le le_to lt lt_to mulhi name ne neg not or
    population_count real reduce_precision round rounded select_n shift_left shift_right_arithmetic
    shift_right_logical stop_gradient sub xor"""
_NONLINEAR = """abs acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e
    bessel_i1e cbrt clamp cos cosh cospi digamma erf erf_inv erfc exp exp2 exp2m1 expm1 fma fmuladd
    integer_pow lgamma log log1p log2 log2p1 logistic max min nextafter one_minus_square polygamma
    polynomial pow rem rsqrt sign sin sinh sinpi sqrt square tan tanh tanpi zeta"""
RULES = table(
    {
        _LINEAR: _linear,
        _NONLINEAR: _nonlinear,
        "igamma igamma_grad_a igammac random_gamma_grad regularized_incomplete_beta": _iterative,
        "mul": _multiply,
        "div": _divide,
    }
)
