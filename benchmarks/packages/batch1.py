"""Robotics, navigation, finance, adaptive filters and geometry. They use NumPy alone."""

import numpy as np
from inputs import pose, rotation, tone, unit, walk

PACKAGES = """modern_robotics==1.1.1 transforms3d==0.4.2 numpy-financial==1.0.0 ahrs==0.4.0
    pymap3d==3.2.0 padasip==1.2.2 rdp==0.8 utm==0.9.0 hydroeval==0.1.0"""


def screws(r, n):
    axes = unit(r, n, 3)
    return np.hstack([axes, np.cross(r.normal(size=(n, 3)), axes)]).T.copy()


def arm(r):
    """Gravity, the force at the tip, and the frames, inertias and screws of three links."""
    frames = np.array([pose(r) for _ in range(4)])
    inertias = np.array([np.diag(r.uniform(1, 3, 6)) for _ in range(3)])
    return np.array([0, 0, -9.8]), r.normal(size=6), frames, inertias, screws(r, 3)


def sensors(r, *n):
    """A gyroscope, an accelerometer and a magnetometer."""
    gyroscope, gravity, field = 0.1 * r.normal(size=(3, *n, 3))
    return gyroscope, gravity + [0, 0, 9.8], field + [20, 2, 40]


def places(r):
    return r.uniform(40, 46, 1000), r.uniform(7, 11, 1000), r.uniform(0, 900, 1000)


def cases():
    import ahrs
    import hydroeval
    import modern_robotics as mr
    import numpy_financial as npf
    import padasip
    import pymap3d
    import pymap3d.vincenty
    import rdp
    import transforms3d as t3
    import utm

    def reachable(r):
        axes, home, angles = screws(r, 6), pose(r), r.normal(size=6)
        return axes, home, mr.FKinSpace(home, axes, angles), angles + 0.05, 1e-4, 1e-4

    def to_filter(kind):
        return lambda r: (kind(4, mu=0.9, w="zeros"), tone(r, 500), r.normal(size=(500, 4)))

    def madgwick(gyroscope, accelerometer, magnetometer):
        return ahrs.filters.Madgwick(gyroscope, accelerometer, magnetometer).Q

    def simplified(points):
        return rdp.rdp(points, epsilon=1.0)

    yield mr.FKinSpace, lambda r: (pose(r), screws(r, 6), r.normal(size=6))
    yield mr.JacobianBody, lambda r: (screws(r, 6), r.normal(size=6))
    yield mr.IKinSpace, reachable
    yield mr.MatrixLog6, lambda r: (pose(r),)
    yield mr.ForwardDynamics, lambda r: (*r.normal(size=(3, 3)), *arm(r))
    yield mr.ScrewTrajectory, lambda r: (pose(r), pose(r), 5.0, 50, 3)
    yield mr.ProjectToSE3, lambda r: (pose(r) + 0.01 * r.normal(size=(4, 4)),)
    yield t3.euler.euler2mat, lambda r: (*r.normal(size=3).tolist(), "rzyx")
    yield t3.euler.mat2euler, lambda r: (rotation(r),)
    yield t3.quaternions.mat2quat, lambda r: (rotation(r),)
    yield t3.quaternions.quat2axangle, lambda r: (unit(r, 4),)
    yield t3.axangles.mat2axangle, lambda r: (rotation(r),)
    yield t3.affines.decompose44, lambda r: (pose(r) @ np.diag([1, 2, 3, 1]),)
    yield npf.npv, lambda r: (r.uniform(0.01, 0.1), r.normal(100, 20, 120))
    yield npf.irr, lambda r: (np.r_[-1000, r.uniform(50, 200, 12)],)
    yield npf.pmt, lambda r: (r.uniform(0.001, 0.01, 1000), 360, r.uniform(1e5, 5e5, 1000))
    yield npf.ipmt, lambda r: (r.uniform(0.001, 0.01), np.arange(1, 361), 360, 2e5)
    yield npf.rate, lambda r: (10, 0, -r.uniform(3000, 4000, 100), 10000)
    yield npf.mirr, lambda r: (np.r_[-1000, r.normal(100, 90, 20)], 0.08, 0.05)
    yield madgwick, lambda r: sensors(r, 200)
    yield ahrs.filters.Mahony.updateMARG, lambda r: (ahrs.filters.Mahony(), unit(r, 4), *sensors(r))
    yield ahrs.filters.EKF.update, lambda r: (ahrs.filters.EKF(), unit(r, 4), *sensors(r)[:2])
    yield ahrs.filters.QUEST.estimate, lambda r: (ahrs.filters.QUEST(), *sensors(r)[1:])
    yield ahrs.common.orientation.slerp, lambda r: (*unit(r, 2, 4), np.linspace(0, 1, 50))
    yield ahrs.common.orientation.shepperd, lambda r: (rotation(r),)
    yield pymap3d.geodetic2ecef, places
    yield pymap3d.ecef2geodetic, lambda r: pymap3d.geodetic2ecef(*places(r))
    yield pymap3d.geodetic2aer, lambda r: (*places(r), 42.0, 8.0, 200.0)
    yield pymap3d.vincenty.vdist, lambda r: tuple(r.uniform(-60, 60, 4).tolist())
    yield pymap3d.vincenty.vreckon, lambda r: (*r.uniform(0, 60, 2).tolist(), 3e5, 38.0)
    yield padasip.filters.FilterNLMS.run, to_filter(padasip.filters.FilterNLMS)
    yield padasip.filters.FilterRLS.run, to_filter(padasip.filters.FilterRLS)
    yield padasip.filters.FilterAP.run, to_filter(padasip.filters.FilterAP)
    yield padasip.preprocess.input_from_history, lambda r: (tone(r, 1000), 8)
    yield padasip.detection.learning_entropy, lambda r: (walk(r, 300, 4),)
    yield simplified, lambda r: (walk(r, 200, 2),)
    yield utm.from_latlon, lambda r: places(r)[:2]
    yield utm.to_latlon, lambda r: (r.uniform(3e5, 6e5), r.uniform(4e6, 6e6), 32, "U")
    yield hydroeval.evaluator, lambda r: (hydroeval.kge, *r.gamma(2, size=(2, 3650)))
    yield hydroeval.kgenp, lambda r: (r.gamma(2, size=(3650, 1)), r.gamma(2, size=(3650, 1)))
