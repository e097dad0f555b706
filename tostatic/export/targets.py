"""StableHLO and ONNX: one function from arrays to arrays, for runtimes that have no Python.

The weights are constants in it. Its last output is a status: zero, or the number of an exception.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from tostatic.base import flax_internals, jax_internals
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.export import files
from tostatic.export.capture import Capture
from tostatic.export.onnx.nodes import ADVICE
from tostatic.export.onnx.results import Cutter
from tostatic.ir import failures
from tostatic.ir.ops import INT
from tostatic.ir.program import Const
from tostatic.runtime.plan import Write
from tostatic.runtime.steps import Build, Run

FORMATS = ("stablehlo", "onnx")
OPSETS = range(18, 27)  # The first is the default. Before it, ONNX has no bitwise operators.
Path = str | os.PathLike[str]


class _Flat:
    """names, outputs: those of the inputs and the outputs of `jaxpr`, which has no dead code.

    traceable: gives a recipe in a form that suits this format.
    """

    def __init__(self, capture: Capture, traceable: Callable[[Build], Build] = lambda x: x) -> None:
        self.capture, self.traceable, plan = capture, traceable, capture.plan
        variables = dict(zip(map(id, capture.inputs), capture.program.inputs))
        read = [(id(x), spec) for x, spec in capture.probes if id(x) in variables]
        self.probes = [probe for probe, _ in read]
        self.names = [spec.name or str(variables[probe].name) for probe, spec in read]
        types = [variables[probe].type for probe in self.probes]
        self.types = [jax.ShapeDtypeStruct(type.shape, type.dtype) for type in types]
        for op in capture.checks:
            # With no detail in its higher bits, the status is just the number of the check.
            op.inputs[1] = Const(INT, np.int64(0))
        failures = [x.failure for part in (plan.stops, plan.endings) for x in part if x.failure]
        self.statuses = {str(code): _text(failure) for code, failure in enumerate(failures, 1)}
        self.writes = [x for x in plan.writes if id(capture.kept[x.owner]) in self.probes]
        self.jaxpr = self._traced([x for x in plan.writes if x not in self.writes])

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
        inputs: list[Any] = [given.get(id(x), x) for x in capture.inputs]
        status, values = capture.lowered(inputs)
        status = jnp.asarray(0 if status is None else status).astype(np.int32)
        values, kept = list(map(jnp.asarray, values)), [given.get(id(x), x) for x in capture.kept]
        run, code = Run(values, kept), len(capture.checks)
        outputs = {}
        for write in self.writes:
            name = self.names[self.probes.index(id(capture.kept[write.owner]))]
            outputs[f"{name}_after"] = kept[write.owner] = self.traceable(write.build)(run)
        for ending in plan.endings:
            if ending.failure:
                code += 1
                status = jnp.where((status == 0) & ending.flag(run), np.int32(code), status)
        # The program was staged for sizes of 1 and up, so it may lack `if len(x) == 0`.
        for size in (n for x in self.types for n in x.shape if jax.export.is_symbolic_dim(n)):
            self.statuses[str(code + 1)] = "ValueError: an open size is 0"
            status = jnp.where(jnp.asarray(size) == 0, np.int32(code + 1), status)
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


def _text(failure: Failure | failures.Overflow) -> str:
    if isinstance(failure, failures.Overflow):
        return f"RunError: a list or array has {failure}"
    return f"{failure.error.__name__}: {failure.message.replace('{}', '?', 1)}"


def _stablehlo(capture: Capture, path: Path, platform: str) -> None:
    with _refusing(capture, "stablehlo"):
        flat = _Flat(capture)

        def main(*arrays: jax.Array) -> list[jax.Array]:
            return jaxpr_as_fun(flat.jaxpr)(*arrays)

        export = jax.export.export(jax.jit(main, keep_unused=True), platforms=[platform])
        module = export(*flat.types).mlir_module()
    notes = {"inputs": flat.names, "outputs": flat.outputs, "status": flat.statuses}
    lines = [f"// {key}: {json.dumps(value)}\n" for key, value in notes.items()]
    with files.replacing(path) as file:
        file.write("".join([*lines, module]).encode())


def _onnx(capture: Capture, path: Path, opset: int) -> None:
    try:
        from tostatic.export.onnx import graph, model
    except ModuleNotFoundError as error:
        raise ImportError(f"{error}. Install it with `pip install onnx`.") from None
    with _refusing(capture, "onnx"):
        flat, builder = _Flat(capture, Cutter()), graph.Builder()
        built = builder.graph(capture.program.name, flat.jaxpr, flat.names, flat.outputs)
        notes = {"status": json.dumps(flat.statuses)}
        checked = model.checked(built, builder.weights, opset, notes)
    model.write(path, checked, builder.weights)


@contextlib.contextmanager
def _refusing(capture: Capture, format: str) -> Iterator[None]:
    try:
        with jax.enable_x64(True), jax_internals.without_locations():
            yield
    except Refusal as refusal:
        raise capture.source.error(refusal) from None
    except Exception as error:
        raise capture.lowering_error(error, f"as {format}", ADVICE) from error


def write(capture: Capture, path: Path, format: str, platform: str, opset: int | None) -> None:
    if format == "onnx":
        return _onnx(capture, path, opset or OPSETS[0])
    return _stablehlo(capture, path, platform)
