"""Stores values in cells, and so moves to the arena the objects that they lead to."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from types import CellType, FunctionType
from typing import Any

import jax
import numpy as np

from tostatic.base import dtypes
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.runtime import arena
from tostatic.runtime.storage import CELL, CONTENTS, UNBOUND
from tostatic.stage.arena import boxes, cells, residents, sorts, visitors
from tostatic.stage.arena.array_blocks import BufferType, Elements, Immutable
from tostatic.stage.arena.cells import Cell
from tostatic.stage.arena.sorts import Sort
from tostatic.stage.arrays import array_kind, flat_views, ndarrays
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.arrays.overlays import Overlay
from tostatic.stage.core import (
    aliases,
    anatomy,
    choices,
    forms,
    guesses,
    heap,
    moving,
    outside,
    protocol,
    records,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.forms import Form, Group
from tostatic.stage.core.lessons import Bet
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.records import Choice, Poison
from tostatic.stage.numbers import indices, mixed, scalars, weak_types
from tostatic.stage.numbers.indices import Index, add
from tostatic.stage.numbers.long_ints import LongInt

_LARGE = 1024  # An older array with more elements is referred to, and so is one that has views.


class _Unfilled(PerAttempt):
    """moves: what is left of those under way. A long chain then needs no deep recursion.

    variables: the ids of those being stored. A closure may hold itself.
    """

    def __init__(self) -> None:
        self.moves: list[Callable[[], None]] | None = None
        self.variables: set[int] = set()


_unfilled = _Unfilled()


def store(form: Form, at: Index, value: object) -> None:
    cells.write(at, cell_of(form, value))


def cell_of(form: Form, value: object) -> Cell:
    """What a cell of this form must be given, to hold `value`."""
    if weak_types.is_marked(value := choices.narrow(value, heap.moment())):
        flag, unmarked = weak_types.flag_of(value), weak_types.unmarked
        weak, strong = unmarked(value, True), unmarked(value, False)
        value = Choice(((flag, weak), (~flag, strong))) if is_tracer(flag) else weak  # type: ignore[operator]
    *others, (_, last) = choices.open_options(value, heap.moment())
    if last is value:
        sort, group, cell = _single(value)
        form.add(sort, group)
        return cell
    cell = cell_of(form, last)
    for flag, option in others:
        cell = cells.either(flag, cell_of(form, option), cell)
    return cell


def _single(value: Any) -> tuple[Sort, Group, Cell]:
    if known := sorts.block_of(value):
        return known
    if isinstance(value, boxes.Box):
        address: Any = heap.address_of(value.lid)
        if not address:
            return _single(value.lid)
        address.home.require_current()
        return (sort := address.sort.compound), address.group, Cell(sort.number, address.at)
    if word := protocol.of(value).as_word():
        words = sorts.sort_of(word[0], lambda: sorts.Words(word[0]))
        return words, {}, Cell(words.number, word[1])
    if type(value) is CellType and _is_copied(value):
        return _variable(value)
    if isinstance(value, residents.Snapshot):
        value = Poison("the text of a nested object, kept in another", "Keep the object itself.")
    if mixed.is_numeric(value) and mixed.variant_of(value).dtype.kind != "c":
        number = sorts.number(mixed.variant_of(value))
        return number, {}, number.cell(value)
    if isinstance(value, LongInt):
        return _compound(*sorts.Limbs.of(value))
    if scalars.is_jax(value) or mixed.is_numeric(value):
        return _immutable_array(value)
    if isinstance(value, NDArray) and id(value) not in outside.objects.views:
        if value.is_view or not value.writeable:
            shared, ints = flat_views.apart(value)
            is_held = _is_referred_to(value.buffer, value.is_view)
            whole = (
                value.buffer
                if is_held
                else ndarrays.owner_of(value.buffer, value.buffer.sizes, True)
            )
            return _compound(shared, [whole, *ints], shared.assemble)
        if not _is_referred_to(value.buffer, False):
            return _resident(value.buffer)
    elif heap.address_of(value) or _must_move(value):
        return _resident(value)
    elif isinstance(value, FunctionType) and (found := protocol.parts(value)):
        heap.sealed(value)
        layout, children, assemble = found
        return _compound(layout, children, lambda new: heap.sealed(assemble(new)))
    elif not isinstance(value, (Poison, NDArray)) and (found := protocol.parts(value)):
        if isinstance(value, Overlay):
            value.note_kept()
        return _compound(found.layout, found.children, found.assemble)
    sort = sorts.held(value)
    return sort, {}, Cell(sort.number, 0)


def _is_copied(variable: CellType) -> bool:
    """Whether it is made anew on each trip of a loop, and no loop within that has assigned it."""
    times, starts = heap.place(variable, CELL).times, nest.starts()
    inner = [start for start in starts if not heap.is_fresh(variable, start)]
    is_settled = not (inner and times and times[-1] >= inner[0])
    return len(inner) < len(starts) and is_settled and id(variable) not in _unfilled.variables


def _variable(variable: CellType) -> tuple[Sort, Group, Cell]:
    """A closure's, by its value. Nothing may assign it any more."""

    def assemble(parts: Sequence[object]) -> CellType:
        return heap.sealed(heap.born(CellType() if parts[0] is UNBOUND else CellType(*parts)))

    _unfilled.variables.add(id(variable))
    try:
        return _compound(CellType, [heap.read(heap.sealed(variable), CELL)], assemble)
    finally:
        _unfilled.variables.remove(id(variable))


def _must_move(value: object) -> bool:
    return anatomy.is_object(value) and not outside.has(value) and moving.is_movable(type(value))


