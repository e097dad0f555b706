"""The `tostatic` command. It exits with 0, with 1 after an error, or with 2 after bad usage."""

from __future__ import annotations

import argparse
import ast
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base.spec import InputSpec
from tostatic.command import array_files, show
from tostatic.export import container, patterns
from tostatic.export.capture import map_nest
from tostatic.export.loading import Entry, load
from tostatic.export.saving import save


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
    export.add_argument(
        "--format",
        choices=["tostatic", "stablehlo", "onnx"],
        help="default: onnx for .onnx, stablehlo for .mlir, and otherwise tostatic",
    )
    export.add_argument("--platforms", type=lambda x: x.split(","), help="default: cpu,cuda,tpu")
    export.add_argument("--gradients", action="store_true", help="allow jax.grad once loaded")
    add("inspect", _inspect, "list a file's entry points, specs, platforms and weights", True)
    run = add("run", _run, "call a saved program", True)
    run.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .npy or .csv file for the next array, a .npz file of arrays by the names that "
        "inspect shows, or NAME=VALUE, where the value is such a file or a Python literal",
    )
    run.add_argument("--entry", help="the entry point (default: the first)")
    run.add_argument(
        "-o",
        "--output",
        type=_output,
        help="a file for the result, and for the arguments that the program writes to: .npz, or "
        "for one array .npy, .csv, .tsv or .txt (default: print)",
    )
    run.add_argument("--overwrite", action="store_true", help="let the output replace an input")
    run.add_argument("--save", metavar="FILE", help="write the program again, with its new state")
    about = "print a function as the compiler sees it"
    show.add_arguments(add("show", lambda x: show.run(_function(*x.target), x), about, False))
    return parser


def _target(text: str) -> tuple[str, str]:
    path, _, name = text.rpartition(":")
    if not path.endswith(".py") or not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form FILE.py:FUNCTION")
    return path, name


def _output(path: str) -> str:
    if array_files.suffix_of(path) not in array_files.SUFFIXES:
        raise argparse.ArgumentTypeError(f"{path!r} must end in {', '.join(array_files.SUFFIXES)}")
    return path


def _require_apart(output: str | None, paths: Iterable[str | None], what: str) -> None:
    def identity(path: str) -> object:
        found = os.stat(path) if os.path.exists(path) else None
        return (found.st_dev, found.st_ino) if found else os.path.realpath(path)

    for path in paths:
        if output and path and identity(output) == identity(path):
            raise ValueError(f"writing {output} would replace {path}, {what}")


def _function(path: str, name: str) -> Any:
    """Import the file as `python FILE.py` would find its neighbours, but not as `__main__`."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    spec: Any = importlib.util.spec_from_file_location(os.path.basename(path)[:-3], path)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return functools.reduce(getattr, name.split("."), module)


def _export(options: argparse.Namespace) -> None:
    _require_apart(options.output, options.target[:1], "which is source code. Choose another name.")
    settings = {name: getattr(options, name) for name in ("platforms", "gradients", "format")}
    save(_function(*options.target), options.output, options.specs or None, **settings)


def _parts(nest: Any, path: str) -> dict[str, Any]:
    if not isinstance(nest, (dict, list, tuple)):
        return {}
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {f"{path}.{key}" if path else str(key): part for key, part in parts}


def _leaves(nest: Any, path: str = "") -> dict[str, Any]:
    """By paths such as `batch.images` and `pair.0`, in the order of `map_nest`."""
    if not isinstance(nest, (dict, list, tuple)):
        return {path: nest}
    inner = (_leaves(part, name) for name, part in _parts(nest, path).items())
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
    arguments, files = _arguments(entry, options.inputs)
    _require_apart(options.output, [options.file, options.save], "which is the program")
    if not options.overwrite:
        for path in (options.output, options.save):
            _require_apart(path, files, "an input. Choose another name, or add --overwrite.")
    kept = entry.find((), arguments).kept
    owners = [program if x is None else kept[x] for x, _, _ in entry.saved.writes]
    written = _written(arguments, set(map(id, owners)))
    changes_state = any(not _written(arguments, {id(owner)}) for owner in owners)
    _report(entry(**arguments), written, options.output)
    if options.save:
        program.save(options.save)
    elif changes_state:
        print(f"tostatic: `{entry.name}` changes its state, which --save keeps", file=sys.stderr)


def _arguments(entry: Entry, inputs: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The arguments by name, and the files that they came from."""
    wanted, files = _leaves(entry.input_spec), list[str]()
    named, unnamed = list[tuple[str, Any]](), list[Any]()
    for text in inputs:
        name, is_named, value = text.partition("=")
        if not is_named or os.path.exists(text):
            files.append(text)
            found = array_files.read(text)
            arrays = found if isinstance(found, dict) else {"arr_0": found}
            for key, array in arrays.items():  # These are the names that `np.savez` makes up.
                is_next = re.fullmatch(r"arr_\d+", key) and (found is array or key not in wanted)
                unnamed.append(array) if is_next else named.append((key, array))
            continue
        try:
            named.append((name, ast.literal_eval(value)))
        except (SyntaxError, ValueError):
            is_text = isinstance(wanted.get(name), str)
            named.append((name, value if is_text else _named_file(name, value)))
            files += [] if is_text else [value]
    given = dict(named)
    missing = [k for k, x in wanted.items() if isinstance(x, InputSpec) and k not in given]
    if len(unnamed) != len(missing) or given.keys() - wanted.keys() or len(given) < len(named):
        came = f"{len(unnamed)} unnamed arrays and {[name for name, _ in named]}"
        raise TypeError(f"`{entry.name}` takes {list(wanted)}, but was given {came}")
    given.update(zip(missing, unnamed))
    leaves = (_converted(given[k], x) if k in given else x for k, x in wanted.items())
    return map_nest(lambda _: next(leaves), entry.input_spec), files


