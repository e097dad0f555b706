"""How much staging has done, and how much of that it has thrown away.

The limits on steps and ops bound one attempt. This bounds the attempts together, and the turns of
loops within one another. It counts work and not time, so the same functions compile everywhere.
"""

from __future__ import annotations

from tostatic.base import limits
from tostatic.stage.core import heap
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.trace import recording

_STEPS_IN_AN_OP = 4  # As far as time goes.


class _Waste(PerAttempt):
    """amount: that of the earlier attempts too."""

    def __init__(self) -> None:
        self.amount = 0


waste = _Waste()


def so_far() -> int:
    """Of this attempt."""
    ops = recording.root.recorded if hasattr(recording, "root") else 0
    return heap.moment() + _STEPS_IN_AN_OP * ops


def if_discarded() -> int:
    """One attempt never uses up the budget, since it may have shown how to stay below a limit."""
    return min(so_far(), limits.WASTED_STEPS // 2)


class Turn:
    """One staging of a loop's body. What its inner loops have thrown away is a part of it."""

    def __init__(self) -> None:
        self._start, self._before = so_far(), waste.amount

    def discard(self) -> None:
        waste.amount = self._before + so_far() - self._start
        if waste.amount > limits.WASTED_STEPS:
            raise limits.exceeded("WASTED_STEPS")
