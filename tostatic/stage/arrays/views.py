"""The strides of views, and NumPy's functions that give a view or the very array they got."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tostatic.base import dtypes
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.runtime import steps
from tostatic.stage.arrays import memory, ndarrays
from tostatic.stage.arrays.memory import Strides
from tostatic.stage.arrays.windows import Box, Lens, narrowed
from tostatic.stage.core import calls, exceptions, flow, heap
from tostatic.stage.core.trace import Data
from tostatic.stage.numbers import indices, symbols

if TYPE_CHECKING:
    from tostatic.stage.arrays.ndarrays import NDArray

Function = Callable[..., Any]

# Each takes the function, the array and constants, and gives NotImplemented if NumPy would copy.
RULES: dict[object, Function] = {}


def strides_of(array: NDArray, supposed: Strides | None = None) -> Strides | None:
    """None if we cannot tell. supposed: the buffer's, if only their order matters."""
    strides, shape = supposed or array.buffer.strides, array.buffer.shape
    for window in array.windows:
        if strides is not None:
            strides, shape = window.strides(shape, strides, not supposed), window.capacity
    return strides


def is_c_ordered(array: NDArray) -> bool:
    """Whether NumPy surely gives C order to what it computes from this array."""
    strides = strides_of(array)
    jumps = [abs(stride) for stride, size in zip(strides or (), array.capacity) if size != 1]
    return array.ndim < 2 or (strides is not None and jumps == sorted(jumps, reverse=True))


def _flags(array: NDArray) -> Any:
    """NumPy's `flags` for it, or None if we cannot tell."""
    strides = strides_of(array) if array.is_fixed else None
    return None if strides is None else memory.dummy(array.shape, strides).flags


def is_not_contiguous(array: NDArray) -> bool:
    """Whether it is surely not C-contiguous."""
    return (flags := _flags(array)) is not None and not flags.c_contiguous


def iterates_in_c(array: Any, order: str) -> bool:
    """Whether `np.nditer` surely goes through this array in C order."""
    strides = strides_of(array)
    is_forward = strides is not None and all(stride >= 0 for stride in strides)
    return order == "C" or (order == "K" and is_forward and is_c_ordered(array))


def _serves(functions: str, methods: str = "") -> Callable[[Function], Function]:
    def enter(rule: Function) -> Function:
        RULES.update({getattr(np, name): rule for name in functions.split()})
        RULES.update({getattr(np.ndarray, name): rule for name in methods.split()})
        return rule

    return enter


@_serves(
    """transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip flipud fliplr
    rot90 atleast_1d atleast_2d atleast_3d split array_split hsplit vsplit dsplit unstack""",
    "transpose swapaxes squeeze",
)
def _rearrange(function: Function, array: NDArray, *args: object, **kwargs: object) -> object:
    """Let NumPy make the views of a dummy, and read off their strides what they see."""
    name = function.__name__
    if (name.startswith("atleast") and args) or 0 in array.capacity:
        return NotImplemented
    if "split" in name or name == "unstack":
        ndarrays.require_fixed(array, f"`{name}`")
    elif name == "squeeze" and not array.is_fixed:
        return _squeezed(array, *args, **kwargs)
    shape = dtypes.sample_shape(array.shape)
    dummy = memory.dummy(shape, memory.c_strides([2 * size + 1 for size in shape]))
    made = exceptions.natively(function, dummy, *args, **kwargs)
    if isinstance(made, (list, tuple)):
        views = [_decode(array, dummy, view) for view in made]
        return tuple(views) if isinstance(made, tuple) else heap.born(views)
    return _decode(array, dummy, made) if isinstance(made, np.ndarray) else NotImplemented


def _without_ones(array: NDArray, axis: int = 0) -> NDArray:
    """From this axis on. Each whose size is known only at run time takes a branch."""
    if axis == array.ndim:
        return array
    index = [0 if k == axis else slice(None) for k in range(array.ndim)]
    return flow.branch(
        indices.compare("eq", array.shape[axis], 1),
        lambda: _without_ones(array.indexed(index), axis),
        lambda: _without_ones(array, axis + 1),
    )


def _squeezed(array: NDArray, axis: object = None) -> NDArray:
    if axis is None:
        return _without_ones(array)
    axes = exceptions.natively(normalize_axis_tuple, axis, array.ndim)
    failure = Failure(ValueError, "cannot squeeze out an axis whose size is not one")
    for k in axes:
        exceptions.check(indices.compare("eq", array.shape[k], 1), failure)
    return array.indexed([0 if k in axes else slice(None) for k in range(array.ndim)])


