"""A derivative as one primitive, which holds a linear function and its transpose.

JAX never looks inside, so the two may be loops. Only the one that is used is ever traced:
that lets reverse mode through a `custom_vjp`, which has no forward mode.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, unmapped_aval
from jax.interpreters import ad, batching, mlir

from tostatic.backends.xla import eager
from tostatic.backends.xla.jaxpr_edits import pick, put, trace
from tostatic.base import jax_internals


class Mode(NamedTuple):
    """What will be done to the code that a map's function emits."""

    reversed: bool = False
    in_lanes: bool = False


# (mode, hints, point, vector) -> vector. Hints only save work, and are None if they are not to be
# used. They are not differentiated, so the result must not otherwise depend on them.
Function = Callable[[Mode, Any, Sequence[Any], Sequence[Any]], Sequence[Any]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinearMap:
    forward: Function
    backward: Function
    hint_count: int
    point_count: int
    out_types: Sequence[Any]
    loops: frozenset[str]  # As `jaxprs.loops_of` gives them.
    transposed: bool = False
    # A rule can run long after the `enable_x64` block in which the map was made.
    x64: bool = dataclasses.field(default_factory=lambda: jax.enable_x64.value)
    memo: eager.Memo = dataclasses.field(default_factory=eager.Memo, init=False)

    def __call__(self, *args: Any) -> list[Any]:
        with jax.enable_x64(self.x64):
            return linear_p.bind(*args, map=self) if self.out_types else []

    def __repr__(self) -> str:
        return "backward" if self.transposed else "forward"

    def transpose(self, types: Sequence[Any]) -> LinearMap:
        return dataclasses.replace(
            self,
            forward=self.backward,
            backward=self.forward,
            out_types=types,
            transposed=not self.transposed,
        )

    def split(self, args: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        i, j = self.hint_count, self.hint_count + self.point_count
        return list(args[:i]), list(args[i:j]), list(args[j:])

    def traced(self, types: tuple[Any, ...]) -> ClosedJaxpr:
        def make() -> ClosedJaxpr:
            with jax.enable_x64(self.x64):
                return trace(lambda *args: self.forward(Mode(), *self.split(args)), types)

        return self.memo.once(types, make)


def is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero) or jax.typeof(tangent).dtype == jax.dtypes.float0


def zero_for(value: Any) -> Any:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def tangent_types(values: Sequence[Any]) -> list[Any]:
    return [jax.typeof(value).to_tangent_aval() for value in values]


def derivative(
    function: Callable[[Mode, Sequence[Any]], Sequence[Any]],
    active: Sequence[bool],
    out_types: Sequence[Any],
    loops: frozenset[str],
) -> LinearMap:
    """The derivative of `function(mode, point)` by the `active` parts of the point."""

    def around(mode: Mode, point: Sequence[Any]) -> Callable[..., Any]:
        return lambda *chosen: list(function(mode, put(point, active, chosen)))

    def forward(mode: Mode, hints: Any, point: Sequence[Any], vector: Sequence[Any]) -> Any:
        return jax.jvp(around(mode, point), pick(point, active), list(vector))[1]

    def backward(mode: Mode, hints: Any, point: Sequence[Any], vector: Sequence[Any]) -> Any:
        reversible = around(mode._replace(reversed=True), point)
        return jax.vjp(reversible, *pick(point, active))[1](list(vector))

    return LinearMap(forward, backward, 0, len(active), out_types, loops)


linear_p = jax_internals.primitive_with_jaxprs("linear_map")


@linear_p.def_impl
def _run(*args: Any, map: LinearMap) -> list[Any]:
    with jax.enable_x64(map.x64):
        return eager.run(map.traced(tuple(jax.typeof(x) for x in args)), args, map.memo)


@linear_p.def_effectful_abstract_eval
def _abstract(*types: Any, map: LinearMap) -> tuple[Sequence[Any], Any]:
    # The backward rule of a `custom_vjp` may check or print.
    return map.out_types, map.traced(types).effects if map.transposed else frozenset()


def _lower(context: Any, *args: Any, map: LinearMap) -> Any:
    with jax.enable_x64(map.x64):
        return mlir.lower_fun(jaxpr_as_fun(map.traced(tuple(context.avals_in))))(context, *args)


def _jvp(args: Any, tangents: Any, *, map: LinearMap) -> tuple[list[Any], list[Any]]:
    def function(mode: Mode, both: Sequence[Any]) -> Sequence[Any]:
        return map.forward(mode, None, both[: map.point_count], both[map.point_count :])

    results = map(*args)
    (hints, point, vector), (_, moved, change) = map.split(args), map.split(tangents)
    active = [not is_zero(tangent) for tangent in moved + change]
    with jax.enable_x64(map.x64):
        if all(is_zero(tangent) for tangent in moved):
            return results, map(*hints, *point, *(ad.instantiate_zeros(x) for x in change))
        second = map.memo.once(
            (_jvp, *active), lambda: derivative(function, active, map.out_types, map.loops)
        )
        return results, second(*point, *vector, *pick(moved + change, active))


def _transpose(cotangents: Any, *args: Any, map: LinearMap) -> list[Any]:
    hints, point, vector = map.split(args)
    with jax.enable_x64(map.x64):
        types = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in vector]
        swapped = map.memo.once((_transpose, *types), lambda: map.transpose(types))
        given = *hints, *point, *(ad.instantiate_zeros(x) for x in cotangents)
        constants = swapped.traced(tuple(jax.typeof(x) for x in given)).consts
        if any(isinstance(x, jax.core.Tracer) for x in constants):
            # The backward rule of a `custom_vjp` closes over them, which a primitive cannot hold.
            results = swapped.forward(Mode(reversed=True, in_lanes=True), *swapped.split(given))
        else:
            results = swapped(*given)
    wanted = [result if ad.is_undefined_primal(x) else None for x, result in zip(vector, results)]
    return [None] * len(hints + point) + wanted


def _batched(axis: Any, args: Any, axes: Any, *, map: LinearMap) -> tuple[list[Any], list[Any]]:
    if all(position is None for position in axes):
        return map(*args), [None] * len(map.out_types)
    hint_axes, point_axes, vector_axes = map.split(axes)
    in_lanes = any(position is not None for position in point_axes)

    def mapped(function: Function) -> Function:
        def run(mode: Mode, hints: Any, point: Sequence[Any], vector: Sequence[Any]) -> Any:
            each = functools.partial(function, mode._replace(in_lanes=mode.in_lanes or in_lanes))
            in_axes = None if hints is None else hint_axes, point_axes, 0
            return jax.vmap(each, in_axes, axis_name=axis.name)(hints, list(point), vector)

        return run

    hints, point, vector = map.split(args)
    with jax.enable_x64(map.x64):
        vector = [jax_internals.batch_at_front(x, at, axis) for x, at in zip(vector, vector_axes)]
    types = [unmapped_aval(axis.size, 0, out, axis.explicit_mesh_axis) for out in map.out_types]
    forward, backward = mapped(map.forward), mapped(map.backward)
    batched = dataclasses.replace(map, forward=forward, backward=backward, out_types=types)
    batched = map.memo.once((_batched, axis.name, *axes, *types), lambda: batched)
    return batched(*hints, *point, *vector), [0] * len(types)


mlir.register_lowering(linear_p, _lower)
ad.primitive_jvps[linear_p] = _jvp
ad.primitive_transposes[linear_p] = _transpose
batching.fancy_primitive_batchers[linear_p] = _batched
