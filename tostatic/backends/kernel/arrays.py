"""Arrays while a kernel is written: a view of memory, or a formula for each element.

Their `dims` are true sizes. An array that has fewer than its variable's type is zero beyond them.
Every index that reaches `at` lies inside the dims, and that is what keeps a kernel in bounds.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np

from tostatic.backends.kernel import threads
from tostatic.backends.kernel.code import (
    BOOL,
    INDEX,
    POINTER,
    TYPES,
    Code,
    Index,
    Value,
    covers,
    most,
    product,
    same,
)

A = TypeVar("A", bound="Array")
Dims = tuple[Index, ...]
_BYTE = np.dtype(np.uint8)
_CACHED = 4096  # With fewer elements than this, their order in memory makes no difference.


@dataclasses.dataclass(eq=False)
class Storage:
    """Memory that views look into. Two of them never overlap where one is written.

    tag: the number by which LLVM is told so. is_own: the kernel may use it as it likes.
    address: where it is, unless it is on the heap. slot: there, its place among the kernel's.
    room: on the stack, its bytes. may_change: something may be stored in it after it is filled.
    """

    tag: int
    is_own: bool
    address: Value | None = None
    slot: int | None = None
    room: int = 0
    may_change: bool = True
    is_aligned: bool = True
    itemsize: int = 1


class Step(NamedTuple):
    """How an index of a new array gives the one along an axis of the old: `start + step * i`.

    axis: the new array's axis that `i` runs along, if any.
    """

    axis: int | None
    start: Index = 0
    step: Index = 1


class Array:
    """reads: the storages that it depends on. With each, the view whose element at the same index
        is all that an element needs of it, or else None.
    pace: for each axis, roughly how far apart in memory its elements come from.
    cost: the instructions that an element takes, apart from loads.
    nonzero: a corner of it, if all the rest is known to be zero.
    """

    code: Code
    dtype: np.dtype
    dims: Dims
    reads: dict[Storage, View | None]
    pace: tuple[int, ...]
    cost: int = 0
    nonzero: Array | None = None

    def at(self, index: Sequence[Index]) -> Value:
        raise NotImplementedError

    def remapped(self, dims: Sequence[Index], steps: Sequence[Step]) -> Array:
        """The caller sees to it that every index of the new array leads to one of this."""
        is_kept = [same(tuple(x), (axis, 0, 1)) for axis, x in enumerate(steps)]
        if all(is_kept) and same(tuple(dims), self.dims):
            return self

        def element(index: Sequence[Index]) -> Value:
            return self.at(
                [x.start + (0 if x.axis is None else x.step * index[x.axis]) for x in steps]
            )

        pace = _pace(self.pace, len(dims), steps)
        return Formula(self.code, self.dtype, dims, element, scrambled([self]), self.cost, pace)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def count(self) -> Index:
        return product(self.dims)

    @property
    def bound(self) -> int:
        """The most elements that it can have."""
        return math.prod(map(most, self.dims))

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.dims)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes, outermost first, in which it is quickest to go through."""
        axes, long = range(self.ndim), [a for a, n in enumerate(self.dims) if not same(n, 1)]
        if self.bound < _CACHED or not all(self.pace[axis] for axis in long):
            return tuple(axes)
        moved = iter(sorted(long, key=lambda axis: -self.pace[axis]))
        return tuple(next(moved) if axis in long else axis for axis in axes)

    def transposed(self, axes: Sequence[int]) -> Array:
        steps = [Step(list(axes).index(axis)) for axis in range(self.ndim)]
        return self.remapped([self.dims[axis] for axis in axes], steps)

    def part(self: A, starts: Sequence[Index], dims: Sequence[Index]) -> A:
        if all(same(start, 0) for start in starts) and same(tuple(dims), self.dims):
            return self
        return cast(A, self.remapped(dims, list(map(Step, range(self.ndim), starts))))

    def open_ended(self, axes: Sequence[int]) -> Array:
        """The same array, with a zero at any index outside it along these axes."""
        code, zero = self.code, self.code.typed(0, self.dtype)

        def element(index: Sequence[Index]) -> Value:
            is_inside = code.all(code.is_below(index[axis], self.dims[axis]) for axis in axes)
            return code.either(is_inside, lambda: self.at(index), zero)

        reads, cost = scrambled([self]), self.cost + 1
        return (
            Formula(code, self.dtype, self.dims, element, reads, cost, self.pace) if axes else self
        )

    def fitted(self, dims: Sequence[Index]) -> Array:
        """The same array with these dims: cut, or extended with zeros."""
        short = [axis for axis, size in enumerate(dims) if not covers(self.dims[axis], size)]
        array = self.open_ended(short).part([0] * self.ndim, dims)
        if short and all(map(covers, dims, self.dims)):
            array.nonzero = self
        return array

    @property
    def effort(self) -> int:
        """Roughly the work of an element, in bytes moved."""
        widest = max([self.dtype.itemsize, *(storage.itemsize for storage in self.reads)])
        return widest * (1 + self.cost // 2)

    @contextlib.contextmanager
    def in_chunks(self, effort: int) -> Iterator[tuple[list[Index], list[Index], threads.Chunk]]:
        """The starts and dims of parts that make it up. If it is large, threads share them."""
        self.code.require_bounded(self.dims)
        starts, dims = list[Index]([0] * self.ndim), list(self.dims)
        axis = next((axis for axis in self.order if not same(dims[axis], 1)), None)
        length, most_work = (1, 0) if axis is None else (dims[axis], self.bound * effort / 8)
        is_shared = threads.is_worthwhile(self.code, most_work)
        work = self.code.quotient(self.count * effort, 8) if is_shared else 0
        with threads.shared(self.code, length, work, most_work) as chunk:
            if axis is not None:
                starts[axis], dims[axis] = chunk.start, chunk.length
            yield starts, dims, chunk

    @property
    def row_bound(self) -> int:
        """The most elements that it can have along its innermost axis."""
        return next((most(self.dims[a]) for a in self.order[::-1] if not same(self.dims[a], 1)), 1)

    @contextlib.contextmanager
    def in_blocks(self, length: int) -> Iterator[tuple[list[Index], list[Index]]]:
        """The starts and dims of pieces of its rows, none of which is over twice so long."""
        code, axis = self.code, [a for a in self.order if not same(self.dims[a], 1)][-1]
        whole, outer, dims = self.dims[axis], list(self.dims), list[Index]([1] * self.ndim)
        is_short = most(whole) <= 2 * length
        outer[axis] = 1 if is_short else code.quotient(whole + (length - 1), length)
        with each_index(code, outer, self.order) as starts:
            starts[axis] = starts[axis] * length
            dims[axis] = whole if is_short else code.size(whole - starts[axis], length)
            yield starts, dims

    def item(self) -> Value:
        return self.at([0] * self.ndim)


class Formula(Array):
    """An array whose elements are computed where they are used, which fuses it with its user."""

    def __init__(
        self,
        code: Code,
        dtype: np.dtype,
        dims: Sequence[Index],
        element: Callable[[Sequence[Index]], Value],
        reads: dict[Storage, View | None] | None = None,
        cost: int = 0,
        pace: Sequence[int] | None = None,
    ) -> None:
        self.code, self.dtype, self.dims, self.element = code, dtype, tuple(dims), element
        self.reads, self.cost, self.pace = reads or {}, cost, tuple(pace or [0] * len(dims))

    def at(self, index: Sequence[Index]) -> Value:
        return self.code.once((self, *index), lambda: self.element(index))


class View(Array):
    """strides: in bytes. is_dense: it starts where its storage does, with no gaps or repeats.

    parts: unless it is its storage's whole array, the ways in which it is one trip's own part.
    made_in: an order in which it is packed. After a branch, its strides would no longer show that.
    """

    def __init__(
        self,
        storage: Storage,
        address: Value,
        dtype: np.dtype,
        dims: Sequence[Index],
        strides: Sequence[Index],
        pace: Sequence[int],
        is_dense: bool = False,
    ) -> None:
        self.code, self.storage, self.address, self.dtype = address.code, storage, address, dtype
        self.dims, self.strides, self.pace = tuple(dims), tuple(strides), tuple(pace)
        self.is_dense, storage.itemsize = is_dense, dtype.itemsize
        self.parts: frozenset[Hashable] | None = None
        self.made_in: tuple[int, ...] | None = None

    @classmethod
    def dense(
        cls,
        storage: Storage,
        address: Value,
        dtype: np.dtype,
        dims: Dims,
        order: Sequence[int] = (),
    ) -> View:
        """order: its axes, outermost first."""
        order = order or range(len(dims))
        pace = packed(dtype, tuple(max(most(size), 1) for size in dims), order)
        view = cls(storage, address, dtype, dims, packed(dtype, dims, order), pace, True)  # type: ignore[arg-type]
        view.made_in = tuple(order)
        return view

    @property
    def reads(self) -> dict[Storage, View | None]:  # type: ignore[override]
        return {self.storage: self}

    def is_packed(self, order: Sequence[int] = ()) -> bool:
        """Whether its elements follow one another, by default in C order."""
        if (order := tuple(order or range(self.ndim))) == self.made_in:
            return True
        wanted = packed(self.dtype, self.dims, order)
        return all(same(n, 1) or same(a, b) for n, a, b in zip(self.dims, self.strides, wanted))

    def is_same(self, other: View | None) -> bool:
        if other is None or other.address is not self.address or other.dtype != self.dtype:
            return False
        strides = zip(self.dims, self.strides, other.strides)
        return same(self.dims, other.dims) and all(same(n, 1) or same(a, b) for n, a, b in strides)

    def address_of(self, index: Sequence[Index], flags: str = "inbounds") -> Value:
        """Always in one form, or LLVM would not see that a load and a store are of one element."""
        code, address = self.code, self.address
        for position, stride in zip(index, self.strides):
            is_plain = isinstance(stride, int) and stride > 0
            type, count = (f"[{stride} x i8]", position) if is_plain else ("i8", position * stride)
            if not same(count, 0):
                text = f"getelementptr {flags} {type}, {address}, {code.typed(count, INDEX)}"
                address = code.pure(POINTER, text)
        return address

    def note(self, is_write: bool) -> None:
        if self.code.trips:
            self.code.trips.note(self.storage.tag, self.parts, is_write)

    def _place(self, index: Sequence[Index], is_write: bool = False) -> str:
        self.note(is_write)
        return f"{self.address_of(index)}, align 1, !tbaa !{self.storage.tag}"

    def at(self, index: Sequence[Index]) -> Value:
        dtype = _BYTE if self.dtype == BOOL else self.dtype
        value = self.code.step(dtype, f"load {TYPES[dtype]}, {self._place(index)}")
        return value.differs(0) if self.dtype == BOOL else value

    def put(self, index: Sequence[Index], value: Value) -> None:
        value = self.code.resize(value, _BYTE) if self.dtype == BOOL else value
        self.code.do(f"store {value}, {self._place(index, is_write=True)}")

    def fill(self, source: Array) -> None:
        """From an array of the same dims, which no store here can change."""
        with self.in_chunks(source.effort) as (starts, dims, _chunk):
            target, source = self.part(starts, dims), source.part(starts, dims)
            for _ in self.code.versions():
                with each_index(self.code, dims, self.order) as index:
                    target.put(index, source.at(index))

    def remapped(self, dims: Sequence[Index], steps: Sequence[Step]) -> View:
        strides: list[Index] = [0] * len(dims)
        for (axis, _, step), stride in zip(steps, self.strides):
            if axis is not None:
                strides[axis] = strides[axis] + step * stride
        address = self.address_of(
            [x.start for x in steps], flags=""
        )  # An empty one may lie outside.
        pace = _pace(self.pace, len(dims), steps)
        view = View(self.storage, address, self.dtype, dims, strides, pace)
        picks = (x for x in zip(steps, self.strides) if x[0].axis is None)
        whole = str([*map(str, self.dims)])  # Another shape would have other rows.
        own = (
            (x.start.trip, by, whole)
            for x, by in picks
            if isinstance(x.start, Value) and x.start.trip
        )
        view.parts = frozenset(own) if self.parts is None else self.parts
        if self.is_dense and address is self.address:
            view.is_dense = view.is_packed() or view.is_packed(view.order)
        return view

    def element(self, position: Index) -> View:
        """Of one axis. Past its end it is a spare one, which spares each access a branch."""
        code = self.code
        spare = code.once("spare element", lambda: code.reserve("[16 x i8]"))
        inside = code.offset(self.address, position * self.strides[0])
        address = code.select(code.is_below(position, self.dims[0]), inside, spare)
        return View(self.storage, address, self.dtype, (), (), ())

    def in_shape(self, dims: Dims) -> View:
        """For one that is packed, and has at least as many elements."""
        view = View.dense(self.storage, self.address, self.dtype, dims)
        view.is_dense, view.parts = self.is_dense, self.parts
        return view


def packed(dtype: np.dtype, dims: Dims, order: Iterable[int]) -> Dims:
    strides: list[Index] = [0] * len(dims)
    reach: Index = dtype.itemsize
    for axis in reversed(list(order)):
        strides[axis], reach = reach, reach * dims[axis]
    return tuple(strides)


def _pace(old: Sequence[int], ndim: int, steps: Sequence[Step]) -> list[int]:
    pace = [0] * ndim
    for (axis, _, step), far in zip(steps, old):
        if axis is not None:
            pace[axis] += far * (abs(step) if isinstance(step, int) else 1)
    return pace


def scrambled(arrays: Iterable[Array]) -> dict[Storage, View | None]:
    """The `reads` of an array whose elements may come from anywhere in these."""
    return {storage: None for array in arrays for storage in array.reads}


def constant(value: Value, dims: Sequence[Index] = ()) -> Array:
    array = Formula(value.code, value.dtype, dims, lambda _: value)
    if dims and repr(value.constant) in ("0", "0.0", "0j", "False"):
        array.nonzero = Formula(value.code, value.dtype, [0] * len(dims), lambda _: value)
    return array


def mapped(
    function: Callable[..., Value], dtype: np.dtype, arrays: Sequence[Array], cost: int
) -> Array:
    """`function` of the elements of arrays that have the same dims."""
    reads: dict[Storage, View | None] = {}
    for storage, view in (pair for array in arrays for pair in array.reads.items()):
        is_alike = view is not None and view.is_same(reads.get(storage, view))
        reads[storage] = view if is_alike else None
    pace = max((array.pace for array in arrays), key=np.count_nonzero)
    cost += sum(array.cost for array in set(arrays))
    first = arrays[0]
    return Formula(
        first.code,
        dtype,
        first.dims,
        lambda i: function(*[x.at(i) for x in arrays]),
        reads,
        cost,
        pace,
    )


@contextlib.contextmanager
def each_index(
    code: Code, dims: Sequence[Index], order: Sequence[int] = ()
) -> Iterator[list[Index]]:
    """A nest of loops. order: the axes, outermost first."""
    code.require_bounded(dims)
    index: list[Index] = [0] * len(dims)
    with contextlib.ExitStack() as loops:
        for axis in order or range(len(dims)):
            index[axis] = loops.enter_context(code.loop(dims[axis]))
        yield index
