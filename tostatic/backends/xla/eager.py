"""Runs our primitives for the caller's own `grad` or `vmap`, with no `jit` around it.

Only here are we on the stack for the backward pass too, which Ctrl-C needs. In return, what `jit`
would remember from call to call must be remembered by the primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from tostatic.backends import subnormals
from tostatic.backends.xla import polls, stopping
from tostatic.base import jax_internals, jaxprs
from tostatic.runtime import relay
from tostatic.runtime.interrupts import Interrupts

T = TypeVar("T")
Function = Callable[..., list[Any]]


class Memo:
    """What has been derived from a primitive's parameters. It lives as long as they do."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def __repr__(self) -> str:
        return "..."


def is_possible() -> bool:
    """Whether the transformations in progress run each primitive as they meet it."""
    return set(jax_internals.traces()) <= {"run", "derivative", "vmap"}


def run(jaxpr: ClosedJaxpr, args: Sequence[Any], memo: Memo) -> list[Any]:
    def launcher() -> Function | None:
        if not jaxprs.loops_in(jaxpr):
            return None
        return (stoppable if jax.default_backend() == "cpu" else jax.jit)(jaxpr_as_fun(jaxpr))

    is_direct = not (jax_internals.is_tracing() or jax_internals.NO_JIT.value)
    launch = memo.once((run, jaxpr), launcher) if is_direct else None
    return (launch or jaxpr_as_fun(jaxpr))(*args)


def stoppable(function: Function, is_apart: bool = False) -> Function:
    """As `jax.jit` on a CPU, but a call waits for its end, or raises `KeyboardInterrupt`.

    is_apart: as `subnormals.jit`.
    """

    @subnormals.jit if is_apart else jax.jit
    def jitted(flag: jax.Array, *args: Any) -> tuple[jax.Array, list[Any]]:
        meshes = (jax.typeof(x).sharding.mesh for x in args)
        poll = polls.Poll(flag, 0, next((mesh for mesh in meshes if not mesh.empty), None))
        results = stopping.call(function, args, poll)
        with jax.enable_x64(True):
            return stopping.whole(results, poll), results

    def call(*args: Any) -> list[Any]:
        def finished() -> list[Any]:
            flag = np.asarray(interrupts.flag) if is_apart else interrupts.flag
            with jax.enable_x64(x64):
                is_whole, results = jitted(flag, *args)
            if not np.asarray(is_whole):
                raise KeyboardInterrupt
            return results

        x64 = jax.enable_x64.value
        with Interrupts() as interrupts:
            return relay.wait(interrupts, finished)

    return call
