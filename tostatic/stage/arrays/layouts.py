"""The order in memory that NumPy gives a new array, where that need not be C's.

NumPy itself says, by making the call on stand-ins. An order that differs by path is a `Choice`,
whose flags are dead code unless the array reaches the caller.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tostatic.base import dtypes, listener
from tostatic.numpy import nests, probe
from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded
from tostatic.stage.arrays import ndarrays, views
from tostatic.stage.core import aliases, choices
from tostatic.stage.core.callees import Args
from tostatic.stage.core.protocol import of
from tostatic.stage.core.records import Choice
from tostatic.stage.numbers import mixed
from tostatic.stage.numbers.scalars import Ragged, Scalar, is_jax, is_number

if TYPE_CHECKING:
    from tostatic.stage.arrays.ndarrays import Buffer

_MOST_CASES = 256
_MOST_ITEMS = 2**22
_INERT = (str, type, np.dtype, slice, range)
Steps = tuple[int, ...]


def order_of(strides: Steps, shape: Sequence[int]) -> bytes:
    """The axes, outermost first. As bytes, so that a join keeps two orders apart."""
    moved = (axis for axis in ndarrays.outermost_first(strides) if shape[axis] != 1)
    return bytes(axis if size == 1 else next(moved) for axis, size in enumerate(shape))


def orders(buffer: Buffer, moment: int | None = None) -> list[tuple[Any, bytes]]:
    """Each order that it may have, with a flag."""
    if buffer.strides is not None:
        return [(True, order_of(buffer.strides, buffer.shape))]
    if isinstance(buffer.order, Choice):
        return choices.possible(buffer.order, moment)
    return [(True, buffer.order or bytes(range(len(buffer.shape))))]


def as_value(options: Sequence[tuple[Any, bytes]]) -> Any:
    return Choice(tuple(options)) if len({order for _, order in options}) > 1 else options[0][1]


def cases(array: ndarrays.NDArray, moment: int | None = None) -> list[tuple[Any, Steps]]:
    """The strides that it has in each order of its buffer, or else strides in the same order."""
    buffer, otherwise = array.buffer, ndarrays.c_strides(array.capacity)
    return [
        (
            flag,
            views.strides_of(array, buffer.strides or ndarrays.packed(buffer.shape, x))
            or otherwise,
        )
        for flag, x in orders(buffer, moment)
    ]


def only_order(array: ndarrays.NDArray) -> bytes | None:
    """Its order, unless that is C's or differs by path."""
    first, *others = {order_of(strides, array.capacity) for _, strides in cases(array)}
    return None if others or list(first) == sorted(first) else first


def copy_of(array: ndarrays.NDArray) -> ndarrays.NDArray:
    """`np.copy(array)`."""
    made = ndarrays.new_array(ndarrays.read(array), views.is_c_ordered(array))
    settle(made, np.copy, (array,), {})
    return made


def settle(made: ndarrays.NDArray, function: Any, args: Args, kwargs: Any, at: int = 0) -> None:
    """Give a new array the order of the call's result, or of the one `at` this position."""
    buffer = made.buffer
    is_constant = isinstance(buffer.value, np.ndarray) and buffer.strides is not None
    if made.is_view or made.ndim < 2 or is_constant:
        return
    nest = _spelled_out(args), {name: _spelled_out(x) for name, x in kwargs.items()}
    given = {id(x): x for x in nests.leaves(nest) if isinstance(x, ndarrays.NDArray)}
    if buffer.strides is not None and all(map(views.is_c_ordered, given.values())):
        return
    found: dict[bytes, list[list[Any]]] = {}
    is_sure = id(buffer) not in aliases.links.untracked
    for case in _combinations(list(map(cases, given.values()))):
        strides = {key: steps for key, (_, steps) in zip(given, case)}
        if (model := _model(made, function, nest, at, strides)) is None:
            return
        order = order_of(model.strides, buffer.shape)
        flags = {id(flag): flag for flag, _ in case if flag is not True}
        found.setdefault(order, []).append(list(flags.values()))
        is_sure &= model.transpose(list(order)).flags.c_contiguous
    if len(found) > 1:
        options = tuple((_any_of(flags), order) for order, flags in found.items())
        buffer.strides, buffer.order = None, Choice(options)
    elif is_sure and all(views.strides_of(x) is not None for x in given.values()):
        buffer.strides = ndarrays.packed(buffer.shape, order)
    elif buffer.strides is None or order != order_of(buffer.strides, buffer.shape):
        buffer.strides, buffer.order = None, order


def _combinations(columns: list[list[tuple[Any, Steps]]]) -> Iterator[list[tuple[Any, Steps]]]:
    """One case for each array. Arrays whose cases have the same flags go together."""
    keys = [tuple(id(flag) for flag, _ in column) for column in columns]
    distinct = list(dict.fromkeys(keys))
    for picks in itertools.islice(
        itertools.product(*(range(len(x)) for x in distinct)), _MOST_CASES
    ):
        yield [column[picks[distinct.index(key)]] for key, column in zip(keys, columns)]


