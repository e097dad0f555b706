"""Primitives that rearrange elements. Most give a view, and cost nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tostatic.backends.kernel import scalars
from tostatic.backends.kernel.arrays import (
    Array,
    Dims,
    Formula,
    Step,
    View,
    constant,
    each_index,
    scrambled,
)
from tostatic.backends.kernel.calls import Call, Rule, index
from tostatic.backends.kernel.code import INDEX, Index, Value, covers, most, product, same
from tostatic.backends.kernel.memory import Memory

_LONG = 1024  # With room for so many elements, a loop is worth a second version that is vectorised.


def strided(array: Array, dims: Sequence[Index], steps: Sequence[Step]) -> Array:
    """As `remapped`, with zeros for any index that is not known to lie inside."""

    def is_inside(size: Index, axis: int | None, start: Index, step: Index) -> bool:
        length = 1 if axis is None else dims[axis]
        if axis is None and isinstance(size, Value):
            return array.code.is_below(start, size) is True
        if same(start, 0) and same(step, 1):
            return covers(size, length)
        if not (isinstance(size, int) and isinstance(start, int) and isinstance(step, int)):
            return False
        return 0 <= start < size and 0 <= start + step * (most(length) - 1) < size

    unsure = [a for a, x in enumerate(steps) if not is_inside(array.dims[a], *x)]
    return array.open_ended(unsure).remapped(dims, steps)


def _broadcast_in_dim(call: Call) -> Array:
    (array,), axes = call.operands, call.params["broadcast_dimensions"]
    if not array.ndim:
        return constant(array.item(), call.dims)
    steps = [Step(None if same(n, 1) else axis) for n, axis in zip(array.dims, axes)]
    kept = {step.axis for step in steps}
    if any(axis not in kept and not same(n, 1) for axis, n in enumerate(call.dims)):
        # A copy of a small part lets the array that it is from be updated where it lies.
        is_part = isinstance(array, View) and array.storage.may_change and not array.is_dense
        array = call.memory.copy(array) if is_part else call.memory.cheap(array)
    return strided(array, call.dims, steps)


def as_view_in(array: Array, dims: Dims) -> Array | None:
    """The array in another shape, if that takes no copy."""
    old, new = ([a for a, n in enumerate(x) if not same(n, 1)] for x in (array.dims, dims))
    if same(tuple(array.dims[a] for a in old), tuple(dims[a] for a in new)):
        places = dict(zip(old, new))
        return array.remapped(dims, [Step(places.get(axis)) for axis in range(array.ndim)])
    if not isinstance(array, View) or not same(array.count, product(dims)):
        return None
    if array.is_packed():
        return array.in_shape(dims)
    if not all(isinstance(x, int) for x in (*array.strides, *array.dims, *dims)):
        return None
    model: Any = as_strided(np.zeros(1, array.dtype), array.dims, array.strides)  # type: ignore[arg-type]
    try:
        strides = model.reshape(dims, copy=False).strides
    except ValueError:
        return None
    view = View(array.storage, array.address, array.dtype, dims, strides, list(map(abs, strides)))
    view.parts = array.parts or frozenset()
    return view


def reshaped(memory: Memory, array: Array, dims: Dims) -> Array:
    if found := as_view_in(array, dims):
        return found
    view = memory.packed(array)
    if found := as_view_in(view, dims):
        return found
    flat = view.in_shape((view.count,)).open_ended([0])

    def element(at: Sequence[Index]) -> Value:
        position: Index = 0
        for i, size in zip(at, dims):
            position = position * size + i
        return flat.at([position])

    return Formula(array.code, array.dtype, dims, element, scrambled([view]), 2)


def _reshape(call: Call) -> Array:
    array, axes = call.operands[0], call.params.get("dimensions")
    is_moved = call.name == "reshape" and axes is not None
    return reshaped(call.memory, array.transposed(axes) if is_moved else array, call.dims)


def _rev(call: Call) -> Array:
    (array,), axes = call.operands, call.params["dimensions"]
    steps = [Step(a, n - 1, -1) if a in axes else Step(a) for a, n in enumerate(array.dims)]
    return array.remapped(array.dims, steps)


def _slice(call: Call) -> Array:
    (array,), starts = call.operands, map(index, call.params["start_indices"])
    steps = map(index, call.params["strides"] or [1] * array.ndim)
    return strided(array, call.dims, list(map(Step, range(array.ndim), starts, steps)))


def _split(call: Call) -> list[Array]:
    (array,), along, pieces = call.operands, call.params["axis"], []
    start: Index = 0
    for dims in call.shapes:
        steps = [Step(axis, start if axis == along else 0) for axis in range(array.ndim)]
        pieces.append(strided(array, dims, steps))
        start = start + dims[along]
    return pieces


def _unstack(call: Call) -> list[Array]:
    (array,), along = call.operands, call.params["axis"]

    def piece(position: int, dims: Dims) -> Array:
        steps = [Step(a - (a > along)) for a in range(array.ndim)]
        steps[along] = Step(None, position)
        return strided(array, dims, steps)

    return list(map(piece, range(len(call.shapes)), call.shapes))


def clamped(array: Array, starts: Sequence[Any], sizes: Sequence[Index]) -> list[Index]:
    """Where XLA takes a box to start: as near as it can while it lies inside."""
    code = array.code

    def inside(start: Index, total: Index, size: Index) -> Index:
        if same(size, 1) and isinstance(total, Value) and code.is_below(start, total) is True:
            return start
        return code.clamp(start, code.maximum(total - size, 0))

    found = list(map(inside, map(index, starts), array.dims, sizes))
    for position, (start, new) in enumerate(zip(map(index, starts), found)):
        if isinstance(start, Value) and isinstance(new, Value) and start.trip:
            found[position] = new = new.alias()  # A box that is used is never moved.
            new.trip = start.trip
    return found


def _box(call: Call) -> Array:
    """`get`, or `dynamic_slice`."""
    (array, *starts), dropped = call.operands, call.params.get("drop", ())
    sizes = call.params["sizes"] if call.name == "get" else call.dims
    kept = [axis for axis in range(array.ndim) if axis not in dropped]
    steps = [
        Step(kept.index(axis) if axis in kept else None, start)
        for axis, start in enumerate(clamped(array, starts, sizes))
    ]
    unsure = [axis for axis, size in enumerate(sizes) if not covers(array.dims[axis], size)]
    dims, corner = list(call.dims), array.nonzero if call.name == "get" else None
    for position, axis in enumerate(kept if corner else ()):
        if corner and same(sizes[axis], array.dims[axis]):  # A row is as short as its array.
            dims[position] = corner.dims[axis]
    return array.open_ended(unsure).remapped(dims, steps)


def _joined(call: Call, pieces: Sequence[Array], along: int) -> Array:
    """At once, because a formula with a branch for each piece would not be vectorised."""
    dims = list(call.dims)
    pieces = [x for x in pieces if not same(x.dims[along], 0)] or pieces[:1]
    if len(pieces) == 1:
        dims[along] = pieces[0].dims[along]
        return pieces[0].fitted(dims)
    total: Index = sum(piece.dims[along] for piece in pieces)
    dims[along] = call.code.size(total, sum(most(piece.dims[along]) for piece in pieces))
    whole = call.memory.new(call.dtype, dims)
    starts: list[Index] = [0] * len(dims)
    for piece in pieces:
        dims[along] = piece.dims[along]
        whole.part(starts, dims).fill(piece.fitted(dims))
        starts[along] = starts[along] + dims[along]
    return whole


def _stack(call: Call) -> Array:
    along = call.params["axis"]
    pieces = [
        x.remapped(
            [*x.dims[:along], 1, *x.dims[along:]], [Step(a + (a >= along)) for a in range(x.ndim)]
        )
        for x in call.operands
    ]
    return _joined(call, pieces, along)


def _pad(call: Call) -> Array:
    (array, fill), code = call.operands, call.code
    config = [tuple(map(index, widths)) for widths in call.params["padding_config"]]
    if all(same(widths, (0, 0, 0)) for widths in config):
        return array
    whole = call.memory.copy(constant(fill.item(), call.dims))
    steps = [Step(axis, low, gap + 1) for axis, (low, _, gap) in enumerate(config)]
    is_fixed = (
        array.is_fixed
        and whole.is_fixed
        and not any(isinstance(x, Value) for y in config for x in y)
    )
    if is_fixed and all(low >= 0 and high >= 0 for low, high, _ in config):
        whole.remapped(array.dims, steps).fill(array)
        return whole
    with each_index(code, array.dims) as at:
        place = [step.start + step.step * i for step, i in zip(steps, at)]
        with code.when(code.all(map(code.is_below, place, whole.dims))):
            whole.put(place, array.at(at))
    return whole


def _tile(call: Call) -> Array:
    array, repeats = call.memory.cheap(call.operands[0]), map(index, call.params["reps"])
    counts = [call.code.size(count, most(size)) for count, size in zip(repeats, call.dims)]
    dims = [size for pair in zip(counts, array.dims) for size in pair]
    spread = array.remapped(dims, [Step(2 * axis + 1) for axis in range(array.ndim)])
    return reshaped(call.memory, spread, call.dims)


def _iota(call: Call) -> Array:
    code, axis, dtype = call.code, call.params["dimension"], call.dtype
    return Formula(
        code, dtype, call.dims, lambda i: scalars.convert(code.typed(i[axis], INDEX), dtype)
    )


def _platform_index(call: Call) -> Array:
    choices = enumerate(call.params["platforms"])
    number = next(number for number, names in choices if names is None or "cpu" in names)
    return constant(call.code.typed(number, call.dtype))


# What `sizes/` does to padded buffers


def _resize(call: Call) -> Array:
    """The same array in a buffer of another capacity."""
    (array,) = call.operands
    return array.fitted(list(map(call.code.size, array.dims, map(most, call.dims))))


def _at_least(call: Call) -> Array:
    """A corner of an array that is said to have one so large, and so needs no zeros beside it."""
    (array, *sizes), code = call.operands, call.code
    dims = list(map(code.size, map(index, sizes), map(most, call.dims)))
    for size, wanted in zip(array.dims, dims):
        with code.when(not covers(size, wanted) and size < wanted, is_seldom=True):
            call.on_fault()
    return array.part([0] * array.ndim, dims)


def _stretch(call: Call) -> Array:
    """An axis of size one is repeated to the size that is wanted."""
    (array, along, wanted), code = call.operands, call.code
    dims, steps = list(array.dims), list(map(Step, range(array.ndim)))
    size, dims[along] = dims[along], code.size(index(wanted), most(call.dims[along]))
    if covers(size, dims[along]):
        return array.fitted(dims)
    if same(size, 1):
        steps[along] = Step(None)
        return call.memory.cheap(array).remapped(dims, steps)
    is_one, fits = code.compare("eq", size, 1), code.compare("le", dims[along], size)
    # A size that does not fit has failed a check. All is then left empty.
    dims[along] = code.size(code.select(is_one | fits, dims[along], 0), most(dims[along]))
    steps[along] = Step(along, 0, code.opaque(code.select(is_one, 0, 1)))
    general = Array.remapped(array, dims, steps)
    if general.bound < _LONG or not isinstance(fits, Value):
        return general

    def element(at: Sequence[Index]) -> Value:
        return array.at(at) if code.is_usual(fits) else general.at(at)

    return Formula(code, array.dtype, dims, element, general.reads, general.cost, general.pace)


def _spread(call: Call) -> Array:
    """Broadcasting to a capacity. The axes that it has keep their true sizes."""
    array, capacity = call.operands
    extra, dims = len(call.dims) - array.ndim, list(call.dims)
    for axis, size in enumerate(capacity):
        dims[extra + axis] = dims[extra + axis] if size == 1 else array.dims[axis]
    given = array.fitted([1 if size == 1 else dim for size, dim in zip(capacity, array.dims)])
    params = {"broadcast_dimensions": range(extra, len(dims))}
    return _broadcast_in_dim(
        dataclasses.replace(call, operands=[given], params=params, shapes=[tuple(dims)])
    )


def either(flag: Value, a: Array, b: Array) -> Array:
    """`a` if the flag is true, and otherwise `b`."""
    code = flag.code

    def element(at: Sequence[Index]) -> Value:
        first = code.either(flag, lambda: a.at(at), code.typed(0, a.dtype))
        return code.either(~flag, lambda: b.at(at), first)

    code.require_bounded(a.dims)
    code.require_bounded(b.dims)
    sizes = zip(a.dims, b.dims)
    dims = [code.size(code.select(flag, m, n), max(most(m), most(n))) for m, n in sizes]
    return Formula(code, a.dtype, dims, element, scrambled([a, b]), max(a.cost, b.cost), b.pace)


KEEP_ZEROS = frozenset(["device_put", "transpose"])
RULES: dict[str, Rule] = {
    **dict.fromkeys(["dynamic_slice", "get"], _box),
    **dict.fromkeys(["exact", "resize"], _resize),
    **dict.fromkeys(["reshape", "squeeze"], _reshape),
    "at_least": _at_least,
    "broadcast_in_dim": _broadcast_in_dim,
    "choose": lambda call: either(call.operands[0].item(), *call.operands[1:]),
    "concatenate": lambda call: _joined(call, call.operands, call.params["dimension"]),
    "iota": _iota,
    **dict.fromkeys(["device_put", "optimization_barrier"], lambda call: call.operands),
    "platform_index": _platform_index,
    "pad": _pad,
    "rev": _rev,
    "slice": _slice,
    "split": _split,
    "spread": _spread,
    "stack": _stack,
    "stretch": _stretch,
    "tile": _tile,
    "transpose": lambda call: call.operands[0].transposed(call.params["permutation"]),
    "unstack": _unstack,
}
