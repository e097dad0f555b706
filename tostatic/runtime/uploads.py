"""Keeps JAX's copy of a large NumPy array that each call is given, for as long as that is right.

NumPy tells nobody of a write, so each call compares the array with the copy. That only reads, where
a new copy needs new pages, and on an accelerator a transfer as well.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np

from tostatic.ir.program import Type
from tostatic.runtime.launching import ALIGNMENT, is_shareable, shareable

LEAST = 2**18  # The bytes of an array that is worth it.
_PIECE = 2**16  # So many elements are narrowed at once, in the processor's cache.
_LONGEST_PAUSE = 64
# On a CPU, comparing narrows too. It pays only where copies are so large that they need new pages.
_LEAST_NARROWED = 2**23


class _Upload:
    """memory: has the elements from `start` on, in their order. On a CPU, `array` is a view of it.

    Neither ever changes, because a run that is under way may be reading them.
    """

    def __init__(self, source: np.ndarray, dtype: np.dtype, device: jax.Device | None) -> None:
        self.memory, self.dtype = bytearray(source.size * dtype.itemsize + ALIGNMENT), dtype
        self.start = -np.frombuffer(self.memory, np.uint8).ctypes.data % ALIGNMENT
        order: Any = "C" if source.flags.c_contiguous else "F"
        copy = np.ndarray(source.shape, dtype, self.memory, self.start, order=order)
        with jax.enable_x64(True), jax.transfer_guard("allow"):
            self.array = jax.device_put(_filled(copy, source), device, may_alias=True)

    def is_copy_of(self, source: np.ndarray) -> bool:
        """To the bit, so that a NaN is equal and a zero's sign counts. `startswith` is `memcmp`."""
        flat, size = source.ravel("K"), self.dtype.itemsize
        if self.array.is_deleted():  # By someone who frees all of `jax.live_arrays()`.
            return False
        if flat.dtype == self.dtype:
            return self.memory.startswith(flat.view(np.uint8).data, self.start)
        with np.errstate(all="ignore"):
            for at in range(0, len(flat), _PIECE):
                piece = flat[at : at + _PIECE].astype(self.dtype)
                if not self.memory.startswith(piece.data, self.start + at * size):
                    return False
        return True


# Programs share them, and each lasts as long as some program's input has it.
_shared: weakref.WeakValueDictionary[Hashable, _Upload] = weakref.WeakValueDictionary()


class _Input:
    """One of a program's. It keeps a copy only of an array that it gets twice in a row.

    So batches cost no memory, even if they come again in each epoch.

    kept: the copy, if there is one, with a weak reference whose callback drops both. NumPy will not
    resize an array that has such a reference, so until then we know the array by its id alone.
    pause: for how many calls not to try again. It grows while copies go unused.
    """

    def __init__(self, dtype: np.dtype, device: jax.Device | None) -> None:
        self.dtype, self.device = dtype, device
        self.kept: list[tuple[_Upload, object]] = []
        self.last_id = self.pause = self.next_pause = 0

    def upload_of(self, array: np.ndarray) -> jax.Array | None:
        kept, is_again = self.kept, id(array) == self.last_id
        self.last_id = id(array)
        for upload, _ in kept[:]:
            if is_again and upload.is_copy_of(array):
                self.pause = self.next_pause = 0
                return upload.array
            kept.clear()
            return None
        self.pause -= 1
        if self.pause >= 0 or not is_again:
            return None
        key = id(array), array.shape, array.strides, self.dtype, self.device
        if not ((found := _shared.get(key)) and found.is_copy_of(array)):
            found = _shared[key] = _Upload(array, self.dtype, self.device)
        self.pause = self.next_pause = min(2 * self.next_pause + 3, _LONGEST_PAUSE)
        kept[:] = [(found, weakref.ref(array, lambda _: kept.clear()))]
        return found.array

    def __del__(self) -> None:
        self.kept.clear()  # The callback is in a cycle with it.


class Uploads:
    """types: by its position, the type in which the program takes each large NumPy input."""

    def __init__(self, types: Mapping[int, Type], device: jax.Device | None) -> None:
        self._inputs = {at: _Input(type.dtype, device) for at, type in types.items()}
        self._bytes = sum(type.size * type.dtype.itemsize for type in types.values())
        self._is_on_cpu = (device.platform if device else jax.default_backend()) == "cpu"

    def substitute(self, inputs: list[Any]) -> None:
        # Under a mesh, an array of JAX's has another type than NumPy's, and would compile again.
        has_mesh = not jax.sharding.get_abstract_mesh().empty
        for position, own in self._inputs.items():
            if not has_mesh and self._is_worth_keeping(array := inputs[position], own.dtype):
                inputs[position] = array if (upload := own.upload_of(array)) is None else upload
        self.narrow(inputs)

    def narrow(self, inputs: list[Any]) -> None:
        for position, own in self._inputs.items():
            if (array := inputs[position]).dtype != own.dtype:
                inputs[position] = _filled(shareable(array.shape, own.dtype), array)

    def _is_worth_keeping(self, array: Any, dtype: np.dtype) -> bool:
        """A mapped file may be larger than memory."""
        if type(array) is not np.ndarray or not array.flags.forc:
            return False
        if not self._is_on_cpu:
            return True
        return not is_shareable(array) if array.dtype == dtype else self._bytes >= _LEAST_NARROWED


def _filled(copy: np.ndarray, source: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        np.copyto(copy, source, "unsafe")
    return copy
