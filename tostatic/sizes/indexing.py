"""Gathers and scatters, whose windows must stay inside the true sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.sizes import moves
from tostatic.sizes.padded import Array, Size, pad_to, parts, same, sized
from tostatic.sizes.step import Step, position_type, table, type_of

_FILL, _CLIP = lax.GatherScatterMode.FILL_OR_DROP, lax.GatherScatterMode.CLIP
_COMBINE = {"scatter-add": lax.add, "scatter-sub": lax.sub}


def _starts(
    x: Array, indices: Array, axes: Sequence[int], lengths: Sequence[Size], mode: Any
) -> jax.Array:
    """The indices, with each window that leaves the true sizes moved inside, or out to -1."""
    (data, sizes), starts = parts(x), parts(indices)[0]
    if not jnp.issubdtype(starts.dtype, jnp.signedinteger) or starts.dtype.itemsize < 8:
        is_narrow = np.can_cast(starts.dtype, np.int32)
        dtype = position_type(2 * max(data.shape, default=0)) if is_narrow else np.int64
        starts = lax.convert_element_type(starts, dtype)
    if not axes:
        return starts
    ends = [lax.convert_element_type(sizes[axis] - lengths[axis], starts.dtype) for axis in axes]
    last = jnp.broadcast_to(ends[0] if len(ends) == 1 else jnp.stack(ends), starts.shape)
    if mode == _FILL:
        return lax.select(lax.le(starts, last), starts, lax.full_like(starts, -1))
    return lax.min(lax.max(starts, lax.full_like(starts, 0)), last)


def _is_partial(length: Size, size: Size) -> bool:
    """Whether the padding of a window may lie over true items, or past the end of the buffer."""
    return not isinstance(length, int) and not same(length, size)


def _gather_windows(
    step: Step, x: Array, indices: Array, numbers: Any, window: Sequence[Any], **options: Any
) -> jax.Array:
    (data, sizes), starts, axes = parts(x), parts(indices)[0], numbers.start_index_map
    lengths, shape = list(map(step.dims.size, window)), tuple(map(step.dims.capacity, window))
    room = list(map(max, data.shape, shape))
    for axis in axes:
        room[axis] += shape[axis] if _is_partial(lengths[axis], sizes[axis]) else 0
    if not all(isinstance(n, int) for axis in axes for n in (sizes[axis], lengths[axis])):
        starts = _starts(x, indices, axes, lengths, options["mode"])
    return lax.gather(pad_to(data, room), starts, numbers, shape, **options)


def _gather(step: Step, x: Array, indices: Array) -> jax.Array:
    numbers, window = step.params["dimension_numbers"], step.params["slice_sizes"]
    options = {"mode": _FILL if step.params["mode"] == _FILL else _CLIP}
    return _gather_windows(
        step, x, indices, numbers, window, fill_value=step.params["fill_value"], **options
    )


def _scatter(step: Step, x: Array, indices: Array, updates: Array) -> jax.Array:
    numbers, name = step.params["dimension_numbers"], step.eqn.primitive.name
    dims = iter(type_of(step.eqn.invars[2]).shape[axis] for axis in numbers.update_window_dims)
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window = [1 if axis in single else next(dims) for axis in range(x.ndim)]
    lengths = list(map(step.dims.size, window))
    mode = _CLIP if step.params["mode"] == _CLIP else _FILL
    is_plain = name in _COMBINE or (name == "scatter" and step.params["update_jaxpr"] is None)
    rows = parts(indices)[1][:-1]
    if is_plain and all(same(n, 1) for n in rows) and not numbers.operand_batching_dims:
        return _scatter_one(step, x, indices, updates, window, mode)
    axes = numbers.scatter_dims_to_operand_dims
    if not axes or any(map(_is_partial, lengths, parts(x)[1])):
        return _scatter_items(step, x, indices, updates, window, mode)
    starts = sized(_starts(x, indices, axes, lengths, mode), parts(indices)[1])
    if not is_plain:
        x, updates = step.scope.guarded(x), step.scope.guarded(updates)
    return step.bind(
        x, step.scope.filled(starts, -1), updates, indices_are_sorted=False, mode=_FILL
    )


def _scatter_one(
    step: Step, x: Array, indices: Array, updates: Array, window: Sequence[Any], mode: Any
) -> jax.Array:
    """One window is an update of a slice."""
    sizes, lengths = parts(x)[1], list(map(step.dims.size, window))
    shape = tuple(map(step.dims.capacity, window))
    starts, fits = list[Any]([0] * len(sizes)), None
    given = lax.reshape(parts(indices)[0], (np.size(parts(indices)[0]),))
    for column, axis in enumerate(step.params["dimension_numbers"].scatter_dims_to_operand_dims):
        start = lax.convert_element_type(lax.index_in_dim(given, column, 0, False), np.int64)
        starts[axis] = moves.clamped(start, sizes[axis], lengths[axis])
        if mode == _FILL:
            is_inside = (start >= 0) & (start == starts[axis])
            fits = is_inside if fits is None else fits & is_inside
    new, combine = lax.reshape(parts(updates)[0], shape), _COMBINE.get(step.eqn.primitive.name)
    if combine or fits is not None:
        old = moves.part(x, starts, lengths, shape)
        new = (lax.bitwise_or if new.dtype == bool else combine)(old, new) if combine else new
        new = new if fits is None else lax.select(fits, new, old)
    return moves.with_part(x, starts, sized(new, lengths))


def _scatter_items(
    step: Step, x: Array, indices: Array, updates: Array, window: Sequence[Any], mode: Any
) -> jax.Array:
    """Item by item, so that those in the padding of a window can be dropped."""
    (data, sizes), scope = parts(x), step.scope
    numbers = lax.GatherDimensionNumbers(*step.params["dimension_numbers"])
    places = lax.iota(position_type(math.prod(data.shape)), data.size).reshape(data.shape)
    places = _gather_windows(
        step, sized(places, sizes), indices, numbers, window, mode=mode, fill_value=-1
    )
    result = step.bind(
        scope.guarded(x).ravel(),
        scope.filled(sized(places, parts(updates)[1]), -1).reshape(-1, 1),
        scope.filled(updates, 1).ravel(),
        dimension_numbers=lax.ScatterDimensionNumbers((), (0,), (0,)),
        indices_are_sorted=False,
        mode=_FILL,
    )
    return result.reshape(data.shape)


RULES = table(
    {
        "gather": _gather,
        "scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max": _scatter,
    }
)
