"""JAX's random numbers, which must be those that it draws for the true shape.

Threefry hashes the key with each item's row-major position, so only that position needs care.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from tostatic.sizes import moves
from tostatic.sizes.padded import Array, parts
from tostatic.sizes.step import Step, table, type_of


def _require_threefry(step: Step, keys: Array) -> None:
    if keys.dtype != jax.random.key_dtype("threefry2x32"):
        advice = "Use JAX's default generator, or draw for a fixed shape."
        raise step.refusal(f"with a `{keys.dtype}` and a run-time size", advice)


def _require_positions(step: Step, shape: tuple[int, ...]) -> None:
    """Otherwise each number depends on how many are drawn."""
    if not jax.threefry_partitionable.value:
        advice = "Turn that setting on, or draw for a fixed shape."
        raise step.refusal("for a run-time size, with `jax_threefry_partitionable` off", advice)
    if math.prod(shape) >= 2**32:
        raise step.refusal("for a run-time size that has no useful bound")


def _draw(step: Step, keys: Array) -> Any:
    _require_threefry(step, keys)
    sizes, shape = step.sizes[keys.ndim :], step.shape[keys.ndim :]
    if not all(isinstance(size, int) for size in sizes):
        _require_positions(step, shape)
    if moves.is_packed(sizes):
        return step.bind(keys, shape=shape)
    if step.params.get("num_streams", 1) != 1:
        raise step.refusal("for several streams, with a run-time size after the first axis")
    words = jax.random.key_data(parts(keys)[0])
    # On a CPU the hash is a loop, which would carry whole arrays of keys if they were broadcast.
    spread = (*words.shape[:-1], *(1,) * len(shape)) if keys.ndim else ()
    first, second = (lax.index_in_dim(words, at, -1).reshape(spread) for at in range(2))
    counts = jnp.broadcast_to(moves.flat_positions(sizes, shape, np.uint32), step.shape)
    high, low = threefry2x32_p.bind(first, second, lax.full_like(counts, 0), counts)
    if "bit_width" not in step.params:
        return jax.random.wrap_key_data(jnp.stack([high, low], -1), impl="threefry2x32")
    if step.params["bit_width"] == 64:
        bits = high.astype(np.uint64) << np.uint64(32) | low.astype(np.uint64)
    else:
        bits = (high ^ low).astype(f"uint{step.params['bit_width']}")
    return [bits] if step.eqn.primitive.multiple_results else bits


def _fold_in(step: Step, keys: Array, data: Array) -> Any:
    _require_threefry(step, keys)
    return step.bind(keys, data)


def _gamma(step: Step, keys: Array, alpha: Array) -> Any:
    """Each key is split into one for each of its items, in row-major order."""
    _require_threefry(step, keys)
    dims = type_of(step.eqn.outvars[0]).shape
    if not all(isinstance(size, int) for size in step.sizes[keys.ndim :]):
        _require_positions(step, step.shape[keys.ndim :])
    if moves.is_packed(step.sizes[keys.ndim :]):
        return step.bind(keys, step.scope.filled(alpha, 1))
    flat = (*dims[: keys.ndim], math.prod(dims[keys.ndim :]))
    items = moves.reshaped(step, step.scope.filled(alpha, 1), dims, flat)
    return moves.reshaped(step, step.bind(keys, items), flat, dims)


RULES = table(
    {
        "random_clone random_seed random_unwrap random_wrap threefry2x32": Step.bind,
        "random_bits random_split": _draw,
        "random_fold_in": _fold_in,
        "random_gamma": _gamma,
    }
)
