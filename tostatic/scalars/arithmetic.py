"""Python's operators on numbers, each either a Python constant or a 64-bit JAX scalar.

This is the hot path of scalar loops. So it uses `lax` directly, and what a constant operand
decides is decided here, and not at run time.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.checks import check
from tostatic.errors import Refusal, RunError
from tostatic.numpy.kernels import complex_quotient

Number = Any
Rule = Callable[..., Any]

MIN, MAX = -(2**63), 2**63 - 1
_LARGEST = sys.float_info.max
TOO_BIG = (
    "a Python int computed at run time does not fit in 64 bits. Keep the operands of this step "
    "smaller, write a power as `pow(a, b, m)`, or compute with floats."
)
_NEGATIVE_POWER = (
    "an int to a negative power is a float, and this power was compiled to give an int. "
    "Write float(base) ** exponent."
)
_COMPLEX_POWER = (
    "a negative number to a fractional power is complex, and this power was compiled to give "
    "a float. Write complex(base) ** exponent, or abs(base) ** exponent."
)
_noted = contextvars.ContextVar[list[Any] | None]("noted", default=None)
_KINDS = {"b": bool, "i": int, "u": int, "c": complex}


def is_constant(x: Number) -> bool:
    return isinstance(x, (int, float, complex))


def kind_of(x: Number) -> type:
    return type(x) if is_constant(x) else _KINDS.get(x.dtype.kind, float)


def _folding(staged: Rule, plain: Rule) -> Rule:
    return lambda *args: plain(*args) if all(map(is_constant, args)) else staged(*args)


lt, le = _folding(lax.lt, operator.lt), _folding(lax.le, operator.le)
eq, ne = _folding(lax.eq, operator.eq), _folding(lax.ne, operator.ne)
not_ = _folding(lax.bitwise_not, operator.not_)
finite = _folding(lax.is_finite, math.isfinite)
whole = _folding(lambda x: lax.eq(lax.floor(x), x), lambda x: math.isinf(x) or x.is_integer())
real = _folding(lambda x: lax.real(x) if kind_of(x) is complex else x, lambda x: x.real)
imag = _folding(lambda x: lax.imag(x) if kind_of(x) is complex else 0.0, lambda x: x.imag)


def all_of(*conditions: Any) -> Any:
    if any(condition is False for condition in conditions):
        return False
    unknown = [condition for condition in conditions if condition is not True]
    return functools.reduce(lax.bitwise_and, unknown) if unknown else True


def require(ok: Any, function: Rule, *witness: Any) -> None:
    """Unless `ok`, raise what `function(*witness)` does: the wording varies with the Python."""
    try:
        function(*witness)
    except (ArithmeticError, ValueError) as error:
        check(ok, type(error), str(error).partition(", got ")[0])


def require_fit(ok: Any) -> None:
    if (noted := _noted.get()) is None:
        check(ok, RunError, TOO_BIG)
    else:
        noted.append(ok)


@contextlib.contextmanager
def noting_overflows() -> Iterator[list[Any]]:
    """Within it an overflow does not fail, but makes a flag in the list false."""
    token = _noted.set(flags := list[Any]())
    try:
        yield flags
    finally:
        _noted.reset(token)


def _require_within(x: Number, low: int, high: int) -> None:
    possible = low <= MAX and high >= MIN
    require_fit(possible and all_of(low <= MIN or le(low, x), high >= MAX or le(x, high)))


def require_near(wrapped: Number, estimate: Number) -> None:
    """A result that wrapped is at least 2**64 from the truth, which even a float can tell."""
    require_fit(lax.lt(lax.abs(lax.sub(estimate, as_float(wrapped))), 2.0**62))


def _wrap(constant: int) -> int:
    return (constant - MIN) % 2**64 + MIN


def _is_huge(x: Number) -> bool:
    return isinstance(x, int) and not MIN <= x <= MAX


def _cast(x: Number, dtype: type) -> Number:
    return x if x.dtype == dtype else lax.convert_element_type(x, dtype)


def as_int(x: Number) -> Number:
    if _is_huge(x):
        raise Refusal("this use of an int beyond 64 bits", "Use a smaller int, or a float.")
    if is_constant(x):
        return int(x)
    if x.dtype == np.uint64:
        require_fit(lax.le(x, np.uint64(MAX)))
    return _cast(x, np.int64)


def as_float(x: Number) -> Number:
    return float(x) if is_constant(x) else _cast(real(x), np.float64)


def as_complex(x: Number) -> Number:
    return complex(x) if is_constant(x) else _cast(x, np.complex128)


def by_type(ints: Rule, floats: Rule | None = None, complexes: Rule | None = None) -> Rule:
    """The rule that promotes its operands as Python does, and picks the version for that type."""

    def rule(*args: Number) -> Any:
        kinds = set(map(kind_of, args))
        if complexes and complex in kinds:
            return complexes(*map(as_complex, args))
        if floats and float in kinds:
            return floats(*map(as_float, args))
        return ints(*(x if _is_huge(x) else as_int(x) for x in args))

    return rule


def add_ints(a: Number, b: Number) -> Number:
    a, b = (b, a) if is_constant(a) else (a, b)
    if is_constant(b):
        _require_within(a, MIN - b, MAX - b)
        return lax.add(a, _wrap(b))
    total = lax.add(a, b)
    require_fit(lax.eq(lax.lt(total, a), lax.lt(b, 0)))
    return total


def subtract_ints(a: Number, b: Number) -> Number:
    if is_constant(b):
        return add_ints(a, -b)
    if is_constant(a):
        _require_within(b, a - MAX, a - MIN)
        return lax.sub(_wrap(a), b)
    difference = lax.sub(a, b)
    require_fit(lax.eq(lax.gt(difference, a), lax.lt(b, 0)))
    return difference


def multiply_ints(a: Number, b: Number) -> Number:
    a, b = (b, a) if is_constant(a) else (a, b)
    if a is b:
        return power_ints(a, 2)
    if not is_constant(b):
        product = lax.mul(a, b)
        require_near(product, lax.mul(as_float(a), as_float(b)))
        return product
    if b:
        low, high = (MIN, MAX) if b > 0 else (MAX, MIN)
        _require_within(a, -(-low // b), high // b)
    return lax.mul(a, _wrap(b))


def dividing(function: Rule, rule: Rule) -> Rule:
    def checked(a: Number, b: Number) -> Any:
        zero = kind_of(b)(0)
        require(ne(b, zero), function, kind_of(a)(1), zero)
        return rule(a, b)

    return checked


def divide(a: Number, b: Number) -> Number:
    if complex in (kind_of(a), kind_of(b)):
        return complex_quotient(as_complex(a), as_complex(b), lax.div)
    if float in (kind_of(a), kind_of(b)):
        return lax.div(as_float(a), as_float(b))
    return divide_ints(as_int(a), as_int(b))


def divide_ints(a: Number, b: Number) -> Number:
    """The quotient rounded once, by long division with two signed digits of 28 bits.

    A float tells the nearest digit, which leaves a rest that 64 bits can hold.
    """
    (rest, a_unit), (divisor, b_unit) = _normalised(a), _normalised(b)
    step, digits = lax.div(2.0**28, as_float(divisor)), list[Number]()
    for _ in range(2):
        digits.append(as_int(lax.floor(lax.add(lax.mul(as_float(rest), step), 0.5))))
        rest = lax.sub(lax.mul(rest, 2**28), lax.mul(digits[-1], divisor))
    # The lowest bit stands for the rest, which can only break a tie.
    bits = lax.add(lax.add(lax.mul(digits[0], 2**29), lax.mul(digits[1], 2)), lax.sign(rest))
    return lax.mul(as_float(bits), lax.div(lax.mul(a_unit, 2.0**-57), b_unit))


def _normalised(x: Number) -> tuple[Number, Number]:
    """An int of 63 bits, or zero; and a signed power of two by which it is `x * 2**62`."""
    if is_constant(x):
        places = max(x.bit_length() - 1, 0)
        return abs(x) << 62 >> places, math.copysign(2.0**places, x)
    size = _cast(lax.abs(x), np.uint64)
    zeros = lax.clz(lax.bitwise_or(size, np.uint64(1)))
    top = lax.shift_right_logical(lax.shift_left(size, zeros), np.uint64(1))
    unit = as_float(lax.shift_right_logical(np.uint64(2**63), zeros))
    return _cast(top, np.int64), lax.select(lax.lt(x, 0), lax.neg(unit), unit)


def _rounded_up(rest: Number, b: Number) -> Any:
    """Whether the division by `b` that left `rest` truncated towards zero from below it."""
    zero = kind_of(rest)(0)
    if is_constant(b):
        return lax.lt(rest, zero) if b > 0 else lax.gt(rest, zero)
    return lax.select(lax.lt(b, zero), lax.gt(rest, zero), lax.lt(rest, zero))


def _is_power_of_two(x: Number) -> bool:
    return isinstance(x, int) and x > 0 and x.bit_count() == 1


def floor_divide_ints(a: Number, b: Number) -> Number:
    if _is_power_of_two(b):
        return lax.shift_right_arithmetic(a, b.bit_length() - 1)
    if _is_huge(b):
        return lax.neg(as_int(_rounded_up(a, b)))
    if (may_be_minus_one := eq(b, -1)) is not False:
        require_fit(not_(all_of(may_be_minus_one, eq(as_int(a), MIN))))
    return lax.sub(lax.div(as_int(a), b), as_int(_rounded_up(lax.rem(a, b), b)))


def modulo_ints(a: Number, b: Number) -> Number:
    if _is_huge(b):
        wraps = _rounded_up(a, b)
        result = lax.select(wraps, lax.add(a, _wrap(b)), a)
        require_near(result, as_float(a) + as_float(wraps) * float(max(-(2**65), min(b, 2**65))))
        return result
    if _is_power_of_two(b):
        return lax.bitwise_and(a, b - 1)
    rest = lax.rem(as_int(a), b)
    return lax.select(_rounded_up(rest, b), lax.add(rest, b), rest)


def floor_divide_floats(a: Number, b: Number) -> Number:
    rest = lax.rem(a, b)
    nearly_whole = lax.sub(lax.div(lax.sub(a, rest), b), as_float(_rounded_up(rest, b)))
    below = lax.floor(nearly_whole)
    result = lax.add(below, as_float(lax.gt(lax.sub(nearly_whole, below), 0.5)))
    return jnp.copysign(result, lax.div(a, b))


def modulo_floats(a: Number, b: Number) -> Number:
    rest = lax.rem(a, b)
    result = lax.select(_rounded_up(rest, b), lax.add(rest, b), rest)
    return jnp.copysign(result, b)  # Only a zero can have the wrong sign.


def _root(limit: int, degree: int) -> int:
    """The largest int whose power is within the limit."""
    guess = round(limit ** (1 / degree))
    return guess - (guess ** min(degree, 64) > limit)


def power_ints(a: Number, b: Number) -> Number:
    if is_constant(b):
        if b < 0:
            return power_floats(as_float(a), float(b))
        if b > 1:
            _require_within(a, -_root(MAX + b % 2, b), _root(MAX, b))
        return lax.integer_pow(a, min(b, 64 + b % 2))
    negative = lax.lt(b, 0)
    require(not_(all_of(eq(as_int(a), 0), negative)), operator.pow, 0, -1)
    check(not_(negative), RunError, _NEGATIVE_POWER)
    if is_constant(a) and a == 2:
        _require_within(b, MIN, 62)
        return lax.shift_left(1, b)
    # Past 63 only -1, 0 and 1 have powers that fit, and then only the parity matters.
    bits = lax.min(b, lax.bitwise_or(b & 1, 62))
    result, square = jnp.int64(1), a
    for bit in range(6):
        result = lax.select(lax.ne(lax.bitwise_and(bits, 1 << bit), 0), result * square, result)
        square = _wrap(square * square) if is_constant(square) else lax.mul(square, square)
    require_near(result, lax.pow(as_float(a), as_float(b)))
    return result


def power_floats(a: Number, b: Number, function: Rule = operator.pow) -> Number:
    """`a ** b`, or `math.pow(a, b)`, which differs only in its errors."""
    if is_constant(b) and b in (2, 3, 4):
        result = lax.integer_pow(a, int(b))
        require(lax.eq(finite(result), finite(a)), function, 1e300, 2.0)
        return result
    require(not_(all_of(lt(b, 0.0), eq(a, 0.0), finite(b))), function, 0.0, -1.0)
    is_real = not_(all_of(not_(whole(b)), lt(a, 0.0), finite(a), finite(b)))
    if function is math.pow:
        require(is_real, function, -1.0, 0.5)
    else:
        check(is_real, RunError, _COMPLEX_POWER)
    result = lax.pow(a, b)
    if not (is_constant(b) and 0 <= b <= 1):
        require(not_(all_of(finite(a), finite(b), not_(finite(result)))), function, 1e300, 2.0)
    return result


def power_complexes(a: Number, b: Number) -> Number:
    bad_for_zero = not_(all_of(eq(imag(b), 0.0), not_(lt(real(b), 0.0))))
    require(not_(all_of(bad_for_zero, eq(a, 0j))), operator.pow, 0j, -1)
    if is_constant(b) and b in range(-100, 101):
        result = lax.integer_pow(a, int(b.real))
    else:
        result = jnp.where(eq(b, 0j), 1, jnp.where(eq(a, 0j), 0, lax.pow(a, b)))
    require(jnp.isfinite(result) | ~jnp.isfinite(a) | ~jnp.isfinite(b), pow, 1e300 + 0j, 2.5)
    return result


def shift_left(a: Number, count: Number) -> Number:
    require(le(0, count), operator.lshift, 1, -1)
    if is_constant(count):
        return multiply_ints(a, 1 << min(max(count, 0), 64))
    result = lax.shift_left(as_int(a), count)
    require_fit(lax.eq(lax.shift_right_arithmetic(result, count), a))
    return result


def shift_right(a: Number, count: Number) -> Number:
    require(le(0, count), operator.rshift, 1, -1)
    return lax.shift_right_arithmetic(as_int(a), as_int(count))


def bitwise(staged: Rule, hides_high_bits: tuple[int, int]) -> Rule:
    """hides_high_bits: the ints that give a 64-bit result with a constant beyond 64 bits."""

    def rule(a: Number, b: Number) -> Number:
        a, b = (b, a) if is_constant(a) else (a, b)
        if kind_of(a) is kind_of(b) is bool:
            return staged(a, b)
        if _is_huge(b):
            _require_within(as_int(a), *hides_high_bits)
            b = _wrap(b)
        return staged(as_int(a), as_int(b))

    return rule


_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def compare(name: str, a: Number, b: Number) -> Any:
    """Exactly, as Python does: converting an int to a float would round it."""
    if complex in (kind_of(a), kind_of(b)):
        same = all_of(compare("eq", real(a), real(b)), compare("eq", imag(a), imag(b)))
        return same if name == "eq" else not_(same)
    staged, plain = getattr(lax, name), getattr(operator, name)
    if is_constant(a) and is_constant(b):
        return plain(a, b)
    if is_constant(a) or (not is_constant(b) and kind_of(a) is float and kind_of(b) is not float):
        return compare(_MIRRORED[name], b, a)
    if is_constant(b):
        return _compare_with_constant(name, a, b)
    if kind_of(b) is not float:
        return staged(as_int(a), as_int(b))
    if kind_of(a) is not int:
        return staged(as_float(a), b)
    # Both parts of the int are exact as floats, and so is the difference wherever it matters.
    low = lax.rem(a, 2048)
    return staged(as_float(low), lax.sub(b, as_float(lax.sub(a, low))))


def _compare_with_constant(name: str, a: Number, b: Number) -> Any:
    near: float
    if kind_of(a) is float:
        near = float(b if isinstance(b, float) else max(-_LARGEST, min(b, _LARGEST)))
    elif MIN <= b <= MAX:
        a, near = as_int(a), int(b)
    else:
        return getattr(operator, name)(0, b)
    if near != b and b == b:
        # No value of a's type lies between `near` and the constant.
        if name in ("eq", "ne"):
            return name == "ne"
        below, above = ("le", "gt") if near < b else ("lt", "ge")
        name = below if name in ("lt", "le") else above
    return getattr(lax, name)(a, near)
