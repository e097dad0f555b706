"""Exact arithmetic on ints of more than 64 bits, as sequences of uint64 in two's complement.

Bounds decide how many limbs a result has, and a limb is computed only when it is asked for. So
`(a * b + c) & (2**64 - 1)` is one product and one sum, and finding a result's bounds costs no op.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jax import lax

Limb = Any  # An int from 0 to 2**64 - 1, or a JAX scalar of uint64.
Flag = Any  # A bool, or a JAX scalar of one.
MOST_BITS = 512
ONES, _HALF = 2**64 - 1, 2**32 - 1


class TooLong(Exception):
    """A result may have more than `MOST_BITS` bits."""


def count_for(low: int, high: int) -> int:
    bits = max(high, ~low, 0).bit_length() + (low < 0)
    return max(-(-bits // 64), 1)


class Long:
    """An int from `low` to `high`. source: its limbs, the lowest first."""

    def __init__(self, source: Iterable[Limb], low: int, high: int) -> None:
        if max(high, ~low).bit_length() > MOST_BITS:
            raise TooLong
        self.low, self.high, self.count = low, high, count_for(low, high)
        if low == high:
            source = (low >> 64 * i & ONES for i in range(self.count))
        self._source, self._known = iter(source), list[Limb]()

    def __getitem__(self, position: int) -> Limb:
        """Past its count, the sign goes on."""
        if position >= self.count:
            return self.sign
        while len(self._known) <= position:
            self._known.append(next(self._source))
        return self._known[position]

    def __iter__(self) -> Iterator[Limb]:
        return map(self.__getitem__, itertools.count())

    @property
    def limbs(self) -> list[Limb]:
        return list(map(self.__getitem__, range(self.count)))

    @functools.cached_property
    def sign(self) -> Limb:
        """All ones if it is negative, and otherwise zero."""
        if self.low >= 0 or self.high < 0:
            return ONES * (self.high < 0)
        return _sub(0, _right(self[self.count - 1], 63))

    @property
    def most(self) -> int:
        return max(self.high, -self.low)

    def within(self, low: int, high: int) -> Long:
        """The same limbs, given other bounds. It wraps if it lies outside them."""
        return Long(self, low, high)


def constant(value: int) -> Long:
    return Long((), value, value)


def of_array(data: Any, low: int, high: int) -> Long:
    """For a JAX scalar of any integer dtype."""
    return Long((lax.convert_element_type(x, np.uint64) for x in [data]), low, high)


def as_array(limb: Limb) -> Any:
    return np.uint64(limb) if isinstance(limb, int) else limb


# Single limbs


def _folding(
    staged: Callable[..., Any], plain: Callable[..., int], unit: int | None = None
) -> Callable[[Limb, Limb], Limb]:
    """unit: the right operand that changes nothing."""

    def function(a: Limb, b: Limb) -> Limb:
        if isinstance(a, int) and isinstance(b, int):
            return result if type(result := plain(a, b)) is bool else result & ONES
        return a if isinstance(b, int) and b == unit else staged(as_array(a), as_array(b))

    return function


def _commuting(
    staged: Callable[..., Any], plain: Callable[..., int], unit: int, zero: int | None = None
) -> Callable[[Limb, Limb], Limb]:
    """zero: the operand that is the result too."""
    folding = _folding(staged, plain, unit)

    def function(a: Limb, b: Limb) -> Limb:
        a, b = (b, a) if isinstance(a, int) else (a, b)
        return b if isinstance(b, int) and b == zero else folding(a, b)

    return function


def _shifting(
    staged: Callable[..., Any], plain: Callable[..., int]
) -> Callable[[Limb, Limb], Limb]:
    """As in XLA, a count of 64 or more gives zero."""
    folding = _folding(staged, plain, 0)
    return lambda x, n: 0 if _is_zero(x) or (isinstance(n, int) and n > 63) else folding(x, n)


def _is_zero(limb: Limb) -> bool:
    return isinstance(limb, int) and not limb


_add, _mul = _commuting(lax.add, operator.add, 0), _commuting(lax.mul, operator.mul, 1, 0)
_sub, _div = _folding(lax.sub, operator.sub, 0), _folding(lax.div, operator.floordiv, 1)
_and = _commuting(lax.bitwise_and, operator.and_, ONES, 0)
_or = _commuting(lax.bitwise_or, operator.or_, 0, ONES)
_xor = _commuting(lax.bitwise_xor, operator.xor, 0)
_left = _shifting(lax.shift_left, operator.lshift)
_right = _shifting(lax.shift_right_logical, operator.rshift)
_below, _differs = _folding(lax.lt, operator.lt), _folding(lax.ne, operator.ne)


def _select(flag: Flag, a: Limb, b: Limb) -> Limb:
    if isinstance(flag, bool):
        return a if flag else b
    return lax.select(flag, as_array(a), as_array(b))


def _bit(flag: Flag) -> Limb:
    return int(flag) if isinstance(flag, bool) else lax.convert_element_type(flag, np.uint64)


def _leading_zeros(limb: Limb) -> Limb:
    return 64 - limb.bit_length() if isinstance(limb, int) else lax.clz(limb)


def _carry(total: Limb, a: Limb, b: Limb) -> Limb:
    return 0 if _is_zero(a) or _is_zero(b) else _bit(_below(total, a))


def _high_product(a: Limb, b: Limb) -> Limb:
    (a1, a0), (b1, b0) = ((_right(x, 32), _and(x, _HALF)) for x in (a, b))
    middle = _add(_mul(a1, b0), _right(_mul(a0, b0), 32))
    other = _add(_mul(a0, b1), _and(middle, _HALF))
    return _add(_add(_mul(a1, b1), _right(middle, 32)), _right(other, 32))


# Sums, products and bits


def _corners(function: Callable[[int, int], int], a: Long, b: Long) -> tuple[int, int]:
    ends = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(ends), max(ends)


def _summed(a: Iterable[Limb], b: Iterable[Limb], carry: Limb = 0) -> Iterator[Limb]:
    for x, y in zip(a, b):
        yield (total := _add(partial := _add(x, y), carry))
        carry = _or(_carry(partial, x, y), _carry(total, partial, carry))


def _subtracted(a: Iterable[Limb], b: Iterable[Limb]) -> Iterator[Limb]:
    borrow: Limb = 0
    for x, y in zip(a, b):
        yield _sub(partial := _sub(x, y), borrow)
        pairs = (x, y), (partial, borrow)
        borrow = _or(*(0 if _is_zero(q) else _bit(_below(p, q)) for p, q in pairs))


def add(a: Long, b: Long) -> Long:
    return Long(_summed(a, b), *_corners(operator.add, a, b))


def subtract(a: Long, b: Long) -> Long:
    return Long(_subtracted(a, b), *_corners(operator.sub, a, b))


def multiply(a: Long, b: Long) -> Long:
    def row(i: int) -> Iterator[Limb]:
        yield from [0] * i
        carry: Limb = 0
        for limb in b:
            yield (total := _add(low := _mul(a[i], limb), carry))
            is_zero = _is_zero(a[i]) or _is_zero(limb)
            carry = 0 if is_zero else _add(_high_product(a[i], limb), _carry(total, low, carry))

    low, high = _corners(operator.mul, a, b)
    rows = map(row, range(count_for(low, high)))
    return Long(functools.reduce(_summed, rows), low, high)


def power(a: Long, exponent: int) -> Long:
    if exponent > MOST_BITS:
        raise TooLong
    if exponent < 2:
        return a if exponent else constant(1)
    root = power(a, exponent // 2)
    return multiply(multiply(root, root), a) if exponent % 2 else multiply(root, root)


def _span(*numbers: Long) -> tuple[int, int]:
    """The bounds of any bitwise result."""
    top = 1 << max(max(x.high, ~x.low, 0).bit_length() for x in numbers)
    return -top * any(x.low < 0 for x in numbers), top - 1


def and_(a: Long, b: Long) -> Long:
    highs = [x.high for x in (a, b) if x.low >= 0]
    return Long(map(_and, a, b), *((0, min(highs)) if highs else _span(a, b)))


def or_(a: Long, b: Long) -> Long:
    return Long(map(_or, a, b), *_span(a, b))


def xor(a: Long, b: Long) -> Long:
    return Long(map(_xor, a, b), *_span(a, b))


def invert(a: Long) -> Long:
    return Long((_xor(x, ONES) for x in a), ~a.high, ~a.low)


def negate(a: Long) -> Long:
    return subtract(constant(0), a)


def _sign_of(a: Long) -> Long:
    """-1 if it is negative, and otherwise 0."""
    return Long((a.sign for _ in range(1)), -(a.low < 0), -(a.high < 0))


def _turned(a: Long, sign: Long) -> Long:
    """`-a` where the sign is -1."""
    if not sign.low:
        return a
    return subtract(xor(a, sign), sign).within(-a.most, a.most)


def absolute(a: Long) -> Long:
    return _turned(a, _sign_of(a)).within(max(a.low, -a.high, 0), a.most)


def _moved(limbs: Iterable[Limb], position: int, distance: Limb) -> Limb:
    """One limb of these, shifted left by a distance that wraps around if it is negative."""
    parts: list[Limb] = []
    for i, limb in enumerate(limbs):
        count = _add(distance, 64 * (i - position) & ONES)
        parts += _left(limb, count), _right(limb, _sub(0, count))
    return functools.reduce(_or, parts)


def shift_left(a: Long, count: Long) -> Long:
    """The count must not be negative."""
    if count.high > MOST_BITS:
        raise TooLong
    source = (_moved(itertools.islice(a, i + 1), i, count[0]) for i in itertools.count())
    return Long(source, *_corners(operator.lshift, a, count))


def shift_right(a: Long, count: Long) -> Long:
    """The count must be from 0 to 2**63 - 1."""

    def source() -> Iterator[Limb]:
        limbs = [_xor(limb, a.sign) for limb in a.limbs]
        for i in itertools.count():
            yield _xor(_moved(limbs, i, _sub(0, count[0])), a.sign)

    return Long(source(), *_corners(operator.rshift, a, count))


def bit_length(a: Long) -> Long:
    length: Limb = 0
    for i, limb in enumerate(absolute(a).limbs):
        length = _select(_differs(limb, 0), _sub(64 * i + 64, _leading_zeros(limb)), length)
    return Long([length], 0, a.most.bit_length())


def bit_count(a: Long) -> Long:
    counts = (lax.population_count(as_array(limb)) for limb in absolute(a).limbs)
    return Long([functools.reduce(_add, counts)], 0, a.most.bit_length())


# Comparisons


def differs(a: Long, b: Long) -> Flag:
    if a.high < b.low or b.high < a.low:
        return True
    return _differs(functools.reduce(_or, xor(a, b).limbs), 0)


def is_less(a: Long, b: Long) -> Flag:
    difference, are_limbs = subtract(a, b), all(x.low >= 0 and x.count == 1 for x in (a, b))
    if are_limbs and difference.low < 0 <= difference.high:
        return _below(a[0], b[0])
    return _differs(difference.sign, 0)


def is_outside(a: Long, low: int, high: int) -> Flag:
    return _differs(_or(_bit(is_less(a, constant(low))), _bit(is_less(constant(high), a))), 0)


# Division


def _divide_by_halves(rest: Limb, limb: Limb, divisor: Limb) -> tuple[Limb, Limb]:
    """`divmod(rest * 2**64 + limb, divisor)`, where `rest < divisor < 2**32`."""
    quotient: Limb = 0
    for half in (_right(limb, 32), _and(limb, _HALF)):
        digit = _div(dividend := _or(_left(rest, 32), half), divisor)
        quotient, rest = _or(_left(quotient, 32), digit), _sub(dividend, _mul(digit, divisor))
    return quotient, rest


def _divide_pair(rest: Limb, limb: Limb, divisor: Limb) -> tuple[Limb, Limb]:
    """The same for any `rest < divisor`, by Knuth's algorithm D on digits of 32 bits."""
    shift = _leading_zeros(divisor)
    rest = _or(_left(rest, shift), _right(limb, _sub(64, shift)))
    limb, divisor = _left(limb, shift), _left(divisor, shift)
    top, bottom, quotient = _right(divisor, 32), _and(divisor, _HALF), 0
    for half in (_right(limb, 32), _and(limb, _HALF)):
        digit = _div(rest, top)  # At most two too large.
        wanted, left = _mul(digit, bottom), _or(_left(_sub(rest, _mul(digit, top)), 32), half)
        excess = _add(1, _bit(_below(divisor, _sub(wanted, left))))
        digit = _sub(digit, _select(_below(left, wanted), excess, 0))
        rest = _sub(_or(_left(rest, 32), half), _mul(digit, divisor))
        quotient = _or(_left(quotient, 32), digit)
    return quotient, _right(rest, shift)


