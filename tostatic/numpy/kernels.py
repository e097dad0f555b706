"""What each elementwise ufunc computes.

A kernel gets arrays of the loop's dtypes. Each has the result's shape or none, and a constant is
still an `np.ndarray`. Scalar loops are made of these, so they emit as few primitives as they can.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.base.checks import check
from tostatic.numpy.casts import cast
from tostatic.sizes.meanings import meant
from tostatic.sizes.padded import Padded

Kernel = Callable[..., Any]


def constant(x: Any) -> Any:
    """The value of a constant scalar, and otherwise None."""
    return x.item() if isinstance(x, (np.ndarray, np.generic)) and not x.ndim else None


def _positive(x: Any) -> bool:
    return (constant(x) or 0) > 0


def _by_kind(other: Kernel, **kernels: Kernel) -> Kernel:
    """Each keyword spells the dtype kinds that its kernel serves."""
    table = {kind: kernel for kinds, kernel in kernels.items() for kind in kinds}
    return lambda x, *rest: table.get(x.dtype.kind, other)(x, *rest)


def _same(x: Array) -> Array:
    return x


def complex_quotient(a: Array | complex, b: Array | complex, scaled: Kernel) -> Array:
    """By Smith's steps, which Python and NumPy take. They differ in how a part is `scaled` down."""
    is_wide = abs(jnp.real(b)) >= abs(jnp.imag(b))
    large, small, p, q = (
        jnp.where(is_wide, first(z), second(z))
        for z in (b, a)
        for first, second in ((jnp.real, jnp.imag), (jnp.imag, jnp.real))
    )
    ratio = small / large
    real, imag = p + q * ratio, jnp.where(is_wide, q - p * ratio, p * ratio - q)
    size = jnp.broadcast_to(large + small * ratio, real.shape)
    result = lax.complex(scaled(real, size), scaled(imag, size))
    return jnp.where(jnp.isfinite(result), result, jnp.divide(a, b))


def divide(x: Any, y: Any) -> Array:
    """`x / y`, in the dtype of `x`."""
    if not hasattr(y, "dtype") or y.dtype != x.dtype:
        y = cast(y if isinstance(y, (int, float)) else jnp.asarray(y), x.dtype)
    if x.dtype.kind != "c":
        return jnp.divide(x, y)
    quotient = complex_quotient(x, y, lambda part, size: part * (1 / size))
    by_parts = lax.complex(divide(x.real, y.real), divide(x.imag, y.real))
    return jnp.where((y.imag == 0) & ~jnp.isfinite(quotient), by_parts, quotient)


def grid(first: Any, step: Array, counts: Array) -> Array:
    return first + counts.astype(step.dtype) * step


def _int_floor_divide(x: Array, y: Array) -> Array:
    if not _positive(y):
        return jnp.where(y == 0, 0, jnp.floor_divide(x, y))
    if constant(y).bit_count() == 1:
        return _right_shift(x, x.dtype.type(constant(y).bit_length() - 1))
    if x.dtype.kind == "u":
        return lax.div(x, y)
    # For a negative x, `x // y` is `~(~x // y)`, and `~x` is not negative.
    sign = _right_shift(x, x.dtype.type(8 * x.dtype.itemsize - 1))
    return lax.bitwise_xor(lax.div(lax.bitwise_xor(x, sign), y), sign)


def _int_remainder(x: Array, y: Array) -> Array:
    if not _positive(y):
        return jnp.remainder(x, y)
    if constant(y).bit_count() == 1:
        return lax.bitwise_and(x, x.dtype.type(constant(y) - 1))
    rest = lax.rem(x, y)
    if x.dtype.kind == "u":
        return rest
    return lax.select(lax.lt(rest, x.dtype.type(0)), lax.add(rest, y), rest)


def _float_remainder(x: Array, y: Array) -> Array:
    rest = lax.rem(x, y)
    if _positive(y):
        return lax.abs(lax.select(lax.lt(rest, x.dtype.type(0)), lax.add(rest, y), rest))
    return jnp.copysign(jnp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest), y)


def _float_floor_divide(x: Array, y: Array) -> Array:
    rest = lax.rem(x, y)
    whole = jnp.rint((x - rest) / y) - ((rest != 0) & ((rest < 0) != (y < 0)))
    whole = jnp.where(whole == 0, jnp.copysign(whole, lax.div(x, y)), whole)
    return whole if _positive(y) else jnp.where(y == 0, lax.div(x, y), whole)


