"""How an item of a list of run-time length comes apart into leaves, and is put together again.

An array is held as a copy, or as a view of an older buffer. Either way its windows come apart, into
constants that all the items share and ints that differ.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.windows import Box, Lens, Window
from tostatic.stage.containers import columns
from tostatic.stage.containers.columns import (
    Column,
    Copies,
    JaxArrays,
    Layout,
    LongInts,
    Numbers,
    Spelled,
    Tagged,
)
from tostatic.stage.containers.strings import String
from tostatic.stage.core import aliases, anatomy, choices, guesses, heap, outside, protocol
from tostatic.stage.core.lessons import COPY_ARRAYS, REFER, Bet, Guess
from tostatic.stage.core.records import VALUE, Choice, Poison, Record
from tostatic.stage.numbers import indices, long_ints, mixed, weak_types
from tostatic.stage.numbers.indices import Axis, Index
from tostatic.stage.numbers.scalars import is_jax, is_number, is_run_time, padded_of

COPY_OBJECTS = Guess(Bet.ITEMS, "objects")
_OWN = "own"  # In place of an int that each item has for itself.


class FlatItem:
    """An item as it was at a moment, taken apart.

    leaves: each with the kind of column that takes it.
    mutable: the buffers and objects that it was read from. is_valid: whether columns can hold it.
    """

    def __init__(self, item: object, moment: int) -> None:
        self.moment, self.is_valid = moment, True
        self.leaves: list[tuple[type[Column], object]] = []
        self.mutable: list[object] = []
        self.layout = self._visit(item)

    def _leaf(self, kind: type[Column], leaf: object, is_valid: bool = True) -> Layout:
        self.leaves.append((kind, leaf))
        self.is_valid &= is_valid
        return Layout()

    def _visit(self, value: object) -> Layout:
        value = choices.narrow(value, self.moment)
        options = choices.open_options(value, self.moment)
        if choices.is_mixed(value):
            narrowed = replace(value, options=tuple(options))
            return self._leaf(Numbers, aliases.forget_identity(narrowed))
        if options[1:] or _is_held_by_tag(value) or isinstance(value, String):
            is_valid = all(_is_held_by_tag(x) or isinstance(x, String) for _, x in options)
            return self._leaf(Tagged, [(flag, self._spelled(x)) for flag, x in options], is_valid)
        if isinstance(value, NDArray):
            return self._array(value)
        if long_ints.is_long(value):
            return self._leaf(LongInts, value)
        if is_number(value) or mixed.is_numeric(value):
            leaf = weak_types.flagged(aliases.forget_identity(value), self.moment)
            return self._leaf(Numbers, leaf, mixed.is_numeric(value))
        if isinstance(value, Record):
            return self._leaf(Tagged, options, False)
        if is_jax(value):
            flag = weak_types.flag_of(aliases.forget_identity(value), self.moment)
            return self._leaf(JaxArrays, weak_types.Flagged(padded_of(value), flag))
        if found := protocol.parts(value):
            return Layout(found.layout, tuple(map(self._visit, found.children)), found.assemble)
        if isinstance(value, functools.partial) or any(value is x for x in self.mutable):
            return self._leaf(Tagged, options, False)
        self.mutable.append(value)
        names = heap.fields(value)
        held = tuple(self._visit(heap.place(value, name).at(self.moment)) for name in names)
        assemble = functools.partial(heap.assembled, anatomy.blank_maker(value), names)
        return Layout((type(value), *names), held, assemble)

    def _spelled(self, value: object) -> object:
        """A run-time string has leaves of its own, because its form may differ by item."""
        if not isinstance(value, String) or not (parts := protocol.parts(value)):
            return value
        around, self.leaves = self.leaves, []
        layout = Layout(parts.layout, tuple(map(self._visit, parts.children)), parts.assemble)
        own, self.leaves = self.leaves, around
        return Spelled(layout, own)

    def _array(self, array: NDArray) -> Layout:
        is_segment = array.is_view and not array.is_fixed  # Each copy would be as large as all.
        is_wanted = is_segment or guesses.is_dropped(COPY_ARRAYS)
        if is_wanted and columns.may_refer(array.buffer) and guesses.make(REFER):
            source = self._leaf(Tagged, [(True, array.buffer)])
        else:
            data = heap.place(array.buffer, VALUE).at(self.moment)
            self.mutable.append(array.buffer)
            source = self._leaf(Copies, (array, data), not isinstance(data, Poison))
            if array.is_fixed:
                return source
            # As it would look if its buffer held only its own data.
            array = NDArray(array.buffer, (Box.whole(array.shape, array.capacity),), False, True)
        shared, ints = _apart(array)
        return Layout(shared, (source, *(self._leaf(Numbers, x) for x in ints)), shared.assemble)


def _is_held_by_tag(value: object) -> bool:
    if id(value) in outside.objects.views:
        return True
    if is_number(value) or is_run_time(value) or protocol.parts(value):
        return False
    if not anatomy.is_object(value) or not heap.is_made(value):
        return True
    return columns.is_older(value) and not guesses.make(COPY_OBJECTS)


class _SharedWindows(NamedTuple):
    """What the arrays in a column share. Each window is a `Lens`'s fields, or a `Box`'s."""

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
        return array


def _box(own: Iterator[Index], shape: Sequence[int] | None, axes: Any, order: Any) -> Box:
    """shape: of the array beneath. The host, which needs no capacities, gives none."""
    filled = [Axis(*[next(own) if part == _OWN else part for part in axis]) for axis in axes]
    capacities = []
    for (_, _, length), most in zip(filled, shape or [0] * len(axes)):
        if not indices.is_fixed(length):
            indices.bounded(length, 0, most)
        capacities.append(1 if length is None else length if isinstance(length, int) else most)
    return Box(tuple(filled), order, tuple(capacities))


def _apart(array: NDArray) -> tuple[_SharedWindows, list[Index | None]]:
    """A view's starts are always its own, because one item's may happen to be constants."""
    ints = []

    def shared(part: Index | None, is_own: bool) -> object:
        if is_own or not indices.is_fixed(part):
            ints.append(part)
            return _OWN
        return part

    def fields(window: Window) -> tuple[object, ...]:
        if isinstance(window, Lens):
            return Lens, *(getattr(window, name) for name in Lens.static)
        axes = (tuple(map(shared, axis, (array.is_view, False, False))) for axis in window.axes)
        return Box, tuple(axes), window.order

    return _SharedWindows(tuple(map(fields, array.windows)), array.is_view, array.writeable), ints
