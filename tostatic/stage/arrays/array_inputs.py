"""Real NumPy arrays on their way in: from outside, or from a library."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base.numpy_internals import USUAL_FLAGS
from tostatic.ir.program import Layout, Type, Var
from tostatic.numpy.casts import DTYPES
from tostatic.runtime.guards import Aspect, Source, Step
from tostatic.sizes.padded import Size, is_fixed, sized
from tostatic.stage.arrays import memory, ndarrays, overlays, sharing
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import guesses, heap, outside
from tostatic.stage.core.attempts import PerAttempt, caller, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.lessons import Bet, Guess, Restage
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Kind, adapts
from tostatic.stage.core.records import VALUE, Poison
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Traced
from tostatic.stage.numbers import indices, open_sizes
from tostatic.stage.numbers.scalars import Scalar, data_of
from tostatic.stage.objects.plain_objects import PlainObject


class _ArraysIn(PerAttempt):
    """shared: by their ids, the arrays whose views come in as views.

    symbols: the source that first gives each symbolic size. open: the sizes of each padded input.
    rooms: the input for each. in_rooms: the shape of each placeholder that has one, by its input.
    """

    def __init__(self) -> None:
        self.shared: dict[int, np.ndarray] = {}
        self.symbols: dict[Hashable, Source] = {}
        self.rooms: dict[Room, Traced] = {}
        self.in_rooms: dict[Var, Sequence[int | Room]] = {}
        self.open: dict[Var | None, Sequence[Size]] = {}


arrays_in = _ArraysIn()


@adapts(np.ndarray)
class RealArray(PlainObject[np.ndarray]):
    def is_singular(self) -> bool:
        return False

    def guarded(self, found: Found) -> object:
        value, source, path = found
        found.require_same("dtype", is_aspect=True)
        if entrance := overlays.entrance_for(value):
            return entrance.bring(found)
        if type(value) is not np.ndarray and not isinstance(value, np.memmap):
            what = f"`{path}`, which is a {type(value).__name__} and no plain NumPy array"
            return Poison(what, "Pass `np.asarray` of it, if its subclass makes no difference.")
        if value.dtype not in DTYPES:
            what = f"`{path}`, an array of dtype {value.dtype}, which XLA does not have"
            return Poison(what, "Use bools or numbers, in the machine's own byte order.")
        is_shared = id(value) in arrays_in.shared or id(value.base) in arrays_in.shared
        sizes = sizes_of(found, 0 if is_shared else _free_axes(value))
        if sizes is None:
            found.require_same("shape", is_aspect=True)
        _require_flags(found, value.flags.num & USUAL_FLAGS)
        if not value.flags.c_contiguous:
            found.require_same("strides", is_aspect=True)
        if id(value.base) in arrays_in.shared and (cut := sharing.cut_of(value)):
            return _view(found, *cut)
        tracer = new_input(found, sizes or value.shape)
        array = ndarrays.new_array(sized(tracer, sizes or ()), writeable=value.flags.writeable)
        if not value.flags.c_contiguous:
            steps, rests = np.divmod(value.strides, value.itemsize)
            array.buffer.strides = None if rests.any() else tuple(steps.tolist())
            array.buffer.overlaps = memory.may_overlap(value)
        return with_origin(array, found, tracer)

    def from_library(self, bridge: Bridge) -> object:
        if entrance := overlays.entrance_for(value := self.value):
            return entrance.absorb(value)
        if type(value) is not np.ndarray or value.dtype not in DTYPES:
            frozen = value.copy()
            frozen.flags.writeable = False
            return frozen
        array = ndarrays.new_array(value.copy("K"), writeable=value.flags.writeable)
        array.buffer.overlaps = memory.may_overlap(value)
        bridge.seen.new_arrays.append((bridge.stands_for(value, array), array))
        return array


def _free_axes(array: np.ndarray) -> int:
    """How many of its first axes could have other sizes, with no change to its layout."""
    if array.flags.c_contiguous:
        return array.ndim
    inner = sum(abs(step) * (n - 1) for step, n in zip(array.strides[1:], array.shape[1:]))
    return int(abs(array.strides[0]) >= inner + array.itemsize)


def sizes_of(
    found: Found, free_axes: int, first: tuple[Source, Aspect] | None = None
) -> list[Size] | None:
    """Those of an outside array, with their guards, if any is open.

    first: what must hold before those guards can be tried.
    """
    array, source, path = found
    if not (free_axes and array.size) or caller.open_axes is None:
        return None
    shape, what = source.attribute("shape"), Aspect("shape", path)
    declared, start = caller.open_axes.declared.get(id(array), ()), len(guards.entries)
    if first:
        guards.holds(*first)
    guards.equal(source.attribute("ndim"), array.ndim, what)
    sizes: list[Size] = list(array.shape)
    for axis, size in enumerate(array.shape[:free_axes]):
        name = f"axis {axis} of {path}"
        data = open_sizes.enter(name, size, shape.item(axis), what, axis in declared)
        sizes[axis] = size if data is None else data
    if all(map(is_fixed, sizes)):
        while len(guards.entries) > start:  # One guard on the whole shape is quicker.
            guards.entries.popitem()
        return None
    for axis in filter(lambda axis: is_fixed(sizes[axis]), range(array.ndim)):
        guards.equal(shape.item(axis), sizes[axis], what)
    return sizes


def new_input(found: Found, sizes: Sequence[Size]) -> Traced:
    """The input for an outside array, with a capacity for each size that is open."""
    shape = tuple(n if isinstance(n, int) else indices.bounds(Scalar(n, int))[1] for n in sizes)
    tracer = outside.new_input(Type(shape, found.value.dtype), found.source, found.path)
    if not all(map(is_fixed, sizes)):
        arrays_in.open[tracer.ssa] = sizes
    return tracer


class Room(NamedTuple):
    """A named size that is an input, up to the capacity to which its arrays are padded."""

    name: str
    least: int
    capacity: int


@dataclasses.dataclass(frozen=True, eq=False)
class Placeholder(Kind):
    """Stands for any array of this type, for `save`. A size may be a symbol, or a `Room`."""

    shape: tuple[Any, ...]
    dtype: np.dtype
    library: str

    def entered(self, found: Found) -> object:
        (_, source, path), is_numpy = found, self.library == "numpy"
        if id(self) in outside.objects.staged:
            first = outside.objects.found[id(self)].source
            guards.identical(source, first, Aspect("identity", path))
            return outside.objects.staged[id(self)]
        if is_numpy:
            guards.identical(source.through(type), np.ndarray, Aspect("type", path))
        else:
            guards.holds(source.through(isinstance, jax.Array), Aspect("type", path))
        guards.equal(source.attribute("ndim"), len(self.shape), path)
        guards.equal(source.attribute("dtype"), self.dtype, path)
        shape, what = source.attribute("shape"), Aspect("shape", path)
        sizes = [_sized(shape.item(axis), size, what) for axis, size in enumerate(self.shape)]
        capacity = tuple(n.capacity if isinstance(n, Room) else n for n in self.shape)
        tracer = outside.new_input(Type(capacity, self.dtype), source, path)
        data: Any = tracer
        if any(isinstance(n, Room) for n in self.shape):
            data, arrays_in.in_rooms[tracer.ssa] = sized(tracer, sizes), self.shape
            arrays_in.open[tracer.ssa] = sizes
        found = Found(np.empty(0) if is_numpy else None, source, path)
        if is_numpy:
            _require_flags(found, USUAL_FLAGS)
        else:
            outside.note_jax()
            outside.inputs.jax_arrays[id(tracer)] = found
            if not (caller.jax_as_numpy and self.dtype in DTYPES):
                return ndarrays.ragged(data)
        array = with_origin(ndarrays.new_array(data), found, tracer)
        outside.objects.found[id(self)], outside.objects.staged[id(self)] = found, array
        return array


def _sized(source: Source, size: Any, what: Aspect) -> Size:
    """What stands for one of a placeholder's sizes, with its guards."""
    if isinstance(size, int):
        guards.equal(source, size, what)
        return size
    outside.require_tracing(False)
    guards.equal(source, arrays_in.symbols.setdefault(size, source), what)
    if not isinstance(size, Room):
        guards.holds(source, what)
        outside.inputs.has_symbols = True
        return size
    return input_for(size, source)


