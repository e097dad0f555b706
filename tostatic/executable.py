"""One compiled program, and one run of it from the inputs to the last write."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic.errors import Refusal, RunError
from tostatic.lower import emit, host
from tostatic.passes.checks import SOMETHING
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.pipeline import optimise
from tostatic.stage import storage, tracebacks
from tostatic.stage.driver import Staged, Write
from tostatic.stage.growth import Overflow
from tostatic.stage.recipes import Run
from tostatic.stage.values import UNREAD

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
                return results
            results = function(Run(arrays, self.kept, self.streams))
        except BaseException as error:
            self.error = error
            return None
        if self.is_noted:
            self.results.append((function.location, results))
        return results


class Executable:
    def __init__(self, staged: Staged, device: Any, is_exact: bool = False) -> None:
        self.staged, self.match, self.device = staged, staged.match, device
        self.program = drop_dead_code(staged.program)
        self.final = optimise(self.program, is_final=True, may_blur=not is_exact)
        self.failures = emit.failures_of(self.final)
        self.calls_host = any(op.name == "host_call" for op in self.failures)
        checks = [op.attrs["failure"] for op in self.failures if op.name == "check"]
        checks = [check for check in checks if check is not SOMETHING]
        self.may_outgrow = any(isinstance(check.failure, Overflow) for check in checks)
        self.tracebacks = {check.location: tracebacks.maker(check.location) for check in checks}
        self.is_wide = emit.has_64_bits(self.final)
        self.for_cpu = (device.platform if device else jax.default_backend()) == "cpu"
        self.jitted = self._jit()
        self.transformable: Any = None  # Made when a transformation first needs it.

    def _jit(self) -> Any:
        def run(*inputs: Any) -> Any:
            call = inputs[-1] if self.calls_host else None
            return emit.evaluate(self.final, inputs, True, call, for_cpu=self.for_cpu)

        run.__name__ = self.program.name
        return jax.jit(run)

    @functools.cached_property
    def exact(self) -> Executable:
        """The slower twin that tells how a run fails. It is compiled when one first does."""
        return Executable(self.staged, self.device, is_exact=True)

    @contextlib.contextmanager
    def settings(self) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(jax.enable_x64(True)) if self.is_wide else None
            stack.enter_context(jax.default_device(self.device)) if self.device else None
            yield

    def lower(self, inputs: list[Any]) -> Any:
        with self.settings():
            return self.jitted.lower(
                *inputs, *self.staged.captured, *[np.int32(0)] * self.calls_host
            )

    def _launch(self, inputs: Sequence[Any]) -> Any:
        if self.device:
            with self.settings():
                return self.jitted(*jax.device_put(inputs, self.device))
        if not self.is_wide:
            return self.jitted(*inputs)
        with jax.enable_x64(True):
            return self.jitted(*inputs)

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
            status, values = self._launch(inputs)
        run = Run(values, kept, history.streams if history else ())
        if status is not None and (status := np.asarray(status).item()):
            op = self.failures[status % 2**emit.CODE_BITS - 1]
            if op.attrs.get("failure") is SOMETHING:
                return self.exact.run(inputs, kept, history)
            self._fail(op, status >> emit.CODE_BITS, run, history)
        return self.end(run)

    def _require_apart(self, kept: list[Any]) -> None:
        arrays = [kept[position] for position in self.staged.arrays]
        if all(array.base is None for array in arrays):
            return
        for write in self.staged.writes:
            target = kept[write.owner]
            if write.key is ... and any(
                x is not target and np.shares_memory(x, target) for x in arrays
            ):
                raise Refusal(
                    f"a write to `{write.path}`, which shares memory with another array that the function uses",
                    "Pass the whole array once and slice it inside, or pass a copy.",
                )

    def _fail(self, op: Any, detail: int, run: Run, history: History | None) -> None:
        if op.name == "host_call":
            assert history and history.error
            self.write(run, self.values(run, op.attrs["function"].late))
            raise history.error
        check = op.attrs["failure"]
        if isinstance(check.failure, Overflow):
            raise Outgrown(check.failure, detail)
        self.write(run, self.values(run, check.late))
        error = check.failure.exception(detail)
        if isinstance(error, RunError) and (where := check.location):
            error = RunError(
                f'{error}\n  File "{where.file}", line {where.line}, in {where.function}'
            )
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
