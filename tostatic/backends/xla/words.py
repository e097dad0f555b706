"""A callback may run on a thread with x64 off, so 64-bit values travel as words of 32 bits."""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from tostatic.ir.program import Type

_HALF = np.uint64(32)


def _is_wide(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.itemsize >= (16 if dtype.kind == "c" else 8)


@dataclasses.dataclass(frozen=True)
class Words:
    """`pack` and `unpack` are the program's side, `read` and `write` the host's.

    A TPU makes up its 64-bit values from narrower ones, and cannot give their bits. There a float64
    travels as three float32 that add up to it, which is exact well within the range of a float32.
    """

    platform: str | None

    def outline(self, type: Type) -> jax.ShapeDtypeStruct:
        return jax.eval_shape(self.pack, jax.ShapeDtypeStruct(type.shape, type.dtype))

    def pack(self, given: ArrayLike) -> Array:
        value = lax.stop_gradient(jnp.asarray(given))
        if not isinstance(value.dtype, np.dtype):
            return jax.random.key_data(value)
        if not _is_wide(value.dtype):
            return value
        if value.dtype.kind == "c":
            value = jnp.stack([value.real, value.imag], -1)
        if self.platform == "tpu":
            return _parts(value, jnp)
        return lax.bitcast_convert_type(value, np.uint32)

    def unpack(self, words: Array, type: Type) -> Array:
        if not isinstance(type.dtype, np.dtype):
            return _as_keys(words, type)
        if not _is_wide(type.dtype):
            return words
        real = np.zeros((), type.dtype).real.dtype
        is_bits = self.platform != "tpu"
        value = lax.bitcast_convert_type(words, real) if is_bits else _whole(words, real, jnp)
        return lax.complex(value[..., 0], value[..., 1]) if type.dtype.kind == "c" else value

    def read(self, words: Array, type: Type) -> Any:
        if not isinstance(type.dtype, np.dtype):
            return _as_keys(words, type)
        if not _is_wide(type.dtype):
            return words
        value = np.array(words)
        if self.platform == "tpu":
            value = _whole(value, np.zeros((), type.dtype).real.dtype, np)
        return value.ravel().view(type.dtype).reshape(type.shape)

    def write(self, given: ArrayLike, type: Type) -> np.ndarray:
        if not isinstance(type.dtype, np.dtype):
            return np.asarray(jax.random.key_data(given))
        value = np.ascontiguousarray(given).ravel()
        if not _is_wide(type.dtype):
            return value.view(type.dtype).reshape(type.shape)
        is_complex = type.dtype.kind == "c"
        value = value.view(np.float64 if is_complex else type.dtype)
        with np.errstate(all="ignore"):
            words = _parts(value, np) if self.platform == "tpu" else value.view(np.uint32)
        count = 3 if words.dtype.kind == "f" else 2
        return words.reshape(*type.shape, *[2] * is_complex, count)


def _as_keys(words: Array, type: Type) -> Array:
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(jnp.zeros((), type.dtype)))


def _parts(value: Any, xp: ModuleType) -> Any:
    if value.dtype.kind != "f":
        bits = value.astype(np.uint64)
        return xp.stack([bits.astype(np.uint32), (bits >> _HALF).astype(np.uint32)], -1)
    parts = []
    for _ in range(3):
        part = value.astype(np.float32)
        # XLA may drop a conversion that the next one undoes.
        parts.append(part := lax.optimization_barrier(part) if xp is jnp else part)
        value = xp.where(xp.isfinite(part), value - part.astype(np.float64), 0.0)
    return xp.stack(parts, -1)


def _whole(words: Any, dtype: np.dtype, xp: ModuleType) -> Any:
    if dtype.kind != "f":
        low, high = (words[..., i].astype(np.uint64) for i in (0, 1))
        return (low | high << _HALF).astype(dtype)
    first, second, third = (words[..., i].astype(dtype) for i in (0, 1, 2))
    return xp.where(second == 0, first, first + (second + third))  # -0.0 + 0.0 has no sign.
