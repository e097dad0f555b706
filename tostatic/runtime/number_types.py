"""The types that a number may have, and how one of several types lies in a program's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base import dtypes
from tostatic.base.dtypes import HIGHEST, LOWEST, PYTHON_DTYPES, is_tracer
from tostatic.ir.ops import BOOL
from tostatic.ir.program import Type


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

    def shares(self, wide: Variant) -> bool:
        """Whether the data of the wide number is this one's too."""
        return (self.dtype, self.is_weak) == (wide.dtype, wide.is_weak)

    def for_promotion(self) -> Any:
        """What stands for it in NumPy's or JAX's `result_type`."""
        is_weak = self.is_weak or self.kind in PYTHON_DTYPES
        return np.zeros((), self.dtype).item() if is_weak else self.dtype


def of_kind(kind: type) -> Variant:
    return Variant(kind, dtypes.dtype_of(kind))


def united(variants: Iterable[Variant]) -> tuple[Variant, ...]:
    """One for each type. The widest comes last, because the last flag is seldom read."""
    found: dict[Variant, Variant] = {}
    for variant in dict.fromkeys(variants):
        found[variant.any_value] = variant.any_value if variant.any_value in found else variant

    def rank(x: Variant) -> tuple[Any, ...]:
        library = (x.kind not in PYTHON_DTYPES) + (x.kind is jax.Array)
        return library, "buifVc".find(x.dtype.kind), x.dtype.num, not x.is_weak, x.kind.__name__

    return tuple(sorted(found.values(), key=rank))


def widest(variants: Sequence[Variant], x64: bool) -> Variant:
    """The type of their sum."""
    if len(variants) == 1:
        return variants[0].any_value
    if any(x.kind is jax.Array for x in variants):
        return jax_result(variants, x64)
    with np.errstate(all="ignore"):
        return of_kind(type(sum((x.kind(0) for x in variants[1:]), variants[0].kind(0))))


def jax_result(variants: Sequence[Variant], x64: bool) -> Variant:
    samples = [x.for_promotion() for x in variants]
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("standard"):
        return Variant(jax.Array, *jax.dtypes.result_type(*samples, return_weak_type_flag=True))


def apart(variants: Sequence[Variant], x64: bool) -> list[Variant]:
    """Those that need an array of their own."""
    wide = widest(variants, x64)
    return [x for x in variants if x.constant is None and x.dtype != wide.dtype]


def packed_dtypes(variants: Sequence[Variant], x64: bool) -> list[np.dtype[Any]]:
    flags = [np.dtype(bool)] * (len(variants) - 1)
    return [widest(variants, x64).dtype, *flags, *(x.dtype for x in apart(variants, x64))]


def sources(variants: Sequence[Variant], x64: bool) -> list[tuple[Type, Callable[[Any], Any]]]:
    """The inputs that stand for such a number, each with what computes it from the number."""
    wide = widest(variants, x64)
    return [
        (wide.data_type, partial(_converted, wide)),
        *((BOOL, partial(_has_type, variant)) for variant in variants),
        *((x.data_type, partial(_if_own, x)) for x in variants if not x.shares(wide)),
    ]


def is_among(variants: Collection[Variant], value: object) -> bool:
    return variant_at_hand(value) in variants


def _has_type(variant: Variant, value: object) -> np.bool_:
    return np.bool_(variant_at_hand(value) == variant)


def _converted(variant: Variant, value: object) -> Any:
    if variant.kind is jax.Array and _has_type(variant, value):
        return value
    with np.errstate(all="ignore"):
        data = np.asarray(value).astype(variant.dtype)
    if variant.kind is not jax.Array:
        return data[()]
    with jax.enable_x64(True):
        return dtypes.cast(data, variant.dtype, variant.is_weak)


def _if_own(variant: Variant, value: object) -> Any:
    return _converted(variant, value if _has_type(variant, value) else 0)


def fit(items: Collection[Any], kinds: Collection[type]) -> bool:
    """Whether these are all numbers of the `kinds`, and have 64 bits at most."""
    found = set(map(type, items))
    if int not in found or not found <= set(kinds):
        return found <= set(kinds)
    ints = [x for x in items if type(x) is int] if len(found) > 1 else items
    return min(ints) >= dtypes.LOWEST and max(ints) <= dtypes.HIGHEST


def variants_among(items: Collection[Any]) -> set[Variant | None]:
    """`variant_at_hand` of each. For most types, one item tells of all."""
    samples = dict(zip(map(type, items), items))
    if dtypes.JAX_ARRAY in samples or (int in samples and not fit(items, samples)):
        return set(map(variant_at_hand, items))
    return set(map(variant_at_hand, samples.values()))


def packed(
    items: Collection[Any], capacity: int, variants: Sequence[Variant], x64: bool = True
) -> list[Any]:
    """As `mixed.pack`, for a whole list."""
    types, own = _packing(tuple(variants), x64)
    arrays = [np.zeros(capacity, dtype) for dtype in types]
    if variants[-1].kind is jax.Array:
        found = list(map(variant_at_hand, items))
        masks = {v: [x == v for x in found] for v in variants}
        items = [np.asarray(x)[()] if isinstance(x, jax.Array) else x for x in items]
    else:
        masks = {v: [type(x) is v.kind for x in items] for v in variants if variants[1:]}
    columns: list[Any] = [items, *(masks[v] for v in variants[:-1])]
    columns += ([x if is_own else 0 for x, is_own in zip(items, masks[v])] for v in own)
    if variants[1:] and arrays[0].dtype.kind in "iu":  # An int that is too large for it wraps.
        columns[0] = np.array([int(x) % 2**64 for x in items], np.uint64)
    with np.errstate(all="ignore"):
        for array, column in zip(arrays, columns):
            array[: len(items)] = column
    return arrays


@functools.cache
def _packing(variants: tuple[Variant, ...], x64: bool) -> tuple[list[np.dtype], list[Variant]]:
    return packed_dtypes(variants, x64), apart(variants, x64)


def limb(value: int, position: int) -> np.uint64:
    """64 bits of an int in two's complement, the lowest first."""
    return np.uint64(value >> 64 * position & 2**64 - 1)


def variant_at_hand(value: object) -> Variant | None:
    """The type of a real number of at most 64 bits, or of a real JAX array with no axes."""
    if isinstance(value, jax.Array):
        is_number = not (is_tracer(value) or value.shape) and isinstance(value.dtype, np.dtype)
        return Variant(jax.Array, value.dtype, jax.typeof(value).weak_type) if is_number else None
    if type(value) is int and not LOWEST <= value <= HIGHEST:
        return None
    is_number = type(value) in PYTHON_DTYPES or isinstance(value, (np.number, np.bool_))
    return of_kind(type(value)) if is_number else None
