"""Outside numbers whose type changes from call to call, as the function's own results make it.

A program for each pattern of their types would be too many, so they come in with flags.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tostatic.runtime import number_types
from tostatic.runtime.number_types import Variant
from tostatic.stage import anatomy, mixed, rows
from tostatic.stage.state import Guess, Lessons, Restage, now
from tostatic.stage.values import Mixed, Scalar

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
    lessons, group, own = now.lessons, _ITEM.sub("[]", path), number_types.variant_at_hand(value)
    if own is None:
        return ()
    pair, known = {own, lessons.types.get(path, own)}, lessons.mixed.get(group, frozenset())
    lessons.types[path] = own
    if len(pair) > 1 and pair <= lessons.given_types and not pair <= known:
        lessons.mixed[group] = known | pair
        raise Restage  # The items before it have come in already.
    is_mixed = own in known and not now.is_transformed and now.guess(Guess("number", path))
    return number_types.united(known) if is_mixed else ()


def number(variants: Sequence[Variant], inputs: Sequence[Any]) -> Mixed:
    """It records no op, because the number outlives the branch in which it is first read."""
    wide, widest, own = inputs[0], mixed.widest(variants), iter(inputs[1 + len(variants) :])
    options = [mixed.number_as(x, wide if x.shares(widest) else next(own)) for x in variants]
    return Mixed(tuple(zip(inputs[1:], options)), mixed.number_as(widest, wide))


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


def mixed_types(value: Any) -> set[Variant]:
    """The types of the numbers in `value` whose type differs by path or by item."""
    groups: list[Sequence[Variant]] = []
    for part in anatomy.leaves(value, (Mixed, rows.Rows)):
        if isinstance(part, rows.Rows):
            groups += [column.variants for column in part.plan.columns]
        elif isinstance(part, Mixed):
            groups.append(mixed.variants_of(part))
    return {variant.any_value for group in groups if group[1:] for variant in group}
