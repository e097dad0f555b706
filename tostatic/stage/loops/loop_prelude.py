"""Ways to iterate, written in Python so that they are converted like any code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tostatic.runtime.storage import Marker
from tostatic.stage.core import callees
from tostatic.stage.core.callees import serves

callees.prelude(__name__)

Function = Callable[..., object]
_NOTHING = Marker("NOTHING")
_HAS_KEYWORDS = sys.version_info >= (3, 14)


def item_or(end: Function, method: Function, *args: object) -> object:
    try:
        return method(*args)
    except StopIteration as stop:
        result = stop.value
    return end(result)


def by_index(sequence: Sequence[object]) -> Iterator[object]:
    position = 0
    while (item := _item_or_nothing(sequence, position)) is not _NOTHING:
        yield item
        position += 1


def _item_or_nothing(sequence: Sequence[object], position: int) -> object:
    try:
        return sequence[position]
    except IndexError:
        return _NOTHING


def by_index_backward(sequence: Sequence[object]) -> Iterator[object]:
    return (sequence[i] for i in range(len(sequence) - 1, -1, -1))


def until(function: Callable[[], object], sentinel: object) -> Iterator[object]:
    while True:
        if (item := item_or(lambda _: _NOTHING, function)) is _NOTHING or item == sentinel:
            return
        yield item


def zipped(iterables: Sequence[Iterable[object]], strict: bool) -> Iterator[object]:
    others = [iter(iterable) for iterable in iterables[1:]]
    for first in iterables[0] if iterables else ():
        row: tuple[object, ...] = (first,)
        for iterator in others:
            if (item := next(iterator, _NOTHING)) is _NOTHING:
                if strict:
                    raise ValueError("zip() arguments differ in length")
                return
            row = (*row, item)
        yield row
    if strict and any([next(iterator, _NOTHING) is not _NOTHING for iterator in others]):  # noqa: C419
        raise ValueError("zip() arguments differ in length")


def enumerated(iterator: Iterator[object], count: int) -> Iterator[object]:
    for item in iterator:
        yield count, item
        count += 1


@serves(map)
def map_(
    function: Function, *iterables: Iterable[object], strict: Any = _NOTHING
) -> Iterator[object]:
    if strict is not _NOTHING and not _HAS_KEYWORDS:
        raise TypeError("map() takes no keyword arguments")
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*row) for row in zip(*iterables, strict=strict is not _NOTHING and strict))


@serves(filter)
def filter_(function: Function | None, iterable: Iterable[object]) -> Iterator[object]:
    return (item for item in iterable if (item if function is None else function(item)))


def collect_rows(iterable: Iterable[object]) -> list[object]:
    return [list(row) if isinstance(row, Iterator) else row for row in iterable]


def length_or_none(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, AttributeError):
        return None


def collect(iterable: Iterable[object]) -> list[object]:
    return [item for item in iterable]  # noqa: C416
