"""Notices, during a call, that something has changed which staging has taken as it was."""

from __future__ import annotations

import collections
import types
import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from tostatic.base import python_internals
from tostatic.runtime import storage
from tostatic.runtime.storage import CELL, CONTENTS, UNBOUND, Marker

WHOLE, LENGTH = Marker("WHOLE"), Marker("LENGTH")


def look(key: Hashable, part: Hashable, owner: Any) -> list[object]:
    """What a place holds, cheaply enough for each host call. A key of `...` is an array's data.

    part: of a container, the one key that matters, its `LENGTH`, or the `WHOLE`.
    """
    if key is ...:
        return [zlib.crc32(np.ascontiguousarray(owner).data)]
    if key is not CONTENTS:
        return [storage.load(owner, key)]
    base = storage.container_base(type(owner))
    if part is LENGTH:
        return [base.__len__(owner)]
    if part is not WHOLE:
        return [dict.get(owner, part, UNBOUND)]
    return [*base.__iter__(owner), *(dict.values(owner) if isinstance(owner, dict) else ())]


def snapshot(owner: Any, key: Hashable) -> Any:
    """What a place holds, exactly, so that it can be put back."""
    return owner.copy() if key is ... else storage.load(owner, key)


def still_holds(owner: Any, key: Hashable, old: Any) -> bool:
    """Whether a place is as its `snapshot` shows it."""
    if key is ...:
        return owner.shape == old.shape and owner.tobytes() == old.tobytes()
    new = storage.load(owner, key)
    if key is CONTENTS:
        return new.layout == old.layout and all(map(_is_same, new.values, old.values))
    return _is_same(new, old)


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) in (int, float, str) and type(a) is type(b) and repr(a) == repr(b))


def differ(a: Any, b: Any, seen: set[int]) -> bool:
    """Whether one of two copies has been changed, at any depth."""
    if a is b or type(a) is not type(b):
        return a is not b
    if isinstance(a, np.ndarray):
        return a.tobytes() != b.tobytes()
    if isinstance(a, (set, int, float, str)):
        return repr(a) != repr(b)
    if id(a) in seen:
        return False
    seen.add(id(a))
    ours, theirs = _held(a), _held(b)
    return len(ours) != len(theirs) or any(differ(x, y, seen) for x, y in zip(ours, theirs))


def _held(value: object) -> list[object]:
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, types.FunctionType):
        return [storage.load(cell, CELL) for cell in value.__closure__ or ()]
    if isinstance(value, (list, tuple, collections.deque)):
        return list(value)
    items = value if isinstance(value, dict) else storage.namespace(value)
    return [*items, *items.values()]


# What guards ask again, since it has no place to look at


def imports(_: None, module: str, names: tuple[str, ...], package: str | None) -> object:
    """What an `import` statement finds, or the class of its exception."""
    name = module.lstrip(".")
    try:
        found = __import__(
            name, {"__package__": package}, None, names or ("__name__",), len(module) - len(name)
        )
    except Exception as error:
        return type(error)
    return found, [hasattr(found, name) for name in names]


def labels_of_function(function: types.FunctionType) -> tuple[object, ...]:
    try:
        return function.__doc__, dict(function.__annotations__)
    except NameError:  # From Python 3.14 on, they are evaluated when first read.
        return (function.__doc__,)


def name_of_class(kind: type) -> tuple[str, ...]:
    return kind.__module__, kind.__qualname__, kind.__name__


class SameItems:
    """Tests whether a long sequence has these items, all of one type.

    `==` alone would take NumPy's strings and ints for Python's, and asking each for its type takes
    far longer. So it remembers the objects that have passed.
    """

    def __init__(self, items: list[Any] | tuple[Any, ...]) -> None:
        self._kinds = set(map(type, items))
        self._passed = items, python_internals.item_addresses(items)

    def __call__(self, found: list[Any] | tuple[Any, ...]) -> bool:
        items, addresses = self._passed
        if python_internals.item_addresses(found) == addresses:
            return True
        copy = found[:]
        if is_same := set(map(type, copy)) == self._kinds and copy == items:
            self._passed = copy, python_internals.item_addresses(copy)
        return is_same
