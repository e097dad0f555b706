"""SciPy's solvers, sparse products and interpolators, compiled together with the user's code."""

import warnings

import numpy as np
import pytest
import scipy.linalg
from scipy import integrate, interpolate, optimize, sparse, spatial, special, stats
from scipy.sparse import linalg

from tests.agreement import agree, refuses
from tests.long_tier import later, long_only
from tostatic import RunError, to_static
from tostatic.backends.kernel import lowering

GRID = np.linspace(0, 2, 9)
STIFFNESS = sparse.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(6, 6)).tocsr()


def normals(*shapes):
    def calls():
        rng = np.random.default_rng(0)
        return [tuple(rng.normal(size=shape)[()] for shape in shapes) for _ in range(3)]

    return calls


def numbers(*values):
    return lambda: [(np.float64(x),) for x in values]


def valley(p):
    return (1 - p[0]) ** 2 + 10 * (p[1] - p[0] ** 2) ** 2


def fields(result, names):
    return [result[name] for name in names.split()]


def test_a_root_finder_counts_and_fails_as_scipys_does():
    def root(c):
        x, report = optimize.brentq(lambda x, c: x**3 - np.log(c), -2, 2, c, full_output=True)
        return x, report.function_calls, report.iterations, report.flag

    with np.errstate(all="ignore"):
        agree(root, numbers(3, 0.1, 1e9, -1))
    assert "host" not in to_static(root).explain(np.float64(3))


def test_error_modes_hold_for_the_users_function_alone():
    def root(c):
        with np.errstate(all="raise"):
            return optimize.brentq(lambda x: np.sign(x - 0.3) / c, 0, 1, xtol=1e-3)

    agree(root, numbers(2, 0))


@long_only
def test_equations_are_solved_in_the_program():
    def solve(c):
        x, details, status, _ = optimize.fsolve(
            lambda x: [x[0] ** 3 + x[0] - c[0], x[1] + np.sin(x[0]) - c[1]], [0, 0], full_output=1
        )
        return x, details["nfev"], status

    agree(solve, normals(2))


def test_a_compiled_solver_is_stepped_on_the_host():
    def bounded(start):
        found = optimize.minimize(
            lambda p: (np.cosh(p - 1).sum(), np.sinh(p - 1)),
            start,
            jac=True,
            bounds=[(-2, 0.5), (-2, 2)],
        )
        return fields(found, "x nit nfev message")

    agree(bounded, normals(2))


@pytest.mark.parametrize(
    "kind",
    [sparse.csr_array, *later(sparse.csc_matrix, sparse.coo_array, sparse.dia_array)],
)
def test_sparse_products(kind):
    def products(a, x, block):
        return a @ x, a.T @ (a @ x), a @ block, (a @ block).T @ a

    def calls():
        for x, block in normals(4, (4, 2))():
            yield kind(np.triu(np.outer([1, 0, 2], x))), x, block

    agree(products, calls)


def test_a_sparse_matrix_is_read_again_on_each_call():
    matrix = STIFFNESS.copy()
    compiled = to_static(lambda x: matrix @ x)
    compiled(np.ones(6))
    matrix.data[0] = 9
    assert compiled(np.ones(6)).tolist() == (matrix @ np.ones(6)).tolist()


def test_interpolators_are_evaluated_in_the_program():
    cubic = interpolate.CubicSpline(GRID, np.sin(GRID), extrapolate=False)
    falling = interpolate.PPoly(cubic.c, GRID[::-1].copy())
    spline = interpolate.make_interp_spline(GRID, np.c_[np.cos(GRID), GRID**2])
    table = interpolate.RegularGridInterpolator(
        (GRID, GRID), np.outer(GRID, np.cos(GRID)), bounds_error=False, fill_value=None
    )

    def values(x):
        return cubic(x), falling(x, 2), spline(x), spline(x, 1), table((x, x[::-1]))

    points = [np.array([0, 0.25, 0.3, 2, 2.5, -1, np.nan]), np.linspace(0, 2, 7)]
    agree(values, lambda: [(x,) for x in points])


