"""The sizes of outside arrays: constants at first, and inputs once they have changed.

A kernel takes any size. For XLA each has a capacity, to which the host pads the array.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tostatic.base import limits
from tostatic.errors import Fault, Refusal
from tostatic.ir.ops import INT
from tostatic.ir.program import Var
from tostatic.runtime.guards import Source, Subject, Test
from tostatic.sizes import formulas
from tostatic.stage.core import guesses, outside
from tostatic.stage.core.attempts import PerAttempt, attempt, caller, guards
from tostatic.stage.core.lessons import ANY_SIZE, DATA, ROOMY, Bet, Causes, Guess, History, Restage
from tostatic.stage.core.trace import Traced

_FIRST_CAPACITY = 64
_DOUBLING = 256  # Up to here, a roomy capacity doubles.
_REMEMBERED = 8


class Open(NamedTuple):
    """A size that is an input, and the values that the program takes for it."""

    name: str
    input: Var
    least: int
    capacity: int


class _Group(NamedTuple):
    """Sizes that have always been equal. source: of the first. size: its input, if it is open."""

    value: int
    history: History
    source: Source
    size: Traced | None


class _Sizes(PerAttempt):
    """seen: the value of each, by its name. fixed: those that have changed, but are not open."""

    def __init__(self) -> None:
        self.seen: dict[str, int] = {}
        self.groups: list[_Group] = []
        self.open: list[Open] = []
        self.fixed: list[str] = []


sizes = _Sizes()


def enter(name: str, value: int, source: Source, what: Subject, is_declared: bool) -> Traced | None:
    """The input for a size, or None if it is a constant, which the caller must then guard.

    is_declared: it is open whether or not it has changed.
    """
    sizes.seen[name], history = value, attempt.lessons.sizes.get(name, {})
    # 0 and 1 are special to too much code: they broadcast, are squeezed out, or have no maximum.
    if caller.open_axes is None:
        return None
    if value < (least := max(1 if is_declared else 2, caller.open_axes.least)):
        return None
    group = next((x for x in sizes.groups if _are_tied(x, value, history)), None)
    # An array that is read for the first time follows a size that has changed.
    follows = group and not history and _has_changed(group.history, value)
    if not (is_declared or follows or _has_changed(history, value)):
        return None
    if not group:
        group = _Group(value, history, source, _input(name, value, least, source, what))
        sizes.groups.append(group)
    if group.size is not None and group.source is not source:
        guards.equal(source, group.source, what)
    return group.size


def _has_changed(history: History, value: int) -> bool:
    return any(size != value for size in history.values())


def _are_tied(group: _Group, value: int, history: History) -> bool:
    agree = (group.history.get(serial, size) == size for serial, size in history.items())
    return group.value == value and all(agree)


def _input(name: str, value: int, least: int, source: Source, what: Subject) -> Traced | None:
    if value > limits.OPEN or not guesses.make(guess := Guess(Bet.SIZE, name)):
        sizes.fixed.append(name)
        return None
    outside.require_tracing(False)
    if outside.expects_kernel() and guesses.make(ANY_SIZE):
        capacity = limits.OPEN
    else:
        is_roomy = guesses.make(ROOMY)
        capacity = capacity_for(value, is_roomy)
        least = least if is_roomy and capacity == _FIRST_CAPACITY else max(capacity // 2 + 1, least)
    guards.require(Test.AT_LEAST, source, least, what)
    guards.require(Test.AT_MOST, source, capacity, what)
    size = _bounded(name, least, capacity, source, frozenset([guess]))
    formulas.current().open(size, least, capacity, value)
    sizes.open.append(Open(name, size.ssa, least, capacity))
    return size


def room(name: str, least: int, capacity: int, source: Source) -> Traced:
    """The input for a size that a saved program is padded for. With a `least`, it is a guess."""
    if not least:
        return _bounded(name, least, capacity, source, DATA)
    if not guesses.make(guess := Guess(Bet.SIZE, name)):
        raise Refusal("a size that must be fixed, in a program that is padded", "")
    size = _bounded(name, least, capacity, source, frozenset([guess]))
    formulas.current().open(size, least, capacity, capacity)
    return size


def _bounded(name: str, least: int, capacity: int, source: Source, causes: Causes) -> Traced:
    size = outside.new_input(INT, source.through(np.int64), name, causes)
    size.bounds = size.ssa.bounds = least, capacity
    return size


def capacity_for(size: int, is_roomy: bool) -> int:
    """A power of two, or once that would waste much work, three quarters of one."""
    power = 1 << (size - 1).bit_length()
    if is_roomy and size <= _DOUBLING:
        return max(power, _FIRST_CAPACITY)
    return power * 3 // 4 if 4 * size <= 3 * power else power


def enter_length(name: str, value: int, source: Source, what: Subject) -> Traced | None:
    """The input for an outside int or a list's length, if that has served as a size."""
    if name not in attempt.lessons.size_numbers or outside.inputs.wants_constants:
        return None
    return enter(name, value, source, what, is_declared=True)


def open_number(guess: Guess) -> None:
    """An outside int that has changed serves as a size: start again, and take it for one."""
    name, lessons = str(guess.subject), attempt.lessons
    is_int = lessons.numbers.get(name, "").isdigit() and name not in lessons.size_numbers
    if guess.bet is Bet.NUMBER and is_int and caller.open_axes is not None:
        lessons.size_numbers.add(name)
        raise Restage


def give_way(refusal: Refusal, blamed: list[Guess], suspected: Causes) -> bool:
    """Drop open sizes before any guess that is only suspected, and tell whether there were any.

    blamed: the guesses that are sure to be the cause. suspected: those that the culprit depends on.
    """
    made = [guess for guess in attempt.guesses if guess.bet is Bet.SIZE]
    if not made or (blamed and suspected.isdisjoint(made)):
        return False
    if isinstance(refusal, Fault) and ANY_SIZE in attempt.guesses:
        attempt.lessons.dropped.add(ANY_SIZE)  # Perhaps so large a capacity is to blame.
    else:
        names = [str(x.subject) for x in [x for x in made if x in suspected] or made]
        where = f" (line {refusal.location.line})" if refusal.location else ""
        attempt.lessons.keep_fixed(names, refusal.what + where)
    return True


def remember() -> None:
    """Teach the sizes of an attempt that has succeeded."""
    lessons = attempt.lessons
    lessons.stagings += 1
    for name, value in sizes.seen.items():
        history = {**lessons.sizes.get(name, {}), lessons.stagings: value}
        first, *rest = history.items()
        lessons.sizes[name] = dict([first, *rest[-_REMEMBERED:]])
