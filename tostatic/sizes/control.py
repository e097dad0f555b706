"""Branches and loops, whose bodies are replayed in their turn. These rules take bare buffers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr

from tostatic.base import checks, jax_internals, jaxprs
from tostatic.sizes import derivatives
from tostatic.sizes.step import Scope, Slopes, Step, along, table, type_of

Buffers = list[Any]


def _cond(step: Step, index: Any, *operands: Any) -> Any:
    def arm(jaxpr: ClosedJaxpr, *operands: Any) -> list[Any]:
        return step.scope.inner(is_whole=True).evaluate(jaxpr, operands)

    arms = step.params["branches"]
    platforms = step.params.get("branches_platforms") or ()
    if None in platforms:  # The arm for any platform will do.
        return step.scope.evaluate(arms[platforms.index(None)], operands)
    return lax.switch(index, [functools.partial(arm, jaxpr) for jaxpr in arms], *operands)


def _while(step: Step, *operands: Any) -> Any:
    params, scope = step.params, step.scope
    i, j = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    lanes = params["cond_jaxpr"].out_avals[0].shape  # Under `vmap`, each has its own answer.

    def going(state: Buffers) -> Any:
        inner = scope.inner(is_whole=True, slopes=Slopes.NONE)
        (flags,) = inner.evaluate(params["cond_jaxpr"], [*operands[:i], *state])
        is_lane = inner.mask(list(map(inner.dims.size, lanes)), np.shape(flags))
        return inner.and_active(flags if is_lane is None else flags & is_lane)

    def body(state: Buffers) -> Buffers:
        inner = scope.inner(is_whole=True, slopes=Slopes.NONE, active=True)
        results = inner.evaluate(params["body_jaxpr"], [*operands[i:j], *state])
        if not lanes:
            return results
        spread = functools.partial(lax.broadcast_in_dim, going(state))
        axes = range(len(lanes))
        return [lax.select(spread(old.shape, axes), new, old) for new, old in zip(results, state)]

    return lax.while_loop(lambda x: going(x).any() if lanes else going(x), body, list(operands[j:]))


class _Scan:
    """The body of a `scan`. It holds no tracer, because a derivative may use it much later."""

    def __init__(self, step: Step) -> None:
        self.jaxpr, self.length = step.params["jaxpr"], step.params["length"]
        self.constants, self.carried = jax_internals.scan_counts(step.params)
        self.is_reverse, self.unroll = step.params["reverse"], step.params["unroll"]
        self.stacks = [step.buffer_type(type_of(var)) for var in step.eqn.outvars[self.carried :]]

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        i, j = self.constants, self.constants + self.carried
        return list(operands[:i]), list(operands[i:j]), list(operands[j:])

    def trip(self, scope: Scope, *operands: Any, **changes: Any) -> tuple[Buffers, Buffers]:
        results = scope.inner(is_whole=True, **changes).evaluate(self.jaxpr, operands)
        return results[: self.carried], results[self.carried :]

    def of_fixed_length(self, scope: Scope, operands: Sequence[Any]) -> list[Any]:
        constants, first, rows = self.split(operands)
        state, stacks = lax.scan(
            lambda state, row: self.trip(scope, *constants, *state, *row),
            first, rows, self.length, self.is_reverse, self.unroll,
        )  # fmt: skip
        return [*state, *stacks]

    def to_true_length(self, scope: Scope, operands: Sequence[Any]) -> list[Any]:
        """A `while`, which wastes no trip, but which reverse mode cannot go through."""
        (constants, first, rows), length = self.split(operands), scope.dims.size(self.length)

        def body(carry: Any) -> Any:
            trip, state, stacks = carry
            at = length - 1 - trip if self.is_reverse else trip
            row = [_row(x, at) for x in rows]
            # Under `vmap`, a lane that has finished goes through the body too.
            active = trip < length if self.jaxpr.effects else True
            state, new = self.trip(
                scope, *constants, *state, *row, slopes=Slopes.NONE, active=active
            )
            update = functools.partial(
                lax.dynamic_update_index_in_dim, allow_negative_indices=False
            )
            return trip + 1, state, [update(stack, x, at, 0) for stack, x in zip(stacks, new)]

        empty = [lax.full(type.shape, 0, type.dtype) for type in self.stacks]
        start = np.int64(0), first, empty
        _, state, stacks = lax.while_loop(lambda x: scope.and_active(x[0] < length), body, start)
        return [*state, *stacks]

    def over_capacity(self, scope: Scope, operands: Sequence[Any]) -> list[Any]:
        """Each trip in the padding repeats the first true one, so that its slopes are harmless."""
        length, capacity = scope.dims.size(self.length), scope.dims.capacity(self.length)
        has_trips, is_true = length > 0, scope.mask([length], [capacity])
        constants, first, rows = self.split(operands)
        constants = [scope.only_where(has_trips, x) for x in constants]
        stand_ins = list(map(scope.frozen, first))

        def repeated(x: Any) -> Any:
            row = scope.frozen(_row(x, length - 1 if self.is_reverse else np.int64(0)))
            return lax.select(along(is_true, 0, x.shape), x, lax.broadcast(row, [capacity]))

        def body(state: Buffers, given: Any) -> tuple[Buffers, Buffers]:
            is_true, row = given
            choose, active = functools.partial(lax.select, is_true), scope.and_active(is_true)
            new, outputs = self.trip(
                scope, *constants, *map(choose, state, stand_ins), *row, active=active
            )
            return list(map(choose, new, state)), outputs

        given = is_true, list(map(repeated, rows))
        state, stacks = lax.scan(body, first, given, capacity, self.is_reverse)
        return [*state, *stacks]


def _row(x: Any, at: Any) -> Any:
    return lax.dynamic_index_in_dim(x, at, keepdims=False, allow_negative_indices=False)


def _scan(step: Step, *operands: Any) -> Any:
    scan, scope = _Scan(step), step.scope
    if not jax.export.is_symbolic_dim(scan.length):
        return scan.of_fixed_length(scope, operands)
    if not any(map(scope.has_slope, operands)) or checks.silenced(scan.jaxpr).effects:
        return scan.to_true_length(scope, operands)
    if scan.jaxpr.effects and scope.slopes is Slopes.TAKEN:  # A derivative must not repeat them.
        scan.to_true_length(scope, list(map(scope.frozen, operands)))
    scan.jaxpr = checks.silenced(scan.jaxpr)
    if scope.slopes is Slopes.TRANSPOSED:
        return scan.over_capacity(scope, operands)
    values, rebuilt = scope.detached()

    @jax.custom_jvp
    def function(values: Buffers, operands: Sequence[Any]) -> list[Any]:
        with jax.enable_x64(True):
            return scan.to_true_length(rebuilt(values), operands)

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        with jax.enable_x64(True):
            smooth = functools.partial(scan.over_capacity, rebuilt(primals[0]))
            return jax.jvp(smooth, [primals[1]], [tangents[1]])

    return function(values, list(map(step.exact, operands, step.eqn.invars)))


def _lifted(step: Step, jaxpr: Any, *, is_test: bool = False) -> ClosedJaxpr:
    """A jaxpr for buffers, which takes the scope's run-time values first."""
    values, rebuilt = step.scope.detached()

    def run(values: Buffers, operands: Sequence[Any]) -> list[Any]:
        scope = rebuilt(values)
        results = scope.evaluate(jaxpr, operands)
        return [scope.and_active(results[0])] if is_test else results

    inputs = getattr(jaxpr, "jaxpr", jaxpr).invars
    return jax.make_jaxpr(run)(values, [step.buffer_type(type_of(var)) for var in inputs])


