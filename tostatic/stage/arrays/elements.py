"""The elements of an array, as Python's numbers and truths."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import RunError
from tostatic.sizes import padded
from tostatic.stage.arrays import ndarrays, subscripts
from tostatic.stage.core import calls, exceptions, operations, protocol
from tostatic.stage.core.protocol import Seq, type_of
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Ragged, Scalar


def as_numpy(value: Any) -> ndarrays.NDArray:
    if isinstance(value, ndarrays.NDArray):
        return value
    return ndarrays.new_array(value.data if isinstance(value, Scalar) else ndarrays.unragged(value))


def only_element(value: Any, failure: Failure) -> Any:
    """The data of an array's one element, or else `failure`."""
    array = as_numpy(value)
    exceptions.check(indices.compare("eq", indices.size_of(array.shape), 1), failure)
    data = padded.parts(ndarrays.read(array))[0]
    return data.ravel()[0] if data.ndim else data


def _python_type(dtype: Any) -> type:
    return {"b": bool, "i": int, "u": int, "c": complex}.get(dtype.kind, float)


def widened(data: Any) -> tuple[Any, type]:
    kind = _python_type(data.dtype)
    if data.dtype == np.uint64:
        fits = jnp.all(data < np.uint64(2**63))
        exceptions.check(fits, Failure(RunError, "a Python int does not fit in 64 bits"))
    return indices.converted(data, PYTHON_DTYPES[kind]), kind


def item(value: Any, *index: Any) -> Any:
    if index:
        array = as_numpy(value)
        index = index[0] if isinstance(index[0], tuple) else index
        value = subscripts.get(subscripts.flattened(array) if len(index) == 1 else array, index)
        if not isinstance(value, Scalar):
            return value.item()
    failure = Failure(ValueError, "can only convert an array of size 1 to a Python scalar")
    data = only_element(value, failure)
    return indices.as_index(data) if data.dtype.kind == "i" else indices.scalar(*widened(data))


def truth(array: object) -> Any:
    ambiguous = "The truth value of an array with more or less than one element is ambiguous"
    data = only_element(array, Failure(ValueError, ambiguous))
    return data if data.dtype == bool else data != 0


def has(array: object, item: object) -> Any:
    return protocol.bool_of(
        calls.call(operations.get_attribute(calls.apply(operator.eq, array, item), "any"))
    )


def length(array: object) -> Index:
    if not (shape := ndarrays.shape_of(array)):
        exceptions.throw(TypeError("len() of unsized object"))
    return shape[0]


def rows_of(array: object) -> Seq:
    if not (shape := ndarrays.shape_of(array)):
        exceptions.throw(TypeError("iteration over a 0-d array"))
    return Seq(lambda: shape[0], functools.partial(operations.get_item, array))


def index(array: Any, read: Callable[[], Any]) -> Index:
    if isinstance(array, Ragged) or array.ndim or array.dtype.kind not in "iu":
        kind = type_of(array).__name__
        exceptions.throw(TypeError(f"{kind!r} object cannot be interpreted as an integer"))
    return indices.as_index(read())
