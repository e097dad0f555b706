"""The contents of a container in the arena. Unlike other contents they are live, and change."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import arena, steps, storage
from tostatic.runtime.arena import BLOCK, END, INDEX, ITEMS, LENGTH, ROOM, START
from tostatic.runtime.census import KEYS, VALUES
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.arena import block_prelude, cells, hashing, routines, sorts, values
from tostatic.stage.arena.cells import Cell, peek, poke
from tostatic.stage.core import calls, choices, heap, protocol, provenance
from tostatic.stage.core.forms import ANY_LENGTH, Form, Group
from tostatic.stage.core.moving import Address
from tostatic.stage.core.protocol import Kind, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed
from tostatic.stage.numbers.indices import Index, add, mul, sub

# The forms of a container. That of HOLES is empty unless an entry may have been removed.
# That of FIELDS has pairs: a dict's key, or None for any, and the tag of a value that it may have.
SIZE, HOLES, FIELDS = map(storage.Marker, ("SIZE", "HOLES", "FIELDS"))
PARTS = SIZE, VALUES, KEYS, HOLES, FIELDS
_MOST_ITEMS = 256  # No more are taken out one by one.


@provenance.opaque
@dataclasses.dataclass(frozen=True, eq=False)
class Stored(Kind):
    """base: the builtin type of the container."""

    base: type
    at: Index
    group: Group
    address: Address
    is_fixed, rolls = False, True

    def get_attribute(self, name: str) -> object:
        return getattr(self, name)  # For the preludes.

    def get_length(self) -> Index:
        """A constant, if all the containers that it may be have one length for good."""
        (length,) = self.group[SIZE].options
        return peek(self.at, LENGTH) if length == ANY_LENGTH else length  # type: ignore[return-value]

    def as_rows(self, numbers_only: bool = False) -> None:
        return None

    def replace(self, contents: object) -> None:
        if isinstance(contents := choices.narrow(contents), Choice):
            return values.at_once(lambda: choices.split(contents, self.replace))
        if isinstance(contents, Stored):
            self.group[VALUES].share(contents.group[VALUES])
            self.group[KEYS].share(contents.group[KEYS])
            return self._copy_from(contents)
        self._fill_from(choices.usable(contents))

    def _copy_from(self, other: Any) -> None:
        raise NotImplementedError

    def _fill_from(self, contents: Any) -> None:
        raise NotImplementedError

    def built(self, recipe: Recipe) -> Build:
        return partial(steps.apply, arena.contents_of, [self.address.built(recipe)])

    def _set_length(self, length: Index) -> None:
        self.group[SIZE].add(indices.fixed_or(length, ANY_LENGTH), {})
        poke(self.at, LENGTH, length)

    def _set_block(self, offset: int, block: Index) -> None:
        cells.write(add(self.at, offset), Cell(BLOCK, block))


@dataclasses.dataclass(frozen=True, eq=False)
class StoredList(Stored):
    """Those of a list or a deque. span: the first and the number of the items, if not all."""

    span: tuple[Index, Index] | None = None

    def _cell(self, position: Index) -> Index:
        return add(add(peek(self.at, ITEMS), peek(self.at, START)), add(position, 1))

    def item_at(self, position: Index) -> object:
        return sorts.load(self.group[VALUES], self._cell(position))

    def put(self, position: Index, item: object) -> None:
        values.store(self.group[VALUES], self._cell(position), item)

    def with_one_more(self, item: object, at_front: bool) -> None:
        cell = values.cell_of(self.group[VALUES], item)
        cells.write(routines.run(block_prelude.new_cell, self.at, at_front=at_front), cell)
        self._set_length(add(peek(self.at, LENGTH), 1))
        cells.charge(2 * block_prelude.FIRST_ROOM)

    def shrunk(self, at_front: bool, enabled: Flag = True) -> None:
        count = indices.select(enabled, 1, 0)
        self._set_length(sub(peek(self.at, LENGTH), count))
        if at_front:
            poke(self.at, START, add(peek(self.at, START), count))

    def cleared(self) -> None:
        self._set_length(0)

    def part(self, first: Index, count: Index) -> StoredList:
        """A slice, which is good only for making a new list of."""
        return dataclasses.replace(self, span=(first, count))

    def _copy_from(self, other: StoredList) -> None:
        first, count = other.span or (0, other.get_length())
        routines.run(block_prelude.rehouse, self.at, other._cell(first), count, 0, 1)
        self._set_length(count)
        cells.charge(add(count, 2))

    def _fill_from(self, contents: Any) -> None:
        length = of(contents).get_length()
        block = cells.allocate(length if not indices.same(length, 0) else block_prelude.FIRST_ROOM)
        self._set_block(ITEMS, block)
        poke(self.at, START, 0)
        self._set_length(length)
        if isinstance(contents, Items):
            return cells.fill(add(block, 1), _cells_of(self.group[VALUES], contents.data))
        items = heap.assembled(list, [CONTENTS], [contents])
        values.at_once(lambda: calls.call(block_prelude.put_all, self, items))

    def as_items(self, container: object) -> Items:
        if not indices.is_fixed(length := self.get_length()) or length > _MOST_ITEMS:
            what = (
                f"this use of a {type(container).__name__} whose length is known only at run time"
            )
            raise Refusal(what, "Turn it into an array first.", length)
        return storage.load(container, CONTENTS).with_values(list(map(self.item_at, range(length))))


def _cells_of(form: Form, items: Sequence[object]) -> list[Cell]:
    distinct = {id(item): item for item in items}
    found = {key: values.cell_of(form, item) for key, item in distinct.items()}
    return [found[id(item)] for item in items]


class StoredTable(Stored):
    """Those of a dict or a set: entries in the order of their making, and an index of them."""

    @property
    def width(self) -> int:
        return arena.entry_size(self.base)

    @property
    def is_always_empty(self) -> bool:
        return not self.group[KEYS].options

    def find_ints(self, key: object, hashed: Index) -> Any:
        """Its entry or zero, if it and all the keys are ints, or like tuples of ints. Else None."""
        parts, forms = [key := choices.narrow(key)], [self.group[KEYS]]
        if is_tuple := type(key) is tuple:
            found: Any = protocol.parts(key)
            sort = sorts.compound(found.layout, len(found.children), found.assemble)
            if list(forms[0].options) != [sort]:
                return None
            parts = list(map(choices.narrow, found.children))
            forms = list(forms[0].options[sort].values())
        held = [sort for form in forms for sort in form.options]
        numbers = [x.variant for x in held if isinstance(x, sorts.Number)]
        if len(numbers) < len(held) or not all(map(mixed.is_numeric, parts)):
            return None
        if not all(map(_is_int, (*numbers, *mixed.variants_of(*parts)))):
            return None
        ints = [indices.scalar(mixed.converted(x, cells.INT), int) for x in parts]
        find = partial(routines.run, block_prelude.find, self.at, hashed)
        return find(ints=ints, width=self.width, is_tuple=is_tuple)

    def key_in(self, entry: Index) -> object:
        return sorts.load(self.group[KEYS], add(entry, arena.KEY))

    def value_in(self, entry: Index, key: object = None) -> object:
        """A dict that serves as a record gives only what has been stored under this name."""
        if self.base is set:
            return None
        name, fields = _name(key), list[Any](self.group[FIELDS].options)
        tags = {tag for known, tag in fields if name is None or known in (name, None)}
        return sorts.load(self.group[VALUES], add(entry, arena.VALUE), tags)

    def put(self, entry: Index, key: object, value: object) -> None:
        if self.base is not set:
            cells.write(add(entry, arena.VALUE), *self._cells_under(key, [value]))

    def _cells_under(self, key: object, items: Sequence[object]) -> list[Cell]:
        found = _cells_of(own := Form(), items)
        for sort in list[Any](own.options):
            self.group[FIELDS].add((_name(key), sort.number), {})
        self.group[VALUES].share(own)
        return found

    def add(self, hashed: Index, key: object, value: object) -> None:
        """A key that is not there yet."""
        entry = routines.run(block_prelude.new_entry, self.at, hashed, width=self.width)
        values.store(self.group[KEYS], add(entry, arena.KEY), key)
        self.put(entry, key, value)
        self._set_length(add(peek(self.at, LENGTH), 1))
        cells.charge(4 * (self.width + 2))

    def remove(self, entry: Index) -> None:
        self.group[HOLES].add(True, {})
        for offset in range(self.width):
            cells.write(add(entry, offset), Cell(arena.NOTHING, arena.REMOVED))
        self._set_length(sub(peek(self.at, LENGTH), 1))
        routines.run(block_prelude.trim, self.at, width=self.width)

    def close_holes(self) -> None:
        """After which each entry is at its position."""
        if self.group[HOLES].options:
            routines.run(block_prelude.close_holes, self.at, width=self.width)

    def entry_at(self, position: Index, origin: int | None = START) -> Index:
        """origin: the cell that says where it counts from, if not from the start of the block."""
        position = add(peek(self.at, origin), position) if origin else position
        return add(add(peek(self.at, ITEMS), 1), mul(position, self.width))

    def item_at(self, position: Index) -> object:
        return self.key_in(self.entry_at(position))

    def _copy_from(self, other: StoredTable) -> None:
        self.group[HOLES].share(other.group[HOLES])
        self.group[FIELDS].share(other.group[FIELDS])
        for offset in (ITEMS, INDEX):
            count = sub(peek(old := peek(other.at, offset)), 1)
            routines.run(
                block_prelude.copy, add(old, 1), add(block := cells.allocate(count), 1), count
            )
            self._set_block(offset, block)
        for offset in (START, END, ROOM):
            poke(self.at, offset, peek(other.at, offset))
        self._set_length(other.get_length())

    def _fill_from(self, contents: Items) -> None:
        keys, hashes = list(contents.data), list(map(hashing.hash_of, contents.data))
        columns = [list(map(partial(Cell, 0), hashes)), _cells_of(self.group[KEYS], keys)]
        if self.base is not set and len(keys) <= arena.MOST_FIELDS:
            columns.append([self._cells_under(k, [x])[0] for k, x in zip(keys, contents.values)])
        elif self.base is not set:
            columns.append(self._cells_under(None, contents.values))
        room = arena.room_for(len(keys))
        block, index = cells.allocate(room * self.width), cells.allocate(2 * room)
        cells.fill(add(block, 1), [cell for entry in zip(*columns) for cell in entry])
        self._set_block(ITEMS, block)
        self._set_block(INDEX, index)
        for offset, value in {START: 0, END: len(keys), ROOM: room - len(keys)}.items():
            poke(self.at, offset, value)
        self._set_length(len(keys))
        if indices.are_fixed(hashes):
            slots = arena.index_of(hashes, 2 * room)  # type: ignore[arg-type]
            cells.fill(add(index, 1), [Cell(0, slot) for slot in slots])
        else:
            routines.run(block_prelude.rebuild, self.at, width=self.width)

    def as_items(self, container: object) -> Items:
        raise unfixed_keys("this use", container, self.get_length())


def unfixed_keys(use: str, container: object, culprit: object = None) -> Refusal:
    keys = "members" if isinstance(container, (set, frozenset)) else "keys"
    what = f"{use} of a {type(container).__name__} whose {keys} are known only at run time"
    return Refusal(what, f"Look its {keys} up one by one, or loop over `sorted` of it.", culprit)


def _name(key: object) -> str | None:
    return key if type(key := choices.narrow(key)) is str else None


def _is_int(variant: Variant) -> bool:
    return variant.kind is not jax.Array and np.can_cast(variant.dtype, cells.INT)


def contents(base: type, address: Address) -> Stored:
    kind = StoredTable if arena.is_keyed(base) else StoredList
    return kind(base, address.at, address.group, address)
