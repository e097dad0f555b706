"""Sorting, searching, counting, and reads and writes by position."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.errors import ProgramError, Refusal
from tostatic.numpy.casts import as_array, as_stored, cast, dtype_of
from tostatic.numpy.indexing import accumulate, put, take
from tostatic.numpy.kernels import KERNELS
from tostatic.numpy.nests import operands
from tostatic.numpy.numerics import linspace
from tostatic.numpy.operand import Operand
from tostatic.numpy.rules import AnySize, Rule, Unsupported, check_all
from tostatic.numpy.ufuncs import resolve
from tostatic.sizes.padded import filled, fit, parts, sized


def _argsort(x: Array, axis: int | None = -1) -> Array:
    return jnp.argsort(jnp.atleast_1d(x), axis)


def searchsorted(a: Array, v: Array, side: str = "left", sorter: Any = None) -> Array:
    if sorter is not None:
        check_all((sorter >= 0) & (sorter < a.size), ValueError, "Sorter index out of range.")
        a = jnp.take(a, sorter, mode="clip")
    fixed = isinstance(a.size * v.size, int)
    return jnp.searchsorted(a, v, side, method="scan" if fixed else "compare_all")


def _isin(x: Array, tests: Array, invert: bool = False) -> Array:
    if isinstance(x.size * tests.size, int) and tests.size > 256:  # Else the cost is quadratic.
        table = jnp.sort(tests, None)
        return (jnp.take(table, searchsorted(table, x), mode="clip") == x) != bool(invert)
    return (x[..., None] == tests.ravel()).any(-1) != bool(invert)


def _digitize(x: Array, bins: Array, right: bool = False) -> Array:
    rises, falls = ~jnp.any(bins[1:] < bins[:-1]), ~jnp.any(bins[1:] > bins[:-1])
    check_all(rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    places = searchsorted(jnp.where(rises, bins, bins[::-1]), x, "left" if right else "right")
    return jnp.where(rises, places, bins.size - places)


def _edges(x: Array, bins: Any, limits: Any, dtype: Any) -> Array:
    if x.dtype.kind == "c":
        raise Unsupported("of complex numbers")
    if isinstance(bins, str):
        raise Unsupported(f"with `bins={bins!r}`, where the values decide the number of bins")
    if isinstance(bins, Operand) and not bins.data.ndim:
        raise Refusal("a histogram with a run-time number of bins", "Pass a constant.", bins)
    if operands(bins) or np.ndim(bins):
        edges = jnp.asarray(as_array(bins))
        message = "`bins` must increase monotonically, when an array"
        check_all(~(edges[:-1] > edges[1:]), ValueError, message)
        return edges
    if limits is not None:
        if dtype_of(limits).kind == "f" and dtype != np.float64:
            raise Unsupported(f"of {dtype} with a `range` of floats")
        low, high = as_array(limits, np.dtype(float))
        check_all(~(low > high), ValueError, "max must be larger than min in range parameter.")
    else:
        x, some = cast(x, dtype), jnp.asarray(x.size) > 0
        low = jnp.where(jnp.isnan(x).any(), jnp.nan, jnp.where(some, x.min(initial=np.inf), 0))
        high = jnp.where(some, x.max(initial=-np.inf), 1)
    check_all(jnp.isfinite(low) & jnp.isfinite(high), ValueError, "the range is not finite")
    widen = cast(jnp.equal(low, high), low.dtype) / 2
    return cast(linspace(low - widen, high + widen, bins + 1), dtype)


def _bin_edges(a: Array, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    edges = _edges(a, bins, range, a.dtype if a.dtype.kind == "f" else np.dtype(float))
    if isinstance(bins, (int, np.integer)):
        message = f"Too many bins for data range. Cannot create {bins} finite-sized bins."
        check_all(edges[:-1] < edges[1:], ValueError, message)
    return edges


def _counts(columns: list[Array], edges: list[Array], density: Any, weights: Any) -> Array:
    places = []
    for column, edge in zip(columns, edges):
        column, edge = (cast(x, np.result_type(column.dtype, edge.dtype)) for x in (column, edge))
        places.append(searchsorted(edge, column, "right") - (column == edge[-1]))
    amounts = jnp.ones(columns[0].shape, int) if weights is None else weights.ravel()
    counts = jnp.zeros([edge.size + 1 for edge in edges], amounts.dtype)
    counts = counts.at[tuple(places)].add(amounts)[(slice(1, -1),) * len(edges)]
    if not density:
        return counts
    widths = jnp.ix_(*(cast(jnp.diff(edge), float) for edge in edges))
    wide = cast(counts, np.result_type(counts.dtype, float))
    return reduce(operator.truediv, widths, wide) / counts.sum()


def _histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    edges = _bin_edges(a, bins, range)
    return _counts([a.ravel()], [edges], density, weights), edges


def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    rows = jnp.asarray(as_array(sample))
    columns = list(jnp.atleast_2d(rows if isinstance(sample, (list, tuple)) else rows.T))
    bins = bins if isinstance(bins, (list, tuple, np.ndarray)) else [bins] * len(columns)
    edges = []
    for column, count, limits in zip(columns, bins, range or [None] * len(columns)):
        own = limits is None and column.dtype.kind == "f"
        edges.append(_edges(column, count, limits, column.dtype if own else np.dtype(float)))
    return _counts(columns, edges, density, weights), edges


def _histogram2d(x: Any, y: Any, bins: Any = 10, **kwargs: Any) -> tuple[Array, ...]:
    if isinstance(bins, Operand) and bins.data.shape == (2,):  # type: ignore[union-attr]
        raise Refusal("a histogram with a run-time number of bins", "Pass constants.", bins)
    shared = isinstance(bins, (list, tuple, np.ndarray)) and len(bins) != 2
    counts, edges = _histogramdd([x, y], [bins, bins] if shared else bins, **kwargs)
    return counts, *edges


def _within(index: Array, size: Any, mode: str, error: type[Exception], message: str) -> Array:
    """`index` brought into `range(size)`. With `mode="raise"`, only IndexError forgives -1."""
    index, size = cast(index, int), jnp.asarray(size)
    if mode == "clip":
        return jnp.clip(index, 0, size - 1)
    if mode == "raise":
        least = -size if error is IndexError else 0
        check_all((index >= least) & (index < size), error, message, index)
    elif mode != "wrap":
        raise Unsupported(f"with `mode={mode!r}`")
    return index % size


def _position(index: Array, size: Any, axis: int, mode: str = "raise") -> Array:
    message = f"index {{}} is out of bounds for axis {axis}"
    message += f" with size {size}" if isinstance(size, int) else ""
    return _within(index, size, mode, IndexError, message)


def _take(a: Array, indices: Array, axis: int | None = None, mode: str = "raise") -> Any:
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis % a.ndim)
    at = _position(indices, a.shape[axis], axis, mode)
    return take(a, (*[slice(None)] * axis, at), library="numpy")


def _along(a: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    grid = jnp.indices(a.shape, sparse=True)
    return tuple(indices if i == axis % a.ndim else steps for i, steps in enumerate(grid))


def _take_along_axis(a: Array, indices: Array, axis: int | None = -1) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return take(a, _along(a, indices, axis), library="numpy")


def _put_along_axis(a: Array, indices: Array, values: Array, axis: int | None) -> Any:
    if axis is None:
        raise Unsupported("with `axis=None`")
    return put(a, _along(a, indices, axis), values, library="numpy")


def _choose(a: Array, choices: list[Array], mode: str = "raise") -> Array:
    a = _within(a, len(choices), mode, ValueError, "invalid entry in choice array")
    return jnp.choose(a, choices, mode="clip")


def _ravel_multi_index(
    indices: list[Array], dims: Any, mode: Any = "raise", order: str = "C"
) -> Any:
    modes = [mode] * len(indices) if isinstance(mode, str) else mode
    dims, message = tuple(np.atleast_1d(dims).tolist()), "invalid entry in coordinates array"
    indices = [_within(*row, ValueError, message) for row in zip(indices, dims, modes)]
    return jnp.ravel_multi_index(tuple(indices), dims, "clip", order)


def _unravel_index(indices: Array, shape: Any) -> Any:
    size = int(np.prod(shape))
    message = f"index {{}} is out of bounds for array with size {size}"
    return jnp.unravel_index(_within(indices, size, "raise", ValueError, message), shape)


def _put(a: Array, ind: Array, v: Array, mode: str = "raise") -> Any:
    if not v.size:
        return a
    at = _position(ind.ravel(), a.size, 0, mode)
    flat: Any = put(a.ravel(), (at,), jnp.resize(v, at.shape), library="numpy")
    return flat.reshape(a.shape)


def _putmask(a: Array, mask: Array, values: Array) -> Array:
    return jnp.where(mask.reshape(a.shape), jnp.resize(values, a.shape), a) if values.size else a


def _place(a: Array, mask: Array, values: Array) -> Array:
    mask = cast(mask, bool).reshape(a.shape)
    if not values.size:
        check_all(~mask, ValueError, "Cannot insert from an empty array!")
        return a
    return jnp.where(mask, values.ravel()[(mask.cumsum() - 1) % values.size].reshape(a.shape), a)


def _fill_diagonal(a: Array, val: Array, wrap: bool = False) -> Array:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    at = np.nonzero(marks)
    return a.at[at].set(jnp.resize(val, at[0].shape)) if val.size else a


def _copyto(dst: Array, src: Array, where: Any = True) -> Array:
    src = src.reshape(src.shape[max(src.ndim - dst.ndim, 0) :])
    return jnp.broadcast_to(src if where is True else jnp.where(where, src, dst), dst.shape)


_SCATTERS = {np.add: "add", np.subtract: "subtract", np.multiply: "multiply"}
_SCATTERS |= {np.maximum: "max", np.minimum: "min"}


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> Any:
    """Any of the arrays may have a run-time size. Padding is sent past the end, and dropped."""
    index = indices if isinstance(indices, tuple) else (indices,)
    loop = resolve(ufunc, a.dtype, *([] if b is None else [b.dtype]), None, casting="unsafe")
    alike = a.dtype == loop[0] or a.dtype.kind == loop[0].kind == "f"
    if ufunc in _SCATTERS and alike and a.dtype.kind in "iuf":
        return accumulate(a, index, _SCATTERS[ufunc], cast(cast(b, loop[1]), a.dtype))
    data, sizes = parts(a)
    at = take(sized(jnp.arange(data.size).reshape(data.shape), sizes), index, library="numpy")
    places, flat = filled(at, data.size), data.ravel()
    if b is not None and b.ndim > at.ndim:
        raise ProgramError(ValueError("array is not broadcastable to correct shape"))
    given = [] if b is None else [fit(cast(b, loop[1]), parts(at)[1], places.shape)]
    rest = [filled(sized(x, parts(at)[1]), 1).ravel() for x in given]

    def step(flat: Array, item: Any) -> tuple[Array, None]:
        new = KERNELS[ufunc](cast(flat[item[0]], loop[0]), *item[1:])
        return flat.at[item[0]].set(cast(new, a.dtype), mode="drop"), None

    if places.size and flat.size:
        flat = lax.scan(step, flat, (places.ravel(), *rest))[0]
    return sized(flat.reshape(data.shape), sizes)


def ufunc_at_rule(ufunc: np.ufunc) -> Rule | None:
    if ufunc is np.power:  # A check, which an integer power needs, cannot stand inside a scan.
        return None
    compute = partial(_at, ufunc)
    return _InPlace(compute, "=a ?indices @b", any_size=True, on_padded=compute)


def _fill(a: Array, value: Any) -> Array:
    if isinstance(value, Operand) and value.kind == "array":
        value = Operand(value.data, "scalar")
    return jnp.broadcast_to(as_stored(value, a.dtype), a.shape)


_InPlace = partial(Rule, in_place=True)
_SORT = "axis -kind order=None -stable"
# Sorted is one of the orders that a partition may give.
_PARTITION = "-kth axis -kind order=None"
_HISTOGRAM = "?bins ?range density @weights"

RULES: dict[Any, Rule] = {
    np.sort: AnySize(jnp.sort, f"=a {_SORT}"),
    np.ndarray.sort: _InPlace(jnp.sort, f"=self {_SORT}", any_size=True),
    np.argsort: AnySize(_argsort, f"@a {_SORT}"),
    np.partition: Rule(jnp.sort, f"=a {_PARTITION}"),
    np.ndarray.partition: _InPlace(jnp.sort, f"=self {_PARTITION}"),
    np.argpartition: Rule(_argsort, f"@a {_PARTITION}"),
    np.sort_complex: Rule(jnp.sort, "=a"),
    np.lexsort: AnySize(jnp.lexsort, "@keys[] axis"),
    np.searchsorted: AnySize(searchsorted, "~a ~v side @sorter"),
    np.digitize: AnySize(_digitize, "~x ~bins right"),
    np.isin: AnySize(_isin, "~element ~test_elements -assume_unique invert -kind"),
    np.histogram: AnySize(_histogram, f"@a {_HISTOGRAM}"),
    np.histogram_bin_edges: AnySize(_bin_edges, "@a ?bins ?range @weights"),
    np.histogram2d: Rule(_histogram2d, f"?x ?y {_HISTOGRAM}"),
    np.histogramdd: Rule(_histogramdd, f"?sample {_HISTOGRAM}"),
    np.where: AnySize(lambda c, x, y: jnp.where(cast(c, bool), x, y), "@condition =x =y"),
    np.select: AnySize(jnp.select, "@condlist[] =choicelist[] =default"),
    np.choose: Rule(_choose, "@a =choices[] out mode"),
    np.take: AnySize(_take, "=a @indices axis out mode"),
    np.take_along_axis: AnySize(_take_along_axis, "=arr @indices axis"),
    np.ravel_multi_index: AnySize(_ravel_multi_index, "@multi_index[] dims mode order"),
    np.unravel_index: AnySize(_unravel_index, "@indices shape order='C'"),
    np.put: _InPlace(_put, "=a @ind :v mode"),
    np.ndarray.put: _InPlace(_put, "=self @indices :values mode"),
    np.putmask: _InPlace(_putmask, "=a @mask :values"),
    np.place: _InPlace(_place, "=arr @mask :vals"),
    np.put_along_axis: _InPlace(_put_along_axis, "=arr @indices :values axis"),
    np.fill_diagonal: _InPlace(_fill_diagonal, "=a :val wrap"),
    np.copyto: _InPlace(_copyto, "=dst =src -casting @where", any_size=True),
    np.ndarray.fill: _InPlace(_fill, "=self ?value", any_size=True),
}
