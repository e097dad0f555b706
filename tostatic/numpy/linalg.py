"""Products of arrays, and `numpy.linalg`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import lu_solve
from numpy.linalg import LinAlgError

from tostatic.numpy.arrangement import diagonal
from tostatic.numpy.casts import as_array, cast, dtype_of
from tostatic.numpy.operand import Operand
from tostatic.numpy.probe import probe
from tostatic.numpy.reductions import reduce
from tostatic.numpy.rules import AnySize, Rule, Unsupported, check_all
from tostatic.sizes.padded import Padded

# Whether this NumPy gives real arrays for real eigenvalues.
_REAL_EIG = np.linalg.eigvals(np.eye(1)).dtype.kind != "c"


def double(x: Array) -> Array:
    """NumPy factorises in double precision, whatever it is given."""
    return cast(x, np.promote_types(x.dtype, np.float64))


def hermitian(a: Array, lower: bool = True) -> Array:
    """The matrix that LAPACK sees when it reads one triangle. JAX would average the two."""
    below = jnp.tri(a.shape[-1], k=-1, dtype=bool)
    full = jnp.where(below if lower else below.T, a, a.mT.conj())
    return jnp.where(jnp.eye(a.shape[-1], dtype=bool), full.real, full)


def solve(a: Array, b: Array, message: str = "Singular matrix") -> Array:
    columns = b[:, None] if b.ndim == 1 else b
    batch = jnp.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    a, columns = (jnp.broadcast_to(double(x), batch + x.shape[-2:]) for x in (a, columns))
    if a.size:
        lu, pivots, _ = lax.linalg.lu(a)
        check_all(jnp.diagonal(lu, 0, -2, -1) != 0, LinAlgError, message)
        columns = lu_solve((lu, pivots), columns) if columns.size else columns
    return columns[..., 0] if b.ndim == 1 else columns


def inv(a: Array, message: str = "Singular matrix") -> Array:
    return solve(a, jnp.eye(a.shape[-1], dtype=a.dtype), message)


def cholesky(a: Array, upper: bool = False) -> Array:
    a = hermitian(double(a), not upper)
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    failed = jnp.isnan(factor).any((-2, -1)) & ~jnp.isnan(a).any((-2, -1))
    check_all(~failed, LinAlgError, "Matrix is not positive definite")
    return factor.mT.conj() if upper else factor


def eigh(a: Array, UPLO: str = "L") -> tuple[Array, Array]:
    lower = UPLO.upper() == "L"
    a = hermitian(double(a), lower)
    vectors, values = lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
    # Only LAPACK knows if it gives up on NaN. This cannot fail, but lets NumPy's own routine do so.
    always = jnp.isnan(values) | ~jnp.isnan(values)
    check_all(always, np.linalg.LinAlgError, "Eigenvalues did not converge")
    return values, vectors


def _eig(function: Any, a: Array) -> Any:
    if a.dtype.kind != "c" and _REAL_EIG:
        raise Unsupported("of a real matrix that is given as a list or by keyword")
    check_all(jnp.isfinite(a), LinAlgError, "Array must not contain infs or NaNs")
    return function(double(a))


def may_be_complex(function: Any, args: Any, kwargs: Any) -> bool:
    """Whether this call gives real arrays if the eigenvalues are real, and else complex ones."""
    if function not in (np.linalg.eig, np.linalg.eigvals) or kwargs or len(args) != 1:
        return False
    data = args[0].data if isinstance(args[0], Operand) else None
    return _REAL_EIG and isinstance(data, Array) and data.dtype.kind != "c"


def complex_eig(function: Any, a: Any) -> Any:
    model = probe(function, (a,), {}).result
    dtype = np.result_type(jax.tree.leaves(model)[0].dtype, np.complex64)
    check_all(jnp.isfinite(a.data), LinAlgError, "Array must not contain infs or NaNs")
    found = jax.tree.leaves(getattr(jnp.linalg, function.__name__)(cast(a.data, np.float64)))
    return jax.tree.unflatten(jax.tree.structure(model), [x.astype(dtype) for x in found])


def always_complex(function: Any) -> Callable[[np.ndarray], list[np.ndarray]]:
    """NumPy's own function, with results of the dtype that `complex_eig` gives."""

    @wraps(function)
    def call(a: np.ndarray) -> list[np.ndarray]:
        found = jax.tree.leaves(function(a))
        return [x.astype(np.result_type(x.dtype, np.complex64), "C") for x in found]

    return call


def _finite(a: Array, message: str = "SVD did not converge") -> Array:
    check_all(~jnp.isnan(a), LinAlgError, message)
    # LAPACK's SVD may never return from an infinity. From NaN it returns at once.
    return jnp.where(jnp.isinf(a), jnp.nan, double(a))


