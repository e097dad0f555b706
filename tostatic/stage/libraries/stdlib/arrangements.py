"""Index arithmetic for `itertools.combinations` and the like, which become counted loops.

It has no branch and no inner loop, so its size depends only on the length of a tuple.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tostatic.base import limits
from tostatic.stage.core import anatomy, calls, guesses, locations, operations, protocol
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import HANDFUL
from tostatic.stage.core.protocol import Seq
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import sequence
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, add, compare, select, sub

Positions = tuple[Index, ...]
_MOST = 2**62  # No loop gets this far.


def width(length: object) -> int:
    return indices.require_fixed(operations.index(length), "is the length of each tuple")


def ranks(count: Index, *pools: object) -> Iterator[Any]:
    """`range(count)`, for a loop that picks from `pools`."""
    count = min(count, _MOST) if indices.is_fixed(count) else count
    rolls = all(_may_roll(pool, indices.fixed_or(count, _MOST)) for pool in pools)
    return iteration.over(_rolled if rolls else _unrolled, count)


def _may_roll(pool: object, trips: int) -> bool:
    """A short pool may give a long loop, and then a run-time pick of numbers is the cheaper."""
    if sequence(pool).rolls:
        return True
    leaves = list(protocol.leaves(tuple(iteration.items_of(pool))))
    if trips <= HANDFUL or any(map(anatomy.is_object, leaves)):
        return False
    if any(isinstance(leaf, str) for leaf in leaves):  # Less can be done with a run-time one.
        return trips > limits.UNROLLED_TRIPS and guesses.make(Guess(Bet.ROLL, locations.site()))
    return True


def _rolled(count: Index) -> Seq:
    return Seq(lambda: count, lambda i: i)


def _unrolled(count: Index) -> Seq:
    return _rolled(count)._replace(rolls=False)


def picked(pool: object, positions: Positions) -> tuple[object, ...]:
    return tuple(map(sequence(pool).get, positions))


def one_of_each(rank: Index, *pools: object) -> tuple[object, ...]:
    seqs = list(map(sequence, pools))
    digits = _digits_from_last(rank, [seq.length() for seq in seqs])
    return tuple(seq.get(digit) for seq, digit in zip(seqs, reversed(digits)))


def count_of_products(*pools: object) -> Index:
    sizes = [sequence(pool).length() for pool in pools]
    return functools.reduce(functools.partial(calls.call, operator.mul), sizes, 1)


def first_combination(length: int, gap: int) -> Positions:
    return tuple(i * gap for i in range(length))


def next_combination(positions: Positions, size: Index, gap: int) -> Positions:
    """The last position that can go up does, and those after it follow, each `gap` further on."""
    last = len(positions) - 1
    is_full = [compare("eq", x, sub(size, 1 + (last - i) * gap)) for i, x in enumerate(positions)]
    result: list[Index] = []
    for position, follows, goes_up in zip(positions, is_full, [*is_full[1:], True]):
        own = select(goes_up, add(position, 1), position)
        result.append(select(follows, add(result[-1], gap), own) if result else own)
    return tuple(result)


def permutation(rank: Index, size: Index, length: int) -> Positions:
    """Each digit of `rank` counts among the positions that those before it have left."""
    positions: list[Index] = []
    for digit in _digits_from_last(rank, [sub(size, i) for i in range(length)]):
        positions = [digit, *map(functools.partial(_past, digit), positions)]
    return tuple(positions)


def _past(taken: Index, position: Index) -> Index:
    return select(compare("ge", position, taken), add(position, 1), position)


def _digits_from_last(number: Index, bases: Sequence[Index]) -> list[Index]:
    digits = []
    for base in reversed(bases[1:]):
        rest = indices.divide(number, base)
        digit = sub(number, indices.mul(rest, base))
        digits.append(indices.bounded(digit, 0, indices.bounds(base)[1] - 1))
        number = rest
    return [*digits, number] if bases else []
