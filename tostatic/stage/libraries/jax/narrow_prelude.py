"""Rounding to bfloat16, written in NumPy so that it is converted like any code."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from tostatic.stage.core import callees

callees.prelude(__name__)
# Some versions of `ml_dtypes` go by way of float32.
_ROUNDS_ONCE = bool(np.array([1 + 2**-8 + 2**-40]).astype(jnp.bfloat16)[0] > 1)


def bfloat16_bits(array: np.ndarray) -> np.ndarray:
    """To the nearest, with ties to even."""
    wide = array.astype(np.float32)
    bits = wide.view(np.uint32)
    is_up = bits >> 16 & 1
    if _ROUNDS_ONCE and array.itemsize > 4:  # It may be a tie only as a float32.
        is_up = np.where(array == wide, is_up, abs(array) > abs(wide))
    rounded = (bits + is_up + 0x7FFF) >> 16
    return np.where(np.isnan(wide), bits >> 16 & 0x8000 | 0x7FC0, rounded).astype(np.uint16)
