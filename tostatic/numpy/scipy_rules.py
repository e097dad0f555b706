"""`scipy.special` and `scipy.linalg`. The rows are by name, since SciPy may not be installed."""

from __future__ import annotations

import functools
import sys
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import linalg as jl
from jax.scipy import special as js
from numpy.linalg import LinAlgError

from tostatic.errors import Refusal, RunError
from tostatic.numpy import embedded, linalg
from tostatic.numpy.casts import as_array, cast
from tostatic.numpy.kernels import Kernel
from tostatic.numpy.nests import unpadded
from tostatic.numpy.operand import Operand
from tostatic.numpy.reductions import reduce
from tostatic.numpy.rules import AnySize, Refused, Rule, Unsupported, check_all
from tostatic.sizes.padded import parts


def _special(name: str) -> Kernel:
    def kernel(*xs: Any) -> Any:
        if any(x.dtype.kind == "c" for x in xs):
            raise Refusal(f"`scipy.special.{name}` of complex numbers", Refused.advice)
        xs = tuple(jnp.asarray(cast(x, float)) for x in xs)
        if name in ("beta", "betaln"):
            _require_above(0, name, *xs)
        if name in ("gammainc", "gammaincc", "betainc"):
            xs = (*(_require_moderate(name, x) for x in xs[:-1]), xs[-1])
        result = getattr(js, name)(*xs)
        for where, value in _EDGES[name](*xs) if name in _EDGES else ():
            result = jnp.where(where, value, result)
        return result

    return kernel


def _require_above(least: float, name: str, *xs: Any) -> None:
    """Stop where JAX's function is wrong, rather than give its value."""
    message = f"`scipy.special.{name}` is compiled only for finite arguments above {least}"
    for x in xs:
        check_all(~jnp.less_equal(x, least) & ~jnp.isinf(x), RunError, message)


def _require_moderate(name: str, x: Array) -> Array:
    """For a larger parameter, JAX's series loses digits, and at last never ends."""
    large = (x > 1e5) & (x < np.inf)
    check_all(~large, RunError, f"`scipy.special.{name}` is compiled only for parameters up to 1e5")
    return jnp.where(large, 1, x)


def _divergence_edges(x: Array, y: Array) -> list[tuple[Array, Any]]:
    infinite = (x < 0) | (y < 0) | ((x > 0) & (y == 0))
    return [(infinite, np.inf), (jnp.isnan(x) | jnp.isnan(y), np.nan)]


def _incomplete_gamma_edges(low: float, a: Array, x: Array) -> list[tuple[Array, Any]]:
    return [((a == 0) & (x > 0), 1 - low), ((a == np.inf) & (x >= 0) & (x < np.inf), low)]


# Where JAX's value is not SciPy's: a list of (where, SciPy's value).
_EDGES: dict[str, Any] = {
    "digamma": lambda x: [(x == 0, jnp.copysign(np.inf, -x))],
    "exp1": lambda x: [(x == np.inf, 0)],
    "expi": lambda x: [(x == 0, -np.inf), (jnp.isinf(x), jnp.maximum(x, 0))],
    "gammaln": lambda x: [(x == -np.inf, x)],
    "loggamma": lambda x: [(x == 0, np.inf)],
    "gammainc": partial(_incomplete_gamma_edges, 0.0),
    "gammaincc": partial(_incomplete_gamma_edges, 1.0),
    "kl_div": lambda x, y: [((x == 0) & (y >= 0), y), *_divergence_edges(x, y)],
    "rel_entr": lambda x, y: [((x == np.inf) & (y < np.inf), x), *_divergence_edges(x, y)],
    "owens_t": lambda h, a: [((h == 0) & jnp.isinf(a), jnp.sign(a) / 4)],
}
_SPECIAL_UFUNCS = """beta betainc betaln boxcox boxcox1p dawsn digamma entr erf erfc erfcx erfinv
    exp1 expi expit fresnel gamma gammainc gammaincc gammaln gammasgn i0 i0e i1 i1e kl_div log_ndtr
    loggamma logit ndtr ndtri owens_t rel_entr sici spence xlog1py xlogy"""


def _logsumexp(a: Array, b: Any = None, **kwargs: Any) -> Any:
    if a.dtype.kind == "c" or jnp.iscomplexobj(b):
        raise Unsupported("of complex numbers")
    result = js.logsumexp(jnp.atleast_1d(a), b=b, **kwargs)
    if not kwargs.get("return_sign"):
        return result
    return result[0], jnp.where(jnp.asarray(a.size) > 0, result[1], -1)


def _softmax(log: bool, x: Array, axis: Any = None) -> Array:
    top = reduce(np.maximum, x, axis, keepdims=True)
    x -= jnp.where(jnp.isfinite(top), top, 0) if log else top  # Integers wrap, as SciPy's do.
    x = cast(x, np.promote_types(x.dtype, np.float16))
    total = reduce(np.add, jnp.exp(x), axis, keepdims=True)
    return x - jnp.log(total) if log else jnp.exp(x) / total


