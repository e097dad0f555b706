"""Fuzzy logic, games, fitting shapes, wavelets, modes, Pareto fronts and robust statistics."""

import numpy as np
from inputs import tone, unit, walk

PACKAGES = """scikit-fuzzy==0.5.0 nashpy==0.0.43 kneed==0.9.0 scikit-spatial==10.0.0 pycwt==0.5.0b0
    EMD-signal==1.10.0 pymoo==0.6.2 astropy==8.0.3 pyerfa==2.0.1.5 networkx==3.6.1 wrapt==2.5.2
    astropy-iers-data==0.2026.12.28.0.32.20 deprecated==1.3.1 moocore==0.3.2 cffi==2.1.1
    pycparser==3.12 autograd==1.9.1 alive-progress==3.3.0 about-time==4.2.2 graphemeu==0.11.0
    matplotlib==3.11.2 contourpy==1.3.3 cycler==0.12.1 fonttools==4.69.1 kiwisolver==1.5.1
    pillow==13.0.0 pyparsing==3.3.4"""
UNIVERSE = np.linspace(0, 10, 500)


def bell(r):
    return np.exp(-((UNIVERSE - r.uniform(3, 7)) ** 2))


def sample(r):
    return (r.standard_t(3, 2000),)


def objectives(r):
    return (r.random((100, 3)),)


def cases():
    import kneed
    import nashpy
    import pycwt
    import PyEMD
    import skfuzzy
    from astropy import stats
    from pymoo.indicators.igd import IGD
    from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
    from pymoo.problems import get_problem
    from pymoo.util.nds.fast_non_dominated_sort import fast_non_dominated_sort
    from skspatial import objects

    def game(r):
        return nashpy.Game(*r.normal(size=(2, 3, 3)))

    def equilibria(game):
        return list(game.support_enumeration())

    def fictitious_play(game):
        return list(game.fictitious_play(200))[-1]

    def knee(x, y):
        return kneed.KneeLocator(x, y).knee

    def plane_normal(points):
        return abs(objects.Plane.best_fit(points).normal.to_array())

    def sphere_radius(points):
        return objects.Sphere.best_fit(points).radius

    def triangle_area(a, b, c):
        return objects.Triangle(a, b, c).area()

    def plane_meets_line(point, normal, direction):
        return objects.Plane(point, normal).intersect_line(objects.Line([0, 0, 0], direction))

    def evaluated(problem, population):
        return problem.evaluate(population)

    def distance_to_front(front, found):
        return IGD(front)(found)

    def clusters(r):
        return r.normal(size=(2, 500)), 3, 2.0, 1e-4, 100, "euclidean", r.dirichlet([1] * 3, 500).T

    yield skfuzzy.cmeans, clusters
    yield skfuzzy.defuzz, lambda r: (UNIVERSE, bell(r), "centroid")
    yield skfuzzy.trimf, lambda r: (UNIVERSE, np.sort(r.uniform(0, 10, 3)))
    yield skfuzzy.interp_membership, lambda r: (UNIVERSE, bell(r), r.uniform(0, 10))
    yield skfuzzy.fuzzy_and, lambda r: (UNIVERSE, bell(r), UNIVERSE, bell(r))
    yield skfuzzy.maxmin_composition, lambda r: tuple(r.random((2, 20, 20)))
    yield equilibria, lambda r: (game(r),)
    yield nashpy.Game.lemke_howson, lambda r: (game(r), 0)
    yield fictitious_play, lambda r: (game(r),)
    yield nashpy.Game.replicator_dynamics, lambda r: (game(r), r.dirichlet([1] * 3))
    yield nashpy.Game.is_best_response, lambda r: (game(r), *r.dirichlet([1] * 3, 2))
    yield knee, lambda r: (UNIVERSE, 1 - np.exp(-r.uniform(0.5, 2) * UNIVERSE))
    yield plane_normal, lambda r: (r.normal(size=(200, 3)) * [3, 2, 0.1],)
    yield sphere_radius, lambda r: (3 * unit(r, 200, 3) + 0.01 * r.normal(size=(200, 3)),)
    yield triangle_area, lambda r: tuple(r.normal(size=(3, 3)))
    yield plane_meets_line, lambda r: tuple(r.normal(size=(3, 3)))
    yield pycwt.cwt, lambda r: (tone(r, 1000), 0.25)
    yield pycwt.ar1, lambda r: (tone(r, 1000) + r.normal(size=1000),)
    yield pycwt.significance, lambda r: (1.0, 0.25, 0.5 * 2 ** (np.arange(60) / 12), 0, r.random())
    yield PyEMD.EMD.find_extrema, lambda r: (PyEMD.EMD(), np.arange(1000.0), tone(r, 1000))
    yield PyEMD.EMD.emd, lambda r: (PyEMD.EMD(), tone(r, 300))
    yield fast_non_dominated_sort, objectives
    yield calc_crowding_distance, objectives
    yield evaluated, lambda r: (get_problem("dtlz2"), r.random((100, 10)))
    yield distance_to_front, lambda r: (*objectives(r), *objectives(r))
    yield stats.sigma_clipped_stats, sample
    yield stats.biweight_location, sample
    yield stats.biweight_midvariance, sample
    yield stats.biweight_midcorrelation, lambda r: (*sample(r), *sample(r))
    yield stats.mad_std, sample
    yield stats.bayesian_blocks, lambda r: (r.normal(size=300),)
    yield stats.circmean, sample
    yield stats.circcorrcoef, lambda r: (*sample(r), *sample(r))
    yield stats.rayleightest, sample
    yield stats.jackknife_stats, lambda r: (walk(r, 200), np.mean)
    yield stats.bootstrap, lambda r: (walk(r, 200), 100)
    yield stats.kuiper_two, lambda r: tuple(r.normal(size=(2, 300)))
    yield stats.freedman_bin_width, sample
    yield stats.binom_conf_interval, lambda r: (r.integers(0, 50, 100), 50)
    yield stats.poisson_conf_interval, lambda r: (r.poisson(9, 100), "frequentist-confidence")
