"""What NumPy computes for dates and durations, on their ticks. It is converted like any code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.stage.core import callees, exceptions

callees.prelude(__name__)

Ticks = Any  # An array of int64, or such a scalar.
NAT = np.int64(-(2**63))
_FEW = 256  # Items for each key.
_ERA = 146097  # The days of 400 years.
_EPOCH = 719468  # The days from 1 March of the year 0 to 1970.


def _unless(is_missing: Any, ticks: Ticks) -> Ticks:
    return np.where(is_missing, NAT, ticks)[()]


def _either(a: Ticks, b: Ticks) -> Any:
    return (a == NAT) | (b == NAT)


def _nonzero(divisor: Any) -> Any:
    return np.where(divisor == 0, 1, divisor)


def _truncated(is_missing: Any, number: Any) -> Ticks:
    is_missing = is_missing | ~np.isfinite(number)
    return _unless(is_missing, np.where(is_missing, 0, number).astype(np.int64))


# Ufuncs


def additive(ufunc: np.ufunc, a: Ticks, b: Ticks) -> Ticks:
    return _unless(_either(a, b), ufunc(a, b))


def comparison(ufunc: np.ufunc, a: Ticks, b: Ticks) -> Any:
    return ufunc(a, b) | _either(a, b) if ufunc is np.not_equal else ufunc(a, b) & ~_either(a, b)


def is_nat(ufunc: np.ufunc, a: Ticks) -> Any:
    return a != NAT if ufunc is np.isfinite else (a == NAT) & (ufunc is not np.isinf)


def scaled(ufunc: np.ufunc, a: Ticks, factor: Any) -> Ticks:
    product = np.multiply(a, factor)
    return _truncated(a == NAT, product) if factor.dtype.kind == "f" else _unless(a == NAT, product)


def scaled_from_left(ufunc: np.ufunc, factor: Any, a: Ticks) -> Ticks:
    return scaled(ufunc, a, factor)


def shared_out(ufunc: np.ufunc, a: Ticks, divisor: Any) -> Ticks:
    """Both `/` and `//` round towards zero."""
    if divisor.dtype.kind == "f":
        return _truncated(a == NAT, a / divisor)
    is_missing, divisor = (a == NAT) | (divisor == 0), _nonzero(divisor)
    whole = np.where(a == NAT, 0, a)
    return _unless(is_missing, (whole - np.fmod(whole, divisor)) // divisor)


def ratio(ufunc: np.ufunc, a: Ticks, b: Ticks) -> Any:
    return np.where(_either(a, b), np.nan, a) / b.astype(np.float64)


def quotient(ufunc: np.ufunc, a: Ticks, b: Ticks) -> Any:
    return np.where(_either(a, b), 0, a) // b


def remainder(ufunc: np.ufunc, a: Ticks, b: Ticks) -> Ticks:
    return _unless(_either(a, b) | (b == 0), np.where(a == NAT, 0, a) % b)


def both(ufunc: np.ufunc, a: Ticks, b: Ticks) -> tuple[Any, Ticks]:
    return quotient(ufunc, a, b), remainder(ufunc, a, b)


def as_ints(ufunc: np.ufunc, *ticks: Ticks) -> Ticks:
    return ufunc(*ticks)


def with_nat_last(ufunc: np.ufunc, a: Ticks, b: Ticks) -> Ticks:
    return np.add(ufunc(np.subtract(a, 1), np.subtract(b, 1)), 1)


# Other functions


def summed(function: Callable[..., Any], a: Ticks, *args: object, **kwargs: object) -> Ticks:
    return _unless(function(a == NAT, *args, **kwargs) > 0, function(a, *args, **kwargs))


def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(a, axis, keepdims=keepdims) / np.sum(
        np.ones(np.shape(a), int), axis, None, None, keepdims
    )


def median(a: Any, axis: int | None = None) -> Any:
    lines = np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, 0), 0)
    middle = mean(lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1], 0)
    return np.where(np.isnat(lines[-1]), lines[-1], middle)[()] if len(lines) else middle


def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    raised = np.copy(a)[()] if a_min is None else np.maximum(a, a_min)
    return raised if a_max is None else np.minimum(raised, a_max)


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    given, tests = np.asarray(element), np.asarray(test_elements)
    dtype = np.result_type(given.dtype, tests.dtype)
    ticks = [x.astype(dtype).astype(np.int64) for x in (given, tests)]
    return np.asarray((np.isin(ticks[0], ticks[1]) & (ticks[0] != NAT)) != invert)


def arange(start: Any, stop: Any, step: Any = 1) -> Any:
    if type(start) not in (np.datetime64, np.timedelta64) or type(stop) is not type(start):
        exceptions.refuse("this form of `np.arange`", "Pass two dates, or two durations.")
    dtype = (start + (stop - start) + step).dtype
    ends = [int(x.astype(np.int64)) for x in (start.astype(dtype), stop.astype(dtype))]
    by = int((start.astype(dtype) - start.astype(dtype) + step).astype(np.int64))
    if NAT in (*ends, by) or not by:
        raise ValueError("arange: cannot use NaT, or a step of zero")
    return (np.arange(len(range(ends[0], ends[1], by))) * by + ends[0]).view(dtype)


def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    """For a few keys, it reads only the items that it compares."""
    given, wanted = np.asarray(a), np.asarray(v)
    dtype = np.result_type(given.dtype, wanted.dtype)
    ticks, keys = (np.asarray(x, dtype).view(np.int64) for x in (given, wanted))
    if keys.size * _FEW > len(ticks):
        return np.searchsorted(np.subtract(ticks, 1), np.subtract(keys, 1), side)
    found = np.empty(keys.size, np.intp)
    for position, key in enumerate(np.subtract(keys, 1).ravel()):
        low, high = 0, len(ticks)
        while low < high:
            item = np.subtract(ticks[middle := (low + high) // 2], 1)
            is_before = item < key if side == "left" else item <= key
            low, high = (middle + 1, high) if is_before else (low, middle)
        found[position] = low
    return found.reshape(keys.shape).copy()[()]


def sort_in_place(a: Any, /, *args: Any, **kwargs: Any) -> None:
    a[...] = np.sort(a, *args, **kwargs)


def fill(a: Any, /, value: object) -> None:
    a[...] = value


# Units


def rescaled(ticks: Ticks, times: int, by: int) -> Ticks:
    return _unless(ticks == NAT, np.multiply(ticks, times) // by)


def from_floats(number: Any) -> Ticks:
    return _truncated(False, number)


def months_of_days(days: Ticks) -> Ticks:
    """Years begin in March here, so that a leap day is the last of its year."""
    eras = np.add(days, _EPOCH) // _ERA
    day = np.subtract(np.add(days, _EPOCH), eras * _ERA).astype(np.uint32)  # It divides faster.
    year = (day - day // 1460 + day // 36524 - day // (_ERA - 1)) // 365
    month = (5 * (day - (365 * year + year // 4 - year // 100)) + 2) // 153
    return _unless(days == NAT, (eras * 400 - 1970) * 12 + (year * 12 + month + 2))


def days_of_months(months: Ticks) -> Ticks:
    years, month = np.divmod(np.add(np.where(months == NAT, 0, months), 1970 * 12 - 2), 12)
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * month + 2) // 5
    return _unless(months == NAT, days - _EPOCH)
