"""`breakpoint()` while staging: pdb, seeing only the user's lines, calls and variables."""

from __future__ import annotations

import bdb
import math
import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from tostatic.runtime import tracebacks
from tostatic.runtime.storage import Items
from tostatic.stage.containers import lists
from tostatic.stage.core import attempts, locations, outside, protocol
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.callees import Args, Keywords, serves
from tostatic.stage.core.records import Unknown
from tostatic.transpile.plain import scope_of


def _shown(value: object, depth: int = 4) -> object:
    """A copy, so that nothing typed at the prompt can change the program."""
    if type(value) in (list, dict) and not outside.has(value) and depth:
        if isinstance(held := lists.contents(value), Items):
            return held.with_values([_shown(x, depth - 1) for x in held.values]).data
        return Unknown("<run-time list>")
    if isinstance(value, tuple) and (parts := protocol.parts(value)):
        return parts.assemble([_shown(x, depth) for x in parts.children])
    return protocol.of(value).in_debugger()


def _variables(frame: FrameType) -> dict[str, object]:
    scope = scope_of(frame)
    return {name: _shown(value) for name, value in scope.bound().items()} if scope else {}


class Debugger(pdb.Pdb):
    """Each block of converted code is a closure, so `next` counts the user's calls, not frames."""

    def __init__(self, frame: FrameType) -> None:
        super().__init__()
        self.callers = set[FrameType]()
        while frame := frame.f_back:  # type: ignore[assignment]
            if not tracebacks.is_our_code(frame.f_code):
                self.callers.add(frame)
        self.deepest: float = math.inf
        self.last: tuple[int, int] | None = None

    def stop_here(self, frame: FrameType) -> bool:
        return self._is_shown(frame) and super().stop_here(frame)

    def _is_shown(self, frame: FrameType) -> bool:
        return locations.is_users_code(frame.f_code) or frame in self.callers

    def get_stack(self, frame: FrameType | None, traceback: TracebackType | None) -> Any:
        frames = [x for x, _ in super().get_stack(frame, traceback)[0] if self._is_shown(x)]
        calls = {scope_of(x) or x: (x, x.f_lineno) for x in frames}
        return list(calls.values()), len(calls) - 1

    def user_line(self, frame: FrameType) -> None:
        depth = len(self.get_stack(frame, None)[0])
        is_marked = self.get_break(frame.f_code.co_filename, frame.f_lineno)
        if (depth <= self.deepest or is_marked) and self.last != (depth, frame.f_lineno):
            self.last, self.deepest = (depth, frame.f_lineno), math.inf
            self._talk(frame)

    user_opcode = user_line

    def user_return(self, frame: FrameType, _: object) -> None:
        if self.last is None:  # The breakpoint was the last statement of its block.
            self.user_line(frame)

    def user_call(self, frame: FrameType, _: object) -> None:
        pass

    user_exception = user_call  # type: ignore[assignment]

    def _talk(self, frame: FrameType) -> None:
        if not attempt.is_active:
            return self.interaction(frame, None)
        for call, _ in self.get_stack(frame, None)[0]:
            if locations.is_users_code(code := call.f_code):
                cells = (*code.co_cellvars, *code.co_freevars)
                call.f_locals.update({k: x for k, x in _variables(call).items() if k not in cells})
        with attempts.suspended():
            self.interaction(frame, None)

    def set_next(self, frame: FrameType, lineno: int | None = None) -> None:
        self.deepest = len(self.get_stack(frame, None)[0])
        self.set_step()

    set_until = set_next

    def set_return(self, frame: FrameType) -> None:
        self.set_next(frame)
        self.deepest -= 1

    def trace_dispatch(self, frame: FrameType, event: str, arg: object) -> Any:
        try:
            return super().trace_dispatch(frame, event, arg)
        except bdb.BdbQuit:  # Staging would take an Exception for a reason to try again.
            raise KeyboardInterrupt from None


@serves(breakpoint)
def _breakpoint(*args: object, **kwargs: object) -> None:
    is_unset = os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace")
    is_default = is_unset and sys.breakpointhook is sys.__breakpointhook__
    _stop(pdb.set_trace if is_default else sys.breakpointhook, args, kwargs)


serves(pdb.set_trace)(lambda *args, **kwargs: _stop(pdb.set_trace, args, kwargs))


def _stop(hook: Callable[..., object], args: Args, kwargs: Keywords) -> None:
    """Any other debugger than pdb's own gets a frame at the user's line, with the variables."""
    frame: Any = sys._getframe()
    while not locations.is_users_code(frame.f_code):
        frame = frame.f_back
    if hook is pdb.set_trace and hook.__module__ == "pdb":  # pytest and Jupyter replace it.
        return Debugger(frame).set_trace(frame)
    call = tracebacks.caller_at(locations.locate(frame.f_code, frame.f_lasti))
    call.__globals__.update({**frame.f_globals, **_variables(frame)})
    with attempts.suspended():
        call(hook, args, kwargs)
