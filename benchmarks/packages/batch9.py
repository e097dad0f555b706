"""Ordinal patterns, steam, codes, lines, warping, geodesy, vectors, moments, oceans and tensors."""

import numpy as np
from inputs import tone, unit, walk

PACKAGES = """ordpy==1.2.3 iapws==1.5.5 komm==0.37.0 visvalingamwyatt==0.3.0 dtaidistance==2.5.1
    nvector==1.2.0 karney==1.1.1 vg==2.0.0 lmoments3==1.0.8 seawater==3.3.5 tensorly==0.10.0"""


def series(r):
    return (tone(r, 1000),)


def two_series(r):
    return tone(r, 80), tone(r, 70)


def profile(r):
    """Salinity, temperature and pressure."""
    return r.uniform(33, 36, 500), np.sort(r.uniform(2, 25, 500))[::-1], np.linspace(0, 4000, 500)


def cases():
    import komm
    import lmoments3
    import nvector
    import ordpy
    import seawater
    import tensorly
    import vg
    import visvalingamwyatt
    from dtaidistance import dtw
    from iapws import _iapws, iapws97
    from lmoments3 import distr
    from tensorly import decomposition, tenalg

    def steam(pressure, temperature):
        state = iapws97.IAPWS97(P=pressure, T=temperature)
        return state.h, state.s, state.rho

    def hamming_code(bits):
        return komm.HammingCode(3).encode(bits)

    def nearest_symbols(received):
        return komm.QAMConstellation(16).closest_indices(received)

    def quantised(signal):
        return komm.UniformQuantizer.mid_riser(16, 0.25).quantize(signal)

    def simplified(points):
        return visvalingamwyatt.simplify(points, ratio=0.2)

    def extreme_value_fit(maxima):
        return dict(distr.gev.lmom_fit(maxima))

    def gamma_fit(rainfall):
        return dict(distr.gam.lmom_fit(rainfall))

    def low_rank(tensor):
        factors = decomposition.parafac(tensor, 2, n_iter_max=20, init="random", random_state=0)
        return tensorly.cp_to_tensor(factors)

    def train(tensor):
        return tensorly.tt_to_tensor(decomposition.tensor_train(tensor, [1, 3, 3, 1]))

    def positions(r):
        return unit(r, 200, 3).T, unit(r, 200, 3).T

    yield ordpy.permutation_entropy, series
    yield ordpy.complexity_entropy, series
    yield ordpy.ordinal_sequence, series
    yield ordpy.weighted_permutation_entropy, series
    yield steam, lambda r: (r.uniform(1, 5), r.uniform(600, 700))
    yield iapws97._Region1, lambda r: (r.uniform(300, 400), r.uniform(3, 20))
    yield iapws97._TSat_P, lambda r: (r.uniform(0.1, 10),)
    yield _iapws._Viscosity, lambda r: (r.uniform(900, 1000), r.uniform(300, 400))
    yield hamming_code, lambda r: (r.integers(0, 2, 400),)
    yield nearest_symbols, lambda r: (r.normal(size=500) * 2 + 2j * r.normal(size=500),)
    yield quantised, series
    yield komm.entropy, lambda r: (r.dirichlet(np.ones(50)),)
    yield simplified, lambda r: (walk(r, 200, 2),)
    yield dtw.distance, two_series
    yield dtw.warping_paths, two_series
    yield dtw.warping_path, two_series
    yield dtw.lb_keogh, lambda r: (tone(r, 200), tone(r, 200))
    yield nvector.lat_lon2n_E, lambda r: tuple(r.uniform(-1, 1, (2, 500)))
    yield nvector.great_circle_distance, positions
    yield nvector.n_EA_E_and_n_EB_E2azimuth, positions
    yield nvector.p_EB_E2n_EB_E, lambda r: (6.4e6 * unit(r, 200, 3).T,)
    yield nvector.mean_horizontal_position, lambda r: positions(r)[:1]
    yield vg.signed_angle, lambda r: (*r.normal(size=(2, 500, 3)), unit(r, 3))
    yield vg.rotate, lambda r: (r.normal(size=(500, 3)), unit(r, 3), r.uniform(0, 90))
    yield vg.nearest, lambda r: (r.normal(size=(500, 3)), r.normal(size=3))
    yield vg.reject, lambda r: (r.normal(size=(500, 3)), r.normal(size=3))
    yield vg.within, lambda r: (r.normal(size=(500, 3)), 1.0, r.normal(size=3))
    yield lmoments3.lmom_ratios, lambda r: (r.gumbel(size=300),)
    yield extreme_value_fit, lambda r: (r.gumbel(size=300),)
    yield gamma_fit, lambda r: (r.gamma(2.0, size=300),)
    yield seawater.dens, profile
    yield seawater.ptmp, profile
    yield seawater.svel, profile
    yield seawater.bfrq, profile
    yield seawater.cndr, profile
    yield seawater.dist, lambda r: tuple(r.uniform(-60, 60, (2, 300)))
    yield low_rank, lambda r: (r.random((8, 9, 10)),)
    yield train, lambda r: (r.random((8, 9, 10)),)
    yield tenalg.khatri_rao, lambda r: ([r.random((n, 4)) for n in (8, 9, 10)],)
    yield tenalg.multi_mode_dot, lambda r: (r.random((8, 8, 8)), list(r.random((3, 4, 8))))
