"""Ctrl-C in a recorded loop: a `KeyboardInterrupt` between two of its trips.

A loop that may run for long is given a failure, which ends it early. What follows the loop then
treats that as it does a failed check, or takes it back if the user's code has a handler.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from types import CellType
from typing import NoReturn

from tostatic.base import jaxprs
from tostatic.base.checks import Failure
from tostatic.ir.failures import Located
from tostatic.ir.ops import KEEP_VALUES, LOOPS
from tostatic.ir.program import Atom, Op, Type
from tostatic.stage.core import exceptions, flow, guesses, locations, outside
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.flow import ABORTED, Jump
from tostatic.stage.core.heap import Place
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.trace import recording

HANDLE = Guess(Bet.INTERRUPT)
CLEAN_UP = Guess(Bet.INTERRUPT, "by code that does not name it")
_SKIPPED = "the handler or clean-up around this loop could not be compiled, and has not run"
_UNNOTICED = 2**23  # Work, in elements computed, that takes a few hundredths of a second at most.
_DISPATCH = 8  # What an op costs apart from its elements.
_AT_ONCE = {"dot_general": 32} | dict.fromkeys(
    [*KEEP_VALUES - {"sort"}, "add", "add_any", "mul", "sub"], 4
)
_SUPERLINEAR = frozenset(
    """cholesky conv_general_dilated dot_general eig eigh fft lu qr schur sort svd
    triangular_solve""".split()  # noqa: SIM905
)


@contextlib.contextmanager
def heeded(guess: Guess | None) -> Iterator[None]:
    """Around the body of a `try`. With a guess, some of the user's code runs after a Ctrl-C."""
    heeding = recording.builder.heeding
    heeding.append(guess)
    try:
        yield
    finally:
        heeding.pop()


def allow(
    op: Op, trips: int | None, is_endless: bool, changed: Iterable[Place], own: Iterable[CellType]
) -> None:
    """Let the loop that was just recorded be interrupted, unless it is always soon over.

    is_endless: only a jump leaves it.
    changed: the places that it carries. own: the variables of the function that it is in.
    """
    builder = recording.builder
    each = sum(map(_work, op.blocks[0].ops))
    builder.work[op] = (trips or math.inf) * each
    if builder.work[op] <= _UNNOTICED:
        return
    if builder is not recording.root:
        recording.root.hides_long_loop = True
        return
    # Python's own `sort` or `heappush` never stops with a list half rearranged.
    is_harmless = op.name == "for" and {id(x.owner) for x in changed} <= set(map(id, own))
    runs_users_code = any(inner.location != op.location for inner in op.blocks[0].walk())
    if locations.here(directly=True) or runs_users_code or is_harmless:
        op.attrs["quick_trips"] = int(_UNNOTICED / each)
        _give_failure(op, is_endless)


def allow_recursion(op: Op, skips_handlers: bool) -> None:
    """The same for a loop that calls itself. skips_handlers: those of the calls that wait."""
    builder = recording.builder
    builder.work[op] = math.inf
    if builder is not recording.root:
        recording.root.hides_long_loop = True
        return
    op.attrs["quick_trips"] = int(_UNNOTICED / sum(map(_work, op.blocks[0].ops)))
    _give_failure(op, True, skips_handlers)


def allow_inside(op: Op) -> None:
    """The same for a primitive in which a transformation has put a loop of the user's.

    JAX's own loops are left alone. Ctrl-C does not stop them in plain code, and looking takes time.
    """
    builder = recording.builder
    kinds = jaxprs.loops_of(op.attrs["primitive"].name, op.attrs["params"])
    loops = jaxprs.PYTHON_LOOP in kinds or (kinds and builder.hides_long_loop)
    has_references = any(type(x.type) is not Type for x in op.inputs)
    if loops and builder is recording.root and not builder.patching and not has_references:
        with builder.installed():
            _give_failure(op, False)


def _give_failure(op: Op, is_endless: bool, skips_handlers: bool = False) -> None:
    builder = recording.builder
    is_heeded, message = any(builder.heeding) and exceptions.is_handled(), ""
    if skips_handlers or (is_heeded and not _may_handle()):
        is_heeded, message = False, _SKIPPED
    has_changed, is_untouched = outside.writes.has_changed_objects, not outside.writes.lines
    failure = Failure(KeyboardInterrupt, message)
    op.attrs["failure"] = located = Located(failure, locations.here(), has_changed, is_untouched)

    def leave() -> NoReturn:
        if is_heeded:
            exceptions.throw(KeyboardInterrupt())
        raise Jump(flow.paths.targets[0], ABORTED)

    # Stores to arrays heed the status, so those can go on to the end, if there is a way there.
    if is_heeded or has_changed or (is_endless and not is_untouched):
        flow.branch(builder.emit("interrupted", of=located, is_handled=is_heeded)[0], leave)


def _may_handle() -> bool:
    """Beneath the caller's transformation a handler could not run, and might be refused."""
    outside.require_tracing(caller.is_transformed)
    if caller.is_transformed or guesses.is_dropped(HANDLE):
        return False
    return HANDLE in recording.builder.heeding or guesses.make(CLEAN_UP)


def _work(op: Op) -> float:
    if op.name in LOOPS:
        return recording.builder.work.get(op, math.inf)
    if op.blocks:
        return sum(_work(inner) for block in op.blocks for inner in block.ops)
    name = op.attrs["primitive"].name if op.name == "primitive" else op.name
    if name == "host_call" or any(jaxprs.inside(tuple(op.attrs.get("params", {}).values()))):
        return math.inf
    # A read or a store touches only its part of the array, and an exit nothing.
    parts: dict[str, Sequence[Atom]] = {"get": op.outputs, "set": op.inputs[1:], "exit": []}
    shapes = [atom.type.shape for atom in parts.get(name, [*op.inputs, *op.outputs])]
    if not all(isinstance(size, int) for shape in shapes for size in shape):
        return math.inf
    elements = max(map(math.prod, shapes), default=0)
    work = elements**1.5 if name in _SUPERLINEAR else elements
    return _DISPATCH + work / _AT_ONCE.get(name, 1)
