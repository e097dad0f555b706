"""One function of a loaded program: fitting a call to it, and running it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from tostatic.backends.xla import eager, wide
from tostatic.base import dtypes, jax_internals
from tostatic.errors import ArtifactError, ConversionError, Refusal, RunError
from tostatic.export import batching, patterns, schema
from tostatic.export.saved import STATE, SavedEntry
from tostatic.ir.failures import CODE_BITS, Overflow
from tostatic.runtime import endings, launching, placement, strictness
from tostatic.runtime.interrupts import NEVER
from tostatic.runtime.runner import Inputs, Outcome, Runner
from tostatic.runtime.steps import Run
from tostatic.runtime.storage import UNBOUND


class Entry:
    """One function of a loaded program. input_spec: what it was saved for, by parameter."""

    _trace: object = None  # The one in which its state was copied, and whose tracers that may hold.

    def __init__(
        self, name: str, saved: SavedEntry, state: dict[str, object], jax_version: str
    ) -> None:
        self.name, self.saved, self.state = name, saved, state
        self.input_spec, self._patterns = saved.input_spec, dict(saved.arguments)
        self._positional = list(self._patterns)[: saved.positional]
        self._module = _Module(name, saved, jax_version)
        self.platforms = self._module.exported.platforms
        self.has_gradients = self._module.has_gradients
        self._others = [Entry(name, x, state, jax_version) for x in saved.others]
        self._strict: Entry | None = None
        if isinstance(saved.strict, SavedEntry):
            self._strict = Entry(name, saved.strict, state, jax_version)

    def on(self, state: dict[str, object]) -> Entry:
        """The same program, with other weights and state."""
        other = copy.copy(self)
        other.state, other._strict = state, self._strict and self._strict.on(state)
        other._others = [x.on(state) for x in self._others]
        other._trace = get_opaque_trace_state()
        return other

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if launching.is_forked:
            raise RunError(f"cannot run `{self.name}` {launching.FORKED}. {launching.SPAWN}")
        if self.saved.strict and not strictness.is_lax(strictness.callers_strictness()):
            if self._strict:
                return self._strict(*args, **kwargs)
            raise RunError(
                f"`{self.name}` cannot follow your `np.errstate` or your filters of warnings "
                f"({self.saved.strict!s:.300}). Call it under the default ones."
            )
        found = self.find(args, kwargs)
        sizes, error = found.sizes, None
        for entry in (self, *self._others):
            module = entry._module
            if not module.takes(sizes):
                continue
            found = found if entry is self else entry.find(args, kwargs)
            if jax_internals.is_tracing():
                return module.run_traced(found, self._trace == get_opaque_trace_state())
            try:
                return module.runner_for(found.inputs).run(found.inputs, found.kept)
            except endings.Outgrown as outgrown:
                problem = schema.outgrew(cast(Overflow, outgrown.overflow))
                error = endings.located(RunError(problem), outgrown.location)
        raise error or self._unsaved(sizes)

    def _unsaved(self, sizes: Mapping[str, tuple[int, str]]) -> ValueError:
        size, path = (max if self.saved.rooms else min)(sizes.values())
        problem = f"`{path}` has an open size of {size}"
        if not size:
            return ValueError(f"{problem}, for which `{self.name}` could not be saved")
        most = max(x.saved.rooms[0][2] for x in (self, *self._others))
        return ValueError(f"{problem}, and `{self.name}` was saved for up to {most}")

    def find(
        self, args: Sequence[object], kwargs: Mapping[str, object], with_weights: bool = True
    ) -> patterns.Found:
        """The program's inputs for a call, or an error that says what does not fit."""
        saved, given = self.saved, dict(zip(self._positional, args), **kwargs)
        is_each_once, given = len(given) == len(args) + len(kwargs), saved.defaults | given
        if given.keys() != self._patterns.keys() or not is_each_once:
            raise TypeError(
                f"`{self.name}` takes {list(self._patterns)}, but was given {len(args)} by "
                f"position and {list(kwargs)} by keyword"
            )
        types = self._module.types
        found = patterns.Found([None] * len(types), {STATE: self.state}, types)
        if saved.answers is not None:
            found.inputs[saved.answers] = strictness.answers(saved.questions)
        for name, pattern in self._patterns.items():
            pattern(given[name], found)
        for name, position, _ in saved.rooms:
            found.inputs[position] = np.int64(found.sizes[name][0])
        for value, path in found.mutable if saved.in_c_order else ():
            if type(value) is np.ndarray and not value.flags.c_contiguous:
                raise ValueError(
                    f"`{path}` must be C-contiguous, because `{self.name}` writes to an array that "
                    "is a view or a copy, depending on the order in memory"
                )
        try:
            for name, pattern in saved.weights if with_weights else ():
                pattern(self.state.get(name, UNBOUND), found)
        except (TypeError, ValueError) as error:
            raise RunError(f"the state no longer fits the saved program: {error}") from error
        if saved.plan.writes or saved.all_distinct:
            self._require_apart(found)
        return found

    def _require_apart(self, found: patterns.Found) -> None:
        """The program was staged for objects that are distinct."""
        written = {id(found.kept.get(write.owner)) for write in self.saved.plan.writes}
        for position, (target, path) in enumerate(found.mutable):
            is_filled = id(target) in written and type(target) is np.ndarray
            if id(target) in written or self.saved.all_distinct:
                for other, name in found.mutable[:position] + found.mutable[position + 1 :]:
                    overlaps = is_filled and type(other) is np.ndarray
                    if other is target or (overlaps and np.shares_memory(other, target)):
                        raise ValueError(f"`{path}` must not share memory with `{name}`")


