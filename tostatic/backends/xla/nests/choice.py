"""Which loops gain by being nests, and which form suits each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Set

from tostatic.backends.xla.passes.predication import is_pure
from tostatic.backends.xla.passes.timing import LOOK_UP, elements
from tostatic.base import forward_rules
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Op, Program
from tostatic.passes.rewriting import is_inexact, is_update, kind, size

_SMALL = 64  # Going through an array of this many elements takes no longer than a trip.
_SCALAR = 256  # On so few elements, a CPU spends its time between the ops.


def _trip(block: Block) -> Iterator[Op]:
    """The ops of one trip, without those of inner loops."""
    for op in block.ops:
        if op.name == "if":
            yield from (inner for arm in op.blocks for inner in _trip(arm))
        elif not op.blocks:
            yield op


def _has_access(block: Block, counts: Callable[[Op], bool], times: float) -> bool:
    """Whether some trip reads or stores in an array that is so many times its own work."""
    for loop in (op for op in block.walk() if op.name in LOOPS):
        ops = [*_trip(loop.blocks[0])]
        least = max(_SMALL, times * max(map(elements, ops), default=0))
        if any(counts(op) and size(op.inputs[0]) > least for op in ops):
            return True
    return False


def is_wasteful(block: Block, is_active: Callable[[Atom], bool]) -> bool:
    """Whether JAX's own reverse mode would spend most of its time on whole arrays."""

    def counts(op: Op) -> bool:
        return is_update(op) or (kind(op) in LOOK_UP and is_active(op.inputs[0]))

    return _has_access(block, counts, 4)


def is_nest(loop: Op) -> bool:
    whole = Block(ops=[loop])
    if not (_has_access(whole, is_update, 0) or is_wasteful(whole, is_inexact)):
        return False
    for op in whole.walk():
        is_custom = forward_rules.has(kind(op), op.attrs.get("params", {}))
        if op.name in ("host_call", "interrupted") or is_custom:
            return False
        if op.name == "primitive" and not is_pure(op):
            return False
        if not all(size(x) < math.inf for x in (*op.inputs, *op.outputs)):
            return False
    return True


def is_scalar(program: Program) -> bool:
    """Whether its innermost loops work on a few elements at a time."""
    loops = [op for op in program.body.walk() if op.name in LOOPS]
    bodies = [x.blocks[0] for x in loops if not any(y.name in LOOPS for y in x.blocks[0].walk())]
    return all(elements(op) <= _SCALAR for body in bodies for op in _trip(body))


def has_own_indices(program: Program, wide: Set[Atom]) -> bool:
    """Whether lanes store in different places."""
    stores = (op for op in program.body.walk() if is_update(op))
    places = (op.inputs[1:2] if kind(op).startswith("scatter") else op.inputs[2:] for op in stores)
    return not all(map(wide.isdisjoint, places))
