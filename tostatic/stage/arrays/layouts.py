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
import types
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tostatic.base import dtypes, listener
from tostatic.numpy import nests, probe
from tostatic.sizes import padded
from tostatic.stage.arrays import addresses, array_kind, memory, ndarrays, views
from tostatic.stage.arrays.memory import Strides
from tostatic.stage.core import aliases, choices
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.protocol import of
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed
from tostatic.stage.numbers.scalars import Scalar, is_number

if TYPE_CHECKING:
    from tostatic.stage.arrays.ndarrays import Buffer, NDArray
    from tostatic.stage.arrays.views import Function

_MOST_CASES = 256
_MOST_ITEMS = 2**22
_DEFINITE = -1  # The last try: every number is 0, and every matrix positive definite.
_INERT = (str, type, np.dtype, slice, range, types.NoneType, types.EllipsisType)
Case = tuple[Flag, Strides]
Spaced = tuple[Strides, bool]  # An array's strides, and whether they leave gaps.
Spacing = dict[int, Spaced]  # By an array's id.
T = TypeVar("T")
Scale = dict[int | None, int]  # From real sizes, or None for a run-time one, to a stand-in's.


def orders(buffer: Buffer, moment: int | None = None) -> list[tuple[Flag, bytes]]:
    """Each order that it may have, with a flag."""
    if buffer.strides is not None:
        return [(True, memory.order_of(buffer.strides, buffer.shape))]
    order = bytes(range(len(buffer.shape))) if buffer.order is None else buffer.order
    return choices.open_options(order, moment)


def cases(array: NDArray, moment: int | None = None) -> list[Case]:
    """The strides that it has in each order of its buffer, or else strides in the same order."""
    buffer, found = array.buffer, []
    for flag, order in orders(buffer, moment):
        strides = views.strides_of(array, buffer.strides or memory.packed(buffer.shape, order))
        found.append((flag, strides or memory.c_strides(array.capacity)))
    return found


def order_at(array: NDArray, moment: int | None = None) -> object:
    """Its order, or a `Choice` of them."""
    options = [(flag, memory.order_of(x, array.capacity)) for flag, x in cases(array, moment)]
    return Choice(tuple(options)) if len({order for _, order in options}) > 1 else options[0][1]


def possible_orders(array: NDArray) -> tuple[bytes, ...]:
    return tuple(sorted({memory.order_of(x, array.capacity) for _, x in cases(array)}))


def only_order(array: NDArray) -> bytes | None:
    """Its order, unless that is C's or differs by path."""
    first, *others = possible_orders(array)
    return None if others or list(first) == sorted(first) else first


def by_order(array: NDArray) -> dict[bytes, Flag]:
    """Each order that it may have, sorted, with a flag."""
    found: dict[bytes, list[list[Flag]]] = {}
    for flag, strides in cases(array):
        found.setdefault(memory.order_of(strides, array.capacity), []).append([flag])
    return {order: _any_of(found[order]) if len(found) > 1 else True for order in sorted(found)}


def one_of(flags: Sequence[Any], among: Sequence[bytes]) -> object:
    """A buffer's `order`, from a flag for each that it may have."""
    return Choice(tuple(zip(flags, among))) if among[1:] else among[0]


def copy_of(array: NDArray) -> NDArray:
    """`np.copy(array)`."""
    made = ndarrays.new_array(array.contents(), views.is_c_ordered(array))
    give_order(made, np.copy, (array,), {})
    return made


def give_order(
    made: NDArray, function: Function, args: Args, kwargs: Keywords, at: int = 0
) -> None:
    """Give a new array the order of the call's result, or of the one `at` this position."""
    buffer = made.buffer
    if made.is_view or made.ndim < 2 or (buffer.is_constant and buffer.strides is not None):
        return
    nest = _spelled_out(args), {name: _spelled_out(x) for name, x in kwargs.items()}
    given = [*{id(x): x for x in nests.leaves(nest) if isinstance(x, ndarrays.NDArray)}.values()]
    if buffer.strides is not None and all(map(views.is_c_ordered, given)):
        return
    found: dict[bytes, list[list[Flag]]] = {}
    is_sure = id(buffer) not in aliases.links.untracked
    for case in _combinations(list(map(_spacings, given))):
        strides = {id(x): spacing for x, (_, spacing) in zip(given, case)}
        if (model := _model(made, function, nest, at, strides)) is None:
            return
        order = memory.order_of(model.strides, buffer.shape)
        flags = {id(flag): flag for flag, _ in case if flag is not True}
        found.setdefault(order, []).append(list(flags.values()))
        is_sure &= model.transpose(list(order)).flags.c_contiguous
    if len(found) > 1:
        options = tuple((_any_of(flags), order) for order, flags in found.items())
        buffer.strides, buffer.order = None, Choice(options)
    elif is_sure and all(views.strides_of(x) is not None for x in given):
        buffer.strides = memory.packed(buffer.shape, order)
    elif buffer.strides is None or order != memory.order_of(buffer.strides, buffer.shape):
        buffer.strides, buffer.order = None, order


def _spacings(array: NDArray) -> list[tuple[Flag, Spaced]]:
    """A slice of run-time size has gaps, unless it happens to be whole. That shows in F order."""
    found: list[tuple[Flag, Spaced]] = []
    for flag, strides in cases(array):
        has_gaps, axes = _has_gaps(array, strides), memory.outermost_first(strides)
        may_matter = has_gaps and not array.is_fixed and list(axes) == sorted(axes, reverse=True)
        extent = _extent(array, strides) if may_matter else None
        is_whole = extent.is_contiguous(range(array.ndim)) if extent else not has_gaps
        if isinstance(is_whole, bool):
            found.append((flag, (strides, not is_whole)))
        else:
            found += [(flag & ~is_whole, (strides, True)), (flag & is_whole, (strides, False))]
    return found


