"""Frames that point at the user's line, for what is raised or logged while a program runs."""

from __future__ import annotations

import ast
import builtins
import functools
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType, TracebackType
from typing import Any

from tostatic import errors
from tostatic.ir.program import Location

COMPILED = " (compiled)"  # Ends the name of a frame that stands in for the user's during a run.
_PACKAGE = os.path.dirname(errors.__file__) + os.sep


def is_our_code(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def caller_at(location: Location, name: str | None = None) -> Callable[..., Any]:
    """A function `(f, args, kwargs)` that calls `f` from the user's file and line."""
    tree = ast.parse("lambda f, args, kwargs: f(*args, **kwargs)", mode="eval")
    for node in ast.walk(tree.body):
        node.lineno = node.end_lineno = location.line  # type: ignore[attr-defined]
        node.col_offset, node.end_col_offset = location.columns or (-1, -1)  # type: ignore[attr-defined]
    code = eval(compile(tree, location.file, "eval")).__code__
    namespace = {"__name__": location.file, "__builtins__": builtins}  # C code imports by them.
    return FunctionType(code.replace(co_name=name or location.function), namespace)


@functools.lru_cache(maxsize=4096)
def maker(location: Location | None) -> Callable[..., TracebackType | None]:
    """The frame is made now, so that a warm call runs no code under the user's name."""
    if location is None:
        return lambda *_: None
    made: list[Any] = []

    def note() -> Any:
        frame = sys._getframe(1)
        made.extend((frame, frame.f_lasti))

    # On a thread of its own, the frame has no callers to keep alive.
    thread = threading.Thread(target=caller_at(location), args=(note, (), {}))
    thread.start()
    thread.join()
    return lambda *_: TracebackType(None, made[0], made[1], location.line)
