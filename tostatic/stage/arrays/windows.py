"""Windows: the steps from a buffer to a view of it.

All kinds answer alike. They `read` and `write` data; tell the view's `sizes`, `capacity`, `dtype`
and `strides`; are `joined` with others of the same `layout`; and are made again `on_host`.
A size that is known only at run time has a capacity, and the data that is read has that shape.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from tostatic.base.dtypes import is_tracer
from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.sizes import formulas
from tostatic.sizes.meanings import Run
from tostatic.sizes.padded import pad_to
from tostatic.stage.arrays import memory
from tostatic.stage.arrays.memory import Strides
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, record
from tostatic.stage.core.trace import Data, Flag, recording
from tostatic.stage.numbers import indices, symbols
from tostatic.stage.numbers.indices import Axis, Index, add, is_fixed, mul, sub
from tostatic.stage.numbers.scalars import data_of


@record
class Box(Record):
    """A view made by slicing and transposing.

    axes: one for each axis beneath. order: which of them each axis of the view is, if any.
    """

    axes: tuple[Axis, ...]
    order: tuple[int | None, ...]
    capacities: tuple[int, ...]
    static = ("order", "capacities")
    dtype: ClassVar[None] = None  # It keeps that of the array beneath.

    @staticmethod
    def whole(sizes: Sequence[Index], capacities: Sequence[int]) -> Box:
        axes = tuple(Axis(0, 1, symbols.as_number(size)) for size in sizes)
        return Box(axes, tuple(range(len(axes))), tuple(capacities))

    @property
    def sizes(self) -> tuple[Index, ...]:
        lengths = (1 if k is None else self.axes[k].length for k in self.order)
        sizes = tuple(length for length in lengths if length is not None)
        return symbols.as_dimension(sizes) if symbols.any_in(self.capacities) else sizes

    @property
    def capacity(self) -> tuple[int, ...]:
        return tuple(1 if k is None else self.capacities[k] for k in self.order)

    @property
    def is_constant(self) -> bool:
        return all(map(indices.are_fixed, self.axes))

    @property
    def layout(self) -> Hashable:
        return self.order, tuple(indices.fixed_or(axis.step, None) for axis in self.axes)

    @property
    def _ranks(self) -> list[int]:
        """For each of the view's real axes, its position among the axes that are kept."""
        kept = [k for k in self.order if k is not None]
        return [sorted(kept).index(k) for k in kept]

    def strides(self, shape: Sequence[int], beneath: Strides, is_exact: bool) -> Strides | None:
        """is_exact: if not, only their order matters, and a run-time step counts as 1."""
        if is_exact and not indices.are_fixed(axis.step for axis in self.axes):
            return None
        jumps = [indices.fixed_or(axis.step, 1) for axis in self.axes]
        return tuple(0 if k is None else beneath[k] * jumps[k] for k in self.order)

    def placed(self, beneath: Sequence[Index]) -> tuple[Index, tuple[Index, ...]]:
        """Its offset and its strides, given the strides of the array beneath."""
        offset = _dot([axis.start for axis in self.axes], beneath)
        strides = (0 if k is None else mul(beneath[k], self.axes[k].step) for k in self.order)
        return offset, tuple(strides)

    def read(self, data: Data) -> Any:
        if isinstance(data, np.ndarray) and self.is_constant:
            return steps.boxed(data, self.axes, self.order)
        if 0 in self.capacities or 0 in data.shape:
            return np.zeros(self.capacity, data.dtype)
        spans = list(map(_Span, self.axes, self.capacities, data.shape))
        box = _emit("get", spans, data)
        for position, span in enumerate(span for span in spans if span.axis.length is not None):
            box = span.pick(box, position)
        return lax.reshape(lax.transpose(box, self._ranks), self.capacity)

    def write(self, data: Data, value: Data, enabled: Flag = True) -> Any:
        if 0 in self.capacities or 0 in data.shape:
            return data
        spans = list(map(_Span, self.axes, self.capacities, data.shape))
        shape = [self.capacities[k] for k in self.order if k is not None]
        value = lax.transpose(lax.reshape(value, shape), np.argsort(self._ranks).tolist())
        kept = [span for span in spans if span.axis.length is not None]
        for position, span in enumerate(kept):
            value, mask = span.spread(value, position)
            if mask is not None:
                mask = lax.broadcast_in_dim(mask, [span.size for span in kept], [position])
                enabled = mask if enabled is True else mask & enabled
        if enabled is not True:
            value = lax.select(enabled, value, _emit("get", spans, data))
        return value if value.shape == data.shape else _emit("set", spans, data, value)

    def joined(self, join: Join, sources: Sequence[Arrival]) -> Box:
        """One window for those that arrive, of which this is the first."""
        capacities = tuple(map(max, zip(*(source.value.capacities for source in sources))))

        def merged(k: int, name: str, low: int = -(2**31), high: int = 2**48) -> Any:
            column = [source.having(getattr(source.value.axes[k], name)) for source in sources]
            return None if column[0].value is None else indices.merge_index(join, column, high, low)

        axes = tuple(
            Axis(merged(k, "start"), merged(k, "step"), merged(k, "length", 0, capacity))
            for k, capacity in enumerate(capacities)
        )
        is_same = all(x is y for new, old in zip(axes, self.axes) for x, y in zip(new, old))
        return self if is_same else Box(axes, self.order, capacities)

    def on_host(self, recipe: Recipe, data: Build, is_view: bool) -> Build:
        return partial(steps.box, data, list(map(recipe.each, self.axes)), self.order, is_view)

    def as_data(self) -> tuple[object, ...] | None:
        """As a kernel takes it, if that can be said."""
        return "box", [tuple(map(data_of, axis)) for axis in self.axes], self.order, self.capacities

    def surely_equals(self, other: Window) -> bool:
        if not isinstance(other, Box) or self.order != other.order:
            return False
        pairs = (pair for x, y in zip(self.axes, other.axes) for pair in zip(x, y))
        return all(x is None or y is None or x is y or indices.same(x, y) for x, y in pairs)


