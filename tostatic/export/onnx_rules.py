"""The primitives given to jax2onnx: those seen to agree with XLA, as they are or rewritten."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from tostatic.errors import Refusal

ADVICE = "Write that step another way, or save in tostatic's own format."
_AGREE = """abs acos acosh add add_any and asin asinh atan atanh broadcast_in_dim cbrt ceil clamp
    concatenate cond conv_general_dilated convert_element_type copy cos cosh cumsum dim_as_value div
    eq erf exp exp2 floor ge gt iota is_finite le log logistic lt max min mul ne neg not or pad pow
    reduce_and reduce_or rem rev rsqrt scan sign sin slice split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack while xor"""
_AGREE_ON_FLOATS = "integer_pow reduce_prod reduce_sum"


def _number(x: Any) -> Any:
    """ONNX can neither order bools nor select between them, as every `break` does."""
    return x.astype(np.int32) if x.dtype == bool else x


def _extreme(bind: Any, x: Any, axes: Any, **_: Any) -> Any:
    return jnp.where((x != x).any(axes), np.nan, bind(x)) if x.dtype.kind == "f" else bind(x)


def _position(mark: int, bind: Any, x: Any, axes: Any, **_: Any) -> Any:
    return jnp.where((x != x).any(axes), bind(_number(x != x) * mark), bind(_number(x)))


def _inside(x: Any, starts: Any, sizes: Any) -> list[Any]:
    """XLA moves a box that is out of bounds back inside, as after a failed check; ONNX does not."""
    return [at.clip(0, total - n).astype(at.dtype) for at, total, n in zip(starts, x.shape, sizes)]


def _dot(bind: Any, x: Any, y: Any, dimension_numbers: Any, **_: Any) -> Any:
    """jax2onnx misplaces the axes of other products than those of `@`."""
    summed, batches = dimension_numbers
    leading = tuple(range(len(batches[0])))
    is_plain = summed == ((x.ndim - 1,), (len(leading),)) and batches == (leading, leading)
    return bind(x, y) if is_plain and y.ndim <= len(leading) + 2 else None


# Each takes a function that binds the primitive, then its operands and parameters. None refuses.
_REWRITES: dict[str, Any] = {
    **dict.fromkeys(["reduce_max", "reduce_min"], _extreme),
    "argmax": partial(_position, 1),
    "argmin": partial(_position, -1),
    "dot_general": _dot,
    "dynamic_slice": lambda bind, x, *at, slice_sizes: bind(x, *_inside(x, at, slice_sizes)),
    "dynamic_update_slice": lambda bind, x, new, *at: bind(x, new, *_inside(x, at, new.shape)),
    "reshape": lambda bind, x, dimensions, **_: None if dimensions else bind(x),
    "select_n": lambda bind, flag, *arms: bind(flag, *map(_number, arms)).astype(arms[0].dtype),
    "shift_right_arithmetic": lambda bind, x, y: (
        bind(x, jnp.where(y < 0, 64, y) + jnp.zeros_like(x)) if x.dtype.kind == "i" else None
    ),
}


def _run(closed: Any, dtypes: set[Any], *args: Any) -> list[Any]:
    """Evaluate a jaxpr with the rewrites. dtypes: gathers those that it uses."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values: Any = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args]))

    def read(atom: Any) -> Any:
        return jnp.asarray(atom.val if type(atom) is Literal else values[atom], atom.aval.dtype)

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, _equation(eqn, dtypes, *map(read, eqn.invars))))
    dtypes.update(x.aval.dtype for x in values)
    return list(map(read, jaxpr.outvars))


def _equation(eqn: Any, dtypes: set[Any], *args: Any) -> Any:
    name, params = eqn.primitive.name, dict(eqn.params)

    def bind(*operands: Any) -> Any:
        return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(params))

    if name in ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"):
        return _run(params.get("jaxpr") or params["call_jaxpr"], dtypes, *args)
    for key in params.keys() & {"cond_jaxpr", "body_jaxpr", "branches", "jaxpr"}:
        params[key] = jax.tree.map(partial(_rewritten, dtypes), params[key])
    gives_floats = any(jnp.issubdtype(x.aval.dtype, np.inexact) for x in eqn.outvars)
    if name in _AGREE.split() + _AGREE_ON_FLOATS.split() * gives_floats:
        result = bind(*args)
    elif name not in _REWRITES or (result := _REWRITES[name](bind, *args, **params)) is None:
        raise Refusal(f"this use of JAX's `{name}` as ONNX, where its values may differ", ADVICE)
    return result if eqn.primitive.multiple_results else [result]


def _rewritten(dtypes: set[Any], closed: ClosedJaxpr) -> ClosedJaxpr:
    return jax.make_jaxpr(partial(_run, closed, dtypes))(*closed.in_avals)


def checked(closed: ClosedJaxpr) -> tuple[ClosedJaxpr, bool]:
    """What to give jax2onnx, and whether its floats, which must be of one type, have 64 bits."""
    closed = _rewritten(dtypes := set[Any](), closed)
    floats = sorted(str(x) for x in dtypes if jnp.issubdtype(x, np.inexact))
    if floats not in ([], ["float32"], ["float64"]):
        what = f"{' beside '.join(floats)} as ONNX, where it would be rounded differently"
        raise Refusal(what, "Use only float32, or only float64, which a Python float is.")
    return closed, "float64" in floats
