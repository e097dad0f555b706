"""`numpy.fft`. XLA transforms only fixed lengths, so any other is made a convolution."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tostatic.base.checks import check
from tostatic.numpy.casts import cast
from tostatic.numpy.linalg import double
from tostatic.numpy.operand import Operand
from tostatic.numpy.rules import AnySize, Rule, Unsupported
from tostatic.sizes.capacity import reserve
from tostatic.sizes.padded import filled, is_fixed, pad_to, parts, sized

_FORWARD = ("fft", "rfft", "hfft")
_TAKE_HALF = ("irfft", "hfft")
_GIVE_HALF = ("rfft", "ihfft")


def _fixed(name: str, x: Array, **kwargs: Any) -> Array:
    return getattr(jnp.fft, name)(cast(x, np.promote_types(x.dtype, np.float32)), **kwargs)


def _bluestein(x: Array, n: Array, sign: int) -> Array:
    """The unscaled transform of `x[..., :n]`, by 2jk = j² + k² - (k - j)²."""
    room, dtype = x.shape[-1], np.promote_types(x.dtype, np.complex64)
    size = 2 ** (2 * room - 1).bit_length()
    lag = jnp.minimum(jnp.arange(size), size - jnp.arange(size))
    # Whole turns are taken out while the angle is still exact.
    chirp = jnp.exp(sign * 1j * np.pi * (lag**2 % (2 * n) / n)).astype(dtype)
    terms = jnp.where(jnp.arange(room) < n, x, 0) * chirp[:room]
    product = jnp.fft.fft(terms, size) * jnp.fft.fft(jnp.where(lag < n, chirp.conj(), 0))
    return jnp.fft.ifft(product)[..., :room] * chirp[:room]


def _of_run_time_length(name: str, x: Array, n: Array, norm: str | None) -> Array:
    at, is_forward = jnp.arange(x.shape[-1]), name in _FORWARD
    if name in _TAKE_HALF:
        x = jnp.where(2 * at > n, jnp.take(x, n - at, -1, mode="clip").conj(), x)
    y = _bluestein(x, n, -1 if is_forward else 1)
    if name in _TAKE_HALF:
        y = y.real
    elif x.dtype.kind != "c":  # Or rounding would choose between the phases π and -π.
        y = jnp.where(2 * at % n == 0, y.real, y)
    is_scaled = is_forward == (norm == "forward")
    return y / (jnp.sqrt(n / 1.0) if norm == "ortho" else n if is_scaled else 1)


def _along(name: str, x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    data, sizes = filled(x), list(parts(x)[1])
    length: Any
    room: Any
    if n is None:
        whole = [2 * (k - 1) if name in _TAKE_HALF else k for k in (sizes[axis], data.shape[axis])]
        length, room = whole
    else:
        length = cast(n.data, np.int64) if isinstance(n, Operand) else int(n)
        room = length if is_fixed(length) else reserve(jnp.maximum(length, 0))
    sizes[axis] = length // 2 + 1 if name in _GIVE_HALF else length
    if is_fixed(length):
        return sized(_fixed(name, data, n=n, axis=axis, norm=norm), sizes)
    if not isinstance(data.shape[axis], int):
        raise Unsupported("with a computed length, along an axis that may have any size")
    check(length > 0, ValueError, "Invalid number of FFT data points ({}) specified.", length)
    data, room = jnp.moveaxis(data, axis, -1), max(room, 1)
    y = _of_run_time_length(name, pad_to(data, (*data.shape[:-1], room)), length, norm)
    y = y[..., : room // 2 + 1] if name in _GIVE_HALF else y
    return sized(jnp.moveaxis(y, -1, axis), sizes)


def _frequencies(function: Any, n: int, d: Array) -> Array:
    span = n * d
    return np.rint(function(n) * n) * double(1 / (double(span) if d.dtype.kind in "biu" else span))


RULES: dict[object, Rule] = {
    np.fft.fftfreq: Rule(partial(_frequencies, np.fft.fftfreq), "n @d"),
    np.fft.rfftfreq: Rule(partial(_frequencies, np.fft.rfftfreq), "n @d"),
    np.fft.fftshift: Rule(jnp.fft.fftshift, "=x axes"),
    np.fft.ifftshift: Rule(jnp.fft.ifftshift, "=x axes"),
}
for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _compute = partial(_along, _name)
    RULES[getattr(np.fft, _name)] = AnySize(_compute, "%a ?n axis norm out", on_padded=_compute)
for _name in ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"):
    RULES[getattr(np.fft, _name)] = Rule(partial(_fixed, _name), "%a s axes norm out")
