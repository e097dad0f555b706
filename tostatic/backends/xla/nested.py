"""Runs a Program beneath one of JAX's transformations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.backends.interface import Host, Target
from tostatic.backends.xla import wide
from tostatic.backends.xla.lowering import XlaProgram
from tostatic.backends.xla.passes.pipeline import finalise
from tostatic.ir.failures import split_status


def evaluate(
    lowered: XlaProgram, inputs: Sequence[Any], call: Host | None = None, is_long: bool = False
) -> tuple[Any, list[Any]]:
    """The number and the detail of the failure, as 32-bit values, and the results.

    is_long: whether to make it one primitive in any case, so that Ctrl-C can stop it.
    """

    def run(*inputs: Any) -> Any:
        return _narrowed(*lowered(inputs, call))

    def run_final(target: Target, *inputs: Any) -> Any:
        final = XlaProgram(finalise(lowered.general, target), target)
        status, results = _narrowed(*final(inputs))
        if not (failures := [id(op.attrs["failure"]) for op in lowered.failures]):
            return None, results
        # The passes drop, copy and move checks, which changes their numbers.
        codes = [failures.index(id(op.attrs["failure"])) + 1 for op in final.failures]
        code, detail = status or [np.int32(0)] * 2
        return [jnp.array([0, *codes], np.int32)[code], detail], results

    if not is_long and (jax.enable_x64.value or not lowered.is_wide):
        return run(*inputs)
    return wide.call_with_x64(run, *inputs, direct=None if call else run_final)


def _narrowed(status: Any, results: list[Any]) -> tuple[Any, list[Any]]:
    if status is None:
        return None, results
    return [jnp.asarray(part).astype(np.int32) for part in split_status(status)], results
