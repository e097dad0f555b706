"""Hands a program the buffers of the arrays that it replaces, where nobody could tell.

The program is compiled once, to write over all of them. So it gets a copy of each one that
something else can reach in this call: by a reference to it or to an object around it, by another
array on its buffer, or by running while the program does.
"""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import jaxlib_internals
from tostatic.base.python_internals import IN_ONE_LIST, module_of_thread
from tostatic.ir.program import Program, Type, Var
from tostatic.runtime.plan import Replaced
from tostatic.runtime.steps import Kept

# Below these many bytes, for one array and for all, looking takes longer than a new buffer does.
LEAST_EACH, LEAST_IN_ALL = 2**15, 2**20
# Their threads serve a progress bar or a notebook, and never look at the user's objects.
_BYSTANDERS = (
    "tqdm.", "IPython.", "ipykernel.control", "ipykernel.heartbeat", "ipykernel.iostream",
    "ipykernel.parentpoller", "ipykernel.shellchannel", "zmq.utils.garbage",
)  # fmt: skip
_MADE_HERE = "_tostatic_made"
# From a call's inputs and kept objects, the positions of the replaced inputs that others can reach.
Holders = Callable[[Sequence[Any], Kept], set[int]]


def _bytes(array: Any) -> int:
    """array: one, or its type."""
    shape, dtype = array.shape, array.dtype
    is_plain = isinstance(dtype, np.dtype) and all(type(n) is int for n in shape)
    return math.prod(shape) * dtype.itemsize if is_plain else 0


def is_large(var: Var) -> bool:
    return _bytes(var.type) >= LEAST_EACH


def are_enough(types: Sequence[Type]) -> bool:
    return bool(types) and sum(map(_bytes, types)) >= LEAST_IN_ALL


def is_worthwhile(types: Sequence[Type]) -> bool:
    """Threads that are there when a program is compiled mostly stay, and each call would copy."""
    return are_enough(types) and not _has_other_threads() and jaxlib_internals.is_readable()


def positions(replaced: Sequence[Replaced], program: Program) -> dict[int, int]:
    """By the position of each of these inputs, that of the output which takes its place."""
    at = {var: position for position, var in enumerate(program.inputs)}
    return {at[x.input]: x.output for x in replaced}


class Links:
    """The `Holders` of a compiled function, whose guards find the objects around each array."""

    def __init__(self, replaced: Sequence[Replaced], program: Program) -> None:
        self._replaced = dict(zip(positions(replaced, program), replaced))
        counts = {link.position: link.references for x in replaced for link in x.links}
        # The list that they are counted in holds them too.
        self._links, self._counts = [*counts], [n + 1 + IN_ONE_LIST for n in counts.values()]

    def __call__(self, inputs: Sequence[Any], kept: Kept) -> set[int]:
        objects = list(map(kept.__getitem__, self._links))
        counts = list(map(sys.getrefcount, objects))
        weak = list(map(weakref.getweakrefcount, objects))
        if counts == self._counts and not any(weak):
            return set()
        rows = zip(self._links, counts, self._counts, weak)
        held = {link for link, count, wanted, is_weak in rows if count != wanted or is_weak}
        pairs = self._replaced.items()
        return {at for at, x in pairs if any(link.position in held for link in x.links)}


class Donation:
    """replaced: as `positions` gives it. count: that of all outputs.

    inputs: the positions of those that the program uses up. room: see `room_for`.
    """

    def __init__(self, replaced: Mapping[int, int], count: int, holders: Holders) -> None:
        self.inputs, self._holders = tuple(sorted(replaced)), holders
        first = [replaced[at] for at in self.inputs]
        self._order = [*first, *sorted({*range(count)}.difference(first))]
        self._usual_order: list[int] = np.argsort(self._order).tolist()
        self._is_on_cpu, self.room = jax.default_backend() == "cpu", 0

    def in_jaxs_order(self, values: Sequence[jax.Array]) -> list[jax.Array]:
        """JAX gives each buffer to the first result that fits, whatever that was made from."""
        return [values[position] for position in self._order]

    def room_for(self, compiled: jax.stages.Compiled) -> int:
        """How much more memory a run needs."""
        if not (self._is_on_cpu and (sizes := compiled.memory_analysis())):
            return 0
        return int(
            sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        )

    def copy_what_is_held(self, inputs: list[Any], kept: Kept, is_observed: bool) -> None:
        """is_observed: whether the user's code may run on this thread during the call."""
        shared: Sequence[int] = self.inputs
        if not (is_observed or _has_other_threads()):
            held = self._holders(inputs, kept)
            shared = [at for at in shared if at in held or not self._owns_memory(inputs[at])]
        if self._is_on_cpu and not _has_room(self.room + sum(_bytes(inputs[x]) for x in shared)):
            shared = self.inputs
        # A NumPy array is never used up.
        if shared := [at for at in shared if isinstance(inputs[at], jax.Array)]:
            for at, copy in zip(shared, jaxlib_internals.copies([inputs[at] for at in shared])):
                inputs[at] = copy

    def give_back(self, inputs: Sequence[Any], values: Sequence[jax.Array]) -> list[jax.Array]:
        """Put the results in the Program's order, and each used-up array on its successor's buffer.

        So it is whole again if the call stores nothing, when that result has the old values.
        """
        for position, value in zip(self.inputs, values):
            if isinstance(array := inputs[position], jax.Array) and array.is_deleted():
                jaxlib_internals.become(array, value)
            if not self._is_on_cpu:
                vars(value)[_MADE_HERE] = True
        return [values[position] for position in self._usual_order]

    def _owns_memory(self, array: Any) -> bool:
        """On a CPU, XLA itself spares memory that it has only borrowed.

        Elsewhere, an array that is committed to one device may have come through DLPack.
        """
        if not jaxlib_internals.owns_buffers(array):
            return False
        if self._is_on_cpu or _MADE_HERE in vars(array):
            return True
        return not array.committed or array.sharding.num_devices > 1


def _has_room(size: int) -> bool:
    """On a CPU, XLA takes the buffers first, and loses them if it then gets no more memory."""
    try:
        np.empty(size, np.uint8)  # No page of it is touched.
    except MemoryError:
        return False
    return True


def _has_other_threads() -> bool:
    """One might fetch an array from its place between the launch and the writes."""
    if threading.active_count() == 1:
        return False
    others = (x for x in threading.enumerate() if x.ident != threading.get_ident())
    return not all(module_of_thread(x).startswith(_BYSTANDERS) for x in others)
