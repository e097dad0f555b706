"""Finds the objects on the host that are of no more use once their call is made again.

A result that only other host calls take never passes through an exit or a store. So each use has
that of the latest call, and the host may drop the one before: a file for each step, say.
"""

from __future__ import annotations

from tostatic.ir.program import Program


def mark_transient(program: Program) -> Program:
    ops = list(program.body.walk())
    computed_with = {id(x) for op in ops if op.name != "host_call" for x in op.inputs}
    for op in ops:
        if op.name == "host_call":
            positions = (at for at, x in enumerate(op.outputs) if id(x) not in computed_with)
            if transient := tuple(positions):
                op.attrs["transient"] = transient
    return program
