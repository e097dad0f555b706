"""How values come apart and go back together. Joins, copies and results all walk this."""

from __future__ import annotations

import builtins
import collections
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from tostatic.runtime import storage
from tostatic.runtime.storage import Items
from tostatic.stage import libraries
from tostatic.stage.state import now
from tostatic.stage.values import Choice, Record

# Before Python 3.15, a class that has no instances.
FROZEN_DICT: Any = getattr(builtins, "frozendict", type("frozendict", (), {}))
_OPEN_BASES = (
    object,
    types.SimpleNamespace,
    types.CellType,
    functools.partial,
    *storage.CONTAINERS,
)


class Parts(NamedTuple):
    """An immutable value's children. Values of equal `layout` differ only in those."""

    layout: Any
    children: Sequence[Any]
    assemble: Callable[[Sequence[Any]], Any]


def parts(value: Any) -> Parts | None:
    kind = type(value)
    if isinstance(value, tuple) and not getattr(value, "__dict__", None):
        if storage.native_base(kind) is tuple:
            return Parts((kind, len(value)), value, functools.partial(tuple.__new__, kind))
    elif kind is Items:
        return Parts(value.layout, value.values, lambda new: value.with_values(list(new)))
    elif kind is Choice:
        flat = [part for option in value.options for part in option]
        return Parts(kind, flat, lambda new: Choice(tuple(zip(new[::2], new[1::2]))))
    elif isinstance(value, Record):
        return _record_parts(value)
    elif kind is FROZEN_DICT:
        keys, items = tuple(value), Items(dict(value))
        return Parts((kind, items.layout), items.values, lambda new: kind(zip(keys, new)))
    elif kind is slice:
        return Parts(kind, (value.start, value.stop, value.step), lambda new: slice(*new))
    elif kind is types.MethodType:
        layout = kind, id(getattr(value.__func__, "__code__", value.__func__))
        return Parts(layout, (value.__func__, value.__self__), lambda new: kind(*new))
    elif kind is types.FunctionType and id(value) in now.heap.births:
        return _function_parts(value)
    return None


@storage.per_class
def _variable_fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in kind.static]


def _record_parts(value: Any) -> Parts:
    kind, names = type(value), _variable_fields(type(value))
    fixed = {name: getattr(value, name) for name in value.static}
    children = [getattr(value, name) for name in names]
    return Parts(
        (kind, *fixed.values()), children, lambda new: kind(**fixed, **dict(zip(names, new)))
    )


def _function_parts(function: types.FunctionType) -> Parts:
    code, namespace = function.__code__, function.__globals__
    labels = {name: getattr(function, name) for name in functools.WRAPPER_ASSIGNMENTS}

    def assemble(new: Sequence[Any]) -> Any:
        keywords, attributes, defaults, *cells = new
        made = types.FunctionType(code, namespace, None, defaults, tuple(cells))
        made.__kwdefaults__ = dict(keywords) or None
        vars(made).update(attributes)
        for name, label in labels.items():
            setattr(made, name, label)
        return now.heap.born(made) if now.active else made

    cells = function.__closure__ or ()
    older = tuple(id(cell) for cell in cells if id(cell) not in now.heap.births)
    named = tuple((function.__kwdefaults__ or {}).items()), tuple(vars(function).items())
    return Parts((id(code), older), (*named, function.__defaults__, *cells), assemble)


def is_object(value: Any) -> bool:
    """Whether `value` is mutable, and we can see all its state."""
    return has_open_instances(type(value))


@storage.per_class
def has_open_instances(kind: type) -> bool:
    if issubclass(kind, (Record, enum.Enum, Items, jax.core.Tracer)) or kind is object:
        return False
    if libraries.is_opaque_class(kind) or issubclass(kind, BaseExceptionGroup):
        return False
    base = storage.native_base(kind)
    return base in _OPEN_BASES or base is collections.defaultdict or issubclass(base, BaseException)


def fields(owner: Any) -> list[Hashable]:
    """The keys of all the places that an object has, or had at some moment."""
    is_listed = owner in now.outside and type(owner) is not dict
    keys = storage.own_fields(owner, now.outside.attribute_names(owner) if is_listed else None)
    written = (place.key for place in now.heap.places.get(id(owner), {}).values() if place.times)
    return list(dict.fromkeys([*keys, *written]))


def state_of(owner: Any) -> list[Hashable]:
    """The keys of the places that the program can change."""
    return getattr(type(owner), "__places__", None) or fields(owner)


def blank_maker(owner: Any) -> Callable[[], Any]:
    """What makes an empty object of the same type. It does not keep `owner` alive."""
    kind: Any = type(owner)
    base: Any = storage.native_base(kind)
    if base is collections.deque:
        return functools.partial(_blank_deque, kind, owner.maxlen)
    return types.CellType if base is types.CellType else functools.partial(base.__new__, kind)


def assembled(blank: Callable[[], Any], names: Sequence[Hashable], values: Sequence[Any]) -> Any:
    """A new object with these fields."""
    made = now.heap.born(blank()) if now.active else blank()
    for name, value in zip(names, values):
        now.heap.place(made, name).set(value) if now.active else storage.store(made, name, value)
    return made


def _blank_deque(kind: Any, maxlen: int | None) -> Any:
    made = collections.deque.__new__(kind)
    collections.deque.__init__(made, (), maxlen)
    return made


def choices(value: Any) -> Iterator[Choice]:
    """The choices that an immutable value holds."""
    if isinstance(value, Choice):
        yield value
    elif isinstance(value, tuple):
        for child in value:
            yield from choices(child)


def leaves(value: Any, whole: tuple[type, ...] = ()) -> Iterator[Any]:
    """What an immutable value is made of, down to tracers, constants, objects and these types."""
    if type(value) not in whole and (found := parts(value)):
        for child in found.children:
            yield from leaves(child, whole)
    else:
        yield value