def test_a_routine_of_lapacks_is_found_while_staging():
    def invert(triangle):
        (routine,) = scipy.linalg.get_lapack_funcs(["trtri"], [triangle], ilp64=0)
        return routine(triangle)[0]

    triangle = np.triu(np.arange(1, 5, dtype=np.complex64).reshape(2, 2))
    # It comes first, while SciPy's own cache has no answer.
    assert to_static(invert)(triangle).tolist() == invert(triangle).tolist()


def test_compiled_code_never_runs_the_users_function():
    def decay(y, t):
        raise AssertionError

    refuses(lambda y: integrate.odeint(decay, y, GRID, ml=0), np.ones(1), match="host_call")
    refuses(lambda y: integrate.ode(decay).set_initial_value(y), np.ones(1), match="Use `odeint`")
    refuses(lambda y: integrate.quad(decay, 0, y[0], 1, weight="sin"), np.ones(1), match="compiled")


def test_a_few_distances_and_a_normal_density_are_computed_in_the_program():
    def near(points, centres):
        metrics = ("euclidean", "sqeuclidean", "cityblock")
        found = [spatial.distance.cdist(points.T, centres, metric) for metric in metrics]
        return found, stats.multivariate_normal.logpdf(centres, cov=points @ points.T - 3)

    agree(near, normals((2, 7), (3, 2)))
    assert "host" not in to_static(near).explain(*normals((2, 7), (3, 2))()[0])


@long_only
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_large_product_is_scipys_own(form):
    matrix = sparse.diags_array([-1.0, 4, -2], offsets=[-1, 0, 9], shape=(20000,) * 2, format=form)

    def product(x):
        return matrix @ (matrix @ x)

    agree(product, normals(20000))
    assert ("host" in to_static(product).explain(np.ones(20000))) == (not lowering.obstacle())


def test_exact_counts_of_choices():
    def counts(n):
        return [special.comb(n, k, exact=True) for k in range(-1, 9)], special.comb(n, 2)

    agree(counts, lambda: [(np.int64(n),) for n in (5, -1, 60)])


def relaxation(y, t, damping):
    return [y[1], damping * (1 - y[0] * y[0]) * y[1] - y[0]]


def test_odeint_changes_its_method_as_scipys_does():
    def solve(damping):
        rows, details = integrate.odeint(relaxation, [2, 0], GRID, (damping,), full_output=True)
        return rows, fields(details, "nfe nje nqu mused tsw imxer lenrw message")

    agree(solve, numbers(0.5, 300))


@long_only
def test_odeint_with_its_options():
    def by_jacobian(start, times):
        def jacobian(t, y):
            return [[0, -200 * y[0] * y[1] - 1], [1, 100 * (1 - y[0] * y[0])]]

        return integrate.odeint(
            lambda t, y: relaxation(y, t, 100), start, times, (), jacobian, True, tfirst=True,
            rtol=1e-6, tcrit=[9.0], hmax=0.5,
        )  # fmt: skip

    def heat(scale):
        def slope(u, t):
            return 400 * np.diff(u, 2, prepend=0, append=0)

        return integrate.odeint(slope, scale * np.hanning(40), GRID)

    def fails(rate):
        with warnings.catch_warnings(action="error"):
            return integrate.odeint(lambda y, t: rate * y * y, 1, GRID)

    agree(by_jacobian, lambda: [([2.0, k], np.linspace(0, 9, 5 + k)) for k in range(3)], 2)
    agree(heat, numbers(1, 2))
    agree(fails, numbers(-1, 1))


