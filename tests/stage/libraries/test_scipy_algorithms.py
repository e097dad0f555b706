"""The preludes that stand in for SciPy's compiled routines, run as plain Python beside those."""

import platform
import warnings

import numpy as np
import pytest
import scipy
from scipy import integrate, optimize

from tests.long_tier import LONG
from tostatic.base import scipy_internals
from tostatic.stage.libraries.scipy import (
    equation_prelude,
    ode_prelude,
    quadrature_prelude,
    root_prelude,
)

ROOTS = {"_bisect": root_prelude.bisect, "_brentq": root_prelude.brentq}
ROOTS |= {"_brenth": root_prelude.brenth, "_ridder": root_prelude.ridder}
if np.lib.NumpyVersion(scipy.__version__) >= "1.18.0":
    ROOTS["_ridder"] = root_prelude.scaled_ridder
QUADRATURES = {"_qagse": quadrature_prelude.between, "_qagie": quadrature_prelude.to_infinity}
QUADRATURES["_qagpe"] = quadrature_prelude.with_breaks
EQUATIONS = {
    "_hybrd": equation_prelude.root_by_differences,
    "_hybrj": equation_prelude.root_by_jacobian,
    "_lmdif": equation_prelude.fit_by_differences,
    "_lmder": equation_prelude.fit_by_jacobian,
}
ROUNDS = 60 if LONG else 3


def both_ways(home, preludes, solver, function, *args, **options):
    """What SciPy's routines give and then ours, each with the points that it has tried."""

    def run():
        def noted(x):
            points.append(np.copy(x))
            return function(np.float64(x))

        points = []
        with warnings.catch_warnings(action="ignore"):
            try:
                return solver(noted, *args, **options), np.array(points)
            except (ValueError, RuntimeError, TypeError) as error:
                return repr(error), np.array(points)

    theirs = run()
    with pytest.MonkeyPatch.context() as patch:
        for name, prelude in preludes.items():
            patch.setattr(f"scipy.{home}.{name}", prelude)
            patch.setitem(prelude.__globals__, "call_back", lambda f, x, more: f(x, *more))
        return theirs, run()


@pytest.mark.parametrize("solver", ["bisect", "brentq", "brenth", "ridder"])
def test_root_finders_try_the_same_points(solver):
    solver = getattr(optimize, solver)
    rng = np.random.default_rng(0)
    shapes = [np.sign, np.tan, np.expm1, lambda x: x**5, lambda x: x * 1e-200, lambda x: x * np.inf]
    for shape in shapes * ROUNDS:
        (c, *ends), most = rng.normal(size=3) * [1, 4, 4], rng.choice([0, 3, 100, 100])
        (want, wanted), (got, tried) = both_ways(
            "optimize._zeros", ROOTS, solver, lambda x, f=shape, c=c: f(x - c), *ends,
            maxiter=most, xtol=rng.choice([1e-3, 2e-12]), full_output=True, disp=rng.random() < 0.5,
        )  # fmt: skip
        assert got == want and np.array_equal(tried, wanted)


INTEGRANDS = [
    lambda x, c: abs(x) ** (2 * c - 1.2), lambda x, c: abs(x - c) ** -0.5,
    lambda x, c: np.log(abs(x)), lambda x, c: np.sin(60 * c * x), lambda x, c: np.exp(-x * x),
    lambda x, c: x > c, lambda x, c: np.sin(1 / x), lambda x, c: 0 * x, lambda x, c: np.sin(x) / x,
    lambda x, c: 1 / (x - c), lambda x, c: np.float32(x) ** 2, lambda x, c: x,
]  # fmt: skip
SPANS = [(0, 1), (-1, 2), (3, 0), (0, np.inf), (-np.inf, np.inf), (-np.inf, 0.5)]


def test_quadrature_tries_the_same_points():
    rng = np.random.default_rng(0)
    for integrand in INTEGRANDS * ROUNDS:
        c, span = rng.random(), SPANS[rng.integers(len(SPANS))]
        (want, wanted), (got, tried) = both_ways(
            "integrate._quadpack", QUADRATURES, integrate.quad,
            lambda x, f=integrand, c=c: f(x, c), *span, full_output=True,
            limit=rng.choice([1, 3, 10, 50, 50]), epsabs=rng.choice([0, 1.49e-8]),
            epsrel=rng.choice([1e-3, 1.49e-8, 2e-14]), points=[c, 0.5] if c < 0.25 else None,
        )  # fmt: skip
        assert np.array_equal(tried, wanted) and got[3:] == want[3:]
        if not isinstance(want, str):
            np.testing.assert_allclose(got[0], want[0], rtol=1e-12)
            np.testing.assert_allclose(got[1], want[1], rtol=1e-3, atol=1e-14)
            assert got[2].keys() == want[2].keys() and got[2]["neval"] == want[2]["neval"]


CURVES = [(np.sin, np.cos), (np.sinh, np.cosh), (lambda z: z**3 + z, lambda z: 3 * z * z + 1)]


