"""What the arena does to its blocks by looping, written in Python so that it is converted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tostatic.runtime.arena import BLOCK, END, INDEX, ITEMS, KEY, LENGTH, REMOVED, ROOM, START
from tostatic.stage.arena import cells
from tostatic.stage.core import callees

if TYPE_CHECKING:
    from tostatic.stage.arena.stored import StoredList

callees.prelude(__name__)
peek: Any = cells.peek
small: Any = cells.small
poke = cells.poke
FIRST_ROOM = 4


def copy(source: int, target: int, count: int) -> None:
    for i in range(count):
        cells.copy_cell(source + i, target + i)


def put_all(target: StoredList, items: Iterable[object]) -> None:
    for i, item in enumerate(items):
        target.put(i, item)


def new_cell(items: int, at_front: bool) -> int:
    """For one more item of a list."""
    length, start, block = peek(items, LENGTH), peek(items, START), peek(items, ITEMS)
    if start == 0 if at_front else start + length + 1 == peek(block):
        spare = length + FIRST_ROOM
        rehouse(items, block + 1 + start, length, spare // 2 if at_front else 0, spare)
    if at_front:
        poke(items, START, peek(items, START) - 1)
    return peek(items, ITEMS) + 1 + peek(items, START) + (0 if at_front else length)


def rehouse(items: int, source: int, count: int, start: int, spare: int) -> None:
    """Give a list a new block, with copies of so many cells."""
    block: Any = cells.allocate(count + spare)
    copy(source, block + 1 + start, count)
    cells.put(cells.TAG, items + ITEMS, BLOCK)
    poke(items, ITEMS, block)
    poke(items, START, start)


# Hash tables. width: the cells of an entry.


def new_entry(table: int, hashed: int, width: int) -> int:
    if not peek(table, ROOM):
        rebuild(table, width)
    end = peek(table, END)
    poke(table, ROOM, peek(table, ROOM) - 1)
    poke(table, END, end + 1)
    poke(entry := peek(table, ITEMS) + 1 + end * width, 0, hashed)
    _enter(peek(table, INDEX), hashed, end)
    return entry


def find(table: int, hashed: int, *key: int, width: int, is_tuple: bool) -> int:
    """The entry of a key, or zero, where all keys are ints, or all are tuples of so many ints."""
    index = peek(table, INDEX)
    mask = peek(index) - 2
    slot = hashed & mask
    while number := peek(index + 1, slot):
        entry = peek(table, ITEMS) + 1 + (number - 1) * width
        if peek(entry) == hashed and _are_at(
            peek(entry, KEY) + 1 if is_tuple else entry + KEY, key
        ):
            return entry
        slot = (small(slot) + 1) & mask
    return 0


def _are_at(at: int, numbers: tuple[int, ...]) -> bool:
    return not numbers or (cells.whole_at(at) == numbers[0] and _are_at(at + 1, numbers[1:]))


def _enter(index: int, hashed: int, position: int) -> None:
    mask = peek(index) - 2
    slot = hashed & mask
    while peek(index + 1, slot):
        slot = (small(slot) + 1) & mask
    poke(index + 1, slot, position + 1)


def rebuild(table: int, width: int) -> None:
    """With no holes, and room for as many entries again."""
    length, old = peek(table, LENGTH), peek(table, ITEMS) + 1
    room = small(2 << max(length - 1, 2).bit_length())
    block: Any = cells.allocate(room * width)
    index: Any = cells.allocate(2 * room)
    count = 0
    for position in range(peek(table, START), peek(table, END)):
        if (hashed := peek(entry := old + position * width)) != REMOVED:
            copy(entry, block + 1 + small(count) * width, width)
            _enter(index, hashed, count)
            count += 1
    for offset, address in ((ITEMS, block), (INDEX, index)):
        cells.put(cells.TAG, table + offset, BLOCK)
        poke(table, offset, address)
    poke(table, START, 0)
    poke(table, END, length)
    poke(table, ROOM, room - length)


def trim(table: int, width: int) -> None:
    """Leave out the holes at either end, so that a queue or a stack never has any."""
    start, end, first = peek(table, START), peek(table, END), peek(table, ITEMS) + 1
    while start < end and peek(first, small(start) * width) == REMOVED:
        start += 1
    while start < end and peek(first, (small(end) - 1) * width) == REMOVED:
        end -= 1
    poke(table, START, start)
    poke(table, END, end)


def close_holes(table: int, width: int) -> None:
    if peek(table, END) - peek(table, START) != peek(table, LENGTH):
        rebuild(table, width)
