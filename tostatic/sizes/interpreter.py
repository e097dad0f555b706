"""Runs a jaxpr that has symbolic dimensions on padded buffers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from tostatic.base import jaxprs
from tostatic.errors import Refusal
from tostatic.sizes.dims import Dims
from tostatic.sizes.meanings import Run
from tostatic.sizes.padded import Array, Padded, pad_to, parts, sized
from tostatic.sizes.rules import RULES, Step

# Calls that are replaced by their bodies, and the parameter that holds the body.
INLINED = {"jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr"}
ADVICE = (
    "Work on the whole array and mask it with `where`, or pass the size as an int: "
    "each new value compiles once."
)


def walk(eqns: Sequence[JaxprEqn]) -> Iterator[JaxprEqn]:
    """The equations, and all that are nested in them."""
    for eqn in eqns:
        yield eqn
        for param in jax.tree.leaves(list(eqn.params.values())):
            yield from walk(getattr(param, "eqns", ()))


def _is_symbolic(eqn: JaxprEqn) -> bool:
    shapes = [getattr(var.aval, "shape", ()) for var in (*eqn.invars, *eqn.outvars)]
    return any(map(jax.export.is_symbolic_dim, jax.tree.leaves([shapes, *eqn.params.values()])))


def evaluate(
    jaxpr: Any, args: Sequence[Any], dims: Dims, active: Any, consts: Sequence[Any] | None = None
) -> list[Any]:
    """The results of a jaxpr, as buffers. Its checks can fail only if `active` is true."""

    def step(eqn: JaxprEqn, buffers: Sequence[Any]) -> Sequence[Any]:
        results = _run(Step(eqn, dims), list(buffers), active)
        return results if isinstance(results, list | tuple) else [results]

    closed = jaxpr if isinstance(jaxpr, ClosedJaxpr) else ClosedJaxpr(jaxpr, ())
    return jaxprs.evaluate(closed, args, step, consts)


def _run(step: Step, buffers: list[Any], active: Any) -> Any:
    eqn, dims, name = step.eqn, step.dims, step.eqn.primitive.name
    if name in INLINED:
        return evaluate(eqn.params[INLINED[name]], buffers, dims, active)
    if name == "check" and active is not True:
        return step.bind(buffers[0] | ~active, *buffers[1:])
    if not any(map(_is_symbolic, walk([eqn]))):
        return step.bind(*buffers)
    if name == "custom_jvp_call":
        return _custom_jvp(step, buffers, active)
    if name == "cond":
        return _cond(step, buffers, active)
    if name not in RULES:
        raise Refusal(f"JAX's `{name}` on an array of run-time size", ADVICE)
    with jax.enable_x64(True):
        operands = [
            sized(buffer, map(dims.size, var.aval.shape))
            for buffer, var in zip(buffers, eqn.invars)
        ]
        arguments, run = _true_arguments(step, operands), Run()
        results = RULES[name](step, *operands)
        buffers = [
            pad_to(parts(result)[0], tuple(map(dims.capacity, var.aval.shape)))
            for result, var in zip(
                results if eqn.primitive.multiple_results else [results], eqn.outvars
            )
        ]
        run.means("sized", arguments, buffers, rule=name)
        return buffers


def _true_arguments(step: Step, operands: Sequence[Array]) -> dict[str, object]:
    """The equation with a run-time size for each symbolic one."""

    def true(value: Any) -> Any:
        return step.dims.size(value) if jax.export.is_symbolic_dim(value) else value

    def typed(operand: Array, var: Any) -> Padded:
        data, sizes = parts(operand)
        return Padded(
            data if isinstance(data, jax.Array) else np.asarray(data, var.aval.dtype), sizes
        )  # type: ignore[arg-type]

    return {
        "operands": list(map(typed, operands, step.eqn.invars)),
        "params": jax.tree.map(true, dict(step.params)),
        "sizes": [tuple(map(true, var.aval.shape)) for var in step.eqn.outvars],
    }


def _cond(step: Step, buffers: list[Any], active: Any) -> Any:
    index, *operands = buffers
    arms = [
        partial(evaluate, arm, dims=step.dims, active=active) for arm in step.params["branches"]
    ]
    platforms = step.params.get("branches_platforms") or ()
    if None in platforms:  # The arm for any platform will do.
        return arms[platforms.index(None)](operands)
    return jax.lax.switch(index, arms, operands)


def _custom_jvp(step: Step, buffers: list[Any], active: Any) -> Any:
    """Replay the rule as well as the body: the body of `relu` or `logaddexp` has other slopes."""
    eqn, x64 = step.eqn, jax.enable_x64.value
    # Copies without tracers, because the rule is called after this trace has ended.
    dims = dataclasses.replace(step.dims, sizes=[np.int64(0)] * len(step.dims.sizes))
    types = [var.aval for var in eqn.invars]
    first = eqn.params.get("num_consts", 0)
    varying = [at for at in range(first, len(types)) if _has_slope(types[at])]

    def symbolic_jvp(primals: list[Any], tangents: list[Any]) -> list[Any]:
        def body(*changed: Any) -> list[Any]:
            operands = dict(enumerate(primals)) | dict(zip(varying, changed))
            return [out for out in Step(eqn, dims).bind(*operands.values()) if _has_slope(out)]

        return jax.jvp(body, [primals[at] for at in varying], tangents)[1]

    @jax.custom_jvp
    def function(sizes: list[Any], active: Any, operands: list[Any]) -> list[Any]:
        own = dataclasses.replace(dims, sizes=sizes)
        return evaluate(eqn.params["call_jaxpr"], operands, own, active)

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        sizes, _, operands = primals
        with jax.enable_x64(x64):
            jaxpr = jax.make_jaxpr(symbolic_jvp)(types, [types[at] for at in varying])
            args = [*operands, *(tangents[2][at] for at in varying)]
            # The call of `function` below makes the checks.
            own = dataclasses.replace(dims, sizes=sizes)
            slopes = iter(evaluate(jaxpr, args, own, np.False_))
        with jax.enable_x64(True):
            results = function(*primals)
        return results, [
            next(slopes) if _has_slope(out) else np.zeros(out.shape, jax.dtypes.float0)
            for out in results
        ]

    with jax.enable_x64(True):
        return function(step.dims.sizes, active, buffers)


def _has_slope(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.inexact)
