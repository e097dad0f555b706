"""Elementwise functions that are no ufuncs, differences, grids and polynomials."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tostatic.numpy.casts import as_array, as_stored, cast
from tostatic.numpy.kernels import KERNELS, divide, grid
from tostatic.numpy.linalg import double, lstsq
from tostatic.numpy.operand import Operand
from tostatic.numpy.rules import AnySize, Rule, Unsupported, check_all
from tostatic.numpy.ufuncs import common_dtype, promotes_as, resolve


def _clip(
    x: Array, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Array:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    for bound, ufunc, end in ((low, np.maximum, "min"), (high, np.minimum, "max")):
        if bound is None:
            continue
        weak = promotes_as(bound) is int
        if weak and x.dtype.kind in "iu":  # A Python int past the dtype's end clips nothing.
            limit = getattr(np.iinfo(x.dtype), end)
            if not isinstance(bound, Operand):
                bound = limit if (bound < limit) == (end == "min") else bound
            elif limit < 2**63:
                bound = Operand(getattr(jnp, ufunc.__name__)(bound.data, limit), "python")
        y = as_stored(bound, x.dtype) if weak else as_array(bound, x.dtype)
        x = KERNELS[ufunc](*(jnp.broadcast_arrays(x, y) if y.ndim else (x, y)))
    return x


def _round(x: Array, decimals: int = 0) -> Array:
    if x.dtype.kind == "c":
        return lax.complex(_round(x.real, decimals), _round(x.imag, decimals))
    if x.dtype.kind != "f":
        return x if decimals >= 0 else _round(cast(x, float), decimals)
    scale = cast(math.prod([10.0] * min(abs(decimals), 400)), x.dtype)  # Each product rounds.
    if decimals > 0:
        return divide(jnp.rint(x * scale), scale)
    return jnp.rint(divide(x, scale)) * scale if decimals else jnp.rint(x)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    # NumPy makes `b` inexact, and leaves a Python number weak.
    kinds = map(promotes_as, (a, b))
    weak_a, weak_b = (kind if isinstance(kind, np.dtype) else kind(0) for kind in kinds)
    inexact = np.result_type(weak_b, 1.0) if isinstance(weak_b, np.dtype) else weak_b * 1.0
    dtype = np.result_type(weak_a, inexact)
    a, b = jnp.asarray(as_array(a, dtype)), jnp.asarray(as_array(b, dtype))
    close = (jnp.abs(a - b) <= atol + rtol * jnp.abs(b)) & jnp.isfinite(b) | (a == b)
    return close | (jnp.isnan(a) & jnp.isnan(b)) if equal_nan else close


def _array_equal(a: Array, b: Array, equal_nan: bool = False) -> Any:
    return a.shape == b.shape and jnp.array_equal(a, b, equal_nan)


def _array_equiv(a: Array, b: Array) -> Any:
    fit = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1]))
    return fit and jnp.all(a == b)


def _diff(a: Array, n: int = 1, axis: int = -1, **ends: Array) -> Array:
    shape = tuple(1 if i == axis % a.ndim else size for i, size in enumerate(a.shape))
    ends = {key: x if x.ndim else jnp.broadcast_to(x, shape) for key, x in ends.items()}
    parts = [x for x in (ends.get("prepend"), a, ends.get("append")) if x is not None]
    a = jnp.moveaxis(jnp.concatenate(parts, axis), axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if a.dtype == bool else a[1:] - a[:-1]
    return jnp.moveaxis(a, 0, axis)


def _gradient(f: Array, *spacing: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = range(f.ndim) if axis is None else np.atleast_1d(axis).tolist()
    spacing = spacing if len(spacing) == len(axes) else (spacing or (1.0,)) * len(axes)
    slopes = [
        jnp.moveaxis(_slope(jnp.moveaxis(f, i, -1), given, edge_order), -1, i)
        for i, given in zip(axes, spacing)
    ]
    return slopes if len(slopes) > 1 else slopes[0]


def _slope(f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the last axis, by NumPy's own formulas, with the weights in the spacing's dtype."""
    if f.shape[-1] <= edge_order:  # For a run-time size, the replay makes a check of this.
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    given, is_weak = jnp.asarray(as_array(spacing)), not isinstance(promotes_as(spacing), np.dtype)
    inexact = cast(given, common_dtype(given.dtype, 1.0))
    wide = common_dtype(f.dtype, spacing if is_weak else inexact.dtype)

    def weighted(values: Array, *weights: Array) -> Array:
        """The sums of three values in a row."""
        thirds = values[..., :-2], values[..., 1:-1], values[..., 2:]
        a, b, c = (cast(weight, wide) * cast(x, wide) for weight, x in zip(weights, thirds))
        return a + b + c

    def one_sided(first: Array, last: Array, dtype: np.dtype) -> list[Array]:
        rises = f[..., 1:2] - f[..., :1], f[..., -1:] - f[..., -2:-1]
        return [divide(cast(rise, dtype), gap) for rise, gap in zip(rises, (first, last))]

    def joined(inner: Array, ends: list[Array]) -> Array:
        return jnp.concatenate([cast(x, f.dtype) for x in (ends[0], inner, ends[1])], -1)

    gaps = jnp.diff(inexact) if given.ndim else inexact[None]
    if edge_order == 1:
        ends = one_sided(gaps[0], gaps[-1], wide if given.ndim else common_dtype(f.dtype, spacing))
    else:
        if is_weak:
            check_all(given != 0, ZeroDivisionError, "float division by zero")
        ends = [
            weighted(f[..., :3], *(x / gaps[0] for x in (-1.5, 2.0, -0.5))),
            weighted(f[..., -3:], *(x / gaps[0] for x in (0.5, -2.0, 1.5))),
        ]
    even = joined(divide(cast(f[..., 2:] - f[..., :-2], wide), 2 * gaps[0]), ends)
    if not given.ndim:
        return even
    p, q = gaps[:-1], gaps[1:]
    below = p * (p + q), p * q, q * (p + q)
    if edge_order != 1:
        first = (x[0] / y[0] for x, y in zip((-(2 * p + q), p + q, -p), below))
        last = (x[-1] / y[-1] for x, y in zip((q, -(q + p), 2 * q + p), below))
        ends = [weighted(f[..., :3], *first), weighted(f[..., -3:], *last)]
    uneven = joined(weighted(f, *(x / y for x, y in zip((-q, q - p, p), below))), ends)
    return jnp.where(jnp.all(gaps == gaps[0]), even, uneven)


