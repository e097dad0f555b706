"""Lets ops run for nothing: unless a flag is set, their checks pass and their stores do nothing."""

from __future__ import annotations

from collections.abc import Sequence

from jax import Array, lax
from jax.extend.core import Primitive, jaxprs_in_params, primitives

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Op, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import Writer, as_op, is_update, kind

# JAX's own primitives. Any other may be a kernel or a callback, which may rely on its inputs.
_KNOWN = rewriting.PLAIN | {
    x.name for module in (lax, primitives) for x in vars(module).values() if type(x) is Primitive
}
_KNOWN |= {"custom_jvp_call", "custom_vjp_call", "jit", "remat2", "scan", "threefry2x32"}
_KNOWN |= {f"random_{x}" for x in ("bits", "fold_in", "seed", "split", "unwrap", "wrap")}
# These pass a cotangent of zero on as it is, or pass none on.
_LINEAR = rewriting.MOVES | frozenset(
    """add convert_element_type eq ge gt is_finite le lt ne neg reduce_sum select_n stop_gradient
    sub""".split()  # noqa: SIM905
)


def is_pure(op: Op) -> bool:
    """Whether a `primitive` only computes, on any device. It may loop."""
    inner = (eqn for jaxpr in jaxprs_in_params(op.attrs["params"]) for eqn in jaxpr.eqns)
    is_known = kind(op) in _KNOWN or kind(op) in ("cond", "lax.while")
    is_known &= (
        "axis_index_groups" not in op.attrs["params"] and "axis_name" not in op.attrs["params"]
    )
    return is_known and not op.attrs.get("effects") and all(is_pure(as_op(x)) for x in inner)


def is_harmless(op: Op) -> bool:
    """Whether it can run for nothing, in a time that does not depend on values."""
    if op.name == "for":
        return rewriting.has_fixed_trips(op) and all(map(is_harmless, op.blocks[0].ops))
    if op.name != "primitive":
        return op.name in ("check", "exit", "get", "set", "sound")
    return can_predicate(op) and is_pure(op) and not _may_hang(op)


def _may_hang(op: Op) -> bool:
    inner = (eqn for jaxpr in jaxprs_in_params(op.attrs["params"]) for eqn in jaxpr.eqns)
    return kind(op) == "lax.while" or any(_may_hang(as_op(eqn)) for eqn in inner)


def can_predicate(op: Op) -> bool:
    if not is_update(op) or kind(op) in ("set", "dynamic_update_slice"):
        return True
    indices, mode = op.inputs[1].type, op.attrs["params"].get("mode")
    is_dropping = mode == lax.GatherScatterMode.FILL_OR_DROP
    return is_dropping and indices.dtype.kind == "i" and indices.shape[-1] > 0


def predicate(ops: Sequence[Op], taken: Atom, out: Writer) -> None:
    for op in ops:
        if op.name == "check":
            op.inputs[0] = out.apply(lax.or_p, out.apply(lax.not_p, taken), op.inputs[0])
        elif op.name == "set":
            array, value, *starts = op.inputs
            old: Atom = out.add("get", [array, *starts], value.type, **op.attrs)
            op.inputs[1] = out.select(taken, value, old)
        elif kind(op) == "dynamic_update_slice":
            array, value, *starts = op.inputs
            sizes = {"slice_sizes": value.type.shape}
            attrs = {"primitive": lax.dynamic_slice_p, "params": sizes, "effects": False}
            old = out.add("primitive", [array, *starts], value.type, **attrs)
            op.inputs[1] = out.select(taken, value, old)
        elif is_update(op):
            (op.inputs[1],) = out.trace(_or_outside, taken, op.inputs[1])
        is_skipped = op.name in LOOPS and not rewriting.has_fixed_trips(op)
        if is_skipped:
            op.inputs[op.name == "for"] = out.both(taken, op.inputs[op.name == "for"])
        for block in () if is_skipped else op.blocks:
            predicate(block.ops, taken, inner := Writer())
            block.ops = inner.ops
        out.ops.append(op)


def guarded(ops: Sequence[Op], taken: Atom) -> list[Op]:
    """Unless `taken` their cotangents are zero, which a product with infinity must not change."""
    out = Writer()
    for op in ops:
        if op.name == "primitive" and kind(op) not in _LINEAR:
            for position, x in enumerate(op.inputs):
                if isinstance(x, Var) and rewriting.is_inexact(x):
                    op.inputs[position] = out.select(taken, x, out.trace(lax.stop_gradient, x)[0])
        out.ops.append(op)
    return out.ops


def _or_outside(taken: Array, indices: Array) -> Array:
    return lax.select(taken, indices, lax.full_like(indices, -1))
