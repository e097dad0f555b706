"""Assigns memory to the arrays of a kernel, as it is written.

Arrays are values, so a storage may change only when no array that is still needed depends on it.
A small one lies on the stack. A large one is a slot that holds a NumPy array, which grows when it
must, is used again once it is free, and can be handed to the caller as it is.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from tostatic.backends.kernel.arrays import Array, Dims, Storage, View
from tostatic.backends.kernel.code import (
    BOOL,
    INDEX,
    POINTER,
    RECORDS,
    Code,
    Index,
    Unsupported,
    Value,
    most,
    product,
)
from tostatic.backends.kernel.links import Links
from tostatic.ir.program import Atom

_SMALL, _STACK = 2048, 2**17  # In bytes: the most for one array on the stack, and for all.
_WORTH_FREEING = 2**18
_FRESH_PAGES = 2**22  # So many bytes come straight from the system, which clears them when used.
SLOT = 24  # The address of the data, the object, and one more than its bytes.
_FIELDS = (0, POINTER), (8, POINTER), (16, INDEX)


class Memory:
    """arrays: those that are still needed, by their variables.

    pinned: storages that something outside the present block needs as they are.
    in_use: those of the present op. loops: how many are around it.
    on_exhaustion: writes the way out for when there is no memory left.
    """

    def __init__(self, links: Links, on_exhaustion: Callable[[], None]) -> None:
        self.code: Code = links.code
        self.links, self.on_exhaustion = links, on_exhaustion
        self.arrays: dict[Atom, Array] = {}
        self.pinned: set[Storage] = set()
        self.in_use: set[Storage] = set()
        self.loops = self.stack_bytes = 0
        self.slots: list[Storage] = []
        self._kinds: dict[Hashable, list[Storage]] = {}
        self._large: dict[Storage, None] = {}
        self._families: dict[int, set[int]] = {RECORDS: {RECORDS}}

    # Storages

    def storage(self, is_own: bool, address: Value | None = None) -> Storage:
        tag = self.next_tag()
        self._families[tag] = {tag}
        return Storage(tag, is_own, address)

    def next_tag(self) -> int:
        return len(self._families)

    def families(self) -> dict[int, int]:
        """For each tag, one that it shares with all whose memory it may come to hold."""
        return {tag: min(family) for tag, family in self._families.items()}

    def slot_of(self, storage: Storage) -> Value:
        assert storage.slot is not None
        return self.code.offset(self.code.slots, SLOT * storage.slot)

    def needed(self) -> set[Storage]:
        return self.pinned.union(*(array.reads for array in self.arrays.values()))

    def free_slot(self, kind: Hashable, most_bytes: int) -> Storage:
        """kind: arrays of one kind take turns in a slot."""
        busy, alike = self.needed() | self.in_use, self._kinds.setdefault(kind, [])
        if (storage := next((x for x in alike if x not in busy), None)) is None:
            self.trim()
            storage = self.storage(True)
            storage.slot = len(self.slots)
            self.slots.append(storage)
            alike.append(storage)
        if most_bytes >= _WORTH_FREEING:
            self._large[storage] = None
        self.in_use.add(storage)
        return storage

    def trim(self) -> None:
        """Give back the large slots that are free, unless a loop is about to need them again."""
        busy = self.needed() | self.in_use
        for storage in [] if self.loops else [x for x in self._large if x not in busy]:
            self.links.support("free", None, self.slot_of(storage))
            del self._large[storage]

    def fits_on_stack(self, size: int) -> bool:
        return size <= _SMALL and self.stack_bytes + size <= _STACK

    def room_for(self, dtype: np.dtype, dims: Dims) -> Storage:
        size = math.prod(map(most, dims)) * dtype.itemsize
        if size >= 2**62:
            raise Unsupported("an array with no useful bound on its size")
        if not self.fits_on_stack(size):
            return self.free_slot((dtype, *(n if isinstance(n, int) else None for n in dims)), size)
        storage = self.storage(True, self.code.reserve(f"[{max(size, 1)} x i8]"))
        storage.room, self.stack_bytes = size, self.stack_bytes + size
        return storage

    def view(
        self, storage: Storage, dtype: np.dtype, dims: Dims, order: Sequence[int] = ()
    ) -> View:
        """What it holds now."""
        address = (
            storage.address if storage.slot is None else self.code.field(self.slot_of(storage), 0)
        )
        assert address is not None
        return View.dense(storage, address, dtype, dims, order)

    def reserve(
        self,
        storage: Storage,
        dtype: np.dtype,
        dims: Dims,
        order: Sequence[int] = (),
        is_cleared: bool = False,
    ) -> View:
        """Have it hold an array of these dims. Unless it is cleared, that may hold anything."""
        code, size = self.code, product(dims) * dtype.itemsize
        code.require_bounded(dims)
        if storage.slot is not None:
            slot, shape = self.slot_of(storage), [dims[axis] for axis in order or range(len(dims))]
            with code.when(is_cleared or code.field(slot, 16, INDEX) <= size, is_seldom=True):
                described = self.links.object(dtype), len(dims), code.listed(shape)
                has_grown = self.links.support(
                    "grow", BOOL, slot, *described, size, int(is_cleared)
                )
                with code.when(~has_grown, is_seldom=True):
                    self.on_exhaustion()
        return self.view(storage, dtype, dims, order)

    def extend(self, view: View, dims: Dims) -> None:
        """Give more rows, of zeros, to an array in C order that has a slot to itself."""
        code, itemsize = self.code, view.dtype.itemsize
        described = self.links.object(view.dtype), len(dims), code.listed(dims)
        sizes = product(dims) * itemsize, view.count * itemsize
        has_grown = self.links.support(
            "extend", BOOL, self.slot_of(view.storage), *described, *sizes
        )
        with code.when(~has_grown, is_seldom=True):
            self.on_exhaustion()

    def new(self, dtype: np.dtype, dims: Sequence[Index], order: Sequence[int] = ()) -> View:
        return self.reserve(self.room_for(dtype, tuple(dims)), dtype, tuple(dims), order)

    def exchange(self, moves: dict[Storage, Storage]) -> None:
        """Each key takes the memory of its value, and the values that are left take the rest."""
        if moves and self.code.trips:
            self.code.trips.needs_one_thread = True
        spare = [x for x in moves if x not in moves.values()]
        moves = moves | dict(zip([x for x in moves.values() if x not in moves], spare))
        held = {
            target: [self.code.field(self.slot_of(source), *field) for field in _FIELDS]
            for target, source in moves.items()
        }
        for target, source in moves.items():
            for (offset, _), value in zip(_FIELDS, held[target]):
                self.code.set_field(self.slot_of(target), offset, value)
            family = self._families[target.tag] | self._families[source.tag]
            self._families.update(dict.fromkeys(family, family))

    # Arrays

    def copy(self, array: Array, order: Sequence[int] | None = None) -> View:
        """order: by default, the one in which it is quickest to read."""
        storage = self.room_for(array.dtype, array.dims)
        return self.write(storage, array, array.order if order is None else order)

    def write(self, storage: Storage, array: Array, order: Sequence[int] = ()) -> View:
        """Have a storage hold it. Many zeros cost nothing until they are used, as in NumPy."""
        is_large = array.is_fixed and array.bound * array.dtype.itemsize >= _FRESH_PAGES
        corner = array.nonzero if is_large and storage.slot is not None else None
        view = self.reserve(storage, array.dtype, array.dims, order, is_cleared=bool(corner))
        view.part([0] * view.ndim, (corner or array).dims).fill(corner or array)
        return view

    def computed(self, array: Array) -> View:
        """In memory. It overwrites what it is computed from, if nothing else needs that."""
        if isinstance(array, View):
            return array
        needed = self.needed() | self.in_use
        for storage, view in array.reads.items():
            is_spare = storage.slot is not None and storage not in needed
            if is_spare and view and view.is_dense and view.dtype == array.dtype:
                view.fill(array)
                return view
        self.in_use.update(array.reads)
        return self.copy(array)

    def packed(self, array: Array, order: Sequence[int] = ()) -> View:
        """In aligned memory with no gaps, by default in C order."""
        if isinstance(array, View) and array.is_packed(order) and array.storage.is_aligned:
            return array
        return self.copy(array, order)

    def cheap(self, array: Array) -> Array:
        """For one whose elements are each read many times."""
        return self.copy(array) if array.cost > 1 and array.reads or array.cost > 4 else array

    def is_spare(self, array: Array) -> bool:
        """Whether it is in memory of the kernel's own, which no other block needs."""
        is_own = isinstance(array, View) and array.is_dense and array.storage.is_own
        return is_own and self.pinned.isdisjoint(array.reads)

    def detach(self, storage: Storage, among: Iterable[Atom] | None = None) -> None:
        """Copy the arrays that depend on it, so that it can change."""
        copies: dict[Array, View] = {}
        for var in list(self.arrays if among is None else among):
            if (array := self.arrays.get(var)) and storage in array.reads:
                copies[array] = self.arrays[var] = copies.get(array) or self.copy(array)

    def readers(self, storage: Storage) -> set[Array]:
        return {array for array in self.arrays.values() if storage in array.reads}

    def claim(self, array: View, among: Sequence[Atom]) -> bool:
        """Detach these from its storage, if it is spare and that is less work than to copy it."""
        readers = {x for var in among if array.storage in (x := self.arrays[var]).reads}
        if is_cheaper := self.is_spare(array) and sum(x.bound for x in readers) < max(
            array.bound, 1
        ):
            self.detach(array.storage, among)
        return is_cheaper

    def writable(self, array: Array, is_c_ordered: bool = False) -> View:
        """The same elements, in memory that the present op may change."""
        is_fit = isinstance(array, View) and (array.is_packed() or not is_c_ordered)
        if isinstance(array, View) and is_fit and self.claim(array, list(self.arrays)):
            return array
        return self.copy(array, () if is_c_ordered else None)

    def forget(self, variables: Iterable[Atom]) -> None:
        for var in variables:
            del self.arrays[var]

    def apart(self, array: Array, target: View, is_elementwise: bool = False) -> Array:
        """The same elements, which stores to `target` leave as they are.

        is_elementwise: each is read just before the one at the same index is stored.
        """
        if target.storage not in array.reads:
            return array
        return (
            array
            if is_elementwise and target.is_same(array.reads[target.storage])
            else self.copy(array)
        )

    def move(
        self, arrays: Sequence[Array | None], targets: Sequence[tuple[Storage, np.dtype, Dims]]
    ) -> None:
        """Leave each array in its storage, in C order, as if all at once. None stands for any."""
        self.in_use.update(x for array in arrays if array for x in array.reads)
        self.in_use.update(storage for storage, _, _ in targets)
        pending = {
            storage: array
            for array, (storage, _, _) in zip(arrays, targets)
            if array and not (_is_whole(array) and storage in array.reads)
        }
        swaps: dict[Storage, Storage] = {}
        staying = {storage for storage, _, _ in targets} - pending.keys()
        for storage, array in list(pending.items()):
            others = (x for key, x in pending.items() if key is not storage)
            is_alone = array.is_fixed and not any(storage in x.reads for x in others)
            view = array.reads.get(storage)
            is_in_place = is_alone and view and _is_whole(view) and view.dtype == array.dtype
            own = {storage} if is_in_place else set()
            if not self._can_swap(array, storage, staying | set(swaps.values())):
                if pending.keys() & array.reads.keys() <= own:
                    continue
                pending[storage] = array = self.copy(array, ())
            if self._can_swap(array, storage, set()):
                swaps[storage] = next(iter(array.reads))
        self.exchange(swaps)
        for storage, array in pending.items():
            if storage not in swaps:
                view = array.reads.get(storage)  # Making room there may free what it holds.
                view.fill(array) if view else self.write(storage, array)
        # These come last, since another array may have been in the storage.
        for target in (target for target, given in zip(targets, arrays) if given is None):
            self.undefined(*target)

    def undefined(self, storage: Storage, dtype: np.dtype, dims: Dims) -> View:
        """An array that nobody reads. LLVM must not see that, or it may drop a test of an index."""
        view = self.reserve(storage, dtype, dims)
        if storage.slot is None:
            view.note(is_write=True)
            self.code.do(f"store [{max(storage.room, 1)} x i8] zeroinitializer, {view.address}")
        return view

    def _can_swap(self, array: Array, target: Storage, taken: set[Storage]) -> bool:
        if not isinstance(array, View) or not (_is_whole(array) and self.is_spare(array)):
            return False
        is_free = array.storage not in taken and not self.readers(array.storage)
        return is_free and None not in (target.slot, array.storage.slot)

    @contextlib.contextmanager
    def inside(self, used: Iterable[Atom], kept: Iterable[Atom]) -> Iterator[None]:
        """Around a block that reads the arrays in `used`, and must leave those in `kept` alone."""
        before = arrays, pinned, _ = self.arrays, self.pinned, self.in_use
        self.pinned = pinned.union(*(arrays[var].reads for var in kept))
        self.arrays, self.in_use = {var: arrays[var] for var in used}, set()
        yield
        self.arrays, self.pinned, self.in_use = before


def _is_whole(array: Array) -> bool:
    return isinstance(array, View) and array.is_dense and array.is_packed()
