"""Conversions between dtypes, and from operands, constants and lists to arrays."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.base import listener
from tostatic.base.checks import check
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.nests import operands, unpadded
from tostatic.numpy.operand import Operand
from tostatic.numpy.probe import probe
from tostatic.sizes.padded import Padded

DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))  # noqa: SIM905

with np.errstate(invalid="ignore"):
    # XLA and ARM saturate a float that fits no integer. On x86, NumPy gives the lowest integer.
    _SATURATES = np.array(np.inf).astype(np.int64) > 0


def require_numeric(dtype: np.dtype) -> np.dtype:
    if dtype not in DTYPES:
        raise Refusal(
            f"a run-time value of dtype {dtype}",
            "Use bools, or integers, floats or complex numbers with parts of at most 64 bits.",
        )
    return dtype


def cast(x: Any, dtype: Any) -> Any:
    """`x.astype(dtype)`. A constant stays one, so that a kernel can look at it."""
    dtype = np.dtype(dtype)
    if isinstance(x, Padded):
        return Padded(cast(x.data, dtype), x.sizes)
    if not isinstance(x, jax.Array):
        if isinstance(x, (np.ndarray, np.generic)) and x.dtype == dtype:
            return np.asarray(x)
        with listener.quiet():
            return np.asarray(x).astype(require_numeric(dtype))
    if x.dtype == dtype and not x.weak_type:
        return x
    kinds = x.dtype.kind + require_numeric(dtype).kind
    if kinds in ("ci", "cu", "cf"):
        return cast(lax.real(x), dtype)
    if kinds in ("fi", "fu") and not _SATURATES:
        return _truncate(x, dtype)
    if kinds == "cb":
        return x != 0
    if kinds == "bf":
        # XLA turns `y * convert(mask)` into a select, which loses the NaN of `nan * 0`.
        return lax.select(x, lax.full_like(x, 1, dtype), lax.full_like(x, 0, dtype))
    return lax.convert_element_type(x, dtype)


def _truncate(x: Array, dtype: np.dtype) -> Array:
    """Float to integer as x86 does it: by way of int32 or int64, then wrapped."""
    wide = np.iinfo(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
    x = cast(x, np.promote_types(x.dtype, np.float32))
    limit = x.dtype.type(-wide.min)
    whole = lax.convert_element_type(x, wide.dtype)
    whole = cast(lax.select(lax.lt(x, limit), whole, lax.full_like(whole, wide.min)), dtype)
    if dtype != np.uint64:
        return whole
    return jnp.where(x >= limit, jnp.where(x < 2 * limit, x.astype(dtype), 0), whole)


def check_fits(x: Any, dtype: np.dtype) -> None:
    """Raise what NumPy raises when the Python number `x` does not fit an integer `dtype`."""
    if dtype.kind not in "iu" or np.can_cast(x.dtype, dtype):
        return
    info, too_large = np.iinfo(dtype), "Python int too large to convert to C long"
    if x.dtype.kind == "f":
        x = cast(x, np.float64)
        check(x == x, ValueError, "cannot convert float NaN to integer")
        check(jnp.isfinite(x), OverflowError, "cannot convert float infinity to integer")
        check((x >= -(2.0**63)) & (x < max(2.0**63, info.max + 1.0)), OverflowError, too_large)
        x = lax.convert_element_type(jnp.minimum(x, 2.0**63), np.int64)
    elif x.dtype == np.uint64:
        check(x < np.uint64(2**63), OverflowError, too_large)
    if dtype != np.int64:
        x = cast(x, np.int64)
        fits = (x >= info.min) & (x <= min(info.max, 2**63 - 1))
        check(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", x)


def dtype_of(value: Any) -> np.dtype:
    """The dtype of `np.asarray(value)`."""
    if isinstance(value, Operand):
        return np.dtype(value.data.dtype)
    if operands(value):
        return np.result_type(*map(dtype_of, value))
    return require_numeric(np.asarray(value).dtype)


def as_array(value: Any, dtype: np.dtype | None = None) -> Any:
    """`np.asarray(value).astype(dtype)`, where `value` may be a nested list of operands."""
    dtype = dtype_of(value) if dtype is None else dtype
    if isinstance(value, Operand):
        return cast(value.data, dtype)
    if operands(value):
        return jnp.stack([as_array(item, dtype) for item in value])
    return cast(value, dtype)


def as_stored(value: Any, dtype: np.dtype) -> Any:
    """`np.array([value], dtype)[0]`. Arrays are cast, but numbers go through `int()`."""
    if isinstance(value, Operand):
        if value.kind == "python" or (value.kind == "scalar" and dtype.kind == "i"):
            check_fits(cast(value.data, float) if _is_complex(value) else value.data, dtype)
        return cast(value.data, dtype)
    if operands(value):
        return jnp.stack([as_stored(item, dtype) for item in value])
    try:
        with listener.quiet():
            return np.array([value], dtype)[0, ...]
    except Exception as error:
        raise ProgramError(error) from None


def _is_complex(value: Operand) -> bool:
    return value.data.dtype.kind == "c"


def cast_for_store(value: Any, dtype: Any) -> Array | Padded:
    """What `a[...] = value` writes to an array of this dtype, before broadcasting."""
    dtype = require_numeric(np.dtype(dtype))
    if not isinstance(value, Operand):
        if operands(value):
            probe(np.array, (value, dtype), {})
        return unpadded(lambda value: jnp.asarray(as_stored(value, dtype)), value)
    if value.kind == "python" and _is_complex(value):
        probe(np.array, (value, dtype), {})
    return as_stored(value, dtype)
