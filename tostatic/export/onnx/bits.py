"""The rules for primitives that work on bits."""

from __future__ import annotations

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.export.onnx.nodes import Rule, Type, cast, node, typed


def has_minus(x: Array) -> Array:
    """Of -0.0 too. ONNX cannot see the sign of a NaN."""
    return (x < 0) | (1 / x < 0)


def _logic(operator: str, out: Type, *operands: Array) -> Array:
    return node(operator if out.dtype == bool else f"Bitwise{operator}", out, *operands)


def _shift(direction: str, out: Type, x: Array, by: Array) -> Array:
    """ONNX shifts only unsigned integers, and by less than their width."""
    unsigned = typed(out.shape, f"u{out.dtype.itemsize}")
    x, by, width = cast(x, unsigned.dtype), cast(by, unsigned.dtype), 8 * out.dtype.itemsize
    shifted = node("BitShift", unsigned, x, by & (width - 1), direction=direction)
    return jnp.where(by < width, cast(shifted, out.dtype), 0)


def _shift_with_sign(out: Type, x: Array, by: Array) -> Array:
    sign = 0 - cast(cast(x, f"i{out.dtype.itemsize}") < 0, out.dtype)
    return lax.shift_right_logical(x ^ sign, by) ^ sign


def _count_ones(out: Type, x: Array) -> Array:
    n = cast(cast(x, f"u{x.dtype.itemsize}"), np.uint64)
    for width in (1, 2, 4, 8, 16, 32):  # Adds each field to its neighbour.
        mask = np.uint64((2**64 - 1) // (2**width + 1))
        n = (n & mask) + (n >> width & mask)
    return cast(n, out.dtype)


def _leading_zeros(out: Type, x: Array) -> Array:
    for step in range((8 * x.dtype.itemsize).bit_length() - 1):
        x |= x >> 2**step
    return lax.population_count(~x)


def _encoded(x: Array) -> Array:
    """The bits of a float, as an int64. Every NaN has those of NumPy's."""
    kind, size = np.finfo(x.dtype), cast(abs(x), np.float64)
    near = jnp.floor(jnp.log(size) / math.log(2)).clip(kind.minexp + 1, kind.maxexp - 1)
    exponent = near - (size < 2**near) + (size >= 2 ** (near + 1))
    digits = cast(size / 2**exponent * 2.0**kind.nmant, int)
    bits = cast(exponent - kind.minexp, int) * 2**kind.nmant + digits
    infinity, nan = np.array([np.inf, np.nan], x.dtype).view(f"i{x.dtype.itemsize}").tolist()
    bits = jnp.where(x != x, nan, jnp.where(size == np.inf, infinity, bits))
    return jnp.where(has_minus(x), bits | -(2 ** (kind.bits - 1)), bits)


def _decoded(bits: Array, dtype: np.dtype) -> Array:
    kind = np.finfo(dtype)
    field, fraction = bits >> kind.nmant & 2**kind.nexp - 1, bits & 2**kind.nmant - 1
    digits = cast(fraction, float) / 2.0**kind.nmant + (field > 0)
    size = digits * 2 ** cast(jnp.maximum(field - 1, 0) + kind.minexp, float)
    size = cast(jnp.where((field == 2**kind.nexp - 1) & (fraction != 0), np.nan, size), dtype)
    return jnp.where(bits < 0, -size, size)


def _reinterpret(out: Type, x: Array, **_: object) -> Array | None:
    if x.dtype == out.dtype or x.shape != out.shape:
        return x if x.dtype == out.dtype else None
    if out.dtype.kind == "f":
        return _decoded(cast(cast(x, f"i{x.dtype.itemsize}"), int), out.dtype)
    return cast(_encoded(x) if x.dtype.kind == "f" else x, out.dtype)


RULES: dict[str, Rule] = {
    **{name.lower(): partial(_logic, name) for name in ("And", "Not", "Or", "Xor")},
    "bitcast_convert_type": _reinterpret,
    "clz": _leading_zeros,
    "population_count": _count_ones,
    "shift_left": partial(_shift, "LEFT"),
    "shift_right_arithmetic": _shift_with_sign,
    "shift_right_logical": partial(_shift, "RIGHT"),
}