def _divide_bit_by_bit(a: Long, b: Long) -> tuple[Sequence[Limb], Sequence[Limb]]:
    """The quotient's bits come in below, as the dividend's go out above into the rest."""
    size, room = a.count, (1 << 64 * b.count + 1) - 1
    divisor = Long(b.limbs, b.low, b.high)

    def step(state: tuple[Any, list[Limb]]) -> tuple[Any, list[Limb]]:
        done, old = state
        new = [_moved(old, i, 1) for i in range(len(old) + 1)]
        rest = Long(new[size:], 0, room)
        is_short, reduced = is_less(rest, divisor), subtract(rest, divisor)
        new[0] = _or(new[0], _select(is_short, 0, 1))
        new[size:] = [_select(is_short, rest[i], reduced[i]) for i in range(b.count)]
        return done + 1, list(map(as_array, new))

    start = np.int64(0), list(map(as_array, a.limbs + [0] * b.count))
    _, limbs = lax.while_loop(lambda state: state[0] < 64 * size, step, start)
    return limbs[:size], limbs[size:]


def _divide_magnitudes(a: Long, b: Long) -> tuple[Sequence[Limb], Sequence[Limb]]:
    if b.count > 1:
        return _divide_bit_by_bit(a, b)
    divide_pair = _divide_by_halves if b.high <= _HALF else _divide_pair
    *lower, top = a.limbs
    quotient = [_div(top, b[0])]
    rest = _sub(top, _mul(quotient[0], b[0]))
    for limb in reversed(lower):
        digit, rest = divide_pair(rest, limb, b[0])
        quotient.insert(0, digit)
    return quotient, [rest]


