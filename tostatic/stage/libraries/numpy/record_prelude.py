"""What NumPy does with records field by field, converted like the user's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.stage.core import bridges, callees, exceptions

callees.prelude(__name__)


def of_rows(rows: Any, dtype: Any) -> np.ndarray:
    """`np.array(rows, dtype)`."""
    if not isinstance(rows, list):
        made = np.zeros(() if isinstance(rows, tuple) else np.shape(rows), dtype)
        made[...] = rows
        return made
    if rows and isinstance(rows[0], list):
        return np.stack([of_rows(row, dtype) for row in rows])
    made = np.zeros(len(rows), dtype)
    for position, row in enumerate(rows):
        made[position] = row
    return made


def parsed(*description: Any) -> np.dtype:
    return np.rec.format_parser(*description).dtype


callees.rule_for(parsed)(
    lambda _, args, kwargs: exceptions.natively(parsed, *bridges.constant(args))
)


def of_arrays(
    arrayList: Sequence[Any],
    dtype: Any = None,
    shape: Any = None,
    formats: Any = None,
    names: Any = None,
    titles: Any = None,
    aligned: bool = False,
    byteorder: Any = None,
) -> np.recarray:
    """`np.rec.fromarrays`."""
    arrays = [np.asarray(x) for x in arrayList]
    if dtype is None:
        formats = [x.dtype for x in arrays] if formats is None else formats
        dtype = parsed(formats, names, titles, aligned, byteorder)
    if shape is not None:
        exceptions.refuse("`np.rec.fromarrays` with a `shape`", "Leave it out.")
    made = np.zeros(arrays[0].shape[: arrays[0].ndim - np.dtype(dtype)[0].ndim], dtype)
    if len(arrays) != len(made.dtype):
        raise ValueError("mismatch between the number of fields and the number of arrays")
    for name, array in zip(made.dtype.names or (), arrays):
        if array.shape != made[name].shape:
            raise ValueError("array-shape mismatch")
        made[name] = array
    return made.view(np.recarray)


def equal(a: Any, b: Any) -> Any:
    if not isinstance(b, (np.ndarray, np.void)) or b.dtype.names != a.dtype.names:
        raise TypeError("Cannot compare structured arrays unless they have the same fields.")
    same = np.True_
    for name in a.dtype.names:
        same = same & np.all(a[name] == b[name], tuple(range(-a.dtype[name].ndim, 0)))
    return same


def unequal(a: Any, b: Any) -> Any:
    return ~equal(a, b)


def as_python(a: Any) -> object:
    """`a.tolist()`."""
    if a.ndim:
        return [as_python(row) for row in a]
    fields = [a[()][name] if isinstance(a, np.ndarray) else a[name] for name in a.dtype.names]
    return tuple(x if x.ndim else x.item() for x in fields)


def sort(a: Any, axis: int = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    return a[np.argsort(a, axis, kind, order, **options)]


def sort_in_place(a: Any, /, *args: Any, **kwargs: Any) -> None:
    a[...] = sort(a, *args, **kwargs)


def fill(a: Any, /, value: object) -> None:
    a[...] = value
