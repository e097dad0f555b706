"""`reshape`, for NumPy and JAX alike, where the old or the new shape has a run-time size."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax.numpy as jnp

from tostatic.base.checks import Failure
from tostatic.sizes import formulas, padded, replay
from tostatic.stage.arrays import array_kind
from tostatic.stage.core import choices, exceptions, operations, outside
from tostatic.stage.core.trace import Flag
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import growth, indices
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import data_of


def run_time_shape(array: object, shape: object) -> list[Index] | None:
    """The new sizes, if this is a case for `reshaped`."""
    if outside.inputs.has_symbols:
        return None
    kind, shape = array_kind.array_of(array), choices.single(shape)
    listed = array_kind.array_of(shape)
    is_many = type(shape) in (tuple, list) or (listed is not None and listed.ndim > 0)
    sizes = list(map(operations.index, iteration.items_of(shape) if is_many else [shape]))
    if varying := [size for size in sizes if not indices.is_fixed(size)]:
        return sizes if all(map(growth.is_run_time_size, varying)) else None
    return None if kind is None or kind.is_fixed else sizes


def reshaped(array: object, shape: Sequence[Index], error: type[Exception]) -> padded.Array:
    """error: what a shape with another number of items raises."""
    kind = array_kind.array_of(array)
    assert kind is not None
    contents, count = kind.contents(), indices.size_of(kind.shape)

    def require(holds: Flag, error: type[Exception] = error) -> None:
        failure = Failure(error, "cannot reshape an array of size {} into this shape")
        exceptions.check(holds, failure, indices.data(count))

    for size in shape:
        growth.unless_pinned(size)
        require(error is ValueError or indices.compare("ge", size, -1))  # NumPy takes any negative.
    unknown = [indices.compare("lt", size, 0) for size in shape]
    if any(flag is not False for flag in unknown):
        given = [indices.select(x, 1, indices.maximum(n, 0)) for x, n in zip(unknown, shape)]
        wanted = functools.reduce(indices.add, [indices.select(flag, 1, 0) for flag in unknown])
        require(indices.compare("le", wanted, 1))
        by_zero = error if error is ValueError else ZeroDivisionError  # As JAX has it.
        require(indices.compare("le", wanted, indices.size_of(given)), by_zero)
        rest = _quotient(kind.shape, given)
        shape = [indices.select(flag, rest, size) for flag, size in zip(unknown, given)]
    require(is_same := indices.compare("eq", indices.size_of(shape), count))
    # No size of an array that has items exceeds their number.
    most = indices.bounds(count)[1] if indices.bounds(count)[0] else None
    extents = [growth.extent(size, most) for size in shape]
    if _only_regroups(kind.shape, shape) or (is_same is True and _have_formulas(shape)):
        return replay.call(jnp.reshape, contents, extents)
    return padded.laid_out(replay.call(jnp.ravel, contents), extents)


def _quotient(old: Sequence[Index], given: Sequence[Index]) -> Index:
    """Without a division, if the same run-time sizes are in both."""
    rest, divisors = list(old), list[Index]()
    for size in given:
        at = next((i for i, x in enumerate(rest) if data_of(x) is data_of(size)), None)
        divisors.append(size) if at is None else rest.pop(at)
    return indices.divide(indices.size_of(rest), indices.maximum(indices.size_of(divisors), 1))


def _only_regroups(old: Sequence[Index], new: Sequence[Index]) -> bool:
    """Whether the same run-time sizes are in both, and the fixed ones come to the same."""
    ids, counts = [], []
    for shape in (old, new):
        ids.append(sorted(id(data_of(x)) for x in shape if not indices.is_fixed(x)))
        counts.append(indices.size_of([x for x in shape if indices.is_fixed(x)]))
    return ids[0] == ids[1] and counts[0] == counts[1]


def _have_formulas(shape: Sequence[Index]) -> bool:
    found = [formulas.current().of(data_of(size)) for size in shape]
    return all(x is not None and formulas.is_at_least(x, 2) for x in found if type(x) is not int)
