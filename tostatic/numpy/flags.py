"""Which elements would set the processor's floating-point flags in NumPy's loops.

XLA reports no flags, so they are told from the operands and the result, as IEEE 754 defines them.
A mask may be a Python bool, where the dtypes or a constant decide it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base import listener
from tostatic.numpy.casts import cast

Mask = Any
Test = Callable[..., Mask]


def _ufuncs(names: str) -> set[np.ufunc]:
    return {getattr(np, name) for name in names.split()}


def _is_constant(x: Any) -> bool:
    return isinstance(x, (bool, np.bool_, np.ndarray)) and not np.ndim(x)


def every(*masks: Mask) -> Mask:
    if any(_is_constant(mask) and not mask for mask in masks):
        return False
    varying = [mask for mask in masks if not _is_constant(mask)]
    return functools.reduce(operator.and_, varying) if varying else True


def some(*masks: Mask) -> Mask:
    if any(_is_constant(mask) and mask for mask in masks):
        return True
    varying = [mask for mask in masks if not _is_constant(mask)]
    return functools.reduce(operator.or_, varying) if varying else False


def negated(mask: Mask) -> Mask:
    return not mask if _is_constant(mask) else ~mask


def _parts(x: Any) -> list[Any]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def is_finite(x: Any) -> Mask:
    if x.dtype.kind not in "fc":
        return True
    return every(*map(np.isfinite if isinstance(x, np.ndarray) else jnp.isfinite, _parts(x)))


def is_infinite(x: Any) -> Mask:
    return x.dtype.kind in "fc" and some(*(abs(part) == np.inf for part in _parts(x)))


def is_nan(x: Any) -> Mask:
    return x.dtype.kind in "fc" and x != x


def is_number(x: Any) -> Mask:
    return x.dtype.kind not in "fc" or x == x


def is_tiny(x: Any) -> Mask:
    """Zero or subnormal."""
    return every(*(abs(part) < np.finfo(x.dtype).smallest_normal for part in _parts(x)))


def _is_ordinary(x: Any) -> Mask:
    return every(is_finite(x), x != 0)


# Floats

_ARITHMETIC = _ufuncs("add subtract multiply divide")
_LOGARITHMS = "log log2 log10 log1p arctanh"
_QUOTIENTS = "divide floor_divide divmod"
_LOG_ADDITIONS = _ufuncs("logaddexp logaddexp2")
with listener.listening() as _heard:
    np.logaddexp(np.nan, 0.0)
_LOG_ADDITION_FLAGS_NAN = bool(_heard)  # In older versions, by comparing it.
# Where an infinite result is exact, and so is a division by zero and no overflow.
_POLES: dict[np.ufunc, Test] = {
    **dict.fromkeys(_ufuncs(_QUOTIENTS), lambda x, y: y == 0),
    **dict.fromkeys(_ufuncs("reciprocal power float_power"), lambda x, *_: x == 0),
    **dict.fromkeys(_ufuncs(_LOGARITHMS), lambda x: True),
}
_MAY_OVERFLOW = _ufuncs(
    f"""add subtract multiply {_QUOTIENTS} reciprocal square power float_power exp exp2 expm1 sinh
    cosh tan hypot ldexp nextafter spacing rad2deg degrees"""
)
_MAY_BE_INVALID = _ufuncs(
    f"""add subtract multiply {_QUOTIENTS} remainder fmod power float_power sqrt {_LOGARITHMS} sin
    cos tan arcsin arccos arccosh"""
)


def _log_add_underflows(exp: Any) -> Test:
    def test(_: Any, x: Any, y: Any) -> Mask:
        x, y = (cast(z, np.promote_types(z.dtype, np.float32)) for z in (x, y))
        return every(is_tiny(exp(-abs(x - y))), is_finite(x - y))

    return test


def _vanishes(result: Any, *xs: Any) -> Mask:
    return every(is_tiny(result), *map(_is_ordinary, xs))


def _quotient_vanishes(result: Any, x: Any, y: Any) -> Mask:
    """NumPy divides to find the sign of a zero."""
    x, y = (cast(z, np.promote_types(z.dtype, np.float32)) for z in (x, y))
    return every(result == 0, _vanishes(x / y, x, y))


_SHRINKING = "multiply square divide reciprocal power float_power exp exp2 ldexp arctan2"
# Each is given the result first.
_UNDERFLOWS: dict[np.ufunc, Any] = {
    **dict.fromkeys(_ufuncs(f"{_SHRINKING} deg2rad radians"), _vanishes),
    np.floor_divide: _quotient_vanishes,
    np.divmod: _quotient_vanishes,
    np.logaddexp: _log_add_underflows(jnp.exp),
    np.logaddexp2: _log_add_underflows(jnp.exp2),
    np.nextafter: lambda result, x, y: every(is_tiny(result), x != y),
}


def _overflows(ufunc: np.ufunc, xs: Sequence[Any], result: Any) -> Mask:
    if ufunc in _LOG_ADDITIONS and result.dtype != np.float16:
        return _overflows(np.subtract, xs, xs[0] - xs[1])
    away = ufunc not in _POLES or negated(_POLES[ufunc](*xs))
    given = xs[:1] if ufunc is np.nextafter else xs
    return ufunc in _MAY_OVERFLOW and every(away, is_infinite(result), *map(is_finite, given))


def _is_invalid(ufunc: np.ufunc, xs: Sequence[Any], result: Any) -> Mask:
    if ufunc in _LOG_ADDITIONS:
        return _LOG_ADDITION_FLAGS_NAN and is_nan(result)
    if ufunc not in _MAY_BE_INVALID:
        return False
    made = some(xs[1] == 0, is_infinite(xs[0])) if ufunc is np.divmod else is_nan(result)
    rounds_infinity = False
    if ufunc in (np.floor_divide, np.divmod) and result.dtype != np.float16:
        rounds_infinity = _overflows(ufunc, xs, result)
    return some(every(made, *map(is_number, xs)), rounds_infinity)


def _is_ruled_out(ufunc: np.ufunc, flag: str, xs: Sequence[Any]) -> bool:
    """By a constant, as in `x + 1`. Arithmetic is monotonic, so only the extremes need trying."""
    if ufunc not in _ARITHMETIC or not any(map(_is_constant, xs)):
        return False
    info = np.finfo(xs[0].dtype)
    small = np.nextafter(info.smallest_normal, 1, dtype=info.dtype)
    sizes = np.array([0, info.smallest_subnormal, small, info.max, np.inf], info.dtype)
    with listener.listening() as heard:
        ufunc(*(x if _is_constant(x) else np.append(sizes, -sizes) for x in xs))
    return all(signal.kind != flag for signal in heard)


def _of_floats(ufunc: np.ufunc, flag: str, xs: Sequence[Any], result: Any) -> Mask:
    if _is_ruled_out(ufunc, flag, xs):
        return False
    if flag == "under":
        return ufunc in _UNDERFLOWS and _UNDERFLOWS[ufunc](result, *xs)
    if flag != "divide":
        return (_overflows if flag == "over" else _is_invalid)(ufunc, xs, result)
    return ufunc in _POLES and every(_POLES[ufunc](*xs), is_infinite(result), *map(is_finite, xs))


_MAY_BE_EXACT = _ufuncs("square floor_divide divmod reciprocal ldexp exp2 power float_power")


def _odd_and_place(x: Any) -> tuple[Any, Any]:
    """`abs(x)` as an odd integer and the power of two that it is multiplied by."""
    bits = lax.bitcast_convert_type(jnp.abs(cast(jnp.asarray(x), np.float64)), np.int64)
    whole = bits & (2**52 - 1) | 2**52
    zeros = lax.population_count((whole & -whole) - 1)
    return whole >> zeros, (bits >> 52) - 1075 + zeros


def is_exact(ufunc: np.ufunc | None, xs: Sequence[Any], dtype: np.dtype) -> Mask:
    """Whether a tiny result may need no rounding, and so be no underflow. None is a cast."""
    if dtype.kind == "c" and ufunc is not None:
        return False
    least = np.finfo(dtype).minexp - np.finfo(dtype).nmant
    if ufunc not in (None, *_ARITHMETIC, *_MAY_BE_EXACT):
        return False
    (odd, place), (other, other_place) = (_odd_and_place(x.real) for x in (xs[0], xs[-1]))
    if ufunc in (np.multiply, np.square):
        return place + other_place >= least
    if ufunc in (np.divide, np.floor_divide, np.divmod):
        return (jnp.rint(odd / other) * other == odd) & (place - other_place >= least)
    if ufunc is np.reciprocal:
        return (odd == 1) & (-place >= least)
    if ufunc is np.ldexp:
        return place + xs[1] >= least
    if ufunc is np.exp2:
        return (place >= 0) & (xs[0] >= least)
    if ufunc in (np.power, np.float_power):
        return (odd == 1) & (place * xs[1] >= least)
    return place >= least


# Complex numbers

_ORDERINGS = _ufuncs("less less_equal greater greater_equal")
_COMPLEX_ARITHMETIC = _ufuncs("add subtract multiply square divide reciprocal")
_COMPLEX_FUNCTIONS = _ufuncs(
    f"""power float_power sqrt exp exp2 expm1 {_LOGARITHMS} sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh"""
)


def _of_steps(flag: str, steps: Sequence[tuple[np.ufunc, Any, Any]]) -> Mask:
    compute: dict[np.ufunc, Any] = {
        np.add: operator.add,
        np.subtract: operator.sub,
        np.multiply: operator.mul,
    }
    return some(*(_of_floats(f, flag, (x, y), compute[f](x, y)) for f, x, y in steps))


def _of_complex(ufunc: np.ufunc, flag: str, xs: Sequence[Any], result: Any) -> Mask:
    (a, b), (c, d) = (_parts(jnp.asarray(x)) for x in (xs[0], xs[-1]))
    if ufunc in (np.add, np.subtract):
        return _of_steps(flag, [(ufunc, a, c), (ufunc, b, d)])
    if ufunc in (np.multiply, np.square):
        products = [(np.multiply, x, y) for x in (a, b) for y in (c, d)]
        return _of_steps(flag, [*products, (np.subtract, a * c, b * d), (np.add, a * d, b * c)])
    if ufunc in _ORDERINGS:
        return flag == "invalid" and some(is_nan(a), is_nan(c))
    at_pole = _is_pole(ufunc, xs)
    # The two parts of a quotient are divided apart, and the other ways to divide give NaN.
    gives_nan = ufunc in (np.reciprocal, np.power, np.float_power)
    if flag == "divide":
        is_nonzero = ufunc is not np.divide or some(_is_ordinary(a), _is_ordinary(b))
        return not gives_nan and every(at_pole, is_nonzero)
    if flag == "invalid":
        is_zero = gives_nan or (ufunc is np.divide and some(a == 0, b == 0))
        is_compared = ufunc in (np.divide, np.reciprocal) and is_nan(xs[-1])
        are_infinite = ufunc is np.divide and every(*map(is_infinite, xs), *map(is_number, xs))
        return some(every(at_pole, is_zero), is_compared, are_infinite)
    if flag == "under":
        return ufunc in _UNDERFLOWS and _vanishes(result, *xs)
    return every(negated(at_pole), negated(is_finite(result)), *map(is_finite, xs))


def _is_pole(ufunc: np.ufunc, xs: Sequence[Any]) -> Mask:
    if ufunc in (np.power, np.float_power):
        return every(xs[0] == 0, xs[1] != 0, xs[1].real <= 0)
    poles: dict[np.ufunc, list[complex]] = {
        np.log1p: [-1],
        np.arctanh: [1, -1],
        np.arctan: [1j, -1j],
    }
    return some(*(xs[-1] == pole for pole in poles.get(ufunc, [0] * (ufunc in _POLES))))


def may_be_invalid(ufunc: np.ufunc, xs: Sequence[Any], result: Any) -> Mask:
    """Where a complex result is infinite, C's library decides if it meets a NaN on the way."""
    if xs[0].dtype.kind != "c" or ufunc not in _COMPLEX_FUNCTIONS | {np.divide, np.reciprocal}:
        return False
    return every(negated(_is_pole(ufunc, xs)), negated(is_finite(result)), *map(is_number, xs))


