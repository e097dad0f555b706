"""Loops: unrolled when that is short or free, otherwise recorded as loops.

A recorded loop carries the places that its body changes. The body is staged again until the
merge of the entry with the ends of its trips stops changing.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tostatic import limits
from tostatic.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.ir.ops import INT
from tostatic.ir.program import Block, Op
from tostatic.stage import numbers, rows, state
from tostatic.stage.flow import Dead, Target
from tostatic.stage.heap import Place
from tostatic.stage.join import Join, Path
from tostatic.stage.state import Guess, now
from tostatic.stage.trace import DATA, Traced
from tostatic.stage.values import Scalar, boolean

SHORT = 4  # Unrolled loops nested in one another may make this many copies of a body.
FREE = 256  # A loop on constants alone runs while staging, for up to this many trips.


class LoopOptions(NamedTuple):
    max_steps: int | None = None
    unroll: int | None = None


@dataclasses.dataclass
class Loop:
    """trips: the most that it can make, if known. varying: places known to change."""

    site: state.Site
    cells: dict[str, Any]
    needs: frozenset[Any] = DATA
    trips: int | None = None
    exact: bool = False
    varying: dict[Place, None] = dataclasses.field(default_factory=dict)

    @property
    def options(self) -> LoopOptions:
        return now.lessons.loop_options.get(self.site, LoopOptions())


class Counter:
    def __init__(self, value: Any) -> None:
        self.value = value


@contextlib.contextmanager
def staging_loop(cells: dict[str, Any]) -> Iterator[Loop]:
    flow = now.flow
    flow.loops.append(Loop(state.site(), cells))
    try:
        yield flow.loops[-1]
    finally:
        flow.loops.pop()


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
    may_roll = guess not in now.lessons.dropped
    checkpoint, trips = _Checkpoint(), 0
    while not loop.options.max_steps:
        going = now.flow.known(condition := test())
        if going is False:
            return
        if going is None:
            if trips and may_roll:
                break
            return roll_while(loop, condition, test, body)
        if may_roll and trips and checkpoint.has_cost(trips):
            break
        if trips >= limits.UNROLLED_TRIPS:
            raise limits.exceeded("UNROLLED_TRIPS")
        body()
        trips += 1
    checkpoint.restore()
    if may_roll and now.guess(guess):
        loop.needs = frozenset([guess])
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


def for_loop(loop: Loop, count: int | Scalar, body: Callable[[Any], None]) -> None:
    """Run `body(i)` for `i` in `range(count)`."""
    limit = loop.options.max_steps
    if isinstance(count, int):
        guess = Guess("roll", loop.site, count)
        unrollable = count <= limits.UNROLLED_TRIPS
        short = count * now.flow.unrolled <= SHORT or count <= 1
        if count <= (limit or count) and (short or guess in now.lessons.dropped):
            with _unrolling(count):
                for i in range(count):
                    body(i)
            return
        if count <= min(FREE, limit or FREE) and _runs_for_free(count, body):
            return
        if unrollable and now.guess(guess):
            loop.needs = frozenset([guess])
    elif DATA.isdisjoint(count.data.needs):
        loop.needs = count.data.needs
    most = numbers.bounds(count)[1]
    loop.trips = min(most if most < 2**31 else None or limit or most, limit or most)
    loop.trips = loop.trips if loop.trips < 2**31 else None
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
    checkpoint = _Checkpoint()
    with _unrolling(count):
        for i in range(count):
            body(i)
            if checkpoint.has_recorded:
                checkpoint.restore()
                return False
    return True


class _Checkpoint:
    """A state of staging to go back to, for a loop that was begun unrolled."""

    def __init__(self) -> None:
        self.moment, self.jumps = now.heap.moment(), now.flow.jumps_so_far()
        self.ops = now.trace.scope.block.ops
        self.count = len(self.ops)

    @property
    def has_recorded(self) -> bool:
        return len(self.ops) > self.count

    def has_cost(self, trips: int) -> bool:
        if self.jumps != now.flow.jumps_so_far():
            return True
        return trips * now.flow.unrolled >= SHORT if self.has_recorded else trips >= FREE

    def restore(self) -> None:
        now.heap.restore(self.moment)
        now.flow.forget_jumps(self.jumps)
        del self.ops[self.count :]


def _roll(loop: Loop, count: Any, first: Any, trip: Callable[[Any], Any]) -> None:
    """`trip` stages the body, and tells whether to go on."""
    heap, trace, flow = now.heap, now.trace, now.flow
    start, jumps = heap.moment(), flow.jumps_so_far()
    before = Block(ops=[Op("exit")])
    paths = [Path(before, start, _Condition(first))]
    loop.varying = _recall(loop)
    header = Join(start, paths, loop)
    for _ in range(limits.TYPE_CHANGES):
        header.apply()
        at_header = heap.moment()
        attrs = {"before": before, "unroll": loop.options.unroll}
        target = Target(Op("while" if count is None else "for", attrs=attrs))
        scope = trace.open()
        counter = trace.variable(INT, loop.needs)
        counter.origin = state.here()
        flow.path(lambda: _Condition(trip(counter)), target, scope)  # noqa: B023
        paths = [*paths, *target.paths]
        again = Join(start, paths, loop)
        if again.outline == header.outline:
            break
        header = again
        flow.forget_jumps(jumps)
    else:
        raise limits.exceeded("TYPE_CHANGES")
    op = target.op
    op.blocks = [scope.block]
    if count is not None:
        op.inputs, scope.block.params = [trace.atom(numbers.data(count))], [counter.var]
    header.connect(trace.append(op), [paths[0], *target.paths], like=again)
    _remember(loop, header)
    heap.restore(at_header)
    if count is None and all(path.value.always for path in header.paths):
        raise Dead
    rows.after_loop(loop, header, target.paths)


class _Condition:
    """Whether a loop goes on. It is always carried, and carried first."""

    def __init__(self, going: Any) -> None:
        known = now.flow.known(going)
        self.always = known is True
        self.data = going if known is None else np.bool_(known)

    def join_with(self, join: Join, sources: Any) -> Any:
        tracer = join.phi(now.trace.atom(np.True_).type, sources, lambda going: going.data)
        tracer.var.name = "going"
        return boolean(tracer)


def _remember(loop: Loop, header: Join) -> None:
    """Note what changed, or an inner loop would start afresh on each attempt at the outer."""
    names = {id(cell): name for name, cell in loop.cells.items()}
    now.flow.hints[loop.site] = [names.get(id(place.owner), place) for place in header.writes]


def _recall(loop: Loop) -> dict[Place, None]:
    heap, hints = now.heap, now.flow.hints.get(loop.site, ())
    places = [heap.place(loop.cells[x], "cell_contents") if isinstance(x, str) else x for x in hints]
    return {place: None for place in places if heap.is_alive(place.owner) and not place.is_outside}
