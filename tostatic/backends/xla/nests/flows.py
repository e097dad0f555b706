"""Which values of a Program depend on which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Op, Program
from tostatic.passes.rewriting import is_inexact, kind, slots

Flow = tuple[Atom, Atom]


def flows(op: Op) -> Iterator[Flow]:
    """Pairs of a value and one that is made from it. A condition alone makes nothing."""
    if op.name in LOOPS:
        for param, first, last, output in slots(op):
            yield from [(first, param), (last, param), (param, output)]
    elif op.name == "if":
        for arm in op.blocks:
            yield from zip(arm.ops[-1].inputs, op.outputs)
    else:
        yield from ((old, new) for old in op.inputs for new in op.outputs)


def reached(pairs: Iterable[Flow], starts: Iterable[Atom]) -> set[Atom]:
    following = defaultdict(list)
    for old, new in pairs:
        following[old].append(new)
    found = set(pending := [*starts])
    while pending:
        later = {*following[pending.pop()]} - found
        found |= later
        pending += later
    return found


def results(program: Program) -> list[Atom]:
    return program.body.ops[-1].inputs


def active(program: Program, inputs: Iterable[Atom], outputs: Iterable[Atom]) -> set[Atom]:
    """The values through which a derivative passes, from these inputs to these outputs."""
    ops = (op for op in program.body.walk() if kind(op) != "stop_gradient")
    pairs = [pair for op in ops for pair in flows(op) if all(map(is_inexact, pair))]
    return reached(pairs, inputs) & reached((pair[::-1] for pair in pairs), outputs)
