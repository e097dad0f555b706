"""Carries out a call by its row in the registry.

This is also how a part of staging reaches one that it may not import: by calling `np.ravel`, say.
"""

from __future__ import annotations

import types
from typing import Any

from tostatic.stage.core import callees, choices, exceptions, outside, protocol, records
from tostatic.stage.core.callees import Args, Group, Keywords, Row
from tostatic.stage.core.terms import Mode, Rules


def call(function: object, /, *args: object, **kwargs: object) -> Any:
    """Stage `function(*args, **kwargs)`."""
    if kwargs and records.Keywords in map(type, kwargs.values()):
        return choices.deciding(lambda: call(function, *args, **_spread(kwargs)))
    row, function, args = _resolved(function, args)
    if not row.is_step:
        return row.rule(function, args, kwargs)
    return choices.deciding(lambda: row.rule(function, args, kwargs))


def apply(function: object, /, *args: object, **kwargs: object) -> Any:
    """As `call`, as part of the step in progress, which decides any `Choice` that it meets."""
    row, function, args = _resolved(function, args)
    return row.rule(function, args, kwargs)


def unconverted(
    function: object, args: Args, kwargs: Keywords, mode: Mode | Rules = Mode.JAX
) -> Any:
    """Run `function` as it is, on what a bridge makes of the arguments in this mode."""
    return callees.under(Group.UNCONVERTED(mode)).rule(function, args, kwargs)


def _spread(kwargs: Keywords) -> Keywords:
    spread: Keywords = {}
    for key, value in kwargs.items():
        named = value.items() if type(value) is records.Keywords else {key: value}
        if twice := spread.keys() & named.keys():
            exceptions.throw(TypeError(f"got multiple values for keyword argument {twice.pop()!r}"))
        spread.update(named)
    return spread


def _resolved(function: Any, args: Args) -> tuple[Row, Any, tuple[Any, ...]]:
    while type(function) is types.MethodType:
        if outside.has(function.__self__):
            key = Group.PYTHON_METHOD(getattr(function, "__name__", ""))
            if (row := callees.under(key, function)) is not callees.REFUSED:
                return row, function, args
        function, args = function.__func__, (function.__self__, *args)
    if args and type(args[-1]) is records.Spread:
        row = callees.under(Group.SPREAD(function))
        return callees.under(Group.SPREAD()) if row is callees.REFUSED else row, function, args
    if issubclass(type(function), records.Record) or not callable(function):
        return _NO_FUNCTION, function, args
    while (row := callees.row_of(function)).stand_in:
        function = row.stand_in
    return row, function, args


def _call_value(value: object, args: Args, kwargs: Keywords) -> Any:
    if (narrowed := choices.single(value)) is value:
        if isinstance(value, records.Record) and (method := value.special("__call__")):
            return call(method, *args, **kwargs)
        exceptions.throw(TypeError(f"{protocol.type_of(value).__name__!r} object is not callable"))
    return call(narrowed, *args, **kwargs)


_NO_FUNCTION = Row(_call_value)
