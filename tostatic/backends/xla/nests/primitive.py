"""The primitive that holds a nest, and its rules. Its first result is the status."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad, batching, mlir

from tostatic.backends.interface import Prepared, Target
from tostatic.backends.xla import checkpoints, lanes, linear_map, reversible, stopping
from tostatic.backends.xla.eager import Memo
from tostatic.backends.xla.jaxpr_edits import pick, put, trace
from tostatic.backends.xla.linear_map import LinearMap, Mode
from tostatic.backends.xla.nests import batches, choice, flows, stretches, tangents
from tostatic.backends.xla.passes.pipeline import finalise
from tostatic.base import jax_internals, jaxprs
from tostatic.ir.failures import CODE_MASK
from tostatic.ir.ops import INT, LOOPS
from tostatic.ir.program import Atom, Op, Program
from tostatic.passes import rewriting
from tostatic.passes.pipeline import TIDY, run_passes

Function = Callable[..., list[Array]]
# Runs a Program for a target. With a loop, it makes nests only of the loops inside that one.
Evaluate = Callable[
    [Prepared, Target, Sequence[Array], Op | None], tuple[Array | None, list[Array]]
]
_SLOTS = 16

nest_p = jax_internals.primitive_with_jaxprs(jaxprs.NEST)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Nest:
    """A Program that has no effect but checks.

    failures: a failure's code in the status is its position here, counted from one.
    instead: what a derivative is to be taken of, if the Program computes things for nothing.
    """

    program: Program
    failures: Sequence[object]
    evaluate: Evaluate
    instead: Function | None = None
    memo: Memo = dataclasses.field(default_factory=Memo, init=False)

    def __call__(self, *args: Any) -> list[Array]:
        with jax.enable_x64(True):
            return nest_p.bind(*args, nest=self)

    def __repr__(self) -> str:
        return repr(self.program)

    @functools.cached_property
    def loops(self) -> frozenset[str]:
        """As `jaxprs.loops_of` gives them."""
        loops = [op for op in self.program.body.walk() if op.name in LOOPS]
        is_fixed = all(map(rewriting.has_fixed_trips, loops))
        return frozenset(["scan" if is_fixed else jaxprs.PYTHON_LOOP])

    @property
    def loop(self) -> Op | None:
        """If it is nothing else."""
        first, *others = self.program.body.ops
        return first if first.name in LOOPS and len(others) == 1 else None

    def of(self, program: Program, instead: Function | None = None) -> Nest:
        return Nest(run_passes(program, TIDY), self.failures, self.evaluate, instead)

    def run(self, program: Program, target: Target, args: Sequence[Array]) -> list[Array]:
        prepared, loop = Prepared(program), None if target.is_final else self.loop
        status, results = self.evaluate(prepared, target, args, loop)
        if status is None:
            return [jnp.zeros((), np.int64), *results]
        # The passes drop, copy and move checks, which changes their numbers.
        known = [*map(id, self.failures)]
        codes = [known.index(id(op.attrs["failure"])) + 1 for op in prepared.failures]
        code = status & CODE_MASK
        return [status - code + jnp.array([0, *codes], np.int64)[code], *results]

    def opened(self, *args: Array) -> list[Array]:
        """In JAX's own primitives, but for the nests inside it."""
        with jax.enable_x64(True):
            if self.instead:
                return self.instead(*args)
            return self.run(self.program, Target(is_final=False), args)


@nest_p.def_impl
def _run(*args: Any, nest: Nest) -> list[Array]:
    if jax_internals.NO_JIT.value:
        return nest.opened(*args)
    with jax.enable_x64(True):
        return nest.memo.once(_run, lambda: jax.jit(lambda *xs: nest(*xs)))(*args)


@nest_p.def_abstract_eval
def _abstract(*types: Any, nest: Nest) -> list[Any]:
    return [INT, *(var.type for var in nest.program.outputs)]


def _lower(context: mlir.LoweringRuleContext, *args: Any, nest: Nest) -> Any:
    def run(*args: Array) -> list[Array]:
        if target := Target.of_lowering(context):
            return nest.run(stopping.mark_brief(finalise(nest.program, target)), target, args)
        return nest.opened(*args)

    with jax.enable_x64(True):
        return mlir.lower_fun(run)(context, *args)


