"""Capacities for sizes that nothing bounds. Outgrowing one ends the run, which is then retried."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tostatic.base import limits
from tostatic.ir.failures import Overflow
from tostatic.stage.core import exceptions, guesses, locations, nesting, trace
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import WHOLE_MASKS, Bet, TooLarge
from tostatic.stage.core.nesting import FIRST_CAPACITY, nest
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import Scalar


def require_memory(size: int) -> None:
    if size > limits.GROWTH_BYTES and attempt.lessons.capacities:
        raise TooLarge


def check(size: indices.Index, capacity: int, site: Hashable) -> None:
    fits = indices.compare("le", size, capacity)
    exceptions.check(fits, Overflow(site, capacity), indices.data(size))


def reserve(data: Any, most: int | None = None) -> int:
    """A capacity for an array that is made with a run-time size. most: the size of its mask."""
    if most is not None:
        is_whole = not isinstance(most, int) or most <= FIRST_CAPACITY or guesses.make(WHOLE_MASKS)
        return most if is_whole else min(_guessed(Scalar(data, int), locations.site()), most)
    size, site = Scalar(data, int), locations.site()
    if pinned := [x for x in trace.causes_of(data) if x.bet in (Bet.NUMBER, Bet.MERGE)]:
        guesses.drop(*pinned)
    bound = indices.bounds(size)[1]
    return max(bound, 0) if bound < 2**20 else _guessed(size, site)


def _guessed(size: Scalar, site: locations.Site) -> int:
    nest.unbounded.add(site)
    capacity = nesting.scaled(FIRST_CAPACITY, site)
    require_memory(capacity * 8)
    check(size, capacity, site)
    return capacity
