"""The time that a program of open sizes loses, for each size, beside a program made for that size.

Once the loss would have paid for compiling, the size is *worn*, and gets its own. So the whole
never takes much over twice the best choice's time.
"""

from __future__ import annotations

import math

from tostatic.base import limits

_LEAST_LOSS = 1 / 4  # The share of its time that a program is taken to lose by not knowing a size.
_COUNTED = 4096  # With more sizes than this, the accounts start afresh.
_SLOW = 1e-3  # Seconds.
Sizes = tuple[int, ...]


class Accounts:
    """price: the seconds that compiling takes."""

    def __init__(self) -> None:
        self.price = math.inf
        self.worn: set[Sizes] = set()
        self._lost: dict[Sizes, float] = {}

    def charge(self, sizes: Sizes, room: int, padding: float, running: float) -> None:
        """room: the product of the capacities, or 0 if nothing is padded. The others are times."""
        share = max(1 - math.prod(sizes) / room, _LEAST_LOSS) if room else _LEAST_LOSS
        self._note(sizes, self._lost.get(sizes, 0) + padding + running * share)

    def strike(self, sizes: Sizes, running: float) -> None:
        """For sizes that may lose nearly all of the time: two slow calls in a row wear them."""
        before = self._lost.get(sizes, 0)
        self._lost.clear()  # Sizes that take turns are those that an open one is for.
        self._note(sizes, before + self.price * 2 / 3 if running > _SLOW else 0)

    def _note(self, sizes: Sizes, lost: float) -> None:
        if len(self._lost) > _COUNTED:
            self._lost.clear()
        self._lost[sizes] = lost
        if lost > self.price and len(self.worn) < limits.WORN_SIZES:
            self.worn.add(sizes)
