"""How arrays merge where paths join. Those whose sizes differ from trip to trip are padded."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.ir.program import Type
from tostatic.stage.arrays import layouts, maybe_views, ndarrays, windows
from tostatic.stage.arrays.windows import Box
from tostatic.stage.core import guesses, heap, locations, outside
from tostatic.stage.core.join import Arrival, Join, Merged, Merging
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.records import VALUE, Poison
from tostatic.stage.numbers import growth, indices, mixed, number_joins, symbols, weak_types
from tostatic.stage.numbers.indices import Axis
from tostatic.stage.numbers.scalars import Ragged, Scalar, is_jax

_FEW_SHAPES = 6


def numpy_merging(value: ndarrays.NDArray) -> Merging:
    if id(value) in outside.objects.views:  # A merged view would be another object.
        return Merging(Join.constant, (id(value),))
    inner, last = value.windows[:-1], value.windows and value.windows[-1]
    layout = (*((_layout(window), window.capacity) for window in inner), _layout(last))
    buffer = value.buffer.shape, value.buffer.dtype
    key = layout, buffer, value.is_view, value.writeable, _extent(value)
    return Merging(_merge_views, key, _regroup)


def jax_merging(value: Any) -> Merging:
    if mixed.is_numeric(value):
        return number_joins.merging(value)
    return Merging(_merge_jax_and_mark, (_data(value).dtype, _extent(value)), _regroup)


def _merge_jax_and_mark(join: Join, sources: Sequence[Arrival]) -> Any:
    return weak_types.after_join(join, sources, _merge_jax(join, sources))


def _data(value: Any) -> Any:
    return value.data if isinstance(value, Ragged) else value


def _sizes(value: Any) -> tuple[Any, ...]:
    return value.sizes if isinstance(value, Ragged) else value.shape


def _extent(value: Any) -> tuple[int | None, ...]:
    return tuple(None if isinstance(size, Scalar) else size for size in _sizes(value))


def _layout(window: Any) -> Hashable:
    if isinstance(window, Box):
        return window.order, tuple(_step(axis) for axis in window.axes)
    return window and tuple(getattr(window, name) for name in window.static)


def _step(axis: Axis) -> Hashable:
    return None if isinstance(axis.step, Scalar) else axis.step


def _regroup(join: Join, sources: Sequence[Arrival], kinds: list[Merging]) -> list[Merging]:
    families: dict[Hashable, list[int]] = {}
    for i, source in enumerate(sources):
        if (
            isinstance(value := source.value, ndarrays.NDArray)
            and id(value) not in outside.objects.views
        ):
            families.setdefault((value.dtype, value.ndim, value.writeable), []).append(i)
        elif is_jax(value) and _sizes(value):
            families.setdefault((_data(value).dtype, len(_sizes(value))), []).append(i)
    kinds = list(kinds)
    for family, members in families.items():
        values = [sources[i].value for i in members]
        extents = {_extent(value) for value in values}
        pads = _are_padded(join, extents)
        by_path = {(sources[i].path, _extent(sources[i].value)) for i in members}
        # Unrolling settles a size that differs by trip, but not one that differs within a trip.
        if join.loop and len(extents) > 1 and len(by_path) == len(dict(by_path)):
            nest.unroll_if_short(join.loop.causes)
        for i in members if pads else ():
            *key, extent = kinds[i].key
            kinds[i] = Merging(kinds[i].combine, (*key, len(extent)))
        if isinstance(values[0], ndarrays.NDArray):
            for i in _best_copied({i: sources[i].value for i in members}, kinds):
                kinds[i] = Merging(_merge_copies, (family, kinds[i].key[-1]))
    return kinds


def _are_padded(join: Join, extents: set[tuple[int | None, ...]]) -> bool:
    if any(None in extent for extent in extents) or (len(extents) > 1 and join.loop):
        return True
    # Each use of a choice is staged once for each option, so one that keeps growing is ruinous.
    return len(extents) > _FEW_SHAPES and guesses.make(Guess(Bet.PAD))


def _guess() -> Guess:
    return Guess(Bet.COPY, locations.site())


def _best_copied(values: dict[int, ndarrays.NDArray], kinds: Sequence[Any]) -> list[int]:
    """Views of one buffer merge as views. Any others would carry whole buffers along."""
    owners = [i for i, value in values.items() if not value.is_view]
    one_buffer = len({id(value.buffer) for value in values.values()}) == 1
    if len(owners) < len(values) and not one_buffer and not guesses.is_dropped(_guess()):
        return list(values)
    return owners if len({kinds[i] for i in owners}) > 1 else []


def _merge_jax(join: Join, sources: Sequence[Arrival]) -> Any:
    values = [source.value for source in sources]
    if all(x is values[0] for x in values) and join.outlives(values[0]) and not join.forced:
        return join.constant(sources)
    dtype, weak = _data(values[0]).dtype, all(jax.typeof(_data(x)).weak_type for x in values)
    if not _sizes(values[0]):
        return join.phi(Type((), dtype, weak_type=weak), sources, lambda x: _as_jax(x, dtype, weak))
    shapes = [(_sizes(value), _data(value).shape) for value in values]
    data, sizes = _merge_padded(
        join, sources, shapes, dtype, weak, lambda x: _as_jax(_data(x), dtype, weak)
    )
    return Ragged(data, sizes) if any(isinstance(size, Scalar) for size in sizes) else data


def _as_jax(value: Any, dtype: Any, weak: bool) -> Any:
    return indices.converted(value, dtype, weak) if isinstance(dtype, np.dtype) else value


def _merge_padded(
    join: Join,
    sources: Sequence[Arrival],
    shapes: Sequence[tuple[Sequence[Any], Sequence[int]]],
    dtype: Any,
    weak: bool,
    read: Callable[[Any], Any],
) -> tuple[Any, tuple[Any, ...]]:
    """Give the merged data and sizes. shapes: the sizes and the capacity of each source."""
    columns = list(zip(*(capacity for _, capacity in shapes)))
    if any(len(set(column)) > 1 for column in columns):
        symbols.require_none(
            [n for column in columns for n in column], "a size that differs by path"
        )
    capacity = [_capacity(join, column) for column in columns]
    if any(limit != max(column) for limit, column in zip(capacity, columns)):
        growth.require_memory(math.prod(capacity) * dtype.itemsize)

    def convert(pair: tuple[Any, Sequence[Any]]) -> Any:
        for size, limit in zip(pair[1], capacity):
            if not symbols.is_symbol(limit):
                growth.check(size, limit, join.loop and join.loop.site)
        return windows.resized(read(pair[0]), capacity)

    pairs = [s.having((s.value, sizes)) for s, (sizes, _) in zip(sources, shapes)]
    data = join.phi(Type(tuple(capacity), dtype, weak_type=weak), pairs, convert)
    sizes = [
        indices.merge_index(join, [s.having(s.value[1][axis]) for s in pairs], limit)
        for axis, limit in enumerate(capacity)
    ]
    return data, tuple(sizes)


def _capacity(join: Join, capacities: Sequence[int]) -> int:
    """The sources of a loop come in the order of the attempts, so twice larger means growing."""
    highs = sorted({max(capacities[: i + 1]) for i in range(len(capacities))})
    if len(highs) < 3 or not join.loop:
        return highs[-1]
    return join.loop.capacity(highs[1], highs[2] - highs[1])


def _merge_views(join: Join, sources: Sequence[Arrival]) -> ndarrays.NDArray:
    first = sources[0].value
    is_one = all(source.value.buffer is first.buffer for source in sources)
    forced, join.forced = join.forced and not first.is_view, False
    if is_one and join.outlives(first.buffer) and not forced:
        buffer = join.constant([sources[0].having(first.buffer)])
    else:
        join.forced = forced
        buffer = join.by_value([source.having(source.value.buffer) for source in sources])
    merged = tuple(
        _merge_boxes(join, [source.having(source.value.windows[i]) for source in sources])
        if isinstance(window, Box)
        else window
        for i, window in enumerate(first.windows)
    )
    if buffer is first.buffer and all(new is old for new, old in zip(merged, first.windows)):
        return first
    array = ndarrays.NDArray(buffer, merged, first.is_view, first.writeable)
    if buffer is not first.buffer:
        buffer.sizes = _merge_sizes(join, sources) if first.is_view else array.shape
    return array


def _merge_sizes(join: Join, sources: Sequence[Arrival]) -> list[Any]:
    sizes = list(sources[0].value.buffer.shape)
    for axis, limit in enumerate(sizes):
        column = [source.having(source.value.buffer.sizes[axis]) for source in sources]
        if any(isinstance(source.value, Scalar) for source in column):
            sizes[axis] = indices.merge_index(join, column, limit)
    return sizes


def merge_memory(join: Join, merged: Merged, sources: Sequence[Arrival]) -> None:
    """What the host must know to lay out a merged buffer. sources: the arrays that it holds."""
    buffer = merged.owner
    if buffer.strides is None:
        orders = [source.having(_order(source)) for source in sources]
        buffer.order = orders[0].value
        if any(type(x.value) is not bytes or x.value != buffer.order for x in orders):
            buffer.order = join.merge(orders)
    maybe_views.merge_calls(join, merged, [x.having(x.value.buffer) for x in sources])


def _order(source: Arrival) -> Any:
    cases = layouts.cases(source.value, source.path.moment)
    return layouts.as_value(
        [(flag, layouts.order_of(x, source.value.capacity)) for flag, x in cases]
    )


def _merge_boxes(join: Join, sources: Sequence[Arrival]) -> Box:
    first = sources[0].value
    capacities = tuple(map(max, zip(*(source.value.capacities for source in sources))))

    def merged(k: int, name: str, low: int, high: int) -> Any:
        column = [source.having(getattr(source.value.axes[k], name)) for source in sources]
        return None if column[0].value is None else indices.merge_index(join, column, high, low)

    far = -(2**31), 2**48
    axes = tuple(
        Axis(merged(k, "start", *far), merged(k, "step", *far), merged(k, "length", 0, capacity))
        for k, capacity in enumerate(capacities)
    )
    is_same = all(x is y for new, old in zip(axes, first.axes) for x, y in zip(new, old))
    return first if is_same else Box(axes, first.order, capacities)


def _merge_copies(join: Join, sources: Sequence[Arrival]) -> Any:
    """Merge what the arrays hold into a new buffer. A write to a view would then be missed."""
    values = [source.value for source in sources]
    held = [heap.place(s.value.buffer, VALUE).at(s.path.moment) for s in sources]
    if poisoned := [s.having(data) for s, data in zip(sources, held) if isinstance(data, Poison)]:
        return join.constant(poisoned)
    if merged := join.already_merged(sources):
        return merged.value
    data, sizes = _merge_padded(
        join,
        [source.having((source.value, data)) for source, data in zip(sources, held)],
        [(value.shape, value.capacity) for value in values],
        values[0].dtype,
        False,
        lambda pair: windows.read(pair[0].windows, pair[1]) if pair[0].is_view else pair[1],
    )
    plain = all(
        not x.is_view and x.buffer.strides == ndarrays.c_strides(x.capacity) for x in values
    )
    buffer = ndarrays.Buffer(
        data, data.shape, data.dtype, ndarrays.c_strides(data.shape) if plain else None
    )
    merged = join.new_object(sources, buffer, [s.having(s.value.buffer) for s in sources])
    if any(value.is_view for value in values):
        merged.untracked = Poison(
            "an array that is a view on one path and another array on another, after a write "
            "to what it may share memory with",
            "Take a `.copy()` of the view.",
            frozenset([_guess()] if guesses.make(_guess()) else []),
        )
    buffer.sizes = sizes
    merge_memory(join, merged, sources)
    is_padded = any(isinstance(size, Scalar) for size in sizes)
    padding = (Box.whole(sizes, data.shape),) if is_padded else ()
    merged.value = ndarrays.NDArray(buffer, padding, False, values[0].writeable)
    return merged.value
