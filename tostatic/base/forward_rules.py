"""Calls to which a derivative gives other values than their function does: those of their rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun, primitives
from jax.interpreters.partial_eval import dce_jaxpr

from tostatic.base import jaxprs

# A `custom_jvp` of JAX's or ours gives its function's values, unless it has this name.
WITH_OWN_VALUES = "with_own_values"


def is_in(param: Any) -> bool:
    """Whether a jaxpr, or a tuple that holds some, has such a call at any depth."""
    return any(has(eqn.primitive.name, eqn.params) for x in jaxprs.inside(param) for eqn in x.eqns)


def has(name: str, params: Mapping[str, Any]) -> bool:
    """Whether a primitive is such a call, or holds one."""
    if name == "custom_jvp_call" and is_foreign(params) and _differs(params):
        return True
    return name == "custom_vjp_call" or is_in(tuple(params.values()))


def is_foreign(params: Mapping[str, Any]) -> bool:
    """Whether a `custom_jvp` may be one, as far as we can tell without calling its rule."""
    body = params["call_jaxpr"]
    return jaxprs.is_foreign(body) or body.jaxpr.debug_info.func_name == WITH_OWN_VALUES


def _differs(params: Mapping[str, Any]) -> bool:
    """Most rules call their function, or repeat its steps."""
    body, fixed = params["call_jaxpr"], params["num_consts"]
    primitive = primitives.custom_jvp_call_p

    def call(*args: Any) -> Any:
        return primitive.bind(*args, **primitive.get_bind_params(params))

    def by_rule(*args: Any) -> Any:
        moving = {i: x for i, x in enumerate(args) if i >= fixed and _has_slope(x)}

        def run(given: dict[int, Any]) -> Any:
            return call(*(dict(enumerate(args)) | given).values())

        return jax.jvp(run, (moving,), (moving,))[0]

    def steps(function: Callable[..., Any]) -> object:
        """Its text does not show the values of constant arrays."""
        closed = jax.make_jaxpr(function)(*body.in_avals)
        used = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)[0]
        return str(used), *map(id, closed.consts)

    try:
        return steps(by_rule) not in (steps(call), steps(jaxpr_as_fun(body)))
    except Exception:  # A derivative will say what is wrong with the rule.
        return True


def _has_slope(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.inexact)
