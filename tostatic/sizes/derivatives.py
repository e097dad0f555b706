"""Calls that have a derivative of their own, which is replayed too. These rules take bare buffers.

JAX asks for a derivative after the trace has ended, so the functions here hold no tracer.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from tostatic.base import checks, forward_rules
from tostatic.sizes.padded import sized
from tostatic.sizes.step import Scope, Slopes, Step, is_inexact, table, type_of

Buffers = Sequence[Any]


class _Call:
    """An equation as a function of the operands that have a slope, on symbolic shapes."""

    def __init__(self, eqn: JaxprEqn, x64: bool) -> None:
        self.eqn, self.x64 = eqn, x64
        self.types = list(map(type_of, eqn.invars))
        self.results = list(map(type_of, eqn.outvars))
        operands = range(eqn.params.get("num_consts", 0), len(self.types))
        self.varying = [at for at in operands if is_inexact(self.types[at])]

    @property
    def body(self) -> Any:
        params = self.eqn.params
        if "map" in params:
            return params["map"].traced(tuple(self.types))
        if "call_jaxpr" in params:
            return params["call_jaxpr"]
        return self.traced(functools.partial(self.eqn.primitive.impl, **params), *self.types)

    def moving(self, operands: Buffers) -> list[Any]:
        return [operands[at] for at in self.varying]

    def run(self, operands: Buffers, *moving: Any) -> tuple[list[Any], list[Any]]:
        """The results that have a slope, and all of them."""
        primitive, given = self.eqn.primitive, dict(enumerate(operands))
        given.update(zip(self.varying, moving))
        results = primitive.bind(*given.values(), **primitive.get_bind_params(self.eqn.params))
        return list(filter(is_inexact, results)), list(results)

    def traced(self, function: Any, *types: Any) -> Any:
        with jax.enable_x64(self.x64):
            return jax.make_jaxpr(function)(*types)


def _cleared(scope: Scope, buffers: Buffers, types: Sequence[Any]) -> list[Any]:
    arrays = (sized(x, map(scope.dims.size, type.shape)) for x, type in zip(buffers, types))
    return list(map(scope.filled, arrays))


def _custom_jvp(step: Step, *operands: Any) -> Any:
    """The body of `relu` or `logaddexp` has other slopes than its rule."""
    call, (values, rebuilt) = _Call(step.eqn, step.scope.x64), step.scope.detached()

    def symbolic(operands: Buffers, tangents: Buffers) -> list[Any]:
        run = functools.partial(call.run, operands)
        return jax.jvp(run, call.moving(operands), list(tangents), has_aux=True)[1]

    def by_rule(*operands: Any) -> list[Any]:
        run, moving = functools.partial(call.run, operands), call.moving(operands)
        return jax.jvp(run, moving, moving, has_aux=True)[2]

    def body(values: Buffers, operands: Buffers) -> list[Any]:
        with jax.enable_x64(True):
            return rebuilt(values, slopes=Slopes.NONE).evaluate(call.body, operands)

    if has_own_values := forward_rules.is_foreign(step.eqn.params):
        body.__name__ = forward_rules.WITH_OWN_VALUES
    function = jax.custom_jvp(body)

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        # The results, below, make the checks.
        jaxpr = checks.silenced(call.traced(symbolic, call.types, call.moving(call.types)))
        with jax.enable_x64(True):
            scope = rebuilt(primals[0], slopes=Slopes.TRANSPOSED)
            slopes = iter(scope.evaluate(jaxpr, [*primals[1], *call.moving(tangents[1])]))
            if has_own_values:
                scope = rebuilt(primals[0], slopes=Slopes.TAKEN)
                results = scope.evaluate(call.traced(by_rule, *call.types), primals[1])
            else:
                results = function(*primals)
        return results, [
            next(slopes) if is_inexact(x) else np.zeros(x.shape, jax.dtypes.float0) for x in results
        ]

    return function(values, list(map(step.exact, operands, step.eqn.invars)))


def custom_vjp(step: Step, *operands: Any) -> Any:
    call, (values, rebuilt) = _Call(step.eqn, step.scope.x64), step.scope.detached()

    @functools.cache
    def passes() -> tuple[Any, Any]:
        """The jaxprs that go forward, to the results and the residuals, and backward."""
        trees = []

        def forward(*operands: Any) -> list[Any]:
            run = functools.partial(call.run, operands)
            _, pull, results = jax.vjp(run, *call.moving(operands), has_aux=True)
            residuals, tree = jax.tree.flatten(pull)
            trees.append(tree)
            return [*results, *residuals]

        def backward(residuals: Buffers, cotangents: list[Any]) -> Any:
            return jax.tree.unflatten(trees[0], residuals)(cotangents)

        there = call.traced(forward, *call.types)
        types = there.out_avals[len(call.results) :], list(filter(is_inexact, call.results))
        return checks.silenced(there), call.traced(backward, *types)

    @jax.custom_vjp
    def function(values: Buffers, operands: Buffers) -> list[Any]:
        with jax.enable_x64(True):
            return rebuilt(values, slopes=Slopes.NONE).evaluate(call.body, operands)

    def forward(values: Buffers, operands: Buffers) -> tuple[list[Any], Any]:
        with jax.enable_x64(True):
            results = rebuilt(values, slopes=Slopes.TAKEN).evaluate(passes()[0], operands)
        return results[: len(call.results)], (values, results[len(call.results) :])

    def backward(saved: Any, cotangents: Buffers) -> tuple[None, list[Any]]:
        given = [x for x, type in zip(cotangents, call.results) if is_inexact(type)]
        with jax.enable_x64(True):
            scope = rebuilt(saved[0], slopes=Slopes.TAKEN)
            found = scope.evaluate(passes()[1], [*saved[1], *given])
            slopes = dict(zip(call.varying, _cleared(scope, found, call.moving(call.types))))
        return None, list(map(slopes.get, range(len(call.types))))

    function.defvjp(forward, backward)
    return function(values, list(map(step.exact, operands, step.eqn.invars)))


def _linear_solve(step: Step, *operands: Any) -> Any:
    """Its functions take their constants in the order of `const_lengths`, and then the vector."""
    bodies, rest, constants = step.params["jaxprs"], list(operands), {}
    for name, count in step.params["const_lengths"]._asdict().items():
        constants[name], rest = rest[:count], rest[count:]
    types = [type_of(var) for var in step.eqn.outvars[: len(rest)]]

    def run(name: str, slopes: Slopes, vector: Buffers) -> tuple[list[Any], list[Any]]:
        scope = step.scope.inner(is_whole=True, slopes=slopes)
        results = scope.evaluate(getattr(bodies, name), [*constants[name], *vector])
        return _cleared(scope, results[: len(rest)], types), results[len(rest) :]

    def solver(name: str) -> Any:
        return getattr(bodies, name) and (lambda _, vector: run(name, Slopes.NONE, vector))

    solution, others = lax.custom_linear_solve(
        lambda vector: run("matvec", Slopes.TRANSPOSED, vector)[0],
        _cleared(step.scope, rest, types),
        solver("solve"),
        solver("transpose_solve"),
        has_aux=True,
    )
    return [*solution, *others]


RULES = table(
    {
        "custom_jvp_call": _custom_jvp,
        "custom_linear_solve": _linear_solve,
        "custom_vjp_call linear_map": custom_vjp,
    }
)