class _Module:
    """An entry's program, and its runners. Entries that differ only in their weights share it.

    types: those of its inputs, less the flag for Ctrl-C.
    """

    def __init__(self, name: str, saved: SavedEntry, jax_version: str) -> None:
        self.name, self.saved, self.plan, self.jax_version = name, saved, saved.plan, jax_version
        serialised = bytearray(saved.module.data)
        with self._reading():
            self.exported = exported = jax.export.deserialize(serialised)
            self.has_gradients = exported.has_vjp()
        self.types = exported.in_avals[: len(exported.in_avals) - self.plan.polls]
        self._symbols = {str(n) for x in self.types for n in x.shape if not isinstance(n, int)}
        self._jitted, self._memo = jax.jit(self._call), eager.Memo()
        self._runners: dict[bool, Runner] = {}

    def takes(self, sizes: Mapping[str, tuple[int, str]]) -> bool:
        """Whether it is for these open sizes."""
        if self.saved.rooms:
            return all(sizes[name][0] <= capacity for name, _, capacity in self.saved.rooms)
        return all(bool(size) == (name in self._symbols) for name, (size, _) in sizes.items())

    def _padded(self, inputs: Inputs) -> Inputs:
        if not self.saved.rooms:
            return inputs
        arrays = zip(inputs, self.types)
        return [
            *(launching.padded(x, type.shape) for x, type in arrays),
            *inputs[len(self.types) :],
        ]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise ArtifactError(
                f"`{self.name}` was saved with JAX {self.jax_version!s:.40}, and the installed "
                f"JAX {jax.__version__} cannot read it ({type(error).__name__}: {error!s:.200})"
            ) from error

    def _call(self, *inputs: jax.typing.ArrayLike) -> list[jax.Array]:
        """JAX 0.10 does not keep weak types in what it serialises."""
        code, detail, *outputs = self.exported.call(*inputs)
        for position in self.saved.weak_outputs:
            outputs[position] = dtypes.cast(outputs[position], outputs[position].dtype, weak=True)
        return [code, detail, *outputs]

    @functools.cached_property
    def _batchable(self) -> batching.Function:
        return batching.item_by_item(self._jitted)

    @functools.cached_property
    def _loops(self) -> bool:
        may_be_long = self.plan.polls or self.saved.runs_unpolled
        return may_be_long and jax_internals.has_loops(self.exported)

    @functools.cached_property
    def _device(self) -> jax.Device | None:
        """As for a compiled function, a program with only NumPy's arrays runs on the CPU."""
        here, platforms = jax.export.default_export_platform(), self.exported.platforms
        if "cpu" in platforms and here != "cpu" and not (here in platforms and self.plan.uses_jax):
            return jax.local_devices(backend="cpu")[0]
        if here not in platforms:
            raise RunError(f"`{self.name}` was saved for {list(platforms)}, not for {here}")
        return None

    @functools.cached_property
    def _is_on_cpu(self) -> bool:
        return bool(self._device) or jax.default_backend() == "cpu"

    def runner_for(self, inputs: Inputs) -> Runner:
        polls = self.plan.polls and self._loops and self._is_on_cpu
        if polls and placement.matters():  # Its own polls are for one device.
            polls = not any(isinstance(x, jax.Array) and len(x.devices()) > 1 for x in inputs)
        if polls not in self._runners:
            self._runners[polls] = self._runner(polls)
        return self._runners[polls]

    def _runner(self, polls: bool) -> Runner:
        """polls: whether Ctrl-C is to use the program's own flag. If not, it may be given one."""
        flags = [NEVER] * (self.plan.polls and not polls)
        is_stopped = self._loops and self._is_on_cpu and not polls
        # An accelerator's queue is worth keeping full, and it allocates at once.
        is_awaited = self._is_on_cpu or not all(stop.is_poll for stop in self.plan.stops)

        @eager.stoppable if is_stopped else jax.jit
        def program(*inputs: jax.Array) -> list[jax.Array]:
            code, detail, *outputs = self._call(*inputs)
            return [detail << CODE_BITS | code.astype(np.int64), *outputs]

        def launch(*inputs: jax.typing.ArrayLike) -> Outcome:
            try:
                status, *outputs = program(*self._padded(inputs), *flags)
            except Exception:
                with self._reading():  # JAX reads the module only now.
                    self.exported.mlir_module()
                raise
            return status if is_awaited else None, outputs

        return Runner(dataclasses.replace(self.plan, polls=polls), launch, self._device, True)

    def run_traced(self, found: patterns.Found, owns_state: bool) -> object:
        """Beneath the caller's `jit`, `grad` or `vmap`, a failure is a `check`.

        owns_state: its state is a copy that was made there, and so may be replaced.
        """
        plan, traces = self.plan, set(jax_internals.traces())
        if plan.writes and all(x.owner == STATE for x in plan.writes) and not owns_state:
            raise ConversionError(
                f"cannot transform `{self.name}`, which writes to its state. Call "
                "`tuned = program.with_weights(...)` there, and return `tuned.weights.state`."
            )
        if (
            any(x.owner != STATE for x in plan.writes)
            or sum(not ending.failure for ending in plan.endings) != 1
        ):
            raise ConversionError(
                f"cannot transform `{self.name}`, which writes to arguments or containers, or "
                "returns values of several kinds. Save an entry point that only returns arrays."
            )
        with jax.enable_x64(True):
            inputs = launching.copied([*self._padded(found.inputs), *[NEVER] * plan.polls])
            if traces & {"vmap", "other"}:  # What is jitted now may be batched later.
                code, detail, *outputs = self._batchable(*inputs)
            elif self._loops and eager.is_possible():
                code, detail, *outputs = wide.call_jitted(self._jitted, inputs, self._memo)
            else:
                code, detail, *outputs = self._jitted(*inputs)
            detail = detail.astype(np.int32)
        endings.stop_by_checks(plan.stops, (code, detail))
        # With that flag, it never ends by Ctrl-C.
        left = [x for x in plan.endings if not (x.failure and x.failure.error is KeyboardInterrupt)]
        try:
            plan = dataclasses.replace(plan, endings=left)
            return endings.end_by_checks(plan, Run(outputs, found.kept))
        except Refusal as refusal:
            raise ConversionError(f"cannot compile {refusal.what}. {refusal.advice}") from None
