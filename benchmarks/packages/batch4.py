"""Control, solar power, poses, meshes, orbits, change points, speech, radio and returns."""

import numpy as np
from inputs import pose, positive_definite, rotation, tone, unit, walk

PACKAGES = """control==0.10.2 pvlib==0.16.1 spatialmath-python==1.1.19 trimesh==5.2.6 sgp4==2.27
    ruptures==1.1.10 python_speech_features==0.6 scikit-commpy==0.8.0 empyrical-reloaded==0.7.1
    pandas==3.1.2 pytz==2026.6 h5py==3.16.0 matplotlib==3.11.2 contourpy==1.3.3 cycler==0.12.1
    fonttools==4.69.1 kiwisolver==1.5.1 pillow==13.0.0 pyparsing==3.3.4 six==1.17.0
    requests==2.34.2 urllib3==2.8.1 certifi==2026.10.19.post1 charset-normalizer==3.5.3"""


def plant(r):
    return r.normal(size=(4, 4)) - 3 * np.eye(4), r.normal(size=(4, 1))


def sun(r):
    """The zenith and the azimuth for each hour of a year."""
    return r.uniform(0, 100, 8760), r.uniform(60, 300, 8760)


def sky(r):
    return 30.0, 180.0, r.uniform(0, 200, 8760), r.uniform(0, 900, 8760), 1367.0, *sun(r)


def returns(r):
    return (r.normal(5e-4, 0.01, 2500),)


def steps(r):
    return (np.repeat(r.normal(0, 3, 4), 50) + r.normal(size=200),)


def cases():
    import control
    import empyrical
    import pvlib
    import python_speech_features as speech
    import ruptures
    import trimesh
    from commpy import filters, modulation
    from commpy.channelcoding import convcode
    from sgp4 import model
    from spatialmath import SE3, base

    def response(a, b, inputs):
        system = control.ss(a, b, np.ones((1, 4)), 0)
        return control.forced_response(system, np.linspace(0, 5, len(inputs)), inputs).outputs

    def satellite(r):
        made = model.Satrec()
        made.sgp4init(1, "i", 5, 25000.0, 2.8e-5, 0.0, 0.0, 0.01, 5.8, 0.9, 0.3, 0.06, 6.1)
        return made, 2458281.5, r.random()

    def binary_segmentation(signal):
        return ruptures.Binseg().fit(signal).predict(3)

    def pruned_segmentation(signal):
        return ruptures.Pelt().fit(signal).predict(pen=10)

    def relative_pose(a, b):
        return (SE3(a).inv() * SE3(b)).A

    def received(r):
        return modulation.QAMModem(16), r.normal(size=500) + 1j * r.normal(size=500), "hard"

    def message(r):
        return r.integers(0, 2, 1000), convcode.Trellis(np.array([2]), np.array([[5, 7]]))

    def cell(r):
        return r.uniform(1, 6, 1000), 1e-9, 0.3, 300.0, 1.6

    yield control.ctrb, plant
    yield control.lyap, lambda r: (plant(r)[0], np.eye(4))
    yield control.care, lambda r: (*plant(r), np.diag(positive_definite(r, 4).diagonal()))
    yield control.place_acker, lambda r: (*plant(r), [-1.0, -2.0, -3.0, -4.0])
    yield control.pade, lambda r: (r.uniform(0.1, 1), 4)
    yield response, lambda r: (*plant(r), tone(r, 500))
    yield pvlib.irradiance.aoi, lambda r: (30.0, 180.0, *sun(r))
    yield pvlib.irradiance.perez, lambda r: (*sky(r), r.uniform(1, 10, 8760))
    yield pvlib.irradiance.haydavies, sky
    yield (
        pvlib.irradiance.disc,
        lambda r: (r.uniform(0, 900, 8760), sun(r)[0], np.arange(8760) // 24 + 1),
    )
    yield pvlib.pvsystem.i_from_v, lambda r: (r.uniform(0, 30, 1000), *cell(r))
    yield pvlib.tracking.singleaxis, sun
    yield (
        pvlib.spa.solar_position,
        lambda r: (r.uniform(1.6e9, 1.7e9, 1000), 40.0, -105.0, 1600.0, 840.0, 12.0, 67.0, 0.57),
    )
    yield base.trexp, lambda r: (r.normal(size=6),)
    yield base.trlog, lambda r: (pose(r), False)
    yield base.tr2rpy, lambda r: (rotation(r),)
    yield base.qslerp, lambda r: (*unit(r, 2, 4), r.random())
    yield base.trinterp, lambda r: (pose(r), pose(r), r.random())
    yield relative_pose, lambda r: (base.trnorm(pose(r)), base.trnorm(pose(r)))
    yield trimesh.triangles.area, lambda r: (r.normal(size=(5000, 3, 3)),)
    yield trimesh.triangles.closest_point, lambda r: (r.normal(size=(2000, 3, 3)), walk(r, 2000, 3))
    yield trimesh.triangles.mass_properties, lambda r: (r.normal(size=(2000, 3, 3)),)
    yield trimesh.transformations.rotation_matrix, lambda r: (r.normal(), *r.normal(size=(2, 3)))
    yield trimesh.transformations.decompose_matrix, lambda r: (pose(r),)
    yield trimesh.registration.procrustes, lambda r: tuple(r.normal(size=(2, 1000, 3)))
    yield model.Satrec.sgp4, satellite
    yield binary_segmentation, steps
    yield pruned_segmentation, steps
    yield speech.mfcc, lambda r: (tone(r, 16_000),)
    yield speech.logfbank, lambda r: (tone(r, 16_000),)
    yield speech.delta, lambda r: (walk(r, 300, 13), 2)
    yield filters.rrcosfilter, lambda r: (128, r.uniform(0.2, 0.5), 1.0, 8.0)
    yield modulation.QAMModem.modulate, lambda r: (modulation.QAMModem(16), r.integers(0, 2, 2000))
    yield modulation.QAMModem.demodulate, received
    yield convcode.conv_encode, message
    yield empyrical.max_drawdown, returns
    yield empyrical.sharpe_ratio, returns
    yield empyrical.sortino_ratio, returns
    yield empyrical.alpha_beta, lambda r: (*returns(r), *returns(r))
    yield empyrical.tail_ratio, returns
