"""What containers do by looping, written in Python so that it is converted like any code."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tostatic.errors import RunError
from tostatic.stage.arena import boxes, hashing
from tostatic.stage.containers import comparing, lists, tables
from tostatic.stage.core import callees
from tostatic.stage.core.callees import serves

callees.prelude(__name__)
_TOO_DEEP = (
    "a comparison has come to tuples that nest to a run-time depth. Put a number that differs "
    "before them, or compare them with a function of your own."
)
V = TypeVar("V")


def fill(base: type, container: Any, /, *args: Any, **kwargs: object) -> None:
    if issubclass(base, dict):
        update(container, *args, **kwargs)
    elif args:
        (base.update if base is set else base.extend)(container, args[0])  # type: ignore[attr-defined]


def update(mapping: dict[object, object], other: Any = (), /, **named: object) -> None:
    pairs: Any
    if tables.has_become(mapping, other):
        pairs = ()
    elif isinstance(other, dict) and type(other) is dict:
        pairs = other.items()
    else:
        pairs = [(x, other[x]) for x in other.keys()] if hasattr(other, "keys") else other  # noqa: SIM118
    for key, value in pairs:
        dict.__setitem__(mapping, key, value)
    for key, value in named.items():
        dict.__setitem__(mapping, key, value)


def from_keys(kind: Callable[..., V], keys: Iterable[object], value: object = None) -> V:
    return kind([(key, value) for key in keys])


def default_item(mapping: defaultdict[object, V], key: object) -> V:
    if mapping.default_factory is None:
        raise KeyError(key)
    mapping[key] = value = mapping.default_factory()
    return value


def extend(container: deque[V], iterable: Iterable[V], at_front: bool) -> None:
    for item in list(iterable) if iterable is container else iterable:
        container.appendleft(item) if at_front else container.append(item)


def joined(first: list[V], second: list[V]) -> list[V]:
    result = first.copy()
    result.extend(second)
    return result


def repeated(items: list[V], count: int) -> list[V]:
    result = items.copy()
    result.clear()
    for _ in range(count):
        result.extend(items)
    return result


def insert(items: list[V], position: int, item: V) -> None:
    if len(items) == getattr(items, "maxlen", -1):
        raise IndexError("deque already at its maximum size")
    position = max(position + len(items), 0) if position < 0 else min(position, len(items))
    items.append(item)
    for i in range(len(items) - 1, position, -1):
        items[i] = items[i - 1]
    items[position] = item


def pop(items: list[V], position: int) -> V:
    item = items[position]
    for i in range(position % len(items) + 1, len(items)):
        items[i - 1] = items[i]
    items.pop()
    return item


def replace_slice(items: list[V], key: slice, values: Iterable[V] = ()) -> None:
    start = 0 if key.start is None else len(items[: key.start])
    stop = max(start, len(items[: key.stop]))
    lists.replace_contents(items, items[:start] + list(values) + items[stop:])


def rotate(items: deque[object], count: int = 1) -> None:
    for _ in range(count % len(items) if items else 0):
        items.appendleft(items.pop())


def reverse(items: list[object]) -> None:
    for i in range(len(items) // 2):
        items[i], items[-1 - i] = items[-1 - i], items[i]


def picked(items: list[V], start: int, step: int, count: int) -> list[V]:
    return [items[start + i * step] for i in range(count)]


def taken_out(items: Sequence[object], as_array: Callable[[Any], object]) -> list[object]:
    found: list[object] = []
    for i in range(len(items)):
        if (item := items[i]) is None:
            raise RunError("a list that is made into an array still holds None")
        found.append(as_array(item) if isinstance(item, (list, deque, tuple, np.ndarray)) else item)
    return found


def column(rows: Iterable[Sequence[V]], position: int) -> list[V]:
    return [row[position] for row in rows]


def sequence_contains(items: list[object], wanted: object) -> bool:
    return any(comparing.is_same_object(item, wanted) or item == wanted for item in items)


def sequence_count(items: list[object], wanted: object) -> int:
    return sum(1 for item in items if comparing.is_same_object(item, wanted) or item == wanted)


def sequence_index(items: list[V], wanted: V, start: int = 0, stop: int | None = None) -> int:
    start = max(start + len(items), 0) if start < 0 else start
    for i, item in enumerate(items if start == 0 and stop is None else items[start:stop]):
        if comparing.is_same_object(item, wanted) or item == wanted:
            return start + i
    raise ValueError(f"{wanted!r} is not in list")


def sequence_remove(items: list[object], wanted: object) -> None:
    del items[sequence_index(items, wanted)]


def sequence_sort(items: list[object], *, key: Any = None, reverse: bool = False) -> None:
    keys = items if key is None else [key(item) for item in items]
    ordered = [items[i] for i in comparing.sorting_order(keys, reverse)]
    lists.replace_contents(items, ordered)


@serves(sorted)
def sorted_(iterable: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(tables.in_any_order(iterable) if key is None else iterable)
    items.sort(key=key, reverse=reverse)
    return items


def compare_sequences(compare: Callable[..., object], a: Sequence[V], b: Sequence[V]) -> object:
    is_equality = compare is operator.eq or compare is operator.ne
    if is_equality and len(a) != len(b):
        return compare is operator.ne
    for x, y in zip(a, b):
        if boxes.is_endless(x) and boxes.is_endless(y) and isinstance(x, tuple):
            if isinstance(y, tuple):
                raise RunError(_TOO_DEEP)
            return compare is operator.ne if is_equality else compare(x, y)
        if not (comparing.is_same_object(x, y) or x == y):
            return compare is operator.ne if is_equality else compare(x, y)
    return compare(len(a), len(b))


def _compared(compare: Callable[..., object], a: tuple[V, ...], b: tuple[V, ...]) -> object:
    return compare_sequences(compare, a, b) if isinstance(b, tuple) else NotImplemented


def hash_of_items(items: Iterable[object]) -> object:
    total: Any = 0
    for item in items:
        total = hashing.combined(total, item)
    return total


# The methods of a tuple whose length is known only at run time.
OF_TUPLES: dict[str, Callable[..., object]] = {
    "__add__": lambda a, b: (*a, *b) if isinstance(b, tuple) else NotImplemented,
    "__radd__": lambda a, b: (*b, *a) if isinstance(b, tuple) else NotImplemented,
    "__mul__": lambda a, times: tuple(list(a) * times),
    "__rmul__": lambda a, times: tuple(list(a) * times),
    "count": sequence_count,
    "index": sequence_index,
    "__eq__": lambda a, b: _compared(operator.eq, a, b),
    "__ne__": lambda a, b: _compared(operator.ne, a, b),
    "__lt__": lambda a, b: _compared(operator.lt, a, b),
    "__le__": lambda a, b: _compared(operator.le, a, b),
    "__gt__": lambda a, b: _compared(operator.gt, a, b),
    "__ge__": lambda a, b: _compared(operator.ge, a, b),
}


def equal_mappings(a: dict[object, object], b: dict[object, object]) -> bool:
    if isinstance(a, OrderedDict) and isinstance(b, OrderedDict) and list(a) != list(b):
        return False
    return len(a) == len(b) and all(key in b and (a[key],) == (b[key],) for key in a)


def fill_with_default(mapping: Any, factory: Any = None, /, *args: Any, **kwargs: Any) -> None:
    mapping.default_factory = factory
    update(mapping, *args, **kwargs)
