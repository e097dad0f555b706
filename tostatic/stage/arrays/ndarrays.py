"""A NumPy array is a buffer, which is a place, and the windows through which it sees that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base import dtypes
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.errors import Refusal
from tostatic.ir.program import Var
from tostatic.numpy import casts, nests
from tostatic.numpy.operand import Operand
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.sizes import padded
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays import (
    array_joins,
    array_kind,
    array_recipes,
    layouts,
    subscripts,
    windows,
)
from tostatic.stage.arrays.memory import Strides, c_strides, outermost_first, packed
from tostatic.stage.arrays.windows import Box, Window
from tostatic.stage.core import aliases, choices, exceptions, heap, operations, outside, trace
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merged, Merging
from tostatic.stage.core.moving import Address
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Memory, Poison, Symbolic, Unknown, origin_of, record
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import Data, recording
from tostatic.stage.numbers import array_like, growth, indices, jax_origins, signalling, symbols
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Ragged, Scalar, data_of, padded_of

SMALL = 2**14  # Arrays of constants with at most this many items are computed while staging.
# By name, the attributes that a later folder answers for.
GETTERS: dict[str, Callable[[NDArray], object]] = {}
SETTERS: dict[str, Callable[[NDArray, object], None]] = {}


class Buffer(Memory):
    """The memory of an array and of its views.

    value: a NumPy array that never changes, a tracer, or a `Poison`. sizes: without the padding.
    strides: those that NumPy would use, if we know. They decide whether a reshape is a view.
    order: if we do not, how it comes back (`layouts.py`). overlaps: some items share their memory.
    made_by: the call that gave it, if NumPy may have given a view (`maybe_views.py`).
    is_field: in NumPy it has gaps, for the other fields of its records.
    input: if it is from outside, the Program's input for it.
    """

    def __init__(
        self, value: object, shape: Sequence[int], dtype: np.dtype, strides: Strides | None
    ) -> None:
        self.value, self.shape, self.dtype, self.strides = value, tuple(shape), dtype, strides
        self.order: object = None
        self.sizes: Sequence[Index] = self.shape
        self.made_by: object = None
        self.overlaps = self.is_field = False
        self.input: Var | None = None

    @property
    def data(self) -> Any:
        return choices.usable(heap.read(self, VALUE))

    @property
    def is_constant(self) -> bool:
        return isinstance(self.value, np.ndarray) and not heap.address_of(self)

    def blank_for(self, others: Sequence[Buffer]) -> Buffer:
        agree = all(buffer.strides == self.strides for buffer in others)
        blank = Buffer(None, self.shape, self.dtype, self.strides if agree else None)
        blank.is_field = any(buffer.is_field for buffer in others)
        return blank

    def merge_layout(self, paths: Join, merged: Merged) -> None:
        wholes = [x.having(NDArray(x.value, (), False, True)) for x in merged.sources]
        array_joins.merge_memory(paths, merged, wholes)

    def merge_order(self, paths: Join, sources: Sequence[Arrival]) -> None:
        wholes = [x.having(NDArray(x.value, (), False, True)) for x in sources]
        array_joins.merge_order(paths, self, wholes)

    def outlined(self) -> tuple[object, Sequence[object]]:
        return (self.shape, self.dtype, self.strides), (self.order, self.made_by)

    def built(self, recipe: Recipe) -> Build:
        return array_recipes.of_buffer(recipe, self)

    def require_copyable(self) -> None:
        raise Refusal("a deep copy of a list of views", "Take a `.copy()` of each.")

    def copied(self, copy_part: Callable[[object], object], memo: dict[int, Any]) -> Buffer:
        return memo.setdefault(id(self), new_array(self.data).buffer)


@record
class NDArray(Symbolic, array_kind.ArrayKind):
    """A NumPy array. Unless it is a view, its only window is one that hides any padding."""

    buffer: Buffer
    windows: tuple[Window, ...]
    is_view: bool
    writeable: bool
    static = ("is_view", "writeable")
    python_type = np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "made_at", heap.moment())

    @property
    def identity(self) -> object:
        return self if self.is_view else self.buffer

    @property
    def shape(self) -> tuple[Index, ...]:
        return self.windows[-1].sizes if self.windows else self.buffer.shape

    @property
    def capacity(self) -> tuple[int, ...]:
        return self.windows[-1].capacity if self.windows else self.buffer.shape

    @property
    def dtype(self) -> np.dtype:
        kinds = [x.dtype for x in self.windows if x.dtype is not None]
        return kinds[-1] if kinds else self.buffer.dtype

    def contents(self) -> Any:
        latest = choices.narrow(self)  # A use that has not asked for that would be wrong.
        if not isinstance(latest, NDArray) or (
            latest.is_view and latest.windows is not self.windows
        ):
            raise Refusal("this use of an array after a change to its shape", "Use `reshape`.")
        return with_sizes(self.seen_in(self.buffer.data), self.shape)

    def seen_in(self, data: Data) -> Any:
        """Its part of a buffer's data, with any padding."""
        return windows.read(self.windows, data) if self.is_view else data

    def through(self, window: Window, writeable: bool = True) -> NDArray:
        return NDArray(self.buffer, (*self.windows, window), True, self.writeable and writeable)

    def last_box(self) -> tuple[tuple[Window, ...], Box]:
        """The same windows, as some and then a box with no new axes."""
        if self.windows and isinstance(last := self.windows[-1], Box) and None not in last.order:
            return self.windows[:-1], last
        return self.windows, Box.whole(self.shape, self.capacity)

    def indexed(self, index: Sequence[Index | slice | None]) -> NDArray:
        before, box = self.last_box()
        return NDArray(self.buffer, (*before, windows.narrowed(box, index)), True, self.writeable)

    def attribute(self, name: str) -> object:
        if name == "flat":
            return subscripts.FlatIterator(subscripts.flattened(self))
        if name in GETTERS:
            return GETTERS[name](self)
        return array_like.numpy_attribute(self, name, shape_of(self), self.dtype)

    def set_attribute(self, name: str, value: object) -> None:
        if value is UNBOUND or name not in ("real", "imag", "dtype", "strides", *SETTERS):
            return array_like.set_on_sample(np.zeros(1, self.dtype), name, value)
        if name in SETTERS:
            return SETTERS[name](self, value)
        if name not in ("real", "imag"):
            return super().set_attribute(name, value)
        if name == "imag" and self.dtype.kind != "c":
            exceptions.throw(TypeError("array does not have imaginary part to set"))
        operations.set_item(self.get_attribute(name), ..., value)

    def get_item(self, key: object) -> object:
        return subscripts.get(self, key)

    def set_item(self, key: object, item: object) -> None:
        if item is UNBOUND:
            exceptions.throw(ValueError("cannot delete array elements"))
        subscripts.put(self, key, item)

    def is_same_as(self, other: object) -> trace.Flag:
        if not isinstance(other, NDArray):
            return False
        if choices.are_one(self.identity, other.identity):
            return True
        if self.is_view != other.is_view:
            return False
        same = aliases.are_one(self.buffer, other.buffer)
        if self.is_view and same is not False:
            raise aliases.identity_is_lost()
        outside.objects.identity_matters |= not self.is_view
        return choices.single(same)

    def assigned_to(self, name: str | None) -> None:
        if name and not self.is_view:
            notes.names.setdefault(id(self.buffer), name)
            trace.suggest_name(self.buffer.value, name)

    def in_debugger(self) -> object:
        if not self.windows and self.buffer.is_constant:
            return self.buffer.data.copy()
        sizes = ", ".join(str(indices.fixed_or(size, "?")) for size in self.shape)
        return Unknown(f"<run-time {self.dtype}[{sizes}]>")

    def merging(self, paths: Join) -> Merging:
        return array_joins.numpy_merging(self)

    @property
    def holder(self) -> Buffer:
        return self.buffer

    def merging_at(self, address: Address) -> Merging:
        usual = array_joins.numpy_merging(self)
        return Merging(usual.combine, (address.sort, *usual.key))

    def built(self, recipe: Recipe) -> Build:
        return array_recipes.of_array(recipe, self)

    def copied(self, copy_part: Callable[[object], object], memo: dict[int, Any]) -> NDArray:
        return memo.setdefault(id(self), layouts.copy_of(self))

    def to_library(self, bridge: Bridge) -> object:
        if bridge.terms.mode is Mode.KEEP or bridge.terms.keeps_numpy:
            return self
        if bridge.terms.keeps_padded and not self.is_fixed:
            bridge.seen.has_kept = True
            return self
        if isinstance(data := self.contents(), np.ndarray):
            data = data.copy()
            data.flags.writeable = False
            return bridge.stands_for(data, self)
        if bridge.terms.mode is Mode.CONSTANT:
            return super().to_library(bridge)
        bridge.seen.has_numpy = True
        if bridge.terms.mode is Mode.SAMPLE:
            return np.ones([2 if size is None else size for size in self.fixed_sizes], self.dtype)
        if self.is_fixed:
            return bridge.mark(jax_origins.narrowed(self.contents()), self)
        bridge.seen.has_padding, data = True, jax_origins.with_sizes_on_host(self.contents())
        return Padded(bridge.mark(jax_origins.narrowed(data.data), self), data.sizes)

    def as_operand(self, convert: Callable[[object], object]) -> object:
        contents = self.contents()
        return contents if isinstance(contents, np.ndarray) else Operand(contents, "array")


