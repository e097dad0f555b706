"""The calls that are being staged. Each is inlined, unless its function recurses for too long."""

from __future__ import annotations

import dataclasses
import types

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.stage.core import exceptions, flow, guesses, heap, locations, provenance
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.trace import recording
from tostatic.stage.python import recursion
from tostatic.stage.python.recursion import Recursion

_DEEP = 12  # So many calls within one another, if run-time values decide on each, may never end.
_LONG = 30_000  # Writes and ops, with an op counted as `_OP` writes: about a second of staging.
_OP = 10


@dataclasses.dataclass
class _Outermost:
    """A function's outermost call. level, work: the counts when it began.

    guess: that it can be inlined, if there is another way.
    forks: for each call of the same function inside it, how many were open then.
    """

    level: int
    work: int
    guess: Guess | None
    recursion: Recursion | None = None
    forks: list[int] = dataclasses.field(default_factory=list)
    has_recursed: bool = False


class _Calls(PerAttempt):
    """level: how many are open. users: how many of those plain Python would have a frame for."""

    def __init__(self) -> None:
        self.outermost: dict[types.FunctionType, _Outermost] = {}
        self.level = self.users = 0


_calls = _Calls()


def call(
    function: types.FunctionType, converted: types.FunctionType, args: Args, kwargs: Keywords
) -> object:
    """Stage a call of `function`, whose body is `converted`."""
    is_users = not provenance.is_ours(function)
    flow.paths.depth, _calls.level = flow.paths.depth + 1, _calls.level + 1
    _calls.users += is_users
    try:
        if flow.paths.depth > limits.NESTING:
            raise flow.too_deep()
        if not is_users or function.__code__.co_flags & recursion.GENERATOR:
            return recursion.inlined(function, converted, args, kwargs)
        stage = _again if function in _calls.outermost else _first
        return stage(function, converted, args, kwargs)
    finally:
        flow.paths.depth, _calls.level = flow.paths.depth - 1, _calls.level - 1
        _calls.users -= is_users


def _first(
    function: types.FunctionType, converted: types.FunctionType, args: Args, kwargs: Keywords
) -> object:
    inline = Guess(Bet.INLINE, id(function.__code__))
    may_inline = not guesses.is_dropped(inline)
    outermost = _Outermost(_calls.users, _work(), inline if may_inline else None)
    _calls.outermost[function] = outermost
    try:
        if not may_inline and guesses.make(Guess(Bet.RECURSE, site := locations.site())):
            outermost.recursion = Recursion(function, site)
            return outermost.recursion.run(converted, args, kwargs)
        return recursion.inlined(function, converted, args, kwargs)
    except (Refusal, RecursionError) as error:
        is_limit = error.is_limit if isinstance(error, Refusal) else exceptions.is_our_depth(error)
        if is_limit and outermost.has_recursed and may_inline:
            guesses.drop(inline)
        raise
    finally:
        del _calls.outermost[function]


def _again(
    function: types.FunctionType, converted: types.FunctionType, args: Args, kwargs: Keywords
) -> object:
    outermost = _calls.outermost[function]
    if outermost.recursion and outermost.recursion.can_be_called:
        return outermost.recursion.call(converted, args, kwargs, _calls.users - outermost.level)
    outermost.has_recursed = True
    outermost.forks.append(flow.paths.depth - _calls.level + sum(flow.jumps_so_far()))
    try:
        is_endless = len(set(outermost.forks)) >= _DEEP
        if outermost.guess and (is_endless or _work() - outermost.work > _LONG):
            guesses.drop(outermost.guess)
        return recursion.inlined(function, converted, args, kwargs)
    finally:
        outermost.forks.pop()


def _work() -> int:
    return heap.moment() + _OP * recording.root.recorded
