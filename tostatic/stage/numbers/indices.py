"""Indices: Python ints that may be known only at run time, with arithmetic that folds what it can.

None of the arithmetic checks for overflow. A capacity is typed as an int, as in JAX's shapes,
though it may be a symbolic dimension.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from tostatic.base import dtypes
from tostatic.base.checks import Failure
from tostatic.base.dtypes import HIGHEST, LOWEST, is_tracer
from tostatic.errors import RunError
from tostatic.ir.ops import INT
from tostatic.sizes import formulas
from tostatic.stage.core import (
    aliases,
    choices,
    exceptions,
    flow,
    guesses,
    locations,
    outside,
    records,
    trace,
)
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Data, Flag, Traced, recording
from tostatic.stage.numbers import scalars, symbols

if TYPE_CHECKING:
    from typing_extensions import TypeIs

V = TypeVar("V")
Index: TypeAlias = "int | scalars.Scalar"  # A scalar's data is then an int64.
Arithmetic = Callable[[int, int], int]
Linear = tuple[Any, int, int]  # `base * factor + offset`. A constant has None for its base.
_FEW_VALUES = 8  # A step that needs a constant may be staged for each of so many.


def is_fixed(value: Index | None) -> TypeIs[int | None]:
    """Whether it is known while staging."""
    return not isinstance(value, scalars.Scalar)


def are_fixed(values: Iterable[object]) -> bool:
    """Whether none of these is a run-time number."""
    return not any(isinstance(value, scalars.Scalar) for value in values)


def fixed_or(value: Index, otherwise: V) -> int | V:
    return value if is_fixed(value) else otherwise


def require_fixed(value: Index, why: str) -> int:
    """why: what it is or does that needs a constant, as in "is the number of items"."""
    if is_fixed(value):
        return value
    low, high = bounds(value)
    if high - low >= _FEW_VALUES:
        raise records.needs_constant(value, why)
    if guesses.make(guess := Guess(Bet.WHOLE, locations.site())):
        refusal = records.needs_constant(value, why)
        refusal.remedies.append(guess)  # Many callers have a better way, if it is refused.
        raise refusal

    def each_value() -> records.Choice:
        return records.Choice(tuple((compare("eq", value, n), n) for n in range(low, high + 1)))

    return choices.single_of([value.data], each_value)


# Conversions


def scalar(value: Any, kind: type) -> Any:
    """The number of type `kind` for a 0-d array: a constant, if it depends on no input."""
    constant = trace.constant_of(value)
    return scalars.Scalar(value, kind) if constant is None else kind(constant[()])


def data(value: object) -> jax.Array | np.number:
    """A number as a tracer, or as NumPy's scalar."""
    found = scalars.data_of(value)
    return dtypes.dtype_of(type(value)).type(value) if found is value else found


def converted(value: object, dtype: DTypeLike, weak: bool = False) -> jax.Array | np.ndarray:
    """A number or an array, as a tracer or a NumPy value of this dtype."""
    return trace.converted(scalars.data_of(value), dtype, weak)


def as_index(value: Data) -> Index:
    """The Python int for a 0-d array of bools or integers."""
    result = scalar(converted(value, np.dtype(np.int64)), int)
    if value.dtype == np.uint64:
        failure = Failure(RunError, "a Python int does not fit in 64 bits")
        exceptions.check(compare("ge", result, 0), failure)
    if value.dtype == bool:
        return bounded(result, 0, 1)
    room = np.iinfo(value.dtype.name)
    return bounded(result, room.min, room.max) if room.bits < 64 else result


def fits(value: Any, kind: type) -> bool:
    """Whether a number keeps its value, rounding apart, as one of type `kind`."""
    dtype = dtypes.dtype_of(kind)
    if type_of(value) is not int:
        return True
    (low, high), room = bounds(value), np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    return room.min <= low and high <= room.max


def is_bool(value: object) -> bool:
    return type_of(value) in (bool, np.bool_)


def may_be_one_object(a: object, b: object) -> bool:
    p, q = scalars.data_of(a), scalars.data_of(b)
    return p is q or all(
        id(x) in aliases.links.anonymous or id(x) in outside.inputs.sources for x in (p, q)
    )


# What is known of an index


def _noted(value: Index, fact: str) -> Any:
    """A field of its `Traced`, or None: a constant has none, nor has a tracer of JAX's."""
    return None if is_fixed(value) else getattr(value.data, fact, None)


def bounds(value: Index) -> tuple[int, int]:
    if is_fixed(value):
        return int(value), int(value)
    return _noted(value, "bounds") or (LOWEST, HIGHEST)


def bounded(value: Index, low: int, high: int) -> Index:
    """Note bounds that hold from here on."""
    if isinstance(tracer := scalars.data_of(value), Traced):
        known = bounds(value)
        recording.builder.region.narrow(tracer, (max(low, known[0]), min(high, known[1])))
    return value


