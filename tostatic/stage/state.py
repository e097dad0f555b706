"""The staging in progress on this thread, and what is learnt from one attempt to the next."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import jax

from tostatic.base import jax_internals
from tostatic.ir.program import Location
from tostatic.runtime.number_types import Variant
from tostatic.transpile.convert import CodeMap, is_generated
from tostatic.transpile.plain import scope_of

if TYPE_CHECKING:
    from tostatic.stage.flow import Flow
    from tostatic.stage.heap import Heap
    from tostatic.stage.outside import Outside
    from tostatic.stage.trace import Builder

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_POSITIONS: CodeMap[list[Any]] = CodeMap()
Site = tuple[tuple[int, int], ...]


class Guess(NamedTuple):
    """A choice that makes a better program, but may make it impossible.

    Its kinds:
        roll     keep a loop of `trips` trips as a loop
        number   make an outside number an input
        merge    make a run-time number of constants that differ by path
        copy     copy a view where paths join
        items    copy objects and arrays into a list of run-time length
        refer    hold arrays in such a list as views of older buffers
        table    make run-time keys of a dict's or a set's, if they differ by path
        pad      make a run-time size of an array's, if it has many by path
        fuse     take the whole of an iterator into the loop over it
        layout   take an array of any layout for one in C order
        share    take outside arrays that overlap as views of their base
        unread   touch only the end of an outside container
        finally  stage a `finally` once, for all the ways to reach it
        interrupt  run the handlers around a loop if Ctrl-C stops it
        catch    hand an exception from the host to compiled handlers
    """

    kind: str
    subject: Hashable
    trips: int = 0


REFER = Guess("refer", None)


class Restage(BaseException):
    """Start again: the lessons have changed."""


@dataclasses.dataclass
class Lessons:
    """What a function's earlier stagings and runs have shown.

    numbers: the last value of each outside number, by its path. varying: those that change.
    types: the last type of each. given_types: those of the function's results whose type differs
    by path. mixed: for numbers that have gone from one of those to another, the types seen.
    """

    dropped: set[Guess] = dataclasses.field(default_factory=set)
    numbers: dict[str, str] = dataclasses.field(default_factory=dict)
    varying: set[str] = dataclasses.field(default_factory=set)
    types: dict[str, Variant] = dataclasses.field(default_factory=dict)
    given_types: set[Variant] = dataclasses.field(default_factory=set)
    mixed: dict[str, frozenset[Variant]] = dataclasses.field(default_factory=dict)
    capacities: dict[Hashable, int] = dataclasses.field(default_factory=dict)
    loop_options: dict[Site, Any] = dataclasses.field(default_factory=dict)

    def copy(self) -> Lessons:
        return Lessons(**{name: value.copy() for name, value in vars(self).items()})

    def drop(self, *guesses: Guess) -> NoReturn:
        self.dropped.update(guesses)
        raise Restage


class _Now(threading.local):
    """x64: the user's own setting. Staging runs with it on, except inside the user's JAX code."""

    active: bool = False
    trace: Builder
    heap: Heap
    outside: Outside
    flow: Flow
    lessons: Lessons
    guesses: dict[Guess, None]
    x64: bool
    is_transformed: bool  # by the caller's own `jit`, `grad` or the like
    is_in_handler: bool  # of the caller's
    # Given by the later stages, which this one does not import.
    compile: Any
    run_nested: Any

    def guess(self, guess: Guess) -> bool:
        """Whether `guess` is still allowed. If so, it is noted as made."""
        if guess in self.lessons.dropped:
            return False
        self.guesses[guess] = None
        return True

    @contextlib.contextmanager
    def staging(self, lessons: Lessons) -> Iterator[None]:
        saved = dict(vars(self))
        self.active, self.lessons, self.guesses = True, lessons, {}
        self.x64, self.is_transformed = jax.enable_x64.value, jax_internals.is_tracing()
        self.is_in_handler = sys.exception() is not None
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(saved)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Run code for real, as if nothing were being staged."""
        self.active = False
        try:
            with jax.core.eval_context(), jax.enable_x64(self.x64):
                yield
        finally:
            self.active = True


now = _Now()


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def is_users(code: CodeType) -> bool:
    return is_generated(code) and not is_ours(code)


def one_for_each_call(frames: Sequence[FrameType]) -> list[int]:
    """The positions of the user's calls in a stack that starts with the outermost frame."""
    positions, last = list[int](), None
    for position, frame in enumerate(frames):
        if is_users(frame.f_code):
            # The closures of one call share its scope, and only the innermost counts.
            if (owner := scope_of(frame) or last) and owner is last:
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
        if is_generated(frame.f_code):
            yield frame
        frame = frame.f_back


def site() -> Site:
    """Names the construct being staged, and the calls that led to it, alike in every attempt."""
    return tuple((id(frame.f_code), frame.f_lasti) for frame in _frames())


def here(directly: bool = False) -> Location | None:
    """The user's line that is being staged. directly: unless it is in a builtin just now."""
    for frame in _frames():
        if not is_ours(frame.f_code):
            return locate(frame.f_code, frame.f_lasti)
        if directly:
            break
    return None


def locate(code: CodeType, instruction: int) -> Location:
    positions = _POSITIONS.get(code) or _POSITIONS.put(code, list(code.co_positions()))
    line, last_line, start, end = positions[instruction // 2]
    columns = None if start is None or end is None or line != last_line else (start, end)
    return Location(code.co_filename, line or code.co_firstlineno, code.co_name, columns)
