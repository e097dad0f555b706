"""An array with a size that is known only at run time.

The padding may hold anything, NaN included, and its cotangent is always zero. So whoever reads
a buffer as a whole, or applies a function to it that is not linear, calls `filled` first.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.base.checks import check
from tostatic.base.dtypes import is_key
from tostatic.sizes.capacity import reserve
from tostatic.sizes.meanings import Run, Sized, meant

Size = int | jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Padded(Sized):
    """The array `data[:sizes[0], :sizes[1], ...]`. The rest of `data` may hold anything.

    An int size equals that of `data`. Any other is an int64 scalar from 0 to that of `data`.
    """

    data: jax.Array
    sizes: tuple[Size, ...]

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)


@dataclasses.dataclass(frozen=True, eq=False)
class Extent:
    """A run-time size as an argument. A function that is replayed gets a symbolic dimension."""

    size: jax.Array
    capacity: int


Array = jax.Array | Padded


# A decorator. Sizes have 64 bits whatever the user's setting, so code on them needs it.
with_x64 = jax.enable_x64(True)


def is_fixed(size: Any) -> bool:
    """Whether a size is part of the array's type, so that there is no padding."""
    return isinstance(size, int) or jax.export.is_symbolic_dim(size)


def parts(value: Any) -> tuple[jax.Array, tuple[Size, ...]]:
    """The buffer and the sizes of an array, padded or not."""
    return (value.data, value.sizes) if isinstance(value, Padded) else (value, np.shape(value))


