"""itertools, heapq, bisect and the like, written in Python so that they are converted."""

from __future__ import annotations

import bisect
import heapq
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tostatic.base import python_internals
from tostatic.runtime.storage import Marker
from tostatic.stage.core import callees, exceptions
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import adapts
from tostatic.stage.loops import iteration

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


# Iterators


@serves(itertools.count)
def count(start: int = 0, step: int = 1) -> Iterator[object]:
    while True:
        yield start
        start = start + step


@serves(itertools.cycle)
def cycle(iterable: Values) -> Iterator[object]:
    is_lazy = isinstance(iterable, Iterator)
    return _cycle(iterable, []) if is_lazy else _cycle((), list(iterable))


def _cycle(unseen: Values, seen: list[object]) -> Iterator[object]:
    for item in unseen:
        seen.append(item)
        yield item
    position = 0
    while seen:
        yield seen[position]
        position = (position + 1) % len(seen)


@serves(itertools.repeat)
def repeat(object: object, times: int | None = None) -> Iterator[object]:
    return (object for _ in (count() if times is None else range(times)))


@serves(itertools.chain)
def chain(*iterables: Values) -> Iterator[object]:
    return chain_from(None, iterables)


def chain_from(_: object, iterables: Iterable[Values]) -> Iterator[object]:
    for iterable in iterables:
        yield from iterable


@serves(itertools.islice)
def islice(iterable: Values, *ends: int | None) -> Iterator[object]:
    part = slice(*ends)
    start, step = part.start or 0, part.step or 1
    for i, item in enumerate(() if part.stop == 0 else iterable):
        if i >= start and (i - start) % step == 0:
            yield item
        if part.stop is not None and i + 1 >= part.stop:
            return


@serves(itertools.accumulate)
def accumulate(
    iterable: Values, func: Function | None = None, *, initial: object = None
) -> Iterator[object]:
    if initial is not None:
        yield initial
    for item in iterable:
        initial = item if initial is None else (func or operator.add)(initial, item)
        yield initial


@serves(itertools.pairwise)
def pairwise(iterable: Values) -> Iterator[object]:
    previous = _NOTHING
    for item in iterable:
        if previous is not _NOTHING:
            yield previous, item
        previous = item


@serves(itertools.takewhile)
def takewhile(test: Function, iterable: Values) -> Iterator[object]:
    for item in iterable:
        if not test(item):
            return
        yield item


@serves(itertools.groupby)
class Groups:
    """ahead: the key and the item that have been read, and that no group has given yet."""

    def __init__(self, iterable: Values, key: Function | None = None) -> None:
        self.key, self.source = key, iter(iterable)
        self.count, self.is_in_group = 0, False
        self.ahead: Any = None
        self.target: object = None

    def __iter__(self) -> Groups:
        return self

    def __next__(self) -> tuple[object, Group]:
        self.count += 1
        while self.ahead is None or self.is_in_group:
            self.read()
        self.target, self.is_in_group = (self.ahead[0],), True
        return self.ahead[0], Group(self)

    def read(self) -> None:
        item = next(self.source)
        key = item if self.key is None else self.key(item)
        self.ahead, self.is_in_group = (key, item), self.target == (key,)


class Group:
    def __init__(self, groups: Groups) -> None:
        self.groups, self.number = groups, groups.count

    def __iter__(self) -> Group:
        return self

    def __next__(self) -> object:
        groups = self.groups
        if groups.count == self.number and groups.ahead is None:
            groups.read()
        if groups.count != self.number or not groups.is_in_group:
            raise StopIteration
        item, groups.ahead = groups.ahead[1], None
        return item


adapts(Groups, Group)(iteration.ConvertedIterator)


@serves(itertools.starmap)
def starmap(function: Function, iterable: Iterable[Values]) -> Iterator[object]:
    return (function(*row) for row in iterable)


@serves(itertools.product)
def cartesian(*iterables: Values, repeat: int = 1) -> Iterator[object]:
    return product([x if isinstance(x, range) else list(x) for x in iterables] * repeat)


def product(pools: Sequence[Values]) -> Iterator[tuple[object, ...]]:
    if not pools:
        yield ()
        return
    for head in product(pools[:-1]):
        for item in pools[-1]:
            yield (*head, item)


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
