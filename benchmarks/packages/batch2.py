"""Rigid motions, tracking, stochastic equations, splines, fluids, clocks and curves."""

import numpy as np
from inputs import pose, rotation, tone, unit, walk

PACKAGES = """pytransform3d==3.18.0 filterpy==2.0.0 sdeint==0.3.0 geomdl==5.4.0 fluids==1.3.1
    simdkalman==1.0.4 pyquaternion==0.9.9 allantools==2024.6 similaritymeasures==1.5.0
    pyswarm==1.1.2 haversine==2.9.0"""
MOTION = np.array([[1.0, 1.0], [0.0, 1.0]])


def drift(y, t):
    return np.array([y[1], -y[0] - 0.1 * y[1]])


def diffusion(y, t):
    return np.diag(0.1 * y)


def process(r):
    return drift, diffusion, r.normal(size=2), np.linspace(0, 5, 500)


def curves(r):
    x = np.linspace(0, 1, 100)
    return np.column_stack([x, walk(r, 100)]), np.column_stack([x, walk(r, 100)])


def cases():
    import allantools
    import fluids
    import haversine
    import pyswarm
    import sdeint
    import simdkalman
    import similaritymeasures
    from filterpy import common, gh, kalman, monte_carlo
    from geomdl import fitting, helpers, linalg
    from pyquaternion import Quaternion
    from pytransform3d import batch_rotations, rotations, trajectories, transformations

    def tracker():
        made = kalman.KalmanFilter(dim_x=2, dim_z=1)
        made.F, made.H = MOTION.copy(), np.array([[1.0, 0.0]])
        return made

    def smoothing(r):
        return tracker(), *tracker().batch_filter(walk(r, 200))[:2]

    def unscented(measurements):
        points = kalman.MerweScaledSigmaPoints(2, alpha=0.1, beta=2.0, kappa=1.0)
        ukf = kalman.UnscentedKalmanFilter(
            2, 1, 1.0, hx=lambda x: x[:1], fx=lambda x, dt: MOTION @ x, points=points
        )
        for z in measurements:
            ukf.predict()
            ukf.update(z)
        return ukf.x, ukf.P

    def seeded_path(f, g, start, times, generator):
        return sdeint.itoSRI2(f, g, start, times, generator=generator)

    def spline_through(points):
        return fitting.interpolate_curve(points, 3).ctrlpts

    def air_density(height):
        return fluids.ATMOSPHERE_1976(height).rho

    def swarm(centre):
        return pyswarm.pso(
            lambda x: np.sum((x - centre) ** 2), [-3, -3], [3, 3], maxiter=30, seed=1
        ).x

    def dual(r):
        return transformations.dual_quaternion_from_transform(pose(r))

    def many(r):
        return simdkalman.KalmanFilter(MOTION, np.eye(2), np.array([[1, 0]]), 1.0), walk(r, 20, 100)

    def weights(r):
        return (r.dirichlet(np.ones(1000)),)

    knots = [0.0] * 3 + np.linspace(0, 1, 8).tolist() + [1.0] * 3

    yield rotations.axis_angle_from_matrix, lambda r: (rotation(r),)
    yield rotations.quaternion_slerp, lambda r: (*unit(r, 2, 4), r.random(), True)
    yield rotations.euler_from_matrix, lambda r: (rotation(r), 2, 1, 0, False)
    yield transformations.exponential_coordinates_from_transform, lambda r: (pose(r),)
    yield transformations.dual_quaternion_sclerp, lambda r: (dual(r), dual(r), r.random())
    yield trajectories.transforms_from_exponential_coordinates, lambda r: (walk(r, 500, 6),)
    yield (
        batch_rotations.quaternions_from_matrices,
        lambda r: (np.array([rotation(r) for _ in range(200)]),),
    )
    yield kalman.KalmanFilter.update, lambda r: (tracker(), r.normal())
    yield kalman.KalmanFilter.batch_filter, lambda r: (tracker(), walk(r, 200))
    yield kalman.KalmanFilter.rts_smoother, smoothing
    yield unscented, lambda r: (walk(r, 100, 1),)
    yield monte_carlo.systematic_resample, weights
    yield monte_carlo.residual_resample, weights
    yield gh.GHFilter.batch_filter, lambda r: (gh.GHFilter(0.0, 1.0, 1.0, 0.6, 0.1), walk(r, 500))
    yield common.Q_discrete_white_noise, lambda r: (3, r.random(), 0.5, 2)
    yield sdeint.itoEuler, lambda r: (*process(r), 0.1 * r.normal(size=(499, 2)))
    yield sdeint.stratHeun, lambda r: (*process(r), None, r)
    yield seeded_path, lambda r: (*process(r), r)
    yield helpers.basis_function, lambda r: (3, knots, 5, r.uniform(0.3, 0.4))
    yield spline_through, lambda r: (walk(r, 12, 2).tolist(),)
    yield linalg.convex_hull, lambda r: (r.normal(size=(100, 2)).tolist(),)
    yield linalg.lu_solve, lambda r: (r.normal(size=(8, 8)).tolist(), walk(r, 8, 2).tolist())
    yield fluids.friction_factor, lambda r: (r.uniform(1e3, 1e6), 1e-4)
    yield fluids.Colebrook, lambda r: (r.uniform(1e4, 1e6), 1e-4)
    yield fluids.v_terminal, lambda r: (r.uniform(1e-4, 1e-2), 2600.0, 1000.0, 1e-3)
    yield air_density, lambda r: (r.uniform(0, 5e4),)
    yield simdkalman.KalmanFilter.smooth, many
    yield Quaternion.rotate, lambda r: (Quaternion(unit(r, 4)), r.normal(size=3))
    yield Quaternion.slerp, lambda r: (*map(Quaternion, unit(r, 2, 4)), r.random())
    yield Quaternion.integrate, lambda r: (Quaternion(unit(r, 4)), r.normal(size=3), 0.01)
    yield allantools.oadev, lambda r: (walk(r, 10_000),)
    yield allantools.mdev, lambda r: (tone(r, 10_000), 1.0, "freq", "decade")
    yield similaritymeasures.frechet_dist, curves
    yield similaritymeasures.dtw, curves
    yield similaritymeasures.area_between_two_curves, curves
    yield similaritymeasures.pcm, curves
    yield similaritymeasures.curve_length_measure, curves
    yield swarm, lambda r: (r.normal(size=2),)
    yield haversine.haversine, lambda r: tuple(map(tuple, r.uniform(-80, 80, (2, 2)).tolist()))
    yield haversine.haversine_vector, lambda r: tuple(r.uniform(-80, 80, (2, 1000, 2)))
