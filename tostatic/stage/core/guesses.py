"""Making guesses, and dropping them."""

from __future__ import annotations

from typing import NoReturn

from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import Guess, Restage


def make(guess: Guess) -> bool:
    """Whether `guess` is still allowed. If so, it is noted as made."""
    if is_allowed := not is_dropped(guess):
        attempt.guesses[guess] = None
    return is_allowed


def is_dropped(guess: Guess) -> bool:
    return guess in attempt.lessons.dropped


def drop(*guesses: Guess) -> NoReturn:
    """Start again without these."""
    attempt.lessons.dropped.update(guesses)
    raise Restage