def _trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    if x is not None:
        dx = jnp.diff(x) if x.ndim == 1 else jnp.diff(x, axis=axis)
        dx = Operand(dx if x.ndim == 1 else jnp.moveaxis(dx, axis, -1), "array")
    elif as_array(dx).ndim:
        raise Unsupported("with an array for `dx`")
    y = jnp.moveaxis(y, axis, -1)
    sums = y[..., 1:] + y[..., :-1]  # Small integers wrap here, as NumPy's do.
    dtype = resolve(np.multiply, sums.dtype, promotes_as(dx), None)[0]
    return jnp.sum(double(cast(sums, dtype) * as_stored(dx, dtype)) / 2, -1)


def _unwrap(p: Array, discont: Any = None, axis: int = -1, period: Any = 2 * np.pi) -> Array:
    dtype, jumps = np.result_type(p.dtype, period), jnp.diff(p, axis=axis)
    half, odd = divmod(period, 2) if dtype.kind in "iu" else (period / 2, False)
    steps, small = cast(jumps, dtype), jnp.abs(jumps) < (period / 2 if discont is None else discont)
    wrapped = (steps + half) % period - half
    wrapped = wrapped if odd else jnp.where((wrapped == -half) & (steps > 0), half, wrapped)
    shifts = jnp.where(small, 0, wrapped - steps)
    return p + jnp.cumulative_sum(shifts, axis=axis, include_initial=True)


def interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp = cast(x, float), cast(xp, float)
    if period is not None:
        x, order = x % abs(period), jnp.argsort(xp % abs(period))
        xp, fp, left, right = xp[order] % abs(period), fp[order], None, None
        xp = jnp.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = jnp.concatenate([fp[-1:], fp, fp[:1]])
    i = jnp.clip(jnp.searchsorted(xp, x, "right") - 1, 0, len(xp) - 1)
    j = jnp.minimum(i + 1, len(xp) - 1)
    rise, run = fp[j] - fp[i], jnp.where(i == j, 1, xp[j] - xp[i])
    slope = rise * (1 / run) if fp.dtype.kind == "c" else rise / run
    y = slope * (x - xp[i]) + fp[i]
    y = jnp.where(jnp.isnan(y), slope * (x - xp[j]) + fp[j], y)
    y = jnp.where((x == xp[i]) | (jnp.isnan(y) & (fp[i] == fp[j])), fp[i], y)
    y = jnp.where(x > xp[-1], fp[-1] if right is None else right, y)
    y = jnp.where(x < xp[0], fp[0] if left is None else left, y)
    return jnp.where(jnp.isnan(x), x, y) if len(xp) > 1 else y


