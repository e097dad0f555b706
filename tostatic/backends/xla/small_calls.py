"""Has XLA's CPU compiler make one function, a "small call", of a whole loop nest.

Otherwise its runtime dispatches each fused op of each trip on its own, at about 50 ns. XLA does
this itself only for loops that touch under a kilobyte.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from tostatic.backends.xla.in_place import fence
from tostatic.backends.xla.xla_internals import as_small_call
from tostatic.ir.program import Atom, Op, Var
from tostatic.passes.rewriting import MOVES, QUICK, REDUCTIONS, SLOW, as_op, is_numeric, kind, size

# From these sizes on, an op goes to a library or to several threads, which a small call cannot.
_ELEMENTWISE, _REDUCED, _MATRIX = 100_000, 4096, 2**16
_STRUCTURE = frozenset(
    """check cond custom_jvp_call custom_vjp_call exit for if interrupted jit lax.while scan sound
    while""".split()  # noqa: SIM905
)


def fits(loop: Op) -> bool:
    return all(_fits(*step) for op in loop.blocks[0].walk() for step in _steps(op))


def _steps(op: Op) -> Iterator[tuple[str, list[Atom], list[Var]]]:
    yield kind(op), op.inputs, op.outputs
    jaxpr: Any
    for jaxpr in jaxprs_in_params(op.attrs.get("params", {})):
        for eqn in jaxpr.eqns:
            yield from _steps(as_op(eqn))


def _fits(name: str, inputs: list[Atom], outputs: list[Var]) -> bool:
    if not all(map(is_numeric, [*inputs, *outputs])):
        return False
    if name in ("set", "dynamic_update_slice"):
        return size(inputs[1]) <= _ELEMENTWISE
    if name.startswith("scatter"):  # With one index, XLA makes it a plain store.
        return inputs[1].type.ndim == 1 and size(inputs[2]) <= _ELEMENTWISE
    if name == "dot_general":
        return min(x.type.ndim for x in inputs) <= 1 and max(map(size, inputs)) <= _MATRIX
    if name in REDUCTIONS:
        return size(inputs[0]) < _REDUCED
    if name in QUICK or name in SLOW or name in MOVES or name == "gather":
        return max(map(size, outputs)) <= _ELEMENTWISE
    return name in _STRUCTURE


def as_one(run: Callable[[], Any], anchor: Any) -> Any:
    """anchor: any input of the whole program.

    XLA aborts on one with an unused parameter, which it would make by putting constants in
    the place of parameters or by dropping dead code. So all values pass through fences, with the
    anchor, which keeps a fence from being computed while compiling or from being dropped.
    """
    closed, outline = jax.make_jaxpr(run, return_shape=True)()

    def whole(*inputs: Any) -> Any:
        *consts, anchor = fence(*inputs)
        return fence(*jax.core.eval_jaxpr(closed.jaxpr, consts), anchor)[:-1]

    results = as_small_call(jax.jit(whole)(*fence(*closed.consts, anchor)))
    return jax.tree.unflatten(jax.tree.structure(outline), results)
