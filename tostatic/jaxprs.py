"""Going through jaxprs, and the jaxprs inside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

Step = Callable[[JaxprEqn, Sequence[Any]], Sequence[Any]]


def evaluate(closed: ClosedJaxpr, inputs: Sequence[Any], step: Step) -> list[Any]:
    """The results, where `step` gives those of each equation."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs]))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, step(eqn, read(eqn.invars))))
    return read(jaxpr.outvars)
