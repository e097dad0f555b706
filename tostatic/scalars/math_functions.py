"""The `math` and `cmath` modules, and the builtins of their sort, for run-time numbers."""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.errors import Refusal
from tostatic.numpy.kernels import by_doubling, frexp
from tostatic.scalars import arithmetic as py
from tostatic.scalars import limbs
from tostatic.scalars.arithmetic import Number, Rule, as_float, as_int, require


def to_int(x: Number, rounding: Rule = lambda x: x) -> Number:
    if py.kind_of(x) in (bool, int):
        return as_int(x)
    x = as_float(x)
    require(lax.eq(x, x), int, math.nan)
    require(lax.is_finite(x), int, math.inf)
    py.require_fit(lax.bitwise_and(lax.ge(x, -(2.0**63)), lax.lt(x, 2.0**63)))
    return lax.convert_element_type(rounding(x), np.int64)


def _to_even(x: Number) -> Number:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def round_(number: Number, ndigits: Number = None) -> Number:
    if ndigits is None:
        return to_int(number, _to_even)
    scale = _decimal_scale(ndigits)
    if py.kind_of(number) is not float:
        return as_int(number) if ndigits >= 0 else _round_int(as_int(number), 10**-ndigits)
    if ndigits < 0:
        result = jnp.where(jnp.isfinite(number), number - _remainder(number, scale), number)
        require(jnp.isfinite(result) == jnp.isfinite(number), round, 1.7e308, -308)
        return jnp.copysign(lax.stop_gradient(result), number)
    # Python rounds the exact product. 2.675 * 100 only looks like a tie, as its error shows.
    scaled = number * scale
    (a, b), (c, d) = _halves(lax.stop_gradient(number)), _halves(jnp.float64(scale))
    error = a * c - scaled + a * d + b * c + b * d
    false_tie = (lax.abs(lax.rem(scaled, 1.0)) == 0.5) & (error != 0)
    rounded = _to_even(jnp.where(false_tie, scaled + jnp.sign(error) / 2, scaled))
    result = jnp.copysign(lax.div(rounded, scale), number)
    return jnp.where(lax.abs(scaled) < 2.0**53, result, number)


def round_numpy_scalar(number: Number, ndigits: Number) -> Number:
    """`round(np.float64(x), n)` is NumPy's rounding, which scales, rounds and scales back."""
    scale = _decimal_scale(ndigits)
    if py.kind_of(number) is not float and ndigits >= 0:
        return number
    x = number if py.kind_of(number) is float else as_float(number)
    by = jnp.asarray(scale, x.dtype)
    if ndigits >= 0:
        return lax.div(_to_even(x * by), by)
    return (_to_even(lax.div(x, by)) * by).astype(number.dtype)


def _decimal_scale(ndigits: Number) -> float:
    if not py.is_constant(ndigits):
        what = "`round` to a number of digits known only at run time"
        raise Refusal(what, "Pass a constant, or write round(x * 10.0**n) / 10.0**n.")
    return float(f"1e{abs(ndigits)}")


def _halves(x: Number) -> tuple[Number, Number]:
    """Two floats that sum to `x`, short enough that products of such halves are exact."""
    high = lax.reduce_precision(x, exponent_bits=11, mantissa_bits=25)
    return high, x - high