def _factorial(n: Array) -> Array:
    value = jnp.where(n < 0, 0, js.gamma(linalg.double(n + 1)))
    return jnp.where(n % 1 == 0, jnp.rint(value), value)


def _comb(n: Array, k: Array) -> Array:
    _require_above(-np.inf, "comb", n)
    n, k = linalg.double(n), linalg.double(k)
    value = jnp.exp(-js.betaln(n - k + 1, k + 1) - jnp.log1p(n))
    value = jnp.where((n % 1 == 0) & (k % 1 == 0), jnp.rint(value), value)
    return jnp.where((k <= n) & (k >= 0), value, 0)


def _zeta(x: Array, q: Any = None) -> Array:
    q = 1.0 if q is None else linalg.double(q)
    _require_above(1, "zeta", x)
    _require_above(0, "zeta", q)
    value = js.zeta(linalg.double(x), q)  # Its series overflows for a huge `x`.
    return jnp.where(jnp.isnan(value) & (x.real > 1), q ** -linalg.double(x), value)


def _polygamma(n: Any, x: Array) -> Array:
    _require_above(0, "polygamma", x)
    return js.polygamma(np.asarray(n), linalg.double(x))


def _multigammaln(a: Array, d: int) -> Array:
    check_all(~(a <= (d - 1) / 2), ValueError, f"condition a > 0.5 * (d-1) ({(d - 1) / 2}) not met")
    return js.multigammaln(linalg.double(a), d)


def _checked(function: Any) -> Any:
    def compute(*args: Any, check_finite: bool = True, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()):
            if isinstance(x, Array) and x.dtype == np.float16:
                raise Unsupported("of float16")
            if check_finite and isinstance(x, Array):
                check_all(jnp.isfinite(x), ValueError, "array must not contain infs or NaNs")
        return function(*args, **kwargs)

    return compute


def _cholesky(a: Array, lower: bool = False) -> Array:
    return linalg.cholesky(a, upper=not lower)


def _cho_factor(a: Array, lower: bool = False) -> tuple[Array, bool]:
    # SciPy leaves the other triangle open. Up to 1.17 it stays as it was.
    below = jnp.tri(len(a), dtype=bool)
    return jnp.where(below if lower else below.T, _cholesky(a, lower), a), lower


def _solve(a: Array, b: Array, lower: bool = False, assume_a: Any = None) -> Array:
    if assume_a in ("pos", "positive definite"):
        return jl.cho_solve((_cholesky(a, lower), lower), linalg.double(b))
    if assume_a not in (None, "gen", "general"):
        raise Unsupported(f"with `assume_a={assume_a!r}`")
    return linalg.solve(a, b)


def _solve_triangular(a: Array, b: Array, unit_diagonal: bool = False, **kwargs: Any) -> Array:
    if not unit_diagonal and b.size:
        check_all(jnp.diagonal(a, 0, -2, -1) != 0, LinAlgError, "singular matrix")
    return jl.solve_triangular(a, b, unit_diagonal=unit_diagonal, **kwargs)


def _eigh(a: Array, lower: bool = True, eigvals_only: bool = False) -> Array:
    if not eigvals_only:
        raise Unsupported("with eigenvectors, whose signs would differ (`np.linalg.eigh` compiles)")
    return linalg.eigh(a, "L" if lower else "U")[0]


def _lu_solve(factors: Any, b: Array, **kwargs: Any) -> Array:
    lu, pivots = (jnp.asarray(as_array(x)) for x in factors)
    return _checked(partial(jl.lu_solve, (cast(lu, b.dtype), pivots)))(b, **kwargs)


def _cho_solve(factor: Any, b: Array, **kwargs: Any) -> Array:
    c, lower = as_array(factor[0], b.dtype), as_array(factor[1])
    if isinstance(lower, Array) and lower.dtype != bool:
        raise Unsupported("with a run-time `lower` that is not a bool")
    solve = _checked(lambda c, b: jl.cho_solve((c, True), b))
    return solve(jnp.where(lower, c, c.mT.conj()), b, **kwargs)


def _embedded(embed: Any, compute: Any, parameters: str, error: Any = ValueError) -> Rule:
    return AnySize(compute, parameters, on_padded=partial(embed, compute, error=error))


def _of_factor(compute: Any, factor: Any, b: Any, **options: Any) -> Any:
    def solve(c: Array, b: Array, **options: Any) -> Array:
        return compute((Operand(c, "array"), factor[1]), b, **options)

    return embedded.of_system(solve, unpadded(lambda c: as_array(c), factor[0]), b, **options)


def _of_system(compute: Any, a: Any, b: Any, **options: Any) -> Any:
    """SciPy's `solve` divides any number of items by a matrix of one."""
    rows, count = (next(iter(parts(x)[1]), 1) for x in (a, b))
    message = "`scipy.linalg.solve` of a run-time size is compiled only for equal numbers of rows"
    check_all((rows != 1) | (count == 1), RunError, message)
    return embedded.of_system(compute, a, b, **options)


