"""Tells which of the arrays that a loaded program replaces something else can reach.

A file has no guards, and so no list of the objects on the way to each. They are found from the
written objects instead, through whatever has no other reference.
"""

from __future__ import annotations

import collections
import gc
import sys
import weakref
from collections.abc import Sequence
from typing import Any, cast

from tostatic.base.jax_internals import ARRAY_CLASS
from tostatic.base.python_internals import IN_ONE_LIST
from tostatic.runtime.plan import Plan
from tostatic.runtime.steps import Kept


class Holders:
    """positions: those of the inputs that are replaced."""

    def __init__(self, plan: Plan, positions: Sequence[int]) -> None:
        self._owners, self._positions = {x.owner for x in plan.writes}, positions

    def __call__(self, inputs: Sequence[Any], kept: Kept) -> set[int]:
        """The positions of those that are held."""
        ours = collections.Counter(map(id, [*inputs, *cast(dict[int, object], kept).values()]))
        level, alone = gc.get_referents(*(kept[x] for x in self._owners)), set[int]()
        while level:
            # One reference is its parent's.
            counts = [n - 1 - IN_ONE_LIST for n in map(sys.getrefcount, level)]
            level = [
                x for x, n in zip(level, counts) if n == ours[id(x)] and not weakref.getweakrefs(x)
            ]
            alone.update(map(id, level))
            level = gc.get_referents(*(x for x in level if type(x) is not ARRAY_CLASS))
        return {at for at in self._positions if id(inputs[at]) not in alone}
