"""Makes checks cheaper."""

from __future__ import annotations

import math

from tostatic.ir.ops import has_effect
from tostatic.ir.program import Atom, Block, Op, Program
from tostatic.passes.rewriting import PLAIN, TRUE, Renaming, Writer, each_block, integer, kind, number, rename, size
from tostatic.stage.growth import Overflow

# The failure of a check that stands for several. Only an exact run can tell which one it was.
SOMETHING = "something has failed"


def is_overflow(op: Op) -> bool:
    return isinstance(getattr(op.attrs.get("failure"), "failure", None), Overflow)


def settle_soundness(program: Program) -> Program:
    """`sound` is true wherever no check can have run yet."""
    renamed: Renaming = {}
    for op in program.body.ops:
        inner = list(Block(ops=[op]).walk())
        if any(x.name in ("check", "host_call") for x in inner):
            break
        renamed |= {x.outputs[0]: TRUE for x in inner if x.name == "sound"}
    rename(program.body.ops, renamed)
    return program


def blur_checks(program: Program) -> Program:
    """Tell only whether the run fails: not how, nor with which stores made by then.

    That is enough for a program that does nothing but compute, since it can be run again.
    """
    ops = list(program.body.walk())
    in_loops = (op for block, depth in each_block(program.body) if depth for op in block.ops)
    if any(has_effect(op) and op.name != "check" for op in ops):
        return program
    if any(size(var) == math.inf for var in program.inputs):  # Its sizes must be given first.
        return program
    if not any(op.name == "check" and not is_overflow(op) for op in in_loops):
        return program
    for op in ops:
        if op.name == "check" and not is_overflow(op):
            op.inputs[1], op.attrs["failure"] = integer(0), SOMETHING
    rename(program.body.ops, {op.outputs[0]: TRUE for op in ops if op.name == "sound"})
    return program


def merge_checks(program: Program) -> Program:
    """Make one of the blurred checks in a row, before anything that a failure must stop."""
    for block, _ in each_block(program.body):
        out = Writer()
        ok: Atom = TRUE
        for op in block.ops:
            if op.attrs.get("failure") is SOMETHING:
                ok = out.both(ok, op.inputs[0])
                continue
            if not number(ok) and op.name != "set" and kind(op) not in PLAIN:
                out.ops.append(Op("check", [ok, integer(0)], attrs={"failure": SOMETHING}))
                ok = TRUE
            out.ops.append(op)
        block.ops = out.ops
    return program
