"""Reverse mode with a tape of bounded size.

If the trips of a nest may not fit on one tape, its outermost loop runs in stretches, each until the
tape is nearly full. Checkpoints then give the state before each stretch, the last one first.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax import lax

from tostatic.backends.xla.jaxpr_edits import pick
from tostatic.backends.xla.nests import flows
from tostatic.backends.xla.nests.adjoints import Adjoint
from tostatic.backends.xla.nests.tapes import Tape, weight
from tostatic.ir.ops import BOOL, INT, LOOPS, carried
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.pipeline import copy_of
from tostatic.passes.ranges import find_ranges
from tostatic.passes.rewriting import TRUE, Writer, as_program, fresh, integer, number, size

_MOST_BYTES = 2**26
# A tape is cleared, and the state is copied, for each stretch. These keep that a small share.
_FEWEST_BYTES, _STATES = 2**18, 8
# An inner loop with no bound most often goes through some array, once or a few times.
_FEWEST_ROWS, _SCANS = 4096, 4
_BOUNDED = 2**31  # A wider range for a count says only what its type can hold.


def bounds(program: Program) -> dict[Op, float]:
    """The most trips that each loop makes when it is entered."""
    ranges, found = find_ranges(program)[0], {}
    for op in program.body.walk():
        if op.name in LOOPS:
            count = number(op.inputs[0])
            most = ranges.get(op.inputs[0], (0, _BOUNDED))[1] if count is None else count
            found[op] = max(most, 1) if op.name == "for" and most < _BOUNDED - 1 else math.inf
    return found


def _totals(block: Block, most: dict[Op, float], times: float = 1) -> Iterator[tuple[Op, float]]:
    """The most trips of each loop inside the block, in all."""
    for op in block.ops:
        if op in most:
            yield op, times * most[op]
        for inner in op.blocks:
            yield from _totals(inner, most, times * most.get(op, 1))


def _usual_bytes(program: Program) -> float:
    return max(_FEWEST_BYTES, _STATES * weight([*program.inputs, *program.outputs]))


def on_one_tape(
    original: Program, active: Sequence[bool], moving: Sequence[bool]
) -> Program | None:
    """The adjoint, unless its tape would be too long, or perhaps far longer than is needed."""
    program = copy_of(original)
    rows = {program.root: 1, **dict(_totals(program.body, most := bounds(program)))}
    pairs = (pair for op in program.body.walk() for pair in flows.flows(op))
    given = flows.reached(pairs, program.inputs)
    is_tight = all(rewriting.never_breaks(x) and x.inputs[0] not in given for x in most)
    limit = max(_MOST_BYTES * is_tight, _usual_bytes(program))
    adjoint = Adjoint(program, pick(program.inputs, active), pick(flows.results(program), moving))
    kept = adjoint.tape.row_bytes()
    if not sum(rows[loop] * each for loop, each in kept.items()) <= limit:
        return None
    return adjoint.finish({loop: int(rows[loop]) for loop in kept})


class Stretches(NamedTuple):
    """The state is the trip count and what the loop carries. Each Program takes the inputs first.

    step: gives the state after a stretch, whether to go on, and whether the tape was long enough.
    back: takes the cotangents of the `moving` parts of the state too. It gives those of the active
        inputs, and then of these parts.
    may_overflow: a single trip has no bound, and so may be too long for the tape.
    """

    step: Program
    back: Program
    moving: list[bool]
    may_overflow: bool


def in_stretches(
    original: Program, active: Sequence[bool], moving: Sequence[bool]
) -> Stretches | None:
    """For a Program that is one loop. None if a single trip needs too long a tape."""
    source = copy_of(original)
    loop, given = source.body.ops[0], pick(source.inputs, active)
    each_trip = dict(_totals(loop.blocks[0], bounds(source)))
    passing = flows.active(source, given, pick(flows.results(source), moving))
    chosen = [False, *(var in passing for var in carried(loop))]
    program = _resumable(source)
    state, (*results, goes_on) = program.inputs[len(source.inputs) :], flows.results(program)
    adjoint = Adjoint(program, [*given, *pick(state, chosen)], pick(results, chosen))
    outer, kept = next(op for op in program.body.ops if op.name in LOOPS), adjoint.tape.row_bytes()

    share, rows = _usual_bytes(source) / max(len(kept), 1), {}
    largest = max(map(size, [*source.inputs, *source.outputs]))
    for inner, each in kept.items():
        need = each_trip.get(inner, 1)
        if need < math.inf and need * each > max(_MOST_BYTES, share):
            return None
        wanted = (
            2 * need
            if need < math.inf
            else min(max(_SCANS * largest, _FEWEST_ROWS), _MOST_BYTES // each)
        )
        rows[inner] = int(max(share // max(each, 1), wanted, 2))
    fits = _stop_when_full(outer, adjoint.tape, rows, each_trip)
    step = as_program(
        program.name, program.inputs, program.body.ops[:-1], [*results, goes_on, fits]
    )
    may_overflow = any(each_trip.get(inner) == math.inf for inner in kept)
    return Stretches(copy_of(step), adjoint.finish(rows), chosen, may_overflow)


def _resumable(program: Program) -> Program:
    """The loop as one that starts from any state. Its last result is whether it would go on."""
    loop, out, trip = program.body.ops[0], Writer(), Writer()
    (body,), is_counted = loop.blocks, loop.name == "for"

    def goes_on(done: Atom, going: Atom, out: Writer) -> Atom:
        return out.both(going, out.apply(lax.lt_p, done, loop.inputs[0])) if is_counted else going

    params = [Var(INT), *carried(loop)]
    if is_counted:  # With limits on it, the passes know again where its accesses lie.
        last = integer(max((number(loop.inputs[0]) or 2**56) - 1, 0))
        counter = trip.apply(lax.max_p, trip.apply(lax.min_p, params[0], last), integer(0))
        rewriting.rename(body.ops, {body.params[0]: counter})
    *ops, exit = body.ops
    trip.ops += ops
    values = [trip.apply(lax.add_p, params[0], integer(1)), *exit.inputs]
    values.insert(0, goes_on(values[0], values[1], trip))
    state, outputs = ([*map(fresh, params)] for _ in range(2))
    inputs, block = (
        [goes_on(state[0], state[1], out), *state],
        Block([Var(BOOL), *params], trip.ops),
    )
    out.ops.append(Op("while", inputs, [Var(BOOL), *outputs], {"unroll": None}, [block]))
    rewriting.close(out.ops[-1], block, values)
    results = [*outputs, goes_on(outputs[0], outputs[1], out)]
    return as_program(program.name, program.inputs + state, out.ops, results)


def _stop_when_full(loop: Op, tape: Tape, rows: dict[Op, int], each_trip: dict[Op, float]) -> Var:
    """It gives a new result of the loop: whether every row was on the tape."""
    (body,), out, fits = loop.blocks, Writer(), list[Atom]([TRUE])
    exit = body.ops[-1]
    for inner, length in rows.items():
        need = each_trip.get(inner, 1)
        used = tape.used.get(inner) or out.apply(lax.add_p, tape.counters[loop], integer(1))
        room = integer(int(length - need if need < math.inf else length // 2))
        exit.inputs[0] = out.both(exit.inputs[0], out.apply(lax.le_p, used, room))
        fits.append(out.both(fits[-1], out.apply(lax.le_p, used, integer(length))))
    body.ops[-1:-1] = out.ops
    loop.inputs.append(TRUE)
    body.params.append(Var(BOOL))
    exit.inputs.append(fits[-1])
    loop.outputs.append(Var(BOOL))
    return loop.outputs[-1]