def by_doubling(combine: Kernel, start: Array, x: Array, count: Array) -> Array:
    """Combine `start` with `x`, `count` times."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, x, count = state
        return jnp.where(count & 1, combine(total, x), total), combine(x, x), count >> 1

    return lax.while_loop(lambda state: jnp.any(state[2] > 0), step, (start, x, count))[0]


def _int_power(x: Array, y: Array) -> Array:
    if constant(y) is not None and constant(y) >= 0 and constant(y) < 2**31:
        return lax.integer_pow(x, constant(y))
    x, y = jnp.broadcast_arrays(x, y)
    check(jnp.all(y >= 0), ValueError, "Integers to negative integer powers are not allowed.")
    # `jnp.power` reads only the exponent's lowest six bits.
    return by_doubling(operator.mul, jnp.ones_like(x), x, y)


def _float_power(x: Array, y: Array) -> Array:
    if constant(y) == 2:
        return lax.mul(x, x)
    if constant(y) in (-1, 0, 1, 3, 4):
        return lax.integer_pow(x, int(constant(y).real))
    return lax.pow(x, y)


def _exact_at_powers(log: Kernel, base: float) -> Kernel:
    """XLA's `log2(8)` is just under 3, which `int` and `floor` would show."""

    def kernel(x: Array) -> Array:
        near = log(x)
        if x.dtype.kind == "c":
            return near
        whole = lax.stop_gradient(jnp.rint(near))
        exact = (jnp.power(base, whole) == x) & (jnp.abs(whole - near) < 1e-4)
        return near + lax.stop_gradient(jnp.where(exact, whole - near, 0))

    return kernel


def _cube_root(x: Array) -> Array:
    """The C library's is just under a whole root where NumPy's may be exact."""
    arguments = {
        "operands": [Padded(x, x.shape)],
        "params": {"is_numpys": True},
        "sizes": [x.shape],
    }

    def refined() -> Array:
        root = lax.cbrt(x)
        step = lax.stop_gradient((x / (root * root) - root) / 3)  # Newton's.
        return jnp.where(jnp.isfinite(step), root + step, root)

    return meant("cbrt", arguments, refined)


def _comparison(primitive: Kernel, compare: Kernel) -> Kernel:
    def kernel(x: Any, y: Any) -> Array:
        if x.dtype != y.dtype:  # One is int64 and the other uint64.
            below = compare(0, 1) if x.dtype.kind == "i" else compare(1, 0)
            negative = (x if x.dtype.kind == "i" else y) < 0
            return jnp.where(negative, below, primitive(cast(x, np.uint64), cast(y, np.uint64)))
        if x.dtype.kind == "c" and primitive not in (lax.eq, lax.ne):
            return compare(jnp.asarray(x), y) & ~jnp.isnan(x) & ~jnp.isnan(y)
        return primitive(x, y)

    return kernel


def _extreme(primitive: Kernel, keeps_first: Kernel) -> Kernel:
    def of_complex(x: Array, y: Array) -> Array:
        return jnp.where(jnp.isnan(x) | (keeps_first(x, y) & ~jnp.isnan(y)), x, y)

    return _by_kind(primitive, c=of_complex)


def _skipping_nan(extreme: Kernel) -> Kernel:
    return lambda x, y: jnp.where(jnp.isnan(y), x, jnp.where(jnp.isnan(x), y, extreme(x, y)))


def _scaled(numerator: float, denominator: float) -> Kernel:
    """NumPy works out the factor in the precision that it multiplies in."""

    def kernel(x: Array) -> Array:
        kind = np.promote_types(x.dtype, np.float32).type
        return cast(cast(x, kind) * (kind(numerator) / kind(denominator)), x.dtype)

    return kernel


def _logical(primitive: Kernel) -> Kernel:
    return lambda *xs: primitive(*(cast(x, bool) for x in xs))


def _complex_reciprocal(x: Array) -> Array:
    is_flat = jnp.abs(x.imag) <= jnp.abs(x.real)
    large, small = jnp.where(is_flat, x.real, x.imag), jnp.where(is_flat, x.imag, x.real)
    ratio = small / large
    size = large + small * ratio
    return lax.complex(jnp.where(is_flat, 1, ratio) / size, -jnp.where(is_flat, ratio, 1) / size)


def frexp(x: Array) -> tuple[Array, Array]:
    """From JAX 0.12 on, its own takes a subnormal for zero."""
    info = jnp.finfo(jnp.result_type(x))
    is_tiny = (jnp.abs(x) < info.tiny) & (x != 0)
    mantissa, exponent = jnp.frexp(jnp.where(is_tiny, x * 2.0**info.nmant, x))
    return mantissa, jnp.where(is_tiny, exponent - info.nmant, exponent)


def _ldexp(x: Array, shift: Array) -> Array:
    """From JAX 0.12 on, its own gives no subnormal. A product does, and rounds once."""
    info, (mantissa, exponent) = jnp.finfo(x.dtype), frexp(x)
    exponent = exponent + jnp.clip(shift, -5000, 5000)
    is_tiny, lift = exponent <= info.minexp, info.nmant + 2
    result = jnp.ldexp(mantissa, jnp.where(is_tiny, exponent + lift, exponent))
    return jnp.where(is_tiny, result * 2.0**-lift, result)


