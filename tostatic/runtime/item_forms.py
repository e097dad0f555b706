"""The items of a caller's list that are all alike, and how the host makes columns of them."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import dtypes
from tostatic.runtime import number_types, storage
from tostatic.runtime.number_types import Variant

_CHUNK = 32  # So many of JAX's arrays are stacked at a time. More would take long to compile.
_DEEPEST = 4
_MOST_WORDS = 64
_WORDS = {str, type(None)}


class Numbers(NamedTuple):
    """Numbers of these types, which are not all one type of JAX's."""

    variants: tuple[Variant, ...]


class HostArrays(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class DeviceArrays(NamedTuple):
    type: Any
    sharding: jax.sharding.Sharding
    is_committed: bool


class Words(NamedTuple):
    """Strings and None."""

    values: tuple[str | None, ...]


Leaf = Numbers | HostArrays | DeviceArrays | Words


class Nest(NamedTuple):
    """Tuples, lists, dicts or dataclasses. keys: positions, a dict's keys, or attributes."""

    kind: type
    keys: tuple[Hashable, ...]
    children: tuple[Nest | Leaf, ...]


Form = Nest | Leaf
Items = Sequence[Any]


def form_of(items: Items, depth: int = _DEEPEST) -> Form | None:
    """What these items have in common, if columns can hold them. There must be some."""
    kinds, first = set(map(type, items)), items[0]
    if kinds == {np.ndarray}:
        form = HostArrays(first.shape, first.dtype)
        return form if _are_host_arrays(form, items) else None
    is_jax = kinds == {dtypes.JAX_ARRAY}
    if is_jax and _are_device_arrays(same := DeviceArrays(*_DEVICE_TRAITS(first)), items):
        return same
    if kinds <= _WORDS:
        values = tuple(dict.fromkeys(items))
        return Words(values) if len(values) <= _MOST_WORDS else None
    if None not in (variants := number_types.variants_among(items)):
        return Numbers(number_types.united(variants))  # type: ignore[arg-type]
    if len(kinds) > 1 or not depth or (keys := _keys(first)) is None:
        return None
    if (parts := _parts(Nest(type(first), keys, ()), items)) is None:
        return None
    children = [form_of(part, depth - 1) for part in parts]
    is_whole = children and None not in children
    return None if not is_whole else Nest(type(first), keys, tuple(children))  # type: ignore[arg-type]


def _keys(item: Any) -> tuple[Hashable, ...] | None:
    kind = type(item)
    if kind in (tuple, list) or (isinstance(item, tuple) and not storage.has_dict(item)):
        is_short = len(item) <= _CHUNK and storage.native_base(kind) in (tuple, list)
        return tuple(range(len(item))) if is_short else None
    is_record = dataclasses.is_dataclass(kind) and storage.native_base(kind) is object
    if kind is not dict and not (is_record and not storage.slot_names(kind)):
        return None
    keys = tuple(storage.namespace(item))
    return keys if all(type(key) is str for key in keys) else None


def _parts(form: Nest, items: Items) -> list[Items] | None:
    if not set(map(type, items)) <= {form.kind}:
        return None
    if issubclass(form.kind, (tuple, list)):
        base: Any = storage.native_base(form.kind)
        if not set(map(base.__len__, items)) <= {len(form.keys)}:
            return None
        rows = map(base.__iter__, items)
    else:
        spaces = items if form.kind is dict else list(map(storage.namespace, items))
        if not set(map(tuple, spaces)) <= {form.keys}:
            return None
        rows = map(dict.values, spaces)
    return list(zip(*rows)) if items else [()] * len(form.keys)


_HOST_TRAITS = operator.attrgetter("shape", "dtype")
_IS_IN_C_ORDER = operator.attrgetter("flags.c_contiguous")
_DEVICE_TRAITS = operator.attrgetter("aval", "sharding", "committed")


def _are_host_arrays(form: HostArrays, items: Items) -> bool:
    if not (set(map(type, items)) <= {np.ndarray} and set(map(_HOST_TRAITS, items)) <= {form}):
        return False
    return len(form.shape) < 2 or all(map(_IS_IN_C_ORDER, items))


def _are_device_arrays(form: DeviceArrays, items: Items) -> bool:
    if not set(map(type, items)) <= {dtypes.JAX_ARRAY}:
        return False
    return all(map(operator.eq, map(_DEVICE_TRAITS, items), itertools.repeat(form)))


def leaves(form: Form) -> Iterator[Leaf]:
    if isinstance(form, Nest):
        for child in form.children:
            yield from leaves(child)
    else:
        yield form


def mutable_kinds(form: Form) -> set[type]:
    """The types of those parts of an item that could be written to."""
    if isinstance(form, Nest):
        own = set() if issubclass(form.kind, tuple) else {form.kind}
        return own.union(*map(mutable_kinds, form.children))
    return {np.ndarray} if isinstance(form, HostArrays) else set()


@dataclasses.dataclass(eq=False)
class Reader:
    """Makes the columns of items of one form, or None if they do not fit the program."""

    form: Form
    x64: bool

    def by_leaf(self, items: Items, written: Items) -> list[tuple[Leaf, Items]] | None:
        """written: what the program writes to. Its copy of an item would not show that."""
        found: list[tuple[Leaf, Items]] = []
        ids, arrays = set(map(id, written)), [x for x in written if isinstance(x, np.ndarray)]

        def visit(form: Form, items: Items) -> bool:
            if ids and not ids.isdisjoint(map(id, items)):
                return False
            if isinstance(form, Nest):
                parts = _parts(form, items)
                return parts is not None and all(map(visit, form.children, parts))
            found.append((form, items))
            if isinstance(form, HostArrays):
                return _are_host_arrays(form, items) and not _overlap(items, arrays)
            if isinstance(form, DeviceArrays):
                return _are_device_arrays(form, items)
            if isinstance(form, Words):
                return set(map(type, items)) <= _WORDS and set(items) <= set(form.values)
            return number_types.variants_among(items) <= set(form.variants)

        return found if visit(self.form, items) else None

    def whole(self, container: Any, capacity: int) -> list[Any] | None:
        """The arrays for all the items. Those of JAX's arrays stay on their device."""
        items = list(container)
        if len(items) > capacity or (found := self.by_leaf(items, ())) is None:
            return None
        return [x for leaf, own in found for x in self._arrays(leaf, own, capacity, _on_device)]

    def at(self, container: Any, count: int, positions: np.ndarray, written: Items) -> list[Any]:
        """Whether the items at these positions fit, and then their arrays.

        count: the positions from here on are those of new items, and their rows mean nothing.
        """
        items = [container[x] if x < count else container[0] for x in positions.tolist() if count]
        found = self.by_leaf(items, written)
        each = [(leaf, ()) for leaf in leaves(self.form)] if found is None else found
        arrays = [
            x for leaf, own in each for x in self._arrays(leaf, own, len(positions), _on_host)
        ]
        return [np.asarray(found is not None), *arrays]

    def _arrays(self, leaf: Leaf, items: Items, capacity: int, stack: Callable[..., Any]) -> Items:
        if isinstance(leaf, Numbers):
            return number_types.packed(items, capacity, leaf.variants, self.x64)
        if isinstance(leaf, Words):
            positions = list(map(leaf.values.index, items))
            return [_on_host(positions, capacity, HostArrays((), np.dtype(np.int64)))]
        return [(stack if isinstance(leaf, DeviceArrays) else _on_host)(items, capacity, leaf)]


def _overlap(items: Items, arrays: Sequence[np.ndarray]) -> bool:
    """Two different arrays that each own their memory need no closer look."""
    views = [x for x in items if x.base is not None] if arrays else ()
    pairs = ((x, array) for array in arrays for x in (views if array.base is None else items))
    return any(itertools.starmap(np.may_share_memory, pairs))


def _on_host(items: Items, capacity: int, form: HostArrays | DeviceArrays) -> np.ndarray:
    like = form.type if isinstance(form, DeviceArrays) else form
    rows = np.zeros((capacity, *like.shape), like.dtype)
    if items:
        rows[: len(items)] = list(map(np.asarray, items)) if like is not form else items
    return rows


def _on_device(items: Items, capacity: int, form: DeviceArrays) -> jax.Array:
    if not items:
        rows = _on_host(items, capacity, form)
        return jax.device_put(rows, form.sharding if form.is_committed else None)
    size = min(capacity, _CHUNK)
    padded = [*items, *[items[0]] * (-len(items) % size)]
    with jax.enable_x64(True):
        chunks = [_stacked(*padded[at : at + size]) for at in range(0, len(padded), size)]
        return _joined(chunks, capacity // size)


def _joined(chunks: list[jax.Array], count: int) -> jax.Array:
    """`count` is a power of two. Any chunk will do for those that are lacking."""
    if count == 1:
        return chunks[0]
    size = min(count, _CHUNK)
    padded = chunks + chunks[:1] * (-len(chunks) % size)
    larger = [_concatenated(*padded[at : at + size]) for at in range(0, len(padded), size)]
    return _joined(larger, count // size)


@jax.jit
def _stacked(*rows: jax.Array) -> jax.Array:
    return dtypes.cast(jnp.stack(rows), rows[0].dtype, weak=False)


@jax.jit
def _concatenated(*chunks: jax.Array) -> jax.Array:
    return jnp.concatenate(chunks)
