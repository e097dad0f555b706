"""The flag by which the host stops a running loop.

It is an input of the program that XLA reads where it lies, so a write to it shows at once.
"""

from __future__ import annotations

import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

_COPIES = 64
_ALIGNMENT = 64


def shareable(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A new array that JAX takes on a CPU without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def new_flag() -> np.ndarray:
    """Each element holds the number of interrupts so far."""
    flag = shareable((_COPIES,), np.int32)
    flag[:] = 0
    return flag


def count(flag: Array, trip: Array) -> Array:
    """XLA and LLVM take inputs for constant, and would read the same element only once."""
    position = (trip & (_COPIES - 1)).astype(np.uint64)
    return lax.dynamic_slice(flag, [position], [1], allow_negative_indices=False).reshape(())
