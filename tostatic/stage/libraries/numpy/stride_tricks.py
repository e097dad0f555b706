"""`as_strided` and `sliding_window_view`, which give views, and the tests for shared memory."""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from tostatic.base.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.runtime.guards import Aspect
from tostatic.stage.arrays import addresses, memory, ndarrays, views
from tostatic.stage.arrays.addresses import Extent
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.arrays.windows import Box, Lens, Skew, Sliding
from tostatic.stage.core import aliases, bridges, calls, choices, exceptions, flow, operations
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Flag
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import growth, indices, mixed, scalars, symbols
from tostatic.stage.numbers.indices import Index, add, compare, mul, sub

_VALUES = (int, float, complex, np.number, np.bool_, list, tuple, types.NoneType)
_OUTSIDE = "`as_strided` reaches beyond its array, or between the items"


def _as_array(value: object, what: str) -> NDArray:
    array = choices.single(calls.apply(np.asarray, value))
    if not isinstance(array, NDArray):
        raise Refusal(f"{what} of an array that holds no numbers", "Pass one that does.")
    symbols.require_none(array.capacity, what)
    return array


def _ints(given: object) -> list[Index]:
    is_many = hasattr(type_of(given := choices.single(given)), "__iter__")
    is_many = is_many and getattr(given, "ndim", 1) != 0
    return list(map(operations.index, iteration.items_of(given) if is_many else [given]))


def _capacity(size: Index, most: int | None = None) -> int:
    extent = growth.extent(size, most)
    return extent if isinstance(extent, int) else extent.capacity


def _require(ok: Flag, problem: str) -> None:
    exceptions.check(ok, Failure(ValueError, problem))


def _within(size: Index, capacity: int) -> Index:
    """The same size once its checks have passed, with bounds that hold even if they have not."""
    return indices.maximum(indices.minimum(size, capacity), 0)


def sliding_window_view(
    x: object,
    window_shape: object,
    axis: object = None,
    *,
    subok: object = False,
    writeable: object = False,
) -> NDArray:
    array, widths = _as_array(x, "`sliding_window_view`"), _ints(window_shape)
    axis, writeable = bridges.constant((axis, writeable))
    for width in widths:
        _require(compare("ge", width, 0), "`window_shape` cannot contain negative values")
    every = range(array.ndim) if axis is None else axis
    axes = exceptions.natively(normalize_axis_tuple, every, array.ndim, allow_duplicate=True)
    _require(len(axes) == len(widths), "`window_shape` must have one size for each axis")
    sizes, capacity = list(array.shape), list(array.capacity)
    for k, width in zip(axes, widths):
        _require(compare("le", width, sizes[k]), "window shape cannot be larger than the input's")
        capacity.append(_capacity(width, capacity[k]))
        capacity[k] -= max(indices.bounds(width)[0], 0) - 1
        sizes[k] = _within(sub(sizes[k], sub(width, 1)), capacity[k])
        sizes.append(_within(width, capacity[-1]))
    starts, along = (0,) * array.ndim, (*range(array.ndim), *axes)
    window = Sliding(starts, (1,) * len(along), tuple(sizes), along, tuple(capacity))
    return array.through(window, bool(writeable))


def as_strided(
    x: object,
    shape: object = None,
    strides: object = None,
    subok: object = False,
    writeable: object = True,
) -> NDArray:
    array = _as_array(x, "`as_strided`")
    whole, own = addresses.of_buffer(array.buffer), addresses.extent(array)
    if whole is None or own is None or array.dtype != array.buffer.dtype:
        raise addresses.unknown("`as_strided`", array)
    sizes = list(own.shape) if shape is None else _ints(shape)
    for size in sizes:
        _require(compare("ge", size, 0), "negative dimensions are not allowed")
    if strides is not None:
        jumps = _ints(strides)
    elif flow.known(is_packed := own.is_contiguous(range(array.ndim)[::-1])) is None:
        raise Refusal("`as_strided` without `strides`", "Pass them.", is_packed)
    elif is_packed:
        jumps = [mul(indices.size_of(sizes[k + 1 :]), own.itemsize) for k in range(len(sizes))]
    else:
        jumps = list(own.strides)
    _require(len(jumps) == len(sizes), "mismatch in length of strides and shape")
    capacity = tuple(map(_capacity, sizes))
    wanted = Extent(own.offset, tuple(map(_within, sizes, capacity)), tuple(jumps), own.itemsize)
    beneath, units = _in_lines(array.buffer, whole)
    starts, steps, along = _coordinates(wanted, units)
    for k, length in enumerate(beneath.shape):
        own_steps = tuple(step if axis == k else 0 for step, axis in zip(steps, along))
        low, high = Extent(starts[k], wanted.shape, own_steps, 1).ends()
        _require_inside(indices.both(compare("ge", low, 0), compare("le", high, length)), wanted)
    window = Skew(starts, steps, wanted.shape, along, capacity)
    return beneath.through(window, array.writeable and bool(bridges.constant(writeable)))


def _require_inside(ok: Flag, view: Extent) -> None:
    if (ok := ok is True or mixed.either([ok, view.is_empty])) is False:
        advice = "Pass the whole array that it is cut from, and slice that inside."
        raise Refusal(f"this view: {_OUTSIDE}", advice)
    exceptions.check(ok, Failure(RunError, _OUTSIDE))


