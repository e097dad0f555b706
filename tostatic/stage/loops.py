"""Loops: unrolled when that is short or free, otherwise recorded as loops.

A recorded loop carries the places that its body changes. The body is staged again until the
merge of the entry with the ends of its trips stops changing. That would multiply with each level
of a nest, so a loop's first attempt is a draft: loops deep inside it make one attempt each, which
shows the outer loop what to expect, and the draft is then thrown away.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.ir.ops import INT
from tostatic.ir.program import Block, Op
from tostatic.stage import container_joins, growth, interrupts, mixed_inputs, numbers, state
from tostatic.stage.flow import Dead, Target, Trial
from tostatic.stage.heap import Place
from tostatic.stage.join import Join, Path
from tostatic.stage.state import Guess, now
from tostatic.stage.trace import DATA, Builder, Traced
from tostatic.stage.values import Scalar

SHORT = 4  # Unrolled loops nested in one another may make this many copies of a body.
FREE = 256  # A loop on constants alone runs while staging, for up to this many trips.
HANDFUL = 64  # A loop of this many trips is unrolled if that gives simpler values.
_DRAFT_DEPTH = 2  # Loops that are less deep than this in a draft are staged in full.
_RESERVED = 2**16  # Beyond this, a bound that is seldom reached is no good as a capacity.


class LoopOptions(NamedTuple):
    max_steps: int | None = None
    unroll: int | None = None


class Hint(NamedTuple):
    """What became of a loop when it was last recorded.

    varying: places, and locals by name, each with whether it held numbers of several types.
    """

    varying: list[tuple[Place | str, bool]]
    needs: frozenset[Any]


@dataclasses.dataclass(eq=False)
class Loop:
    """trips: the most that it can make, if known. varying: places known to change.

    start: the moment at which it began to be recorded as a loop.
    growing: for a place that holds a growing list, how many of its values set the capacity.
    draft: during the first attempt, its trace. is_rough: a loop in that draft was cut short.
    """

    site: state.Site
    cells: dict[str, Any]
    needs: frozenset[Any] = DATA
    trips: int | None = None
    exact: bool = False
    is_open: bool = True
    start: int | None = None
    growing: dict[Place | None, int] = dataclasses.field(default_factory=dict)
    varying: dict[Place, None] = dataclasses.field(default_factory=dict)
    has_capacity: bool = False
    draft: Builder | None = None
    is_rough: bool = False

    @property
    def options(self) -> LoopOptions:
        return now.lessons.loop_options.get(self.site, LoopOptions())

    def capacity(self, first: int, gain: float) -> int:
        """For something of `first` items that gains this many on a trip."""
        self.has_capacity = True
        most = first + gain * (self.trips or math.inf) if gain else first
        if most > _RESERVED and not self.exact and not self.options.max_steps or most == math.inf:
            now.flow.unbounded.add(self.site)
            most = max(growth.FIRST_CAPACITY, 2 * first)
        return growth.scaled(max(int(most), 1), self.site)

    def unroll_if_short(self) -> None:
        unroll_if_short(self.needs)


def unroll_if_short(needs: frozenset[Any]) -> None:
    """If a value is a run-time one only because short loops were kept, start again without."""
    trips = [x.trips or 1 if x != "data" and x.kind == "roll" else math.inf for x in needs]
    if needs and max(trips) <= HANDFUL and math.prod(trips) * now.flow.unrolled <= FREE:
        now.lessons.drop(*needs)


class Counter:
    def __init__(self, value: Any) -> None:
        self.value = value


@contextlib.contextmanager
def staging_loop(cells: dict[str, Any]) -> Iterator[Loop]:
    flow, loop = now.flow, Loop(state.site(), cells)
    flow.loops.append(loop)
    try:
        yield loop
    except Refusal as refusal:
        refusal.loops.append(loop.site)
        raise
    finally:
        flow.loops.pop().is_open = False


def set_options(max_steps: int | None = None, unroll: int | None = None) -> None:
    if not now.flow.loops:
        raise Refusal("`loop_options` outside a loop", "Make it the first statement of a loop.")
    loop, options = now.flow.loops[-1], LoopOptions(max_steps, unroll)
    if loop.site not in now.lessons.loop_options:
        now.lessons.loop_options[loop.site] = options
        raise state.Restage


def while_loop(loop: Loop, test: Callable[[], Any], body: Callable[[], None]) -> None:
    """`test` gives a bool or a tracer."""
    guess = Guess("roll", loop.site)
    may_roll, trips, recorded = guess not in now.lessons.dropped, 0, now.trace.recorded
    hint = now.flow.hints.get(loop.site)
    with Trial() as trial:
        while not loop.options.max_steps:
            going = now.flow.known(condition := test())
            if going is False:
                return now.flow.note("unrolled")
            if going is None and not (trips and may_roll):
                return roll_while(loop, condition, test, body)
            if going is None or (may_roll and (_has_cost(trial, trips) if trips else hint)):
                break
            # One that has exits may end only by those, and so never while staging.
            is_long = now.trace.recorded - recorded > limits.OPS // 20
            if trips >= limits.UNROLLED_TRIPS or (is_long and trial.has_jumps):
                raise limits.exceeded("UNROLLED_TRIPS")
            body()
            trips += 1
        if trips:
            is_counted = going is not None and not trial.has_jumps
        else:
            is_counted = hint is not None and DATA.isdisjoint(hint.needs)
        trial.abandon()
    if now.guess(guess):
        loop.needs = frozenset([guess]) | (frozenset() if is_counted else DATA)
    roll_while(loop, test(), test, body)


def roll_while(loop: Loop, first: Any, test: Callable[[], Any], body: Callable[[], None]) -> None:
    limit = loop.options.max_steps
    loop.trips = min(filter(None, [limit, loop.trips]), default=None)
    steps = now.heap.born(Counter(0))

    def trip(_: Any) -> Any:
        if limit:
            count = now.heap.read(steps, "value")
            _check_steps(count, limit)
            now.heap.write(steps, "value", numbers.add(count, 1))
        body()
        return test()

    _roll(loop, None, first, trip)


def for_loop(loop: Loop, count: int | Scalar, body: Callable[[Any], None], rolls: bool) -> None:
    """Run `body(i)` for `i` in `range(count)`. rolls: whether a run-time `i` will do."""
    limit = loop.options.max_steps
    if isinstance(count, int):
        guess = Guess("roll", loop.site, count)
        unrollable = count <= limits.UNROLLED_TRIPS
        short = count * now.flow.unrolled <= SHORT or count <= 1 or not rolls
        if count <= (limit or count) and (short or guess in now.lessons.dropped):
            now.flow.note("unrolled")
            with _unrolling(count):
                for i in range(count):
                    body(i)
            return
        may_be_free = count <= min(FREE, limit or FREE) and loop.site not in now.flow.hints
        if may_be_free and _runs_for_free(count, body):
            return now.flow.note("folded")
        if unrollable and now.guess(guess):
            loop.needs = frozenset([guess])
    elif DATA.isdisjoint(getattr(count.data, "needs", DATA)):
        loop.needs = count.data.needs
    most = numbers.bounds(count)[1]
    loop.trips = min(filter(None, [most if most < 2**31 - 1 else None, limit]), default=None)
    loop.exact = isinstance(count, int)

    def trip(counter: Traced) -> bool:
        counter.bounds = (0, max(most - 1, 0))
        if limit:
            _check_steps(Scalar(counter, int), limit)
        body(Scalar(counter, int))
        return True

    _roll(loop, count, True, trip)


def _check_steps(done: Any, limit: int) -> None:
    message = f"the loop needs more than the {limit} steps that its `loop_options` allow"
    now.flow.check(numbers.compare("lt", done, limit), Failure(RunError, message))


@contextlib.contextmanager
def _unrolling(count: int) -> Iterator[None]:
    flow = now.flow
    before, flow.unrolled = flow.unrolled, flow.unrolled * max(count, 1)
    try:
        yield
    finally:
        flow.unrolled = before


def _runs_for_free(count: int, body: Callable[[Any], None]) -> bool:
    with Trial() as trial, _unrolling(count):
        for i in range(count):
            body(i)
            if trial.scope.block.ops:
                trial.abandon()
                return False
    return True


def _has_cost(trial: Trial, trips: int) -> bool:
    if trial.scope.block.ops:
        return trial.has_jumps or trips * now.flow.unrolled >= SHORT
    return trips >= FREE


def _roll(loop: Loop, count: Any, first: Any, trip: Callable[[Any], Any]) -> None:
    """`trip` stages the body, and tells whether to go on."""
    heap, trace, flow = now.heap, now.trace, now.flow
    flow.note("run time")
    start, jumps, notes = heap.moment(), flow.jumps_so_far(), len(flow.notes)
    before = Block(ops=[Op("exit")])
    paths = [Path(before, start, _going(first))]
    loop.start, loop.varying = start, _recall(loop)
    header = Join(start, paths, loop)
    for attempt in range(limits.TYPE_CHANGES):
        header.apply()
        at_header = heap.moment()
        attrs = {"before": before, "unroll": loop.options.unroll}
        target = Target(Op("while" if count is None else "for", attrs=attrs))
        scope = trace.open()
        counter = trace.variable(INT, loop.needs)
        counter.origin = state.here()
        loop.draft, loop.is_rough = None if attempt else trace, False
        try:
            flow.path(lambda: _going(trip(counter)), target, scope)  # noqa: B023
        finally:
            loop.draft = None
        header.scope.is_open = False
        paths = [*paths, *target.paths]
        again = Join(start, paths, loop)
        if again.outline == header.outline and not loop.is_rough:
            break
        if _cuts_short(loop):
            header.scope.into, header = trace.scope, again
            header.apply()
            at_header = heap.moment()
            break
        header = again
        flow.forget_jumps(jumps)
        del flow.notes[notes:]
    else:
        raise limits.exceeded("TYPE_CHANGES")
    again.scope.is_open, header.scope.into = False, trace.scope
    header.value.ssa.name, op = "going", target.op
    op.blocks = [scope.block]
    if count is not None:
        op.inputs, scope.block.params = [trace.atom(numbers.data(count))], [counter.ssa]
    header.connect(trace.append(op), [paths[0], *target.paths], like=again)
    _remember(loop, header)
    heap.restore(at_header)
    is_endless = count is None and all(path.value is np.True_ for path in header.paths)
    interrupts.allow(op, loop.trips, is_endless, header.writes, loop.cells.values())
    if is_endless:
        raise Dead
    if header.paths[0].value is np.True_ and (count is None or numbers.bounds(count)[0] > 0):
        header.settle_flags(target.paths)
    container_joins.after_loop(loop, header, target.paths)


def _cuts_short(loop: Loop) -> bool:
    """Whether `loop` is deep in a draft, which is then marked as good for nothing else."""
    drafts = [outer for outer in now.flow.loops[:-_DRAFT_DEPTH] if outer.draft is now.trace]
    if not drafts or loop.has_capacity:  # A capacity is worked out from several attempts.
        return False
    drafts[0].is_rough = True
    return True


def _going(condition: Any) -> Any:
    known = now.flow.known(condition)
    return condition if known is None else np.bool_(known)


def _remember(loop: Loop, header: Join) -> None:
    """Note what changed, or an inner loop would start afresh on each attempt at the outer."""
    names = {id(cell): name for name, cell in loop.cells.items()}
    varying = [
        (names.get(id(x.owner), x), bool(mixed_inputs.mixed_types(held)))
        for x, held in header.writes.items()
    ]
    now.flow.hints[loop.site] = Hint(varying, loop.needs)


def _recall(loop: Loop) -> dict[Place, None]:
    heap, hints = now.heap, now.flow.hints.get(loop.site, Hint([], DATA)).varying
    places: dict[Place, None] = {}
    for x, was_mixed in hints:
        place = heap.place(loop.cells[x], "cell_contents") if isinstance(x, str) else x
        # The 0 that a sum of floats starts from is worth more as a constant.
        is_start = was_mixed and not mixed_inputs.mixed_types(place.get())
        if heap.is_alive(place.owner) and not place.is_outside and not is_start:
            places[place] = None
    return places
