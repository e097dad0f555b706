"""Calls from a running program to Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from tostatic.backends.xla.words import Words
from tostatic.base.sorting import sorted_together
from tostatic.ir.ops import is_jaxs
from tostatic.ir.program import Op, Type
from tostatic.passes.rewriting import kind, size
from tostatic.runtime.host_calls import RUNS

_LONG_SORT = 2048


def call(
    op: Op, run: Any, enabled: Any, arrays: list[Any], platform: str | None, for_cpu: bool
) -> tuple[Any, list[Any]]:
    """Whether a `host_call` went well, and its results.

    run: the number of the run, or beneath a transformation, what stands in for the host.
    """
    function, types, widened = op.attrs["function"], op.attrs["types"], op.attrs.get("widened", ())

    def serve(run: int, values: list[Any]) -> list[np.ndarray] | None:
        for position in widened:
            values[position] = np.asarray(values[position], np.float64)
        results = RUNS[run](function, values)
        return results and function.padded(results)

    if callable(run):
        return np.True_, run(function, enabled, arrays)
    if for_cpu and all(isinstance(array.dtype, np.dtype) for array in arrays):
        return _call_on_buffers(serve, run, enabled, arrays, types)
    given, words = [jax.typeof(array) for array in arrays], Words(platform)
    shapes = list(map(words.outline, types))

    def on_host(run: Any, enabled: Any, *packed: Any) -> Any:
        results = None
        if enabled:
            results = serve(int(run), list(map(words.read, packed, given)))
        if results is None:
            return np.False_, [np.zeros(shape.shape, shape.dtype) for shape in shapes]
        return np.True_, list(map(words.write, results, types))

    outline = jax.ShapeDtypeStruct((), bool), shapes
    ok, packed = io_callback(on_host, outline, run, enabled, *map(words.pack, arrays), ordered=True)
    return ok, list(map(words.unpack, packed, types))


def _call_on_buffers(
    serve: Callable[..., Any], run: Any, enabled: Any, arrays: list[Any], types: Sequence[Type]
) -> tuple[Any, list[Any]]:
    """This costs a twentieth of `io_callback`. It has no order of its own, and needs none: through
    the status, `enabled` depends on the call before.
    """

    def on_host(_: Any, outputs: Any, run: Any, enabled: Any, *buffers: Any) -> None:
        results = None
        if np.asarray(enabled):
            given = [np.asarray(buffer).copy() for buffer in buffers]
            results = serve(np.asarray(run).item(), given)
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
    given, words = [jax.typeof(array) for array in arrays], Words(jax.default_backend())

    def on_host(enabled: Any, *packed: Any) -> None:
        if enabled:
            function(list(map(words.read, packed, given)))

    jax.debug.callback(on_host, enabled, *map(words.pack, arrays), ordered=True)
