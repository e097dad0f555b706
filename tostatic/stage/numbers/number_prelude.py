"""Casts of numbers on their way into an array, written in Python so that they are converted."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tostatic.stage.core import callees, operations

callees.prelude(__name__)


def as_element(number: complex, dtype: np.dtype) -> object:
    array = np.empty((), dtype)
    array[()] = number
    return array[()]


def each_as_stored(items: Iterable[object], dtype: np.dtype) -> list[object]:
    return [operations.as_stored(item, dtype) for item in items]
