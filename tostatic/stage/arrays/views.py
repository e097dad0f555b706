"""NumPy's functions that give a view, or the very array that they were given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tostatic.base import dtypes
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.windows import Box, Lens
from tostatic.stage.core import exceptions, heap
from tostatic.stage.numbers import indices, symbols
from tostatic.stage.numbers.scalars import Scalar

if TYPE_CHECKING:
    from tostatic.stage.arrays.ndarrays import Strides

# Each takes the function, the array and constants, and gives NotImplemented if NumPy would copy.
RULES: dict[Any, Callable[..., Any]] = {}


def _serves(functions: str, methods: str = "") -> Callable[[Any], Any]:
    def enter(rule: Any) -> Any:
        RULES.update({getattr(np, name): rule for name in functions.split()})
        RULES.update({getattr(np.ndarray, name): rule for name in methods.split()})
        return rule

    return enter


def _dummy(shape: Sequence[int], strides: Sequence[int]) -> Any:
    """An array with no memory behind it, which must never be read."""
    return as_strided(np.zeros(1, np.uint8), dtypes.sample_shape(shape), strides)


def address(array: Any) -> int:
    return array.__array_interface__["data"][0]


@_serves(
    """transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip flipud fliplr
    rot90 atleast_1d atleast_2d atleast_3d split array_split hsplit vsplit dsplit unstack""",
    "transpose swapaxes squeeze",
)
def _rearrange(function: Any, array: ndarrays.NDArray, *args: Any, **kwargs: Any) -> Any:
    """Let NumPy make the views of a dummy, and read off their strides what they see."""
    if function.__name__.startswith("atleast") and args or 0 in array.capacity:
        return NotImplemented
    needs_sizes = function.__name__ == "squeeze" and not args and not kwargs
    if needs_sizes or "split" in function.__name__ or function.__name__ == "unstack":
        ndarrays.require_fixed(array, f"`{function.__name__}`")
    elif function.__name__ == "squeeze" and not array.is_fixed:
        return _squeezed(array, *args, **kwargs)
    shape = dtypes.sample_shape(array.shape)
    dummy = _dummy(shape, ndarrays.c_strides([2 * size + 1 for size in shape]))
    made = exceptions.natively(function, dummy, *args, **kwargs)
    if isinstance(made, (list, tuple)):
        views = type(made)(_decode(array, dummy, view) for view in made)
        return heap.born(views) if isinstance(views, list) else views
    return _decode(array, dummy, made) if isinstance(made, np.ndarray) else NotImplemented


def _squeezed(array: ndarrays.NDArray, axis: Any) -> ndarrays.NDArray:
    if axis is None:
        ndarrays.require_fixed(array, "`squeeze`")
    axes = exceptions.natively(normalize_axis_tuple, axis, array.ndim)
    failure = Failure(ValueError, "cannot squeeze out an axis whose size is not one")
    for k in axes:
        exceptions.check(indices.compare("eq", array.shape[k], 1), failure)
    return array.indexed([0 if k in axes else slice(None) for k in range(array.ndim)])


def _decode(array: ndarrays.NDArray, dummy: Any, view: Any) -> ndarrays.NDArray:
    if view is dummy:
        return array
    if not view.size:
        return ndarrays.new_array(np.zeros(view.shape, array.dtype))
    offset, index = address(view) - address(dummy), list[Any]()
    for stride in dummy.strides:
        start, offset = divmod(offset, stride)
        index.append(start)
    sources = []
    for size, stride in zip(view.shape, view.strides):
        axes = (k for k, unit in enumerate(dummy.strides) if unit <= abs(stride) and size > 1)
        sources.append(k := next(axes, None))
        if k is not None:
            step = stride // dummy.strides[k]
            stop = index[k] + step * size
            part = slice(index[k], stop if stop >= 0 else None, step)
            index[k] = slice(None, None, step) if size == dummy.shape[k] else part
    *before, box = array.indexed(index).windows
    assert isinstance(box, Box)
    axis_of = dict(zip(sorted(k for k in sources if k is not None), box.order))
    order = tuple(None if k is None else axis_of[k] for k in sources)
    return ndarrays.NDArray(
        array.buffer, (*before, Box(box.axes, order, box.capacities)), True, array.writeable
    )


def strides_of(array: ndarrays.NDArray, supposed: Strides = None) -> Strides:
    """In items. None if we cannot tell. supposed: the buffer's, if only their order matters."""
    strides, shape = supposed or array.buffer.strides, array.buffer.shape
    for window in array.windows:
        if strides is None:
            break
        if isinstance(window, Box):
            jumps = [1 if isinstance(x.step, Scalar) else x.step for x in window.axes]
            strides = tuple(0 if k is None else strides[k] * jumps[k] for k in window.order)
            if not supposed and any(isinstance(x.step, Scalar) for x in window.axes):
                return None
        elif window.function is np.reshape:
            view = _reshaped_dummy(shape, strides, window.sizes)
            strides = None if view is None else view.strides
        elif window.function is steps.view_by:
            strides = window.on_host(_dummy(shape, strides)).strides
        else:  # One part of a complex number.
            strides = tuple(2 * stride for stride in strides)
        shape = window.capacity
    return strides


def is_c_ordered(array: ndarrays.NDArray) -> bool:
    """Whether NumPy surely gives C order to what it computes from this array."""
    strides = strides_of(array)
    jumps = [abs(stride) for stride, size in zip(strides or (), array.capacity) if size != 1]
    return array.ndim < 2 or (strides is not None and jumps == sorted(jumps, reverse=True))


