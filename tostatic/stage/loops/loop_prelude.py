"""Ways to iterate, written in Python so that they are converted like any code."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from tostatic.runtime.storage import Marker
from tostatic.stage.core import callees
from tostatic.stage.core.callees import serves

callees.prelude(__name__)

_NOTHING: Any = Marker("NOTHING")

_HAS_KEYWORDS = sys.version_info >= (3, 14)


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


def collect(iterable: Any) -> list[Any]:
    return [item for item in iterable]  # noqa: C416
