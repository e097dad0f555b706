"""Indexing of NumPy's arrays, and the parsing of an index for either library."""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy import casts, indexing
from tostatic.numpy.nests import operands
from tostatic.numpy.operand import Operand
from tostatic.runtime.storage import UNBOUND
from tostatic.sizes import padded
from tostatic.stage.arrays import array_kind, layouts, ndarrays, views
from tostatic.stage.core import anatomy, bridges, calls, choices, exceptions, operations
from tostatic.stage.core.protocol import type_of
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, mixed, signalling
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import data_of, is_number

_ALL = slice(None)
_CONSTANT = (int, slice, types.NoneType, types.EllipsisType, np.ndarray)
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class _Entry(NamedTuple):
    """One entry of an index, in each form that is needed. As it stands, it is `:`."""

    basic: Index | slice | None = _ALL  # For a window, unless it is an array.
    rest: object = _ALL  # For the tables, once the slices have been taken.
    outline: object = _ALL  # For `layouts`: an int is 0, and an array tells its order in memory.
    width: int = 1  # How many axes it takes.
    is_array: bool = False


def _entry(given: object) -> _Entry:
    entry = choices.single(mixed.as_index(given))
    if isinstance(entry, slice):
        return _Entry(operations.slice_of_indices(entry))
    if entry is None or entry is Ellipsis:
        return _Entry(None, entry, entry, width=0)
    if _is_integer(entry):
        position = operations.index(entry)
        return _Entry(position, data_of(position), outline=0)
    if issubclass(type_of(entry), (float, complex, np.inexact, str)):
        exceptions.throw(IndexError(_INVALID))
    data = indexing.as_index_array(operations.as_operand(entry))
    outline = data if array_kind.array_of(entry) is None else entry
    return _Entry(None, data, outline, data.ndim if data.dtype == bool else 1, is_array=True)


def _is_integer(entry: object) -> bool:
    if (array := array_kind.array_of(entry)) is not None:
        return array.is_integer_scalar
    if issubclass(kind := type_of(entry), (int, np.integer)):
        return kind is not bool
    return anatomy.is_object(entry) and hasattr(kind, "__index__")


class Subscript:
    """An index for an array with `ndim` axes.

    basic: what a window takes for it, if it has no array. slices: otherwise, the one to take along
    each axis before the `rest`. copies: whether NumPy gives a copy, even for a 0-d array.
    """

    def __init__(self, index: object, ndim: int) -> None:
        if type_of(index := choices.single_or_mixed(index)) is tuple:
            index = tuple(iteration.items_of(index))
        given = entries_of(index)
        entries = list(map(_entry, given))
        dots = [i for i, entry in enumerate(entries) if entry.rest is Ellipsis]
        if len(dots) > 1:
            exceptions.throw(IndexError("an index can only have a single ellipsis ('...')"))
        if (used := sum(entry.width for entry in entries)) > ndim:
            problem = f"array is {ndim}-dimensional, but {used} were indexed"
            exceptions.throw(IndexError(f"too many indices for array: {problem}"))
        at = dots[0] if dots else len(entries)
        full = [*entries[:at], *[_Entry()] * (ndim - used), *entries[at + 1 :]]
        self.basic = [x.basic for x in full]
        self.slices = [x.basic if x.rest is _ALL else _ALL for x in full for _ in range(x.width)]
        self.rest = tuple(x.rest for x in entries)
        self.outline = tuple(x.outline for x in entries)
        self.is_basic = not any(x.is_array for x in entries)
        self.is_slices = all(x.rest is _ALL for x in full)
        self.is_element = not dots and all(x.width and x.rest is not _ALL for x in full)
        self.copies = any(array_kind.array_of(x) is not None for x in given)

    def is_constant_on(self, data: object) -> bool:
        """Whether NumPy itself can apply the rest to this data."""
        return all(isinstance(x, _CONSTANT) for x in (data, *self.rest))

    @property
    def takes_all(self) -> bool:
        """Whether its slices leave the whole array to the rest."""
        return all(x is _ALL for x in self.slices)

    def sliced(self, array: ndarrays.NDArray) -> ndarrays.NDArray:
        return array if self.takes_all else array.indexed(self.slices)


