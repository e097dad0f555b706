"""The calls that are being staged. Each is inlined, unless its function recurses for too long."""

from __future__ import annotations

import dataclasses
import types

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.stage.core import (
    anatomy,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    provenance,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.python import recursion
from tostatic.stage.python.recursion import Recursion

_DEEP = 8  # So many calls within one another, if run-time values decide on each, may never end.
_LONG = 8000  # Writes and ops: about a second of staging.


@dataclasses.dataclass
class _Outermost:
    """A function's outermost call. level, start, work: the counts when it began.

    guess: that it can be inlined, if there is another way.
    forks: for each call of the same function inside it, how many were open then.
    walks: it goes through a structure that is known now, and ends where that does.
    """

    args: Args
    level: int
    start: int
    work: int
    guess: Guess | None
    recursion: Recursion | None = None
    forks: list[int] = dataclasses.field(default_factory=list)
    has_recursed: bool = False
    walks: bool = False

    def is_another_node(self, value: object) -> bool:
        if any(value is given for given in self.args):
            return False
        if type(value) is tuple:
            return any(type(part) is tuple for part in value)
        options = (option for _, option in choices.open_options(value))
        return any(anatomy.is_object(x) and not heap.is_fresh(x, self.start) for x in options)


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
    outermost = _Outermost(
        (*args, *kwargs.values()),
        _calls.users,
        heap.moment(),
        recursion.work(),
        inline if may_inline else None,
    )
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
    outermost.walks = outermost.walks or any(map(outermost.is_another_node, args))
    outermost.forks.append(flow.paths.depth - _calls.level + sum(flow.jumps_so_far()))
    try:
        is_endless = len(set(outermost.forks)) >= _DEEP
        is_long = is_endless or recursion.work() - outermost.work > _LONG
        if outermost.guess and is_long and not outermost.walks:
            guesses.drop(outermost.guess)
        return recursion.inlined(function, converted, args, kwargs)
    finally:
        outermost.forks.pop()
