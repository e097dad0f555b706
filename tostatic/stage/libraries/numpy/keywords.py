"""Gives a call of NumPy's the one form that the rules look for."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable

from tostatic.stage.core.callees import Args, Keywords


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
    return args, kwargs
