"""A NumPy array is a buffer, which is a place, and the windows through which it sees that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base import dtypes
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.numpy import casts
from tostatic.numpy.operand import Operand
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.sizes import padded
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays import array_joins, array_recipes, elements, layouts, subscripts, windows
from tostatic.stage.arrays.windows import Box, Lens, Window
from tostatic.stage.core import aliases, choices, exceptions, heap, operations, outside, trace
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merged, Merging
from tostatic.stage.core.protocol import Seq
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Memory, Poison, Symbolic, Unknown, record
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import Traced, recording
from tostatic.stage.numbers import array_like, growth, indices, origins, signalling, symbols
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Ragged, Scalar

SMALL = 2**14  # Arrays of constants with at most this many items are computed while staging.
Strides = tuple[int, ...] | None


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    shape = dtypes.sample_shape(shape)
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def outermost_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def packed(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array with no gaps, whose axes lie in this order."""
    strides = c_strides([shape[axis] for axis in axes])
    return tuple(strides[axes.index(axis)] for axis in range(len(axes)))


class Buffer(Memory):
    """value: a NumPy array that never changes, a tracer, or a `Poison`.

    strides: in items, of the memory that NumPy would use, if we know. They decide whether a
    reshape is a view. order: if we do not, how it comes back (`layouts.py`). sizes: without the
    padding. origin: the outside array that this stands for. made_by: the call that gave it, if
    NumPy may have given a view. overlaps: whether some of its items share their memory.
    """

    def __init__(self, value: Any, shape: Sequence[int], dtype: Any, strides: Strides) -> None:
        self.value, self.shape, self.dtype, self.strides = value, tuple(shape), dtype, strides
        self.order: Any = None
        self.sizes: Sequence[Index] = self.shape
        self.made_by: Any = None
        self.overlaps = False

    def blank_for(self, others: Sequence[Buffer]) -> Buffer:
        agree = all(buffer.strides == self.strides for buffer in others)
        return Buffer(None, self.shape, self.dtype, self.strides if agree else None)

    def merge_layout(self, paths: Join, merged: Merged) -> None:
        wholes = [x.having(NDArray(x.value, (), False, True)) for x in merged.sources]
        array_joins.merge_memory(paths, merged, wholes)

    def outlined(self) -> tuple[object, Sequence[object]]:
        return (self.shape, self.dtype, self.strides), (self.order, self.made_by)

    def built(self, recipe: Recipe) -> Build:
        return array_recipes.of_buffer(recipe, self)

    def require_copyable(self) -> None:
        raise Refusal("a deep copy of a list of views", "Take a `.copy()` of each.")

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Buffer:
        return memo.setdefault(id(self), new_array(self.data).buffer)

    @property
    def data(self) -> Any:
        return choices.usable(heap.read(self, VALUE))


