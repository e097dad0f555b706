"""From a jaxpr to an ONNX model that computes the same.

jax2onnx converts nearly any primitive, but some only roughly. So it is given only those that were
seen to agree with XLA on NaN, on overflow and out of bounds, as they are or rewritten.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from tostatic.errors import Refusal

ADVICE = "Write that step another way, or save in tostatic's own format."
_AGREE = """abs acos acosh add add_any and asin asinh atan atanh broadcast_in_dim cbrt ceil clamp
    concatenate cond conv_general_dilated copy cos cosh cumsum dim_as_value eq erf exp
    exp2 floor ge gt iota is_finite le log logistic lt max min mul ne neg not or pad pow reduce_and
    reduce_or rev rsqrt scan sign sin slice split sqrt square squeeze stack stop_gradient sub tan
    tanh tile transpose unstack while xor"""
_AGREE_ON_FLOATS = "convert_element_type div integer_pow reduce_prod reduce_sum rem"
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")
Bind = Callable[..., Array]
_Mode = lax.GatherScatterMode


def _number(x: Array) -> Array:
    """ONNX can neither order bools nor select between them, as every `break` does."""
    return x.astype(np.int32) if x.dtype == bool else x


def _extreme(bind: Bind, x: Array, axes: tuple[int, ...], **_: object) -> Array:
    return jnp.where((x != x).any(axes), np.nan, bind(x)) if x.dtype.kind == "f" else bind(x)


def _position(mark: int, bind: Bind, x: Array, axes: tuple[int, ...], **_: object) -> Array:
    return jnp.where((x != x).any(axes), bind(_number(x != x) * mark), bind(_number(x)))


def _sum(bind: Bind, x: Array, axes: tuple[int, ...], **_: object) -> Array:
    """onnxruntime adds integers as floats."""
    for axis in sorted(axes, reverse=True):
        x = jnp.moveaxis(x, axis, 0)
        x = lax.cumsum(jnp.concatenate([jnp.zeros((1, *x.shape[1:]), x.dtype), x]))
        x = lax.index_in_dim(x, -1, keepdims=False)
    return x


def _sort(bind: Any, *arrays: Any, num_keys: int, dimension: int, **_: Any) -> Any:
    """Stable sorts by one key at a time. A float's second key puts NaN last."""
    for i in reversed(range(num_keys)):
        is_float = arrays[i].dtype.kind == "f"
        for key in (lambda x: jnp.fmin(x, np.inf), jnp.isnan) if is_float else (_number,):
            arrays = lax.sort((_number(key(arrays[i])), *arrays), dimension)[1:]
    return arrays


def _convert(bind: Bind, x: Array, new_dtype: np.dtype, **_: object) -> Array:
    if x.dtype.kind != "f" or new_dtype.kind == "b":
        return bind(x)
    low, high = np.array([np.iinfo(new_dtype).min, np.iinfo(new_dtype).max], new_dtype)
    inside = bind(jnp.where(x != x, 0, x))
    return jnp.where(x >= float(high), high, jnp.where(x <= float(low), low, inside))


def _divide(x: Array, y: Array) -> Array:
    """onnxruntime stops at a division by zero, even one that a check has reported."""
    ones = ~np.zeros((), y.dtype)
    flips = (y == ones) & (x.dtype.kind == "i")
    quotient = lax.div(x, jnp.where(flips | (y == 0), 1, y))
    return jnp.where(y == 0, ones, jnp.where(flips, 0 - x, quotient))


def _inside(x: Array, starts: tuple[Array, ...], sizes: tuple[int, ...]) -> list[Any]:
    """XLA moves a box that is out of bounds back inside, as after a failed check; ONNX does not."""
    return [at.clip(0, total - n).astype(at.dtype) for at, total, n in zip(starts, x.shape, sizes)]


