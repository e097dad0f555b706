"""How an item of a list of run-time length comes apart into leaves, and is put together again.

An array is held as a copy, or as a view of an older buffer. Either way its windows come apart, into
constants that all the items share and ints that differ.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tostatic.stage.arrays import flat_views
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.arrays.windows import Box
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
from tostatic.stage.core import (
    aliases,
    anatomy,
    choices,
    guesses,
    heap,
    moving,
    outside,
    protocol,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.lessons import COPY_ARRAYS, COPY_NEW_ARRAYS, COPY_OBJECTS, REFER, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.records import VALUE, Poison, Record
from tostatic.stage.numbers import long_ints, mixed, weak_types
from tostatic.stage.numbers.scalars import is_jax, is_number, is_run_time, padded_of


class FlatItem:
    """An item as it was at a moment, taken apart.

    leaves: each with the kind of column that takes it.
    mutable: the buffers and objects that it was read from. is_valid: whether columns can hold it.
    as_copy: it is taken apart whatever has been guessed, and the caller sees to its identity.
    """

    def __init__(self, item: object, moment: int, as_copy: bool = False) -> None:
        self.moment, self.is_valid, self.as_copy = moment, True, as_copy
        self.leaves: list[tuple[type[Column], object]] = []
        self.mutable: list[object] = []
        self.layout = self._visit(item)

    @property
    def may_recur(self) -> bool:
        """Whether a part of it may be in a list already, or may go there again on a later trip."""
        return any(aliases.of_object(part) or _is_carried(part) for part in self.mutable)

    def _leaf(self, kind: type[Column], leaf: object, is_valid: bool = True) -> Layout:
        self.leaves.append((kind, leaf))
        self.is_valid &= is_valid
        return Layout()

    def _visit(self, value: object) -> Layout:
        value = choices.narrow(value, self.moment)
        options = choices.open_options(value, self.moment)
        if any(heap.address_of(protocol.of(x).holder, self.moment) for _, x in options):
            return self._leaf(Tagged, options, False)
        if choices.is_mixed(value):
            narrowed = replace(value, options=tuple(options))
            return self._leaf(Numbers, aliases.forget_identity(narrowed))
        is_copied = self.as_copy and (isinstance(value, NDArray) or moving.is_movable(type(value)))
        if options[1:] or (_is_held_by_tag(value) and not is_copied) or isinstance(value, String):
            is_valid = all(_is_held_by_tag(x) or isinstance(x, String) for _, x in options)
            return self._leaf(Tagged, [(flag, self._spelled(x)) for flag, x in options], is_valid)
        if isinstance(value, NDArray):
            return self._array(value)
        if long_ints.is_long(value):
            return self._leaf(LongInts, value)
        if is_number(value) or mixed.is_numeric(value):
            leaf = weak_types.flagged(aliases.forget_identity(value), self.moment)
            return self._leaf(Numbers, leaf, mixed.is_numeric(value))
        if isinstance(value, Record) and not isinstance(value, Overlay):
            return self._leaf(Tagged, options, False)
        if is_jax(value):
            flag = weak_types.flag_of(aliases.forget_identity(value), self.moment)
            return self._leaf(JaxArrays, weak_types.Flagged(padded_of(value), flag))
        if isinstance(value, Overlay):
            value.note_kept()
        if found := protocol.parts(value):
            return Layout(found.layout, tuple(map(self._visit, found.children)), found.assemble)
        if isinstance(value, functools.partial) or any(value is x for x in self.mutable):
            return self._leaf(Tagged, options, False)
        self.mutable.append(value)
        self.is_valid &= self.as_copy or _may_copy(COPY_OBJECTS)
        names = heap.fields(value)
        held = tuple(self._visit(self._field(value, name)) for name in names)
        assemble = functools.partial(heap.assembled, anatomy.blank_maker(value), names)
        return Layout((type(value), *names), held, assemble)

    def _field(self, owner: object, name: Hashable) -> object:
        return heap.read(owner, name) if self.as_copy else heap.place(owner, name).at(self.moment)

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
        is_wanted = not self.as_copy and (is_segment or guesses.is_dropped(COPY_ARRAYS))
        if is_wanted and columns.may_refer(array.buffer) and guesses.make(REFER):
            source = self._leaf(Tagged, [(True, array.buffer)])
        else:
            data = self._field(array.buffer, VALUE)
            self.mutable.append(array.buffer)
            self.is_valid &= self.as_copy or _may_copy(COPY_NEW_ARRAYS)
            source = self._leaf(Copies, (array, data), not isinstance(data, Poison))
            if array.is_fixed:
                return source
            # As it would look if its buffer held only its own data.
            array = NDArray(array.buffer, (Box.whole(array.shape, array.capacity),), False, True)
        shared, ints = flat_views.apart(array)
        return Layout(shared, (source, *(self._leaf(Numbers, x) for x in ints)), shared.assemble)


def _is_held_by_tag(value: object) -> bool:
    if id(value) in outside.objects.views:
        return True
    if is_number(value) or is_run_time(value) or protocol.parts(value):
        return False
    if not anatomy.is_object(value) or not heap.is_made(value):
        return True
    is_only_way = guesses.is_dropped(COPY_OBJECTS) and not moving.may_move(value)
    return columns.is_older(value) and is_only_way


def _is_carried(part: object) -> bool:
    merged, starts = aliases.links.merges.get(id(part)), nest.starts()
    is_older = bool(starts) and not heap.is_fresh(part, starts[-1])
    return is_older or bool(merged and merged.join.loop)


class _Scratch(PerAttempt):
    def __init__(self) -> None:
        self.depth = 0


_scratch = _Scratch()


@contextlib.contextmanager
def as_scratch() -> Iterator[None]:
    """For making a list of copies that the user never sees. That needs no guess."""
    _scratch.depth += 1
    try:
        yield
    finally:
        _scratch.depth -= 1


def _may_copy(guess: Guess) -> bool:
    """If not, the list moves to the arena."""
    return _scratch.depth > 0 or guesses.make(guess) or guesses.is_dropped(moving.MOVE)
