"""`tostatic show`: prints a function as one stage of the pipeline sees it."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.base.spec import InputSpec

_FORMS: dict[str, Callable[..., object]] = {
    "code": lambda function, *_: function.code,
    "explain": lambda function, *args: function.explain(*args),
    "ir": lambda function, *args: function.get_program(*args),
    "stablehlo": lambda function, *args: function.lower(*args).as_text(),
    "dot": lambda function, *args: function.get_program(*args).to_dot(),
    "svg": lambda function, *args: function.get_program(*args).to_svg(),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "examples",
        nargs="*",
        type=lambda text: argument(text, is_example=True),
        metavar="ARGUMENT",
        help="an array's type, as float64[3,4] or jax:float32[8], or a Python literal",
    )
    parser.add_argument(
        "--as", dest="form", choices=_FORMS, help="default: ir, or code if no argument is given"
    )


def run(function: object, options: argparse.Namespace) -> None:
    from tostatic.api.translator import compiled  # It imports the compiler.

    form = options.form or ("ir" if options.examples else "code")
    print(str(_FORMS[form](compiled(function), *options.examples)).rstrip())


def argument(text: str, is_example: bool = False) -> Any:
    """A Python literal, or an array's type: as a spec, or as zeros if it is to be an example."""
    try:
        if not (found := re.fullmatch(r"(jax:)?([\w<>]+)\[([-\w, ]*)\]", text)):
            return ast.literal_eval(text)
        words = re.findall(r"[-\w]+", found[3])
        shape = [x if x.isidentifier() and x != "None" else ast.literal_eval(x) for x in words]
        spec = InputSpec(shape, found[2], library="jax" if found[1] else "numpy")
        zeros: Any = jnp.zeros if found[1] else np.zeros
        return zeros(spec.shape, spec.dtype)[()] if is_example else spec
    except (SyntaxError, TypeError, ValueError):
        problem = f"{text!r} is neither an array's type, as float64[3,4], nor a Python literal"
        raise argparse.ArgumentTypeError(problem) from None
