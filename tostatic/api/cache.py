"""The programs of one function: finding the one that fits a call, or making it."""

from __future__ import annotations

import dataclasses
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Any, TypedDict

import jax
import numpy as np

from tostatic.api import commitment, input_specs, reports
from tostatic.api.executable import Executable, Swollen
from tostatic.api.open_runner import SHORT, WORN, Worn
from tostatic.api.xla_runner import XlaRunner
from tostatic.backends.kernel import lowering
from tostatic.backends.kernel.code import Unsupported
from tostatic.base import jax_internals, limits
from tostatic.base.collector import few_full_collections
from tostatic.errors import Fault, Refusal, RunError, our_fault
from tostatic.ir.program import Location
from tostatic.runtime import launching
from tostatic.runtime.endings import Outgrown, located
from tostatic.runtime.result_forms import LastChance, Misfit
from tostatic.stage import driver
from tostatic.stage.core.attempts import Later, OpenAxes
from tostatic.stage.core.lessons import ANY_SIZE, FOR_KERNEL, TAKE_ITEMS, Lessons, TooLarge
from tostatic.stage.objects import own_classes

log = logging.getLogger("tostatic")
# With no level of its own it would take the root's, and fill an application's log with our steps.
log.setLevel(log.level or logging.WARNING)
Args = tuple[object, ...]
Keywords = dict[str, object]
Fit = tuple[Executable, tuple[list[Any], list[Any]]]
_ARRAYS = (np.ndarray, jax.Array)


class Options(TypedDict):
    """The keywords of `to_static`."""

    input_spec: Sequence[object] | None
    full_graph: bool
    device: str | jax.Device | None
    arrays: str | None


