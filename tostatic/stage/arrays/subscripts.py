"""Indexing of NumPy's and JAX's arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import casts, indexing
from tostatic.numpy.nests import operands
from tostatic.numpy.operand import Operand
from tostatic.runtime.storage import UNBOUND
from tostatic.sizes import padded
from tostatic.stage.arrays import layouts, ndarrays, views, windows
from tostatic.stage.core import anatomy, bridges, calls, choices, exceptions, operations
from tostatic.stage.core.protocol import type_of
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Cursor
from tostatic.stage.numbers import indices, mixed, signalling
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Ragged, Scalar, is_jax, is_number

_ALL = slice(None)
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


def _is_integer(entry: Any) -> bool:
    if isinstance(entry, ndarrays.NDArray) or (is_jax(entry) and not isinstance(entry, Ragged)):
        return not entry.ndim and entry.dtype.kind in "iu"
    kind = type_of(entry)
    return issubclass(kind, (int, np.integer)) and kind is not bool


def _entry(entry: Any) -> Any:
    """An int, a slice of ints, None, Ellipsis, or else an array as the tables take it."""
    entry = choices.single(mixed.as_index(entry))
    if isinstance(entry, slice):
        return operations.slice_of_indices(entry)
    if _is_integer(entry) or (anatomy.is_object(entry) and hasattr(type(entry), "__index__")):
        return operations.index(entry)
    if entry is None or entry is Ellipsis:
        return entry
    if issubclass(type_of(entry), (float, complex, np.inexact, str)):
        exceptions.throw(IndexError(_INVALID))
    entry = operations.as_operand(entry)
    is_simple = isinstance(entry, (Operand, np.ndarray))
    return entry if is_simple else indexing.as_index_array(entry)


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or isinstance(entry, (slice, int, Scalar))


def _width(entry: Any) -> int:
    """How many of the array's axes an entry takes."""
    if _is_basic(entry):
        return int(entry is not None and entry is not Ellipsis)
    data = entry.data if isinstance(entry, Operand) else entry
    return data.ndim if data.dtype == bool else 1


class Subscript:
    """entries: with the Ellipsis spelled out. whole: the same, with the Ellipsis kept."""

    def __init__(self, index: Any, ndim: int) -> None:
        index = choices.single_or_mixed(index)
        if type_of(index) is tuple:
            index = tuple(iteration.items_of(index))
        given = index if isinstance(index, tuple) else (index,)
        self.given, self.whole = given, list(map(_entry, given))
        dots = [i for i, entry in enumerate(self.whole) if entry is Ellipsis]
        if len(dots) > 1:
            exceptions.throw(IndexError("an index can only have a single ellipsis ('...')"))
        if (used := sum(map(_width, self.whole))) > ndim:
            problem = f"array is {ndim}-dimensional, but {used} were indexed"
            exceptions.throw(IndexError(f"too many indices for array: {problem}"))
        at = dots[0] if dots else len(self.whole)
        self.entries = [*self.whole[:at], *[_ALL] * (ndim - used), *self.whole[at + 1 :]]
        self.is_basic = all(map(_is_basic, self.entries))
        self.is_element = not dots and all(isinstance(x, (int, Scalar)) for x in self.entries)
        self.copies = any(isinstance(x, ndarrays.NDArray) or is_jax(x) for x in given)

    @property
    def slices(self) -> list[slice]:
        """For each axis, the slice to take before the rest of the index."""
        return [x if isinstance(x, slice) else _ALL for x in self.entries for _ in range(_width(x))]

    @property
    def outline(self) -> tuple[Any, ...]:
        """`rest`, with 0 for each int, and arrays that tell their order in memory."""

        def entry(given: Any, x: Any) -> Any:
            if _is_basic(x):
                return _ALL if isinstance(x, slice) else 0 if _width(x) else x
            given = choices.narrow(given)
            return given if isinstance(given, ndarrays.NDArray) else x

        return tuple(map(entry, self.given, self.whole))

    @property
    def rest(self) -> tuple[Any, ...]:
        return tuple(_ALL if isinstance(x, slice) else ndarrays.to_operand(x) for x in self.whole)


def _sliced(array: ndarrays.NDArray, index: Subscript) -> ndarrays.NDArray:
    return array if all(entry is _ALL for entry in index.slices) else array.indexed(index.slices)


