"""Runs a Program beneath one of JAX's transformations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic.checks import check_p
from tostatic.ir.program import Op, Program
from tostatic.lower import emit, wide


def raise_by_checks(status: Any, failures: Sequence[Op]) -> None:
    """Hand the first failure on to whoever is tracing."""
    for code, op in enumerate(failures, 1):
        if op.name == "check":
            check_p.bind(status[0] != code, status[1], failure=op.attrs["failure"].failure)


def evaluate(program: Program, inputs: Sequence[Any], call: Any = None) -> tuple[Any, list[Any]]:
    """The number and the detail of the failure, as 32-bit values, and the results."""

    def run(*inputs: Any) -> Any:
        status, results = emit.evaluate(program, inputs, False, call)
        if status is None:
            return None, results
        parts = status & (2**emit.CODE_BITS - 1), status >> emit.CODE_BITS
        return [jax.numpy.asarray(part).astype(np.int32) for part in parts], results

    if jax.enable_x64.value or not emit.has_64_bits(program):
        return run(*inputs)
    return wide.call_with_x64(run, *inputs)
