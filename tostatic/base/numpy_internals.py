"""Every use of what is private to NumPy."""

from __future__ import annotations

import contextvars
from collections.abc import Callable

import numpy as np
from numpy._core import _methods  # type: ignore[attr-defined]

NoValue: type = type(np._NoValue)  # type: ignore[attr-defined]  # Of a default that is left out.
CORE_PACKAGE = "numpy._core"
NAN_FUNCTIONS_MODULE = "numpy.lib._nanfunctions_impl"  # A filter sees their warnings as from here.
CONTIGUOUS_AND_WRITEABLE = 0x401  # In `ndarray.flags.num`, for C order.


def implementation(function: object) -> object:
    """What a function calls once it has looked for `__array_function__`, or else itself."""
    return getattr(function, "_implementation", function)


def source_of_method(name: str) -> Callable[..., object]:
    """The Python function behind a method of arrays such as `mean`."""
    return getattr(_methods, f"_{name}")


def modes_of(state: np.errstate) -> list[str | None]:
    """What it was given for all, divide, over, under and invalid."""
    return [getattr(state, f"_{name}") for name in ("all", "divide", "over", "under", "invalid")]


def _variable_of_modes() -> contextvars.ContextVar[object]:
    np.seterr(all="raise")
    return next(iter(contextvars.copy_context()))


# Gives another object whenever the error modes have changed.
token_of_modes: Callable[[], object] = contextvars.Context().run(_variable_of_modes).get