def _is_referred_to(buffer: Buffer, is_seen_in_part: bool) -> bool:
    if buffer.origin or heap.address_of(buffer):
        return bool(buffer.origin)
    is_large = is_seen_in_part or math.prod(dtypes.sample_shape(buffer.shape)) > _LARGE
    is_older = not any(heap.is_fresh(buffer, start) for start in nest.starts()[:1])
    return is_large and is_older and guesses.make(sorts.REFER)


def _resident(owner: object) -> tuple[Sort, Group, Cell]:
    address: Any = moving.move(owner)
    address.home.require_current()
    return address.sort, address.group, Cell(address.sort.number, address.at)


def _compound(
    layout: Hashable, parts: Sequence[object], assemble: Callable[[Sequence[Any]], object]
) -> tuple[Sort, Group, Cell]:
    sort = sorts.compound(layout, len(parts), assemble)
    group: Group = {i: Form() for i in range(len(parts))}
    inner = list(map(cell_of, group.values(), parts))
    _tie(sort, group)
    address = cells.allocate(len(parts))
    cells.fill(add(address, 1), inner)
    return sort, group, Cell(sort.number, address)


def _tie(sort: Sort, group: Group) -> None:
    """One that lies within two of its own sort may do so to any depth, so all share their forms."""
    pending, seen, alike, deepest = [(group, 0)], set[Form](), [], 0
    while pending:
        outer, depth = pending.pop()
        for form in (x.shared for x in outer.values() if x.shared not in seen):
            seen.add(form)
            for held, inner in form.options.items():
                if held is sort:
                    alike.append(inner)
                    deepest = max(deepest, depth + 1)
                if isinstance(held, sorts.Compound):
                    pending.append((inner, depth + (held is sort)))
    for inner in alike if deepest > 1 else ():
        forms.unite(group, inner)


def _immutable_array(value: Any) -> tuple[Sort, Group, Cell]:
    form: bool | type
    if scalars.is_jax(value):
        data, sizes = scalars.padded_of(value), array_kind.jax_sizes(value)
        form = bool(jax.typeof(data).weak_type)
    else:
        data, sizes, form = indices.data(value), (), protocol.type_of(value)
    if not isinstance(data.dtype, np.dtype):
        impl = str(jax.random.key_impl(data))
        return _compound((sorts.Keys, impl), [jax.random.key_data(data)], sorts.Keys.maker(impl))
    elements = Elements.of(data.dtype, data.shape, sizes)
    sort = sorts.sort_of((elements, form), lambda: Immutable(elements, form))
    elements.write(address := elements.allocate(sizes), data)
    return sort, {}, Cell(sort.number, address)


# Moving


def _move(owner: Any) -> moving.Address:
    """Those that may be the very same object move with it, and then have the same address."""
    if known := heap.address_of(owner):
        return known
    guesses.make(moving.MOVE)
    if isinstance(owner, boxes.Lid):
        sort: Any
        sort, group, cell = _single(owner.value)
        assert cell.whole is not None
        heap.assign(
            heap.place(owner, heap.ADDRESS), box := boxes.address_for(sort, cell.whole, group)
        )
        return box
    if outside.has(owner) or records.origin_of(owner):
        visitors.require(owner)
    twins = [(other, _is_same(owner, other)) for other in aliases.of_object(owner)]
    held = {key: heap.read(owner, key) for key in protocol.of(owner).changing_places()}
    address = _new_address(owner, [key for key in held if isinstance(key, str)])
    for other, flag in twins:
        if (theirs := heap.address_of(other)) and theirs.sort is address.sort:
            forms.unite(address.group, theirs.group)
            address = address.relocated(indices.select(flag, theirs.at, address.at))
        elif theirs and flag is not False:
            what = "an array that may be another of a different size, in a nested object"
            raise Refusal(what, "Put a `.copy()` there.")
    heap.assign(heap.place(owner, heap.ADDRESS), address)
    for key in held:
        if key is CONTENTS or isinstance(owner, Buffer):
            heap.assign(heap.place(owner, key), residents.GONE)

    def fill() -> None:
        for other, _ in twins:
            moving.move(other)
        for key in address.places():
            address.sort.fill(address, key, held.get(key, UNBOUND))

    _in_turn(fill)
    return address


moving.mover(_move)


def _is_same(owner: object, other: object) -> Any:
    if isinstance(flag := aliases.same_object(owner, other), Poison):
        if copies := [x for x in flag.causes if x.bet in (Bet.ITEMS, Bet.COPY)]:
            guesses.drop(*copies)
        raise flag.refusal()
    return flag


def _new_address(owner: object, names: Sequence[str]) -> residents.Address:
    sort: residents.Resident
    if isinstance(owner, Buffer):
        type = BufferType.of(owner)
        sort = sorts.sort_of(type, lambda: residents.Array(type))
        at = type.allocate(owner)
    else:
        sort = instance = residents.Instance.of(owner, names)
        at = cells.allocate(instance.size - 1)
        if not instance.base:
            cells.poke(at, arena.SERIAL, at)
    return residents.Address(at, sort, sort.new_group(), cells.current())


def _in_turn(fill: Callable[[], None]) -> None:
    if _unfilled.moves is not None:
        return _unfilled.moves.append(fill)
    _unfilled.moves = moves = [fill]
    try:
        while moves:
            moves.pop()()
    finally:
        _unfilled.moves = None


def at_once(stage: Callable[[], None]) -> None:
    """Stage a loop, inside which no move can be left for later."""
    waiting, _unfilled.moves = _unfilled.moves, None
    try:
        stage()
    finally:
        _unfilled.moves = waiting