def entries_of(index: object) -> tuple[object, ...]:
    return index if isinstance(index, tuple) else (index,)


def on_device(data: object) -> Any:
    return jnp.asarray(data) if isinstance(data, np.ndarray) else data


def get(array: ndarrays.NDArray, key: object) -> Any:
    index = Subscript(key, array.ndim)
    if index.is_basic:
        view = array.indexed(index.basic)
        if index.is_element:
            return ndarrays.element(view)
        return layouts.copy_of(view) if index.copies else view
    data = (part := index.sliced(array)).contents()
    if index.is_constant_on(data):
        return bridges.absorbed(exceptions.natively(data.__getitem__, index.rest))
    data = indexing.take(on_device(data), index.rest, library="numpy")
    if not data.ndim:
        return indices.scalar(data, data.dtype.type)
    made = ndarrays.new_array(data, len(index.rest) == 1 and views.is_c_ordered(array))
    layouts.give_order(made, operator.getitem, (part, index.outline), {})
    return made


def put(array: ndarrays.NDArray, key: object, value: object) -> None:
    ndarrays.require_writeable(array)
    index = Subscript(key, array.ndim)
    value = choices.single(operations.as_stored(value, array.dtype))
    if not index.is_basic:
        view, value = index.sliced(array), operations.as_operand(value)
        with signalling.around_store(value, array.dtype):
            _scatter(view, index, value)
    elif not _is_same_view(view := array.indexed(index.basic), value):
        ndarrays.store(view, operations.as_operand(value), index.is_element)


def _scatter(view: ndarrays.NDArray, index: Subscript, value: object) -> None:
    data = view.contents()
    if index.is_constant_on(data) and not operands([value]):
        exceptions.natively((data := data.copy()).__setitem__, index.rest, value)
        return ndarrays.store(view, data)
    if isinstance(value, Operand) and value.kind == "scalar":  # Here NumPy casts it, unchecked.
        value = Operand(value.data, "array")
    value = casts.cast_for_store(value, view.dtype)
    data = indexing.put(on_device(data), index.rest, on_device(value), library="numpy")
    ndarrays.replace(view, padded.parts(data)[0], is_partial=True)


def _is_same_view(view: ndarrays.NDArray, value: object) -> bool:
    """`a[i:] += 1` ends by storing a view into itself."""
    if not isinstance(value, ndarrays.NDArray) or value.buffer is not view.buffer:
        return False
    ours, theirs = view.windows, value.windows
    return len(ours) == len(theirs) == 1 and ours[0].surely_equals(theirs[0])


def flattened(array: ndarrays.NDArray) -> ndarrays.NDArray:
    """What `array.flat` indexes."""
    if not array.is_fixed:  # A write to either is refused if the other is used afterwards.
        return calls.apply(np.ravel, array)
    return views.in_shape(array, (math.prod(array.capacity),))


class FlatIterator(iteration.Cursor):
    """`array.flat`, which can also be indexed. Its source is the array, with one axis."""

    @property
    def view(self) -> ndarrays.NDArray:
        return self.field("source")

    def require_operand(self, operands: tuple[object, ...]) -> None:
        raise Refusal("an operator on `array.flat`", "Use `array.ravel()`.")

    def get_length(self) -> Index:
        return self.view.get_length()

    def get_item(self, key: object) -> object:
        part = get(self.view, key)
        return part if array_kind.array_of(part) is None else ndarrays.new_array(part.contents())

    def set_item(self, key: object, item: Any) -> None:
        """It repeats the values as needed, where other stores broadcast."""
        if item is UNBOUND:
            return super().set_item(key, item)
        target, item = get(self.view, key), choices.single(item)
        if array_kind.array_of(target) is not None and not is_number(item):
            item, what = calls.apply(np.ravel, item), "a store through `flat`"
            if not indices.same(indices.size_of(item.shape), 1):
                if ndarrays.require_fixed(item, what) == (0,):
                    return
                item = calls.apply(np.resize, item, ndarrays.require_fixed(target, what))
        put(self.view, key, item)

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return convert(ndarrays.new_array(self.view.contents()))
