"""XLA's `sort`, by NumPy's routines, which on a CPU are up to fifty times as fast."""

from __future__ import annotations

import numpy as np


def sorted_together(*arrays: np.ndarray, dimension: int, num_keys: int) -> list[np.ndarray]:
    """New arrays in C order. The first `num_keys` decide."""
    if len(arrays) == 1:
        (array := arrays[0].copy()).sort(dimension)
        return [array]
    order = np.lexsort(arrays[:num_keys][::-1], dimension)
    return [np.ascontiguousarray(np.take_along_axis(x, order, dimension)) for x in arrays]