def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return jnp.linalg.svd(_finite(a), full_matrices=full_matrices, compute_uv=compute_uv)


def pinv(a: Array, rcond: Any = None, **kwargs: Any) -> Array:
    if rcond is None:
        rcond = kwargs.get("rtol", 1e-15)
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rcond is None else rcond
    return jnp.linalg.pinv(_finite(a), rcond)


@jax.custom_jvp
def _least_squares(a: Array, b: Array, rcond: Array) -> tuple[Array, Array]:
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    inverses = jnp.where(s > rcond * s.max(initial=0), 1 / s, 0)
    return vh.mT.conj() @ (inverses[:, None] * (u.mT.conj() @ b)), s


@_least_squares.defjvp
def _least_squares_jvp(primals: Any, tangents: Any) -> Any:
    """The SVD's own derivative is NaN if two singular values are equal, as padding makes them."""

    def by_inverse(a: Array, b: Array) -> tuple[Array, Array]:
        return jnp.linalg.pinv(a, primals[2]) @ b, jnp.linalg.svdvals(a)

    return _least_squares(*primals), jax.jvp(by_inverse, primals[:2], tangents[:2])[1]


def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Any, ...]:
    rows, columns = a.shape
    eps = np.finfo(float).eps
    rcond = eps * max(rows, columns) if rcond is None else jnp.where(rcond < 0, eps / 2, rcond)
    a, targets = _finite(a, "SVD did not converge in Linear Least Squares"), double(b)
    targets = targets if b.ndim == 2 else targets[:, None]
    x, s = _least_squares(a, targets, jnp.asarray(rcond, float))
    kept = s > rcond * s.max(initial=0)
    squares: Any = jnp.sum(jnp.abs(targets - a @ x) ** 2, 0)
    if rows > columns:  # The residuals are empty unless the rank is full.
        squares = Padded(squares, (jnp.where(kept.all(), len(squares), np.int64(0)),))
    return x if b.ndim == 2 else x[:, 0], squares if rows > columns else squares[:0], kept.sum(), s


def rank(s: Array, noise: Any, tol: Any, rtol: Any) -> Array:
    """From singular values. noise: the relative tolerance if neither is given."""
    if tol is None:
        tol = s.max(-1, initial=0) * (noise if rtol is None else rtol)
    return jnp.sum(s > jnp.asarray(tol)[..., None], -1)


def _matrix_rank(a: Array, tol: Any = None, rtol: Any = None) -> Array:
    if a.ndim < 2:
        return jnp.any(a != 0)
    return rank(svd(a, compute_uv=False), max(a.shape[-2:]) * np.finfo(a.dtype).eps, tol, rtol)


def _matrix_power(a: Array, n: int) -> Array:
    return jnp.linalg.matrix_power(inv(a) if n < 0 else a, abs(n))


def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if ord is None or ord in ("fro", "f") or (ord == 2 and len(axes) == 1):
        return jnp.sqrt(reduce(np.add, (x * x.conj()).real, axes, keepdims))
    if len(axes) == 1:
        return _vector_norm(x, axes, keepdims, ord)
    if ord in (2, -2, "nuc"):
        sizes = svd(jnp.moveaxis(x, axes, (-2, -1)), compute_uv=False)
    else:
        sizes = jnp.moveaxis(jnp.abs(x), axes, (-2, -1)).sum(-2 if abs(ord) == 1 else -1)
    result = _vector_norm(sizes, -1, ord=1 if ord == "nuc" else math.copysign(np.inf, ord))
    return jnp.expand_dims(result, axes) if keepdims else result


