"""Making and editing the jaxprs that the differentiable primitives hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from tostatic.base import forward_rules
from tostatic.base.checks import silenced
from tostatic.base.jaxprs import contains
from tostatic.errors import ConversionError


def trace(function: Callable[..., Any], types: Sequence[Any]) -> ClosedJaxpr:
    # A fresh function, because JAX would remember an earlier trace of the same one.
    return jax.make_jaxpr(lambda *args: function(*args))(*types)


def pick(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [value for value, chosen in zip(values, mask) if chosen]


def put(values: Sequence[Any], mask: Sequence[bool], new: Sequence[Any]) -> list[Any]:
    rest = iter(new)
    return [next(rest) if chosen else value for value, chosen in zip(values, mask)]


def repeatable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The jaxpr without its checks and prints, which the first run has dealt with."""
    if contains(closed, "io_callback"):
        raise ConversionError(
            "cannot differentiate code that calls the host, because the derivative runs it again. "
            "Move the call out of the differentiated function."
        )
    return silenced(closed)


def restricted(
    closed: ClosedJaxpr, args: Sequence[Any], inputs: Sequence[bool], outputs: Sequence[bool]
) -> Callable[..., Any]:
    """The chosen outputs as a function of the chosen inputs, with all the outputs beside them."""

    def function(*chosen: Any) -> tuple[list[Any], list[Any]]:
        results = jaxpr_as_fun(closed)(*put(args, inputs, chosen))
        return pick(results, outputs), results

    return function


def forward_pass(
    closed: ClosedJaxpr, inputs: Sequence[bool], outputs: Sequence[bool]
) -> ClosedJaxpr:
    """The jaxpr as differentiation runs it: each custom derivative gives way to its rule."""
    if not forward_rules.is_in(closed):
        return closed

    def run(*args: Any) -> Any:
        function = restricted(closed, args, inputs, outputs)
        return jax.vjp(function, *pick(args, inputs), has_aux=True)[2]

    return trace(run, closed.in_avals)
