"""Runs a Program with no jumps under the current JAX trace.

One sticky status goes along. Once it is set, loops end and the host is not called.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.backends.interface import Host, Prepared, Target
from tostatic.backends.xla import (
    detours,
    host,
    in_place,
    offloading,
    overlaps,
    polls,
    reversible,
    rounding,
    small_calls,
    stopping,
)
from tostatic.backends.xla.jaxpr_edits import pick, put
from tostatic.backends.xla.nests import choice
from tostatic.backends.xla.nests.primitive import Nest
from tostatic.ir import sharding
from tostatic.ir.failures import CODE_BITS, CODE_MASK
from tostatic.ir.ops import BOOL, LOOPS, is_polled
from tostatic.ir.program import Atom, Block, Const, Op, Type, Var
from tostatic.passes.pipeline import is_mode
from tostatic.passes.rewriting import (
    as_it_is,
    as_program,
    cloned,
    free_in,
    has_fixed_trips,
    has_one_trip,
    mesh_of,
    never_breaks,
    number,
)


def evaluate(
    lowered: Prepared,
    target: Target,
    inputs: Sequence[Any],
    has_small_calls: bool,
    call: Host | None = None,
    flag: Any = None,
    opened: Op | None = None,
) -> tuple[Any, list[Any]]:
    """The status, or None if nothing can fail, and the results. opened: a loop that is no nest."""
    program = lowered.program
    codes = {op: code for code, op in enumerate(lowered.failures, 1)}
    mesh = mesh_of(program)
    has_fences = target.is_final and not target.is_portable and mesh is None
    plain = (
        [x for x in inputs if isinstance(x.dtype, np.dtype)]
        if has_small_calls and has_fences
        else []
    )
    anchor = min((x for x in plain if x.size), key=lambda x: x.size, default=None)
    values: dict[Atom, Any] = dict(zip(program.inputs, inputs))
    early_reads = overlaps.early_reads(program)
    survey = rounding.Survey.of(program, target.is_final)
    poll = polls.Poll(flag, 0, mesh)
    emitter = _Emitter(values, codes, early_reads, survey, target, has_fences, anchor, call, poll)
    emitter.opened = opened
    state = _State(np.int64(0) if codes else None, lowered.has_handlers)
    return emitter.block(program.body, state)


def _evaluate_nest(
    prepared: Prepared, target: Target, inputs: Sequence[Any], opened: Op | None
) -> tuple[Any, list[Any]]:
    return evaluate(prepared, target, inputs, has_small_calls=False, opened=opened)


@dataclasses.dataclass
class _State:
    """counts: whether the status of a sound program may be other than zero.

    active: under `vmap` both arms of a branch run, and no loop may start in the wrong one.
    """

    status: Any
    counts: bool
    active: Any = True
    is_in_loop: bool = False
    is_in_small_call: bool = False
    checks: tuple[tuple[Any, Any], ...] = ()  # conditions and statuses that wait to be combined

    @property
    def sound(self) -> Any:
        if self.status is None:
            return np.True_
        return (self.status & CODE_MASK if self.counts else self.status) == 0

    @property
    def taken(self) -> Any:
        return self.status >> CODE_BITS if self.counts else 0

    def combine_checks(self) -> None:
        first: Any = self.status if self.counts else np.int64(0)
        for ok, failed in reversed(self.checks):
            first = lax.select(ok, first, failed)
        self.status, self.checks = lax.select(self.sound, first, self.status), ()


@dataclasses.dataclass
class _Emitter:
    values: dict[Atom, Any]
    codes: dict[Op, int]
    early_reads: dict[Op, list[Atom]]
    survey: rounding.Survey
    target: Target
    has_fences: bool
    anchor: Any  # What small calls need. It is None unless this is for the CPU.
    call: Host | None
    poll: polls.Poll
    opened: Op | None = None

    def read(self, atom: Atom) -> Any:
        if not isinstance(atom, Const):
            return self.values[atom]
        return sharding.like(_constant(atom), atom.type)

    def exact(self, atoms: Sequence[Atom], like: Sequence[Var]) -> list[Any]:
        """JAX wants both arms, and every trip, to agree on which values are weakly typed."""
        return [as_type(self.read(atom), var.type) for atom, var in zip(atoms, like)]

    def block(self, block: Block, state: _State) -> tuple[Any, list[Any]]:
        *ops, exit = block.ops
        fences = in_place.fences(block) if self.has_fences and state.is_in_loop else {}
        outer = {atom: self.values.get(atom) for atoms in fences.values() for atom in atoms}
        for op, following in zip(ops, block.ops[1:]):
            if atoms := fences.get(op):
                self.values[in_place.STATUS] = state.status
                fenced = in_place.fence(
                    *map(self.read, atoms), is_in_small_call=state.is_in_small_call
                )
                self.values.update(zip(atoms, fenced))
                state.status = self.values[in_place.STATUS]
            if self.early_reads.get(op):
                op = self._after_reads(op, fences.get(op, []))
            results = getattr(self, f"_{op.name}")(op, state)
            self.values.update(zip(op.outputs, results or ()))
            if op.name == "check" and following.name != "check":
                state.combine_checks()
        results = self.exact(exit.inputs, exit.attrs["target"].outputs)
        self.values.update(outer)
        return state.status, results

    def _after_reads(self, store: Op, fenced: list[Atom]) -> Op:
        """The same store, of finished values. Other ops go on using the ones that it had."""
        atoms, finish = self.early_reads[store], overlaps.finished_p.bind
        if self.anchor is not None:
            atoms, finish = [x for x in atoms if x not in fenced], in_place.after
        finished = {atom: Var(atom.type) for atom in atoms}
        self.values.update({finished[x]: finish(self.read(x)) for x in atoms})
        array, *others = store.inputs
        return dataclasses.replace(store, inputs=[array, *(finished.get(x, x) for x in others)])

    def _can_fail(self, op: Op) -> bool:
        """Whether what is inside it may change the status."""
        inside = (inner for block in op.blocks for inner in block.walk())
        return any(inner in self.codes or inner.attrs.get("is_handled") for inner in inside)

    def _interrupted(self, op: Op, state: _State) -> list[Any]:
        loops = [code for x, code in self.codes.items() if x.attrs.get("failure") is op.attrs["of"]]
        if not loops:
            return [np.False_]
        answer = functools.reduce(operator.or_, (state.status & CODE_MASK == x for x in loops))
        if op.attrs["is_handled"]:
            state.status = jnp.where(answer, (state.taken + 1) << CODE_BITS, state.status)
        return [answer]

    def _primitive(self, op: Op, state: _State) -> list[Any]:
        def run(*inputs: Any) -> list[Any]:
            if self.anchor is not None and host.sorts_better(op):
                return host.sort(op, inputs)
            return detours.run(op, inputs, self.survey, self.target)

        if not is_polled(op):
            return run(*map(self.read, op.inputs))
        poll = self.poll._replace(taken=jnp.where(state.sound, state.taken, np.int64(-1)))
        results = stopping.call(run, list(map(self.read, op.inputs)), poll)
        used = [x for x, var in zip(results, op.outputs) if var in self.survey.readers]
        is_stopped = state.sound & ~stopping.whole(used, poll)
        state.status = jnp.where(is_stopped, state.status | self.codes[op], state.status)
        return results

    def _starts(self, atoms: list[Atom]) -> list[Any]:
        """XLA clamps every start, and an unsigned one at one end only."""
        starts = list(map(self.read, atoms))
        if self.anchor is None or any(atom.type.dtype != np.int64 for atom in atoms):
            return starts
        return [lax.convert_element_type(start, np.uint64) for start in starts]

    def _get(self, op: Op, state: _State) -> list[Any]:
        return as_it_is(op, self.read(op.inputs[0]), *self._starts(op.inputs[1:]))

    def _set(self, op: Op, state: _State) -> list[Any]:
        (array, value), starts = map(self.read, op.inputs[:2]), self._starts(op.inputs[2:])
        box = sharding.like(lax.reshape(value, op.attrs["sizes"]), jax.typeof(array))
        return [lax.dynamic_update_slice(array, box, starts, allow_negative_indices=False)]

    def _sound(self, op: Op, state: _State) -> list[Any]:
        return [state.sound]

    def _check(self, op: Op, state: _State) -> None:
        ok, detail = map(self.read, op.inputs)
        state.checks += ((ok, jnp.asarray((detail << CODE_BITS) | self.codes[op], np.int64)),)

    def _host_call(self, op: Op, state: _State) -> list[Any]:
        enabled, arrays = state.sound & state.active, list(map(self.read, op.inputs))
        platform, for_cpu = self.target.platform, self.anchor is not None
        ok, results = host.call(op, self.call, enabled, arrays, platform, for_cpu)
        state.status = lax.select(enabled & ~ok, np.int64(self.codes[op]), state.status)
        return results

    def _if(self, op: Op, state: _State) -> list[Any]:
        condition, can_fail = self.read(op.inputs[0]), self._can_fail(op)

        def arm(is_first: bool) -> Any:
            active = self.target.is_final or (jnp.asarray(condition) == is_first) & state.active
            inner = dataclasses.replace(state, active=active)
            status, results = self.block(op.blocks[not is_first], inner)
            return status if can_fail else None, results

        status, results = lax.cond(condition, lambda: arm(True), lambda: arm(False))
        state.status = status if can_fail else state.status
        return results

    def _while(self, op: Op, state: _State) -> list[Any]:
        if op.attrs.get("on_host") and self.target.is_accelerator:
            return self._on_host(op, state)
        may_nest = not (self.target.is_final or self.poll.mesh or is_mode("off"))
        if may_nest and op is not self.opened and choice.is_nest(op):
            return self._nest(op, state)
        if self.anchor is not None and not state.is_in_small_call and small_calls.fits(op):
            inner = dataclasses.replace(state, is_in_small_call=True)
            status, results = small_calls.as_one(lambda: self._loop(op, inner), self.anchor)
        else:
            status, results = self._loop(op, state)
        state.status = state.status if status is None else status
        return results

    _for = _while

    def _on_host(self, op: Op, state: _State) -> list[Any]:
        loop = offloading.HostLoop(op, evaluate, self.target.platform)
        status, results = loop(state.sound, self.call, self.exact(loop.inputs, loop.inputs))
        self._take(status, loop.failures, state)
        return [as_type(value, var.type) for value, var in zip(results, op.outputs)]

    def _nest(self, op: Op, state: _State) -> list[Any]:
        (loop,), enabled = cloned([op], {}), state.sound & state.active
        inside, used = [*loop.blocks[0].walk()], [x in self.survey.readers for x in op.outputs]
        loops = (x for x in (loop, *inside) if x.name in LOOPS)
        is_harmless = all(map(has_fixed_trips, loops))
        is_harmless &= not any(x.name in ("check", "sound") for x in inside)
        if enabled is not np.True_ and not is_harmless:
            going = self.read(loop.inputs[loop.name == "for"]) & enabled
            loop.inputs[loop.name == "for"] = var = Var(BOOL)
            self.values[var] = going
        inputs, failures = free_in([loop]), [x for x in op.blocks[0].walk() if x in self.codes]
        program = as_program("nest", inputs, [loop], pick(loop.outputs, used))
        nest = Nest(program, [x.attrs["failure"] for x in failures], _evaluate_nest)
        status, *results = nest(*self.exact(inputs, inputs))
        self._take(status, failures, state)
        return put([None] * len(used), used, results)

    def _take(self, status: Any, failures: list[Op], state: _State) -> None:
        """The status of a loop that has run as its own program. Its codes are a run of ours."""
        if failures:
            before = self.codes[failures[0]] - 1
            state.status = lax.select(status == 0, state.status, status + before)

    def _loop(self, op: Op, state: _State) -> tuple[Any, list[Any]]:
        body, counted, can_fail = op.blocks[0], op.name == "for", self._can_fail(op)
        count, always = self.read(op.inputs[0]) if counted else None, never_breaks(op)
        length, unroll = number(op.inputs[0]), op.attrs.get("unroll")
        looks = is_polled(op)
        is_blind = not op.attrs.get("heeds_failures", True)
        is_scan = always and length is not None and not looks
        is_scan = is_scan and bool(unroll or is_blind or not self.target.is_final)
        unroll = unroll or 1

        # A loop of one trip stands for a branch, which passes its values on even after a failure.
        is_branch = has_one_trip(op)

        def state_with(status: Any) -> _State:
            status = status if can_fail else state.status
            return dataclasses.replace(state, status=status, is_in_loop=True)

        def trip(carry: Any) -> Any:
            i, status, values = carry
            self.values.update(zip(body.params, [i] * counted + values))
            inner = state_with(status)
            if self.codes and self.target.is_final and not (is_scan or is_branch or state.counts):
                inner.status = np.int64(0)  # Or else the trip would not have started.
            status, values = self.block(body, inner)
            return None if i is None else i + 1, status if can_fail else None, values

        def has_trips(carry: Any) -> Any:
            i, status, values = carry
            going = (i < count) & (always or values[0]) if counted else values[0]
            return going & (is_branch or state_with(status).sound) & state.active

        def goes_on(carry: Any) -> Any:
            if not looks:
                return has_trips(carry)
            poll = self.poll._replace(taken=state_with(carry[1]).taken)
            return has_trips(carry) & poll.passes(carry[0], op.attrs["quick_trips"])

        initial = self.exact(op.inputs[counted:], op.outputs)
        carry = (
            np.int64(0) if counted or looks else None,
            state.status if can_fail else None,
            initial,
        )
        with stopping.scope_of(op):
            if is_scan:
                carry, _ = lax.scan(lambda x, _: (trip(x), ()), carry, None, length, unroll=unroll)
            else:
                run = lax.while_loop if self.target.is_final else reversible.while_loop
                carry = run(goes_on, trip, carry)
        if not looks:
            return carry[1], carry[2]
        status = state_with(carry[1]).status
        return jnp.where(has_trips(carry), status | self.codes[op], status), carry[2]


def _constant(atom: Const) -> Any:
    type, value = atom.type, atom.value
    if value is None:
        return jnp.zeros(type.shape, type.dtype)
    is_array = isinstance(value, np.ndarray) and value.size > 1
    if is_array and (
        not any(value.strides) or value.tobytes() == value.flat[0].tobytes() * value.size
    ):
        return lax.full(type.shape, value.flat[0], type.dtype)
    return value


def as_type(value: Any, type: Type) -> Any:
    if not isinstance(type.dtype, np.dtype) or jax.typeof(value).weak_type == type.weak_type:
        return value
    return lax.convert_element_type_p.bind(
        value, new_dtype=type.dtype, weak_type=type.weak_type, sharding=None
    )
