"""What Numba computes otherwise than NumPy. These functions are converted like the user's own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.stage.core import callees

callees.prelude(__name__)


def power_of_ints(base: Any, exponent: Any) -> Any:
    """A negative power is rounded towards zero."""
    if exponent >= 0:
        return base**exponent
    if base == 0:
        raise ZeroDivisionError("0 cannot be raised to a negative power")
    return base ** (exponent & 1) if base == 1 or base == -1 else base * 0


def gamma(x: Any) -> Any:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def log_gamma(x: Any) -> Any:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def mapped(convert: Any, items: Any) -> list[Any]:
    return [convert(item) for item in items]


def elementwise(function: Any, dtype: np.dtype[Any], *operands: Any) -> Any:
    arrays = np.broadcast_arrays(*operands)
    columns = [array.ravel() for array in arrays]
    result = np.empty(arrays[0].size, dtype)
    for i in range(result.size):
        result[i] = function(*[column[i] for column in columns])
    return result.reshape(arrays[0].shape) if arrays[0].ndim else result[0]
