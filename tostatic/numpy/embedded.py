"""Functions that cannot be replayed on padding: their arguments are embedded in larger ones.

Each fills the padding so that the larger problem has the real one's answer in its corner. The
arguments are those of the function's `Rule`, with a `Padded` for each array of run-time size.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.linalg import LinAlgError

from tostatic.base.checks import check
from tostatic.numpy import linalg, lookup, numerics
from tostatic.numpy.rules import Unsupported
from tostatic.sizes import replay
from tostatic.sizes.padded import (
    Padded,
    Size,
    corner,
    filled,
    is_fixed,
    pad_to,
    parts,
    sized,
    valid,
)


def _sizes(x: Any) -> tuple[Size, ...]:
    return parts(x)[1]


def _with_rows(x: Any, count: int) -> Array:
    data = filled(x)
    return pad_to(data, (count, *data.shape[1:]))


def _block_diagonal(a: Any, diagonal: Any = 1, error: type[Exception] = LinAlgError) -> Array:
    """`a`, and below it a multiple of the identity."""
    data, sizes = parts(a)
    check(sizes[-2] == sizes[-1], error, "Last 2 dimensions of the array must be square")
    room = max(*data.shape[-2:], 1)
    data = pad_to(data, (*data.shape[:-2], room, room))
    inside = valid([*sizes[:-2], *[jnp.asarray(sizes[-1])] * 2], data.shape)
    return jnp.where(inside, data, diagonal * jnp.eye(room, dtype=data.dtype))


def of_square(function: Any, a: Any, error: type[Exception] = LinAlgError, **options: Any) -> Any:
    """error: what a matrix that is not square raises."""

    def cut(x: Any) -> Any:
        return corner(x, _sizes(a)[: x.ndim]) if isinstance(x, Array) else x

    return jax.tree.map(cut, function(_block_diagonal(a, 1, error), **options))


def of_system(
    function: Any, a: Any, b: Any, error: type[Exception] = LinAlgError, **options: Any
) -> Any:
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise Unsupported("of anything but one matrix of run-time size")
    square, (count, *rest) = _block_diagonal(a, 1, error), _sizes(b)
    check(count == _sizes(a)[0], ValueError, "solve: the sizes of the operands do not match")
    return corner(function(square, _with_rows(b, len(square)), **options), (_sizes(a)[0], *rest))


def _eigh(a: Any, UPLO: str = "L") -> tuple[Any, Any]:
    """The padding's eigenvalues are above all the real ones, so they come last."""
    data = linalg.hermitian(linalg.double(_block_diagonal(a, 0)), UPLO.upper() == "L")
    bound = lax.stop_gradient(2 * jnp.abs(data).sum(-1).max(-1, keepdims=True)[..., None])
    # They differ from each other, or the gradient would divide by zero.
    beyond = jnp.where(bound > 0, bound, 1) * jnp.linspace(1, 2, data.shape[-1])
    values, vectors = linalg.eigh(_block_diagonal(corner(data, _sizes(a)), beyond))
    return corner(values, _sizes(a)[:-1]), corner(vectors, _sizes(a))


def _pinv(a: Any, rcond: Any = None, **options: Any) -> Any:
    if options.get("rtol", 0) is None:
        raise Unsupported("with `rtol=None`, of a matrix of run-time size")
    *batch, rows, columns = _sizes(a)
    return corner(linalg.pinv(filled(a), rcond, **options), (*batch, columns, rows))


def _shorter(a: Any) -> Size:
    sides = _sizes(a)[-2:]
    return min(sides) if all(map(is_fixed, sides)) else jnp.minimum(*sides)


def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """The padding's singular values are zero, so they come last."""
    if compute_uv:  # Those of a zero singular value would mix with the padding's.
        raise Unsupported("with its vectors, of a matrix of run-time size")
    return corner(linalg.svd(filled(a), compute_uv=False), (*_sizes(a)[:-2], _shorter(a)))


def _matrix_rank(a: Any, tol: Any = None, rtol: Any = None) -> Any:
    if a.ndim < 2:
        return jnp.any(filled(a) != 0)
    if a.ndim > 2:
        raise Unsupported("of a stack of matrices of run-time size")
    s = filled(_svd(a, compute_uv=False), -np.inf)
    return linalg.rank(s, jnp.maximum(*_sizes(a)) * float(np.finfo(a.dtype).eps), tol, rtol)


def _qr(a: Any, mode: str = "reduced") -> Any:
    """Ones in extra rows give full rank, for the gradient. No real reflection touches them."""
    if mode not in ("reduced", "r"):
        raise Unsupported(f"with `mode={mode!r}`, of a matrix of run-time size")
    (*batch, rows, columns), inner, data = _sizes(a), _shorter(a), linalg.double(filled(a))
    ones = jnp.diag(jnp.arange(data.shape[-1]) >= inner)
    ones = jnp.broadcast_to(ones, (*data.shape[:-2], *ones.shape))
    q, r = jnp.linalg.qr(jnp.concatenate([data, ones], -2))
    room = min(data.shape[-2:])
    upper = corner(r[..., :room, :], (*batch, inner, columns))
    basis = corner(q[..., : data.shape[-2], :room], (*batch, rows, inner))
    return upper if mode == "r" else (basis, upper)