def _any_of(cases: list[list[Any]]) -> Any:
    return functools.reduce(operator.or_, (functools.reduce(operator.and_, x) for x in cases))


def _spelled_out(value: object) -> Any:
    """With real lists and tuples."""
    value = choices.narrow(value)
    if isinstance(value, Operand):
        return value.data
    if isinstance(value, tuple):
        return tuple(map(_spelled_out, value))
    items = of(value).sample_items()
    return mixed.wide_of(value) if items is None else list(map(_spelled_out, items))


def _model(
    made: ndarrays.NDArray, function: Any, nest: Any, at: int, strides: dict[int, Steps]
) -> Any:
    """NumPy's result for stand-ins with such strides, if any give one that shows the order."""
    for scale, number in itertools.product(_scales(function, nest), (2, 1, 0)):
        with contextlib.suppress(Exception), listener.quiet():
            stand_in = functools.partial(_stand_in, scale, number, strides)
            args, kwargs = nests.map_leaves(stand_in, nest)
            model = list(nests.leaves(function(*args, **kwargs)))[at]
            sizes = zip(model.shape, dtypes.sample_shape(made.capacity), strict=True)
            if all(size >= min(real, 2) for size, real in sizes):
                return model
    return None


def _scales(function: Any, nest: Any) -> Iterator[dict[int | None, int]]:
    """Each maps real sizes, and None for a run-time one, to those of the stand-ins."""
    shapes = [_sizes(x) for x in nests.leaves(nest) if _is_array(x)]
    if function is operator.getitem or (isinstance(function, np.ufunc) and not function.signature):
        yield {None: 2, **{size: min(size, 2) for shape in shapes for size in shape if size}}
        return
    small = probe.shrunk(shapes)
    for scale in [small, {}] if small else [{}]:
        fixed = {scale.get(size, size) for shape in shapes for size in shape if size}
        is_open = any(None in shape for shape in shapes)
        for size in dict.fromkeys([4, *sorted(fixed)] if is_open else [4]):
            trial = scale | {None: size}
            if all(
                math.prod(trial.get(n, n) or 0 for n in shape) <= _MOST_ITEMS for shape in shapes
            ):
                yield trial


def _is_array(value: Any) -> bool:
    return isinstance(value, (ndarrays.NDArray, np.ndarray, Padded)) or is_jax(value)


def _sizes(array: Any) -> tuple[int | None, ...]:
    shape = array.sizes if isinstance(array, (Ragged, Padded)) else array.shape
    return tuple(size if isinstance(size, int) else None for size in shape)


def _stand_in(scale: dict[Any, int], number: int, strides: dict[int, Steps], value: Any) -> Any:
    """number: what a run-time number is, and the greatest int in an array."""
    if isinstance(value, Scalar):
        return value.kind(number)
    if not _is_array(value):
        if not (value is None or value is ... or is_number(value) or isinstance(value, _INERT)):
            raise TypeError  # NumPy might call code of the user's.
        return value
    shape = [scale.get(size, size) or 0 for size in _sizes(value)]
    dtype = (value.data if isinstance(value, (Ragged, Padded)) else value).dtype
    steps = value.strides if isinstance(value, np.ndarray) else strides.get(id(value))
    steps = steps or ndarrays.c_strides(shape)
    # Some functions keep Fortran's order only if the array is contiguous.
    gap = 2 if isinstance(value, ndarrays.NDArray) and _has_gaps(value, steps) else 1
    count = math.prod(shape) * gap
    if dtype.kind in "fc":
        items: Any = np.random.default_rng(0).uniform(0.1, 0.9, count)
    else:
        items = np.ones(count) if dtype.kind == "b" else np.arange(count, 0, -1) % (number + 1)
    packed = ndarrays.packed(shape, ndarrays.outermost_first(steps))
    jumps = [jump * gap * dtype.itemsize * bool(real) for jump, real in zip(packed, steps)]
    array = as_strided(items.astype(dtype), shape, jumps)
    if not number and dtype.kind in "fc" and array.ndim > 1:  # Positive definite, at the last try.
        array += shape[-1] * np.eye(*shape[-2:], dtype=dtype)
    return array


def _has_gaps(array: ndarrays.NDArray, strides: Steps) -> bool:
    shape = dtypes.sample_shape(array.capacity)
    packed = ndarrays.packed(shape, ndarrays.outermost_first(strides))
    inner = ndarrays.outermost_first(strides)[1:]
    if array.is_view and any(isinstance(array.shape[axis], Scalar) for axis in inner):
        return True  # Unless the size happens to be the greatest.
    return any(a != b and size > 1 for a, b, size in zip(strides, packed, shape))