class Cache:
    """The programs of one function, and what staging has learnt of it.

    executables: newest first. They are replaced and never changed, so warm calls take no lock.
    reason: why the last program was made, if it was not the first.
    refused: the kinds of call that run as plain Python, and are not worth staging again.
    """

    def __init__(self, function: Callable[..., Any], options: Options, later: Later) -> None:
        self.function, self.options, self._later = function, options, later
        self.name = getattr(function, "__name__", type(function).__name__)
        self.executables: tuple[Executable, ...] = ()
        self._tightest_first: tuple[Executable, ...] = ()
        self.reason: str | None = None
        self.refused: set[Hashable] = set()
        # An item that has been taken cannot be given back to the plain function.
        self._lessons = Lessons(dropped=set() if options["full_graph"] else {TAKE_ITEMS})
        self._outgrown: Executable | None = None
        self._outgrown_at: Location | None = None
        self._outgrown_by = ""
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    def find(self, args: Args, kwargs: Keywords, may_run_plain: bool = False) -> Fit:
        """The program for this call, with its inputs and the outside objects that it needs."""
        if launching.is_forked:
            raise Refusal(f"or run anything {launching.FORKED}", launching.SPAWN)
        for executable in self._tightest_first:
            found = executable.match(self.function, args, kwargs)
            if type(found) is tuple:
                return executable, found
        with self._lock:
            misses = []
            for executable in filter(None, (*self._tightest_first, self._outgrown)):
                found = executable.match(self.function, args, kwargs)
                if type(found) is tuple and executable is not self._outgrown:
                    return executable, found  # Another thread has just made it.
                misses.append((list(map(str, executable.staged.guards)), found))
            kind = _kind_of_call(args, kwargs)
            if may_run_plain and (kind in self.refused or len(self.refused) >= limits.PROGRAMS):
                raise Refusal("a kind of call that was refused before", "Ask `explain` why.")
            try:
                return self._add(args, kwargs, _reason(misses, self._outgrown_by))
            except Refusal:
                if may_run_plain:
                    self.refused.add(kind)
                raise

    def grow(self, executable: Executable, outgrown: Outgrown) -> None:
        """Drop a program whose capacity or form was too small, so that the next has more."""
        if isinstance(outgrown, Worn):
            return
        with self._lock:
            if executable in self.executables:
                self._keep([x for x in self.executables if x is not executable])
                self._outgrown, self._outgrown_at = executable, outgrown.location
                self._outgrown_by = _learn(self._lessons, outgrown)

    def warn_once(self, topic: str, message: str) -> None:
        with self._lock:
            is_new = topic not in self._warned
            self._warned.add(topic)
        if is_new:
            reports.warn(f"{self.name} {message}")

    def _keep(self, executables: Sequence[Executable]) -> None:
        self.executables = tuple(executables)
        self._tightest_first = tuple(sorted(executables, key=_room))

    def _add(self, args: Args, kwargs: Keywords, reason: str | None) -> Fit:
        if reason:
            log.info("%s: compiling again, because %s", self.name, reason)
        least_open = {WORN: math.inf, SHORT: limits.SHORT_AXIS + 1}.get(reason or "", 0)
        executable = self._compile(args, kwargs, least_open)
        if isinstance(found := executable.match(self.function, args, kwargs), str):
            raise Refusal(
                f"a function that reads `{found}`, which changes each time it is read",
                "Read it before the call, and pass its value.",
            )
        is_told = log.isEnabledFor(logging.INFO) and not jax_internals.is_tracing()
        if is_told and isinstance(executable.runner, XlaRunner):
            # The first run would do both, and finds them in JAX's caches.
            with reports.step(self.name, "lowering"):
                lowered = executable.lower(found[0])
            with reports.step(self.name, "compiling with XLA"), executable.by_xla.settings():
                lowered.compile()
        is_full = len(self.executables) >= limits.PROGRAMS
        self._keep([executable, *self.executables[: limits.PROGRAMS - 1]])
        self.reason, self._outgrown = reason, None
        if is_full:
            problem = f"has compiled over {limits.PROGRAMS} times, this time because {reason}."
            advice = "Keep that the same. If it is a size, `explain` says why that is not open."
            self.warn_once("eviction", f"{problem} Its oldest programs are dropped. {advice}")
        return executable, found

    @few_full_collections()
    def _compile(self, args: Args, kwargs: Keywords, least_open: float) -> Executable:
        """least_open: a size below this stays fixed."""
        specs = self.options["input_spec"]
        declared = input_specs.open_axes(self.function, specs, args, kwargs) if specs else {}
        may_open = least_open < math.inf and not jax_internals.is_tracing()
        open_axes = OpenAxes(declared, int(least_open)) if may_open else None
        learnt, began = self._lessons.copy(), time.perf_counter()  # A refusal must teach nothing.
        while True:
            try:
                executable = self._build(learnt, args, kwargs, open_axes, began)
            except Swollen as swollen:
                learnt.dropped.add(swollen.guess)
            except TooLarge:
                self._lessons.capacities.clear()
                raise located(RunError(limits.TOO_LARGE), self._outgrown_at) from None
            else:
                self._lessons = learnt
                return executable

    def _build(
        self,
        lessons: Lessons,
        args: Args,
        kwargs: Keywords,
        open_axes: OpenAxes | None,
        began: float,
        is_for_xla: bool = False,
    ) -> Executable:
        as_numpy = self.options["arrays"] == "numpy"
        is_elsewhere = is_for_xla or as_numpy or self.options["device"] not in (None, "cpu")
        has_kernels = not (is_elsewhere or jax_internals.is_tracing() or lowering.obstacle())

        def stage(lessons: Lessons, wasted: int = 0) -> driver.Staged:
            with reports.step(self.name, "staging"), jax.transfer_guard("allow"):
                staged = driver.stage(
                    self.function,
                    args,
                    kwargs,
                    lessons,
                    self._later,
                    as_numpy,
                    has_kernels=has_kernels,
                    open_axes=open_axes,
                    wasted=wasted,
                )
                with our_fault():
                    own_classes.renew(staged, (x.staged.own for x in self.executables))
                    if self.options["device"] is None:
                        commitment.follow(staged, self.function, args, kwargs)
            return staged

        def restage(sites: Set[Hashable]) -> driver.Staged:
            return stage(dataclasses.replace(lessons.copy(), boundless={*sites}))

        may_restage, wasted = True, 0
        while True:
            staged = stage(lessons, wasted)
            wasted = staged.effort
            try:
                device = self._device_for(staged)
                return Executable(staged, device, restage if may_restage else None, began)
            except (Unsupported, Fault) as obstacle:
                if isinstance(obstacle, Fault) and not staged.open_sizes:
                    raise
                log.info("%s: staging again, because of %s", self.name, obstacle.args[0])
                if staged.takes_any_size:
                    lessons.dropped.add(ANY_SIZE)
                elif staged.open_sizes:
                    lessons.keep_fixed([x.name for x in staged.open_sizes], obstacle.args[0])
                else:
                    lessons.dropped.add(FOR_KERNEL)
                    may_restage = False

    def lower(self, args: Args, kwargs: Keywords) -> jax.stages.Lowered:
        executable, (inputs, _) = self.find(args, kwargs)
        if executable.staged.is_boundless or executable.staged.open_sizes:
            # XLA gets the sizes of this call, and capacities.
            executable = self._build(self._lessons.copy(), args, kwargs, None, 0, is_for_xla=True)
            inputs = executable.match(self.function, args, kwargs)[0]  # type: ignore[assignment]
        return executable.lower(inputs)

    def _device_for(self, staged: driver.Staged) -> jax.Device | None:
        device = self.options["device"]
        if device is None:
            is_default = staged.plan.uses_jax or jax.default_backend() == "cpu"
            return None if is_default else jax.local_devices(backend="cpu")[0]
        if not isinstance(device, str):
            return device
        try:
            return jax.local_devices(backend=device.lower())[0]
        except RuntimeError:
            present = sorted({"cpu", jax.default_backend()})
            raise Refusal(
                f"for the device {device!r}, which JAX does not find here",
                f"Choose one of {present}, or install JAX's support for it.",
            ) from None


def _room(executable: Executable) -> int:
    return math.prod(size.capacity for size in executable.staged.open_sizes)


def _learn(lessons: Lessons, outgrown: Outgrown) -> str:
    """Gives the reason for compiling again."""
    if isinstance(cause := outgrown.overflow, LastChance):
        lessons.has_long_feeds = True
        return "an iterator was too long to be kept for a retry"
    if isinstance(cause, Misfit):
        lessons.results[cause.key] = *lessons.results.get(cause.key, ()), cause.sighting
        return "a call of the host gave a new kind of result"
    factor = 4
    while factor * cause.capacity < outgrown.needed:
        factor *= 2
    lessons.capacities[cause.site] = lessons.capacities.get(cause.site, 1) * factor
    return "a list or array outgrew its capacity"


def _reason(misses: list[tuple[list[str], Any]], outgrown_by: str) -> str | None:
    """What differs from the nearest program: the one that passed the most guards."""
    if any(type(change) is tuple for _, change in misses):
        return outgrown_by
    for reason in (WORN, SHORT):
        if any(change == reason for _, change in misses):
            return reason
    if not misses:
        return None
    _, change = max(misses, key=lambda miss: [*miss[0], miss[1]].index(miss[1]))
    return f"{change} changed"


def _kind_of_call(args: Args, kwargs: Keywords) -> Hashable:
    def kind(value: object) -> Any:
        if type(value) in (bool, str):
            return value
        return type(value), (value.shape, value.dtype) if isinstance(value, _ARRAYS) else None

    return tuple(kwargs), *map(kind, (*args, *kwargs.values()))