def _extent(array: NDArray, strides: Strides) -> addresses.Extent | None:
    """strides: for the capacity of its buffer, so they are the true ones if that is fixed."""
    is_fixed = indices.are_fixed(array.buffer.sizes)
    return addresses.Extent(0, array.shape, strides, 1) if is_fixed else addresses.extent(array)


def _combinations(columns: list[list[tuple[Flag, T]]]) -> Iterator[list[tuple[Flag, T]]]:
    """One case for each array. Arrays whose cases have the same flags go together."""
    keys = [tuple(id(flag) for flag, _ in column) for column in columns]
    distinct = list(dict.fromkeys(keys))
    every = itertools.product(*(range(len(x)) for x in distinct))
    for picks in itertools.islice(every, _MOST_CASES):
        yield [column[picks[distinct.index(key)]] for key, column in zip(keys, columns)]


def _any_of(cases: list[list[Flag]]) -> Flag:
    return functools.reduce(operator.or_, (functools.reduce(operator.and_, x) for x in cases))


def _spelled_out(value: object) -> object:
    """With real lists and tuples."""
    value = choices.narrow(value)
    if isinstance(value, tuple):
        return tuple(map(_spelled_out, value))
    items = of(value).sample_items()
    return mixed.wide_of(value) if items is None else list(map(_spelled_out, items))


def _model(made: NDArray, function: Function, nest: object, at: int, strides: Spacing) -> Any:
    """NumPy's result for stand-ins with such strides, if any give one that shows the order."""
    for scale, number in itertools.product(_scales(function, nest), (2, 1, 0, _DEFINITE)):
        with contextlib.suppress(Exception), listener.quiet():
            stand_in = functools.partial(_stand_in, scale, number, strides)
            args, kwargs = nests.map_leaves(stand_in, nest)
            model = list(nests.leaves(function(*args, **kwargs)))[at]
            sizes = zip(model.shape, dtypes.sample_shape(made.capacity), strict=True)
            if all(size >= min(real, 2) for size, real in sizes):
                return model
    return None


def _type_of(value: object) -> tuple[tuple[int | None, ...], np.dtype] | None:
    """If it is an array of any kind, its sizes with None for those not fixed, and its dtype."""
    if isinstance(value, (np.ndarray, padded.Padded)):
        sizes: Sequence[object] = padded.parts(value)[1]
        dtype = value.dtype
    elif (array := array_kind.array_of(value)) is not None:
        sizes, dtype = array.shape, array.dtype
    else:
        return None
    return tuple(size if isinstance(size, int) else None for size in sizes), dtype


def _scales(function: Function, nest: object) -> Iterator[Scale]:
    """The sizes to try, the smallest first."""
    shapes = [found[0] for found in map(_type_of, nests.leaves(nest)) if found]
    if function is operator.getitem or (isinstance(function, np.ufunc) and not function.signature):
        yield {None: 2, **{size: min(size, 2) for shape in shapes for size in shape if size}}
        return
    small = probe.shrunk(shapes)
    for scale in [small, {}] if small else [{}]:
        fixed = {scale.get(size, size) for shape in shapes for size in shape if size}
        is_open = any(None in shape for shape in shapes)
        for size in dict.fromkeys([4, *sorted(fixed)] if is_open else [4]):
            trial = scale | {None: size}
            if all(math.prod(trial.get(n, n) or 0 for n in x) <= _MOST_ITEMS for x in shapes):
                yield trial


def _stand_in(scale: Scale, number: int, strides: Spacing, value: object) -> object:
    """number: what a run-time number is, and the greatest int in an array."""
    is_definite, number = number == _DEFINITE, max(number, 0)
    if isinstance(value, Scalar):
        return value.kind(number)
    if (found := _type_of(value)) is None:
        if not (is_number(value) or isinstance(value, _INERT)):
            raise TypeError  # NumPy might call code of the user's.
        return value
    shape, dtype = [scale.get(size, size) or 0 for size in found[0]], found[1]
    own = value.strides if isinstance(value, np.ndarray) else memory.c_strides(shape)
    steps, has_gaps = strides.get(id(value), (own, False))
    gap = 2 if has_gaps else 1  # Some functions keep Fortran's order only if there are none.
    count = math.prod(shape) * gap
    if dtype.kind in "fc":
        items: np.ndarray = np.random.default_rng(0).uniform(0.1, 0.9, count)
    else:
        items = np.ones(count) if dtype.kind == "b" else np.arange(count, 0, -1) % (number + 1)
    packed = memory.packed(shape, memory.outermost_first(steps))
    jumps = [jump * gap * dtype.itemsize * bool(real) for jump, real in zip(packed, steps)]
    array = as_strided(items.astype(dtype), shape, jumps)
    if is_definite and dtype.kind != "b" and array.ndim > 1:
        array += shape[-1] * np.eye(*shape[-2:], dtype=dtype)
    return array


def _has_gaps(array: NDArray, strides: Strides) -> bool:
    shape, axes = dtypes.sample_shape(array.capacity), memory.outermost_first(strides)
    if array.is_view and any(array.fixed_sizes[axis] is None for axis in axes[1:]):
        return True
    tight = memory.packed(shape, axes)
    return any(a != b and size > 1 for a, b, size in zip(strides, tight, shape))