def get(array: ndarrays.NDArray, key: Any) -> Any:
    index = Subscript(key, array.ndim)
    if index.is_basic:
        view = array.indexed(index.entries)
        if index.is_element:
            return ndarrays.element(view)
        if index.copies:
            return layouts.copy_of(view)
        return view
    part = _sliced(array, index)
    data, rest = ndarrays.read(part), index.rest
    if isinstance(data, np.ndarray) and _is_constant(rest):
        return bridges.absorbed(exceptions.natively(data.__getitem__, rest))
    data = indexing.take(on_device(data), rest, library="numpy")
    if not data.ndim:
        return ndarrays.from_operand(Operand(data, "scalar"))
    made = ndarrays.new_array(data, len(rest) == 1 and views.is_c_ordered(array))
    layouts.settle(made, operator.getitem, (part, index.outline), {})
    return made


def _is_constant(index: Sequence[Any]) -> bool:
    return all(_is_basic(entry) or isinstance(entry, np.ndarray) for entry in index)


def on_device(data: Any) -> Any:
    return jnp.asarray(data) if isinstance(data, np.ndarray) else data


def put(array: ndarrays.NDArray, key: Any, value: Any) -> None:
    ndarrays.require_writeable(array)
    index = Subscript(key, array.ndim)
    value = choices.single(operations.as_stored(value, array.dtype))
    if index.is_basic:
        view = array.indexed(index.entries)
        if not _is_same_view(view, value):
            ndarrays.store(view, operations.as_operand(value), index.is_element)
        return
    view, value = _sliced(array, index), operations.as_operand(value)
    with signalling.around_store(value, array.dtype):
        _scatter(view, index, value)


def _scatter(view: ndarrays.NDArray, index: Subscript, value: Any) -> None:
    data = ndarrays.read(view)
    if isinstance(data, np.ndarray) and _is_constant(index.rest) and not operands([value]):
        exceptions.natively((data := data.copy()).__setitem__, index.rest, value)
        return ndarrays.store(view, data)
    if isinstance(value, Operand) and value.kind == "scalar":  # Here NumPy casts it, unchecked.
        value = Operand(value.data, "array")
    value = casts.cast_for_store(value, view.dtype)
    data = indexing.put(on_device(data), index.rest, on_device(value), library="numpy")
    ndarrays.replace(view, padded.parts(data)[0])


def _is_same_view(view: ndarrays.NDArray, value: Any) -> bool:
    """`a[i:] += 1` ends by storing a view into itself."""
    if not isinstance(value, ndarrays.NDArray) or value.buffer is not view.buffer:
        return False
    if not len(view.windows) == len(value.windows) == 1:
        return False
    (a,), (b,) = view.windows, value.windows
    if not (isinstance(a, windows.Box) and isinstance(b, windows.Box) and a.order == b.order):
        return False
    pairs = [pair for x, y in zip(a.axes, b.axes) for pair in zip(x, y)]
    return all(x is y or indices.same(x, y) for x, y in pairs)


def flattened(array: ndarrays.NDArray) -> ndarrays.NDArray:
    """What `array.flat` indexes."""
    ndarrays.require_fixed(array, "`flat`")
    return views.in_shape(array, (int(np.prod(array.shape)),))


def put_flat(view: ndarrays.NDArray, key: Any, value: Any) -> None:
    """`array.flat[key] = value` repeats the values as needed, where other stores broadcast."""
    target, value = get(view, key), choices.single(value)
    if isinstance(target, ndarrays.NDArray) and not is_number(value):
        value = calls.apply(np.ravel, value)
        if not indices.same(indices.size_of(value.shape), 1):
            ndarrays.require_fixed(value, "a store through `flat`")
            if not value.shape[0]:
                return
            ndarrays.require_fixed(target, "a store through `flat`")
            value = calls.apply(np.resize, value, target.shape)
    put(view, key, value)


class FlatIterator(Cursor):
    """`array.flat`, which can also be indexed. view: the array, with one axis."""

    def __init__(self, view: ndarrays.NDArray) -> None:
        super().__init__(view.as_sequence())
        self.view = view

    def require_operand(self, operands: tuple[object, ...]) -> None:
        raise Refusal("an operator on `array.flat`", "Use `array.ravel()`.")

    def get_length(self) -> Index:
        return self.seq.length()

    def get_item(self, key: object) -> Any:
        part = get(self.view, key)
        return (
            ndarrays.new_array(ndarrays.read(part)) if isinstance(part, ndarrays.NDArray) else part
        )

    def set_item(self, key: object, item: object) -> None:
        super().set_item(key, item) if item is UNBOUND else put_flat(self.view, key, item)

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        return convert(ndarrays.new_array(ndarrays.read(self.view)))