def _dot(starts: Sequence[Index], strides: Sequence[Index]) -> Index:
    return reduce(add, [0, *map(mul, starts, strides)])


def _emit(name: str, spans: Sequence[_Span], data: Data, *value: Data) -> Any:
    """A `get` or a `set` of these spans."""
    sizes = tuple(span.size for span in spans)
    drop = tuple(k for k, span in enumerate(spans) if span.axis.length is None)
    if name == "get" and sizes == data.shape and not drop:
        return data
    starts = [indices.data(span.first) for span in spans]
    inputs = [data, *value, *starts]
    return recording.builder.emit(name, inputs, sizes=sizes, drop=drop)[0]


class _Span:
    """The `size` positions from `first` on, which hold all those of an axis.

    step: the axis's own, if it takes these positions from one end to the other.
    """

    def __init__(self, axis: Axis, capacity: int, total: int) -> None:
        self.axis, self.capacity, self.size = axis, capacity, total
        self.first: Index = 0
        self.step: int | None = None
        start, step, length = axis
        if not is_fixed(step):
            return
        reach = (capacity - 1) * abs(step) + 1
        if symbols.any_in([reach, total]):
            if not is_fixed(symbols.as_dimension(length)):
                symbols.require_none([reach, total], "a slice with run-time bounds")
            self.first = start if step > 0 else sub(start, symbols.as_number(reach - 1))
            self.size, self.step = jax.core.max_dim(reach, 0), step
            return
        self.first, self.size = start if step > 0 else sub(start, reach - 1), min(reach, total)
        low, high = indices.bounds(self.first)
        if is_fixed(length) or (low >= 0 and high + reach <= total):
            self.step = step
        else:
            self.first = indices.maximum(indices.minimum(self.first, total - self.size), 0)

    def pick(self, box: jax.Array, position: int) -> jax.Array:
        if (step := self.step) is not None:
            box = lax.slice_in_dim(box, 0, None, abs(step), position) if abs(step) > 1 else box
            return lax.rev(box, [position]) if step < 0 else box
        offsets = lax.iota(np.int64, self.capacity) * indices.data(self.axis.step)
        offsets += indices.data(sub(self.axis.start, self.first))
        return jnp.take(box, offsets, position, mode="clip")

    def spread(self, value: jax.Array, position: int) -> tuple[jax.Array, jax.Array | None]:
        """The inverse of `pick`, and a mask of the positions that it fills, unless that is all."""
        start, step, length = self.axis
        assert length is not None
        if self.step in (1, -1) and is_fixed(symbols.as_dimension(length)):
            return (value if self.step == 1 else lax.rev(value, [position])), None
        offsets = lax.iota(np.int64, self.size) - indices.data(sub(start, self.first))
        if self.step == 1:
            return value, offsets < indices.data(length)
        source = lax.div(offsets, indices.data(step))
        mask = (source >= 0) & (source < indices.data(length))
        mask &= source * indices.data(step) == offsets
        return jnp.take(value, source, position, mode="clip"), mask


