"""Arithmetic on the ranges of scalar integers and bools. A result that may wrap has any value."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tostatic.ir.program import Atom, Op
from tostatic.passes.rewriting import kind

Range = tuple[int, int]  # The least and the greatest value.

# Each takes its extremes at the corners.
_MONOTONIC: dict[str, Any] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg,
    "min": min, "max": max, "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge, "sign": lambda x: (x > 0) - (x < 0), "convert_element_type": int,
}  # fmt: skip
_OF_BOOLS: dict[str, Any] = {"and": min, "or": max, "not": operator.not_}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


@functools.cache
def _limits(dtype: Any) -> Range | None:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biu":
        return None
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def is_tracked(atom: Atom) -> bool:
    return not atom.type.shape and _limits(atom.type.dtype) is not None


def whole(atom: Atom) -> Range:
    return _limits(atom.type.dtype) or (0, 1)


def hull(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def meet(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), min(a[1], b[1])


def widen(old: Range, new: Range, limit: Range, stop: int) -> Range:
    """An end that has moved goes all the way, or to where searches stop: at -1, or at `stop`."""
    low, high = old
    if new[0] < low:
        low = max(limit[0], -1) if new[0] >= -1 else limit[0]
    if new[1] > high:
        high = min(limit[1], stop) if new[1] <= stop else limit[1]
    return low, high


def unless_wrapped(range: Range, atom: Atom) -> Range:
    return range if meet(range, whole(atom)) == range else whole(atom)


def forward(op: Op, ranges: list[Range]) -> Range | None:
    """The range of the op's output, or None if it has no rule."""
    name, values = kind(op), list[int]()
    (a, b), (c, d) = (ranges[0], ranges[-1]) if ranges else ((0, 0), (0, 0))
    is_bool = bool(ranges) and op.inputs[0].type.dtype == np.bool_
    if function := _MONOTONIC.get(name) or (is_bool and _OF_BOOLS.get(name)):
        corners = [(a,), (b,)] if len(ranges) == 1 else [(a, c), (a, d), (b, c), (b, d)]
        values = [int(function(*corner)) for corner in corners]
    elif name in ("eq", "ne"):
        must_be_equal, may_be_equal = a == b == c == d, c <= b and a <= d
        values = [int(x == (name == "eq")) for x in (must_be_equal, may_be_equal)]
    elif name == "select_n" and is_bool:
        values = [end for case in ranges[1 + a : 2 + b] for end in case]
    elif name == "and" and max(a, c) >= 0:
        values = [0, min(high for low, high in ranges if low >= 0)]
    elif name == "shift_right_arithmetic" and 0 <= c == d < 8 and whole(op.inputs[0])[0] < 0:
        values = [a >> c, b >> c]
    elif name == "div" and a >= 0 and c > 0:
        values = [a // d, b // c]
    elif name == "rem" and c > 0:
        values = [max(min(a, 0), 1 - d), min(max(b, 0), d - 1)]
    return unless_wrapped((min(values), max(values)), op.outputs[0]) if values else None


def chosen(op: Op, ranges: list[Range]) -> int | None:
    """The input that the output surely equals."""
    name = kind(op)
    if op.inputs and op.inputs[0].type.dtype == np.bool_:
        if name == "select_n" and ranges[0][0] == ranges[0][1]:
            return 1 + ranges[0][0]
        name = {"and": "min", "or": "max"}.get(name, name)
    if name in ("min", "max"):
        for smaller in (0, 1):
            if ranges[smaller][1] <= ranges[1 - smaller][0]:
                return smaller if name == "min" else 1 - smaller
    return None


def backward(op: Op, result: Range, ranges: list[Range]) -> list[Range]:
    """Ranges that the inputs must lie in, for the output to lie in `result`."""
    name, (low, high) = kind(op), result
    if name in _OPPOSITES:
        name, ((a, b), (c, d)) = name if low else _OPPOSITES[name], ranges
        if name == "ne":
            return [(a + (a == c == d), b - (b == c == d))]
        if name == "eq":
            return ranges[::-1]
        gap = int(name in ("lt", "gt"))
        below, above = [(a, d - gap), (a + gap, d)], [(c + gap, b), (c, b - gap)]
        return below if name in ("lt", "le") else above
    if op.outputs and op.outputs[0].type.dtype == np.bool_:
        if name == "not":
            return [(1 - high, 1 - low)]
        return [result, result] if name == ("and" if low else "or") else []
    if name in ("add", "sub") and forward(op, ranges) != whole(op.outputs[0]):
        c, d = ranges[1] if name == "add" else (-ranges[1][1], -ranges[1][0])
        return [(low - d, high - c)]
    return []
