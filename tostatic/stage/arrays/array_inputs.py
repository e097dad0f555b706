"""Real NumPy arrays on their way in: from outside, or from a library."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

import jax
import numpy as np

from tostatic.base import limits
from tostatic.base.numpy_internals import USUAL_FLAGS
from tostatic.ir.ops import INT
from tostatic.ir.program import Layout, Type, Var
from tostatic.numpy.casts import DTYPES
from tostatic.runtime.guards import Aspect, Source, Step, Test
from tostatic.sizes.padded import Size, sized
from tostatic.stage.arrays import memory, ndarrays, sharing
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
from tostatic.stage.numbers.scalars import data_of
from tostatic.stage.objects import plain_objects
from tostatic.stage.objects.plain_objects import PlainObject


class _ArraysIn(PerAttempt):
    """shared: by their ids, the arrays whose views come in as views.

    sizes: the source that first gives each open size. lengths: by its name, the input for one.
    """

    def __init__(self) -> None:
        self.shared: dict[int, np.ndarray] = {}
        self.sizes: dict[Hashable, Source] = {}
        self.lengths: dict[str, Traced] = {}


arrays_in = _ArraysIn()


@adapts(np.ndarray)
class RealArray(PlainObject[np.ndarray]):
    def is_singular(self) -> bool:
        return False

    def guarded(self, found: Found) -> object:
        value, source, path = found
        found.require_same("dtype", is_aspect=True)
        if type(value) is not np.ndarray and not isinstance(value, np.memmap):
            what = f"`{path}`, which is a {type(value).__name__} and no plain NumPy array"
            return Poison(what, "Pass `np.asarray` of it, if its subclass makes no difference.")
        if value.dtype not in DTYPES:
            what = f"`{path}`, an array of dtype {value.dtype}, which XLA does not have"
            return Poison(what, "Use bools or numbers, in the machine's own byte order.")
        found.require_same("shape", is_aspect=True)
        _require_flags(found, value.flags.num & USUAL_FLAGS)
        if not value.flags.c_contiguous:
            found.require_same("strides", is_aspect=True)
        if id(value.base) in arrays_in.shared and (cut := sharing.cut_of(value)):
            return _view(found, *cut)
        tracer = outside.new_input(Type(value.shape, value.dtype), source, path)
        array = ndarrays.new_array(tracer, writeable=value.flags.writeable)
        if not value.flags.c_contiguous:
            steps, rests = np.divmod(value.strides, value.itemsize)
            array.buffer.strides = None if rests.any() else tuple(steps.tolist())
            array.buffer.overlaps = memory.may_overlap(value)
        return with_origin(array, found, tracer)

    def from_library(self, bridge: Bridge) -> object:
        if type(value := self.value) is not np.ndarray or value.dtype not in DTYPES:
            frozen = value.copy()
            frozen.flags.writeable = False
            return frozen
        array = ndarrays.new_array(value.copy("K"), writeable=value.flags.writeable)
        array.buffer.overlaps = memory.may_overlap(value)
        bridge.seen.new_arrays.append((bridge.stands_for(value, array), array))
        return array


@adapts(np.void)
class StructuredItem(PlainObject[np.void]):
    def read_in(self, found: Found) -> Poison:
        plain_objects.require_type(found)
        return Poison(f"`{found.path}`, a record of a structured array", "Pass its fields.")


@dataclasses.dataclass(frozen=True, eq=False)
class Placeholder(Kind):
    """Stands for any array of this type.

    An open size is one of JAX's symbolic dimensions; or for a kernel a name, and then an input.
    """

    shape: tuple[int | str, ...]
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
        sizes = [_size(shape.item(axis), size, what) for axis, size in enumerate(self.shape)]
        capacity = tuple(limits.OPEN if isinstance(n, str) else n for n in self.shape)
        tracer = outside.new_input(Type(capacity, self.dtype), source, path)
        found = Found(np.empty(0) if is_numpy else None, source, path)
        if is_numpy:
            _require_flags(found, USUAL_FLAGS)
        else:
            outside.note_jax()
            outside.inputs.jax_arrays[id(tracer)] = found
            if not (caller.jax_as_numpy and self.dtype in DTYPES):
                return tracer
        array = with_origin(ndarrays.new_array(sized(tracer, sizes)), found, tracer)
        outside.objects.found[id(self)], outside.objects.staged[id(self)] = found, array
        return array


def _size(source: Source, size: int | str, what: Aspect) -> Size:
    if isinstance(size, int):
        guards.equal(source, size, what)
        return size
    outside.require_tracing(False)
    guards.equal(source, arrays_in.sizes.setdefault(size, source), what)
    guards.holds(source, what)
    if not isinstance(size, str):
        outside.inputs.has_symbols = True
        return size
    if size not in arrays_in.lengths:
        outside.inputs.has_open_sizes = True
        guards.require(Test.AT_MOST, source, limits.OPEN, what)
        arrays_in.lengths[size] = outside.new_input(INT, source, size)
        arrays_in.lengths[size].bounds = 1, limits.OPEN
    return arrays_in.lengths[size]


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
