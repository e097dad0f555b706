"""NumPy's functions whose result has a size that depends on values.

A row takes NumPy's own arguments, with an `Operand` for each run-time value (a JAX array or a
`Padded` will do too). It gives `NotImplemented` if the result has a fixed size after all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import check
from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.indexing import put, take
from tostatic.numpy.kernels import grid
from tostatic.numpy.operand import Operand
from tostatic.sizes import replay
from tostatic.sizes.capacity import reserve
from tostatic.sizes.padded import (
    Array,
    Padded,
    Size,
    filled,
    fit,
    pad_to,
    parts,
    same,
    sized,
    true_indices,
    true_positions,
    valid,
    with_x64,
)

SELECTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
_NEGATIVE = "negative dimensions are not allowed"


def _serves(*functions: Callable[..., Any]) -> Callable[[Any], Any]:
    """Enter a row, which gives bare arrays, in the table."""

    def wrap(x: Any) -> Any:
        return x if x is NotImplemented else Operand(x, "array" if x.ndim else "scalar")

    def enter(row: Any) -> Any:
        served = with_x64(lambda *args, **kwargs: jax.tree.map(wrap, row(*args, **kwargs)))
        SELECTIONS.update(dict.fromkeys(functions, served))
        return row

    return enter


def _varies(*values: object) -> bool:
    return any(isinstance(x, Operand | Padded | jax.Array) for x in jax.tree.leaves(values))


def _constants(*options: object) -> None:
    for option in filter(_varies, options):
        what = "an axis or an option of this function that is known only at run time"
        raise Refusal(what, "Pass a Python constant.", option)


def _array(x: Any) -> Any:
    if isinstance(x, Operand | Padded | jax.Array):
        return x.data if isinstance(x, Operand) else x
    if not _varies(x):
        return jnp.asarray(np.asarray(x))
    return replay.call(jnp.stack, _promoted(*map(_array, x)))


def _cast(x: Array, dtype: Any) -> Any:
    return sized(parts(x)[0].astype(dtype), parts(x)[1])


def _promoted(*arrays: Array) -> list[Any]:
    return [_cast(x, np.result_type(*(x.dtype for x in arrays))) for x in arrays]


def _flat(x: Any) -> Any:
    return replay.call(jnp.ravel, _array(x))


def _along(x: Any, axis: int | None) -> tuple[Any, int]:
    """The array and the axis that a function works on: `None` flattens."""
    _constants(axis)
    x = _flat(x) if axis is None else _array(x)
    if not -x.ndim <= (axis or 0) < x.ndim:
        raise ProgramError(np.exceptions.AxisError(axis or 0, x.ndim))
    return x, (axis or 0) % x.ndim


def _require(ok: object, error: type[Exception], message: str) -> None:
    if not ok:
        raise ProgramError(error(message))


def _pick(x: Array, positions: Array, axis: int = 0) -> Any:
    """The items at positions that are known to be in bounds."""
    (data, sizes), (at, (count,)) = parts(x), parts(positions)
    data = pad_to(data, [max(n, a == axis) for a, n in enumerate(data.shape)])
    return sized(jnp.take(data, at, axis, mode="clip"), (*sizes[:axis], count, *sizes[axis + 1 :]))


def _kept(x: Array, keep: jax.Array, axis: int = 0) -> Any:
    return _pick(x, true_positions(keep & valid([parts(x)[1][axis]], keep.shape)), axis)


@_serves(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> tuple[Padded, ...]:
    mask = filled(_cast(_array(a), bool), False)
    _require(mask.ndim, ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(true_indices(mask))


@_serves(np.where)
def _where(condition: Any, *choices: Any, **options: Any) -> Any:
    return NotImplemented if choices or options else _nonzero(condition)


@_serves(np.flatnonzero)
def _flatnonzero(a: Any) -> Padded:
    return _nonzero(_flat(a))[0]


@_serves(np.argwhere)
def _argwhere(a: Any) -> Padded:
    a = _array(a)
    axes = _nonzero(a if a.ndim else a[None])
    return Padded(jnp.stack([at.data for at in axes], 1)[:, : a.ndim], (*axes[0].sizes, a.ndim))


@_serves(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Array:
    if out is not None:
        raise Refusal("`np.compress` with `out=`", "Assign its result instead.")
    _require(_array(condition).ndim == 1, ValueError, "condition must be a 1-d array")
    a, axis = _along(a, axis)
    positions = _flatnonzero(condition) if _varies(condition) else np.flatnonzero(condition)
    return take(a, (*[slice(None)] * axis, positions), library="numpy")


@_serves(np.ndarray.compress)
def _compress_method(a: Any, condition: Any, *args: Any, **kwargs: Any) -> Array:
    return _compress(condition, a, *args, **kwargs)


@_serves(np.extract)
def _extract(condition: Any, arr: Any) -> Array:
    return _compress(_flat(condition) if _varies(condition) else np.ravel(condition), arr)


@_serves(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr, axis = _along(arr, axis)
    size, capacity = parts(arr)[1][axis], parts(arr)[0].shape[axis]
    if isinstance(obj, slice):
        _constants(obj.start, obj.stop, obj.step)
    elif _varies(obj) or np.size(obj):
        index = _array(obj)
        if index.dtype == bool:
            fits = index.ndim == 1 and parts(index)[1][0] == size
            check(fits, ValueError, "boolean array argument obj to delete must match the axis")
        elif index.dtype.kind in "iu" and all(same(n, 1) for n in parts(index)[1]):
            at = index.reshape(()).astype(np.int64)
            check((-size <= at) & (at < size), IndexError, "index {} is out of bounds", at)
            rest = jnp.arange(capacity - 1)
            rest += rest >= at + size * (at < 0)
            return _pick(arr, sized(rest, [size - 1 if capacity else 0]), axis)
    if isinstance(size, int) and not _varies(obj):
        try:
            return _pick(arr, jnp.asarray(np.delete(np.arange(size), obj)), axis)
        except (IndexError, ValueError) as error:
            raise ProgramError(error) from None
    index = list(obj) if isinstance(obj, tuple) else obj
    keep = put(sized(jnp.ones(capacity, bool), [size]), (index,), jnp.array(False), library="numpy")
    return _kept(arr, parts(keep)[0], axis)


@_serves(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb", axis: int | None = None) -> Array:
    if isinstance(filt, list | tuple) or _array(filt).ndim != 1 or axis not in (None, 0, -1):
        raise Refusal("`np.trim_zeros` of anything but a 1-D array", "Slice it with `np.nonzero`.")
    _require(trim.lower() in ("f", "b", "fb", "bf"), ValueError, "unexpected character in `trim`")
    nonzero = filled(_cast(_array(filt), bool), False)
    keep = jnp.ones_like(nonzero)
    for end in trim.lower():
        keep &= jax.lax.cumsum(nonzero.astype(np.int64), reverse=end == "b") > 0
    return _kept(_array(filt), keep)


@_serves(np.unique)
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
    _constants(return_index, return_inverse, return_counts, equal_nan)
    x, along = _along(ar, axis)
    size, data = parts(x)[1][along], jnp.moveaxis(filled(x), along, 0)
    steps = jnp.arange(len(data))
    rows = data.reshape(len(data), np.prod(data.shape[1:], dtype=int))
    order = jax.lax.sort((steps >= size, *rows.T, steps), num_keys=rows.shape[1] + 1)[-1]
    before, after = rows[order][:-1], rows[order][1:]
    equal = before == after
    if equal_nan and x.ndim == 1:
        equal |= jnp.isnan(before) & jnp.isnan(after)
    is_first = jnp.append(True, ~equal.all(1))[: len(data)] & (steps < size)
    starts = true_positions(is_first)
    index = _pick(order, starts)
    results = [_pick(x, index, along), *[index] * bool(return_index)]
    if return_inverse:
        inverse = sized(jnp.zeros_like(order).at[order].set(is_first.cumsum() - 1), [size])
        if axis is None and _array(ar).ndim != 1:
            whole, sizes = parts(_array(ar))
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


_serves(np.unique_values)(functools.partial(_unique, equal_nan=False))
for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    _serves(_function)(functools.partial(_unique_fields, type(_function([0]))))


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


@_serves(np.intersect1d)
def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (a, a_index), (b, b_index) = _unique(ar1, True), _unique(ar2, True)
    found, at = _find(a, b)
    where = true_positions(found & valid(a.sizes, found.shape))
    both = _pick(_promoted(a, b)[0], where)
    if return_indices:
        return both, _pick(a_index, where), _pick(b_index, _pick(at, where))
    return both


@_serves(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Array:
    return _unique(_joined(_flat(ar1), _flat(ar2)))


@_serves(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    return _without(_flat(ar1) if assume_unique else _unique(ar1), _unique(ar2))


@_serves(np.setxor1d)
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    a, b = _unique(ar1), _unique(ar2)
    return replay.call(jnp.sort, _joined(_without(a, b), _without(b, a)))


# No shape bounds the size of the rest, so they reserve a capacity.


def _count(n: Any) -> tuple[Size, int]:
    """A size that the user gave, and a capacity for it."""
    size = _array(n)
    _require(size.dtype.kind in "iu" and not size.ndim, TypeError, "a size must be an integer")
    if not _varies(n):
        _require(n >= 0, ValueError, _NEGATIVE)
        return int(n), int(n)
    # The same object, if possible: arrays that share a size need no check that they agree.
    size = size if size.dtype == np.int64 else size.astype(np.int64)
    check(size >= 0, ValueError, _NEGATIVE)
    return size, reserve(size)


def _sample(x: Any) -> Any:
    """A constant with the type of a run-time scalar, for NumPy to choose a dtype from."""
    if _array(x).ndim:
        raise Refusal("a range of run-time length between arrays", "Give scalars for its ends.")
    if not _varies(x):
        return x
    one = _array(x).dtype.type(1)
    return one.item() if isinstance(x, Operand) and x.kind == "python" else one


@_serves(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    x, least = _array(x), _array(minlength)
    _require(x.ndim == 1, ValueError, "the input of bincount must be a 1-d array")
    _require(np.can_cast(x.dtype, np.int64, "same_kind"), TypeError, "cannot count these as ints")
    x = _cast(x, np.int64)
    bins = filled(x, -1)
    check((filled(x) >= 0).all() & (least >= 0), ValueError, "bincount takes no negative numbers")
    size, capacity = _count(jnp.maximum(bins.max(initial=-1) + 1, least))
    amounts = jnp.ones_like(bins)
    if weights is not None:
        amounts, lengths = parts(_cast(_array(weights), np.float64))
        ok = len(lengths) == 1 and (lengths[0] == parts(x)[1][0]) | (parts(x)[1][0] == 0)
        check(ok, ValueError, "The weights and list don't have the same length.")
        amounts = pad_to(amounts.ravel(), bins.shape)
    slots = jnp.zeros(capacity, amounts.dtype).at[bins]
    return Padded(slots.add(amounts, mode="drop", wrap_negative_indices=False), (size,))


@_serves(np.repeat, np.ndarray.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if not _varies(repeats):
        return NotImplemented
    (a, axis), repeats = _along(a, axis), _array(repeats)
    _require(repeats.dtype.kind in "biu", TypeError, "repeats must be integers")
    _require(repeats.ndim < 2, ValueError, "object too deep for desired array")
    own, room = [parts(a)[1][axis]], [parts(a)[0].shape[axis]]
    counts = filled(sized(fit(_cast(repeats, np.int64), own, room), own))
    check((counts >= 0).all(), ValueError, "repeats may not contain negative values.")
    size, capacity = _count(counts.sum())
    sources = jnp.zeros(capacity, np.int64).at[counts.cumsum()].add(1, mode="drop").cumsum()
    return _pick(a, Padded(sources, (size,)), axis)


@_serves(np.arange)
def _arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    if not _varies(start, stop, step):
        return NotImplemented
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    given = (start, stop, 1 if step is None else step)
    exact = np.result_type(np.int64, *(np.asarray(_sample(x)).dtype for x in given))
    first, last, stride = (_array(x).astype(exact) for x in given)
    if step is not None:
        is_python = all(type(_sample(x)) in (bool, int, float) for x in given)
        check(stride != 0, ZeroDivisionError if is_python else ValueError, "the step is zero")
    if exact.kind == "i":
        count, second = -((first - last) // stride), first + stride
    else:
        # NumPy does these three steps on the numbers as they were given.
        a, b, c = map(_sample, given)
        span, ratio, total = (np.result_type(*x, 1.0) for x in ((a, b), (a, b, c), (a, c)))
        count = jnp.ceil(
            (last.astype(span) - first.astype(span)).astype(ratio) / stride.astype(ratio)
        )
        second = first.astype(total) + stride.astype(total)
        check(jnp.isfinite(count), ValueError, "arange: cannot compute length")
    size, capacity = _count(jnp.maximum(count, 0).astype(np.int64))
    # NumPy steps by the difference of the first two items, as they are stored.
    dtype = np.dtype(dtype or exact)
    first, second = first.astype(dtype), second.astype(dtype)
    return Padded(grid(first, second - first, jnp.arange(capacity)), (size,))


@_serves(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if not _varies(num):
        return NotImplemented
    _constants(endpoint, retstep)
    exact = np.linspace(_sample(start), _sample(stop), 2).dtype
    first, last = _array(start).astype(exact), _array(stop).astype(exact)
    size, capacity = _count(num)
    steps, gaps = jnp.arange(capacity), jnp.asarray(size - bool(endpoint))
    step = (last - first) / jnp.maximum(gaps, 1).astype(exact)
    points = jnp.where((steps == gaps) & (gaps > 0), last, grid(first, step, steps))
    points = jnp.floor(points) if np.issubdtype(dtype or exact, np.integer) else points
    result = Padded(points.astype(dtype or exact), (size,))
    return (result, jnp.where(gaps > 0, step, np.nan)) if retstep else result


@_serves(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Any:
    if not _varies(shape):
        return NotImplemented
    if not isinstance(shape, tuple | list):
        if isinstance(shape := _array(shape), Padded):
            raise Refusal("an array whose rank is known only at run time", "Pass a tuple of sizes.")
        shape = list(shape) if shape.ndim else [shape]
    sizes, capacities = zip(*map(_count, shape))
    value = _array(fill_value)
    return sized(fit(_cast(value, np.dtype(dtype or value.dtype)), sizes, capacities), sizes)


def _full_of(value: int, shape: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _full(shape, value, dtype or float, *args, **kwargs)


_serves(np.zeros, np.empty)(functools.partial(_full_of, 0))
_serves(np.ndarray)(lambda shape, dtype=None: _full_of(0, shape, dtype))
_serves(np.ones)(functools.partial(_full_of, 1))


@_serves(np.eye)
def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Any:
    if not _varies(N, M):
        return NotImplemented
    rows, height = _count(N)
    columns, width = (rows, height) if M is None else _count(M)
    ones = jnp.arange(height)[:, None] + _array(k) == jnp.arange(width)
    return Padded(ones.astype(np.dtype(dtype)), (rows, columns))


_serves(np.identity)(lambda n, dtype=None: _eye(n, dtype=dtype))
