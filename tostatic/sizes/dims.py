"""What JAX's symbolic dimensions stand for: a run-time size, and a capacity."""

from __future__ import annotations

import dataclasses
import functools
import re
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import jax_internals
from tostatic.base.checks import check
from tostatic.errors import RunError
from tostatic.sizes.padded import Size, with_x64


class _Scope(jax.export.SymbolicScope):
    pass


# One scope for all calls lets them share JAX's cache of traces.
_SCOPE = _Scope()
_SAMPLES = 2**18


@functools.cache
def symbol(number: int, floor: int) -> Any:
    """A dimension that JAX knows to be at least `floor`. It takes a bare one to be at least 1."""
    return _symbol_in(_SCOPE, number, floor)


def unseen_symbols(floors: tuple[int, ...]) -> tuple[Any, ...]:
    """The same symbols, but no cache has a trace for them."""
    scope = _Scope()
    return tuple(_symbol_in(scope, *pair) for pair in enumerate(floors))


def _symbol_in(scope: _Scope, number: int, floor: int) -> Any:
    (bare,) = jax.export.symbolic_shape(f"s{number}", scope=scope)
    return bare + floor - 1


def is_ours(dim: Any) -> bool:
    return jax.export.is_symbolic_dim(dim) and type(dim.scope) is _Scope


@dataclasses.dataclass
class Dims:
    """Symbol number `i` has the size `sizes[i]`, from `floors[i]` to `capacities[i]`."""

    sizes: list[Any]
    floors: tuple[int, ...]
    capacities: tuple[int, ...]

    def __post_init__(self) -> None:
        # Equal dimensions give the very same object, which spares later calls a check.
        self._known = {str(symbol(i, f)): self.sizes[i] for i, f in enumerate(self.floors)}

    def capacity(self, dim: Any) -> int:
        if not jax.export.is_symbolic_dim(dim):
            return int(dim)
        return _largest(str(dim), self.floors, self.capacities)[0]

    def value(self, dim: Any) -> int:
        """As `size`, where the sizes are ints."""
        values = {i: size + 1 - self.floors[i] for i, size in enumerate(self.sizes)}
        return int(_evaluate(str(dim), values, np))

    def roots(self, dim: Any) -> list[tuple[int, int]] | None:
        """Each symbol's number and size for which it is zero, or None if it has several symbols."""
        at, *others = _numbers(str(dim))
        sizes = np.arange(self.floors[at], self.capacities[at] + 1)
        if others:
            return None
        values = _evaluate(str(dim), {at: sizes + 1 - self.floors[at]}, np)
        return [(at, int(n)) for n in sizes[values == 0]]

    @with_x64
    def size(self, dim: Any) -> Size:
        if not jax.export.is_symbolic_dim(dim):
            return int(dim)
        text = str(dim)
        if text not in self._known:
            values = {i: self.sizes[i] + (1 - self.floors[i]) for i in _numbers(text)}
            size = self._known[text] = _evaluate(text, values, jnp)
            capacity, certain = _largest(text, self.floors, self.capacities)
            check(certain or size <= capacity, RunError, "a size of {} exceeds its bound", size)
        return self._known[text]


def _numbers(text: str) -> list[int]:
    return sorted({int(number) for number in re.findall(r"\bs(\d+)", text)})


def _evaluate(text: str, values: dict[int, Any], xp: ModuleType) -> Any:
    return jax_internals.value_of_dimension(text, {f"s{i}": x for i, x in values.items()}, xp)


@functools.lru_cache(maxsize=1024)
def _largest(text: str, floors: tuple[int, ...], capacities: tuple[int, ...]) -> tuple[int, bool]:
    """The largest value of a dimension, and whether it is certain to be that.

    Interval arithmetic would be too loose: `s0 - min(s0, 1)` names its symbol twice.
    """
    numbers = _numbers(text)
    if jax_internals.only_grows(text):
        tops = {i: capacities[i] - floors[i] + 1 for i in numbers}
        return max(int(_evaluate(text, tops, np)), 1), True
    half = max(int(_SAMPLES ** (1 / len(numbers))) // 2, 1)
    ranges = [range(1, capacities[i] - floors[i] + 2) for i in numbers]
    ends = [np.union1d(values[:half], values[-half:]) for values in ranges]
    with np.errstate(divide="ignore"):
        largest = _evaluate(text, dict(zip(numbers, np.ix_(*ends))), np).max()
    return max(int(largest), 1), all(len(values) <= 2 * half for values in ranges)
