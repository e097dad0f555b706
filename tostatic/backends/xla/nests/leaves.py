"""The derivatives of single primitives, which JAX's own rules give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.backends.xla import rounding
from tostatic.backends.xla.jaxpr_edits import pick, put
from tostatic.ir.division import Division
from tostatic.ir.ops import is_jaxs
from tostatic.ir.program import Atom, Const, Op
from tostatic.passes.rewriting import Writer, as_it_is

Mask = Sequence[bool]


def zeros(like: Atom) -> Const:
    zero = np.zeros((), like.type.dtype)
    return Const(like.type, np.broadcast_to(zero, like.type.shape) if like.type.shape else zero[()])


def push(op: Op, by: Mask, of: Mask, tangents: Sequence[Atom], out: Writer) -> list[Atom]:
    """The tangents `of` some outputs, from those of the inputs that it is differentiated `by`."""
    return _write(lambda f, point, vector: jax.jvp(f, point, vector)[1], op, by, of, tangents, out)


def pull(op: Op, by: Mask, of: Mask, cotangents: Sequence[Atom], out: Writer) -> list[Atom]:
    return _write(
        lambda f, point, vector: jax.vjp(f, *point)[1](vector), op, by, of, cotangents, out
    )


def _write(
    rule: Callable[..., Any], op: Op, by: Mask, of: Mask, vector: Sequence[Atom], out: Writer
) -> list[Atom]:
    """Only the ops that the results need, so that what those do not read need not be kept."""
    count, own, rounds = len(op.inputs), Writer(), op.attrs.get("rounds", "each")
    is_division = isinstance(rounds, Division)
    compute = (rounding.rule(op, rounding.Survey(), False) if is_division else None) or as_it_is

    def apply(*values: Any) -> Any:
        def function(*chosen: Any) -> list[Any]:
            return pick(compute(op, *put(values[:count], by, chosen)), of)

        return rule(function, pick(values[:count], by), [*values[count:]])

    results = own.trace(apply, *op.inputs, *vector)
    needed, kept = {*results}, []
    for new in reversed(own.ops):
        if not needed.isdisjoint(new.outputs):
            needed.update(new.inputs)
            # Plain JAX gives XLA the derivative of a call whole, as it does the call.
            is_last = rounds != "later" and not {*results}.isdisjoint(new.outputs)
            new.attrs["rounds"] = "each" if not is_jaxs(op) else "result" if is_last else "later"
            kept.append(new)
    out.ops += reversed(kept)
    return results
