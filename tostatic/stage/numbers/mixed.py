"""Numbers whose type differs by path: which types they may have, and how they lie in arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.dtypes import is_tracer
from tostatic.runtime import number_types
from tostatic.runtime.number_types import Variant
from tostatic.runtime.steps import Build
from tostatic.stage.core import calls, choices, flow, operations
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.choices import Option
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Choice, Record, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import (
    error_modes,
    indices,
    number_inputs,
    number_joins,
    number_prelude,
    scalars,
)


@record
class Mixed(Choice):
    """A choice among numbers of different types, one option for each type.

    wide: the number on every path, converted to the type of their sum. A step that would convert
    it so anyway takes this, and the flags are then dead code.
    """

    wide: Any

    holds_numbers = True
    taken_apart = Record.taken_apart
    __iter__ = __len__ = None  # type: ignore[assignment]

    def as_index(self) -> indices.Index:
        return operations.index(choices.single(as_index(self)))

    def merging(self, paths: Join) -> Merging:
        return number_joins.merging(self)

    def number_types(self) -> set[Variant]:
        variants = variants_of(self)
        return {variant.any_value for variant in variants if variants[1:]}

    def built(self, recipe: Recipe) -> Build:
        if recipe.is_live:
            number_inputs.note_given(variants_of(self))
        *narrow, (_, last) = choices.possible(self)
        return recipe.choice([(False, self.wide), *narrow, (True, last)])

    def to_library(self, bridge: Bridge) -> object:
        if bridge.terms.widens and (bridge.terms.mode is Mode.JAX or scalars.is_jax(self.wide)):
            return bridge.export(self.wide)
        for _, option in self.options if bridge.terms.mode is Mode.CONSTANT else ():
            bridge.export(option)  # If one is refused, no branch would help.
        return super().to_library(bridge)

    def stored_as(self, dtype: np.dtype) -> object:
        is_safe = dtype.kind in ("c" if variant_of(self.wide).dtype.kind == "c" else "fc")
        is_exact = all(holds(dtype, option) for _, option in self.options)
        if is_exact or (is_safe and not error_modes.heeded()):
            return indices.scalar(converted(self, dtype), dtype.type)
        return choices.split(self, lambda x: calls.call(number_prelude.as_element, x, dtype))


def is_numeric(value: object) -> bool:
    """Whether it is a `Mixed`, or could be an option of one."""
    if scalars.is_number(value):
        return indices.fits(value, type_of(value))
    if scalars.is_jax(array := scalars.padded_of(value)):
        return not array.shape and isinstance(array.dtype, np.dtype)
    return isinstance(value, Mixed)


def is_constant(number: object) -> bool:
    return scalars.is_number(number) and indices.are_fixed([number])


def variant_of(number: object) -> Variant:
    if scalars.is_jax(number):
        return Variant(jax.Array, number.dtype, jax.typeof(number).weak_type)
    variant = number_types.of_kind(type_of(number))
    # A NaN that we made anew would not be the object that a container finds by its identity.
    if is_constant(number) and number == number:
        return variant._replace(constant=indices.data(number).tobytes())
    return variant


def options(value: object) -> Sequence[Option]:
    return value.options if isinstance(value, Mixed) else [(True, value)]


def wide_of(value: object) -> Any:
    return value.wide if isinstance(value, Mixed) else value


def variants_of(*values: object) -> tuple[Variant, ...]:
    return number_types.united(variant_of(x) for value in values for _, x in options(value))


def widest(variants: Sequence[Variant]) -> Variant:
    return number_types.widest(variants, caller.x64)


def jax_result(variants: Sequence[Variant]) -> Variant:
    return number_types.jax_result(variants, caller.x64)


def number_as(variant: Variant, data: Any = None) -> Any:
    """The number of this type that has this data, unless the variant has one value only."""
    if variant.constant is not None:
        return variant.kind(np.frombuffer(variant.constant, variant.dtype)[0])
    return data if variant.kind is jax.Array else scalars.Scalar(data, variant.kind)


def holds(dtype: np.dtype, number: Any) -> bool:
    """Whether `number` has the very same value as one of this dtype."""
    own = variant_of(number).dtype
    if own.kind == "c" and dtype.kind != "c":
        return False
    if is_constant(number):
        value = np.asarray(number)
        return bool(value.astype(dtype).item() == value.item() or own == dtype)
    if own.kind not in "iu" or dtype.kind == "b":
        return np.can_cast(own, dtype)
    low, high = (-(2**64), 2**64) if scalars.is_jax(number) else indices.bounds(number)
    low, high = max(low, np.iinfo(own).min), min(high if own != "u8" else 2**64, np.iinfo(own).max)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max
    return max(-low, high) <= 2 ** (jnp.finfo(dtype).nmant + 1)


def is_exact(value: Mixed) -> bool:
    """Whether its wide number has the very same value on every path."""
    dtype = variant_of(value.wide).dtype
    return all(holds(dtype, option) for _, option in value.options)


def converted(value: object, dtype: np.dtype, is_weak: bool = False) -> Any:
    """The data of a number, converted straight from the type that it has on the path taken."""
    if not isinstance(value, Mixed):
        return indices.converted(value, dtype, is_weak)
    if (wide := scalars.data_of(value.wide)).dtype == dtype or is_exact(value):
        return indices.converted(wide, dtype, is_weak)
    *others, (_, last) = value.options
    found = indices.converted(last, dtype)
    for flag, option in reversed(others):
        found = jnp.where(flag, indices.converted(option, dtype), found)
    return indices.converted(found, dtype, is_weak)


def as_index(value: object) -> Any:
    """The Python int for a `Mixed` of ints, where only its value matters. Else `value` itself."""
    if not isinstance(value := choices.narrow(value), Mixed):
        return value
    index = np.dtype(np.int64)
    if all(variant_of(x).dtype.kind in "iu" and holds(index, x) for _, x in value.options):
        return indices.scalar(converted(value, index), int)
    return value


def either(flags: Iterable[Flag]) -> Flag:
    def two(a: Flag, b: Flag) -> Flag:
        if not is_tracer(a):
            return a or b
        return lax.bitwise_or(a, b) if is_tracer(b) else b or a

    return functools.reduce(two, itertools.chain([False], flags))


def from_options(narrow: Sequence[Option], last: object, wide: object) -> object:
    """The number that is `last` unless one of the other options holds."""
    rest = flow.negate(either(flag for flag, _ in narrow))
    return choices.narrow(Mixed((*narrow, (rest, last)), wide))


# In arrays: the wide numbers, a flag for each type but the last, and the numbers that need more.


def pack(value: object, variants: Sequence[Variant]) -> list[Any]:
    found = {variant_of(x).any_value: (flag, x) for flag, x in options(value)}
    flags = [found.get(x.any_value, [False])[0] for x in variants[:-1]]
    own = [
        indices.converted(found.get(x, [0, 0])[1], x.dtype)
        for x in number_types.apart(variants, caller.x64)
    ]
    arrays = [flag if is_tracer(flag) else np.asarray(flag) for flag in flags]
    return [converted(value, widest(variants).dtype), *arrays, *own]


def unpack(arrays: Sequence[Any], variants: Sequence[Variant]) -> Any:
    """The number that `pack` gave these for. Of whole arrays, it is good only for converting."""
    wide, flags = arrays[0], arrays[1 : len(variants)]
    own = dict(zip(number_types.apart(variants, caller.x64), arrays[len(variants) :]))

    def number(variant: Variant) -> object:
        data = own.get(variant, wide)
        if variant.kind is jax.Array:
            return indices.converted(jnp.asarray(data), variant.dtype, variant.is_weak)
        is_open = variant.constant is None and not data.ndim
        return indices.scalar(data, variant.kind) if is_open else number_as(variant, data)

    *narrow, last = map(number, variants)
    if not narrow:
        return last
    if wide.ndim:
        flags = [*flags, ~functools.reduce(jnp.logical_or, flags)]
        return Mixed(tuple(zip(flags, [*narrow, last])), number(widest(variants)))
    return from_options(list(zip(flags, narrow)), last, number(widest(variants)))