def _in_lines(buffer: Buffer, extent: Extent) -> tuple[NDArray, tuple[int, ...]]:
    """All of the buffer, with one axis if it has no gaps, and the strides of that in bytes."""
    array = NDArray(buffer, (Box.whole(buffer.sizes, buffer.shape),), True, True)
    if array.ndim != 1:
        ndarrays.require_fixed(array, "`as_strided`")
    strides = tuple(indices.require_fixed(x, "is a stride") for x in extent.strides)
    axes = memory.outermost_first(strides)
    if array.ndim == 1 or not extent.is_contiguous(axes[::-1]):
        return array, strides
    turned = calls.apply(np.transpose, array, axes)
    return views.in_shape(turned, (int(np.prod(buffer.shape)),)), (extent.itemsize,)


def _coordinates(
    view: Extent, units: Sequence[int]
) -> tuple[tuple[Index, ...], tuple[Index, ...], tuple[int, ...]]:
    """The starts, steps and axes by which a view goes through an array with these strides."""

    def divided(count: Index, unit: int) -> Index:
        quotient = calls.apply(operator.floordiv, count, unit) if unit else 0
        _require_inside(compare("eq", mul(quotient, unit), count), view)
        return quotient

    if len(units) == 1:
        start, *steps = (divided(x, units[0]) for x in (view.offset, *view.strides))
        return (start,), tuple(steps), (0,) * len(steps)
    rest, *jumps = (indices.require_fixed(x, "is a stride") for x in (view.offset, *view.strides))
    axes, starts = memory.outermost_first(units), [0] * len(units)
    for k in filter(lambda k: units[k], axes):
        starts[k] = int(rest / units[k])
        rest -= starts[k] * units[k]
    _require_inside(not rest, view)
    along = [next((k for k in axes if units[k] and not x % units[k]), axes[-1]) for x in jumps]
    return tuple(starts), tuple(divided(x, units[k]) for x, k in zip(jumps, along)), tuple(along)


# Shared memory


def _shares(function: Callable[..., bool], a: Any, b: Any, /, max_work: object = None) -> object:
    a, b, max_work = choices.single(a), choices.single(b), bridges.constant(max_work)
    is_value = (issubclass(type_of(x), _VALUES) for x in (a, b) if not isinstance(x, NDArray))
    if not all(is_value):
        raise Refusal(f"`{function.__name__}` of these objects", "Compare plain NumPy arrays.")
    if not (isinstance(a, NDArray) and isinstance(b, NDArray)):
        return False
    is_exact = max_work != 0 and (function is np.shares_memory or max_work is not None)
    origins = [ndarrays.outside_array(x.buffer) for x in (a, b)]
    if a.buffer is b.buffer or not (origins[0] and origins[1]):
        same = choices.usable(aliases.are_one(a.buffer, b.buffer))
        if a.buffer.shape == b.buffer.shape:  # Where they are one, either tells the layout.
            known = a.buffer if addresses.of_buffer(a.buffer) else b.buffer
            a, b = (dataclasses.replace(x, buffer=known) for x in (a, b))
        return flow.branch(same, lambda: _overlap(a, b, 0, is_exact), lambda: False)
    first, second = origins[0], origins[1]
    what = Aspect(f"the memory that {first.path} and {second.path} share")
    are_whole = not (a.is_view or b.is_view)
    test = np.shares_memory if is_exact and are_whole else np.may_share_memory
    answer = test(first.value, second.value)
    guards.equal(first.source.through(test, second.source), answer, what)
    if are_whole or not answer:
        return answer
    gap = memory.offset(second.value, first.value)
    guards.equal(second.source.through(memory.offset, first.source), gap, what)
    return _overlap(a, b, gap, is_exact)


def _overlap(a: NDArray, b: NDArray, gap: int, is_exact: bool) -> object:
    """gap: how many bytes after the buffer of `a` that of `b` starts."""
    first, second = addresses.extent(a), addresses.extent(b)
    if first is None or second is None:
        raise addresses.unknown("the shared memory", b if first else a)
    second = second._replace(offset=add(second.offset, gap))
    if first.is_fixed and second.is_fixed:
        test = np.shares_memory if is_exact else np.may_share_memory
        return test(addresses.stand_in(first), addresses.stand_in(second))
    (low, high), (start, end) = first.ends(), second.ends()
    has_items = flow.negate(mixed.either([first.is_empty, second.is_empty]))
    meets = indices.all_of([has_items, compare("lt", low, end), compare("lt", start, high)])
    are_packed = all(x.is_contiguous(range(len(x.shape))[::-1]) is True for x in (first, second))
    if not is_exact or are_packed:
        return scalars.boolean(meets)
    if a.buffer is not b.buffer:
        what = "`np.shares_memory` of run-time slices of two arrays that overlap"
        raise Refusal(what, "Use `np.may_share_memory`, or pass the whole array.", (a, b))
    return flow.branch(meets, lambda: _have_common_item(a, b), lambda: False)


def _have_common_item(a: NDArray, b: NDArray) -> object:
    if any(isinstance(x, Lens) and x.function is not np.reshape for x in (*a.windows, *b.windows)):
        raise Refusal("`np.shares_memory` of such views", "Use `np.may_share_memory`.", (a, b))
    marks = ndarrays.new_array(ndarrays.with_sizes(jnp.zeros(a.buffer.shape, bool), a.buffer.sizes))
    operations.set_item(NDArray(marks.buffer, a.windows, True, True), ..., True)
    return calls.apply(bool, calls.apply(np.any, NDArray(marks.buffer, b.windows, True, True)))


# Each takes the arguments of its function.
RULES: dict[object, Callable[..., object]] = {
    stride_tricks.as_strided: as_strided,
    stride_tricks.sliding_window_view: sliding_window_view,
    **{x: functools.partial(_shares, x) for x in (np.shares_memory, np.may_share_memory)},
}
