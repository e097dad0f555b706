"""One compiled program, and one run of it from the inputs to the last write."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic import sharding
from tostatic.errors import Refusal, RunError
from tostatic.lower import emit, host
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.pipeline import finalise, optimise
from tostatic.passes.rewriting import size
from tostatic.stage import storage, tracebacks
from tostatic.stage.driver import Staged, Write
from tostatic.stage.growth import Overflow
from tostatic.stage.recipes import Run
from tostatic.stage.values import UNREAD

log = logging.getLogger("tostatic")
_numbers = itertools.count(1)


class Outgrown(Exception):
    """A capacity was too small. Nothing has been written, so the call can be tried again."""

    def __init__(self, overflow: Overflow, needed: int) -> None:
        self.overflow, self.needed = overflow, needed


@dataclasses.dataclass
class History:
    """The host calls of one call. A retry gets their results again, without making them again."""

    results: list[tuple[Any, list[Any]]] = dataclasses.field(default_factory=list)
    streams: list[Any] = dataclasses.field(default_factory=list)
    kept: Sequence[Any] = ()
    position: int = 0
    is_noted: bool = False
    error: BaseException | None = None

    def __call__(self, function: Any, arrays: list[Any]) -> list[Any] | None:
        self.position += 1
        try:
            if self.position <= len(self.results):
                location, results = self.results[self.position - 1]
                if location != function.location:
                    raise RunError("a retry with more capacity took another path through the code")
                return function.fitted(results)
            results = function(Run(arrays, self.kept, self.streams))
        except BaseException as error:
            self.error = error
            return None
        if self.is_noted:
            self.results.append((function.location, results))
        return results


class Executable:
    def __init__(self, staged: Staged, device: Any) -> None:
        self.staged, self.match, self.device = staged, staged.match, device
        self.program = drop_dead_code(staged.program)
        platform = device.platform if device else jax.default_backend()
        self.for_cpu = platform == "cpu" and all(size(x) < math.inf for x in self.program.inputs)
        self.final = finalise(optimise(self.program, is_final=False), has_kernels=platform == "cpu")
        self.failures = emit.failures_of(self.final)
        self.calls_host = any(op.name == "host_call" for op in self.failures)
        checks = [op.attrs["failure"] for op in self.failures if op.name == "check"]
        self.may_outgrow = any(isinstance(check.failure, Overflow) for check in checks)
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

    def run(self, inputs: list[Any], kept: list[Any], history: History | None) -> Any:
        staged = self.staged
        if staged.arrays:
            self._require_apart(kept)
        if self.calls_host:
            assert history
            history.kept, history.position, history.is_noted = kept, 0, self.may_outgrow
            host.RUNS[number := next(_numbers) % 2**31] = history
            try:
                status, values = self._launch([*inputs, np.int32(number)])
                status = np.asarray(status)
            finally:
                del host.RUNS[number]
        else:
            # A kernel needs an input to hold on to.
            status, values = self._launch(inputs or [np.int32(0)])
        run = Run(values, kept, history.streams if history else ())
        if status is not None and (status := np.asarray(status).item()):
            op = self.failures[status % 2**emit.CODE_BITS - 1]
            self._fail(op, status >> emit.CODE_BITS, run, history)
        return self.end(run)

    def _require_apart(self, kept: list[Any]) -> None:
        arrays = [kept[position] for position in self.staged.arrays]
        if all(array.base is None for array in arrays):
            return
        for write in self.staged.writes:
            target = kept[write.owner]
            others = (x for x in arrays if x is not target)
            if write.key is ... and any(np.shares_memory(x, target) for x in others):
                raise Refusal(
                    f"a write to `{write.path}`, which shares memory with another array that "
                    "the function uses",
                    "Pass the whole array once and slice it inside, or pass a copy.",
                    location=write.location,
                )

    def _fail(self, op: Any, detail: int, run: Run, history: History | None) -> None:
        if op.name == "host_call":
            assert history and history.error
            self.write(run, self.values(run, op.attrs["function"].late))
            raise _located(history.error, op.location)
        check = op.attrs["failure"]
        if isinstance(check.failure, Overflow):
            raise Outgrown(check.failure, detail)
        self.write(run, self.values(run, check.late))
        error = _located(check.failure.exception(detail), check.location)
        raise error.with_traceback(self.tracebacks[check.location]())

    def end(self, run: Run) -> Any:
        endings = self.staged.endings
        ending = endings[0] if len(endings) == 1 else next(x for x in endings if x.flag(run))
        if self.staged.writes:
            values = self.values(run, True)
            result = ending.build(run)
            self.write(run, values)
        else:
            result = ending.build(run)
        if ending.failure:
            raise result
        return result

    def values(self, run: Run, objects_too: bool) -> list[tuple[Write, Any]]:
        return [(x, x.build(run)) for x in self.staged.writes if objects_too or x.key is ...]

    def write(self, run: Run, values: list[tuple[Write, Any]]) -> None:
        for write, value in values:
            owner = run.kept[write.owner]
            if write.key is ...:
                np.copyto(owner, np.asarray(value))
            elif write.key is None:
                list.extend(owner, value.data)
            elif value is not UNREAD:
                storage.store(owner, write.key, value)


def _located(error: BaseException, where: Any) -> BaseException:
    if isinstance(error, RunError) and where:
        error.args = (f'{error}\n  File "{where.file}", line {where.line}, in {where.function}',)
    return error
