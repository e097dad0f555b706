"""Functions of JAX's that ask a symbolic size what it cannot say, written so that they need not.

Each gives what JAX's own does on the true sizes.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base import equinox_internals, limits
from tostatic.base.checks import check
from tostatic.base.dtypes import cast
from tostatic.errors import RunError
from tostatic.sizes.formulas import is_at_least

_WORD, _SAMPLE = 2**32 - 1, 2**20


_most: contextvars.ContextVar[Callable[[Any], int | None]] = contextvars.ContextVar("most")


@contextlib.contextmanager
def bounded(most: Callable[[Any], int | None]) -> Iterator[None]:
    """Around a trace. most: gives the capacity for one of its dimensions, if that is known."""
    token = _most.set(most)
    try:
        yield
    finally:
        _most.reset(token)


def for_any_size(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, or an equal that takes symbolic sizes too."""
    if function is lax.pmean:
        return _pmean
    if ((kind := type(function)).__module__, kind.__name__) == equinox_internals.ROTARY:
        return functools.wraps(kind, ["__name__"], [])(functools.partial(_row_by_row, function))
    if (stand_in := (_REWRITTEN | _FITTED).get(id(function))) is None:
        return function

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        sizes = [getattr(x, "shape", x) for x in jax.tree.leaves((args, kwargs))]
        if not any(map(jax.export.is_symbolic_dim, jax.tree.leaves(sizes))):
            return function(*args, **kwargs)
        if id(function) in _REWRITTEN:
            jax.eval_shape(functools.partial(_on_samples, function, args, kwargs))
        return stand_in(*args, **kwargs)

    return call


