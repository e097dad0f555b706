"""One compiled program, and one run of it from the inputs to the last write."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from tostatic import sharding, write_back
from tostatic.errors import RunError
from tostatic.host_calls import HostCalls, Watch
from tostatic.lower import emit
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.pipeline import finalise, optimise
from tostatic.passes.rewriting import size
from tostatic.stage import tracebacks
from tostatic.stage.driver import Ending, Staged
from tostatic.stage.growth import Overflow
from tostatic.stage.recipes import Run
from tostatic.stage.values import UNREAD

log = logging.getLogger("tostatic")


class Outgrown(Exception):
    """A capacity was too small. Nothing has been written, so the call can be tried again."""

    def __init__(self, overflow: Overflow, needed: int) -> None:
        self.overflow, self.needed = overflow, needed


class Executable:
    def __init__(self, staged: Staged, device: Any) -> None:
        self.staged, self.match, self.device = staged, staged.match, device
        self.program = drop_dead_code(staged.program)
        platform = device.platform if device else jax.default_backend()
        self.for_cpu = platform == "cpu" and all(size(x) < math.inf for x in self.program.inputs)
        self.final = finalise(optimise(self.program, is_final=False), has_kernels=platform == "cpu")
        self.failures = emit.failures_of(self.final)
        self.hosted = [op.attrs["function"] for op in self.failures if op.name == "host_call"]
        self.calls_host = bool(self.hosted)
        checks = [op.attrs["failure"] for op in self.failures if op.name == "check"]
        self.may_outgrow = any(isinstance(check.failure, Overflow) for check in checks)
        # A retry reads everything again.
        self.watched = [x for x in staged.watched if x.is_late or self.may_outgrow]
        self.tracebacks = {check.location: tracebacks.maker(check.location) for check in checks}
        self.is_wide = emit.has_64_bits(self.final)
        self.jitted = self._jit()
        self.transformable: Any = None  # Made when a transformation first needs it.

    def _jit(self) -> Any:
        def run(*inputs: Any) -> Any:
            call = inputs[-1] if self.calls_host else None
            with sharding.mesh_of(inputs):
                return emit.evaluate(self.final, inputs, True, call, for_cpu=self.for_cpu)

        run.__name__ = self.program.name
        return jax.jit(run)

    @contextlib.contextmanager
    def settings(self) -> Any:
        with contextlib.ExitStack() as stack:
            if self.is_wide:
                stack.enter_context(jax.enable_x64(True))
            if self.device:
                stack.enter_context(jax.default_device(self.device))
            yield

    def lower(self, inputs: list[Any]) -> Any:
        with self.settings():
            call = [np.int32(0)] * self.calls_host
            return self.jitted.lower(*inputs, *self.staged.captured, *call)

    def _launch(self, inputs: Sequence[Any]) -> Any:
        try:
            if self.device:
                with self.settings():
                    return self.jitted(*jax.device_put(inputs, self.device))
            if not self.is_wide:
                return self.jitted(*inputs)
            with jax.enable_x64(True):
                return self.jitted(*inputs)
        except jax.errors.JaxRuntimeError:
            if not self.for_cpu or self._compiles(inputs):
                raise
        log.info("%s: XLA could not make single kernels of its loops", self.program.name)
        self.for_cpu = False
        self.jitted = self._jit()
        return self._launch(inputs)

    def _compiles(self, inputs: Sequence[Any]) -> bool:
        with self.settings(), contextlib.suppress(jax.errors.JaxRuntimeError):
            self.jitted.lower(*inputs).compile()
            return True
        return False

    def run(self, inputs: list[Any], kept: list[Any]) -> Any:
        before = write_back.snapshot(self.staged.writes, kept) if self.staged.writes else ()
        # A kernel needs an input to hold on to.
        status, values = self._launch(inputs or [np.int32(0)])
        return self._finish(status, Run(values, kept, (), before), None)

    def run_with(self, inputs: list[Any], kept: list[Any], calls: HostCalls) -> Any:
        """As `run`, for a program that calls the host."""

        def launch(number: Any) -> Any:
            return jax.block_until_ready(self._launch([*inputs, number]))

        before, watch = write_back.snapshot(self.staged.writes, kept), Watch(self.watched, kept)
        status, values = calls.during(launch, self.hosted, kept, watch, self.may_outgrow)
        return self._finish(status, Run(values, kept, calls.streams, before), calls.error)

    def _finish(self, status: Any, run: Run, host_error: BaseException | None) -> Any:
        if status is not None and (status := np.asarray(status).item()):
            op = self.failures[status % 2**emit.CODE_BITS - 1]
            self._fail(op, status >> emit.CODE_BITS, run, host_error)
        return self.end(run)

    def _fail(self, op: Any, detail: int, run: Run, host_error: BaseException | None) -> None:
        if op.name == "host_call":
            assert host_error
            self.write(run, self.values(run, op.attrs["function"].late))
            raise _located(host_error, op.location)
        check = op.attrs["failure"]
        if isinstance(check.failure, Overflow):
            raise Outgrown(check.failure, detail)
        self.write(run, self.values(run, check.late))
        error = _located(check.failure.exception(detail), check.location)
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


def _located(error: BaseException, where: Any) -> BaseException:
    if isinstance(error, RunError) and where:
        error.args = (f'{error}\n  File "{where.file}", line {where.line}, in {where.function}',)
    return error
