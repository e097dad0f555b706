"""What is private to jaxlib: its clients, and the layout that tells if a buffer is shared.

`jax.device_put(x, device)` and `x.addressable_data(0)` give another array on the buffer of `x`.
Neither holds `x`, and donating `x` deletes both. The counts that show them are in C++:

    jax.Array ─→ IFRT's array (counted) ─→ the control block of a shared pointer to the buffer

Their offsets are found by watching which words change as such arrays come and go. If that finds
anything but one answer, every buffer counts as shared.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.lib import xla_client

from tostatic.base.jax_internals import ARRAY_CLASS
from tostatic.base.python_internals import IN_ONE_LIST

_WORD = ctypes.sizeof(ctypes.c_size_t)
_SEARCHED = 48 * _WORD  # More than IFRT's array has.
_word, _count = ctypes.c_size_t.from_address, ctypes.c_int32.from_address
Peek = Callable[[int], int]


class _Layout(NamedTuple):
    """array_at: where a `jax.Array` points to IFRT's. count_at, buffer_at: offsets in that one.

    kind: its table of virtual methods. alone: the count of a buffer that is not shared.
    """

    array_at: int
    count_at: int
    buffer_at: int
    kind: int
    alone: int


def is_readable() -> bool:
    """Whether `owns_buffers` can ever be true."""
    return _layout() is not None


def owns_buffers(array: Any) -> bool:
    """Whether no other array of JAX's, and no view of NumPy's, is on any buffer of this one."""
    layout = _layout()
    shards = [*(getattr(array, "_arrays", None) or ())] if type(array) is ARRAY_CLASS else []
    if not (layout and shards):
        return False
    if shards[0] is array:
        return _sharers(array, layout) == 0
    # It keeps an array for each device, as `shards` does now.
    return (
        _inner(array, layout) != 0
        and set(map(sys.getrefcount, shards)) == {IN_ONE_LIST + 1}
        and all(_sharers(shard, layout) == 1 for shard in shards)
    )


def become(array: Any, other: Any) -> None:
    """Give an array, even a deleted one, the values of another. It stays where it is."""
    if other.sharding != array.sharding or other.committed != array.committed:
        with jax.transfer_guard("allow"), jax.enable_x64(True):
            other = jax.device_put(other, array.sharding)
        other = ARRAY_CLASS(array.aval, array.sharding, [*other._arrays], array.committed)
    array._replace_with(other)


def copies(arrays: Sequence[Any]) -> list[jax.Array]:
    """Unlike `jnp.copy` it compiles nothing, and unlike `device_put` it is quick to start."""
    if not all(x.is_fully_addressable for x in arrays):  # JAX would hand those back as they are.
        return [ARRAY_CLASS(x.aval, x.sharding, copies(x._arrays), x.committed) for x in arrays]
    shardings = [x.sharding for x in arrays]
    devices = [sharding._internal_device_list for sharding in shardings]
    always = [xla_client.ArrayCopySemantics.ALWAYS_COPY] * len(arrays)
    with jax.transfer_guard_device_to_device("allow"):
        return xla_client.batched_copy_array_to_devices_with_sharding(
            arrays, devices, shardings, always
        )


def cpu_of_a_new_client() -> jax.Device:
    """It shares no thread with JAX's own CPU, and starts each run on the caller's."""
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.devices()[0]


def _inner(array: object, layout: _Layout) -> int:
    """The address of IFRT's array, or zero if that is shared or of an unknown class."""
    inner = _word(id(array) + layout.array_at).value
    is_known = inner and _word(inner).value == layout.kind
    return inner if is_known and _count(inner + layout.count_at).value == 1 else 0


def _sharers(array: object, layout: _Layout) -> int | None:
    """How many others are on the buffer of an array for one device, if that is known."""
    if not (inner := _inner(array, layout)):
        return None
    return _count(_word(inner + layout.buffer_at).value + _WORD).value - layout.alone


@functools.cache
def _layout() -> _Layout | None:
    if os.name != "posix" or sys.byteorder != "little":
        return None
    with _peeking() as peek, jax.core.eval_context(), jax.set_mesh(None):  # noqa: SIM117
        with jax.transfer_guard("allow"):
            return _search(peek)


def _search(peek: Peek) -> _Layout | None:
    def new() -> Any:
        zeros = jax.device_put(np.zeros(4, np.int32), jax.local_devices()[0])
        return jax.device_put(zeros, may_alias=False).block_until_ready()

    def counts(addresses: list[int]) -> list[int]:
        return [peek(address) & 0xFFFFFFFF for address in addresses]

    array, twin = new(), new()
    pointers = {at: peek(id(array) + at) for at in range(0, ARRAY_CLASS.__basicsize__, _WORD)}
    places = [(at, offset) for at in pointers for offset in range(_WORD, 4 * _WORD, _WORD)]
    addresses = [pointers[at] + offset for at, offset in places]
    seen = [counts(addresses)]
    for other in (array, new()):
        become(twin, other)
        seen.append(counts(addresses))
    places = [place for place, *history in zip(places, *seen) if history == [1, 2, 1]]
    if len(places) != 1:
        return None
    [(array_at, count_at)] = places

    inner, offsets = pointers[array_at], range(0, _SEARCHED, _WORD)
    addresses = [peek(inner + at) + _WORD for at in offsets]
    seen, others = [counts(addresses)], [array.addressable_data(0), new()]
    seen.append(counts(addresses))
    others.append(jax.make_array_from_single_device_arrays(array.shape, array.sharding, [array]))
    seen.append(counts(addresses))
    # One library of C++ counts all owners, and another those after the first.
    found = [
        _Layout(array_at, count_at, at, peek(inner), history[0])
        for at, *history in zip(offsets, *seen)
        if history in ([0, 1, 2], [1, 2, 3])
    ]
    return found[0] if len(found) == 1 else None


@contextlib.contextmanager
def _peeking() -> Iterator[Peek]:
    """Reads the word at any address, or gives zero. The system call fails where we would crash."""
    reader, writer = os.pipe()

    def peek(address: int) -> int:
        if not 0 < address < sys.maxsize or address % _WORD:
            return 0
        try:
            os.write(writer, _word(address))
        except OSError:
            return 0
        return int.from_bytes(os.read(reader, _WORD), sys.byteorder)

    try:
        yield peek
    finally:
        os.close(reader)
        os.close(writer)
