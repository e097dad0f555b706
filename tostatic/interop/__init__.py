"""Adapters for the libraries that need one. None is imported before its library is."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def linen() -> ModuleType | None:
    if "flax.linen" not in sys.modules:
        return None
    from tostatic.interop import flax_linen

    return flax_linen


def is_handle(value: Any) -> bool:
    """Whether it is part of a library's call in progress, and so is never cloned."""
    adapter = linen()
    return adapter is not None and adapter.is_handle(value)


def is_serial_number(kind: type) -> bool:
    """Whether instances only tell one linen module from another."""
    return (kind.__module__, kind.__name__) == ("flax.ids", "FlaxId")
