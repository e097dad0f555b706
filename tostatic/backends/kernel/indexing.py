"""Arrays as indices: gathers and scatters. Each index is tested where it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jax.lax import GatherScatterMode

from tostatic.backends.kernel import reductions, scalars
from tostatic.backends.kernel.arrays import (
    Array,
    Formula,
    View,
    constant,
    each_index,
    mapped,
    scrambled,
)
from tostatic.backends.kernel.calls import Call, Rule, Update, index
from tostatic.backends.kernel.code import BOOL, INDEX, Flag, Index, Value, as_index, covers, most

_LOOKUP = 3  # What an element costs that comes from anywhere.
_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "scatter": lambda old, new: new,
    **{f"scatter-{name}": scalars.RULES[name] for name in ("add", "max", "min", "mul", "sub")},
}


def _wrapped(position: Value, size: Index) -> Index:
    position = position.code.typed(as_index(position), INDEX)
    return position.code.select(position < 0, position + size, position)


def _picked(
    call: Call, array: Array, at: Sequence[Index], positions: Sequence[Array]
) -> list[Index]:
    """For NumPy's advanced index: the index into `array`, from one into what it picks."""
    axes, block, first = call.operands[2:5]
    inner, rest = at[first : first + len(block)], iter([*at[:first], *at[first + len(block) :]])
    found = {axis: x.at(inner[len(inner) - x.ndim :]) for axis, x in zip(axes, positions)}
    return [_wrapped(found[a], n) if a in found else next(rest) for a, n in enumerate(array.dims)]


def _picked_dims(call: Call, array: Array) -> tuple[list[Index], list[Array]]:
    """The dims of what an advanced index picks, and its positions with just those."""
    positions, axes, block, first, capacities = call.operands[1:6]
    block = list(map(call.code.size, map(index, block), capacities))
    rest = [size for axis, size in enumerate(array.dims) if axis not in axes]
    positions = [x.fitted(block[len(block) - x.ndim :]) for x in positions]
    is_repeated = [x.ndim < len(block) or any(most(n) > 1 for n in rest[first:]) for x in positions]
    positions = [call.memory.cheap(x) if does else x for x, does in zip(positions, is_repeated)]
    return [*rest[:first], *block, *rest[first:]], positions


def _take(call: Call) -> Array:
    array = call.operands[0]
    dims, positions = _picked_dims(call, array)
    source = call.memory.cheap(array).open_ended(call.operands[2])
    reads, cost = scrambled([source, *positions]), _LOOKUP + sum(x.cost for x in positions)
    return Formula(
        call.code,
        array.dtype,
        dims,
        lambda at: source.at(_picked(call, array, at, positions)),
        reads,
        cost,
    )


def _put(call: Call, target: View) -> None:
    """In order, so that the last of equal positions wins."""
    (dims, positions), code = _picked_dims(call, target), call.code
    value, *positions = (
        call.memory.apart(x, target) for x in (call.operands[6].fitted(dims), *positions)
    )
    with each_index(code, dims) as at:
        place = _picked(call, target, at, positions)
        with code.when(code.all(code.is_below(place[a], target.dims[a]) for a in call.operands[2])):
            target.put(place, value.at(at))


def _first_outside(call: Call) -> list[Array]:
    """Whether all positions are inside an axis, and otherwise the first that is not."""
    (positions, size), code = (call.operands[0], index(call.operands[1])), call.code
    bad = mapped(lambda x: (x < 0 - size) | (x >= size), BOOL, [positions], 1)
    is_bad, first = (
        reductions.reduce(call, "reduce_or", bad, range(bad.ndim)).item(),
        code.cell(INDEX, 0),
    )
    with code.when(is_bad, is_seldom=True):
        is_found = code.cell(BOOL, False)
        with each_index(code, bad.dims) as at, code.when(bad.at(at) & ~is_found.get()):
            first.set(positions.at(at))
            is_found.set(True)
    return [constant(~is_bad), constant(first.get())]


