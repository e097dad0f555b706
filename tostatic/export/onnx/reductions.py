"""The rules for primitives that combine items: reductions, sorts, products and windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.export.onnx.arrays import take
from tostatic.export.onnx.nodes import Rule, Type, cast, node, nodes, ordered, typed, widened

Combine = Callable[[Array, Array], Array]
Axes = tuple[int, ...]


def _reduce(operator: str, out: Type, x: Array, axes: Axes) -> Array:
    wide = widened(x)
    total = node(operator, typed(out.shape, wide.dtype), wide, axes, keepdims=0) if axes else x
    return cast(total, x.dtype)


def _in_rows(out: Type, x: Array, axes: Axes) -> Array:
    """With the reduced axes as one, the first."""
    x = x.transpose([*axes, *(k for k in range(x.ndim) if k not in axes)])
    return x.reshape(math.prod(x.shape[: len(axes)]), *out.shape)


def _total(
    operator: str, running: Any, start: int, out: Type, x: Array, axes: Axes, **_: Any
) -> Any:
    """onnxruntime reduces integers as floats, so they get the last of a running total."""
    if x.dtype.kind == "f":
        return _reduce(operator, out, x, axes)
    first = jnp.full((1, *out.shape), start, x.dtype)
    return running(jnp.concatenate([first, _in_rows(out, x, axes)]))[-1]


def _extreme(operator: str, out: Type, x: Array, axes: Axes, **_: object) -> Array:
    if x.dtype == np.uint64:
        return cast(_reduce(operator, out, ordered(x), axes), x.dtype) ^ np.uint64(2**63)
    found = _reduce(operator, out, x, axes)
    return jnp.where((x != x).any(axes), np.nan, found) if x.dtype.kind == "f" else found


def _truth(operator: str, out: Type, x: Array, axes: Axes, **_: Any) -> Array | None:
    if x.dtype != bool:
        return None
    # Of no items, the maximum is the least int and the minimum the greatest.
    return _reduce(operator, out, widened(x), axes) > 0


def _position(operator: str, out: Type, x: Array, axes: Axes, **_: object) -> Array:
    def first(operator: str, x: Array) -> Array:
        return node(operator, typed(out.shape, int), ordered(x), axis=axes[0], keepdims=0)

    found = first(operator, x)
    if x.dtype.kind == "f":
        found = jnp.where((x != x).any(axes), first("ArgMax", x != x), found)
    return cast(found, out.dtype)


def _cumsum(out: Type, x: Array, axis: int, reverse: bool) -> Array:
    wide = widened(x)
    return cast(node("CumSum", wide, wide, np.int64(axis), reverse=int(reverse)), x.dtype)


def _running(combine: Combine, out: Type, x: Array, axis: int, reverse: bool) -> Array:
    def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(row[0] == (x.shape[axis] - 1) * reverse, row[1], combine(total, row[1]))
        return total, total

    rows = jnp.moveaxis(x, axis, 0)
    start, numbers = jnp.zeros(rows.shape[1:], x.dtype), lax.iota(int, rows.shape[0])
    return jnp.moveaxis(lax.scan(step, start, (numbers, rows), reverse=reverse)[1], 0, axis)


def _along(x: Array, positions: Array, axis: int) -> Array:
    return node("GatherElements", typed(positions.shape, x.dtype), x, positions, axis=axis)


def _ranking(keys: Sequence[Array], count: int, axis: int, largest: bool) -> Array:
    """The first positions by keys without NaN. `TopK` is stable, so it takes the last key first."""
    order = None
    for i, key in reversed(list(enumerate(map(ordered, keys)))):
        size = key.shape[axis] if i else count
        shape = *key.shape[:axis], size, *key.shape[axis + 1 :]
        types = [typed(shape, key.dtype), typed(shape, int)]
        key = key if order is None else _along(key, order, axis)
        found = nodes("TopK", types, key, (size,), axis=axis, largest=int(largest))[1]
        order = found if order is None else _along(order, found, axis)
    assert order is not None
    return order


def _keys(x: Array, splits_zero: bool = False) -> list[Array]:
    """They put NaN after infinity. splits_zero: and -0.0 before 0.0."""
    if x.dtype.kind != "f":
        return [x]
    is_nan, is_lower = x != x, (x == 0) & (1 / x < 0) & splits_zero
    if x.dtype == np.float64:
        return [jnp.where(is_nan, np.inf, x), widened(is_nan) - widened(is_lower)]
    wide = jnp.minimum(cast(x, np.float64), 1e300)  # It has room for both in one key.
    return [jnp.where(is_nan, np.inf, jnp.where(is_lower, -1e-300, wide))]


def _sort(out: Type, *arrays: Array, num_keys: int, dimension: int, **_: object) -> list[Array]:
    keys = [key for x in arrays[:num_keys] for key in _keys(x)]
    order = _ranking(keys, out.shape[dimension], dimension, largest=False)
    return [_along(x, order, dimension) for x in arrays]


def _top_k(out: Type, x: Array, k: int, axis: int = -1, **_: object) -> list[Array]:
    order = _ranking(_keys(x, splits_zero=True), k, axis % x.ndim, largest=True)
    return [_along(x, order, axis), cast(order, np.int32)]


def _dot(out: Type, x: Array, y: Array, dimension_numbers: Any, **_: object) -> Array:
    def matrices(side: Array, summed: Axes, batches: Axes, is_right: bool) -> Array:
        free = [k for k in range(side.ndim) if k not in (*summed, *batches)]
        groups = [*([k] for k in batches), *((summed, free) if is_right else (free, summed))]
        sizes = [math.prod(side.shape[k] for k in group) for group in groups]
        side = side.astype(out.dtype).transpose([k for group in groups for k in group])
        return widened(side.reshape(sizes))

    x, y = map(matrices, (x, y), *dimension_numbers, (False, True))
    product = node("MatMul", typed((*x.shape[:-1], y.shape[-1]), x.dtype), x, y)
    return cast(product, out.dtype).reshape(out.shape)


def _padded(x: Array, blank: Any, padding: Any, dilation: Axes) -> Array:
    """Along its last axes."""
    config = [(low, high, n - 1) for (low, high), n in zip(padding, dilation)]
    return lax.pad(x, np.array(blank, x.dtype), [(0, 0, 0)] * (x.ndim - len(config)) + config)


def _convolve(out: Type, x: Array, kernel: Array, **params: Any) -> Array | None:
    if params["batch_group_count"] != 1 or x.ndim < 3:
        return None
    x_order, kernel_order, out_order = params["dimension_numbers"]
    x, kernel = x.transpose(x_order), kernel.transpose(kernel_order)
    x, kernel, shape = (
        x.astype(out.dtype),
        kernel.astype(out.dtype),
        [out.shape[k] for k in out_order],
    )
    strides, gaps = params["window_strides"], params["rhs_dilation"]
    groups, padding = params["feature_group_count"], params["padding"]
    pads = tuple(n for side in zip(*padding) for n in side)
    is_plain = {*params["lhs_dilation"]} == {1} and all(type(n) is int and n >= 0 for n in pads)
    if not is_plain or out.dtype != np.float32:
        x, pads = _padded(x, 0, padding, params["lhs_dilation"]), (0,) * len(pads)
    if out.dtype == np.float32:
        settings = {"strides": strides, "dilations": gaps, "group": groups, "pads": pads}
        result = node("Conv", typed(shape, out.dtype), x, kernel, **settings)
    else:  # onnxruntime's `Conv` takes no other dtype.
        for k in reversed(range(x.ndim - 2)):
            starts = lax.iota(int, shape[k + 2]) * strides[k]
            x = take(x, starts + lax.iota(int, kernel.shape[k + 2])[:, None] * gaps[k], k + 2)
        x = x.transpose([0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)])
        size = math.prod(kernel.shape[1:])
        windows = x.reshape(shape[0], groups, size, math.prod(shape[2:]))
        result = (kernel.reshape(groups, shape[1] // groups, size) @ windows).reshape(shape)
    return result.transpose(np.argsort(out_order).tolist())


def _pool(combine: Combine, blank: float, out: Type, x: Array, **params: Any) -> Array | None:
    """`MaxPool` may pass over NaN. One axis is pooled at a time, by slices."""
    if x.dtype.kind != "f" or not all(type(n) is int for n in params["window_dimensions"]):
        return None
    x = _padded(x, blank, params["padding"], params["base_dilation"])
    windows = zip(params["window_dimensions"], params["window_strides"], params["window_dilation"])
    for axis, (size, stride, gap) in enumerate(windows):
        span = (out.shape[axis] - 1) * stride + 1
        starts = range(0, size * gap, gap)
        x = reduce(combine, [lax.slice_in_dim(x, at, at + span, stride, axis) for at in starts])
    return x


RULES: dict[str, Rule] = {
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "conv_general_dilated": _convolve,
    "cumlogsumexp": partial(_running, jnp.logaddexp),
    "cummax": partial(_running, lax.max),
    "cummin": partial(_running, lax.min),
    "cumprod": partial(_running, lax.mul),
    "cumsum": _cumsum,
    "dot_general": _dot,
    "reduce_and": partial(_truth, "ReduceMin"),
    "reduce_max": partial(_extreme, "ReduceMax"),
    "reduce_min": partial(_extreme, "ReduceMin"),
    "reduce_or": partial(_truth, "ReduceMax"),
    "reduce_prod": partial(_total, "ReduceProd", lax.cumprod, 1),
    "reduce_sum": partial(_total, "ReduceSum", lax.cumsum, 0),
    "reduce_window_max": partial(_pool, lax.max, -np.inf),
    "reduce_window_min": partial(_pool, lax.min, np.inf),
    "reduce_window_sum": partial(_pool, lax.add, 0),
    "sort": _sort,
    "top_k": _top_k,
}