def outside_array(buffer: object) -> outside.Found | None:
    """The array that a buffer stands for, if that is NumPy's."""
    origin = origin_of(buffer)
    return origin if origin and isinstance(origin.value, np.ndarray) else None


def shape_of(array: array_kind.ArrayKind) -> tuple[Index, ...]:
    """The shape as the user's code sees it, where a symbolic size is a run-time int."""
    return tuple(map(symbols.as_number, array.shape))


def require_fixed(array: NDArray, what: str) -> tuple[int, ...]:
    """Its shape, all of whose sizes must be constants."""
    symbols.require_none(array.shape, what)
    if sizes := [size for size in array.shape if not indices.is_fixed(size)]:
        advice = "Use an array of a fixed size, with a mask."
        raise Refusal(f"{what} of an array whose size is known only at run time", advice, sizes[0])
    return array.capacity


# From and to the data that the tables and JAX take


def with_sizes(data: Data, sizes: Sequence[Index]) -> Any:
    """An array, or a `Padded` one."""
    if indices.are_fixed(sizes):
        return data
    return Padded(jnp.asarray(data), tuple(map(data_of, sizes)))


def ragged(value: Data | Padded) -> Any:
    """The staged form of a JAX array that may be padded."""
    if not isinstance(value, Padded):
        return value
    shape = value.data.shape
    growth.require_memory(math.prod(dtypes.sample_shape(shape)) * value.dtype.itemsize)
    capacities = [n for size, n in zip(value.sizes, shape) if is_tracer(size)]
    symbols.require_none(capacities, "a result whose size depends on the data")
    sizes = (
        size if isinstance(size, int) else indices.as_size(size, capacity)
        for size, capacity in zip(value.sizes, shape)
    )
    return Ragged(value.data, tuple(sizes))


