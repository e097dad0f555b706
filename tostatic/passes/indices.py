"""Tells which accesses to an array touch the same elements."""

from __future__ import annotations

import dataclasses

import numpy as np

from tostatic.ir.program import Atom, Op, Program
from tostatic.passes.ranges import find_ranges
from tostatic.passes.rewriting import kind, number


@dataclasses.dataclass(frozen=True)
class Linear:
    """A constant plus multiples of variables."""

    terms: dict[Atom, int]
    offset: int = 0

    def plus(self, other: Linear, factor: int) -> Linear:
        terms = {x: self.terms.get(x, 0) + factor * n for x, n in other.terms.items()}
        terms = {x: n for x, n in (self.terms | terms).items() if n}
        return Linear(terms, self.offset + factor * other.offset)


def starts(access: Op) -> list[Atom]:
    return access.inputs[1 + (access.name == "set") :]


class Indices:
    def __init__(self, program: Program) -> None:
        self.ranges = find_ranges(program)
        self.forms: dict[Atom, Linear] = {}
        for op in program.body.walk():
            self.learn(op)

    def form(self, atom: Atom) -> Linear:
        value = number(atom)
        return Linear({}, value) if type(value) is int else self.forms.get(atom, Linear({atom: 1}))

    def learn(self, op: Op) -> None:
        name = kind(op)
        if name not in ("add", "sub", "mul") or op.outputs[0].type.shape:
            return
        a, b = map(self.form, op.inputs)
        if op.outputs[0].type.dtype != np.int64 or len(a.terms) + len(b.terms) > 8:
            return
        if name != "mul":
            self.forms[op.outputs[0]] = a.plus(b, 1 if name == "add" else -1)
        elif not (a.terms and b.terms):
            a, b = (a, b) if a.terms else (b, a)
            self.forms[op.outputs[0]] = Linear({}).plus(a, b.offset)

    def is_inside(self, access: Op, axis: int) -> bool:
        """An access that runs for nothing may lie outside. XLA then moves it, onto another."""
        start, length = starts(access)[axis], access.inputs[0].type.shape[axis]
        low, high = (
            self.ranges.get(start, (-1, -1)) if number(start) is None else [number(start)] * 2
        )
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
