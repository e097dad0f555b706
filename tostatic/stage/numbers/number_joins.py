"""How numbers merge where paths join. Those of different types make a `Mixed`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tostatic.runtime.number_types import Variant
from tostatic.stage.core import guesses, locations
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.protocol import type_of
from tostatic.stage.numbers import indices, long_ints, mixed, scalars, weak_types


def merging(number: object) -> Merging:
    if mixed.is_numeric(number):
        return Merging(_merge_and_mark, regroup=_keep_constants)
    return Merging(Join.constant, (repr(number),), long_ints.into_long)


def _keep_constants(join: Join, sources: Sequence[Arrival], kinds: list[Merging]) -> list[Merging]:
    """Constants stay apart if a run-time number would not do in their place."""
    found = {i: s.value for i, s in enumerate(sources) if kinds[i].combine is _merge_and_mark}
    are_constants = len(found) > 1 and all(map(mixed.is_constant, found.values()))
    if are_constants and not join.loop and guesses.is_dropped(_guess()):
        apart = {i: Merging(Join.constant, (repr(x),)) for i, x in found.items()}
        return [apart.get(i, kind) for i, kind in enumerate(kinds)]
    return kinds


def _guess() -> Guess:
    return Guess(Bet.MERGE, locations.site_or_line())


def _merge_and_mark(join: Join, sources: Sequence[Arrival]) -> object:
    return weak_types.after_join(join, sources, _merge(join, sources))


def _identity(number: object) -> tuple[type, object]:
    if mixed.is_constant(number):
        return type(number), repr(number)
    return type_of(number), id(scalars.data_of(number))


def _merge(join: Join, sources: Sequence[Arrival]) -> object:
    values = [source.value for source in sources]
    if len(set(map(_identity, values))) == 1 and join.outlives(values[0]) and not join.forced:
        return join.constant(sources)
    variants = mixed.variants_of(*values)
    wide = _variable(join, sources, widest := mixed.widest(variants))
    if len(variants) == 1:
        return wide
    groups: dict[Variant, list[Arrival]] = {x.any_value: [] for x in variants}
    for source in sources:
        for flag, option in mixed.options(source.value):
            flags = source.flags if flag is True else (*source.flags, flag)
            taken = source._replace(flags=flags, value=option)
            groups[mixed.variant_of(option).any_value].append(taken)

    def merged(variant: Variant, group: list[Arrival]) -> object:
        if variant.constant is not None or variant.shares(widest):
            return mixed.number_as(variant, scalars.data_of(wide))
        return _variable(join, group, variant)

    flags = tuple(map(join.flag, groups.values()))
    return mixed.Mixed(tuple(zip(flags, map(merged, variants, groups.values()))), wide)


def _variable(join: Join, sources: Sequence[Arrival], variant: Variant) -> object:
    dtype, is_weak = variant.dtype, variant.is_weak
    data = join.phi(variant.data_type, sources, lambda x: mixed.converted(x, dtype, is_weak))
    result = mixed.number_as(variant, data)
    if join.loop or join.given or scalars.is_jax(result):
        return result
    options = [x for source in sources for _, x in mixed.options(source.value)]
    if all(map(mixed.is_constant, options)) and guesses.make(_guess()):
        data.causes = frozenset([_guess()])
    if dtype == np.int64 and all(mixed.variant_of(x).dtype == dtype for x in options):
        ends = [end for s in sources for end in indices.bounds(mixed.wide_of(s.value))]
        indices.bounded(result, min(ends), max(ends))
    return result