def is_power_of_two(a: Long) -> bool:
    return a.low == a.high > 0 and a.low.bit_count() == 1


def divide(a: Long, b: Long) -> tuple[Long, Long]:
    """`divmod(a, b)`, where `b` is not zero."""
    if is_power_of_two(b):
        return shift_right(a, constant(b.low.bit_length() - 1)), and_(a, constant(b.low - 1))
    size = absolute(b)
    size = size.within(max(size.low, 1), max(size.high, 1))
    dividend = _turned(a, _sign_of(b))
    # For x < 0, `x // b` is `~(~x // b)`, and `x % b` is `b + ~(~x % b)`.
    sign = _sign_of(dividend)
    magnitude = xor(dividend, sign).within(0, max(dividend.high, ~dividend.low))
    both = functools.cache(lambda: _divide_magnitudes(magnitude, size))

    def part(which: int, high: int) -> Long:
        return xor(Long((both()[which][i] for i in itertools.count()), 0, high), sign)

    quotient = part(0, magnitude.high // size.low)
    rest = add(part(1, size.high - 1), and_(size, sign)).within(0, size.high - 1)
    rest = _turned(rest, _sign_of(b)).within(min(b.low + 1, 0), max(b.high - 1, 0))
    return quotient.within(*_corners(operator.floordiv, dividend, size)), rest


# Floats


def to_float(a: Long, scale: int = 0, is_inexact: Flag = False) -> Any:
    """The nearest to `a * 2**scale`. is_inexact: the magnitude is a little more than it seems."""
    top, *higher = absolute(a).limbs
    below, dropped, exponent = 0, _bit(is_inexact), 0
    limbs = [top, *higher]
    for i, limb in enumerate(higher, 1):
        lower = functools.reduce(_or, limbs[: i - 1], _bit(is_inexact))
        new, is_set = (limb, limbs[i - 1], lower, 64 * i), _differs(limb, 0)
        old = top, below, dropped, exponent
        top, below, dropped, exponent = (_select(is_set, *pair) for pair in zip(new, old))
    if higher:
        shift = _leading_zeros(top)
        top = _or(_left(top, shift), _right(below, _sub(64, shift)))
        dropped, exponent = _or(dropped, _left(below, shift)), _sub(exponent, shift)
    # The lowest bit stands for all that are dropped, which can only break a tie.
    value = lax.convert_element_type(as_array(_or(top, _bit(_differs(dropped, 0)))), np.float64)
    unit = _or(_left(_add(exponent, 1023 + scale), 52), _and(a.sign, 1 << 63))
    if isinstance(unit, int):
        return lax.mul(value, np.uint64(unit).view(np.float64))
    return lax.mul(value, lax.bitcast_convert_type(unit, np.float64))


def true_divide(a: Long, b: Long) -> Any:
    """`a / b`, rounded once, where `b` is not zero."""
    if is_power_of_two(b):
        return to_float(a, 1 - b.low.bit_length())
    if b.low == b.high and a.count == 1 and b.most // (b.most & -b.most) > ONES:
        size = _times_reciprocal(absolute(a), b.most)
    else:
        scale = b.most.bit_length() + 55  # The quotient then has two bits more than a float.
        quotient, rest = divide(shift_left(absolute(a), constant(scale)), absolute(b))
        size = to_float(quotient, -scale, differs(rest, constant(0)))
    is_negative = _differs(a.sign, b.sign)
    return size if is_negative is False else lax.select(is_negative, lax.neg(size), size)


def _times_reciprocal(a: Long, b: int) -> Any:
    """`a / b` with no loop, where `b` has an odd factor beyond `a`.

    The quotient is then at least one part in `b * 2**54` from a tie, and the product is nearer.
    """
    scale = 2 * b.bit_length() + 56
    return to_float(multiply(a, constant((1 << scale) // b)), -scale, differs(a, constant(0)))
