"""The steps from a buffer to a view of it. Each can read, and write back.

A size that is known only at run time has a capacity, and the data that is read has that shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.runtime import steps
from tostatic.sizes.padded import pad_to
from tostatic.stage.core.records import Record, record
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers import indices, symbols
from tostatic.stage.numbers.indices import Axis, Index, add, mul, sub
from tostatic.stage.numbers.scalars import Scalar


@record
class Box(Record):
    """axes: one for each axis beneath. order: which of them each axis of the view is, if any."""

    axes: tuple[Axis, ...]
    order: tuple[int | None, ...]
    capacities: tuple[int, ...]
    static = ("order", "capacities")

    @staticmethod
    def whole(sizes: Sequence[Index], capacities: Sequence[int]) -> Box:
        axes = tuple(Axis(0, 1, symbols.as_number(size)) for size in sizes)
        return Box(axes, tuple(range(len(axes))), tuple(capacities))

    @property
    def sizes(self) -> tuple[Index, ...]:
        lengths = tuple(1 if k is None else self.axes[k].length for k in self.order)
        return symbols.as_dimension(lengths) if symbols.any_in(self.capacities) else lengths

    @property
    def capacity(self) -> tuple[int, ...]:
        return tuple(1 if k is None else self.capacities[k] for k in self.order)

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(part, Scalar) for axis in self.axes for part in axis)

    @property
    def _ranks(self) -> list[int]:
        """For each of the view's real axes, its position among the axes that are kept."""
        kept = [k for k in self.order if k is not None]
        return [sorted(kept).index(k) for k in kept]

    def on_host(self, array: Any) -> Any:
        return steps.boxed(array, self.axes, self.order)

    def read(self, data: Any) -> Any:
        if isinstance(data, np.ndarray) and self.is_constant:
            return self.on_host(data)
        if 0 in self.capacities or 0 in data.shape:
            return np.zeros(self.capacity, data.dtype)
        spans, attrs = self._spans(data.shape)
        box = _get(data, spans, attrs)
        for position, span in enumerate(span for span in spans if span.axis.length is not None):
            box = span.pick(box, position)
        return lax.reshape(lax.transpose(box, self._ranks), self.capacity)

    def write(self, data: Any, value: Any, enabled: Any = True) -> Any:
        if 0 in self.capacities or 0 in data.shape:
            return data
        spans, attrs = self._spans(data.shape)
        shape = [self.capacities[k] for k in self.order if k is not None]
        value = lax.transpose(lax.reshape(value, shape), np.argsort(self._ranks).tolist())
        kept = [span for span in spans if span.axis.length is not None]
        for position, span in enumerate(kept):
            value, mask = span.spread(value, position)
            if mask is not None:
                mask = lax.broadcast_in_dim(mask, [span.size for span in kept], [position])
                enabled = mask if enabled is True else mask & enabled
        if enabled is not True:
            value = lax.select(enabled, value, _get(data, spans, attrs))
        if value.shape == data.shape:
            return value
        return recording.builder.emit("set", [data, value, *_starts(spans)], **attrs)[0]

    def _spans(self, shape: Sequence[int]) -> tuple[list[_Span], dict[str, Any]]:
        spans = list(map(_Span, self.axes, self.capacities, shape))
        drop = tuple(k for k, axis in enumerate(self.axes) if axis.length is None)
        return spans, {"sizes": tuple(span.size for span in spans), "drop": drop}


def _starts(spans: Sequence[_Span]) -> list[Any]:
    return [indices.data(span.first) for span in spans]


def _get(data: Any, spans: Sequence[_Span], attrs: dict[str, Any]) -> Any:
    if attrs["sizes"] == data.shape and not attrs["drop"]:
        return data
    return recording.builder.emit("get", [data, *_starts(spans)], **attrs)[0]


