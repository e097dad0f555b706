"""An array with a size that is known only at run time."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax

Size = int | jax.Array


@dataclasses.dataclass(frozen=True, eq=False)
class Padded:
    """The array `data[:sizes[0], :sizes[1], ...]`. The rest of `data` may hold anything.

    An int size equals that of `data`. Any other is an int64 scalar from 0 to that of `data`.
    """

    data: jax.Array
    sizes: tuple[Size, ...]

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)
