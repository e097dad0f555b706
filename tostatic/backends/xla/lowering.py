"""The way into XLA's back end."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jax import Array
from jax.typing import ArrayLike

from tostatic.backends.interface import Host, Lowered, Target
from tostatic.backends.xla import emit
from tostatic.backends.xla.passes.pipeline import finalise, for_transformations
from tostatic.ir.program import Program
from tostatic.passes.pipeline import optimise
from tostatic.passes.rewriting import size


def lower(program: Program, target: Target) -> XlaProgram:
    """Run the passes on a copy of a staged Program."""
    program = general = optimise(program, target.polls)
    if target.is_final:
        program = finalise(program, target, has_small_calls=target.platform in ("cpu", None))
    else:
        program = for_transformations(program)
    is_fixed = all(size(x) < math.inf for x in program.inputs)
    return XlaProgram(program, target, target.platform == "cpu" and is_fixed, general)


class XlaProgram(Lowered):
    """A Program that runs as JAX's primitives.

    has_small_calls: see `small_calls.py`. general: as it was before XLA's own passes.
    """

    def __init__(
        self,
        program: Program,
        target: Target,
        has_small_calls: bool = False,
        general: Program | None = None,
    ) -> None:
        super().__init__(program, target)
        self.has_small_calls, self.general = has_small_calls, general or program

    def __call__(
        self, inputs: Sequence[ArrayLike], host: Host | None = None, flag: Array | None = None
    ) -> tuple[Array | None, list[Array]]:
        return emit.evaluate(self, self.target, inputs, self.has_small_calls, host, flag)

    def fallback(self) -> XlaProgram | None:
        return XlaProgram(self.program, self.target) if self.has_small_calls else None
