"""The attributes that NumPy's arrays and scalars and JAX's arrays have in common."""

from __future__ import annotations

import types
from collections.abc import Sequence

import jax
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import calls, exceptions, operations
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Poison
from tostatic.stage.numbers import indices

Shape = Sequence["indices.Index"]
_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
BY_FUNCTIONS = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}


def common_attribute(value: object, name: str, shape: Shape, dtype: np.dtype) -> object:
    """UNBOUND if it is none of these."""
    match name:
        case "shape" | "ndim":
            return shape if name == "shape" else len(shape)
        case "dtype" | "itemsize":
            return dtype if name == "dtype" else dtype.itemsize
        case "size" | "nbytes":
            return indices.mul(indices.size_of(shape), 1 if name == "size" else dtype.itemsize)
        case "item" | "tolist":
            if is_tracer(value):  # JAX's own take the value out of any derivative.
                value = jax.lax.stop_gradient(value)
            return types.MethodType(getattr(np.ndarray, name), value)
        case "flat":
            return operations.get_attribute(calls.apply(np.array, value), name)
    return UNBOUND


def numpy_attribute(value: object, name: str, shape: Shape, dtype: np.dtype) -> object:
    if (found := common_attribute(value, name, shape, dtype)) is not UNBOUND:
        return found
    if name in BY_FUNCTIONS:
        return calls.apply(BY_FUNCTIONS[name], value)
    if isinstance(method := getattr(np.ndarray, name, None), _METHODS):
        return types.MethodType(method, value)
    if callable(method := getattr(type_of(value), name)):
        return types.MethodType(getattr(float, name, method), value)
    if name in ("data", "__array_interface__", "__array_struct__"):
        refusal = about_memory(name)
        return Poison(refusal.what, refusal.advice)
    return getattr(dtype.type(0) if type_of(value) is not np.ndarray else np.ndarray, name)


def set_on_sample(sample: object, name: str, value: object) -> None:
    """For an attribute that cannot be assigned or deleted: raise what the real value would."""
    change = (delattr, sample, name) if value is UNBOUND else (setattr, sample, name, None)
    exceptions.natively(*change)
    raise about_memory(name)


def about_memory(name: str) -> Refusal:
    return Refusal(
        f"`.{name}` of an array, which describes its memory and not its values",
        "Look at it before the call, and pass what you need as an argument.",
    )
