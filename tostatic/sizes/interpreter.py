"""Runs a jaxpr that has symbolic dimensions on padded buffers."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from tostatic.base import jax_internals, jaxprs
from tostatic.sizes import formulas
from tostatic.sizes.dims import Dims
from tostatic.sizes.meanings import Run
from tostatic.sizes.padded import Array, Padded, parts, sized
from tostatic.sizes.rules import RULES, WITH_BODIES
from tostatic.sizes.step import ADVICE, Scope, Slopes, Step, type_of

__all__ = ["ADVICE", "INLINED", "evaluate", "walk"]

# Calls that are replaced by their bodies, and the parameter that holds the body.
INLINED = {"jit": "jaxpr", "closed_call": "call_jaxpr", "composite": "jaxpr"}
# These must do nothing where the scope is not active.
_HEEDING = ("check", "while", jaxprs.PYTHON_LOOP)
_symbolic: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_jitted_bodies: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


def walk(eqns: Sequence[JaxprEqn]) -> Iterator[JaxprEqn]:
    """The equations, and all that are nested in them."""
    for eqn in eqns:
        yield eqn
        for param in jax.tree.leaves(list(eqn.params.values())):
            yield from walk(getattr(param, "eqns", ()))


def _is_symbolic(eqn: JaxprEqn) -> bool:
    shapes = (getattr(var.aval, "shape", ()) for var in (*eqn.invars, *eqn.outvars))
    if any(map(_has_symbols, shapes)) or any(map(_has_symbols, eqn.params.values())):
        return True
    is_map = eqn.primitive.name == "linear_map"
    return is_map and _has_symbols(eqn.params["map"].traced(tuple(map(type_of, eqn.invars))))


def _has_symbols(param: Any) -> bool:
    if isinstance(param, tuple | list):
        return any(map(_has_symbols, param))
    if not isinstance(param, ClosedJaxpr | Jaxpr):
        return jax.export.is_symbolic_dim(param)
    if (jaxpr := getattr(param, "jaxpr", param)) not in _symbolic:
        _symbolic[jaxpr] = any(map(_is_symbolic, jaxpr.eqns))
    return _symbolic[jaxpr]


def evaluate(
    jaxpr: Any,
    args: Sequence[Any],
    dims: Dims,
    active: Any,
    consts: Sequence[Any] | None = None,
    is_jax: bool = False,
) -> list[Any]:
    """The results of a jaxpr, as buffers. Its checks can fail only if `active` is true.

    is_jax: whether they must round as in plain JAX, and not each op on its own.
    """
    slopes = Slopes.NONE if formulas.current().is_final else Slopes.TAKEN
    scope = Scope(_interpret, dims, jax.enable_x64.value, active, slopes, is_jax)
    return _interpret(scope, jaxpr, args, consts)


def _interpret(
    scope: Scope, jaxpr: Any, args: Sequence[Any], consts: Sequence[Any] | None = None
) -> list[Any]:
    def step(eqn: JaxprEqn, buffers: Sequence[Any]) -> Sequence[Any]:
        name, is_constant = eqn.primitive.name, scope.follows_from_sizes(eqn, buffers)
        is_flat = name == "stop_gradient" or not any(map(scope.has_slope, buffers))
        results = _run(Step(eqn, scope), list(buffers))
        results = results if isinstance(results, list | tuple) else [results]
        if not eqn.effects:
            scope.flat.update({id(x): x for x in results if is_flat})
            scope.constants.update({id(x): x for x in results if is_constant})
        return results

    closed = jaxpr if isinstance(jaxpr, ClosedJaxpr) else ClosedJaxpr(jaxpr, ())
    return jaxprs.evaluate(closed, args, step, consts)


def _run(step: Step, buffers: list[Any]) -> Any:
    eqn, scope, name = step.eqn, step.scope, step.eqn.primitive.name
    if name == "check" and scope.active is not True:
        return step.bind(buffers[0] | ~scope.active, *buffers[1:])
    is_fixed = not _is_symbolic(eqn) and not _heeds_active(step)
    if is_fixed and not (name in ("div", "jit") and any(id(x) in scope.constants for x in buffers)):
        return step.bind(*buffers)
    if name == "jit" and scope.is_jax and not scope.is_whole:
        return _jitted(step, buffers)
    if name in INLINED:
        return scope.evaluate(eqn.params[INLINED[name]], buffers)
    if name not in RULES and name not in WITH_BODIES:
        return scope.evaluate(_lowered(step), buffers)
    with jax.enable_x64(True):
        if name in WITH_BODIES:
            return _as_results(step, WITH_BODIES[name](step, *buffers))
        operands = [
            sized(_typed(buffer, var), map(scope.dims.size, type_of(var).shape))
            for buffer, var in zip(buffers, eqn.invars)
        ]
        arguments = None if Run().ops is None else _true_arguments(step, operands)
        run = Run()
        buffers = _as_results(step, RULES[name](step, *operands))
        run.means("sized", arguments, buffers, rule=name)
        return buffers


def _jitted(step: Step, buffers: list[Any]) -> list[Any]:
    """A jitted call stays one, so that it rounds as on fixed shapes, and is replayed only once."""
    scope, (values, rebuilt) = step.scope, step.scope.detached()
    moving, body = tuple(map(scope.has_slope, buffers)), weakref.ref(step.params["jaxpr"])
    known = _jitted_bodies.setdefault(step.params["jaxpr"], {})

    def run(values: list[Any], operands: list[Any]) -> list[Any]:
        inner = rebuilt(values, is_whole=True)
        inner.flat.update({id(x): x for x, is_moving in zip(operands, moving) if not is_moving})
        with jax.enable_x64(inner.x64):
            return inner.evaluate(body(), operands)

    if (key := (scope.kind, moving)) not in known:
        run.__name__ = run.__qualname__ = step.params["name"]
        known[key] = jax.jit(run)
    with jax.enable_x64(True):
        return known[key](values, list(map(step.exact, buffers, step.eqn.invars)))


def _lowered(step: Step) -> ClosedJaxpr:
    try:
        jaxpr = jax_internals.lowered_jaxpr(step.eqn)
    except Exception:  # It needs a fixed size.
        jaxpr = None
    if jaxpr is None:
        raise step.refusal()
    return jaxpr


def _heeds_active(step: Step) -> bool:
    name, params = step.eqn.primitive.name, step.params
    if step.scope.active is True or not (name in INLINED or name in WITH_BODIES):
        return False
    if params.get("records"):  # The derivative that reads the record is left as it is too.
        return False
    return name in _HEEDING or jaxprs.contains(tuple(params.values()), *_HEEDING)


def _typed(buffer: Any, var: Any) -> Any:
    """A literal may be a Python number."""
    return buffer if hasattr(buffer, "shape") else np.asarray(buffer, var.aval.dtype)


def _as_results(step: Step, results: Any) -> list[Any]:
    results = results if step.eqn.primitive.multiple_results else [results]
    return [step.exact(*pair) for pair in zip(results, step.eqn.outvars, strict=True)]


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
        "sizes": [tuple(map(true, type_of(var).shape)) for var in step.eqn.outvars],
    }
