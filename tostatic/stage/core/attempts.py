"""One attempt at staging, and the state that lasts as long as it does.

Each part of staging keeps its own state, in the one instance of a subclass of `PerAttempt`.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self

import jax

from tostatic.base import jax_internals
from tostatic.ir.program import Op, Program
from tostatic.ir.recursion import Recursive
from tostatic.runtime.guards import Guards
from tostatic.stage.core.lessons import Guess, Lessons

_OWNERS: dict[int, PerAttempt] = {}
StandIns = dict[tuple[int, Hashable], tuple[Any, Any]]


class OpenAxes(NamedTuple):
    """declared: by the id of an array, the axes that `input_spec` leaves open.

    least: a size below this stays fixed.
    """

    declared: Mapping[int, Set[int]]
    least: int = 0


class PerAttempt(threading.local):
    """State of one thread, which `__init__` sets up anew for each attempt."""

    def __new__(cls) -> Self:
        owner = _OWNERS[id(cls)] = super().__new__(cls)
        return owner


class Later(NamedTuple):
    """What staging needs of the parts that come after it, and so cannot import.

    compile: `to_static`. run_nested: runs a program on these inputs under the current trace, and
    hands its results to a function before any check fails. remove_calls: see `passes/frames.py`.
    """

    compile: Callable[[Any], Callable[..., Any]]
    run_nested: Callable[[Program, Sequence[Any], Callable[[Any], None]], None]
    remove_calls: Callable[[Op, Recursive], None]


class _Attempt(PerAttempt):
    """guesses: those made so far. is_active: false while code runs for real."""

    def __init__(self) -> None:
        self.is_active = False
        self.lessons = Lessons()
        self.guesses: dict[Guess, None] = {}


class _Caller(PerAttempt):
    """How things stood when the function was called.

    x64: staging runs with it on, except inside the user's JAX code.
    is_transformed: by the caller's own `jit`, `grad` or the like.
    jax_as_numpy: JAX arrays come in as NumPy arrays, and NumPy's go out as JAX's.
    has_kernels: one can run the program, unless that uses JAX.
    open_axes: None if no size may be open.
    stand_ins: for `save`, by the id of its owner and its key, what a place is taken to hold: with
        placeholders, and with real arrays for the guards.
    """

    later: Later

    def __init__(self) -> None:
        self.x64: bool = jax.enable_x64.value
        self.is_transformed = jax_internals.is_tracing()
        self.is_in_handler = sys.exception() is not None
        self.settings, self.context = jax.config.values, jax_internals.trace_context()
        self.jax_as_numpy = self.has_kernels = False
        self.open_axes: OpenAxes | None = None
        self.stand_ins: StandIns = {}


class _Guards(PerAttempt, Guards):
    __init__ = Guards.__init__


attempt, caller, guards = _Attempt(), _Caller(), _Guards()


@contextlib.contextmanager
def fresh(lessons: Lessons) -> Iterator[None]:
    """An attempt. It may lie inside another, which then gets its state back."""
    saved = {key: vars(owner).copy() for key, owner in list(_OWNERS.items())}
    _reset({})
    attempt.is_active, attempt.lessons = True, lessons
    try:
        yield
    finally:
        _reset(saved)


def _reset(saved: dict[int, dict[str, object]]) -> None:
    for key, owner in list(_OWNERS.items()):
        vars(owner).clear()
        vars(owner).update(saved[key]) if key in saved else type(owner).__init__(owner)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Run code for real, as if nothing were being staged."""
    attempt.is_active = False
    try:
        with jax.core.eval_context(), jax.enable_x64(caller.x64):
            yield
    finally:
        attempt.is_active = True
