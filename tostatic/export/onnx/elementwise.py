"""The rules for primitives that compare, choose and do arithmetic, item by item."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.export.onnx.nodes import Rule, Type, cast, node, typed, widened

_SAME = ("Abs", "Add", "Ceil", "Exp", "Floor", "Log", "Mul", "Pow", "Sqrt", "Sub", "Tanh")
_HINTS = ("any_lane", "borrow", "copy", "finished", "name", "rounded", "stop_gradient")
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def _same(operator: str, out: Type, *operands: Array, **_: object) -> Array:
    return node(operator, out, *(cast(x, out.dtype) for x in operands))


def _compare(operator: str, out: Type, *operands: Array) -> Array:
    return node(operator, out, *(widened(x) if x.dtype == bool else x for x in operands))


def _select(out: Type, which: Array, *cases: Array) -> Array:
    result, *others = map(widened, cases)
    for number, case in enumerate(others, 1):
        flag = which if which.dtype == bool else which >= number
        if out.dtype.kind == "f":
            # onnxruntime's `Where` makes 0.0 of a -0.0 in its first case. It would undo a `Not`.
            one, opposite = np.ones((), out.dtype), flag ^ True
            result = node("Where", out, flag, one, result) * node("Where", out, opposite, one, case)
        else:
            result = node("Where", typed(out.shape, case.dtype), flag, case, result)
    return cast(result, out.dtype)


def _extreme(operator: str, beats: Any, out: Type, x: Array, y: Array) -> Array:
    return node(operator, out, x, y) if out.dtype.kind == "f" else jnp.where(beats(x, y), x, y)


def _convert(out: Type, x: Array, **_: object) -> Array:
    """XLA takes a float to the nearest integer that there is, and NaN to 0."""
    if x.dtype.kind != "f" or out.dtype.kind in "bf":
        return cast(x, out.dtype)
    low, high = np.array([np.iinfo(out.dtype).min, np.iinfo(out.dtype).max], out.dtype)
    inside = cast(jnp.where(x != x, 0, x), out.dtype)
    return jnp.where(x >= float(high), high, jnp.where(x <= float(low), low, inside))


def _divide(out: Type, x: Array, y: Array) -> Array:
    """onnxruntime stops at an integer's division by zero, even one that a check has reported."""
    if out.dtype.kind == "f":
        return node("Div", out, x, y)
    ones = ~np.zeros((), y.dtype)
    flips = (y == ones) & (x.dtype.kind == "i")
    quotient = node("Div", out, x, jnp.where(flips | (y == 0), 1, y))
    return jnp.where(y == 0, ones, jnp.where(flips, 0 - x, quotient))


def _remainder(out: Type, x: Array, y: Array) -> Array:
    return node("Mod", out, x, y, fmod=1) if out.dtype.kind == "f" else x - y * lax.div(x, y)


def _power(out: Type, x: Array, y: int) -> Array:
    if y < 0:
        return 1 / _power(out, x, -y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    return x * _power(out, x * x, y // 2) if y % 2 else _power(out, x * x, y // 2)


def _sign(out: Type, x: Array) -> Array:
    return jnp.where(x > 0, 1, jnp.where(x < 0, ~0 if x.dtype.kind != "u" else 0, x))


def _round(out: Type, x: Array, rounding_method: lax.RoundingMethod) -> Array:
    even = node("Round", out, x)
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return even
    return jnp.where(abs(x - even) == 0.5, x + lax.sign(x) / 2, even)


RULES: dict[str, Rule] = {
    **{name.lower(): partial(_same, name) for name in _SAME},
    **{name: partial(_compare, operator) for name, operator in _COMPARISONS.items()},
    **dict.fromkeys(_HINTS, lambda out, x, *_, **params: x),
    "add_any": partial(_same, "Add"),
    "clamp": lambda out, low, x, high: lax.min(lax.max(x, low), high),
    "convert_element_type": _convert,
    "div": _divide,
    "eq": partial(_compare, "Equal"),
    "integer_pow": _power,
    "is_finite": lambda out, x: abs(x) < np.inf,
    "le_to": lambda out, x, y: (x <= y) | (y != y),
    "lt_to": lambda out, x, y: (x < y) | (y != y) & (x == x),
    "max": partial(_extreme, "Max", lax.gt),
    "min": partial(_extreme, "Min", lax.lt),
    "ne": lambda out, x, y: ~lax.eq(x, y),
    "neg": lambda out, x: node("Neg", out, x) if out.dtype.kind == "f" else 0 - x,
    "rem": _remainder,
    "round": _round,
    "select_n": _select,
    "sign": _sign,
    "square": lambda out, x: x * x,
}