@record
class NDArray(Symbolic):
    """is_view: if not, the only window there can be is the one that hides the padding."""

    buffer: Buffer
    windows: tuple[Window, ...]
    is_view: bool
    writeable: bool
    static = ("is_view", "writeable")

    @property
    def python_type(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> tuple[Index, ...]:
        return self.windows[-1].sizes if self.windows else self.buffer.shape

    @property
    def capacity(self) -> tuple[int, ...]:
        return self.windows[-1].capacity if self.windows else self.buffer.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        lenses = [window for window in self.windows if isinstance(window, Lens)]
        return lenses[-1].dtype if lenses else self.buffer.dtype

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(size, Scalar) for size in self.shape)

    def through(self, window: Window, writeable: bool = True) -> NDArray:
        return NDArray(self.buffer, (*self.windows, window), True, self.writeable and writeable)

    def last_box(self) -> tuple[tuple[Window, ...], Box]:
        """The same windows, as some and then a box with no new axes."""
        last = self.windows[-1] if self.windows else None
        if isinstance(last, Box) and None not in last.order:
            return self.windows[:-1], last
        return self.windows, Box.whole(self.shape, self.capacity)

    def indexed(self, index: Sequence[Any]) -> NDArray:
        before, box = self.last_box()
        return NDArray(self.buffer, (*before, windows.narrowed(box, index)), True, self.writeable)

    def attribute(self, name: str) -> Any:
        if name == "flat":
            return subscripts.FlatIterator(subscripts.flattened(self))
        return array_like.numpy_attribute(self, name, shape_of(self), self.dtype)

    def set_attribute(self, name: str, value: object) -> None:
        if name not in ("real", "imag") or value is UNBOUND:
            return super().set_attribute(name, value)
        operations.set_item(self.get_attribute(name), ..., value)

    def get_item(self, key: object) -> Any:
        return subscripts.get(self, key)

    def set_item(self, key: object, item: object) -> None:
        if item is UNBOUND:
            exceptions.throw(ValueError("cannot delete array elements"))
        subscripts.put(self, key, item)

    def has_item(self, item: object) -> Any:
        return elements.has(self, item)

    def get_length(self) -> Index:
        return elements.length(self)

    def as_truth(self) -> Any:
        return elements.truth(self)

    def as_index(self) -> Index:
        return elements.index(self, lambda: read(self))

    def as_sequence(self) -> Seq:
        return elements.rows_of(self)

    def is_same_as(self, other: NDArray) -> trace.Flag:
        if self.is_view != other.is_view:
            return False
        same = aliases.same_object(self.buffer, other.buffer)
        if self.is_view and same is not False:
            raise aliases.identity_is_lost()
        outside.objects.identity_matters |= not self.is_view
        return choices.single(same)

    def assigned_to(self, name: str | None) -> None:
        if name and not self.is_view:
            notes.names.setdefault(id(self.buffer), name)
            trace.suggest_name(self.buffer.value, name)

    def in_debugger(self) -> object:
        if not self.windows and isinstance(data := heap.read(self.buffer, VALUE), np.ndarray):
            return data.copy()
        sizes = ", ".join("?" if isinstance(size, Scalar) else str(size) for size in self.shape)
        return Unknown(f"<run-time {self.dtype}[{sizes}]>")

    def merging(self, paths: Join) -> Merging:
        return array_joins.numpy_merging(self)

    def built(self, recipe: Recipe) -> Build:
        return array_recipes.of_array(recipe, self)

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> NDArray:
        return memo.setdefault(id(self), layouts.copy_of(self))

    def to_library(self, bridge: Bridge) -> Any:
        if bridge.terms.mode is Mode.KEEP or bridge.terms.keeps_numpy:
            return self
        if bridge.terms.keeps_padded and not self.is_fixed:
            bridge.seen.has_kept = True
            return self
        if isinstance(data := read(self), np.ndarray):
            data = data.copy()
            data.flags.writeable = False
            return bridge.stands_for(data, self)
        if bridge.terms.mode is Mode.CONSTANT:
            return super().to_library(bridge)
        bridge.seen.has_numpy = True
        if bridge.terms.mode is Mode.SAMPLE:
            return np.ones(self.shape, self.dtype)
        if not isinstance(data := read(self), Padded):
            return bridge.mark(origins.narrowed(data), self)
        bridge.seen.has_padding, sizes = True, origins.with_sizes_on_host(data).sizes
        return Padded(bridge.mark(origins.narrowed(data.data), self), sizes)

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        contents = read(self)
        return contents if isinstance(contents, np.ndarray) else Operand(contents, "array")


def shape_of(value: Any) -> tuple[Index, ...]:
    """The shape of a NumPy or JAX array, as the user's code sees it."""
    shape = value.sizes if isinstance(value, Ragged) else value.shape
    return tuple(map(symbols.as_number, shape))


def raw_sizes(sizes: Sequence[Index]) -> list[Any]:
    return [size.data if isinstance(size, Scalar) else size for size in sizes]


def staged_sizes(value: Padded) -> tuple[Index, ...]:
    growth.require_memory(math.prod(dtypes.sample_shape(value.data.shape)) * value.dtype.itemsize)
    capacities = [n for size, n in zip(value.sizes, value.data.shape) if isinstance(size, Traced)]
    symbols.require_none(capacities, "a result whose size depends on the data")
    return tuple(
        size if isinstance(size, int) else indices.bounded(Scalar(size, int), 0, capacity)
        for size, capacity in zip(value.sizes, value.data.shape)
    )


def with_sizes(data: Any, sizes: Sequence[Index]) -> Any:
    """An array, or a `Padded` one."""
    is_fixed = not any(isinstance(size, Scalar) for size in sizes)
    return data if is_fixed else Padded(jnp.asarray(data), tuple(raw_sizes(sizes)))


def ragged(value: Any) -> Any:
    """The staged form of a JAX array that may be padded."""
    return Ragged(value.data, staged_sizes(value)) if isinstance(value, Padded) else value


def unragged(value: Any) -> Any:
    return with_sizes(value.data, value.sizes) if isinstance(value, Ragged) else value


def new_array(value: Any, is_c_ordered: bool = True, writeable: bool = True) -> NDArray:
    """An array that owns `value`: a constant, a tracer or a `Padded`."""
    data = value.data if isinstance(value, Padded) else value
    strides = c_strides(data.shape) if is_c_ordered or data.ndim < 2 else None
    if isinstance(data, np.ndarray) and not data.flags.c_contiguous:
        strides = strides and packed(data.shape, outermost_first(data.strides))
    buffer = heap.born(Buffer(data, data.shape, data.dtype, strides))
    if data is value:
        return NDArray(buffer, (), False, writeable)
    buffer.sizes = staged_sizes(value)
    return NDArray(buffer, (Box.whole(buffer.sizes, data.shape),), False, writeable)


def seen_by_numpy(array: Any) -> NDArray:
    """NumPy's view of a JAX array, which is read-only."""
    return new_array(unragged(array), writeable=False)


def read(array: NDArray) -> Any:
    """The contents now: a constant, a tracer or a `Padded`."""
    data = array.buffer.data
    return with_sizes(windows.read(array.windows, data) if array.is_view else data, array.shape)


