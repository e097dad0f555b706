"""Linear algebra and Fourier transforms, of each matrix or signal in a batch."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.sizes.padded import Array, parts, same
from tostatic.sizes.step import Rule, Step, table


def _batched(*ranks: int) -> Rule:
    """ranks: how many axes at the end of each operand are not the batch's."""

    def rule(step: Step, *operands: Array) -> Any:
        own = (parts(x)[1][x.ndim - rank :] for x, rank in zip(operands, ranks))
        if not all(isinstance(size, int) for sizes in own for size in sizes):
            raise step.refusal("of a matrix of run-time size")
        return step.bind(*map(step.scope.filled, operands))

    return rule


def _beside_identity(step: Step, x: Array) -> jax.Array:
    """A square matrix as the first block of a diagonal, where it is factored as if alone."""
    data, sizes = parts(x)
    if (is_item := step.scope.mask(sizes, data.shape)) is None:
        return data
    if not same(*sizes[-2:]) and not all(isinstance(size, int) for size in sizes[-2:]):
        raise step.refusal("of a matrix of run-time size that is not square")
    identity = jnp.broadcast_to(
        jnp.eye(data.shape[-2], data.shape[-1], dtype=data.dtype), data.shape
    )
    return lax.select(is_item, data, identity)


def _factor(step: Step, x: Array, *others: Array) -> Any:
    return step.bind(_beside_identity(step, x), *map(step.scope.filled, others))


def _permutation(step: Step, pivots: Array) -> jax.Array:
    data, sizes = parts(pivots)
    if (is_item := step.scope.mask(sizes, data.shape)) is not None:
        data = lax.select(is_item, data, lax.broadcasted_iota(np.int32, data.shape, data.ndim - 1))
    return step.bind(data, permutation_size=step.shape[-1])


def _fft(step: Step, x: Array) -> jax.Array:
    lengths = step.params["fft_lengths"]
    if not all(isinstance(size, int) for size in (*lengths, *parts(x)[1][x.ndim - len(lengths) :])):
        raise step.refusal("along an axis of run-time size")
    return step.bind(step.scope.filled(x))  # Signals may be transformed in pairs.


RULES = table(
    {
        "cholesky lu triangular_solve": _factor,
        "eig eigh geqrf hessenberg qr schur svd tridiagonal": _batched(2),
        "geqp3 householder_product": _batched(2, 1),
        "ormqr": _batched(2, 1, 2),
        "tridiagonal_solve": _batched(1, 1, 1, 2),
        "lu_pivots_to_permutation": _permutation,
        "fft": _fft,
    }
)
