"""How the host makes NumPy's arrays, with their views and their order in memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.runtime import steps
from tostatic.runtime.steps import Build
from tostatic.sizes.padded import Padded, parts, trimmed
from tostatic.stage.arrays import layouts, maybe_views, ndarrays
from tostatic.stage.core import aliases, choices, outside
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers.indices import Index, are_fixed
from tostatic.stage.numbers.scalars import data_of

if TYPE_CHECKING:
    from tostatic.stage.arrays.ndarrays import Buffer, NDArray


def of_array(recipe: Recipe, array: NDArray) -> Build:
    # The caller's own NumPy array stays itself, or `self.counts += 1` would replace it.
    is_callers = ndarrays.outside_array(array.buffer) and not array.windows
    if recipe.as_jax and not (is_callers or id(array) in outside.objects.views):
        if isinstance(contents := array.contents(), np.ndarray):
            contents = recording.builder.stage_value(contents)
        return recipe.of(ndarrays.ragged(contents))
    if recipe.is_live and (found := outside.objects.views.get(id(choices.original(array)))):
        return recipe.kept(found.source)
    is_item = type(array.buffer) is not ndarrays.Buffer  # It stands for a column of a list.
    if not recipe.is_live and not is_item:
        array = ndarrays.new_array(array.contents())
    data = recipe.of(array.buffer)
    if not array.windows and (array.writeable or is_item or array.buffer.origin):
        return data
    for window in array.windows:
        data = window.on_host(recipe, data, array.is_view)
    if (
        is_item
        and not array.is_view
        and array.ndim > 1
        and not all(type(n) is int for n in array.shape)
    ):
        data = partial(steps.numpy_array, data)  # Without the gaps that its padding leaves.
    data = data if array.writeable else partial(steps.read_only, data)
    return data if is_item else recipe.once(array, lambda _: data)


def of_buffer(recipe: Recipe, buffer: Buffer) -> Build:
    if not recipe.is_live:
        return in_order(recipe, buffer.data, sizes=buffer.sizes)
    if buffer.origin:
        return recipe.kept(buffer.origin.source)
    is_first = id(buffer) not in recipe.builds
    build = recipe.once(buffer, partial(_laid_out, recipe))
    if is_first and not caller.is_transformed:
        for view in maybe_views.to_remake(buffer, recipe.builds):
            _remake(recipe, view)
    return build


def _remake(recipe: Recipe, buffer: Buffer) -> None:
    """Have the host make the call again that gave this buffer, in case that gives a view."""
    if id(buffer) in recipe.remade:
        return
    recipe.remade.add(id(buffer))
    if (call := maybe_views.call_of(buffer)) is not None:
        recipe.replace(buffer, lambda copy: partial(steps.view_or_copy, copy, recipe.of(call)))


def _laid_out(recipe: Recipe, buffer: Buffer) -> Build:
    """A program gives arrays in C order, so one in another order leaves transposed."""
    if caller.is_transformed:
        return in_order(recipe, buffer.data)
    options = layouts.orders(buffer)
    if len(options) > 1:
        plain = in_order(recipe, buffer.data)
        builds = [
            (recipe.output(flag), _cut(recipe, _turned(recipe, plain, buffer.shape, x), buffer, x))
            for flag, x in options
        ]
        return partial(steps.choice, [(recipe.output(False), plain), *builds])
    ((_, order),) = options
    data = in_order(recipe, buffer.data, order, not _has_gaps(buffer, order), buffer.sizes)
    return _cut(recipe, data, buffer, order)


def exact(data: jax.Array, sizes: Sequence[Index]) -> jax.Array:
    """The same buffer, of which a kernel gives Python only the part that has these sizes."""
    return parts(trimmed(Padded(data, tuple(map(data_of, sizes))), "exact"))[0]


def in_order(
    recipe: Recipe,
    data: Any,
    order: Sequence[int] = (),
    copies: bool = True,
    sizes: Sequence[Index] = (),
) -> Build:
    """An array whose axes lie in this order in memory. It may have no more than these sizes."""
    if is_turned := list(order) != sorted(order):
        axes = list(order)
        data = jax.lax.transpose(data, axes) if is_tracer(data) else data.transpose(*axes).copy()
    if is_tracer(data) and not are_fixed(sizes):
        data = exact(data, [sizes[axis] for axis in order or range(data.ndim)])
    # Of an array with axes, `number` gives a read-only view.
    given = recipe.output(data)
    build = partial(steps.numpy_array, given) if copies else partial(steps.number, False, given)
    return _box(recipe, build, data.shape, _undo(order)) if is_turned else build


def _turned(recipe: Recipe, data: Build, shape: Sequence[int], order: Sequence[int]) -> Build:
    """As `in_order`, but the host does the work. Flattening copies in C order."""
    if list(order) == sorted(order):
        return data
    data, shape = _box(recipe, data, shape, order), tuple(shape[axis] for axis in order)
    for sizes in (-1, shape):
        data = partial(steps.apply, np.reshape, [data, recipe.of(sizes)])
    return _box(recipe, data, shape, _undo(order))


def _cut(recipe: Recipe, data: Build, buffer: Buffer, order: Sequence[int]) -> Build:
    """Without its padding, if that would leave gaps, or show in an alias that it stands for."""
    has_gaps = _has_gaps(buffer, order)
    is_merged = id(buffer) in aliases.links.merges and not are_fixed(buffer.sizes)
    others = maybe_views.buffers_in(aliases.of_object(buffer)) if is_merged else ()
    if has_gaps or any(other.shape != buffer.shape for other in others):
        data = _box(recipe, data, buffer.sizes, sorted(order), is_view=False)
    return partial(steps.numpy_array, data) if has_gaps else data


def _box(
    recipe: Recipe, data: Build, sizes: Sequence[Index], order: Sequence[int], is_view: bool = True
) -> Build:
    return partial(steps.box, data, [recipe.each((0, 1, n)) for n in sizes], tuple(order), is_view)


def _has_gaps(buffer: Buffer, order: Sequence[int]) -> bool:
    """Whether any axis but the outermost is padded."""
    return not are_fixed([buffer.sizes[axis] for axis in order if buffer.shape[axis] != 1][1:])


def _undo(order: Sequence[int]) -> list[int]:
    return list(map(order.index, sorted(order)))
