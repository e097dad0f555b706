"""A `while_loop` with no bound on its trips that every JAX transformation can go through.

The loop is a primitive that lowers to `lax.while_loop`. Its derivative is a `LinearMap`, which
runs forward as a loop with tangents, and backward from checkpoints.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, primitives
from jax.interpreters import ad, batching, mlir

from tostatic.backends.xla import checkpoints, lanes, linear_map
from tostatic.backends.xla.checkpoints import Record, State
from tostatic.backends.xla.jaxpr_edits import (
    forward_pass,
    pick,
    put,
    repeatable,
    restricted,
    trace,
)
from tostatic.backends.xla.linear_map import LinearMap, Mode
from tostatic.base import jax_internals
from tostatic.base.jaxprs import NEST, PYTHON_LOOP, contains

Carry = TypeVar("Carry")

_CHECKPOINT_BYTES = 32 * 2**20
_FEW_SLOTS, _MANY_SLOTS = 16, 128

loop_p = jax_internals.primitive_with_jaxprs(PYTHON_LOOP)


class LoopParams(NamedTuple):
    """The primitive's parameters. Each jaxpr takes the constants, and then the state."""

    test: ClosedJaxpr
    body: ClosedJaxpr
    const_count: int
    slots: int
    # Only for a loop whose lanes end apart: the body to run if nothing is differentiated.
    plain_body: ClosedJaxpr | None = None
    # Whether a flat `Record` follows the state in the results.
    records: bool = False


