"""Numbers whose type differs by path: which types they may have, and how they lie in arrays."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.ir.program import Type
from tostatic.stage import numbers
from tostatic.stage.state import now
from tostatic.stage.values import (
    PYTHON_DTYPES,
    Mixed,
    Ragged,
    Scalar,
    is_jax,
    is_number,
    is_tracer,
    type_of,
)

Flag = Any  # A bool or a tracer.
Option = tuple[Flag, Any]


class Variant(NamedTuple):
    """A type that a number may have. A JAX array with no axes is a number too.

    constant: the bytes of its value, if it has only one value as this type.
    """

    kind: type
    dtype: np.dtype[Any]
    is_weak: bool = False
    constant: bytes | None = None

    @property
    def any_value(self) -> Variant:
        return self._replace(constant=None)

    @property
    def data_type(self) -> Type:
        return Type((), self.dtype, weak_type=self.is_weak)

    def number(self, data: Any = None) -> Any:
        if self.constant is not None:
            return self.kind(np.frombuffer(self.constant, self.dtype)[0])
        return data if self.kind is jax.Array else Scalar(data, self.kind)

    def shares(self, wide: Variant) -> bool:
        """Whether the data of the wide number is this one's too."""
        return (self.dtype, self.is_weak) == (wide.dtype, wide.is_weak)

    def for_promotion(self) -> Any:
        """What stands for it in NumPy's or JAX's `result_type`."""
        is_weak = self.is_weak or self.kind in PYTHON_DTYPES
        return np.zeros((), self.dtype).item() if is_weak else self.dtype


def is_numeric(value: Any) -> bool:
    """Whether it is a `Mixed`, or could be an option of one."""
    if is_number(value):
        return numbers.fits(value, type_of(value))
    if is_jax(value) and not isinstance(value, Ragged):
        return not value.shape and isinstance(value.dtype, np.dtype)
    return isinstance(value, Mixed)


def is_constant(number: Any) -> bool:
    return is_number(number) and not isinstance(number, Scalar)


def of_kind(kind: type) -> Variant:
    return Variant(kind, numbers.dtype_of(kind))


def variant_of(number: Any) -> Variant:
    if is_jax(number):
        return Variant(jax.Array, number.dtype, jax.typeof(number).weak_type)
    variant = of_kind(type_of(number))
    # A NaN that we made anew would not be the object that a container finds by its identity.
    if is_constant(number) and number == number:
        return variant._replace(constant=numbers.data(number).tobytes())
    return variant


def options(value: Any) -> Sequence[Option]:
    return value.options if isinstance(value, Mixed) else [(True, value)]


def wide_of(value: Any) -> Any:
    return value.wide if isinstance(value, Mixed) else value


def data(number: Any) -> Any:
    return number.data if isinstance(number, Scalar) else number


def variants_of(*values: Any) -> tuple[Variant, ...]:
    return united(variant_of(x) for value in values for _, x in options(value))


def united(variants: Iterable[Variant]) -> tuple[Variant, ...]:
    """One for each type. The widest comes last, because the last flag is seldom read."""
    found: dict[Variant, Variant] = {}
    for variant in dict.fromkeys(variants):
        found[variant.any_value] = variant.any_value if variant.any_value in found else variant

    def rank(x: Variant) -> tuple[Any, ...]:
        library = (x.kind not in PYTHON_DTYPES) + (x.kind is jax.Array)
        return library, "buifVc".find(x.dtype.kind), x.dtype.num, not x.is_weak, x.kind.__name__

    return tuple(sorted(found.values(), key=rank))


def widest(variants: Sequence[Variant]) -> Variant:
    """The type of their sum."""
    if len(variants) == 1:
        return variants[0].any_value
    if any(x.kind is jax.Array for x in variants):
        return jax_result(variants)
    with np.errstate(all="ignore"):
        return of_kind(type(sum((x.kind(0) for x in variants[1:]), variants[0].kind(0))))


def jax_result(variants: Sequence[Variant]) -> Variant:
    samples = [x.for_promotion() for x in variants]
    with jax.enable_x64(now.x64), jax.numpy_dtype_promotion("standard"):
        return Variant(jax.Array, *jax.dtypes.result_type(*samples, return_weak_type_flag=True))


