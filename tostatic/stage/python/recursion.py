"""Recursion to a run-time depth.

The function is recorded as a loop, whose header joins the first call and those in its body. Its
returns have a join of their own. The body is staged again until neither changes; while it is not
yet known what a call gives, the path ends there. `passes/frames.py` then gives the loop a stack.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Hashable
from typing import NamedTuple, NoReturn

import numpy as np

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.ir.failures import Located, Overflow
from tostatic.ir.ops import INT
from tostatic.ir.program import Block, Location, Op
from tostatic.ir.recursion import Recursive, Room
from tostatic.runtime.storage import Marker
from tostatic.stage.core import (
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    moving,
    nesting,
    outside,
)
from tostatic.stage.core.arrivals import Arrival, Path
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.callees import Keywords
from tostatic.stage.core.flow import Dead, Target
from tostatic.stage.core.join import Join, with_moves
from tostatic.stage.core.lessons import SHORT_STACKS, Bet, Guess
from tostatic.stage.core.locations import Site
from tostatic.stage.core.moving import Move
from tostatic.stage.core.nesting import BOUNDLESS, FIRST_CAPACITY, Loop, nest
from tostatic.stage.core.outlines import outline_of
from tostatic.stage.core.records import Leaving, Memory
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Region, Traced, recording
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import growth, indices
from tostatic.stage.numbers.scalars import Scalar
from tostatic.stage.python.invocations import Call
from tostatic.stage.python.returns import Returns

NO_RECURSION = Marker("NO_RECURSION")
_TOO_DEEP = Failure(RecursionError, "maximum recursion depth exceeded")
_MANY = 100  # Variables in the two joins.
_UNSETTLED = Marker("UNSETTLED")  # The outline for a call that does not fit the header.
# A stack of this many bytes has room for Python's limit at once. The second is for a call that
# cannot be retried with more.
_SMALL_STACK, _LARGE_STACK = 2**17, 2**25


def work() -> int:
    """A measure of the time that this attempt has taken: its writes and its ops."""
    return heap.moment() + recording.root.recorded


class _Turn(NamedTuple):
    """One staging of the body. start, work: the counts when it began.

    calls: the paths from it to the header. outlines: of what each was taken to give.
    """

    loop: Op
    body: Region
    returned: Target
    depth: Traced
    start: int
    work: int
    calls: list[Path]
    outlines: list[object]


class Recursion:
    """A function's outermost call, with all the others that it leads to.

    arguments: has a place for each parameter. It holds a value only on the way to the header.
    entries: the paths to that. varying: arrays that some activation writes to.
    catches: a call lies in a `try`, so an exception must come back to it as a result does.
    heeds: how such a `try` would act on Ctrl-C.
    """

    header: Join
    turn: _Turn

    def __init__(self, first: Call, site: Site, stand_ins: dict[Hashable, object]) -> None:
        """stand_ins: those of the earlier tries at this call, which have moved meanwhile."""
        self.first, self.builder = first, recording.builder
        self.loop = Loop(site, {}, stand_ins=stand_ins)
        self.limit = sys.getrecursionlimit()
        self.outer_targets, self.outer_tries = len(flow.paths.targets), len(self.builder.heeding)
        self.arguments = heap.born(heap.Places())
        self.returns = Returns(Loop(site, {}))
        self.start = self.loop.start = self.returns.start
        self.entries: list[Path] = []
        self.varying: dict[heap.Place, None] = {}
        self.catches = False
        self.heeds: Guess | None = None

    def run(self) -> object:
        """The result, or `NO_RECURSION` if the call makes no other and nothing has been recorded.

        A `Move` from this names objects that must be in the arena before it is tried anew.
        """
        if (values := self.first.by_name()) is None:
            return NO_RECURSION
        nest.loops.append(self.loop)
        try:
            with flow.Trial() as trial:
                recurses = False
                try:
                    recurses = self._settle(values)
                finally:
                    if not recurses:
                        trial.abandon()
            result = recurses and self._finish()
        except Refusal as refusal:
            refusal.loops.append(self.loop.site)
            raise
        finally:
            nest.loops.pop().is_open = self.returns.loop.is_open = False
        return _outcome(result) if recurses else NO_RECURSION

    def again(self, call: Call, frames: int) -> object:
        """A call from inside the body. frames: how much deeper plain Python would be."""
        if (values := call.by_name()) is None:
            return call.inlined()
        turn, builder = self.turn, self.builder
        if work() - turn.work > limits.RECURSIVE_STEPS:
            raise limits.exceeded("RECURSIVE_STEPS")
        depth = indices.add(Scalar(turn.depth, int), frames)
        exceptions.check(indices.compare("lt", depth, self.limit), _TOO_DEEP)
        self.catches |= any(target.takes for target in flow.paths.targets[self.outer_targets :])
        self.heeds = next(filter(None, builder.heeding[self.outer_tries :]), self.heeds)
        path, joined = self._arrive(values)
        turn.calls.append(path)
        attrs = {"target": turn.loop, "frames": frames, "before": path.block}
        op = builder.append(Op("call", [builder.atom(indices.data(depth))], attrs=attrs))
        if not (joined and (returned := self.returns.known())):
            turn.outlines.append(_UNSETTLED if self.returns.ways or not joined else None)
            raise Dead
        fits = outline_of(joined) == outline_of(self.header)
        turn.outlines.append(returned.outline if fits else _UNSETTLED)
        op.outputs = returned.variables
        passed = [[x for x in each.sources if x.path is path] for each in joined.objects.values()]
        return _outcome(returned.to_caller(passed if fits else [], reclaims=True))

    # The two joins

    def _path_to_header(self, values: Keywords) -> Path:
        before = heap.moment()
        for name, value in values.items():
            heap.write(self.arguments, name, value)
        region = Region(self.builder.region, Block(ops=[Op("exit")]))
        region.is_open, path = False, Path(region, heap.moment(), np.True_)
        heap.restore(before)
        return path

    def _joined(self, *more: Path) -> Join:
        return Join(self.start, [*self.entries, *more], self.loop, self.varying)

    def _arrive(self, values: Keywords) -> tuple[Path, Join | None]:
        """A call's path, and the header with it, unless objects must first move on other paths.

        Its own move here, so that the code after the call finds them in the arena.
        """
        stand_ins: dict[Hashable, object] = {}
        while True:
            path = self._path_to_header(values)
            path.stand_ins = stand_ins
            try:
                joined = self._joined(path)
            except Move as signal:
                if not (own := [x.value for x in signal.objects if x.path is path]):
                    return path, None
            else:
                joined.region.is_open = False
                return path, joined
            for owner in own:
                moving.move(owner)

    def _settle(self, values: Keywords) -> bool:
        """Stage the body until it is right for every call. False if it makes none."""
        jumps, told = flow.jumps_so_far(), len(notes.told)
        self.entries = [first := self._path_to_header(values)]
        self.header, sizes = self._joined(), list[int]()
        for _ in self.loop.turns():
            expected = outline_of(self.header), self.catches, self.heeds
            self._stage_body(values)
            # Without a call, it must have added to no form: inlining it would then go further.
            if not (turn := self.turn).calls and outline_of(self.header) == expected[0]:
                return False
            self.entries += turn.calls
            moments = [x.moment for x in turn.calls]
            self._review_returns()
            again = with_moves(self._next_header, entry=first)
            is_settled = (outline_of(again), self.catches, self.heeds) == expected
            is_settled &= moments == [x.moment for x in turn.calls]  # Nothing has moved too late.
            returned = self.returns.known()
            if is_settled and all(x == (returned and returned.outline) for x in turn.outlines):
                again.region.is_open = False
                turn.loop.blocks, turn.loop.attrs["before"] = [turn.body.block], first.block
                self.header.connect(turn.loop, [first, *turn.calls], like=again)
                return True
            self.header = again
            sizes.append(len(again.phis) + len(returned.variables if returned else ()))
            if _keeps_doubling(sizes):
                if self.returns.moves_all:
                    break
                self.returns.moves_all, sizes = True, sizes[-3:]
            flow.forget_jumps(jumps)
            del notes.told[told:]
        raise limits.exceeded("CALL_CHANGES")

    def _review_returns(self) -> None:
        if not self.returns.ways:
            return
        written = with_moves(self.returns.joined).writes
        # An array that they change goes through the header too, so that it stays in one buffer.
        self.varying |= {x: None for x in written if isinstance(x.owner, Memory)}
        older = (x.owner for x in written if x.key is heap.ADDRESS)
        if moved := [x for x in older if not heap.address_of(x, self.start)]:
            raise Move(Arrival(self.entries[0], (), x) for x in moved)

    def _next_header(self) -> Join:
        """What a callee moves to the arena must be there already, as its caller may keep it."""
        header = self._joined()
        is_alike = outline_of(header).objects == self.returns.form
        for position, merged in enumerate(header.objects.values()):
            if self.returns.is_better_moved(merged) or (is_alike and self.returns.moves(position)):
                raise Move(merged.sources)
        return header

    def _stage_body(self, values: Keywords) -> None:
        self.header.apply()
        places = {name: heap.place(self.arguments, name) for name in values}
        call = self.first.having({name: place.get() for name, place in places.items()})
        for place in places.values():
            heap.assign(place, place.at(self.start))
        start, region = heap.moment(), self.builder.open()
        region.header = self.header.region
        depth = self.builder.variable(INT, self.loop.causes)
        depth.bounds, depth.ssa.name = (0, self.limit), "depth"
        loop, returned = Op("while", attrs={"unroll": None}), Target(Op("block"))
        self.turn = _Turn(loop, region, returned, depth, start, work(), [], [])
        self.returns.begin(self.header, start)

        def body() -> object:
            takes: flow.Takes | None = "exceptions" if self.catches else None
            with interrupts.heeded(self.heeds):
                return flow.block(lambda _: call.inlined(), takes)

        flow.paths.targets.append(returned)
        try:
            flow.path(body, returned, region)
        finally:
            flow.paths.targets.pop()
        self.header.region.is_open = False
        self.returns.add(returned.paths)

    # The ops

    def _finish(self) -> object:
        builder, turn = self.builder, self.turn
        guards.equal(guards.answer(sys.getrecursionlimit), self.limit, "Python's recursion limit")
        room = functools.partial(_room, (Bet.STACK, self.loop.site), self.limit, locations.here())
        turn.loop.attrs["recursion"] = Recursive(turn.depth.ssa, turn.returned.op, room)
        returned = self.returns.known() if turn.returned.paths else None

        def stopped() -> NoReturn:
            """Only a failure or Ctrl-C ends the loop itself, at the start of an activation."""
            builder.append(turn.loop)
            self.header.region.into = builder.region
            heap.restore(turn.start)
            interrupts.allow_recursion(turn.loop, skips_handlers=self.heeds is not None)
            raise Dead

        flow.path(stopped, turn.returned, region := builder.open())
        turn.returned.op.blocks = [region.block]
        builder.append(turn.returned.op)
        if returned is None:
            raise Dead
        returned.connect(turn.returned.op, turn.returned.paths)
        return returned.to_caller([], reclaims=False)


def _keeps_doubling(sizes: list[int]) -> bool:
    """As they do for a tree. Each further turn would take longer than all before it."""
    pairs = list(itertools.pairwise(sizes))[-3:]
    return len(pairs) == 3 and sizes[-1] > _MANY and all(2 * b >= 3 * a for a, b in pairs)


def _outcome(value: object) -> object:
    """A call's result, unless it has raised."""

    def resume(option: object) -> object:
        return flow.resume(option) if isinstance(option, Leaving) else option

    may_raise = any(isinstance(x, Leaving) for _, x in choices.open_options(value))
    return choices.split(value, resume) if may_raise else value


def _room(site: Hashable, limit: int, location: Location | None, frame_bytes: int) -> Room:
    if limit * frame_bytes <= (_SMALL_STACK if guesses.make(SHORT_STACKS) else limits.GROWTH_BYTES):
        return Room(limit, None)
    outside.require_tracing(caller.is_transformed)
    affordable = max(_LARGE_STACK // frame_bytes, 4)
    nest.unbounded.add(site)
    first = affordable if caller.is_transformed else min(affordable, FIRST_CAPACITY)
    if (capacity := nesting.scaled(first, site)) >= BOUNDLESS:
        return Room(capacity, None)
    growth.require_memory(min(capacity, limit) * frame_bytes)
    if capacity >= limit:
        return Room(limit, None)
    return Room(capacity, Located(Overflow(site, capacity), location, False))
