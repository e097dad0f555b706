"""Evaluating what `scipy.interpolate` has fitted, which is often done in an inner loop."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees
from tostatic.stage.libraries.scipy.stand_ins import in_place_of

callees.prelude(__name__)


def _interval(edges: ndarray, x: float, guess: int, sign: float = 1.0) -> int:
    """Which holds `x`, or else the nearer of the outer two. sign: -1 if the edges fall."""
    low, high = 0, len(edges) - 1
    if (sign * edges[guess] <= sign * x) & (sign * x < sign * edges[guess + 1]):
        return guess
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (low, middle) if sign * x < sign * edges[middle] else (middle, high)
    return low


@in_place_of("scipy.interpolate._ppoly", "evaluate")
def polynomials(
    c: ndarray, edges: ndarray, points: ndarray, nu: int, extrapolates: bool, out: ndarray
) -> None:
    """c: by falling power, by interval and by value. nu: the order of the derivative."""
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    if c.shape[1] != len(edges) - 1:
        raise ValueError("x and c have incompatible shapes")
    sign, at = 1.0 if edges[-1] >= edges[0] else -1.0, 0
    low, high = min(edges[0], edges[-1]), max(edges[0], edges[-1])
    for i in range(len(points)):
        x = points[i]
        if not ((x == x) if extrapolates else (low <= x) & (x <= high)):
            out[i] = np.nan
            continue
        at = _interval(edges, x, at, sign)
        for j in range(c.shape[2]):
            total, power = out.dtype.type(0), np.float64(1)
            for degree in range(nu, len(c)):
                term = c[len(c) - 1 - degree, at, j] * power
                total, power = total + term * _falling(degree, nu), power * (x - edges[at])
            out[i, j] = total


def _falling(n: int, count: int) -> float:
    product = 1.0
    for k in range(count):
        product *= n - k
    return product


def _fill_basis(basis: ndarray, t: ndarray, k: int, x: float, at: int, nu: int) -> None:
    """The derivatives of the B-splines that are not zero above knot `at`, by de Boor's rule."""
    basis[0] = 1
    for degree in range(1, k + 1):
        carried = np.float64(0)
        for n in range(degree):
            right, left = t[at + n + 1], t[at + n + 1 - degree]
            if degree <= k - nu:
                share = basis[n] / (right - left) if right != left else np.float64(0)
                basis[n], carried = carried + share * (right - x), share * (x - left)
            else:
                share = degree * basis[n] / (right - left) if right != left else np.float64(0)
                basis[n], carried = carried - share, share
        basis[degree] = carried


@in_place_of("scipy.interpolate._dierckx", "evaluate_spline")
def splines(
    t: ndarray, c: ndarray, k: int, points: ndarray, nu: int, extrapolates: bool
) -> ndarray:
    if nu < 0:
        raise NotImplementedError(f"Cannot do derivative order nu= {nu}")
    edges, basis, at = t[k : len(t) - k], np.zeros(k + 1), 0
    out = np.empty((len(points), c.shape[1]))
    for i in range(len(points)):
        x = points[i]
        if not ((x == x) if extrapolates else (edges[0] <= x) & (x <= edges[-1])):
            out[i] = np.nan
            continue
        at = _interval(edges, x, at)
        if nu <= k:
            _fill_basis(basis, t, k, x, at + k, nu)
        for j in range(c.shape[1]):
            total = np.float64(0)
            for n in range(k + 1):
                total = total + c[at + n, j] * basis[n]
            out[i, j] = total
    return out


@in_place_of("scipy.interpolate._rgi_cython", "find_indices")
def cells(grid: tuple[ndarray, ...], points: ndarray) -> tuple[ndarray, ndarray]:
    """For each axis and point: its interval, and how far along that it lies."""
    indices, fractions = np.empty(points.shape, np.intp), np.empty(points.shape)
    for axis, edges in enumerate(grid):
        if len(edges) == 1:
            indices[axis], fractions[axis] = -1, np.where(np.isnan(points[axis]), np.nan, 0)
            continue
        at = 0
        for i in range(points.shape[1]):
            indices[axis, i] = at = _interval(edges, points[axis, i], at)
            fractions[axis, i] = (points[axis, i] - edges[at]) / (edges[at + 1] - edges[at])
    return indices, fractions


@in_place_of("scipy.interpolate._rgi_cython", "evaluate_linear_2d")
def bilinear(
    values: ndarray, indices: ndarray, fractions: ndarray, grid: object, out: ndarray
) -> ndarray:
    for k in range(len(out)):
        i, j, u, v = indices[0, k], indices[1, k], fractions[0, k], fractions[1, k]
        total = values[i, j] * (1 - u) * (1 - v) + values[i, j + 1] * (1 - u) * v
        out[k] = total + values[i + 1, j] * u * (1 - v) + values[i + 1, j + 1] * u * v
    return out


@in_place_of("scipy.interpolate", "_ndim_coords_from_arrays")
def coordinates(points: Any, ndim: int | None = None) -> ndarray:
    """An array whose last axis has the coordinates of a point."""
    if isinstance(points, tuple) and len(points) != 1:
        return np.stack(np.broadcast_arrays(*points), -1, dtype=float).copy()
    array = np.asanyarray(points[0] if isinstance(points, tuple) else points)
    return array.reshape(-1, ndim or 1) if array.ndim == 1 else array
