"""StableHLO and ONNX: one function from arrays to arrays, for runtimes that have no Python.

The weights are constants in it. Its last output is a status: zero, or the number of an exception.
"""

from __future__ import annotations

import json
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import jax_internals
from tostatic.base.checks import Failure
from tostatic.errors import Refusal
from tostatic.export import files, onnx_rules
from tostatic.export.capture import Capture
from tostatic.ir import failures
from tostatic.ir.ops import INT
from tostatic.ir.program import Const
from tostatic.runtime.steps import Run


class _Flat:
    """names: of the inputs. outputs: the names of the outputs, once it has been traced."""

    def __init__(self, capture: Capture) -> None:
        self.capture, plan = capture, capture.plan
        variables = dict(zip(map(id, capture.inputs), capture.program.inputs))
        read = [(id(x), spec) for x, spec in capture.probes if id(x) in variables]
        self.probes = [probe for probe, _ in read]
        self.names = [spec.name or variables[probe].name for probe, spec in read]
        types = [variables[probe].type for probe in self.probes]
        self.types = [jax.ShapeDtypeStruct(type.shape, type.dtype) for type in types]
        for op in capture.checks:
            # With no detail in its higher bits, the status is just the number of the check.
            op.inputs[1] = Const(INT, np.int64(0))
        failures = [x.failure for part in (plan.stops, plan.endings) for x in part if x.failure]
        self.statuses = {str(code): _text(failure) for code, failure in enumerate(failures, 1)}
        for write in plan.writes:
            if id(capture.kept[write.owner]) not in self.probes:
                what = f"a write to `{write.path}`, in a format that holds no state"
                raise Refusal(what, "Pass the state in as an array, and return its new value.")

    def __call__(self, *arrays: jax.Array) -> list[jax.Array]:
        capture, plan, given = self.capture, self.capture.plan, dict(zip(self.probes, arrays))
        inputs: list[Any] = [given.get(id(x), x) for x in capture.inputs]
        status, values = capture.lowered(inputs)
        status = jnp.asarray(0 if status is None else status).astype(np.int32)
        values, kept = list(map(jnp.asarray, values)), [given.get(id(x), x) for x in capture.kept]
        run, code = Run(values, kept), len(capture.checks)
        outputs = {}
        for write in plan.writes:
            name = self.names[self.probes.index(id(capture.kept[write.owner]))]
            outputs[f"{name}_after"] = kept[write.owner] = write.build(run)
        for ending in plan.endings:
            if ending.failure:
                code += 1
                status = jnp.where((status == 0) & ending.flag(run), np.int32(code), status)
        try:
            [result] = (ending.build(run) for ending in plan.endings if not ending.failure)
            results = {f"result{i}": jnp.asarray(x) for i, x in enumerate(jax.tree.leaves(result))}
        except (Refusal, TypeError, ValueError, IndexError):
            raise Refusal(
                "a result that is not a nest of arrays and numbers of fixed size, in this format",
                "Return a whole buffer and a count, or a copy of a view.",
            ) from None
        outputs = {**results, **outputs, "status": status}
        self.outputs = list(outputs)
        return list(outputs.values())


def _text(failure: Failure | failures.Overflow) -> str:
    if isinstance(failure, failures.Overflow):
        return f"RunError: a list or array has {failure}"
    return f"{failure.error.__name__}: {failure.message.replace('{}', '?', 1)}"


def _stablehlo(flat: _Flat, platform: str) -> bytes:
    def main(*arrays: jax.Array) -> list[jax.Array]:
        return flat(*arrays)

    exported = jax.export.export(jax.jit(main, keep_unused=True), platforms=[platform])(*flat.types)
    notes = {"inputs": flat.names, "outputs": flat.outputs, "status": flat.statuses}
    lines = [f"// {key}: {json.dumps(value)}\n" for key, value in notes.items()]
    return "".join([*lines, exported.mlir_module()]).encode()


def _name_outputs(graph: Any, names: list[str]) -> None:
    """If a branch gives one value twice, onnxruntime leaves garbage in one of the two outputs."""
    for inner in (x.g for node in graph.node for x in node.attribute if x.HasField("g")):
        _name_outputs(inner, [f"{x.name}.{i}" for i, x in enumerate(inner.output)])
    for output, name in zip(graph.output, names):
        graph.node.add(op_type="Identity", input=[output.name], output=[name])
        output.name = name


def _onnx(flat: _Flat, platform: str) -> bytes:
    import onnx

    closed, name = jax.make_jaxpr(flat)(*flat.types), flat.capture.program.name
    model = onnx_rules.convert(closed, model_name=name, input_names=flat.names)
    _name_outputs(model.graph, flat.outputs)
    model.metadata_props.add(key="status", value=json.dumps(flat.statuses))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


WRITERS = {"stablehlo": _stablehlo, "onnx": _onnx}


def write(capture: Capture, path: str | os.PathLike[str], format: str, platform: str) -> None:
    try:
        with jax.enable_x64(True), jax_internals.without_locations():
            data = WRITERS[format](_Flat(capture), platform)
    except Refusal as refusal:
        raise capture.source.error(refusal) from None
    except ImportError as error:
        raise ImportError(f"{error}. Install it with `pip install 'tostatic[onnx]'`.") from error
    except Exception as error:
        raise capture.lowering_error(error, f"as {format}", onnx_rules.ADVICE) from error
    with files.replacing(path) as file:
        file.write(data)
