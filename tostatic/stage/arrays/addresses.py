"""Where plain NumPy would have an array's items, for code that asks. `memory.py` has the units.

Unlike the strides that decide what is a view, these are for the true sizes and not the capacity.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tostatic.errors import Refusal
from tostatic.stage.arrays import memory, ndarrays
from tostatic.stage.arrays.windows import Lens
from tostatic.stage.core import heap
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, symbols
from tostatic.stage.numbers.indices import Index, add, compare, mul

if TYPE_CHECKING:
    from tostatic.stage.arrays.ndarrays import Buffer, NDArray


class Extent(NamedTuple):
    """In bytes. offset: from the first item of the buffer."""

    offset: Index
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    itemsize: int

    @property
    def is_fixed(self) -> bool:
        return indices.are_fixed((self.offset, *self.shape, *self.strides))

    @property
    def is_empty(self) -> Flag:
        return mixed.either(compare("eq", size, 0) for size in self.shape)

    def ends(self) -> tuple[Index, Index]:
        """Its first byte, and the one after its last, if it has items."""
        reaches = [mul(indices.sub(n, 1), step) for n, step in zip(self.shape, self.strides)]
        low = functools.reduce(add, [indices.minimum(x, 0) for x in reaches], self.offset)
        high = functools.reduce(add, [indices.maximum(x, 0) for x in reaches], self.offset)
        return low, add(high, self.itemsize)

    def is_contiguous(self, axes: Sequence[int]) -> Flag:
        """Whether it has no gaps, with these axes from the innermost out."""
        wanted: Index = self.itemsize
        fits = []
        for size, stride in ((self.shape[k], self.strides[k]) for k in axes):
            if not indices.same(stride, wanted):
                fits.append(mixed.either([compare("eq", size, 1), compare("eq", stride, wanted)]))
            wanted = mul(wanted, size)
        return True if not fits else mixed.either([indices.all_of(fits), self.is_empty])


def unknown(what: str, array: NDArray) -> Refusal:
    return Refusal(
        f"{what} of an array whose layout in memory depends on the path taken or on values",
        "Take a `.copy()` of it first.",
        array.shape,
    )


def of_buffer(buffer: Buffer) -> Extent | None:
    if buffer.strides is None and not ndarrays.outside_array(buffer):
        return None
    if heap.address_of(buffer) or symbols.any_in(buffer.shape):
        return None
    size, sizes, origin = buffer.dtype.itemsize, tuple(buffer.sizes), ndarrays.outside_array(buffer)
    if origin and not origin.value.flags.c_contiguous:
        return Extent(0, sizes, origin.value.strides, size)
    if buffer.strides is None or _may_have_gaps(buffer):
        return None
    if indices.are_fixed(sizes):
        return Extent(0, sizes, tuple(size * stride for stride in buffer.strides), size)
    strides, reach = dict[int, Index](), list[Index]([size])
    for axis in reversed(memory.order_of(buffer.strides, buffer.shape)):
        strides[axis] = reach[-1]
        reach.append(mul(reach[-1], sizes[axis]))
    return Extent(0, sizes, tuple(strides[axis] for axis in range(len(sizes))), size)


def _may_have_gaps(buffer: Buffer) -> bool:
    """What NumPy may have made as a view is a copy here, and has a copy's strides."""
    return buffer.is_field or ndarrays.is_maybe_view(buffer)


def extent(array: NDArray) -> Extent | None:
    """None if we cannot tell."""
    found = of_buffer(array.buffer)
    for window in array.windows if array.is_view else ():
        if found is None:
            break
        if isinstance(window, Lens):
            found = _through_lens(found, window)
        else:
            offset, strides = window.placed(found.strides)
            found = Extent(add(found.offset, offset), window.sizes, strides, found.itemsize)
    return found


def _through_lens(beneath: Extent, lens: Lens) -> Extent | None:
    size = lens.dtype.itemsize
    if lens.function in (np.real, np.imag):
        offset = add(beneath.offset, size * (lens.function is np.imag))
        return beneath._replace(offset=offset, itemsize=size)
    if not indices.are_fixed((*beneath.shape, *beneath.strides)):
        return None
    model = stand_in(beneath._replace(offset=0))
    try:
        view = model.reshape(lens.sizes, copy=False) if lens.function is np.reshape else None
    except ValueError:  # `flat` is no view.
        return None
    view = lens.read(model) if view is None else view
    return Extent(add(beneath.offset, memory.offset(view, model)), view.shape, view.strides, size)


class _Described:
    def __init__(self, interface: dict[str, object]) -> None:
        self.__array_interface__ = interface


def stand_in(fixed: Extent) -> np.ndarray:
    """An array with no memory behind it, which must never be read."""
    address = 2**46 + indices.require_fixed(fixed.offset, "is where a view starts")
    described = {"shape": fixed.shape, "strides": fixed.strides, "data": (address, True)}
    return np.asarray(_Described({**described, "typestr": f"|V{fixed.itemsize}", "version": 3}))