def _modf(x: Array) -> tuple[Array, Array]:
    return jnp.copysign(jnp.where(jnp.isinf(x), 0, x - jnp.trunc(x)), x), jnp.trunc(x)


def _gcd(x: Array, y: Array) -> Array:
    # Unsigned, since `abs` of the lowest integer is negative and `jnp.gcd` would never end.
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return cast(jnp.gcd(cast(jnp.abs(x), unsigned), cast(jnp.abs(y), unsigned)), x.dtype)


def _lcm(x: Array, y: Array) -> Array:
    x, y, common = (cast(z, f"u{x.dtype.itemsize}") for z in (abs(x), abs(y), _gcd(x, y)))
    return _int_floor_divide(x, common) * y


_right_shift = _by_kind(lax.shift_right_arithmetic, u=lax.shift_right_logical)
_floor_divide = _by_kind(_int_floor_divide, f=_float_floor_divide)
_remainder = _by_kind(_int_remainder, f=_float_remainder)
_maximum, _minimum = _extreme(lax.max, jnp.greater_equal), _extreme(lax.min, jnp.less_equal)

COMPARISONS: dict[np.ufunc, Kernel] = {
    np.equal: _comparison(lax.eq, operator.eq),
    np.not_equal: _comparison(lax.ne, operator.ne),
    np.less: _comparison(lax.lt, operator.lt),
    np.less_equal: _comparison(lax.le, operator.le),
    np.greater: _comparison(lax.gt, operator.gt),
    np.greater_equal: _comparison(lax.ge, operator.ge),
}

_AS_IN_LAX = """acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor cos cosh exp expm1 log1p nextafter sin sinh sqrt tan tanh"""
_AS_IN_JNP = """bitwise_count copysign fabs heaviside hypot isfinite isinf isnan
    logaddexp logaddexp2 rint signbit trunc"""

KERNELS: dict[np.ufunc, Kernel] = {
    **{getattr(np, name): getattr(lax, name) for name in _AS_IN_LAX.split()},
    **{getattr(np, name): getattr(jnp, name) for name in _AS_IN_JNP.split()},
    **COMPARISONS,
    np.add: _by_kind(lax.add, b=lax.bitwise_or),
    np.subtract: lax.sub,
    np.multiply: _by_kind(lax.mul, b=lax.bitwise_and),
    np.divide: divide,
    **dict.fromkeys([np.deg2rad, np.radians], _scaled(np.pi, 180)),
    **dict.fromkeys([np.rad2deg, np.degrees], _scaled(180, np.pi)),
    np.floor_divide: _floor_divide,
    np.remainder: _remainder,
    np.divmod: lambda x, y: (_floor_divide(x, y), _remainder(x, y)),
    np.fmod: _by_kind(lambda x, y: jnp.where(y == 0, 0, lax.rem(x, y)), f=lax.rem),
    np.power: _by_kind(_float_power, iu=_int_power),
    np.float_power: _float_power,
    np.square: lambda x: lax.mul(x, x),
    np.reciprocal: _by_kind(
        jnp.reciprocal, c=_complex_reciprocal, iu=lambda x: cast(1 / cast(x, float), x.dtype)
    ),
    np.negative: lax.neg,
    np.positive: _same,
    np.conjugate: _by_kind(_same, c=lax.conj),
    np.absolute: _by_kind(lax.abs, bu=_same),
    np.sign: _by_kind(jnp.sign, f=lambda x: jnp.where(x == 0, 0, lax.sign(x))),
    np.floor: _by_kind(_same, f=lax.floor),
    np.ceil: _by_kind(_same, f=lax.ceil),
    np.modf: _modf,
    np.frexp: frexp,
    np.ldexp: _ldexp,
    np.spacing: lambda x: jnp.where(jnp.isinf(x), np.nan, jnp.spacing(x)),
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.fmax: _skipping_nan(_maximum),
    np.fmin: _skipping_nan(_minimum),
    np.exp2: lambda x: lax.pow(x.dtype.type(2), x),  # `lax.exp2` is inexact at whole numbers.
    np.cbrt: _cube_root,
    np.log: lax.log,
    np.log2: _exact_at_powers(jnp.log2, 2.0),
    np.log10: _exact_at_powers(jnp.log10, 10.0),
    np.left_shift: lax.shift_left,
    np.right_shift: _right_shift,
    np.gcd: _gcd,
    np.lcm: _lcm,
    np.logical_and: _logical(lax.bitwise_and),
    np.logical_or: _logical(lax.bitwise_or),
    np.logical_xor: _logical(lax.bitwise_xor),
    np.logical_not: _logical(lax.bitwise_not),
}