# XLA's own, which the tables reach through JAX


def _place(
    array: Array,
    indices: Array,
    numbers: Any,
    sizes: Sequence[Index],
    at: Sequence[Index],
    clips: bool,
) -> tuple[list[Index], Flag]:
    """The index into `array` for one into a gather's result, and whether its window is inside."""
    window_axes, collapsed, mapping, batched, batching = numbers
    code, is_inside = array.code, list[Flag]()
    batch = [i for axis, i in enumerate(at) if axis not in window_axes]
    place: list[Index] = [0] * array.ndim
    for column, axis in enumerate(mapping):
        start = as_index(indices.at([*batch, column]))
        last = code.maximum(array.dims[axis] - sizes[axis], 0)
        place[axis] = code.clamp(start, last) if clips else start
        is_inside.append(clips or code.is_below(start, last + 1))
    for axis, source in zip(batched, batching):
        place[axis] = batch[source]
    kept = [axis for axis in range(array.ndim) if axis not in (*collapsed, *batched)]
    for axis, source in zip(kept, window_axes):
        place[axis] = place[axis] + at[source]
    return place, code.all(is_inside)


def _windows(
    array: Array, indices: Array, numbers: Any, dims: Sequence[Index]
) -> tuple[Array, list[Index], list[int]]:
    """The indices for these dims, the size of a window, and the axes that it may not fit into."""
    window_axes, collapsed, mapping, batched, batching = numbers
    batch = [size for axis, size in enumerate(dims) if axis not in window_axes]
    rest = (dims[axis] for axis in window_axes)
    sizes = [1 if axis in (*collapsed, *batched) else next(rest) for axis in range(array.ndim)]
    needed = dict(enumerate(sizes)) | {
        axis: batch[source] for axis, source in zip(batched, batching)
    }
    unsure = [axis for axis, size in needed.items() if not covers(array.dims[axis], size)]
    return indices.fitted([*batch, len(mapping)]), sizes, unsure


def _gather(call: Call) -> Array:
    array, numbers, code = call.operands[0], call.params["dimension_numbers"], call.code
    indices, sizes, unsure = _windows(array, call.operands[1], numbers, call.dims)
    source = call.memory.cheap(array).open_ended(unsure)
    indices = call.memory.cheap(indices) if numbers[0] else indices
    clips = call.params["mode"] != GatherScatterMode.FILL_OR_DROP
    given = 0 if clips else call.params["fill_value"]
    fill = given.item() if isinstance(given, Array) else code.typed(given, array.dtype)
    fill = scalars.convert(fill, array.dtype)

    def element(at: Sequence[Index]) -> Value:
        place, is_inside = _place(array, indices, numbers, sizes, at, clips)
        return code.either(is_inside, lambda: source.at(place), fill)

    return Formula(
        code, array.dtype, call.dims, element, scrambled([source, indices]), _LOOKUP + indices.cost
    )


def _scatter(call: Call, target: View) -> None:
    code, numbers = call.code, call.params["dimension_numbers"]
    indices, updates = (call.memory.apart(x, target) for x in call.operands[1:])
    indices, sizes, unsure = _windows(target, indices, numbers, updates.dims)
    clips = call.params["mode"] == GatherScatterMode.CLIP
    with each_index(code, updates.dims) as at:
        place, is_inside = _place(target, indices, numbers, sizes, at, clips)
        with code.when(
            is_inside & code.all(code.is_below(place[a], target.dims[a]) for a in unsure)
        ):
            target.put(place, _COMBINE[call.name](target.at(place), updates.at(at)))


RULES: dict[str, Rule] = {
    "first_outside": _first_outside,
    "gather": _gather,
    "take": _take,
}
UPDATES: dict[str, Update] = {"put": _put, **dict.fromkeys(_COMBINE, _scatter)}
