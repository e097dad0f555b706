"""Builtins that loop or branch, written in Python so that they are converted like any code."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from tostatic.runtime.storage import UNBOUND, Marker
from tostatic.stage import attributes, builtin_calls, draws, tables
from tostatic.stage.libraries import serves

_NOTHING: Any = Marker("NOTHING")
_COMPENSATES_FLOATS = sys.version_info >= (3, 12)
_MOST_PARTS = 64  # Forty span all floats, unless the terms were made to leave gaps.
_COMPENSATES_ALL = sys.version_info >= (3, 14)  # Complex numbers, and ints among floats.
_HAS_KEYWORDS = sys.version_info >= (3, 14)  # For `map` and `reduce`.

# Iteration


def drive(iterator: Any, body: Any) -> None:
    while True:
        try:
            item = next(iterator)
        except StopIteration:
            return
        body(item)


def next_or(method: Any, default: Any) -> Any:
    try:
        return method()
    except StopIteration:
        return default


def by_index(sequence: Any) -> Iterator[Any]:
    position = 0
    while (item := _item_or_nothing(sequence, position)) is not _NOTHING:
        yield item
        position += 1


def _item_or_nothing(sequence: Any, position: int) -> Any:
    try:
        return sequence[position]
    except IndexError:
        return _NOTHING


def by_index_backward(sequence: Any) -> Iterator[Any]:
    return (sequence[i] for i in range(len(sequence) - 1, -1, -1))


def until(function: Any, sentinel: Any) -> Iterator[Any]:
    while (item := function()) != sentinel:
        yield item


def zipped(iterables: Any, strict: bool) -> Iterator[Any]:
    others = [iter(iterable) for iterable in iterables[1:]]
    for first in iterables[0] if iterables else ():
        row = (first,)
        for iterator in others:
            if (item := next(iterator, _NOTHING)) is _NOTHING:
                if strict:
                    raise ValueError("zip() arguments differ in length")
                return
            row = (*row, item)  # type: ignore[assignment]
        yield row
    if strict and any([next(iterator, _NOTHING) is not _NOTHING for iterator in others]):  # noqa: C419
        raise ValueError("zip() arguments differ in length")


def enumerated(iterator: Any, count: int) -> Iterator[Any]:
    for item in iterator:
        yield count, item
        count += 1


@serves(map)
def map_(function: Any, *iterables: Any, strict: Any = _NOTHING) -> Iterator[Any]:
    if strict is not _NOTHING and not _HAS_KEYWORDS:
        raise TypeError("map() takes no keyword arguments")
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*row) for row in zip(*iterables, strict=strict is not _NOTHING and strict))


@serves(filter)
def filter_(function: Any, iterable: Any) -> Iterator[Any]:
    return (item for item in iterable if (item if function is None else function(item)))


# Reductions


@serves(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    """Python keeps what rounding loses, until it meets an item for whose type it has no loop."""
    lost, lost_imag, may_compensate = 0.0, 0.0, _COMPENSATES_FLOATS
    for item in tables.in_any_order(iterable):
        if not _COMPENSATES_FLOATS:
            start = start + item
        elif _is_float_term(item) and type(start) is float and may_compensate:
            start, lost = _compensated(start, lost, float(item))
        elif isinstance(item, int) and type(start) is float and _fits(item):
            start = start + item
        elif _is_complex_term(item) and type(start) is complex and may_compensate:
            real, lost = _compensated(start.real, lost, float(item.real))
            imag = start.imag
            if type(item) is complex:
                imag, lost_imag = _compensated(imag, lost_imag, item.imag)
            start = complex(real, imag)
        else:
            total = _with_lost(start, lost, lost_imag) + item
            may_compensate = _has_next_loop(start, item, total) and may_compensate
            start, lost, lost_imag = total, 0.0, 0.0
    return _with_lost(start, lost, lost_imag)


def _is_float_term(item: Any) -> bool:
    return type(item) is float or (_COMPENSATES_ALL and isinstance(item, int))


def _is_complex_term(item: Any) -> bool:
    return _COMPENSATES_ALL and (type(item) is complex or isinstance(item, (int, float)))


def _fits(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _has_next_loop(start: Any, item: Any, total: Any) -> bool:
    """Python's loops are for ints, floats and complex numbers, in that order."""
    if type(total) is int:
        return type(start) is int and type(item) in (int, bool) and _fits(total)
    if type(total) is float:
        return type(start) is int and _fits(start)
    return type(total) is complex and (type(start) is int or type(start) is float)


def _compensated(total: float, lost: float, term: float) -> tuple[float, float]:
    new = total + term
    return new, lost + ((total - new) + term if abs(total) >= abs(term) else (term - new) + total)


def _with_lost(total: Any, lost: float, lost_imag: float = 0.0) -> Any:
    if _COMPENSATES_ALL and (lost or lost_imag) and type(total) is complex:
        return complex(_with_lost(total.real, lost), _with_lost(total.imag, lost_imag))
    return total + lost if lost and type(total) is float and math.isfinite(lost) else total


