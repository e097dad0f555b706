"""The paths that meet at a join, the values that arrive along them, and the variables for those."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.ir import sharding
from tostatic.ir.program import Atom, Block, Const, Type
from tostatic.stage.core.trace import Flag, Region, Traced, recording


@dataclasses.dataclass(eq=False)
class Path:
    """One way to reach a join: a region that ends in an exit, the heap then, and a value.

    stand_ins: see `Join.stand_in`.
    """

    region: Region
    moment: int
    value: Any
    stand_ins: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ended = self.moment  # Moving objects on it makes `moment` a later one.

    @property
    def block(self) -> Block:
        return self.region.block


class Arrival(NamedTuple):
    """A value that comes along `path`, if all of `flags` are true."""

    path: Path
    flags: tuple[Flag, ...]
    value: Any

    def having(self, value: object) -> Arrival:
        return Arrival(self.path, self.flags, value)


@dataclasses.dataclass
class Phi:
    """A variable that takes `convert(value)` from whichever source was the real one."""

    tracer: Traced
    sources: Sequence[Arrival]
    convert: Callable[[Any], Any]


def _sharded(value: object, type: Type) -> Any:
    ops = recording.builder.region.block.ops
    count, value = len(ops), sharding.like(value, type)
    for op in ops[count:]:
        op.attrs["is_for_join"] = True
    return value


def operand(phi: Phi, sources: list[Arrival]) -> Atom:
    """What one path gives the variable, from those of its sources that come along that path."""
    type = phi.tracer.ssa.type
    if not sources:
        return Const(type)
    unconditional = next((i for i, source in enumerate(sources) if not source.flags), -1)
    *others, last = sources[: unconditional + 1] or sources
    data = _sharded(phi.convert(last.value), type)
    for source in reversed(others):
        taken = functools.reduce(jnp.logical_and, source.flags)
        new = _sharded(phi.convert(source.value), type)
        data = taken if new is np.True_ and data is np.False_ else jax.lax.select(taken, new, data)
    return recording.builder.atom(data)
