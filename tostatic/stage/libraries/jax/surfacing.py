"""Turns JAX's control flow into our own where it hides a check or a call of the host.

Otherwise those could leave the program only by callback: out of order, and with an exception
wrapped in JAX's own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive

from tostatic.base import checks, jax_internals, jaxprs
from tostatic.runtime.host_functions import HostFunction
from tostatic.stage.core import choices, exceptions, flow, heap, outside
from tostatic.stage.core.callees import Keywords
from tostatic.stage.core.trace import Builder, Traced, recording
from tostatic.stage.loops import interrupts, rolling
from tostatic.stage.numbers import indices

Arrays = Sequence[jax.Array]
_OURS = ("with_x64", "reversible_while", "linear_map")
_CALLBACKS = ("debug_callback", "debug_print", "io_callback")
_CALLS = ("jit", "checkpoint", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call")


def restage(
    builder: Builder, primitive: Primitive, inputs: Arrays, params: Keywords
) -> Arrays | None:
    """The results, or None if the primitive is to be recorded as it is."""
    if primitive is checks.report_p:
        with builder.installed():
            flow.branch(inputs[0], lambda: call_host(params["function"], inputs[1:]))
        return []
    if primitive.name in _CALLBACKS and builder is recording.builder and not builder.patching:
        with builder.installed():
            exceptions.leave_if_failed()  # JAX's own effects know nothing of a failed check.
    bodies = tuple(params.values())
    if primitive.name == "linear_map":
        bodies = (params["map"].traced(tuple(map(jax.typeof, inputs))),)
    if not jaxprs.contains(bodies, checks.check_p.name, checks.report_p.name):
        return None
    with builder.installed():
        if primitive.name in _OURS:
            return primitive.impl(*inputs, **params)
        if primitive.name in _RULES:
            return _RULES[primitive.name](inputs, params)
        if primitive.name not in _CALLS or jaxprs.contains(bodies, "io_callback", "swap"):
            return None
        # Inlining would lose its custom derivative or its shardings, so the checks run beside it.
        if not params.get("differentiated"):
            _run(params.get("jaxpr") or params["call_jaxpr"], inputs)
        quiet = {name: checks.silenced(value) for name, value in params.items()}
        return primitive.bind(*inputs, **primitive.get_bind_params(quiet))


def heed_interrupts(builder: Builder) -> None:
    """For the primitive that was just recorded."""
    if builder is recording.builder:
        interrupts.allow_inside(builder.region.block.ops[-1])


def call_host(function: HostFunction, arrays: Sequence[object]) -> list[Traced]:
    """Record here a call of the host that was staged beneath a transformation."""
    function = dataclasses.replace(function, follows_writes=outside.writes.has_changed_objects)
    results = recording.builder.emit(
        "host_call", arrays, function=function, types=tuple(function.types)
    )
    if function.follows_writes:
        exceptions.leave_if_failed()
    return results


def _run(body: Any, inputs: Sequence[object]) -> Arrays:
    jaxpr, constants = getattr(body, "jaxpr", body), getattr(body, "consts", ())
    return _staged(jax.core.eval_jaxpr(jaxpr, constants, *inputs))


def _staged(values: Sequence[object]) -> Arrays:
    """A literal would merge as a Python number."""
    return tuple(map(recording.builder.stage_value, values))


def _cond(inputs: Arrays, params: Keywords) -> Arrays | None:
    index, *operands = inputs
    options = [(jnp.equal(index, i), body) for i, body in enumerate(params["branches"])]
    return choices.switch(options, lambda body: _run(body, operands))


def _while(inputs: Arrays, params: Keywords) -> Arrays | None:
    i, j = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    state = heap.born(heap.Places(carry=_staged(inputs[j:])))

    def test() -> jax.Array:
        return _run(params["cond_jaxpr"], [*inputs[:i], *state.carry])[0]

    def body() -> None:
        heap.write(state, "carry", _run(params["body_jaxpr"], [*inputs[i:j], *state.carry]))

    if params["cond_jaxpr"].out_avals[0].shape:  # Under `vmap`, each lane has its own answer.
        return None
    with rolling.staging_loop({}) as loop:
        rolling.roll_while(loop, test(), test, body)
    return state.carry


def _scan(inputs: Arrays, params: Keywords) -> Arrays | None:
    (i, n), length = jax_internals.scan_counts(params), params["length"]
    if jax.export.is_symbolic_dim(length):
        return None
    stacks = [jnp.zeros((length, *x.shape), x.dtype) for x in params["jaxpr"].out_avals[n:]]
    state = heap.born(heap.Places(carry=_staged([*inputs[i : i + n], *stacks])))

    def body(trip: object) -> None:
        at = length - 1 - indices.data(trip) if params["reverse"] else indices.data(trip)
        rows = [lax.dynamic_index_in_dim(x, at, keepdims=False) for x in inputs[i + n :]]
        results = _run(params["jaxpr"], [*inputs[:i], *state.carry[:n], *rows])
        pairs = zip(state.carry[n:], results[n:])
        stacks = [lax.dynamic_update_index_in_dim(stack, row, at, 0) for stack, row in pairs]
        heap.write(state, "carry", (*results[:n], *stacks))

    with rolling.staging_loop({}) as loop:
        rolling.for_loop(loop, length, body, rolls=True)
    return state.carry


_RULES = {"cond": _cond, "while": _while, "scan": _scan}
