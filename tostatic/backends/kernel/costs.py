"""The cost model: what a kernel computes itself, and what it leaves to NumPy's routines or XLA."""

from __future__ import annotations

import numpy as np
from jax.extend.core import jaxprs_in_params

from tostatic.backends.kernel import elementwise, moves, scalars, tables
from tostatic.backends.kernel.facts import Facts
from tostatic.ir.meanings import Cut, leaves
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Op, Program, Var
from tostatic.passes.rewriting import as_op, size

_CALL = 8000  # Elements that a kernel computes in the time that a call of a routine takes.
_PASSES = 8  # With more arrays than this on its way, a formula is no match for a routine.
# A kernel goes through memory once for these, or calls the loop that NumPy would.
_STREAMING = frozenset(
    [*elementwise.RULES, *moves.RULES, "cumprod", "cumsum", "dot_general", "first_outside"]
    + ["reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum"]
    + ["argmax", "argmin", "gather", "put", "take", "true_positions", "view", "sort"]
)
# These read only parts of their inputs. What a loop reads is counted by the ops inside it.
_LOOK_UP = frozenset(["dynamic_slice", "gather", "get", "lax.while", "scan", "slice", "take"])
# Only NumPy knows how its own sorts leave ties.
_UNSTABLE = frozenset(
    getattr(owner, name) for owner in (np, np.ndarray) for name in ("argpartition", "argsort")
) | {np.partition}


def prefers_routine(routine: Op, steps: list[Op]) -> bool:
    """steps: the ops that a kernel would need in its place."""
    if routine.attrs["function"].function in _UNSTABLE or any(map(tables.obstacle, steps)):
        return True
    steps = [step for op in steps for step in _inside(op)]
    large = [(tables.name_of(op), op) for op in steps if _elements(op) > _CALL // 8]
    if sum(map(_work, steps)) <= _CALL or not large:
        return False
    cuts = [x for x in leaves(routine.attrs["arguments"]) if isinstance(x, Cut)]
    is_padded = not all(isinstance(size, int) for cut in cuts for size in cut.sizes)
    names = [name for name, _ in large if name not in moves.RULES]
    return (
        not _STREAMING.issuperset(names)
        or len(names) > _PASSES
        or sum(name in scalars.COSTLY or name == "sort" for name in names) > 1
        or any(_is_beaten(name, op, is_padded) for name, op in large)
    )


def _is_beaten(name: str, op: Op, is_padded: bool) -> bool:
    """Whether NumPy does less work for a function that has this op on large arrays."""
    if name == "gather":  # It copies whole runs, and needs no index for each element.
        return size(op.outputs[0]) > _CALL
    if name == "div" and op.outputs[0].type.dtype.kind in "iu":  # It multiplies instead, if it can.
        return isinstance(op.inputs[1], Var)
    if not is_padded:
        return name == "sort"  # It need not sort all for a median.
    return op.name != "sized" and name not in tables.KEEP_ZEROS  # That costs the whole capacity.


def _inside(op: Op) -> list[Op]:
    eqns = (eqn for jaxpr in jaxprs_in_params(op.attrs.get("params", {})) for eqn in jaxpr.eqns)
    steps = [step for eqn in eqns for step in _inside(as_op(eqn))]
    return steps if tables.name_of(op) == "jit" else [*steps, op]


def _elements(op: Op) -> float:
    touched = op.outputs if tables.name_of(op) in _LOOK_UP else [*op.inputs, *op.outputs]
    return max(map(size, touched), default=0)


def _work(op: Op) -> float:
    weight = 1 if tables.name_of(op) in _STREAMING else 8
    return _elements(op) * weight


def beats_xla(program: Program) -> bool:
    """Whether a preamble is worth a launch of its own. XLA fuses plain arithmetic with its user."""

    def is_padded(op: Op) -> bool:
        return op.name == "sized" and tables.name_of(op) not in (
            "at_least",
            "resize",
            "spread",
            "view",
        )

    ops = list(program.body.walk())
    is_long = (
        any(op.name in LOOPS or is_padded(op) for op in ops)
        and Facts(program).work(program.body) > 4 * _CALL
    )
    return is_long or any(op.name == "routine" for op in ops)
