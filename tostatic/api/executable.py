"""One compiled program, and one run of it from the inputs to the last write."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from tostatic.backends.interface import Target
from tostatic.backends.xla.lowering import lower
from tostatic.errors import Fault, RunError, our_fault
from tostatic.ir import sharding
from tostatic.ir.failures import Overflow, split_status
from tostatic.ir.program import Location, Op
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.rewriting import size
from tostatic.runtime import launching, placement, relay, tracebacks, write_back
from tostatic.runtime.host_calls import HostCalls, Watch
from tostatic.runtime.interrupts import NEVER, Interrupts
from tostatic.runtime.plan import Ending
from tostatic.runtime.steps import Run
from tostatic.runtime.storage import UNREAD
from tostatic.stage.driver import Staged

log = logging.getLogger("tostatic")
_MAY_EXHAUST = 2**28  # With an array of this many bytes, the call waits to see if memory runs out.


class Outgrown(Exception):
    """A capacity was too small. Nothing has been written, so the call can be tried again."""

    def __init__(self, overflow: Overflow, needed: int, location: Location | None) -> None:
        self.overflow, self.needed, self.location = overflow, needed, location


class Executable:
    """polls: whether its loops look at the flag that Ctrl-C sets, which is then its last input."""

    def __init__(self, staged: Staged, device: Any) -> None:
        self.staged, self.match, self.device = staged, staged.match, device
        is_placed = staged.uses_jax and not device and placement.matters()
        platform = device.platform if device else jax.default_backend()
        with our_fault():
            self.placement = placement.Placement(staged.program) if is_placed else None
            self.program = drop_dead_code(staged.program)
            self.lowered = lower(self.program, Target(True, platform == "cpu", platform))
        self.failures = self.lowered.failures
        self.polls, self.has_handlers = self.lowered.polls, self.lowered.has_handlers
        self.hosted = [op.attrs["function"] for op in self.failures if op.name == "host_call"]
        self.calls_host = bool(self.hosted)
        checks = [op.attrs["failure"] for op in self.failures if op.name != "host_call"]
        self.may_outgrow = any(isinstance(check.failure, Overflow) for check in checks)
        # A retry reads everything again.
        self.watched = [x for x in staged.watched if x.is_late or self.may_outgrow]
        self.tracebacks = {check.location: tracebacks.maker(check.location) for check in checks}
        self.is_wide = self.lowered.is_wide
        self.largest = max(self.program.body.walk(), key=_bytes)
        if _bytes(self.largest) > launching.most_bytes(platform):
            error = MemoryError(f"allocating {_bytes(self.largest)} bytes")
            raise located(launching.out_of_memory(error), self.largest.location)
        self.waits: bool | None = None  # For JAX results. The first run shows whether it must.
        self.jitted = self._jit()
        self.transformable: Any = None  # Made when a transformation first needs it.

    def _jit(self) -> Any:
        def run(*inputs: Any) -> Any:
            flag = inputs[-1] if self.polls else None
            call = inputs[-1 - self.polls] if self.calls_host else None
            with our_fault(), sharding.mesh_of(inputs):
                return self.lowered(inputs, call, flag)

        run.__name__ = self.program.name
        # An input that is only the model of a `zeros_like` still says where to run.
        return jax.jit(run, keep_unused=bool(self.placement))

    @contextlib.contextmanager
    def settings(self) -> Any:
        with contextlib.ExitStack() as stack:
            if launching.is_watched():
                stack.enter_context(launching.unwatched())
            if self.is_wide:
                stack.enter_context(jax.enable_x64(True))
            if self.device:
                stack.enter_context(jax.default_device(self.device))
            yield

    @property
    def extra_inputs(self) -> list[Any]:
        """Examples of what a run passes after the Program's own inputs."""
        return [np.int32(0)] * self.calls_host + [NEVER] * self.polls

    def lower(self, inputs: list[Any]) -> Any:
        with self.settings():
            return self.jitted.lower(*inputs, *self.staged.captured, *self.extra_inputs)

    def _launch(self, inputs: Sequence[Any]) -> tuple[int, Any]:
        """The status and the results. Only JAX arrays made from JAX arrays may be unfinished."""
        if self.waits is None:
            is_large = _bytes(self.largest) > _MAY_EXHAUST
            self.waits = is_large or self.staged.uses_jax and launching.reads_callers_memory(inputs)
        plan = self.placement and self.placement.plan(inputs)
        try:
            status, values = self._start(
                jax.device_put(inputs, plan.device) if plan and plan.device else inputs
            )
            if status is not None:
                status = np.asarray(status).item()
            elif self.waits:
                for value in values:
                    value.block_until_ready()
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            if launching.is_out_of_memory(error):
                raise located(launching.out_of_memory(error), self.largest.location) from None
            if not (fault := self._error_in_compiling(inputs)):
                raise
            if not (plainer := self.lowered.fallback()):
                raise Fault(fault, "this function") from None
            log.info("%s: XLA could not make single kernels of its loops", self.program.name)
            self.lowered = plainer
            self.jitted = self._jit()
            return self._launch(inputs)
        return status or 0, list(map(placement.moved, values, plan.places)) if plan else values

    def _start(self, inputs: Sequence[Any]) -> Any:
        if launching.is_watched():
            with self.settings():
                return self._start(inputs)
        if self.device:
            with self.settings():
                return self.jitted(*jax.device_put(inputs, self.device))
        if not self.is_wide:
            return self.jitted(*inputs)
        with jax.enable_x64(True):
            return self.jitted(*inputs)

    def _error_in_compiling(self, inputs: Sequence[Any]) -> Exception | None:
        try:
            with self.settings():
                self.jitted.lower(*inputs).compile()
        except jax.errors.JaxRuntimeError as error:
            return error
        return None

    def run(self, inputs: list[Any], kept: list[Any]) -> Any:
        writes = self.staged.writes
        before = write_back.snapshot(writes, kept, inputs) if writes else ()
        if not self.polls:
            # A kernel needs an input to hold on to.
            status, values = self._launch(inputs or [np.int32(0)])
            return self._finish(status, Run(values, kept, (), before))
        self._compile(inputs)
        with Interrupts(self.has_handlers) as interrupts:
            launch = functools.partial(self._launch, [*inputs, interrupts.flag])
            status, values = relay.wait(interrupts, launch)
            return self._finish(status, Run(values, kept, (), before), interrupts)

    def run_with(self, inputs: list[Any], kept: list[Any], calls: HostCalls) -> Any:
        """As `run`, for a program that calls the host."""

        def launch(number: Any) -> Any:
            return self._launch([*inputs, number, *[interrupts.flag] * self.polls])

        before = write_back.snapshot(self.staged.writes, kept, inputs)
        watch = Watch(self.watched, kept)
        self._compile(inputs)
        with Interrupts(self.has_handlers) as interrupts:
            options = {"may_retry": self.may_outgrow, "has_polls": self.polls}
            status, values = calls.during(launch, self.hosted, kept, watch, interrupts, **options)
            run = Run(values, kept, calls.streams, before)
            return self._finish(status, run, interrupts, calls.error)

    def _compile(self, inputs: list[Any]) -> None:
        """Before the first run holds Ctrl-C back, which is to stop a long compilation too."""
        if self.waits is None and not self.placement and not self.device:
            self._error_in_compiling([*inputs, *self.extra_inputs])

    def _finish(
        self,
        status: int,
        run: Run,
        interrupts: Interrupts | None = None,
        host_error: BaseException | None = None,
    ) -> Any:
        if not status:
            return self.end(run)
        code, detail = split_status(status)
        if not code and interrupts:
            interrupts.taken = detail
            return self.end(run)
        op = self.failures[code - 1]
        check = op.attrs.get("failure")
        if check and isinstance(check.failure, Overflow):
            raise Outgrown(check.failure, detail, check.location)
        if interrupts and self.has_handlers:  # The failure has overwritten their number.
            interrupts.taken = len(interrupts.raised)
        if not (check and check.is_untouched):
            self.write(run, self.values(run, (check or op.attrs["function"]).late))
        if not check:
            assert host_error
            raise located(host_error, op.location)
        error = located(check.failure.exception(detail), check.location)
        raise error.with_traceback(self.tracebacks[check.location]())

    def end(self, run: Run) -> Any:
        endings = self.staged.endings
        ending = endings[0] if len(endings) == 1 else _reached(endings, run)
        if self.staged.writes:
            values = self.values(run, True)
            result = ending.build(run)
            self.write(run, values)
        else:
            result = ending.build(run)
        if ending.failure:
            _raise_in_its_context(result)
        return result

    def values(self, run: Run, objects_too: bool) -> list[Any]:
        writes = self.staged.writes
        return [x.build(run) if objects_too or x.key is ... else UNREAD for x in writes]

    def write(self, run: Run, values: list[Any]) -> None:
        befores = run.before or itertools.repeat(UNREAD)
        for write, before, value in zip(self.staged.writes, befores, values):
            if value is not UNREAD:
                write_back.store(run.kept[write.owner], write.key, before, value)


def _bytes(op: Op) -> float:
    sizes = [size(x) * x.type.dtype.itemsize for x in op.outputs if not op.blocks]
    return sum(x for x in sizes if x < math.inf)


def _reached(endings: Sequence[Ending], run: Run) -> Ending:
    for ending in endings:
        if ending.flag(run):
            return ending
    raise RunError("the function has come to a loop that never ends")


def _raise_in_its_context(error: BaseException) -> NoReturn:
    """What the caller is handling belongs at the end of the chain, where `raise` puts it first."""
    chain = [error]
    while chain[-1].__context__ is not None and chain[-1].__context__ not in chain:
        chain.append(chain[-1].__context__)
    try:
        raise error
    finally:
        if chain[1:] and (handled := error.__context__) is not chain[1]:
            error.__context__ = chain[1]
            chain[-1].__context__ = None if handled in chain else handled
        del error, chain  # The traceback holds this frame.


def located(error: BaseException, where: Any) -> BaseException:
    if isinstance(error, RunError) and where:
        error.args = (f'{error}\n  File "{where.file}", line {where.line}, in {where.function}',)
    return error
