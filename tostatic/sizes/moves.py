"""Primitives that only move items: slices, reshapes, joins and pads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.dtypes import is_key, is_tracer
from tostatic.sizes.padded import Array, Padded, Size, pad_to, parts, same
from tostatic.sizes.step import (
    Step,
    along,
    as_position,
    position_type,
    positions,
    table,
    type_of,
)


def resized(x: Any, axis: int, capacity: int) -> jax.Array:
    return pad_to(x, (*x.shape[:axis], capacity, *x.shape[axis + 1 :]))


def padded_along(x: Any, axis: int, fill: Any, low: int, high: int, gap: int = 0) -> jax.Array:
    if not (low or high or gap):
        return x
    if is_key(x):  # JAX cannot lower a pad of keys.
        words = padded_along(jax.random.key_data(x), axis, 0, low, high, gap)
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(x))
    widths = [(low, high, gap) if at == axis else (0, 0, 0) for at in range(x.ndim)]
    return lax.pad(x, lax.full_like(x, fill, shape=()), widths)


def box(x: Any, axis: int, start: Any, count: int) -> jax.Array:
    """`count` items from `start` on, which must all be inside `x`."""
    return lax.dynamic_slice_in_dim(x, start, count, axis, allow_negative_indices=False)


def window(x: Any, axis: int, start: Any, count: int, stride: Any = 1) -> jax.Array:
    """`count` items from `start` on, or fewer. Those that are outside `x` may be anything."""
    if not isinstance(stride, int):
        return jnp.take(x, start + stride * jnp.arange(count), axis, mode="clip")
    if not isinstance(start, int):  # With room to spare, XLA will not slide the window back.
        span = max((count - 1) * stride + 1, 0)
        x, start = box(resized(x, axis, x.shape[axis] + span), axis, start, span), 0
    stop = min(start + stride * count, x.shape[axis])
    if (start, stop, stride) == (0, x.shape[axis], 1):
        return x
    return lax.slice_in_dim(x, min(start, stop), stop, stride, axis)


def placed(step: Step, x: Any, axis: int, low: Any, gap: int, count: int, fill: Any) -> jax.Array:
    """`count` items: `low` of `fill`, those of `x` with `gap` between them, and more `fill`.

    low: a dimension, which may be negative.
    """
    span = max(x.shape[axis] * (gap + 1) - gap, 0)
    if not jax.export.is_symbolic_dim(low):
        return padded_along(x, axis, fill, low, count - span - low, gap)
    before, cut = step.dims.capacity(low), step.dims.capacity(-low)
    x = padded_along(x, axis, fill, before, max(count + cut - span, 0), gap)
    return box(x, axis, before - step.dims.size(low), count)


def clamped(start: Any, size: Size, length: Size) -> Any:
    """The start of a window, once it is inside its axis."""
    if same(size, length):
        return 0
    if not is_tracer(start) and (int(start) <= 0 or isinstance(size - length, int)):
        return max(min(int(start), size - length), 0) if int(start) > 0 else 0
    return lax.clamp(np.int64(0), lax.convert_element_type(start, np.int64), _wide(size - length))


def _wide(size: Size) -> Any:
    return np.int64(size) if isinstance(size, int) else size


def part(x: Array, starts: Sequence[Any], lengths: Sequence[Size], shape: Sequence[int]) -> Any:
    """The buffer, of `shape`, of a window that lies inside `x`."""
    data, at, box_shape = parts(x)[0], list[Any](), list[int]()
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        if isinstance(start, int) or isinstance(length, int):
            data = window(data, axis, start, shape[axis]) if isinstance(start, int) else data
            room = max(data.shape[axis], shape[axis])
        else:
            room = data.shape[axis] + shape[axis]
        data = resized(data, axis, room)
        at.append(np.int64(0) if isinstance(start, int) else start)
        box_shape.append(shape[axis])
    if data.shape == tuple(box_shape):
        return data
    return lax.dynamic_slice(data, at, box_shape, allow_negative_indices=False)


def with_part(x: Array, starts: Sequence[Any], update: Array) -> jax.Array:
    """The buffer of `x` with a window replaced, which lies inside it. It takes no copy of `x`."""
    (data, sizes), (new, lengths) = parts(x), parts(update)
    if not np.size(new):
        return data
    at, masks = list(map(_wide, starts)), list[tuple[int, jax.Array]]()
    for axis, (start, size, length) in enumerate(zip(starts, sizes, lengths)):
        room = data.shape[axis]
        count = min(new.shape[axis], room)
        new = resized(new, axis, count)
        if isinstance(length, int) or same(length, size):
            continue
        # The update's padding may not fit, so the window slides back, and its items forward.
        at[axis], shift = start, 0
        if not isinstance(start, int) or start > room - count:
            at[axis] = lax.min(_wide(start), np.int64(room - count))
            shift = start - at[axis]
            new = box(padded_along(new, axis, 0, count, 0), axis, count - shift, count)
        offsets = positions(count) - as_position(shift, count)
        masks.append((axis, (offsets >= 0) & (offsets < as_position(length, count))))
    at = list(map(_wide, at))
    if masks:
        old = lax.dynamic_slice(data, at, new.shape, allow_negative_indices=False)
        for axis, mask in masks:
            new = lax.select(along(mask, axis, new.shape), new, old)
    return lax.dynamic_update_slice(data, new, at, allow_negative_indices=False)


def _rev(step: Step, x: Padded) -> jax.Array:
    data = step.bind(x)
    for axis in step.params["dimensions"]:
        data = window(data, axis, data.shape[axis] - x.sizes[axis], data.shape[axis])
    return data


def _slice(step: Step, x: Array) -> jax.Array:
    starts = list(map(step.dims.size, step.params["start_indices"]))
    strides = list(map(step.dims.size, step.params["strides"] or ()))
    if all(same(stride, 1) for stride in strides):
        return part(x, starts, step.sizes, step.shape)
    data = parts(x)[0]
    for axis, (start, stride) in enumerate(zip(starts, strides)):
        data = window(data, axis, start, step.shape[axis], stride)
    return data


def _split(step: Step, x: Padded) -> list[jax.Array]:
    lengths, axis = step.params["sizes"], step.params["axis"]
    return [
        window(x.data, axis, step.dims.size(sum(lengths[:at])), step.dims.capacity(length))
        for at, length in enumerate(lengths)
    ]


def _dynamic_slice(step: Step, x: Array, *starts: jax.Array) -> jax.Array:
    return part(x, list(map(clamped, starts, parts(x)[1], step.sizes)), step.sizes, step.shape)


def _dynamic_update_slice(step: Step, x: Array, update: Array, *starts: jax.Array) -> jax.Array:
    return with_part(x, list(map(clamped, starts, parts(x)[1], parts(update)[1])), update)


def _concatenate(step: Step, *operands: Array) -> jax.Array:
    axis = step.params["dimension"]
    lengths = [type_of(var).shape[axis] for var in step.eqn.invars]
    # The pieces up to the first of run-time length lie where they would with none.
    count = 1 + len(list(itertools.takewhile(lambda n: isinstance(n, int), lengths[:-1])))
    buffers = [parts(x)[0] for x in operands]
    room = sum(np.shape(data)[axis] for data in buffers)
    result = resized(lax.concatenate(buffers[:count], axis), axis, room)
    for at in range(count, len(buffers)):  # Each piece covers the padding of the one before.
        offset = step.dims.size(sum(lengths[:at]))
        result = lax.dynamic_update_slice_in_dim(
            result, buffers[at], offset, axis, allow_negative_indices=False
        )
    return result


def _pad(step: Step, x: Array, fill: jax.Array) -> jax.Array:
    config = step.params["padding_config"]
    changed = [axis for axis, widths in enumerate(config) if not all(same(n, 0) for n in widths)]
    data = step.scope.filled(x, fill, changed)
    for axis in changed:
        low, _, gap = config[axis]
        if jax.export.is_symbolic_dim(gap):
            offsets = jnp.arange(step.shape[axis]) - step.dims.size(low)
            source, rest = jnp.divmod(offsets, step.dims.size(gap) + 1)
            last = data.shape[axis]
            source = jnp.where((source >= 0) & (rest == 0), source, last)
            data = jnp.take(padded_along(data, axis, fill, 0, 1), source, axis, mode="clip")
        else:
            data = placed(step, data, axis, low, gap, step.shape[axis], fill)
    return data


def _tile(step: Step, x: Array) -> jax.Array:
    data, sizes = parts(x)
    for axis, (size, repeats) in enumerate(zip(sizes, step.params["reps"])):
        if isinstance(size, int):
            counts = [1] * len(sizes)
            counts[axis] = step.dims.capacity(repeats)
            data = data if counts[axis] == 1 else lax.tile(data, counts)
        elif not same(repeats, 1):
            data = jnp.take(data, jnp.arange(step.shape[axis]) % size, axis, mode="clip")
    return data


def is_packed(sizes: Sequence[Size]) -> bool:
    """Whether all padding comes after all items, in row-major order."""
    return all(isinstance(size, int) for size in [n for n in sizes if not same(n, 1)][1:])


def flat_positions(sizes: Sequence[Size], shape: Sequence[int], dtype: Any) -> jax.Array:
    """Where each item of a buffer comes among the true items, in row-major order."""
    flat = lax.broadcasted_iota(dtype, shape, 0)
    for axis in range(1, len(shape)):
        size = lax.convert_element_type(sizes[axis], dtype)
        flat = lax.add(lax.mul(flat, size), lax.broadcasted_iota(dtype, shape, axis))
    return flat


def _groups(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of old and of new dimensions that hold the same items."""
    i = j = 0
    for m in range(1, len(old)):
        size = math.prod(old[i:m])
        n = next((n for n in range(j + 1, len(new)) if same(math.prod(new[j:n]), size)), None)
        if n is not None:
            yield slice(i, m), slice(j, n)
            i, j = m, n
    yield slice(i, len(old)), slice(j, len(new))