class _Span:
    """The `size` positions from `first` on, which hold all those of an axis."""

    def __init__(self, axis: Axis, capacity: int, total: int) -> None:
        self.axis, self.capacity = axis, capacity
        start, step, length = axis
        if isinstance(step, Scalar):
            self.first, self.size, self.is_tight = 0, total, False
            return
        reach = (capacity - 1) * abs(step) + 1
        if symbols.any_in([reach, total]):
            if isinstance(symbols.as_dimension(length), Scalar):
                symbols.require_none([reach, total], "a slice with run-time bounds")
            self.first = start if step > 0 else sub(start, symbols.as_number(reach - 1))
            self.size, self.is_tight = jax.core.max_dim(reach, 0), True
            return
        self.size = min(reach, total)
        lowest = start if step > 0 else sub(start, reach - 1)
        low, high = indices.bounds(lowest)
        self.is_tight = not isinstance(length, Scalar) or (low >= 0 and high + reach <= total)
        self.first = (
            lowest
            if self.is_tight
            else indices.maximum(indices.minimum(lowest, total - self.size), 0)
        )

    def pick(self, box: Any, position: int) -> Any:
        start, step, _ = self.axis
        if self.is_tight:
            box = lax.slice_in_dim(box, 0, None, abs(step), position) if abs(step) > 1 else box
            return lax.rev(box, [position]) if step < 0 else box
        offsets = lax.iota(np.int64, self.capacity) * indices.data(step)
        return jnp.take(box, offsets + indices.data(sub(start, self.first)), position, mode="clip")

    def spread(self, value: Any, position: int) -> tuple[Any, Any]:
        """The inverse of `pick`, and a mask of the positions that it fills, unless that is all."""
        start, step, length = self.axis
        is_dense = self.is_tight and abs(step) == 1
        if is_dense and not isinstance(symbols.as_dimension(length), Scalar):
            return (lax.rev(value, [position]) if step < 0 else value), None
        offsets = lax.iota(np.int64, self.size) - indices.data(sub(start, self.first))
        if is_dense and step == 1:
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
    arguments: tuple[Any, ...]
    undo: Callable[[Any, Any], Any] | None
    sizes: tuple[int, ...]
    dtype: Any
    static = ("function", "arguments", "undo", "sizes", "dtype")

    @property
    def capacity(self) -> tuple[int, ...]:
        return self.sizes

    def on_host(self, array: Any) -> Any:
        return self.function(array, *self.arguments)

    read = on_host

    def write(self, data: Any, value: Any, enabled: Any = True) -> Any:
        assert self.undo
        value = value if enabled is True else lax.select(enabled, value, self.read(data))
        return self.undo(data, value)


Window = Box | Lens


def read(windows: Sequence[Window], data: Any) -> Any:
    for window in windows:
        data = window.read(data)
    return data


def write(windows: Sequence[Window], data: Any, value: Any, enabled: Any = True) -> Any:
    if not windows:
        return value if enabled is True else lax.select(enabled, value, data)
    first, *rest = windows
    if rest:
        return first.write(data, write(rest, first.read(data), value, enabled))
    return first.write(data, value, enabled)


def resized(data: Any, capacity: Sequence[int]) -> Any:
    return data if data.shape == tuple(capacity) else pad_to(jnp.asarray(data), capacity)


def narrowed(box: Box, index: Sequence[Any]) -> Box:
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
        if isinstance(entry, slice):
            part, capacities[k] = indices.sliced(entry, length, capacities[k])
            axes[k] = Axis(add(start, mul(part.start, step)), mul(part.step, step), part.length)
            order.append(k)
        else:
            size = "" if isinstance(length, Scalar) else f" with size {length}"
            entry = indices.checked(
                entry, length, f"index {{}} is out of bounds for axis {position}{size}"
            )
            axes[k], capacities[k] = Axis(add(start, mul(entry, step))), 1
    return Box(tuple(axes), tuple(order), tuple(capacities))