def _jvp(args: Any, changes: Any, *, nest: Nest) -> tuple[list[Any], list[Any]]:
    program, active = nest.program, [not linear_map.is_zero(change) for change in changes]
    passing = flows.active(program, pick(program.inputs, active), flows.results(program))
    moving = [False, *(atom in passing for atom in flows.results(program))]
    with jax.enable_x64(True):
        if not any(moving):
            results, moved = nest(*args), []
        elif nest.instead or not choice.is_wasteful(program.body, passing.__contains__):
            function = _restricted(nest, args, active, moving)
            _, moved, results = jax.jvp(
                function, pick(args, active), pick(changes, active), has_aux=True
            )
        else:
            results, linear = nest(*args), _derivative(nest, active, moving)
            moved = linear(*args, *pick(changes, active))
        return results, put([*map(linear_map.zero_for, results)], moving, moved)


def _restricted(nest: Nest, args: Any, active: Sequence[bool], moving: Sequence[bool]) -> Any:
    def function(*chosen: Array) -> tuple[list[Array], list[Array]]:
        results = nest.opened(*put(args, active, chosen))
        return pick(results, moving), results

    return function


def _derivative(nest: Nest, active: list[bool], moving: list[bool]) -> LinearMap:
    """moving: for each result, the status included."""

    def forward(mode: Mode, hints: Any, point: Any, vector: Any) -> list[Array]:
        return pushing()(*point, *vector)[1:]

    def backward(mode: Mode, hints: Any, point: Any, vector: Any) -> Sequence[Array]:
        def by_jax() -> list[Array]:
            function = _restricted(nest, point, active, moving)
            return [*jax.vjp(function, *pick(point, active), has_aux=True)[1]([*vector])]

        if pulling := whole():
            return pulling(*point, *vector)[1:]
        if parts := in_stretches():
            return parts.pull(mode, point, vector, by_jax)
        return by_jax()

    @functools.cache
    def pushing() -> Nest:
        return nest.of(tangents.pushed_forward(nest.program, active, moving[1:]))

    @functools.cache
    def whole() -> Nest | None:
        program = stretches.on_one_tape(nest.program, active, moving[1:])
        return nest.of(program) if program else None

    @functools.cache
    def in_stretches() -> _Stretched | None:
        parts = stretches.in_stretches(nest.program, active, moving[1:]) if nest.loop else None
        return _Stretched(nest, parts, active, moving[1:]) if parts else None

    types = [x.to_tangent_aval() for x in pick(_abstract(nest=nest), moving)]
    make = functools.partial(LinearMap, forward, backward, 0, len(active), types, nest.loops)
    return nest.memo.once((_derivative, *active, *moving), make)


class _Stretched:
    """The way back through a nest that is one loop, a stretch at a time."""

    def __init__(
        self, nest: Nest, parts: stretches.Stretches, active: list[bool], moving: list[bool]
    ) -> None:
        self.program, self.parts, self.active, self.moving = nest.program, parts, active, moving
        self.step, self.back, loop = (
            nest.of(parts.step),
            nest.of(parts.back),
            nest.program.body.ops[0],
        )
        self.firsts: list[Atom] = [rewriting.integer(0), *loop.inputs[loop.name == "for" :]]
        self.lasts: list[Atom | None] = [None, *loop.outputs]
        self.start = nest.of(rewriting.as_program("start", nest.program.inputs, [], self.firsts))

    def pull(
        self, mode: Mode, point: Any, vector: Any, by_jax: Callable[[], list[Array]]
    ) -> list[Array]:
        reverses = functools.partial(reversible.while_loop, slots=_SLOTS)
        while_, count = reverses if mode.reversed else lax.while_loop, sum(self.active)

        def step(state: list[Array]) -> list[Array]:
            status, *state, goes_on, fits = self.step(*point, *state[:-2])
            return [*state, goes_on & fits & (status == 0), fits]

        def pull(state: list[Array], total: list[Array]) -> list[Array]:
            parts = self.back(*point, *state[:-2], *total[count:])[1:]
            return [*map(jnp.add, total[:count], parts[:count]), *parts[count:]]

        def unwind() -> list[Array]:
            given = [*zip(pick(flows.results(self.program), self.moving), vector)]
            ends = pick([*zip(self.lasts, first)], self.parts.moving)
            total = [*map(jnp.zeros_like, pick(point, self.active))]
            total += [_plus(jnp.zeros_like(x), last, given) for last, x in ends]
            total = checkpoints.unwind(while_, step, pull, record, total)
            starts = [*zip(pick(self.firsts, self.parts.moving), total[count:])]
            return [
                _plus(x, var, starts + given)
                for x, var in zip(total, pick(self.program.inputs, self.active))
            ]

        first = self.start.opened(*point)[1:]
        state = [*first, jnp.asarray(True), jnp.asarray(True)]
        last, record = checkpoints.sweep(while_, lambda x: x[-2], step, state, _SLOTS)
        if not self.parts.may_overflow:
            return unwind()
        return lax.cond(lanes.any_lane(~last[-1]), by_jax, unwind)


