"""Products of a sparse matrix and a dense one, as loops. Each adds to its last argument.

A call of SciPy's own routine would cost more than a small product does.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from tostatic.stage.core import callees
from tostatic.stage.libraries.scipy.large_products import is_made_by_host
from tostatic.stage.libraries.scipy.stand_ins import in_place_of

callees.prelude(__name__)


# SciPy trusts its indices. These two only keep them inside, which costs less than checks would.


def _entries(starts: ndarray, line: int, data: ndarray, indices: ndarray) -> Iterator[int]:
    """They are few, and a counted loop would first prepare for many."""
    k, end = max(int(starts[line]), 0), min(int(starts[line + 1]), len(data), len(indices))
    while k < end:
        yield k
        k += 1


def _place(index: np.integer, array: ndarray) -> int:
    if index.dtype == np.int32 and len(array) < 2**32:  # One comparison is enough.
        return int(np.minimum(index.astype(np.uint32), max(len(array) - 1, 0)))
    return max(min(int(index), len(array) - 1), 0)


@in_place_of("scipy.sparse", "csr_matvec", unless=is_made_by_host)
def by_rows(
    rows: int, _: int, starts: ndarray, columns: ndarray, data: ndarray, x: ndarray, out: ndarray
) -> None:
    data, x = data.astype(out.dtype, copy=False), x.astype(out.dtype, copy=False)
    for row in range(rows):
        total = out[row]
        for k in _entries(starts, row, data, columns):
            total = total + data[k] * x[_place(columns[k], x)]
        out[row] = total


@in_place_of("scipy.sparse", "csc_matvec", unless=is_made_by_host)
def by_columns(
    _: int, columns: int, starts: ndarray, rows: ndarray, data: ndarray, x: ndarray, out: ndarray
) -> None:
    data, x = data.astype(out.dtype, copy=False), x.astype(out.dtype, copy=False)
    for column in range(columns):
        for k in _entries(starts, column, data, rows):
            out[_place(rows[k], out)] += data[k] * x[column]


@in_place_of("scipy.sparse", "coo_matvec", unless=is_made_by_host)
def by_entries(
    count: int, rows: ndarray, columns: ndarray, data: ndarray, x: ndarray, out: ndarray
) -> None:
    data, x = data.astype(out.dtype, copy=False), x.astype(out.dtype, copy=False)
    for k in range(count):
        out[_place(rows[k], out)] += data[k] * x[_place(columns[k], x)]


@in_place_of("scipy.sparse", "dia_matvec")
def by_diagonals(
    rows: int, columns: int, count: int, length: int, offsets: ndarray, data: ndarray, x: ndarray,
    out: ndarray,
) -> None:  # fmt: skip
    data, x = data.astype(out.dtype, copy=False), x.astype(out.dtype, copy=False)
    for k in range(count):
        offset = int(offsets[k])
        first = max(offset, 0)
        last = max(first, min(rows + offset, columns, length))
        factors = data[k, first:last] if x.ndim == 1 else data[k, first:last, None]
        out[first - offset : last - offset] += factors * x[first:last]


# The same loops serve several vectors, whose items are then rows.


@in_place_of("scipy.sparse", "csr_matvecs")
def many_by_rows(rows: int, columns: int, width: int, *arrays: ndarray) -> None:
    starts, indices, data, x, out = arrays
    x, out = x.reshape(columns, width), out.reshape(rows, width)
    data, x = data.astype(out.dtype, copy=False), x.astype(out.dtype, copy=False)
    for row in range(rows):
        for k in _entries(starts, row, data, indices):
            out[row] += data[k] * x[_place(indices[k], x)]


@in_place_of("scipy.sparse", "csc_matvecs")
def many_by_columns(rows: int, columns: int, width: int, *arrays: ndarray) -> None:
    starts, indices, data, x, out = arrays
    x, out = x.reshape(columns, width), out.reshape(rows, width)
    by_columns(rows, columns, starts, indices, data, x, out)


@in_place_of("scipy.sparse", "coo_matmat_dense")
def many_by_entries(count: int, width: int, *arrays: ndarray) -> None:
    rows, columns, data, x, out = arrays
    if width:
        by_entries(count, rows, columns, data, x.reshape(-1, width), out)


@in_place_of("scipy.sparse", "dia_matvecs")
def many_by_diagonals(
    rows: int, columns: int, count: int, length: int, offsets: ndarray, data: ndarray, _: int,
    x: ndarray, out: ndarray,
) -> None:  # fmt: skip
    by_diagonals(rows, columns, count, length, offsets, data, x, out)


# LAPACK's wrappers do not know their module.
@in_place_of("builtins", "function dlartg")
def rotation(f: float, g: float) -> tuple[float, float, float]:
    """The cosine, the sine and the length. `gmres` needs one for each product."""
    a, b = np.float64(f), np.float64(g)
    if b == 0:
        return 1.0, 0.0, float(a)
    if a == 0:
        return 0.0, float(np.copysign(1, b)), float(abs(b))
    low, high = min(abs(a), abs(b)), max(abs(a), abs(b))
    scale = np.float64(1) if (low > 2.0**-511) & (high < 2.0**510.5) else high
    a, b = a / scale, b / scale
    length = np.copysign(np.sqrt(a * a + b * b), a)
    return float(a / length), float(b / length), float(length * scale)
