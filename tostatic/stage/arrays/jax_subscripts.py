"""Indexing of JAX's arrays, where a size may be known only at run time."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy import indexing
from tostatic.sizes import padded, stand_ins
from tostatic.stage.arrays import array_kind, ndarrays, subscripts, windows
from tostatic.stage.arrays.subscripts import Subscript, entries_of
from tostatic.stage.core import bridges, calls, choices, operations, outside
from tostatic.stage.core.records import Record, record
from tostatic.stage.numbers import indices, jax_origins, mixed, symbols
from tostatic.stage.numbers.scalars import JaxValue, Ragged, is_jax, padded_of


def _with_indices(key: object) -> object:
    key = choices.narrow(key)
    return tuple(map(mixed.as_index, key)) if type(key) is tuple else mixed.as_index(key)


def _needs_windows(key: object, *operands: object) -> bool:
    """Whether JAX itself could not do this, because a size is known only at run time."""
    if any(isinstance(choices.single(x), Ragged) for x in operands):
        return True
    return any(_varies(choices.single(entry)) for entry in entries_of(choices.single(key)))


def _varies(entry: object) -> bool:
    """Whether the number of items that it takes is known only at run time."""
    if isinstance(entry, slice):
        ends = operations.slice_of_indices(entry)
        return not indices.are_fixed((ends.start, ends.stop, ends.step))
    if (array := array_kind.array_of(entry)) is None:
        return False
    return not array.is_fixed or (array.dtype == bool and (is_tracer(entry) or not is_jax(entry)))


def _sliced(array: JaxValue, key: object) -> tuple[padded.Array, windows.Box, Subscript]:
    """What the slices of `key` leave of the array, the window onto that, and the parsed index."""
    data, sizes = padded_of(array), array_kind.jax_sizes(array)
    index = Subscript(key, len(sizes))
    box = windows.narrowed(windows.Box.whole(sizes, data.shape), index.slices)
    return ndarrays.with_sizes(subscripts.on_device(box.read(data)), box.sizes), box, index


def _cut_to_symbols(array: JaxValue, key: object) -> tuple[JaxValue, object] | None:
    """For `table[:len(x)]` where JAX has that length as a symbol, which the result must have too.

    It gives what those slices leave, and the rest of the key.
    """
    if not (outside.inputs.has_symbols and is_tracer(array)):
        return None
    entries = list(map(choices.single, entries_of(choices.single(key))))
    if not all(isinstance(x, slice) for x in entries if _varies(x)):
        return None
    data: Any = array
    shape = list(data.shape)
    for axis, part in enumerate(Subscript(key, data.ndim).slices):
        if isinstance(part, slice) and _varies(part):
            start, stop, step = symbols.as_dimension((part.start, part.stop, part.step))
            is_first = (start is None or (type(start) is int and not start)) and step is None
            if not (is_first and stand_ins.fits(stop, shape[axis])):
                return None
            shape[axis] = stop
    rest = tuple(slice(None) if _varies(x) else x for x in entries)
    return calls.unconverted(lambda x: stand_ins.with_shape(x, shape), (array,), {}), rest


def get(array: JaxValue, key: object) -> object:
    if not _needs_windows(key := _with_indices(key), array):
        return calls.unconverted(operator.getitem, (array, key), {})
    if (cut := _cut_to_symbols(array, key)) is not None:
        return get(*cut)
    part, _, index = _sliced(array, key)
    part = part if index.is_slices else indexing.take(part, index.rest, library="jax")
    return _as_jax_gives(ndarrays.ragged(part), array, key)


def _as_jax_gives(
    result: JaxValue, array: JaxValue, key: object, values: Sequence[object] = ()
) -> object:
    """JAX reads masks and the ends of slices on the host."""
    entries = map(choices.narrow, entries_of(key))
    positions = [x for x in entries if is_jax(x) and padded_of(x).dtype != bool]
    sources = [array, *positions, *map(choices.narrow, values)]
    return jax_origins.as_weak_as(jax_origins.made_from(result, sources), array)


@record
class At(Record):
    """`array.at`, and with a `key` in a tuple, `array.at[key]`."""

    array: JaxValue
    key: tuple[object, ...] = ()

    def get_attribute(self, name: str) -> object:
        return types.MethodType(_at_method(name), self)

    def get_item(self, key: object) -> At:
        return At(self.array, (key,))


@functools.cache
def _at_method(name: str) -> Callable[..., object]:
    return lambda at, *args, **kwargs: update(name, at, *args, **kwargs)


def update(name: str, at: At, *values: object, **options: object) -> object:
    array, key = at.array, _with_indices(*at.key)
    if not _needs_windows(key, *values, array):
        return calls.unconverted(_update, (array, key, name, *values), options)
    if name == "apply":
        raise Refusal("`.at[...].apply` with a run-time size", "Use `.at[...].set`.")
    part, box, index = _sliced(array, key)
    given, named = bridges.Bridge().export((values, tuple(options.items())))
    part = indexing.update_at(part, index.rest, name, *given, **dict(named))
    if name == "get":
        return _as_jax_gives(ndarrays.ragged(part), array, key)
    data = padded.parts(part)[0]
    if not index.takes_all:
        data = box.write(padded_of(array), data)
    return _as_jax_gives(
        array_kind.jax_array(data, array_kind.jax_sizes(array)), array, key, values
    )


def _update(array: Any, key: object, name: str, *values: object, **options: object) -> object:
    return getattr(array.at[key], name)(*values, **options)