def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    (rows, columns), (count, *rest) = _sizes(a), _sizes(b)
    check(count == rows, LinAlgError, "Incompatible dimensions")
    rcond = np.finfo(float).eps * jnp.maximum(rows, columns) if rcond is None else rcond
    room = max(parts(a)[0].shape) + 1  # Only a tall matrix has residuals.
    x, squares, rank, s = linalg.lstsq(_with_rows(a, room), _with_rows(b, room), rcond)
    residuals = jnp.where((rank == columns) & (rows > columns), (*rest, np.int64(1))[0], 0)
    singular = Padded(s, (jnp.minimum(rows, columns),))
    return corner(x, (columns, *rest)), Padded(squares.data, (residuals,)), rank, singular


def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, w: Any = None) -> Any:
    (count,), room = _sizes(x), len(parts(x)[0])
    check(count > 0, TypeError, "expected non-empty vector for x")
    for other in (y, x if w is None else w):
        check(_sizes(other)[0] == count, TypeError, "expected x, y and w to have the same length")
    weights = jnp.arange(room) < count if w is None else _with_rows(w, room)
    eps = np.finfo(x.dtype if x.dtype.kind in "fc" else float).eps
    rcond = count * float(eps) if rcond is None else rcond
    fit = numerics.polyfit(filled(x), _with_rows(y, room), deg, rcond, weights)
    return corner(fit, (deg + 1, *_sizes(y)[1:]))


def _interp(x: Any, xp: Any, fp: Any, *ends: Any, **options: Any) -> Any:
    """The last sample point is repeated."""
    (count,), room = _sizes(xp), max(len(parts(xp)[0]), 1)
    check(_sizes(fp)[0] == count, ValueError, "fp and xp are not of the same length.")
    is_idle = ~valid(_sizes(x), parts(x)[0].shape).any()
    check(is_idle | (count > 0), ValueError, "array of sample points is empty")
    at = jnp.minimum(jnp.arange(room), count - 1)
    xp, fp = (_with_rows(points, room)[at] for points in (xp, fp))
    y = numerics.interp(filled(x), xp, fp, *ends, **options)
    if options.get("period") is None:  # With one sample point, NumPy does not look for NaN.
        y = jnp.where((count == 1) & jnp.isnan(filled(x)), fp[0], y)
    return sized(y, _sizes(x))


def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """The last item is repeated."""
    if sorter is not None:
        raise Unsupported("with `sorter=`, of an array of run-time size")
    (count,), room = _sizes(a), max(len(parts(a)[0]), 1)
    table = _with_rows(a, room)[jnp.minimum(jnp.arange(room), count - 1)]
    return sized(jnp.minimum(lookup.searchsorted(table, filled(v), side), count), _sizes(v))


def _convolve(a: Any, v: Any, mode: str = "full", late: Any = False) -> Padded:
    vectors = [x if x.ndim else x[None] for x in (a, v)]
    a, v = sorted(vectors, key=lambda x: -len(parts(x)[0]))
    (n,), (m,), room = _sizes(a), _sizes(v), len(parts(a)[0])
    check((n > 0) & (m > 0), ValueError, "an operand cannot be empty")
    items, weights = filled(a), _with_rows(v, max(len(parts(v)[0]), 1))

    def add_term(i: Array, total: Array) -> Array:
        # Zero would not do for padding: times an infinity, it is NaN.
        term = jnp.where((jnp.arange(room) < n) & (i < m), items * weights[i], False)
        return lax.dynamic_update_slice(total, lax.dynamic_slice(total, [i], [room]) + term, [i])

    full = lax.fori_loop(0, len(weights), add_term, jnp.zeros(room + len(weights), a.dtype))
    start, size = numerics.kept_by_mode(mode, jnp.maximum(n, m), jnp.minimum(n, m), late)
    return Padded(jnp.roll(full, -start), (size,))


def _correlate(a: Any, v: Any, mode: str = "valid") -> Padded:
    return _convolve(a, replay.call(lambda v: v[::-1].conj(), v), mode, _sizes(v)[0] > _sizes(a)[0])


RULES: dict[object, Callable[..., Any]] = {
    **{
        function: partial(of_square, linalg.RULES[function].compute)
        for function in (np.linalg.inv, np.linalg.cholesky, np.linalg.det, np.linalg.slogdet)
    },
    np.linalg.solve: partial(of_system, linalg.solve),
    np.linalg.eigh: _eigh,
    np.linalg.eigvalsh: lambda a, UPLO="L": _eigh(a, UPLO)[0],
    np.linalg.pinv: _pinv,
    np.linalg.svd: _svd,
    np.linalg.svdvals: partial(_svd, compute_uv=False),
    np.linalg.matrix_rank: _matrix_rank,
    np.linalg.qr: _qr,
    np.linalg.lstsq: _lstsq,
    np.polyfit: _polyfit,
    np.interp: _interp,
    np.searchsorted: _searchsorted,
    np.convolve: _convolve,
    np.correlate: _correlate,
}
