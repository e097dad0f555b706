"""Builtins that loop or branch, written in Python so that they are converted like any code."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, SupportsFloat

import jax

from tostatic.runtime.storage import Marker
from tostatic.stage.containers import tables
from tostatic.stage.core import callees
from tostatic.stage.core.callees import serves
from tostatic.stage.python import builtin_calls

callees.prelude(__name__)

Function = Callable[..., object]
Values = Iterable[object]
_NOTHING = Marker("NOTHING")
_COMPENSATES_FLOATS = sys.version_info >= (3, 12)
_MOST_PARTS = 64  # Forty span all floats, unless the terms were made to leave gaps.
_COMPENSATES_ALL = sys.version_info >= (3, 14)  # Complex numbers, and ints among floats.
_HAS_KEYWORDS = sys.version_info >= (3, 14)  # For `reduce`.


@serves(sum)
def sum_(iterable: object, /, start: Any = 0) -> object:
    """Python keeps what rounding loses, until it meets an item for whose type it has no loop."""
    lost, lost_imag, may_compensate = 0.0, 0.0, _COMPENSATES_FLOATS
    for item in tables.in_any_order(iterable):
        if not _COMPENSATES_FLOATS:
            start = start + item
        elif _is_float_term(item) and type(start) is float and may_compensate:
            start, lost = _compensated(start, lost, float(item))
        elif isinstance(item, int) and type(start) is float and _fits(item):
            start = start + item
        elif _is_complex_term(item) and type(start) is complex and may_compensate:
            real, lost = _compensated(start.real, lost, float(item.real))
            imag = start.imag
            if type(item) is complex:
                imag, lost_imag = _compensated(imag, lost_imag, item.imag)
            start = complex(real, imag)
        else:
            total = _with_lost(start, lost, lost_imag) + item
            may_compensate = _has_next_loop(start, item, total) and may_compensate
            start, lost, lost_imag = total, 0.0, 0.0
    return _with_lost(start, lost, lost_imag)


def _is_float_term(item: object) -> bool:
    return type(item) is float or (_COMPENSATES_ALL and isinstance(item, int))


def _is_complex_term(item: object) -> bool:
    return _COMPENSATES_ALL and (type(item) is complex or isinstance(item, (int, float)))


def _fits(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _has_next_loop(start: object, item: object, total: object) -> bool:
    """Python's loops are for ints, floats and complex numbers, in that order."""
    if type(total) is int:
        return type(start) is int and type(item) in (int, bool) and _fits(total)
    if type(total) is float:
        return type(start) is int and _fits(start)
    return type(total) is complex and (type(start) is int or type(start) is float)


def _compensated(total: float, lost: float, term: float) -> tuple[float, float]:
    new = total + term
    return new, lost + ((total - new) + term if abs(total) >= abs(term) else (term - new) + total)


def _with_lost(total: Any, lost: float, lost_imag: float = 0.0) -> Any:
    if _COMPENSATES_ALL and (lost or lost_imag) and type(total) is complex:
        return complex(_with_lost(total.real, lost), _with_lost(total.imag, lost_imag))
    return total + lost if lost and type(total) is float and math.isfinite(lost) else total


@serves(math.prod)
def product(iterable: Iterable[complex], /, *, start: complex = 1) -> complex:
    for item in iterable:
        start = start * item
    return start


@serves(math.fsum)
def fsum(iterable: Iterable[SupportsFloat], /) -> float:
    """Shewchuk's method: the sum is held exactly, in floats that share no bit, smallest first."""
    parts, count, infinite = [0.0] * _MOST_PARTS, 0, 0.0
    has_nan = False
    for item in iterable:
        term = float(item)
        if not math.isfinite(term):
            has_nan |= math.isnan(term)
            infinite += 0.0 if math.isnan(term) else term
            term, count = 0.0, 0
        kept = 0
        for position in range(count):
            term, lost = _compensated(term, 0.0, parts[position])
            parts[kept] = lost
            kept += lost != 0
        if not math.isfinite(term):
            raise OverflowError("intermediate overflow in fsum")
        parts[kept], count = term, kept + 1
    if math.isnan(infinite):
        raise ValueError("-inf + inf in fsum")
    return math.nan if has_nan else infinite or _rounded_sum(parts, count)


