"""NumPy's functions that select some of an array's items, so that its size bounds the result's.

A row takes NumPy's own arguments, with an `Operand` for each run-time value (a JAX array or a
`Padded` will do too). It gives bare arrays, or `NotImplemented` if the size is fixed after all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import check
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.indexing import put, take
from tostatic.numpy.operand import Operand
from tostatic.sizes import replay
from tostatic.sizes.padded import (
    Array,
    Padded,
    filled,
    pad_to,
    parts,
    same,
    sized,
    true_indices,
    true_positions,
    valid,
)


def varies(*values: object) -> bool:
    return any(isinstance(x, Operand | Padded | jax.Array) for x in jax.tree.leaves(values))


def require_constants(*options: object) -> None:
    for option in filter(varies, options):
        what = "an axis or an option of this function that is known only at run time"
        raise Refusal(what, "Pass a Python constant.", option)


def array_of(x: Any) -> Any:
    if isinstance(x, Operand | Padded | jax.Array):
        return x.data if isinstance(x, Operand) else x
    if not varies(x):
        return jnp.asarray(np.asarray(x))
    return replay.call(jnp.stack, _promoted(*map(array_of, x)))


def converted(x: Array, dtype: Any) -> Any:
    return sized(parts(x)[0].astype(dtype), parts(x)[1])


def _promoted(*arrays: Array) -> list[Any]:
    return [converted(x, np.result_type(*(x.dtype for x in arrays))) for x in arrays]


def _flat(x: Any) -> Any:
    return replay.call(jnp.ravel, array_of(x))


def along(x: Any, axis: int | None) -> tuple[Any, int]:
    """The array and the axis that a function works on: `None` flattens."""
    require_constants(axis)
    x = _flat(x) if axis is None else array_of(x)
    if not -x.ndim <= (axis or 0) < x.ndim:
        raise ProgramError(np.exceptions.AxisError(axis or 0, x.ndim))
    return x, (axis or 0) % x.ndim


def require(ok: object, error: type[Exception], message: str) -> None:
    if not ok:
        raise ProgramError(error(message))


def pick(x: Array, positions: Array, axis: int = 0) -> Any:
    """The items at positions that are known to be in bounds."""
    (data, sizes), (at, (count,)) = parts(x), parts(positions)
    data = pad_to(data, [max(n, a == axis) for a, n in enumerate(data.shape)])
    return sized(jnp.take(data, at, axis, mode="clip"), (*sizes[:axis], count, *sizes[axis + 1 :]))


def _kept(x: Array, keep: jax.Array, axis: int = 0) -> Any:
    return pick(x, true_positions(keep & valid([parts(x)[1][axis]], keep.shape)), axis)


def _nonzero(a: Any) -> tuple[Padded, ...]:
    mask = filled(converted(array_of(a), bool), False)
    require(mask.ndim, ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(true_indices(mask))


def _where(condition: Any, *choices: Any, **options: Any) -> Any:
    return NotImplemented if choices or options else _nonzero(condition)


def _flatnonzero(a: Any) -> Padded:
    return _nonzero(_flat(a))[0]


def _argwhere(a: Any) -> Padded:
    a = array_of(a)
    axes = _nonzero(a if a.ndim else a[None])
    return Padded(jnp.stack([at.data for at in axes], 1)[:, : a.ndim], (*axes[0].sizes, a.ndim))


def _compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Array:
    if out is not None:
        raise Refusal("`np.compress` with `out=`", "Assign its result instead.")
    require(array_of(condition).ndim == 1, ValueError, "condition must be a 1-d array")
    a, axis = along(a, axis)
    positions = _flatnonzero(condition) if varies(condition) else np.flatnonzero(condition)
    return take(a, (*[slice(None)] * axis, positions), library="numpy")


def _compress_method(a: Any, condition: Any, *args: Any, **kwargs: Any) -> Array:
    return _compress(condition, a, *args, **kwargs)


def _extract(condition: Any, arr: Any) -> Array:
    return _compress(_flat(condition) if varies(condition) else np.ravel(condition), arr)


def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr, axis = along(arr, axis)
    size, capacity = parts(arr)[1][axis], parts(arr)[0].shape[axis]
    if isinstance(obj, slice):
        require_constants(obj.start, obj.stop, obj.step)
    elif varies(obj) or np.size(obj):
        index = array_of(obj)
        if index.dtype == bool:
            fits = index.ndim == 1 and parts(index)[1][0] == size
            check(fits, ValueError, "boolean array argument obj to delete must match the axis")
        elif index.dtype.kind in "iu" and all(same(n, 1) for n in parts(index)[1]):
            at = index.reshape(()).astype(np.int64)
            check((-size <= at) & (at < size), IndexError, "index {} is out of bounds", at)
            rest = jnp.arange(capacity - 1)
            rest += rest >= at + size * (at < 0)
            return pick(arr, sized(rest, [size - 1 if capacity else 0]), axis)
    if isinstance(size, int) and not varies(obj):
        try:
            return pick(arr, jnp.asarray(np.delete(np.arange(size), obj)), axis)
        except (IndexError, ValueError) as error:
            raise ProgramError(error) from None
    index = list(obj) if isinstance(obj, tuple) else obj
    keep = put(sized(jnp.ones(capacity, bool), [size]), (index,), jnp.array(False), library="numpy")
    return _kept(arr, parts(keep)[0], axis)


def _trim_zeros(filt: Any, trim: str = "fb", axis: int | None = None) -> Array:
    if isinstance(filt, list | tuple) or array_of(filt).ndim != 1 or axis not in (None, 0, -1):
        raise Refusal("`np.trim_zeros` of anything but a 1-D array", "Slice it with `np.nonzero`.")
    require(trim.lower() in ("f", "b", "fb", "bf"), ValueError, "unexpected character in `trim`")
    nonzero = filled(converted(array_of(filt), bool), False)
    keep = jnp.ones_like(nonzero)
    for end in trim.lower():
        keep &= jax.lax.cumsum(nonzero.astype(np.int64), reverse=end == "b") > 0
    return _kept(array_of(filt), keep)


def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    require_constants(return_index, return_inverse, return_counts, equal_nan)
    x, dim = along(ar, axis)
    size, data = parts(x)[1][dim], jnp.moveaxis(filled(x), dim, 0)
    steps = jnp.arange(len(data))
    rows = data.reshape(len(data), np.prod(data.shape[1:], dtype=int))
    order = jax.lax.sort((steps >= size, *rows.T, steps), num_keys=rows.shape[1] + 1)[-1]
    before, after = rows[order][:-1], rows[order][1:]
    equal = before == after
    if equal_nan and x.ndim == 1:
        equal |= jnp.isnan(before) & jnp.isnan(after)
    is_first = jnp.append(True, ~equal.all(1))[: len(data)] & (steps < size)
    starts = true_positions(is_first)
    index = pick(order, starts)
    results = [pick(x, index, dim), *[index] * bool(return_index)]
    if return_inverse:
        inverse = sized(jnp.zeros_like(order).at[order].set(is_first.cumsum() - 1), [size])
        if axis is None and array_of(ar).ndim != 1:
            whole, sizes = parts(array_of(ar))
            ranks = valid(sizes, whole.shape).cumsum().reshape(whole.shape) - 1
            inverse = sized(jnp.append(parts(inverse)[0], 0)[ranks], sizes)
        results.append(inverse)
    if return_counts:
        edges = filled(starts, size)
        results.append(Padded(jnp.append(edges, size)[1:] - edges, starts.sizes))
    return tuple(results) if len(results) > 1 else results[0]


def _unique_fields(kind: Any, x: Any) -> Any:
    wanted = [field in kind._fields for field in ("indices", "inverse_indices", "counts")]
    return kind(*_unique(x, *wanted, equal_nan=False))


def _find(items: Array, table: Padded) -> tuple[jax.Array, jax.Array]:
    """Whether each item is in a sorted table, and where."""
    if {items.dtype.kind, table.dtype.kind} == {"i", "u"} and "u8" in (items.dtype, table.dtype):
        raise Refusal("a set operation on uint64 and signed integers", "Convert one with `astype`.")
    items, table = _promoted(items, table)
    (size,), data = table.sizes, pad_to(table.data, [max(len(table.data), 1)])
    data = filled(Padded(data, (size,)), data[size - 1])
    at = jnp.searchsorted(data, parts(items)[0]).astype(np.int64)
    return (at < size) & (data[at] == parts(items)[0]), at


def _without(a: Array, b: Padded) -> Array:
    return _kept(a, ~_find(a, b)[0])


def _joined(*arrays: Array) -> Array:
    return replay.call(jnp.concatenate, _promoted(*arrays))


def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (a, a_index), (b, b_index) = _unique(ar1, True), _unique(ar2, True)
    found, at = _find(a, b)
    where = true_positions(found & valid(a.sizes, found.shape))
    both = pick(_promoted(a, b)[0], where)
    if return_indices:
        return both, pick(a_index, where), pick(b_index, pick(at, where))
    return both


def _union1d(ar1: Any, ar2: Any) -> Array:
    return _unique(_joined(_flat(ar1), _flat(ar2)))


def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    return _without(_flat(ar1) if assume_unique else _unique(ar1), _unique(ar2))


def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    a, b = _unique(ar1), _unique(ar2)
    return replay.call(jnp.sort, _joined(_without(a, b), _without(b, a)))


RULES: dict[object, Callable[..., Any]] = {
    **dict.fromkeys([np.nonzero, np.ndarray.nonzero], _nonzero),
    np.where: _where,
    np.flatnonzero: _flatnonzero,
    np.argwhere: _argwhere,
    np.compress: _compress,
    np.ndarray.compress: _compress_method,
    np.extract: _extract,
    np.delete: _delete,
    np.trim_zeros: _trim_zeros,
    np.unique: _unique,
    np.unique_values: lambda x: _unique(x, equal_nan=False),
    np.unique_all: partial(_unique_fields, type(np.unique_all([0]))),
    np.unique_counts: partial(_unique_fields, type(np.unique_counts([0]))),
    np.unique_inverse: partial(_unique_fields, type(np.unique_inverse([0]))),
    np.intersect1d: _intersect1d,
    np.union1d: _union1d,
    np.setdiff1d: _setdiff1d,
    np.setxor1d: _setxor1d,
}
