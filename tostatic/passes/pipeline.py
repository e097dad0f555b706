"""The order of the passes that every back end needs. `TOSTATIC_PASSES` may be "off" or "verify"."""

from __future__ import annotations

import dataclasses
import logging
import os
import time
from collections.abc import Callable

from tostatic.ir.program import Block, Op, Program
from tostatic.ir.verify import Checked, verify
from tostatic.passes.checks import drop_interrupts, settle_soundness
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.exits import remove_exits
from tostatic.passes.host_results import mark_transient
from tostatic.passes.last_trips import sink_last_trips
from tostatic.passes.ranges import use_ranges
from tostatic.passes.repeats import drop_repeats
from tostatic.passes.simplify import simplify

Pass = Callable[[Program], Program]
log = logging.getLogger("tostatic")

# What lowering cannot do without.
REQUIRED: list[Pass] = [drop_dead_code, remove_exits, simplify, drop_dead_code]
TIDY: list[Pass] = [drop_repeats, simplify, drop_dead_code]
# For any program.
GENERAL: list[Pass] = [sink_last_trips, *REQUIRED, use_ranges, settle_soundness, *TIDY]
GENERAL.append(mark_transient)


def optimise(program: Program, keeps_interrupts: bool = False) -> Program:
    """A new Program with no jumps, which can still be differentiated and batched."""
    steps = REQUIRED if is_mode("off") else GENERAL
    return run_passes(program, steps if keeps_interrupts else [drop_interrupts, *steps])


def is_mode(mode: str) -> bool:
    return mode in os.environ.get("TOSTATIC_PASSES", "").split(",")


def run_passes(program: Program, steps: list[Pass]) -> Program:
    """A new Program: the argument is left as it is."""
    program, checked = copy_of(program), Checked()
    for step in steps:
        start = time.perf_counter()
        program = step(program)
        log.debug("%s: %s took %.3f s", program.name, step.__name__, time.perf_counter() - start)
        if is_mode("verify"):
            verify(program, checked)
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