def _named_file(name: str, path: str) -> Any:
    if not os.path.exists(path):
        raise ValueError(f"{path!r}, given for `{name}`, is neither a file nor a Python literal")
    found = array_files.read(path)
    if not isinstance(found, dict):
        return found
    if name not in found and len(found) != 1:
        raise ValueError(f"{path} has no array `{name}`, only {list(found)}")
    return found[name] if name in found else next(iter(found.values()))


def _converted(value: Any, wanted: Any) -> Any:
    """A file holds a number as an array, and a random key as its data. Text has no dtype."""
    is_key = isinstance(wanted, InputSpec) and not isinstance(wanted.dtype, np.dtype)
    if isinstance(value, array_files.Table):
        like = wanted if isinstance(wanted, InputSpec) else np.asarray(wanted)
        value = value.as_array(
            np.dtype(np.uint32 if is_key else like.dtype), len(like.shape) + is_key
        )
    if not isinstance(wanted, InputSpec):
        return value.item() if isinstance(value, np.ndarray) and not value.shape else value
    if is_key:
        kind = jax.random.key_impl(jax.numpy.zeros((), wanted.dtype))
        return jax.random.wrap_key_data(jax.numpy.asarray(value, np.uint32), impl=kind)
    fits = np.can_cast(np.asarray(value).dtype, wanted.dtype, "same_kind")
    return np.asarray(value, wanted.dtype) if fits and not isinstance(value, np.ndarray) else value


def _written(nest: Any, owners: set[int], path: str = "") -> dict[str, Any]:
    """The arrays and containers in `nest` that the program may write to, as `NAME_after`."""
    if id(nest) in owners:
        return {f"{path}_after": nest}
    found = (_written(part, owners, name) for name, part in _parts(nest, path).items())
    return {name: part for parts in found for name, part in parts.items()}


def _report(result: Any, written: dict[str, Any], path: str | None) -> None:
    has_result = result is not None or not written
    if path is None:
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            print(*[result] * has_result, *(f"{k} = {x}" for k, x in written.items()), sep="\n")
        return
    if array_files.suffix_of(path) != ".npz":
        written = {name: value for name, value in written.items() if value is not result}
    arrays = dict[str, np.ndarray]()
    for name, value in {"result": result, **written}.items():
        is_row = isinstance(value, list) and all(isinstance(x, (int, float)) for x in value)
        leaves = {name: value} if is_row else _leaves(value, name)
        arrays |= {k: container.on_host(x) for k, x in leaves.items() if x is not None}
    if opaque := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise ValueError(f"{opaque[0]} is no array, so it can only be printed")
    array_files.write(path, arrays)
