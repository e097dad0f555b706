"""Random arguments that several batches use."""

import numpy as np


def unit(r, *shape):
    vectors = r.normal(size=shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def rotation(r):
    q = np.linalg.qr(r.normal(size=(3, 3)))[0]
    return q * np.linalg.det(q)


def pose(r):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation(r), r.normal(size=3)
    return matrix


def positive_definite(r, n):
    a = r.normal(size=(n, n))
    return a @ a.T / n + np.eye(n)


def tone(r, n):
    """Two sines in noise."""
    t = np.arange(n)
    return np.sin(0.05 * t + r.random()) + 0.5 * np.sin(0.31 * t) + 0.2 * r.normal(size=n)


def walk(r, *shape):
    return np.cumsum(r.normal(size=shape), axis=0)
