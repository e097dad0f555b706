"""Time series, images, arms, controllers, processes, options, peaks, sensitivity and geodesics."""

import numpy as np
from inputs import tone, walk

PACKAGES = """statsmodels==0.15.0 scikit-image==0.26.0 ikpy==4.2.1 simple-pid==2.0.1 hurst==0.0.5
    stochastic==0.6.0 vollib==1.0.11 PeakUtils==1.3.5 pyestimate==0.3.1 SALib==1.6.0 patsy==1.0.3
    geographiclib==2.1 pandas==3.1.2 formulaic==1.2.2 interface-meta==2.0.1 wrapt==2.5.2
    lazy_loader==0.6 imageio==2.39.0 tifffile==2026.3.3 networkx==3.6.1 multiprocess==0.70.19
    cody_special==1.0.0 lets_be_rational==1.1.2 piecewise_rational==1.0.0 dill==0.4.1
    matplotlib==3.11.2 contourpy==1.3.3 cycler==0.12.1 fonttools==4.69.1 kiwisolver==1.5.1
    pillow==13.0.0 pyparsing==3.3.4 six==1.17.0"""


def series(r):
    return (tone(r, 1000),)


def image(r):
    return (np.clip(0.5 + 0.02 * walk(r, 128, 128), 0, 1),)


def option(r):
    """Its kind, the price, the strike, the years, the rate and the volatility."""
    return "c", r.uniform(90, 110), 100.0, 0.5, 0.02, r.uniform(0.1, 0.4)


def cases():
    import hurst
    import peakutils
    import pyestimate
    import simple_pid
    import stochastic.random
    from geographiclib.geodesic import Geodesic
    from ikpy import chain, link
    from SALib.analyze import sobol
    from SALib.test_functions import Ishigami, Sobol_G
    from skimage import color, exposure, filters, measure, metrics
    from statsmodels.regression import linear_model
    from statsmodels.robust import scale
    from statsmodels.stats import multitest, stattools, weightstats
    from statsmodels.tsa import stattools as time_series
    from statsmodels.tsa.filters import hp_filter
    from stochastic.processes import continuous
    from stochastic.processes.diffusion import OrnsteinUhlenbeckProcess
    from vollib import black_scholes
    from vollib.black_scholes import implied_volatility
    from vollib.black_scholes.greeks import analytical

    def least_squares(y, x):
        return linear_model.OLS(y, x).fit().params

    def similarity(a, b):
        return metrics.structural_similarity(a, b, data_range=1.0)

    def arm(r):
        joints = [
            link.URDFLink(str(i), [0, 0, 1], [0, 0.3, 0], axis, use_symbolic_matrix=False)
            for i, axis in enumerate(np.eye(3))
        ]
        return chain.Chain([link.OriginLink(), *joints], [False, True, True, True]), walk(r, 4)

    def closed_loop(controller, disturbances):
        level = 0.0
        for disturbance in disturbances:
            level += 0.01 * (controller(level, dt=0.01) + disturbance)
        return level

    def controlled(r):
        return simple_pid.PID(2, 0.5, 0.1, 1, None, (-5, 5), time_fn=lambda: 0.0), tone(r, 1000)

    def geometric_motion(generator):
        return continuous.GeometricBrownianMotion(0.05, 0.2, rng=generator).sample(1000)

    def fractional_motion(generator):
        return continuous.FractionalBrownianMotion(0.7, rng=generator).sample(1024)

    def mean_reversion(generator):
        return OrnsteinUhlenbeckProcess(rng=generator).sample(1000)

    def seeded(r):
        """Two of these processes pass over their `rng`, and draw from the package's own."""
        stochastic.random.use_generator(r)
        return (r,)

    def quoted(r):
        kind, *terms, _ = given = option(r)
        return float(black_scholes.black_scholes(*given)), *terms, kind

    def route(r):
        return Geodesic.WGS84, *r.uniform(-80, 80, 4).tolist()

    yield time_series.acf, series
    yield time_series.pacf, lambda r: (tone(r, 1000), 20)
    yield time_series.adfuller, lambda r: (walk(r, 500),)
    yield time_series.ccf, lambda r: (*series(r), *series(r))
    yield stattools.durbin_watson, series
    yield stattools.jarque_bera, series
    yield multitest.multipletests, lambda r: (r.random(1000) ** 3, 0.05, "fdr_bh")
    yield hp_filter.hpfilter, lambda r: (walk(r, 300),)
    yield scale.mad, series
    yield weightstats.ttest_ind, lambda r: tuple(r.normal(size=(2, 500)))
    yield linear_model.yule_walker, lambda r: (tone(r, 1000), 8)
    yield least_squares, lambda r: (r.normal(size=500), r.normal(size=(500, 5)))
    yield filters.threshold_otsu, image
    yield filters.sobel, image
    yield filters.gaussian, lambda r: (*image(r), 2.0)
    yield similarity, lambda r: (*image(r), *image(r))
    yield measure.approximate_polygon, lambda r: (walk(r, 500, 2), 2.0)
    yield measure.moments_central, image
    yield exposure.equalize_hist, image
    yield color.rgb2lab, lambda r: (r.random((128, 128, 3)),)
    yield chain.Chain.forward_kinematics, arm
    yield closed_loop, controlled
    yield geometric_motion, seeded
    yield fractional_motion, lambda r: (r,)
    yield mean_reversion, seeded
    yield black_scholes.black_scholes, option
    yield implied_volatility.implied_volatility, quoted
    yield analytical.theta, option
    yield peakutils.indexes, lambda r: (tone(r, 1000), 0.5, 10)
    yield peakutils.baseline, series
    yield peakutils.centroid, lambda r: (np.arange(1000.0), r.random(1000))
    yield hurst.compute_Hc, lambda r: (walk(r, 2000),)
    yield pyestimate.pc_ar_estimator, lambda r: (tone(r, 200), 2)
    yield pyestimate.sin_param_estimate, lambda r: (tone(r, 200), None, True)
    yield Ishigami.evaluate, lambda r: (r.uniform(-3, 3, (2000, 3)),)
    yield Sobol_G.evaluate, lambda r: (r.random((1000, 8)),)
    yield sobol.first_order, lambda r: tuple(r.normal(size=(3, 1024)))
    yield Geodesic.Inverse, route
    yield Geodesic.Direct, lambda r: (*route(r)[:4], r.uniform(1e5, 1e7))
    yield Geodesic.InverseLine, route
