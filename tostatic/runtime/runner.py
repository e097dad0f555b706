"""One run of a compiled or a loaded program, from its inputs to its last write."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from tostatic.base import jax_internals
from tostatic.ir.failures import Overflow, split_status
from tostatic.ir.program import Location
from tostatic.runtime import endings, launching, placement, relay, tracebacks, write_back
from tostatic.runtime.donation import Donation
from tostatic.runtime.host_calls import HostCalls
from tostatic.runtime.interrupts import Interrupts, Postponed, has_users_handlers
from tostatic.runtime.plan import Plan
from tostatic.runtime.result_forms import Misfit
from tostatic.runtime.steps import Kept, Run
from tostatic.runtime.uploads import Uploads

Inputs = Sequence[ArrayLike]
Results = list[jax.Array]
Outcome = tuple[jax.Array | None, Results]


class Runner:
    """Launches a jitted program, and ends the call as its plan says.

    jitted: takes the inputs, then the run's number if it calls the host, then the flag if it polls.
        It gives the status, or None if nothing can fail, and the results.
    device: where it runs, if not where its inputs are. is_wide: whether it needs x64.
    placement: where its results belong, if that may differ from where it runs.
    largest_at: the line to name if memory runs out. filler: what it takes if it has no inputs.
    waits: the answer of `must_wait`, if that is the same for every call.
    is_apart: it runs on a client of its own, which takes no array of JAX's.
    donation: the inputs that `jitted` uses up. uploads: those that it gets copies of.
    """

    filler: Inputs = ()
    is_apart = False
    donation: Donation | None = None
    uploads: Uploads | None = None

    def __init__(
        self, plan: Plan, jitted: Callable[..., Outcome], device: jax.Device | None, is_wide: bool
    ) -> None:
        self.plan, self.jitted, self.device, self.is_wide = plan, jitted, device, is_wide
        self.placement: placement.Placement | None = None
        self.largest_at: Location | None = None
        self.waits: bool | None = None
        for stop in plan.stops:
            if stop.failure:
                tracebacks.maker(stop.location)  # Made now, and remembered.

    def run(self, inputs: list[ArrayLike], kept: Kept, calls: HostCalls | None = None) -> Any:
        """calls: needed if the program calls the host. A retry must be given the same.

        An array is updated in place only if no other list holds it. These two are then emptied.
        """
        if self.uploads:
            self.uploads.substitute(inputs)
        if not (donation := self.donation):
            return self._run(inputs, kept, calls)
        self.prepare(inputs)
        # A program that polls runs each handler at once, to tell whether it must stop.
        polls = self.plan.polls
        try:
            with contextlib.nullcontext() if polls else Postponed():
                donation.copy_what_is_held(inputs, kept, polls and has_users_handlers())
                return self._run(inputs, kept, calls)
        finally:
            # The old arrays share the new ones' buffers, and a traceback may keep these lists.
            inputs.clear()
            cast(list[object], kept).clear()

    def _run(self, inputs: list[ArrayLike], kept: Kept, calls: HostCalls | None) -> Any:
        plan = self.plan
        before = write_back.snapshot(plan.writes, kept, inputs) if plan.writes else ()
        if not (plan.polls or calls):
            status, values = self._launch(inputs or self.filler)
            return finish(plan, status, Run(values, kept, (), before))
        self.prepare(inputs)
        with Interrupts(plan.has_handlers) as interrupts:
            if not calls:
                launch = functools.partial(self._launch, [*inputs, interrupts.flag])
                status, values = relay.wait(interrupts, launch)
                return finish(plan, status, Run(values, kept, (), before), interrupts)
            launch = functools.partial(self._numbered, inputs, [interrupts.flag] * plan.polls)
            status, values = calls.during(launch, plan, kept, interrupts)
            run = Run(values, kept, calls.streams, before)
            return finish(plan, status, run, interrupts, calls.error)

    def prepare(self, inputs: Inputs) -> None:
        """Do what may take long, before a run holds Ctrl-C back."""

    def must_wait(self, inputs: Inputs) -> bool:
        """Whether the results of a program with no status must be finished when the call ends."""
        return launching.reads_callers_memory(inputs)

    def recover(self, error: Exception, inputs: Inputs) -> bool:
        """Whether a launch that has raised `error` is worth another try."""
        return False

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if launching.is_watched():
                stack.enter_context(launching.unwatched())
            if self.is_wide:
                stack.enter_context(jax.enable_x64(True))
            if self.device:
                stack.enter_context(jax.default_device(self.device))
            yield

    def _numbered(self, inputs: Inputs, flags: Inputs, number: np.int32) -> tuple[int, Results]:
        return self._launch([*inputs, number, *flags])

    def _launch(self, inputs: Inputs) -> tuple[int, Results]:
        """The status and the results. Only JAX arrays made from JAX arrays may be unfinished."""
        layout = self.placement and self.placement.layout(inputs)
        try:
            status, values = self._start(
                jax.device_put(inputs, layout.device) if layout and layout.device else inputs
            )
            if self.donation:
                values = self.donation.give_back(inputs, values)
            number = 0 if status is None else np.asarray(status).item()
            if status is None and (self.must_wait(inputs) if self.waits is None else self.waits):
                for value in values:
                    value.block_until_ready()
        except Exception as error:
            if jax_internals.is_out_of_memory(error):
                raise endings.located(launching.out_of_memory(error), self.largest_at) from None
            if not self.recover(error, inputs):
                raise
            return self._launch(inputs)
        return number, list(map(placement.moved, values, layout.places)) if layout else values

    def _start(self, inputs: Inputs) -> Outcome:
        if self.is_apart:
            inputs = [np.asarray(x) if isinstance(x, jax.Array) else x for x in inputs]
        if self.is_wide:  # JAX remembers by identity how it has narrowed an array for the caller.
            inputs = [x.view() if isinstance(x, np.ndarray) else x for x in inputs]
        if self.device or launching.is_watched():
            with self.settings():
                return self.jitted(*jax.device_put(inputs, self.device) if self.device else inputs)
        # The usual cases do without `settings`, which would take as long as a short program.
        if not self.is_wide:
            return self.jitted(*inputs)
        return jax_internals.call_with_x64(self.jitted, inputs)


def finish(
    plan: Plan,
    status: int,
    run: Run,
    interrupts: Interrupts | None = None,
    host_error: BaseException | None = None,
) -> object:
    """End a call whose program has run."""
    if not status:
        return endings.end(plan, run)
    stop, (_, detail) = plan.stop_of(status), split_status(status)
    if stop and isinstance(stop.failure, Overflow):
        raise endings.Outgrown(stop.failure, detail, stop.location)
    if stop and stop.is_learnt and isinstance(host_error, Misfit):
        raise endings.Outgrown(host_error, 0, stop.location)
    if interrupts and plan.has_handlers:  # A failure has overwritten their number.
        interrupts.taken = len(interrupts.raised) if stop else detail
    if stop:
        endings.end_early(plan, run, stop, detail, host_error)
    return endings.end(plan, run)