def reshaped(step: Step, data: jax.Array, old: Sequence[Any], new: Sequence[Any]) -> jax.Array:
    """The buffer of an array of the dimensions `old`, as that of one of the dimensions `new`."""
    shape = tuple(map(step.dims.capacity, new))
    if not data.size or 0 in shape:
        return lax.full_like(data, 0, shape=shape)
    kept = [n for n, dim in zip(data.shape, old) if not same(dim, 1)]
    old, new = ([dim for dim in dims if not same(dim, 1)] for dims in (old, new))
    groups = list(_groups(old, new))
    data = lax.reshape(data, [math.prod(kept[before]) for before, _ in groups])
    for axis, (before, after) in enumerate(groups):
        sizes, lengths = (list(map(step.dims.size, dims)) for dims in (old[before], new[after]))
        room = list(map(step.dims.capacity, new[after]))
        if is_packed(sizes) and is_packed(lengths):
            data = resized(data, axis, math.prod(room))
            continue
        dtype = position_type(max(math.prod(room), data.shape[axis]))
        source = flat_positions(lengths, room, dtype).ravel()
        if not is_packed(sizes):
            source = _buffer_positions(source, sizes, kept[before])
        data = jnp.take(data, source, axis, mode="clip")
    return lax.reshape(data, shape)


