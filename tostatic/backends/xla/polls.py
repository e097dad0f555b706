"""The flag by which the host stops a running loop.

It is an input of the program that XLA reads where it lies, so a write to it shows at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Set
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, get_abstract_mesh

_PERIOD = 64


class Poll(NamedTuple):
    """taken: the interrupts that the program has dealt with. mesh: its devices, if several.

    apart: the axes of a `shard_map` along which devices may take different paths.
    """

    flag: Array
    taken: Array | int
    mesh: AbstractMesh | None
    apart: frozenset[Hashable] = frozenset()

    @property
    def together(self) -> tuple[Hashable, ...]:
        """The axes along which devices must agree, or some would wait for the others for ever."""
        return tuple(x for x in self.mesh.axis_names if x not in self.apart) if self.mesh else ()

    def passes(self, trip: Array, quick_trips: int = _PERIOD) -> Array:
        """Whether a loop may start this trip."""
        if not self.together:
            return self.is_clear(trip)
        period = min(max(quick_trips, 1), _PERIOD)  # Devices take long to agree.
        is_due = lax.rem(trip + 1, np.int64(period)) == 0
        return lax.cond(is_due, lambda: self.is_clear(trip // period), lambda: np.True_)

    def is_clear(self, turn: Array) -> Array:
        """XLA and LLVM take inputs for constant, and would read the same element only once."""
        position = (turn & (len(self.flag) - 1)).astype(np.uint64)
        count = lax.dynamic_slice(self.flag, [position], [1], allow_negative_indices=False)
        if self.together:
            count = on_each(functools.partial(lax.pmax, axis_name=self.together), self.mesh)(count)
        return count.reshape(()) <= self.taken


def on_each(
    function: Callable[..., Array], mesh: AbstractMesh | None, axes: Set[Hashable] = frozenset()
) -> Callable[..., Array]:
    """`function`, as each device along these axes, or along all, runs it on whole arrays."""
    mesh, whole = mesh if get_abstract_mesh().empty else get_abstract_mesh(), jax.P()
    if mesh is None or mesh.are_all_axes_manual:
        return function
    return jax.shard_map(
        function, mesh=mesh, in_specs=whole, out_specs=whole, axis_names=axes, check_vma=False
    )
