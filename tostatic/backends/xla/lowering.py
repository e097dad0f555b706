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
        program = finalise(program, has_small_calls=target.platform in ("cpu", None))
    is_fixed = all(size(x) < math.inf for x in program.inputs)
    return XlaProgram(program, target, has_small_calls=target.platform == "cpu" and is_fixed)


class XlaProgram(Lowered):
    """A Program that runs as JAX's primitives. has_small_calls: see `small_calls.py`."""

    def __init__(self, program: Program, target: Target, has_small_calls: bool = False) -> None:
        super().__init__(program, target)
        self.has_small_calls = has_small_calls

    def __call__(
        self, inputs: Sequence[ArrayLike], host: Host | None = None, flag: Array | None = None
    ) -> tuple[Array | None, list[Array]]:
        return emit.evaluate(self, inputs, host, flag, self.has_small_calls)

    def fallback(self) -> Lowered | None:
        return XlaProgram(self.program, self.target) if self.has_small_calls else None
