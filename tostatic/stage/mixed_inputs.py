"""Outside numbers whose type changes from call to call, as the function's own results make it.

A program for each pattern of their types would be too many, so they come in with flags.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tostatic.ir.ops import BOOL
from tostatic.ir.program import Type
from tostatic.stage import anatomy, mixed, numbers, rows
from tostatic.stage.mixed import Variant
from tostatic.stage.state import Guess, Lessons, Restage, now
from tostatic.stage.values import Mixed, Scalar, is_tracer

if TYPE_CHECKING:
    from tostatic.stage.outside import Outside

_ITEM = re.compile(r"(?<!^args)(?<!^kwargs)\[[^][]*\]")


def note_given(variants: Sequence[Variant]) -> None:
    """The function gives or writes a number that may have any of these types."""
    now.lessons.given_types.update(variant.any_value for variant in variants)


def variants_at(value: Any, path: str) -> tuple[Variant, ...]:
    """The types that an outside number is taken to have, if they are several.

    The items of a container are taken together, since one after another would change its type.
    """
    lessons, group, own = now.lessons, _ITEM.sub("[]", path), _variant(value)
    if own is None:
        return ()
    pair, known = {own, lessons.types.get(path, own)}, lessons.mixed.get(group, frozenset())
    lessons.types[path] = own
    if len(pair) > 1 and pair <= lessons.given_types and not pair <= known:
        lessons.mixed[group] = known | pair
        raise Restage  # The items before it have come in already.
    is_mixed = own in known and not now.is_transformed and now.guess(Guess("number", path))
    return mixed.united(known) if is_mixed else ()


def sources(variants: Sequence[Variant]) -> list[tuple[Type, Callable[[Any], Any]]]:
    """The inputs that stand for such a number, each with what computes it from the number."""
    widest = mixed.widest(variants)
    return [
        (widest.data_type, partial(_converted, widest)),
        *((BOOL, partial(_has_type, variant)) for variant in variants),
        *((x.data_type, partial(_if_own, x)) for x in variants if not x.shares(widest)),
    ]


def number(variants: Sequence[Variant], inputs: Sequence[Any]) -> Mixed:
    """It records no op, because the number outlives the branch in which it is first read."""
    wide, widest, own = inputs[0], mixed.widest(variants), iter(inputs[1 + len(variants) :])
    options = [x.number(wide if x.shares(widest) else next(own)) for x in variants]
    return Mixed(tuple(zip(inputs[1:], options)), widest.number(wide))


def inputs_of(number: Mixed) -> list[Any]:
    flags = [flag for flag, _ in number.options]
    wide, *options = (mixed.data(x) for x in (number.wide, *(x for _, x in number.options)))
    return [wide, *flags, *(data for data in options if data is not wide)]


def foresee(lessons: Lessons, outside: Outside) -> None:
    """Teach what later calls would: a number that is read may be any that is written over it."""
    for place in outside.written:
        written = mixed_types(place.get())
        for value in filter(mixed.is_numeric, anatomy.leaves(place.initial, (Mixed, Scalar))):
            path = outside.paths.get(id(mixed.data(mixed.wide_of(value))))
            if path and not written.isdisjoint(own := mixed.variants_of(value)):
                group = _ITEM.sub("[]", path)
                lessons.mixed[group] = lessons.mixed.get(group, frozenset()) | written | {*own}


def _variant(value: Any) -> Variant | None:
    is_numeric = not is_tracer(value) and mixed.is_numeric(value)
    return mixed.variant_of(value).any_value if is_numeric else None


# On the host


def is_among(variants: Collection[Variant], value: Any) -> bool:
    return _variant(value) in variants


def _has_type(variant: Variant, value: Any) -> np.bool_:
    return np.bool_(_variant(value) == variant)


def _converted(variant: Variant, value: Any) -> Any:
    if variant.kind is jax.Array and _has_type(variant, value):
        return value
    with np.errstate(all="ignore"):
        data = np.asarray(value).astype(variant.dtype)
    if variant.kind is not jax.Array:
        return data[()]
    with jax.enable_x64(True):
        return numbers.cast(data, variant.dtype, variant.is_weak)


def _if_own(variant: Variant, value: Any) -> Any:
    return _converted(variant, value if _has_type(variant, value) else 0)


def fit(items: Collection[Any], kinds: Collection[type]) -> bool:
    """Whether these are all numbers of the `kinds`, and have 64 bits at most."""
    found = set(map(type, items))
    if int not in found or not found <= set(kinds):
        return found <= set(kinds)
    ints = [x for x in items if type(x) is int] if len(found) > 1 else items
    return min(ints) >= numbers.LOWEST and max(ints) <= numbers.HIGHEST


def packed(items: Collection[Any], capacity: int, variants: Sequence[Variant]) -> list[Any]:
    """As `mixed.pack`, for a whole list."""
    arrays = [np.zeros(capacity, dtype) for dtype in mixed.packed_dtypes(variants)]
    columns: list[Any] = [items, *([type(x) is v.kind for x in items] for v in variants[:-1])]
    columns += ([x if type(x) is v.kind else 0 for x in items] for v in mixed.apart(variants))
    if variants[1:] and arrays[0].dtype.kind in "iu":  # An int that is too large for it wraps.
        columns[0] = np.array([int(x) % 2**64 for x in items], np.uint64)
    with np.errstate(all="ignore"):
        for array, column in zip(arrays, columns):
            array[: len(items)] = column
    return arrays


def mixed_types(value: Any) -> set[Variant]:
    """The types of the numbers in `value` whose type differs by path or by item."""
    groups: list[Sequence[Variant]] = []
    for part in anatomy.leaves(value, (Mixed, rows.Rows)):
        if isinstance(part, rows.Rows):
            groups += [column.variants for column in part.plan.columns]
        elif isinstance(part, Mixed):
            groups.append(mixed.variants_of(part))
    return {variant.any_value for group in groups if group[1:] for variant in group}
