"""Guesses at the seconds that ops take on an accelerator and on a CPU.

These are orders of magnitude, not measurements. What they decide changes no result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from jax.extend.core import jaxprs_in_params

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Op
from tostatic.passes import rewriting
from tostatic.passes.rewriting import as_op, is_update, kind, number, size

_FUSED = rewriting.QUICK | rewriting.SLOW | rewriting.MOVES | {"check", "exit", "sound"}
LOOK_UP = ("dynamic_slice", "gather", "get", "slice")


class Device(NamedTuple):
    """The seconds for an op that fuses with others, for one that does not, for an element, for one
    multiplication inside a product, for the test of a branch or of a loop's condition, and for a
    call of Python.
    """

    fused: float
    launch: float
    element: float
    product: float
    test: float
    callback: float

    def seconds(self, ops: Iterable[Op], trips: float = 100) -> float:
        """trips: those of a loop whose count is not known."""
        return sum(self._seconds(op, trips) for op in ops)

    def _seconds(self, op: Op, trips: float) -> float:
        if op.name == "if":
            return self.test + max(self.seconds(arm.ops, trips) for arm in op.blocks)
        if op.name in LOOPS:
            count = number(op.inputs[0]) if op.name == "for" else None
            is_known = rewriting.has_fixed_trips(op)
            each = self.seconds(op.blocks[0].ops) + (self.launch if is_known else self.test)
            return each * (trips if count is None else count)
        if op.name == "host_call":
            return self.callback
        params = op.attrs.get("params", {})
        inner = [as_op(eqn) for jaxpr in jaxprs_in_params(params) for eqn in jaxpr.eqns]
        if inner and not is_update(op):
            times = trips if kind(op) == "lax.while" else params.get("length", 1)
            return self.seconds(inner) * times
        start = self.fused if kind(op) in _FUSED else self.launch
        return start + self.element * elements(op) + self.product * _products(op)


ACCELERATOR = Device(
    fused=1e-7, launch=3e-6, element=1e-11, product=1e-13, test=2e-5, callback=5e-4
)
CPU = Device(fused=2e-9, launch=2e-9, element=1e-9, product=1e-10, test=2e-9, callback=2e-5)


def elements(op: Op) -> float:
    """The size of the largest value that an op without blocks goes through."""
    if op.name == "exit":
        return 0
    touched = op.inputs[1:] if is_update(op) else [*op.inputs, *op.outputs]
    return max(map(size, op.outputs if kind(op) in LOOK_UP else touched), default=0)


def _products(op: Op) -> float:
    if kind(op) == "dot_general":
        (summed, _), _ = op.attrs["params"]["dimension_numbers"]
        return size(op.outputs[0]) * math.prod(op.inputs[0].type.shape[axis] for axis in summed)
    if kind(op) == "conv_general_dilated":
        features = op.inputs[1].type.shape[op.attrs["params"]["dimension_numbers"].rhs_spec[0]]
        return size(op.outputs[0]) * size(op.inputs[1]) / max(features, 1)
    return 0
