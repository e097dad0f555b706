"""The terms on which values cross a bridge to code that is not converted."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Mode(enum.Enum):
    """What a run-time value goes out as."""

    JAX = "a JAX array"
    KEEP = "our own wrapper"
    CONSTANT = "nothing: it is refused"
    SAMPLE = "ones of its type"


class Rules(enum.Enum):
    """A library whose own rules take a call, and choose the mode."""

    NUMPY = enum.auto()
    JAX = enum.auto()


class Terms(NamedTuple):
    """A mode, and the exceptions to it.

    keeps_numpy: NumPy's arrays and all numbers go out as they are.
    keeps_padded, keeps_numbers: so do arrays of run-time size, or Python's numbers.
    boxes_padded: JAX's such arrays go as trees, in which the sizes are constants.
    widens: beneath a transformation a result has one type, so a `Mixed` goes as its widest.
    marks, restores: what a library only holds or passes on stays NumPy's or Python's. So the
    tracer that stands for it is marked on the way out, and replaced by it on the way in.
    is_tree: the callee walks trees, so it must see which option of a `Choice` is a node.
    has_aux: a callback gives a pair, whose second part a derivative hands back untouched.
    extents: the ids of the data of the run-time ints that go out as sizes.
    """

    mode: Mode = Mode.JAX
    keeps_numpy: bool = False
    keeps_padded: bool = False
    boxes_padded: bool = False
    keeps_numbers: bool = False
    widens: bool = False
    marks: bool = False
    restores: bool = False
    is_tree: bool = False
    has_aux: bool = False
    extents: frozenset[int] = frozenset()
