"""The other programs of an entry point, for sizes that its first cannot take.

A compiled function is staged again when a size outgrows its capacity. A file has no source, so it
holds those stagings ready, each with eight times the room of the one before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from tostatic.base import limits
from tostatic.errors import ConversionError
from tostatic.export.capture import Capture
from tostatic.ir.program import Const
from tostatic.passes.rewriting import size
from tostatic.stage.core.lessons import Lessons, TooLarge
from tostatic.stage.numbers import error_modes

_STEP, _STRICT_STEP = 8, 64  # Programs with NumPy's checks are long, and seldom run.
_MOST_CONSTANTS = 2**24  # The bytes by which a program's own arrays may grow.


def others(first: Capture) -> list[Capture]:
    """In the order in which a call is to try them."""
    empty = [x for names in _empty_cases(first) if (x := _attempt(first, empty=names))]
    return [x for capture in (first, *empty) for x in (capture, *_larger(capture))][1:]


def _empty_cases(first: Capture) -> list[frozenset[str]]:
    """A symbolic size is at least 1, so each needs a program for 0, and so do all together."""
    names = [] if first.sizes.room else first.source.size_names()
    cases = [*(frozenset([name]) for name in names), frozenset(names)]
    return list(filter(None, dict.fromkeys(cases)))


def _larger(first: Capture) -> Iterator[Capture]:
    last, is_strict = first, error_modes.DEFAULT in first.lessons.dropped
    step = _STRICT_STEP if is_strict else _STEP
    for factor in (step**n for n in range(1, limits.LARGER_PROGRAMS + 1)):
        if not (last.growing or last.survey.rooms):
            return
        lessons = last.lessons.copy()
        sites = {*lessons.capacities, *last.growing, *first.survey.rooms}
        lessons.capacities = dict.fromkeys(sites, factor)
        larger = _attempt(last, lessons, room=first.sizes.room * factor)
        if not larger or _largest(larger) > limits.GROWTH_BYTES:
            return
        if _constants(larger) > _constants(first) + _MOST_CONSTANTS:
            return
        yield (last := larger)
        if _largest(last) * step > limits.GROWTH_BYTES:
            return


def _attempt(like: Capture, lessons: Lessons | None = None, **sizes: Any) -> Capture | None:
    try:
        return like.again(lessons or like.lessons.copy(), like.sizes._replace(**sizes))
    except (ConversionError, TooLarge):
        return None


def _largest(capture: Capture) -> float:
    """The bytes of its largest array that depends on no symbolic size."""
    made = [x for op in capture.program.body.walk() for x in op.outputs]
    sizes = (size(x) * x.type.dtype.itemsize for x in (*made, *capture.survey.in_rooms))
    return max((n for n in sizes if n < math.inf), default=0)


def _constants(capture: Capture) -> float:
    used = (x for op in capture.program.body.walk() for x in op.inputs)
    return sum(getattr(x.value, "nbytes", 0) for x in used if isinstance(x, Const))
