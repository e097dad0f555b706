"""The program's own exceptions, told from staging's failures; and checks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, NoReturn

import jax
import numpy as np

from tostatic.base import python_internals
from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.errors import ProgramError, Refusal, RunError
from tostatic.ir.failures import Located, Overflow
from tostatic.runtime import steps
from tostatic.stage.core import (
    calls,
    choices,
    flow,
    guesses,
    heap,
    locations,
    outside,
    records,
    trace,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.lessons import Guess, Restage, TooLarge
from tostatic.stage.core.trace import Data, Flag, Region, recording
from tostatic.transpile import convert

RAISED_AT = "__tostatic_raised_at__"


class _Raised(PerAttempt):
    """genuine: by their ids, those that the plain function would raise too.

    thrown: the ids of those among them that come from `throw`.
    caught: by the handlers that are running.
    shared_finally: the guess of each running `finally` that serves several outcomes at once.
    waiting: the checks that `deferred` holds back. deferring: the region in which it does.
    """

    def __init__(self) -> None:
        self.genuine: dict[int, BaseException] = {}
        self.thrown: set[int] = set()
        self.caught: list[BaseException] = []
        self.shared_finally: list[Guess] = []
        self.waiting: list[tuple[Flag, Failure]] = []
        self.deferring: Region | None = None


raised = _Raised()


def mark_genuine(error: BaseException) -> None:
    raised.genuine[id(error)] = error


def refuse(what: str, advice: str) -> NoReturn:
    """For the prelude, whose own `raise` would be the program's."""
    raise Refusal(what, advice)


def signals() -> tuple[type[BaseException], ...]:
    """What staging raises for its own ends."""
    return Refusal, Restage, TooLarge, flow.Jump, flow.Dead, choices.Undecided


def is_our_depth(error: BaseException) -> bool:
    """Whether staging itself has run out of Python's frames."""
    return isinstance(error, RecursionError) and id(error) not in raised.thrown


def is_genuine(error: BaseException) -> bool:
    """Whether the plain function would raise this too. If so, note where."""
    if isinstance(error, signals()) or is_our_depth(error):
        return False
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    if id(error) not in raised.genuine and not _is_from_converted_code(error, entries[-1]):
        return False
    mark_genuine(error)
    if RAISED_AT not in vars(error) and not outside.has(error):
        users = [entry for entry in entries if locations.is_users_code(entry.tb_frame.f_code)]
        at = users and locations.locate(users[-1].tb_frame.f_code, users[-1].tb_lasti)
        vars(error)[RAISED_AT] = records.RaisedAt(at or locations.here())
        handled = [other for other in being_handled() if other is not error]
        heap.place(error, "__context__").set(handled[-1] if handled else None)
    if not heap.is_made(error) and not outside.has(error):
        heap.born(error)
    return True


def is_programs(error: Exception) -> bool:
    """Whether it is the program's own, and no fault of ours."""
    return isinstance(error, ProgramError) or is_genuine(error)


def being_handled() -> list[BaseException]:
    if raised.shared_finally:
        guesses.drop(*raised.shared_finally)
    return raised.caught


def throw(error: BaseException) -> NoReturn:
    """Raise an exception as the program's own."""
    mark_genuine(error)
    raised.thrown.add(id(error))
    raise error


def natively(function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
    """Call native code on constants. Whatever it raises, the plain function would too."""
    try:
        return function(*args, **kwargs)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        raise  # Only a tracer causes these.
    except Exception as error:
        mark_genuine(error)
        raise


def is_handled() -> bool:
    """Whether an exception here could run more of the user's code."""
    for target in reversed(flow.paths.targets[1:]):
        if target.takes and target.takes != "jumps":
            return target.takes != "checks"
    return False


def check(ok: Flag, failure: Failure | Overflow, detail: int | Data = 0) -> None:
    """Fail unless `ok`. With no handler around, the program need not branch for that."""
    known = flow.known(ok)
    if known:
        return
    is_branched = (is_handled() or known is False) and not recording.builder.patching
    if not (isinstance(failure, Failure) and failure.error is not RunError and is_branched):
        _check_waiting()
        fail(ok, failure, detail)
    elif (
        raised.deferring is recording.builder.region
        and known is None
        and "{}" not in failure.message
    ):
        raised.waiting.append((ok, failure))
    else:
        _check_waiting()
        flow.branch(flow.negate(ok), lambda: throw(_exception(failure, detail)))


@contextlib.contextmanager
def deferred() -> Iterator[list[tuple[Flag, Failure]]]:
    """Around ops with no effects: branch to handlers only after them, so that they are one run."""
    raised.waiting, raised.deferring = [], recording.builder.region
    try:
        yield raised.waiting
    except ProgramError:
        _check_waiting()
        raise
    else:
        _check_waiting()
    finally:
        raised.deferring = None


def _check_waiting() -> None:
    if raised.deferring is recording.builder.region:
        raised.deferring, waiting = None, raised.waiting
        while waiting:
            check(*waiting.pop(0))


def fail(ok: Flag, failure: Failure | Overflow, detail: int | Data = 0) -> None:
    follows_writes = outside.writes.has_changed_objects and not recording.builder.patching
    ok = ok if is_tracer(ok) else np.bool_(ok)
    detail = trace.converted(detail, np.dtype(np.int64))
    recording.builder.emit(
        "check", [ok, detail], failure=Located(failure, locations.here(), follows_writes)
    )
    if follows_writes:
        leave_if_failed()


def leave_if_failed() -> None:
    """Leave with the outside objects as they are now, skipping any `finally`."""
    if any(target.takes == "checks" for target in flow.paths.targets):
        return

    def leave() -> NoReturn:
        raise flow.Jump(flow.paths.targets[0], flow.ABORTED)

    flow.branch(recording.builder.emit("sound")[0], lambda: None, leave)


def _is_from_converted_code(error: BaseException, origin: TracebackType) -> bool:
    """Ctrl-C may strike there while we stage, and then comes from no `raise` statement."""
    is_meant = python_internals.is_at_raise(origin) or not isinstance(error, KeyboardInterrupt)
    return convert.is_generated(origin.tb_frame.f_code) and is_meant


def _exception(failure: Failure, detail: int | Data) -> BaseException:
    if "{}" not in failure.message or not is_tracer(detail):
        return failure.exception(0 if is_tracer(detail) else int(detail))
    number = calls.apply(int, trace.converted(detail, np.dtype(np.int64)))
    return failure.error(calls.apply(steps.fill, failure.message, number))
