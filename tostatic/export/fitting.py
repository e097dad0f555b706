"""Fits a call to a saved program: its patterns, and what they cannot see one at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tostatic.errors import RunError
from tostatic.export.patterns import Found
from tostatic.export.saved import STATE, SavedEntry
from tostatic.ir.program import Type
from tostatic.runtime import strictness
from tostatic.runtime.storage import UNBOUND


class StateMisfit(RunError):
    """The program is for another form of the state."""


def find(
    name: str,
    saved: SavedEntry,
    types: Sequence[Type],
    state: dict[str, object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    with_weights: bool = True,
) -> Found:
    """The inputs, which have these `types`, or an error that says what does not fit."""
    patterns = dict(saved.arguments)
    given = dict(zip(list(patterns)[: saved.positional], args), **kwargs)
    is_each_once, given = len(given) == len(args) + len(kwargs), saved.defaults | given
    if given.keys() != patterns.keys() or not is_each_once:
        raise TypeError(
            f"`{name}` takes {list(patterns)}, but was given {len(args)} by "
            f"position and {list(kwargs)} by keyword"
        )
    found = Found([None] * len(types), {STATE: state}, types)
    if saved.answers is not None:
        found.inputs[saved.answers] = strictness.answers(saved.questions)
    for key, pattern in saved.arguments:
        pattern(given[key], found)
    for value, path in found.mutable if saved.in_c_order else ():
        if type(value) is np.ndarray and not value.flags.c_contiguous:
            raise ValueError(
                f"`{path}` must be C-contiguous, because `{name}` writes to an array that "
                "is a view or a copy, depending on the order in memory"
            )
    try:
        for key, pattern in saved.weights if with_weights else ():
            pattern(state.get(key, UNBOUND), found)
    except (TypeError, ValueError) as error:
        raise StateMisfit(f"the state no longer fits the saved program: {error}") from error
    for key, position, _ in saved.rooms if with_weights else ():
        found.inputs[position] = np.int64(found.sizes[key][0])
    if saved.plan.writes or saved.all_distinct:
        _require_apart(saved, found)
    return found


def _require_apart(saved: SavedEntry, found: Found) -> None:
    """The program was staged for objects that are distinct."""
    written = {id(found.kept.get(write.owner)) for write in saved.plan.writes}
    for position, (target, path) in enumerate(found.mutable):
        is_filled = id(target) in written and type(target) is np.ndarray
        if id(target) in written or saved.all_distinct:
            for other, name in found.mutable[:position] + found.mutable[position + 1 :]:
                overlaps = is_filled and type(other) is np.ndarray
                if other is target or (overlaps and np.shares_memory(other, target)):
                    raise ValueError(f"`{path}` must not share memory with `{name}`")