def _flat(x: Array, at: Array, shape: tuple[int, ...], numbers: Any) -> tuple[Any, Any]:
    """Where in `x.ravel()` each item of a gather or a scatter is, and whether its box was inside.

    jax2onnx misreads some forms with several axes.
    """
    offsets, collapsed, axes, batches, own_batches = numbers
    spans = dict(zip((k for k in range(x.ndim) if k not in collapsed + batches), offsets))
    starts = dict(zip(axes, jnp.unstack(at.astype(np.int64), axis=-1)))
    starts |= {k: lax.broadcasted_iota(int, at.shape[:-1], j) for k, j in zip(batches, own_batches)}
    flat, is_inside = jnp.zeros(shape, int), jnp.ones(shape, bool)
    for k, total in enumerate(x.shape):
        start = jnp.expand_dims(starts[k], offsets) if k in starts else jnp.zeros((), int)
        inside = start.clip(0, total - (shape[spans[k]] if k in spans else 1))
        offset = lax.broadcasted_iota(int, shape, spans[k]) if k in spans else 0
        flat, is_inside = flat * total + inside + offset, is_inside & (inside == start)
    return flat.ravel(), is_inside.ravel()


def _gather(
    bind: Bind, x: Array, at: Array, mode: _Mode, fill_value: float, **params: Any
) -> Array:
    shape = jax.eval_shape(bind, x, at).shape
    flat, is_inside = _flat(x, at, shape, params["dimension_numbers"])
    found = x.ravel().at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)
    if mode == _Mode.FILL_OR_DROP:
        found = jnp.where(is_inside, found, np.asarray(fill_value, x.dtype))
    return found.reshape(shape)


def _scatter(
    method: str, bind: Bind, x: Array, at: Array, new: Array, mode: _Mode, **params: Any
) -> Array:
    flat, is_inside = _flat(x, at, new.shape, params["dimension_numbers"])
    place = x.ravel().at[flat if mode == _Mode.CLIP else jnp.where(is_inside, flat, x.size)]
    return getattr(place, method)(new.ravel(), mode="drop").reshape(x.shape)


def _dot(bind: Bind, x: Array, y: Array, dimension_numbers: Any, **_: object) -> Array:
    """jax2onnx misplaces the axes of all but a plain product of matrices."""
    sides, shape = [], [x.shape[k] for k in dimension_numbers[1][0]]
    for side, summed, batches in zip((x, y), *dimension_numbers):
        groups = batches, [k for k in range(side.ndim) if k not in (*summed, *batches)], summed
        sizes = [math.prod(side.shape[k] for k in group) for group in groups]
        sides.append(side.transpose([k for group in groups for k in group]).reshape(sizes))
        shape += [side.shape[k] for k in groups[1]]
    return bind(sides[0], sides[1].mT, dimension_numbers=(((2,), (1,)), ((0,), (0,)))).reshape(
        shape
    )


def _pool(combine: Any, blank: float, bind: Any, x: Any, **params: Any) -> Any:
    window, strides = params["window_dimensions"], params["window_strides"]
    if x.dtype.kind != "f" or {*params["base_dilation"], *params["window_dilation"]} != {1}:
        return None
    if np.any(params["padding"]):
        x = lax.pad(x, x.dtype.type(blank), [(a, b, 0) for a, b in params["padding"]])
    ends = [total - size + 1 for total, size in zip(x.shape, window)]
    boxes = ((at, [a + b for a, b in zip(at, ends)]) for at in np.ndindex(window))
    return reduce(combine, (lax.slice(x, *box, strides) for box in boxes))


