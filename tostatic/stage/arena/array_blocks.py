"""Arrays in the arena. A block has an array's sizes, and says where in a pool its elements are.

All axes but the first keep their padding. One of NumPy's is its buffer, which is a resident.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.runtime import arena
from tostatic.stage.arena import cells, sorts
from tostatic.stage.arena.cells import INT, Space
from tostatic.stage.arrays import array_kind, layouts, ndarrays
from tostatic.stage.arrays.memory import Strides
from tostatic.stage.arrays.ndarrays import Buffer
from tostatic.stage.core.forms import Group
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import Data
from tostatic.stage.numbers import indices, symbols
from tostatic.stage.numbers.indices import Index, add, mul


@dataclasses.dataclass(frozen=True)
class Elements:
    """shape: with the capacity of each size that is known only at run time. is_open: those axes."""

    dtype: np.dtype
    shape: tuple[int, ...]
    is_open: tuple[bool, ...]

    @classmethod
    def of(cls, dtype: np.dtype, shape: Sequence[int], sizes: Sequence[Index]) -> Elements:
        symbols.require_none(shape, "an array in a nested object")
        if math.prod(shape[1:]) >= limits.OPEN:
            raise Refusal("an array in a nested object, with no bound on its rows", "Pad them.")
        return cls(dtype, tuple(shape), tuple(not indices.is_fixed(size) for size in sizes))

    @property
    def pool(self) -> int:
        return cells.current().pool_for(self.dtype)

    @property
    def _space(self) -> Space:
        return cells.current().pools[self.pool]

    def allocate(self, sizes: Sequence[Index]) -> Index:
        count = mul(sizes[0] if sizes else 1, math.prod(self.shape[1:]))
        address = cells.allocate(arena.SIZES - 1 + len(sizes), arena.header_of(self.pool))
        for offset, number in enumerate([self._space.reserve(count), count, *sizes], arena.OFFSET):
            cells.poke(address, offset, number)
        self._space.charge(count)
        return address

    def sizes(self, address: Index) -> list[Index]:
        return [self._size(address, axis) for axis in range(len(self.shape))]

    def _size(self, address: Index, axis: int) -> Index:
        most = self.shape[axis]
        if not self.is_open[axis]:
            return most
        size = jnp.clip(cells.get(INT, add(address, arena.SIZES + axis)), 0, most)
        return indices.bounded(indices.scalar(size, int), 0, most)

    def _span(self, address: Index) -> tuple[Index, Index]:
        rows = self._size(address, 0) if self.shape else 1
        return cells.peek(address, arena.OFFSET), mul(rows, math.prod(self.shape[1:]))

    def read(self, address: Index) -> jax.Array:
        data = self._space.get_run(self.dtype, *self._span(address), math.prod(self.shape))
        return jax.lax.reshape(data, self.shape)

    def write(self, address: Index, data: Data) -> None:
        self._space.put_run(*self._span(address), indices.converted(data, self.dtype).reshape(-1))

    def on_host(self, form: object) -> arena.Sort:
        return partial(arena.array, self.pool, self.shape, form)


@dataclasses.dataclass(eq=False)
class Immutable(sorts.InBlock):
    """JAX's array, or a complex number. form: whether the one is weak, or the type of the other."""

    elements: Elements
    form: bool | type

    def at_address(self, address: Index, group: Group) -> object:
        data = self.elements.read(address)
        if isinstance(self.form, type):
            return indices.scalar(data, self.form)
        data = jnp.asarray(indices.converted(data, data.dtype, self.form))
        return array_kind.jax_array(data, tuple(self.elements.sizes(address)))

    def on_host(self, recipe: Recipe) -> arena.Sort:
        return self.elements.on_host(self.form)


@dataclasses.dataclass(frozen=True)
class BufferType:
    """strides: as a `Buffer` has them.

    orders: those that it may have in memory. Of several, the cell after its sizes says which.
    """

    elements: Elements
    strides: Strides | None
    orders: tuple[bytes, ...]

    @classmethod
    def of(cls, buffer: Buffer) -> BufferType:
        orders = layouts.possible_orders(_whole(buffer))
        return cls(Elements.of(buffer.dtype, buffer.shape, buffer.sizes), buffer.strides, orders)

    def allocate(self, buffer: Buffer) -> Index:
        if not self.orders[1:]:
            return self.elements.allocate(buffer.sizes)
        which: Index = 0
        for position, flag in enumerate(layouts.by_order(_whole(buffer)).values()):
            which = indices.select(flag, position, which)
        return self.elements.allocate([*buffer.sizes, which])

    def blank(self, value: Hashable) -> Buffer:
        buffer = Buffer(value, self.elements.shape, self.elements.dtype, self.strides)
        buffer.order = self.orders[0]
        return buffer

    def order_at(self, address: Index) -> object:
        """The `order` of the buffer that is there."""
        if not self.orders[1:]:
            return self.orders[0]
        which = cells.peek(address, arena.SIZES + len(self.elements.shape))
        flags = [indices.compare("eq", which, position) for position in range(len(self.orders))]
        return layouts.one_of(flags, self.orders)

    def on_host(self) -> arena.Sort:
        forms = [None if list(order) == sorted(order) else tuple(order) for order in self.orders]
        return self.elements.on_host(forms if forms[1:] else forms[0])


def _whole(buffer: Buffer) -> ndarrays.NDArray:
    return ndarrays.NDArray(buffer, (), False, True)
