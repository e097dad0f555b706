"""Reductions, running totals and statistics."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_tuple

from tostatic.base.checks import check
from tostatic.numpy.casts import as_array, cast, dtype_of
from tostatic.numpy.kernels import KERNELS, divide
from tostatic.numpy.operand import Operand
from tostatic.numpy.rules import AnySize, Rule, Unsupported, check_all
from tostatic.numpy.ufuncs import common_dtype, promotes_as
from tostatic.sizes.meanings import Run
from tostatic.sizes.padded import Padded, filled, parts, sized


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    if axis is None or not x.ndim:
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis, x.ndim)


def _count(x: Array, axis: Any) -> Any:
    return math.prod(x.shape[i] for i in _axes(x, axis))


def _require_elements(count: Any, message: str, error: type[Exception] = ValueError) -> None:
    # A fixed size needs it too: it may stand for one case of a run-time size.
    check(count > 0 if isinstance(count, int) else jnp.asarray(count) > 0, error, message)


def _keeping_nan(reduction: Any) -> Any:
    def reduce(x: Array, axes: Any) -> Array:
        run, top = Run(), reduction(x, axes)
        # XLA's max and min can drop NaN from 4,096 elements up (CPU, jax 0.10.2).
        short = x.dtype.kind == "f" and isinstance(x.size, int) and x.size < 256
        if x.dtype.kind not in "fc" or short:
            return top
        top = jnp.where(jnp.isnan(x).any(axes), jnp.nan, top)
        arguments = {
            "operands": [Padded(x, x.shape)],
            "params": {"axes": axes},
            "sizes": [top.shape],
        }
        run.means("sized", arguments, [top], rule=f"reduce_{reduction.__name__}")
        return top

    return reduce


def _skipping_nan(reduction: Any, worst: float) -> Any:
    def reduce(x: Array, axes: Any) -> Array:
        if x.dtype.kind not in "fc":
            return reduction(x, axes)
        top = reduction(jnp.where(jnp.isnan(x), worst, x), axes)
        return jnp.where(jnp.isnan(x).all(axes), jnp.nan, top)

    return reduce


_REDUCERS: dict[np.ufunc, Any] = {
    np.add: lambda x, axes: jnp.sum(x, axes) if x.dtype != bool else jnp.any(x, axes),
    np.multiply: jnp.prod,
    np.maximum: _keeping_nan(jnp.max),
    np.minimum: _keeping_nan(jnp.min),
    np.fmax: _skipping_nan(jnp.max, -np.inf),
    np.fmin: _skipping_nan(jnp.min, np.inf),
    np.logical_and: jnp.all,
    np.logical_or: jnp.any,
}


def _last(x: Array, axis: Any) -> Array:
    """`x` with the reduced axes merged into one, at the end."""
    axes = _axes(x, axis)
    kept = [i for i in range(x.ndim) if i not in axes]
    return x.transpose(*kept, *axes).reshape(*(x.shape[i] for i in kept), _count(x, axis))


def _keep(result: Array, x: Array, axis: Any, keepdims: bool, lead: int = 0) -> Array:
    return jnp.expand_dims(result, [i + lead for i in _axes(x, axis)]) if keepdims else result


def accumulate(ufunc: np.ufunc, x: Array, axis: int | None = 0) -> Array:
    x, axis = (x.ravel(), 0) if axis is None or not x.ndim else (x, axis % x.ndim)
    running: dict[np.ufunc, Any] = {np.add: lax.cumsum, np.multiply: lax.cumprod}
    if x.dtype.kind != "c":
        running |= {np.maximum: lax.cummax, np.minimum: lax.cummin}
    # In float16, XLA's other order would soon show as another overflow.
    if ufunc in running and x.dtype not in (bool, np.float16):
        return running[ufunc](x, axis)
    if ufunc is np.power and x.dtype.kind == "i":
        raise Unsupported("of signed integers")
    if not x.shape[axis]:
        return x

    def step(total: Array, item: Array) -> tuple[Array, Array]:
        return (cast(KERNELS[ufunc](total, item), x.dtype),) * 2

    x = jnp.moveaxis(x, axis, 0)
    return jnp.moveaxis(jnp.concatenate([x[:1], lax.scan(step, x[0], x[1:])[1]]), 0, axis)


def reduce(
    ufunc: np.ufunc,
    x: Array,
    axis: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Array | None = None,
) -> Array:
    if initial is None and ufunc.identity is None:
        name = ufunc.__name__
        message = f"zero-size array to reduction operation {name} which has no identity"
        _require_elements(_count(x, axis), message)
    if where is not None and (ufunc.identity is not None or initial is not None):
        if ufunc.identity is None and ufunc not in _REDUCERS:
            raise Unsupported("with `where=`")
        x = jnp.where(
            where, x, initial if ufunc.identity is None else cast(ufunc.identity, x.dtype)
        )
    if ufunc in _REDUCERS and not (isinstance(x.size, int) and x.size == 0):
        result = cast(_REDUCERS[ufunc](x, _axes(x, axis)), x.dtype)
        result = result if initial is None else KERNELS[ufunc](result, initial)
    else:
        rows = _last(x, axis)
        start = initial
        if start is None and (ufunc.identity is not None or rows.shape[-1] == 0):
            start = cast(ufunc.identity or 0, x.dtype)
        if start is not None:
            rows = jnp.concatenate([jnp.full((*rows.shape[:-1], 1), start), rows], -1)
        result = accumulate(ufunc, rows, -1)[..., -1]
    return _keep(result, x, axis, keepdims)


_sum = partial(reduce, np.add)


def _arg_extreme(name: str, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    _require_elements(_count(x, axis), f"attempt to get {name} of an empty sequence")
    if x.dtype.kind == "c":  # XLA cannot order these.
        top = reduce(np.maximum if name == "argmax" else np.minimum, x, axis, keepdims=True)
        name, x = "argmax", (x == top) | jnp.isnan(x)
    return getattr(jnp, name)(x, axis if x.ndim else None, keepdims=keepdims)


def _nan_arg_extreme(name: str, worst: float, x: Array, axis: Any = None, **kwargs: Any) -> Array:
    if x.dtype.kind in "fc":
        _require_elements(_count(x, axis), f"attempt to get {name} of an empty sequence")
        check_all(~jnp.isnan(x).all(_axes(x, axis)), ValueError, "All-NaN slice encountered")
        x = jnp.where(jnp.isnan(x), worst, x)
    return _arg_extreme(name, x, axis, **kwargs)


def _without_nan(function: Any, neutral: int) -> Any:
    def compute(x: Array, dtype: Any = None, **kwargs: Any) -> Array:
        x = jnp.where(jnp.isnan(x), x.dtype.type(neutral), x)
        small = x.dtype.kind in "biu" and x.dtype.itemsize < 8
        wide = ("u8" if x.dtype.kind == "u" else "i8") if small else x.dtype
        return function(cast(x, wide if dtype is None else dtype), **kwargs)

    return compute


def _cumulative(
    ufunc: np.ufunc, x: Array, axis: Any = None, include_initial: bool = False
) -> Array:
    result = accumulate(ufunc, x, axis)
    widths = [
        (int(include_initial and i == (axis or 0) % result.ndim), 0, 0) for i in range(result.ndim)
    ]
    return lax.pad(result, cast(ufunc.identity, x.dtype), widths)


def _included(x: Array, axis: Any, keepdims: bool, where: Array | None) -> Any:
    if where is None:
        return _count(x, axis)
    return jnp.sum(jnp.broadcast_to(where, x.shape), _axes(x, axis), keepdims=keepdims)


def _widened(x: Array, dtype: Any) -> Array:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise Unsupported("with an integer `dtype=`")
    return cast(x, np.promote_types(x.dtype if dtype is None else dtype, np.float32))


def _mean(
    x: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = None
) -> Array:
    total = _sum(_widened(x, dtype), axis, keepdims, where=where)
    return divide(total, _included(x, axis, keepdims, where))


def _var(
    x: Array,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
    correction: Any = None,
    nan_if_few: bool = False,
) -> Array:
    x = _widened(x, dtype)
    gaps = x - (_mean(x, axis, None, True, where) if mean is None else mean)
    squares = (gaps * gaps.conj()).real
    freedom = jnp.asarray(_included(x, axis, keepdims, where))
    freedom -= ddof if correction is None else correction
    total = _sum(squares, axis, keepdims, where=where)
    wide = np.float64 if freedom.dtype.kind == "f" else total.dtype  # A fraction is not narrowed.
    result = cast(divide(cast(total, wide), jnp.maximum(freedom, 0)), total.dtype)
    return jnp.where(freedom > 0, result, jnp.nan) if nan_if_few else result


def _where_not_nan(function: Any, **extra: Any) -> Any:
    def compute(x: Array, where: Any = True, **kwargs: Any) -> Array:
        if x.dtype.kind not in "fc":
            return function(cast(x, float), where=where, **kwargs)
        return function(x, where=~jnp.isnan(x) & where, **kwargs, **extra)

    return compute


def _average(
    x: Array, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False
) -> Any:
    if weights is None:
        result, scale = _mean(x, axis, None, keepdims), _count(x, axis)
        _require_elements(result.size, "division by zero", ZeroDivisionError)
    else:
        if weights.shape != x.shape:
            axes = _axes(x, axis)
            others = [i for i in range(x.ndim) if i not in axes]
            weights = jnp.expand_dims(weights.transpose(np.argsort(axes)), others)
        scale = _sum(weights, axis, keepdims)
        check_all(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = divide(_sum(x * weights, axis, keepdims), scale)
    return (result, jnp.broadcast_to(scale, result.shape)) if returned else result


def _ordered(x: Array, axis: Any, skip_nan: bool) -> tuple[Any, Array, Array]:
    """A function that picks by rank, the number of values to rank, and where the answer is NaN."""
    rows = jnp.sort(_last(x, axis), -1)
    count = jnp.sum(~jnp.isnan(rows), -1, keepdims=True)
    spoilt = (count == 0) | (not skip_nan and count < jnp.asarray(rows.shape[-1]))
    if isinstance(rows.shape[-1], int) and not rows.shape[-1]:
        rows = jnp.zeros((*rows.shape[:-1], 1), rows.dtype)

    def pick(rank: Array) -> Array:
        rank = jnp.clip(cast(rank, int), 0, jnp.maximum(count - 1, 0))
        return jnp.take_along_axis(rows, rank, -1, mode="clip")

    return pick, count, spoilt


def _median(skip_nan: bool, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    pick, count, spoilt = _ordered(x, axis, skip_nan)
    low, high = _widened(pick((count - 1) // 2), None), _widened(pick(count // 2), None)
    middle = jnp.where(spoilt, jnp.nan, jnp.where(count % 2 == 1, low, (low + high) / 2))
    return _keep(middle[..., 0], x, axis, keepdims)


_RANKS = {"lower": jnp.floor, "higher": jnp.ceil, "nearest": jnp.rint}


def _quantile(
    whole: int,
    skip_nan: bool,
    x: Array,
    given: Any,
    axis: Any = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    if method not in (*_RANKS, "linear", "midpoint"):
        raise Unsupported(f"with `method={method!r}`")
    q = jnp.asarray(as_array(given))
    name = "Percentiles" if whole == 100 else "Quantiles"
    check_all((q >= 0) & (q <= whole), ValueError, f"{name} must be in the range [0, {whole}]")
    if not skip_nan:
        message = "index -1 is out of bounds for axis 0 with size 0"
        _require_elements(_count(x, axis), message, IndexError)
    pick, count, spoilt = _ordered(x, axis, skip_nan)
    fraction = divide(cast(q, common_dtype(q.dtype, 1.0)).ravel(), whole)
    rank = cast(count - 1, fraction.dtype) * fraction
    if method in _RANKS or (method == "linear" and whole == 1 and q.dtype.kind != "f"):
        result = pick(_RANKS.get(method, jnp.floor)(rank))
    else:
        below, part = cast(jnp.floor(rank), int), rank % 1
        part = cast(part > 0, part.dtype) / 2 if method == "midpoint" else part
        # The weights take the array's precision only if `q` is a Python number.
        is_weak = not isinstance(promotes_as(given), np.dtype)
        dtype = common_dtype(x.dtype, 1.0 if is_weak else part.dtype)
        low, high = pick(below), pick(below + 1)
        low, high, gap, up, down = (cast(y, dtype) for y in (low, high, high - low, part, 1 - part))
        result = jnp.where(part < 0.5, low + gap * up, high - gap * down)
    result = jnp.where(spoilt, jnp.nan, result) if result.dtype.kind == "f" else result
    result = jnp.moveaxis(result, -1, 0).reshape(q.shape + result.shape[:-1])
    return _keep(result, x, axis, keepdims, q.ndim)


def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0) -> Any:
    sizes, (count,) = list(parts(array)[1]), parts(indices)[1]
    size, sizes[axis] = sizes[axis], count
    x, starts = jnp.moveaxis(filled(array), axis, -1), cast(filled(indices), int)
    is_used = jnp.arange(starts.size) < count
    message = f"index {{}} out-of-bounds in {ufunc.__name__}.reduceat"
    check_all(~is_used | (starts >= 0) & (starts < size), IndexError, message, starts)
    lengths = jnp.diff(jnp.where(is_used, starts, size), append=size)

    def step(i: Array, total: Array) -> Array:
        item = jnp.take(x, starts + i, -1, mode="clip")
        return jnp.where(i < lengths, cast(KERNELS[ufunc](total, item), x.dtype), total)

    totals = lax.fori_loop(1, jnp.minimum(lengths.max(initial=0), size), step, x[..., starts])
    return sized(jnp.moveaxis(totals, -1, axis), sizes)


def _outer(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    loop = ufunc.resolve_dtypes((dtype_of(x), dtype_of(y), *[None] * ufunc.nout))
    x, y = as_array(x, loop[0]), as_array(y, loop[1])
    return KERNELS[ufunc](*jnp.broadcast_arrays(x.reshape(x.shape + (1,) * y.ndim), y))


def ufunc_method_rule(ufunc: np.ufunc, method: str) -> Rule | None:
    if method == "reduce":
        compute = partial(reduce, ufunc, axis=0)
        return Rule(compute, "=array axis -dtype out keepdims =initial @where", ufunc in _REDUCERS)
    if method == "accumulate":
        any_size = ufunc in (np.add, np.multiply, np.maximum, np.minimum)
        return Rule(partial(accumulate, ufunc), "=array axis -dtype out", any_size)
    if method == "reduceat" and ufunc is not np.power:
        compute = partial(_reduceat, ufunc)
        return AnySize(compute, "=array @indices axis -dtype out", on_padded=compute)
    return AnySize(partial(_outer, ufunc), "?A ?B out") if method == "outer" else None


def _std(x: Array, **kwargs: Any) -> Array:
    return jnp.sqrt(_var(x, **kwargs))


def _ptp(x: Array, **kwargs: Any) -> Array:
    return reduce(np.maximum, x, **kwargs) - reduce(np.minimum, x, **kwargs)


def _count_nonzero(x: Operand, **kwargs: Any) -> Array:
    return _sum(cast(as_array(x, np.dtype(bool)), int), **kwargs)


_TOTAL = "=a axis -dtype out keepdims =initial @where"
_NAN_TOTAL = "@a axis dtype out keepdims =initial @where"
_EXTREME = "=a axis out keepdims =initial @where"
_SPREAD = "a axis dtype out @ddof keepdims @where @mean @correction"
_MEDIAN = "%a axis out overwrite_input=False keepdims"
_QUANTILE = "@a ?q axis out overwrite_input=False method keepdims"

# mypy takes minutes to join these functions' types as keys, unless told what a key is.
RULES: dict[object, Rule] = {
    np.sum: AnySize(_sum, _TOTAL),
    np.prod: AnySize(partial(reduce, np.multiply), _TOTAL),
    np.nansum: AnySize(_without_nan(_sum, 0), _NAN_TOTAL),
    np.nanprod: AnySize(_without_nan(partial(reduce, np.multiply), 1), _NAN_TOTAL),
    **dict.fromkeys([np.max, np.amax], AnySize(partial(reduce, np.maximum), _EXTREME)),
    **dict.fromkeys([np.min, np.amin], AnySize(partial(reduce, np.minimum), _EXTREME)),
    np.nanmax: AnySize(partial(reduce, np.fmax), _EXTREME),
    np.nanmin: AnySize(partial(reduce, np.fmin), _EXTREME),
    np.ptp: AnySize(_ptp, "=a axis out keepdims"),
    np.all: AnySize(partial(reduce, np.logical_and), "=a axis out keepdims @where"),
    np.any: AnySize(partial(reduce, np.logical_or), "=a axis out keepdims @where"),
    np.count_nonzero: AnySize(_count_nonzero, "?a axis keepdims"),
    np.argmax: AnySize(partial(_arg_extreme, "argmax"), "@a axis out keepdims"),
    np.argmin: AnySize(partial(_arg_extreme, "argmin"), "@a axis out keepdims"),
    np.nanargmax: AnySize(partial(_nan_arg_extreme, "argmax", -np.inf), "@a axis out keepdims"),
    np.nanargmin: AnySize(partial(_nan_arg_extreme, "argmin", np.inf), "@a axis out keepdims"),
    np.cumsum: AnySize(partial(accumulate, np.add, axis=None), "=a axis -dtype out"),
    np.cumprod: AnySize(partial(accumulate, np.multiply, axis=None), "=a axis -dtype out"),
    np.nancumsum: AnySize(_without_nan(partial(_cumulative, np.add), 0), "@a axis dtype out"),
    np.nancumprod: AnySize(_without_nan(partial(_cumulative, np.multiply), 1), "@a axis dtype out"),
    np.cumulative_sum: AnySize(partial(_cumulative, np.add), "=x axis -dtype out include_initial"),
    np.cumulative_prod: AnySize(
        partial(_cumulative, np.multiply), "=x axis -dtype out include_initial"
    ),
    np.mean: AnySize(_mean, "%a axis dtype out keepdims @where"),
    np.var: AnySize(_var, "%" + _SPREAD),
    np.std: AnySize(_std, "%" + _SPREAD),
    np.nanmean: AnySize(_where_not_nan(_mean), "@a axis dtype out keepdims @where"),
    np.nanvar: AnySize(_where_not_nan(_var, nan_if_few=True), "@" + _SPREAD),
    np.nanstd: AnySize(_where_not_nan(_std, nan_if_few=True), "@" + _SPREAD),
    np.average: AnySize(_average, "=a axis =weights returned keepdims"),
    np.median: AnySize(partial(_median, False), _MEDIAN),
    np.nanmedian: AnySize(partial(_median, True), _MEDIAN),
    np.quantile: AnySize(partial(_quantile, 1, False), _QUANTILE),
    np.percentile: AnySize(partial(_quantile, 100, False), _QUANTILE),
    np.nanquantile: Rule(partial(_quantile, 1, True), _QUANTILE),
    np.nanpercentile: Rule(partial(_quantile, 100, True), _QUANTILE),
}
