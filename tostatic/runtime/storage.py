"""Reads and writes what real objects store, without running any of the user's code."""

from __future__ import annotations

import collections
import functools
import itertools
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from tostatic.base.python_internals import is_mutable_class

T = TypeVar("T")


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Marker("UNBOUND")  # a place that holds nothing
UNREAD = Marker("UNREAD")  # an outside place that holds what it held before the call
CONTENTS = Marker("CONTENTS")  # the key for everything in a list, deque, dict or set
MANY = Marker("MANY")  # the key of a write that is a list of other writes
CELL = "cell_contents"
CONTAINERS = (collections.OrderedDict, dict, list, collections.deque, set)
_OF_ANY_OBJECT = frozenset(["__class__", "__dict__", "__weakref__"])
SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Items:
    """A container's contents at one moment: a private copy, of the builtin type, never changed."""

    __slots__ = ("data",)

    def __init__(self, data: Any) -> None:
        self.data = data

    @property
    def values(self) -> list[Any]:
        if isinstance(self.data, set):
            return []
        return list(self.data.values() if isinstance(self.data, dict) else self.data)

    @property
    def layout(self) -> Any:
        data = self.data
        if isinstance(data, (dict, set)):
            return type(data), tuple((type(key), key) for key in data)
        return type(data), len(data), getattr(data, "maxlen", None)

    def with_values(self, values: list[Any]) -> Items:
        data = self.data
        if isinstance(data, dict):
            return Items(type(data)(zip(data, values)))
        if isinstance(data, collections.deque):
            return Items(collections.deque(values, data.maxlen))
        return self if isinstance(data, set) else Items(values)


class Edits(NamedTuple):
    """The contents of a list or deque, as a stretch of what `source` holds and of what follows.

    count: how many items `source` had. log: pairs of a position and the item to store there.
    """

    source: Any
    count: int  # type: ignore[assignment]
    start: int
    length: int
    log: Items

    def store_in(self, owner: Any) -> None:
        count, start, end, new = (
            self.count,
            self.start,
            self.start + self.length,
            dict(self.log.data),
        )
        if owner is not self.source:
            owner.clear()
            is_list, stop = type(self.source) is list, min(end, count)
            owner += (
                self.source[start:stop] if is_list else itertools.islice(self.source, start, stop)
            )
        elif type(owner) is list:
            del owner[end:count], owner[: min(start, count)]
        else:
            for position in reversed(range(end, count)):
                del owner[position]
            for _ in range(min(start, count)):
                owner.popleft()
        for position, item in new.items():
            if start <= position < min(end, count):
                owner[position - start] = item
        owner.extend(map(new.__getitem__, range(max(start, count), end)))


def per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Remembers an answer for each of the classes that were asked about lately."""
    return functools.lru_cache(maxsize=1024)(function)


@per_class
def container_base(kind: type) -> Any:
    return next((base for base in CONTAINERS if issubclass(kind, base)), None)


def copy_of(container: Any) -> Any:
    base = container_base(type(container))
    if issubclass(base, dict):
        return base(base.items(container))
    limit = [container.maxlen] if base is collections.deque else []
    return base(base.__iter__(container), *limit)


def is_python_class(kind: type) -> bool:
    return is_mutable_class(kind) and (
        isinstance(vars(kind).get("__new__", staticmethod(len)), staticmethod)
    )


def native_base(kind: type) -> type:
    """The builtin type that gives instances of `kind` their layout."""
    while is_python_class(kind):
        kind = kind.__base__  # type: ignore[assignment]
    return kind


def slot(kind: type, name: Hashable) -> Any:
    """The descriptor by which instances of `kind` store `name` outside their dict, or None."""
    for base in kind.__mro__:
        if name in vars(base):
            found = vars(base)[name]  # type: ignore[index]
            return found if isinstance(found, SLOTS) else None
    return None


def has_dict(owner: object) -> bool:
    """`hasattr` would be fooled by a `__getattr__` that forwards."""
    return bool(type(owner).__dictoffset__)


def namespace(owner: object) -> Any:
    """The dict that holds the attributes of `owner`. A module's globals are their own owner."""
    if type(owner) is dict:
        return owner
    if isinstance(owner, type):
        return vars(owner)
    try:
        return object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}


def load(owner: object, key: Hashable) -> Any:
    if key is CONTENTS:
        return Items(copy_of(owner))
    if descriptor := _descriptor(owner, key):
        try:
            return descriptor.__get__(owner)
        except (AttributeError, ValueError):
            return UNBOUND
    return namespace(owner).get(key, UNBOUND)


def store(owner: Any, key: Any, value: Any) -> None:
    if key is CONTENTS:
        value.store_in(owner) if type(value) is Edits else fill(owner, value.data)
    elif value is not UNBOUND and key not in _OF_ANY_OBJECT and _keeps_all_in_dict(type(owner)):
        object.__getattribute__(owner, "__dict__")[key] = value
    elif value is UNBOUND and load(owner, key) is UNBOUND:
        return
    elif descriptor := _descriptor(owner, key):
        descriptor.__delete__(owner) if value is UNBOUND else descriptor.__set__(owner, value)
    elif isinstance(owner, type):
        type.__delattr__(owner, key) if value is UNBOUND else type.__setattr__(owner, key, value)
    elif value is UNBOUND:
        del namespace(owner)[key]
    else:
        namespace(owner)[key] = value


@per_class
def _keeps_all_in_dict(kind: type) -> bool:
    """The usual class, for which a store is quick. It cannot gain a slot once it is made."""
    names = {
        name for base in kind.__mro__ for name, x in vars(base).items() if isinstance(x, SLOTS)
    }
    return bool(kind.__dictoffset__) and names <= _OF_ANY_OBJECT


def _descriptor(owner: object, key: Hashable) -> Any:
    return None if type(owner) is dict or isinstance(owner, type) else slot(type(owner), key)


def fill(container: object, data: Any) -> None:
    container_base(type(container)).clear(container)
    add_all(container, data.items() if isinstance(container, dict) else data)


def add_all(container: Any, items: Any) -> None:
    """To a dict, pairs."""
    base = container_base(type(container))
    if base is dict:
        dict.update(container, items)
    elif issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


_NATIVE_FIELDS: dict[type, tuple[str, ...]] = {
    types.CellType: (CELL,),
    BaseException: ("args", "__cause__", "__context__", "__suppress_context__"),
    StopIteration: ("value",),
    SystemExit: ("code",),
    ImportError: ("name", "path"),
    collections.defaultdict: ("default_factory",),
}


@per_class
def slot_names(kind: type) -> tuple[str, ...]:
    names: list[str] = []
    for base in kind.__mro__:
        names += _NATIVE_FIELDS.get(base, ())
        if is_python_class(base):
            members = vars(base).items()
            names += [name for name, x in members if isinstance(x, types.MemberDescriptorType)]
    return tuple(names)


def own_fields(owner: object, names: Any = None) -> list[Hashable]:
    """The keys of what an object really holds."""
    keys: list[Hashable] = [CONTENTS] if container_base(type(owner)) else []
    if type(owner) is dict:
        return keys
    return [
        *keys,
        *slot_names(type(owner)),
        *(namespace(owner) if names is None else names),
    ]


def same_items(a: Any, b: Any) -> bool:
    values = zip(a.values(), b.values()) if isinstance(a, dict) else ()
    return len(a) == len(b) and all(x is y for x, y in (*zip(a, b), *values))


def path_to(owner: str, key: Hashable) -> str:
    """How the user would name a place, given the name of its owner."""
    return f"{owner}.{key}".lstrip(".") if isinstance(key, str) else owner