def to_operand(value: Any) -> Any:
    """What NumPy's tables take for an array or a number."""
    return value.as_operand(to_operand) if isinstance(value, (Scalar, NDArray)) else value


def from_operand(operand: Operand, is_c_ordered: bool = True) -> Any:
    data = operand.data
    if operand.kind == "array":
        return new_array(data, is_c_ordered and operand.is_c_ordered)
    is_python = operand.kind == "python"
    return indices.scalar(data, type(data.dtype.type(0).item()) if is_python else data.dtype.type)


def element(array: NDArray) -> Any:
    """The NumPy scalar in a 0-d array."""
    return indices.scalar(read(array), array.dtype.type)


def store(array: NDArray, value: Any, is_element: bool = False) -> None:
    """`array[...] = value`, where `value` is what NumPy's tables take."""
    require_writeable(array)
    with signalling.around_store(value, array.dtype, is_element):
        _store(array, value, is_element)


def _store(array: NDArray, value: Any, is_element: bool) -> None:
    data = array.buffer.data
    is_constant = isinstance(value, (np.ndarray, np.generic, *PYTHON_DTYPES))
    is_constant &= isinstance(data, np.ndarray) and data.size <= SMALL
    if is_constant and all(getattr(window, "is_constant", False) for window in array.windows):
        data = data.copy("K")
        exceptions.natively(
            windows.read(array.windows, data).__setitem__, () if is_element else ..., value
        )
        if not aliases.of_object(array.buffer):
            return heap.write(array.buffer, VALUE, data)
    is_sequence, value = isinstance(value, (list, tuple)), casts.cast_for_store(value, array.dtype)
    if is_sequence and value.ndim > array.ndim and not is_element:
        exceptions.throw(ValueError("setting an array element with a sequence."))
    if value.ndim or array.ndim:
        value = _fitted(value, array, is_element)
    replace(array, value)


def _fitted(value: Any, array: NDArray, is_element: bool) -> Any:
    if symbols.any_in((*array.capacity, *padded.parts(value)[1])):
        return jnp.broadcast_to(value, array.capacity)
    # NumPy words the errors, on arrays that take no memory.
    if is_element:
        shape = [size if isinstance(size, int) else 1 for size in padded.parts(value)[1]]
        source = np.broadcast_to(array.dtype.type(0), shape)
        exceptions.natively(np.empty((), array.dtype).__setitem__, (), source)
    elif array.is_fixed and not isinstance(value, Padded):
        exceptions.natively(
            np.empty(array.shape, "V0").__setitem__, ..., np.empty(value.shape, "V0")
        )
    return padded.fit(value, raw_sizes(array.shape), array.capacity)


def replace(array: NDArray, value: Any) -> None:
    """Store data that has the array's own dtype and capacity."""
    require_writeable(array)
    own, path = array.buffer, array.windows if array.is_view else ()

    def stored(buffer: Buffer) -> Any:
        if isinstance(old := heap.read(buffer, VALUE), Poison) and path:
            return old
        # The caller sees this buffer even if a check has failed, so it must then stay as it was.
        enabled = recording.builder.emit("sound")[0] if buffer.origin else True
        if buffer.shape != own.shape:
            return windows.write((), old, windows.resized(own.data, buffer.shape), enabled)
        return windows.write(
            path, old if path or not buffer.origin else buffer.data, value, enabled
        )

    heap.update(own, VALUE, stored)
    if isinstance(own.value, Traced):
        own.value.ssa.name = own.value.ssa.name or notes.names.get(id(own))


def require_writeable(array: NDArray) -> None:
    if not array.writeable:
        exceptions.throw(ValueError("assignment destination is read-only"))
    if array.buffer.overlaps:
        raise Refusal("a write to an array whose items share their memory", "Take a `.copy()`.")


def may_overlap(array: Any) -> bool:
    """Whether two items of a real array may lie in one place, as after `as_strided`."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride < reach and array.size:
            return True
        reach += stride * (size - 1)
    return False


@record
class MaybeView(Poison):
    """What a write leaves in arrays that NumPy may have made as views of one another."""

    is_for_view = True


def maybe_sharing(result: NDArray, sources: Sequence[NDArray], what: str) -> NDArray:
    """Note that NumPy may have made `result` as a view, so that a write spoils the other side."""
    poison = MaybeView(
        f"an array that may share memory with another through {what}, after a write to that one",
        "Take a `.copy()`, or do the writes first.",
    )
    aliases.entangle(result.buffer, [source.buffer for source in sources], poison)
    return result


def is_maybe_view(buffer: Buffer) -> bool:
    return isinstance(aliases.links.untracked.get(id(buffer)), MaybeView)


def require_fixed(array: Any, what: str) -> None:
    symbols.require_none(array.shape, what)
    if sizes := [size for size in array.shape if isinstance(size, Scalar)]:
        advice = "Use an array of a fixed size, with a mask."
        raise Refusal(f"{what} of an array whose size is known only at run time", advice, sizes[0])
