"""Generators that are suspended where closing them would run code, as Python does to drop them.

We do not know when it drops one, but that matters only if the generator is never resumed. Where an
exception ends the call, they are closed on its way out. Any other such ending is refused.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from tostatic.base.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.stage.core import choices, exceptions, flow, guesses, heap
from tostatic.stage.core.attempts import PerAttempt, attempt
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.records import Leaving
from tostatic.stage.core.trace import recording
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import indices

_ABANDONED = (
    "a generator that is left suspended inside `try` or `with`, which Python would close when it "
    "drops it",
    "Call its `close`, or run it to its end.",
)


class _Unclosed(PerAttempt):
    """count: of those that are so suspended. known: the generators that we could close."""

    def __init__(self) -> None:
        self.places = types.SimpleNamespace(count=0, known=())


_unclosed = _Unclosed()


def _never_suspended(code: types.CodeType) -> Guess:
    return Guess(Bet.CLOSED, (code.co_filename, code.co_firstlineno))


def note_made(generator: Any) -> None:
    """One that a loop makes is another on each trip, and so is only counted."""
    is_single = not nest.starts() and recording.builder is recording.root
    if is_single and guesses.is_dropped(_never_suspended(generator.code)):
        heap.write(_unclosed.places, "known", (generator, heap.read(_unclosed.places, "known")))


def note_suspended(code: types.CodeType) -> None:
    if not guesses.is_dropped(guess := _never_suspended(code)):
        guesses.drop(guess)
    _count(1)


def note_resumed() -> None:
    _count(-1)


def _count(change: int) -> None:
    heap.write(_unclosed.places, "count", indices.add(heap.read(_unclosed.places, "count"), change))


def _is_any_left() -> Any:
    return indices.compare("ne", heap.read(_unclosed.places, "count"), 0)


def ending_of(call: Callable[[], object]) -> object:
    """What the compiled function gives or raises, once no clean-up has been left out."""
    may_suspend = any(guess.bet is Bet.CLOSED for guess in attempt.lessons.dropped)
    ending = flow.block(lambda _: _closing(call) if may_suspend else call(), "exceptions")

    def checked(_: flow.Target) -> object:
        failure = Failure(RunError, "cannot compile {}. {}".format(*_ABANDONED))
        exceptions.check(flow.negate(is_any_left), failure)
        return ending

    if (is_any_left := _is_any_left()) is True:
        raise Refusal(*_ABANDONED)
    return ending if is_any_left is False else flow.block(checked, "exceptions")


def _closing(call: Callable[[], object]) -> object:
    """Inside a handler, a failed check is an exception too, and does not just end the program."""

    def finish(outcome: object) -> object:
        if type(outcome) is not Leaving:
            return outcome
        flow.branch(_is_any_left(), lambda: _close(heap.read(_unclosed.places, "known")))
        flow.resume(outcome)

    with interrupts.heeded(interrupts.CLEAN_UP):
        outcome = flow.block(lambda _: call(), "exceptions")
    return choices.split(outcome, finish)


def _close(known: object) -> None:
    """The newest first. Python ignores what that raises. One that is refused stays counted."""

    def close_first(chain: Any) -> None:
        if chain:
            with flow.Trial() as trial:
                try:
                    flow.block(lambda _: choices.split(chain[0], lambda x: x.close()), "exceptions")
                except Refusal:
                    trial.abandon()
            _close(chain[1])

    choices.split(known, close_first)
