"""Nests: tuples, lists and dicts, as an `input_spec` has them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any


def map_nest(use: Callable[[Any], Any], nest: object) -> Any:
    """Unlike `jax.tree.map`, it keeps the order of a dict, and leaves other objects whole."""
    if isinstance(nest, tuple):
        return tuple.__new__(type(nest), [map_nest(use, part) for part in nest])
    if not isinstance(nest, (list, dict)):
        return use(nest)
    made = copy.copy(nest)
    for key in nest if isinstance(nest, dict) else range(len(nest)):
        made[key] = map_nest(use, nest[key])
    return made
