"""How the host makes the arrays that a program holds as plain ones, and takes them apart."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.runtime.steps import on_host


class _Bare(np.ndarray):
    """It has the layout of any other subclass, and no code."""


def instance(array: Any, kind: type, attributes: dict[str, Any], older: Sequence[Any]) -> Any:
    """One of the older instances, or a new one, for which none of the class's code is run."""
    for known in older:
        if object.__getattribute__(known, "__dict__") is attributes:
            return known
    made = on_host(array).view(_Bare)
    made.__dict__ = attributes
    made.__class__ = kind  # type: ignore[assignment]
    return made


def ticks_of(moment: Any) -> int:
    return int(moment.view(np.int64))


def dates(ticks: Any, dtype: np.dtype) -> Any:
    """An array or a scalar, as `ticks` is."""
    return (ticks if isinstance(ticks, np.generic) else on_host(ticks)).view(dtype)


def packed(storage: np.dtype, columns: Sequence[Any]) -> np.ndarray:
    """New records, with a field of `storage` for each column."""
    first = on_host(columns[0])
    made = np.zeros(first.shape[: first.ndim - storage[0].ndim], storage)
    for name, column in zip(storage.names or (), columns):
        made[name] = column
    return made


class _Around:
    """Describes the records that a column is a field of, and keeps their memory alive."""

    def __init__(self, column: np.ndarray, storage: np.dtype, ndim: int, offset: int) -> None:
        address, is_read_only = column.__array_interface__["data"]
        self.column = column
        self.__array_interface__ = {
            "data": (address - offset, is_read_only),
            "shape": column.shape[:ndim],
            "strides": column.strides[:ndim],
            "typestr": f"|V{storage.itemsize}",
            "version": 3,
        }


def records(
    columns: Sequence[Any], storage: np.dtype, dtype: np.dtype, kind: type, is_view: bool
) -> Any:
    """is_view: the columns may be views of the fields of one array, and then so is the result."""
    first, fields = on_host(columns[0]), list((storage.fields or {}).values())
    ndim, owner = first.ndim - storage[0].ndim, first.base
    is_shared = is_view and owner is not None and all(x.base is owner for x in columns)
    if is_shared and first.size and _are_fields(columns, storage, ndim):
        made = np.asarray(_Around(first, storage, ndim, fields[0][1]))
    else:
        made = packed(storage, columns)
        made.flags.writeable = first.flags.writeable
    return seen_as(made, dtype, kind)


def _are_fields(columns: Sequence[np.ndarray], storage: np.dtype, ndim: int) -> bool:
    """Whether these views of one owner's memory lie as the fields of records do."""
    if isinstance(owner := columns[0].base, np.ndarray) and owner.dtype.names is not None:
        return True
    offsets = [field[1] for field in (storage.fields or {}).values()]
    starts = {(x.ctypes.data - at, x.strides[:ndim]) for x, at in zip(columns, offsets)}
    return len(starts) == 1 and (len(columns) > 1 or storage[0].itemsize == storage.itemsize)


def seen_as(array: Any, dtype: np.dtype, kind: type) -> Any:
    if issubclass(kind, np.void):
        return array.view((kind, dtype))[()]
    return array.view(dtype, kind)


@dataclasses.dataclass(frozen=True)
class OnTicks:
    """A function of NumPy's that takes and gives ticks. dtypes: by position or keyword."""

    function: Callable[..., object]
    dtypes: dict[int | str, np.dtype]

    def __call__(self, *args: object, **kwargs: object) -> object:
        def given(key: int | str, value: object) -> object:
            return dates(value, self.dtypes[key]) if key in self.dtypes else value

        named = {key: given(key, value) for key, value in kwargs.items()}
        result = self.function(*itertools.starmap(given, enumerate(args)), **named)
        return jax.tree.map(_as_ticks, result)


def _as_ticks(value: Any) -> object:
    is_dated = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "mM"
    return value.astype(np.int64) if is_dated else value