def _buffer_positions(flat: jax.Array, sizes: Sequence[Size], shape: Sequence[int]) -> jax.Array:
    """The inverse of `flat_positions`."""
    found, stride = lax.full_like(flat, 0), 1
    for size, capacity in zip(sizes[:0:-1], shape[:0:-1]):
        size = lax.convert_element_type(jnp.maximum(size, 1), flat.dtype)
        found, flat = found + lax.rem(flat, size) * stride, lax.div(flat, size)
        stride *= capacity
    return found + flat * stride


def _reshape(step: Step, x: Array) -> jax.Array:
    data, old = parts(x)[0], type_of(step.eqn.invars[0]).shape
    if order := step.params["dimensions"]:
        data, old = lax.transpose(data, order), [old[axis] for axis in order]
    return reshaped(step, data, old, type_of(step.eqn.outvars[0]).shape)


def _dim_as_value(step: Step) -> jax.Array:
    return jnp.asarray(step.dims.size(step.params["dim"]), type_of(step.eqn.outvars[0]).dtype)


def _with_capacity(step: Step, *operands: Array) -> Any:
    return step.bind(*operands, shape=step.shape)


RULES = table(
    {
        "device_put optimization_barrier squeeze stack stage transpose unstack": Step.bind,
        "broadcast_in_dim empty iota": _with_capacity,
        "concatenate": _concatenate,
        "dim_as_value": _dim_as_value,
        "dynamic_slice": _dynamic_slice,
        "dynamic_update_slice": _dynamic_update_slice,
        "pad": _pad,
        "reshape": _reshape,
        "rev": _rev,
        "slice": _slice,
        "split": _split,
        "tile": _tile,
    }
)
