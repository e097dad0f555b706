"""NumPy's functions that call Python or take a run-time shape, converted like the user's code."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from tostatic.stage.arrays import views
from tostatic.stage.core import callees, exceptions
from tostatic.stage.core.callees import Effects, serves
from tostatic.stage.core.protocol import adapts
from tostatic.stage.loops import iteration

callees.prelude(__name__)

Shape = tuple[int, ...]
Strings = Sequence[str]
Function = Callable[..., Any]


@serves(np.ndindex)
def ndindex(*shape: Any) -> Iterator[Any]:
    sizes = shape[0] if shape and type(shape[0]) is tuple else shape
    return itertools.product(*[range(n) for n in sizes])


@serves(np.ndenumerate)
def ndenumerate(arr: ArrayLike) -> Iterator[tuple[Shape, object]]:
    array = np.asarray(arr)
    return ((index, array[index]) for index in ndindex(array.shape))


@serves(np.ma.isMaskedArray)
def is_masked_array(x: object) -> bool:
    return isinstance(x, np.ma.MaskedArray)


@serves(np.fromfunction)
def fromfunction(
    function: Function, shape: Shape, *, dtype: type = float, like: None = None, **kwargs: object
) -> object:
    return function(*np.indices(shape, dtype), **kwargs)


@serves(np.fromiter)
def fromiter(
    iter: Iterable[object], dtype: DTypeLike, count: int = -1, *, like: None = None
) -> ndarray:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype)


def _plain(value: ArrayLike, name: str) -> ndarray:
    if type(array := np.asanyarray(value)) is not ndarray:
        exceptions.refuse(f"`np.{name}` of a subclass of `ndarray`", "Pass `np.asarray` of it.")
    return array


@serves(np.apply_along_axis, effects=Effects.PURE)
def apply_along_axis(
    func1d: Function, axis: int, arr: ArrayLike, *args: object, **kwargs: object
) -> ndarray:
    lines = np.moveaxis(_plain(arr, "apply_along_axis"), axis, -1)
    if 0 in lines.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = func1d(lines[(0,) * (lines.ndim - 1)], *args, **kwargs)
    first = _plain(first, "apply_along_axis")
    results = np.full(lines.shape[:-1] + first.shape, first, first.dtype)
    for index in ndindex(lines.shape[:-1]):
        if any(index):
            results[(*index, ...)] = np.asarray(func1d(lines[index], *args, **kwargs))
    extra, axis = first.ndim, axis % lines.ndim
    return np.moveaxis(results, tuple(range(-extra, 0)), tuple(range(axis, axis + extra)))


@serves(np.nditer)
class Elements:
    """For one array, in C order."""

    def __init__(
        self,
        op: object,
        flags: Strings | None = None,
        op_flags: Strings | None = None,
        op_dtypes: object = None,
        order: str = "K",
        casting: str = "safe",
        op_axes: object = None,
        itershape: object = None,
        buffersize: int = 0,
    ) -> None:
        modes = [x if isinstance(x, str) else x[0] for x in op_flags or ()]
        is_plain = {*(flags or ()), *modes} <= {"multi_index", "c_index", "readonly", "readwrite"}
        is_plain = is_plain and op_dtypes is None and op_axes is None and itershape is None
        if type(op) is not np.ndarray or not is_plain or not views.iterates_in_c(op, order):
            exceptions.refuse("this form of `np.nditer`", "Loop over `np.ndindex(x.shape)`.")
        if not op.size:
            raise ValueError("Iteration of zero-sized operands is not enabled")
        self.array: Any = op if "readwrite" in modes else np.broadcast_to(op, op.shape)
        self.index, self.has_started = 0, False

    def __enter__(self) -> Elements:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Elements:
        return self

    def __next__(self) -> ndarray:
        self.index, self.has_started = self.index + self.has_started, True
        if self.finished:
            raise StopIteration
        return self.value

    def __getitem__(self, position: int) -> ndarray:
        return (self.value,)[position]

    def __setitem__(self, position: int, value: ArrayLike) -> None:
        self[position][...] = value

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        exceptions.refuse(f"`{name}` of `np.nditer`", "Loop over `np.ndindex(x.shape)`.")

    def iternext(self) -> bool:
        self.index += 1
        return not self.finished

    @property
    def finished(self) -> bool:
        return self.index >= self.array.size

    @property
    def multi_index(self) -> Shape:
        if self.finished:
            raise ValueError("Iterator is past the end")
        return _unravelled(self.index, self.array.shape)

    @property
    def value(self) -> ndarray:
        return self.array[(*self.multi_index, ...)]


adapts(Elements)(iteration.ConvertedIterator)


def _unravelled(index: Any, shape: Shape) -> tuple[Any, ...]:
    return tuple(index // math.prod(shape[k + 1 :]) % shape[k] for k in range(len(shape)))


def unravel_index(indices: ArrayLike, shape: Shape) -> tuple[ndarray, ...]:
    if np.asarray(indices).dtype.kind not in "iub":
        raise TypeError("only int indices permitted")
    indices = np.asarray(indices).astype(np.int64)
    if ((indices < 0) | (indices >= math.prod(shape))).any():
        raise ValueError("index is out of bounds for an array of this size")
    return _unravelled(indices, shape)


def _dtype_of_first(result: object) -> np.dtype:
    if isinstance(result, tuple):
        exceptions.refuse("`np.vectorize` with several results", "Write it as a loop.")
    return np.asarray(result).dtype


@serves(np.vectorize)
def vectorize(
    pyfunc: Function | None = None,
    otypes: Strings | None = None,
    doc: str | None = None,
    excluded: Iterable[int | str] | None = None,
    cache: bool = False,
    signature: object = None,
) -> Function:
    if pyfunc is None:
        return lambda pyfunc: vectorize(pyfunc, otypes, doc, excluded, cache, signature)
    whole = tuple(excluded or ())

    def each(*given: Any, **named: Any) -> Any:
        if signature is not None or (cache and not otypes):
            exceptions.refuse("`np.vectorize` with a `signature` or a `cache`", "Write a loop.")
        arguments: dict[Any, Any] = dict([*enumerate(given), *named.items()])
        keys = [key for key in arguments if key not in whole]
        if not keys:
            return pyfunc(*given, **named)

        def function(*items: object) -> object:
            values = {**arguments, **dict(zip(keys, items))}
            return pyfunc(*[values[i] for i in range(len(given))], **{k: values[k] for k in named})

        args = [arguments[key] for key in keys]
        zero = np.zeros(np.broadcast_shapes(*[np.shape(arg) for arg in args]))
        columns = [np.broadcast_to(_plain(arg, "vectorize"), zero.shape).flatten() for arg in args]
        first = otypes[0] if otypes else _dtype_of_first(function(*[x[0] for x in columns]))
        results = [function(*[x[i].item() for x in columns]) for i in range(zero.size)]
        values = np.array(results).astype(first).reshape(zero.shape)
        if zero.ndim < 2:
            return values
        made = np.empty_like(functools.reduce(np.logical_or, args, False), values.dtype)
        made[...] = values  # Now in the order that a ufunc gives.
        return made

    return each


def insert(arr: ArrayLike, obj: int, values: ArrayLike, axis: int | None = None) -> ndarray:
    if np.ndim(obj) or isinstance(obj, (slice, bool, np.bool_)):
        exceptions.refuse("`np.insert` at several places", "Insert at one.")
    array = np.moveaxis(np.ravel(arr) if axis is None else np.asarray(arr), axis or 0, 0)
    if not -len(array) <= obj <= len(array):
        raise IndexError(f"index {obj} is out of bounds for axis {axis or 0}")
    given = np.array(values, array.dtype, ndmin=array.ndim)
    rows = np.full((len(given), *array.shape[1:]), given)
    return np.moveaxis(np.concatenate([array[:obj], rows, array[obj:]]), 0, axis or 0).copy()


def concatenate(parts: list[ndarray], axis: int | None = 0) -> ndarray:
    """For a list whose length, and whose items' lengths, are known only at run time."""
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if axis is None:
        return concatenate([part.ravel() for part in parts])
    if axis:
        turned = concatenate([np.moveaxis(part, axis, 0) for part in parts])
        return np.moveaxis(turned, 0, axis).copy()
    joined = np.empty((sum(len(part) for part in parts), *parts[0].shape[1:]), parts[0].dtype)
    start = 0
    for part in parts:
        if part.shape[1:] != joined.shape[1:]:
            raise ValueError("all the input array dimensions but the first must match exactly")
        joined[start : start + len(part)] = part
        start += len(part)
    return joined


