"""The calls that are being staged. Each is inlined, unless its function recurses for too long."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Hashable

from tostatic.base import jax_internals, limits
from tostatic.errors import Refusal
from tostatic.stage.arena import boxes
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import (
    anatomy,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    moving,
    protocol,
    provenance,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.trace import Builder, recording
from tostatic.stage.numbers import error_modes
from tostatic.stage.python import recursion
from tostatic.stage.python.invocations import Call
from tostatic.stage.python.recursion import NO_RECURSION, Recursion

_DEEP = 8  # So many calls within one another, if run-time values decide on each, may never end.
_DEEP_IN_ARENA = 2  # The same, for calls on what is there.
_LONG = 8000  # In `recursion.work`: about a second of staging.


@dataclasses.dataclass
class _Outermost:
    """A function's outermost call. level, moment, work: the counts when it began.

    guess: that it can be inlined, if there is another way.
    inner: the open calls of the same function, each with how many branches had been met by then.
    walks: it goes through a structure that is known now, and ends where that does.
    """

    call: Call
    builder: Builder
    level: int
    moment: int
    work: int
    guess: Guess | None = None
    recursion: Recursion | None = None
    inner: list[tuple[Call, int]] = dataclasses.field(default_factory=list)
    has_recursed: bool = False
    walks: bool = False

    def shares_body_with(self, call: Call) -> bool:
        """Not from beneath a transformation, nor if a generator's items go elsewhere."""
        return recording.builder is self.builder and call.consumer is self.call.consumer

    def is_another_node(self, value: object) -> bool:
        if any(value is given for given in self.call.values):
            return False
        if type(value) is tuple:
            return any(type(part) is tuple for part in value)
        start = min([self.moment, *nest.starts()])  # What a loop carries may grow without end.
        options = (option for _, option in choices.open_options(value, heap.moment()))
        return any(anatomy.is_object(x) and not heap.is_fresh(x, start) for x in options)

    def stands_apart(self) -> bool:
        """Whether the later calls are better staged without it."""
        is_other = any(_ranks(call) != _ranks(self.call) for call, _ in self.inner[:1])
        return is_other or self._hands_down_its_own()

    def _hands_down_its_own(self) -> bool:
        """Whether it has made what all later calls share, as by `if seen is None: seen = ...`."""
        if len(self.inner) < 2:
            return False
        (second, _), (third, _) = self.inner[:2]
        shared = tuple(x for x in second.values if any(x is y for y in third.values))
        return any(heap.is_fresh(leaf, self.moment) for leaf in protocol.leaves(shared))


def _ranks(call: Call) -> set[int]:
    return {value.ndim for value in call.values if isinstance(value, NDArray)}


class _Calls(PerAttempt):
    """level: how many are open. users: how many of those plain Python would have a frame for.

    outermost: by the function and the scopes around it, for which alone its body is staged.
    entering: likewise, those whose first call is inlined, so that the rest share its objects.
    """

    def __init__(self) -> None:
        self.outermost: dict[Hashable, _Outermost] = {}
        self.entering: set[Hashable] = set()
        self.level = self.users = 0


_calls = _Calls()


def call(
    function: types.FunctionType,
    converted: Callable[..., object],
    args: Args,
    kwargs: Keywords,
    consumer: object = None,
) -> object:
    """Stage a call of `function`, whose body is `converted`. consumer: of what it yields."""
    this = Call(function, converted, args, kwargs, consumer)
    is_users = not provenance.is_ours(function)
    flow.paths.depth, _calls.level = flow.paths.depth + 1, _calls.level + 1
    _calls.users += is_users
    try:
        if flow.paths.depth > limits.NESTING:
            raise flow.too_deep()
        if not is_users:
            return this.inlined()
        key = function, jax_internals.trace_context(), error_modes.set_by_blocks()
        return _again(this, _calls.outermost[key]) if key in _calls.outermost else _first(this, key)
    finally:
        flow.paths.depth, _calls.level = flow.paths.depth - 1, _calls.level - 1
        _calls.users -= is_users


def _is_in_arena(value: object) -> bool:
    options = (x for _, x in choices.open_options(value, heap.moment()))
    return any(map(heap.address_of, options)) or boxes.is_endless(value)


def _first(call: Call, key: Hashable) -> object:
    subject = id(call.function.__code__)
    if guesses.is_dropped(Guess(Bet.ENTER, subject)) and key not in _calls.entering:
        _calls.entering.add(key)
        try:
            return call.inlined()
        finally:
            _calls.entering.remove(key)
    outermost = _Outermost(call, recording.builder, _calls.users, heap.moment(), recursion.work())
    _calls.outermost[key] = outermost
    try:
        if not guesses.is_dropped(inline := Guess(Bet.INLINE, subject)):
            outermost.guess = inline
        elif guesses.make(Guess(Bet.RECURSE, site := locations.site())):
            if (result := _as_recursion(outermost, site)) is not NO_RECURSION:
                return result
            outermost.recursion = None
        return call.inlined()
    except (Refusal, RecursionError) as error:
        is_limit = error.is_limit if isinstance(error, Refusal) else exceptions.is_our_depth(error)
        if is_limit and outermost.has_recursed and outermost.guess:
            guesses.drop(outermost.guess)
        raise
    finally:
        del _calls.outermost[key]


def _as_recursion(outermost: _Outermost, site: locations.Site) -> object:
    stand_ins: dict[Hashable, object] = {}
    for _ in range(limits.OPTIONS):
        outermost.recursion = Recursion(outermost.call, site, stand_ins)
        try:
            return outermost.recursion.run()
        except moving.Move as signal:
            movers = [source.value for source in signal.objects]
        for owner in movers:
            moving.move(owner)
    raise limits.exceeded("CALL_CHANGES")


def _again(call: Call, outermost: _Outermost) -> object:
    if is_shared := outermost.shares_body_with(call):
        if outermost.recursion:
            return outermost.recursion.again(call, _calls.users - outermost.level)
        outermost.has_recursed = True
    outermost.walks = outermost.walks or any(map(outermost.is_another_node, call.values))
    outermost.inner.append((call, flow.paths.depth - _calls.level + sum(flow.jumps_so_far())))
    try:
        is_endless = len({branches for _, branches in outermost.inner}) >= (
            _DEEP_IN_ARENA if any(map(_is_in_arena, call.values)) else _DEEP
        )
        work = recursion.work() - outermost.work
        if not outermost.walks and (is_endless or work > _LONG):
            if outermost.guess and is_shared:
                enter = Guess(Bet.ENTER, outermost.guess.subject)
                guesses.drop(outermost.guess, *[enter] * outermost.stands_apart())
            if is_endless and work > _LONG:
                raise flow.too_deep()
        return call.inlined()
    finally:
        outermost.inner.pop()