@pytest.mark.parametrize("solver", [optimize.fsolve, optimize.leastsq])
def test_equations_and_fits_try_the_same_points(solver):
    rng, same = np.random.default_rng(0), []
    for curve, slope in CURVES * 2 * ROUNDS:
        n = rng.integers(1, 4)
        a = rng.normal(size=(n + (solver is optimize.leastsq) * rng.integers(5), n))
        b, start = rng.normal(size=len(a)), rng.normal(size=n) * (rng.random() < 0.8)
        jacobian = (lambda x, f=slope, a=a: f(a @ x)[:, None] * a) if rng.random() < 0.4 else None
        (want, wanted), (got, tried) = both_ways(
            "optimize._minpack", EQUATIONS, solver, lambda x, f=curve, a=a, b=b: f(a @ x) - b,
            start, (), jacobian, True, maxfev=rng.choice([0, 0, 8]), factor=rng.choice([100, 0.1]),
            diag=rng.uniform(0.5, 2, n) if rng.random() < 0.2 else None,
        )  # fmt: skip
        same.append(np.array_equal(tried, wanted) and got[-2:] == want[-2:])
        np.testing.assert_allclose(tried[: n + 4], wanted[: n + 4], rtol=1e-9)
    # On another processor, SciPy's compiler may have fused products and sums.
    assert np.mean(same) > 0.95 or platform.machine() != "x86_64"


def oscillator(z, c):
    return [z[1], 10 ** (3 * c - 1) * (1 - z[0] * z[0]) * z[1] - z[0]]


def oscillators_jacobian(z, t, c):
    damping = 10 ** (3 * c - 1)
    return [[0, 1], [-2 * damping * z[0] * z[1] - 1, damping * (1 - z[0] * z[0])]]


def reaction(z, c):
    slow, fast = 0.04 * z[0] - 1e4 * z[1] * z[2], 3e7 * c * z[1] * z[1]
    return [-slow, slow - fast, fast]


def clipped(z, c):
    z[z < 0.1] = 0.1
    return -c * z


# The slope, the number of unknowns, and the last time.
MOTIONS = [
    (oscillator, 2, 30), (reaction, 3, 100), (lambda z, c: -c * z, 1, -5), (clipped, 2, 9),
    (lambda z, c: c * z * z, 1, 50), (lambda z, c: np.sign(c - z), 2, 3),
    (lambda z, c: -np.sqrt(z - c / 9), 1, 9), (lambda z, c: np.roll(z, 1) - 1e3**c * z, 4, 20),
]  # fmt: skip


def test_odeint_tries_the_same_points():
    def solve(noted, start, times, c, **options):
        return integrate.odeint(lambda z, t, c: noted(z), start, times, (c,), **options)

    rng, same = np.random.default_rng(0), []
    for slope, n, end in MOTIONS * (ROUNDS // 3):
        c, start = rng.random(), rng.random(n) * ([1, 0, 0] if slope is reaction else 1)
        choices = {
            "rtol": [1e-3, 1e-12, 0, 1e-17], "atol": [1e-3, rng.random(n) * 1e-6, 0],
            "h0": [end * 1e-3, 1], "hmax": [0.3], "mxstep": [30],
            "mxordn": [2, 6], "mxords": [1, 3], "tcrit": [[end], [end / 3, end / 2]],
            "Dfun": [oscillators_jacobian if slope is oscillator else None],
        }  # fmt: skip
        options = {k: x[rng.integers(len(x))] for k, x in choices.items() if rng.random() < 0.2}
        times = np.sort([0, 0, *rng.integers(1, 7, 5)]) * end / 6
        (want, wanted), (got, tried) = both_ways(
            "integrate._odepack", {"odeint": ode_prelude.odeint}, solve,
            lambda z, f=slope, c=c: f(z, c), start, times, c, full_output=True, **options,
        )  # fmt: skip
        assert list(got[1]) == list(want[1])
        same.append(np.array_equal(tried, wanted, equal_nan=True))
        np.testing.assert_allclose(tried[:20], wanted[:20], rtol=1e-6)
        if same[-1]:
            assert got[1]["message"] == want[1]["message"]
            reached = 2 + np.count_nonzero(got[1]["nfe"])  # SciPy leaves the rest unwritten.
            np.testing.assert_array_equal(got[0][:reached], want[0][:reached])
            for name, ours in got[1].items() if "Illegal" not in got[1]["message"] else ():
                part = slice(1, reached - 1) if np.ndim(ours) else ()
                np.testing.assert_array_equal(np.array(ours)[part], np.array(want[1][name])[part])
    assert np.mean(same) > 0.95 or platform.machine() != "x86_64"


def test_lsoda_keeps_its_options_where_we_look():
    solver = integrate.LSODA(abs, 0, [1], 1, 0.25, 0.125, 0.5, 1e-4, 1e-5, jac=max, lband=0)
    jacobian, x = scipy_internals.options_of_lsoda(solver)
    assert (jacobian, x.first_step, x.min_step, x.max_step) == (max, 0.25, 0.125, 0.5)
    assert (x.rtol, x.atol, x.ml, x.mu) == (1e-4, 1e-5, 0, 0) and -5 in x.messages
