"""Words a refusal in terms of the user's code."""

from __future__ import annotations

import functools
import linecache
import logging
import types
from collections.abc import Callable
from typing import Any

from tostatic.errors import ConversionError, Refusal
from tostatic.ir.program import Location
from tostatic.stage.state import is_users, locate
from tostatic.transpile.printing import rewritten_source

_MOST_CALLS = 8


def function_inside(function: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The plain function that calling `function` runs, and how to wrap another in its place."""
    if isinstance(function, types.MethodType):
        return function.__func__, lambda new: types.MethodType(new, function.__self__)
    if isinstance(function, functools.partial):
        inner, wrap = function_inside(function.func)
        return inner, lambda new: functools.partial(wrap(new), *function.args, **function.keywords)
    if isinstance(type(function).__call__, types.FunctionType):
        return type(function).__call__, lambda new: types.MethodType(new, function)
    return function, lambda new: new


def source_of(function: Any) -> str:
    inner = function_inside(function)[0]
    try:
        if not isinstance(inner, types.FunctionType):
            raise Refusal(
                f"`{inner!r}`, which has no Python source", "Wrap it in a function of your own."
            )
        return rewritten_source(inner)
    except Refusal as refusal:
        raise conversion_error(refusal, inner) from None


def conversion_error(refusal: Refusal, function: Any) -> ConversionError:
    calls = _calls(refusal) or _definition(function)
    lines = [f"cannot compile {refusal.what}.", *(line for call in calls for line in _show(call))]
    if refusal.origin and refusal.origin not in calls[-1:]:
        lines += ["The value is known only at run time, from here on:", *_show(refusal.origin)]
    error = ConversionError("\n".join([*lines, refusal.advice]))
    if logging.getLogger("tostatic").isEnabledFor(logging.DEBUG):
        error.__cause__ = refusal
    return error


def _calls(refusal: Refusal) -> list[Location]:
    """The line that each of the user's calls had reached."""
    calls: list[Location] = []
    entry, last = refusal.__traceback__, None
    while entry:
        frame = entry.tb_frame
        if is_users(frame.f_code):
            # The closures of one call share its frame object, and only the innermost counts.
            owner = next(
                (x for x in frame.f_locals.values() if type(x).__name__ == "Variables"), None
            ) or next(
                (x.variables for x in frame.f_locals.values() if type(x).__name__ == "Frame"), None
            )
            if owner is last:
                calls.pop()
            calls.append(locate(frame.f_code, entry.tb_lasti))
            last = owner
        entry = entry.tb_next
    return calls if len(calls) <= _MOST_CALLS else calls[:2] + calls[2 - _MOST_CALLS :]


def _definition(function: Any) -> list[Location]:
    code = getattr(function_inside(function)[0], "__code__", None)
    return [Location(code.co_filename, code.co_firstlineno, code.co_name)] if code else []


def _show(location: Location) -> list[str]:
    lines = [f'  File "{location.file}", line {location.line}, in {location.function}']
    text = linecache.getline(location.file, location.line).rstrip()
    if text:
        lines.append(f"    {text.lstrip()}")
    if text and location.columns:
        start, end = (
            len(text.encode()[:column].decode(errors="ignore")) for column in location.columns
        )
        indent = len(text) - len(text.lstrip())
        lines.append("    " + " " * (start - indent) + "^" * (end - start))
    return lines
