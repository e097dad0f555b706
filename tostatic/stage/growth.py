"""Capacities for sizes that nothing bounds. Outgrowing one ends the run, which is then retried."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

from tostatic import limits
from tostatic.errors import RunError
from tostatic.stage import numbers, state
from tostatic.stage.state import Guess, now
from tostatic.stage.trace import DATA
from tostatic.stage.values import Scalar

FIRST_CAPACITY = 64


@dataclasses.dataclass(frozen=True)
class Overflow:
    """A check's failure: what `site` reserved was too small. Its detail is the size needed."""

    site: Hashable
    capacity: int

    def __str__(self) -> str:
        return f"more than {self.capacity} items"

    def exception(self, detail: int) -> BaseException:
        return RunError(
            f"a list or array outgrew its capacity of {self.capacity} items, and this call cannot "
            "be retried with more. State a bound with `tostatic.loop_options(max_steps=...)`."
        )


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
