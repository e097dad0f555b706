"""Every use of what is private to NumPy."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from types import FunctionType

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


def modes_around(function: FunctionType) -> list[str | None]:
    """What the `np.errstate` that has decorated `function` was given, in the order of `names`."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    names = "all", "divide", "over", "under", "invalid"
    return [getattr(x, f"_{name}") for x in cells if isinstance(x, np.errstate) for name in names]


def _variable_of_modes() -> contextvars.ContextVar[object]:
    np.seterr(all="raise")
    return next(iter(contextvars.copy_context()))


# Gives another object whenever the error modes have changed.
token_of_modes: Callable[[], object] = contextvars.Context().run(_variable_of_modes).get