def _toeplitz(c: Array, r: Any = None) -> Array:
    r = c.conj() if r is None else r
    offsets = np.arange(len(c))[:, None] - np.arange(len(r))
    return jnp.concatenate([r[:0:-1], c])[len(r[1:]) + offsets]


def _vectors(function: Any) -> Any:
    def compute(*xs: Any) -> Array:
        if any(x is not None and x.ndim != 1 for x in xs):
            raise Unsupported("of anything but vectors")
        return function(*xs)

    return compute


_Square = partial(_embedded, embedded.of_square)
_KEEP_A, _KEEP_B = "overwrite_a=False", "overwrite_b=False"
# JAX's method for these is right only in some range, outside which a rule stops the program.
_RESTRICTED = "beta betaln betainc gammainc gammaincc comb zeta polygamma"

ROWS: dict[str, dict[str, Any]] = {
    "scipy.special": {
        **{name: _special(name) for name in _SPECIAL_UFUNCS.split()},
        "factorial": Rule(_factorial, "@n exact=False"),
        "comb": Rule(_comb, "=N =k exact=False repetition=False"),
        "zeta": Rule(_zeta, "=x =q out"),
        "polygamma": Rule(_polygamma, "n =x"),
        "multigammaln": Rule(_multigammaln, "=a d"),
        "logsumexp": AnySize(_logsumexp, "%a axis %b keepdims return_sign"),
        "softmax": AnySize(partial(_softmax, False), "@x axis"),
        "log_softmax": AnySize(partial(_softmax, True), "@x axis"),
    },
    "scipy.linalg": {
        "block_diag": Rule(jl.block_diag, "=*arrs"),
        "cholesky": _Square(_checked(_cholesky), f"=a lower {_KEEP_A} check_finite"),
        "cho_factor": _Square(_checked(_cho_factor), f"=a lower {_KEEP_A} check_finite"),
        "cho_solve": _embedded(_of_factor, _cho_solve, f"?c_and_lower =b {_KEEP_B} check_finite"),
        "det": _Square(_checked(jnp.linalg.det), f"=a {_KEEP_A} check_finite"),
        "eigh": Rule(_checked(_eigh), "%a b=None lower eigvals_only check_finite"),
        "expm": _Square(partial(jl.expm, max_squarings=64), "=A", LinAlgError),
        "inv": _Square(_checked(linalg.inv), f"=a {_KEEP_A} check_finite"),
        "lu": Rule(_checked(jl.lu), f"%a permute_l {_KEEP_A} check_finite"),
        "lu_factor": Rule(_checked(jl.lu_factor), f"=a {_KEEP_A} check_finite"),
        "lu_solve": Rule(_lu_solve, f"?lu_and_piv =b trans {_KEEP_B} check_finite"),
        "qr": Rule(_checked(jl.qr), f"=a {_KEEP_A} -lwork mode pivoting=False check_finite"),
        "solve": _embedded(
            _of_system, _checked(_solve), f"=a =b lower {_KEEP_A} {_KEEP_B} check_finite assume_a"
        ),
        "solve_triangular": _embedded(
            embedded.of_system,
            _checked(_solve_triangular),
            f"=a =b trans lower unit_diagonal {_KEEP_B} check_finite",
        ),
        "svd": Rule(_checked(linalg.svd), f"%a full_matrices compute_uv {_KEEP_A} check_finite"),
        "polar": Rule(_checked(partial(jl.polar, method="svd")), "=a side"),
        "hessenberg": Rule(_checked(jl.hessenberg), f"=a calc_q {_KEEP_A} check_finite"),
        "expm_frechet": Rule(
            _checked(jl.expm_frechet), "%A %E method=None compute_expm check_finite"
        ),
        "toeplitz": Rule(_vectors(_toeplitz), "=c =r"),
        "hankel": Rule(_vectors(jl.hankel), "=c =r"),
        "circulant": Rule(_vectors(jl.circulant), "=c"),
        "fiedler": Rule(_vectors(lambda a: jnp.abs(a[:, None] - a)), "@a"),
        "convolution_matrix": Rule(jl.convolution_matrix, "=a n mode"),
    },
}


@functools.cache
def _by_function(module: str) -> dict[Any, Any]:
    home = sys.modules[module]
    return {getattr(home, name): row for name, row in ROWS[module].items() if hasattr(home, name)}


def imported() -> list[dict[Any, Any]]:
    """The rows by function, for each of SciPy's modules that the user has imported."""
    # `test` is the last name that they define, so one still being imported is left out.
    return [_by_function(module) for module in ROWS if hasattr(sys.modules.get(module), "test")]


def is_restricted(function: object) -> bool:
    special = sys.modules.get("scipy.special")
    return any(getattr(special, name, None) is function for name in _RESTRICTED.split())
