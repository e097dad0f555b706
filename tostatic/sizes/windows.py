"""Convolutions and pooling. The padding of a buffer is filled with what they would pad with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.sizes import moves
from tostatic.sizes.padded import Array, parts, same
from tostatic.sizes.step import Rule, Step, highest, is_inexact, lowest, table, type_of


class _Slide(NamedTuple):
    """So many windows along an axis, each of which spans `reach`. The first starts at `-low`."""

    axis: int
    low: Any
    dilation: int
    reach: int
    stride: int
    windows: int

    @property
    def span(self) -> int:
        return (self.windows - 1) * self.stride + self.reach

    def padding(self, length: int) -> tuple[int, int]:
        """What gives exactly that many windows on an axis of this length."""
        spread = jax.core.max_dim((length - 1) * self.dilation + 1, 0)
        return self.low, self.span - self.low - spread


def _require_fixed(step: Step, *names: str) -> None:
    for name in names:
        if any(map(jax.export.is_symbolic_dim, jax.tree.leaves(step.params[name]))):
            raise step.refusal(f"where `{name}` depends on a run-time size")


def _spread(step: Step, data: Any, slide: _Slide, fill: Any) -> tuple[jax.Array, _Slide]:
    """A run-time `low` cannot be a parameter, so then the items themselves are moved."""
    if not jax.export.is_symbolic_dim(slide.low):
        return data, slide
    data = moves.placed(step, data, slide.axis, slide.low, slide.dilation - 1, slide.span, fill)
    return data, slide._replace(low=0, dilation=1)


# Convolutions


def is_ragged(inputs: Sequence[jax.Array], params: dict[str, Any]) -> bool:
    """Whether the derivative of a convolution has a symbolic padding, which JAX rejects."""
    shape, given = np.shape(inputs[0]), params["dimension_numbers"].lhs_spec
    strides, padding = params["window_strides"], params["padding"]
    sizes = [shape[axis] for axis, stride in zip(given[2:], strides) if stride != 1]
    return any(map(jax.export.is_symbolic_dim, jax.tree.leaves([sizes, padding])))


def made_even(
    inputs: Sequence[jax.Array], params: dict[str, Any]
) -> tuple[list[jax.Array], dict[str, Any]]:
    """The same convolution, of an input that is first padded or cut to just what it reads."""
    primitive, (given, taps, places) = lax.conv_general_dilated_p, params["dimension_numbers"]
    (x, kernel), result = inputs, primitive.abstract_eval(*map(jax.typeof, inputs), **params)[0]
    widths, count = [(0, 0, 0)] * x.ndim, x.ndim - 2
    for at, (axis, tap, place) in enumerate(zip(given[2:], taps[2:], places[2:])):
        reach = (kernel.shape[tap] - 1) * params["rhs_dilation"][at] + 1
        low, dilation = params["padding"][at][0], params["lhs_dilation"][at]
        slide = _Slide(
            axis, low, dilation, reach, params["window_strides"][at], result.shape[place]
        )
        widths[axis] = *slide.padding(x.shape[axis]), dilation - 1
    even = lax.pad(x, lax.full_like(x, 0, shape=()), widths)
    changes = {"padding": ((0, 0),) * count, "lhs_dilation": (1,) * count}
    return [even, kernel], params | changes


def _groups(step: Step, name: str, *sizes: Any) -> int:
    """The padding of a grouped axis must be whole groups."""
    count = step.params[name]
    if not same(count, 1) and any(jax.export.is_symbolic_dim(size // count) for size in sizes):
        raise step.refusal("with groups of run-time size")
    return step.dims.capacity(count)


def _convolve(step: Step, x: Array, kernel: Array) -> jax.Array:
    _require_fixed(step, "window_strides", "lhs_dilation", "rhs_dilation")
    scope, params = step.scope, step.params
    (batch, features, *space), (outputs, _, *taps), (_, _, *places) = params["dimension_numbers"]
    x_dims, kernel_dims = (type_of(var).shape for var in step.eqn.invars)
    groups = {
        "feature_group_count": _groups(
            step, "feature_group_count", x_dims[features], kernel_dims[outputs]
        ),
        "batch_group_count": _groups(
            step, "batch_group_count", x_dims[batch], kernel_dims[outputs]
        ),
    }
    weights, slides, shifts = scope.filled(kernel), list[_Slide](), dict[int, Any]()
    for at, (axis, tap, place) in enumerate(zip(space, taps, places)):
        reach = (weights.shape[tap] - 1) * params["rhs_dilation"][at] + 1
        low, stride = params["padding"][at][0], params["window_strides"][at]
        slide = _Slide(axis, low, params["lhs_dilation"][at], reach, stride, step.shape[place])
        if jax.export.is_symbolic_dim(low) and stride == 1 and slide.dilation > 1:
            # Moving the result instead spares the zeros between the items.
            most, cut = step.dims.capacity(low), step.dims.capacity(-low)
            shifts[place] = most - step.dims.size(low)
            slide = slide._replace(low=most, windows=slide.windows + most + cut)
        slides.append(slide)

    def convolve(data: jax.Array, weights: jax.Array, **changes: Any) -> jax.Array:
        inner, final = Step(step.eqn, scope.inner()), []
        for slide in slides:
            data, slide = _spread(inner, data, slide, 0)
            final.append(slide)
        padding = tuple(slide.padding(data.shape[slide.axis]) for slide in final)
        dilation = tuple(slide.dilation for slide in final)
        result = step.bind(
            data, weights, padding=padding, lhs_dilation=dilation, **groups, **changes
        )
        for place, shift in shifts.items():
            result = moves.box(result, place, shift, step.shape[place])
        return result

    sizes = [n if axis in taps else 0 for axis, n in enumerate(parts(kernel)[1])]
    is_tap = scope.mask(sizes, weights.shape)
    if is_tap is None or not is_inexact(x):
        return convolve(scope.filled(x), weights)
    if x.dtype.kind == "c":
        raise step.refusal("of complex numbers, with a kernel of run-time size")
    return _by_true_taps(convolve, scope.filled(x), weights, is_tap, scope.frozen)


def _by_true_taps(
    convolve: Callable[..., jax.Array],
    x: jax.Array,
    weights: jax.Array,
    is_tap: jax.Array,
    frozen: Callable[[jax.Array], jax.Array],
) -> jax.Array:
    """The zeros in a kernel's padding would make NaN of an item that is not finite.

    So such items are left out, and if there are any, what they add is found by counting.
    """
    is_finite = lax.is_finite(x)
    signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    result = convolve(lax.select(is_finite, x, signs), weights)

    def added(x: jax.Array, weights: jax.Array) -> jax.Array:
        up, down = x == np.inf, x == -np.inf
        kinds = [
            (up, weights > 0, np.inf), (down, weights < 0, np.inf),
            (up, weights < 0, -np.inf), (down, weights > 0, -np.inf),
            (up | down, is_tap & (weights == 0), np.nan), (jnp.isnan(x), is_tap, np.nan),
        ]  # fmt: skip

        def term(kind: Sequence[jax.Array]) -> jax.Array:
            items, taps, value = kind
            counts = convolve(items.astype(x.dtype), taps.astype(weights.dtype))
            return jnp.where(counts > 0.5, value.astype(result.dtype), 0)

        return lax.map(term, [jnp.array(column) for column in zip(*kinds)]).sum(0)

    def nothing(*_: jax.Array) -> jax.Array:
        return lax.full(result.shape, -0.0, result.dtype)

    return result + lax.cond(is_finite.all(), nothing, added, frozen(x), frozen(weights))


# Pooling


def _slides(step: Step, dims: Sequence[Any], counts: Sequence[int]) -> list[_Slide]:
    """A window of run-time size will do where it is the whole axis."""
    params, ones = step.params, (1,) * len(dims)
    slides = []
    for axis, (dim, length, (low, high), count) in enumerate(
        zip(dims, params["window_dimensions"], params["padding"], counts)
    ):
        stride = params["window_strides"][axis]
        dilation, gap = (params.get(f"{x}_dilation", ones)[axis] for x in ("base", "window"))
        if all(map(same, (length, low, high, dilation, gap), (dim, 0, 0, 1, 1))):
            length, stride = step.dims.capacity(dim), 1
        if any(map(jax.export.is_symbolic_dim, (length, stride, dilation, gap))):
            raise step.refusal("with windows of run-time size")
        slides.append(_Slide(axis, low, dilation, (length - 1) * gap + 1, stride, count))
    return slides


def _window_params(step: Step, slides: Sequence[_Slide], shape: Sequence[int]) -> dict[str, Any]:
    ends = (slide.padding(n) for slide, n in zip(slides, shape))
    changes = {
        "padding": tuple((low, max(high, 0)) for low, high in ends),  # Derivatives cannot crop.
        "base_dilation": tuple(slide.dilation for slide in slides),
        "window_strides": tuple(slide.stride for slide in slides),
        "window_dimensions": tuple(map(step.dims.capacity, step.params["window_dimensions"])),
    }
    return {name: value for name, value in changes.items() if name in step.params}


def _pool(step: Step, arrays: Sequence[Array], fills: Sequence[Any], *others: Any) -> Any:
    slides = _slides(step, type_of(step.eqn.invars[0]).shape, step.shape)
    buffers = []
    for x, fill in zip(arrays, fills):
        data, final = step.scope.filled(x, fill), []
        for slide in slides:
            data, slide = _spread(step, data, slide, fill)
            final.append(slide)
        buffers.append(data)
    return step.bind(*buffers, *others, **_window_params(step, final, buffers[0].shape))


def _pooling(identity: Callable[[Any], Any]) -> Rule:
    return lambda step, x: _pool(step, [x], [identity(x.dtype)])


def _reduce_window(step: Step, *operands: Array) -> Any:
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    return _pool(step, arrays, initial, *initial)


def _never_chosen(step: Step, dtype: Any) -> Any:
    return (lowest if step.params["select_prim"] is lax.ge_p else highest)(dtype)


def _select_and_gather(step: Step, tangents: Array, x: Array) -> jax.Array:
    return _pool(step, [tangents, x], [0, _never_chosen(step, x.dtype)])


def _select_and_scatter(step: Step, source: Array, x: Array) -> jax.Array:
    updates, fill = step.scope.filled(source), _never_chosen(step, x.dtype)
    slides = _slides(step, type_of(step.eqn.invars[1]).shape, updates.shape)
    data = step.scope.filled(x, fill)
    for axis, slide in enumerate(slides):
        data = moves.placed(step, data, axis, slide.low, 0, slide.span, fill)
    final = [slide._replace(low=0) for slide in slides]
    result = step.bind(updates, data, **_window_params(step, final, data.shape))
    for axis, slide in enumerate(slides):
        result = moves.placed(step, result, axis, -slide.low, 0, step.shape[axis], 0)
    return result


RULES = table(
    {
        "conv_general_dilated": _convolve,
        "reduce_window": _reduce_window,
        "reduce_window_max": _pooling(lowest),
        "reduce_window_min": _pooling(highest),
        "reduce_window_sum": _pooling(lambda dtype: 0),
        "select_and_gather_add": _select_and_gather,
        "select_and_scatter_add": _select_and_scatter,
    }
)