def sized(data: jax.Array, sizes: Iterable[Size]) -> Array:
    """The inverse of `parts`: a plain array when every size is fixed."""
    sizes = tuple(sizes)
    return data if all(map(is_fixed, sizes)) else Padded(data, sizes)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal without running anything."""
    return a is b or (is_fixed(a) and is_fixed(b) and bool(a == b))


@with_x64
def pad_to(data: jax.Array, shape: Sequence[int]) -> jax.Array:
    """`data`, with each axis cut or extended with zeros at its end."""
    if data.shape == tuple(shape):
        return data
    return meant("resize", (data,), lambda: _cut_and_extended(data, shape))


def _cut_and_extended(data: jax.Array, shape: Sequence[int]) -> jax.Array:
    kept = tuple(map(min, data.shape, shape))
    if kept != data.shape:
        data = lax.slice(data, (0,) * data.ndim, kept)
    if kept == tuple(shape):
        return data
    if is_key(data):  # JAX cannot lower a pad of keys.
        words = jax.random.key_data(data)
        words = _cut_and_extended(words, (*shape, *words.shape[data.ndim :]))
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(data))
    widths = [(0, new - old, 0) for old, new in zip(kept, shape)]
    return lax.pad(data, lax.full_like(data, 0, shape=()), widths)


def trimmed(value: Array, rule: str = "resize") -> Array:
    """The same array. A kernel computes and keeps only its true sizes."""
    if not isinstance(value, Padded):
        return value
    return Padded(meant(rule, (value,), lambda: lax.copy_p.bind(value.data)), value.sizes)


def corner(data: jax.Array, sizes: Sequence[Size]) -> Array:
    """The array of these sizes at the start of `data`, which may have room to spare on any axis."""
    shape = [n if isinstance(n, int) else room for n, room in zip(sizes, data.shape)]
    return sized(pad_to(data, shape), sizes)


@with_x64
def valid(sizes: Sequence[Size], shape: Sequence[int]) -> jax.Array:
    """A mask of `shape` that is false in the padding."""
    masks = [
        lax.lt(lax.broadcasted_iota(np.int64, shape, axis), size)
        for axis, size in enumerate(sizes)
        if not is_fixed(size)
    ]
    return functools.reduce(lax.bitwise_and, masks) if masks else jnp.ones(shape, bool)


@with_x64
def filled(value: Array, fill: Any = 0) -> jax.Array:
    """The buffer of `value`, with `fill` in its padding."""
    if not isinstance(value, Padded):
        return value
    data, run = value.data, Run()
    result = lax.select(valid(value.sizes, data.shape), data, lax.full_like(data, fill))
    if type(fill) in (bool, int) and not fill:
        run.means("sized", (value,), [result], rule="resize")
    return result


@with_x64
def stretch(data: jax.Array, axis: int, size: Any, wanted: Size, capacity: Any) -> jax.Array:
    """Give an axis a new capacity. If `size` is 1, its item is repeated to the size `wanted`."""
    if size is wanted and not is_fixed(size):
        return pad_to(data, (*data.shape[:axis], capacity, *data.shape[axis + 1 :]))
    if is_fixed(size):
        return _stretched(data, axis, size, capacity)
    arguments = Padded(data, (*data.shape[:axis], size, *data.shape[axis + 1 :])), axis, wanted
    return meant("stretch", arguments, lambda: _stretched(data, axis, size, capacity))


def _stretched(data: jax.Array, axis: int, size: Any, capacity: Any) -> jax.Array:
    shape = (*data.shape[:axis], capacity, *data.shape[axis + 1 :])
    if jax.export.is_symbolic_dim(size) or jax.export.is_symbolic_dim(capacity):
        return jnp.broadcast_to(data, shape)
    if isinstance(size, int) and size != 1:
        return pad_to(data, shape)
    first = jnp.broadcast_to(pad_to(data, (*shape[:axis], 1, *shape[axis + 1 :])), shape)
    return first if isinstance(size, int) else lax.select(size == 1, first, pad_to(data, shape))


@with_x64
def broadcast_size(sizes: Sequence[Size]) -> tuple[Size, Any]:
    """The size that `sizes` broadcast to, and whether they do."""
    sizes = [size for size in sizes if not same(size, 1)] or [1]
    common = next((size for size in sizes if is_fixed(size)), sizes[0])
    ok: Any = True
    for size in {id(size): size for size in sizes if not same(size, common)}.values():
        if not isinstance(common, int):
            common = lax.select(common == 1, size, common)
        ok = ok & ((size == common) | (size == 1))
    return common, ok


@with_x64
def fit(value: Array, sizes: Sequence[Size], capacity_shape: Sequence[int]) -> jax.Array:
    """Broadcast a value that is to be stored into a window of `sizes`, to `capacity_shape`.

    Beyond `sizes` the result holds anything.
    """
    data, own = parts(value)
    extra = max(len(own) - len(sizes), 0)
    sizes, shape = (1,) * extra + tuple(sizes), (1,) * extra + tuple(capacity_shape)
    for axis in range(-len(own), 0):
        if same(own[axis], 1):
            continue
        if same(own[axis], sizes[axis]):
            data = stretch(data, axis % len(own), 0, 0, shape[axis])
            continue
        ok = (own[axis] == sizes[axis]) | (own[axis] == 1)
        message = "could not broadcast input array: an axis of size {} does not fit the target"
        check(ok, ValueError, message, own[axis])
        data = stretch(data, axis % len(own), own[axis], sizes[axis], shape[axis])
    run, result = Run(), jnp.broadcast_to(data, shape).reshape(capacity_shape)
    if not extra:
        run.means("sized", (data, np.shape(data)), [result], rule="spread")
    return result


@with_x64
def laid_out(items: Array, shape: Sequence[int | Extent]) -> Array:
    """An array of this shape, which has as many items as the vector `items`."""
    sizes = tuple(n if isinstance(n, int) else n.size for n in shape)
    room = tuple(n if isinstance(n, int) else n.capacity for n in shape)
    (data, own), run = parts(items), Run()
    if all(map(is_fixed, sizes[1:])) or not data.size:
        result = lax.reshape(_cut_and_extended(data, [math.prod(room)]), room)
    else:
        position: Any = 0
        for axis, size in enumerate(sizes):
            position = position * size + lax.broadcasted_iota(np.int64, room, axis)
        result = jnp.take(data, position, mode="clip")
    params = {"new_sizes": sizes, "dimensions": None}
    arguments = {"operands": [Padded(data, own)], "params": params, "sizes": [sizes]}
    run.means("sized", arguments, [result], rule="reshape")
    return sized(result, sizes)


@with_x64
def true_positions(mask: jax.Array) -> Padded:
    """`np.flatnonzero` of a mask whose padding is false. The result's padding is zero."""
    mask, run = mask.ravel(), Run()
    slots = jnp.where(mask, jnp.cumsum(mask, dtype=np.int64) - 1, mask.size)
    count = mask.sum(dtype=np.int64)
    room = jnp.zeros(reserve(count, mask.size), np.int64)
    positions = room.at[slots].set(jnp.arange(mask.size), mode="drop")
    run.means("sized", (mask,), [positions, count], rule="true_positions")
    return Padded(positions, (count,))


def true_indices(mask: jax.Array) -> list[Padded]:
    """`np.nonzero` of a mask whose padding is false."""
    run, flat = Run(), true_positions(mask)
    axes = jnp.unravel_index(flat.data, mask.shape) if mask.ndim > 1 else [flat.data]
    run.means("sized", (mask,), [*axes, *flat.sizes], rule="true_positions")
    return [Padded(positions, flat.sizes) for positions in axes]
