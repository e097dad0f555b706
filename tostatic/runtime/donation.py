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
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import jaxlib_internals
from tostatic.base.python_internals import IN_ONE_LIST, module_of_thread
from tostatic.ir.program import Program, Var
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


def _bytes(var: Var) -> int:
    shape, dtype = var.type.shape, var.type.dtype
    is_plain = isinstance(dtype, np.dtype) and all(type(n) is int for n in shape)
    return math.prod(shape) * dtype.itemsize if is_plain else 0


def is_large(var: Var) -> bool:
    return _bytes(var) >= LEAST_EACH


def is_worthwhile(replaced: Sequence[Replaced]) -> bool:
    """Threads that are there when a program is compiled mostly stay, and each call would copy."""
    is_enough = bool(replaced) and sum(_bytes(x.input) for x in replaced) >= LEAST_IN_ALL
    return is_enough and not _has_other_threads() and jaxlib_internals.is_readable()


class Donation:
    """inputs: the positions of those that the program uses up."""

    def __init__(self, replaced: Sequence[Replaced], program: Program) -> None:
        self._positions = positions = {var: position for position, var in enumerate(program.inputs)}
        self._replaced = sorted(replaced, key=lambda x: positions[x.input])
        self.inputs = tuple(positions[x.input] for x in self._replaced)
        first = [x.output for x in self._replaced]
        self._order = [*first, *sorted({*range(len(program.outputs))}.difference(first))]
        self._usual_order: list[int] = np.argsort(self._order).tolist()
        counts = {link.position: link.references for x in replaced for link in x.links}
        # The list that they are counted in holds them too.
        self._links, self._counts = [*counts], [n + 1 + IN_ONE_LIST for n in counts.values()]
        self._is_on_cpu, self._room = jax.default_backend() == "cpu", 0

    def in_jaxs_order(self, values: Sequence[jax.Array]) -> list[jax.Array]:
        """JAX gives each buffer to the first result that fits, whatever that was made from."""
        return [values[position] for position in self._order]

    def prepare(self, compiled: jax.stages.Compiled) -> None:
        """Note how much more memory a run needs."""
        if self._is_on_cpu and (sizes := compiled.memory_analysis()):
            self._room = sizes.temp_size_in_bytes + sizes.output_size_in_bytes
            self._room -= sizes.alias_size_in_bytes

    def copy_what_is_held(self, inputs: list[Any], kept: Kept, is_observed: bool) -> None:
        """is_observed: whether the user's code may run on this thread during the call."""
        shared = (
            self._replaced if is_observed or _has_other_threads() else self._shared(inputs, kept)
        )
        if self._is_on_cpu and not _has_room(self._room + sum(_bytes(x.input) for x in shared)):
            shared = self._replaced
        # A NumPy array is never used up.
        positions = [
            at for x in shared if isinstance(inputs[at := self._positions[x.input]], jax.Array)
        ]
        if positions:
            for at, copy in zip(
                positions, jaxlib_internals.copies([inputs[at] for at in positions])
            ):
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

    def _shared(self, inputs: Sequence[Any], kept: Kept) -> list[Replaced]:
        held = self._held_links(kept)
        return [
            replaced
            for position, replaced in zip(self.inputs, self._replaced)
            if (held and any(link.position in held for link in replaced.links))
            or not self._owns_memory(inputs[position])
        ]

    def _held_links(self, kept: Kept) -> set[int]:
        objects = list(map(kept.__getitem__, self._links))
        counts = list(map(sys.getrefcount, objects))
        weak = list(map(weakref.getweakrefcount, objects))
        if counts == self._counts and not any(weak):
            return set()
        rows = zip(self._links, counts, self._counts, weak)
        return {link for link, count, wanted, is_weak in rows if count != wanted or is_weak}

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
