"""Finds out whether code that is not converted can tell our stand-ins from the real values.

A tracer is no `int` for `isinstance`, and nothing tells us that it was asked. So the code is run
both ways, and each of its functions that may ask for a type is followed step by step.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from tostatic.base.packages import TRACED

_LIBRARIES = {*TRACED, "numpy", __name__.partition(".")[0]}
_ASKING = {"isinstance", "issubclass", "type", "__class__", "isscalar", "hasattr", "iterable"}


class Follower:
    """A trace hook. steps: the instructions that such functions have run, and the bools they had.

    is_wanted: whether to follow a function of the user's.
    """

    def __init__(self, is_wanted: Callable[[CodeType], bool] = lambda _: True) -> None:
        self.steps: list[object] = []
        self.is_wanted = is_wanted

    def __call__(self, frame: FrameType, event: str, _: object) -> Any:
        if not (is_users(frame) and _may_ask(frame.f_code) and self.is_wanted(frame.f_code)):
            return None
        frame.f_trace = self._step  # From Python 3.13 on, that must come first.
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return self._step

    def _step(self, frame: FrameType, event: str, value: object) -> Any:
        if event == "opcode":
            self.steps.append((frame.f_code, frame.f_lasti))
        elif event == "return" and value is not None:
            self.steps += (x for x in (value, *frame.f_locals.values()) if type(x) is bool)
        return self._step

    @contextlib.contextmanager
    def following(self) -> Iterator[Follower]:
        before, here = sys.gettrace(), sys._getframe()
        here.f_trace_opcodes = True  # Python 3.12 tells of none unless one frame has asked before.
        sys.settrace(self)
        try:
            yield self
        finally:
            sys.settrace(before)

    def agrees_with(self, run_on_real: Callable[[], object]) -> bool:
        """Whether each run that it has followed went as this one does, until this one raises."""
        with Follower(self.is_wanted).following() as real:
            try:
                run_on_real()
                wanted: Iterator[object] = itertools.cycle(real.steps)
            except Exception:
                wanted = iter(real.steps)
        return all(a == b for a, b in zip(self.steps, wanted))


def is_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


@functools.lru_cache(1024)
def _may_ask(code: CodeType) -> bool:
    return not _ASKING.isdisjoint(code.co_names) or dis.opmap["MATCH_CLASS"] in code.co_code[::2]
