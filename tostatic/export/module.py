"""One of the programs in a file, and how it runs: by itself, or beneath a transformation."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from tostatic.backends import subnormals
from tostatic.backends.xla import eager, wide
from tostatic.base import dtypes, jax_internals
from tostatic.errors import ArtifactError, ConversionError, Refusal, RunError
from tostatic.export import batching, patterns
from tostatic.export.holders import Holders
from tostatic.export.saved import STATE, SavedEntry
from tostatic.ir.failures import CODE_BITS
from tostatic.runtime import donation, endings, launching, placement
from tostatic.runtime.interrupts import NEVER
from tostatic.runtime.plan import Plan
from tostatic.runtime.runner import Inputs, Outcome, Runner
from tostatic.runtime.steps import Run


class Module:
    """A program, and its runners. Entries that differ only in their weights share it.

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

    def takes(self, sizes: patterns.Sizes) -> bool:
        """Whether it is for these open sizes."""
        if rooms := self.saved.rooms:
            return all(self.saved.least <= sizes[name][0] <= most for name, _, most in rooms)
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

    def run(self, found: patterns.Found) -> object:
        found.mutable.clear()  # An object that anything else holds keeps its arrays.
        return self._runner_for(found.inputs).run(found.inputs, found.kept)

    def _runner_for(self, inputs: Inputs) -> Runner:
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

        given = None if is_stopped or self._device else self._donation()

        def program(*inputs: jax.Array) -> list[jax.Array]:
            code, detail, *outputs = self._call(*inputs)
            status = detail << CODE_BITS | code.astype(np.int64)
            return [*(given.in_jaxs_order(outputs) if given else outputs), status]

        is_apart = self.saved.has_subnormals and self._is_on_cpu and subnormals.can_be_kept()
        jitted = jax.jit(program, donate_argnums=given.inputs if given else ())
        if is_stopped:
            start = eager.stoppable(program, is_apart)
        else:
            start = subnormals.jit(program) if is_apart else jitted

        def launch(*inputs: jax.typing.ArrayLike) -> Outcome:
            try:
                *outputs, status = start(*self._padded(inputs), *flags)
            except Exception:
                self._require_readable()
                raise
            return status if is_awaited else None, outputs

        def compiled(inputs: Inputs) -> jax.stages.Compiled:
            self._require_readable()
            return jitted.lower(*self._padded(inputs), *[NEVER] * self.plan.polls).compile()

        plan = dataclasses.replace(self.plan, polls=polls)
        if given:
            return _DonatingRunner(plan, launch, given, compiled, bool(self._symbols))
        runner = Runner(plan, launch, None if is_apart else self._device, True)
        runner.is_apart = is_apart
        return runner

    def _require_readable(self) -> None:
        with self._reading():  # JAX reads the module only when it is first used.
            self.exported.mlir_module()

    def _donation(self) -> donation.Donation | None:
        replaced = dict(self.saved.replaced)
        if not donation.is_worthwhile([self.types[at] for at in replaced]):
            return None
        count = len(self.exported.out_avals) - 2
        return donation.Donation(replaced, count, Holders(self.plan, [*replaced]))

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


class _DonatingRunner(Runner):
    """compiled: gives the program for these inputs. has_symbols: it depends on their shapes."""

    def __init__(
        self,
        plan: Plan,
        launch: Callable[..., Outcome],
        given: donation.Donation,
        compiled: Callable[[Inputs], jax.stages.Compiled],
        has_symbols: bool,
    ) -> None:
        super().__init__(plan, launch, None, True)
        self.donation = self._given = given
        self._compiled, self._has_symbols = compiled, has_symbols
        self._prepared: dict[object, int] = {}

    def prepare(self, inputs: Inputs) -> None:
        shapes = self._has_symbols and tuple(map(np.shape, inputs))
        if shapes not in self._prepared:
            with self.settings():
                self._prepared[shapes] = self._given.room_for(self._compiled(inputs))
        self._given.room = self._prepared[shapes]
