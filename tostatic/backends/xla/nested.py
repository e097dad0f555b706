"""Runs a Program beneath one of JAX's transformations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.backends.xla import emit, wide
from tostatic.base.checks import check_p
from tostatic.ir.program import Op, Program
from tostatic.passes.pipeline import finalise


def raise_by_checks(status: Any, failures: Sequence[Op]) -> None:
    """Hand the first failure on to whoever is tracing."""
    for code, op in enumerate(failures, 1):
        if op.name == "check":
            check_p.bind(status[0] != code, status[1], failure=op.attrs["failure"].failure)


def evaluate(
    program: Program, inputs: Sequence[Any], call: Any = None, is_long: bool = False
) -> tuple[Any, list[Any]]:
    """The number and the detail of the failure, as 32-bit values, and the results.

    is_long: whether to make it one primitive in any case, so that Ctrl-C can stop it.
    """

    def run(*inputs: Any) -> Any:
        return _narrowed(*emit.evaluate(program, inputs, False, call))

    def run_final(*inputs: Any) -> Any:
        final = finalise(program, has_kernels=False)
        status, results = _narrowed(*emit.evaluate(final, inputs, True))
        if not (failures := [id(op.attrs["failure"]) for op in emit.failures_of(program)]):
            return None, results
        # The passes drop, copy and move checks, which changes their numbers.
        codes = [failures.index(id(op.attrs["failure"])) + 1 for op in emit.failures_of(final)]
        code, detail = status or [np.int32(0)] * 2
        return [jnp.array([0, *codes], np.int32)[code], detail], results

    if not is_long and (jax.enable_x64.value or not emit.has_64_bits(program)):
        return run(*inputs)
    return wide.call_with_x64(run, *inputs, direct=None if call else run_final)


def _narrowed(status: Any, results: list[Any]) -> tuple[Any, list[Any]]:
    if status is None:
        return None, results
    parts = status & (2**emit.CODE_BITS - 1), status >> emit.CODE_BITS
    return [jnp.asarray(part).astype(np.int32) for part in parts], results
