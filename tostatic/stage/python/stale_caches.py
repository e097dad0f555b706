"""Tells whether a memoised function's cache may give what the function itself no longer would.

That happens if it reads a setting, which has changed with no `cache_clear` since.
"""

from __future__ import annotations

import contextlib
import re
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from tostatic.base import listener, python_internals
from tostatic.runtime import changes
from tostatic.stage.core import attempts
from tostatic.stage.objects import unconverted

_MOST_ENTRIES = 16


class _Use(NamedTuple):
    """Programs have computed it afresh, where plain code would have filled the cache.

    reads: each place that it can reach, and what that held. misses: the cache's, just afterwards.
    """

    reads: list[tuple[object, Hashable, object]]
    misses: int


_uses: weakref.WeakKeyDictionary[Any, _Use] = weakref.WeakKeyDictionary()


def may_be_stale(function: Any) -> bool:
    """If not, it is noted that a program may now go round the cache."""
    reads = unconverted.reads_of(function.__wrapped__)
    with attempts.suspended(), listener.quiet():
        if (use := _uses.get(function)) and function.cache_info().misses >= use.misses:
            return not all(changes.still_holds(*read) for read in use.reads)
        entries = python_internals.cached_arguments(function)[-_MOST_ENTRIES:]
        if not all(_agrees(function, args) for args in entries):
            return True
        _count_a_miss(function)
    _uses[function] = _Use(reads, function.cache_info().misses)
    return False


def _count_a_miss(function: Any) -> None:
    """So that a `cache_clear` shows. The arguments do not bind, so none of its code runs."""
    code = function.__wrapped__.__code__
    if code.co_argcount > code.co_posonlyargcount:
        with contextlib.suppress(TypeError):
            function(*[None] * code.co_argcount, **{code.co_varnames[code.co_argcount - 1]: None})


def _agrees(function: Any, args: tuple[object, ...]) -> bool:
    return _outcome(function, args) == _outcome(function.__wrapped__, args)


def _outcome(function: Callable[..., object], args: tuple[object, ...]) -> object:
    """Its text compares NaN and arrays as well as numbers. An object's may hold its address."""
    try:
        return re.sub(r" at 0x\w+", "", repr(function(*args)))
    except Exception as error:
        return type(error)
