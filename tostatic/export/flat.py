"""A program as one function from arrays to arrays, with its weights as constants.

Its last output is a status: zero, or the number of an exception.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from tostatic.base import flax_internals
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.export.capture import Capture
from tostatic.ir.failures import Overflow
from tostatic.ir.ops import INT
from tostatic.ir.program import Const, Var
from tostatic.runtime.plan import Write
from tostatic.runtime.steps import Build, Run

OUTGROWN = "RunError: a list or an array is larger than the model was saved for"
Statuses = dict[str, int]  # The number for each exception's text.


class Flat:
    """names, outputs: those of the inputs and the outputs of `jaxpr`, which has no dead code.

    statuses: it adds its own to them. traceable: gives a recipe in a form that suits the format.
    """

    def __init__(
        self,
        capture: Capture,
        statuses: Statuses,
        traceable: Callable[[Build], Build] = lambda x: x,
    ) -> None:
        self.capture, self.statuses, self.traceable, plan = (
            capture,
            statuses,
            traceable,
            capture.plan,
        )
        scope = jax.export.SymbolicScope()
        self._dims = {
            x: jax.export.symbolic_shape(x.name, scope=scope)[0] for x in capture.survey.rooms
        }
        variables = dict(zip(map(id, capture.inputs), capture.program.inputs))
        read = [(id(x), spec) for x, spec in capture.probes if id(x) in variables]
        self.probes = [probe for probe, _ in read]
        self.names = [spec.name or str(variables[probe].name) for probe, spec in read]
        self.types = [self._unpadded(variables[probe]) for probe in self.probes]
        for op in capture.checks:
            # With no detail in its higher bits, the status is just the number of the check.
            op.inputs[1] = Const(INT, np.int64(0))
        failures = [x.failure for part in (plan.stops, plan.endings) for x in part if x.failure]
        self._numbers = [0, *(self._number(self._text(x)) for x in failures)]
        if self._dims:
            self._number(OUTGROWN)
        self.writes = [x for x in plan.writes if id(capture.kept[x.owner]) in self.probes]
        self.jaxpr = self._traced([x for x in plan.writes if x not in self.writes])

    def _unpadded(self, var: Var) -> jax.ShapeDtypeStruct:
        sizes: Any = self.capture.survey.in_rooms.get(var)
        shape = [self._dims.get(n, n) for n in sizes] if sizes else var.type.shape
        return jax.ShapeDtypeStruct(shape, var.type.dtype)

    def _number(self, text: str) -> int:
        return self.statuses.setdefault(text, len(self.statuses) + 1)

    def _text(self, failure: Failure | Overflow) -> str:
        if not isinstance(failure, Overflow):
            return f"{failure.error.__name__}: {failure.message.replace('{}', '?', 1)}"
        may_grow = failure.site in self.capture.growing
        return OUTGROWN if may_grow else f"RunError: a list or array has {failure}"

    def is_like(self, other: Flat) -> bool:
        """Whether their inputs and outputs differ in nothing but sizes."""
        kinds = ([(x.dtype, x.ndim) for x in flat.jaxpr.out_avals] for flat in (self, other))
        return (self.names, self.outputs) == (other.names, other.outputs) and operator.eq(*kinds)

    def is_due(self) -> ClosedJaxpr:
        """From the status of a smaller program and the inputs, whether this one is to run."""

        def test(status: jax.Array, *_: jax.Array) -> jax.Array:
            fits = (jnp.asarray(n) <= room.capacity for room, n in self._dims.items())
            return functools.reduce(operator.and_, fits, status == self.statuses[OUTGROWN])

        return jax.make_jaxpr(test)(np.int32(0), *self.types)

    def _traced(self, to_state: list[Write]) -> ClosedJaxpr:
        """NNX counts the keys that it hands out, even to a recurrent layer that draws nothing."""
        owners = [self.capture.kept[write.owner] for write in to_state]
        for write, owner in zip(to_state, owners):
            if not flax_internals.counts_keys(owner):
                raise _holds_no_state(write)
        counts = jax.tree.leaves(owners)
        ids = [*self.probes, *map(id, counts)]
        closed = jax.make_jaxpr(lambda *xs: self._run(dict(zip(ids, xs))))(*self.types, *counts)
        stay = [True] * len(self.types) + [False] * len(counts)
        jaxpr, used = dce_jaxpr(closed.jaxpr, [True] * len(self.outputs), instantiate=stay)
        for write, is_used in zip(to_state, used[len(self.types) :]):
            if is_used:
                raise _holds_no_state(write)
        return ClosedJaxpr(jaxpr, closed.consts)

    def _run(self, given: dict[int, jax.Array]) -> list[jax.Array]:
        capture, plan = self.capture, self.capture.plan
        inputs: dict[Var, Any] = {
            var: given.get(id(x), x) for var, x in zip(capture.program.inputs, capture.inputs)
        }
        inputs |= {x: _resized(inputs[x], x.type.shape) for x in capture.survey.in_rooms}
        inputs |= {x.ssa: jnp.asarray(self._dims[n]) for n, x in capture.survey.rooms.items()}
        status, values = capture.lowered([*inputs.values()])
        status = jnp.asarray(0 if status is None else status).astype(np.int32)
        kept: list[Any] = [given.get(id(x), x) for x in capture.kept]
        run, code = Run(list(map(jnp.asarray, values)), kept), len(capture.checks)
        outputs = {}
        for write in self.writes:
            name = self.names[self.probes.index(id(capture.kept[write.owner]))]
            after = jnp.asarray(self.traceable(write.build)(run))
            outputs[f"{name}_after"] = kept[write.owner] = _resized(after, kept[write.owner].shape)
        for ending in plan.endings:
            if ending.failure:
                code += 1
                status = jnp.where((status == 0) & ending.flag(run), np.int32(code), status)
        if self._numbers != list(range(len(self._numbers))):
            status = jnp.take(np.array(self._numbers, np.int32), status, mode="clip")
        # A symbolic size is at least 1, so the program may lack `if len(x) == 0`.
        shapes = (x.type.shape for x in capture.program.inputs)
        for size in (n for shape in shapes for n in shape if jax.export.is_symbolic_dim(n)):
            number = np.int32(self._number("ValueError: an open size is 0"))
            status = jnp.where(jnp.asarray(size) == 0, number, status)
        try:
            [build] = (ending.build for ending in plan.endings if not ending.failure)
            result = self.traceable(build)(run)
            results = {f"result{i}": jnp.asarray(x) for i, x in enumerate(jax.tree.leaves(result))}
        except (Refusal, TypeError, ValueError, IndexError):
            raise Refusal(
                "a result that is not one nest of arrays and numbers on every path, in this format",
                "Return arrays and numbers. As StableHLO, which needs arrays of fixed size, return "
                "a whole buffer and a count.",
            ) from None
        outputs = {**results, **outputs, "status": status}
        self.outputs = list(outputs)
        return list(outputs.values())


def _holds_no_state(write: Write) -> Refusal:
    what = f"a write to `{write.path}`, in a format that holds no state"
    return Refusal(what, "Pass the state in as an array, and return its new value.")


def _resized(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """It cuts too, where JAX would not slice to a size that it cannot tell to fit."""
    widths = [(0, room - n, 0) for room, n in zip(shape, x.shape)]
    return x if x.shape == shape else lax.pad(x, jnp.zeros((), x.dtype), widths)
