"""The coefficients of `multistep_prelude.py`, by method and order.

CORRECTIONS: the share of a correction that goes to each row of the history.
ERROR_SCALES: the divisors of an estimate of the error at the order below, this one and the next.
LEADING: relates the errors of the two methods. STABLE: for Adams's, the most that a step times
Lipschitz's constant may be.
"""

from __future__ import annotations

import numpy as np

ADAMS, BACKWARD = 0, 1
HIGHEST = 12, 5
ROWS = max(HIGHEST) + 1
CORRECTIONS, ERROR_SCALES = np.zeros((2, ROWS, ROWS)), np.zeros((2, ROWS + 1, 3))
STABLE = np.array([0, 0.5, 0.575, 0.55, 0.45, 0.35, 0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.025, 0])


def _rising(count: int) -> np.ndarray:
    """The coefficients of (x + 1) ... (x + count), the lowest first."""
    return np.atleast_1d(np.poly(-np.arange(1.0, count + 1)))[::-1]


def _integral(polynomial: np.ndarray, power: int) -> float:
    """Of its product with (-x) ** power, from -1 to 0. The terms are added in order."""
    places = np.arange(len(polynomial))
    return np.cumsum((-1.0) ** places * polynomial / (places + 1 + power))[-1]


def _fill() -> None:
    inverse = np.divide.accumulate([1.0, *range(1, ROWS)])  # Of each factorial.
    for order in range(1, HIGHEST[ADAMS] + 1):
        rising, row = _rising(order - 1), CORRECTIONS[ADAMS, order]
        row[1 : order + 1] = inverse[order - 1] * rising / np.arange(1, order + 1)
        row[:2] = _integral(rising, 0) * inverse[order - 1], 1
        scale = 1 / (inverse[order] * _integral(rising, 1))
        ERROR_SCALES[ADAMS, order, 1] = ERROR_SCALES[ADAMS, order - 1, 2] = scale
        ERROR_SCALES[ADAMS, order + 1, 0] = scale * inverse[order] / (order + 1)
    for order in range(1, HIGHEST[BACKWARD] + 1):
        CORRECTIONS[BACKWARD, order, : order + 1] = row = _rising(order) / _rising(order)[1]
        ERROR_SCALES[BACKWARD, order] = inverse[order - 1], *((order + k) / row[0] for k in (1, 2))


_fill()
LEADING = ERROR_SCALES[:, :ROWS, 1] * np.diagonal(CORRECTIONS, axis1=1, axis2=2)