def _remat(step: Step, *operands: Any) -> Any:
    closed, apart = _lifted(step, step.params["jaxpr"]), step.params["prevent_cse"]
    extra = [*closed.consts, *step.scope.detached()[0]]
    apart = (False,) * len(extra) + apart if isinstance(apart, tuple) else apart
    if closed.consts:  # It takes them as operands.
        run = functools.partial(jax.core.eval_jaxpr, closed.jaxpr)
        closed = jax.make_jaxpr(run)(closed.consts, *closed.in_avals)
    return step.bind(*extra, *operands, jaxpr=closed.jaxpr, prevent_cse=apart)


def _python_loop(step: Step, *operands: Any) -> Any:
    """The loop of a Program that was staged beneath a transformation."""
    values, params = step.scope.detached()[0], step.params
    if params["records"]:  # Under `vmap` each lane needs its own record, for its own derivative.
        return derivatives.custom_vjp(step, *operands)
    bodies = {
        name: params[name] and _lifted(step, params[name], is_test=name == "test")
        for name in ("test", "body", "plain_body")
    }
    return step.bind(*values, *operands, const_count=len(values) + params["const_count"], **bodies)


def _wide_call(step: Step, *operands: Any) -> Any:
    return step.scope.inner(x64=True).evaluate(step.params["jaxpr"], operands)


RULES = table(
    {
        "checkpoint remat2": _remat,
        "cond": _cond,
        jaxprs.PYTHON_LOOP: _python_loop,
        "scan": _scan,
        "while": _while,
        "with_x64": _wide_call,
    }
)
