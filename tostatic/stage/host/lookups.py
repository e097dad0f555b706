"""A few items of a caller's long list, which the host looks up while the program runs."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax

from tostatic.ir.program import Type
from tostatic.runtime import steps
from tostatic.runtime.item_forms import Reader
from tostatic.stage.arrays import ndarrays
from tostatic.stage.core.callees import Effects, serves
from tostatic.stage.core.recipes import HostLeaf
from tostatic.stage.core.trace import Traced
from tostatic.stage.host import effects
from tostatic.stage.numbers.indices import Index


@serves(Reader.at, effects=Effects.HOST)
def _look_up(
    reader: Reader,
    container: object,
    count: Index,
    positions: jax.Array,
    written: list[int],
    types: list[Type],
) -> list[Traced]:
    """written: the positions among the kept objects of those that the program writes to."""
    given = HostLeaf(partial(steps.constant, reader)), container, count
    args = *given, ndarrays.new_array(positions), HostLeaf(partial(_kept, written))
    return effects.emit(effects.Call(Reader.at, args, {}, is_pure=True), types, lambda x, _: x)


def _kept(positions: list[int], run: steps.Run) -> list[Any]:
    return [run.kept[position] for position in positions]