@long_only
def test_lsoda_with_events_and_dense_output():
    def solve(damping):
        found = integrate.solve_ivp(
            lambda t, y: relaxation(y, t, damping), (0, 40), [2, 0], "LSODA",
            events=lambda t, y: y[0], dense_output=True,
        )  # fmt: skip
        return fields(found, "t y t_events nfev njev nlu message"), found.sol(GRID)

    agree(solve, numbers(1, 30))


def landing(t, y, gravity):
    return y[0]


landing.terminal, landing.direction = True, -1


def with_events(v):
    found = integrate.solve_ivp(
        lambda t, y, gravity: [y[1], -gravity], [0, 100], [0, 3 + v], events=landing, args=(0.5,)
    )
    return fields(found, "t y t_events y_events nfev status message")


def with_events_that_see_the_first_state(v):
    lists = 0

    def crossing(t, y):
        nonlocal lists
        lists += type(y) is list
        return y[0] - 1.5

    found = integrate.solve_ivp(lambda t, y: y * (2 + v), (0, 1), [1], "RK23", events=[crossing])
    return fields(found, "t_events nfev"), lists


def at_given_times(v):
    found = integrate.solve_ivp(
        lambda t, y: -v * y, (0, 2), [1, 2], t_eval=GRID, dense_output=True, method="RK23"
    )
    return found.y, found.sol(GRID / 2)


def stiff(v):
    def slope(t, y):
        return [y[1], (9 + v) * (1 - y[0] ** 2) * y[1] - y[0]]

    return integrate.solve_ivp(slope, (0, 2), [2, 0], "Radau").y[:, -1]


def integrals(v):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            hard = integrate.quad(lambda x: abs(x - v) ** -0.5, -1, 1, limit=9)[0]
        except integrate.IntegrationWarning:
            hard = None
    return hard, integrate.quad(lambda x: np.exp(-((x - v) ** 2)), -np.inf, np.inf)[0]


def by_gradients(v):
    return optimize.minimize(valley, [v, 1], method="BFGS", options={"gtol": 1e-4}).x


def by_conjugate_gradients(v):
    return optimize.minimize(lambda p: np.cosh(p - [v, 1]).sum(), [0, 0], method="CG").x


def by_directions(v):
    return fields(optimize.minimize(valley, [v, 1], method="Powell"), "x nfev")


def constrained(v):
    on_line = {"type": "eq", "fun": lambda p: p.sum() - v}
    return fields(optimize.minimize(valley, [0, 0], constraints=on_line), "x nit status")


def fitted(v):
    data = 2 * np.exp(-GRID) + 0.01 * np.sin(9 * v * GRID)
    direct = optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), GRID, data)
    return direct, optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * GRID) - data, [1, 1]).x


def linear_systems(v):
    load = np.arange(6) + v
    return [solve(STIFFNESS, load)[:2] for solve in (linalg.gmres, linalg.bicgstab, linalg.lsqr)]


def made_inside(v):
    y = np.sin(GRID * v)
    kinds = interpolate.CubicSpline, interpolate.PchipInterpolator, interpolate.interp1d
    table = interpolate.RegularGridInterpolator((GRID * v, GRID), np.outer(y, GRID))
    return table([v, 1.1]), [kind(GRID, y)(GRID / 3) for kind in kinds]


@long_only
@pytest.mark.parametrize(
    "program",
    [
        with_events, at_given_times, stiff, integrals, by_gradients, by_conjugate_gradients,
        by_directions, constrained, fitted, linear_systems, made_inside,
        with_events_that_see_the_first_state,
    ],
)  # fmt: skip
def test_solvers(program):
    agree(program, numbers(0.3, -0.7, 1.6))


@long_only
def test_a_gradient_that_refills_one_array_is_an_error():
    def solve(start, out):
        def slope(point):
            return np.sinh(point - 1, out=out)

        return optimize.minimize(lambda p: np.cosh(p - 1).sum(), start, jac=slope, method="CG").x

    with pytest.raises(RunError, match="refilled"):
        to_static(solve)(np.zeros(2), np.zeros(2))
