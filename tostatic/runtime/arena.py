"""How objects lie in a program's arena, and how the host makes real ones of them.

The arena is a row of cells, each with a tag, an int and perhaps a float. An object is a block of
cells, whose first is a header with the block's size. Any other cell's tag is the number of a
*sort*, which says what the cell holds. If that is odd, its int is the address of a block. The
elements of arrays lie apart, in a *pool* for each dtype.
"""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import dtypes
from tostatic.runtime import placement, steps, storage
from tostatic.runtime.steps import Build, Run
from tostatic.runtime.storage import UNBOUND

NOTHING, BLOCK, HEADER = 0, 1, -2  # Tags that are no sort's.
OFFSET, COUNT, SIZES = 1, 2, 3  # The cells of an array after its header.
# The cells of an object after its header. Its attributes follow them.
SERIAL = 1  # Of a plain instance: what it is hashed by, since its address may change.
LENGTH, ITEMS, START = 1, 2, 3  # Of any container. Its first item is at START in the block ITEMS.
END, INDEX, ROOM = 4, 5, 6  # Of a dict or a set. ROOM: how many more entries INDEX can take.
# An entry of a dict, or without a value of a set. Each cell of an index is 0, or one more than the
# position of an entry.
HASH, KEY, VALUE = 0, 1, 2
MOST_FIELDS = 16  # In a dict with no more keys, staging knows what each key may hold.
SCATTER, COMBINE = 0x61C8864680B583EB, 1_000_003
HASH_BITS = 40
REMOVED = 2**HASH_BITS  # In place of the hash, in an entry that is gone.


def first_field(base: type | None) -> int:
    """base: the builtin container that an object is, if any."""
    return SERIAL + 1 if base is None else ROOM + 1 if is_keyed(base) else START + 1


def header_of(pool: int) -> int:
    """The tag in the header of an array whose elements lie there."""
    return HEADER * (pool + 2)


def is_keyed(base: type) -> bool:
    return issubclass(base, (dict, set))


def entry_size(base: type) -> int:
    return VALUE if base is set else VALUE + 1


def room_for(count: int) -> int:
    """How many entries a table of so many is made for. Its index has twice as many cells."""
    return 1 << max(count - 1, 2).bit_length()


# Hashes. They are not Python's, but agree for equal keys, and nobody sees them.


def wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def hash_of_number(number: Any) -> int:
    """The lowest bits of a whole one, and the bits of any other as a float."""
    number = number.real
    if number != number or number in (np.inf, -np.inf):
        return 0
    return wrapped(int(number)) if int(number) == number else int(np.float64(number).view(np.int64))


def hash_of_items(hashes: Iterable[int]) -> int:
    return functools.reduce(lambda total, part: wrapped(total * COMBINE + part), hashes, 0)


