"""Run-time numbers: conversions, and arithmetic on indices that folds what it can."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jax import lax

from tostatic.base import dtypes
from tostatic.base.checks import Failure
from tostatic.base.dtypes import HIGHEST, LOWEST, is_tracer
from tostatic.errors import RunError
from tostatic.ir.ops import INT
from tostatic.stage.core import aliases, exceptions, flow, outside, trace
from tostatic.stage.core.join import Arrival, Join
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Traced, recording
from tostatic.stage.numbers import scalars, symbols

Index: TypeAlias = "int | scalars.Scalar"  # A scalar's data is then an int64.


def scalar(value: Any, kind: type) -> Any:
    """The number of type `kind` for a 0-d array: a constant, if it depends on no input."""
    constant = trace.constant_of(value)
    return scalars.Scalar(value, kind) if constant is None else kind(constant[()])


def data(value: Any) -> Any:
    return (
        value.data
        if isinstance(value, scalars.Scalar)
        else dtypes.dtype_of(type(value)).type(value)
    )


def may_be_one_object(a: Any, b: Any) -> bool:
    p, q = (x.data if isinstance(x, scalars.Scalar) else x for x in (a, b))
    return p is q or all(
        id(x) in aliases.links.anonymous or id(x) in outside.inputs.sources for x in (p, q)
    )


def as_index(value: Any) -> Index:
    """The Python int for a 0-d array of bools or integers."""
    result = scalar(converted(value, np.dtype(np.int64)), int)
    if value.dtype == np.uint64:
        failure = Failure(RunError, "a Python int does not fit in 64 bits")
        exceptions.check(compare("ge", result, 0), failure)
    if isinstance(result, scalars.Scalar) and value.dtype.itemsize < 8:
        info = None if value.dtype == bool else np.iinfo(value.dtype)
        return bounded(result, *((info.min, info.max) if info else (0, 1)))
    return result


# Arithmetic. None of it checks for overflow.


def bounds(value: Index) -> tuple[int, int]:
    if not isinstance(value, scalars.Scalar):
        return int(value), int(value)
    return getattr(value.data, "bounds", None) or (LOWEST, HIGHEST)


def bounded(value: Index, low: int, high: int) -> Index:
    """Note bounds that hold wherever `value` can be used."""
    if isinstance(value, scalars.Scalar) and isinstance(value.data, Traced):
        known = bounds(value)
        value.data.bounds = max(low, known[0]), min(high, known[1])
    return value


def result_bounds(function: Any, a: Index, b: Index) -> tuple[int, int] | None:
    """The bounds of a result, for a function that is monotonic in each; None if it may wrap."""
    corners = [function(x, y) for x in bounds(a) for y in bounds(b)]
    low, high = min(corners), max(corners)
    return (low, high) if low >= LOWEST and high <= HIGHEST else None


def _linear(value: Index) -> tuple[Any, int, int]:
    if not isinstance(value, scalars.Scalar):
        return None, 0, int(value)
    return getattr(value.data, "linear", None) or (value.data, 1, 0)


def linear_form(function: Any, a: Index, b: Index) -> tuple[Any, int, int] | None:
    (x, p, q), (y, r, s) = _linear(a), _linear(b)
    base = y if x is None else x
    if function is operator.mul:
        return (base, p * s + r * q, q * s) if x is None or y is None else None
    is_linear = function in (operator.add, operator.sub) and (x is None or y is None or x is y)
    return (base, function(p, r), function(q, s)) if is_linear else None


def _key(value: Any) -> Any:
    return (id(value.data),) if isinstance(value, scalars.Scalar) else value


def _apply(function: Any, primitive: Callable[..., Any], a: Index, b: Index) -> Index:
    if not isinstance(a, scalars.Scalar) and not isinstance(b, scalars.Scalar):
        return function(int(a), int(b))
    exact = operator.floordiv if primitive is lax.div else function
    if (size := symbols.combined(exact, a, b)) is not None:
        return size
    limits, form = result_bounds(function, a, b), linear_form(function, a, b)
    if form and form[1] == 0:
        return (form[2] - LOWEST) % 2**64 + LOWEST
    if form and form[1:] == (1, 0):
        return scalars.Scalar(form[0], int)
    key = (id(form[0]), *form[1:]) if form else (function, _key(a), _key(b))
    result = recording.builder.once(key, (a, b), lambda: primitive(data(a), data(b)))
    result.linear = form
    if function in (min, max):
        result.extreme = function, a, b
    return bounded(scalars.Scalar(result, int), *(limits or (LOWEST, HIGHEST)))


add = functools.partial(_apply, operator.add, lax.add)
sub = functools.partial(_apply, operator.sub, lax.sub)
mul = functools.partial(_apply, operator.mul, lax.mul)


def divide(a: Index, b: Index) -> Index:
    """`a // b`, where `a >= 0` and `b > 0`."""
    if not isinstance(b, scalars.Scalar) and b == 1:
        return a
    return _apply(lambda x, y: max(x, 0) // max(y, 1), lax.div, a, b)


def _surely(name: str, a: Index, b: Index) -> bool | None:
    if symbols.is_symbol(size := symbols.as_dimension(a)) and symbols.is_symbol(
        other := symbols.as_dimension(b)
    ):
        a, b = symbols.as_number(size - other), 0
    form = linear_form(operator.sub, a, b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    low, high = a_low - b_high, a_high - b_low
    may_have_wrapped = (LOWEST, HIGHEST) in (bounds(a), bounds(b))
    if form and form[1] == 0 and not (may_have_wrapped and form[2]):
        low = high = form[2]
    answers = {getattr(operator, name)(x, 0) for x in (low, high, min(max(0, low), high))}
    return answers.pop() if len(answers) == 1 else None


def compare(name: str, a: Index, b: Index) -> Any:
    """A bool or a tracer."""
    if (answer := _surely(name, a, b)) is not None:
        return answer
    compute = getattr(lax, name)
    return recording.builder.once(
        (name, _key(a), _key(b)), (a, b), lambda: compute(data(a), data(b))
    )


def minimum(a: Index, b: Index) -> Index:
    if _surely("le", a, b):
        return a
    return b if _surely("ge", a, b) else _apply(min, lax.min, a, b)


def maximum(a: Index, b: Index) -> Index:
    if _surely("ge", a, b):
        return a
    return b if _surely("le", a, b) else _apply(max, lax.max, a, b)


def select(condition: Any, a: Index, b: Index) -> Index:
    if (known := flow.known(condition)) is not None:
        return a if known else b
    key = (id(condition), _key(a), _key(b))
    result = recording.builder.once(
        key, (condition, a, b), lambda: lax.select(condition, data(a), data(b))
    )
    ends = (*bounds(a), *bounds(b))
    return bounded(scalars.Scalar(result, int), min(ends), max(ends))


def both(a: Any, b: Any) -> Any:
    """`a and b`, for bools and tracers."""
    if not is_tracer(a):
        return a and b
    return lax.bitwise_and(a, b) if is_tracer(b) else b and a


def difference(a: Index, b: Index) -> int | None:
    """`a - b`, if that is a constant."""
    form = linear_form(operator.sub, a, b)
    return form[2] if form and form[1] == 0 else None


def greatest_difference(a: Index, b: Index) -> int | None:
    """A bound on `a - b`, which sees through the clipping in `min(n, i + 3) - max(0, i - 3)`."""
    pairs = itertools.product(_unclipped(min, a), _unclipped(max, b))
    return min((x for pair in pairs if (x := difference(*pair)) is not None), default=None)


def _unclipped(function: Any, value: Index) -> list[Index]:
    made_by, *operands = getattr(getattr(value, "data", None), "extreme", None) or (None,)
    return [value, *operands] if made_by is function else [value]


def same(a: Index, b: Index) -> bool:
    return _surely("eq", a, b) is True


def count(start: Index, stop: Index, step: Index) -> Index:
    """`len(range(start, stop, step))`, for a step that is not zero."""
    backward = compare("lt", step, 0)
    distance = select(backward, sub(start, stop), sub(stop, start))
    stride = select(backward, sub(0, step), step)
    return divide(maximum(add(distance, sub(stride, 1)), 0), stride)


def fits(value: Any, kind: type) -> bool:
    """Whether a number keeps its value, rounding apart, as one of type `kind`."""
    dtype = dtypes.dtype_of(kind)
    if type_of(value) is not int:
        return True
    if dtype.kind not in "iu":
        return bounds(value)[0] >= LOWEST and bounds(value)[1] <= HIGHEST
    return np.iinfo(dtype).min <= bounds(value)[0] and bounds(value)[1] <= np.iinfo(dtype).max


def is_bool(value: Any) -> bool:
    return type_of(value) in (bool, np.bool_)


def merge_index(join: Join, sources: Sequence[Arrival], most: int, least: int = 0) -> Index:
    """Merge sizes or positions, which lie from `least` to `most`."""
    first = sources[0].value
    size = symbols.as_dimension(first)
    if symbols.is_symbol(size):
        others = [symbols.as_dimension(source.value) for source in sources]
        if all(symbols.is_symbol(other) and other == size for other in others):
            return join.constant(
                [sources[0].having(first if join.outlives(first) else symbols.as_number(size))]
            )
    if all(_key(s.value) == _key(first) for s in sources) and join.outlives(first):
        return join.constant(sources)
    symbols.require_none([most], "a size that differs by path")
    return bounded(scalars.Scalar(join.phi(INT, sources, data), int), least, most)


def converted(value: Any, dtype: Any, weak: bool = False) -> Any:
    """A number or an array, as a tracer or a NumPy value of this dtype."""
    return trace.converted(value.data if isinstance(value, scalars.Scalar) else value, dtype, weak)


def size_of(shape: Sequence[Index]) -> Index:
    return functools.reduce(mul, map(symbols.as_number, shape), 1)


class Axis(NamedTuple):
    """The positions `start + step * i` for `i < length`. With no length, the axis is dropped."""

    start: Index
    step: Index = 1
    length: Index | None = None


def checked(index: Index, length: Index, message: str) -> Index:
    """The position that `index` names, or an IndexError."""
    if not isinstance(index, scalars.Scalar):
        index = max(min(index, dtypes.HIGHEST), dtypes.LOWEST)
    negative = compare("lt", index, 0)
    position = index if negative is False else select(negative, add(index, length), index)
    inside = both(compare("ge", position, 0), compare("lt", position, length))
    exceptions.check(inside, Failure(IndexError, message), data(index))
    return position


def sliced(entry: slice, length: Index, capacity: Any) -> tuple[Axis, Any]:
    """What `slice.indices` does, and the most items that the slice can have."""
    step = 1 if entry.step is None else entry.step
    exceptions.check(compare("ne", step, 0), Failure(ValueError, "slice step cannot be zero"))
    backward = compare("lt", step, 0)
    low = select(backward, -1, 0)
    high = add(length, low)

    def clip(end: Index | None, default: Index) -> Index:
        if end is None:
            return default
        if not isinstance(end, scalars.Scalar) and not symbols.is_symbol(capacity):
            end = max(min(end, capacity), -capacity - 1)
        negative = compare("lt", end, 0)
        inside = minimum(maximum(end, 0), high)
        if negative is False:
            return inside
        return select(negative, maximum(add(minimum(end, -1), length), low), inside)

    start = clip(entry.start, select(backward, high, low))
    size = count(start, clip(entry.stop, select(backward, low, high)), step)
    if symbols.is_symbol(capacity):
        most = symbols.as_dimension(size)
        return Axis(start, step, size), capacity if isinstance(most, scalars.Scalar) else most
    most = min(bounds(size)[1], capacity)
    if entry.start is not None and entry.stop is not None and not is_tracer(backward):
        ends = (entry.start, entry.stop) if backward else (entry.stop, entry.start)
        # If only the upper end were negative, it would count from the back.
        is_inside = bounds(ends[0])[0] >= 0
        width = (greatest_difference if is_inside else difference)(*ends)
        if width is not None and width >= 0:
            most = min(most, width)
    return Axis(start, step, size if most else 0), most
