"""NumPy's arrays and Python's numbers on their way through a jaxpr, which only takes arrays.

Each goes as its data, with all its bits, and its kind goes beside it as a constant.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import PYTHON_DTYPES, is_tracer
from tostatic.base.flax_internals import has_trace
from tostatic.stage.arrays import ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import calls, operations, provenance
from tostatic.stage.core.callees import Args
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.trace import Data
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices, scalars

# For each leaf that is carried: its position in the tree, its type, and the name of its dtype.
Kinds = tuple[tuple[int, type, str], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Carried:
    """An argument for a callback, which hands the user's function the values that it stands for."""

    tree: object
    kinds: Kinds = dataclasses.field(metadata={"static": True})


def leaves(tree: object) -> list[object]:
    """NNX's objects are leaves, since they must keep their identity."""
    return list(iteration.items_of(calls.call(jax.tree.leaves, tree, has_trace)))


def _mapped(tree: object, changes: dict[int, Callable[[object], object]]) -> Any:
    """The tree, with the leaves at these positions changed."""
    positions = itertools.count()

    def change(leaf: object) -> object:
        return changes[at](leaf) if (at := next(positions)) in changes else leaf

    return calls.call(jax.tree.map, change, tree, is_leaf=has_trace) if changes else tree


def replaced(tree: object, values: Mapping[int, object]) -> Any:
    return _mapped(tree, {at: partial(lambda new, _: new, x) for at, x in values.items()})


def data_of(value: object) -> Data | None:
    """That of a NumPy array of a fixed size, or of a run-time number."""
    if isinstance(value, NDArray):
        return value.contents() if value.is_fixed else None
    return None if (data := scalars.data_of(value)) is value else data


def kinds_of(values: dict[int, object]) -> Kinds:
    """Those of the values that are known only at run time."""
    found = ((at, x, data_of(x)) for at, x in values.items())
    return tuple((at, type_of(x), data.dtype.name) for at, x, data in found if is_tracer(data))


def value_of(kind: type, dtype: str, leaf: object) -> object:
    own = data_of(leaf)
    data: Any = indices.converted(leaf if own is None else own, np.dtype(dtype))
    return ndarrays.new_array(data) if kind is np.ndarray else scalars.Scalar(data, kind)


def _unpacked(tree: object, kinds: Kinds) -> Any:
    return _mapped(tree, {at: partial(value_of, kind, dtype) for at, kind, dtype in kinds})


def is_among(args: Args) -> bool:
    return any(type(x) is Carried or (type(x) is tuple and is_among(x)) for x in args)


def taken_apart(args: Args) -> tuple[object, Kinds]:
    """The arguments without any `Carried`, and the kinds of their leaves."""
    kinds, count = list[tuple[int, type, str]](), 0

    def bare(value: object) -> object:
        nonlocal count
        if type(value) is tuple:
            return tuple(map(bare, value))
        if type(value) is Carried:
            kinds.extend((count + at, kind, dtype) for at, kind, dtype in value.kinds)
            value = jax.tree.map(_untyped, value.tree, is_leaf=has_trace)
        count += len(jax.tree.leaves(value, has_trace))
        return value

    return bare(args), tuple(kinds)


def _untyped(leaf: object) -> object:
    """JAX gives constants back as subclasses that note their dtype."""
    if provenance.package_of(leaf) not in ("jax", "jaxlib") or scalars.is_jax(leaf):
        return leaf
    kind = next((x for x in PYTHON_DTYPES if isinstance(leaf, x)), None)
    return kind(leaf) if kind else np.asarray(leaf) if hasattr(leaf, "dtype") else leaf


def call(rule: object, args: object, kinds: Kinds, has_residuals: bool, kwargs: object) -> object:
    """Stage the user's rule on the values that `args` carry.

    has_residuals: the second result goes on to another rule, so it is carried in its turn.
    A float comes with the result, since reverse mode parts a program of 64 bits into its values and
    its tangents only if it gives both.
    """
    result = calls.call(rule, *_unpacked(args, kinds), **operations.fixed_items(kwargs).data)
    if has_residuals:
        first, residuals = iteration.items_of(result)
        kinds = kinds_of(dict(enumerate(leaves(residuals))))
        result = first, _mapped(residuals, {at: data_of for at, _, _ in kinds}), kinds
    return result, jnp.zeros(1, np.float32)
