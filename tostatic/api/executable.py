"""A staged program, compiled for one device."""

from __future__ import annotations

import logging
import math
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from tostatic.api.transformed import Transformable
from tostatic.backends.interface import Target
from tostatic.backends.xla.lowering import lower
from tostatic.base import flax_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Fault, Refusal, our_fault
from tostatic.ir import sharding
from tostatic.ir.program import Op
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.rewriting import size
from tostatic.runtime import endings, launching, placement
from tostatic.runtime.interrupts import NEVER
from tostatic.runtime.runner import Inputs, Outcome, Runner
from tostatic.runtime.steps import Kept, Run
from tostatic.stage.driver import Staged

log = logging.getLogger("tostatic")
_MAY_EXHAUST = 2**28  # With an array of this many bytes, the call waits to see if memory runs out.


class Executable(Runner):
    """The runner of a program that was staged in this process, and so can be compiled again."""

    jitted: jax.stages.Wrapped
    filler = (np.int32(0),)  # A kernel needs an input to hold on to.

    def __init__(self, staged: Staged, device: jax.Device | None) -> None:
        self.staged, self.match = staged, staged.match
        platform = device.platform if device else jax.default_backend()
        is_placed = staged.plan.uses_jax and not device and placement.matters()
        with our_fault():
            placed = placement.Placement(staged.program) if is_placed else None
            self.program = drop_dead_code(staged.program)
            self.lowered = lowered = lower(self.program, Target(True, platform == "cpu", platform))
        plan = staged.plan.with_failures(lowered.failures, lowered.polls, lowered.has_handlers)
        super().__init__(plan, self._jit(is_placed), device, lowered.is_wide)
        largest = max(self.program.body.walk(), key=_bytes)
        self.placement, self.largest_at = placed, largest.location
        self._most_bytes = _bytes(largest)
        if self._most_bytes > launching.most_bytes(platform):
            error = MemoryError(f"allocating {self._most_bytes} bytes")
            raise endings.located(launching.out_of_memory(error), self.largest_at)
        self._is_prepared = bool(self.placement or device)  # Only a launch tells where it runs.
        self._transformable: Transformable | None = None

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
            return self.jitted.lower(*inputs, *self.staged.captured, *self.extra_inputs)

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
        log.info("%s: XLA could not make single kernels of its loops", self.program.name)
        self.lowered, self.jitted = plainer, self._jit(bool(self.placement))
        return True

    def run_traced(self, inputs: list[ArrayLike], kept: Kept) -> Any:
        """As `run`, beneath the caller's own transformation."""
        plan = self.plan
        for write in plan.writes:
            if not flax_internals.is_carried(kept[write.owner]):
                raise Refusal(
                    f"a write to `{write.path}` beneath your own `jit`, `grad` or `vmap`, which "
                    "would lose it",
                    "Return the new value, or apply the transformation inside the compiled "
                    "function.",
                    location=write.location,
                )
        if not self._transformable:
            self._transformable = Transformable(self.program, True, plan.polls)
        inputs = [*launching.copied(inputs), *self.staged.captured]
        status, results = self._transformable(inputs, kept)
        endings.stop_by_checks(self._transformable.stops, status)
        run = Run(results, kept)
        is_hidden = any(is_tracer(ending.flag(run)) for ending in plan.endings)
        return (endings.end_by_checks if is_hidden else endings.end)(plan, run)

    def _error_in_compiling(self, inputs: Inputs) -> Exception | None:
        try:
            with self.settings():
                self.jitted.lower(*inputs).compile()
        except jax.errors.JaxRuntimeError as error:
            return error
        return None


def _bytes(op: Op) -> float:
    sizes = [size(x) * x.type.dtype.itemsize for x in op.outputs if not op.blocks]
    return sum(x for x in sizes if x < math.inf)
