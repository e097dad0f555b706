"""The order in memory that NumPy gives a new array, where that need not be C's."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tostatic.stage import arrays, symbols, views
from tostatic.stage.arrays import NDArray
from tostatic.stage.values import Scalar, is_number

# Besides ufuncs. Their results have the shape of their arguments, so small ones can stand in.
_ITEM_BY_ITEM = {
    getattr(owner, name)
    for owner, names in [
        (np, "array asarray asanyarray asfortranarray astype copy where clip round around"),
        (np, "nan_to_num empty_like zeros_like ones_like full_like sort cumsum cumprod"),
        (np.ndarray, "copy astype clip round conj conjugate cumsum cumprod"),
    ]
    for name in names.split()
}


def settle(made: NDArray, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Give a new array the strides that NumPy gives the result of the call on small stand-ins."""
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    if made.buffer.strides is not None or not (is_ufunc or function in _ITEM_BY_ITEM):
        return
    with contextlib.suppress(LookupError, TypeError, ValueError):
        named = {name: _small(value) for name, value in kwargs.items()}
        model = function(*map(_small, args), **named)
        if type(model) is np.ndarray and model.shape == _small_shape(made):
            made.buffer.strides = _packed(made.buffer.shape, outermost_first(model.strides))


def outermost_first(strides: tuple[int, ...]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def _packed(shape: tuple[int, ...], axes: list[int]) -> tuple[int, ...]:
    strides = arrays.c_strides([shape[axis] for axis in axes])
    return tuple(strides[axes.index(axis)] for axis in range(len(axes)))


def _small_shape(array: NDArray) -> tuple[int, ...]:
    return tuple(min(size, 2) for size in symbols.sample(array.capacity))


def _small(value: Any) -> Any:
    if isinstance(value, Scalar):
        return value.kind(1)
    if value is None or is_number(value) or isinstance(value, (str, type, np.dtype)):
        return value
    if not isinstance(value, NDArray) or (strides := views.strides_of(value)) is None:
        raise LookupError
    shape = _small_shape(value)
    steps = zip(_packed(shape, outermost_first(strides)), strides)
    items = np.ones(np.prod(shape, dtype=int), value.dtype)
    return as_strided(items, shape, [step * items.itemsize * bool(real) for step, real in steps])