def hash_of_text(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def scattered(bits: Any) -> Any:
    """For an array of uint64, NumPy's or JAX's. Each bit of a result depends on all those given."""
    bits = bits * np.uint64(SCATTER)
    return (bits ^ bits >> 32) * np.uint64(SCATTER) >> 64 - HASH_BITS


def index_of(hashes: Sequence[int], size: int) -> list[int]:
    index = [0] * size
    for position, slot in enumerate(hashes, 1):
        while index[slot := slot % size]:
            slot += 1
        index[slot] = position
    return index


# From cells to objects

# A sort on the host: a step below, which is yet to be given a `Reader` and a cell's position.
Sort = Callable[["Reader", int], Any]
_FEW, _DEEPEST = 12, 4  # Fewer cells are read one by one, and so are tuples that lie deeper.


class Reader:
    """The objects in an arena, each made once. They are filled later, so no depth is too great.

    made: by their addresses. last: dicts and sets, whose keys must be whole to be hashed.
    """

    def __init__(self, arrays: Sequence[Any], sorts: Mapping[int, Sort], run: Run) -> None:
        self.sorts, self.run, self.beside = sorts, run, arrays[0]
        self.tags, self.ints, self.reals, *self.pools = map(steps.on_host, arrays)
        self.tag, self.int = memoryview(self.tags), memoryview(self.ints)
        self.floats = self.ints.view(np.float64)
        self.made: dict[int, Any] = {}
        self.unfilled: list[tuple[Any, int, Sequence[str]]] = []
        self.last: list[tuple[Any, list[Any]]] = []

    def value(self, cell: int) -> Any:
        return self.sorts[self.tag[cell]](self, cell) if self.tag[cell] else UNBOUND

    def values(self, first: int, count: int, step: int = 1) -> list[Any]:
        if count > _FEW:
            return self.many(np.arange(first, first + count * step, step))
        return list(map(self.value, range(first, first + count * step, step)))

    def many(self, cells: np.ndarray, depth: int = 0) -> list[Any]:
        """As `value` for each, a sort at a time. depth: of the tuples that they are in."""
        if len(cells) <= _FEW or depth > _DEEPEST:
            return list(map(self.value, cells.tolist()))
        tags = self.tags[cells]
        if (tags == tags[0]).all():
            return self._alike(int(tags[0]), cells, depth)
        found = np.empty(len(cells), object)
        for tag in np.unique(tags).tolist():
            made = self._alike(tag, cells[tags == tag], depth)
            found[tags == tag] = np.fromiter(made, object, len(made))
        return found.tolist()

    def _alike(self, tag: int, cells: np.ndarray, depth: int) -> list[Any]:
        if not tag:
            return [UNBOUND] * len(cells)
        sort: Any = self.sorts[tag]
        step, (first, *_) = sort.func, sort.args
        if step in (number, float_bits):
            dtype = dtypes.dtype_of(first)
            data = (
                self.numbers(dtype, cells) if step is number else self.floats[cells].astype(dtype)
            )
            return data.tolist() if first in dtypes.PYTHON_DTYPES else list(data)
        if step is held:
            return [first(self.run)] * len(cells)
        addresses = self.ints[cells]
        if step is word:
            return list(map(first.__getitem__, addresses.tolist()))
        if step is instance:
            at_address = functools.partial(_AT_ADDRESS[step], *sort.args, self)
            return list(map(at_address, addresses.tolist()))
        size = self.int[addresses[0]] if step is compound and first.func is steps.tuple_of else 0
        if size < 2 or not self.made.keys().isdisjoint(addresses.tolist()):
            return [sort(self, cell) for cell in cells.tolist()]
        addresses, positions = np.unique(addresses, return_inverse=True)
        rows = zip(*(self.many(addresses + part, depth + 1) for part in range(1, size)))
        kind = first.args[0]
        tuples = list(rows if kind is tuple else map(functools.partial(tuple.__new__, kind), rows))
        self.made.update(zip(addresses.tolist(), tuples))
        return list(map(tuples.__getitem__, positions.tolist()))

    def numbers(self, dtype: np.dtype[Any], cells: slice | np.ndarray) -> np.ndarray:
        return (self.ints if dtype.kind in "biu" else self.reals)[cells].astype(dtype)

    def finish(self) -> None:
        while self.unfilled:
            if len(self.unfilled) <= _FEW:
                self.fill(*self.unfilled.pop())
                continue
            alike = collections.defaultdict(list)
            for entry in self.unfilled:
                alike[type(entry[0])].append(entry)
            self.unfilled = []
            for entries in alike.values():
                self._fill_all(*zip(*entries))
        while self.last:
            made, items = self.last.pop()
            storage.container_base(type(made)).clear(made)
            storage.add_all(made, items)

    def fill(self, made: Any, address: int, names: Sequence[str]) -> None:
        base = storage.container_base(type(made))
        for cell, name in enumerate(names, address + first_field(base)):
            storage.store(made, name, self.value(cell))
        if base is not None and is_keyed(base):
            self.last.append((made, self.items(base, address)))
        elif base is not None:
            storage.fill(made, self.items(base, address))

    def _fill_all(self, made: Sequence[Any], at: Sequence[int], names: Sequence[Any]) -> None:
        """As `fill`, for objects of one class."""
        base, addresses = storage.container_base(type(made[0])), np.array(at)
        for offset, name in enumerate(names[0], first_field(base)):
            for each, value in zip(made, self.many(addresses + offset)):
                storage.store(each, name, value)
        if base is not None and is_keyed(base):
            self.last += [(x, self.items(base, address)) for x, address in zip(made, at)]
        elif base is not None:
            lengths = self.ints[addresses + LENGTH]
            ends = np.cumsum(lengths)
            firsts = self.ints[addresses + ITEMS] + 1 + self.ints[addresses + START]
            items = self.many(np.repeat(firsts - ends + lengths, lengths) + np.arange(ends[-1]))
            for each, end, length in zip(made, ends.tolist(), lengths.tolist()):
                base.clear(each)  # type: ignore[attr-defined]
                base.extend(each, items[end - length : end])  # type: ignore[attr-defined]

    def items(self, base: type, address: int) -> list[Any]:
        """Those of a container. A dict's are pairs."""
        block, start = self.int[address + ITEMS] + 1, self.int[address + START]
        if not is_keyed(base):
            return self.values(block + start, self.int[address + LENGTH])
        size, count = entry_size(base), self.int[address + END] - start
        first = block + start * size
        keys, *values = (self.values(first + part, count, size) for part in range(KEY, size))
        items = list(zip(keys, *values)) if values else keys
        has_holes = count > self.int[address + LENGTH]
        return [x for x, key in zip(items, keys) if key is not UNBOUND] if has_holes else items


def reader(key: int, arrays: steps.Builds, sorts: Sequence[tuple[int, Sort]], run: Run) -> Reader:
    if key not in run.made:
        run.made[key] = Reader([array(run) for array in arrays], dict(sorts), run)
    return run.made[key]


def resident(arena: Build, sort: int, address: Build, run: Run) -> object:
    """The object of this sort at an address."""
    found = arena(run)
    step: Any = found.sorts[sort]
    made = _AT_ADDRESS[step.func](*step.args, found, int(steps.on_host(address(run))))
    found.finish()
    return made


def contents_of(container: object) -> storage.Items:
    return storage.load(container, storage.CONTENTS)


def held(value: Build, reader: Reader, cell: int) -> object:
    """What the cell does not hold itself, because it is the same in all of this sort."""
    return value(reader.run)


def number(kind: type, reader: Reader, cell: int) -> object:
    if kind is int:
        return reader.int[cell]
    dtype = dtypes.dtype_of(kind)
    return kind(reader.ints[cell].astype(dtype) if dtype.kind in "biu" else reader.reals[cell])


def float_bits(kind: type, reader: Reader, cell: int) -> object:
    return kind(reader.floats[cell])


def word(words: Sequence[str], reader: Reader, cell: int) -> str:
    return words[reader.int[cell]]


def compound(build: Build, reader: Reader, cell: int) -> object:
    """An immutable value, which `build` makes from the cells of its block as from outputs."""
    return _compound_at(build, reader, reader.int[cell])


def _compound_at(build: Any, reader: Reader, address: int) -> object:
    """The innermost are made first, so that no depth is too great."""
    pending, sorts, tag = [(build, address)], reader.sorts, reader.tag
    while address not in reader.made:
        (build, at), count = pending[-1], len(pending)
        for cell in range(at + 1, at + reader.int[at]):
            sort: Any = tag[cell] & 1 and sorts[tag[cell]]
            if sort and sort.func is compound and reader.int[cell] not in reader.made:
                pending.append((sort.args[0], reader.int[cell]))
        if len(pending) > count or pending.pop()[1] in reader.made:
            continue
        waiting = len(reader.unfilled)
        parts = reader.values(at + 1, reader.int[at] - 1)
        while build.func is not steps.tuple_of and reader.unfilled[waiting:]:
            reader.fill(*reader.unfilled.pop(waiting))  # It may look into them.
        reader.made[at] = build(
            Run(parts, reader.run.kept, reader.run.streams, made=reader.run.made)
        )
    return reader.made[address]


def instance(
    kind: type, maxlen: int | None, names: Sequence[str], reader: Reader, cell: int
) -> object:
    return _instance_at(kind, maxlen, names, reader, reader.int[cell])


def _instance_at(kind: Any, maxlen: Any, names: Any, reader: Reader, address: int) -> object:
    if address not in reader.made:
        base: Any = steps.native_base(kind)
        made = reader.made[address] = base.__new__(kind)
        if maxlen is not None:
            collections.deque.__init__(made, (), maxlen)
        reader.unfilled.append((made, address, names))
    return reader.made[address]


def array(pool: int, shape: Sequence[int], form: Any, reader: Reader, cell: int) -> object:
    """Its elements are padded to `shape` in all but the first axis.

    form: for NumPy's array the order of its axes in memory, or None for C's, or a list of such
    that the cell after its sizes picks from; for a number its type; and for JAX's array whether
    it is weakly typed.
    """
    return _array_at(pool, shape, form, reader, reader.int[cell])


def _array_at(pool: int, shape: Any, form: Any, reader: Reader, address: int) -> object:
    if address in reader.made:
        return reader.made[address]
    offset, count, *sizes = reader.int[address + OFFSET : address + SIZES + len(shape)]
    data = reader.pools[pool][offset : offset + count]
    if len(shape) != 1:
        data = data.reshape([*sizes[:1], *shape[1:]])[(*map(slice, sizes), ...)]
    if type(form) is list:
        form = form[reader.int[address + SIZES + len(shape)]]
    if form is None:
        made = data.copy()
    elif isinstance(form, tuple):
        made = data.transpose(form).copy().transpose(np.argsort(form)).copy("K")
    else:
        made = _for_jax(data, form, reader) if isinstance(form, bool) else form(data[()])
    return reader.made.setdefault(address, made)


def jax_number(dtype: np.dtype[Any], is_weak: bool, reader: Reader, cell: int) -> object:
    return _for_jax(reader.numbers(dtype, slice(cell, cell + 1)).reshape(()), is_weak, reader)


def _for_jax(data: np.ndarray, is_weak: bool, reader: Reader) -> jax.Array:
    with jax.enable_x64(True):
        made: Any = placement.beside(data, reader.beside)
        return dtypes.cast(made, made.dtype, weak=True) if is_weak else made


_AT_ADDRESS: dict[object, Callable[..., object]] = {
    instance: _instance_at,
    array: _array_at,
    compound: _compound_at,
}
