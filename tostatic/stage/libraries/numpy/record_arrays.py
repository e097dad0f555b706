"""Structured arrays and their items. The program holds a plain array, a column, for each field."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import overlays as on_host
from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arrays import overlays, subscripts
from tostatic.stage.arrays.ndarrays import Buffer, NDArray
from tostatic.stage.arrays.overlays import Entrance, Overlay
from tostatic.stage.core import aliases, bridges, calls, choices, exceptions, operations, recipes
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Seq, adapts, of, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Poison, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.libraries.numpy import dates, record_prelude
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index
from tostatic.stage.objects import plain_objects
from tostatic.stage.objects.plain_objects import PlainObject

_ALL = slice(None)
_ITEM_OF = {np.ndarray: np.void, np.recarray: np.record}


def is_structured(dtype: np.dtype) -> bool:
    """Whether it has fields, and we can hold them."""
    if not dtype.names or dtype.hasobject:
        return False
    spans = sorted((offset, offset + x.itemsize) for x, offset in _leaves(dtype))
    are_apart = all(a[1] <= b[0] for a, b in zip(spans, spans[1:]))
    return are_apart and all(start < end for start, end in spans)


def _leaves(dtype: np.dtype, start: int = 0) -> Iterator[tuple[np.dtype, int]]:
    """The fields that have none of their own, each with its offset."""
    if dtype.names is None:
        yield dtype, start
    for name in dtype.names or ():
        yield from _leaves(dtype[name], start + dtype.fields[name][1])  # type: ignore[index]


def _as_numbers(field: np.dtype) -> np.dtype:
    """What its column holds: ticks for dates, and characters or bytes for what is no number."""
    base = field.base
    if base in DTYPES:
        return field
    if dates.is_dated(base):
        return np.dtype((dates.TICKS, field.shape))
    unit = np.dtype(np.uint32 if base.kind == "U" and base.isnative else np.uint8)
    return np.dtype((unit, (*field.shape, base.itemsize // unit.itemsize)))


@functools.lru_cache(256)
def storage_of(dtype: np.dtype) -> np.dtype:
    """The same memory, with a field for each column."""
    formats, offsets = zip(*((_as_numbers(x), offset) for x, offset in _leaves(dtype)))
    names = [str(position) for position in range(len(formats))]
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
    )


def fields_of(dtype: np.dtype) -> list[np.dtype]:
    return [dtype[name] for name in dtype.names or ()]


@record
class Records(Overlay):
    """columns: each has its axes, and then those of the field.

    kind: an array's class, or an item's. An item is a view with no axes, as in NumPy.
    """

    columns: tuple[Any, ...]
    dtype: np.dtype
    kind: type
    static = ("dtype", "kind")
    rank = 1

    @property
    def python_type(self) -> type:
        return self.kind

    @property
    def is_item(self) -> bool:
        return issubclass(self.kind, np.void)

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    @property
    def extras(self) -> list[int]:
        """How many axes of its own each column has."""
        return [field.ndim for field in fields_of(storage_of(self.dtype))]

    @property
    def frame(self) -> NDArray:
        """A plain view that has its shape."""
        first, extra = choices.single(self.columns[0]), self.extras[0]
        return first.indexed([_ALL] * (first.ndim - extra) + [0] * extra) if extra else first

    def parts_for_numpy(self) -> tuple[object, Callable[[Any], object]]:
        return self.frame, lambda x: on_host.seen_as(
            np.zeros(x.shape, self.dtype), self.dtype, self.kind
        )

    def mapped(self, change: Callable[[NDArray, int], object], kind: type | None = None) -> Records:
        """change: is given each column, and the number of its own axes."""
        columns = tuple(map(change, map(choices.single, self.columns), self.extras))
        return Records(columns, self.dtype, kind or self.kind)

    # Fields

    def columns_of(self, name: str) -> tuple[Any, ...]:
        exceptions.natively(np.zeros((), self.dtype).__getitem__, name)
        if name not in self.names:  # It is a title.
            name = next(x for x in self.names if name in self.dtype.fields[x][2:])  # type: ignore[index]
        counts = [len([*_leaves(self.dtype[x])]) for x in self.names]
        start = sum(counts[: self.names.index(name)])
        return self.columns[start : start + counts[self.names.index(name)]]

    def field(self, name: str, as_array: bool = False) -> Any:
        columns, dtype = self.columns_of(name), self.dtype[name]
        if dtype.names is not None:
            is_open = as_array and self.is_item
            return Records(columns, dtype, np.ndarray if is_open else self.kind)
        if dtype.base not in DTYPES and not dates.is_dated(dtype.base):
            what = f"reading the field `{name}`, whose dtype is {dtype}"
            return Poison(what, "Keep a number in the records that stands for it.")
        column = choices.single(columns[0])
        is_element = self.is_item and not column.ndim and not as_array
        value = column.get_item(()) if is_element else column.indexed([_ALL] * column.ndim)
        return dates.of_ticks(value, dtype.base) if dates.is_dated(dtype.base) else value

    def _named(self, key: object) -> str | list[str] | None:
        """The fields that a key names, if it does."""
        key, items = choices.narrow(key), of(choices.narrow(key)).sample_items()
        if self.is_item and issubclass(type_of(key), (int, np.integer)):
            position = indices.require_fixed(operations.index(key), "is the position of a field")
            return exceptions.natively(self.names.__getitem__, position)
        is_list = bool(items) and all(issubclass(type_of(x), str) for x in items or ())
        return bridges.constant(key) if is_list or issubclass(type_of(key), str) else None

    def get_item(self, key: object) -> object:
        if isinstance(names := self._named(key), str):
            return self.field(names)
        if names is not None:
            dtype = exceptions.natively(np.zeros((), self.dtype).__getitem__, names).dtype
            return Records(sum(map(self.columns_of, names), ()), dtype, self.kind)
        is_item = subscripts.Subscript(key, self.frame.ndim).is_element and not self._has_array(key)
        whole = np.ndarray if self.is_item else self.kind
        kind = _ITEM_OF[whole] if is_item else whole
        kind = self.dtype.type if is_item and self.dtype.type is np.record else kind
        return self.mapped(lambda x, extra: x.get_item(_widened(key, extra)), kind)

    def _has_array(self, key: object) -> bool:
        return not subscripts.Subscript(key, self.frame.ndim).is_basic

    def set_item(self, key: object, item: object) -> None:
        if item is UNBOUND:
            exceptions.throw(ValueError("cannot delete array elements"))
        if isinstance(names := self._named(key), str):
            return self._set_field(names, ..., item)
        if names is not None:
            return operations.set_item(self.get_item(key), ..., item)
        if issubclass(type_of(item := choices.single(item)), list):
            item = calls.apply(np.array, item, self.dtype)
        if isinstance(item, Records):
            if len(item.names) != len(self.names):
                exceptions.throw(TypeError("cannot cast records to another number of fields"))
            if item.dtype != self.dtype:
                return self._set_fields(key, [item.field(name) for name in item.names])
            for own, new, extra in zip(self.columns, item.columns, self.extras):
                operations.set_item(own, _widened(key, extra), new)
        elif isinstance(item, tuple):
            if len(item) != len(self.names):
                problem = f"could not assign tuple of length {len(item)} to structure"
                exceptions.throw(ValueError(f"{problem} with {len(self.names)} fields."))
            self._set_fields(key, item)
        else:
            spread = (_with_axes(item, self.dtype[name].ndim) for name in self.names)
            self._set_fields(key, list(spread))

    def _set_fields(self, key: object, values: Sequence[object]) -> None:
        for name, value in zip(self.names, values):
            self._set_field(name, key, value)

    def _set_field(self, name: str, key: object, value: object) -> None:
        target, dtype = self.field(name, as_array=True), self.dtype[name]
        if not isinstance(target, Poison):
            return operations.set_item(target, _widened(key, dtype.ndim), value)
        real = exceptions.natively(np.array, bridges.constant(value), dtype.base, order="C")
        held = _as_numbers(dtype.base)
        numbers = real.reshape(-1).view(held.base).reshape(*real.shape, *held.shape)
        (column,) = self.columns_of(name)
        operations.set_item(column, _widened(key, dtype.ndim + 1), bridges.absorbed(numbers))

    # Attributes and operators

    def get_attribute(self, name: str) -> object:
        is_field = self.kind in (np.recarray, np.record) and name in self.names
        return (
            self.field(name)
            if is_field and not hasattr(self.kind, name)
            else super().get_attribute(name)
        )

    def attribute(self, name: str) -> object:
        if name in ("shape", "ndim", "size"):
            return self.frame.attribute(name)
        if name in ("dtype", "itemsize"):
            return self.dtype if name == "dtype" else self.dtype.itemsize
        if name == "nbytes":
            return indices.mul(indices.size_of(self.frame.shape), self.dtype.itemsize)
        if name == "T":
            return calls.apply(np.ndarray.transpose, self)
        if name in ("item", "tolist"):
            return types.MethodType(record_prelude.as_python, self)
        if isinstance(method := getattr(np.ndarray, name, None), types.MethodDescriptorType):
            return types.MethodType(method, self)
        raise Refusal(f"`.{name}` of an array of records", "Ask one of its fields.")

    def set_plainly(self, name: str, value: object) -> None:
        if self.kind in (np.recarray, np.record) and name in self.names and value is not UNBOUND:
            return self._set_field(name, ..., value)
        super().set_plainly(name, value)

    def special(self, name: str) -> Any:
        methods = {"__eq__": record_prelude.equal, "__ne__": record_prelude.unequal}
        return types.MethodType(methods[name], self) if name in methods else None

    def get_length(self) -> Index:
        return len(self.names) if self.is_item else self.frame.get_length()

    def as_sequence(self) -> Seq:
        length = self.get_length if self.is_item else self.frame.as_sequence().length
        return Seq(length, partial(operations.get_item, self), rolls=not self.is_item)

    def is_same_as(self, other: Any) -> Any:
        if not isinstance(other, Records) or self.dtype != other.dtype:
            return False
        return of(calls.call(operator.is_, self.columns[0], other.columns[0])).as_truth()

    def _refuse(self, *_: object) -> NoReturn:
        raise Refusal("this use of an array of records", "Use its fields one by one.", self)

    as_truth = _refuse

    def real(self) -> Any:
        """The real value, which must be a constant."""
        try:
            columns = bridges.constant(self.columns)
        except Refusal:
            self._refuse()
        return on_host.records(columns, storage_of(self.dtype), self.dtype, self.kind, False)

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return self.real()

    def to_library(self, bridge: Bridge) -> object:
        return self if bridge.terms.mode is Mode.KEEP else self.real()

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Records:
        return memo.setdefault(id(self), self.mapped(lambda x, _: calls.apply(np.ndarray.copy, x)))

    def note_kept(self) -> None:
        buffers: list[Any] = [getattr(choices.narrow(x), "buffer", None) for x in self.columns]

        def keep_together(recipe: Recipe) -> None:
            if all(type(x) is Buffer and id(x) in recipe.builds for x in buffers):
                _as_fields(recipe, buffers, storage_of(self.dtype))

        recipes.at_the_end.checks.append(keep_together)

    def built(self, recipe: Recipe) -> Build:
        return self.made_once(recipe, lambda _: self._built(recipe))

    def _built(self, recipe: Recipe) -> Build:
        storage = storage_of(self.dtype)
        if self.is_item_of_container:
            return recipe.applied(
                on_host.records, self.columns, storage, self.dtype, self.kind, True
            )
        columns = list(map(choices.narrow, self.columns))
        buffers: list[Any] = [getattr(x, "buffer", None) for x in columns]
        is_live = recipe.is_live and all(type(x) is Buffer for x in buffers)
        found = overlays.made.origins.get(id(buffers[0])) if is_live else None
        if found and not columns[0].is_view and found.value.dtype == self.dtype:
            return recipe.kept(found.source)
        if is_live and not found and (whole := _as_fields(recipe, buffers, storage)):
            is_new = not aliases.of_object(buffers[0])
            if is_new and not columns[0].windows and columns[0].writeable:
                parts = [whole, *recipe.each([self.dtype, self.kind])]
                return partial(steps.apply, on_host.seen_as, parts)
        given = tuple(columns), storage, self.dtype, self.kind, is_live
        return recipe.applied(on_host.records, *given)


def _as_fields(recipe: Recipe, buffers: Sequence[Buffer], storage: np.dtype) -> Build | None:
    """Have the host make these as the fields of one array, so that their views share its memory."""
    if any(x.origin or id(x) in recipe.remade for x in buffers):
        return None
    recipe.remade.update(map(id, buffers))
    makes = [recipe.of(x).args[-1] for x in buffers]  # type: ignore[attr-defined]
    columns = partial(steps.tuple_of, tuple, [make[0] for make in makes])
    parts: list[Build] = [recipe.of(storage), columns]
    whole = recipe.once(makes, lambda _: partial(steps.apply, on_host.packed, parts))
    for make, name in zip(makes, storage.names or ()):
        make[0] = partial(steps.apply, operator.getitem, [whole, recipe.of(name)])
    return whole


def _widened(key: object, extra: int) -> tuple[object, ...]:
    """The same index, for a column with axes of its own. It never gives a scalar."""
    entries = subscripts.entries_of(choices.single_or_mixed(key))
    return (*entries, *[_ALL] * extra) if any(x is ... for x in entries) else (*entries, ...)


def _with_axes(value: object, count: int) -> object:
    return (
        operations.get_item(calls.apply(np.asarray, value), (..., *[None] * count))
        if count
        else value
    )


def with_columns(columns: Sequence[object], dtype: np.dtype, kind: type) -> Records:
    """For columns that have just been made, whose strides are not those of fields."""
    for column in map(choices.single, columns):
        column.buffer.is_field = True
    return Records(tuple(columns), dtype, kind)


# Coming in


def _bring(found: Found) -> object:
    value, source, path = found
    storage = storage_of(value.dtype)
    whole, seen = _as_storage(value, storage), source.through(_as_storage, storage)
    names = [name for name in value.dtype.names for _ in _leaves(value.dtype[name])]
    parts = (
        Found(whole[x], seen.item(x), f"{path}[{y!r}]") for x, y in zip(storage.names or (), names)
    )
    return Records(tuple(overlays.bring_part(found, x) for x in parts), value.dtype, type(value))


def _as_storage(value: Any, storage: np.dtype) -> np.ndarray:
    return np.asarray(value).view(storage)


def _absorb(value: Any) -> Records:
    whole = _as_storage(value, storage_of(value.dtype))
    columns = [bridges.absorbed(whole[name]) for name in whole.dtype.names or ()]
    return with_columns(columns, value.dtype, type(value))


def _fits(array: np.ndarray) -> bool:
    return type(array) in _ITEM_OF and is_structured(array.dtype)


overlays.ENTRANCES.append(Entrance(_fits, _bring, _absorb))


@adapts(np.void)
class RealItem(PlainObject[np.void]):
    def read_in(self, found: Found) -> object:
        plain_objects.require_type(found)
        if not is_structured(found.value.dtype):
            return Poison(f"`{found.path}`, whose dtype is {found.value.dtype}", "Pass its fields.")
        found.require_same("dtype", is_aspect=True)
        return _bring(found)

    def from_library(self, bridge: Bridge) -> object:
        return _absorb(self.value) if is_structured(self.value.dtype) else self.value
