"""itertools, written in Python so that it is converted."""

from __future__ import annotations

import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.runtime.storage import Marker
from tostatic.stage.core import callees
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import adapts
from tostatic.stage.libraries.stdlib import arrangements
from tostatic.stage.loops import iteration

callees.prelude(__name__)

Function = Callable[..., object]
Values = Iterable[object]
Tuples = Iterator[tuple[object, ...]]
_NOTHING: object = Marker("NOTHING")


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
    stop = part.stop
    for i, item in enumerate(() if stop == 0 and start == 0 else iterable):
        if i >= start and (i - start) % step == 0:
            yield item
        if stop is not None and i + 1 >= stop and i + 1 >= start:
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


@serves(itertools.dropwhile)
def dropwhile(test: Function, iterable: Values) -> Iterator[object]:
    has_begun = False
    for item in iterable:
        if has_begun or not test(item):
            has_begun = True
            yield item


@serves(itertools.filterfalse)
def filterfalse(test: Function | None, iterable: Values) -> Iterator[object]:
    return (item for item in iterable if not (item if test is None else test(item)))


@serves(itertools.compress)
def compress(data: Values, selectors: Values) -> Iterator[object]:
    return (item for item, is_selected in zip(data, selectors) if is_selected)


@serves(itertools.zip_longest)
def zip_longest(*iterables: Values, fillvalue: object = None) -> Tuples:
    sources = [(item for item in iterable) for iterable in iterables]  # Which stay exhausted.
    while True:
        row: tuple[object, ...] = ()
        has_item = False
        for source in sources:
            item = next(source, _NOTHING)
            has_item |= item is not _NOTHING
            row = (*row, fillvalue if item is _NOTHING else item)
        if not has_item:
            return
        yield row


@serves(itertools.tee)
def tee(iterable: Values, n: int = 2, /) -> tuple[Values, ...]:
    if (n := arrangements.width(n)) < 0:
        raise ValueError("n must be >= 0")
    source = iter(iterable)
    queues: list[deque[object]] = [deque() for _ in (None,) * n]
    return tuple([_branch(source, own, queues) for own in queues])


def _branch(source: Iterator[object], own: deque[object], queues: list[deque[object]]) -> Values:
    while True:
        if own:
            item = own.popleft()
        elif (item := next(source, _NOTHING)) is _NOTHING:
            return
        else:
            for queue in queues:
                if queue is not own:
                    queue.append(item)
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
def product(*iterables: Values, repeat: int = 1) -> Tuples:
    if (repeat := arrangements.width(repeat)) < 0:
        raise ValueError("repeat argument cannot be negative")
    pools = [_pool(x) for x in iterables if repeat] * repeat
    return _product(tuple(pools[:-1]), pools[-1]) if pools else iter([()])


def _product(pools: tuple[Values, ...], last: Values) -> Tuples:
    """The last pool has a loop of its own, which needs no division."""
    for rank in arrangements.ranks(arrangements.count_of_products(*pools), *pools):
        head = arrangements.one_of_each(rank, *pools)
        for item in last:
            yield (*head, item)


def _pool(iterable: Any) -> Any:
    """What `tuple(iterable)` holds, in a form that a loop need not unroll."""
    if type(iterable) is np.ndarray and iterable.ndim:
        return iterable.copy() if iterable.ndim == 1 else iterable  # Rows are views.
    if type(iterable) is range or (isinstance(iterable, jax.Array) and iterable.ndim):
        return iterable
    return list(iterable)


def _width(r: object) -> int:
    if (length := arrangements.width(r)) < 0:
        raise ValueError("r must be non-negative")
    return length


@serves(itertools.combinations)
def combinations(iterable: Values, r: int) -> Tuples:
    return _combinations(_pool(iterable), _width(r), 1)


@serves(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Values, r: int) -> Tuples:
    return _combinations(_pool(iterable), _width(r), 0)


def _combinations(pool: Sequence[object], r: int, gap: int) -> Tuples:
    """gap: the least distance between two positions."""
    positions = arrangements.first_combination(r, gap)
    slots = len(pool) if gap or not r else len(pool) + r - 1
    for _ in arrangements.ranks(math.comb(slots, r), pool):
        yield arrangements.picked(pool, positions)
        positions = arrangements.next_combination(positions, len(pool), gap)


@serves(itertools.permutations)
def permutations(iterable: Values, r: int | None = None) -> Tuples:
    pool = _pool(iterable)
    r = _width(len(pool) if r is None else r)
    ranks = arrangements.ranks(math.perm(len(pool), r), pool)
    return (arrangements.picked(pool, arrangements.permutation(i, len(pool), r)) for i in ranks)