def has_gaps(array: ndarrays.NDArray) -> bool:
    """Whether it is surely not C-contiguous."""
    strides = strides_of(array) if array.is_fixed else None
    return strides is not None and not _dummy(array.shape, strides).flags.c_contiguous


def iterates_in_c(array: Any, order: str) -> bool:
    """Whether `np.nditer` surely goes through this array in C order."""
    strides = strides_of(array)
    is_forward = strides is not None and all(stride >= 0 for stride in strides)
    return order == "C" or (order == "K" and is_forward and is_c_ordered(array))


def _reshaped_dummy(shape: Any, strides: Any, new_shape: Any) -> Any:
    try:
        return np.reshape(_dummy(shape, strides), new_shape, copy=False)
    except ValueError:
        return None


def _unreshaped(old: Any, new: Any) -> Any:
    return new.reshape(old.shape)


def in_shape(array: ndarrays.NDArray, shape: tuple[int, ...]) -> ndarrays.NDArray:
    return array.through(Lens(np.reshape, (shape,), _unreshaped, shape, array.dtype))


@_serves("reshape ravel", "reshape ravel")
def _reshape(function: Any, array: ndarrays.NDArray, *args: Any, **kwargs: Any) -> Any:
    is_ravel, strides = function.__name__ == "ravel", strides_of(array)
    order = next((x for x in args if type(x) is str), kwargs.get("order", "C"))
    if order not in ("C", "F") or kwargs.get("copy"):
        return NotImplemented
    if is_ravel and strides == (1,):
        return array.indexed([slice(None)])
    if not array.is_fixed or strides is None:
        return NotImplemented
    shape = exceptions.natively(function, np.empty(array.shape, "V0"), *args, **kwargs).shape
    if order == "C":
        return _in_c_order(array, shape, is_ravel, kwargs.get("copy"))
    if 0 in shape:
        return NotImplemented
    turned = _in_c_order(_rearrange(np.transpose, array), shape[::-1], is_ravel, kwargs.get("copy"))
    return _rearrange(np.transpose, turned)


def _in_c_order(
    array: ndarrays.NDArray, shape: tuple[int, ...], is_ravel: bool, copy: Any
) -> ndarrays.NDArray:
    is_view = _reshaped_dummy(array.shape, strides_of(array), shape) is not None
    if is_view and not (is_ravel and has_gaps(array)):
        return in_shape(array, shape)
    if copy is False:
        exceptions.throw(ValueError("Unable to avoid creating a copy while reshaping."))
    return ndarrays.new_array(ndarrays.read(array).ravel().reshape(shape))


@_serves("asarray asanyarray array ascontiguousarray astype", "astype conj conjugate")
def _itself(function: Any, array: ndarrays.NDArray, *args: Any, **kwargs: Any) -> Any:
    strides = strides_of(array)
    flags = None
    if strides is not None and array.is_fixed:
        flags = _dummy(array.capacity, strides).flags
    small = np.zeros((2,) * array.ndim, array.dtype, "F" if flags and flags.fnc else "C")
    if array.ndim and not (flags and flags.forc):
        small = small[::-1]
    return (
        array if exceptions.natively(function, small, *args, **kwargs) is small else NotImplemented
    )


@_serves("", "view")
def _view(function: Any, array: ndarrays.NDArray, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs:
        return NotImplemented
    return array.indexed([slice(None)] * array.ndim)


_UNDO_PART = {
    "real": lambda old, new: jax.lax.complex(new, old.imag),
    "imag": lambda old, new: jax.lax.complex(old.real, new),
}


@_serves("real imag")
def _complex_part(function: Any, array: ndarrays.NDArray) -> Any:
    name = function.__name__
    if array.dtype.kind != "c" and name == "imag":
        is_fixed = array.is_fixed and not symbols.any_in(array.shape)
        zeros = np.zeros(array.capacity, array.dtype) if is_fixed else None
        return NotImplemented if zeros is None else ndarrays.new_array(zeros, writeable=False)
    if array.dtype.kind != "c" or not array.is_fixed:
        return array if array.dtype.kind != "c" else NotImplemented
    dtype = np.zeros(0, array.dtype).real.dtype
    return array.through(Lens(function, (), _UNDO_PART[name], array.shape, dtype))


def is_read_only(function: Any, array: ndarrays.NDArray | None = None) -> bool:
    """Whether NumPy answers this call on `array` with a view that takes no writes."""
    if array is None or RULES.get(function) is not _seen_only:
        return False
    return function is not np.diag or array.ndim == 2


@_serves("diagonal diag broadcast_to", "diagonal")
def _seen_only(function: Any, array: ndarrays.NDArray, *args: Any, **kwargs: Any) -> Any:
    if not array.is_fixed or symbols.any_in(array.shape) or not is_read_only(function, array):
        return NotImplemented
    if kwargs.get("writeable") or kwargs.get("subok"):
        raise Refusal(f"`{function.__name__}` with these options", "Leave them out.")
    shape = exceptions.natively(function, np.empty(array.shape, "V0"), *args, **kwargs).shape
    arguments = function, _frozen(args), _frozen(list(kwargs.items()))
    return array.through(Lens(steps.view_by, arguments, None, shape, array.dtype), writeable=False)


RULES[sliding_window_view] = _seen_only


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value
