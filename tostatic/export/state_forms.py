"""The forms that state takes from call to call, for each of which a file needs programs.

Those that differ only in sizes and lengths are one, in which these are open.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.api.input_specs import Sizes
from tostatic.base import limits
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.base.spec import InputSpec
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD, Items
from tostatic.stage.arrays import array_kind
from tostatic.stage.arrays.array_inputs import Placeholder
from tostatic.stage.containers.columns import Column, JaxArrays, Layout, Numbers
from tostatic.stage.containers.row_inputs import AnyRows
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import choices, heap, outside
from tostatic.stage.core.records import Choice
from tostatic.stage.numbers.scalars import Scalar

_SEQUENCES = (list, collections.deque)
_FEW = 4
_FIXED_ROOM = 1024  # A deque with no greater `maxlen` always gets room for all of that.


@dataclasses.dataclass(frozen=True)
class Number:
    kind: type


@dataclasses.dataclass(frozen=True)
class Constant:
    value: object


@dataclasses.dataclass(frozen=True)
class Array:
    """shape: anything but an int stands for a size that is open, and equal to its likes."""

    shape: tuple[Hashable, ...]
    dtype: Any
    library: str


@dataclasses.dataclass(frozen=True)
class Nest:
    """A tuple, a list, a deque or a dict. detail: its `maxlen`, or its keys."""

    kind: type
    detail: Any
    parts: tuple[Form, ...]


@dataclasses.dataclass(frozen=True)
class Many:
    """A list or a deque of any length. name: that of its length, as an open size."""

    kind: type
    detail: int | None
    item: Form
    name: str = ""


Form = Number | Constant | Array | Nest | Many | None  # None for any other value.
Slot = tuple[int, Hashable]  # The id of a place's owner, and its key there.
StateForm = dict[Slot, Form]  # For those that are not as they are now.


# From values to forms


def after_this_attempt() -> dict[Slot, tuple[object, list[Form]]]:
    """Each place that it has written: its owner, and what the call may leave there."""
    found: dict[Slot, tuple[object, list[Form]]] = {}
    for place in outside.writes.places:
        value = place.owner if place.key is CONTENTS else place.get()
        found[id(place.owner), place.key] = place.owner, _forms_of(value)
    for owner, tail, _ in outside.writes.tails.values():
        if type(owner) in _SEQUENCES:
            like = Nest(type(owner), getattr(owner, "maxlen", None), ())
            added = (_items(x) if isinstance(x, Nest | Many) else () for x in _forms_of(tail))
            found[id(owner), CONTENTS] = owner, [_many(like, x) for x in added]
    return found


def _forms_of(value: Any) -> list[Form]:
    """Those of a real value or a staged one, which may be a choice."""
    value = choices.narrow(value)
    if isinstance(value, Choice) and not choices.is_mixed(value):
        return [form for _, option in value.options for form in _forms_of(option)]
    if isinstance(value, tuple) and not storage.has_dict(value):
        return _nests(type(value), None, value)
    if type(value) in (*_SEQUENCES, dict):
        place = heap.journal.places.get(id(value), {}).get(CONTENTS)
        held = UNREAD if place is None else place.get()
        return _containers(value, storage.load(value, CONTENTS) if held is UNREAD else held)
    return [_leaf(value)]


def _leaf(value: Any) -> Form:
    if type(value) in PYTHON_DTYPES or isinstance(value, np.number | np.bool_ | Scalar):
        return Number(value.kind if isinstance(value, Scalar) else type(value))
    if type(value) in (str, bytes, types.NoneType) or value is UNBOUND:
        return Constant(value)
    if type(value) is np.ndarray:
        return Array(value.shape, value.dtype, "numpy")
    if (array := array_kind.array_of(value)) is None:
        return None
    shape = tuple(n if type(n) is int else _size_name(n) for n in array.shape)
    return Array(shape, array.dtype, "numpy" if array.python_type is np.ndarray else "jax")


def _size_name(size: object) -> str:
    return str(id(size.data) if isinstance(size, Scalar) else size)


def _containers(container: Any, held: Any) -> list[Form]:
    kind, held = type(container), choices.narrow(held)
    if isinstance(held, Choice):
        return [form for _, option in held.options for form in _containers(container, option)]
    if isinstance(held, Rows):
        item = _row(held.plan.layout, iter(held.plan.columns))
        return [item and Many(kind, getattr(container, "maxlen", None), item)]
    if not isinstance(held, Items) or any(type(x) in (AnyRows, Placeholder) for x in held.values):
        return [None]
    detail = tuple(held.data) if kind is dict else getattr(container, "maxlen", None)
    return _nests(kind, detail, held.values)


def _nests(kind: type, detail: object, parts: Sequence[object]) -> list[Form]:
    return [Nest(kind, detail, x) for x in _together(map(_forms_of, parts))]


def _together(options: Iterable[list[Form]]) -> Iterable[tuple[Form, ...]]:
    """Every way to take one of each. If those are many, the choices are taken to go by one test."""
    lists = [list(dict.fromkeys(x)) for x in options]
    if math.prod(map(len, lists)) <= _FEW:
        return itertools.product(*lists)
    return (tuple(x[min(at, len(x) - 1)] for x in lists) for at in range(max(map(len, lists))))


def _row(layout: Layout, columns: Iterator[Column]) -> Form:
    if layout.assemble is not None:
        parts = tuple(_row(child, columns) for child in layout.children)
        kind = layout.key[0] if isinstance(layout.key, tuple) else None
        is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
        return Nest(kind, None, parts) if kind and is_tuple and all(parts) else None
    column = next(columns)
    if isinstance(column, Numbers) and len({(x.kind, x.dtype) for x in column.variants}) > 1:
        return None
    if isinstance(column, Numbers) and column.kind is not jax.Array:
        return Number(column.kind)
    is_jaxs = isinstance(column, Numbers | JaxArrays)
    return Array(column.shape, column.dtype, "jax") if is_jaxs else None


# Uniting them


class _Apart(Exception):
    """No one form takes both."""


def _items(form: Nest | Many) -> tuple[Form, ...]:
    return form.parts if isinstance(form, Nest) else (form.item,)


def _is_row(form: Form) -> bool:
    if isinstance(form, Nest):
        return issubclass(form.kind, tuple) and bool(form.parts) and all(map(_is_row, form.parts))
    if isinstance(form, Array):  # Each call remakes the items, which would show for NumPy's.
        is_plain = form.library == "jax" and isinstance(form.dtype, np.dtype)
        return is_plain and all(type(n) is int for n in form.shape)
    return isinstance(form, Number)


def _many(like: Nest | Many, items: Iterable[Form], name: str = "") -> Many | None:
    item, *others = dict.fromkeys(items) or [None]
    return None if others or not _is_row(item) else Many(like.kind, like.detail, item, name)


class _Union:
    """Sizes that have been equal in both forms stay equal."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}

    def _name(self, key: Hashable) -> str:
        return self._names.setdefault(key, f"state_size_{len(self._names) + 1}")

    def __call__(self, a: Any, b: Any) -> Form:
        """What we cannot describe is left as `a` has it. A rehearsal tells if that will do."""
        if a is None or b is None:
            return a if a is None else self(a, a)
        if isinstance(a, Array) and isinstance(b, Array):
            if (len(a.shape), a.dtype, a.library) != (len(b.shape), b.dtype, b.library):
                raise _Apart
            pairs = zip(a.shape, b.shape)
            shape = (m if type(m) is int and m == n else self._name((m, n)) for m, n in pairs)
            return dataclasses.replace(a, shape=tuple(shape))
        if not (isinstance(a, Nest | Many) and isinstance(b, Nest | Many)):
            if a != b:
                raise _Apart
            return a
        if (a.kind, a.detail) != (b.kind, b.detail):
            raise _Apart
        if isinstance(a, Nest) and isinstance(b, Nest) and len(a.parts) == len(b.parts):
            return dataclasses.replace(a, parts=tuple(map(self, a.parts, b.parts)))
        many = _many(a, (*_items(a), *_items(b)), self._name(object()))
        if not many or a.kind not in _SEQUENCES:
            raise _Apart
        return many