# Each takes a function that binds the primitive, then its operands and parameters. None refuses.
_REWRITES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["reduce_max", "reduce_min"], _extreme),
    "argmax": partial(_position, 1),
    "argmin": partial(_position, -1),
    "convert_element_type": _convert,
    "div": lambda bind, x, y: _divide(x, y),
    "dot_general": _dot,
    "dynamic_slice": lambda bind, x, *at, slice_sizes: bind(x, *_inside(x, at, slice_sizes)),
    "dynamic_update_slice": lambda bind, x, new, *at: bind(x, new, *_inside(x, at, new.shape)),
    "expm1": lambda bind, x, **_: jnp.tanh(x / 2) * (jnp.exp(x) + 1),
    "finished": lambda bind, x: x,
    "rounded": lambda bind, x, **_: x,
    "gather": _gather,
    "integer_pow": lambda bind, x, y: reduce(lax.mul, [x] * y, jnp.ones_like(x)),
    "le_to": lambda bind, x, y: (x <= y) | (y != y),
    "lt_to": lambda bind, x, y: (x < y) | (y != y) & (x == x),
    "log1p": lambda bind, x, **_: jnp.where(
        (1 + x == 1) | (x == np.inf), x, jnp.log(1 + x) * (x / (1 + x - 1))
    ),
    "reduce_sum": _sum,
    "reduce_window_max": partial(_pool, lax.max, -np.inf),
    "reduce_window_sum": partial(_pool, lax.add, 0),
    "rem": lambda bind, x, y: x - y * _divide(x, y),
    "reshape": lambda bind, x, dimensions, **_: None if dimensions else bind(x),
    "round": lambda bind, x, rounding_method: bind(x) if rounding_method else None,
    "scatter": partial(_scatter, "set"),
    "scatter-add": partial(_scatter, "add"),
    "scatter-max": lambda bind, x, *rest, **params: (
        None if x.dtype.kind == "f" else _scatter("max", bind, x, *rest, **params)
    ),
    "shift_right_arithmetic": lambda bind, x, y: (
        bind(x, jnp.where(y < 0, 64, y) + jnp.zeros_like(x)) if x.dtype.kind == "i" else None
    ),
    "select_n": lambda bind, flag, *arms: bind(flag, *map(_number, arms)).astype(arms[0].dtype),
    "sort": _sort,
}


def _run(closed: Any, dtypes: set[Any], *args: Array) -> list[Any]:
    """Evaluate a jaxpr with the rewrites. dtypes: gathers those that it uses."""
    jaxpr = getattr(closed, "jaxpr", closed)
    given = [*getattr(closed, "consts", ()), *args]
    values: Any = dict(zip([*jaxpr.constvars, *jaxpr.invars], given))

    def read(atom: Any) -> Array:
        return jnp.asarray(atom.val if type(atom) is Literal else values[atom], atom.aval.dtype)

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, _equation(eqn, dtypes, *map(read, eqn.invars))))
    dtypes.update(x.aval.dtype for x in values)
    return list(map(read, jaxpr.outvars))


def _equation(eqn: Any, dtypes: set[Any], *args: Any) -> Any:
    name, params = eqn.primitive.name, dict(eqn.params)

    def bind(*operands: Array, **changed: object) -> Array:
        return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(params | changed))

    if name in _CALLS:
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
    with jax.disable_jit():  # Inline `jnp`'s own calls: jax2onnx fails on them with jax 0.12.
        return jax.make_jaxpr(partial(_run, closed, dtypes))(*closed.in_avals)


def convert(closed: ClosedJaxpr, **names: Any) -> Any:
    from unittest import mock

    import jax2onnx

    # jax2onnx patches `jnp` while it traces, so it gets primitives that were traced without it.
    closed = _rewritten(dtypes := set[Any](), closed)
    floats = sorted(str(x) for x in dtypes if jnp.issubdtype(x, np.inexact))
    if floats not in ([], ["float32"], ["float64"]):
        what = f"{' beside '.join(floats)} as ONNX, where it would be rounded differently"
        raise Refusal(what, "Use only float32, or only float64, which a Python float is.")
    setting, names["enable_double_precision"] = jax.enable_x64.get_global(), "float64" in floats
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in closed.in_avals]
    try:
        # Its optimiser takes any two open sizes to be equal, and drops reshapes between them.
        with mock.patch("jax2onnx.converter.conversion_api.optimize_graph"):
            return jax2onnx.to_onnx(jaxpr_as_fun(closed), types, **names)
    finally:
        # It sets x64 for the whole process, and puts back this thread's value.
        jax.config.update("jax_enable_x64", setting)