def holds(dtype: np.dtype[Any], number: Any) -> bool:
    """Whether `number` has the very same value as one of this dtype."""
    own = variant_of(number).dtype
    if own.kind == "c" and dtype.kind != "c":
        return False
    if is_constant(number):
        value = np.asarray(number)
        return bool(value.astype(dtype).item() == value.item() or own == dtype)
    if own.kind not in "iu" or dtype.kind == "b":
        return np.can_cast(own, dtype)
    low, high = numbers.bounds(number) if isinstance(number, Scalar) else (-(2**64), 2**64)
    low, high = max(low, np.iinfo(own).min), min(high if own != "u8" else 2**64, np.iinfo(own).max)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max
    return max(-low, high) <= 2 ** (jnp.finfo(dtype).nmant + 1)


def is_exact(value: Mixed) -> bool:
    """Whether its wide number has the very same value on every path."""
    dtype = variant_of(value.wide).dtype
    return all(holds(dtype, option) for _, option in value.options)


def converted(value: Any, dtype: np.dtype[Any], is_weak: bool = False) -> Any:
    """The data of a number, converted straight from the type that it has on the path taken."""
    if not isinstance(value, Mixed):
        return numbers.converted(value, dtype, is_weak)
    if (wide := data(value.wide)).dtype == dtype or is_exact(value):
        return numbers.converted(wide, dtype, is_weak)
    *others, (_, last) = value.options
    found = numbers.converted(last, dtype)
    for flag, option in reversed(others):
        found = jnp.where(flag, numbers.converted(option, dtype), found)
    return numbers.converted(found, dtype, is_weak)


def as_index(value: Any) -> Any:
    """The Python int for a `Mixed` of ints, where only its value matters. Else `value` itself."""
    if not isinstance(value := now.flow.narrow(value), Mixed):
        return value
    index = np.dtype(np.int64)
    if all(variant_of(x).dtype.kind in "iu" and holds(index, x) for _, x in value.options):
        return numbers.scalar(converted(value, index), int)
    return value


def either(flags: Iterable[Flag]) -> Flag:
    def two(a: Flag, b: Flag) -> Flag:
        if not is_tracer(a):
            return a or b
        return lax.bitwise_or(a, b) if is_tracer(b) else b or a

    return functools.reduce(two, flags, False)


def of(narrow: Sequence[Option], last: Any, wide: Any) -> Any:
    """The number that is `last` unless one of the other options holds."""
    rest = now.flow.negate(either(flag for flag, _ in narrow))
    return now.flow.narrow(Mixed((*narrow, (rest, last)), wide))


# In arrays: the wide numbers, a flag for each type but the last, and the numbers that need more.


def apart(variants: Sequence[Variant]) -> list[Variant]:
    """Those that need an array of their own."""
    wide = widest(variants)
    return [x for x in variants if x.constant is None and x.dtype != wide.dtype]


def packed_dtypes(variants: Sequence[Variant]) -> list[np.dtype[Any]]:
    flags = [np.dtype(bool)] * (len(variants) - 1)
    return [widest(variants).dtype, *flags, *(x.dtype for x in apart(variants))]


def pack(value: Any, variants: Sequence[Variant]) -> list[Any]:
    found = {variant_of(x).any_value: (flag, x) for flag, x in options(value)}
    flags = [found.get(x.any_value, [False])[0] for x in variants[:-1]]
    own = [numbers.converted(found.get(x, [0, 0])[1], x.dtype) for x in apart(variants)]
    flags = [flag if is_tracer(flag) else np.asarray(flag) for flag in flags]
    return [converted(value, widest(variants).dtype), *flags, *own]


def unpack(arrays: Sequence[Any], variants: Sequence[Variant]) -> Any:
    """The number that `pack` gave these for. Of whole arrays, it is good only for converting."""
    wide, flags = arrays[0], arrays[1 : len(variants)]
    own = dict(zip(apart(variants), arrays[len(variants) :]))

    def number(variant: Variant) -> Any:
        data = own.get(variant, wide)
        if variant.kind is jax.Array:
            return numbers.converted(jnp.asarray(data), variant.dtype, variant.is_weak)
        is_open = variant.constant is None and not data.ndim
        return numbers.scalar(data, variant.kind) if is_open else variant.number(data)

    *narrow, last = map(number, variants)
    if not narrow:
        return last
    if wide.ndim:
        flags = [*flags, ~functools.reduce(jnp.logical_or, flags)]
        return Mixed(tuple(zip(flags, [*narrow, last])), number(widest(variants)))
    return of(list(zip(flags, narrow)), last, number(widest(variants)))
