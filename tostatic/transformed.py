"""Runs programs beneath JAX's transformations: the caller's own, or one inside compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic.checks import check_p
from tostatic.errors import Refusal
from tostatic.executable import Executable
from tostatic.interop import flax_nnx
from tostatic.ir.program import Program
from tostatic.lower import emit, nested
from tostatic.passes.pipeline import optimise
from tostatic.stage.recipes import Run
from tostatic.stage.values import is_tracer


class Transformable:
    """A program lowered so that it can be differentiated and batched."""

    def __init__(self, program: Program, is_reused: bool) -> None:
        program = optimise(program, is_final=False)
        self.failures = emit.failures_of(program)
        if any(op.name == "host_call" for op in self.failures):
            raise Refusal(
                "printing, a random draw or a `host_call` beneath one of JAX's transformations",
                "Use `jax.debug.print` and `jax.random`, or move it out of the transformation.",
            )

        def run(*inputs: Any) -> Any:
            return nested.evaluate(program, inputs)

        run.__name__ = program.name
        # With x64 off, `jit` would narrow a 64-bit input.
        is_wide = any(str(var.type.dtype).endswith(("64", "128")) for var in program.inputs)
        self.run = jax.jit(run) if is_reused and (jax.config.jax_enable_x64 or not is_wide) else run

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        status, results = self.run(*inputs)
        nested.raise_by_checks(status, self.failures)
        return results


def run_nested(program: Program, inputs: Sequence[Any]) -> list[Any]:
    return Transformable(program, is_reused=False)(inputs)


def run_traced(executable: Executable, inputs: list[Any], kept: list[Any]) -> Any:
    staged = executable.staged
    for write in staged.writes:
        if not flax_nnx.is_carried(kept[write.owner]):
            raise Refusal(
                f"a write to `{write.path}` beneath your own `jit`, `grad` or `vmap`, which would "
                "lose it",
                "Return the new value, or apply the transformation inside the compiled function.",
            )
    executable.transformable = executable.transformable or Transformable(executable.program, True)
    run = Run(executable.transformable([*inputs, *staged.captured]), kept)
    if not any(is_tracer(ending.flag(run)) for ending in staged.endings):
        return executable.end(run)
    returning = [ending for ending in staged.endings if not ending.failure]
    if len(returning) != 1:
        raise Refusal(
            "a result whose kind or shape depends on values, beneath a JAX transformation",
            "Return arrays of one shape on every path.",
        )
    for ending in staged.endings:
        if ending.failure:
            check_p.bind(~ending.flag(run), np.int32(0), failure=ending.failure)
    executable.write(run, executable.values(run, True))
    return returning[0].build(run)
