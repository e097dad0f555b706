"""A list of run-time length as one array, and an array as a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import dtypes
from tostatic.base.checks import Failure
from tostatic.numpy import nests
from tostatic.numpy.operand import Operand
from tostatic.runtime import number_types
from tostatic.sizes import padded, replay
from tostatic.sizes.padded import Array
from tostatic.stage.arrays import array_kind
from tostatic.stage.containers import lists
from tostatic.stage.containers.contents import LONG
from tostatic.stage.containers.rows import Rows, from_numbers
from tostatic.stage.core import bridges, calls, exceptions, operations
from tostatic.stage.loops import loop_prelude
from tostatic.stage.numbers import indices, jax_origins
from tostatic.stage.numbers.scalars import JaxValue


def stacked(rows: object) -> Operand | None:
    """The list as one array, if it is long and regular. Mixed numbers are given as the widest."""
    if not isinstance(rows, Rows) or (indices.is_fixed(rows.length) and rows.length <= LONG):
        return None
    if any(column.kind is object or column.is_padded for column in rows.plan.columns):
        return None
    rows.require_unchanged()
    columns = rows.cut([data[0] for data in rows.in_order()])
    item = operations.as_operand(rows.sample())
    if not len(nests.operands([item])) == len(list(nests.leaves(item))) == len(columns):
        return None
    return Operand(replay.call(lambda *columns: _as_one_array(item, columns), *columns), "array")


def _as_one_array(item: object, columns: Sequence[jax.Array]) -> jax.Array:
    """The array of items such as `item`, each of whose leaves is given as a column."""
    rest = iter(columns)

    def visit(part: Any) -> jax.Array:
        return next(rest) if isinstance(part, Operand) else jnp.stack(list(map(visit, part)), 1)

    return visit(item)


def tolist(value: object) -> object:
    array = array_kind.as_numpy(value)
    if not array.ndim:
        return array_kind.item(array)
    contents = array.contents()
    if isinstance(contents, np.ndarray):
        return bridges.absorbed(contents.tolist())
    if array.ndim == 1 and (not array.is_fixed or dtypes.sample_shape(array.shape)[0] > LONG):
        data, kind = array_kind.widened(padded.filled(contents))
        variants = (number_types.of_kind(kind),)
        return lists.new(list, from_numbers((data,), array.shape[0], variants))
    return calls.call(loop_prelude.collect, calls.call(map, tolist, array))


def _concatenated(rows: jax.Array, axis: int | None = 0) -> jax.Array:
    if axis is None:
        return rows.ravel()
    axis %= rows.ndim - 1
    moved = jnp.moveaxis(rows, 0, axis)
    shape = moved.shape
    return moved.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


# What joining a list does, given the list as one array.
JOINS: dict[Callable[..., object], Callable[..., jax.Array]] = {
    np.stack: lambda rows, axis=0: jnp.moveaxis(rows, 0, axis),
    np.concatenate: _concatenated,
    np.vstack: lambda rows: _concatenated(rows) if rows.ndim > 2 else jnp.atleast_2d(rows.T).T,
    np.hstack: lambda rows: _concatenated(rows, int(rows.ndim > 2)) if rows.ndim > 1 else rows,
    np.column_stack: lambda rows: (
        _concatenated(rows, 1) if rows.ndim > 2 else jnp.atleast_2d(rows.T)
    ),
}
JAX_JOINS = {getattr(jnp, function.__name__): join for function, join in JOINS.items()}


def join_rows(join: Callable[..., object], rows: Array, *args: object, **kwargs: object) -> Array:
    count = padded.parts(rows)[1][0]
    exceptions.check(count > 0, Failure(ValueError, "need at least one array to stack"))
    return replay.call(lambda rows: join(rows, *args, **kwargs), rows)


def joined_from(result: JaxValue, rows: Rows) -> object:
    """What JAX stacks or concatenates is weak if all the items are."""
    if all(x.weak and x.kind is jax.Array and not x.variants[1:] for x in rows.plan.columns):
        return jax_origins.weak_if(result, True)
    if [x.weak for x in rows.plan.columns] != [None]:
        return result
    return jax_origins.weak_if(result, jnp.all(rows.in_order()[0][1] | ~rows.used_rows()))