def as_size(data: jax.Array, capacity: int) -> Index:
    """The run-time int for the size of a padded axis."""
    formula = formulas.current().of(data)
    least = 0 if formula is None else sum(formulas.is_at_least(formula, n) for n in (1, 2))
    return bounded(scalars.Scalar(data, int), least, capacity)


def result_bounds(function: Arithmetic, a: Index, b: Index) -> tuple[int, int] | None:
    """The bounds of a result, for a function that is monotonic in each; None if it may wrap."""
    corners = [function(x, y) for x in bounds(a) for y in bounds(b)]
    low, high = min(corners), max(corners)
    return (low, high) if low >= LOWEST and high <= HIGHEST else None


def _linear(value: Index) -> Linear:
    if is_fixed(value):
        return None, 0, int(value)
    return _noted(value, "linear") or (value.data, 1, 0)


def _linear_form(function: Arithmetic, a: Index, b: Index) -> Linear | None:
    (x, p, q), (y, r, s) = _linear(a), _linear(b)
    base = y if x is None else x
    if function is operator.mul:
        return (base, p * s + r * q, q * s) if x is None or y is None else None
    is_linear = function in (operator.add, operator.sub) and (x is None or y is None or x is y)
    return (base, function(p, r), function(q, s)) if is_linear else None


def difference(a: Index, b: Index) -> int | None:
    """`a - b`, if that is a constant."""
    form = _linear_form(operator.sub, a, b)
    return form[2] if form and form[1] == 0 else None


def _greatest_difference(a: Index, b: Index) -> int | None:
    """A bound on `a - b`, which sees through the clipping in `min(n, i + 3) - max(0, i - 3)`."""
    pairs = itertools.product(_unclipped(min, a), _unclipped(max, b))
    return min((x for pair in pairs if (x := difference(*pair)) is not None), default=None)


def _unclipped(function: Arithmetic, value: Index) -> list[Index]:
    made_by, *operands = _noted(value, "extreme") or (None,)
    return [value, *operands] if made_by is function else [value]


def _surely(name: str, a: Index, b: Index) -> bool | None:
    """The result of the comparison that `operator` calls `name`, if that is known."""
    size, other = symbols.as_dimension((a, b))
    if symbols.is_symbol(size) and symbols.is_symbol(other):
        a, b = symbols.as_number(size - other), 0
    (a_low, a_high), (b_low, b_high), gap = bounds(a), bounds(b), difference(a, b)
    low, high = a_low - b_high, a_high - b_low
    may_have_wrapped = (LOWEST, HIGHEST) in (bounds(a), bounds(b))
    if gap is not None and not (may_have_wrapped and gap):
        low = high = gap
    answers = {getattr(operator, name)(x, 0) for x in (low, high, min(max(0, low), high))}
    return answers.pop() if len(answers) == 1 else None


def same(a: Index, b: Index) -> bool:
    return _surely("eq", a, b) is True


# Arithmetic


def _key(value: Index) -> Hashable:
    return value if is_fixed(value) else (id(value.data),)


def _apply(function: Arithmetic, primitive: Callable[..., Any], a: Index, b: Index) -> Index:
    if is_fixed(a) and is_fixed(b):
        return function(int(a), int(b))
    exact = operator.floordiv if primitive is lax.div else function
    if (size := symbols.combined(exact, a, b)) is not None:
        return size
    limits, form = result_bounds(function, a, b), _linear_form(function, a, b)
    if form and form[1] == 0:
        return (form[2] - LOWEST) % 2**64 + LOWEST
    if form and form[1:] == (1, 0):
        return scalars.Scalar(form[0], int)
    known = formulas.current()
    formula = known.combined(exact, scalars.data_of(a), scalars.data_of(b)) if limits else None
    if isinstance(formula, int):
        return formula
    key = (id(form[0]), *form[1:]) if form else (function, _key(a), _key(b))
    made = recording.builder.once(key, (a, b), lambda: primitive(data(a), data(b)))
    if (result := known.named(made, formula)) is made:
        result.linear = form
    if function in (min, max) and result is made:
        result.extreme = function, a, b
    return bounded(scalars.Scalar(result, int), *(limits or (LOWEST, HIGHEST)))


add = functools.partial(_apply, operator.add, lax.add)
sub = functools.partial(_apply, operator.sub, lax.sub)
mul = functools.partial(_apply, operator.mul, lax.mul)


