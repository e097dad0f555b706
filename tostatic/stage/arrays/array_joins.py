"""How arrays merge where paths join. Those whose sizes differ from trip to trip are padded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import lax

from tostatic.base import dtypes
from tostatic.ir.program import Type
from tostatic.sizes import padded
from tostatic.stage.arrays import array_kind, layouts, maybe_views, ndarrays, views, windows
from tostatic.stage.arrays.memory import c_strides
from tostatic.stage.core import aliases, guesses, heap, locations, outside
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join, Merged, Merging
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.records import VALUE, Poison
from tostatic.stage.core.trace import Data
from tostatic.stage.numbers import growth, indices, mixed, number_joins, symbols, weak_types
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Scalar, padded_of

if TYPE_CHECKING:
    from tostatic.stage.arrays.array_kind import ArrayKind
    from tostatic.stage.arrays.ndarrays import NDArray

_FEW_SHAPES = 6
_LARGE = 1024

# A merging's key here has a family, within which arrays can be padded or copied to merge; then
# what else must agree if they are not; and last the fixed sizes.


def numpy_merging(array: NDArray) -> Merging:
    if id(array) in outside.objects.views:  # A merged view would be another object.
        return Merging(Join.constant, (id(array),))
    family, path = (array.dtype, array.ndim, array.writeable), array.windows
    layout = tuple(x.layout for x in path), tuple(x.capacity for x in path[:-1])
    key = family, layout, array.buffer.shape, array.buffer.dtype, array.is_view, array.fixed_sizes
    return Merging(_merge_views, key, _regroup)


def jax_merging(array: ArrayKind) -> Merging:
    if mixed.is_numeric(array.itself):
        return number_joins.merging(array.itself)
    key = (array.dtype, array.ndim), array.fixed_sizes
    return Merging(_merge_jax_and_mark, key, _regroup if array.ndim else None)


def _regroup(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    families: dict[Hashable, list[int]] = {}
    for i, merging in enumerate(mergings := list(mergings)):
        if merging.regroup is _regroup:
            families.setdefault(merging.key[0], []).append(i)
    for family, members in families.items():
        shapes = {mergings[i].key[-1] for i in members}
        pads = _are_padded(join, shapes)
        by_path = {(sources[i].path, mergings[i].key[-1]) for i in members}
        # Unrolling settles a size that differs by trip, but not one that differs within a trip.
        if join.loop and len(shapes) > 1 and len(by_path) == len(dict(by_path)):
            nest.unroll_if_short(join.loop.causes)
        if mergings[members[0]].combine is _merge_views and _stay_apart(
            join, [sources[i] for i in members]
        ):
            for i in members:
                mergings[i] = Merging(_merge_views, (id(sources[i].value.buffer), *mergings[i].key))
            continue
        for i in members if pads else ():
            mergings[i] = Merging(mergings[i].combine, (*mergings[i].key[:-1], None))
        if mergings[members[0]].combine is _merge_views:
            for i in _of_many_steps(join, {i: sources[i].value for i in members}):
                mergings[i] = _whatever_steps(mergings[i], sources[i].value)
            for i in _best_copied(join, {i: sources[i].value for i in members}, mergings):
                mergings[i] = Merging(_merge_copies, (family, mergings[i].key[-1]))
    return mergings


def _stay_apart(join: Join, sources: Sequence[Arrival]) -> bool:
    """In a loop, large arrays that are only picked from stay a choice.

    A write to their merge would store the whole of it in each. A loop's own variables seldom have
    other names, so there it matters only for the caller's arrays, or if they are a choice already.
    """
    buffers = {source.value.buffer for source in sources}
    is_choice = len({source.path for source in sources}) < len(sources)

    def fits(buffer: ndarrays.Buffer) -> bool:
        is_named = not join.loop or is_choice or buffer.origin
        is_large = math.prod(dtypes.sample_shape(buffer.shape)) > _LARGE
        return bool(is_named) and is_large and not heap.is_fresh(buffer, join.start)

    is_apt = 1 < len(buffers) <= _FEW_SHAPES and nest.starts() and all(map(fits, buffers))
    return bool(is_apt) and guesses.make(Guess(Bet.PICK))


def _are_padded(join: Join, shapes: set[tuple[int | None, ...]]) -> bool:
    if any(None in shape for shape in shapes) or (len(shapes) > 1 and join.loop):
        return True
    # Each use of a choice is staged once for each option, so one that keeps growing is ruinous.
    return len(shapes) > _FEW_SHAPES and guesses.make(Guess(Bet.PAD))


def _of_many_steps(join: Join, arrays: dict[int, NDArray]) -> list[int]:
    """Views that a loop takes with ever new steps, as by `x = x[::2]`, get a run-time step."""
    views = {i: array for i, array in arrays.items() if array.is_view}
    layouts = {tuple(x.layout for x in view.windows) for view in views.values()}
    return list(views) if join.loop and len(layouts) > 2 else []


def _whatever_steps(merging: Merging, view: NDArray) -> Merging:
    family, (_, capacities), *rest = merging.key
    orders = tuple(x.order if isinstance(x, windows.Box) else x.layout for x in view.windows)
    return Merging(merging.combine, (family, (orders, capacities), *rest))


def _guess(join: Join) -> Guess:
    return Guess(Bet.COPY, join.loop.site if join.loop else locations.site_or_line())


def _best_copied(join: Join, arrays: dict[int, NDArray], mergings: Sequence[Merging]) -> list[int]:
    """Views of one buffer merge as views. Any others would carry whole buffers along."""
    owners = [i for i, array in arrays.items() if not array.is_view]
    one_buffer = len({id(array.buffer) for array in arrays.values()}) == 1
    if len(owners) < len(arrays) and not one_buffer and not guesses.is_dropped(_guess(join)):
        return list(arrays)
    return owners if len({mergings[i] for i in owners}) > 1 else []


def _merge_jax_and_mark(join: Join, sources: Sequence[Arrival]) -> object:
    return weak_types.after_join(join, sources, _merge_jax(join, sources))


def _merge_jax(join: Join, sources: Sequence[Arrival]) -> object:
    if join.is_unchanged(sources):
        return sources[0].value
    held = [padded_of(source.value) for source in sources]
    dtype, weak = held[0].dtype, all(jax.typeof(x).weak_type for x in held)

    def convert(array: object) -> Data:
        data = padded_of(array)
        return indices.converted(data, dtype, weak) if isinstance(dtype, np.dtype) else data

    if not held[0].ndim:
        return join.phi(Type((), dtype, weak_type=weak), sources, convert)
    shapes = [(array_kind.jax_sizes(s.value), x.shape) for s, x in zip(sources, held)]
    return array_kind.jax_array(*_merge_padded(join, sources, shapes, dtype, weak, convert))


def _merge_padded(
    join: Join,
    sources: Sequence[Arrival],
    shapes: Sequence[tuple[Sequence[Index], Sequence[int]]],
    dtype: np.dtype,
    weak: bool,
    read: Callable[..., Data],
) -> tuple[jax.Array, tuple[Index, ...]]:
    """The merged data and sizes. shapes: the sizes and the capacity of each source."""
    columns = list(zip(*(capacity for _, capacity in shapes)))
    if any(len(set(column)) > 1 for column in columns):
        symbols.require_none([n for x in columns for n in x], "a size that differs by path")
    capacity = [_capacity(join, column) for column in columns]
    if any(limit != max(column) for limit, column in zip(capacity, columns)):
        growth.require_memory(math.prod(capacity) * dtype.itemsize)

    def convert(pair: tuple[object, Sequence[Index]]) -> Data:
        for size, limit in zip(pair[1], capacity):
            if not symbols.is_symbol(limit):
                item_bytes = (
                    math.prod(dtypes.sample_shape(capacity)) // max(limit, 1) * dtype.itemsize
                )
                growth.check(size, limit, join.loop and join.loop.site, item_bytes)
        return windows.resized(read(pair[0]), capacity)

    pairs = [s.having((s.value, sizes)) for s, (sizes, _) in zip(sources, shapes)]
    data = join.phi(Type(tuple(capacity), dtype, weak_type=weak), pairs, convert)
    return data, tuple(
        indices.merge_index(join, [s.having(s.value[1][axis]) for s in pairs], limit)
        for axis, limit in enumerate(capacity)
    )


def _capacity(join: Join, capacities: Sequence[int]) -> int:
    """The sources of a loop come in the order of the attempts, so twice larger means growing."""
    highs = sorted(set(itertools.accumulate(capacities, max)))
    if len(highs) < 3 or not join.loop:
        return highs[-1]
    return join.loop.capacity(highs[1], highs[2] - highs[1])


def _merge_views(join: Join, sources: Sequence[Arrival]) -> NDArray:
    """Merge the buffers, and the windows onto them."""
    first, buffers = sources[0].value, [s.having(s.value.buffer) for s in sources]
    join.forced = join.forced and not first.is_view
    buffer = first.buffer if join.is_unchanged(buffers) else join.by_value(buffers)
    merged = tuple(
        window.joined(join, [source.having(source.value.windows[i]) for source in sources])
        for i, window in enumerate(first.windows)
    )
    if buffer is first.buffer and all(new is old for new, old in zip(merged, first.windows)):
        return first
    array = ndarrays.NDArray(buffer, merged, first.is_view, first.writeable)
    for view in (array, *(source.value for source in sources)):
        aliases.forget_view(view)
    if buffer is not first.buffer:
        buffer.sizes = _merge_sizes(join, buffers) if first.is_view else array.shape
    return array


def _merge_sizes(join: Join, buffers: Sequence[Arrival]) -> list[Index]:
    sizes = list(buffers[0].value.shape)
    for axis, limit in enumerate(sizes):
        column = [source.having(source.value.sizes[axis]) for source in buffers]
        if not indices.are_fixed(source.value for source in column):
            sizes[axis] = indices.merge_index(join, column, limit)
    return sizes


def _merge_copies(join: Join, sources: Sequence[Arrival]) -> object:
    """Merge what the arrays hold into a new buffer. A write to a view would then be missed."""
    arrays = [source.value for source in sources]
    held = [heap.place(s.value.buffer, VALUE).at(s.path.moment) for s in sources]
    if poisoned := Join.poisoned(list(map(Arrival.having, sources, held))):
        return poisoned[0].value
    if merged := join.already_merged(sources):
        return merged.value
    pairs = list(map(Arrival.having, sources, zip(sources, held)))
    shapes = [(array.shape, array.capacity) for array in arrays]
    is_padded = not all(x.is_fixed and x.capacity == arrays[0].capacity for x in arrays)

    def read(pair: tuple[Arrival, Data]) -> Data:
        data = pair[0].value.seen_in(pair[1])
        return _empty_unless_real(data, pair[0]) if is_padded and pair[0].flags else data

    data, sizes = _merge_padded(join, pairs, shapes, arrays[0].dtype, False, read)
    is_c = all(map(_is_packed, arrays))
    buffer = ndarrays.Buffer(data, data.shape, data.dtype, c_strides(data.shape) if is_c else None)
    buffer.is_field = any(array.buffer.is_field for array in arrays)
    merged = join.new_object(sources, buffer, [s.having(s.value.buffer) for s in sources])
    if any(array.is_view for array in arrays):
        merged.untracked = Poison(
            "an array that is a view on one path and another array on another, after a write "
            "to what it may share memory with",
            "Take a `.copy()` of the view.",
            frozenset([_guess(join)] if guesses.make(_guess(join)) else []),
        )
    merge_memory(join, merged, sources)
    merged.value = ndarrays.owner_of(buffer, sizes, arrays[0].writeable)
    return merged.value


def _is_packed(array: NDArray) -> bool:
    """Whether it surely lies in C order, with no gaps."""
    if not array.is_view:
        return array.buffer.strides == c_strides(array.capacity)
    is_known = not ndarrays.is_maybe_view(array.buffer) and (array.is_fixed or array.ndim == 1)
    return is_known and views.strides_of(array) == c_strides(array.capacity)


def _empty_unless_real(data: Data, option: Arrival) -> Data:
    """So that a kernel does not copy a large option of a choice that is some other."""
    if symbols.any_in(data.shape) or data.size <= _LARGE:
        return data
    first, *others = option.value.shape
    length = lax.select(indices.all_of(option.flags), indices.data(first), np.int64(0))
    sizes = Scalar(length, int), *others
    return padded.parts(padded.trimmed(ndarrays.with_sizes(data, sizes)))[0]


def merge_memory(join: Join, merged: Merged, sources: Sequence[Arrival]) -> None:
    """What the host must know to lay out a merged buffer. sources: the arrays that it holds."""
    merge_order(join, merged.owner, sources)
    maybe_views.merge_calls(join, merged, [x.having(x.value.buffer) for x in sources])


def merge_order(join: Join, buffer: ndarrays.Buffer, sources: Sequence[Arrival]) -> None:
    if buffer.strides is None:
        orders = [x.having(layouts.order_at(x.value, x.path.moment)) for x in sources]
        buffer.order = orders[0].value
        if any(type(x.value) is not bytes or x.value != buffer.order for x in orders):
            buffer.order = join.merge(orders)
