"""How numbers merge where paths join. Those of different types make a `Mixed`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.runtime.number_types import Variant
from tostatic.stage import mixed, numbers, state
from tostatic.stage.state import Guess, now
from tostatic.stage.values import Mixed, Scalar, is_jax, is_number

if TYPE_CHECKING:
    from tostatic.stage.join import Join, Source


def join_kind(value: Any) -> tuple[Any, ...] | None:
    if mixed.is_numeric(value):
        return (_merge,)
    return (_as_it_is, repr(value)) if is_number(value) else None


def regroup(join: Join, sources: Sequence[Source], kinds: list[Any]) -> list[Any]:
    """Constants stay apart if a run-time number would not do in their place."""
    found = {i: s.value for i, s in enumerate(sources) if kinds[i][0] is _merge}
    are_constants = len(found) > 1 and all(map(mixed.is_constant, found.values()))
    if are_constants and not join.loop and _guess() in now.lessons.dropped:
        return [(_as_it_is, repr(found[i])) if i in found else k for i, k in enumerate(kinds)]
    return kinds


def _guess() -> Guess:
    return Guess("merge", state.site())


def _as_it_is(join: Join, sources: Sequence[Source]) -> Any:
    return join.constant(sources)


def _identity(value: Any) -> Any:
    if mixed.is_constant(value):
        return type(value), repr(value)
    return (value.kind, id(value.data)) if isinstance(value, Scalar) else id(value)


def _merge(join: Join, sources: Sequence[Source]) -> Any:
    values = [source.value for source in sources]
    if len(set(map(_identity, values))) == 1 and join.outlives(values[0]) and not join.forced:
        return join.constant(sources)
    variants = mixed.variants_of(*values)
    wide = _variable(join, sources, widest := mixed.widest(variants))
    if len(variants) == 1:
        return wide
    join.outline.append(variants)
    groups: dict[Variant, list[Source]] = {x.any_value: [] for x in variants}
    for source in sources:
        for flag, option in mixed.options(source.value):
            flags = source.flags if flag is True else (*source.flags, flag)
            taken = source._replace(flags=flags, value=option)
            groups[mixed.variant_of(option).any_value].append(taken)

    def merged(variant: Variant, group: list[Source]) -> Any:
        if variant.constant is not None or variant.shares(widest):
            return mixed.number_as(variant, mixed.data(wide))
        return _variable(join, group, variant)

    flags = tuple(map(join.flag, groups.values()))
    return Mixed(tuple(zip(flags, map(merged, variants, groups.values()))), wide)


def _variable(join: Join, sources: Sequence[Source], variant: Variant) -> Any:
    join.outline.append(variant.kind)
    dtype, is_weak = variant.dtype, variant.is_weak
    data = join.phi(variant.data_type, sources, lambda x: mixed.converted(x, dtype, is_weak))
    result = mixed.number_as(variant, data)
    if join.loop or join.given or is_jax(result):
        return result
    options = [x for source in sources for _, x in mixed.options(source.value)]
    if all(map(mixed.is_constant, options)) and now.guess(_guess()):
        data.needs = frozenset([_guess()])
    if dtype == np.int64 and all(mixed.variant_of(x).dtype == dtype for x in options):
        ends = [end for s in sources for end in numbers.bounds(mixed.wide_of(s.value))]
        numbers.bounded(result, min(ends), max(ends))
    return result
