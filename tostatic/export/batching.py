"""`vmap` of a saved program. JAX cannot batch one, so it runs once for each item."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Function = Callable[..., list[Any]]


def item_by_item(function: Function) -> Function:
    """A batching rule has no reverse derivative, so the backward pass gets a rule of its own."""
    forward = _mapped(function)

    @_mapped
    def pullback(inputs: Sequence[Any], given: dict[int, Any]) -> list[Any]:
        outputs, pull = jax.vjp(function, *inputs)
        zeros = (np.zeros(x.shape, jax.dtypes.float0) for x in outputs)
        found = pull([given.get(at, zero) for at, zero in enumerate(zeros)])
        return [x if _has_tangent(x) else None for x in found]

    def backward(inputs: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        with jax.enable_x64(True):
            return tuple(
                pullback(inputs, {k: x for k, x in enumerate(cotangents) if _has_tangent(x)})
            )

    call = jax.custom_vjp(lambda *inputs: forward(*inputs))
    call.defvjp(lambda *inputs: (_wide(forward, inputs), inputs), backward)
    return call


def _has_tangent(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _wide(function: Function, args: Sequence[Any]) -> list[Any]:
    """A rule may run later, when the caller's x64 setting is back."""
    with jax.enable_x64(True):
        return function(*args)


def _mapped(function: Function) -> Function:
    mapped = jax.custom_batching.custom_vmap(lambda *args: _wide(function, args))

    @mapped.def_vmap
    def rule(size: int, are_batched: Any, *args: Any) -> tuple[Any, Any]:
        def item(at: jax.Array) -> list[Any]:
            own = jax.tree.map(
                lambda is_batched, x: x[at] if is_batched else x, are_batched, [*args]
            )
            return mapped(*own)

        with jax.enable_x64(True):
            results = jax.lax.map(item, jnp.arange(size))
        return results, jax.tree.map(lambda _: True, results)

    return mapped
