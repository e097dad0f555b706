"""Casts and powers of numbers, written in Python so that they are converted."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tostatic.stage.core import callees, operations
from tostatic.stage.numbers import long_ints

callees.prelude(__name__)


def as_element(number: complex, dtype: np.dtype) -> object:
    array = np.empty((), dtype)
    array[()] = number
    return array[()]


def each_narrowed(item: object) -> object:
    if isinstance(item, (list, tuple)):
        return [each_narrowed(inner) for inner in item]
    return long_ints.narrowed(item)


def each_as_stored(items: Iterable[object], dtype: np.dtype) -> list[object]:
    return [operations.as_stored(item, dtype) for item in items]


def modular_power(base: int, exponent: int, modulus: int) -> int:
    """`pow`, for long ints."""
    if not modulus:
        raise ValueError("pow() 3rd argument cannot be 0")
    result, base = 1 % modulus, base % modulus
    if exponent < 0:
        base, exponent = _inverse(base, abs(modulus)) % modulus, -exponent
    while exponent > 0:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


def _inverse(number: int, modulus: int) -> int:
    a, b, s, t = modulus, number % modulus, 0, 1
    while b:
        a, b, s, t = b, a % b, t, (s - a // b * t) % modulus
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return s
