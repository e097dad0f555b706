"""A staged program, and what runs it: a kernel where there can be one, and otherwise XLA alone."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
from jax.typing import ArrayLike

from tostatic.api import reports
from tostatic.api.kernel_launch import LedRunner, Preamble, Restage, kernel_for, preamble_for
from tostatic.api.open_runner import OpenRunner, Runs, plan_for_copies
from tostatic.api.transformed import Transformable
from tostatic.api.xla_runner import XlaRunner, is_swollen
from tostatic.backends.kernel import lowering
from tostatic.backends.kernel.code import Unsupported
from tostatic.backends.kernel.lowering import Kernel
from tostatic.base import flax_internals, jax_internals
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal, our_fault
from tostatic.ir.program import Program, Var
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.pipeline import copy_of
from tostatic.passes.rewriting import size
from tostatic.runtime import endings, launching, placement
from tostatic.runtime.kernel_runner import KernelRunner
from tostatic.runtime.runner import Inputs
from tostatic.runtime.steps import Kept, Run
from tostatic.stage.core.lessons import ROOMY, WHOLE_MASKS, Guess
from tostatic.stage.driver import Staged

_LARGE = 2**22


class Swollen(Exception):
    """XLA would run this with far more padding than it needs, because of a guess."""

    def __init__(self, guess: Guess) -> None:
        self.guess = guess


def has_large_arrays(program: Program) -> bool:
    """Whether it computes one that is large, and larger than any input, such as a weight."""

    def largest(atoms: Iterable[Var]) -> float:
        return max((size(x) * x.type.dtype.itemsize for x in atoms), default=0)

    computed = (x for op in program.body.walk() for x in op.outputs)
    return largest(computed) > max(_LARGE, largest(program.inputs))


class Executable:
    """A program that was staged in this process."""

    def __init__(
        self, staged: Staged, device: jax.Device | None, restage: Restage | None, began: float
    ) -> None:
        """began: when staging did."""
        self.staged, self.match, self._device, self._began = staged, staged.match, device, began
        self._transformable: Transformable | None = None
        is_placed = staged.plan.uses_jax and not device and placement.matters()
        with our_fault():
            self._placed = placement.Placement(staged.program) if is_placed else None
            self.program = drop_dead_code(copy_of(staged.program))
        is_launched = not jax_internals.is_tracing()
        self.preamble: Preamble | None = None
        if is_launched:  # Only now is the call at hand to be staged again.
            self.by_kernel = self._kernel(restage)
        if is_launched and isinstance(self.by_kernel, Unsupported):
            if staged.needs_kernel or (staged.open_sizes and staged.expects_kernel):
                raise self.by_kernel
            self.preamble = None if device or is_placed else self._preamble()
            by_xla = self.preamble.rest if self.preamble else self.program
            if staged.is_roomy and has_large_arrays(by_xla):
                raise Swollen(ROOMY)
            if staged.has_whole_masks and is_swollen(by_xla):
                raise Swollen(WHOLE_MASKS)
        # Beneath a transformation there is nothing to launch, but the plan is needed.
        self.plan = (self.runner if is_launched else self.by_xla).plan
        if is_launched and isinstance(self.runner, OpenRunner):
            self.match = self.runner.matcher(staged.match)

    @functools.cached_property
    def by_kernel(self) -> tuple[Kernel, KernelRunner] | Unsupported:
        """Or else why there is none."""
        return self._kernel(None)

    def _kernel(self, restage: Restage | None) -> tuple[Kernel, KernelRunner] | Unsupported:
        if self.staged.plan.uses_jax or self.staged.captured:
            return Unsupported("JAX's arrays")
        if self._device and self._device.platform != "cpu":
            return Unsupported("a device that is no CPU")
        if reason := lowering.obstacle():
            return Unsupported(reason)
        with our_fault(), reports.step(self.program.name, "making a kernel"):
            try:
                return kernel_for(self.staged, restage)
            except Unsupported as obstacle:
                return Unsupported(*obstacle.args)

    def _preamble(self) -> Preamble | None:
        is_fixed = all(size(x) < math.inf for x in self.program.inputs)
        if self.staged.plan.uses_jax and is_fixed and not lowering.obstacle():
            with our_fault(), contextlib.suppress(Unsupported):
                return preamble_for(self.staged)
        return None

    @functools.cached_property
    def by_xla(self) -> XlaRunner:
        with reports.step(self.program.name, "running passes"):
            return XlaRunner(self.program, plan_for_copies(self.staged), self._device, self._placed)

    @functools.cached_property
    def runner(self) -> Runs:
        runner: Runs
        if first := self.preamble:
            plan = plan_for_copies(self.staged)
            runner = LedRunner(first, XlaRunner(first.rest, plan, None, None))
        else:
            runner = self.by_xla if isinstance(self.by_kernel, Unsupported) else self.by_kernel[1]
        if not self.staged.open_sizes:
            return runner
        return OpenRunner(runner, self.staged, not isinstance(runner, KernelRunner), self._began)

    def lower(self, inputs: Inputs) -> jax.stages.Lowered:
        return self.by_xla.lower([*inputs, *self.staged.captured])

    def run_traced(self, inputs: list[ArrayLike], kept: Kept) -> Any:
        """As `run`, beneath the caller's own transformation."""
        plan = self.staged.plan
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
            self._transformable = Transformable(self.program, True, self.plan.polls)
        inputs = [*launching.copied(inputs), *self.staged.captured]
        status, results = self._transformable(inputs, kept)
        endings.stop_by_checks(self._transformable.stops, status)
        run = Run(results, kept)
        is_hidden = any(is_tracer(ending.flag(run)) for ending in plan.endings)
        return (endings.end_by_checks if is_hidden else endings.end)(plan, run)
