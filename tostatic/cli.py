"""The `tostatic` command. It exits with 0, with 1 after an error, or with 2 after bad usage."""

from __future__ import annotations

import argparse
import ast
import functools
import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tostatic import show
from tostatic.export import container, patterns
from tostatic.export.capture import map_nest
from tostatic.export.loading import load
from tostatic.export.saving import save
from tostatic.spec import InputSpec


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        options.command(options)
    except Exception as error:
        print(f"tostatic: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tostatic", description="Compile, save and run Python.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Any, about: str, is_saved: bool) -> argparse.ArgumentParser:
        inner = commands.add_parser(name, help=about, description=about.capitalize() + ".")
        inner.set_defaults(command=command)
        if is_saved:
            inner.add_argument("file", metavar="FILE", help="a file that was saved or exported")
        else:
            inner.add_argument("target", metavar="FILE.py:FUNCTION", type=_target)
        return inner

    export = add("export", _export, "save a function, with its weights, as one file", False)
    export.add_argument(
        "specs",
        nargs="*",
        type=show.argument,
        metavar="ARGUMENT",
        help="an array's type, as float64[None,3] or jax:int32[batch], or a Python literal "
        "(default: the input_spec given to to_static)",
    )
    export.add_argument("-o", "--output", required=True, help="the file to write")
    export.add_argument("--format", choices=["tostatic", "stablehlo", "onnx"], default="tostatic")
    export.add_argument("--platforms", type=lambda x: x.split(","), help="default: cpu,cuda,tpu")
    export.add_argument("--gradients", action="store_true", help="allow jax.grad once loaded")
    add("inspect", _inspect, "list a file's entry points, specs, platforms and weights", True)
    run = add("run", _run, "call a saved program", True)
    run.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .npy file for the next array, a .npz file of arrays by the names that inspect "
        "shows, or NAME=VALUE, where the value is a .npy file or a Python literal",
    )
    run.add_argument("--entry", help="the entry point (default: the first)")
    run.add_argument("-o", "--output", help="a .npy or .npz file for the results (default: print)")
    about = "print a function as the compiler sees it"
    show.add_arguments(add("show", lambda x: show.run(_function(*x.target), x), about, False))
    return parser


def _target(text: str) -> tuple[str, str]:
    path, _, name = text.rpartition(":")
    if not path.endswith(".py") or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form FILE.py:FUNCTION")
    return path, name


def _function(path: str, name: str) -> Any:
    """Import the file as `python FILE.py` would find its neighbours, but not as `__main__`."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    spec: Any = importlib.util.spec_from_file_location(os.path.basename(path)[:-3], path)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return functools.reduce(getattr, name.split("."), module)


def _export(options: argparse.Namespace) -> None:
    settings = {name: getattr(options, name) for name in ("platforms", "gradients", "format")}
    save(_function(*options.target), options.output, options.specs or None, **settings)


def _leaves(nest: Any, path: str = "") -> dict[str, Any]:
    """By paths such as `batch.images` and `pair.0`, in the order of `map_nest`."""
    if not isinstance(nest, (dict, list, tuple)):
        return {path: nest}
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    inner = (_leaves(part, f"{path}.{key}" if path else str(key)) for key, part in parts)
    return {name: leaf for leaves in inner for name, leaf in leaves.items()}


def _inspect(options: argparse.Namespace) -> None:
    program = load(options.file)
    print(f"saved with JAX {program.jax_version}")
    for name, entry in program.entries.items():
        print(f"entry {name}: {', '.join(entry.platforms)}" + "; gradients" * entry.has_gradients)
        for path, leaf in _leaves(entry.input_spec).items():
            is_spec = isinstance(leaf, InputSpec)
            text = f"{leaf.library} {patterns.type_text(leaf.dtype, leaf.shape)}" if is_spec else ""
            print(f"  {path}: {text or patterns.describe(leaf)}")
    weights = _leaves(dict(program.weights))
    print(f"weights: {sum(getattr(x, 'nbytes', 0) for x in weights.values()):,} bytes")
    for name, value in weights.items():
        print(f"  {name}: {patterns.describe(value)}")


def _run(options: argparse.Namespace) -> None:
    program = load(options.file)
    entry = program[options.entry or next(iter(program.entries))]
    values = _leaves(entry.input_spec)
    specs = {name: x for name, x in values.items() if isinstance(x, InputSpec)}
    given, unnamed = dict[str, Any](), []
    for text in options.inputs:
        name, _, value = text.partition("=")
        if value and not os.path.exists(text):
            given[name] = np.load(value) if value.endswith(".npy") else ast.literal_eval(value)
        elif text.endswith(".npz"):
            with np.load(text) as arrays:
                given.update(arrays)
        else:
            unnamed.append(np.load(text))
    missing = [name for name in specs if name not in given]
    if len(unnamed) != len(missing) or given.keys() - values.keys():
        came = f"{len(unnamed)} unnamed arrays and {list(given)}"
        raise TypeError(f"`{entry.name}` takes {list(values)}, but was given {came}")
    for name, value in (given | dict(zip(missing, unnamed))).items():
        values[name] = _converted(value, values[name])
    leaves = iter(values.values())
    _report(entry(**map_nest(lambda _: next(leaves), entry.input_spec)), options.output)


def _converted(value: Any, wanted: Any) -> Any:
    """A file holds a number as an array, and a random key as its data. A literal has no dtype."""
    if not isinstance(wanted, InputSpec):
        return value.item() if isinstance(value, np.ndarray) and not value.shape else value
    if not isinstance(wanted.dtype, np.dtype):
        kind = jax.random.key_impl(jax.numpy.zeros((), wanted.dtype))
        return jax.random.wrap_key_data(jax.numpy.asarray(value, np.uint32), impl=kind)
    fits = np.can_cast(np.asarray(value).dtype, wanted.dtype, "same_kind")
    return np.asarray(value, wanted.dtype) if fits and not isinstance(value, np.ndarray) else value


def _report(result: Any, path: str | None) -> None:
    if path is None:
        print(result)
        return
    is_row = isinstance(result, list) and all(isinstance(x, (int, float)) for x in result)
    leaves = {"result": result} if is_row else _leaves(result, "result")
    arrays: Any = {k: container.on_host(x) for k, x in leaves.items() if x is not None}
    if opaque := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise ValueError(f"{opaque[0]} is no array, so it can only be printed")
    if path.endswith(".npy") and len(arrays) != 1:
        raise ValueError(f"the result has {len(arrays)} arrays, so it needs a .npz file")
    with container.replacing(path) as file:
        if path.endswith(".npy"):
            np.save(file, *arrays.values())
        else:
            np.savez(file, **arrays)
