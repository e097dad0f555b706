"""Tells which accesses to an array touch the same elements."""

from __future__ import annotations

from tostatic.ir.program import Atom, Op, Program
from tostatic.passes.linear import Forms
from tostatic.passes.ranges import find_ranges
from tostatic.passes.rewriting import number


def starts(access: Op) -> list[Atom]:
    return access.inputs[1 + (access.name == "set") :]


class Indices(Forms):
    """Its forms may wrap around, as the indices do."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.ranges, self.gaps = find_ranges(program)
        for op in program.body.walk():
            self.learn(op)

    def is_inside(self, access: Op, axis: int) -> bool:
        """An access that runs for nothing may lie outside. XLA then moves it, onto another."""
        start, length = starts(access)[axis], access.inputs[0].type.shape[axis]
        known = number(start)
        low, high = self.ranges.get(start, (-1, -1)) if known is None else (known, known)
        return isinstance(length, int) and 0 <= low <= high <= length - access.attrs["sizes"][axis]

    def same(self, a: Op, b: Op) -> bool:
        return a.attrs == b.attrs and [*map(self.form, starts(a))] == [*map(self.form, starts(b))]

    def apart(self, a: Op, b: Op) -> bool:
        for axis, (x, y) in enumerate(zip(starts(a), starts(b))):
            gap = self.form(x).plus(self.form(y), -1)
            if gap.terms or not (self.is_inside(a, axis) and self.is_inside(b, axis)):
                continue
            distance = (gap.offset + 2**63) % 2**64 - 2**63
            if distance >= b.attrs["sizes"][axis] or -distance >= a.attrs["sizes"][axis]:
                return True
        return False