def unragged(value: object) -> Any:
    return with_sizes(value.data, value.sizes) if isinstance(value, Ragged) else value


def new_array(value: Data | Padded, is_c_ordered: bool = True, writeable: bool = True) -> NDArray:
    """An array that owns `value`."""
    data = padded_of(staged := ragged(value))
    strides = c_strides(data.shape) if is_c_ordered or data.ndim < 2 else None
    buffer = heap.born(Buffer(data, data.shape, data.dtype, strides))
    if strides and buffer.is_constant and not data.flags.c_contiguous:
        buffer.strides = packed(data.shape, outermost_first(data.strides))
    return owner_of(buffer, data.shape if data is staged else staged.sizes, writeable)


def owner_of(buffer: Buffer, sizes: Sequence[Index], writeable: bool) -> NDArray:
    """The array that is the whole of a new buffer, up to these sizes."""
    buffer.sizes = sizes
    padding = () if indices.are_fixed(sizes) else (Box.whole(sizes, buffer.shape),)
    return NDArray(buffer, padding, False, writeable)


def seen_by_numpy(array: object) -> NDArray:
    """NumPy's view of a JAX array, which is read-only."""
    return new_array(unragged(array), writeable=False)


def to_operand(value: object) -> Any:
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
    return indices.scalar(array.contents(), array.dtype.type)


# Writes