def divide(a: Index, b: Index) -> Index:
    """`a // b`, where `a >= 0` and `b > 0`."""
    if is_fixed(b) and b == 1:
        return a
    return _apply(lambda x, y: max(x, 0) // max(y, 1), lax.div, a, b)


def compare(name: str, a: Index, b: Index) -> Flag:
    if (answer := _surely(name, a, b)) is not None:
        return answer
    key, compute = (name, _key(a), _key(b)), getattr(lax, name)
    return recording.builder.once(key, (a, b), lambda: compute(data(a), data(b)))


def minimum(a: Index, b: Index) -> Index:
    if _surely("le", a, b):
        return a
    return b if _surely("ge", a, b) else _apply(min, lax.min, a, b)


def maximum(a: Index, b: Index) -> Index:
    if _surely("ge", a, b):
        return a
    return b if _surely("le", a, b) else _apply(max, lax.max, a, b)


def select(condition: Flag, a: Index, b: Index) -> Index:
    if (known := flow.known(condition)) is not None:
        return a if known else b
    key, operands = (id(condition), _key(a), _key(b)), (condition, a, b)
    result = recording.builder.once(key, operands, lambda: lax.select(condition, data(a), data(b)))
    ends = (*bounds(a), *bounds(b))
    return bounded(scalars.Scalar(result, int), min(ends), max(ends))


def both(a: Flag, b: Flag) -> Flag:
    if not is_tracer(a):
        return a and b
    return lax.bitwise_and(a, b) if is_tracer(b) else b and a


def all_of(flags: Iterable[Flag]) -> Flag:
    return functools.reduce(both, itertools.chain([True], flags))


def count(start: Index, stop: Index, step: Index) -> Index:
    """`len(range(start, stop, step))`, for a step that is not zero."""
    backward = compare("lt", step, 0)
    distance = select(backward, sub(start, stop), sub(stop, start))
    stride = select(backward, sub(0, step), step)
    return divide(maximum(add(distance, sub(stride, 1)), 0), stride)


def size_of(shape: Sequence[Index]) -> Index:
    return functools.reduce(mul, map(symbols.as_number, (1, *shape)))


def merge_index(join: Join, sources: Sequence[Arrival], most: int, least: int = 0) -> Index:
    """Merge sizes or positions, which lie from `least` to `most`."""
    first = sources[0].value
    size = symbols.as_dimension(first)
    others = (symbols.as_dimension(source.value) for source in sources)
    if all(symbols.is_symbol(other) and other == size for other in others):
        return first if join.outlives(first) else symbols.as_number(size)
    if all(_key(s.value) == _key(first) for s in sources) and join.outlives(first):
        return first
    symbols.require_none([most], "a size that differs by path")
    return bounded(scalars.Scalar(join.phi(INT, sources, data), int), least, most)


# Subscripts


class Axis(NamedTuple):
    """The positions `start + step * i` for `i < length`. With no length, the axis is dropped."""

    start: Index
    step: Index = 1
    length: Index | None = None


def checked(index: Index, length: Index, message: str) -> Index:
    """The position that `index` names, or an IndexError."""
    if is_fixed(index):
        index = max(min(index, HIGHEST), LOWEST)
    negative = compare("lt", index, 0)
    position = index if negative is False else select(negative, add(index, length), index)
    inside = both(compare("ge", position, 0), compare("lt", position, length))
    exceptions.check(not same(length, 0) and inside, Failure(IndexError, message), data(index))
    return position


def sliced(entry: slice, length: Index, capacity: int) -> tuple[Axis, int]:
    """What `slice.indices` does, and the most items that the slice can have."""
    step = 1 if entry.step is None else entry.step
    exceptions.check(compare("ne", step, 0), Failure(ValueError, "slice step cannot be zero"))
    backward = compare("lt", step, 0)
    low = select(backward, -1, 0)
    high = add(length, low)

    def clip(end: Index | None, default: Index) -> Index:
        if end is None:
            return default
        if is_fixed(end) and not symbols.is_symbol(capacity):
            end = max(min(end, capacity), -capacity - 1)
        negative = compare("lt", end, 0)
        inside = minimum(maximum(end, 0), high)
        if negative is False:
            return inside
        return select(negative, maximum(add(minimum(end, -1), length), low), inside)

    start = clip(entry.start, select(backward, high, low))
    size = count(start, clip(entry.stop, select(backward, low, high)), step)
    if symbols.is_symbol(capacity):
        return Axis(start, step, size), fixed_or(symbols.as_dimension(size), capacity)
    most = min(bounds(size)[1], capacity)
    if entry.start is not None and entry.stop is not None and not is_tracer(backward):
        ends = (entry.start, entry.stop) if backward else (entry.stop, entry.start)
        # If only the upper end were negative, it would count from the back.
        is_inside = bounds(ends[0])[0] >= 0
        width = (_greatest_difference if is_inside else difference)(*ends)
        if width is not None and width >= 0:
            most = min(most, width)
    return Axis(start, step, size if most else 0), most