def side_by_side(parts: list[ndarray]) -> ndarray:
    return concatenate(parts, 1)


def stack(parts: list[ndarray], axis: int = 0) -> ndarray:
    """For such a list as `concatenate` takes."""
    if not parts:
        raise ValueError("need at least one array to stack")
    joined = np.empty((len(parts), *parts[0].shape), parts[0].dtype)
    for position, part in enumerate(parts):
        if part.shape != joined.shape[1:]:
            raise ValueError("all input arrays must have the same shape")
        joined[position] = part
    return np.moveaxis(joined, 0, axis).copy() if axis else joined


def array_of(parts: list[ndarray], dtype: DTypeLike | None = None) -> ndarray:
    return np.asarray(stack(parts), dtype)


def array_of_rows(rows: list[list[Any]], /, dtype: DTypeLike | None = None) -> ndarray:
    if not rows:
        return np.array([], dtype)
    for row in rows:
        if len(row) != len(rows[0]):
            raise ValueError("setting an array element with a sequence of an inhomogeneous shape")
    flat = np.array([item for row in rows for item in row], dtype)
    return flat.reshape(len(rows), len(rows[0]), *flat.shape[1:]).copy()


def _sources_of_padding(mode: str, size: int, before: int, after: int) -> ndarray:
    positions = np.arange(before + size + after) - before
    if mode == "edge":
        return np.clip(positions, 0, size - 1)
    period = max(size if mode == "wrap" else 2 * size - 2 * (mode == "reflect"), 1)
    positions %= period
    return np.where(positions < size, positions, period - positions - (mode == "symmetric"))