def _with_error(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum, and exactly what the rounding has lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@jax.custom_jvp
def _fused(x: Number, y: Number, z: Number) -> Number:
    """`x * y + z` with one rounding, by Boldo and Melquiond's rounding to odd."""
    (p, i), (q, j), (r, k) = map(frexp, (x, y, z))
    # Scaled, nothing overflows. An addend that is far smaller only decides a tie.
    r = r * lax.pow(2.0, as_float(jnp.clip(k - i - j, -200, 200)))
    (a, b), (c, d), product = _halves(p), _halves(q), p * q
    high, low = _with_error(r, product)
    low, lost = _with_error(low, a * c - product + a * d + b * c + b * d)
    is_even = lax.bitcast_convert_type(low, np.int64) & 1 == 0
    low = jnp.where(is_even & (lost != 0), lax.nextafter(low, lost * math.inf), low)
    result = jnp.where(k - i - j > 200, z, _scaled(high + low, i + j))
    factors = lax.is_finite(x) & lax.is_finite(y)
    result = jnp.where(factors & (x != 0) & (y != 0) & (z != 0), result, x * y + z)
    return jnp.where(factors & ~lax.is_finite(z), z, result)


_fused.defjvps(lambda t, _, x, y, z: t * y, lambda t, _, x, y, z: t * x, lambda t, *_: t)


def _fma(*args: Number) -> Number:
    x, y, z = (jnp.asarray(as_float(arg), np.float64) for arg in args)
    result = _fused(x, y, z)
    require((result == result) | (x != x) | (y != y) | (z != z), math.fmod, 1.0, 0.0)
    return _real(lambda *_: result, overflows=True)(x, y, z)


def _round_int(x: Number, unit: int) -> Number:
    count, rest = py.floor_divide_ints(x, as_int(unit)), py.modulo_ints(x, unit)
    return py.multiply_ints(count + as_int(rest + (count & 1) > unit // 2), unit)


def _remainder(x: Number, y: Number) -> Number:
    size, unit = lax.abs(x), lax.abs(y)
    rest, odd = lax.rem(size, unit), lax.rem(size, 2 * unit) >= unit
    nearest = jnp.where((rest > unit - rest) | (rest == unit - rest) & odd, rest - unit, rest)
    return jnp.where(jnp.signbit(x), -nearest, nearest)


def _real(staged: Rule, outside: Rule | None = None, overflows: bool = False) -> Rule:
    """A function of floats. `outside` tells the arguments that are not in its domain."""

    def rule(*args: Number) -> Number:
        args = tuple(map(as_float, args))
        if outside:
            require(py.not_(outside(*args)), math.fmod, 1.0, 0.0)
        result = staged(*args)
        if overflows:
            overflow = py.all_of(*map(py.finite, args), py.not_(lax.is_finite(result)))
            require(py.not_(overflow), math.exp, 1e3)
        return result

    return rule


def _log(x: Number, base: Number = None) -> Number:
    if base is not None:
        return py.dividing(float.__truediv__, lax.div)(_log(x), _log(base))
    if py.is_constant(x) and x > 0:
        return math.log(x)
    return _real(lax.log, _not_positive)(x)


def _log_in(base: float, x: Number) -> Number:
    """Exact at the powers of the base, where callers take the floor or the ceiling."""
    result = lax.log(x) / math.log(base)
    nearest = _to_even(result)
    exact = (lax.pow(base, nearest) == x) & lax.is_finite(x)
    return result + lax.stop_gradient(jnp.where(exact, nearest - result, 0.0))


def _gamma(x: Number) -> Number:
    negative = (x < 0) & (lax.rem(lax.floor(x), 2.0) != 0)
    result = jnp.where(negative, -1.0, 1.0) * lax.exp(lax.lgamma(x))
    factorials = np.array([float(math.factorial(n)) for n in range(171)])
    exact = jnp.take(factorials, x.astype(np.int64) - 1, mode="clip")
    is_listed = py.whole(x) & (x <= len(factorials))
    return jnp.where(is_listed, exact + (result - lax.stop_gradient(result)), result)


def hypot(*sides: Number) -> Number:
    # Scaling by a power of two is exact, so that hypot(5, 12) is 13.
    longest = functools.reduce(jnp.fmax, map(abs, sides))
    scale = jnp.where(longest > 1e150, 2.0**-600, jnp.where(longest < 1e-150, 2.0**600, 1.0))
    length = lax.sqrt(sum(lax.square(side * scale) for side in sides)) / scale
    return jnp.where(longest == math.inf, math.inf, length)


def _modf(x: Number) -> tuple[Number, Number]:
    return jnp.copysign(jnp.where(jnp.isinf(x), 0.0, lax.rem(x, 1.0)), x), jnp.trunc(x)


def _frexp(x: Number) -> tuple[Number, Number]:
    mantissa, exponent = frexp(x)
    return mantissa, as_int(exponent)


def _scaled(x: Number, exponent: Number) -> Number:
    third = jnp.clip(as_int(exponent), -3000, 3000)
    steps = (as_float((third + offset) // 3) for offset in range(3))
    return functools.reduce(lambda x, step: x * lax.pow(2.0, step), steps, x)


def _ldexp(x: Number, exponent: Number) -> Number:
    return _real(lambda x: _scaled(x, exponent), overflows=True)(x)


def _isclose(a: Number, b: Number, *, rel_tol: Number = 1e-9, abs_tol: Number = 0.0) -> Number:
    rel_tol, abs_tol = as_float(rel_tol), as_float(abs_tol)
    valid = py.all_of(py.not_(py.lt(rel_tol, 0.0)), py.not_(py.lt(abs_tol, 0.0)))
    require(valid, functools.partial(math.isclose, rel_tol=-1.0), 0.0, 0.0)
    a, b = (py.as_complex(x) if py.kind_of(x) is complex else as_float(x) for x in (a, b))
    near = abs(a - b) <= jnp.maximum(rel_tol * jnp.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | jnp.isfinite(a) & jnp.isfinite(b) & near


def magnitude(x: Number) -> Number:
    """An int's absolute value as a uint64, which holds that of -2**63 too."""
    return lax.abs(as_int(x)).astype(np.uint64)


def _gcd(*args: Number) -> Number:
    return as_int(functools.reduce(jnp.gcd, map(magnitude, args)))


def _lcm(*args: Number) -> Number:
    def of_two(a: Number, b: Number) -> Number:
        return py.multiply_ints(lax.div(a, lax.max(_gcd(a, b), 1)), b)

    any_zero = functools.reduce(jnp.logical_or, (as_int(x) == 0 for x in args))
    sizes = (as_int(magnitude(jnp.where(any_zero, 0, as_int(x)))) for x in args)
    return functools.reduce(of_two, sizes)


def _isqrt(n: Number) -> Number:
    require(py.le(0, n := as_int(n)), math.isqrt, -1)
    root = lax.sqrt(as_float(n)).astype(np.int64)
    return root - as_int(root * root > n)


def _factorial(n: Number) -> Number:
    require(py.le(0, n := as_int(n)), math.factorial, -1)
    py.require_fit(py.le(n, 20))
    return jnp.take(np.array([math.factorial(k) for k in range(21)]), n, mode="clip")


def _choices(function: Rule, n: Number, k: Number = None) -> Number:
    """`math.comb` or `math.perm`, one factor at a time. Both overflow within 40 factors."""
    if k is None:
        return _factorial(n)
    require(py.le(0, n := as_int(n)), function, -1, 1)
    require(py.le(0, k := as_int(k)), function, 1, -1)
    count = jnp.where(k > n, 0, jnp.minimum(k, n - k) if function is math.comb else k)

    def step(i: Number, carry: Any) -> Any:
        (exact, estimate), top, bottom = carry, n - count + i, i if function is math.comb else 1
        return exact // bottom * top + exact % bottom * top // bottom, estimate * top / bottom

    start = jnp.int64(k <= n), jnp.float64(k <= n)
    exact, estimate = lax.fori_loop(1, jnp.minimum(count, 40) + 1, step, start)
    py.require_near(exact, estimate)
    return exact


def modular_power(base: Number, exponent: Number, modulus: Number) -> Number:
    base, exponent, modulus = as_int(base), as_int(exponent), as_int(modulus)
    require(py.ne(modulus, 0), pow, 1, 1, 0)
    size = jnp.maximum(as_int(magnitude(modulus)), 1)
    base = base % size
    if not (py.is_constant(exponent) and exponent >= 0):
        base = jnp.where(exponent < 0, _inverse(base, size, exponent < 0), base)

    most = abs(modulus) if py.is_constant(modulus) else py.MAX

    def times(a: Number, b: Number) -> Number:
        product = limbs.multiply(*(limbs.of_array(x, 0, max(most - 1, 1)) for x in (a, b)))
        divisor = limbs.of_array(size, max(most, 1) if py.is_constant(modulus) else 1, max(most, 1))
        rest = limbs.as_array(limbs.divide(product, divisor)[1][0])
        return lax.convert_element_type(rest, np.int64)

    result = by_doubling(times, 1 % size, base, magnitude(exponent))
    return jnp.where((modulus < 0) & (result != 0), result - size, result)


def _inverse(x: Number, modulus: Number, needed: Any) -> Number:
    def step(carry: Any) -> Any:
        a, b, s, t = carry
        return b, a % b, t, s - a // b * t

    start = modulus, x, jnp.int64(0), jnp.int64(1)
    divisor, _, inverse, _ = lax.while_loop(lambda carry: needed & (carry[1] > 0), step, start)
    require((divisor == 1) | py.not_(needed), pow, 2, -1, 4)
    return inverse % modulus


def _complex(staged: Rule, poles: tuple[complex, ...] = (), overflows: bool = False) -> Rule:
    def rule(z: Number) -> Number:
        z = py.as_complex(z)
        require(py.all_of(*(py.ne(z, pole) for pole in poles)), cmath.log, 0)
        result = staged(z)
        if overflows:
            require(jnp.isfinite(result) | ~jnp.isfinite(z), cmath.exp, 1e3)
        return result

    return rule


def _complex_log(z: Number, base: Number = None) -> Number:
    if base is None:
        return _complex(lax.log, poles=(0j,))(z)
    return _complex_log(z) / _complex(lax.log, poles=(0j, 1 + 0j))(base)


def _complex_sqrt(z: Number) -> Number:
    root = lax.sqrt(z)  # XLA ignores the sign of a zero on the branch cut.
    return lax.complex(root.real, jnp.copysign(root.imag, z.imag))


def _not_positive(x: Number) -> Any:
    return py.le(x, 0.0)


def _no_remainder(x: Number, y: Number) -> Any:
    return (jnp.isinf(x) | (y == 0)) & (x == x) & (y == y)


def _is_pole(x: Number) -> Any:
    return (x <= 0) & py.whole(x)


_length = _real(hypot, overflows=True)
_phase = _complex(lambda z: lax.atan2(z.imag, z.real))


def _rows(module: object, names: str, make: Rule, source: object, **how: Any) -> dict[Any, Rule]:
    """For the functions that this Python has, and JAX has under the same names."""
    present = (name for name in names.split() if hasattr(module, name))
    return {getattr(module, name): make(getattr(source, name), **how) for name in present}


RULES: dict[Any, Rule] = {
    **_rows(math, "cbrt atan atan2 tanh asinh erf erfc nextafter", _real, lax),
    **_rows(math, "exp expm1 sinh cosh", _real, lax, overflows=True),
    **_rows(math, "sin cos tan", _real, lax, outside=jnp.isinf),
    **_rows(math, "copysign isinf isnan fmax fmin signbit", _real, jnp),
    **_rows(cmath, "tan tanh", _complex, lax),
    **_rows(cmath, "exp sin cos sinh cosh", _complex, lax, overflows=True),
    **_rows(cmath, "isfinite isinf isnan", _complex, jnp),
    math.sqrt: _real(lax.sqrt, lambda x: lax.lt(x, 0.0)),
    math.exp2: _real(lambda x: lax.pow(2.0, x), overflows=True),
    math.log: _log,
    math.log2: _real(functools.partial(_log_in, 2.0), _not_positive),
    math.log10: _real(functools.partial(_log_in, 10.0), _not_positive),
    math.log1p: _real(lax.log1p, lambda x: lax.le(x, -1.0)),
    math.pow: lambda a, b: py.power_floats(as_float(a), as_float(b), math.pow),
    math.asin: _real(lax.asin, lambda x: lax.gt(lax.abs(x), 1.0)),
    math.acos: _real(lax.acos, lambda x: lax.gt(lax.abs(x), 1.0)),
    math.acosh: _real(lax.acosh, lambda x: lax.lt(x, 1.0)),
    math.atanh: _real(lax.atanh, lambda x: lax.ge(lax.abs(x), 1.0)),
    math.degrees: _real(lambda x: lax.mul(x, 180 / math.pi)),
    math.radians: _real(lambda x: lax.mul(x, math.pi / 180)),
    math.hypot: _real(hypot),
    math.gamma: _real(_gamma, _is_pole, overflows=True),
    math.lgamma: _real(lax.lgamma, lambda x: _is_pole(x) & lax.is_finite(x), overflows=True),
    math.fabs: _real(lax.abs),
    math.fmod: _real(lax.rem, _no_remainder),
    math.remainder: _real(_remainder, _no_remainder),
    math.modf: _real(_modf),
    math.frexp: _real(_frexp),
    math.ldexp: _ldexp,
    math.isfinite: _real(lax.is_finite),
    math.isclose: _isclose,
    math.floor: lambda x: to_int(x, lax.floor),
    math.ceil: lambda x: to_int(x, lax.ceil),
    math.trunc: to_int,
    math.gcd: _gcd,
    math.lcm: _lcm,
    math.isqrt: _isqrt,
    math.factorial: _factorial,
    math.comb: functools.partial(_choices, math.comb),
    math.perm: functools.partial(_choices, math.perm),
    cmath.sqrt: _complex(_complex_sqrt),
    cmath.log: _complex_log,
    cmath.log10: lambda z: _complex_log(z) / math.log(10),
    cmath.phase: _phase,
    cmath.polar: lambda z: (_length(py.real(z), py.imag(z)), _phase(z)),
    cmath.rect: _real(lambda r, phi: lax.complex(r * lax.cos(phi), r * lax.sin(phi))),
    cmath.isclose: _isclose,
}
if hasattr(math, "fma"):  # Python 3.13
    RULES[math.fma] = _fma