@serves(math.prod)
def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@serves(math.fsum)
def fsum(iterable: Any, /) -> float:
    """Shewchuk's method: the sum is held exactly, in floats that share no bit, smallest first."""
    parts, count, infinite = [0.0] * _MOST_PARTS, 0, 0.0
    has_nan = False
    for item in iterable:
        term = float(item)
        if not math.isfinite(term):
            has_nan |= math.isnan(term)
            infinite += 0.0 if math.isnan(term) else term
            term, count = 0.0, 0
        kept = 0
        for position in range(count):
            term, lost = _compensated(term, 0.0, parts[position])
            parts[kept] = lost
            kept += lost != 0
        if not math.isfinite(term):
            raise OverflowError("intermediate overflow in fsum")
        parts[kept], count = term, kept + 1
    if math.isnan(infinite):
        raise ValueError("-inf + inf in fsum")
    return math.nan if has_nan else infinite or _rounded_sum(parts, count)


def _rounded_sum(parts: list[float], count: int) -> float:
    total = lost = 0.0
    while count > 0 and not lost:
        count -= 1
        total, lost = _compensated(total, 0.0, parts[count])
    # What was lost may be half of the last place, and then the parts below break the tie.
    leans = count > 0 and (lost < 0) == (parts[count - 1] < 0)
    other = total + 2 * lost
    return other if leans and other - total == 2 * lost else total


@serves(math.dist)
def dist(p: Any, q: Any, /) -> float:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


@serves(any)
def any_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@serves(all)
def all_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(beats: Any, iterable: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    best = None
    for item in tables.in_any_order(iterable) if key is None else iterable:
        score = item if key is None else key(item)
        if best is None or beats(score, best[0]):
            best = score, item
    if best is not None:
        return best[1]
    if default is _NOTHING:
        raise ValueError(f"{'min' if beats is operator.lt else 'max'}() arg is an empty sequence")
    return default


@serves(functools.reduce)
def reduce(
    function: Any, iterable: Any, value: Any = _NOTHING, /, *, initial: Any = _NOTHING
) -> Any:
    if initial is not _NOTHING:
        if value is not _NOTHING or not _HAS_KEYWORDS:
            raise TypeError("reduce() got an unexpected keyword argument 'initial'")
        value = initial
    for item in iterable:
        value = item if value is _NOTHING else function(value, item)
    if value is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return value


# Containers


def collect(iterable: Any) -> list[Any]:
    return [item for item in iterable]  # noqa: C416


def fill(base: type, container: Any, /, *args: Any, **kwargs: Any) -> None:
    if issubclass(base, dict):
        update(container, *args, **kwargs)
    elif args:
        (base.update if base is set else base.extend)(container, args[0])  # type: ignore[attr-defined]


def update(mapping: Any, other: Any = (), /, **named: Any) -> None:
    pairs = [(key, other[key]) for key in other.keys()] if hasattr(other, "keys") else other  # noqa: SIM118
    for key, value in pairs:
        dict.__setitem__(mapping, key, value)
    for key, value in named.items():
        dict.__setitem__(mapping, key, value)


def from_keys(kind: Any, keys: Any, value: Any = None) -> Any:
    return kind([(key, value) for key in keys])


def default_item(mapping: Any, key: Any) -> Any:
    if mapping.default_factory is None:
        raise KeyError(key)
    mapping[key] = value = mapping.default_factory()
    return value


def extend(container: Any, iterable: Any, at_front: bool) -> None:
    for item in list(iterable) if iterable is container else iterable:
        container.appendleft(item) if at_front else container.append(item)


def joined(first: Any, second: Any) -> Any:
    result = first.copy()
    result.extend(second)
    return result


def repeated(items: Any, count: int) -> Any:
    result = items.copy()
    result.clear()
    for _ in range(count):
        result.extend(items)
    return result


def insert(items: Any, position: int, item: Any) -> None:
    if len(items) == getattr(items, "maxlen", -1):
        raise IndexError("deque already at its maximum size")
    position = max(position + len(items), 0) if position < 0 else min(position, len(items))
    items.append(item)
    for i in range(len(items) - 1, position, -1):
        items[i] = items[i - 1]
    items[position] = item


def pop(items: Any, position: int) -> Any:
    item = items[position]
    for i in range(position % len(items) + 1, len(items)):
        items[i - 1] = items[i]
    items.pop()
    return item


def replace_slice(items: Any, key: slice, values: Any = ()) -> None:
    start = 0 if key.start is None else len(items[: key.start])
    stop = max(start, len(items[: key.stop]))
    builtin_calls.replace_contents(items, items[:start] + list(values) + items[stop:])


def rotate(items: Any, count: int = 1) -> None:
    for _ in range(count % len(items) if items else 0):
        items.appendleft(items.pop())


def column(rows: Any, position: int) -> list[Any]:
    return [row[position] for row in rows]


def sequence_contains(items: Any, wanted: Any) -> bool:
    return any(builtin_calls.is_same_object(item, wanted) or item == wanted for item in items)


def sequence_count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if builtin_calls.is_same_object(item, wanted) or item == wanted)


