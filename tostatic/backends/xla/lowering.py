"""The way into XLA's back end."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jax import Array
from jax.typing import ArrayLike

from tostatic.backends.interface import Host, Lowered, Target
from tostatic.backends.xla import emit
from tostatic.backends.xla.passes.pipeline import finalise
from tostatic.ir.program import Program
from tostatic.passes.pipeline import optimise
from tostatic.passes.rewriting import size


def lower(program: Program, target: Target) -> Lowered:
    """Run the passes on a copy of a staged Program."""
    program = optimise(program, target.polls)
    if target.is_final:
        program = finalise(program, has_kernels=target.platform in ("cpu", None))
    is_fixed = all(size(x) < math.inf for x in program.inputs)
    return XlaProgram(program, target, has_kernels=target.platform == "cpu" and is_fixed)


class XlaProgram(Lowered):
    """A Program that runs as JAX's primitives. has_kernels: a loop nest may be one CPU kernel."""

    def __init__(self, program: Program, target: Target, has_kernels: bool = False) -> None:
        super().__init__(program, target)
        self.has_kernels = has_kernels

    def __call__(
        self, inputs: Sequence[ArrayLike], host: Host | None = None, flag: Array | None = None
    ) -> tuple[Array | None, list[Array]]:
        return emit.evaluate(self, inputs, host, flag, self.has_kernels)

    def fallback(self) -> Lowered | None:
        return XlaProgram(self.program, self.target) if self.has_kernels else None
