"""The arguments of an op that says what the user's code means, with its true sizes.

They are a nest of constants, in which a `Hole` or a `Cut` stands for one of the op's inputs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Hole:
    """The input at this position, as its type has it."""

    position: int


@dataclasses.dataclass(frozen=True)
class Cut:
    """The corner of an input that has these sizes."""

    array: Hole
    sizes: tuple[int | Hole, ...]


def filled(arguments: object, fill: Callable[[Hole | Cut], object]) -> Any:
    return jax.tree.map(lambda x: fill(x) if isinstance(x, (Hole, Cut)) else x, arguments)


def leaves(arguments: object) -> list[object]:
    return jax.tree.leaves(arguments)
