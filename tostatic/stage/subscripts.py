"""Indexing of NumPy's and JAX's arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy import casts, indexing
from tostatic.numpy.nests import operands
from tostatic.numpy.operand import Operand
from tostatic.sizes import padded
from tostatic.stage import (
    anatomy,
    arrays,
    bridges,
    foreign,
    iteration,
    layouts,
    mixed,
    mixed_sequences,
    numbers,
    numpy_calls,
    operators,
    origins,
    signalling,
    views,
    windows,
)
from tostatic.stage.arrays import NDArray
from tostatic.stage.state import now
from tostatic.stage.values import (
    LongTuple,
    Ragged,
    Record,
    Scalar,
    is_jax,
    is_number,
    record,
    type_of,
)

_ALL = slice(None)
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


def _is_integer(entry: Any) -> bool:
    if isinstance(entry, NDArray) or (is_jax(entry) and not isinstance(entry, Ragged)):
        return not entry.ndim and entry.dtype.kind in "iu"
    kind = type_of(entry)
    return issubclass(kind, (int, np.integer)) and kind is not bool


def _entry(entry: Any) -> Any:
    """An int, a slice of ints, None, Ellipsis, or else an array as the tables take it."""
    entry = now.flow.single(mixed.as_index(entry))
    if isinstance(entry, slice):
        return operators.slice_of_indices(entry)
    if _is_integer(entry) or (anatomy.is_object(entry) and hasattr(type(entry), "__index__")):
        return operators.index(entry)
    if entry is None or entry is Ellipsis:
        return entry
    if issubclass(type_of(entry), (float, complex, np.inexact, str)):
        now.flow.throw(IndexError(_INVALID))
    entry = numpy_calls.Arguments().export(entry)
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


class _Index:
    """entries: with the Ellipsis spelled out. whole: the same, with the Ellipsis kept."""

    def __init__(self, index: Any, ndim: int) -> None:
        index = now.flow.single_or_mixed(index)
        if isinstance(index, LongTuple):
            index = tuple(iteration.items_of(index))
        given = index if isinstance(index, tuple) else (index,)
        self.given, self.whole = given, list(map(_entry, given))
        dots = [i for i, entry in enumerate(self.whole) if entry is Ellipsis]
        if len(dots) > 1:
            now.flow.throw(IndexError("an index can only have a single ellipsis ('...')"))
        if (used := sum(map(_width, self.whole))) > ndim:
            problem = f"array is {ndim}-dimensional, but {used} were indexed"
            now.flow.throw(IndexError(f"too many indices for array: {problem}"))
        at = dots[0] if dots else len(self.whole)
        self.entries = [*self.whole[:at], *[_ALL] * (ndim - used), *self.whole[at + 1 :]]
        self.is_basic = all(map(_is_basic, self.entries))
        self.is_element = not dots and all(isinstance(x, (int, Scalar)) for x in self.entries)
        self.copies = any(isinstance(x, NDArray) or is_jax(x) for x in given)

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
            given = now.flow.narrow(given)
            return given if isinstance(given, NDArray) else x

        return tuple(map(entry, self.given, self.whole))

    @property
    def rest(self) -> tuple[Any, ...]:
        return tuple(_ALL if isinstance(x, slice) else arrays.to_operand(x) for x in self.whole)


def _sliced(array: NDArray, index: _Index) -> NDArray:
    return array if all(entry is _ALL for entry in index.slices) else array.indexed(index.slices)


def get(array: NDArray, key: Any) -> Any:
    index = _Index(key, array.ndim)
    if index.is_basic:
        view = array.indexed(index.entries)
        if index.is_element:
            return arrays.element(view)
        if index.copies:
            return layouts.copy_of(view)
        return view
    part = _sliced(array, index)
    data, rest = arrays.read(part), index.rest
    if isinstance(data, np.ndarray) and _is_constant(rest):
        return bridges.Bridge().absorb(now.flow.attempt(data.__getitem__, rest))
    data = indexing.take(_on_device(data), rest, library="numpy")
    if not data.ndim:
        return arrays.from_operand(Operand(data, "scalar"))
    made = arrays.new_array(data, len(rest) == 1 and views.is_c_ordered(array))
    layouts.settle(made, operator.getitem, (part, index.outline), {})
    return made


def _is_constant(index: Sequence[Any]) -> bool:
    return all(_is_basic(entry) or isinstance(entry, np.ndarray) for entry in index)


def _on_device(data: Any) -> Any:
    return jnp.asarray(data) if isinstance(data, np.ndarray) else data


def put(array: NDArray, key: Any, value: Any) -> None:
    arrays.require_writeable(array)
    index = _Index(key, array.ndim)
    value = now.flow.single(mixed_sequences.as_stored(value, array.dtype))
    if index.is_basic:
        view = array.indexed(index.entries)
        if not _is_same_view(view, value):
            arrays.store(view, numpy_calls.Arguments().export(value), index.is_element)
        return
    view, value = _sliced(array, index), numpy_calls.Arguments().export(value)
    with signalling.around_store(value, array.dtype):
        _scatter(view, index, value)


def _scatter(view: NDArray, index: _Index, value: Any) -> None:
    data = arrays.read(view)
    if isinstance(data, np.ndarray) and _is_constant(index.rest) and not operands([value]):
        now.flow.attempt((data := data.copy()).__setitem__, index.rest, value)
        return arrays.store(view, data)
    if isinstance(value, Operand) and value.kind == "scalar":  # Here NumPy casts it, unchecked.
        value = Operand(value.data, "array")
    value = casts.cast_for_store(value, view.dtype)
    data = indexing.put(_on_device(data), index.rest, _on_device(value), library="numpy")
    arrays.replace(view, padded.parts(data)[0])


def _is_same_view(view: NDArray, value: Any) -> bool:
    """`a[i:] += 1` ends by storing a view into itself."""
    if not isinstance(value, NDArray) or value.buffer is not view.buffer:
        return False
    if not len(view.windows) == len(value.windows) == 1:
        return False
    (a,), (b,) = view.windows, value.windows
    if not (isinstance(a, windows.Box) and isinstance(b, windows.Box) and a.order == b.order):
        return False
    pairs = [pair for x, y in zip(a.axes, b.axes) for pair in zip(x, y)]
    return all(x is y or numbers.same(x, y) for x, y in pairs)


def flattened(array: NDArray) -> NDArray:
    """What `array.flat` indexes."""
    arrays.require_fixed(array, "`flat`")
    return views.in_shape(array, (int(np.prod(array.shape)),))


def put_flat(view: NDArray, key: Any, value: Any) -> None:
    """`array.flat[key] = value` repeats the values as needed, where other stores broadcast."""
    target, value = get(view, key), now.flow.single(value)
    if isinstance(target, NDArray) and not is_number(value):
        value = numpy_calls.call(np.ravel, (value,), {})
        if not numbers.same(arrays.size_of(value.shape), 1):
            arrays.require_fixed(value, "a store through `flat`")
            if not value.shape[0]:
                return
            arrays.require_fixed(target, "a store through `flat`")
            value = numpy_calls.call(np.resize, (value, target.shape), {})
    put(view, key, value)


# JAX


def _needs_windows(array: Any, key: Any) -> bool:
    """Whether JAX itself could not do this, because a size is known only at run time."""

    def varies(entry: Any) -> bool:
        entry = now.flow.single(entry)
        if isinstance(entry, slice):
            ends = operators.slice_of_indices(entry)
            return any(isinstance(end, Scalar) for end in (ends.start, ends.stop, ends.step))
        if isinstance(entry, NDArray):
            return not entry.is_fixed or entry.dtype == bool
        return isinstance(entry, Ragged) or (is_tracer(entry) and entry.dtype == bool)

    key = now.flow.single(key)
    return isinstance(array, Ragged) or any(map(varies, key if isinstance(key, tuple) else [key]))


def _jax_window(array: Any, key: Any) -> tuple[Any, windows.Box, _Index]:
    data, sizes = (array.data, array.sizes) if isinstance(array, Ragged) else (array, array.shape)
    index = _Index(key, len(sizes))
    return data, windows.narrowed(windows.Box.whole(sizes, data.shape), index.slices), index


def _with_indices(key: Any) -> Any:
    key = now.flow.narrow(key)
    return tuple(map(mixed.as_index, key)) if type(key) is tuple else mixed.as_index(key)


def jax_get(array: Any, key: Any) -> Any:
    key = _with_indices(key)
    if not _needs_windows(array, key):
        return foreign.call(operator.getitem, (array, key), {})
    data, box, index = _jax_window(array, key)
    data = arrays.with_sizes(_on_device(box.read(data)), box.sizes)
    if not all(isinstance(entry, slice) for entry in index.entries):
        data = indexing.take(data, index.rest, library="jax")
    return _as_jax_gives(arrays.ragged(data), array, key)


def _as_jax_gives(result: Any, array: Any, key: Any, values: Sequence[Any] = ()) -> Any:
    """JAX reads masks and the ends of slices on the host."""
    entries = map(now.flow.narrow, key if isinstance(key, tuple) else [key])
    indices = [x for x in entries if is_jax(x) and arrays.unragged(x).dtype != bool]
    sources = [array, *indices, *map(now.flow.narrow, values)]
    return origins.as_weak_as(origins.made_from(result, sources), array)


@record
class At(Record):
    """`array.at`, and with a `key` in a tuple, `array.at[key]`."""

    array: Any
    key: tuple[Any, ...] = ()


def jax_update(name: str, at: At, *values: Any, **options: Any) -> Any:
    array, key = at.array, _with_indices(*at.key)
    is_ragged = any(isinstance(now.flow.single(value), Ragged) for value in values)
    if not is_ragged and not _needs_windows(array, key):
        return foreign.call(_update, (array, key, name, *values), options)
    if name == "apply":
        raise Refusal("`.at[...].apply` with a run-time size", "Use `.at[...].set`.")
    data, box, index = _jax_window(array, key)
    part = arrays.with_sizes(_on_device(box.read(data)), box.sizes)
    given, options = bridges.Bridge().export((values, tuple(options.items())))
    part = indexing.update_at(part, index.rest, name, *given, **dict(options))
    if name == "get":
        return _as_jax_gives(arrays.ragged(part), array, key)
    data = box.write(data, padded.parts(part)[0])
    result = Ragged(data, array.sizes) if isinstance(array, Ragged) else data
    return _as_jax_gives(result, array, key, values)


def _update(array: Any, key: Any, name: str, *values: Any, **options: Any) -> Any:
    return getattr(array.at[key], name)(*values, **options)
