"""The rules for primitives that move items about: shapes, slices, gathers and scatters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim

from tostatic.export.onnx.nodes import Rule, Type, cast, node, typed, widened

_Mode = lax.GatherScatterMode


def take(x: Array, positions: Array, axis: int) -> Array:
    """The positions must be inside."""
    shape = *x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]
    return node("Gather", typed(shape, x.dtype), x, positions, axis=axis)


def nothing(type: Type) -> Array:
    """An array with no items."""
    return node("Reshape", type, np.zeros(0, type.dtype), type.shape, allowzero=1)


def _reshape(out: Type, x: Array, dimensions: Any, **_: object) -> Array:
    return node(
        "Reshape", out, x.transpose(dimensions) if dimensions else x, out.shape, allowzero=1
    )


def _broadcast(out: Type, x: Array, broadcast_dimensions: tuple[int, ...], **_: object) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    if sizes or not out.shape:
        x = x.transpose(np.argsort(broadcast_dimensions).tolist())
        x = x.reshape([sizes.get(k, 1) for k in range(out.ndim)])
    return x if x.shape == out.shape else node("Expand", out, x, out.shape)


def _iota(out: Type, dimension: int, **_: object) -> Array:
    size = out.shape[dimension]
    line = node("Range", typed([size], int), np.int64(0), jnp.asarray(size, int), np.int64(1))
    return lax.broadcast_in_dim(cast(line, out.dtype), out.shape, [dimension])


def _slice(out: Type, x: Array, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    axes, strides = tuple(range(x.ndim)), tuple(strides or [1] * x.ndim)
    return node("Slice", out, x, start_indices, limit_indices, axes, strides) if axes else x


def _reverse(out: Type, x: Array, dimensions: tuple[int, ...]) -> Array:
    last, before_first = (-1,) * len(dimensions), (-(2**63),) * len(dimensions)
    return node("Slice", out, x, last, before_first, dimensions, last) if dimensions else x


def _split(out: Type, x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    spans = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in spans]


def _pad(out: Type, x: Array, blank: Array, padding_config: Any) -> Array:
    def between(x: Array, axis: int, before: int, after: int) -> Array:
        shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after))
        first, last = (lax.broadcast(blank, shape) for shape in shapes)
        return lax.concatenate([first, x, last], axis)

    for axis, (low, high, gap) in enumerate(padding_config):
        if gap:
            shape = *x.shape[:axis], x.shape[axis] * (gap + 1), *x.shape[axis + 1 :]
            x = between(jnp.expand_dims(x, axis + 1), axis + 1, 0, gap).reshape(shape)
        x, start = between(x, axis, max_dim(low, 0), max_dim(high, 0)), max_dim(-low, 0)
        x = lax.slice_in_dim(x, start, start + out.shape[axis], axis=axis)
    return x


def _concatenate(out: Type, *parts: Array, dimension: int) -> Array:
    filled = [x for x in parts if x.shape[dimension] != 0]
    return filled[0] if len(filled) == 1 else node("Concat", out, *filled, axis=dimension)


def _tile(out: Type, x: Array, reps: Sequence[int]) -> Array:
    shape = [n for pair in zip(reps, x.shape) for n in pair]
    return lax.broadcast_in_dim(x, shape, range(1, len(shape), 2)).reshape(out.shape)


def _inside(start: Array, last: int) -> Array:
    """XLA moves a box that is out of bounds back inside, as after a failed check; ONNX stops."""
    start = jnp.minimum(start, 2**63 - 1) if start.dtype == np.uint64 else start
    return cast(start, int).clip(0, last)


def _dynamic_slice(out: Type, x: Array, *starts: Array, **_: object) -> Array:
    for axis, (start, size, total) in enumerate(zip(starts, out.shape, x.shape)):
        if size != total:
            x = take(x, _inside(start, total - size) + lax.iota(int, size), axis)
    return x


def _store(x: Array, positions: Array, new: Array, reduction: str = "none") -> Array:
    """Into a vector. `ScatterND` could store whole rows, but its threads race for one place."""
    wide, operands = widened(x), (positions.ravel(), widened(new).ravel())
    return cast(node("ScatterElements", wide, wide, *operands, reduction=reduction), x.dtype)


def _dynamic_update(out: Type, x: Array, new: Array, *starts: Array) -> Array:
    flat = jnp.zeros((), int)
    for start, size, total in zip(starts, new.shape, x.shape):
        flat = flat[..., None] * total + (_inside(start, total - size) + lax.iota(int, size))
    return _store(x.ravel(), flat, new).reshape(x.shape)


def _flat(whole: Any, at: Array, shape: Any, numbers: Any) -> tuple[Array, Array]:
    """Where in the raveled `whole` each item of a gather is, and whether its box was inside."""
    offsets, collapsed, axes, batches, own_batches = numbers
    spans = dict(zip((k for k in range(len(whole)) if k not in collapsed + batches), offsets))
    starts = dict(zip(axes, jnp.unstack(at, axis=-1)))
    starts |= {k: lax.broadcasted_iota(int, at.shape[:-1], j) for k, j in zip(batches, own_batches)}
    flat, is_inside = jnp.zeros(shape, int), jnp.ones(shape, bool)
    for k, total in enumerate(whole):
        start = jnp.expand_dims(starts[k], offsets) if k in starts else jnp.zeros((), int)
        inside = _inside(start, total - (shape[spans[k]] if k in spans else 1))
        offset = lax.broadcasted_iota(int, shape, spans[k]) if k in spans else 0
        flat, is_inside = flat * total + inside + offset, is_inside & (inside == cast(start, int))
    return flat, is_inside


def _gather(out: Type, x: Array, at: Array, mode: _Mode, fill_value: Any, **params: Any) -> Array:
    offsets, collapsed, axes, batches, own_batches = params["dimension_numbers"]
    whole, shape = x.shape, out.shape
    # Last axes that are taken whole, as the rows of an embedding are, need no positions.
    while (
        offsets[-1:] == (len(shape) - 1,)
        and len(whole) - 1 not in (*collapsed, *axes, *batches)
        and whole[-1] == shape[-1]
    ):
        whole, shape, offsets = whole[:-1], shape[:-1], offsets[:-1]
    flat, is_inside = _flat(whole, at, shape, (offsets, collapsed, axes, batches, own_batches))
    found = take(x.reshape(math.prod(whole), *x.shape[len(whole) :]), flat, 0)
    if mode != _Mode.FILL_OR_DROP:
        return found
    is_inside = lax.broadcast_in_dim(is_inside, out.shape, range(len(shape)))
    return jnp.where(is_inside, found, np.asarray(fill_value, x.dtype))


def _scatter(
    reduction: str, out: Type, x: Array, at: Array, new: Array, mode: _Mode, **params: Any
) -> Array | None:
    compares = reduction in ("max", "min")
    is_custom = reduction == "none" and params["update_jaxpr"] is not None
    if is_custom or (compares and x.dtype == np.uint64):
        return None
    flat, is_inside = _flat(x.shape, at, new.shape, params["dimension_numbers"])
    flat = flat if mode == _Mode.CLIP else jnp.where(is_inside, flat, x.size)
    items = jnp.append(x, np.zeros(1, x.dtype))  # The last takes what is dropped.
    stored = _store(items, flat, new, reduction)
    if compares and x.dtype.kind == "f":
        stored = jnp.where(_store(items != items, flat, new != new, "max"), np.nan, stored)
    return stored[:-1].reshape(x.shape)


RULES: dict[str, Rule] = {
    **{f"scatter-{name}": partial(_scatter, name) for name in ("add", "max", "min", "mul")},
    **dict.fromkeys(["empty", "empty2"], lambda out, **_: jnp.zeros(out.shape, out.dtype)),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "iota": _iota,
    "optimization_barrier": lambda out, *arrays: arrays,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "scatter": partial(_scatter, "none"),
    "scatter-sub": lambda out, x, at, new, **params: _scatter("add", out, x, at, -new, **params),
    "slice": _slice,
    "split": _split,
    "squeeze": lambda out, x, **_: x.reshape(out.shape),
    "stack": lambda out, *xs, axis: lax.concatenate([jnp.expand_dims(x, axis) for x in xs], axis),
    "tile": _tile,
    "transpose": lambda out, x, permutation: node("Transpose", out, x, perm=permutation),
    "unstack": lambda out, x, axis: [take(x, jnp.int64(i), axis) for i in range(x.shape[axis])],
}
