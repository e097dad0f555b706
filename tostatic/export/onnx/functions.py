"""The rules for functions that ONNX lacks, or that onnxruntime has only for float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.export.onnx.bits import has_minus
from tostatic.export.onnx.nodes import Rule, Type, cast, node

_ERFC_ENDS = 26.5  # Beyond this, it is less than the least normal float64.
# The first two have so few digits that their products with a count of turns are exact.
_PARTS_OF_PI = float(np.float32(math.pi)), math.pi - float(np.float32(math.pi)), math.sin(math.pi)
_HUGE = 1e30  # 1 is nothing beside it, and its square is finite.


def _polynomial(terms: Sequence[float], x: Array) -> Array:
    """The highest term comes first."""
    return functools.reduce(
        lambda total, term: total * x + term, terms[2:], terms[0] * x + terms[1]
    )


def _signed(size: Array, like: Array) -> Array:
    return jnp.where(has_minus(like), -size, size)


def _log1p(out: Type, x: Array, **_: object) -> Array:
    """The quotient makes up for what `1 + x` has rounded away."""
    exact = jnp.log(1 + x) * (x / (1 + x - 1))
    return jnp.where((1 + x != 1) & (x != np.inf), exact, x)


@functools.cache
def _erfc_polynomial(degree: int) -> list[float]:
    """`erfc(z) * exp(z * z) * (z + 3)` is nearly a polynomial in `(z - 3) / (z + 3)`."""

    def scaled(z: float) -> float:
        near = round(z * 1024) / 1024  # Its square is exact.
        return math.erfc(z) * math.exp(near**2) * math.exp((z - near) * (z + near)) * (z + 3)

    span = -1, (_ERFC_ENDS - 3) / (_ERFC_ENDS + 3)
    at_points = np.vectorize(lambda t: scaled(3 * (1 + t) / (1 - t)))
    series = np.polynomial.Chebyshev.interpolate(at_points, degree, span)
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def _erfc(out: Type, x: Array, **_: object) -> Array:
    """ONNX has only `erf`, and `1 - erf(x)` has no digits left in the tail."""
    z = jnp.minimum(abs(x), _ERFC_ENDS + 1)
    t, terms = (z - 3) / (z + 3), _erfc_polynomial(9 if x.dtype == np.float32 else 22)
    tail = _polynomial(terms, t) / (z + 3) * jnp.exp(-z * z)
    return jnp.where(x < 0, 2 - tail, tail)


def _erf(x: Array) -> Array:
    taylor = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in reversed(range(13))]
    near = x * _polynomial(taylor, x * x) * (2 / math.sqrt(math.pi))
    return jnp.where(abs(x) < 0.5, near, _signed(1 - lax.erfc(abs(x)), x))


def _wave(operator: str, turn: float, x: Array) -> Array:
    """onnxruntime loses digits near a zero, so it gets the distance from the nearest."""
    count = jnp.round(x / math.pi + turn)
    rest = functools.reduce(lambda rest, part: rest - (count - turn) * part, _PARTS_OF_PI, x)
    near = node("Sin", x, rest) * (1 - 2 * abs(lax.rem(count, 2.0)))
    return jnp.where((abs(x) > 1) & (abs(x) < 1e6), near, node(operator, x, x))


def _atan(x: Array) -> Array:
    """The angle in float32, and the tangent of what that is off by."""
    size = jnp.minimum(abs(x), _HUGE)
    rough = cast(lax.atan(cast(size, np.float32)), x.dtype)
    sin, cos = jnp.sin(rough), jnp.cos(rough)
    return _signed(rough + (size * cos - sin) / (cos + size * sin), x)


def _atan2(out: Type, y: Array, x: Array) -> Array:
    angle = lax.atan(jnp.where(abs(x) == abs(y), y != 0, abs(y / x)))
    return _signed(jnp.where(has_minus(x), math.pi - angle, angle), y)


def _cosh(x: Array) -> Array:
    root = jnp.exp(abs(x) / 2)  # `exp(x)` overflows before the result does.
    return root / 2 * root + 0.5 / root / root


def _asinh(x: Array) -> Array:
    near = jnp.log1p(abs(x) + x * x / (1 + jnp.sqrt(1 + x * x)))
    return _signed(jnp.where(abs(x) > _HUGE, jnp.log(abs(x)) + math.log(2), near), x)


def _acosh(x: Array) -> Array:
    near = jnp.log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))
    return jnp.where(x > _HUGE, jnp.log(x) + math.log(2), near)


_FOR_FLOAT64: dict[str, Callable[[Array], Array]] = {
    "acos": lambda x: lax.atan2(jnp.sqrt((1 - x) * (1 + x)), x),
    "acosh": _acosh,
    "asin": lambda x: lax.atan2(x, jnp.sqrt((1 - x) * (1 + x))),
    "asinh": _asinh,
    "atan": _atan,
    "atanh": lambda x: (jnp.log1p(x) - jnp.log1p(-x)) / 2,
    "cos": functools.partial(_wave, "Cos", 0.5),
    "cosh": _cosh,
    "erf": _erf,
    "sin": functools.partial(_wave, "Sin", 0),
    "sinh": lambda x: jnp.tanh(x) * _cosh(x),
    "tan": lambda x: jnp.sin(x) / jnp.cos(x),
}


def _by_dtype(name: str, out: Type, x: Array, **_: object) -> Array:
    return node(name.title(), out, x) if x.dtype == np.float32 else _FOR_FLOAT64[name](x)


RULES: dict[str, Rule] = {
    **{name: functools.partial(_by_dtype, name) for name in _FOR_FLOAT64},
    "atan2": _atan2,
    "cbrt": lambda out, x, **_: lax.sign(x) * abs(x) ** (1 / 3),
    "erfc": _erfc,
    "exp2": lambda out, x, **_: 2**x,
    "expm1": lambda out, x, **_: jnp.tanh(x / 2) * (jnp.exp(x) + 1),
    "log1p": _log1p,
    "logistic": lambda out, x, **_: 1 / (1 + jnp.exp(-x)),  # `Sigmoid` is rough in the tail.
    "rsqrt": lambda out, x, **_: 1 / jnp.sqrt(x),
}
