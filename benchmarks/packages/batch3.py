"""Economics, trends, derivatives, entropy, loudness, baselines and colour. With SciPy and Numba."""

import numba
import numpy as np
from inputs import positive_definite, tone, walk

PACKAGES = """quantecon==0.11.4 pymannkendall==1.4.3 numdifftools==0.11.2 findiff==0.16.1
    antropy==0.2.3 emcee==3.1.6 pyloudnorm==0.2.0 pykalman==0.11.2 pybaselines==1.2.1
    colour-science==0.4.7 scikit-base==1.2.2 requests==2.34.2 urllib3==2.8.1
    certifi==2026.10.19.post1 charset-normalizer==3.5.3"""


@numba.njit
def hill(x, top):
    return -((x - top) ** 2) + np.sin(x)


@numba.njit
def cubic(x, c):
    return x**3 - c


@numba.njit
def slope(x, c):
    return 3 * x**2


@numba.njit
def valley(x):
    return -(100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2)


def regulator(r):
    return 0.3 * r.normal(size=(4, 4)), r.normal(size=(4, 2)), positive_definite(r, 4), np.eye(2)


def signal(r):
    return (tone(r, 3000),)


def spectrum(r):
    x = np.linspace(0, 1, 1000)
    return (5 * x + 9 * np.exp(-(((x - 0.4) / 0.01) ** 2)) + 0.1 * r.normal(size=1000),)


def cases():
    import antropy
    import colour
    import emcee
    import findiff
    import numdifftools
    import pykalman
    import pyloudnorm
    import pymannkendall
    import quantecon as qe
    from pybaselines import polynomial, smooth, whittaker

    def tauchen(rho):
        return qe.tauchen(25, rho, 0.1).P

    def stationary_control(a, b, state_cost, control_cost):
        return qe.LQ(control_cost, state_cost, a, b, beta=0.95).stationary_values()

    def value_iteration(rewards, moves):
        return qe.markov.DiscreteDP(rewards, moves, 0.9).solve("value_iteration").v

    def fixed_point(start):
        return qe.compute_fixed_point(np.cos, start, 1e-8, 200, verbose=0)

    def observer(r):
        model = qe.LinearStateSpace(0.9 * np.eye(2), np.eye(2), r.normal(size=(2, 2)), np.eye(2))
        return qe.Kalman(model), r.normal(size=2)

    def derivative(x):
        return numdifftools.Derivative(np.exp)(x)

    def gradient(x):
        return numdifftools.Gradient(lambda y: np.sum(y**2) + np.sin(y[0]))(x)

    def second_difference(field):
        return (findiff.Diff(0, 0.1, acc=4) ** 2)(field)

    def colours(r):
        return (r.random((1000, 3)),)

    yield qe.gini_coefficient, lambda r: (r.gamma(2, size=500),)
    yield qe.lorenz_curve, lambda r: (r.gamma(2, size=5000),)
    yield tauchen, lambda r: (r.uniform(0.5, 0.95),)
    yield qe.solve_discrete_lyapunov, lambda r: regulator(r)[::2]
    yield qe.solve_discrete_riccati, regulator
    yield qe.gth_solve, lambda r: (r.dirichlet(np.ones(30), 30),)
    yield stationary_control, regulator
    yield qe.hamilton_filter, lambda r: (walk(r, 300), 8, 4)
    yield value_iteration, lambda r: (r.random((20, 4)), r.dirichlet(np.ones(20), (20, 4)))
    yield fixed_point, lambda r: (r.random(10),)
    yield qe.Kalman.update, observer
    yield qe.optimize.brent_max, lambda r: (hill, -3.0, 3.0, (r.normal(),))
    yield qe.optimize.newton, lambda r: (cubic, 2.0, slope, (r.uniform(1, 9),))
    yield qe.optimize.nelder_mead, lambda r: (valley, r.normal(size=2))
    yield pymannkendall.original_test, lambda r: (walk(r, 200),)
    yield pymannkendall.sens_slope, lambda r: (walk(r, 200),)
    yield pymannkendall.hamed_rao_modification_test, lambda r: (walk(r, 100),)
    yield derivative, lambda r: (r.normal(size=20),)
    yield gradient, lambda r: (r.normal(size=5),)
    yield second_difference, lambda r: (walk(r, 100, 100),)
    yield antropy.perm_entropy, signal
    yield antropy.higuchi_fd, signal
    yield antropy.katz_fd, signal
    yield antropy.svd_entropy, signal
    yield antropy.hjorth_params, signal
    yield antropy.detrended_fluctuation, signal
    yield antropy.spectral_entropy, lambda r: (tone(r, 3000), 100.0, "welch")
    yield emcee.autocorr.integrated_time, lambda r: (r.normal(size=(2000, 8, 3)),)
    yield emcee.autocorr.function_1d, signal
    yield pyloudnorm.Meter.integrated_loudness, lambda r: (pyloudnorm.Meter(8000), tone(r, 40_000))
    yield (
        pykalman.KalmanFilter.filter,
        lambda r: (pykalman.KalmanFilter(n_dim_obs=2, n_dim_state=2), walk(r, 100, 2)),
    )
    yield polynomial.modpoly, spectrum
    yield whittaker.asls, spectrum
    yield smooth.snip, lambda r: (*spectrum(r), 20)
    yield colour.sRGB_to_XYZ, colours
    yield colour.XYZ_to_Lab, colours
    yield colour.delta_E, lambda r: tuple(100 * r.random((2, 1000, 3)))
    yield colour.RGB_to_HSV, colours
    yield colour.xy_to_CCT, lambda r: (r.uniform(0.3, 0.34, (100, 2)), "McCamy 1992")
    yield qe.rouwenhorst, lambda r: (9, r.uniform(0.5, 0.95), 0.1)