def _vector_norm(x: Array, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    sizes = jnp.abs(x)
    if ord == np.inf:
        return reduce(np.maximum, sizes, axis, keepdims, jnp.zeros((), sizes.dtype))
    if ord == -np.inf:
        return reduce(np.minimum, sizes, axis, keepdims)
    if ord == 0:
        return reduce(np.add, cast(sizes != 0, int), axis, keepdims)
    return reduce(np.add, sizes**ord, axis, keepdims) ** (1 / ord)


def _cond(x: Array, p: Any = None) -> Array:
    if p in (None, 2, -2):
        s = svd(x, compute_uv=False)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    elif p == "nuc":
        raise Unsupported("with `p='nuc'`")
    else:
        ratio = norm(x, p, (-2, -1)) * norm(jnp.linalg.inv(double(x)), p, (-2, -1))
    return jnp.where(jnp.isnan(ratio) & ~jnp.isnan(x).any((-2, -1)), jnp.inf, ratio)


def _tensorinv(a: Array, ind: int = 2) -> Array:
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


def _tensorsolve(a: Array, b: Array) -> Array:
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(a.shape[b.ndim :])


def _einsum(*args: Any, dtype: Any = None) -> Array:
    # Either subscripts and then arrays, or each array and then the list of its labels.
    spots = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
    dtype = np.result_type(*(dtype_of(args[i]) for i in spots)) if dtype is None else dtype
    arrays = (as_array(x, dtype) if i in spots else x for i, x in enumerate(args))
    return jnp.einsum(*arrays)


def _in_double(function: Any) -> Any:
    return lambda a, **kwargs: function(double(a), **kwargs)


def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """JAX's own goes through the whole matrix."""
    return diagonal(a, offset, axis1, axis2).sum(axis=-1)


RULES: dict[Any, Rule] = {
    np.matmul: AnySize(jnp.matmul, "=x1 =x2 out -dtype"),
    np.dot: AnySize(jnp.dot, "=a =b out"),
    np.vdot: AnySize(jnp.vdot, "=a =b"),
    np.inner: AnySize(jnp.inner, "=a =b"),
    np.outer: AnySize(jnp.outer, "=a =b out"),
    np.vecdot: AnySize(jnp.vecdot, "=x1 =x2 out axis -dtype"),
    np.tensordot: AnySize(jnp.tensordot, "=a =b axes"),
    np.einsum: AnySize(_einsum, "?*operands out dtype -optimize -order -casting"),
    np.kron: AnySize(jnp.kron, "=a =b"),
    np.cross: AnySize(jnp.cross, "=a =b axisa axisb axisc axis"),
    np.trace: AnySize(_trace, "=a offset axis1 axis2 -dtype out"),
    np.linalg.matmul: AnySize(jnp.matmul, "=x1 =x2"),
    np.linalg.outer: AnySize(jnp.outer, "=x1 =x2"),
    np.linalg.vecdot: AnySize(jnp.vecdot, "=x1 =x2 axis"),
    np.linalg.tensordot: AnySize(jnp.tensordot, "=x1 =x2 axes"),
    np.linalg.multi_dot: Rule(jnp.linalg.multi_dot, "=arrays[] out"),
    np.linalg.cross: AnySize(jnp.linalg.cross, "=x1 =x2 axis"),
    np.linalg.trace: AnySize(lambda x, offset=0: _trace(x, offset, -2, -1), "=x offset -dtype"),
    np.linalg.diagonal: Rule(jnp.linalg.diagonal, "=x offset"),
    np.linalg.matrix_transpose: AnySize(jnp.matrix_transpose, "=x"),
    np.linalg.matrix_power: Rule(_matrix_power, "=a n"),
    np.linalg.norm: AnySize(norm, "%x ord axis keepdims"),
    np.linalg.vector_norm: AnySize(_vector_norm, "%x axis keepdims ord"),
    np.linalg.matrix_norm: Rule(partial(norm, axis=(-2, -1)), "%x keepdims ord"),
    np.linalg.solve: Rule(solve, "=a =b"),
    np.linalg.inv: Rule(inv, "=a"),
    np.linalg.tensorinv: Rule(_tensorinv, "=a ind"),
    np.linalg.tensorsolve: Rule(_tensorsolve, "=a =b axes=None"),
    np.linalg.cholesky: Rule(cholesky, "=a upper"),
    np.linalg.det: Rule(_in_double(jnp.linalg.det), "=a"),
    np.linalg.slogdet: Rule(_in_double(jnp.linalg.slogdet), "=a"),
    np.linalg.qr: Rule(_in_double(jnp.linalg.qr), "=a mode"),
    np.linalg.eigh: Rule(eigh, "%a UPLO"),
    np.linalg.eigvalsh: Rule(lambda a, UPLO="L": eigh(a, UPLO)[0], "%a UPLO"),
    np.linalg.eig: Rule(partial(_eig, jnp.linalg.eig), "%a"),
    np.linalg.eigvals: Rule(partial(_eig, jnp.linalg.eigvals), "%a"),
    np.linalg.svd: Rule(svd, "%a full_matrices compute_uv hermitian=False"),
    np.linalg.svdvals: Rule(partial(svd, compute_uv=False), "%x"),
    np.linalg.pinv: Rule(pinv, "=a @rcond hermitian=False @rtol"),
    np.linalg.lstsq: Rule(lstsq, "=a =b @rcond"),
    np.linalg.matrix_rank: Rule(_matrix_rank, "%A @tol hermitian=False @rtol"),
    np.linalg.cond: Rule(_cond, "%x p"),
}
if hasattr(np, "matvec"):  # NumPy 2.2
    RULES[np.matvec] = AnySize(lambda a, x: jnp.matmul(a, x[..., None])[..., 0], "=x1 =x2 out")
    RULES[np.vecmat] = AnySize(
        lambda x, a: jnp.matmul(x.conj()[..., None, :], a)[..., 0, :], "=x1 =x2 out"
    )