def input_for(room: Room, source: Source) -> Traced:
    if room not in arrays_in.rooms:
        arrays_in.rooms[room] = open_sizes.room(*room, source)
    return arrays_in.rooms[room]


def _require_flags(found: Found, flags: int) -> None:
    source = found.source.attribute("flags").attribute("num").masked(USUAL_FLAGS)
    guards.equal(source, flags, Aspect("flags", found.path))


def _view(found: Found, cut: sharing.Cut, starts: tuple[int, ...]) -> object:
    """An array that comes in as a window onto its base."""
    if isinstance(base := outside.bring(*found.attribute("base")), Poison):
        return base
    later, what = found.source.through(sharing.cut_of), Aspect("layout", found.path)
    guards.holds(later, what)
    guards.equal(later.item(0), cut, what)
    outside.inputs.reading = 0, None
    starts = outside.bring(starts, later.item(1), f"the position of {found.path}")
    view = sharing.view_of(base, cut, starts, found.value.flags.writeable)
    outside.objects.views[id(view)] = found
    return view


def with_origin(array: NDArray, found: Found, tracer: Traced) -> NDArray:
    """Have a new array stand for an outside one, whose input is `tracer`."""
    array.buffer.origin, array.buffer.input = found, tracer.ssa
    if guesses.is_dropped(Guess(Bet.LAYOUT)):  # `save` tries for any memory order.
        array.buffer.strides = None
    notes.names[id(array.buffer)] = tracer.ssa.name or ""
    outside.inputs.buffers.append((array.buffer, tracer))
    heap.predate(array.buffer)
    return array


def layouts() -> dict[Var, Layout]:
    """How the outside arrays lie in memory, which the guards keep so."""

    def of(lengths: Sequence[object], array: np.ndarray) -> Layout:
        sizes = tuple(getattr(data_of(n), "ssa", None) for n in lengths)
        return Layout(
            None if array.flags.c_contiguous else array.strides, array.flags.aligned, sizes
        )

    found = ((x, first, ndarrays.outside_array(x)) for x, first in outside.inputs.buffers)
    return {first.ssa: of(buffer.sizes, origin.value) for buffer, first, origin in found if origin}


def require_apart() -> None:
    """No array that the program writes to may overlap another of its inputs."""
    found, targets = list[Found](), []
    for buffer, first in outside.inputs.buffers:
        if origin := ndarrays.outside_array(buffer):
            if buffer.value is not first:
                line = outside.writes.lines.get((id(buffer), VALUE))
                targets.append(sharing.Written(len(found), origin.path, line))
            found.append(origin)
    if not targets or len(found) < 2:
        return
    if bases := sharing.bases_to_share(targets, [x.value for x in found]):
        arrays_in.shared.update(bases)
        raise Restage
    arrays = Source(Step.LIST, tuple(x.source for x in found))
    guards.fails(
        guards.answer(sharing.bases_to_share, targets, arrays), Aspect("which arrays overlap")
    )
