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

from tostatic.errors import Refusal
from tostatic.export import container
from tostatic.export.capture import Capture
from tostatic.stage import growth
from tostatic.stage.steps import Run

_FIXED = Refusal(
    "a result that is not a nest of arrays and numbers of fixed size, in this format",
    "Return a whole buffer and a count, or a copy of a view. Or save in tostatic's own format.",
)


class _Flat:
    """names: of the inputs. outputs: the names of the outputs, once it has been traced."""

    def __init__(self, capture: Capture) -> None:
        self.capture, staged = capture, capture.staged
        self.probes = [id(probe) for probe, _ in capture.probes]
        by_value = {id(x): var for x, var in zip(capture.inputs, capture.program.inputs)}
        variables = [by_value[x] for x in self.probes if x in by_value]
        self.names = [
            spec.name or by_value[id(x)].name for x, spec in capture.probes if id(x) in by_value
        ]
        self.probes = [x for x in self.probes if x in by_value]
        self.types = [jax.ShapeDtypeStruct(x.type.shape, x.type.dtype) for x in variables]
        failures = [op.attrs["failure"].failure for op in capture.checks]
        failures += [ending.failure for ending in staged.endings if ending.failure]
        self.statuses = {str(code): _text(failure) for code, failure in enumerate(failures, 1)}
        for write in staged.writes:
            if id(capture.kept[write.owner]) not in self.probes:
                what = f"a write to `{write.path}`, in a format that holds no state"
                raise Refusal(what, "Pass the state in as an array, and return its new value.")

    def __call__(self, *arrays: Any) -> list[Any]:
        capture, staged, given = self.capture, self.capture.staged, dict(zip(self.probes, arrays))
        status, _, values = capture.evaluate([given.get(id(x), x) for x in capture.inputs])
        values, kept = list(map(jnp.asarray, values)), [given.get(id(x), x) for x in capture.kept]
        run, code = Run(values, kept), len(capture.checks)
        outputs = {}
        for write in staged.writes:
            name = self.names[self.probes.index(id(capture.kept[write.owner]))]
            outputs[f"{name}_after"] = kept[write.owner] = write.build(run)
        for ending in staged.endings:
            if ending.failure:
                code += 1
                status = jnp.where((status == 0) & ending.flag(run), np.int32(code), status)
        try:
            [result] = (ending.build(run) for ending in staged.endings if not ending.failure)
            results = {f"result{i}": jnp.asarray(x) for i, x in enumerate(jax.tree.leaves(result))}
        except (Refusal, TypeError, ValueError, IndexError):
            raise _FIXED from None
        outputs = {**results, **outputs, "status": status}
        self.outputs = list(outputs)
        return list(outputs.values())


def _text(failure: Any) -> str:
    if isinstance(failure, growth.Overflow):
        return f"RunError: a list or array has {failure}"
    return f"{failure.error.__name__}: {failure.message.replace('{}', '?', 1)}"


def _stablehlo(flat: _Flat, platform: str) -> bytes:
    def main(*arrays: Any) -> list[Any]:
        return flat(*arrays)

    exported = jax.export.export(jax.jit(main, keep_unused=True), platforms=[platform])(*flat.types)
    notes = {"inputs": flat.names, "outputs": flat.outputs, "status": flat.statuses}
    lines = [f"// {key}: {json.dumps(value)}\n" for key, value in notes.items()]
    return "".join([*lines, exported.mlir_module()]).encode()


def _onnx(flat: _Flat, platform: str) -> bytes:
    import jax2onnx

    # jax2onnx patches `jnp` while it traces, so it gets primitives that were traced without it.
    closed = jax.make_jaxpr(flat)(*flat.types)
    types = [
        jax.ShapeDtypeStruct([n if isinstance(n, int) else str(n) for n in x.shape], x.dtype)
        for x in flat.types
    ]
    model = jax2onnx.to_onnx(
        flat,
        types,
        model_name=flat.capture.program.name,
        enable_double_precision=True,
        input_names=flat.names,
        output_names=flat.outputs,
    )
    model.metadata_props.add(key="status", value=json.dumps(flat.statuses))
    return model.SerializeToString()


WRITERS = {"stablehlo": _stablehlo, "onnx": _onnx}


def write(capture: Capture, path: str | os.PathLike[str], format: str, platform: str) -> None:
    try:
        with jax.enable_x64(True):
            data = WRITERS[format](_Flat(capture), platform)
    except Refusal as refusal:
        raise capture.source.error(refusal) from None
    except ImportError as error:
        raise ImportError(f"{error}. Install it with `pip install 'tostatic[onnx]'`.") from error
    except Exception as error:
        advice = "Write that step another way, or save in tostatic's own format."
        raise capture.lowering_error(error, f"as {format}", advice) from error
    with container.replacing(path) as file:
        file.write(data)
