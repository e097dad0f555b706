"""Sizes that an `InputSpec` leaves open.

Arrays have JAX's symbolic dimensions. Those compare silently wrong (`b == 1` is False), so the
user's code sees each as a run-time int, which remembers its dimension for use in a shape.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime.steps import Build
from tostatic.stage.core import outside
from tostatic.stage.core.protocol import adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import recording
from tostatic.stage.numbers import indices, scalars
from tostatic.stage.objects.plain_objects import PlainObject

is_symbol: Callable[[Any], bool] = jax.export.is_symbolic_dim
_ON_DIMENSIONS: dict[object, indices.Arithmetic] = {min: jax.core.min_dim, max: jax.core.max_dim}


def any_in(shape: Sequence[object]) -> bool:
    return any(map(is_symbol, shape))


def as_number(size: Any) -> indices.Index:
    """The run-time int for a symbolic dimension. Any other size stays as it is."""
    if not is_symbol(size):
        return size
    once = recording.builder.once
    data: Any = once(("size", size), (), lambda: jnp.asarray(size, np.int64).astype(np.int64))
    data.dimension, data.bounds = size, (-(2**40), 2**40)
    for least in (0, 1):
        with contextlib.suppress(jax.errors.InconclusiveDimensionOperation):
            data.bounds = (least, 2**40) if size >= least else data.bounds
    return scalars.Scalar(data, int)


def as_dimension(value: object) -> Any:
    """The dimension that a run-time int stands for. Anything else stays as it is."""
    if type(value) is tuple:
        return tuple(map(as_dimension, value))
    found = (
        getattr(data, "dimension", None) if (data := scalars.data_of(value)) is not value else None
    )
    return value if found is None else found


def combined(function: indices.Arithmetic, a: object, b: object) -> indices.Index | None:
    """The result of arithmetic on dimensions, or None if the operands are not such."""
    sizes, function = as_dimension((a, b)), _ON_DIMENSIONS.get(function, function)
    return as_number(function(*sizes)) if indices.are_fixed(sizes) else None


def require_none(shape: Sequence[object], what: str) -> None:
    if any_in(shape):
        advice = "Give that axis a fixed size in the `input_spec`."
        raise Refusal(f"{what}, along an axis that may have any size", advice)


def require_no_comparison(function: object) -> None:
    """These take two symbolic dimensions to differ, without a look at the sizes."""
    name = getattr(function, "__name__", "") if outside.inputs.has_symbols else ""
    if name.startswith("array_equ"):
        raise Refusal(f"`{name}` where a size may be anything", "Use `(a == b).all()`.")


def _filled(value: int) -> Callable[..., jax.Array]:
    return lambda shape, dtype=float: jnp.full(shape, value, dtype)


def _whole(end: int) -> Any:
    return end if is_symbol(end) else operator.index(end)


# NumPy's functions that take a shape, as JAX's with NumPy's dtypes.
SHAPED: dict[object, Callable[..., jax.Array]] = {
    np.zeros: _filled(0),
    np.empty: _filled(0),
    np.ones: _filled(1),
    np.full: lambda shape, fill_value, dtype=None: jnp.full(
        shape, fill_value, dtype or np.result_type(fill_value)
    ),
    np.arange: lambda *ends, dtype=np.int64: jnp.arange(*map(_whole, ends)).astype(dtype),
    np.eye: lambda N, M=None, k=0, dtype=float: jnp.eye(N, M, k, dtype),
    np.tile: lambda A, reps: jnp.tile(A, reps),
    np.repeat: lambda a, repeats, axis=None: jnp.repeat(a, repeats, axis),
    np.broadcast_to: jnp.broadcast_to,
    np.reshape: jnp.reshape,
    np.ndarray.reshape: lambda x, *shape: x.reshape(*shape),
    np.ravel: jnp.ravel,
    np.ndarray.ravel: jnp.ravel,
}


@adapts(type(jax.export.symbolic_shape("size")[0]))
class Dimension(PlainObject[int]):
    """A symbolic dimension that a library has handed out."""

    def built(self, recipe: Recipe) -> Build:
        return recipe.of(as_number(self.value))
