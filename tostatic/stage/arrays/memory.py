"""Arithmetic on where an array's items lie in memory. Our strides count items, and not bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tostatic.base import dtypes

Strides = tuple[int, ...]


def c_strides(shape: Sequence[object]) -> Strides:
    sizes = dtypes.sample_shape(shape)
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def outermost_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def packed(shape: Sequence[int], axes: Sequence[int]) -> Strides:
    """The strides of an array with no gaps, whose axes lie in this order."""
    strides = c_strides([shape[axis] for axis in axes])
    return tuple(strides[axes.index(axis)] for axis in range(len(axes)))


def order_of(strides: Strides, shape: Sequence[int]) -> bytes:
    """The axes, outermost first. As bytes, so that a join keeps two orders apart."""
    moved = (axis for axis in outermost_first(strides) if shape[axis] != 1)
    return bytes(axis if size == 1 else next(moved) for axis, size in enumerate(shape))


def dummy(shape: Sequence[object], strides: Strides | None) -> np.ndarray:
    """An array with no memory behind it, which must never be read."""
    return as_strided(np.zeros(1, np.uint8), dtypes.sample_shape(shape), strides)


def reshaped(array: np.ndarray, shape: Sequence[int]) -> Strides | None:
    """The strides of a dummy in a new shape, or None if that takes a copy."""
    try:
        return np.reshape(array, shape, copy=False).strides
    except ValueError:
        return None


def offset(view: np.ndarray, base: np.ndarray) -> int:
    """How many bytes after the first item of `base` that of `view` lies."""
    return view.__array_interface__["data"][0] - base.__array_interface__["data"][0]


def may_overlap(array: np.ndarray) -> bool:
    """Whether two items of a real array may lie in one place, as after `as_strided`."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride < reach and array.size:
            return True
        reach += stride * (size - 1)
    return False
