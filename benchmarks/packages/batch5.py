"""Music, designs of experiments, chemistry, spectra, covariances, smoothing and acoustics."""

import numpy as np
from inputs import positive_definite, tone, walk

PACKAGES = """mir_eval==0.8.2 pyDOE3==1.6.2 chemicals==1.5.2 ht==1.2.0 fluids==1.3.1 pwlf==2.7.0
    spectrum==0.10.0 pyriemann==0.12 polyline==2.0.5 tsmoothie==1.0.5 simdkalman==1.0.4
    pyroomacoustics==0.11.0 fastdtw==0.3.4 decorator==5.3.2 matplotlib==3.11.2 contourpy==1.3.3
    cycler==0.12.1 fonttools==4.69.1 kiwisolver==1.5.1 pillow==13.0.0 pyparsing==3.3.4
    array_api_compat==1.16.0 array_api_extra==0.11.5"""


def beats(r):
    return tuple(np.arange(1, 101) / 2 + 0.04 * r.normal(size=(2, 100)))


def melodies(r):
    voiced, cents = r.integers(0, 2, (2, 2000)).astype(float), r.normal(3000, 40, (2, 2000))
    return voiced[0], cents[0], voiced[1], cents[1]


def mixture(r):
    return r.dirichlet(np.full(5, 9)).tolist(), (
        r.uniform(0.9, 1.1, 5) * [9, 3, 1, 0.3, 0.1]
    ).tolist()


def matrices(r):
    return np.array([positive_definite(r, 8) for _ in range(30)])


def cases():
    import chemicals
    import fastdtw
    import ht
    import mir_eval
    import polyline
    import pwlf
    import pyDOE3
    import pyroomacoustics as acoustics
    import spectrum
    from pyriemann.utils import covariance, distance, mean, tangentspace
    from tsmoothie import smoother

    def latin_hypercube(generator):
        return pyDOE3.lhs(4, 50, "maximin", seed=generator)

    def piecewise_fit(x, y):
        fit = pwlf.PiecewiseLinFit(x, y)
        return fit.fit_with_breaks([0, 0.3, 0.7, 1]), fit.predict(x)

    def convolution_smoothing(series):
        return smoother.ConvolutionSmoother(21, "hanning").smooth(series).smooth_data

    def lowess_smoothing(series):
        return smoother.LowessSmoother(0.2).smooth(series).smooth_data

    def exponential_smoothing(series):
        return smoother.ExponentialSmoother(20, 0.3).smooth(series).smooth_data

    def echo_cancelling(far, near):
        canceller = acoustics.adaptive.NLMS(16)
        for x, d in zip(far, near):
            canceller.update(x, d)
        return canceller.w

    yield mir_eval.beat.f_measure, beats
    yield mir_eval.beat.cemgil, beats
    yield mir_eval.beat.continuity, beats
    yield mir_eval.beat.information_gain, beats
    yield mir_eval.beat.p_score, beats
    yield mir_eval.melody.raw_pitch_accuracy, melodies
    yield mir_eval.melody.overall_accuracy, melodies
    yield (
        mir_eval.sonify.pitch_contour,
        lambda r: (np.linspace(0, 1, 50), r.uniform(200, 400, 50), 8000),
    )
    yield latin_hypercube, lambda r: (r,)
    yield pyDOE3.fullfact, lambda r: (r.integers(2, 6, 4).tolist(),)
    yield chemicals.Rachford_Rice_solution, mixture
    yield chemicals.flash_inner_loop, mixture
    yield chemicals.iapws95_rho, lambda r: (r.uniform(300, 600), r.uniform(1e5, 1e7))
    yield chemicals.Lucas_gas, lambda r: (r.uniform(400, 600), 512.6, 8.09e6, 0.224, 32.04, 1.7)
    yield ht.effectiveness_from_NTU, lambda r: (r.uniform(1, 5), r.uniform(0.2, 0.9), "crossflow")
    yield ht.Nu_conv_internal, lambda r: (r.uniform(1e3, 1e5), 0.7)
    yield spectrum.arburg, lambda r: (tone(r, 1000), 15)
    yield spectrum.aryule, lambda r: (tone(r, 1000), 15)
    yield spectrum.LEVINSON, lambda r: (r.uniform(0.5, 0.9) ** np.arange(30),)
    yield spectrum.CORRELATION, lambda r: (tone(r, 500), tone(r, 500), 50)
    yield spectrum.speriodogram, lambda r: (tone(r, 4096),)
    yield spectrum.minvar, lambda r: (tone(r, 500), 15)
    yield mean.mean_riemann, lambda r: (matrices(r),)
    yield mean.mean_logeuclid, lambda r: (matrices(r),)
    yield distance.distance_riemann, lambda r: tuple(matrices(r)[:2])
    yield covariance.covariances, lambda r: (r.normal(size=(30, 8, 250)),)
    yield tangentspace.tangent_space, lambda r: (matrices(r), positive_definite(r, 8))
    yield piecewise_fit, lambda r: (np.linspace(0, 1, 500), walk(r, 500))
    yield polyline.encode, lambda r: (list(map(tuple, walk(r, 50, 2).tolist())),)
    yield convolution_smoothing, lambda r: (walk(r, 1000, 3).T,)
    yield lowess_smoothing, lambda r: (walk(r, 200, 3).T,)
    yield exponential_smoothing, lambda r: (walk(r, 1000, 3).T,)
    yield echo_cancelling, lambda r: (r.normal(size=1000), tone(r, 1000))
    yield acoustics.transform.stft.analysis, lambda r: (tone(r, 16_000), 512, 256)
    yield acoustics.fractional_delay, lambda r: (r.random(),)
    yield acoustics.tdoa, lambda r: (tone(r, 4000), tone(r, 4000), 1, True)
    yield (
        acoustics.experimental.measure_rt60,
        lambda r: (r.normal(size=8000) * np.exp(-np.arange(8000) / 500), 8000),
    )
    yield acoustics.levinson, lambda r: (0.8 ** np.arange(20), r.normal(size=20))
    yield fastdtw.fastdtw, lambda r: (walk(r, 100), walk(r, 100))
    yield fastdtw.dtw, lambda r: (walk(r, 60), walk(r, 60))
