"""What `np.ndarray` does for its subclasses, converted like the user's code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tostatic.stage.core import callees, exceptions

callees.prelude(__name__)


def first_taken(hooks: Sequence[Callable[..., object]], args: Any, /, **named: object) -> object:
    for hook in hooks:
        if (result := hook(*args, **named)) is not NotImplemented:
            return result
    raise TypeError("no implementation found for these types of array")


def items(array: Any, length: int) -> Iterator[object]:
    for position in range(length):
        yield array[position]


def new(
    shape: Any,
    dtype: DTypeLike = float,
    buffer: Any = None,
    offset: int = 0,
    strides: object = None,
    order: Any = None,
) -> np.ndarray:
    """`np.ndarray(...)`."""
    if buffer is None and strides is None:
        return np.empty(shape, dtype, order or "C")
    if strides is not None or not isinstance(buffer, np.ndarray) or offset % buffer.itemsize:
        exceptions.refuse("an array over this `buffer`", "Use `as_strided`, and then `view`.")
    memory = np.asarray(buffer)
    if not memory.flags.forc:
        raise ValueError("ndarray is not contiguous")
    flat = (memory if memory.flags.c_contiguous else memory.T).reshape(-1)
    flat = flat[offset // flat.itemsize :]
    flat = flat if flat.dtype == dtype else flat.view(dtype)
    count = math.prod(shape) if np.ndim(shape) else shape
    if count > len(flat):
        raise TypeError("buffer is too small for requested array")
    return flat[:count].reshape(shape, order=order or "C")
