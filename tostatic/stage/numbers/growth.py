"""Capacities for sizes that nothing bounds. Outgrowing one ends the run, which is then retried.

For a kernel, which grows its memory itself, they can be `BOUNDLESS` instead.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import RunError
from tostatic.ir.failures import Overflow
from tostatic.stage.core import exceptions, guesses, locations, nesting, outside, trace
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import WHOLE_MASKS, Bet, TooLarge
from tostatic.stage.core.nesting import BOUNDLESS, FIRST_CAPACITY, nest
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import Scalar


def require_memory(size: int) -> None:
    is_real = not (nesting.is_boundless() or outside.inputs.has_open_sizes)
    if size > limits.GROWTH_BYTES and attempt.lessons.capacities and is_real:
        raise TooLarge


def check(size: indices.Index, capacity: int, site: Hashable, item_bytes: int = 8) -> None:
    failure: Failure | Overflow = Overflow(site, capacity)
    if capacity >= BOUNDLESS:
        capacity = limits.GROWTH_BYTES // max(item_bytes, 1)
        failure = Failure(RunError, limits.TOO_LARGE)
    exceptions.check(indices.compare("le", size, capacity), failure, indices.data(size))


def reserve(data: Any, most: int | None = None) -> int:
    """A capacity for an array that is made with a run-time size. most: the size of its mask."""
    if most is not None:
        is_whole = not isinstance(most, int) or most <= FIRST_CAPACITY or guesses.make(WHOLE_MASKS)
        return most if is_whole else min(_guessed(Scalar(data, int), locations.site()), most)
    size, site = Scalar(data, int), locations.site()
    if pinned := [x for x in trace.causes_of(data) if x.bet in (Bet.NUMBER, Bet.MERGE)]:
        guesses.drop(*pinned)
    bound = indices.bounds(size)[1]
    is_open = outside.inputs.has_open_sizes and limits.OPEN // 4 < bound < 4 * limits.OPEN
    return max(bound, 0) if bound < 2**20 or is_open else _guessed(size, site)


def _guessed(size: Scalar, site: locations.Site) -> int:
    nest.unbounded.add(site)
    capacity = nesting.scaled(FIRST_CAPACITY, site)
    require_memory(capacity * 8)
    check(size, capacity, site)
    return capacity