@record
class Lens(Record):
    """Any other view, of fixed size: `function(array, *arguments)`, for NumPy and JAX alike.

    undo: given the old array and a new view of it, the new array.
    """

    function: Callable[..., Any]
    arguments: tuple[object, ...]
    undo: Callable[..., Data] | None
    sizes: tuple[int, ...]
    dtype: np.dtype
    static = ("function", "arguments", "undo", "sizes", "dtype")
    is_constant = False  # A write goes through `undo`, and never through NumPy's own view.

    @property
    def capacity(self) -> tuple[int, ...]:
        return self.sizes

    @property
    def layout(self) -> Hashable:
        return tuple(getattr(self, name) for name in self.static)

    def strides(self, shape: Sequence[int], beneath: Strides, is_exact: bool) -> Strides | None:
        if self.function is np.reshape:
            return memory.reshaped(memory.dummy(shape, beneath), self.sizes)
        if self.function is steps.view_by:
            return self.read(memory.dummy(shape, beneath)).strides
        return tuple(2 * stride for stride in beneath)  # One part of a complex number.

    def read(self, data: Data) -> Any:
        return self.function(data, *self.arguments)

    def write(self, data: Data, value: Data, enabled: Flag = True) -> Data:
        assert self.undo
        value = value if enabled is True else lax.select(enabled, value, self.read(data))
        return self.undo(data, value)

    def joined(self, join: Join, sources: Sequence[Arrival]) -> Lens:
        return self

    def on_host(self, recipe: Recipe, data: Build, is_view: bool) -> Build:
        return partial(steps.apply, self.function, [data, *recipe.each(self.arguments)])

    def as_data(self) -> tuple[object, ...] | None:
        return ("reshape", self.sizes) if self.function is np.reshape else None

    def surely_equals(self, other: Window) -> bool:
        return False


@record
class Skew(Record):
    """A view in which several axes may run along one beneath, so that its items may repeat.

    starts: one for each axis beneath. along: which of those each axis of the view runs along.
    """

    starts: tuple[Index, ...]
    steps: tuple[Index, ...]
    sizes: tuple[Index, ...]
    along: tuple[int, ...]
    capacity: tuple[int, ...]
    static = ("along", "capacity")
    dtype: ClassVar[None] = None

    @property
    def is_constant(self) -> bool:
        return indices.are_fixed((*self.starts, *self.steps, *self.sizes))

    @property
    def layout(self) -> Hashable:
        jumps = tuple(indices.fixed_or(step, None) for step in self.steps)
        return self.along, self.capacity, jumps, type(self).__name__

    def strides(self, shape: Sequence[int], beneath: Strides, is_exact: bool) -> Strides | None:
        if is_exact and not indices.are_fixed(self.steps):
            return None
        return tuple(beneath[k] * indices.fixed_or(x, 1) for k, x in zip(self.along, self.steps))

    def placed(self, beneath: Sequence[Index]) -> tuple[Index, tuple[Index, ...]]:
        offset = _dot(self.starts, beneath)
        return offset, tuple(mul(beneath[k], step) for k, step in zip(self.along, self.steps))

    def _positions(self) -> tuple[jax.Array, ...]:
        positions = [lax.full(self.capacity, indices.data(start)) for start in self.starts]
        for axis, (k, step) in enumerate(zip(self.along, self.steps)):
            positions[k] += lax.broadcasted_iota(np.int64, self.capacity, axis) * indices.data(step)
        return tuple(positions)

    def read(self, data: Data) -> Any:
        if 0 in self.capacity or 0 in data.shape:
            return np.zeros(self.capacity, data.dtype)
        if isinstance(data, np.ndarray) and self.is_constant:
            return steps.skewed(data, self.starts, self.steps, self.sizes, self.along)
        return jnp.asarray(data).at[self._positions()].get(mode="clip")

    def write(self, data: Data, value: Data, enabled: Flag = True) -> Data:
        """For one of a fixed size, whose items do not repeat."""
        value = value if enabled is True else lax.select(enabled, value, self.read(data))
        return jnp.asarray(data).at[self._positions()].set(value, mode="drop")

    def joined(self, join: Join, sources: Sequence[Arrival]) -> Skew:
        def merged(name: str, least: int, most: Sequence[int]) -> tuple[Index, ...]:
            columns = zip(*([x.having(n) for n in getattr(x.value, name)] for x in sources))
            return tuple(indices.merge_index(join, *pair, least) for pair in zip(columns, most))

        far = [2**48] * (len(self.starts) + len(self.steps))
        parts = merged("starts", 0, far), merged("steps", -(2**48), far)
        new = *parts, merged("sizes", 0, self.capacity)
        old = self.starts, self.steps, self.sizes
        is_same = all(x is y for pair in zip(new, old) for x, y in zip(*pair))
        return self if is_same else type(self)(*new, self.along, self.capacity)

    def on_host(self, recipe: Recipe, data: Build, is_view: bool) -> Build:
        parts = recipe.each([self.starts, self.steps, self.sizes, self.along])
        return partial(steps.apply, steps.skewed, [data, *parts])

    def as_data(self) -> tuple[object, ...] | None:
        starts, jumps, sizes = ([*map(data_of, x)] for x in (self.starts, self.steps, self.sizes))
        return "skew", starts, jumps, sizes, self.along, self.capacity

    def surely_equals(self, other: Window) -> bool:
        return False


