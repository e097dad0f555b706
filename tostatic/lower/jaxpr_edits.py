"""Making, searching and editing the jaxprs that the differentiable primitives hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from tostatic.errors import ConversionError

_REPORTS = {"check", "debug_callback", "debug_print"}


def trace(function: Callable[..., Any], types: Sequence[Any]) -> ClosedJaxpr:
    # A fresh function, because JAX would remember an earlier trace of the same one.
    return jax.make_jaxpr(lambda *args: function(*args))(*types)


def pick(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [value for value, chosen in zip(values, mask) if chosen]


def put(values: Sequence[Any], mask: Sequence[bool], new: Sequence[Any]) -> list[Any]:
    rest = iter(new)
    return [next(rest) if chosen else value for value, chosen in zip(values, mask)]


def _inner(param: Any) -> Iterator[Any]:
    for value in param if type(param) is tuple else (param,):
        if isinstance(value, (ClosedJaxpr, Jaxpr)):
            yield getattr(value, "jaxpr", value)


def contains(jaxpr: Any, *names: str) -> bool:
    """Whether a primitive with one of the names is used, at any depth."""
    return any(
        eqn.primitive.name in names
        or any(contains(inner, *names) for param in eqn.params.values() for inner in _inner(param))
        for eqn in jaxpr.eqns
    )


def repeatable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The jaxpr without its checks and prints, which the first run has dealt with."""
    if contains(closed, "io_callback"):
        raise ConversionError(
            "cannot differentiate code that calls the host, because the derivative runs it again. "
            "Move the call out of the differentiated function."
        )
    return _silenced(closed)


def _silenced(param: Any) -> Any:
    if type(param) is tuple:
        return tuple(map(_silenced, param))
    if not any(contains(jaxpr, *_REPORTS) for jaxpr in _inner(param)):
        return param
    if not isinstance(param, Jaxpr):  # Before JAX 0.11, a closed jaxpr wraps an open one.
        return param.replace(jaxpr=_silenced(param.jaxpr))
    eqns = []
    for eqn in param.eqns:
        if eqn.primitive.name not in _REPORTS:
            params = {name: _silenced(value) for name, value in eqn.params.items()}
            inner = [jaxpr for value in params.values() for jaxpr in _inner(value)]
            left = {e for e in eqn.effects if not inner or any(e in j.effects for j in inner)}
            eqns.append(eqn.replace(params=params, effects=left))
    return param.replace(eqns=eqns, effects={e for eqn in eqns for e in eqn.effects})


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
    """The jaxpr as differentiation runs it: each `custom_vjp` gives way to its forward rule."""
    if not contains(closed, "custom_vjp_call"):
        return closed

    def run(*args: Any) -> Any:
        function = restricted(closed, args, inputs, outputs)
        return jax.vjp(function, *pick(args, inputs), has_aux=True)[2]

    return trace(run, closed.in_avals)
