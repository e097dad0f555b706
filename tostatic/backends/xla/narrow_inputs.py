"""Has a Program take an input in the narrower dtype in which alone it reads that.

JAX code reads NumPy's float64 as float32. The host can narrow such an array while it copies it, or
once for many calls, and then moves half as much.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from tostatic.ir.program import Atom, Program, Var
from tostatic.passes.pipeline import copy_of
from tostatic.passes.rewriting import kind, rename

_NARROWER = {np.dtype(f"{x}8"): np.dtype(f"{x}4") for x in "fiu"}


def narrow_inputs(program: Program, inputs: Collection[Var]) -> Program:
    """The same with those of `inputs` narrowed that can be. Their conversions then do nothing."""
    read_as: dict[Atom, set[object]] = defaultdict(set)
    for op in program.body.walk() if any(x.type.dtype in _NARROWER for x in inputs) else ():
        is_cast = kind(op) == "convert_element_type"
        for atom in op.inputs:
            read_as[atom].add(op.outputs[0].type.dtype if is_cast else None)
    narrow: dict[Atom, Var] = {
        x: Var(x.type.update(dtype=dtype), x.name, x.home, x.is_on_host)
        for x in inputs
        if (dtype := _NARROWER.get(x.type.dtype)) is not None and read_as[x] == {dtype}
    }
    if not narrow:
        return program
    program = copy_of(program)
    program.inputs = [narrow.get(x, x) for x in program.inputs]
    rename(program.body.ops, narrow)
    return program
