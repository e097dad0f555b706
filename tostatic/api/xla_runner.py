"""A staged program, compiled by XLA alone for one device."""

from __future__ import annotations

import gc
import logging
import math

import jax
import numpy as np
from jax.typing import ArrayLike

from tostatic.backends import subnormals
from tostatic.backends.interface import Target
from tostatic.backends.xla import reuse
from tostatic.backends.xla.lowering import lower
from tostatic.backends.xla.narrow_inputs import narrow_inputs
from tostatic.base.collector import release_free_memory
from tostatic.errors import Fault, our_fault
from tostatic.ir import sharding
from tostatic.ir.program import Op, Program
from tostatic.passes.rewriting import size
from tostatic.runtime import donation, endings, launching, uploads
from tostatic.runtime.interrupts import NEVER
from tostatic.runtime.placement import Placement
from tostatic.runtime.plan import Plan
from tostatic.runtime.runner import Inputs, Outcome, Runner

log = logging.getLogger("tostatic")
_SWOLLEN, _WORTH_COLLECTING = 2**26, 2**25  # In bytes.
_MAY_EXHAUST = 2**28  # With an array of this many bytes, the call waits to see if memory runs out.


class XlaRunner(Runner):
    """The runner of a program that was staged in this process, and so can be compiled again."""

    jitted: jax.stages.Wrapped
    filler = (np.int32(0),)  # A small call needs an input to hold on to.

    def __init__(
        self, program: Program, plan: Plan, device: jax.Device | None, placed: Placement | None
    ) -> None:
        platform = device.platform if device else jax.default_backend()
        self.is_apart = platform == "cpu" and subnormals.matter(program, plan)
        self.is_apart &= subnormals.can_be_kept()
        with our_fault():
            self.uploads, program = _uploads(program, plan, device, platform)
            self.program = program
            target = Target(True, platform == "cpu", platform, False, bool(device), self.is_apart)
            self.lowered = lowered = lower(program, target)
        plan = plan.with_failures(lowered.failures, lowered.polls, lowered.has_handlers)
        self.donation = _donation(lowered.program, program, plan)
        jitted = self._jit(bool(placed), self.is_apart)
        super().__init__(plan, jitted, None if self.is_apart else device, lowered.is_wide)
        largest = max(self.program.body.walk(), key=_bytes)
        self.placement, self.largest_at = placed, largest.location
        self._most_bytes = _bytes(largest)
        if self._most_bytes > launching.most_bytes(platform):
            error = MemoryError(f"allocating {self._most_bytes} bytes")
            raise endings.located(launching.out_of_memory(error), self.largest_at)
        # Only a launch tells where it runs.
        self._is_prepared = bool(self.placement or self.device) and not self.donation

    def _jit(self, is_placed: bool, is_apart: bool) -> jax.stages.Wrapped:
        given = self.donation

        def run(*inputs: jax.Array) -> Outcome:
            flag = inputs[-1] if self.plan.polls else None
            number = inputs[-1 - self.plan.polls] if self.plan.host_functions else None
            with our_fault(), sharding.mesh_of(inputs):
                status, values = self.lowered(inputs, number, flag)
            return status, given.in_jaxs_order(values) if given else values

        run.__name__ = self.program.name
        if is_apart:
            return subnormals.jit(run)
        # An input that is only the model of a `zeros_like` still says where to run.
        return jax.jit(run, keep_unused=is_placed, donate_argnums=given.inputs if given else ())

    @property
    def extra_inputs(self) -> list[ArrayLike]:
        """Examples of what a run passes after the Program's own inputs."""
        return [*[np.int32(0)] * bool(self.plan.host_functions), *[NEVER] * self.plan.polls]

    def lower(self, inputs: Inputs) -> jax.stages.Lowered:
        if self.uploads:
            self.uploads.narrow(inputs := [*inputs])
        jitted = self._jit(False, False) if self.is_apart else self.jitted
        with self.settings():
            return jitted.lower(*inputs, *self.extra_inputs)

    def prepare(self, inputs: Inputs) -> None:
        """Ctrl-C is to stop a long compilation too."""
        if not self._is_prepared:
            self._error_in_compiling([*inputs, *self.extra_inputs])
            self._is_prepared = True

    def must_wait(self, inputs: Inputs) -> bool:
        """The guards make every call's answer that of the first, unless copies may stand in."""
        is_large = self._most_bytes > _MAY_EXHAUST
        waits = is_large or (self.plan.uses_jax and super().must_wait(inputs))
        self.waits = None if self.uploads else waits
        return waits

    def recover(self, error: Exception, inputs: Inputs) -> bool:
        fault = isinstance(error, jax.errors.JaxRuntimeError) and self._error_in_compiling(inputs)
        if not fault:
            return False
        if not (plainer := self.lowered.fallback()):
            raise Fault(fault, "this function") from None
        log.info("%s: XLA could not make small calls of its loops", self.program.name)
        self.lowered, self.jitted = plainer, self._jit(bool(self.placement), self.is_apart)
        return True

    @property
    def _donated_bytes(self) -> float:
        given = (self.program.inputs[at] for at in (self.donation.inputs if self.donation else ()))
        return sum(size(x) * x.type.dtype.itemsize for x in given)

    def _error_in_compiling(self, inputs: Inputs) -> Exception | None:
        layout = self.placement and self.placement.layout(inputs)
        device = layout.device if layout else self.device
        try:
            with self.settings():
                inputs = jax.device_put(inputs, device) if device else inputs
                compiled = self.jitted.lower(*inputs).compile()
                if self.donation:
                    self.donation.room = self.donation.room_for(compiled)
                    if self._donated_bytes > _WORTH_COLLECTING:
                        gc.collect()  # Staging's garbage holds the state, which would be copied.
                    release_free_memory()  # Before the first run adds to it.
        except jax.errors.JaxRuntimeError as error:
            return error
        return None


