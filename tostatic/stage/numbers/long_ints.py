"""Python ints that may not fit an int64, such as a hash's state: kept, merged and handed on."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from jax import lax

from tostatic.base.checks import Failure
from tostatic.base.dtypes import HIGHEST, LOWEST
from tostatic.errors import RunError
from tostatic.ir.program import Type
from tostatic.runtime import number_types, steps
from tostatic.runtime.guards import Test
from tostatic.runtime.steps import Build
from tostatic.scalars import limbs
from tostatic.scalars.limbs import Long
from tostatic.stage.core import calls, exceptions, flow, guesses, lazy_checks, outside, trace
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import Causes
from tostatic.stage.core.protocol import Parts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Symbolic, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers import indices, scalars

Bounds = tuple[int, int]
KEPT_BITS = 128  # Where paths join, or a loop could make it longer on each attempt.
LIMB = Type((), np.dtype(np.uint64))
_TOO_LONG = Failure(
    RunError,
    f"a Python int computed at run time does not fit in {KEPT_BITS} bits. "
    "Reduce it (with % or &) before the end of the branch or the trip that makes it.",
)
_NOT_AN_INDEX = Failure(
    RunError,
    "a Python int is used as an index, or by a library, and does not fit in 64 bits with a sign. "
    "Reduce it first (with %, & or >>), or convert it with `float` or `np.uint64`.",
)


@record
class LongInt(Symbolic):
    """An int within `bounds`. limbs: scalars of uint64, as many as `rounded(bounds)` needs."""

    limbs: tuple[Any, ...]
    bounds: Bounds
    __iter__ = __len__ = None  # type: ignore[assignment]

    @property
    def python_type(self) -> type:
        return int

    def taken_apart(self) -> Parts:
        bounds = rounded(self.bounds)
        return Parts((LongInt, bounds), self.limbs, lambda new: LongInt(tuple(new), bounds))

    def narrowed(self, failure: Failure = _NOT_AN_INDEX) -> indices.Index:
        """The same as an int64, or a `RunError`."""
        if id(data := scalars.data_of(self.limbs[0])) in outside.inputs.sources:
            guesses.drop(*data.causes)  # As a constant, it serves any use.
        number = long_of(self)
        exceptions.check(flow.negate(limbs.is_outside(number, LOWEST, HIGHEST)), failure)
        return wrapped(number)

    def attribute(self, name: str) -> object:
        if name in ("bit_length", "bit_count"):
            return types.MethodType(_count_bits, (name, self))
        if callable(method := getattr(int, name)):
            return types.MethodType(method, self)
        return self if name in ("real", "numerator") else getattr(1, name)

    def as_truth(self) -> trace.Flag:
        return limbs.differs(long_of(self), limbs.constant(0))

    def as_index(self) -> indices.Index:
        return self.narrowed()

    def as_hash(self) -> indices.Index:
        return indices.scalar(indices.converted(limbs.as_array(long_of(self)[0]), np.int64), int)

    def merging(self, paths: Join) -> Merging:
        return Merging(_merge, regroup=into_long)

    def built(self, recipe: Recipe) -> Build:
        build = built([partial(steps.number, True, recipe.of(limb)) for limb in self.limbs])
        half = 1 << 64 * len(self.limbs) - 1
        signing = (operator.add, half), (operator.mod, 2 * half), (operator.add, -half)
        for function, constant in signing if self.bounds[0] < 0 else ():
            build = partial(steps.apply, function, [build, recipe.of(constant)])
        return build

    def to_library(self, bridge: Bridge) -> object:
        if bridge.terms.mode in (Mode.KEEP, Mode.CONSTANT):
            return super().to_library(bridge)
        return bridge.export(self.narrowed())

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return convert(self.narrowed())

    def stored_as(self, dtype: np.dtype) -> object:
        if dtype.kind in "fcb":
            return calls.call(bool if dtype.kind == "b" else float, self)
        number, room = long_of(self), np.iinfo(dtype)
        failure = Failure(OverflowError, f"Python integer out of bounds for {dtype}")
        exceptions.check(flow.negate(limbs.is_outside(number, room.min, room.max)), failure)
        return indices.scalar(indices.converted(limbs.as_array(number[0]), dtype), dtype.type)


def to_float(number: LongInt) -> object:
    return indices.scalar(limbs.to_float(long_of(number)), float)


def _count_bits(bound: tuple[str, LongInt]) -> object:
    return int_of(getattr(limbs, bound[0])(long_of(bound[1])))


def rounded(bounds: Bounds) -> Bounds:
    """To whole limbs. Such ranges are few, and no bitwise operator leaves one."""
    low, high = bounds
    top = 1 << 64 * limbs.count_for(0, max(high, ~low))
    return -top * (low < 0), top - 1


def kept(bounds: Bounds) -> Bounds:
    return max(bounds[0], -(2**KEPT_BITS)), min(bounds[1], 2**KEPT_BITS - 1)


def hull(*ranges: Bounds) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def built(parts: Sequence[Build]) -> Build:
    """How the host makes an int of its limbs. The last has its sign."""
    *lower, build = parts
    for limb in reversed(lower):
        build = partial(steps.apply, steps.long_int, [build, limb])
    return build


# Between staged ints and their limbs


def is_int(value: object) -> bool:
    """Whether it is a Python int that has limbs, constant or not."""
    if type(value) is int:
        return value.bit_length() <= limbs.MOST_BITS
    return isinstance(value, LongInt) or (isinstance(value, scalars.Scalar) and value.kind is int)


def is_long(value: object) -> TypeGuard[LongInt | int]:
    """Whether it is such an int, and one that an int64 may not hold."""
    if type(value) is int:
        return not LOWEST <= value <= HIGHEST and is_int(value)
    return isinstance(value, LongInt)


def bounds_of(value: Any) -> Bounds:
    return value.bounds if isinstance(value, LongInt) else indices.bounds(value)


def long_of(value: Any) -> Long:
    """The limbs of an int, for a step that goes on to use them or their bounds."""
    if isinstance(value, scalars.Scalar):
        return limbs.of_array(value.data, *indices.bounds(value))
    if not isinstance(value, LongInt):
        return limbs.constant(value)
    data = [x.data if isinstance(x, scalars.Scalar) else int(x) for x in value.limbs]
    if value.bounds[0] == -(2**KEPT_BITS) or value.bounds[1] == 2**KEPT_BITS - 1:
        lazy_checks.need(data[0])  # A join may have cut it to that.
    return Long(data, *value.bounds)


def wrapped(number: Long) -> indices.Index:
    """Its lowest limb as an int64, for a number that is known to fit one."""
    data = indices.converted(limbs.as_array(number[0]), np.int64)
    return indices.bounded(
        indices.scalar(data, int), max(number.low, LOWEST), min(number.high, HIGHEST)
    )


def int_of(number: Long) -> indices.Index | LongInt:
    low, high = bounds = number.low, number.high
    if low >= LOWEST and high <= HIGHEST:
        return wrapped(number)
    parts = tuple(indices.scalar(x, np.uint64) for x in packed(number, bounds))
    if indices.are_fixed(parts):
        return int.from_bytes(np.array(parts, "<u8").tobytes(), "little", signed=low < 0)
    return LongInt(parts, bounds)


def narrowed(value: object) -> object:
    return value.narrowed() if isinstance(value, LongInt) else value


def packed(number: Long, bounds: Bounds) -> list[Any]:
    """The limbs that a `LongInt` with these bounds has."""
    return [limbs.as_array(number[i]) for i in range(limbs.count_for(*rounded(bounds)))]


def unpacked(arrays: Sequence[Any], bounds: Bounds) -> indices.Index | LongInt:
    known = map(trace.constant_of, arrays)
    return int_of(Long([x if k is None else int(k) for x, k in zip(arrays, known)], *bounds))


def of_unsigned(data: Any) -> indices.Index | LongInt:
    """The Python int for a uint64."""
    return unpacked([data], (0, limbs.ONES))


# Where paths join


def into_long(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    """Long constants stay apart, which serves any use, unless a loop makes ever new ones."""
    values = [source.value for source in sources]
    are_many = join.loop and len({x for x in values if type(x) is int and is_long(x)}) > 1
    if not (are_many or LongInt in map(type, values)):
        return mergings
    return [Merging(_merge) if is_int(x) else own for x, own in zip(values, mergings)]


def _merge(join: Join, sources: Sequence[Arrival]) -> object:
    values = [source.value for source in sources]
    if all(x is values[0] for x in values) and join.outlives(values[0]) and not join.forced:
        return values[0]
    found = hull(*map(bounds_of, values))
    bounds = kept(rounded(found) if join.loop else found)

    def fitted(value: Any) -> list[Any]:
        data = packed(number := long_of(value), bounds)
        if (is_lost := limbs.is_outside(number, *bounds)) is not False:
            # A variable that is only a step on the way may be longer, if nothing reads it again.
            fits = recording.builder.stage_value(flow.negate(is_lost))
            data[0] = lax.select(fits, data[0], np.uint64(0))
            _, checks = lazy_checks.recorded(_TOO_LONG, partial(exceptions.fail, fits, _TOO_LONG))
            lazy_checks.defer(checks, data[0])
        return data

    def limb(position: int, make: Callable[[], list[Any]]) -> object:
        return make()[position]

    makers = [source.having(functools.cache(partial(fitted, source.value))) for source in sources]
    count = limbs.count_for(*rounded(bounds))
    data = [join.phi(LIMB, makers, partial(limb, i)) for i in range(count)]
    return LongInt(tuple(scalars.Scalar(x, np.uint64) for x in data), bounds)


# From outside


def as_input(found: outside.Found, bounds: Bounds, causes: Causes) -> LongInt:
    _, source, path = found
    low, high = bounds
    guards.require(Test.AT_LEAST, source, low, path)
    guards.require(Test.AT_MOST, source, high, path)
    parts = (source.through(number_types.limb, i) for i in range(limbs.count_for(*bounds)))
    data = (outside.new_input(LIMB, part, path, causes) for part in parts)
    return LongInt(tuple(scalars.Scalar(x, np.uint64) for x in data), bounds)
