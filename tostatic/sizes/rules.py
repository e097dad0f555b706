"""How each of JAX's primitives acts on padded buffers.

A rule takes a `Step` and the operands, and gives buffers, which are then cut or extended to the
results' capacities. Equal dimensions have equal capacities. Rules run with x64 on.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from tostatic.sizes.dims import Dims
from tostatic.sizes.padded import Array, Padded, Size, filled, pad_to, parts, same, sized, valid

_FILL = lax.GatherScatterMode.FILL_OR_DROP


@dataclasses.dataclass
class Step:
    """An equation being replayed. `sizes` and `shape` are those of its first result."""

    eqn: Any
    dims: Dims

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(map(self.dims.size, self.eqn.outvars[0].aval.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(self.dims.capacity, self.eqn.outvars[0].aval.shape))

    def bind(self, *operands: Any, **changes: Any) -> Any:
        primitive = self.eqn.primitive
        buffers = [parts(operand)[0] for operand in operands]
        return primitive.bind(*buffers, **primitive.get_bind_params(self.params | changes))


def _nonlinear(step: Step, *operands: Array) -> Any:
    """A zero cotangent times an infinite slope is NaN, which only a select on the way stops."""

    def guarded(operand: Array, var: Any) -> Any:
        if isinstance(var, Literal) or not jnp.issubdtype(var.aval.dtype, jnp.inexact):
            return operand
        return filled(sized(jnp.broadcast_to(parts(operand)[0], step.shape), step.sizes))

    return step.bind(*map(guarded, operands, step.eqn.invars))


def _lowest(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).min, dtype)
    return False if dtype == np.bool_ else -np.inf


def _highest(dtype: Any) -> Any:
    return np.inf if jnp.issubdtype(dtype, jnp.inexact) else ~np.array(_lowest(dtype), dtype)


def _padded_with(identity: Callable[[Any], Any]) -> Callable[..., Any]:
    """For a primitive that ignores `identity(dtype)`, or prefers earlier items to it."""

    def rule(step: Step, *operands: Array) -> Any:
        return step.bind(*(filled(x, identity(x.dtype)) for x in operands))

    return rule


def _sort(step: Step, *operands: Padded) -> Any:
    if isinstance(operands[0].sizes[step.params["dimension"]], int):
        return step.bind(*operands)
    # A first key, because no value sorts after NaN.
    is_padding = ~valid(operands[0].sizes, step.shape)
    return step.bind(is_padding, *operands, num_keys=step.params["num_keys"] + 1)[1:]


def _window(x: jax.Array, axis: int, start: Any, stride: Any, count: int) -> jax.Array:
    """`count` items from `start` on, or fewer. Those that are outside `x` may be anything."""
    if isinstance(start, int) and isinstance(stride, int) and stride > 0:
        stop = min(start + stride * count, x.shape[axis])
        return lax.slice_in_dim(x, min(start, stop), stop, stride, axis)
    return jnp.take(x, start + stride * jnp.arange(count), axis, mode="clip")


def _rev(step: Step, x: Padded) -> jax.Array:
    data = x.data
    for axis in step.params["dimensions"]:
        data = _window(data, axis, x.sizes[axis] - 1, -1, data.shape[axis])
    return data


def _slice(step: Step, x: Array) -> jax.Array:
    data, size = parts(x)[0], step.dims.size
    strides = step.params["strides"] or (1,) * x.ndim
    for axis, start in enumerate(step.params["start_indices"]):
        data = _window(data, axis, size(start), size(strides[axis]), step.shape[axis])
    return data


def _split(step: Step, x: Padded) -> list[jax.Array]:
    lengths, axis = step.params["sizes"], step.params["axis"]
    return [
        _window(x.data, axis, step.dims.size(sum(lengths[:at])), 1, step.dims.capacity(length))
        for at, length in enumerate(lengths)
    ]


def _clamped(start: Any, size: Size, length: Size) -> jax.Array:
    return jnp.clip(jnp.asarray(start, np.int64), 0, size - length)


def _dynamic_slice(step: Step, x: Array, *starts: jax.Array) -> jax.Array:
    data, sizes = parts(x)
    for axis, (start, size, length) in enumerate(zip(starts, sizes, step.sizes)):
        if not same(size, length):
            data = _window(data, axis, _clamped(start, size, length), 1, step.shape[axis])
    return data


def _dynamic_update_slice(step: Step, x: Array, update: Array, *starts: jax.Array) -> jax.Array:
    (data, sizes), (new, lengths) = parts(x), parts(update)
    at = list(map(_clamped, starts, sizes, lengths))
    # With room to spare, XLA will not slide the window back.
    room = [0 if isinstance(n, int) else capacity for n, capacity in zip(lengths, new.shape)]
    data = pad_to(data, np.add(data.shape, room).tolist())
    new = jnp.where(valid(lengths, new.shape), new, lax.dynamic_slice(data, at, new.shape))
    return lax.dynamic_update_slice(data, new, at)


def _concatenate(step: Step, *operands: Array) -> jax.Array:
    axis, offset = step.params["dimension"], 0
    result = step.bind(*operands)
    for at, (data, sizes) in enumerate(map(parts, operands), 1):
        if not isinstance(offset, int):  # Each piece covers the padding of the one before.
            result = lax.dynamic_update_slice_in_dim(result, data, offset, axis)
        offset = offset + sizes[axis] if at < len(operands) else offset
    return result


def _pad(step: Step, x: Array, fill: jax.Array) -> jax.Array:
    data, sizes = parts(x)
    for axis, widths in enumerate(step.params["padding_config"]):
        low, high, gap = map(step.dims.size, widths)
        if not all(same(width, 0) for width in (low, high, gap)):
            source, rest = jnp.divmod(jnp.arange(step.shape[axis]) - low, gap + 1)
            inside = (source >= 0) & (source < sizes[axis]) & (rest == 0)
            data = jnp.take(data, source, axis, mode="clip") if data.size else fill
            data = jnp.where(inside.reshape(-1, *(1,) * (x.ndim - axis - 1)), data, fill)
    return jnp.broadcast_to(data, step.shape)


def _tile(step: Step, x: Array) -> jax.Array:
    data, sizes = parts(x)
    for axis, size in enumerate(sizes):
        data = jnp.take(data, jnp.arange(step.shape[axis]) % size, axis, mode="clip")
    return data


def _is_packed(sizes: Sequence[Size]) -> bool:
    """Whether all padding comes after all items, in row-major order."""
    return all(isinstance(size, int) for size in [n for n in sizes if not same(n, 1)][1:])


def _reshape(step: Step, x: Padded) -> jax.Array:
    order = step.params["dimensions"] or range(x.ndim)
    data, sizes = x.data.transpose(order), [x.sizes[axis] for axis in order]
    old, new = ([n for n in each if not same(n, 1)] for each in (sizes, step.sizes))
    if (len(old) == len(new) and all(map(same, old, new))) or (_is_packed(old) and _is_packed(new)):
        return pad_to(data.ravel(), [math.prod(step.shape)]).reshape(step.shape)
    flat: Any = 0
    for axis, size in enumerate(step.sizes):
        flat = flat * size + lax.broadcasted_iota(np.int64, step.shape, axis)
    index: list[jax.Array] = []
    for size in reversed(sizes):
        flat, position = jnp.divmod(flat, size)
        index.insert(0, position)
    return data.at[tuple(index)].get(mode="clip")


def _gather_windows(
    x: Array, indices: Array, numbers: Any, window: Sequence[Any], dims: Dims, **options: Any
) -> jax.Array:
    data, sizes = parts(x)
    starts = parts(indices)[0].astype(np.int64)
    shape = tuple(map(dims.capacity, window))
    room = list(map(max, data.shape, shape))
    for column, axis in enumerate(numbers.start_index_map):
        start, length = starts[..., column], dims.size(window[axis])
        clamped = _clamped(start, sizes[axis], length)
        if options["mode"] == _FILL:
            clamped = jnp.where(start == clamped, start, -1)
        starts = starts.at[..., column].set(clamped)
        room[axis] += 0 if isinstance(length, int) else shape[axis]
    return lax.gather(pad_to(data, room), starts, numbers, shape, **options)


def _gather(step: Step, x: Array, indices: Array) -> jax.Array:
    numbers, window = step.params["dimension_numbers"], step.params["slice_sizes"]
    mode = _FILL if step.params["mode"] == _FILL else "clip"
    fill = step.params["fill_value"]
    return _gather_windows(x, indices, numbers, window, step.dims, mode=mode, fill_value=fill)


def _scatter(step: Step, x: Array, indices: Array, updates: Array) -> jax.Array:
    """Scatter item by item, so that those in the padding can be dropped."""
    (data, sizes), lengths = parts(x), parts(updates)[1]
    own = step.params["dimension_numbers"]
    numbers = lax.GatherDimensionNumbers(*own)
    dims = iter(step.eqn.invars[2].aval.shape[axis] for axis in own.update_window_dims)
    single = (*own.inserted_window_dims, *own.operand_batching_dims)
    window = [1 if axis in single else next(dims) for axis in range(data.ndim)]
    mode = "clip" if step.params["mode"] == lax.GatherScatterMode.CLIP else _FILL
    places = sized(jnp.arange(data.size).reshape(data.shape), sizes)
    places = _gather_windows(places, indices, numbers, window, step.dims, mode=mode, fill_value=-1)
    result = step.bind(
        data.ravel(),
        filled(sized(places, lengths), -1).reshape(-1, 1),
        filled(updates, 1).ravel(),
        dimension_numbers=lax.ScatterDimensionNumbers((), (0,), (0,)),
        indices_are_sorted=False,
        mode=_FILL,
    )
    return result.reshape(data.shape)


def _dim_as_value(step: Step) -> jax.Array:
    return jnp.asarray(step.dims.size(step.params["dim"]), step.eqn.outvars[0].aval.dtype)


def _with_capacity(step: Step, *operands: Array) -> Any:
    return step.bind(*operands, shape=step.shape)


# These are linear, or have no slope, so that garbage cannot reach a gradient through them.
_HARMLESS = """add add_any and bitcast_convert_type ceil clz complex conj convert_element_type copy
    eq eq_to floor ge gt imag is_finite le le_to lt lt_to mulhi ne neg not or population_count real
    reduce_precision round select_n shift_left shift_right_arithmetic shift_right_logical
    stop_gradient sub xor finished rounded"""
_NONLINEAR = """abs acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e
    bessel_i1e cbrt clamp cos cosh cospi digamma div erf erf_inv erfc exp exp2 exp2m1 expm1 fma
    fmuladd igamma igamma_grad_a igammac integer_pow lgamma log log1p log2 log2p1 logistic max min
    mul nextafter one_minus_square polygamma polynomial pow regularized_incomplete_beta rem rsqrt
    sign sin sinh sinpi sqrt square tan tanh tanpi zeta"""
POINTWISE = frozenset(_HARMLESS.split() + _NONLINEAR.split())

_ROWS: dict[str, Callable[..., Any]] = {
    _HARMLESS: Step.bind,
    _NONLINEAR: _nonlinear,
    "squeeze stack transpose unstack stage device_put optimization_barrier": Step.bind,
    "reduce_sum reduce_or reduce_xor cumsum dot_general": _padded_with(lambda dtype: 0),
    "reduce_prod cumprod": _padded_with(lambda dtype: 1),
    "reduce_and": _padded_with(lambda dtype: ~np.zeros((), dtype)),
    "reduce_max argmax cummax cumlogsumexp top_k": _padded_with(_lowest),
    "reduce_min argmin cummin": _padded_with(_highest),
    "broadcast_in_dim iota": _with_capacity,
    "scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max": _scatter,
    "concatenate": _concatenate,
    "dim_as_value": _dim_as_value,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _rev,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "tile": _tile,
}
RULES = {name: rule for names, rule in _ROWS.items() for name in names.split()}
