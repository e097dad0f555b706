"""The processor's floating-point modes. XLA's threads flush subnormals to zero; others do not."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_C: Any = ctypes.PyDLL(None) if os.name == "posix" else None
_State = ctypes.c_char * 256  # More than any `fenv_t`.
IS_KNOWN = hasattr(_C, "fegetenv") and hasattr(_C, "fesetenv")


def as_here(work: Callable[[], T]) -> Callable[[], T]:
    """`work`, with this thread's modes. Other threads may call it, one at a time."""
    get, put, ours, theirs = _C.fegetenv, _C.fesetenv, _State(), _State()
    get(ours)

    def run() -> T:
        get(theirs)
        put(ours)
        try:
            return work()
        finally:
            put(theirs)

    return run
