"""Calls from a running program to Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from tostatic.base.sorting import sorted_together
from tostatic.ir.ops import is_jaxs
from tostatic.ir.program import Op, Type
from tostatic.passes.rewriting import kind, size
from tostatic.runtime.host_calls import RUNS

_LONG_SORT = 2048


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


def _unpacked(words: Any, type: Type) -> Any:
    if not _is_wide(type.dtype):
        return words
    parts = lax.bitcast_convert_type(words, np.zeros((), type.dtype).real.dtype)
    return lax.complex(parts[..., 0], parts[..., 1]) if type.dtype.kind == "c" else parts


def _from_words(words: Any, type: Type) -> Any:
    if not isinstance(type.dtype, np.dtype):
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(jnp.zeros((), type.dtype)))
    if not _is_wide(type.dtype):
        return words
    return np.array(words).ravel().view(type.dtype).reshape(type.shape)


def call(
    function: Any, run: Any, enabled: Any, arrays: list[Any], types: Sequence[Type], for_cpu: bool
) -> tuple[Any, list[Any]]:
    """Whether the call went well, and its results.

    run: the number of the run, or beneath a transformation, what stands in for the host.
    """
    if callable(run):
        return np.True_, run(function, enabled, arrays)
    if for_cpu and all(isinstance(array.dtype, np.dtype) for array in arrays):
        return _call_on_buffers(function, run, enabled, arrays, types)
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


def _call_on_buffers(
    function: Any, run: Any, enabled: Any, arrays: list[Any], types: Sequence[Type]
) -> tuple[Any, list[Any]]:
    """This costs a twentieth of `io_callback`. It has no order of its own, and needs none: through
    the status, `enabled` depends on the call before.
    """

    def on_host(_: Any, outputs: Any, run: Any, enabled: Any, *buffers: Any) -> None:
        results = None
        if np.asarray(enabled):
            given = [np.asarray(buffer).copy() for buffer in buffers]
            results = RUNS[np.asarray(run).item()](function, given)
        values = [False] * len(outputs) if results is None else [True, *results]
        for output, value in zip(outputs, values):
            np.asarray(output)[...] = value

    shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in (jax.typeof(True), *types)]
    ok, *results = buffer_callback(on_host, shapes, has_side_effect=True)(run, enabled, *arrays)
    return ok, results


def sorts_better(op: Op) -> bool:
    """Whether it is a long sort of NumPy's, and so one that `sort` should make on a CPU."""
    is_numpys = kind(op) == "sort" and not is_jaxs(op)
    return (
        is_numpys
        and size(op.inputs[0]) >= _LONG_SORT
        and all(x.type.dtype.kind in "biuf" for x in op.inputs)
    )


def sort(op: Op, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    params = {name: op.attrs["params"][name] for name in ("dimension", "num_keys")}

    def on_host(_: object, outputs: Sequence[Any], *buffers: Any) -> None:
        for output, value in zip(outputs, sorted_together(*map(np.asarray, buffers), **params)):
            np.asarray(output)[...] = value

    return buffer_callback(on_host, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays])(
        *arrays
    )


def notify(function: Callable[[list[Any]], Any], enabled: Any, arrays: list[Any]) -> None:
    """Call for no result, in a way that can be differentiated."""
    given = [jax.typeof(array) for array in arrays]

    def on_host(enabled: Any, *words: Any) -> None:
        if enabled:
            function(list(map(_from_words, words, given)))

    jax.debug.callback(on_host, enabled, *map(_packed, arrays), ordered=True)
