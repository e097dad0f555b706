"""Writes StableHLO and ONNX, for runtimes that have no Python."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator

import jax
from jax.extend.core import jaxpr_as_fun

from tostatic.base import jax_internals
from tostatic.errors import Refusal
from tostatic.export import files, ladder
from tostatic.export.capture import Capture
from tostatic.export.flat import OUTGROWN, Flat, Statuses
from tostatic.export.onnx.nodes import ADVICE
from tostatic.export.onnx.results import Cutter

FORMATS = ("stablehlo", "onnx")
OPSETS = range(18, 27)  # The first is the default. Before it, ONNX has no bitwise operators.
Path = str | os.PathLike[str]


def _require_bounds(capture: Capture) -> None:
    """A module is one program, and cannot try again with a larger one."""
    for stop in capture.plan.stops:
        if getattr(stop.failure, "site", None) in capture.growing:
            advice = (
                "Start the loop's body with `tostatic.loop_options(max_steps=...)`, or limit "
                "the size with `min(size, most)`."
            )
            raise Refusal("a list or an array whose size has no bound", advice, None, stop.location)


def _by_number(statuses: Statuses) -> dict[str, str]:
    return {str(number): text for text, number in statuses.items()}


def _stablehlo(capture: Capture, path: Path, platform: str) -> None:
    with _refusing(capture, "stablehlo"):
        _require_bounds(capture)
        flat = Flat(capture, {})

        def main(*arrays: jax.Array) -> list[jax.Array]:
            return jaxpr_as_fun(flat.jaxpr)(*arrays)

        export = jax.export.export(jax.jit(main, keep_unused=True), platforms=[platform])
        module = export(*flat.types).mlir_module()
    notes = {"inputs": flat.names, "outputs": flat.outputs, "status": _by_number(flat.statuses)}
    lines = [f"// {key}: {json.dumps(value)}\n" for key, value in notes.items()]
    with files.replacing(path) as file:
        file.write("".join([*lines, module]).encode())


def _onnx(capture: Capture, path: Path, opset: int) -> None:
    try:
        from tostatic.export.onnx import graph, ladders, model
    except ModuleNotFoundError as error:
        raise ImportError(f"{error}. Install it with `pip install onnx`.") from None
    captures, statuses = [capture, *ladder.larger(capture)], Statuses()
    with _refusing(capture, "onnx"):
        first, *rest = (Flat(x, statuses, Cutter()) for x in captures)
        name, ends = capture.program.name, (first.names, first.outputs)
        builder: graph.Builder
        if OUTGROWN in statuses:
            rungs = [ladders.Rung(x.is_due(), x.jaxpr) for x in (first, *rest) if x.is_like(first)]
            builder = ladders.LadderBuilder()
            built = builder.ladder(name, rungs, statuses[OUTGROWN], *ends)
        else:
            built = (builder := graph.Builder()).graph(name, first.jaxpr, *ends)
        notes = {"status": json.dumps(_by_number(statuses))}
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
