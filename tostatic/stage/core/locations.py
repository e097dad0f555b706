"""Where in the user's code staging is just now."""

from __future__ import annotations

import contextlib
import logging
import math
import sys
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from tostatic.base import installed, limits
from tostatic.ir.program import Location
from tostatic.runtime.tracebacks import is_our_code
from tostatic.transpile import convert, plain
from tostatic.transpile.convert import CodeMap

_POSITIONS: CodeMap[list[Any]] = CodeMap()
_SLOW = (
    'still staging, at "%s", line %d. Work on constants alone, a loop that is unrolled and a '
    "value that may be of many kinds all take long. Ctrl-C stops it."
)
Site = tuple[tuple[int, int], ...]


def is_users_code(code: CodeType) -> bool:
    return convert.is_generated(code) and not is_our_code(code)


def one_for_each_call(frames: Sequence[FrameType]) -> list[int]:
    """The positions of the user's calls in a stack that starts with the outermost frame."""
    positions, last = list[int](), None
    for position, frame in enumerate(frames):
        if is_users_code(frame.f_code):
            # The closures of one call share its scope, and only the innermost counts.
            if (owner := plain.scope_of(frame) or last) and owner is last:
                positions.pop()
            positions.append(position)
            last = owner
    return positions


def calls_to_here() -> list[FrameType]:
    """The innermost first."""
    frames = list(_frames())[::-1]
    return [frames[position] for position in reversed(one_for_each_call(frames))]


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    generated = convert.GENERATED.entries  # This runs for every op, on a deep stack.
    while frame:
        if id(frame.f_code) in generated:
            yield frame
        frame = frame.f_back


def site() -> Site:
    """Names the construct being staged, and the calls that led to it, alike in every attempt."""
    return tuple((id(frame.f_code), frame.f_lasti) for frame in _frames())


def site_or_line() -> Hashable:
    """For a guess. A package's line is inlined at many sites, and each would restart staging."""
    line = here()
    return line if line and installed.package_at(line.file) else site()


def here(directly: bool = False) -> Location | None:
    """The user's line that is being staged. directly: unless it is in a builtin just now."""
    for frame in _frames():
        if not is_our_code(frame.f_code):
            return locate(frame.f_code, frame.f_lasti)
        if directly:
            break
    return None


class _Clock(threading.local):
    """due: when to say that the present function is taking long, over all its attempts."""

    due = math.inf


_clock = _Clock()


@contextlib.contextmanager
def timed() -> Iterator[None]:
    before, _clock.due = _clock.due, min(_clock.due, time.monotonic() + limits.QUIET_SECONDS)
    try:
        yield
    finally:
        _clock.due = before


def tell_if_slow() -> None:
    """Only a message depends on the clock. What compiles does not."""
    if time.monotonic() > _clock.due and (where := here()):
        _clock.due = time.monotonic() + 3 * limits.QUIET_SECONDS
        logging.getLogger("tostatic").warning(_SLOW, where.file, where.line)


def locate(code: CodeType, instruction: int) -> Location:
    positions = _POSITIONS.get(code) or _POSITIONS.put(code, list(code.co_positions()))
    line, last_line, start, end = positions[instruction // 2]
    columns = None if start is None or end is None or line != last_line else (start, end)
    return Location(code.co_filename, line or code.co_firstlineno, code.co_name, columns)
