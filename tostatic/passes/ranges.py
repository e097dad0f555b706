"""Finds the range of each integer and bool, and drops the tests and checks that it decides.

A branch's condition holds in its arm, and a loop's in its body. A check's holds after it: once
one has failed, nothing that is computed later reaches the caller.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes import intervals, rewriting
from tostatic.passes.checks import drop_interrupts
from tostatic.passes.intervals import Range, hull, meet, whole
from tostatic.passes.linear import Forms, Linear
from tostatic.passes.rewriting import FALSE, TRUE, Renaming, each_block, kind, number, rename, slots

Gaps = dict[Var, Range]  # For each open size, the range of an integer less that size.
_MOST_TRIPS = 2**56  # Two years, at a nanosecond each. So a counter cannot overflow.
_DEEPEST_SEARCH = 4  # Each nested search for a loop's ranges multiplies the time.
_SEARCHED, _SEARCHED_FOR_EACH = 20_000, 8  # Ops that all searches may look at, and more for each.


def use_ranges(program: Program) -> Program:
    analysis = _Analysis(program, trusts_checks=True)
    rename(program.body.ops, analysis.renamed)
    for block, _ in each_block(program.body):
        block.ops = [op for op in block.ops if op not in analysis.passed]
    # These are too short to need a way out by Ctrl-C.
    quick = {op for op, most in analysis.trips.items() if most <= op.attrs.get("quick_trips", 0)}
    return drop_interrupts(program, quick)


def find_trips(program: Program) -> dict[Op, int]:
    """The most that each loop can make, if a failed check ends it."""
    return _Analysis(program, trusts_checks=True).trips


def find_ranges(program: Program) -> tuple[dict[Atom, Range], dict[Atom, Gaps]]:
    """Ranges and gaps that hold even after a failure."""
    analysis = _Analysis(program, trusts_checks=False)
    return analysis.defined, analysis.gaps


class _Analysis(Forms):
    """`is_sure` is false while the ranges of some loop's parameters are only a guess.

    Only what cannot wrap around has a linear form.
    """

    def __init__(self, program: Program, trusts_checks: bool) -> None:
        super().__init__()
        self.trusts_checks = trusts_checks
        self.spare: dict[Atom, Linear] = {}  # for each counter, how much further it can rise
        self.sizes = [var for var in program.inputs if var.bounds]
        self.gaps: dict[Atom, Gaps] = {}
        self.definers: dict[Atom, Op] = {x: op for op in program.body.walk() for x in op.outputs}
        self.defined: dict[Atom, Range] = {}  # what holds wherever a variable can be read
        self.passed: set[Op] = set()
        self.trips: dict[Op, int] = {}  # for each loop, the most that it can make
        self.known: dict[Atom, Range] = {var: var.bounds for var in self.sizes if var.bounds}
        self.trail: list[tuple[Atom, Range]] = []
        self.renamed: Renaming = {}
        self.searches, self.may_look_at = 0, _SEARCHED + _SEARCHED_FOR_EACH * len(self.definers)
        self.define(self.sizes, is_sure=True)
        self.block(program.body, is_sure=True)

    def of(self, atom: Atom) -> Range:
        if isinstance(value := number(atom), int):
            return int(value), int(value)
        return self.known.get(atom) or whole(atom)

    def note(self, atom: Atom, range: Range) -> None:
        self.trail.append((atom, self.of(atom)))
        self.known[atom] = range

    @contextlib.contextmanager
    def given(self, condition: Atom, truth: int = 1) -> Iterator[None]:
        mark = len(self.trail)
        self.assume(condition, (truth, truth))
        yield
        while len(self.trail) > mark:
            atom, self.known[atom] = self.trail.pop()

    def assume(self, atom: Atom, range: Range) -> None:
        pending = [(atom, range)]
        while pending:
            atom, range = pending.pop()
            old = self.of(atom)
            if not isinstance(atom, Var) or not intervals.is_tracked(atom):
                continue
            if (new := meet(old, range)) == old or new[0] > new[1]:
                continue
            self.note(atom, new)
            if (op := self.definers.get(atom)) and op.name == "if":
                ends = [arm.ops[-1].inputs[op.outputs.index(atom)] for arm in op.blocks]
                for taken, end, other in zip((1, 0), ends, ends[::-1]):
                    if isinstance(value := number(other), int) and not new[0] <= value <= new[1]:
                        pending += [(end, new), (op.inputs[0], (taken, taken))]
            elif op and all(map(intervals.is_tracked, op.inputs)):
                pending += zip(op.inputs, intervals.backward(op, new, [*map(self.of, op.inputs)]))

    def define(self, variables: list[Var], is_sure: bool) -> None:
        for var in variables:
            self.defined[var] = self.of(var)
            is_index = intervals.is_tracked(var) and var.type.dtype == np.int64
            if is_sure and is_index and self.sizes and not self.trusts_checks:
                form = self.form(var)
                self.gaps[var] = {n: self.bounds(form.plus(self.form(n), -1)) for n in self.sizes}

    def block(self, block: Block, is_sure: bool) -> None:
        self.define(block.params, is_sure)
        self.may_look_at -= 0 if is_sure else len(block.ops)
        for op in block.ops:
            if op.name == "check" and self.trusts_checks:
                if is_sure and self.of(op.inputs[0]) == (1, 1):
                    self.passed.add(op)
                self.assume(op.inputs[0], (1, 1))
            elif op.name == "if":
                self.branch(op, is_sure)
            elif op.name in LOOPS:
                self.loop(op, is_sure)
            elif op.name == "primitive" and all(map(intervals.is_tracked, op.inputs + op.outputs)):
                self.leaf(op, is_sure)
            self.define(op.outputs, is_sure)

    def leaf(self, op: Op, is_sure: bool) -> None:
        ranges = [*map(self.of, op.inputs)]
        if kind(op) in ("lt", "le", "gt", "ge") and op.inputs[0].type.dtype == np.int64:
            ((a, b), (c, d)), (left, right) = ranges, map(self.form, op.inputs)
            ranges = [meet(self.bounds(left.plus(right, -1)), (a - d, b - c)), (0, 0)]
        if (result := intervals.forward(op, ranges)) is None:
            return
        self.forms.pop(output := op.outputs[0], None)
        if result != whole(output):
            self.learn(op)
        if form := self.forms.get(output):
            result = meet(result, self.bounds(form))
        self.note(output, result)
        if not is_sure:
            return
        if output.type.dtype == np.bool_ and result[0] == result[1]:
            self.renamed[output] = TRUE if result[0] else FALSE
        elif (which := intervals.chosen(op, ranges)) is not None:
            self.renamed[output] = self.renamed.get(op.inputs[which], op.inputs[which])

    def bounds(self, form: Linear) -> Range:
        return -self.most(Linear({}).plus(form, -1)), self.most(form)

    def most(self, form: Linear) -> int:
        """Bounding a counter by its count shows that `start + i < stop`, whatever `start` is."""
        most = form.offset + sum(n * self.of(x)[n > 0] for x, n in form.terms.items())
        for counter in reversed(self.spare):
            if (n := form.terms.get(counter, 0)) > 0:
                return min(most, self.most(form.plus(self.spare[counter], n)))
        return most

    def branch(self, op: Op, is_sure: bool) -> None:
        ends = []
        for arm, truth in zip(op.blocks, (1, 0)):
            with self.given(op.inputs[0], truth):
                self.block(arm, is_sure)
                ends.append([*map(self.of, arm.ops[-1].inputs)])
        for output, a, b in zip(op.outputs, *ends):
            self.note(output, hull(a, b))

    def loop(self, op: Op, is_sure: bool) -> None:
        body, params = op.blocks[0], [slot[0] for slot in slots(op)]
        trips = max(self.of(op.inputs[0])[1], 1) if op.name == "for" else _MOST_TRIPS
        initial = op.inputs[op.name == "for" :]
        limits = [self.drift(*slot[:3], trips) for slot in slots(op)]
        with self.given(initial[0]):
            first = [*map(self.of, initial)]
        stop = max(high for _, high in first)
        if op.name == "for":
            count, source = op.inputs[0], self.definers.get(op.inputs[0])
            if source and kind(source) == "max" and number(source.inputs[1]) == 0:
                count = source.inputs[0]
            self.spare[body.params[0]] = self.form(count).plus(Linear({body.params[0]: 1}, 1), -1)
        for (param, start, last, _), limit in zip(slots(op), limits):
            # One that only falls, and cannot wrap around, stays below where it has started.
            is_exact = self.sizes and limit != whole(param) and param.type.dtype == np.int64
            if is_exact and (step := self.step(param, last, 6)) and step[1] <= 0:
                self.spare[param] = self.form(start).plus(self.form(param), -1)

        def trip(ranges: list[Range], is_sure: bool) -> tuple[list[Range], list[Range]]:
            """The ranges as any trip starts, and as one ends."""
            with self.given(params[0]):
                if op.name == "for":
                    self.note(body.params[0], (0, trips - 1))
                for param, range in zip(params[1:], ranges[1:]):
                    self.note(param, range)
                self.block(body, is_sure)
                values = body.ops[-1].inputs
                last = [*map(self.of, values)]
                self.assume(values[0], (1, 1))
                return [*map(meet, map(hull, first, map(self.of, values)), limits)], last

        ranges = limits
        may_search = self.searches < _DEEPEST_SEARCH and self.may_look_at > 0
        if rewriting.has_one_trip(op):
            ranges = first
        elif may_search and any(map(intervals.is_tracked, params[1:])):
            self.searches += 1
            ranges, found = first, trip(first, False)[0]
            widen = functools.partial(intervals.widen, stop=stop)
            while (wider := [*map(widen, ranges, found, limits)]) != ranges:
                ranges, found = wider, trip(wider, False)[0]
            ranges = found
            self.searches -= 1
        if is_sure:
            self.trips[op] = min(trips, self.most_trips(op, ranges))
        for output, start, end in zip(op.outputs, initial, trip(ranges, is_sure)[1]):
            self.note(output, hull(self.of(start), end))
        for param in body.params:
            self.spare.pop(param, None)

    def most_trips(self, loop: Op, ranges: list[Range]) -> int:
        """What moves one way on every trip can do so only until it leaves its range."""
        most = _MOST_TRIPS
        for (param, _, last, _), (low, high) in zip(slots(loop), ranges):
            step = intervals.is_tracked(param) and self.step(param, last, 6)
            is_narrow = (
                step and whole(param)[0] < low + step[0] and high + step[1] < whole(param)[1]
            )
            if step and is_narrow and not step[2] and (step[0] > 0 or step[1] < 0):
                most = min(most, high - low + 1)
        return most

    def drift(self, param: Var, first: Atom, last: Atom, trips: int) -> Range:
        """How far a counter can get before the last trip."""
        if not intervals.is_tracked(param) or not (step := self.step(param, last, 6)):
            return whole(param)
        # However loops nest, all their trips together take time.
        (low, high), times = self.of(first), _MOST_TRIPS if step[2] else trips - 1
        reach = low + min(step[0], 0) * times, high + max(step[1], 0) * times
        return intervals.unless_wrapped(reach, param)

    def step(self, param: Var, atom: Atom, depth: int) -> tuple[int, int, bool] | None:
        """The range of `atom - param`, and whether an inner loop may repeat that step."""
        if atom is param:
            return 0, 0, False
        if not depth or not (op := self.definers.get(atom)):
            return None
        if op.name in LOOPS:
            inner, first, last, _ = next(slot for slot in slots(op) if slot[3] is atom)
            step = self.step(inner, last, depth - 1) if first is param else None
            return step and (step[0], step[1], True)
        sources, change = [], 0
        if op.name == "if":
            sources = [arm.ops[-1].inputs[op.outputs.index(atom)] for arm in op.blocks]  # type: ignore[arg-type]
        elif kind(op) in ("add", "sub") and (change := number(op.inputs[1])) is not None:
            sources, change = op.inputs[:1], change if kind(op) == "add" else -change
        steps = [step for x in sources if (step := self.step(param, x, depth - 1))]
        if not steps or len(steps) < len(sources):
            return None
        (low, high), repeats = hull(steps[0][:2], steps[-1][:2]), steps[0][2] or steps[-1][2]
        return None if repeats and change else (low + change, high + change, repeats)
