"""Loops: unrolled when that is short or free, otherwise recorded as loops.

A recorded loop carries the places that its body changes. The body is staged again until the
merge of the entry with the ends of its trips stops changing. That would multiply with each level
of a nest, so a loop's first attempt is a draft: loops deep inside it make one attempt each, which
shows the outer loop what to expect, and the draft is then thrown away.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tostatic.base import limits
from tostatic.base.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.ir.ops import INT
from tostatic.ir.program import Block, Op
from tostatic.runtime.storage import CELL
from tostatic.stage.core import (
    effort,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    moving,
    outlines,
    outside,
)
from tostatic.stage.core.arrivals import Path
from tostatic.stage.core.attempts import PerAttempt, attempt
from tostatic.stage.core.flow import Dead, Target, Trial
from tostatic.stage.core.heap import Place
from tostatic.stage.core.join import Join, with_moves
from tostatic.stage.core.lessons import DATA, Bet, Causes, Guess, LoopOptions, Restage
from tostatic.stage.core.locations import Site
from tostatic.stage.core.nesting import FREE, Loop, nest
from tostatic.stage.core.protocol import of
from tostatic.stage.core.remarks import Fate, notes
from tostatic.stage.core.trace import Flag, Region, Traced, causes_of, recording
from tostatic.stage.loops import interrupts
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Scalar

SHORT = 4  # Unrolled loops nested in one another may make this many copies of a body.
_LONG = 30_000  # In `effort.so_far`: about a second.
_DRAFT_DEPTH = 2  # Loops that are less deep than this in a draft are staged in full.


class _Hint(NamedTuple):
    """What became of a loop when it was last recorded.

    varying: places, and locals by name, each with whether it held numbers of several types.
    """

    varying: list[tuple[Place | str, bool]]
    causes: Causes


class _Hints(PerAttempt):
    """movers: the locals whose objects have had to move to the arena before a loop."""

    def __init__(self) -> None:
        self.movers: dict[Site, set[str]] = {}
        self.by_site: dict[Site, _Hint] = {}


_hints = _Hints()
before_each_trip: list[Callable[[Join], None]] = []  # Each is given the loop's header.


@contextlib.contextmanager
def staging_loop(cells: dict[str, types.CellType]) -> Iterator[Loop]:
    nest.loops.append(loop := Loop(locations.site(), cells))
    try:
        yield loop
    except Refusal as refusal:
        refusal.loops.append(loop.site)
        raise
    finally:
        nest.loops.pop().is_open = False


def set_options(max_steps: int | None = None, unroll: int | None = None) -> None:
    if not nest.loops:
        raise Refusal("`loop_options` outside a loop", "Make it the first statement of a loop.")
    loop, options = nest.loops[-1], LoopOptions(max_steps, unroll)
    if loop.site not in attempt.lessons.loop_options:
        attempt.lessons.loop_options[loop.site] = options
        raise Restage


def while_loop(loop: Loop, test: Callable[[], Flag], body: Callable[[], None]) -> None:
    """Unroll it while its test is a constant and that is cheap. Otherwise record it."""
    guess = Guess(Bet.ROLL, loop.site)
    may_roll, trips, recorded = not guesses.is_dropped(guess), 0, recording.builder.recorded
    hint = _hints.by_site.get(loop.site)
    with Trial() as trial:
        while not loop.options.max_steps:
            going = flow.known(condition := test())
            if going is False:
                return notes.tell(Fate.UNROLLED)
            if going is None and not (trips and may_roll):
                return roll_while(loop, condition, test, body)
            if going is None or (may_roll and (_has_cost(trial, trips) if trips else hint)):
                break
            # One that has exits may end only by those, and so never while staging.
            is_long = recording.builder.recorded - recorded > limits.OPS // 20
            if trips >= limits.UNROLLED_TRIPS or (is_long and trial.has_jumps):
                raise limits.exceeded("UNROLLED_TRIPS")
            body()
            trips += 1
        if trips:
            is_counted = going is not None and not trial.has_jumps
        else:
            is_counted = hint is not None and DATA.isdisjoint(hint.causes)
        trial.abandon()
    if guesses.make(guess):
        loop.causes = frozenset([guess]) | (frozenset() if is_counted else DATA)
    roll_while(loop, test(), test, body)


def roll_while(loop: Loop, first: Flag, test: Callable[[], Flag], body: Callable[[], None]) -> None:
    limit = loop.options.max_steps
    loop.trips = min(filter(None, [limit, loop.trips]), default=None)
    steps = heap.born(heap.Places(value=0))

    def trip(_: Traced) -> Flag:
        if limit:
            count = heap.read(steps, "value")
            _check_steps(count, limit)
            heap.write(steps, "value", indices.add(count, 1))
        body()
        return test()

    _roll(loop, None, first, trip)


def for_loop(loop: Loop, count: Index, body: Callable[[Index], None], rolls: bool) -> None:
    """Run `body(i)` for `i` in `range(count)`. rolls: whether a run-time `i` will do."""
    limit = loop.options.max_steps
    if indices.is_fixed(count):
        guess = Guess(Bet.ROLL, loop.site, count)
        rolls = rolls or loop.site in attempt.lessons.too_long
        short = count * nest.unrolled <= SHORT or count <= 1 or not rolls
        if count <= (limit or count) and (short or guesses.is_dropped(guess)):
            notes.tell(Fate.UNROLLED)
            recorded = recording.builder.recorded
            with _unrolling(count):
                for i in range(count):
                    body(i)
                    if outside.expects_kernel():
                        ops = recording.builder.recorded - recorded
                        nest.roll_if_long(guess, ops * count / (i + 1), rolls)
            return
        may_be_free = count <= min(FREE, limit or FREE) and loop.site not in _hints.by_site
        if may_be_free and _runs_for_free(count, body):
            return notes.tell(Fate.FOLDED)
        if count <= limits.UNROLLED_TRIPS and guesses.make(guess):
            loop.causes = frozenset([guess])
    elif DATA.isdisjoint(causes := causes_of(count.data)):
        loop.causes = causes
    most = indices.bounds(count)[1]
    loop.trips = min(filter(None, [most if most < 2**31 - 1 else None, limit]), default=None)
    loop.exact = indices.is_fixed(count)

    def trip(counter: Traced) -> bool:
        counter.bounds = (0, max(most - 1, 0))
        if limit:
            _check_steps(Scalar(counter, int), limit)
        body(Scalar(counter, int))
        return True

    _roll(loop, count, True, trip)


def _check_steps(done: Index, limit: int) -> None:
    message = f"the loop needs more than the {limit} steps that its `loop_options` allow"
    exceptions.check(indices.compare("lt", done, limit), Failure(RunError, message))


@contextlib.contextmanager
def _unrolling(count: int) -> Iterator[None]:
    before, nest.unrolled = nest.unrolled, nest.unrolled * max(count, 1)
    try:
        yield
    finally:
        nest.unrolled = before


def _runs_for_free(count: int, body: Callable[[Index], None]) -> bool:
    recorded = recording.builder.recorded
    with Trial() as trial, _unrolling(count):
        for i in range(count):
            try:
                body(i)
            except Refusal as refusal:
                if refusal.is_limit or recording.builder.recorded == recorded:
                    raise
                trial.abandon()  # It is not free, and as a loop it may compile.
                return False
            if trial.region.block.ops:
                trial.abandon()
                return False
    return True


def _has_cost(trial: Trial, trips: int) -> bool:
    if trial.region.block.ops:
        return trial.has_jumps or trips * nest.unrolled >= SHORT
    return trips >= FREE


def _roll(loop: Loop, count: Index | None, first: Flag, trip: Callable[[Traced], Flag]) -> None:
    """`trip` stages the body, and tells whether to go on."""
    notes.tell(Fate.RUN_TIME)
    jumps, told, cells = flow.jumps_so_far(), len(notes.told), loop.cells
    movers = [heap.read(cells[name], CELL) for name in _hints.movers.get(loop.site, ())]
    movers = [x for x in movers if moving.may_move(x) and not outside.has(x)]
    while True:
        for owner in movers:
            moving.move(owner)
        start = heap.moment()
        try:
            return _record(loop, count, first, trip)
        except moving.Move as signal:
            movers = [source.value for source in signal.objects]
        heap.restore(start)
        flow.forget_jumps(jumps)
        del notes.told[told:]
        loop.start, named = None, _hints.movers.setdefault(loop.site, set())
        named.update(x for x in cells if id(heap.place(cells[x], CELL).get()) in map(id, movers))


def _record(loop: Loop, count: Index | None, first: Flag, trip: Callable[[Traced], Flag]) -> None:
    builder = recording.builder
    start, jumps, told = heap.moment(), flow.jumps_so_far(), len(notes.told)
    before = Block(ops=[Op("exit")])
    paths = [Path(Region(None, before), start, _going(first))]
    loop.start, varying = start, _recall(loop)

    def join() -> Join:
        return with_moves(lambda: Join(start, paths, loop, varying), entry=paths[0])

    header = join()
    outline = outlines.outline_of(header)
    for turn in loop.turns():
        work = effort.Turn()
        header.apply()
        at_header = heap.moment()
        attrs = {"before": before, "unroll": loop.options.unroll}
        target = Target(Op("while" if count is None else "for", attrs=attrs))
        region = builder.open()
        region.header = header.region
        counter = builder.variable(INT, loop.causes)
        counter.origin = locations.here()
        loop.draft, loop.is_rough = None if turn else builder, False
        try:
            flow.path(functools.partial(_one_trip, header, trip, counter), target, region)
        finally:
            loop.draft = None
        header.region.is_open = False
        paths = [*paths, *target.paths]
        again = join()
        expected, outline = outline, outlines.outline_of(again)
        if outline == expected and not loop.is_rough:
            break
        if _cuts_short(loop):
            header.region.into, header = builder.region, again
            header.apply()
            at_header = heap.moment()
            break
        work.discard()
        if nest.unbounded and effort.so_far() > _LONG:  # Or all would be staged once more.
            outside.stage_for_kernel()
        header = again
        flow.forget_jumps(jumps)
        del notes.told[told:]
    else:
        raise limits.exceeded("TYPE_CHANGES")
    again.region.is_open, header.region.into = False, builder.region
    header.value.ssa.name, op = "going", target.op
    op.blocks = [region.block]
    if count is not None:
        op.inputs, region.block.params = [builder.atom(indices.data(count))], [counter.ssa]
    header.connect(builder.append(op), [paths[0], *target.paths], like=again)
    builder.trips[op] = loop.trips
    _remember(loop, header)
    heap.restore(at_header)
    is_endless = count is None and all(path.value is np.True_ for path in header.paths)
    interrupts.allow(op, loop.trips, is_endless, header.writes, loop.cells.values())
    if is_endless:
        raise Dead
    if header.paths[0].value is np.True_ and (count is None or indices.bounds(count)[0] > 0):
        header.settle_flags(target.paths)
    for finish in again.after_loop:
        finish(header, target.paths)


def _one_trip(header: Join, trip: Callable[[Traced], Flag], counter: Traced) -> Flag:
    for prepare in before_each_trip:
        prepare(header)
    return _going(trip(counter))


def _cuts_short(loop: Loop) -> bool:
    """Whether `loop` is deep in a draft, which is then marked as good for nothing else."""
    drafts = [outer for outer in nest.loops[:-_DRAFT_DEPTH] if outer.draft is recording.builder]
    if not drafts or loop.has_capacity:  # A capacity is worked out from several attempts.
        return False
    drafts[0].is_rough = True
    return True


def _going(condition: Flag) -> Flag:
    known = flow.known(condition)
    return condition if known is None else np.bool_(known)


def _remember(loop: Loop, header: Join) -> None:
    """Note what changed, or an inner loop would start afresh on each attempt at the outer."""
    names = {id(cell): name for name, cell in loop.cells.items()}
    varying = [
        (names.get(id(x.owner), x), bool(of(held).number_types()))
        for x, held in header.writes.items()
    ]
    _hints.by_site[loop.site] = _Hint(varying, loop.causes)


def _recall(loop: Loop) -> dict[Place, None]:
    hints = _hints.by_site.get(loop.site, _Hint([], DATA)).varying
    places = dict.fromkeys([heap.place(loop.counter, "count")] if loop.counter else [])
    for x, was_mixed in hints:
        place = heap.place(loop.cells[x], CELL) if isinstance(x, str) else x
        # The 0 that a sum of floats starts from is worth more as a constant.
        is_start = was_mixed and not of(place.get()).number_types()
        is_own = not place.is_outside and not heap.address_of(place.owner)
        if heap.is_alive(place.owner) and is_own and not is_start:
            places[place] = None
    return places
