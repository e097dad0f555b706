"""One run of a kernel. It works in the caller's memory, and on the caller's thread."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import jax_internals
from tostatic.errors import Fault
from tostatic.ir.failures import ACCIDENT, split_status
from tostatic.ir.program import Location
from tostatic.runtime import endings, interrupts, launching, tracebacks, write_back
from tostatic.runtime.host_calls import HostCalls, Server
from tostatic.runtime.interrupts import Interrupts
from tostatic.runtime.plan import Plan
from tostatic.runtime.runner import finish
from tostatic.runtime.steps import Kept, Run


class _Thread(threading.local):
    """calls: those in progress, the latest last. handle: its address, as XLA's arguments."""

    def __init__(self) -> None:
        self.calls: list[list[Any]] = []
        self.flag = interrupts.flag_of_this_thread()
        address = np.array([id(self.calls)], np.uint64).view(np.uint32)
        with launching.unwatched(), jax.core.eval_context():
            self.handle = [jax.device_put(address, _cpu()).block_until_ready()]


_threads = functools.cache(_Thread)


def _cpu() -> jax.Device:
    return jax.local_devices(backend="cpu")[0]


def calling(target: str, name: str) -> object:
    """The XLA program that is one custom call. The kernel itself comes with the call."""

    def launch(handle: jax.Array) -> object:
        return jax.ffi.ffi_call(target, jax.ShapeDtypeStruct((), np.uint8))(handle)

    launch.__name__ = name
    with launching.unwatched(), jax.set_mesh(None):
        return jax.jit(launch).lower(*_threads().handle).compile().runtime_executable()


@dataclasses.dataclass
class KernelRunner:
    """program: what `calling` gives. table: what a call starts with. owner: keeps that valid.

    numbers: the dtype of each input that is no array of the caller's, by its position.
    written: the positions of the inputs that it writes to.
    copied: if it must work on copies of those, the input for each output that is one's contents.
    accidents: the places that the detail of an accident numbers.
    """

    plan: Plan
    program: object
    table: np.ndarray
    owner: object
    numbers: Sequence[tuple[int, np.dtype]]
    written: Sequence[int]
    copied: Mapping[int, int] | None
    accidents: Sequence[Location | None]
    count: int

    def __post_init__(self) -> None:
        plan = self.plan
        for stop in plan.stops:
            tracebacks.maker(stop.location)  # Made now, and remembered.
        is_seen = bool(self.written) and self.copied is None
        only_asks = sum(not x.is_draw for x in plan.host_functions) == sum(
            not x.failure for x in plan.stops
        )
        has_steps = is_seen or plan.polls or not only_asks
        # A signal must not come between what the kernel has done and the writes that go with it.
        # Before a host call the server sees to that.
        self._holds_signals = plan.has_handlers or (bool(plan.writes) and has_steps)

    def run(self, inputs: list[Any], kept: Kept, calls: HostCalls | None = None) -> Any:
        """calls: needed if the program calls the host. A retry must be given the same."""
        plan, thread = self.plan, _threads()
        before = write_back.snapshot(plan.writes, kept, inputs) if plan.writes else ()
        for position, dtype in self.numbers:
            inputs[position] = np.asarray(inputs[position], dtype, "C")
        if self.copied is not None:
            for position in self.written:
                inputs[position] = np.array(inputs[position], order="C")
        if not (calls or self._holds_signals):
            values = self._launch(thread, [self.table, interrupts.NEVER, None, *inputs])
            return self._end(values, inputs, Run(values, kept, (), before))
        # A call around this one may have been interrupted, and have left the flag set.
        is_lazy = not (self._holds_signals or (plan.polls and thread.flag.item(0)))
        with Interrupts(plan.has_handlers, is_lazy) as held:
            server = calls and Server(calls, plan, kept, held)
            values = self._launch(thread, [self.table, thread.flag, server, *inputs])
            if server:
                server.finish()
            run = Run(values, kept, server.streams if server else (), before)
            return self._end(values, inputs, run, held, calls.error if calls else None)

    def _launch(self, thread: _Thread, call: list[Any]) -> list[Any]:
        """What the kernel adds to the call: any results, the status, and any exception."""
        calls, count = thread.calls, len(call)
        try:
            calls.append(call)
            results = jax_internals.run_on_this_thread(self.program, thread.handle, len(calls))
            if type(call[-1]) is not int:  # Waiting takes time even when the status is there.
                jax_internals.wait_for(results)
        finally:
            if calls and calls[-1] is call:
                calls.pop()
        return call[count:]

    def _end(
        self,
        values: list[Any],
        inputs: Sequence[Any],
        run: Run,
        held: Interrupts | None = None,
        host_error: BaseException | None = None,
    ) -> object:
        error = None if type(values[-1]) is int else values.pop()
        status = values.pop()
        if self.copied is not None:
            values += [None] * (self.count - len(values))
            for output, position in self.copied.items():
                values[output] = inputs[position]
        run.unclaimed = set(map(id, values))
        if not (status or error or held):
            return endings.end(self.plan, run)
        if status & ACCIDENT == ACCIDENT or isinstance(error, MemoryError):
            raise self._accident(status, error)
        if error is None or host_error:
            return finish(self.plan, status, run, held, host_error)
        # A routine has raised it, or the handler of a signal that is not held back.
        with contextlib.suppress(*[KeyboardInterrupt] * (type(error) is not KeyboardInterrupt)):
            finish(self.plan, status, run, held, self._at_its_line(error, status))
        raise error

    def _at_its_line(self, error: BaseException, status: int) -> BaseException:
        stop = self.plan.stop_of(status)
        return error.with_traceback(tracebacks.maker(stop.location)()) if stop else error

    def _accident(self, status: int, error: BaseException | None) -> BaseException:
        code, detail = split_status(status)
        stop = None if code == ACCIDENT else self.plan.stop_of(status)
        where = self.accidents[detail] if code == ACCIDENT else stop and stop.location
        if isinstance(error, MemoryError):
            return endings.located(launching.out_of_memory(error), where)
        fault = Fault(AssertionError("a kernel came to an array that is not as it should be"))
        fault.location = where
        return error or fault