def store(array: NDArray, value: object, is_element: bool = False) -> None:
    """`array[...] = value`, where `value` is what NumPy's tables take."""
    require_writeable(array)
    with signalling.around_store(value, array.dtype, is_element):
        _store(array, value, is_element)


def _store(array: NDArray, value: Any, is_element: bool) -> None:
    data = array.buffer.data
    kinds = (np.ndarray, np.generic, *PYTHON_DTYPES)
    is_constant = all(isinstance(leaf, kinds) for leaf in nests.leaves(value))
    is_constant &= array.buffer.is_constant and data.size <= SMALL
    if is_constant and all(window.is_constant for window in array.windows):
        data = data.copy("K")
        view = windows.read(array.windows, data)
        exceptions.natively(view.__setitem__, () if is_element else ..., value)
        if not aliases.of_object(array.buffer):
            return heap.write(array.buffer, VALUE, data)
    is_sequence, value = isinstance(value, (list, tuple)), casts.cast_for_store(value, array.dtype)
    if is_sequence and value.ndim > array.ndim and not is_element:
        exceptions.throw(ValueError("setting an array element with a sequence."))
    if value.ndim or array.ndim:
        value = _fitted(value, array, is_element)
    replace(array, value)


def _fitted(value: Any, array: NDArray, is_element: bool) -> Data:
    """`value`, broadcast to the array's capacity."""
    data, sizes = padded.parts(value)
    if symbols.any_in((*array.capacity, *sizes)):
        return jnp.broadcast_to(value, array.capacity)
    # NumPy words the errors, on arrays that take no memory.
    if is_element:
        shape = [int(size) if padded.is_fixed(size) else 1 for size in sizes]
        source = np.broadcast_to(array.dtype.type(0), shape)
        exceptions.natively(np.empty((), array.dtype).__setitem__, (), source)
    elif array.is_fixed and data is value:
        target = np.empty(array.shape, "V0")
        exceptions.natively(target.__setitem__, ..., np.empty(data.shape, "V0"))
    return padded.fit(value, list(map(data_of, array.shape)), array.capacity)


def replace(array: NDArray, value: Data, is_partial: bool = False) -> None:
    """Store data that has the array's own dtype and capacity.

    is_partial: it holds the old values of some elements, to which plain code does not write.
    """
    require_writeable(array)
    own, path = array.buffer, array.windows if array.is_view else ()

    def stored(buffer: Buffer) -> object:
        if isinstance(old := heap.read(buffer, VALUE), Poison) and path:
            return old
        # The caller sees this buffer even if a check has failed, so it must then stay as it was.
        enabled = recording.builder.emit("sound")[0] if buffer.origin else True
        traits: dict[str, Any] = {"outside": buffer.input} if buffer.origin else {}
        if is_partial or buffer.shape != own.shape or not indices.are_fixed(buffer.sizes):
            traits["is_partial"] = is_partial or buffer.shape != own.shape
        if buffer.shape != own.shape:
            return windows.write(
                (), old, windows.resized(own.data, buffer.shape), enabled, **traits
            )
        old = choices.usable(old) if buffer.origin else old
        return windows.write(path, old, value, enabled, buffer.sizes, **traits)

    heap.update(own, VALUE, stored)
    trace.suggest_name(own.value, notes.names.get(id(own)))


def require_writeable(array: NDArray) -> None:
    if not array.writeable:
        exceptions.throw(ValueError("assignment destination is read-only"))
    if array.buffer.overlaps or any(map(windows.may_repeat, array.windows)):
        raise Refusal("a write to an array whose items share their memory", "Take a `.copy()`.")


@record
class MaybeView(Poison):
    """What a write leaves in arrays that NumPy may have made as views of one another."""

    is_for_view = True


def maybe_sharing(result: NDArray, sources: Sequence[NDArray], what: str) -> NDArray:
    """Note that NumPy may have made `result` as a view, so that a write poisons the other side."""
    poison = MaybeView(
        f"an array that may share memory with another through {what}, after a write to that one",
        "Take a `.copy()`, or do the writes first.",
    )
    aliases.entangle(result.buffer, [source.buffer for source in sources], poison)
    return result


def is_maybe_view(buffer: Buffer) -> bool:
    poison = aliases.links.untracked.get(id(buffer))
    return poison is not None and poison.is_for_view
