"""`tostatic show`: prints a function as one stage of the pipeline sees it."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from tostatic.translator import compiled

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
        type=_example,
        metavar="ARGUMENT",
        help="an array's type, as float64[3,4] or jax:float32[8], or a Python literal",
    )
    parser.add_argument(
        "--as", dest="form", choices=_FORMS, help="default: ir, or code if no argument is given"
    )


def run(function: Any, options: argparse.Namespace) -> None:
    form = options.form or ("ir" if options.examples else "code")
    print(str(_FORMS[form](compiled(function), *options.examples)).rstrip())


def _example(text: str) -> Any:
    try:
        if not (found := re.fullmatch(r"(jax:)?(\w+)\[([\d, ]*)\]", text)):
            return ast.literal_eval(text)
        zeros = jnp.zeros if found[1] else np.zeros
        return zeros([int(size) for size in re.findall(r"\d+", found[3])], np.dtype(found[2]))[()]
    except (SyntaxError, TypeError, ValueError):
        problem = f"{text!r} is neither an array's type, as float64[3,4], nor a Python literal"
        raise argparse.ArgumentTypeError(problem) from None
