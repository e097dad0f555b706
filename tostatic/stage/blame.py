"""Which guesses a refusal may be due to."""

from __future__ import annotations

from typing import Any

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded
from tostatic.stage import anatomy, arrays, loops
from tostatic.stage.state import Guess, now
from tostatic.stage.trace import DATA
from tostatic.stage.values import Poison


def causes(refusal: Refusal) -> list[Any]:
    """The tracers and poisons that the culprit is made of."""
    found, pending = [], [refusal.culprit]
    while pending:
        value = pending.pop()
        if isinstance(value, Poison) or is_tracer(value):
            found.append(value)
        elif isinstance(value, (Operand, Padded)):
            pending += getattr(value, "sizes", None), value.data
        elif isinstance(value, arrays.Buffer):
            pending.append(value.value)
        elif parts := anatomy.parts(value):
            pending += reversed(parts.children)
    return found


def _needs(refusal: Refusal) -> frozenset[Any]:
    return frozenset().union(*(getattr(x, "needs", ()) for x in causes(refusal)))


def blamed(refusal: Refusal) -> list[Guess]:
    """The guesses without which the culprit would have been a constant."""
    needs = _needs(refusal)
    if needs >= DATA and not isinstance(refusal.culprit, Poison):
        return []
    return list(needs - DATA - now.lessons.dropped)


def suspects(refusal: Refusal) -> list[Guess]:
    """The guesses without which the refusal might not come: the nearest loop, or all short ones."""
    if refusal.is_limit:
        return []
    most = loops.HANDFUL if _needs(refusal) >= DATA else limits.UNROLLED_TRIPS
    kinds = "roll", "number", "merge", "table", "pad"
    made = [x for x in now.guesses if x.kind in kinds and x.trips <= most]
    for site in refusal.loops:
        if around := [guess for guess in made if guess.kind == "roll" and guess.subject == site]:
            return around
    return [guess for guess in made if guess.trips <= loops.HANDFUL]