def sequence_index(items: Any, wanted: Any, start: int = 0, stop: int | None = None) -> int:
    start = max(start + len(items), 0) if start < 0 else start
    for i, item in enumerate(items if start == 0 and stop is None else items[start:stop]):
        if builtin_calls.is_same_object(item, wanted) or item == wanted:
            return start + i
    raise ValueError(f"{wanted!r} is not in list")


def sequence_remove(items: Any, wanted: Any) -> None:
    del items[sequence_index(items, wanted)]


def sequence_sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    keys = items if key is None else [key(item) for item in items]
    ordered = [items[i] for i in builtin_calls.sorting_order(keys, reverse)]
    builtin_calls.replace_contents(items, ordered)


def stable_order(columns: Any, reverse: bool) -> Any:
    """A reverse sort is that of the reversed list, reversed."""
    step = -1 if reverse else 1
    order = np.arange(len(columns[0]))[::step]
    for keys in reversed(columns):
        order = order[np.argsort(keys[order], kind="stable")]
    return order[::step]


def ranks(keys: Any) -> list[int]:
    """Numbers that sort as `keys` do."""
    return [sum(1 for other in keys if other < key) for key in keys]


@serves(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(tables.in_any_order(iterable) if key is None else iterable)
    items.sort(key=key, reverse=reverse)
    return items


def compare_sequences(compare: Any, a: Any, b: Any) -> Any:
    is_equality = compare is operator.eq or compare is operator.ne
    if is_equality and len(a) != len(b):
        return compare is operator.ne
    for x, y in zip(a, b):
        if not (builtin_calls.is_same_object(x, y) or x == y):
            return compare is operator.ne if is_equality else compare(x, y)
    return compare(len(a), len(b))


def equal_mappings(a: Any, b: Any) -> bool:
    if isinstance(a, OrderedDict) and isinstance(b, OrderedDict) and list(a) != list(b):
        return False
    return len(a) == len(b) and all(key in b and (a[key],) == (b[key],) for key in a)


def not_equal(a: Any, b: Any) -> Any:
    answer = a.__eq__(b)
    return answer if answer is NotImplemented else not answer


class Namespace(MutableMapping[str, Any]):
    """`vars(owner)`."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        if (value := attributes.stored(self.owner, name)) is UNBOUND:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        attributes.store_directly(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        attributes.store_directly(self.owner, name, UNBOUND)

    def __iter__(self) -> Iterator[str]:
        return iter(attributes.stored_names(self.owner))

    def __len__(self) -> int:
        return len(attributes.stored_names(self.owner))

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: Any) -> dict[str, Any]:
        return dict(self) | other


def with_(manager: Any, body: Any) -> None:
    if builtin_calls.run_inside(manager, body):
        return
    if not hasattr(type(manager), "__enter__") or not hasattr(type(manager), "__exit__"):
        raise TypeError(f"{type(manager).__name__!r} object is not a context manager")
    value, failed = manager.__enter__(), False
    try:
        body(value)
    except BaseException as error:
        failed = True
        if not manager.__exit__(type(error), error, builtin_calls.traceback_here()):
            raise
    finally:
        if not failed:
            manager.__exit__(None, None, None)


def attribute_or(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


@serves(hasattr)
def hasattr_(owner: Any, name: str) -> bool:
    return attribute_or(owner, name, _NOTHING) is not _NOTHING


def getter(description: Any, owner: Any) -> Any:
    kind, keys = description
    values = [
        owner[key] if kind is operator.itemgetter else reduce(getattr, key.split("."), owner)
        for key in keys
    ]
    return values[0] if len(keys) == 1 else tuple(values)


def fill_with_default(mapping: Any, factory: Any = None, /, *args: Any, **kwargs: Any) -> None:
    mapping.default_factory = factory
    update(mapping, *args, **kwargs)


def shuffle(stream: Any, x: Any, axis: int = 0) -> None:
    items = np.swapaxes(x, 0, axis) if axis else x
    order = draws.shuffled_order(stream, len(items))
    if isinstance(items, np.ndarray):
        items[:] = items[order]
    else:
        builtin_calls.replace_contents(items, [items[i] for i in order])


def choose(method: Any, stream: Any, /, population: Any, *args: Any, **kwargs: Any) -> Any:
    chosen = method(stream, range(len(population)), *args, **kwargs)
    return [population[i] for i in chosen] if isinstance(chosen, list) else population[chosen]


def member(members: Any, value: Any) -> Any:
    for candidate in members:
        if candidate is value or candidate.value == value:
            return candidate
    missing = type(members[0])._missing_
    if missing.__module__ != "enum" and (found := missing(value)) is not None:
        return found
    raise ValueError(f"{value!r} is not a valid {type(members[0]).__qualname__}")


def add_note(error: Any, note: str) -> None:
    error.__notes__ = [*getattr(error, "__notes__", ()), note]