# Integers

_DIVISIONS = _ufuncs("floor_divide divmod remainder fmod reciprocal")


def _lowest(x: Any) -> Any:
    return x.dtype.type(np.iinfo(x.dtype).min)


def _of_integers(ufunc: np.ufunc, flag: str, xs: Sequence[Any]) -> Mask:
    if flag == "divide" or (flag == "invalid" and ufunc is np.reciprocal):
        return ufunc in _DIVISIONS and xs[-1] == 0
    is_signed_quotient = ufunc in (np.floor_divide, np.divmod) and xs[0].dtype.kind == "i"
    return flag == "over" and is_signed_quotient and every(xs[1] == -1, xs[0] == _lowest(xs[0]))


def _product_wraps(result: Any, x: Any, y: Any) -> Mask:
    """A wrapped product is far from the one that floats give."""
    near = cast(x, np.float64) * cast(y, np.float64)
    return abs(near - cast(result, np.float64)) > 2.0 ** (8 * result.dtype.itemsize - 1)


# Scalars flag these, where arrays wrap in silence. By the dtype's kind; the result comes first.
_WRAPS: dict[tuple[np.ufunc, str], Test] = {
    (np.add, "i"): lambda result, x, y: (result ^ x) & (result ^ y) < 0,
    (np.add, "u"): lambda result, x, y: result < x,
    (np.subtract, "i"): lambda result, x, y: (result ^ x) & (x ^ y) < 0,
    (np.subtract, "u"): lambda result, x, y: x < y,
    (np.multiply, "i"): _product_wraps,
    (np.multiply, "u"): _product_wraps,
    (np.negative, "i"): lambda result, x: x == _lowest(x),
    (np.negative, "u"): lambda result, x: x != 0,
    (np.absolute, "i"): lambda result, x: x == _lowest(x),
}


