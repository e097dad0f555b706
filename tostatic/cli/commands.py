"""The `tostatic` command. It exits with 0, with 1 after an error, or with 2 after bad usage."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tostatic.cli import array_files, saved_file, show

_Command = Callable[[argparse.Namespace], None]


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

    def add(name: str, command: _Command, about: str, is_saved: bool) -> argparse.ArgumentParser:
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
    export.add_argument("--opset", type=int, help="the version of ONNX's operators (default: 18)")
    export.add_argument("--platforms", type=lambda x: x.split(","), help="default: cpu,cuda,tpu")
    export.add_argument("--gradients", action="store_true", help="allow jax.grad once loaded")
    add(
        "inspect",
        saved_file.inspect,
        "list a file's entry points, specs, platforms and weights",
        True,
    )
    run = add("run", saved_file.run, "call a saved program", True)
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


def _function(path: str, name: str) -> Any:
    """Import the file as `python FILE.py` would find its neighbours, but not as `__main__`."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    spec: Any = importlib.util.spec_from_file_location(os.path.basename(path)[:-3], path)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return functools.reduce(getattr, name.split("."), module)


def _export(options: argparse.Namespace) -> None:
    from tostatic.export.saving import save  # It imports the compiler.

    saved_file.require_apart(
        options.output, options.target[:1], "which is source code. Choose another name."
    )
    settings = {x: getattr(options, x) for x in ("platforms", "gradients", "format", "opset")}
    save(_function(*options.target), options.output, options.specs or None, **settings)
