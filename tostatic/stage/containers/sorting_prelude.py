"""The positions of a list's keys in sorted order, with ties in their own order.

A reverse sort is that of the reversed list, reversed. Where Python's own leaves a NaN depends on
the details of its method, so one is an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.errors import RunError
from tostatic.stage.core import callees
from tostatic.stage.core.outside import expects_kernel

callees.prelude(__name__)
_SHORT = 96  # A kernel sorts so few by insertion in less time than it takes to call NumPy.
_NAN = "a NaN has no place in a sorted list"


def order_by_columns(columns: Sequence[np.ndarray], reverse: bool) -> np.ndarray:
    """For keys that are numbers, or tuples of those. The first column matters most."""
    step = -1 if reverse else 1
    order = np.arange(len(columns[0]))[::step]
    for keys in reversed(columns):
        if keys.dtype.kind == "f" and np.isnan(keys).any():
            raise RunError(_NAN)
        order = order[_stable_order(keys[order])]
    return order[::step]


def _stable_order(keys: np.ndarray) -> np.ndarray:
    if not expects_kernel() or len(keys) > _SHORT:
        return np.argsort(keys, kind="stable")
    order = np.zeros(len(keys), np.int64)
    for i in range(len(keys)):
        hole = i
        while hole > 0 and keys[i] < keys[order[hole - 1]]:
            order[hole] = order[hole - 1]
            hole -= 1
        order[hole] = i
    return order


def merged_order(keys: Sequence[Any], reverse: bool) -> np.ndarray:
    """For any that have `<`. Runs of `width` are merged from one half of `order` into the other."""
    count, step = len(keys), -1 if reverse else 1
    order = np.zeros(2 * count, np.int64)
    for i in range(count):
        _require_no_nan(keys[i], 2)
        order[count - 1 - i if reverse else i] = i
    source, width = 0, 1
    while width < count:
        target, left, middle, right, end = count - source, 0, 0, 0, 0
        for at in range(count):
            if at == end:
                left, middle, end = at, min(at + width, count), min(at + 2 * width, count)
                right = middle
            if left == middle or (
                right < end and keys[order[source + right]] < keys[order[source + left]]
            ):
                order[target + at], right = order[source + right], right + 1
            else:
                order[target + at], left = order[source + left], left + 1
        source, width = target, 2 * width
    return order[source : source + count][::step]


def _require_no_nan(key: object, depth: int) -> None:
    if isinstance(key, (float, np.floating)) and key != key:
        raise RunError(_NAN)
    if depth and isinstance(key, (tuple, list)):
        for part in key:
            _require_no_nan(part, depth - 1)
