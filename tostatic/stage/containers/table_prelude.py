"""The prelude of dicts and sets whose keys are known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tostatic.runtime.storage import Marker
from tostatic.stage.containers import comparing, tables
from tostatic.stage.core import callees

callees.prelude(__name__)

_NOTHING = Marker("NOTHING")


def is_same_key(a: object, b: object) -> object:
    """A NumPy scalar would compare with each item of a tuple."""
    if isinstance(a, tuple) != isinstance(b, tuple):
        return False
    return comparing.is_same_object(a, b) or a == b


def _find(keys: list[object], wanted: object) -> int:
    for position, key in enumerate(keys):
        if is_same_key(key, wanted):
            return position
    return -1


def contains(table: object, key: object) -> bool:
    return _find(tables.opened(table)[0], key) >= 0


def get(table: object, key: object, default: object = None) -> object:
    keys, values = tables.opened(table)
    position = _find(keys, key)
    return values[position] if position >= 0 else default


def get_item(table: Any, key: object) -> object:
    keys, values = tables.opened(table)
    if (position := _find(keys, key)) >= 0:
        return values[position]
    if hasattr(type(table), "__missing__"):
        return table.__missing__(key)
    raise KeyError(key)


def set_item(table: object, key: object, value: object = None) -> None:
    keys, values = tables.opened(table)
    if (position := _find(keys, key)) < 0:
        keys.append(key)
        if values is not None:
            values.append(value)
    elif values is not None:
        values[position] = value
    tables.close(table, keys, values)


def set_default(table: object, key: object, default: object = None) -> object:
    if not contains(table, key):
        set_item(table, key, default)
    return get_item(table, key)


def pop(table: object, key: object, default: object = _NOTHING) -> object:
    keys, values = tables.opened(table)
    if (position := _find(keys, key)) < 0:
        if default is _NOTHING:
            raise KeyError(key)
        return default
    keys.pop(position)
    value = None if values is None else values.pop(position)
    tables.close(table, keys, values)
    return value


def remove(table: object, key: object) -> None:
    pop(table, key)


def discard(table: object, key: object) -> None:
    pop(table, key, None)


def add_all(members: set[object], *others: Iterable[object]) -> None:
    for other in others:
        for member in tables.in_any_order(other):
            set.add(members, member)


def union(first: Any, *others: Any) -> Any:
    result: set[object] = set()
    add_all(result, first, *others)
    return result


def intersection(first: Any, other: Any) -> Any:
    return {member for member in tables.in_any_order(other) if member in first}


def difference(first: Any, other: Any) -> Any:
    other = union(other)
    return {member for member in tables.in_any_order(first) if member not in other}


def is_subset(first: set[object], other: Iterable[object]) -> bool:
    return not difference(first, other)


def set_operator(name: str, a: set[object], b: set[object]) -> Any:
    match name:
        case "__ior__":
            add_all(a, b)
            return a
        case "__iand__" | "__isub__" | "__ixor__":
            comparing.replace_contents(a, set_operator(name.replace("i", "", 1), a, b))
            return a
        case "__xor__":
            return union(difference(a, b), difference(b, a))
        case "__eq__" | "__ne__":
            return (len(a) == len(b) and is_subset(a, b)) == (name == "__eq__")
        case "__le__" | "__lt__":
            return is_subset(a, b) and (name == "__le__" or len(a) < len(b))
        case "__ge__" | "__gt__":
            return is_subset(b, a) and (name == "__ge__" or len(a) > len(b))
    return {"__or__": union, "__and__": intersection, "__sub__": difference}[name](a, b)


METHODS: dict[str, Callable[..., object]] = {
    "__contains__": contains,
    "__getitem__": get_item,
    "__setitem__": set_item,
    "__delitem__": remove,
    "add": set_item,
    "get": get,
    "setdefault": set_default,
    "remove": remove,
    "discard": discard,
    "union": union,
    "intersection": intersection,
    "difference": difference,
    "issubset": is_subset,
    "isdisjoint": lambda first, other: not intersection(first, other),
}
