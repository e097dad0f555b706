"""Two primitives with which the lanes of every enclosing `vmap` go through a loop in step."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_any_lane_p = Primitive("any_lane")
_borrow_p = Primitive("borrow")


def any_lane(active: Any) -> Any:
    """Whether the scalar is true in some lane. The answer is the same for all of them."""
    return _any_lane_p.bind(active)


def borrow(x: Any, active: Any) -> Any:
    """`x` in the active lanes, and in the others the `x` of one that is active.

    A finished lane that ran on with its own values could fail a check, start a loop that never
    ends, or put NaN in a gradient that the lanes share.
    """
    return _borrow_p.bind(x, active)


def _any_lane_batched(args: Any, axes: Any) -> tuple[Any, None]:
    return any_lane(args[0].any()), None


def _borrow_batched(args: Any, axes: Any) -> tuple[Any, int | None]:
    (x, active), (x_axis, active_axis) = args, axes
    if active_axis is None:
        return borrow(x, active), x_axis
    if x_axis is None:
        return x, None
    x = jnp.moveaxis(x, x_axis, 0)
    lender, spec = lax.argmax(active, 0, jnp.int32), jax.typeof(x).sharding.spec
    if spec[0]:  # An explicitly sharded axis cannot be sliced, only gathered from.
        lent = lax.stop_gradient(x).at[lender[None]].get(out_sharding=jax.P(None, *spec[1:]))[0]
    else:
        lent = lax.stop_gradient(x)[lender]
    return borrow(jax.vmap(lambda x, own: lax.select(own, x, lent))(x, active), active.any()), 0


for _primitive, _rule in ((_any_lane_p, _any_lane_batched), (_borrow_p, _borrow_batched)):
    _primitive.def_impl(lambda x, *_: x)
    _primitive.def_abstract_eval(lambda x, *_: x)
    mlir.register_lowering(_primitive, lambda context, x, *_: [x])
    batching.primitive_batchers[_primitive] = _rule
ad.defjvp(_borrow_p, lambda tangent, x, active: borrow(tangent, active), None)
ad.primitive_transposes[_borrow_p] = lambda cotangent, x, active: [cotangent, None]
