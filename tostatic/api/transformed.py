"""Runs programs beneath JAX's transformations: the caller's own, or one inside compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from tostatic.backends.interface import Target
from tostatic.backends.xla import eager, host, nested, wide
from tostatic.backends.xla.lowering import lower
from tostatic.base import jax_internals
from tostatic.base.checks import report_p
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal, our_fault
from tostatic.ir.program import Const, Op, Program, Var
from tostatic.runtime import endings, interrupts
from tostatic.runtime.host_functions import HostFunction
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.plan import Stop
from tostatic.runtime.steps import Kept, Run
from tostatic.stage.core.trace import Builder, recording
from tostatic.stage.libraries.jax import surfacing


class Transformable:
    """A program lowered so that it can be differentiated and batched.

    is_long: whether Ctrl-C should be able to stop its loops.
    """

    def __init__(self, program: Program, is_reused: bool, is_long: bool = False) -> None:
        with our_fault():
            self.lowered = lowered = lower(program, Target(is_final=False))
        self.program, self.failures = lowered.program, lowered.failures
        self.stops = list(map(Stop.of, self.failures))
        self.host_calls = [op for op in self.failures if op.name == "host_call"]

        def run(*inputs: Any) -> Any:
            return nested.evaluate(lowered, inputs)

        run.__name__ = program.name
        # With x64 off, `jit` would narrow a 64-bit input.
        is_wide = any(str(var.type.dtype).endswith(("64", "128")) for var in program.inputs)
        may_jit = is_reused and (jax.enable_x64.value or not is_wide)
        # Without `jit`, an exception may also be the caller's transformation's own.
        self.run: Any = jax.jit(our_fault()(run)) if may_jit else run
        self.is_long, self.memo = is_long, eager.Memo() if may_jit else None

    def __call__(self, inputs: Sequence[ArrayLike], kept: Kept | None = None) -> tuple[Any, Any]:
        """The status and the results.

        kept: the outside objects, if no Program around this one will call the host for it.
        """
        if self.host_calls:
            return self._with_host(inputs, kept)
        if self.is_long and self.memo and eager.is_possible():
            return wide.call_jitted(self.run, inputs, self.memo)
        return self.run(*inputs)

    def _with_host(self, inputs: Sequence[ArrayLike], kept: Kept | None) -> Any:
        """Calls that come first and get no transformed value are made before all else.

        The others can give no result, since a derivative may run their code again.
        """
        values = {
            var: value
            for var, value in zip(self.program.inputs, inputs)
            if not is_tracer(value) or (kept is None and recording.builder.owns(value))
        }
        early = self._early_calls(set(values))
        _require_supported(early, [op for op in self.host_calls if op not in early])
        made: dict[HostFunction, list[Any]] = {}
        streams = HostObjects()
        flag = interrupts.flag_of_this_thread()

        def call_now(function: HostFunction, arrays: list[Any]) -> list[Any]:
            if kept is not None:
                with jax.core.eval_context():
                    return function.padded(function(Run(arrays, kept, streams)))
            with recording.builder.installed():
                return surfacing.call_host(function, arrays)

        def unless_stopped(function: HostFunction, arrays: list[Any]) -> None:
            if not flag[0]:  # After Ctrl-C, the program runs on with the results of half a loop.
                call_now(function, arrays)

        def call_later(function: HostFunction, enabled: Any, arrays: list[Any]) -> list[Any]:
            if function not in made and kept is None:
                report_p.bind(enabled, *map(jax.lax.stop_gradient, arrays), function=function)
            elif function not in made:
                host.notify(functools.partial(unless_stopped, function), enabled, arrays)
            return made.get(function, [])

        for op in early:
            arrays = [x.value if isinstance(x, Const) else values[x] for x in op.inputs]
            made[op.attrs["function"]] = results = call_now(op.attrs["function"], arrays)
            values.update(zip(op.outputs, results))
        outcome = nested.evaluate(self.lowered, inputs, call_later, self.is_long)
        if kept is not None:
            jax.effects_barrier()
        return outcome

    def _early_calls(self, known: set[Var]) -> list[Op]:
        calls, outermost = [], set(self.program.body.ops)
        for op in self.failures:
            is_ready = all(isinstance(x, Const) or x in known for x in op.inputs)
            if op.name != "host_call" or op not in outermost or not is_ready:
                break
            calls.append(op)
            known.update(op.outputs)
        return calls


def _require_supported(early: list[Op], deferred: list[Op]) -> None:
    others = set(jax_internals.traces(own=Builder)) - {"run", "derivative", "linear"}
    if others - {"vmap"}:
        what = "beneath `jit`, `scan` or the like, which would run it only while tracing"
    elif others and deferred:
        what = "that depends on values beneath `vmap`"
    elif any(op.outputs for op in deferred):
        what = "whose result is used, in a branch, in a loop or on values beneath `grad`"
    else:
        return
    culprit = max(deferred or early, key=lambda op: bool(op.outputs))
    raise Refusal(
        f"a call of `{culprit.attrs['function']}` on the host {what}",
        "Use `jax.debug.print`, `jax.random` or `jax.scipy`, or move it out of the transformation.",
    )


def run_nested(
    program: Program, inputs: Sequence[ArrayLike], take: Callable[[list[jax.Array]], None]
) -> None:
    transformable = Transformable(program, is_reused=False)
    status, results = transformable(inputs)
    take(results)
    endings.stop_by_checks(transformable.stops, status)
