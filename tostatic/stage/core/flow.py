"""Branches and jumps.

A jump that crosses no run-time branch is a Python exception, as in the plain runtime. One that
does is recorded as an `exit`, and its path waits at the target until that construct ends.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn

import jax
import numpy as np

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.errors import ProgramError, Refusal
from tostatic.ir.program import Op
from tostatic.runtime.storage import UNBOUND, Marker
from tostatic.stage.core import choices, exceptions, heap, join, recipes, records, trace
from tostatic.stage.core.arrivals import Path
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Flag, Region, Traced, recording

Thunk = Callable[[], object]
Takes = Literal["exceptions", "everything", "jumps", "checks"]
ABORTED = Marker("ABORTED")  # what the program gives when a `check` has failed


@dataclasses.dataclass(eq=False)
class Target:
    """Something to jump to.

    takes: "exceptions" for a `try`; "everything" for a `finally`; "jumps" for one that the host
    does itself if the program stops; "checks" beneath one of JAX's transformations, where an
    exception can only leave as a check.
    """

    op: Op
    takes: Takes | None = None
    paths: list[Path] = dataclasses.field(default_factory=list)


class Jump(BaseException):
    def __init__(self, target: Target, value: object = None) -> None:
        self.target, self.value = target, value


class Dead(BaseException):
    """Every path has left already, so the code that follows cannot run."""


class Trial:
    """Staging that may be abandoned, as if it had never begun."""

    def __enter__(self) -> Trial:
        self.moment, self.jumps = heap.moment(), jumps_so_far()
        self.region, self.is_kept, self.told = recording.builder.open(), True, len(notes.told)
        return self

    @property
    def has_jumps(self) -> bool:
        return self.jumps != jumps_so_far()

    def abandon(self) -> None:
        heap.restore(self.moment)
        forget_jumps(self.jumps)
        del notes.told[self.told :]
        self.is_kept = False

    def __exit__(self, *_: object) -> None:
        recording.builder.close(self.region)
        if self.is_kept:
            recording.builder.splice(self.region)


class _Paths(PerAttempt):
    """targets: the outermost first. depth: of calls and branches. last_condition: of a branch."""

    def __init__(self) -> None:
        self.targets: list[Target] = []
        self.depth = 0
        self.last_condition: object = None


paths = _Paths()


def too_deep() -> Refusal:
    """Recursion that is endless only by a guess shows that in its last branch."""
    refusal = limits.exceeded("NESTING")
    refusal.culprit = paths.last_condition
    return refusal


def block(body: Callable[[Target], object], takes: Takes | None = None) -> Any:
    """Run `body`, and give what it returns merged with whatever jumps to it."""
    target, start = Target(Op("block"), takes), heap.moment()
    region = recording.builder.open()
    paths.targets.append(target)
    destination: Target | None
    try:
        try:
            destination, value = target, body(target)
        except BaseException as signal:
            destination, value = _destination(signal)
            if destination is not target and not target.paths:
                recording.builder.close(region)
                recording.builder.splice(region)
                raise
        if target.paths:
            _arrive(destination, value)
    finally:
        paths.targets.pop()
    recording.builder.close(region)
    if not target.paths:
        recording.builder.splice(region)
        return value
    target.op.blocks.append(region.block)
    return _join(recording.builder.append(target.op), start, target.paths, takes)


def path(body: Thunk, target: Target, region: Region) -> None:
    """Run `body` as the rest of `region`, and end that with an exit to wherever it goes."""
    destination: Target | None
    paths.depth += 1
    try:
        if paths.depth > limits.NESTING:
            raise too_deep()
        try:
            destination, value = target, body()
        except BaseException as signal:
            destination, value = _destination(signal)
        _arrive(destination, value)
    finally:
        paths.depth -= 1
    recording.builder.close(region)


def _destination(signal: BaseException) -> tuple[Target | None, object]:
    """Where a signal goes first, and with what. Our own failures go nowhere."""
    if isinstance(signal, Dead):
        return None, None
    if isinstance(signal, ProgramError):
        signal = signal.exception.with_traceback(signal.__traceback__)
        exceptions.mark_genuine(signal)
    goal, value = (signal.target, signal.value) if isinstance(signal, Jump) else (None, signal)
    if goal is None and not exceptions.is_genuine(signal):
        raise signal
    for target in reversed(paths.targets):
        if target is goal or value is ABORTED:
            return goal, value
        if target.takes in ("everything", "jumps") or (goal is None and target.takes):
            return target, records.Leaving(goal, value)
    raise AssertionError("a jump has outlived its target")


def _arrive(target: Target | None, value: object) -> None:
    if target and target.takes == "checks" and isinstance(value, records.Leaving):
        choices.split(
            value.value, lambda error: exceptions.fail(np.False_, recipes.fixed_failure(error))
        )
        value = ABORTED
    if target is None:
        recording.builder.append(Op("unreachable"))
        return
    is_error = value is ABORTED or (isinstance(value, records.Leaving) and not value.target)
    raises = is_error and target is paths.targets[0]
    recording.builder.append(Op("exit", attrs={"target": target.op, "raises": raises}))
    target.paths.append(Path(recording.builder.region, heap.moment(), value))


def _join(op: Op, start: int, ways: Sequence[Path], takes: Takes | None = None) -> Any:
    # Beneath a transformation, a failed check leaves its writes but gives no value.
    real = [path for path in ways if path.value is not ABORTED or takes != "checks"]
    merged = join.with_moves(lambda: join.Join(start, ways, with_values=real))
    merged.connect(op, ways)
    merged.apply()
    return merged.value


def jumps_so_far() -> list[int]:
    return [len(target.paths) for target in paths.targets]


def forget_jumps(counts: list[int]) -> None:
    for target, count in zip(paths.targets, counts):
        del target.paths[count:]


def resume(leaving: records.Leaving) -> NoReturn:
    if leaving.target:
        raise Jump(leaving.target, leaving.value)
    choices.split(leaving.value, exceptions.throw)
    raise Dead


def branch(condition: Flag, then: Thunk, otherwise: Thunk | None = None) -> Any:
    """`then() if condition else otherwise()`, for a bool or a tracer."""
    arms = {True: then, False: otherwise or (lambda: None)}
    if (fact := known(condition)) is not None:
        return arms[fact]()
    paths.last_condition = condition
    target, start = Target(Op("if", [recording.builder.atom(condition)])), heap.moment()
    regions = []
    for value, arm in arms.items():
        heap.restore(start)
        regions.append(recording.builder.open())
        assume(condition, value)
        path(arm, target, regions[-1])
    target.op.blocks = [region.block for region in regions]
    recording.builder.append(target.op)
    if len(target.paths) == 2:
        return _join(target.op, start, target.paths)
    if not target.paths:
        raise Dead
    # One arm always leaves, so the other simply goes on after the `if`, and nothing merges.
    (way,) = target.paths
    region = next(region for region in regions if region.block is way.block)
    exit = way.block.ops.pop()
    recording.builder.splice(region)
    way.block.ops.append(exit)
    heap.restore(way.moment)
    return way.value


def known(condition: Flag, moment: int | None = None) -> bool | None:
    if not is_tracer(condition):
        return bool(condition)
    place = heap.place(condition, heap.KNOWN)
    fact = place.get() if moment is None else place.at(moment)
    if fact is UNBOUND and moment is None and not trace.causes_of(condition):
        fact = trace.constant_of(condition)
    return None if fact is UNBOUND or fact is None else bool(fact)


def assume(condition: Flag, value: bool) -> None:
    heap.assign(heap.place(condition, heap.KNOWN), value)
    for implied in condition.implies.get(value, ()) if isinstance(condition, Traced) else ():
        assume(*implied)


def negate(condition: Flag) -> Flag:
    if (fact := known(condition)) is not None:
        return not fact
    result: Any = jax.lax.bitwise_not(condition)
    result.implies = {True: [(condition, False)], False: [(condition, True)]}
    return result
