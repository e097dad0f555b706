"""The caller's objects as the first contents of an arena, and what a run has changed in them."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.base import dtypes, python_internals
from tostatic.runtime import arena, storage
from tostatic.runtime.arena import BLOCK, HEADER, Reader
from tostatic.runtime.census import KEYS, VALUES, Census, Kin, Slot, Unsuited, by_key
from tostatic.runtime.steps import Build, Run
from tostatic.runtime.storage import CONTENTS

ROOTS = 1  # The address of the block that points to the objects themselves.

Change = tuple[Any, ...]  # A place's owner and key, what it held, and what it is to hold.


class Shape(NamedTuple):
    """What a program expects of a group.

    names: the attributes that have cells. sizes: the least and the most items, or rows.
    pool, row: of arrays, where their elements go, and their shape after the first axis.
    """

    names: tuple[str, ...] = ()
    sizes: tuple[int, float] = (0, np.inf)
    pool: int = 0
    row: tuple[int, ...] = ()


class Expected:
    """What a program was compiled for. Staging has a subclass that learns the answers.

    room: the size of the arrays, for the cells and for each pool. pools: their dtypes.
    is_writing: whether the program writes to arrays, so that none may share its memory.
    """

    def __init__(self, is_object: Callable[[type], bool]) -> None:
        self.is_object, self.is_writing = is_object, False
        self.answers: dict[Hashable, Any] = {}
        self.room: list[int] = []
        self.pools: list[np.dtype[Any]] = []

    def ask(self, question: str, key: Hashable, *details: Any) -> Any:
        if (question, key) not in self.answers:
            raise Unsuited("something new")
        return self.answers[question, key]


def image_of(expected: Expected, roots: Sequence[object], others: Sequence[Any]) -> Image | None:
    """others: the objects that the program follows by itself. None unless it all fits."""
    try:
        census = Census(roots, expected.is_object)
        require_apart(census, others, expected.is_writing)
        return Image(census, expected)
    except (Unsuited, KeyError):
        return None


def require_apart(census: Census, others: Sequence[Any], is_writing: bool) -> None:
    bases = (x.base for x in others if is_writing and isinstance(x, np.ndarray))
    if not census.homes.keys().isdisjoint(map(id, (*others, *bases))):
        raise Unsuited("an object that is reached in another way too")
    for kin in census.groups.values() if is_writing else ():
        if kin.kind is np.ndarray and any(x.base is not None for x in kin.members):
            raise Unsuited("views, while the function writes to arrays")


class Image:
    """arrays: the tags, the ints and the pools. tops: how much is used of each space.

    starts, objects: the address of each, in order.
    """

    def __init__(self, census: Census, expected: Expected) -> None:
        self._census, self._expected, self.tops = census, expected, [ROOTS + 1 + len(census.roots)]
        self.starts: list[int] = []
        self.objects: list[Any] = []
        placed = [(kin, *self._place(kin)) for kin in census.groups.values()]
        self._addresses = dict(zip(map(id, self.objects), self.starts))
        self.tops += [0] * len(expected.pools)
        for kin, shape, _, counts in placed:
            if kin.kind is np.ndarray:
                self.tops[1 + shape.pool] += int(counts.sum()) * int(np.prod(shape.row))
        size, *pool_sizes = expected.ask("room", len(census.roots), self.tops)
        if any(top >= room for top, room in zip(self.tops, (size, *pool_sizes))):
            raise Unsuited("more than there is room for")
        self.tags, self.ints = np.zeros(size, np.int32), np.zeros(size, np.int64)
        self._pools = list(map(np.zeros, pool_sizes, expected.pools))
        self.arrays, self._used = (
            [self.tags, self.ints, *self._pools],
            [0] * len(pool_sizes),
        )
        self._header(ROOTS, 1 + len(census.roots))
        for position, root in enumerate(census.roots):
            self._write(Slot(None, position), np.array([ROOTS + 1 + position]), [root])
        for parts in placed:
            self._fill(*parts)
        self._arrays = [x for x in placed if x[0].kind is np.ndarray]

    def _place(self, kin: Kin) -> tuple[Shape, np.ndarray, np.ndarray]:
        """The members' addresses and lengths. A container's blocks come right after it."""
        members, base = kin.members, storage.container_base(kin.kind)
        is_sized = base or (kin.kind is np.ndarray and members[0].ndim)
        lengths = map(base.__len__ if base else len, members) if is_sized else [1] * len(members)
        counts = np.fromiter(lengths, np.int64, len(members))
        shape: Shape = self._expected.ask("shape", kin.key, kin, counts)
        is_named = set(kin.names(members)) <= set(shape.names)
        if not (is_named and shape.sizes[0] <= counts.min() and counts.max() <= shape.sizes[1]):
            raise Unsuited("another size")
        sizes = np.full(len(members), _own_size(kin, shape))
        if base and arena.is_keyed(base):
            sizes += 2 + _rooms(counts) * (arena.entry_size(base) + 2)
        elif base:
            sizes += 1 + counts
        addresses = self.tops[0] + np.cumsum(sizes) - sizes
        self.tops[0] += int(sizes.sum())
        self.starts += addresses.tolist()
        self.objects += members
        return shape, addresses, counts

    def _header(self, at: Any, size: Any, tag: int = HEADER) -> None:
        self.tags[at], self.ints[at] = tag, size

    def _fill(self, kin: Kin, shape: Shape, at: np.ndarray, counts: np.ndarray) -> None:
        size, base = _own_size(kin, shape), storage.container_base(kin.kind)
        self._header(at, size, arena.header_of(shape.pool) if kin.kind is np.ndarray else HEADER)
        if kin.kind is np.ndarray:
            return self._fill_arrays(kin.members, shape, at, counts)
        is_tuple = issubclass(kin.kind, tuple)
        parts: Sequence[Hashable] = range(size - 1) if is_tuple else shape.names
        for offset, part in enumerate(parts, size - len(parts)):
            self._write(Slot(kin.key, part), at + offset, kin.part(kin.members, part))
        if base is None:
            if not is_tuple:
                self.ints[at + arena.SERIAL] = at
            return None
        self.ints[at + arena.LENGTH], block = counts, at + size
        self._header(at + arena.ITEMS, block, BLOCK)
        ranks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        if arena.is_keyed(base):
            return self._fill_tables(kin, at, block, counts, ranks)
        self._header(block, 1 + counts)
        cells = np.repeat(block + 1, counts) + ranks
        self._write(Slot(kin.key, VALUES), cells, kin.part(kin.members, VALUES))

    def _fill_tables(
        self, kin: Kin, at: np.ndarray, block: np.ndarray, counts: np.ndarray, ranks: np.ndarray
    ) -> None:
        width, rooms = arena.entry_size(storage.container_base(kin.kind)), _rooms(counts)
        self._header(block, 1 + rooms * width)
        self._header(index := block + 1 + rooms * width, 1 + 2 * rooms)
        self._header(at + arena.INDEX, index, BLOCK)
        self.ints[at + arena.END], self.ints[at + arena.ROOM] = counts, rooms - counts
        entries, keys = np.repeat(block + 1, counts) + ranks * width, kin.part(kin.members, KEYS)
        self._write(Slot(kin.key, KEYS), entries + arena.KEY, keys)
        if width > arena.VALUE:
            self._write(Slot(kin.key, VALUES), entries + arena.VALUE, kin.part(kin.members, VALUES))
            for field in _fields(keys, self.tags[entries + arena.VALUE]):
                self._expected.ask("field", (kin.key, field), kin, field)
        are_ints = set(map(type, keys)) <= {int, np.int64}
        plain = np.array(keys if are_ints else list(map(self._hash, keys)), np.int64)
        self.ints[entries] = slots = arena.scattered(plain.view(np.uint64)).astype(np.int64)
        firsts, masks = np.repeat(index + 1, counts), np.repeat(2 * rooms - 1, counts)
        while ranks.size:  # Of those that want one free cell, one gets it.
            cells = firsts + (slots & masks)
            is_free = self.ints[cells] == 0
            self.ints[cells[is_free]] = ranks[is_free] + 1
            left = self.ints[cells] != ranks + 1
            firsts, masks, slots, ranks = firsts[left], masks[left], slots[left] + 1, ranks[left]

    def _hash(self, key: Any) -> int:
        """As staging's `hashing.py` has it."""
        if isinstance(key, tuple):
            return arena.hash_of_items(map(self._hash, key))
        if isinstance(key, (numbers.Number, np.bool_)):
            return arena.hash_of_number(key)
        if isinstance(key, str):
            return arena.hash_of_text(key)
        if (names := hashed_fields(type(key))) is not None:
            return self._hash(tuple(getattr(key, name) for name in names))
        if self._census.has_block(type(key)) and type(key).__hash__ is not object.__hash__:
            raise Unsuited("keys with a `__hash__` of their own")
        return self._addresses.get(id(key), 0)

    def _fill_arrays(
        self, arrays: list[Any], shape: Shape, at: np.ndarray, rows: np.ndarray
    ) -> None:
        if not all(x.flags.c_contiguous or x.ndim < 2 for x in arrays):
            raise Unsuited("arrays that are not in C order")
        if any(x.shape[1:] != shape.row or not x.flags.writeable for x in arrays):
            raise Unsuited("arrays that are read-only, or differ in more than their length")
        counts, first = rows * int(np.prod(shape.row)), self._used[shape.pool]
        self._used[shape.pool] = end = first + int(counts.sum())
        self.ints[at + arena.OFFSET], self.ints[at + arena.COUNT] = (
            first + np.cumsum(counts) - counts,
            counts,
        )
        for axis, size in enumerate([rows, *shape.row][: arrays[0].ndim]):
            self.ints[at + arena.SIZES + axis] = size
        np.concatenate(arrays, None, out=self._pools[shape.pool][first:end])

    def _write(self, slot: Slot, cells: np.ndarray, values: list[Any]) -> None:
        for kind, index, batch in by_key(values, type):
            at, ask = cells[index], self._expected.ask
            if self._census.has_block(kind):
                ids = list(map(id, batch))
                for kin, some, _ in by_key(ids, self._census.homes.__getitem__):
                    self.tags[at[some]] = ask("block", (slot, kin.key), slot, kin)
                self.ints[at] = list(map(self._addresses.__getitem__, ids))
            elif kind in (bool, int, float) or issubclass(
                kind, (np.bool_, np.integer, np.floating)
            ):
                self.tags[at] = ask("number", (slot, kind), slot, kind)
                self._write_numbers(at, dtypes.dtype_of(kind), batch)
            elif kind is str and (words := ask("words", slot, slot, batch)):
                self.tags[at], self.ints[at] = words[0], list(map(words[1].__getitem__, batch))
            else:
                for key, some, same in by_key(batch, str if kind is str else id):
                    self.tags[at[some]] = ask("held", (slot, key), slot, same[0])[0]

    def _write_numbers(self, at: np.ndarray, dtype: np.dtype[Any], batch: list[Any]) -> None:
        try:
            (self.ints.view(float) if dtype.kind == "f" else self.ints)[at] = np.fromiter(
                batch, dtype, len(batch)
            )
        except OverflowError:
            raise Unsuited("an int of over 64 bits") from None

    # After a run

    def seed(self, reader: Reader) -> Reader:
        if not reader.made:
            reader.made.update(zip(self.starts, self.objects))
        return reader

    def changes(self, new: Reader) -> list[Change]:
        """One for each place that differs."""
        top, found = self.tops[0], list(self._changed_arrays(new))
        differs = (self.tags[:top] != new.tags[:top]) | (self.ints[:top] != new.ints[:top])
        owners = np.unique(np.searchsorted(self.starts, np.flatnonzero(differs), "right") - 1)
        old = (
            self.seed(Reader([self.tags, self.ints, *self.arrays[1:]], new.sorts, new.run))
            if owners.size
            else new
        )
        contents = []
        for position in owners.tolist():
            owner, address = self.objects[position], self.starts[position]
            base, kin = storage.container_base(type(owner)), self._census.homes[id(owner)]
            names = self._expected.ask("shape", kin.key).names
            for cell, name in enumerate(names, address + arena.first_field(base)):
                found += [(owner, name, old.value(cell), new.value(cell))] if differs[cell] else []
            if base:
                contents.append((owner, base, old.items(base, address), new.items(base, address)))
        new.finish()
        for owner, base, *items in contents:
            found.append(
                (owner, CONTENTS, *(base(x) if arena.is_keyed(base) else x for x in items))
            )
        return found

    def _changed_arrays(self, new: Reader) -> Iterator[Change]:
        for kin, shape, at, _ in self._arrays if self._expected.is_writing else ():
            offsets, old = self.ints[at + arena.OFFSET], self._pools[shape.pool]
            span = slice(offsets[0], offsets[-1] + kin.members[-1].size)
            before, after = (x[span].view(f"V{old.itemsize}") for x in (old, new.pools[shape.pool]))
            differing = span.start + np.flatnonzero(before != after)
            for position in np.unique(np.searchsorted(offsets, differing, "right") - 1).tolist():
                array, first = kin.members[position], offsets[position]
                parts = (x[first : first + array.size] for x in (old, new.pools[shape.pool]))
                yield array, ..., *(x.reshape(array.shape) for x in parts)


