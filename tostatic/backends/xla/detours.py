"""Primitives that XLA gets right alone, as eager JAX runs them, and wrong in a whole program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.sharding import NamedSharding, Sharding

from tostatic.backends.interface import Target
from tostatic.backends.xla import rounding
from tostatic.backends.xla.jaxpr_edits import trace
from tostatic.base import jaxprs
from tostatic.base.dtypes import cast
from tostatic.ir.ops import is_jaxs
from tostatic.ir.program import Const, Op
from tostatic.passes.rewriting import as_it_is, as_op, bind, is_update, kind, number

_WITH_BODIES = ("cond", "custom_jvp_call", "jit", "lax.while", "scan")
_BYTES = (np.int8, np.uint8)
_FLOATS = (np.float32, np.float64)
_LIFT = 2.0**53  # A factor that makes any subnormal a normal number.
_WRAPPING = (
    "abs",
    "add",
    "convert_element_type",
    "div",
    "integer_pow",
    "mul",
    "neg",
    "square",
    "sub",
)


def run(op: Op, inputs: Sequence[Any], survey: rounding.Survey, target: Target) -> list[Any]:
    """The results of a `primitive` op."""
    if not is_jaxs(op) and kind(op) in _WITH_BODIES:
        return rounding.hide(op, _step_by_step(op, inputs, target), survey)
    has_subnormals = target.keeps_subnormals and any(x.type.dtype in _FLOATS for x in op.outputs)
    detours = _WITH_SUBNORMALS if has_subnormals else _DETOURS
    compute = rounding.rule(op, survey, target.is_portable) or detours.get(kind(op), as_it_is)
    if not target.is_portable and kind(op) in _WRAPPING and op.outputs[0].type.dtype in _BYTES:
        operands = [x if isinstance(a, Const) else _apart(x) for a, x in zip(op.inputs, inputs)]
        return list(map(_apart, compute(op, *operands)))
    return rounding.hide(op, compute(op, *rounding.operands(op, inputs, survey)), survey)


def _apart(x: Any) -> Any:
    """XLA hands a reduction and its neighbours, up to a select, to code whose bytes saturate."""
    zero = lax.full_like(x, 0)
    return lax.select(lax.eq(x, zero), zero, x)


def _step_by_step(op: Op, inputs: Sequence[Any], target: Target) -> list[Any]:
    """A function of JAX's that stands for one of NumPy's must round inside as well."""

    def exact(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(exact, param))
        if not isinstance(param, ClosedJaxpr):
            return param
        return trace(lambda *xs: jaxprs.evaluate(param, xs, step), param.in_avals)

    def step(eqn: JaxprEqn, inputs: Sequence[Any]) -> list[Any]:
        return run(as_op(eqn), inputs, rounding.Survey(), target)

    params = op.attrs["params"]
    if kind(op) == "jit":
        return jaxprs.evaluate(params["jaxpr"], inputs, step)
    return bind(op.attrs["primitive"], {k: exact(x) for k, x in params.items()}, *inputs)


def _divide(op: Op, x: Any, y: Any) -> list[Any]:
    """StableHLO kills the process if it folds a division by zero. XLA's answers are kept."""
    if op.inputs[1].type.dtype.kind not in "iu" or number(op.inputs[1]):
        return as_it_is(op, x, y)
    (result,) = as_it_is(op, x, jnp.where(y == 0, 1, y))
    return [jnp.where(y == 0, x if kind(op) == "rem" else ~jnp.zeros_like(result), result)]


def _clamp_starts(op: Op, *given: Any) -> list[Any]:
    """XLA merges a slice of a slice without clamping its starts."""
    inputs, shape = list(given), op.inputs[0].type.shape
    box = (op.inputs[1] if is_update(op) else op.outputs[0]).type.shape
    for at, length, taken in zip(range(-len(shape), 0), shape, box):
        if number(op.inputs[at]) != 0:
            last, dtype = length - taken, op.inputs[at].type.dtype
            last = min(last, np.iinfo(dtype).max) if isinstance(last, int) else last
            inputs[at] = jnp.clip(inputs[at], 0, last).astype(dtype)
    return as_it_is(op, *inputs)


def _crop_by_slicing(op: Op, x: Any, fill: Any) -> list[Any]:
    """XLA adds negative padding to that of a window which follows."""
    config = op.attrs["params"]["padding_config"]
    ends = [end for low, high, _ in config for end in (low, high)]
    if not all(isinstance(end, int) for end in ends) or min(ends, default=0) >= 0:
        return as_it_is(op, x, fill)
    padded = lax.pad(x, fill, [(max(low, 0), max(high, 0), gap) for low, high, gap in config])
    starts = [max(-low, 0) for low, _, _ in config]
    stops = [start + length for start, length in zip(starts, op.outputs[0].type.shape)]
    return [lax.slice(padded, starts, stops)]