def while_loop(
    test: Callable[[Carry], Any], body: Callable[[Carry], Carry], init: Carry, slots: int = 0
) -> Carry:
    """`lax.while_loop`, with reverse mode.

    slots: how many states reverse mode keeps; by default 128, or down to 16 if they are large.
    """
    if jax_internals.NO_JIT.value:
        return lax.while_loop(test, body, init)
    # Tracing `lax.while_loop` itself gives its checks, its promotions and its closures.
    closed, shapes = jax.make_jaxpr(lambda: lax.while_loop(test, body, init), return_shape=True)()

    def reversible(eqn: Any) -> Any:
        types = [atom.aval for atom in eqn.invars]
        i = eqn.params["cond_nconsts"]
        j = i + eqn.params["body_nconsts"]
        loop = LoopParams(
            trace(lambda *xs: jaxpr_as_fun(eqn.params["cond_jaxpr"])(*xs[:i], *xs[j:]), types),
            trace(lambda *xs: jaxpr_as_fun(eqn.params["body_jaxpr"])(*xs[i:]), types),
            const_count=j,
            slots=max(slots or _default_slots(types[j:]), checkpoints.FEWEST),
        )
        return eqn.replace(primitive=loop_p, params=loop._asdict())

    eqns = [reversible(eqn) if eqn.primitive is primitives.while_p else eqn for eqn in closed.eqns]
    results = jax.core.eval_jaxpr(closed.jaxpr.replace(eqns=eqns), closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _default_slots(types: Sequence[Any]) -> int:
    size = sum(math.prod(x.shape) * x.dtype.itemsize for x in types)
    if not isinstance(size, int):  # A symbolic batch size.
        return _FEW_SLOTS
    return max(_FEW_SLOTS, min(_CHECKPOINT_BYTES // max(size, 1), _MANY_SLOTS))


def _on_state(closed: ClosedJaxpr, consts: Sequence[Any]) -> Callable[[State], State]:
    return lambda state: list(jaxpr_as_fun(closed)(*consts, *state))


def _sweep(while_: Any, loop: LoopParams, args: Sequence[Any]) -> tuple[State, Record]:
    consts, state = args[: loop.const_count], list(args[loop.const_count :])
    test, step = _on_state(loop.test, consts), _on_state(loop.body, consts)
    return checkpoints.sweep(while_, lambda x: test(x)[0], step, state, loop.slots)


@loop_p.def_impl
def _run(*args: Any, **params: Any) -> list[Any]:
    loop = LoopParams(**params)
    if loop.records:
        return jax.tree.leaves(_sweep(lax.while_loop, loop, args))
    consts, state = args[: loop.const_count], list(args[loop.const_count :])
    test, step = _on_state(loop.test, consts), _on_state(loop.plain_body or loop.body, consts)
    return lax.while_loop(lambda x: test(x)[0], step, state)


@loop_p.def_effectful_abstract_eval
def _abstract(*types: Any, **params: Any) -> tuple[list[Any], Any]:
    loop = LoopParams(**params)
    results = list(loop.body.out_avals)
    if loop.records:
        results += trace(lambda *state: checkpoints.blank(state, loop.slots), results).out_avals
    return results, {*loop.test.effects, *loop.body.effects}


def _in_step(loop: LoopParams) -> LoopParams:
    """The loop that goes on while any lane does, and leaves the finished lanes as they are."""
    if loop.plain_body is not None:
        return loop
    types, is_active = loop.body.in_avals, jaxpr_as_fun(repeatable(loop.test))

    def step(borrows: bool, *args: Any) -> State:
        [active] = is_active(*args)
        inputs = [lanes.borrow(x, active) for x in args] if borrows else args
        results = jaxpr_as_fun(loop.body)(*inputs)
        return [lax.select(active, *pair) for pair in zip(results, args[loop.const_count :])]

    harmless = not loop.body.effects and not contains(loop.body, "while", loop_p.name, NEST)
    body = trace(functools.partial(step, True), types)
    return loop._replace(
        test=trace(lambda *args: [lanes.any_lane(*jaxpr_as_fun(loop.test)(*args))], types),
        body=body,
        plain_body=trace(functools.partial(step, False), types) if harmless else body,
    )


def _spread(loop: LoopParams, marked: list[bool], through: Callable[..., list[bool]]) -> list[bool]:
    """Mark too each part of the state that the marked arguments reach in some trip."""
    while True:
        reached = [False] * loop.const_count + list(through(loop.body, marked))
        wider = [a or b for a, b in zip(marked, reached)]
        if wider == marked:
            return marked
        marked = wider


def _batched(axis: Any, args: Any, axes: Any, **params: Any) -> tuple[list[Any], list[Any]]:
    def mapped(closed: ClosedJaxpr, batched: list[bool], force: Any = None) -> Any:
        force = force or [False] * len(closed.out_avals)
        return jax_internals.batch_jaxpr(closed, axis, batched, force)

    loop = LoopParams(**params)
    batched = _spread(loop, [at is not None for at in axes], lambda *xs: mapped(*xs)[1])
    if any(mapped(loop.test, batched)[1]):
        loop = _in_step(loop)
        batched = _spread(loop, batched, lambda *xs: mapped(*xs)[1])
    results = batched[loop.const_count :]
    loop = loop._replace(
        test=mapped(loop.test, batched)[0],
        body=mapped(loop.body, batched, results)[0],
        plain_body=loop.plain_body and mapped(loop.plain_body, batched, results)[0],
    )
    fronts = (
        jax_internals.batch_at_front(x, at, axis) for x, at in pick([*zip(args, axes)], batched)
    )
    out_axes = [0 if is_mapped else None for is_mapped in results]
    if loop.records:
        out_axes += [None, None, *(1 if is_mapped else None for is_mapped in results)]
    return loop_p.bind(*put(args, batched, list(fronts)), **loop._asdict()), out_axes


def _jvp(args: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
    loop = LoopParams(**params)
    active = [not linear_map.is_zero(tangent) for tangent in tangents]
    active = _spread(loop, active, jax_internals.outputs_with_tangents)
    moving = active[loop.const_count :]
    if not any(moving):
        results = loop_p.bind(*args, **params)
        return results, [linear_map.zero_for(result) for result in results]
    # Forward mode never reads the record, and XLA then drops it.
    first = loop._replace(body=forward_pass(loop.body, active, moving), records=True)
    results = loop_p.bind(*args, **first._asdict())
    state, record = results[: len(moving)], results[len(moving) :]
    linear = LinearMap(
        functools.partial(_push_forward, loop, active),
        functools.partial(_pull_back, loop, active),
        hint_count=len(record),
        point_count=len(args),
        out_types=linear_map.tangent_types(pick(state, moving)),
        loops=frozenset([PYTHON_LOOP]),
    )
    changes = linear(*record, *args, *map(ad.instantiate_zeros, pick(tangents, active)))
    results = results if loop.records else state
    zeros = [linear_map.zero_for(result) for result in results]
    return results, put(zeros, moving, changes) + zeros[len(moving) :]


def _again(loop: LoopParams, mode: Mode) -> tuple[Any, LoopParams]:
    """The kind of `while` for a derivative to use, and the loop that it is to run again."""
    loop = loop._replace(test=repeatable(loop.test), body=repeatable(loop.body))
    # Few slots, since these loops may carry a whole record as their state.
    while_ = functools.partial(while_loop, slots=_FEW_SLOTS) if mode.reversed else lax.while_loop
    return while_, _in_step(loop) if mode.in_lanes else loop


def _push_forward(
    loop: LoopParams, active: list[bool], mode: Mode, hints: Any, args: Any, tangents: Any
) -> list[Any]:
    while_, loop = _again(loop, mode)
    n = loop.const_count
    fixed = sum(active[:n])

    def step(carry: Any) -> Any:
        point = [*args[:n], *carry[0]]
        body = restricted(loop.body, point, active, active[n:])
        vector = [*tangents[:fixed], *carry[1]]
        _, changes, state = jax.jvp(body, pick(point, active), vector, has_aux=True)
        return list(state), changes

    test = _on_state(loop.test, args[:n])
    return while_(lambda c: test(c[0])[0], step, (list(args[n:]), list(tangents[fixed:])))[1]


def _pull_back(
    loop: LoopParams, active: list[bool], mode: Mode, hints: Any, args: Any, cotangents: Any
) -> list[Any]:
    while_, loop = _again(loop, mode)
    n = loop.const_count
    fixed = sum(active[:n])

    def pull(state: State, total: list[Any]) -> list[Any]:
        point = [*args[:n], *state]
        body = restricted(loop.body, point, active, active[n:])
        parts = jax.vjp(body, *pick(point, active), has_aux=True)[1](total[fixed:])
        return [*map(jnp.add, total[:fixed], parts[:fixed]), *parts[fixed:]]

    rerun = loop._replace(body=repeatable(forward_pass(loop.body, active, active[n:])))
    record = Record(hints[0], hints[1], hints[2:]) if hints else _sweep(while_, rerun, args)[1]
    total = [*map(jnp.zeros_like, pick(args[:n], active)), *cotangents]
    return checkpoints.unwind(while_, _on_state(rerun.body, args[:n]), pull, record, total)


mlir.register_lowering(loop_p, mlir.lower_fun(_run))
ad.primitive_jvps[loop_p] = _jvp
batching.fancy_primitive_batchers[loop_p] = _batched
