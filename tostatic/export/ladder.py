"""The other programs of an entry point, for sizes that its first cannot take.

A compiled function is staged again when a size outgrows its capacity. A file has no source, so it
holds those stagings ready, each with more room than the one before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from tostatic.base import limits
from tostatic.errors import ConversionError
from tostatic.export.capture import Capture
from tostatic.ir.program import Const
from tostatic.passes.rewriting import size
from tostatic.stage.core.lessons import Lessons, TooLarge
from tostatic.stage.numbers import error_modes, open_sizes

_SHORT = 1024  # Up to here steps are small: prompts and batches are short, and their work is dear.
_STEP, _STRICT_STEP = 8, 64  # Programs with NumPy's checks are long, and seldom run.
_MOST_CONSTANTS = 2**24  # The bytes by which a program's own arrays may grow.
_WORTH_PADDING = 2**26  # With an array of more bytes, padding may cost more than compiling.


def others(first: Capture) -> list[Capture]:
    """In the order in which a call is to try them."""
    empty = [x for names in _empty_cases(first) if (x := _attempt(first, empty=names))]
    needed = [x for capture in (first, *empty) for x in (capture, *larger(capture))]
    return [*needed[1:], *_padded(first)]


def _empty_cases(first: Capture) -> list[frozenset[str]]:
    """A symbolic size is at least 1, so each needs a program for 0, and so do all together."""
    names = [] if first.sizes.room else first.source.size_names()
    cases = [*(frozenset([name]) for name in names), frozenset(names)]
    return list(filter(None, dict.fromkeys(cases)))


def _is_strict(capture: Capture) -> bool:
    return error_modes.DEFAULT in capture.lessons.dropped


def _step(last: Capture) -> Fraction | int:
    """A program that only spares compilations pads no more than the live one would."""
    if _is_strict(last):
        return _STRICT_STEP
    if not 0 < (room := last.sizes.room) < _SHORT:
        return _STEP
    return Fraction(open_sizes.capacity_for(room + 1, True), room) if last.sizes.least else 2


def larger(first: Capture, most: float = math.inf) -> Iterator[Capture]:
    """most: the bytes that an array may take."""
    last, factor, most = first, Fraction(1), min(most, limits.GROWTH_BYTES)
    is_alone = first.sizes.least and len(first.source.size_names()) == 1
    for _ in range(limits.LARGER_PROGRAMS):
        if not (last.growing or last.survey.rooms):
            return
        lessons, factor = last.lessons.copy(), factor * _step(last)
        sites = {*lessons.capacities, *last.growing, *first.survey.rooms}
        lessons.capacities = dict.fromkeys(sites, math.ceil(factor))
        least = last.sizes.room + 1 if is_alone else first.sizes.least
        rung = _attempt(last, lessons, room=int(first.sizes.room * factor), least=least)
        if not rung or _largest(rung) > most:
            return
        if _constants(rung) > _constants(first) + _MOST_CONSTANTS:
            return
        yield rung
        if _largest(rung) > _largest(last) and _largest(rung) * _step(rung) > most:
            return
        last = rung


def _padded(first: Capture) -> list[Capture]:
    """A program of symbolic sizes is compiled for each. These spare that, where they can be had."""
    if first.sizes.room or _is_strict(first) or not first.source.size_names():
        return []
    # 0 and 1 are special to too much code.
    padded = _attempt(first, room=limits.FIRST_ROOM, least=2)
    most = max(_WORTH_PADDING, _largest(first))
    return [padded, *larger(padded, most)] if padded and _largest(padded) <= most else []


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
