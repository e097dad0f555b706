"""Keeps the garbage of a long compilation from dominating its time, or the memory after it."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator

_SELDOM = 1009  # Collections of the middle generation for each full one. Python's default is 10.


@contextlib.contextmanager
def few_full_collections() -> Iterator[None]:
    """Trees and Programs are many small objects that stay alive. As they pile up, Python would
    walk the whole process again and again, for 40% of the time. Young garbage is still collected.
    """
    young, middle, old = gc.get_threshold()
    is_first = old != _SELDOM  # Otherwise another thread has raised it, and will lower it.
    if is_first:
        gc.set_threshold(young, middle, _SELDOM)
    try:
        yield
    finally:
        if is_first and gc.get_threshold() == (young, middle, _SELDOM):  # Or the user has set it.
            gc.set_threshold(young, middle, old)


def release_free_memory() -> None:
    """glibc keeps what a compiler's threads have freed, where no other thread can use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