def _rounded_sum(parts: list[float], count: int) -> float:
    total = lost = 0.0
    while count > 0 and not lost:
        count -= 1
        total, lost = _compensated(total, 0.0, parts[count])
    # What was lost may be half of the last place, and then the parts below break the tie.
    leans = count > 0 and (lost < 0) == (parts[count - 1] < 0)
    other = total + 2 * lost
    return other if leans and other - total == 2 * lost else total


@serves(math.dist)
def dist(p: Iterable[SupportsFloat], q: Iterable[SupportsFloat], /) -> float:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


@serves(any)
def any_(iterable: Values, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@serves(all)
def all_(iterable: Values, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(
    beats: Function, iterable: Values, key: Function | None = None, default: object = _NOTHING
) -> object:
    best = None
    for item in tables.in_any_order(iterable) if key is None else iterable:
        score = item if key is None else key(item)
        if best is None or beats(score, best[0]):
            best = score, item
    if best is not None:
        return best[1]
    if default is _NOTHING:
        raise ValueError(f"{'min' if beats is operator.lt else 'max'}() arg is an empty sequence")
    return default


@serves(functools.reduce)
def reduce(
    function: Function, iterable: Values, value: object = _NOTHING, /, *, initial: object = _NOTHING
) -> object:
    if initial is not _NOTHING:
        if value is not _NOTHING or not _HAS_KEYWORDS:
            raise TypeError("reduce() got an unexpected keyword argument 'initial'")
        value = initial
    for item in iterable:
        value = item if value is _NOTHING else function(value, item)
    if value is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return value


# For rules that reach the user's code, or branch


def not_equal(a: object, b: object) -> object:
    answer = a.__eq__(b)
    return answer if answer is NotImplemented else not answer


def with_(manager: Any, body: Function) -> None:
    if builtin_calls.run_inside(manager, body):
        return
    if not hasattr(type(manager), "__enter__") or not hasattr(type(manager), "__exit__"):
        raise TypeError(f"{type(manager).__name__!r} object is not a context manager")
    value, failed = manager.__enter__(), False
    try:
        body(value)
    except BaseException as error:
        failed = True
        if not manager.__exit__(type(error), error, builtin_calls.traceback_here()):
            raise
    finally:
        if not failed:
            manager.__exit__(None, None, None)


def attribute_or(owner: object, name: str, default: object) -> object:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


@serves(hasattr)
def hasattr_(owner: object, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError:
        return False
    return True


def getter(description: tuple[type, Sequence[str]], owner: Any) -> object:
    kind, keys = description
    values = [
        owner[key] if kind is operator.itemgetter else reduce(getattr, key.split("."), owner)
        for key in keys
    ]
    return values[0] if len(keys) == 1 else tuple(values)


def member(members: Sequence[Enum], value: object) -> object:
    for candidate in members:
        if candidate is value or candidate.value == value:
            return candidate
    missing = type(members[0])._missing_
    if missing.__module__ != "enum" and (found := missing(value)) is not None:
        return found
    raise ValueError(f"{value!r} is not a valid {type(members[0]).__qualname__}")


def add_note(error: BaseException, note: str) -> None:
    error.__notes__ = [*getattr(error, "__notes__", ()), note]


def map_trees(function: Function, trees: Sequence[object]) -> object:
    """`jax.tree.map(function, *trees)`, for any number of trees."""
    if not trees:
        raise TypeError("tree_map() missing 1 required positional argument: 'tree'")
    first, structure = jax.tree.flatten(trees[0])
    columns = [[jax.tree.leaves(tree)[k] for tree in trees] for k in range(len(first))]
    return jax.tree.unflatten(structure, [function(*column) for column in columns])
