"""What a file holds, in this version's own terms. `schema.py` has the file's terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tostatic.export.patterns import Pattern
from tostatic.runtime.plan import Plan
from tostatic.runtime.strictness import Question

STATE = -1  # The position, among the kept objects, of the dict of weights and state.


@dataclasses.dataclass
class SavedEntry:
    """One entry point: how a call finds its inputs, the program, and its plan.

    positional: how many arguments may be passed by position. module: the bytes of `jax.export`.
    all_distinct, in_c_order: what the mutable arguments, and NumPy's among them, must be.
    runs_unpolled: it may have long loops that do not look for Ctrl-C.
    questions: what it asks of the caller's error modes. answers: the input that tells it.
    rooms: for each size that arrays are padded for, its name, its input and its capacity.
    least: no size in a room may be less. If it is not 0, another program takes those sizes too.
    replaced: the positions of inputs whose buffers may be given to outputs, and of those outputs.
    has_subnormals: it is all NumPy code, and is right only if they are not flushed.
    others: what to try, in order, for a size of 0 or one that outgrows a capacity.
    strict: the entry for a caller whose error modes can raise, or the reason why there is none.
    later: the entry for another form of the state.
    """

    input_spec: dict[str, object]
    positional: int
    defaults: dict[str, object]
    arguments: Sequence[tuple[str, Pattern]]
    weights: Sequence[tuple[str, Pattern]]
    all_distinct: bool
    in_c_order: bool
    module: np.ndarray
    plan: Plan
    runs_unpolled: bool
    weak_outputs: Sequence[int]
    questions: Sequence[Question]
    answers: int | None
    rooms: Sequence[tuple[str, int, int]]
    least: int
    replaced: Sequence[tuple[int, int]]
    has_subnormals: bool
    strict: SavedEntry | str | None = None
    later: SavedEntry | None = None
    others: list[SavedEntry] = dataclasses.field(default_factory=list)


class SavedFile(NamedTuple):
    """untrained: the names of weights that are state, whatever their dtype."""

    entries: dict[str, SavedEntry]
    weights: dict[str, object]
    jax_version: str
    untrained: Sequence[str]