def _plus(total: Array, atom: Atom | None, parts: Sequence[tuple[Atom, Array]]) -> Array:
    return sum((part for owner, part in parts if owner is atom), total)


def _transpose(cotangents: Any, *args: Any, nest: Nest) -> list[Any]:
    """A `custom_jvp` rule may call a compiled function on tangents, in which it is then linear."""
    active = [*map(ad.is_undefined_primal, args)]
    moving = [not linear_map.is_zero(x) for x in cotangents]
    with jax.enable_x64(True):
        point = put(
            args, active, [jnp.zeros(x.aval.shape, x.aval.dtype) for x in pick(args, active)]
        )
        function = _restricted(nest, point, active, moving)
        parts = jax.vjp(function, *pick(point, active), has_aux=True)[1](pick(cotangents, moving))
    return put([None] * len(args), active, parts)


def _batched(axis: Any, args: Any, axes: Any, *, nest: Nest) -> tuple[list[Any], list[Any]]:
    given = [at is not None for at in axes]
    if not any(given):
        return nest(*args), [None] * len(_abstract(nest=nest))
    with jax.enable_x64(True):
        args = [jnp.moveaxis(x, at, 0) if at else x for x, at in zip(args, axes)]
        opened = jax.vmap(nest.opened, [0 if x else None for x in given], axis_name=axis.name)
        is_plain = isinstance(axis.size, int) and axis.size and not axis.explicit_mesh_axis
        make = functools.partial(_for_lanes, nest, given, axis.size, opened)
        found = nest.memo.once((_batched, axis.size, *given), make) if is_plain else None
        if not found:
            return (results := opened(*args)), [0] * len(results)
        return found[0](*args), [None, *(0 if x else None for x in found[1])]


def _for_lanes(
    nest: Nest, given: list[bool], count: int, opened: Function
) -> tuple[Nest, list[bool]] | None:
    """The nest for all lanes, and which of its results differ by lane."""

    def instead(*args: Array) -> list[Array]:
        status, *results = opened(*args)
        first = status[jnp.argmax(status != 0)]
        return [first, *(x if is_wide else x[0] for x, is_wide in zip(results, differ))]

    program: Program | None = nest.program
    wide = batches.differing(nest.program, given)
    parts_ways = batches.parts_ways(nest.program, wide)
    is_apart = parts_ways or choice.has_own_indices(nest.program, wide)
    if is_apart and jax.default_backend() == "cpu" and choice.is_scalar(nest.program):
        (batched, differ), parts_ways = batches.one_by_one(nest.program, given, count), False
    elif program := batches.on_one_path(nest.program, given) if parts_ways else program:
        batched, differ = batches.in_step(program, given, count)
    else:
        return None
    return nest.of(batched, instead if parts_ways or nest.instead else None), differ


def _as_jaxpr(*, nest: Nest) -> Any:
    with jax.enable_x64(True):
        types = [var.type for var in nest.program.inputs]
        return nest.memo.once(_as_jaxpr, lambda: trace(nest.opened, types))


mlir.register_lowering(nest_p, _lower)
jax_internals.on_partial_evaluation(nest_p, lambda *args, nest: nest.opened(*args), _as_jaxpr)
ad.primitive_jvps[nest_p] = _jvp
ad.primitive_transposes[nest_p] = _transpose
batching.fancy_primitive_batchers[nest_p] = _batched
