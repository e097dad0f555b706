"""NumPy's functions whose result has a size that no shape bounds, so that they reserve a capacity.

The rows are like those of `selections.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base.checks import check
from tostatic.errors import Refusal
from tostatic.numpy import selections
from tostatic.numpy.kernels import grid
from tostatic.numpy.operand import Operand
from tostatic.numpy.selections import along, array_of, converted, pick, require, varies
from tostatic.sizes.capacity import reserve
from tostatic.sizes.padded import Array, Padded, Size, filled, fit, pad_to, parts, sized, trimmed

_NEGATIVE = "negative dimensions are not allowed"


def _count(n: Any) -> tuple[Size, int]:
    """A size that the user gave, and a capacity for it."""
    size = array_of(n)
    require(size.dtype.kind in "iu" and not size.ndim, TypeError, "a size must be an integer")
    if not varies(n):
        require(n >= 0, ValueError, _NEGATIVE)
        return int(n), int(n)
    # The same object, if possible: arrays that share a size need no check that they agree.
    size = size if size.dtype == np.int64 else size.astype(np.int64)
    check(size >= 0, ValueError, _NEGATIVE)
    return size, reserve(size)


def _sample(x: Any) -> Any:
    """A constant with the type of a run-time scalar, for NumPy to choose a dtype from."""
    if array_of(x).ndim:
        raise Refusal("a range of run-time length between arrays", "Give scalars for its ends.")
    if not varies(x):
        return x
    one = array_of(x).dtype.type(1)
    return one.item() if isinstance(x, Operand) and x.kind == "python" else one


def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    x, least = array_of(x), array_of(minlength)
    require(x.ndim == 1, ValueError, "the input of bincount must be a 1-d array")
    require(np.can_cast(x.dtype, np.int64, "same_kind"), TypeError, "cannot count these as ints")
    x = converted(x, np.int64)
    bins = filled(x, -1)
    check((filled(x) >= 0).all() & (least >= 0), ValueError, "bincount takes no negative numbers")
    size, capacity = _count(jnp.maximum(bins.max(initial=-1) + 1, least))
    amounts = jnp.ones_like(bins)
    if weights is not None:
        amounts, lengths = parts(converted(array_of(weights), np.float64))
        ok = len(lengths) == 1 and (lengths[0] == parts(x)[1][0]) | (parts(x)[1][0] == 0)
        check(ok, ValueError, "The weights and list don't have the same length.")
        amounts = pad_to(amounts.ravel(), bins.shape)
    slots = jnp.zeros(capacity, amounts.dtype).at[bins]
    return Padded(slots.add(amounts, mode="drop", wrap_negative_indices=False), (size,))


def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if not varies(repeats):
        return NotImplemented
    (a, axis), repeats = along(a, axis), array_of(repeats)
    require(repeats.dtype.kind in "biu", TypeError, "repeats must be integers")
    require(repeats.ndim < 2, ValueError, "object too deep for desired array")
    own, room = [parts(a)[1][axis]], [parts(a)[0].shape[axis]]
    counts = filled(sized(fit(converted(repeats, np.int64), own, room), own))
    check((counts >= 0).all(), ValueError, "repeats may not contain negative values.")
    size, capacity = _count(counts.sum())
    sources = jnp.zeros(capacity, np.int64).at[counts.cumsum()].add(1, mode="drop").cumsum()
    return pick(a, Padded(sources, (size,)), axis)


def _arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    if not varies(start, stop, step):
        return NotImplemented
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    given = (start, stop, 1 if step is None else step)
    exact = np.result_type(np.int64, *(np.asarray(_sample(x)).dtype for x in given))
    first, last, stride = (array_of(x).astype(exact) for x in given)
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
    return trimmed(Padded(grid(first, second - first, jnp.arange(capacity)), (size,)))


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
    if not varies(num):
        return NotImplemented
    selections.require_constants(endpoint, retstep)
    exact = np.linspace(_sample(start), _sample(stop), 2).dtype
    first, last = array_of(start).astype(exact), array_of(stop).astype(exact)
    size, capacity = _count(num)
    steps, gaps = jnp.arange(capacity), jnp.asarray(size - bool(endpoint))
    step = (last - first) / jnp.maximum(gaps, 1).astype(exact)
    points = jnp.where((steps == gaps) & (gaps > 0), last, grid(first, step, steps))
    points = jnp.floor(points) if np.issubdtype(dtype or exact, np.integer) else points
    result = trimmed(Padded(points.astype(dtype or exact), (size,)))
    return (result, jnp.where(gaps > 0, step, np.nan)) if retstep else result


def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Any:
    if not varies(shape):
        return NotImplemented
    if not isinstance(shape, tuple | list):
        if isinstance(shape := array_of(shape), Padded):
            raise Refusal("an array whose rank is known only at run time", "Pass a tuple of sizes.")
        shape = list(shape) if shape.ndim else [shape]
    sizes, capacities = zip(*map(_count, shape))
    value = array_of(fill_value)
    data = fit(converted(value, np.dtype(dtype or value.dtype)), sizes, capacities)
    return trimmed(sized(data, sizes))


def _full_of(value: int, shape: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _full(shape, value, dtype or float, *args, **kwargs)


def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Any:
    if not varies(N, M):
        return NotImplemented
    rows, height = _count(N)
    columns, width = (rows, height) if M is None else _count(M)
    ones = jnp.arange(height)[:, None] + array_of(k) == jnp.arange(width)
    return trimmed(Padded(ones.astype(np.dtype(dtype)), (rows, columns)))


RULES: dict[object, Callable[..., Any]] = {
    np.bincount: _bincount,
    **dict.fromkeys([np.repeat, np.ndarray.repeat], _repeat),
    np.arange: _arange,
    np.linspace: _linspace,
    np.full: _full,
    **dict.fromkeys([np.zeros, np.empty], partial(_full_of, 0)),
    np.ndarray: lambda shape, dtype=None: _full_of(0, shape, dtype),
    np.ones: partial(_full_of, 1),
    np.eye: _eye,
    np.identity: lambda n, dtype=None: _eye(n, dtype=dtype),
}
