"""An array's windows, as constants that many arrays share and ints that each has for itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tostatic.errors import Refusal
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.windows import Box, Lens, Window
from tostatic.stage.core import aliases
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.records import Choice
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Axis, Index

_OWN = "own"  # In place of an int that each array has for itself.


class SharedWindows(NamedTuple):
    """What such arrays share. Each window is a `Lens`'s fields, or a `Box`'s."""

    windows: tuple[tuple[Any, ...], ...]
    is_view: bool
    writeable: bool

    def assemble(self, parts: Sequence[Any]) -> NDArray | Choice:
        """parts: a buffer, a choice of them or a copy, and then the item's own ints."""
        source, *ints = parts
        if isinstance(source, Choice):
            return Choice(tuple((flag, self.assemble([x, *ints])) for flag, x in source.options))
        buffer = source.buffer if isinstance(source, NDArray) else source
        own, shape, windows = iter(ints), getattr(buffer, "shape", None), list[Window]()
        for kind, *fields in self.windows:
            windows.append(Lens(*fields) if kind is Lens else _box(own, shape, *fields))
            shape = windows[-1].capacity
        array = NDArray(buffer, tuple(windows), self.is_view, self.writeable)
        if buffer is not source and not self.is_view:
            buffer.sizes = array.shape
        return aliases.forget_view(array) if attempt.is_active else array


def _box(own: Iterator[Index], shape: Sequence[int] | None, axes: Any, order: Any) -> Box:
    """shape: of the array beneath. The host, which needs no capacities, gives none."""
    filled = [Axis(*[next(own) if part == _OWN else part for part in axis]) for axis in axes]
    capacities = []
    for (_, _, length), most in zip(filled, shape or [0] * len(axes)):
        if not indices.is_fixed(length):
            indices.bounded(length, 0, most)
        capacities.append(1 if length is None else length if isinstance(length, int) else most)
    return Box(tuple(filled), order, tuple(capacities))


def apart(array: NDArray) -> tuple[SharedWindows, list[Index | None]]:
    """A view's starts are always its own, because one item's may happen to be constants."""
    array, ints = aliases.forget_view(array), []

    def shared(part: Index | None, is_own: bool) -> object:
        if is_own or not indices.is_fixed(part):
            ints.append(part)
            return _OWN
        return part

    def fields(window: Window) -> tuple[object, ...]:
        if isinstance(window, Lens):
            return Lens, *(getattr(window, name) for name in Lens.static)
        if not isinstance(window, Box):
            raise Refusal("a list of run-time length of such views", "Append a `.copy()`.")
        axes = (tuple(map(shared, axis, (array.is_view, False, False))) for axis in window.axes)
        return Box, tuple(axes), window.order

    return SharedWindows(tuple(map(fields, array.windows)), array.is_view, array.writeable), ints
