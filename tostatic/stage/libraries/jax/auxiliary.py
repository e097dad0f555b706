"""Values of ours in the auxiliary result of a derivative, such as a list of run-time length.

JAX takes its own tracers off the leaves of that result, so it must see each of JAX's arrays there.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tostatic.stage.containers import lists
from tostatic.stage.containers.long_tuples import LongTuple
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import bridges, protocol, provenance
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.records import Choice
from tostatic.stage.numbers.scalars import Ragged


@provenance.opaque
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Opened(protocol.Kind):
    """A node of JAX's trees, which holds the parts of such a value."""

    children: tuple[object, ...]
    assemble: Callable[[Sequence[Any]], object] = dataclasses.field(metadata={"static": True})

    def from_library(self, bridge: Bridge) -> object:
        return self.assemble(bridge.absorb(self.children))


@bridges.in_auxiliary.append
def _opened(value: object, bridge: Bridge) -> Opened | None:
    if type(value) is list and isinstance(rows := lists.contents(value), Rows):
        return Opened((bridge.export(rows),), lambda new: lists.new(list, *new))
    if type(value) in (Rows, Choice, Ragged, LongTuple) and (parts := protocol.parts(value)):
        return Opened(tuple(map(bridge.export, parts.children)), parts.assemble)
    return None
