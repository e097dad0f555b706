"""Small functions to explain, draw, log and show."""

import numpy as np

SCALE = np.array([2.0])


def halved(value):
    while value > 1:
        value = value / 2
    return value


def walk(x, out, clip=True):
    total = 0.0
    for weight in (1.0, 2.0):
        total += weight
    if clip:
        total = min(total, 2.5)
    for i in range(len(x)):
        if x[i] < total and x[i] > -1:
            total += halved(x[i])
    out[0] = total * SCALE[0]


def arguments(size=50):
    return np.ones(size), np.zeros(1)
