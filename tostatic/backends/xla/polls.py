"""The flag by which the host stops a running loop.

It is an input of the program that XLA reads where it lies, so a write to it shows at once.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, get_abstract_mesh

_PERIOD = 64


class Poll(NamedTuple):
    """taken: the interrupts that the program has dealt with. mesh: its devices, if several."""

    flag: Array
    taken: Array | int
    mesh: AbstractMesh | None

    def passes(self, trip: Array, quick_trips: int = _PERIOD) -> Array:
        """Whether a loop may start this trip."""
        if self.mesh is None:
            return self.is_clear(trip)
        period = min(max(quick_trips, 1), _PERIOD)  # Devices take long to agree.
        is_due = lax.rem(trip + 1, np.int64(period)) == 0
        return lax.cond(is_due, lambda: self.is_clear(trip // period), lambda: np.True_)

    def is_clear(self, turn: Array) -> Array:
        """XLA and LLVM take inputs for constant, and would read the same element only once."""
        position = (turn & (len(self.flag) - 1)).astype(np.uint64)
        count = lax.dynamic_slice(self.flag, [position], [1], allow_negative_indices=False)
        if self.mesh is not None:
            # Devices that left a loop on different trips would wait for one another for ever.
            mesh = self.mesh if get_abstract_mesh().empty else get_abstract_mesh()
            agree = functools.partial(lax.pmax, axis_name=mesh.axis_names)
            count = jax.shard_map(
                agree, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
            )(count)
        return count.reshape(()) <= self.taken
