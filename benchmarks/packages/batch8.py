"""Navigation, graphics, radio, earthquakes, options, inequality, curves, air and forecasts."""

import numpy as np
from inputs import rotation, tone, unit

PACKAGES = """NavPy==1.0 pyrr==0.10.3 multipledispatch==1.0.0 scikit-dsp-comm==2.1.2 eqsig==1.2.17
    mibian==0.1.3 inequalipy==1.0.5 circle-fit==0.2.1 svgpathtools==1.8.0 svgwrite==1.4.3
    ambiance==1.3.1 psychrolib==2.5.0 properscoring==0.1 matplotlib==3.11.2 contourpy==1.3.3
    cycler==0.12.1 fonttools==4.69.1 kiwisolver==1.5.1 pillow==13.0.0 pyparsing==3.3.4"""


def arc(r):
    angles = r.uniform(0, 4, 500)
    return (np.column_stack([np.cos(angles), np.sin(angles)]) * 3 + r.normal(1, 0.1, (500, 2)),)


def track(r):
    return r.uniform(40, 41, 200), r.uniform(-3, -2, 200), r.uniform(0, 900, 200)


def control_points(r):
    return [complex(*pair) for pair in r.normal(size=(4, 2))]


def incomes(r):
    return r.lognormal(size=1000)


def cases():
    import ambiance
    import circle_fit
    import inequalipy
    import mibian
    import navpy
    import properscoring
    import psychrolib
    import svgpathtools
    from eqsig import im, sdof
    from pyrr import geometric_tests, matrix44, quaternion
    from sk_dsp_comm import digitalcom, sigsys

    psychrolib.SetUnitSystem(psychrolib.SI)

    def call_price(terms, volatility):
        option = mibian.BS(terms, volatility=volatility)
        return option.callPrice, option.callDelta, option.vega

    def implied_volatility(terms, price):
        return mibian.BS(terms, callPrice=price).impliedVolatility

    def terms(r):
        return [r.uniform(98, 102), 100.0, 2.0, 90.0]

    def curve_length(points):
        return svgpathtools.CubicBezier(*points).length()

    def air(heights):
        atmosphere = ambiance.Atmosphere(heights)
        return atmosphere.density, atmosphere.speed_of_sound

    def height_of_pressure(pressures):
        return ambiance.Atmosphere.from_pressure(pressures).h

    def weather(r):
        return r.uniform(5, 35), r.uniform(0.2, 0.9), 101325.0

    yield navpy.angle2dcm, lambda r: tuple(r.uniform(-1, 1, (3, 200)))
    yield navpy.dcm2quat, lambda r: (rotation(r),)
    yield navpy.lla2ned, lambda r: (*track(r), 40.5, -2.5, 100.0)
    yield navpy.ecef2lla, lambda r: (navpy.lla2ecef(*track(r)),)
    yield quaternion.slerp, lambda r: (*unit(r, 2, 4), r.random())
    yield quaternion.create_from_matrix, lambda r: (rotation(r),)
    yield matrix44.create_look_at, lambda r: tuple(r.normal(size=(3, 3)))
    yield (
        geometric_tests.ray_intersect_aabb,
        lambda r: (unit(r, 2, 3), np.outer([-2, 2], [1.0] * 3)),
    )
    yield sigsys.simple_sa, lambda r: (tone(r, 4000), 128, 512, 1000.0, 8)
    yield sigsys.os_filter, lambda r: (tone(r, 2000), np.hanning(31), 128)
    yield sigsys.ten_band_eq_filt, lambda r: (tone(r, 2000), r.uniform(-6, 6, 10))
    yield sigsys.sqrt_rc_imp, lambda r: (10, r.uniform(0.2, 0.5))
    yield digitalcom.farrow_resample, lambda r: (tone(r, 1000), 8.0, 11.0)
    yield digitalcom.xcorr, lambda r: (tone(r, 1024), tone(r, 1024), 50)
    yield digitalcom.mpsk_bb, lambda r: (200, 8, 4)
    yield (
        sdof.pseudo_response_spectra,
        lambda r: (tone(r, 1000), 0.01, np.linspace(0.1, 3, 20), 0.05),
    )
    yield sdof.single_elastic_response, lambda r: (tone(r, 500), 0.01, 0.5, 0.05)
    yield im.calc_sig_dur_vals, lambda r: (tone(r, 2000), 0.01)
    yield im.calc_n_cyc_array_w_power_law, lambda r: (tone(r, 1000), 1.0, 0.3)
    yield call_price, lambda r: (terms(r), r.uniform(10, 40))
    yield implied_volatility, lambda r: (terms(r), round(r.uniform(4, 7), 2))
    yield inequalipy.gini, lambda r: (incomes(r),)
    yield inequalipy.atkinson.index, lambda r: (incomes(r), 0.5)
    yield inequalipy.kolmpollak.ede, lambda r: (incomes(r), 0.5)
    yield circle_fit.taubinSVD, arc
    yield circle_fit.hyperLSQ, arc
    yield circle_fit.standardLSQ, arc
    yield circle_fit.lm, lambda r: (*arc(r), np.array([0.5, 0.5, 2.0]))
    yield curve_length, lambda r: (control_points(r),)
    yield svgpathtools.bezier.split_bezier, lambda r: (control_points(r), r.random())
    yield svgpathtools.bezier.bezier_bounding_box, lambda r: (control_points(r),)
    yield air, lambda r: (r.uniform(0, 60_000, 1000),)
    yield height_of_pressure, lambda r: (r.uniform(1e3, 1e5, 100),)
    yield psychrolib.GetTWetBulbFromRelHum, weather
    yield psychrolib.CalcPsychrometricsFromRelHum, weather
    yield psychrolib.GetSeaLevelPressure, lambda r: (r.uniform(9e4, 1e5), 500.0, r.uniform(0, 30))
    yield properscoring.crps_ensemble, lambda r: (r.normal(size=200), r.normal(size=(200, 30)))
    yield properscoring.crps_gaussian, lambda r: (*r.normal(size=(2, 1000)), 1.5)
    yield properscoring.brier_score, lambda r: (r.integers(0, 2, 1000), r.random(1000))
    yield (
        properscoring.threshold_brier_score,
        lambda r: (r.normal(size=200), r.normal(size=(200, 30)), np.linspace(-1, 1, 5)),
    )
