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
from tostatic.sizes import padded
from tostatic.stage.arrays import ndarrays, subscripts, windows
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.subscripts import Subscript
from tostatic.stage.core import bridges, calls, choices, operations
from tostatic.stage.core.records import Record, record
from tostatic.stage.numbers import mixed, origins
from tostatic.stage.numbers.scalars import Ragged, Scalar, is_jax


def _needs_windows(array: Any, key: Any) -> bool:
    """Whether JAX itself could not do this, because a size is known only at run time."""

    def varies(entry: Any) -> bool:
        entry = choices.single(entry)
        if isinstance(entry, slice):
            ends = operations.slice_of_indices(entry)
            return any(isinstance(end, Scalar) for end in (ends.start, ends.stop, ends.step))
        if isinstance(entry, NDArray):
            return not entry.is_fixed or entry.dtype == bool
        return isinstance(entry, Ragged) or (is_tracer(entry) and entry.dtype == bool)

    key = choices.single(key)
    return isinstance(array, Ragged) or any(map(varies, key if isinstance(key, tuple) else [key]))


def _jax_window(array: Any, key: Any) -> tuple[Any, windows.Box, Subscript]:
    data, sizes = (array.data, array.sizes) if isinstance(array, Ragged) else (array, array.shape)
    index = Subscript(key, len(sizes))
    return data, windows.narrowed(windows.Box.whole(sizes, data.shape), index.slices), index


def _with_indices(key: Any) -> Any:
    key = choices.narrow(key)
    return tuple(map(mixed.as_index, key)) if type(key) is tuple else mixed.as_index(key)


def get(array: Any, key: Any) -> Any:
    key = _with_indices(key)
    if not _needs_windows(array, key):
        return calls.unconverted(operator.getitem, (array, key), {})
    data, box, index = _jax_window(array, key)
    data = ndarrays.with_sizes(subscripts.on_device(box.read(data)), box.sizes)
    if not all(isinstance(entry, slice) for entry in index.entries):
        data = indexing.take(data, index.rest, library="jax")
    return _as_jax_gives(ndarrays.ragged(data), array, key)


def _as_jax_gives(result: Any, array: Any, key: Any, values: Sequence[Any] = ()) -> Any:
    """JAX reads masks and the ends of slices on the host."""
    entries = map(choices.narrow, key if isinstance(key, tuple) else [key])
    indices = [x for x in entries if is_jax(x) and ndarrays.unragged(x).dtype != bool]
    sources = [array, *indices, *map(choices.narrow, values)]
    return origins.as_weak_as(origins.made_from(result, sources), array)


@record
class At(Record):
    """`array.at`, and with a `key` in a tuple, `array.at[key]`."""

    array: Any
    key: tuple[Any, ...] = ()

    def get_attribute(self, name: str) -> Any:
        return types.MethodType(_at_method(name), self)

    def get_item(self, key: object) -> At:
        return At(self.array, (key,))


def update(name: str, at: At, *values: Any, **options: Any) -> Any:
    array, key = at.array, _with_indices(*at.key)
    is_ragged = any(isinstance(choices.single(value), Ragged) for value in values)
    if not is_ragged and not _needs_windows(array, key):
        return calls.unconverted(_update, (array, key, name, *values), options)
    if name == "apply":
        raise Refusal("`.at[...].apply` with a run-time size", "Use `.at[...].set`.")
    data, box, index = _jax_window(array, key)
    part = ndarrays.with_sizes(subscripts.on_device(box.read(data)), box.sizes)
    given, options = bridges.Bridge().export((values, tuple(options.items())))
    part = indexing.update_at(part, index.rest, name, *given, **dict(options))
    if name == "get":
        return _as_jax_gives(ndarrays.ragged(part), array, key)
    data = box.write(data, padded.parts(part)[0])
    result = Ragged(data, array.sizes) if isinstance(array, Ragged) else data
    return _as_jax_gives(result, array, key, values)


def _update(array: Any, key: Any, name: str, *values: Any, **options: Any) -> Any:
    return getattr(array.at[key], name)(*values, **options)


@functools.cache
def _at_method(name: str) -> Callable[..., Any]:
    return lambda at, *args, **kwargs: update(name, at, *args, **kwargs)
