"""heapq, bisect and the like, written in Python so that they are converted."""

from __future__ import annotations

import bisect
import heapq
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tostatic.base import python_internals
from tostatic.runtime.storage import Marker
from tostatic.stage.core import callees, exceptions
from tostatic.stage.core.callees import serves

callees.prelude(__name__)

Function = Callable[..., object]
Values = Iterable[object]
Heap = list[object]
_NOTHING: object = Marker("NOTHING")


@serves(python_internals.count_elements)
def count_elements(counts: dict[object, int], iterable: Values) -> None:
    for item in iterable:
        counts[item] = counts.get(item, 0) + 1


@serves(python_internals.Memoised)
def memoised(function: Function, maxsize: int | None, typed: bool, _: object) -> Function:
    """For a function that is decorated inside compiled code, and so forgets at each call."""
    known: dict[object, object] = {}

    def wrapper(*args: object, **kwargs: object) -> object:
        key = (*args, *kwargs.items(), *map(type, (*args, *kwargs.values()) if typed else ()))
        if key not in known:
            known[key] = function(*args, **kwargs)
        if maxsize is None:
            return known[key]
        known[key] = value = known.pop(key)
        if len(known) > maxsize:
            del known[next(iter(known))]
        return value

    def cache_info() -> None:
        exceptions.refuse("`cache_info`", "Count the calls yourself.")

    vars(wrapper).update(cache_clear=known.clear, cache_info=cache_info)
    return wrapper


def from_number(kind: type, number: object, /) -> object:
    """Of `float` and `complex`."""
    if isinstance(number, (str, bytes)):
        raise TypeError(f"must be real number, not {type(number).__name__}")
    return kind(number)


if sys.version_info >= (3, 14):
    serves(operator.is_none)(lambda value: value is None)
    serves(operator.is_not_none)(lambda value: value is not None)


# Heaps and sorted lists


def _serve_heapq(name: str, rule: Any, precedes: Function) -> None:
    """Max-heaps are public from Python 3.14 on. Before, `nsmallest` and `merge` had their own."""
    functions = (getattr(heapq, x) for x in (name, f"_{name}") if hasattr(heapq, x))
    serves(*functions)(lambda *args: rule(precedes, *args))


def _less(a: Any, b: object) -> object:
    return a < b


def _greater(a: object, b: Any) -> object:
    return b < a  # A heap's items need only `__lt__`.


def _push(precedes: Function, heap: Heap, item: object) -> None:
    heap.append(item)
    _rise(precedes, heap, item, len(heap) - 1, 0)


def _rise(precedes: Function, heap: Heap, item: object, hole: int, top: int) -> None:
    while hole > top and precedes(item, heap[(hole - 1) >> 1]):
        heap[hole] = heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap[hole] = item


def _sink(precedes: Function, heap: Heap, item: object, top: int) -> None:
    """As CPython does, so that the list is the same: down to a leaf, and then back up."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not precedes(heap[child], heap[child + 1]):
            child += 1
        heap[hole], hole = heap[child], child
    _rise(precedes, heap, item, hole, top)


def _pop(precedes: Function, heap: Heap) -> object:
    last = heap.pop()
    return _replace(precedes, heap, last) if heap else last


def _replace(precedes: Function, heap: Heap, item: object) -> object:
    first = heap[0]
    _sink(precedes, heap, item, 0)
    return first


def _push_pop(precedes: Function, heap: Heap, item: object) -> object:
    return _replace(precedes, heap, item) if heap and precedes(heap[0], item) else item


def _heapify(precedes: Function, heap: Heap) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(precedes, heap, heap[top], top)


for _name, _rule in {
    "heappush": _push,
    "heappop": _pop,
    "heapreplace": _replace,
    "heappushpop": _push_pop,
    "heapify": _heapify,
}.items():
    _serve_heapq(_name, _rule, _less)
    _serve_heapq(f"{_name}_max", _rule, _greater)


@serves(heapq.merge)
def merge(*iterables: Values, key: Function | None = None, reverse: bool = False) -> Values:
    """As CPython does, but the heap holds each source's number in place of its `__next__`."""
    sources = []
    heap: list[Any] = []
    precedes, sign = (_greater, -1) if reverse else (_less, 1)
    for iterable in iterables:
        sources.append(iter(iterable))
        if (item := next(sources[-1], _NOTHING)) is not _NOTHING:
            heap.append((item if key is None else key(item), sign * len(sources), item))
    _heapify(precedes, heap)
    while heap:
        _, order, item = heap[0]
        yield item
        if (item := next(sources[sign * order - 1], _NOTHING)) is _NOTHING:
            _pop(precedes, heap)
        elif len(heap) == 1:  # The last source needs no keys.
            heap[0] = heap[0][0], order, item
        else:
            _replace(precedes, heap, (item if key is None else key(item), order, item))


def _bisect(
    is_after: Function,
    a: Sequence[object],
    x: object,
    lo: int = 0,
    hi: int | None = None,
    *,
    key: Function | None = None,
) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    hi = len(a) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        if is_after(x, a[middle] if key is None else key(a[middle])):
            lo = middle + 1
        else:
            hi = middle
    return lo


@serves(bisect.bisect_left)
def bisect_left(*args: Any, **kwargs: Any) -> int:
    return _bisect(lambda x, item: item < x, *args, **kwargs)


@serves(bisect.bisect_right)
def bisect_right(*args: Any, **kwargs: Any) -> int:
    return _bisect(lambda x, item: not x < item, *args, **kwargs)


@serves(bisect.insort_left)
def insort_left(a: list[object], x: object, *args: int, key: Function | None = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), *args, key=key), x)


@serves(bisect.insort_right)
def insort_right(a: list[object], x: object, *args: int, key: Function | None = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), *args, key=key), x)
