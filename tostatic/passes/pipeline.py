"""The order of the passes."""

from __future__ import annotations

import dataclasses
import logging
import os
import time
from collections.abc import Callable

from tostatic.ir.program import Block, Op, Program
from tostatic.ir.verify import verify
from tostatic.passes.branches import flatten_branches
from tostatic.passes.checks import drop_interrupts, gather_checks, settle_soundness
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.exits import remove_exits
from tostatic.passes.last_trips import sink_last_trips
from tostatic.passes.prefixes import shorten_sums
from tostatic.passes.ranges import use_ranges
from tostatic.passes.repeats import drop_repeats, hoist_invariants
from tostatic.passes.rewriting import is_sharded
from tostatic.passes.simplify import simplify
from tostatic.passes.stores import delay_stores
from tostatic.passes.unroll import unroll_loops
from tostatic.passes.vectorise import vectorise_by_chunks, vectorise_loops

Pass = Callable[[Program], Program]
log = logging.getLogger("tostatic")

# What lowering cannot do without.
REQUIRED: list[Pass] = [drop_dead_code, remove_exits, simplify, drop_dead_code]
TIDY: list[Pass] = [drop_repeats, simplify, drop_dead_code]
# For any program.
GENERAL: list[Pass] = [sink_last_trips, *REQUIRED, use_ranges, settle_soundness, *TIDY]
# Only for a program that no transformation of JAX's will see: a select would let the NaN of a
# branch that is not taken into a gradient.
FINAL: list[Pass] = [
    flatten_branches, *TIDY, vectorise_loops, *TIDY, vectorise_by_chunks, shorten_sums,
    hoist_invariants, unroll_loops, delay_stores, *TIDY, gather_checks,
]  # fmt: skip


def optimise(program: Program, is_final: bool, keeps_interrupts: bool = False) -> Program:
    """A new Program, ready for lowering. `TOSTATIC_PASSES` may be "off" or "verify"."""
    steps = REQUIRED if "off" in _mode() else GENERAL
    program = _run(copy_of(program), steps if keeps_interrupts else [drop_interrupts, *steps])
    return finalise(program) if is_final else program


def finalise(program: Program, has_kernels: bool = True) -> Program:
    """A faster Program, from one that was optimised for transformations."""
    if "off" in _mode() or is_sharded(program):
        return program
    # Outside a kernel, a loop over chunks costs more than the whole sum.
    return _run(copy_of(program), [x for x in FINAL if has_kernels or x is not shorten_sums])


def _mode() -> list[str]:
    return os.environ.get("TOSTATIC_PASSES", "").split(",")


def _run(program: Program, steps: list[Pass]) -> Program:
    for step in steps:
        start = time.perf_counter()
        program = step(program)
        log.debug("%s: %s took %.3f s", program.name, step.__name__, time.perf_counter() - start)
        if "verify" in _mode():
            verify(program)
    return program


def copy_of(program: Program) -> Program:
    """Passes change ops and blocks in place. Variables are shared."""
    copies: dict[Op, Op] = {}

    def copy(op: Op) -> Op:
        new = copies[op] = dataclasses.replace(
            op, inputs=[*op.inputs], outputs=[*op.outputs], attrs={**op.attrs}
        )
        new.blocks = [Block([*block.params], list(map(copy, block.ops))) for block in op.blocks]
        if op.name == "exit":
            new.attrs["target"] = copies[op.attrs["target"]]
        return new

    return Program(program.name, [*program.inputs], copy(program.root))
