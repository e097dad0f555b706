"""Runs NumPy code through XLA on a CPU without losing its subnormals.

XLA flushes them by each thread's floating-point mode, and plain JAX must go on doing so. So such
programs get a client of their own. The threads of its pool are given the usual mode once. XLA
changes the caller's for each run, so a program starts with a custom call that changes it back.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from tostatic.base import jaxlib_internals
from tostatic.ir.program import Program
from tostatic.passes.rewriting import is_inexact
from tostatic.runtime import launching
from tostatic.runtime.plan import Plan

_TARGET = "tostatic_modes_handler"  # See `kernel/support.ll`.
_THIS_THREAD, _ALL_THREADS = np.int32(0), np.int32(1)
_lock = threading.Lock()


def matter(program: Program, plan: Plan) -> bool:
    """Whether it has floats, and no JAX code, for which they would have to be flushed."""
    atoms = (x for op in program.body.walk() for x in (*op.inputs, *op.outputs))
    return not plan.uses_jax and any(map(is_inexact, atoms))


def can_be_kept() -> bool:
    from tostatic.backends.kernel import machine  # It brings LLVM, which JAX code can do without.

    return not machine.obstacle()


def jit(function: Callable[..., Any]) -> jax.stages.Wrapped:
    """As `jax.jit`, for a function that is given NumPy's arrays and whose results become such."""

    def run(*inputs: jax.Array) -> Any:
        types = []

        def body() -> Any:
            types.append(jax.tree.map(jax.typeof, results := function(*inputs)))
            return results

        def never() -> Any:
            return jax.tree.map(lambda x: lax.full(x.shape, 0, x.dtype), types[0])

        # Nothing but a branch makes all of a program wait for one op.
        return lax.switch(_set_modes(_THIS_THREAD), [body, never])

    run.__name__ = function.__name__
    with _lock:
        return jax.jit(run, out_shardings=_place())


def _set_modes(threads: np.int32) -> jax.Array:
    """It gives its operand back, which XLA cannot know."""
    like = jax.ShapeDtypeStruct((), np.int32)
    return jax.ffi.ffi_call(_TARGET, like, input_output_aliases={0: 0})(threads)


@functools.cache
def _place() -> jax.sharding.Sharding:
    from tostatic.backends.kernel import machine

    machine.register(_TARGET)
    place = jax.sharding.make_single_device_sharding(jaxlib_internals.cpu_of_a_new_client())
    with launching.unwatched(), jax.core.eval_context(), jax.set_mesh(None):
        jax.jit(_set_modes, out_shardings=place)(_ALL_THREADS).block_until_ready()
    return place
