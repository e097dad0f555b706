"""Primitives that combine the items of an axis, whose padding is filled with what they ignore."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.sizes.padded import Array, Padded, pad_to, parts, sized
from tostatic.sizes.step import Rule, Slopes, Step, highest, lowest, table


def _axes(step: Step) -> Sequence[int]:
    return step.params["axes"] if "axes" in step.params else [step.params["axis"]]


def _ignoring(identity: Callable[[Any], Any], *, is_linear: bool = False) -> Rule:
    """For a primitive that ignores `identity(dtype)`, or prefers earlier items to it."""

    def rule(step: Step, x: Padded) -> Any:
        scope, axes = step.scope, _axes(step)
        has_others = any(not isinstance(n, int) and at not in axes for at, n in enumerate(x.sizes))
        data = scope.guarded(x) if has_others and not is_linear else x.data
        return step.bind(scope.filled(sized(data, x.sizes), identity(x.dtype), axes))

    return rule


def _dot(step: Step, x: Array, y: Array) -> jax.Array:
    """The gradient of each operand sums over the other's free axes, so those count too."""
    scope, (summed, batch) = step.scope, step.params["dimension_numbers"]

    def prepared(side: int, own: Array, other: Array) -> jax.Array:
        data, sizes = parts(own)
        free = [axis for axis in range(len(sizes)) if axis not in (*summed[side], *batch[side])]
        axes = [*summed[side], *(free if scope.has_slope(parts(other)[0]) else ())]
        # The other's garbage reaches only the cotangent of what is padding here as well.
        if any(not isinstance(sizes[axis], int) for axis in batch[side]):
            data = scope.guarded(own)
        return scope.filled(sized(data, sizes), 0, axes)

    return step.bind(prepared(0, x, y), prepared(1, y, x))


def _reduce(step: Step, *operands: Any) -> Any:
    """The initial value need not be one that the function ignores, so each item has a flag."""
    scope, axes, count = step.scope, step.params["dimensions"], len(operands) // 2
    arrays, initial = operands[:count], operands[count:]
    filled = [scope.filled(x, start) for x, start in zip(arrays, initial)]
    sizes = [n if axis in axes else 0 for axis, n in enumerate(arrays[0].sizes)]
    is_item = scope.mask(sizes, filled[0].shape)
    if is_item is None:
        return step.bind(*filled, *initial)

    def combine(left: list[Any], right: list[Any]) -> list[Any]:
        (*xs, has_left), (*ys, has_right) = left, right
        both = scope.inner(slopes=Slopes.NONE).evaluate(step.params["jaxpr"], [*xs, *ys])
        chosen = [
            lax.select(has_left, lax.select(has_right, z, x), y) for x, y, z in zip(xs, ys, both)
        ]
        return [*chosen, lax.bitwise_or(has_left, has_right)]

    return lax.reduce([*filled, is_item], [*initial, np.True_], combine, axes)[:-1]


def _sorts_last(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return complex(np.nan, np.nan)
    return np.nan if jnp.issubdtype(dtype, jnp.floating) else highest(dtype)


def _sort(step: Step, *operands: Padded) -> Any:
    """Padding may tie with the last items, but a stable sort leaves it after them."""
    axis, count = step.params["dimension"], step.params["num_keys"]
    if isinstance(operands[0].sizes[axis], int):
        return step.bind(*operands)
    keys = [step.scope.filled(x, _sorts_last(x.dtype), [axis]) for x in operands[:count]]
    return step.bind(*keys, *operands[count:], is_stable=True)


def _top_k(step: Step, x: Array) -> Any:
    axis, k = step.params["axis"], step.dims.capacity(step.params["k"])
    least = lowest(x.dtype)
    if x.dtype in (np.float16, jnp.bfloat16, np.float32, np.float64):
        # XLA orders by the bits, so that a NaN with a sign comes after -inf.
        least = np.array(-1, f"i{x.dtype.itemsize}").view(x.dtype)
    data = step.scope.filled(x, least, [axis])
    shape = [max(n, k) if at == axis else n for at, n in enumerate(data.shape)]
    return step.bind(pad_to(data, shape), k=k)


def _approximate_top_k(step: Step, x: Array) -> Any:
    sizes = parts(x)[1][step.params["reduction_dimension"]], step.params["k"]
    if not all(isinstance(size, int) for size in sizes):
        raise step.refusal("along an axis of run-time size")
    return step.bind(x)


RULES = table(
    {
        "reduce_sum reduce_or reduce_xor cumsum psum": _ignoring(lambda dtype: 0, is_linear=True),
        "reduce_prod cumprod": _ignoring(lambda dtype: 1),
        "reduce_and": _ignoring(lambda dtype: ~np.zeros((), dtype)),
        "reduce_max cummax cumlogsumexp pmax": _ignoring(lowest),
        "reduce_min cummin pmin": _ignoring(highest),
        "argmax": _ignoring(lowest, is_linear=True),
        "argmin": _ignoring(highest, is_linear=True),
        "approx_top_k": _approximate_top_k,
        "dot_general": _dot,
        "reduce": _reduce,
        "sort": _sort,
        "top_k": _top_k,
    }
)