def _own_size(kin: Kin, shape: Shape) -> int:
    if issubclass(kin.kind, (tuple, np.ndarray)):
        first = kin.members[0]
        return arena.SIZES + first.ndim if kin.kind is np.ndarray else 1 + len(first)
    return arena.first_field(storage.container_base(kin.kind)) + len(shape.names)


def _fields(keys: list[Any], tags: np.ndarray) -> set[tuple[str | None, int]]:
    """The tags of some dicts' values, each with its key if those dicts serve as records."""
    distinct = np.flatnonzero(np.bincount(tags)).tolist()
    if distinct[1:] and set(map(type, keys)) == {str} and len(set(keys)) <= arena.MOST_FIELDS:
        return set(zip(keys, tags.tolist()))
    return {(None, tag) for tag in distinct}


def _rooms(counts: np.ndarray) -> np.ndarray:
    """`arena.room_for` of each."""
    return np.int64(1) << np.frexp(np.maximum(counts - 1, 2))[1]


@storage.per_class
def hashed_fields(kind: Any) -> Collection[str] | None:
    """For a dataclass that is hashed by its fields, their names."""
    method: Any = kind.__hash__
    if not (dataclasses.is_dataclass(kind) and python_internals.is_generated_method(method)):
        return None
    return [x.name for x in dataclasses.fields(kind) if x.compare and x.hash is not False]


def seeded(image: Build, reader: Build, run: Run) -> Reader:
    """A reader that gives the caller's own objects for their addresses."""
    return image(run).seed(reader(run))
