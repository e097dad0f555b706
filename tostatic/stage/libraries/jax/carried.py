"""NumPy's arrays and Python's numbers on their way through a jaxpr, which only takes arrays.

Each goes as its data, with all its bits, and its kind goes beside it as a constant.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import flax_internals
from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import calls, operations, provenance
from tostatic.stage.core.callees import Args
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import Scalar, is_jax

# For each leaf that is carried: its position in the tree, its type, and the name of its dtype.
Kinds = tuple[tuple[int, type, str], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Carried:
    """An argument for a callback, which hands the user's function the values that it stands for."""

    tree: Any
    kinds: Kinds = dataclasses.field(metadata={"static": True})


def leaves(tree: Any) -> list[Any]:
    """NNX's objects are leaves, since they must keep their identity."""
    return list(iteration.items_of(calls.call(jax.tree.leaves, tree, flax_internals.has_trace)))


def mapped(tree: Any, changes: dict[int, Callable[[Any], Any]]) -> Any:
    """The tree, with the leaves at these positions changed."""
    positions = itertools.count()

    def change(leaf: Any) -> Any:
        return changes[at](leaf) if (at := next(positions)) in changes else leaf

    return (
        calls.call(jax.tree.map, change, tree, is_leaf=flax_internals.has_trace)
        if changes
        else tree
    )


def replaced(tree: Any, values: dict[int, Any]) -> Any:
    return mapped(tree, {at: lambda _, x=x: x for at, x in values.items()})  # type: ignore[misc]


def data_of(value: Any) -> Any:
    if isinstance(value, NDArray) and value.is_fixed:
        return ndarrays.read(value)
    return value.data if isinstance(value, Scalar) else None


def kinds_of(values: dict[int, Any]) -> Kinds:
    """Those of the values that are known only at run time."""
    found = ((at, x, data_of(x)) for at, x in values.items())
    return tuple((at, x.python_type, data.dtype.name) for at, x, data in found if is_tracer(data))


def packed(tree: Any, kinds: Kinds) -> Any:
    return mapped(tree, {at: data_of for at, _, _ in kinds})


def unpacked(tree: Any, kinds: Kinds) -> Any:
    def maker(kind: type, dtype: str) -> Callable[[Any], Any]:
        def make(data: Any) -> Any:
            data = indices.converted(
                data if (own := data_of(data)) is None else own, np.dtype(dtype)
            )
            return ndarrays.new_array(data) if kind is np.ndarray else Scalar(data, kind)

        return make

    return mapped(tree, {at: maker(kind, dtype) for at, kind, dtype in kinds})


def is_among(args: Args) -> bool:
    return any(type(x) is Carried or (type(x) is tuple and is_among(x)) for x in args)


def taken_apart(args: Args) -> tuple[Any, Kinds]:
    """The arguments without any `Carried`, and the kinds of their leaves."""
    kinds, count = list[Any](), 0

    def bare(value: Any) -> Any:
        nonlocal count
        if type(value) is tuple:
            return tuple(map(bare, value))
        if type(value) is Carried:
            kinds.extend((count + at, *rest) for at, *rest in value.kinds)
            value = jax.tree.map(_untyped, value.tree, is_leaf=flax_internals.has_trace)
        count += len(jax.tree.leaves(value, flax_internals.has_trace))
        return value

    return bare(args), tuple(kinds)


def _untyped(leaf: Any) -> Any:
    """JAX gives constants back as subclasses that note their dtype."""
    if provenance.package_of(leaf) not in ("jax", "jaxlib") or is_jax(leaf):
        return leaf
    kind = next((x for x in PYTHON_DTYPES if isinstance(leaf, x)), None)
    return kind(leaf) if kind else np.asarray(leaf) if hasattr(leaf, "dtype") else leaf


def call(function: Any, args: Any, kinds: Kinds, has_residuals: bool, kwargs: Any) -> Any:
    """has_residuals: the second result goes on to another rule, so it is packed in its turn.

    A float comes with the result, since reverse mode parts a program of 64 bits into its values and
    its tangents only if it gives both.
    """
    result = calls.call(function, *unpacked(args, kinds), **operations.fixed_items(kwargs).data)
    if has_residuals:
        first, residuals = iteration.items_of(result)
        kinds = kinds_of(dict(enumerate(leaves(residuals))))
        result = first, packed(residuals, kinds), kinds
    return result, jnp.zeros(1, np.float32)
