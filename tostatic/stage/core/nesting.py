"""The loops around the point that is being staged, and the capacities that they give."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any

from tostatic.base import limits
from tostatic.stage.core import guesses
from tostatic.stage.core.attempts import PerAttempt, attempt
from tostatic.stage.core.lessons import DATA, FOR_KERNEL, Bet, Causes, Guess, LoopOptions, Restage
from tostatic.stage.core.locations import Site
from tostatic.stage.core.trace import Builder

FREE = 256  # A loop on constants alone runs while staging, for up to this many trips.
HANDFUL = 64  # A loop of this many trips is unrolled if that gives simpler values.
_FEW_COPIES, _MOST_OPS = 8, 1500  # But not if that makes more copies, and more ops, than this.
_MANY_ITEMS = 16
_RESERVED = 2**16  # Beyond this, a bound that is seldom reached is no good as a capacity.
FIRST_CAPACITY = 64
BOUNDLESS = 2**40  # The capacity of what a kernel grows itself. No machine could hold so much.
_FIRST_BYTES = 2**24  # Large items get less room at first.
_FED_ITEMS, _FED_BYTES = 2**18, 2**26


@dataclasses.dataclass(eq=False)
class Loop:
    """trips: the most that it can make, if known.

    start: the moment at which it began to be recorded as a loop.
    growing: for a growing list's place, by serial, how many of its values set the capacity.
    draft: during the first attempt, its trace. is_rough: a loop in that draft was cut short.
    points: the `yield`s at which its trips have left generators.
    counter: has a place `count`, which every trip is known to change.
    is_fed: it takes items from one of the caller's iterators.
    """

    site: Site
    cells: dict[str, Any]
    causes: Causes = DATA
    trips: int | None = None
    exact: bool = False
    is_open: bool = True
    start: int | None = None
    growing: dict[int, int] = dataclasses.field(default_factory=dict)
    stand_ins: dict[Hashable, Any] = dataclasses.field(default_factory=dict)  # Of its entry.
    has_capacity: bool = False
    draft: Builder | None = None
    is_rough: bool = False
    is_fed: bool = False
    counter: object = None
    points: set[Hashable] = dataclasses.field(default_factory=set)

    @property
    def options(self) -> LoopOptions:
        return attempt.lessons.loop_options.get(self.site, LoopOptions())

    def turns(self) -> Iterator[int]:
        """Numbers the attempts that it may take. Each may find just one more point."""
        numbers = itertools.count()
        return itertools.takewhile(lambda n: n < limits.TYPE_CHANGES + len(self.points), numbers)

    def capacity(self, first: int, gain: float, item_bytes: int = 1) -> int:
        """For something of `first` items that gains this many on a trip."""
        self.has_capacity = True
        most = first + gain * (self.trips or math.inf) if gain else first
        if most > _RESERVED and not self.exact and not self.options.max_steps or most == math.inf:
            nest.unbounded.add(self.site)
            more = min(first, _RESERVED // 16)  # Many loops in a row must not each double it.
            most = max(min(FIRST_CAPACITY, _FIRST_BYTES // max(item_bytes, 1)), first + more, 4)
            if self.is_fed and attempt.lessons.has_long_feeds:  # No retry could give it more.
                most = max(most, min(_FED_ITEMS, _FED_BYTES // max(item_bytes, 1)))
        return scaled(max(int(most), 1), self.site)


class _Nest(PerAttempt):
    """loops: the outermost first. unrolled: how many copies of this point unrolling has made.

    unbounded: the sites whose capacity is a mere guess.
    """

    def __init__(self) -> None:
        self.loops: list[Loop] = []
        self.unrolled = 1
        self.unbounded: set[Hashable] = set()

    def starts(self) -> list[int]:
        """The moments at which the recorded loops began."""
        return [loop.start for loop in self.loops if loop.start is not None]

    def unroll_if_short(self, causes: Causes) -> None:
        """If a value is a run-time one only because short loops were kept, start again without."""
        trips = [x.trips or 1 if x.bet is Bet.ROLL else math.inf for x in causes]
        is_short = causes and max(trips) <= HANDFUL and math.prod(trips) * self.unrolled <= FREE
        lessons = attempt.lessons
        if is_short and lessons.too_long.isdisjoint(x.subject for x in causes):
            # A loop whose trips vary, as in a triangle, would start staging again for each count.
            sites = {x.subject for x in causes} & {x.subject for x in lessons.unrolled_freely}
            counts = range(2, min(HANDFUL, FREE // self.unrolled) + 1)
            causes |= {Guess(Bet.ROLL, x, n) for x in sites for n in counts} - lessons.dropped
            lessons.unrolled_freely |= causes
            guesses.drop(*causes)

    def roll_if_long(self, guess: Guess, ops: float, rolls: bool) -> None:
        """Take that back for a loop that comes to so many ops, since a kernel can do without.

        rolls: false if it is unrolled because its items are dear to look up.
        """
        lessons = attempt.lessons
        is_optional = guess in lessons.unrolled_freely or (not rolls and guess.trips > _MANY_ITEMS)
        if is_optional and ops > _MOST_OPS and self.unrolled > _FEW_COPIES:
            taken_back = {x for x in lessons.unrolled_freely if x.subject == guess.subject}
            lessons.unrolled_freely -= taken_back
            lessons.dropped -= taken_back
            lessons.too_long.add(guess.subject)
            raise Restage


nest = _Nest()


def is_boundless() -> bool:
    """Whether a capacity that would be a mere guess is left out."""
    return bool(attempt.lessons.boundless) or FOR_KERNEL in attempt.guesses


def scaled(capacity: int, site: Hashable) -> int:
    lessons = attempt.lessons
    if is_boundless() and (site in lessons.boundless or site in nest.unbounded):
        return BOUNDLESS
    return capacity * lessons.capacities.get(site, 1)
