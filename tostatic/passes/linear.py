"""Integers as sums of multiples of other integers."""

from __future__ import annotations

import dataclasses

import numpy as np

from tostatic.ir.program import Atom, Op
from tostatic.passes.rewriting import kind, number

_MOST_TERMS = 8


@dataclasses.dataclass(frozen=True)
class Linear:
    """A constant plus multiples of variables."""

    terms: dict[Atom, int]
    offset: int = 0

    def plus(self, other: Linear, factor: int) -> Linear:
        terms = {x: self.terms.get(x, 0) + factor * n for x, n in other.terms.items()}
        terms = {x: n for x, n in (self.terms | terms).items() if n}
        return Linear(terms, self.offset + factor * other.offset)


class Forms:
    def __init__(self) -> None:
        self.forms: dict[Atom, Linear] = {}

    def form(self, atom: Atom) -> Linear:
        value = number(atom)
        return Linear({}, value) if type(value) is int else self.forms.get(atom, Linear({atom: 1}))

    def learn(self, op: Op) -> None:
        name = kind(op)
        if name not in ("add", "sub", "mul") or op.outputs[0].type.shape:
            return
        a, b = map(self.form, op.inputs)
        if op.outputs[0].type.dtype != np.int64 or len(a.terms) + len(b.terms) > _MOST_TERMS:
            return
        if name != "mul":
            self.forms[op.outputs[0]] = a.plus(b, 1 if name == "add" else -1)
        elif not (a.terms and b.terms):
            a, b = (a, b) if a.terms else (b, a)
            self.forms[op.outputs[0]] = Linear({}).plus(a, b.offset)
