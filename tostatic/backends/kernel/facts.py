"""What the emitter must know of a Program before it comes to it."""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Sequence

from tostatic.backends.kernel import elementwise, scalars, tables
from tostatic.base import limits
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes.indices import Indices
from tostatic.passes.rewriting import defined_in, is_update, number, size

_UNKNOWN_TRIPS = 8  # What a loop with no bound is taken to make.


class Facts:
    """Variables that are listed have axes. An answer about an op is about its blocks too.

    ranges, gaps: of the integers, even after a failure. any_size: sizes with no capacity.
    """

    def __init__(self, program: Program) -> None:
        self._indices = Indices(program)
        self.ranges, self.gaps = self._indices.ranges, self._indices.gaps
        self.any_size = [x for x in program.inputs if x.bounds and x.bounds[1] == limits.OPEN]
        self.work = functools.cache(self._work)
        self._varying = functools.cache(lambda loop: defined_in(loop.blocks[0]))
        self.used_inside = functools.cache(self._used_inside)
        self.changed = functools.cache(self._changed)
        self.written = functools.cache(self._written)

    def used(self, op: Op) -> dict[Atom, None]:
        """In order, as everything here is, so that one Program always gives the same code."""
        own = dict.fromkeys(x for x in op.inputs if isinstance(x, Var) and x.type.shape)
        return own | self.used_inside(op) if op.blocks else own  # type: ignore[return-value]

    def _used_inside(self, op: Op) -> dict[Atom, None]:
        return {var: None for block in op.blocks for var in self.free(block)}

    def free(self, block: Block) -> list[Atom]:
        """Those that it reads from outside."""
        made = {*block.params, *(var for op in block.ops for var in op.outputs)}
        return [*{var: None for op in block.ops for var in self.used(op) if var not in made}]

    def _changed(self, op: Op) -> list[Atom]:
        """Those whose memory it would like to take over."""
        if op.name == "if":
            return [
                var for block in op.blocks for inner in block.ops for var in self.changed(inner)
            ]
        return op.inputs if op.name in (*LOOPS, "exit") else op.inputs[: is_update(op)]

    def _written(self, op: Op) -> dict[Var, None]:
        """The inputs whose memory it writes to."""
        inner = (var for block in op.blocks for x in block.ops for var in self.written(x))
        return dict.fromkeys([op.attrs["outside"]] if op.attrs.get("outside") else inner)

    def last_uses(self, block: Block) -> dict[Atom, Op]:
        return {var: op for op in block.ops for var in self.used(op)}

    def shared(self, block: Block) -> set[Atom]:
        """Those that would be computed more than once if they stayed formulas."""
        ends: dict[Atom, set[Op]] = collections.defaultdict(set)
        for op in reversed(block.ops):
            after = ends[op.outputs[0]] if tables.name_of(op) in elementwise.RULES else ()
            for var in self.used(op):
                ends[var].update(after if len(after) == 1 else [op])
        return {var for var, ops in ends.items() if len(ops) > 1}

    def by_trip(self, var: Var, loop: Op) -> Hashable:
        """How an integer follows from a loop's counter, if it differs on each trip."""
        form, counter = self._indices.form(var), loop.blocks[0].params[0]
        others = form.terms.keys() - {counter}
        is_apart = 0 < abs(form.terms.get(counter, 0)) < 2**20 and others.isdisjoint(
            self._varying(loop)
        )
        return (frozenset(form.terms.items()), form.offset) if is_apart else None

    def most_trips(self, loop: Op) -> int:
        count = loop.inputs[0]
        most = number(count) or self.ranges.get(count, (0, 2**62))[1]
        return most if loop.name == "for" and most < 2**40 else _UNKNOWN_TRIPS

    def _work(self, block: Block) -> float:
        """Roughly, in elements."""

        def of(op: Op) -> float:
            name, inner = tables.name_of(op), [self.work(block) for block in op.blocks]
            if inner:
                return max(inner) * (self.most_trips(op) if op.name in LOOPS else 1)
            touched: Sequence[Atom] = op.inputs[is_update(op) :]
            if name in ("exit", "get", "take", "view"):
                touched = op.outputs
            return max(map(size, touched), default=1) * (20 if name in scalars.COSTLY else 1)

        return sum(map(of, block.ops))