def _decode(array: NDArray, dummy: np.ndarray, view: np.ndarray) -> NDArray:
    """The view of `array` that `view` is of `dummy`."""
    if view is dummy:
        return array
    if not view.size:
        return ndarrays.new_array(np.zeros(view.shape, array.dtype))
    offset, index = memory.offset(view, dummy), list[Any]()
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
    before, box = array.last_box()
    box = narrowed(box, index)
    axis_of = dict(zip(sorted(k for k in sources if k is not None), box.order))
    order = tuple(None if k is None else axis_of[k] for k in sources)
    box = Box(box.axes, order, box.capacities)
    return ndarrays.NDArray(array.buffer, (*before, box), True, array.writeable)


def _unreshaped(old: Data, new: Data) -> Data:
    return new.reshape(old.shape)


def in_shape(array: NDArray, shape: tuple[int, ...]) -> NDArray:
    if array.windows and getattr(array.windows[-1], "function", None) is np.reshape:
        array = dataclasses.replace(array, windows=array.windows[:-1])
    return array.through(Lens(np.reshape, (shape,), _unreshaped, shape, array.dtype))


@_serves("reshape ravel", "reshape ravel")
def _reshape(function: Function, array: NDArray, *args: object, **kwargs: object) -> object:
    is_ravel, strides = function.__name__ == "ravel", strides_of(array)
    order = next((x for x in args if type(x) is str), kwargs.get("order", "C"))
    if order not in ("C", "F") or kwargs.get("copy"):
        return NotImplemented
    if is_ravel and array.buffer.is_field:
        return calls.apply(np.ndarray.flatten, array, order)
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


def _in_c_order(array: NDArray, shape: tuple[int, ...], is_ravel: bool, copy: object) -> NDArray:
    is_view = memory.reshaped(memory.dummy(array.shape, strides_of(array)), shape) is not None
    if is_view and not (is_ravel and is_not_contiguous(array)):
        return in_shape(array, shape)
    if copy is False:
        exceptions.throw(ValueError("Unable to avoid creating a copy while reshaping."))
    return ndarrays.new_array(array.contents().ravel().reshape(shape))


@_serves("asarray asanyarray array ascontiguousarray astype", "astype conj conjugate")
def _itself(function: Function, array: NDArray, *args: object, **kwargs: object) -> object:
    """NumPy tells on a small array that is contiguous in the same way."""
    flags = _flags(array)
    small = np.zeros((2,) * array.ndim, array.dtype, "F" if flags and flags.fnc else "C")
    if array.ndim and not (flags and flags.forc):
        small = small[::-1]
    is_itself = exceptions.natively(function, small, *args, **kwargs) is small
    return array if is_itself else NotImplemented


@_serves("", "view")
def _view(function: Function, array: NDArray, *args: object, **kwargs: object) -> object:
    return NotImplemented if args or kwargs else array.indexed([slice(None)] * array.ndim)


_UNDO_PART = {
    "real": lambda old, new: jax.lax.complex(new, old.imag),
    "imag": lambda old, new: jax.lax.complex(old.real, new),
}


@_serves("real imag")
def _complex_part(function: Function, array: NDArray) -> object:
    name, is_complex = function.__name__, array.dtype.kind == "c"
    if name == "real" and not is_complex:
        return array
    if not array.is_fixed or (not is_complex and symbols.any_in(array.shape)):
        return NotImplemented
    if not is_complex:
        return ndarrays.new_array(np.zeros(array.capacity, array.dtype), writeable=False)
    dtype = np.zeros(0, array.dtype).real.dtype
    return array.through(Lens(function, (), _UNDO_PART[name], array.capacity, dtype))


def is_read_only(function: object, array: NDArray | None = None) -> bool:
    """Whether NumPy answers this call on `array` with a view that takes no writes."""
    if array is None or RULES.get(function) is not _seen_only:
        return False
    return function is not np.diag or array.ndim == 2


@_serves("diagonal diag broadcast_to", "diagonal")
def _seen_only(function: Function, array: NDArray, *args: object, **kwargs: object) -> object:
    if not array.is_fixed or symbols.any_in(array.shape) or not is_read_only(function, array):
        return NotImplemented
    if kwargs.get("writeable") or kwargs.get("subok"):
        raise Refusal(f"`{function.__name__}` with these options", "Leave them out.")
    shape = exceptions.natively(function, np.empty(array.shape, "V0"), *args, **kwargs).shape
    arguments = function, _frozen(args), _frozen(list(kwargs.items()))
    return array.through(Lens(steps.view_by, arguments, None, shape, array.dtype), writeable=False)


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value
