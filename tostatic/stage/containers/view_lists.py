"""A fixed list of slices of one array, as `np.array_split` gives. Its bounds make a small table."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, TypeGuard

import numpy as np

from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.windows import Box
from tostatic.stage.core import aliases, choices
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Axis
from tostatic.stage.numbers.scalars import Scalar


def are_slices(items: Sequence[object]) -> TypeGuard[Sequence[NDArray]]:
    """Whether they differ only in their starts and lengths, which are constants."""
    first = _form(next(iter(items), None))
    return first is not None and all(_form(item) == first for item in items)


def _form(item: object) -> Hashable:
    if not (isinstance(item, NDArray) and item.is_view and item.windows):
        return None
    if choices.latest(item) is not item:
        return None
    if not (isinstance(box := item.windows[-1], Box) and box.is_constant):
        return None
    dropped = [axis.length is None for axis in box.axes]
    return id(item.buffer), item.writeable, box.layout, *dropped, *map(id, item.windows[:-1])


def slice_at(items: Sequence[NDArray], position: Scalar) -> NDArray:
    def looked_up(numbers: Sequence[Any]) -> Any:
        if len(set(numbers)) == 1:
            return numbers[0]
        table, start = np.array(numbers, np.int64), indices.data(position)
        (data,) = recording.builder.emit("get", [table, start], sizes=(1,), drop=(0,))
        return indices.bounded(Scalar(data, int), min(numbers), max(numbers))

    boxes: list[Any] = [aliases.forget_view(item).windows[-1] for item in items]
    axes = (Axis(*map(looked_up, zip(*column))) for column in zip(*(box.axes for box in boxes)))
    capacities = tuple(map(max, zip(*(box.capacities for box in boxes))))
    box = Box(tuple(axes), boxes[0].order, capacities)
    return aliases.forget_view(dataclasses.replace(items[0], windows=(*items[0].windows[:-1], box)))
