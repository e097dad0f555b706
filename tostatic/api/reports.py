"""Words a refusal in terms of the user's code."""

from __future__ import annotations

import contextlib
import functools
import itertools
import linecache
import logging
import re
import sys
import time
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tostatic.base import installed
from tostatic.errors import ConversionError, Fault, Refusal, ToStaticError
from tostatic.ir.program import Location
from tostatic.runtime import tracebacks
from tostatic.stage.core import locations
from tostatic.transpile.printing import rewritten_source

F = TypeVar("F", bound=Callable[..., Any])
_MOST_CALLS = 8
_TAKEN = "The call has taken {1} of the items of `{0}`. They are in this error's `taken[{0!r}]`."
# A library's own message may show one.
_TRACER = re.compile(r"\w*Trace[dr]\w*(<[^<>]*>|\([^()]*\))(with<[^<>]*>)?")
# Any other keeps its frames if all are ours.
_ABOUT_THE_CALL = (ToStaticError, TypeError, ValueError)


def function_inside(function: object) -> tuple[Any, Callable[[Any], Any]]:
    """The plain function that calling `function` runs, and how to wrap another in its place."""
    if isinstance(function, types.MethodType):
        return function.__func__, lambda new: types.MethodType(new, function.__self__)
    if isinstance(function, functools.partial):
        inner, wrap = function_inside(function.func)
        return inner, lambda new: functools.partial(wrap(new), *function.args, **function.keywords)
    if isinstance(type(function).__call__, types.FunctionType):
        return type(function).__call__, lambda new: types.MethodType(new, function)
    return function, lambda new: new


def source_of(function: object) -> str:
    return rewritten_source(python_function(function)[0])


def python_function(function: object) -> tuple[types.FunctionType, Callable[[Any], Any]]:
    inner, wrap = function_inside(function)
    if not isinstance(inner, types.FunctionType):
        what = f"`{inner!r}`, which has no Python source"
        raise Refusal(what, "Wrap it in a function of your own.")
    return inner, wrap


def hiding_our_frames(method: F) -> F:
    """For a method of a compiled function: report refusals, and keep tracebacks the user's."""

    @functools.wraps(method)
    def wrapper(self: Any, /, *args: object, **kwargs: object) -> Any:
        try:
            try:
                return method(self, *args, **kwargs)
            except Refusal as refusal:
                error = conversion_error(refusal, self.__wrapped__)
            raise error
        except Exception as raised:
            error, entry = None, raised.__traceback__  # type: ignore[assignment]
            while entry and tracebacks.is_our_code(entry.tb_frame.f_code):
                entry = entry.tb_next
            if (entry or isinstance(raised, _ABOUT_THE_CALL)) and not _is_verbose():
                raised.__traceback__ = entry
            raise  # A bare `raise` adds no frame.

    return wrapper  # type: ignore[return-value]


@contextlib.contextmanager
def step(name: str, doing: str) -> Iterator[None]:
    """Log one step of compiling a function, before it starts and then with its time."""
    log, start = logging.getLogger("tostatic"), time.perf_counter()
    log.info("%s: %s ...", name, doing)
    yield
    log.info("%s: %s took %.3f s", name, doing, time.perf_counter() - start)


def warn(message: str) -> None:
    """Warn at the user's call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and tracebacks.is_our_code(frame.f_code):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _is_verbose() -> bool:
    """Whether `set_verbosity` asked for it. An application that logs everything has not."""
    return 0 < logging.getLogger("tostatic").level <= logging.DEBUG


def conversion_error(
    refusal: Refusal, function: object, verb: str = "compile", where: Location | None = None
) -> ConversionError:
    """where: the line to show, in place of those that the refusal came from."""
    calls = [where._replace(columns=None)] if where else _calls(refusal)
    calls = calls or ([refusal.location] if refusal.location else _definition(function))
    last = {call[:3]: i for i, call in enumerate(calls)}  # A recursion shows each line once.
    calls = [calls[i] for i in sorted(last.values())]
    own = [i for i, call in enumerate(calls) if not installed.package_at(call.file)]
    advice = refusal.advice
    if (start := own[-1] + 1 if own else 0) < len(calls) and verb == "compile":
        condition = "" if isinstance(refusal, Fault) else "If you can change that code: "
        advice = f"{_way_around(calls[start], bool(own))}\n{condition}{advice}"
    if calls and not own:
        calls = [*_callers_line(), *calls]
    what = _TRACER.sub("a run-time array", refusal.what)
    lines = [f"cannot {verb} {what}.", *_show_all(calls, own[-1] if own else 0)]
    if refusal.origin and refusal.origin not in calls[-1:]:
        lines += ["The value is known only at run time, from here on:", *_show(refusal.origin)]
    lines += [advice, *(_TAKEN.format(path, len(x)) for path, x in refusal.taken.items())]
    error = refusal.reported_as("\n".join(lines))
    error.taken = refusal.taken
    if _is_verbose():
        error.__cause__ = refusal
    return error


def _way_around(entry: Location, has_caller: bool) -> str:
    """entry: where the user's code has called a package's, in which the refusal came."""
    where = f"This is inside `{installed.package_at(entry.file)}`, which you need not edit."
    if not has_caller:
        return f"{where} Call it undecorated, or use `full_graph=False` to fall back to that."
    return (
        f"{where} Make your call of it through `tostatic.host_call(function, *args)`, which runs "
        "it as plain Python, or make it outside the compiled function."
    )


def _callers_line() -> list[Location]:
    """The user's line that has called the compiled function."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if not (tracebacks.is_our_code(code) or installed.package_at(code.co_filename)):
            return [locations.locate(code, frame.f_lasti)]
    return []


def _show_all(calls: list[Location], own: int) -> list[str]:
    """Of many, the first two, the user's last, the one that it leads to, and the innermost."""
    wanted = dict.fromkeys([0, 1, own, own + 1, *reversed(range(len(calls)))])
    kept, lines = [i for i in wanted if i < len(calls)][:_MOST_CALLS], list[str]()
    for is_kept, group in itertools.groupby(range(len(calls)), kept.__contains__):
        shown = [_show(calls[i]) for i in group]
        lines += itertools.chain(*shown) if is_kept else [f"  [{len(shown)} more calls]"]
    return lines


def _calls(refusal: Refusal) -> list[Location]:
    """The line that each of the user's calls had reached."""
    entries, entry = [], refusal.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    calls = [entries[i] for i in locations.one_for_each_call([entry.tb_frame for entry in entries])]
    return [locations.locate(entry.tb_frame.f_code, entry.tb_lasti) for entry in calls]


def _definition(function: object) -> list[Location]:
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
