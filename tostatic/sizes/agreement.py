"""Finds which run-time sizes a function needs to be equal, by trying it on fixed shapes.

A trial gives each run-time size a number. Sizes with the same number must agree. A number that is
not one of the arguments' fixed sizes stands for any size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from tostatic.base import limits

Trial = tuple[int, ...]
Passes = Callable[[Trial], bool]


def stand_ins(taken: Sequence[int]) -> Iterator[int]:
    """Numbers for sizes that could be anything. They divide well, and no two add up to a third."""
    return (n for n in itertools.count(84, 24) if n not in taken)


def replaced(trial: Trial, members: Sequence[int], number: int) -> Trial:
    return tuple(number if at in members else old for at, old in enumerate(trial))


def groups(trial: Trial, fixed: Sequence[int]) -> dict[int, list[int]]:
    """The sizes that are tied to another or to a fixed size, by their number."""
    every = {number: [at for at, n in enumerate(trial) if n == number] for number in trial}
    return {n: members for n, members in every.items() if len(members) > 1 or n in fixed}


def loosest(passes: Passes, count: int, fixed: Sequence[int]) -> Trial | None:
    """The trial that passes with the fewest ties, if ties are what the function needs."""
    numbers = [next(stand_ins(fixed)), *fixed]
    uniform = [(number,) * count for number in numbers]
    trials = itertools.chain(uniform, itertools.product(numbers, repeat=count))
    trial = next(filter(passes, itertools.islice(trials, limits.SIZE_TRIALS)), None)
    if trial is None or count > limits.TIED_SIZES:
        return None
    while looser := next(filter(passes, _untied(trial, fixed)), None):
        trial = looser
    # `reshape(-1, 5)` accepts 5, and `cross` accepts 3, but neither demands it.
    others = [
        replaced(trial, members, other)
        for number, members in groups(trial, fixed).items()
        for other in {number - 1, number + 1, 2 * number} - {number, 1, -1}
        if number in fixed
    ]
    return None if any(map(passes, others)) else trial


def _untied(trial: Trial, fixed: Sequence[int]) -> Iterator[Trial]:
    fresh = next(stand_ins([*fixed, *trial]))
    for number, members in groups(trial, fixed).items():
        for count in range(1, len(members) // (1 if number in fixed else 2) + 1):
            for part in itertools.combinations(members, count):
                yield replaced(trial, part, fresh)


def with_ones(trial: Trial, fixed: Sequence[int]) -> Iterator[Trial]:
    """The trials in which some of the tied sizes are 1, which broadcasting would accept."""
    tied = groups(trial, fixed)
    members = sorted(itertools.chain(*tied.values()))
    subsets = (itertools.combinations(members, n) for n in range(1, len(members) + 1))
    for ones in itertools.chain(*subsets):
        # A group that is 1 throughout agrees anyway, unless it is tied to a fixed size.
        if all(number in fixed or not set(group) <= set(ones) for number, group in tied.items()):
            yield replaced(trial, ones, 1)
