"""What holds for every run of a program, whether it was compiled here or loaded."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from tostatic.base import jax_internals
from tostatic.base.dtypes import is_key, is_tracer
from tostatic.errors import RunError
from tostatic.runtime import placement

# A child has none of XLA's threads, and would wait for them for ever.
is_forked = False
FORKED = "in a process that was forked after JAX had started"
SPAWN = 'Start workers with `multiprocessing.get_context("spawn")`, or fork before the first call.'
ALIGNMENT = 64
_COPIED = 2**16  # With fewer bytes than this, a second copy by JAX is quicker than aligning one.
_AIDS = jax.debug_nans, jax.debug_infs, jax.check_tracer_leaks, jax_internals.NO_JIT
_TRANSFERS = jax_internals.setting("jax_transfer_guard_host_to_device")


def _after_fork() -> None:
    global is_forked
    is_forked = jax_internals.has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def shareable(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A new array that JAX takes on a CPU without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def is_shareable(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and not array.ctypes.data % ALIGNMENT


def reads_callers_memory(inputs: Sequence[object]) -> bool:
    """JAX reads a NumPy array when it gets to it, perhaps after the caller has refilled it."""
    return any(isinstance(value, np.ndarray) for value in inputs)


def copied(inputs: Sequence[ArrayLike]) -> list[ArrayLike]:
    """For a transformation: JAX reads them later, and a derivative keeps them until it is asked."""
    return [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]


def is_watched() -> bool:
    """Whether one of JAX's debugging aids would act on the program as a whole."""
    for aid in _AIDS:
        if aid.value:
            return True
    return _TRANSFERS.value not in (None, "allow")


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """They are meant for the user's own JAX calls, which staging has seen to."""
    with contextlib.ExitStack() as stack, jax.transfer_guard("allow"):
        for aid in _AIDS:
            stack.enter_context(aid(False))
        yield


def most_bytes(platform: str) -> int:
    """No array can be larger. Left to find that out, XLA may overflow its sizes and abort."""
    if platform != "cpu" or not hasattr(os, "sysconf"):
        return 2**56
    # With room for swap, and for an array that is fused away.
    return 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def out_of_memory(error: BaseException) -> RunError:
    wanted = (jax_internals.memory_wanted(error) or "").partition(" for an array")[0]
    return RunError("the program ran out of memory" + (f", asking for {wanted}" if wanted else ""))


def padded(array: Any, shape: tuple[int, ...], must_copy: bool = False) -> ArrayLike:
    """On the host, because a device would compile the padding anew for each size."""
    if array.shape == shape and not must_copy:
        return array
    if is_tracer(array):
        return jnp.pad(array, [(0, room - n) for room, n in zip(shape, array.shape)])
    if is_key(array):
        words: Any = jax.random.key_data(array)
        words = padded(words, (*shape, *words.shape[array.ndim :]))
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))
    corner = tuple(map(slice, array.shape))
    if array.nbytes < _COPIED:
        room = np.zeros(shape, array.dtype)
    else:
        room = shareable(shape, array.dtype)
        for axis, size in enumerate(array.shape):
            room[(*corner[:axis], slice(size, None))] = 0
    room[corner] = np.asarray(array)
    return placement.beside(room, array) if getattr(array, "committed", False) else room
