"""Checks that an int fits its type, and that matter only if the program goes on to use that int.

Python's ints never overflow, so such a check is ours alone. `passes/dead_code.py` settles them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tostatic.base.checks import Failure
from tostatic.errors import RunError
from tostatic.ir.failures import Located
from tostatic.ir.program import Op
from tostatic.stage.core import locations, trace
from tostatic.stage.core.trace import Traced, recording

V = TypeVar("V")
_NEVER = Failure(RunError, "cannot fail")


def recorded(failure: Failure, compute: Callable[[], V]) -> tuple[V, list[Op]]:
    """`compute()`, and the checks with this failure that it has recorded."""
    ops = recording.builder.region.block.ops
    start, result = len(ops), compute()
    checks = (op for op in ops[start:] if op.name == "check")
    return result, [op for op in checks if op.attrs["failure"].failure == failure]


def defer(checks: list[Op], value: Traced) -> None:
    """Have these stand or fall with `value`."""
    for op in checks:
        op.attrs["failure"] = dataclasses.replace(op.attrs["failure"], only_for=value.ssa)


def need(value: object) -> None:
    """Count a value as used, for a step that may go by its bounds alone."""
    if isinstance(value, Traced) and not recording.builder.patching:
        operands = [np.True_, trace.converted(value, np.int64)]
        recording.builder.emit("check", operands, failure=Located(_NEVER, locations.here(), False))
