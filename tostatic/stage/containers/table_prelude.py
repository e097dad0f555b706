"""The prelude of dicts and sets whose keys are known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tostatic.runtime.arena import END, INDEX
from tostatic.runtime.storage import Marker
from tostatic.stage.arena import hashing
from tostatic.stage.arena.block_prelude import peek, small
from tostatic.stage.arena.stored import StoredTable
from tostatic.stage.containers import comparing, lists, tables
from tostatic.stage.core import callees, exceptions

callees.prelude(__name__)

_NOTHING = Marker("NOTHING")
hash_of: Any = hashing.hash_of


def is_equal_key(a: object, b: object) -> object:
    return comparing.is_same_object(a, b) or a == b


def _find(table: StoredTable, key: object, hashed: int) -> int:
    """The address of its entry, or zero."""
    if table.is_always_empty:
        return 0
    if (found := table.find_ints(key, hashed)) is not None:
        return found
    index = peek(table.at, INDEX)
    mask = peek(index) - 2
    slot = hashed & mask
    while number := peek(index + 1, slot):
        entry: Any = table.entry_at(number - 1, None)
        if peek(entry) == hashed and tables.is_same_key(table.key_in(entry), key):
            return entry
        slot = (small(slot) + 1) & mask
    return 0


def contains(container: object, key: object) -> bool:
    return _find(tables.stored(container), key, hash_of(key)) != 0


def get(container: object, key: object, default: object = None) -> object:
    entry = _find(table := tables.stored(container), key, hash_of(key))
    return table.value_in(entry, key) if entry else default


def get_item(container: Any, key: object) -> object:
    if entry := _find(table := tables.stored(container), key, hash_of(key)):
        return table.value_in(entry, key)
    if hasattr(type(container), "__missing__"):
        return container.__missing__(key)
    raise KeyError(key)


def set_item(container: object, key: object, value: object = None) -> None:
    if entry := _find(table := tables.stored(container), key, hashed := hash_of(key)):
        table.put(entry, key, value)
    else:
        table.add(hashed, key, value)


def set_default(container: object, key: object, default: object = None) -> object:
    if entry := _find(table := tables.stored(container), key, hashed := hash_of(key)):
        return table.value_in(entry, key)
    table.add(hashed, key, default)
    return default


def pop(container: object, key: object, default: object = _NOTHING) -> object:
    if entry := _find(table := tables.stored(container), key, hash_of(key)):
        return _taken(table, entry, key)[1]
    if default is _NOTHING:
        raise KeyError(key)
    return default


def pop_item(container: dict[object, object], last: bool = True) -> tuple[object, object]:
    if not container:
        raise KeyError("popitem(): dictionary is empty")
    table = tables.stored(container)
    return _taken(table, table.entry_at(-1, END) if last else table.entry_at(0))


def move_to_end(container: object, key: object, last: bool = True) -> None:
    if last is not True:
        exceptions.refuse("moving a run-time key to the front", "Keep the reverse order.")
    if not (entry := _find(table := tables.stored(container), key, hashed := hash_of(key))):
        raise KeyError(key)
    table.add(hashed, *_taken(table, entry, key))


def _taken(table: StoredTable, entry: Any, key: object = None) -> tuple[object, object]:
    pair = table.key_in(entry), table.value_in(entry, key)
    table.remove(entry)
    return pair


def merged(first: Any, other: Any) -> Any:
    result = first.copy()
    result.update(other)
    return result


def remove(table: object, key: object) -> None:
    pop(table, key)


def discard(table: object, key: object) -> None:
    pop(table, key, None)


def add_all(members: set[object], *others: Iterable[object]) -> None:
    for other in others:
        for member in () if tables.has_become(members, other) else tables.in_any_order(other):
            set.add(members, member)


def union(first: Any, *others: Any) -> Any:
    result: set[object] = set()
    add_all(result, first, *others)
    return result


def intersection(first: Any, other: Any) -> Any:
    return {member for member in tables.in_any_order(other) if member in first}


def difference(first: Any, other: Any) -> Any:
    other = _as_set(other)
    return {member for member in tables.in_any_order(first) if member not in other}


def hash_of_members(members: set[object]) -> int:
    total = 0
    for member in tables.in_any_order(members):
        total ^= hash_of(member)
    return total


def is_subset(first: set[object], other: Iterable[object]) -> bool:
    members = _as_set(other)
    for member in tables.in_any_order(first):  # noqa: SIM110 (one loop, with no generator)
        if member not in members:
            return False
    return True


def _as_set(items: Iterable[object]) -> Any:
    return items if isinstance(items, (set, frozenset)) else union(items)


def set_operator(name: str, a: set[object], b: set[object]) -> Any:
    match name:
        case "__ior__":
            add_all(a, b)
            return a
        case "__iand__" | "__isub__" | "__ixor__":
            lists.replace_contents(a, set_operator(name.replace("i", "", 1), a, b))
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


def _update(name: str, first: set[object], other: Iterable[object]) -> None:
    set_operator(name, first, union(other))


METHODS: dict[str, Callable[..., object]] = {
    "__contains__": contains,
    "__getitem__": get_item,
    "__setitem__": set_item,
    "__delitem__": remove,
    "add": set_item,
    "get": get,
    "setdefault": set_default,
    "popitem": pop_item,
    "move_to_end": move_to_end,
    "__or__": merged,
    "remove": remove,
    "discard": discard,
    "union": union,
    "intersection": intersection,
    "difference": difference,
    "issubset": is_subset,
    "issuperset": lambda first, other: is_subset(_as_set(other), first),
    "symmetric_difference": lambda first, other: set_operator("__xor__", first, union(other)),
    "difference_update": lambda first, other: _update("__isub__", first, other),
    "intersection_update": lambda first, other: _update("__iand__", first, other),
    "isdisjoint": lambda first, other: not intersection(first, other),
}
