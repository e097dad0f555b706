"""Outside arrays that share memory, such as a vector of parameters and the layers cut from it.

Each outside array is an input of its own, unless the program writes to memory that two of them
share. Their `base` is then the input, and they are windows onto it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.errors import Refusal
from tostatic.ir.program import Location
from tostatic.stage.arrays import memory, views
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.windows import Box
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Axis, Index

SHARE = Guess(Bet.SHARE)


class Cut(NamedTuple):
    """How to get a view: take a run of the base's memory, give it `shape`, and take a box of it.

    The starts of the run and of the box are kept apart, because they may change between calls.
    """

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    lengths: tuple[int | None, ...]
    order: tuple[int | None, ...]


class Written(NamedTuple):
    """An array that the program writes to, by its position among those that it uses."""

    position: int
    path: str
    location: Location | None


def cut_of(view: np.ndarray) -> tuple[Cut, tuple[int, ...]] | None:
    """The cut and the starts that give this array from its base, if any do."""
    base: Any = view.base
    size = view.itemsize
    if type(base) not in (np.ndarray, np.memmap) or base.dtype != view.dtype or not view.size:
        return None
    offset = memory.offset(view, base)
    if not base.flags.forc or any(n % size for n in (offset, *view.strides)):
        return None
    if view.flags.writeable and not base.flags.writeable:
        return None
    strides = tuple(stride // size for stride in view.strides)
    return _cut(base.size, offset // size, view.shape, strides)


@functools.lru_cache(1024)
def _cut(
    total: int, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[Cut, tuple[int, ...]] | None:
    axes = sorted((k for k, n in enumerate(shape) if n > 1), key=lambda k: -abs(strides[k]))
    if not all(strides[k] for k in axes):
        return None
    reaches = [(shape[k] - 1) * strides[k] for k in axes]
    lowest = offset + sum(min(reach, 0) for reach in reaches)
    own = shape[axes[0]] * abs(strides[axes[0]]) if axes else 1
    # Either it is a slice of the base in some shape, or of a part that was sliced and reshaped.
    for first, length in (0, total), (min(lowest, total - own), own):
        units = list(itertools.accumulate((strides[k] for k in axes), math.gcd, initial=length))
        sizes = tuple(a // b for a, b in itertools.pairwise([*units, 1]))
        if first < 0 or not 0 <= offset - first < length:
            continue
        starts = tuple(map(int, np.unravel_index(offset - first, sizes)))
        lasts = [start + reach // unit for start, reach, unit in zip(starts, reaches, units[1:])]
        if all(0 <= last < size for last, size in zip(lasts, sizes)):
            steps = (*(strides[k] // unit for k, unit in zip(axes, units[1:])), 1)
            order = tuple(axes.index(k) if k in axes else None for k in range(len(shape)))
            return Cut(sizes, steps, (*(shape[k] for k in axes), None), order), (first, *starts)
    return None


def view_of(base: NDArray, cut: Cut, starts: Sequence[Index], writeable: bool) -> NDArray:
    """It emits no op, and so holds for the whole program, wherever it was first read."""
    total, length = math.prod(base.capacity), math.prod(cut.shape)
    if not views.is_c_ordered(base):
        whole = Box.whole(base.shape, base.capacity)
        base = base.through(Box(whole.axes, whole.order[::-1], whole.capacities))
    first, *starts = map(indices.bounded, starts, itertools.repeat(0), (total, *cut.shape))
    if length < total:
        base = views.in_shape(base, (total,))
        base = base.through(Box((Axis(first, 1, length),), (0,), (length,)))
    axes = tuple(map(Axis, starts, cut.steps, cut.lengths))
    box = Box(axes, cut.order, tuple(n or 1 for n in cut.lengths))
    return views.in_shape(base, cut.shape).through(box, writeable)


def bases_to_share(targets: Sequence[Written], arrays: Sequence[Any]) -> dict[int, Any]:
    """The bases of the arrays that overlap where the program writes. Guards ask on every call."""
    bases: dict[int, Any] = {}
    if all(array.base is None for array in arrays):
        return bases
    for position, path, location in targets:
        target = arrays[position]
        for other in arrays:
            if other is target or not np.shares_memory(other, target):
                continue
            base = target if other.base is target else target.base
            if not all(x is base or (x.base is base and cut_of(x)) for x in (target, other)):
                raise Refusal(
                    f"a write to `{path}`, which shares memory with another array that the "
                    "function uses, and not as slices of one array do",
                    "Pass the whole array once and slice it inside, or pass a copy.",
                    location=location,
                )
            bases[id(base)] = base
    return bases