def _has_symbols(program: Program) -> bool:
    """Such a program runs from an exported module, which takes its inputs as they are."""
    return any(size(x) == math.inf for x in program.inputs)


def _uploads(
    program: Program, plan: Plan, device: jax.Device | None, platform: str
) -> tuple[uploads.Uploads | None, Program]:
    """And the Program that takes what it gives."""
    sizes = {x: size(x) * x.type.dtype.itemsize for x in plan.only_read}
    large = {x for x in program.inputs if sizes.get(x, 0) >= uploads.LEAST}
    if not large or _has_symbols(program) or (platform == "cpu" and not plan.uses_jax):
        return None, program
    narrowed = narrow_inputs(program, large)
    pairs = enumerate(zip(program.inputs, narrowed.inputs))
    types = {position: new.type for position, (old, new) in pairs if old in large}
    return uploads.Uploads(types, device), narrowed


def _donation(program: Program, staged: Program, plan: Plan) -> donation.Donation | None:
    """It fits `program` to what it gives."""
    if not donation.is_worthwhile([x.input.type for x in plan.replaced]):
        return None
    if _has_symbols(program) or any(x.is_users for x in plan.host_functions):
        return None
    with our_fault():
        replaced = reuse.arrange(program, staged, plan.replaced)
    pairs, holders = donation.positions(replaced, program), donation.Links(replaced, program)
    return donation.Donation(pairs, len(program.outputs), holders) if replaced else None


def is_swollen(program: Program) -> bool:
    """Whether some array is large, and far larger than the inputs, as padding makes a product."""
    given = sum(size(x) * x.type.dtype.itemsize for x in program.inputs)
    return max(map(_bytes, program.body.walk())) > max(_SWOLLEN, 64 * given)


def _bytes(op: Op) -> float:
    sizes = [size(x) * x.type.dtype.itemsize for x in op.outputs if not op.blocks]
    return sum(x for x in sizes if x < math.inf)