def _on_samples(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """So that JAX itself finds any fault in the arguments."""

    def sample(x: Any) -> Any:
        if isinstance(x, jax.Array):
            return lax.full(tuple(map(sample, x.shape)), 0, x.dtype)
        return _SAMPLE if jax.export.is_symbolic_dim(x) else x

    args, kwargs = jax.tree.map(sample, (args, kwargs))
    return function(*args, **kwargs)


def _as_population(x: Any) -> jax.Array:
    return jnp.asarray(x) if getattr(x, "ndim", 0) else jnp.arange(x)


def _shuffled(key: jax.Array, x: jax.Array, axis: int) -> jax.Array:
    """JAX sorts by random words, once for each third of 32 bits that the size has."""
    for done in range(3):
        key, own = jax.random.split(key)

        def once(x: jax.Array, own: jax.Array = own) -> jax.Array:
            return lax.sort_key_val(jax.random.bits(own, x.shape, np.uint32), x, axis)[1]

        is_due = jnp.asarray(x.size) > math.floor(_WORD ** (done / 3))
        x = lax.cond(is_due, once, lambda x: x, x) if done else once(x)
    return x


def _permutation(key: jax.Array, x: Any, axis: int = 0, independent: bool = False) -> jax.Array:
    x = _as_population(x)
    if independent or x.ndim == 1:
        return _shuffled(key, x, axis % x.ndim)
    order = _shuffled(key, jnp.arange(x.shape[axis]), 0)
    return jnp.take(x, order, axis, unique_indices=True)


def _choice(
    key: jax.Array,
    a: Any,
    shape: Sequence[Any] = (),
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    mode: str | None = None,
) -> jax.Array:
    a, draws = _as_population(a), math.prod(shape)
    size = a.shape[axis]
    if p is not None and jnp.shape(p) != (size,):
        raise ValueError("p must be None or a 1D vector with the same size as a.shape[axis].")
    is_enough = (jnp.asarray(size) > 0) | (jnp.asarray(draws) == 0)
    check(is_enough, ValueError, "a must be greater than 0 unless no samples are taken")
    if not replace:
        message = "Cannot take a larger sample than population (size {}) when 'replace=False'"
        check(jnp.asarray(draws) <= jnp.asarray(size), ValueError, message, jnp.asarray(size))
    weights = None if p is None else _inexact(p)[0]
    if weights is None and replace:
        picked = jax.random.randint(key, shape, 0, jnp.asarray(size))
    elif weights is None:
        picked = jnp.take(_shuffled(key, jnp.arange(size), 0), jnp.arange(draws), mode="clip")
    elif replace:
        totals = jnp.cumsum(weights)
        heights = totals[-1] * (1 - jax.random.uniform(key, shape, totals.dtype))
        picked = _searchsorted(totals, heights)
    else:
        scores = jax.random.gumbel(key, (size,), weights.dtype, mode) + jnp.log(weights)
        picked = lax.top_k(jnp.pad(scores, (0, draws), constant_values=-np.inf), draws)[1]
    return jnp.take(a, picked.reshape(shape), axis)


def _inexact(*arrays: Any) -> list[jax.Array]:
    dtype = jax.eval_shape(jnp.sqrt, jax.ShapeDtypeStruct((), jnp.result_type(*arrays))).dtype
    return [jnp.asarray(x, dtype) for x in arrays]


def _searchsorted(
    a: Any, v: Any, side: str = "left", sorter: Any = None, *, method: str = "scan"
) -> jax.Array:
    dtype, size = jnp.result_type(a, v), jnp.shape(a)[0]
    if not (method.startswith("scan") and jax.export.is_symbolic_dim(size)) or dtype.kind == "c":
        return jnp.searchsorted(a, v, side, sorter, method=method)
    a, v = (lax.stop_gradient(jnp.asarray(x, dtype)) for x in (a, v))
    a = a if sorter is None else a[sorter]

    def halve(_: jax.Array, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = ends
        item = a[middle := low + (high - low) // 2]
        if side == "left":  # NaN comes last.
            is_before = (v <= item) | jnp.isnan(item)
        else:
            is_before = (v < item) | (jnp.isnan(item) & ~jnp.isnan(v))
        return jnp.where(is_before, low, middle), jnp.where(is_before, middle, high)

    count = jnp.asarray(size, np.int32)
    ends = jnp.zeros(v.shape, np.int32), jnp.broadcast_to(count, v.shape)
    return lax.fori_loop(np.int32(0), 32 - lax.clz(count), halve, ends)[1]


def _slid(is_reversed: bool, a: Any, v: Any, mode: str, **options: Any) -> jax.Array:
    """Each mode is a part of the full result, for which it is all one which array is longer."""
    if options.get("preferred_element_type") is None:
        a, v = _inexact(a, v)
    a, v = (jnp.asarray(x, jnp.result_type(a, v)) for x in (a, v))
    (n,), (k,), v = a.shape, v.shape, v[::-1] if is_reversed else v.conj()
    given = jnp.pad(a, (k - 1, k - 1))[None, None], v[None, None]
    full = lax.conv_general_dilated(*given, (1,), "VALID", **options)[0, 0]
    if mode == "full":
        return full
    short, long = jax.core.min_dim(n, k), jax.core.max_dim(n, k)
    if mode == "valid":
        start, count = jnp.asarray(short - 1), long - short + 1
    else:
        rounds_up = False if is_reversed else jnp.asarray(n) < jnp.asarray(k)
        start, count = (jnp.asarray(short - 1) + rounds_up) // 2, long
    return lax.dynamic_slice_in_dim(jnp.pad(full, (0, count)), start, count)


def _convolve(a: Any, v: Any, mode: str = "full", **options: Any) -> jax.Array:
    return _slid(True, a, v, mode, **options)


def _correlate(a: Any, v: Any, mode: str = "valid", **options: Any) -> jax.Array:
    return _slid(False, a, v, mode, **options)


def _fitted(lengths: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
    """The lengths of a window, in a form that JAX can see to be no more than the sizes."""
    if len(lengths) != len(sizes):
        raise TypeError("the window of a dynamic slice must have the rank of its operand")
    fitted = []
    for length, size in zip(lengths, sizes):
        is_symbolic = jax.export.is_symbolic_dim(length) or jax.export.is_symbolic_dim(size)
        fitted.append(jax.core.min_dim(length, size) if is_symbolic else length)
        if fitted[-1] != length:
            message = "a dynamic slice of size {} is larger than its operand"
            check(jnp.asarray(length) <= jnp.asarray(size), TypeError, message, jnp.asarray(length))
    return fitted


def with_shape(x: jax.Array, shape: Sequence[Any]) -> jax.Array:
    """The same items, where the dimensions are equal at run time."""
    widths = [(0, new - old, 0) for old, new in zip(x.shape, shape)]
    return x if x.shape == tuple(shape) else lax.pad(x, lax.full_like(x, 0, shape=()), widths)


def _dynamic_slice(operand: Any, start_indices: Any, slice_sizes: Any, **options: Any) -> jax.Array:
    lengths = _fitted(slice_sizes, jnp.shape(operand))
    return with_shape(lax.dynamic_slice(operand, start_indices, lengths, **options), slice_sizes)


def _dynamic_slice_in_dim(
    operand: Any, start_index: Any, slice_size: Any, axis: int = 0, **options: Any
) -> jax.Array:
    shape = list(jnp.shape(operand))
    (length,), shape[axis] = _fitted([slice_size], [shape[axis]]), slice_size
    part = lax.dynamic_slice_in_dim(operand, start_index, length, axis, **options)
    return with_shape(part, shape)


def _updating(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    def stand_in(operand: Any, update: Any, *args: Any, **kwargs: Any) -> jax.Array:
        lengths = _fitted(jnp.shape(update), jnp.shape(operand))
        return function(operand, with_shape(update, lengths), *args, **kwargs)

    return stand_in


def _capacity_of(size: Any) -> Any:
    """A constant that it cannot exceed; or the size itself, which JAX will then refuse."""
    most = _most.get(lambda _: None)(size) if jax.export.is_symbolic_dim(size) else None
    if most is None or most >= limits.OPEN // 4:
        return size
    check(jnp.asarray(size) <= most, RunError, "a size of {} has no room", jnp.asarray(size))
    return most


def fits(length: Any, size: Any) -> bool:
    """Whether a symbolic length is sure to lie between zero and a constant size."""
    if not (
        jax.export.is_symbolic_dim(length) and isinstance(size, int) and is_at_least(length, 0)
    ):
        return False
    return isinstance(most := _capacity_of(length), int) and most <= size


def _with_rows(x: jax.Array, count: Any) -> jax.Array:
    return with_shape(x, (count, *x.shape[1:]))


def _row_by_row(layer: Callable[..., jax.Array], x: jax.Array, **options: Any) -> jax.Array:
    """For a layer that wants a constant length, though its first rows do not depend on that."""
    size = x.shape[0]
    return _with_rows(layer(_with_rows(x, _capacity_of(size)), **options), size)


def _associative_scan(fn: Any, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """JAX's own, on the whole capacity: how it combines the first items is the same at any length.

    Beyond them `fn` gets the first item, since it might give NaN for any other filling.
    """
    shapes = [jnp.shape(x) for x in jax.tree.leaves(elems)]
    size, step = shapes[0][axis], -1 if reverse else 1
    is_valid = all(x[axis] == size for x in shapes) and not (reverse and axis < 0)
    if not is_valid or (room := _capacity_of(size)) is size:
        return lax.associative_scan(fn, elems, reverse, axis)
    axis %= len(shapes[0])

    def along(change: Callable[[jax.Array], jax.Array], tree: Any) -> Any:
        return jax.tree.map(lambda x: jnp.moveaxis(change(jnp.moveaxis(x, axis, 0)), 0, axis), tree)

    def combine(earlier: Any, later: Any) -> Any:
        def settled(x: jax.Array, first: jax.Array) -> jax.Array:
            is_item = lax.broadcast_in_dim(later[1].reshape(-1), x.shape, [axis])
            return jnp.where(is_item, x, lax.stop_gradient(first))

        pair = (jax.tree.map(settled, x, firsts) for x, _ in (earlier, later))
        return fn(*pair), later[1]

    whole = along(lambda x: _with_rows(x[::step], room), elems)
    is_item = lax.expand_dims(jnp.arange(room) < jnp.asarray(size), range(axis))
    firsts = along(lambda x: x[:1], whole)
    totals, _ = lax.associative_scan(combine, (whole, is_item), axis=axis)
    return along(lambda x: _with_rows(x, size)[::step], totals)


def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> jax.Array:
    is_plain = all(isinstance(x, (int, np.integer)) and x >= 0 for x in jax.tree.leaves(pad_width))
    if mode not in ("reflect", "symmetric", "wrap") or options or not is_plain:
        return jnp.pad(array, pad_width, mode, **options)
    for axis, (before, after) in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if not (before or after):
            continue
        size = jnp.asarray(array.shape[axis])
        check(size > 0, ValueError, "can't extend an empty axis with this mode")
        period = {"reflect": 2 * size - 2, "symmetric": 2 * size, "wrap": size}[mode]
        at = (jnp.arange(before + array.shape[axis] + after) - before) % jnp.maximum(period, 1)
        at = jnp.where(at < size, at, period - at - (mode == "symmetric"))
        array = jnp.take(array, at, axis, mode="clip")
    return array


@functools.wraps(lax.pmean)
def _pmean(x: Any, axis_name: Any, **options: Any) -> Any:
    """Over an axis of `vmap`'s, whose size JAX wants as a constant."""
    try:
        return lax.pmean(x, axis_name, **options)
    except jax.errors.InconclusiveDimensionOperation:
        totals = lax.psum(x, axis_name, **options)
        count = cast(lax.pmax(lax.axis_index(axis_name), axis_name) + 1, np.dtype(np.int32), True)
        return jax.tree.map(lambda total: total / count, totals)


# These call JAX's own, which then finds any fault in the arguments.
_FITTED: dict[int, Callable[..., Any]] = {
    id(lax.associative_scan): _associative_scan,
    id(jnp.pad): _pad,
    id(lax.dynamic_slice): _dynamic_slice,
    id(lax.dynamic_slice_in_dim): _dynamic_slice_in_dim,
    id(lax.dynamic_update_slice): _updating(lax.dynamic_update_slice),
    id(lax.dynamic_update_slice_in_dim): _updating(lax.dynamic_update_slice_in_dim),
}
_REWRITTEN: dict[int, Callable[..., Any]] = {
    id(jax.random.choice): _choice,
    id(jax.random.permutation): _permutation,
    id(jnp.convolve): _convolve,
    id(jnp.correlate): _correlate,
    id(jnp.searchsorted): _searchsorted,
}
