"""Notices that an iterator changes an earlier item, of which the program has kept a copy."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tostatic.errors import Interference
from tostatic.runtime import changes, result_forms, write_back
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.steps import Build, Run
from tostatic.runtime.storage import CONTENTS

Look = tuple[Any, Hashable, list[object]]  # An object, its place, and what that has held.


class Watcher:
    """Stands for an iterator, through all the tries of one call.

    It looks at the last item after each step, and at an older array when its memory comes again.
    changes: for each that it has seen, whether it came with the end. fatal: those that would show.
    """

    def __init__(self, iterator: Iterator[object], path: str, objects: HostObjects) -> None:
        self.iterator, self.path, self.objects = iterator, path, objects
        self.changes, self.fatal = set[bool](), set[bool]()
        self._older: dict[Hashable, tuple[weakref.ref[np.ndarray], list[object]]] = {}

    def __iter__(self) -> Watcher:
        return self

    def __next__(self) -> object:
        """It keeps no reference to an item, which would pass for one of the caller's."""
        last = tuple(item for path, item in self.objects.last_items() if path == self.path)
        before = [(owner, key, _look(owner, key)) for owner, key in _places(last)]
        for array, _, held in (entry for entry in before if entry[1] is ...):
            self._older[_address(array)] = weakref.ref(_memory(array)), held
        try:
            item = next(self.iterator)
        except StopIteration:
            self._compare(before, is_end=True)
            raise
        for array in (owner for owner, key in _places(item) if key is ...):
            if (older := self._older.get(_address(array))) and older[0]() is _memory(array):
                before.append((array, ..., older[1]))
        self._compare(before, is_end=False)
        return item

    def check(self) -> None:
        if self.changes & self.fatal:
            raise Interference(
                f"`{self.path}` has changed one of its earlier items, which the compiled function "
                "keeps as it was. Take a `.copy()` of what you keep."
            )

    def _compare(self, before: list[Look], is_end: bool) -> None:
        if not all(write_back.are_same(old, _look(owner, key)) for owner, key, old in before):
            self.changes.add(is_end)
            self.check()


def _look(owner: object, key: Hashable) -> list[object]:
    return changes.look(key, changes.WHOLE, owner)


def _address(array: np.ndarray) -> Hashable:
    return array.ctypes.data, array.shape, array.strides


def _memory(array: np.ndarray) -> np.ndarray:
    return array.base if type(array.base) is np.ndarray else array


def _places(value: Any) -> Iterator[tuple[Any, Hashable]]:
    if type(value) is np.ndarray:
        if value.dtype.kind in "biufc":
            yield value, ...
    elif type(value) in (dict, list) or isinstance(value, tuple):
        if not isinstance(value, tuple):
            yield value, CONTENTS
        for inner in value.values() if type(value) is dict else value:
            yield from _places(inner)
    elif dataclasses.is_dataclass(type(value)):
        yield from _places(getattr(value, "__dict__", None))


def real_part(key: int, position: int, copy: Build, run: Run) -> object:
    """That of the last item, for a program that hands it out. Views go by the copy's layout."""
    made: Any = copy(run)
    real = result_forms.real_parts(run.streams.items_taken[key])[position]
    is_unlike = type(made) is np.ndarray and (made.shape, made.strides) != (
        real.shape,
        real.strides,
    )
    return made if is_unlike else real
