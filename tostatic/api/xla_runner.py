"""A staged program, compiled by XLA alone for one device."""

from __future__ import annotations

import logging
import math

import jax
import numpy as np
from jax.typing import ArrayLike

from tostatic.backends.interface import Target
from tostatic.backends.xla.lowering import lower
from tostatic.errors import Fault, our_fault
from tostatic.ir import sharding
from tostatic.ir.program import Op, Program
from tostatic.passes.rewriting import size
from tostatic.runtime import endings, launching
from tostatic.runtime.interrupts import NEVER
from tostatic.runtime.placement import Placement
from tostatic.runtime.plan import Plan
from tostatic.runtime.runner import Inputs, Outcome, Runner

log = logging.getLogger("tostatic")
_SWOLLEN = 2**26
_MAY_EXHAUST = 2**28  # With an array of this many bytes, the call waits to see if memory runs out.


class XlaRunner(Runner):
    """The runner of a program that was staged in this process, and so can be compiled again."""

    jitted: jax.stages.Wrapped
    filler = (np.int32(0),)  # A small call needs an input to hold on to.

    def __init__(
        self, program: Program, plan: Plan, device: jax.Device | None, placed: Placement | None
    ) -> None:
        platform = device.platform if device else jax.default_backend()
        with our_fault():
            self.program = program
            self.lowered = lowered = lower(program, Target(True, platform == "cpu", platform))
        plan = plan.with_failures(lowered.failures, lowered.polls, lowered.has_handlers)
        super().__init__(plan, self._jit(bool(placed)), device, lowered.is_wide)
        largest = max(self.program.body.walk(), key=_bytes)
        self.placement, self.largest_at = placed, largest.location
        self._most_bytes = _bytes(largest)
        if self._most_bytes > launching.most_bytes(platform):
            error = MemoryError(f"allocating {self._most_bytes} bytes")
            raise endings.located(launching.out_of_memory(error), self.largest_at)
        self._is_prepared = bool(self.placement or device)  # Only a launch tells where it runs.

    def _jit(self, is_placed: bool) -> jax.stages.Wrapped:
        def run(*inputs: jax.Array) -> Outcome:
            flag = inputs[-1] if self.plan.polls else None
            number = inputs[-1 - self.plan.polls] if self.plan.host_functions else None
            with our_fault(), sharding.mesh_of(inputs):
                return self.lowered(inputs, number, flag)

        run.__name__ = self.program.name
        # An input that is only the model of a `zeros_like` still says where to run.
        return jax.jit(run, keep_unused=is_placed)

    @property
    def extra_inputs(self) -> list[ArrayLike]:
        """Examples of what a run passes after the Program's own inputs."""
        return [*[np.int32(0)] * bool(self.plan.host_functions), *[NEVER] * self.plan.polls]

    def lower(self, inputs: Inputs) -> jax.stages.Lowered:
        with self.settings():
            return self.jitted.lower(*inputs, *self.extra_inputs)

    def prepare(self, inputs: Inputs) -> None:
        """Ctrl-C is to stop a long compilation too."""
        if not self._is_prepared:
            self._error_in_compiling([*inputs, *self.extra_inputs])
            self._is_prepared = True

    def must_wait(self, inputs: Inputs) -> bool:
        """The guards make every call's answer that of the first."""
        is_large = self._most_bytes > _MAY_EXHAUST
        self.waits = is_large or (self.plan.uses_jax and super().must_wait(inputs))
        return self.waits

    def recover(self, error: Exception, inputs: Inputs) -> bool:
        fault = isinstance(error, jax.errors.JaxRuntimeError) and self._error_in_compiling(inputs)
        if not fault:
            return False
        if not (plainer := self.lowered.fallback()):
            raise Fault(fault, "this function") from None
        log.info("%s: XLA could not make small calls of its loops", self.program.name)
        self.lowered, self.jitted = plainer, self._jit(bool(self.placement))
        return True

    def _error_in_compiling(self, inputs: Inputs) -> Exception | None:
        try:
            with self.settings():
                self.jitted.lower(*inputs).compile()
        except jax.errors.JaxRuntimeError as error:
            return error
        return None


def is_swollen(program: Program) -> bool:
    """Whether some array is large, and far larger than the inputs, as padding makes a product."""
    given = sum(size(x) * x.type.dtype.itemsize for x in program.inputs)
    return max(map(_bytes, program.body.walk())) > max(_SWOLLEN, 64 * given)


def _bytes(op: Op) -> float:
    sizes = [size(x) * x.type.dtype.itemsize for x in op.outputs if not op.blocks]
    return sum(x for x in sizes if x < math.inf)
