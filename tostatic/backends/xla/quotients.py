"""A division of JAX's that rounds as it does in plain code, where that is mapped or differentiated.

A transformation changes which elements share a divisor, and what else XLA sees of it. So the choice
between dividing and multiplying by the reciprocal waits until every transformation is done.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tostatic.backends.xla.jaxpr_edits import pick, put, trace
from tostatic.base import jax_internals, jaxprs
from tostatic.ir.division import Division
from tostatic.passes.rewriting import bind


def exactly(x: Array, y: Array) -> Array:
    """A divisor that seems to depend on `x` is no constant, and is not shared by a batch."""
    x, y = jnp.broadcast_arrays(x, y)
    return lax.div(x, lax.select(lax.ne(x, x), lax.stop_gradient(x), y))


def divide(how: Division, x: Array, y: Array) -> Array:
    shape = jnp.broadcast_shapes(jnp.shape(x), jnp.shape(y))
    # A vectorised loop shares a divisor that was each trip's own.
    y = y if how.is_shared or jnp.shape(y) == shape else jnp.broadcast_to(y, shape)
    return _primitive(how).bind(x, y)


@functools.cache
def _primitive(how: Division) -> Primitive:
    """Whatever else reads a jaxpr can take it for JAX's own, whose name it has."""
    primitive: Any = Primitive("div")
    primitive.how = how
    primitive.def_effectful_abstract_eval(lax.div_p.abstract_eval)
    primitive.def_impl(functools.partial(_compute, how))
    mlir.register_lowering(primitive, mlir.lower_fun(functools.partial(_compute, how), False))
    batching.defbroadcasting(primitive)
    ad.primitive_jvps[primitive] = functools.partial(_jvp, how)
    ad.primitive_transposes[primitive] = functools.partial(_transpose, how)
    return primitive


def is_exact(how: Division) -> bool:
    """Whether it is a true division, and no product with the reciprocal."""
    is_inverted = how.is_shared and not how.has_other_uses and _inverts_divisors()
    return not (how.is_constant or is_inverted)


def _compute(how: Division, x: Array, y: Array) -> Array:
    how = how.between(jnp.shape(y), jnp.broadcast_shapes(jnp.shape(x), jnp.shape(y)))
    if is_exact(how):
        return exactly(x, y)
    inverse = lax.div(lax.full_like(y, 1), y)
    return lax.mul(x, lax.select(lax.ne(inverse, inverse), lax.full_like(y, math.nan), inverse))


def _jvp(how: Division, primals: Any, tangents: Any) -> list[Array]:
    """JAX's own rule, which differs by version. Its first division gives the value."""
    moving = [type(tangent) is not ad.Zero for tangent in tangents]
    # In reverse mode the tangent is in another module, which gets what this one has made of `y`.
    is_reverse = jax_internals.traces()[:1] == ["linear"]
    is_reused = how.is_jitted and (not is_reverse or how.is_made or moving[1])
    first = how._replace(has_other_uses=how.has_other_uses or is_reused)
    is_literal = how.is_constant and not (how.is_made or how.is_inline)
    later = how._replace(is_constant=is_literal) if is_reverse else first

    def rule(x: Array, y: Array, *given: Array) -> Any:
        return ad.primitive_jvps[lax.div_p]((x, y), put(tangents, moving, given))

    inputs = *primals, *pick(tangents, moving)
    closed = trace(rule, list(map(jax.typeof, inputs)))
    value = next(eqn for eqn in closed.eqns if eqn.primitive is lax.div_p)

    def step(eqn: Any, operands: Any) -> list[Array]:
        is_spread = eqn.outvars[0].aval.shape == value.outvars[0].aval.shape
        own = _primitive(
            first if eqn is value else later._replace(is_shared=how.is_shared and is_spread)
        )
        return bind(own if eqn.primitive is lax.div_p else eqn.primitive, eqn.params, *operands)

    return jaxprs.evaluate(closed, inputs, step)


def _transpose(how: Division, cotangent: Any, x: Any, y: Array) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None, None]
    return [jax_internals.summed_to(x.aval, _primitive(how).bind(cotangent, y)), None]


@functools.cache
def _inverts_divisors() -> bool:
    """Whether plain JAX multiplies by the reciprocal, as it does in some versions."""
    x, y = np.arange(1, 65, dtype=np.float32), np.float32(41)
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        return np.array_equal(lax.div(x, y), x * (1 / y))
