"""Capacities for sizes that nothing bounds. Outgrowing one ends the run, which is then retried.

For a kernel, which grows its memory itself, they can be `BOUNDLESS` instead.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import RunError
from tostatic.ir.failures import Overflow
from tostatic.sizes import formulas
from tostatic.sizes.padded import Extent
from tostatic.stage.core import exceptions, guesses, locations, nesting, outside, trace
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import ANY_SIZE, WHOLE_MASKS, Bet, Guess, TooLarge
from tostatic.stage.core.nesting import BOUNDLESS, FIRST_CAPACITY, nest
from tostatic.stage.numbers import indices, open_sizes, scalars


def require_memory(size: int) -> None:
    is_real = not (nesting.is_boundless() or ANY_SIZE in attempt.guesses)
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
    size, site = scalars.Scalar(data, int), locations.site()
    if most is not None:
        is_whole = not isinstance(most, int) or most <= FIRST_CAPACITY or guesses.make(WHOLE_MASKS)
        return most if is_whole else min(_guessed(size, site), most)
    unless_pinned(size)
    bound = indices.bounds(size)[1]
    if ANY_SIZE in attempt.guesses:
        is_open = limits.OPEN // 4 < bound < 4 * limits.OPEN
    else:
        is_open = formulas.current().of(data) is not None
    return max(bound, 0) if bound < 2**20 or is_open else _guessed(size, site)


def is_run_time_size(value: object) -> bool:
    """Whether it is an int that is better taken as a size than made a constant by a refusal."""
    if not isinstance(value, scalars.Scalar) or value.kind not in (int, np.int64):
        return False
    return any(x.bet in (Bet.DATA, Bet.SIZE, Bet.NUMBER) for x in trace.causes_of(value.data))


def extent(size: indices.Index, most: int | None = None) -> int | Extent:
    """A size, as `sizes/` takes it. most: what it is known not to exceed."""
    if indices.is_fixed(size):
        return size
    unless_pinned(size)
    # Some functions give a negative int a meaning, which we cannot know here.
    failure = Failure(RunError, "a size that is known only at run time is negative: {}")
    exceptions.check(indices.compare("ge", size, 0), failure, size.data)
    if most is None or formulas.current().of(size.data) is not None:
        return Extent(size.data, reserve(size.data))
    bound = min(indices.bounds(size)[1], most)
    return Extent(size.data, bound if bound <= FIRST_CAPACITY else reserve(size.data, bound))


def unless_pinned(size: indices.Index) -> None:
    """Start again, if it is an outside int that could be an open size, or else a constant."""
    causes = () if indices.is_fixed(size) else trace.causes_of(size.data)
    # A float is apt to be new on every call, and a kernel takes any size.
    if outside.expects_kernel() and any(map(_is_about_float, causes)):
        return
    if pinned := [x for x in causes if x.bet in (Bet.NUMBER, Bet.MERGE)]:
        for guess in pinned:
            open_sizes.open_number(guess)
        guesses.drop(*pinned)


def _is_about_float(guess: Guess) -> bool:
    text = outside.inputs.numbers.get(str(guess.subject), "0") if guess.bet is Bet.NUMBER else "0"
    return not text.lstrip("-").isdigit()


def _guessed(size: scalars.Scalar, site: locations.Site) -> int:
    nest.unbounded.add(site)
    capacity = nesting.scaled(FIRST_CAPACITY, site)
    require_memory(capacity * 8)
    check(size, capacity, site)
    return capacity