def kept_by_mode(mode: str, longer: Any, shorter: Any, late: Any) -> tuple[Any, Any]:
    """The start and the size of the part of a full convolution that NumPy gives."""
    if mode == "full":
        return 0, longer + shorter - 1
    if mode == "same":
        return (shorter - 1 + late) // 2, longer
    return shorter - 1, longer - shorter + 1


def _convolve(a: Array, v: Array, mode: str = "full", late: bool = False) -> Array:
    a, v = sorted((jnp.atleast_1d(a), jnp.atleast_1d(v)), key=len, reverse=True)
    n, m = len(a), len(v)
    start, size = kept_by_mode(mode, n, m, late)

    def add_term(i: Array, total: Array) -> Array:
        part = lax.dynamic_slice(total, [i], [n]) + a * v[i]
        return lax.dynamic_update_slice(total, part, [i])

    # `jnp.convolve` goes through floats, and multiplies its padding by a NaN or infinity in `v`.
    exact = partial(lax.fori_loop, 0, m, add_term, jnp.zeros(n + m - 1, a.dtype))
    fast = partial(jnp.convolve, a, v)
    full = lax.cond(jnp.isfinite(v).all(), fast, exact) if a.dtype.kind in "fc" else exact()
    return full[start : start + size]


def _correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return _convolve(a, v[::-1].conj(), mode, late=len(v) > len(a))


