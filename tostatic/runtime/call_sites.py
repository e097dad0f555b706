"""Logging and warnings ask who has called them. A program has no frames, so we tell them."""

from __future__ import annotations

import functools
import logging
import sys
import traceback
import warnings
from types import FrameType
from typing import Any, NamedTuple

from tostatic.runtime import tracebacks

_LEVELS = ("debug", "info", "warning", "error", "critical", "exception", "log")
_METHODS = [getattr(logging.Logger, name) for name in _LEVELS]
SERVED = [warnings.warn, *_METHODS, *(getattr(logging, name) for name in _LEVELS)]


class CallSite(NamedTuple):
    file: str
    line: int
    function: str
    namespace: dict[str, Any]

    @staticmethod
    def of(frame: FrameType) -> CallSite:
        code = frame.f_code
        return CallSite(code.co_filename, frame.f_lineno, code.co_name, frame.f_globals)


class CalledFrom:
    """Calls `function` as if from `stacklevel` calls up `frames`, the innermost first."""

    def __init__(self, function: Any, stacklevel: int, frames: list[FrameType]) -> None:
        sites = [CallSite.of(frame) for frame in frames if frame.f_globals is not vars(logging)]
        self.function, self.__name__ = function, function.__name__
        self.above = max(stacklevel - len(sites), 0)
        self.site = sites[max(stacklevel, 1) - 1] if not self.above else None

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        site = self.site or _caller(self.above)
        if self.function is warnings.warn:
            return _warn(site, *args, **kwargs)
        if self.function not in _METHODS:
            logging.basicConfig()
            args = logging.root, *args
        # It shares the logger's state, and differs only in how it finds the caller.
        logger: Any = object.__new__(_told(args[0].__class__))
        logger.__dict__, logger.call_site = vars(args[0]), site
        getattr(logging.Logger, self.__name__)(logger, *args[1:], **kwargs)


def _caller(levels: int) -> CallSite:
    """The frame this many above the compiled function."""
    frame = sys._getframe()
    while frame.f_back and levels:
        frame = frame.f_back
        code = frame.f_code
        levels -= not (tracebacks.is_our_code(code) or code.co_name.endswith(tracebacks.COMPILED))
    return CallSite.of(frame)


def _warn(site: CallSite, message: str, category: Any = None, source: object = None) -> None:
    module = site.namespace.get("__name__", "<string>")
    shown = site.namespace.setdefault("__warningregistry__", {})
    category = category or UserWarning
    warnings.warn_explicit(message, category, site.file, site.line, module, shown, source=source)


@functools.cache
def _told(kind: type) -> type:
    def find_caller(self: Any, stack_info: bool = False, _: int = 1) -> tuple[object, ...]:
        where = self.call_site.file, self.call_site.line, self.call_site.function
        if not stack_info:
            return *where, None
        (entry,) = traceback.format_list([(*where, None)])
        return *where, f"Stack (most recent call last):\n{entry.rstrip()}"

    return type(kind.__name__, (kind,), {"findCaller": find_caller, "__slots__": ("call_site",)})
