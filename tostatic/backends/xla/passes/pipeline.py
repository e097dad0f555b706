"""The order of XLA's own passes."""

from __future__ import annotations

from tostatic.backends.interface import Target
from tostatic.backends.xla.passes.branches import flatten_branches, flatten_for_gradients
from tostatic.backends.xla.passes.checks import gather_checks
from tostatic.backends.xla.passes.guards import drop_guards
from tostatic.backends.xla.passes.host_loops import keep_on_host
from tostatic.backends.xla.passes.masks import mask_stores
from tostatic.backends.xla.passes.narrowing import narrow_floats
from tostatic.backends.xla.passes.prefixes import shorten_sums
from tostatic.backends.xla.passes.stores import delay_stores
from tostatic.backends.xla.passes.unroll import unroll_loops
from tostatic.backends.xla.passes.vectorise import (
    vectorise_by_chunks,
    vectorise_for_gradients,
    vectorise_loops,
)
from tostatic.backends.xla.passes.waits import flatten_quick_branches, rotate_breaks, run_to_the_end
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Program
from tostatic.passes.pipeline import TIDY, Pass, is_mode, run_passes
from tostatic.passes.repeats import hoist_invariants
from tostatic.passes.rewriting import mesh_of

# Only for a program that no transformation of JAX's will see: a select would let the NaN of a
# branch that is not taken into a gradient.
FINAL: list[Pass] = [
    drop_guards, mask_stores, flatten_branches, *TIDY, vectorise_loops, *TIDY,
    vectorise_by_chunks, shorten_sums, hoist_invariants, unroll_loops, delay_stores, *TIDY,
    gather_checks,
]  # fmt: skip
# What is safe beneath `grad` and `vmap`. A nest gets the others once it has been transformed.
TRANSFORMABLE: list[Pass] = [flatten_for_gradients, *TIDY, vectorise_for_gradients, *TIDY]
# Before `FINAL`, for an accelerator.
ACCELERATED: list[Pass] = [
    narrow_floats, flatten_quick_branches, *TIDY, run_to_the_end, rotate_breaks, *TIDY,
]  # fmt: skip


def for_transformations(program: Program) -> Program:
    has_loops = any(op.name in LOOPS for op in program.body.walk())
    if not has_loops or is_mode("off") or mesh_of(program) is not None:
        return program
    return run_passes(program, TRANSFORMABLE)


def finalise(program: Program, target: Target, has_small_calls: bool = False) -> Program:
    """A faster Program, from one that was optimised for transformations."""
    if is_mode("off") or mesh_of(program) is not None:
        return program
    # Outside a small call, a loop over chunks costs more than the whole sum.
    steps = [x for x in FINAL if has_small_calls or x is not shorten_sums]
    if target.is_accelerator:
        steps = [*[keep_on_host] * (not target.is_chosen), *ACCELERATED, *steps]
    return run_passes(program, steps)