class Forms:
    """Those that the programs take, in order. The first takes the state as it is now."""

    def __init__(self) -> None:
        self.known: list[StateForm] = [{}]
        self._present: dict[Slot, Form] = {}

    def settle(self, calls: Iterable[tuple[StateForm, dict[Slot, tuple[Any, list[Form]]]]]) -> bool:
        """calls: each form that a call has started from, and what it may leave. Whether all fit."""
        before = list(self.known)
        for start, written in calls:
            for slot, (owner, _) in written.items():
                if slot not in self._present:
                    now = owner if slot[1] is CONTENTS else storage.load(owner, slot[1])
                    self._present[slot] = _forms_of(now)[0]
            for option in _together(x for _, x in written.values()):
                self._add(start | {slot: x for slot, x in zip(written, option) if x})
        return self.known == before

    def _add(self, new: StateForm) -> None:
        unions = {
            at: x for at, old in enumerate(self.known) if (x := self._of(old, new)) is not None
        }
        if any(x == self.known[at] for at, x in unions.items()):
            return
        if unions:
            self.known[min(unions)] = unions[min(unions)]
        elif alone := self._of(new, new):
            if len(self.known) == limits.STATE_FORMS:
                raise limits.exceeded("STATE_FORMS")
            self.known.append(alone)

    def _of(self, old: StateForm, new: StateForm) -> StateForm | None:
        """Their union, if they have one for which there can be stand-ins."""
        union, pairs = _Union(), self._present.items()
        try:
            both = {slot: union(old.get(slot, now), new.get(slot, now)) for slot, now in pairs}
        except _Apart:
            return None
        changed = {slot: x for slot, x in both.items() if x != self._present[slot]}
        return changed if all(map(_is_whole, changed.values())) else None


def _is_whole(form: Form) -> bool:
    return all(map(_is_whole, form.parts)) if isinstance(form, Nest) else form is not None


# From forms to stand-ins


def needs_room(form: Form) -> bool:
    if isinstance(form, Nest):
        return any(map(needs_room, form.parts))
    return isinstance(form, Many) and (form.detail is None or form.detail > _FIXED_ROOM)


def stand_in(form: Any, make: Callable[[InputSpec], Any]) -> object:
    """make: gives what stands for an array."""
    match form:
        case Number(kind):
            return kind(1)
        case Constant(value):
            return value
        case Array(shape, dtype, library):
            return make(InputSpec(shape, dtype, library=library))
        case Many(_, detail, item, name):
            room = getattr(make(InputSpec([name])), "shape", [0])[0] if needs_room(form) else detail
            parts: list[object] = [AnyRows(stand_in(item, Sizes().placeholders()), room or 0)]
        case _:
            parts = [stand_in(part, make) for part in form.parts]
    if form.kind is collections.deque:
        return collections.deque(parts, form.detail)
    if form.kind is dict:
        return dict(zip(form.detail, parts))
    return parts if form.kind is list else tuple.__new__(form.kind, parts)
