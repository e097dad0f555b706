"""What a rule is given: one op, with its operands as arrays of their true sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.backends.kernel.arrays import Array, Dims, View
from tostatic.backends.kernel.code import Code, Index, Value, as_index
from tostatic.backends.kernel.memory import Memory


@dataclasses.dataclass
class Call:
    """shapes: the sizes of each result, or its capacity if the op does not say. dtype: the first's.

    on_fault: writes the way out for what no right Program can lead to.
    on_host: calls a Python function on arrays, for results that are like these.
    """

    memory: Memory
    name: str
    operands: Sequence[Any]
    params: dict[str, Any]
    shapes: Sequence[Dims]
    dtype: np.dtype
    on_fault: Callable[[], None]
    on_host: Callable[[Callable[..., Any], Sequence[Array], Sequence[Array]], list[Array]]

    @property
    def code(self) -> Code:
        return self.memory.code

    @property
    def dims(self) -> Dims:
        return self.shapes[0]


Rule = Callable[[Call], Array | Sequence[Array]]
Update = Callable[[Call, View], None]  # It changes its first operand, which is in that view.


def index(value: Array | Value | int) -> Index:
    """An integer operand or parameter."""
    return as_index(value.item() if isinstance(value, Array) else value)