def pad(
    array: ArrayLike, pad_width: ArrayLike, mode: str = "constant", *, constant_values: float = 0
) -> ndarray:
    array, widths = np.asarray(array), np.broadcast_to(pad_width, (np.ndim(array), 2))
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or np.ndim(constant_values):
        exceptions.refuse("`np.pad` with computed or several values", "Pad with one.")
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    axes = list(zip(array.shape, widths[:, 0], widths[:, 1]))
    if mode != "constant":
        if any(size == 0 and before + after > 0 for size, before, after in axes):
            raise ValueError("can't extend an empty axis with this mode")
        return array[np.ix_(*[_sources_of_padding(mode, *axis) for axis in axes])]
    padded = np.empty([before + size + after for size, before, after in axes], array.dtype)
    padded[...] = constant_values
    padded[tuple(slice(before, before + size) for size, before, _ in axes)] = array
    return padded


def flip(m: ArrayLike, axis: tuple[int, ...] | int | None = None) -> ndarray:
    """For axes that are known only at run time."""
    if axis is None or not isinstance(m, ndarray):
        exceptions.refuse("`np.flip` of this", "Pass an array and its axes.")
    counts = np.zeros(m.ndim, int)
    for one in axis if isinstance(axis, (tuple, list)) else (axis,):
        if not -m.ndim <= one < m.ndim:
            np.flip(m, m.ndim)  # It raises `AxisError`.
        counts[one] += 1
    if (counts > 1).any():
        raise ValueError("repeated axis")
    for k in tuple(range(m.ndim)):
        m = np.flip(m, k) if counts[k] else m[...]
    return m


def _require_rank(array: ArrayLike, kth: ArrayLike, axis: int | None) -> None:
    size = np.size(array, axis)
    if np.asarray(kth).dtype.kind not in "iu":
        exceptions.refuse("a partition whose `kth` is no integer", "Convert it with `int`.")
    if np.size(array) and np.any((np.asarray(kth) < -size) | (np.asarray(kth) >= size)):
        raise ValueError("kth out of bounds")


def partition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1) -> ndarray:
    _require_rank(a, kth, axis)
    return np.sort(a, axis)


def argpartition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1) -> ndarray:
    _require_rank(a, kth, axis)
    return np.argsort(a, axis, stable=True)


def fill_diagonal(a: ndarray, val: ArrayLike) -> None:
    if a.ndim != 2 or np.ndim(val):
        exceptions.refuse("`np.fill_diagonal` of this shape", "Store into `a[i, i]`.")
    at = np.arange(min(a.shape))
    a[at, at] = val


def place(arr: ndarray, mask: ArrayLike, vals: ArrayLike) -> None:
    where, values = np.asarray(mask, bool), np.asarray(vals).ravel()
    if not np.can_cast(values.dtype, arr.dtype):
        exceptions.refuse("`np.place` with values of another dtype", "Cast them first.")
    if where.size != arr.size:
        raise ValueError("place: mask and data must be the same size")
    if where.ndim != arr.ndim or arr.ndim > 1:
        where = where.reshape(arr.shape)
    count = np.count_nonzero(where)
    if count == len(values):
        arr[where] = values
    elif len(values):
        arr[where] = values[np.arange(count) % len(values)]
    else:
        raise ValueError("Cannot insert from an empty array!")


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> ndarray:
    rows, columns = N, N if M is None else M
    if any(np.asarray(x).dtype.kind != "i" for x in (rows, columns, k)):
        exceptions.refuse("a triangle whose size is no signed integer", "Convert it with `int`.")
    return (np.arange(rows)[:, None] + k >= np.arange(columns)).astype(dtype)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ...]:
    return np.nonzero(tri(n, m, k, bool))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ...]:
    return np.nonzero(~tri(n, m, k - 1, bool))


# For a call that the tables refuse.
SOURCES: dict[object, Function] = {
    np.flip: flip,
    np.insert: insert,
    np.pad: pad,
    np.partition: partition,
    **dict.fromkeys([np.argpartition, np.ndarray.argpartition], argpartition),
    np.fill_diagonal: fill_diagonal,
    np.place: place,
    np.tri: tri,
    np.tril_indices: tril_indices,
    np.triu_indices: triu_indices,
    np.unravel_index: unravel_index,
}
