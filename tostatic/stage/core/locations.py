"""Where in the user's code staging is just now."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from tostatic.ir.program import Location
from tostatic.runtime.tracebacks import is_our_code
from tostatic.transpile import convert, plain
from tostatic.transpile.convert import CodeMap

_POSITIONS: CodeMap[list[Any]] = CodeMap()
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
    while frame:
        if convert.is_generated(frame.f_code):
            yield frame
        frame = frame.f_back


def site() -> Site:
    """Names the construct being staged, and the calls that led to it, alike in every attempt."""
    return tuple((id(frame.f_code), frame.f_lasti) for frame in _frames())


def here(directly: bool = False) -> Location | None:
    """The user's line that is being staged. directly: unless it is in a builtin just now."""
    for frame in _frames():
        if not is_our_code(frame.f_code):
            return locate(frame.f_code, frame.f_lasti)
        if directly:
            break
    return None


def locate(code: CodeType, instruction: int) -> Location:
    positions = _POSITIONS.get(code) or _POSITIONS.put(code, list(code.co_positions()))
    line, last_line, start, end = positions[instruction // 2]
    columns = None if start is None or end is None or line != last_line else (start, end)
    return Location(code.co_filename, line or code.co_firstlineno, code.co_name, columns)