def may_flag(ufunc: np.ufunc, dtype: np.dtype, of_scalars: bool = False) -> bool:
    if dtype.kind in "biu":
        return ufunc in _DIVISIONS or (of_scalars and (ufunc, dtype.kind) in _WRAPS)
    if dtype.kind == "c":
        return ufunc in _ORDERINGS | _COMPLEX_ARITHMETIC | _COMPLEX_FUNCTIONS
    return any(ufunc in table for table in (_POLES, _MAY_OVERFLOW, _MAY_BE_INVALID, _UNDERFLOWS))


def of_ufunc(
    ufunc: np.ufunc, flag: str, xs: Sequence[Any], result: Any, of_scalars: bool = False
) -> Mask:
    """For "under", this includes the results that turn out to be exact."""
    kind = xs[0].dtype.kind
    if kind in "fc":
        return (_of_floats if kind == "f" else _of_complex)(ufunc, flag, xs, result)
    if flag == "over" and of_scalars and (ufunc, kind) in _WRAPS:
        return _WRAPS[ufunc, kind](result, *xs)
    return _of_integers(ufunc, flag, xs)


# Casts


def of_cast(flag: str, x: Any, dtype: np.dtype) -> Mask:
    """For "under", this includes the results that turn out to be exact."""
    if dtype.kind == "b" or np.can_cast(x.dtype, dtype):
        return False
    if x.dtype.kind == "c":
        parts = _parts(x)[: 1 + (dtype.kind == "c")]
        return some(*(of_cast(flag, part, np.zeros((), dtype).real.dtype) for part in parts))
    if dtype.kind in "iu":
        return flag == "invalid" and x.dtype.kind == "f" and ~_fits(x, dtype)
    narrow = cast(x, np.finfo(dtype).dtype)
    if flag == "over":
        return every(is_infinite(narrow), is_finite(x))
    return flag == "under" and x.dtype.kind == "f" and every(is_tiny(narrow), x != 0)


def _fits(x: Any, dtype: np.dtype) -> Mask:
    """The processor converts to 32 or 64 bits, and NumPy wraps that."""
    wide = np.iinfo(np.int32 if dtype.itemsize < 8 else np.int64)
    x = jnp.trunc(cast(x, np.promote_types(x.dtype, np.float32)))
    return (x >= float(wide.min)) & (x < float(max(wide.max, np.iinfo(dtype).max) + 1))
