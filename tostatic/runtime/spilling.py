"""Keeps part of a retry's record in a temporary file, so that memory does not grow with it."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.runtime.result_forms import Outcome, Part, Sighting, Stretch

_DATA = {np.ndarray, tuple, list, frozenset, range, int, float, bool, str}
_DATA |= {Outcome, Sighting, Stretch}


class Spilt(NamedTuple):
    """Stands for the entries at this offset of the file."""

    offset: int


class Spill:
    """Only we write to the file, which has no name. All but plain data stays in memory."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._objects: dict[int, object] = {}
        self._parts: dict[tuple[Part, ...], tuple[Part, ...]] = {}

    def write(self, entries: Sequence[object]) -> Spilt:
        spill, spilt = self, Spilt(self._file.seek(self.size))

        class Writer(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                return spill._kept(value)

        Writer(self._file, pickle.HIGHEST_PROTOCOL).dump(entries)
        self.size = self._file.tell()
        return spilt

    def read(self, spilt: Spilt) -> list[Any]:
        objects = self._objects

        class Reader(pickle.Unpickler):
            def persistent_load(self, number: int) -> object:
                return objects[number]

        self._file.seek(spilt.offset)
        return Reader(self._file).load()

    def close(self) -> None:
        self._file.close()

    def _kept(self, value: Any) -> int | None:
        if type(value) is tuple and value and type(value[0]) is Part:
            value = self._parts.setdefault(value, value)
        elif type(value) in _DATA or isinstance(value, (np.generic, bytes, pickle.PickleBuffer)):
            return None
        self._objects[id(value)] = value
        return id(value)
