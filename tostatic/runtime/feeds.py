"""Takes items from one of the caller's iterators, for a program that has learnt their form."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.runtime import result_forms
from tostatic.runtime.result_forms import Outcome, Part, Sighting, Variant

# The box of a step holds the item. At the end it holds None, and what a generator has returned.
END = Sighting(result_forms.NOTHING.parts * 2, ())
_REMEMBERED = 256


def next_box(iterator: Iterator[object]) -> list[object]:
    try:
        return [next(iterator)]
    except StopIteration as stop:
        return [None, stop.value]


@dataclasses.dataclass(eq=False)
class Feed:
    """position: the iterator's, among the kept objects.

    may_follow_writes: the program may have changed the caller's objects before it asks.
    variants: those in which no part need be asked whether something else refers to it.
    entangled: by what an iterator runs, the positions of the watched places that it can reach.
    """

    position: int
    path: str
    is_in_loop: bool
    is_prepared: bool
    may_follow_writes: bool
    variants: Sequence[Variant] = ()

    def __post_init__(self) -> None:
        self.entangled: dict[object, list[int]] = {}
        self._sightings: dict[tuple[object, ...], Sighting] = {}

    def outcome(self, box: list[object], must_copy: bool) -> Outcome:
        """must_copy: it is kept for a retry, and the iterator may fill its arrays again."""
        for variant in self.variants if len(box) == 1 else ():
            facts: list[Any] = [variant]
            if (leaves := _leaves(variant.parts, box.copy(), facts, must_copy)) is None:
                continue
            if (sighting := self._sightings.get(key := tuple(facts))) is None:
                sighting = Sighting(variant.parts, key[1:], variant.held)  # type: ignore[arg-type]
                if len(self._sightings) < _REMEMBERED:
                    self._sightings[key] = sighting
            return Outcome(sighting, leaves)
        return result_forms.taken_apart(box)


def _leaves(
    parts: Sequence[Part], pending: list[Any], facts: list[Any], must_copy: bool
) -> list[Any] | None:
    """What `taken_apart` would find, far sooner, if an item has just these parts."""
    leaves = []
    for role, kind, detail, ndim in parts:
        value = pending.pop()
        if role == "numpy":
            if type(value) is not np.ndarray or value.dtype != kind or value.ndim != ndim:
                return None
            if (detail or not value.flags.c_contiguous) and result_forms.order_of(value) != detail:
                return None
            facts += value.shape
            value = value.copy() if must_copy else value
        elif role == "jax":
            if not isinstance(value, jax.Array):
                return None
            if (value.dtype, value.weak_type, value.ndim) != (kind, detail, ndim):
                return None
            facts += (value := np.asarray(value)).shape
        elif type(value) is not kind or role not in ("nest", "number"):
            return None
        elif role == "nest":
            if (tuple(value) if kind is dict else len(value)) != detail:
                return None
            pending += reversed(value.values() if kind is dict else value)
            value = None
        leaves.append(value)
    return leaves
