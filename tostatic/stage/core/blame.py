"""Which guesses a refusal may be due to."""

from __future__ import annotations

from typing import Any

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded
from tostatic.stage.core import anatomy, protocol
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.lessons import DATA, Bet, Causes, Guess
from tostatic.stage.core.nesting import HANDFUL
from tostatic.stage.core.records import Memory, Poison, Record


def roots(refusal: Refusal) -> list[Any]:
    """The tracers and poisons that the culprit is made of."""
    found, pending = [], [refusal.culprit]
    while pending:
        value = pending.pop()
        if isinstance(value, Poison) or is_tracer(value):
            found.append(value)
        elif isinstance(value, (Operand, Padded)):
            pending += getattr(value, "sizes", None), value.data
        elif isinstance(value, Memory):
            pending.append(value.value)
        elif parts := protocol.parts(value):
            pending += reversed(parts.children)
    return found


def causes_of(refusal: Refusal) -> Causes:
    return frozenset().union(*(getattr(x, "causes", ()) for x in roots(refusal)))


def _has_text(culprit: object) -> bool:
    if isinstance(culprit, Record) and culprit.is_text:
        return True
    parts = protocol.parts(culprit)
    return parts is not None and any(map(_has_text, parts.children))


def _merged_strings(refusal: Refusal) -> list[Guess]:
    """Keeping strings apart is cheaper than unrolling a loop, so it is tried first."""
    merged = [x for x in attempt.guesses if x.bet is Bet.TEXT]
    return merged if merged and _has_text(refusal.culprit) else []


def blamed(refusal: Refusal) -> list[Guess]:
    """The guesses without which the culprit would have been a constant."""
    causes = causes_of(refusal)
    if (causes >= DATA and not isinstance(refusal.culprit, Poison)) or _merged_strings(refusal):
        return []
    made = list(causes - DATA - attempt.lessons.dropped)
    return [x for x in made if x.bet is Bet.ITEMS] or made  # The arena may serve, in a loop too.


def is_doubtful(refusal: Refusal) -> bool:
    """Whether the culprit is a string with pieces in a container, whose causes we do not see."""
    culprit = refusal.culprit
    return _has_text(culprit) and any(map(anatomy.is_object, protocol.leaves(culprit)))


def suspects(refusal: Refusal) -> list[Guess]:
    """The guesses without which the refusal might not come: the nearest loop, or all short ones."""
    if refusal.is_limit:
        return []
    if merged := _merged_strings(refusal):
        return merged
    most = HANDFUL if causes_of(refusal) >= DATA else limits.UNROLLED_TRIPS
    bets = Bet.ROLL, Bet.NUMBER, Bet.MERGE, Bet.TEXT, Bet.MOVE, Bet.PAD, Bet.PICK
    made = [x for x in attempt.guesses if x.bet in bets and x.trips <= most]
    for site in refusal.loops:
        if around := [guess for guess in made if guess.bet is Bet.ROLL and guess.subject == site]:
            return around
    return [guess for guess in made if guess.trips <= HANDFUL]


def recursions(refusal: Refusal) -> list[Guess]:
    """The recursion nearest around it, or else all."""
    made = [guess for guess in attempt.guesses if guess.bet is Bet.RECURSE]
    return [x for site in refusal.loops for x in made if x.subject == site][:1] or made
