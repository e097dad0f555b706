"""Compiled solvers that return whenever they need the user's function, and are then called again.

They keep their state in a dozen arguments. The host gets those as one array and gives one back,
since a call costs more for each array than such a routine does.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tostatic.stage.core import bridges, callees, calls, choices, operations
from tostatic.stage.core.callees import Args, Effects, Group, Keywords
from tostatic.stage.host import library_calls

# By its name, the positions of the arrays that a routine only reads.
_READ_ONLY = {"setulb": (2, 3, 4), "slsqp": (2,)}


class _Array(NamedTuple):
    """Where an argument lies in the packed array. A matrix in Fortran's order lies transposed."""

    span: slice
    shape: tuple[int, ...]
    dtype: np.dtype
    is_transposed: bool


class _Number(NamedTuple):
    at: int
    kind: type


@dataclasses.dataclass(eq=False)
class _Step:
    routine: Callable[..., object]
    parts: list[_Array | _Number | dict[str, _Number]]

    def __call__(self, given: np.ndarray) -> np.ndarray:
        packed, args, copies, tables = given.copy(), list[Any](), [], []
        for part in self.parts:
            if isinstance(part, _Array):
                span, shape, dtype, is_transposed = part
                array = packed[span]
                if dtype is not packed.dtype:
                    copies.append((span, array := array.astype(dtype)))
                array = array.reshape(shape) if len(shape) > 1 else array
                args.append(array.T if is_transposed else array)
            elif isinstance(part, _Number):
                args.append(part.kind(packed.item(part.at)))
            else:
                args.append({key: kind(packed.item(at)) for key, (at, kind) in part.items()})
                tables.append((part, args[-1]))
        self.routine(*args)
        for span, array in copies:
            packed[span] = array
        for places, table in tables:
            for key, (at, _) in places.items():
                packed[at] = table[key]
        return packed


class _Packing:
    """pieces: the staged vectors that make up the packed array."""

    def __init__(self) -> None:
        self.pieces: list[object] = []
        self.size = 0

    def add(self, value: Any) -> Any:
        if type(value) is dict:
            items = operations.fixed_items(value).data
            return {key: self.add(item) for key, item in items.items()}
        array, start = choices.single(calls.call(np.asarray, value)), self.size
        is_transposed = array.ndim > 1 and _is_in_fortrans_order(array)
        array = calls.call(np.transpose, array) if is_transposed else array
        shape = bridges.constant(array.shape)
        self.pieces.append(calls.call(np.ravel, array))
        self.size += math.prod(shape)
        if not shape:
            return _Number(start, float if array.dtype.kind == "f" else int)
        return _Array(slice(start, self.size), shape, array.dtype, is_transposed)


def _is_in_fortrans_order(array: object) -> bool:
    flags = operations.get_attribute(array, "flags")
    return bridges.constant(operations.get_attribute(flags, "f_contiguous"))


def _is_stepped(routine: object) -> bool:
    return inspect.isbuiltin(routine) and routine.__name__ in _READ_ONLY


@callees.rule_for(Group.MODULE("scipy.optimize"), effects=Effects.HOST, when=_is_stepped)
def _call(routine: Any, args: Args, kwargs: Keywords) -> None:
    packing, args = _Packing(), tuple(map(choices.single_or_mixed, args))
    step, name = _Step(routine, list(map(packing.add, args))), routine.__name__
    given = calls.call(np.concatenate, tuple(packing.pieces), dtype=float)
    packed = library_calls.call(step, (given,), {}, name, like=np.copy)
    for at, (value, part) in enumerate(zip(args, step.parts)):
        if isinstance(part, dict):
            for key, (place, kind) in part.items():
                new = calls.call(kind, operations.get_item(packed, place))
                operations.set_item(value, key, new)
        elif isinstance(part, _Array) and at not in _READ_ONLY[name]:
            new = calls.call(np.reshape, operations.get_item(packed, part.span), part.shape)
            target = calls.call(np.transpose, value) if part.is_transposed else value
            operations.set_item(target, ..., new)
