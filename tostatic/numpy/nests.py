"""Walks over the lists, tuples and dicts that hold a call's operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded


def leaves(nest: object) -> Iterator[Any]:
    if isinstance(nest, (list, tuple, dict)):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(item)
    else:
        yield nest


def operands(nest: object) -> list[Operand]:
    """Each operand in `nest`, once."""
    return list(dict.fromkeys(leaf for leaf in leaves(nest) if isinstance(leaf, Operand)))


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    if isinstance(nest, (list, tuple)):
        items = [map_leaves(function, item) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return function(nest)


def replaced(nest: object, new: Mapping[int, object]) -> Any:
    """`nest`, with what `new` has for the id of a leaf in that leaf's place."""
    return map_leaves(lambda leaf: new.get(id(leaf), leaf), nest)


def unpadded(function: Callable[..., Any], *args: Any, name: str = "") -> Any:
    """`function(*args)`, where `function` sees a symbolic dimension for each run-time size."""
    found = operands(args)
    if not any(isinstance(operand.data, Padded) for operand in found):
        return function(*args)

    from tostatic.sizes import replay

    def traced(*arrays: Any) -> Any:
        new = {id(old): Operand(data, old.kind) for old, data in zip(found, arrays)}
        return function(*replaced(args, new))

    traced.__name__ = name  # For a refusal.
    # The constants are passed for their shapes, which a run-time size may have to match.
    constants = [leaf for leaf in leaves(args) if isinstance(leaf, np.ndarray)]
    return replay.call(traced, *(operand.data for operand in found), *constants)
