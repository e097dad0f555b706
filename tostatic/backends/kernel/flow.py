"""What branches and loops share: the emitter as they see it, and where a passed array may lie."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Protocol

from tostatic.backends.kernel.arrays import Array, Storage, View
from tostatic.backends.kernel.code import (
    Code,
    Unsupported,
)
from tostatic.backends.kernel.facts import Facts
from tostatic.backends.kernel.memory import Memory
from tostatic.backends.kernel.status import Status
from tostatic.ir.program import Atom, Block, Op, Var


@dataclasses.dataclass
class Lessons:
    """What earlier tries have shown of the arrays that loops carry. `count` grows with each.

    serial: the loops whose trips depend on each other.
    ragged: the axes whose true size changes. outside: the input that a parameter always is, if any.
    """

    ragged: set[tuple[Var, int]] = dataclasses.field(default_factory=set)
    outside: dict[Var, Var | None] = dataclasses.field(default_factory=dict)
    serial: set[Op] = dataclasses.field(default_factory=set)
    count: int = 0


class Emitter(Protocol):
    """shared: the loops that threads share. shared_loop: the one that is being written."""

    code: Code
    memory: Memory
    status: Status
    facts: Facts
    lessons: Lessons
    outside: dict[Var, View]
    shared: list[Op]
    shared_loop: Op | None

    def read(self, atom: Atom) -> Array: ...
    def define(self, var: Var, array: Array) -> None: ...
    def block(self, block: Block) -> list[Array | None]: ...


def holds(storage: Storage, var: Var) -> bool:
    """Whether it can take any array of this variable's type."""
    size = math.prod(var.type.shape) * var.type.dtype.itemsize
    return storage.slot is not None or storage.room >= size


def outside_of(emitter: Emitter, array: Array | None) -> Var | None:
    """The input whose memory it is, if it is a written one's present contents."""
    return next((var for var, view in emitter.outside.items() if view is array), None)


def detach_from_writes(emitter: Emitter, op: Op, among: Sequence[Atom]) -> None:
    """Copy those of these arrays that the op's stores to the caller's memory would change."""
    for var in emitter.facts.written(op):
        storage = emitter.outside[var].storage
        if storage in emitter.memory.pinned:
            raise Unsupported("an outside array whose old contents are needed", op.location)
        emitter.memory.detach(storage, among)
