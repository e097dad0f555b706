"""SciPy's solvers on small functions, compiled and plain. It prints a table in Markdown.

python benchmarks/scipy_solvers.py [NAME ...]
"""

import sys
import time

import numpy as np
import scipy
from scipy import integrate, interpolate, optimize, sparse
from scipy.sparse import linalg

from tostatic import to_static

TIMES = np.linspace(0, 4, 40)
SPLINE = interpolate.CubicSpline(TIMES, np.sin(TIMES))
START = np.array([-1.2, 1.0])


def chain(size):
    return sparse.diags_array([-1.0, 2.1, -1], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def valley(p):
    return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2


def pendulum(t, y):
    return [y[1], -np.sin(y[0]) - 0.1 * y[1]]


def minimizing(method):
    return lambda start: optimize.minimize(valley, start, method=method).x


def solve_ivp(start):
    return integrate.solve_ivp(pendulum, (0, 20), start).y


def with_events(start):
    return integrate.solve_ivp(pendulum, (0, 20), start, events=lambda t, y: y[0]).t_events[0]


def cg(matrix, load):
    return linalg.cg(matrix, load, rtol=1e-10)[0]


def gmres(matrix, load):
    return linalg.gmres(matrix, load, rtol=1e-10)[0]


def odeint(start):
    def slope(y, t):
        return [y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]]

    return integrate.odeint(slope, start, TIMES * 5)


def kepler(anomalies):
    def root(m):
        return optimize.brentq(lambda e: e - 0.3 * np.sin(e) - m, -1, 5)

    return np.array([root(m) for m in anomalies])


def distances(shifts):
    def integrand(z):
        return 1 / np.sqrt(0.3 * (1 + z) ** 3 + 0.7)

    return np.array([integrate.quad(integrand, 0, z)[0] for z in shifts])


def curve_fit(data):
    return optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), TIMES, data)[0]


def least_squares(data):
    return optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * TIMES) - data, [1, 1]).x


DATA = 2 * np.exp(-0.7 * TIMES) + 0.01 * np.sin(9 * TIMES)
CASES = {
    "`solve_ivp`": (solve_ivp, START),
    "`solve_ivp` with events": (with_events, START),
    "`odeint`": (odeint, START),
    **{
        f"`minimize`, {method}": (minimizing(method), START)
        for method in ("Nelder-Mead", "Powell", "BFGS", "CG", "L-BFGS-B", "SLSQP")
    },
    "`least_squares`": (least_squares, DATA),
    "`curve_fit`": (curve_fit, DATA),
    "40 roots by `brentq`": (kepler, TIMES),
    "40 integrals by `quad`": (distances, TIMES),
    "`cg`, dense, 40 unknowns": (cg, chain(40).toarray(), DATA),
    "`cg`, sparse, 40 unknowns": (cg, chain(40), DATA),
    "`cg`, sparse, 20,000 unknowns": (cg, chain(20000), np.tile(DATA, 500)),
    "`gmres`, sparse, 40 unknowns": (gmres, chain(40), DATA),
    "one sparse product, 20,000 rows": (lambda a, x: a @ x, chain(20000), np.tile(DATA, 500)),
    "`CubicSpline` at 40 points": (lambda x: SPLINE(x), DATA),
}


def seconds(function, args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main():
    print(f"SciPy {scipy.__version__}. The fastest of 30 calls, in turns.\n")
    print("| program | plain, µs | compiled, µs | speed | first call, s |")
    print("| --- | --- | --- | --- | --- |")
    for name, (plain, *args) in CASES.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        first = seconds(compiled := to_static(plain), args)
        np.testing.assert_allclose(compiled(*args), plain(*args), rtol=1e-4, atol=1e-8)
        rounds = [[seconds(f, args) for f in (plain, compiled)] for _ in range(30)]
        theirs, ours = np.min(rounds, 0) * 1e6
        print(f"| {name} | {theirs:.0f} | {ours:.0f} | {theirs / ours:.1f} | {first:.1f} |")


if __name__ == "__main__":
    main()
