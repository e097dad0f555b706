"""How run-time sizes follow from the open sizes of a call's inputs.

With a formula for each of its sizes, a JAX call needs one trace: JAX can itself tell that `n + m`
is at least `n`, or that `n * 4` items make `n` rows.
"""

from __future__ import annotations

import contextlib
import contextvars
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax

from tostatic.sizes.dims import Dims, symbol

S = TypeVar("S")
_ON_DIMENSIONS: dict[object, Callable[[Any, Any], Any]] = {
    min: jax.core.min_dim,
    max: jax.core.max_dim,
}
_LONGEST = 80  # JAX's reasoning about a longer formula is slow.


class Formulas:
    """Those of one staging. is_alive: whether a tracer can still be used.

    is_outermost: whether ops now go to the Program, and to no transformation inside it.

    sizes, floors, capacities, samples: of each open size, by the number of its symbol.
    """

    def __init__(
        self, is_alive: Callable[[object], bool], is_outermost: Callable[[], bool]
    ) -> None:
        self.sizes: list[Any] = []
        self.floors: tuple[int, ...] = ()
        self.capacities: tuple[int, ...] = ()
        self.samples: tuple[int, ...] = ()
        self._is_alive, self._is_outermost = is_alive, is_outermost
        self._dims: dict[int, tuple[object, Any]] = {}
        self._sizes: dict[str, Any] = {}

    def open(self, size: jax.Array, floor: int, capacity: int, sample: int) -> None:
        self.named(size, symbol(len(self.sizes), floor))
        self.sizes.append(size)
        self.floors, self.capacities = (*self.floors, floor), (*self.capacities, capacity)
        self.samples += (sample,)

    @property
    def dims(self) -> Dims:
        return Dims(self.sizes, self.floors, self.capacities)

    @property
    def is_final(self) -> bool:
        """Whether no derivative will see the next ops. A call with open sizes has none."""
        return bool(self.sizes) and self._is_outermost()

    def of(self, size: object) -> Any:
        """A symbolic dimension, an int, or None if there is no formula."""
        return size if isinstance(size, int) else self._dims.get(id(size), (None, None))[1]

    def has_items(self, size: object) -> bool:
        """Whether a size is sure not to be zero."""
        return (dim := self.of(size)) is not None and is_at_least(dim, 1)

    def at(self, dims: Sequence[Any], values: Sequence[int]) -> tuple[int, ...]:
        """What these formulas come to, if the open sizes have these values."""
        return tuple(Dims([*values], self.floors, self.capacities).value(dim) for dim in dims)

    def named(self, size: S, dim: Any) -> S:
        """`size` is `dim`. Gives the tracer that has stood for that so far, if there is one."""
        if not jax.export.is_symbolic_dim(dim) or len(text := str(dim)) > _LONGEST:
            return size
        known = self._sizes.get(text)
        if known is not None and (any(known is x for x in self.sizes) or self._is_alive(known)):
            return known
        self._dims[id(size)], self._sizes[text] = (size, dim), size
        return size

    def combined(self, function: Callable[[Any, Any], Any], a: object, b: object) -> Any:
        """The formula for `function(a, b)`, or None."""
        p, q = self.of(a), self.of(b)
        if p is None or q is None or (function is operator.floordiv and not isinstance(q, int)):
            return None
        return _ON_DIMENSIONS.get(function, function)(p, q)


_current: contextvars.ContextVar[Formulas | None] = contextvars.ContextVar("formulas", default=None)


@contextlib.contextmanager
def collecting(known: Formulas) -> Iterator[None]:
    token = _current.set(known)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Formulas:
    return _current.get() or Formulas(bool, bool)


def is_at_least(dim: Any, least: int) -> bool:
    try:
        return bool(dim >= least)
    except jax.errors.InconclusiveDimensionOperation:
        return False