def _cov(m: Array, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = [jnp.atleast_2d(x if rowvar else x.T) for x in (m, y) if x is not None]
    x = jnp.concatenate(rows)
    x -= x.mean(1, keepdims=True)
    freedom = jnp.maximum(jnp.asarray(x.shape[1]) - (int(not bias) if ddof is None else ddof), 0)
    product = jnp.matmul(x, x.T.conj())
    return (product * (1 / cast(freedom, float))).squeeze()


def _corrcoef(x: Array, y: Any = None, rowvar: bool = True) -> Array:
    c = _cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spread = jnp.sqrt(jnp.diag(c).real)
    c = c / spread[:, None] / spread
    return c if c.dtype.kind == "c" else jnp.clip(c, -1, 1)


def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = jnp.broadcast_arrays(start, stop)
    gaps = num - bool(endpoint)
    step = divide(stop - start, max(gaps, 1))
    counts = cast(jnp.arange(num).reshape(num, *[1] * step.ndim), step.dtype)
    points = grid(start, step, counts)
    if step.ndim and gaps > 0:  # If any step is zero, NumPy divides first.
        scaled = grid(start, stop - start, divide(counts, gaps))
        points = jnp.where(jnp.any(step == 0), scaled, points)
    points = points.at[-1].set(stop) if endpoint and num > 1 else points
    points = jnp.floor(points) if np.issubdtype(dtype or float, np.integer) else points
    points = jnp.moveaxis(points, 0, axis)
    return (points, step if gaps > 0 else np.nan) if retstep else points


def _between(function: Any, start: Any, stop: Any, **kwargs: Any) -> Any:
    dtype = common_dtype(start, stop, 1.0)
    return function(*(jnp.asarray(as_array(x, dtype)) for x in (start, stop)), **kwargs)


def _logspace(start: Array, stop: Array, base: Any = 10.0, **kwargs: Any) -> Array:
    if jnp.ndim(base):
        raise Unsupported("with an array for `base`")
    return jnp.power(base, linspace(start, stop, **kwargs))


def _geomspace(start: Array, stop: Array, num: int = 50, endpoint: bool = True) -> Array:
    start, stop = jnp.broadcast_arrays(double(start), double(stop))
    check_all((start != 0) & (stop != 0), ValueError, "Geometric sequence cannot include zero")
    sign = jnp.sign(start)
    ends = (KERNELS[np.log10](x / sign) for x in (start, stop))
    points = _logspace(*ends, num=num, endpoint=endpoint).at[:1].set(start / sign)
    return sign * (points.at[-1].set(stop / sign) if endpoint and num > 1 else points)


def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    columns = jnp.arange(len(x) if N is None else N)
    powers = jnp.cumprod(jnp.where(columns > 0, x[:, None], 1), 1)
    return powers if increasing else powers[:, ::-1]


def polyfit(x: Array, y: Array, deg: int, rcond: Any = None, w: Any = None) -> Array:
    eps = np.finfo(x.dtype if x.dtype.kind in "fc" else float).eps
    powers, y = _vander(double(x), deg + 1), double(y)
    if w is not None:
        powers, y = powers * w[:, None], (y.T * w).T
    scale = jnp.sqrt((powers * powers).sum(0))
    return (lstsq(powers / scale, y, len(x) * eps if rcond is None else rcond)[0].T / scale).T


def _polyder(p: Array, m: int = 1) -> Array:
    return _polyder(p[:-1] * jnp.arange(len(p) - 1, 0, -1), m - 1) if m else p


def _polyint(p: Array, m: int = 1) -> Array:
    return _polyint(jnp.pad(divide(p, jnp.arange(len(p), 0, -1)), (0, 1)), m - 1) if m else p


def _poly(roots: Array) -> Array:
    if roots.ndim > 1 or roots.dtype.kind == "c":
        raise Unsupported("of a matrix or of complex roots, whose values decide the dtype")
    return jnp.poly(roots)


_CLOSE = "?a ?b @rtol @atol equal_nan"
_GRID = "?start ?stop num endpoint"

# mypy takes minutes to join these functions' types as keys, unless told what a key is.
RULES: dict[object, Rule] = {
    np.clip: AnySize(_clip, "=a ?a_min ?a_max out ?min ?max"),
    np.ndarray.clip: AnySize(_clip, "=self ?min ?max out"),
    **dict.fromkeys([np.round, np.around], AnySize(_round, "=a decimals out")),
    np.fix: AnySize(jnp.trunc, "=x out"),
    np.nan_to_num: AnySize(jnp.nan_to_num, "=x copy=True @nan @posinf @neginf"),
    np.angle: AnySize(jnp.angle, "%z deg"),
    np.sinc: AnySize(lambda x: jnp.where(jnp.isinf(x), np.nan, jnp.sinc(x)), "=x"),
    np.i0: AnySize(jnp.i0, "=x"),
    np.isposinf: AnySize(jnp.isposinf, "@x out"),
    np.isneginf: AnySize(jnp.isneginf, "@x out"),
    np.isreal: AnySize(jnp.isreal, "@x"),
    np.iscomplex: AnySize(jnp.iscomplex, "@x"),
    **dict.fromkeys([np.ndarray.conj, np.ndarray.conjugate], AnySize(jnp.conj, "=self")),
    np.isclose: AnySize(_isclose, _CLOSE),
    np.allclose: AnySize(lambda *args, **kwargs: _isclose(*args, **kwargs).all(), _CLOSE),
    np.array_equal: AnySize(_array_equal, "~a1 ~a2 equal_nan"),
    np.array_equiv: Rule(_array_equiv, "~a1 ~a2"),
    np.diff: AnySize(_diff, "=a n axis =prepend =append"),
    np.ediff1d: AnySize(jnp.ediff1d, "=ary =to_end =to_begin"),
    np.gradient: AnySize(_gradient, "=f ?*varargs axis edge_order"),
    np.trapezoid: AnySize(_trapezoid, "@y @x ?dx axis"),
    np.unwrap: AnySize(_unwrap, "@p discont axis period"),
    np.interp: Rule(interp, "@x @xp =fp =left =right period"),
    np.convolve: Rule(_convolve, "=a =v mode"),
    np.correlate: Rule(_correlate, "=a =v mode"),
    np.cov: AnySize(_cov, "=m =y rowvar bias ddof fweights=None aweights=None -dtype"),
    np.corrcoef: AnySize(_corrcoef, "=x =y rowvar -dtype"),
    np.linspace: Rule(partial(_between, linspace), f"{_GRID} retstep dtype axis"),
    np.logspace: Rule(partial(_between, _logspace), f"{_GRID} @base -dtype axis"),
    np.geomspace: Rule(_geomspace, "%start %stop num endpoint dtype=None axis=0"),
    np.kaiser: Rule(lambda M, beta: jnp.kaiser(M, cast(beta, float)), "M @beta"),
    np.vander: AnySize(_vander, "=x N increasing"),
    np.poly: Rule(_poly, "%seq_of_zeros"),
    np.polyval: AnySize(lambda p, x: reduce(lambda y, c: y * x + c, p, jnp.zeros_like(x)), "=p =x"),
    np.polyadd: Rule(lambda *ps: jnp.polyadd(*jnp.atleast_1d(*ps)), "=a1 =a2"),
    np.polysub: Rule(lambda *ps: jnp.polysub(*jnp.atleast_1d(*ps)), "=a1 =a2"),
    np.polyder: Rule(_polyder, "=p m"),
    np.polyint: Rule(_polyint, "=p m k=None"),
    np.polyfit: Rule(polyfit, "@x @y deg rcond full=False @w cov=False"),
}