@record
class Sliding(Skew):
    """What `sliding_window_view` gives, which a saved file can name."""

    def on_host(self, recipe: Recipe, data: Build, is_view: bool) -> Build:
        given = self.sizes[len(self.starts) :], self.along[len(self.starts) :]
        parts = recipe.each([sliding_window_view, given, ()])
        return partial(steps.apply, steps.view_by, [data, *parts])


Window = Box | Lens | Skew


def may_repeat(window: Window) -> bool:
    """Whether two of the items that it sees may be one."""
    if not isinstance(window, Skew):
        return False
    if not indices.are_fixed((*window.steps, *window.sizes)):
        return True
    axes = list(zip(window.along, window.sizes, window.steps))
    lines = ([x[1:] for x in axes if x[0] == k] for k in set(window.along))
    return any(memory.may_overlap(memory.dummy(*zip(*line))) for line in lines)


def read(windows: Sequence[Window], data: Data) -> Any:
    run, view = Run(), data
    for window in windows:
        view = window.read(view)
    if view.ndim and run.may_matter and (path := _as_data(windows)):
        run.means("sized", (data, data.shape, path), [view], rule="view")
    return view


def write(
    windows: Sequence[Window],
    data: Data,
    value: Data,
    enabled: Flag = True,
    sizes: Sequence[Index] = (),
    **traits: object,
) -> Data:
    """sizes: the true ones of `data`.

    traits: what is known of a store that is not a plain `set`. `ir.ops.Sized` lists them.
    """
    given = tuple(map(data_of, sizes))
    is_open = not indices.are_fixed(sizes) and all(
        formulas.current().of(size) is not None for size in given
    )
    run, written = Run(), _write(windows, data, value, enabled)
    if (
        (traits or value.ndim or is_open)
        and run.may_matter
        and (path := _as_data(windows)) is not None
    ):
        data, value = (x if is_tracer(x) else np.asarray(x) for x in (data, value))
        arguments = data, data.shape, path, value, enabled, given * is_open
        run.means("sized", arguments, [written], rule="store", **traits)
    return written


def _write(windows: Sequence[Window], data: Data, value: Data, enabled: Flag) -> Data:
    if not windows:
        return value if enabled is True else lax.select(enabled, value, data)
    first, *rest = windows
    if rest:
        return first.write(data, _write(rest, first.read(data), value, enabled))
    return first.write(data, value, enabled)


def _as_data(windows: Sequence[Window]) -> list[tuple[object, ...]] | None:
    path = [window.as_data() for window in windows]
    return None if None in path else path  # type: ignore[return-value]


def resized(data: Data, capacity: Sequence[int]) -> Any:
    return data if data.shape == tuple(capacity) else pad_to(jnp.asarray(data), capacity)


def narrowed(box: Box, index: Sequence[Index | slice | None]) -> Box:
    """`box[index]`, for a box with no new axes, and an int or slice for each axis, or None."""
    axes, capacities, order = list(box.axes), list(box.capacities), list[int | None]()
    remaining = enumerate(box.order)
    for entry in index:
        if entry is None:
            order.append(None)
            continue
        position, k = next(remaining)
        assert k is not None
        start, step, length = axes[k]
        assert length is not None
        if isinstance(entry, slice):
            part, capacities[k] = indices.sliced(entry, length, capacities[k])
            axes[k] = Axis(add(start, mul(part.start, step)), mul(part.step, step), part.length)
            order.append(k)
        else:
            size = f" with size {length}" if is_fixed(length) else ""
            message = f"index {{}} is out of bounds for axis {position}{size}"
            at = indices.checked(entry, length, message)
            axes[k], capacities[k] = Axis(add(start, mul(at, step))), 1
    return Box(tuple(axes), tuple(order), tuple(capacities))
