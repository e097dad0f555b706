"""Outside numbers: constants at first, and inputs once they have changed.

The function's own results may change their types from call to call. A program for each pattern of
types would be too many, so such numbers come in with flags.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from tostatic.base.dtypes import HIGHEST, LOWEST, PYTHON_DTYPES
from tostatic.ir.program import Type
from tostatic.runtime import number_types
from tostatic.runtime.guards import Aspect, Test
from tostatic.runtime.number_types import Variant
from tostatic.stage.core import guesses, outside, protocol
from tostatic.stage.core.attempts import attempt, caller, guards
from tostatic.stage.core.heap import Place
from tostatic.stage.core.lessons import Bet, Guess, Lessons, Restage
from tostatic.stage.core.outside import Found
from tostatic.stage.numbers import long_ints, mixed, open_sizes, scalars

_ITEM = re.compile(r"(?<!^args)(?<!^kwargs)\[[^][]*\]")


def note_given(variants: Sequence[Variant]) -> None:
    """The function gives or writes a number that may have any of these types."""
    attempt.lessons.given_types.update(variant.any_value for variant in variants)


def _variants_at(value: object, path: str) -> tuple[Variant, ...]:
    """The types that an outside number is taken to have, if they are several.

    The items of a container are taken together, since one after another would change its type.
    """
    if (own := number_types.variant_at_hand(value)) is None:
        return ()
    lessons, group = attempt.lessons, _ITEM.sub("[]", path)
    pair, known = {own, lessons.types.get(path, own)}, lessons.mixed.get(group, frozenset())
    lessons.types[path] = own
    if len(pair) > 1 and pair <= lessons.given_types and not pair <= known:
        lessons.mixed[group] = known | pair
        raise Restage  # The items before it have come in already.
    is_mixed = own in known and not caller.is_transformed and guesses.make(Guess(Bet.NUMBER, path))
    return number_types.united(known) if is_mixed else ()


def as_mixed(found: Found) -> mixed.Mixed | None:
    """The number with flags for its type, if it has had several."""
    value, source, path = found
    if outside.inputs.wants_constants or not (variants := _variants_at(value, path)):
        return None
    outside.require_tracing(False)
    guards.holds(guards.answer(number_types.is_among, variants, source), Aspect("type", path))
    if variants[-1].kind is jax.Array:
        outside.note_jax()
    causes = frozenset([Guess(Bet.NUMBER, path)])
    wide, *rest = [
        outside.new_input(type, source.through(give), path, causes)
        for type, give in number_types.sources(variants, caller.x64)
    ]
    # No op is recorded, because the number outlives the branch in which it is first read.
    widest, own = mixed.widest(variants), iter(rest[len(variants) :])
    options = [mixed.number_as(x, wide if x.shares(widest) else next(own)) for x in variants]
    return mixed.Mixed(tuple(zip(rest, options)), mixed.number_as(widest, wide))


def inputs_of(number: mixed.Mixed) -> list[Any]:
    """Those that `as_mixed` has made for it."""
    flags = [flag for flag, _ in number.options]
    wide, *options = map(scalars.data_of, (number.wide, *(x for _, x in number.options)))
    return [wide, *flags, *(data for data in options if data is not wide)]


def python_number(found: Found) -> object:
    """A constant with a guard, or an input if its value has changed before."""
    (value, source, path), lessons, inputs = found, attempt.lessons, outside.inputs
    kind, guess, text = type(value), Guess(Bet.NUMBER, path), repr(value)
    inputs.numbers[path] = text
    if kind is int and (size := open_sizes.enter_length(path, value, source, path)) is not None:
        return scalars.Scalar(size, int)
    before = lessons.numbers.get(path, text)
    has_changed = before != text and _same_kind(before, text) and not inputs.wants_constants
    fits = kind is not int or LOWEST <= value <= HIGHEST
    may_vary = fits or value.bit_length() <= long_ints.KEPT_BITS
    if (has_changed or path in lessons.varying) and may_vary and guesses.make(guess):
        lessons.varying.add(path)
        if kind is int and (path in lessons.long or not fits):
            bounds = long_ints.hull((value, value), lessons.long.get(path, (0, 0)))
            return long_ints.as_input(found, long_ints.rounded(bounds), frozenset([guess]))
        if kind is int:
            guards.require(Test.AT_LEAST, source, LOWEST, path)
            guards.require(Test.AT_MOST, source, HIGHEST, path)
        dtype, causes = PYTHON_DTYPES[kind], frozenset([guess])
        data = outside.new_input(Type((), dtype), source.through(dtype.type), path, causes)
        return scalars.Scalar(data, kind)
    if kind is int or (kind is float and value != 0 and not math.isnan(value)):
        guards.equal(source, value, path)
    else:
        guards.equal(source.through(repr), text, path)
    if may_vary and not guesses.is_dropped(guess):
        inputs.constant_numbers.setdefault(inputs.reading, []).append(path)
    return value


def _same_kind(a: str, b: str) -> bool:
    return a.lstrip("-").isdigit() == b.lstrip("-").isdigit() and ("j" in a) == ("j" in b)


def foresee(lessons: Lessons, written: Iterable[Place], paths: dict[int, str]) -> None:
    """Teach what later calls would: a number that is read may be any that is written over it."""
    for place in written:
        given = protocol.of(place.get()).number_types()
        read = protocol.leaves(place.initial, (mixed.Mixed, scalars.Scalar))
        for value in filter(mixed.is_numeric, read):
            path = paths.get(id(scalars.data_of(mixed.wide_of(value))))
            if path and not given.isdisjoint(own := mixed.variants_of(value)):
                group = _ITEM.sub("[]", path)
                lessons.mixed[group] = lessons.mixed.get(group, frozenset()) | given | {*own}
        _foresee_long(lessons, place, paths)


def _foresee_long(lessons: Lessons, place: Place, paths: dict[int, str]) -> None:
    written = protocol.leaves(place.get(), (long_ints.LongInt,))
    given = [x.bounds for x in written if isinstance(x, long_ints.LongInt)]
    for value in protocol.leaves(place.initial, (scalars.Scalar,)) if given else ():
        if path := paths.get(id(scalars.data_of(value))):
            lessons.long[path] = long_ints.kept(long_ints.rounded(long_ints.hull(*given)))
