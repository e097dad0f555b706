"""Gives a call of NumPy's the one form that the rules look for, and finds its dtype."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy.rules import named
from tostatic.stage.core import bridges, choices
from tostatic.stage.core.callees import Args, Keywords

SCALAR_TYPES = {np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["Float"]}
_MAKING = """array asarray asanyarray ascontiguousarray astype empty zeros ones empty_like
    zeros_like ones_like"""
# Of the functions that make an array of any dtype, where each takes that.
DTYPE_POSITIONS: dict[object, int] = {
    **dict.fromkeys([*named(np, _MAKING), np.ndarray.astype, np.ndarray.view], 1),
    **dict.fromkeys([np.full, np.full_like], 2),
}


@functools.lru_cache(1024)
def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}


def usual(function: Callable[..., object], args: Args, kwargs: Keywords) -> tuple[Args, Keywords]:
    """What is required goes by position, and what can only mean the default is left out."""
    if not kwargs or not isinstance(function, Hashable):
        return args, kwargs
    parameters, kwargs = _parameters(function), dict(kwargs)
    for x in list(parameters.values())[len(args) :]:
        if (
            x.kind is not x.POSITIONAL_OR_KEYWORD
            or x.default is not x.empty
            or x.name not in kwargs
        ):
            break
        args = *args, kwargs.pop(x.name)
    for name, default in (("device", "cpu"), ("device", None), ("like", None)):
        given = kwargs.get(name, ...)
        if name in parameters and type(given) is type(default) and given == default:
            del kwargs[name]
    if (
        function in (np.reshape, np.ndarray.reshape)
        and type(order := kwargs.get("order")) is str
        and order == "C"
    ):
        del kwargs["order"]
    return args, kwargs


def dtype_of(function: Callable[..., object], args: Args, kwargs: Keywords) -> np.dtype | None:
    """The one that a call of a function in `DTYPE_POSITIONS` asks for, if it is a valid one."""
    at = DTYPE_POSITIONS[function]
    if (given := choices.narrow(args[at] if args[at:] else kwargs.get("dtype"))) is None:
        return None
    try:
        return np.dtype(bridges.constant(given))
    except (Refusal, TypeError, ValueError):
        return None


def with_dtype(
    function: Callable[..., object], args: Args, kwargs: Keywords, dtype: np.dtype
) -> tuple[Args, Keywords]:
    """The same call, for another dtype."""
    if args[(at := DTYPE_POSITIONS[function]) :]:
        return (*args[:at], dtype, *args[at + 1 :]), kwargs
    return args, {**kwargs, "dtype": dtype}


def takes(function: Callable[..., object], args: Args, kwargs: Keywords) -> bool:
    try:
        return bool(inspect.signature(function).bind(*args, **kwargs))
    except TypeError:
        return False