def _absolute(op: Op, x: Any) -> list[Any]:
    """XLA takes it for positive, though that of the lowest integer is not."""
    if op.inputs[0].type.dtype.kind != "i":
        return as_it_is(op, x)
    return [lax.max(x, lax.neg(x))]


def _square(op: Op, *inputs: Any) -> list[Any]:
    """XLA takes a square for positive, though an integer's may have wrapped."""
    is_square = len(set(op.inputs)) == 1 and op.attrs["params"].get("y", 2) % 2 == 0
    if not is_square or op.outputs[0].type.dtype.kind != "i" or op.attrs["params"].get("y") == 0:
        return as_it_is(op, *inputs)
    if any(atom.type.dtype != op.outputs[0].type.dtype for atom in op.inputs):
        return as_it_is(op, *inputs)
    half = lax.integer_pow(inputs[0], op.attrs["params"].get("y", 2) // 2)
    return [lax.neg(lax.mul(half, lax.neg(half)))]


def _exp(op: Op, x: Any) -> list[Any]:
    """XLA's own gives no subnormal, but a product does."""
    x = jnp.asarray(x)
    is_tiny = x < np.log(np.finfo(x.dtype).tiny) + 1
    (root,) = as_it_is(op, lax.select(is_tiny, x / 2, x))
    small = lax.select(is_tiny, root, lax.full_like(root, 0))  # An infinity would spoil a gradient.
    return [lax.select(is_tiny, small * small, root)]


def _log(op: Op, x: Any) -> list[Any]:
    """XLA's own takes a subnormal for the least normal number."""
    is_tiny = _is_subnormal(x := jnp.asarray(x))
    (result,) = as_it_is(op, lax.select(is_tiny, x * _LIFT, x))
    return [lax.select(is_tiny, result - math.log(_LIFT), result)]


def _asin(op: Op, x: Any) -> list[Any]:
    """XLA's own is made of `atan2`."""
    (result,) = as_it_is(op, x := jnp.asarray(x))
    return [lax.select(jnp.abs(x) < _LIFT * np.finfo(x.dtype).tiny, x, result)]


def _atan2(op: Op, y: Any, x: Any) -> list[Any]:
    """XLA's own takes a subnormal for zero, as an operand and as the result."""
    y, x = jnp.broadcast_arrays(y, x)
    # Beside an operand that overflows if it is lifted, a subnormal is as good as zero.
    is_tiny = _is_subnormal(x) | _is_subnormal(y)
    y, x = (lax.select(is_tiny, part * _LIFT, part) for part in (y, x))
    (result,) = as_it_is(op, y, x)
    is_flat = (x > 0) & (jnp.abs(y) < x * (_LIFT * np.finfo(x.dtype).tiny))
    return [lax.select(is_flat, y / jnp.where(is_flat, x, 1), result)]


def _is_subnormal(x: Any) -> Any:
    return (jnp.abs(x) < np.finfo(x.dtype).tiny) & (x != 0)


def _dimension(op: Op) -> list[Any]:
    """Its dtype follows the x64 setting, which was the caller's when it was recorded."""
    (size,), type = as_it_is(op), op.outputs[0].type
    return [cast(size, type.dtype, type.weak_type)]


def _stay(op: Op, *inputs: Any) -> list[Any]:
    """One program cannot be on two single devices. Its results are moved afterwards instead."""
    params = op.attrs["params"]
    targets = params.get("devices") or [params["sharding"]]
    return list(inputs) if all(map(_is_one_device, targets)) else as_it_is(op, *inputs)


def _is_one_device(target: object) -> bool:
    is_plain = isinstance(target, Sharding) and target.memory_kind == "device"
    return is_plain and not isinstance(target, NamedSharding)


_DETOURS: dict[str, Callable[..., list[Any]]] = {
    "abs": _absolute,
    "device_put": _stay,
    "sharding_constraint": _stay,
    "dim_as_value": _dimension,
    "div": _divide,
    "rem": _divide,
    "dynamic_slice": _clamp_starts,
    "dynamic_update_slice": _clamp_starts,
    "pad": _crop_by_slicing,
    **dict.fromkeys(["integer_pow", "mul", "square"], _square),
}
_WITH_SUBNORMALS = _DETOURS.copy()
_WITH_SUBNORMALS.update(asin=_asin, atan2=_atan2, exp=_exp, log=_log)
