"""The linear algebra of `equation_prelude.py`.

Each sum is taken in order, as SciPy's is: a Jacobian by differences would magnify the last digit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees

callees.prelude(__name__)


def dot(a: ndarray, b: ndarray) -> Any:
    """Along the last axis."""
    return np.cumsum(a * b, -1).take(-1, -1)


def norm(v: ndarray) -> Any:
    """Along the last axis. Only extreme values are scaled."""
    top = abs(v).max(-1)
    scale = np.where((top > 1e150) & (top < np.inf) | (top < 1e-150) & (top > 0), top, 1.0)
    scaled = v / scale[..., None]
    return scale * np.sqrt(dot(scaled, scaled))


class Factors(NamedTuple):
    """Of a Jacobian. mirrors: Householder's vectors, whose reflections make up Q.

    triangle: R, for the columns in this `order`. rotated: the first part of Q's transpose times b.
    """

    mirrors: ndarray
    triangle: ndarray
    rotated: ndarray
    order: ndarray


def factorised(columns: ndarray, b: ndarray, pivots: bool) -> Factors:
    n, places = len(columns), np.arange(len(b))
    rows, mirrors = np.concatenate([columns, b[None]]), np.zeros(columns.shape)
    order, diagonal = np.arange(n, dtype=np.int32), np.zeros(n)
    for j in range(n):
        if pivots:
            left = norm(np.where(places >= j, rows[:n], 0))
            k = np.where(places[:n] >= j, np.fmax(left, 0), -1).argmax()
            rows[j], rows[k] = rows[k].copy(), rows[j].copy()
            order[j], order[k] = order[k], order[j]
        column = np.where(places >= j, rows[j], 0)
        length = norm(column) * (-1 if column[j] < 0 else 1)
        diagonal[j] = -length
        if length != 0:
            mirrors[j] = column / length + (places == j)
            _reflect(rows, j + 1, mirrors[j], j)
    return Factors(mirrors, np.triu(rows[:n, :n].T, 1) + np.diag(diagonal), rows[n, :n], order)


def _reflect(rows: ndarray, first: int, mirror: ndarray, at: int) -> None:
    for k in range(first, len(rows)):
        rows[k] -= dot(mirror, rows[k]) / mirror[at] * mirror


def columns_of_q(mirrors: ndarray) -> ndarray:
    columns = np.eye(len(mirrors))
    for j in range(len(mirrors) - 1, -1, -1):
        if mirrors[j, j] != 0:
            _reflect(columns, j, mirrors[j], j)
    return columns


def rotation(a: Any, b: Any) -> tuple[Any, Any]:
    """The cosine and the sine that turn `b` into `a`."""
    is_steep = abs(a) < abs(b)
    ratio = a / b if is_steep else b / a
    larger = 0.5 / np.sqrt(0.25 + 0.25 * (ratio * ratio))
    return (larger * ratio, larger) if is_steep else (larger, larger * ratio)


def rotate(rows: ndarray, j: int, cos: Any, sin: Any) -> None:
    """Row `j` and the last."""
    rows[j], rows[-1] = cos * rows[j] + sin * rows[-1], cos * rows[-1] - sin * rows[j]


def update(triangle: ndarray, beside: ndarray, u: ndarray, v: ndarray) -> None:
    """Add `outer(v, u)`, and rotate that back into a triangle, along with the rows beside it."""
    n, gathered = len(triangle), v[-1]
    for j in range(n - 2, -1, -1):
        if v[j] != 0:
            cos, sin = rotation(gathered, v[j])
            gathered = sin * v[j] + cos * gathered
            _rotate_both(triangle, beside, j, cos, sin, -1)
    triangle[-1] += gathered * u
    for j in range(n - 1):
        if triangle[-1, j] != 0:
            cos, sin = rotation(triangle[j, j], triangle[-1, j])
            _rotate_both(triangle, beside, j, cos, sin, 1)
            triangle[-1, j] = 0


def _rotate_both(triangle: ndarray, beside: ndarray, j: int, cos: Any, sin: Any, way: int) -> None:
    """SciPy keeps the smaller of the two for Q, and so rounds again."""
    rotate(triangle, j, cos, way * sin)
    if abs(cos) < abs(sin):
        cos = 1 / (1 / cos)
        sin = np.sqrt(1 - cos * cos)
    else:
        cos = np.sqrt(1 - sin * sin)
    rotate(beside, j, cos, way * sin)


def solved_by_rows(triangle: ndarray, b: ndarray, steps: range) -> ndarray:
    """steps: the unknowns, in the order in which they can be found. Any others are zero."""
    x = np.zeros(len(b))
    for j in steps:
        x[j] = (b[j] - dot(triangle[j], x)) / triangle[j, j]
    return x


def solved_by_columns(triangle: ndarray, b: ndarray, steps: range) -> ndarray:
    x, left = np.zeros(len(b)), b.copy()
    for j in steps:
        x[j] = left[j] / triangle[j, j]
        left -= triangle[:, j] * x[j]
    return x


def upwards(triangle: ndarray) -> range:
    """The steps for an upper triangle, as far as its diagonal has no zero."""
    return range(np.cumprod(np.diagonal(triangle) != 0).sum() - 1, -1, -1)
