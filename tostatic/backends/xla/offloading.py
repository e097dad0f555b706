"""Has the CPU run one loop of a program that is on an accelerator: see `passes/host_loops.py`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback

from tostatic.backends.interface import Host, Prepared, Target
from tostatic.backends.xla.words import Words
from tostatic.ir.ops import INT
from tostatic.ir.program import Op
from tostatic.passes.rewriting import as_program, free_in

Outcome = tuple[Array | None, list[Array]]
Evaluate = Callable[[Prepared, Target, Sequence[Array], bool, Array], Outcome]


class HostLoop(Prepared):
    """The loop as a program of its own, which a callback launches."""

    def __init__(self, loop: Op, evaluate: Evaluate, platform: str | None) -> None:
        self.inputs = free_in([loop])
        super().__init__(as_program("loop", self.inputs, [loop], loop.outputs))
        self._loop, self._evaluate, self._words = loop, evaluate, Words(platform)
        self._types = [INT, *(var.type for var in loop.outputs)]

    def __call__(self, is_sound: Array, number: Host | None, inputs: Sequence[Array]) -> Outcome:
        """number: that of the run, for the loop's own calls of the host."""
        words, outline = self._words, [*map(self._words.outline, self._types)]
        has_effects = any(op.name == "host_call" for op in self.failures)
        given = is_sound, number if has_effects else np.int32(0), *map(words.pack, inputs)
        packed = io_callback(self._on_host, outline, *given, ordered=has_effects)
        status, *results = map(words.unpack, packed, self._types)
        return status, results

    def _on_host(self, is_sound: Array, number: Array, *packed: Array) -> list[np.ndarray]:
        cpu = jax.local_devices(backend="cpu")[0]
        with jax.enable_x64(True), jax.default_device(cpu), jax.transfer_guard("allow"):
            inputs = [self._words.read(x, var.type) for x, var in zip(packed, self.inputs)]
            run = self._compiled if is_sound else self._no_trips
            return [*map(self._words.write, run(np.asarray(number), *inputs), self._types)]

    def _no_trips(self, number: np.ndarray, *inputs: Array) -> list[Any]:
        """After a failure, an array that the loop would store to must stay as it is."""
        given = dict[object, Array](zip(self.inputs, inputs))
        first = [None, *self._loop.inputs[self._loop.name == "for" :]]
        pairs = zip(first, self._types)
        return [given[x] if x in given else jnp.zeros(y.shape, y.dtype) for x, y in pairs]

    @functools.cached_property
    def _compiled(self) -> Callable[..., list[Any]]:
        def run(has_small_calls: bool, number: Array, *inputs: Array) -> list[Any]:
            target = Target(is_final=True, platform="cpu")
            status, results = self._evaluate(
                self, target, [*inputs, number], has_small_calls, number
            )
            return [np.int64(0) if status is None else status, *results]

        types = [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in self.inputs]
        try:
            return jax.jit(functools.partial(run, True)).lower(np.int32(0), *types).compile()
        except jax.errors.JaxRuntimeError:  # XLA could not make a small call of it.
            return jax.jit(functools.partial(run, False)).lower(np.int32(0), *types).compile()
