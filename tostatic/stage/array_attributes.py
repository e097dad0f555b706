"""The attributes and methods of run-time arrays, numbers and other records."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import Failure
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.errors import Refusal, RunError
from tostatic.runtime import number_types
from tostatic.sizes import padded
from tostatic.stage import (
    arrays,
    bridges,
    calls,
    containers,
    foreign,
    iteration,
    jax_calls,
    libraries,
    numbers,
    numpy_calls,
    prelude,
    rows,
    sequences,
    subscripts,
    symbols,
    weak_types,
)
from tostatic.stage.arrays import NDArray
from tostatic.stage.state import now
from tostatic.stage.values import JAX_ARRAY, Ragged, Scalar, Stream, Text, boolean, is_jax, type_of

_FUNCTIONS = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}


def load(value: Any, name: str) -> Any:
    kind = type_of(value)
    if isinstance(value, subscripts.At):
        return types.MethodType(_at_method(name), value)
    if isinstance(value, sequences.Range) and name in ("start", "stop", "step"):
        return getattr(value, name)
    if not hasattr(JAX_ARRAY if is_jax(value) else kind, name):
        label = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
        now.flow.throw(AttributeError(f"{label!r} object has no attribute {name!r}"))
    if name.startswith("__") and id(getattr(operator, name, None)) in libraries.RULES:
        return types.MethodType(getattr(operator, name), value)
    if isinstance(value, (Text, Stream)) or (
        kind in PYTHON_DTYPES and callable(getattr(kind, name))
    ):
        return types.MethodType(getattr(kind, name), value)
    if kind in PYTHON_DTYPES:
        return _of_python_number(value, name)
    if isinstance(value, (NDArray, Scalar)) or is_jax(value):
        return _of_array(value, name)
    raise Refusal(
        f"`.{name}` of a {kind.__name__} that holds run-time values", "Make a list of it first."
    )


def _of_python_number(value: Scalar, name: str) -> Any:
    if value.kind is complex:
        return Scalar(getattr(value.data, name), float)
    if name in ("real", "numerator"):
        return numbers.as_index(value.data) if value.kind is bool else value
    return getattr(value.kind(1), name)


def _of_array(value: Any, name: str) -> Any:
    data = value.data if isinstance(value, (Scalar, Ragged)) else value
    shape = () if isinstance(value, Scalar) else arrays.shape_of(value)
    match name:
        case "shape" | "ndim":
            return shape if name == "shape" else len(shape)
        case "dtype" | "itemsize":
            return data.dtype if name == "dtype" else data.dtype.itemsize
        case "size" | "nbytes":
            return numbers.mul(arrays.size_of(shape), 1 if name == "size" else data.dtype.itemsize)
        case "item" | "tolist":
            if is_tracer(value):  # JAX's own take the value out of any derivative.
                value = jax.lax.stop_gradient(value)
            return types.MethodType(item if name == "item" else tolist, value)
        case "flat":
            return iteration.FlatIterator(subscripts.flattened(as_numpy(value)))
    if is_jax(value):
        if name in _FUNCTIONS:
            return foreign.call(getattr, (value, name), {})
        if name in ("nonzero", "repeat"):
            return types.MethodType(getattr(jnp, name), value)
        if name == "at":
            return subscripts.At(value)
        if name in ("sharding", "device") and (place := now.outside.place_of(value, name)):
            return place
        if name == "weak_type":
            return boolean(weak_types.flag_of(data))
        if name == "aval":
            return foreign.call(jax.typeof, (data,), {})
        if callable(getattr(JAX_ARRAY, name, None)) and name not in ("devices", "addressable_data"):
            return types.MethodType(_jax_method(name), value)
    elif name in _FUNCTIONS:
        return numpy_calls.call(_FUNCTIONS[name], (value,), {})
    elif isinstance(method := getattr(np.ndarray, name, None), types.MethodDescriptorType):
        return types.MethodType(method, value)
    elif callable(method := getattr(type_of(value), name)):
        return types.MethodType(getattr(float, name, method), value)
    raise Refusal(
        f"`.{name}` of an array, which describes its memory and not its values",
        "Look at it before the call, and pass what you need as an argument.",
    )


@functools.cache
def _at_method(name: str) -> Callable[..., Any]:
    return lambda at, *args, **kwargs: subscripts.jax_update(name, at, *args, **kwargs)


@functools.cache
def _jax_method(name: str) -> Callable[..., Any]:
    def native(array: Any, *args: Any, **kwargs: Any) -> Any:
        return array if name == "block_until_ready" else getattr(array, name)(*args, **kwargs)

    native.__name__ = name
    return lambda *args, **kwargs: jax_calls.call(native, args, kwargs)


def as_numpy(value: Any) -> NDArray:
    if isinstance(value, NDArray):
        return value
    return arrays.new_array(value.data if isinstance(value, Scalar) else arrays.unragged(value))


def only_element(value: Any, failure: Failure) -> Any:
    """The data of an array's one element, or else `failure`."""
    array = as_numpy(value)
    now.flow.check(numbers.compare("eq", arrays.size_of(array.shape), 1), failure)
    data = padded.parts(arrays.read(array))[0]
    return data.ravel()[0] if data.ndim else data


def _python_type(dtype: Any) -> type:
    return {"b": bool, "i": int, "u": int, "c": complex}.get(dtype.kind, float)


def _widened(data: Any) -> tuple[Any, type]:
    kind = _python_type(data.dtype)
    if data.dtype == np.uint64:
        fits = jnp.all(data < np.uint64(2**63))
        now.flow.check(fits, Failure(RunError, "a Python int does not fit in 64 bits"))
    return numbers.converted(data, PYTHON_DTYPES[kind]), kind


def item(value: Any, *index: Any) -> Any:
    if index:
        array = as_numpy(value)
        index = index[0] if isinstance(index[0], tuple) else index
        value = subscripts.get(subscripts.flattened(array) if len(index) == 1 else array, index)
        if not isinstance(value, Scalar):
            return value.item()
    failure = Failure(ValueError, "can only convert an array of size 1 to a Python scalar")
    data = only_element(value, failure)
    return numbers.as_index(data) if data.dtype.kind == "i" else numbers.scalar(*_widened(data))


def tolist(value: Any) -> Any:
    array = as_numpy(value)
    if not array.ndim:
        return item(array)
    contents = arrays.read(array)
    if isinstance(contents, np.ndarray):
        return bridges.Bridge().absorb(contents.tolist())
    if array.ndim == 1 and (not array.is_fixed or symbols.sample(array.shape)[0] > 16):
        data, kind = _widened(padded.filled(contents))
        return containers.new(
            list, rows.from_numbers((data,), array.shape[0], (number_types.of_kind(kind),))
        )
    return calls.call(prelude.collect, calls.call(map, tolist, array))
