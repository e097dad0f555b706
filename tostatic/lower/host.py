"""Calls from a running program to Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

# By its number, each run in progress: given a host function and its arrays, the results or None.
RUNS: dict[int, Callable[[Any, list[Any]], list[Any] | None]] = {}


def _is_wide(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.itemsize >= 8


def _packed(value: Any) -> Any:
    """A callback may run on a thread with x64 off, so 64-bit values travel as pairs of words."""
    value = lax.stop_gradient(jnp.asarray(value))
    if not isinstance(value.dtype, np.dtype):
        return jax.random.key_data(value)
    if not _is_wide(value.dtype):
        return value
    parts = jnp.stack([value.real, value.imag], -1) if value.dtype.kind == "c" else value
    return lax.bitcast_convert_type(parts, np.uint32)


def _unpacked(words: Any, type: Any) -> Any:
    if not _is_wide(type.dtype):
        return words
    parts = lax.bitcast_convert_type(words, np.zeros((), type.dtype).real.dtype)
    return lax.complex(parts[..., 0], parts[..., 1]) if type.dtype.kind == "c" else parts


def _from_words(words: Any, type: Any) -> Any:
    if not isinstance(type.dtype, np.dtype):
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(jnp.zeros((), type.dtype)))
    if not _is_wide(type.dtype):
        return words
    return np.array(words).ravel().view(type.dtype).reshape(type.shape)


def call(
    function: Any, run: Any, enabled: Any, arrays: list[Any], types: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """Whether the call went well, and its results.

    run: the number of the run, or beneath a transformation, what stands in for the host.
    """
    if callable(run):
        return np.True_, run(function, enabled, arrays)
    given = [jax.typeof(array) for array in arrays]
    shapes = [jax.eval_shape(_packed, jax.ShapeDtypeStruct(t.shape, t.dtype)) for t in types]

    def on_host(run: Any, enabled: Any, *words: Any) -> Any:
        results = None
        if enabled:
            results = RUNS[int(run)](function, list(map(_from_words, words, given)))
        if results is None:
            return np.False_, [np.zeros(shape.shape, shape.dtype) for shape in shapes]
        return np.True_, [
            np.ascontiguousarray(x).ravel().view(s.dtype).reshape(s.shape)
            for x, s in zip(results, shapes)
        ]

    outline = jax.ShapeDtypeStruct((), bool), shapes
    ok, words = io_callback(on_host, outline, run, enabled, *map(_packed, arrays), ordered=True)
    return ok, list(map(_unpacked, words, types))


def notify(function: Callable[[list[Any]], Any], enabled: Any, arrays: list[Any]) -> None:
    """Call for no result, in a way that can be differentiated."""
    given = [jax.typeof(array) for array in arrays]

    def on_host(enabled: Any, *words: Any) -> None:
        if enabled:
            function(list(map(_from_words, words, given)))

    jax.debug.callback(on_host, enabled, *map(_packed, arrays), ordered=True)
