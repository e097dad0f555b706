"""The order of XLA's own passes."""

from __future__ import annotations

from tostatic.backends.xla.passes.branches import flatten_branches
from tostatic.backends.xla.passes.checks import gather_checks
from tostatic.backends.xla.passes.prefixes import shorten_sums
from tostatic.backends.xla.passes.stores import delay_stores
from tostatic.backends.xla.passes.unroll import unroll_loops
from tostatic.backends.xla.passes.vectorise import vectorise_by_chunks, vectorise_loops
from tostatic.ir.program import Program
from tostatic.passes.pipeline import TIDY, Pass, is_mode, run_passes
from tostatic.passes.repeats import hoist_invariants
from tostatic.passes.rewriting import mesh_of

# Only for a program that no transformation of JAX's will see: a select would let the NaN of a
# branch that is not taken into a gradient.
FINAL: list[Pass] = [
    flatten_branches, *TIDY, vectorise_loops, *TIDY, vectorise_by_chunks, shorten_sums,
    hoist_invariants, unroll_loops, delay_stores, *TIDY, gather_checks,
]  # fmt: skip


def finalise(program: Program, has_small_calls: bool) -> Program:
    """A faster Program, from one that was optimised for transformations."""
    if is_mode("off") or mesh_of(program) is not None:
        return program
    # Outside a small call, a loop over chunks costs more than the whole sum.
    return run_passes(program, [x for x in FINAL if has_small_calls or x is not shorten_sums])
