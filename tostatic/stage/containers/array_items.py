"""How an array is held in a list of run-time length: as a copy, or as a view of an older buffer.

Either way its windows come apart, into constants that all the items share and ints that differ.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.windows import Box, Lens
from tostatic.stage.core.records import Choice
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Axis
from tostatic.stage.numbers.scalars import Scalar

_OWN = "own"  # In place of an int that each item has for itself.


class Outline(NamedTuple):
    """What the items share. Each window is a `Lens`'s fields, or a `Box`'s axes and order."""

    windows: tuple[Any, ...]
    is_view: bool
    writeable: bool

    def assemble(self, parts: Sequence[Any]) -> Any:
        """parts: a buffer, a choice of them or a copy, and then the item's own ints."""
        source, *ints = parts
        if isinstance(source, Choice):
            return Choice(tuple((flag, self.assemble([x, *ints])) for flag, x in source.options))
        buffer = source.buffer if isinstance(source, NDArray) else source
        own, shape, windows = iter(ints), getattr(buffer, "shape", None), []
        for kind, *fields in self.windows:
            windows.append(Lens(*fields) if kind is Lens else _box(own, shape, *fields))
            shape = windows[-1].capacity
        array = NDArray(buffer, tuple(windows), self.is_view, self.writeable)
        if isinstance(source, NDArray) and not self.is_view:
            buffer.sizes = array.shape
        return array


def _box(own: Iterator[Any], shape: Sequence[int] | None, axes: Any, order: Any) -> Box:
    """shape: of the array beneath. The host, which needs no capacities, gives none."""
    filled = [Axis(*[next(own) if part == _OWN else part for part in axis]) for axis in axes]
    capacities = []
    for axis, most in zip(filled, shape or [0] * len(axes)):
        if isinstance(axis.length, Scalar):
            indices.bounded(axis.length, 0, most)
        capacities.append(axis.length if isinstance(axis.length, int) else most)
    capacities = [1 if axis.length is None else n for axis, n in zip(filled, capacities)]
    return Box(tuple(filled), order, tuple(capacities))


def apart(array: NDArray) -> tuple[Outline, list[Any]]:
    """A view's starts are always its own, because one item's may happen to be constants."""
    ints: list[Any] = []

    def shared(part: Any, is_own: bool) -> Any:
        if is_own or isinstance(part, Scalar):
            ints.append(part)
            return _OWN
        return part

    def outline(window: Any) -> Hashable:
        if isinstance(window, Lens):
            return Lens, *(getattr(window, name) for name in Lens.static)
        axes = (tuple(map(shared, axis, (array.is_view, False, False))) for axis in window.axes)
        return Box, tuple(axes), window.order

    return Outline(tuple(map(outline, array.windows)), array.is_view, array.writeable), ints


def as_copy(array: NDArray) -> NDArray:
    """What `array` would look like if its buffer held only its own data."""
    return NDArray(array.buffer, (Box.whole(array.shape, array.capacity),), False, True)
