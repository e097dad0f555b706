"""Lets LLVM keep the scalars of a kernel's innermost loop in registers.

XLA gives every scalar a buffer, and stores a tuple of pointers to them on each trip. LLVM takes all
that out of the loop only if it knows that no two buffers overlap, and XLA tells it so only for the
operands of one op, and never for a copy. So here every scalar with a buffer is carried, all of them
meet at one fence, and none has to be copied. Should XLA decide otherwise, only speed is lost.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive, Var
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from tostatic.backends.xla.in_place import after, fence_p
from tostatic.backends.xla.xla_internals import opaque_call
from tostatic.passes.rewriting import bind

_MOST_STORED = 48  # LLVM gives up on a loop with many more loads and stores than these make.


def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """`lax.while_loop`, whose state also holds what it closes over and its temporaries."""
    state, tree = jax.tree.flatten(init)
    asks: Any = jax.make_jaxpr(test)(init)
    steps: Any = jax.make_jaxpr(lambda x: jax.tree.map(_as_result, body(x)))(init)
    consts, stored = {id(x): x for x in (*asks.consts, *steps.consts)}, _stored(steps.jaxpr)
    if len(stored) > _MOST_STORED:
        return lax.while_loop(test, body, init)

    def closure(closed: Any, fixed: list[Any]) -> list[Any]:
        given = dict(zip(consts, fixed))
        return [given[id(x)] for x in closed.consts]

    def goes_on(carry: Any) -> Any:
        (going,) = jax.core.eval_jaxpr(asks.jaxpr, closure(asks, carry[1]), *carry[0])
        return _beside_state_p.bind(going & after(np.True_, going), *jax.tree.leaves(carry))

    def trip(carry: Any) -> Any:
        old, fixed, _ = carry
        new, buffers, fenced = _run(steps.jaxpr, [*closure(steps, fixed), *old], stored)
        done = after(np.True_, *new, *fixed, *buffers, *fenced, *(x for x in old if not x.shape))
        # XLA would hoist what it saw to be invariant, and put another tuple around this one.
        return [x if x.shape else _copy(done, x) for x in new], [*map(after, fixed)], buffers

    spare = [np.zeros((), var.aval.dtype) for var in stored]
    results = lax.while_loop(goes_on, trip, (state, [*consts.values()], spare))[0]
    return jax.tree.unflatten(tree, results)


def is_below(counter: Any, count: Any) -> Any:
    """From an unsigned test LLVM learns the counter's range, and drops the clamps on indices."""
    return counter.astype(np.uint64) < jnp.maximum(count, 0).astype(np.uint64)


def _as_result(x: Any) -> Any:
    """A new scalar waits in a buffer of its own until the old one has been read."""
    return x if np.shape(x) else after(lax.copy_p.bind(x))


def _stored(jaxpr: Any) -> dict[Any, None]:
    """The scalars to give buffers: those that are fenced, and those that XLA might not fuse."""
    uses = Counter[Var]()
    for eqn in jaxpr.eqns:
        reads = [x for x in eqn.invars if isinstance(x, Var)]
        uses.update(reads * 2 if eqn.primitive is fence_p else reads)
    made = (x for eqn in jaxpr.eqns if eqn.primitive is not fence_p for x in eqn.outvars)
    return dict.fromkeys(x for x in made if uses[x] > 1 and not x.aval.shape)


def _run(jaxpr: Any, inputs: list[Any], stored: dict[Any, None]) -> tuple[list[Any], ...]:
    """The results, the values of `stored`, and every scalar that came out of a fence."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs))
    yes, buffers, fenced = after(np.True_, *inputs[len(jaxpr.constvars) :][:1]), [], []

    def read(atoms: list[Any]) -> list[Any]:
        return [values[x] if isinstance(x, Var) else x.val for x in atoms]

    for eqn in jaxpr.eqns:
        for var, x in zip(eqn.outvars, bind(eqn.primitive, eqn.params, *read(eqn.invars))):
            if var in stored:
                yes = after(yes)  # A new one each time, or XLA would merge equal temporaries.
                buffers.append(_copy(yes, x))
            values[var] = after(buffers[-1]) if var in stored else x
            if var in stored or (eqn.primitive is fence_p and not x.shape):
                fenced.append(values[var])
    return read(jaxpr.outvars), buffers, fenced


def _copy(yes: Any, x: Any) -> Any:
    """An op like any other to XLA, and nothing to LLVM, which sees that `yes` is true."""
    return lax.select(yes, x, lax.full_like(x, ~yes))


def _beside_state(context: Any, going: Any, *state: Any) -> Any:
    """XLA sees that the tuple is the loop's own, so the condition's buffer meets that one too."""
    whole = opaque_call(context, stablehlo.tuple(list(state)))
    return opaque_call(context, going, *whole, *state)


_beside_state_p = Primitive("beside_state")
_beside_state_p.def_abstract_eval(lambda going, *state: going)
mlir.register_lowering(_beside_state_p, _beside_state)
