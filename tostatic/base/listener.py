"""Hears NumPy's floating-point flags and Python's warnings, in one thread alone."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tostatic.base.python_internals import warning_filters

# The floating-point flags, in the order in which NumPy looks at them, with its words for each.
FLAGS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}


@dataclasses.dataclass(frozen=True)
class Signal:
    """A floating-point flag that a call may set, or a warning that it may give.

    where: bools, of which any one is enough. confirm: if given, `where` is only a cheap first
    test, and this gives the real one. is_sure: if not, NumPy may or may not signal then.
    is_early: it comes before the call's writes. module: the one that a filter would see, if that is
    not the caller's.
    """

    kind: str | type[Warning]
    message: str
    where: Any = True
    confirm: Callable[[], Any] | None = None
    is_sure: bool = True
    is_early: bool = False
    module: str | None = None


class _Listener:
    """Stands for NumPy's log, and for the message and the category in a filter of warnings.

    A filter is the one hook that can be private to a thread: `catch_warnings` is not.
    """

    def __init__(self) -> None:
        self.thread, self.message = threading.get_ident(), ""
        self.heard: list[Signal] = []

    def write(self, line: str) -> None:
        message, module = line.removeprefix("Warning: ").strip(), sys._getframe(1).f_globals
        flag = next(flag for flag, words in FLAGS.items() if message.startswith(words))
        self.heard.append(Signal(flag, message, module=module.get("__name__")))

    def match(self, message: str) -> bool:
        if is_mine := threading.get_ident() == self.thread:
            self.message = message
        return is_mine

    def __subclasscheck__(self, category: type[Warning]) -> bool:
        if threading.get_ident() == self.thread:
            self.heard.append(Signal(category, self.message))
        return True


@contextlib.contextmanager
def listening(mode: Any = "log") -> Iterator[list[Signal]]:
    """Silence NumPy in this thread, and list what it would have said."""
    listener, filters = _Listener(), warning_filters()
    filters.insert(0, entry := ("ignore", listener, listener, None, 0))
    try:
        with np.errstate(all=mode, call=listener):
            yield listener.heard
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(entry)


def is_listening() -> bool:
    return isinstance(np.geterrcall(), _Listener)


quiet = functools.partial(listening, "ignore")
