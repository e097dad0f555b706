"""What describes a loop that has `call`s of itself, until it is given a stack."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tostatic.ir.failures import Located
from tostatic.ir.program import Op, Var


class Room(NamedTuple):
    """For so many frames. overflow: what a deeper call fails with, if there can be one."""

    frames: int
    overflow: Located | None


class Recursive(NamedTuple):
    """What a loop that calls itself has besides its carried values.

    depth: that of the activation, which is zero for the first. returns: the target of its returns.
    room: given the bytes of a frame.
    """

    depth: Var
    returns: Op
    room: Callable[[int], Room]
