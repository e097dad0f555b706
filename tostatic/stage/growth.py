"""Capacities for sizes that nothing bounds. Outgrowing one ends the run, which is then retried."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tostatic.base import limits
from tostatic.ir.failures import Overflow
from tostatic.stage import numbers, state
from tostatic.stage.state import Guess, now
from tostatic.stage.trace import DATA
from tostatic.stage.values import Scalar

FIRST_CAPACITY = 64


class TooLarge(BaseException):
    """Growing further would pass the limit on memory."""


def scaled(capacity: int, site: Hashable) -> int:
    return capacity * now.lessons.capacities.get(site, 1)


def require_memory(size: int) -> None:
    if size > limits.GROWTH_BYTES and now.lessons.capacities:
        raise TooLarge


def check(size: Any, capacity: int, site: Hashable) -> None:
    fits = numbers.compare("le", size, capacity)
    now.flow.check(fits, Overflow(site, capacity), numbers.data(size))


def reserve(data: Any) -> int:
    """A capacity for an array that is made with a run-time size."""
    size, needs = Scalar(data, int), getattr(data, "needs", DATA)
    if pinned := [x for x in needs if isinstance(x, Guess) and x.kind in ("number", "merge")]:
        now.lessons.drop(*pinned)
    if (most := numbers.bounds(size)[1]) < 2**20:
        return max(most, 0)
    now.flow.unbounded.add(state.site())
    capacity = scaled(FIRST_CAPACITY, state.site())
    require_memory(capacity * 8)
    check(size, capacity, state.site())
    return capacity
