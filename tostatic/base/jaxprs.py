"""Going through jaxprs, and the jaxprs inside them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from tostatic.base.jax_internals import has_loops

Step = Callable[[JaxprEqn, Sequence[Any]], Sequence[Any]]
PYTHON_LOOP = "reversible_while"  # The others may be JAX's own.
NEST = "loop_nest"
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_KNOWN_FOLDERS = tuple(folder + os.sep for folder in (_OUR_FOLDER, *jax.__path__))
_LOOPS = frozenset([PYTHON_LOOP, "scan", "while"])


def inside(param: Any) -> Iterator[Jaxpr]:
    """The jaxprs in a parameter of a primitive, or in a tuple of them."""
    if isinstance(param, (ClosedJaxpr, Jaxpr)):
        yield param if isinstance(param, Jaxpr) else param.jaxpr
    for part in param if type(param) is tuple else ():
        yield from inside(part)


def is_foreign(closed: ClosedJaxpr) -> bool:
    """Whether it is traced from a function that is neither JAX's nor ours."""
    return not (closed.jaxpr.debug_info.func_filename or "").startswith(_KNOWN_FOLDERS)


def contains(param: Any, *names: str) -> bool:
    """Whether a jaxpr, or a tuple that holds some, uses one of these primitives at any depth."""
    return any(
        eqn.primitive.name in names or contains(tuple(eqn.params.values()), *names)
        for jaxpr in inside(param)
        for eqn in jaxpr.eqns
    )


def loops_of(name: str, params: Mapping[str, Any]) -> frozenset[str]:
    """The kinds of loop that this primitive is, holds or is the derivative of."""
    if name == "linear_map":
        return params["map"].loops
    if name == NEST:
        return params["nest"].loops
    if name == "call_exported":
        return frozenset([PYTHON_LOOP] * has_loops(params["exported"]))
    return _LOOPS.intersection([name]) | loops_in(tuple(params.values()))


def loops_in(param: Any) -> frozenset[str]:
    eqns = (eqn for jaxpr in inside(param) for eqn in jaxpr.eqns)
    return frozenset(kind for x in eqns for kind in loops_of(x.primitive.name, x.params))


def with_params(param: Any, change: Callable[[str, dict[str, Any]], dict[str, Any]]) -> Any:
    """A parameter, with `change(name, params)` for the parameters of each equation inside it."""
    if type(param) is tuple:
        return tuple(with_params(part, change) for part in param)
    if isinstance(param, Jaxpr):
        eqns = [x.replace(params=change(x.primitive.name, x.params)) for x in param.eqns]
        return param.replace(eqns=eqns)
    if isinstance(param, ClosedJaxpr):  # Before JAX 0.11, a closed jaxpr wraps an open one.
        return param.replace(jaxpr=with_params(param.jaxpr, change))
    return param


def evaluate(
    closed: ClosedJaxpr, inputs: Sequence[Any], step: Step, consts: Sequence[Any] | None = None
) -> list[Any]:
    """The results, where `step` gives those of each equation. consts: in place of its own."""
    jaxpr, consts = closed.jaxpr, closed.consts if consts is None else consts
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, step(eqn, read(eqn.invars))))
    return read(jaxpr.outvars)
