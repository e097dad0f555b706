"""Products of a large sparse matrix and a vector.

SciPy's own loops check no index, and so beat ours by more than a call of them costs a kernel.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import calls, choices, outside
from tostatic.stage.core.callees import Args
from tostatic.stage.host import library_calls

_LARGE = 2**15  # Entries.


@dataclasses.dataclass(eq=False)
class _Product:
    """It makes its own result, so that the program can lend it the other arrays."""

    routine: Callable[..., None]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __call__(self, *args: object) -> np.ndarray:
        self.routine(*args, out := self.blank())
        return out

    def blank(self, *_: object) -> np.ndarray:
        return np.zeros(self.shape, self.dtype)


def is_made_by_host(routine: Any, args: Args) -> bool:
    """Stage the call so, if that is the better way. Its last arrays: the entries, x and the sum."""
    *given, out = map(choices.narrow, args)
    arrays = [*given[-2:], out]
    are_fixed = all(type(x) is NDArray and x.is_fixed and x.dtype == out.dtype for x in arrays)
    if not (are_fixed and arrays[0].capacity[0] >= _LARGE and outside.expects_kernel()):
        return False
    if not all(x.buffer.origin for x in given[:-1] if type(x) is NDArray and x.dtype.kind == "i"):
        return False  # After a failed check, indices that the program has computed may be anything.
    outside.require_tracing(False)
    product = _Product(routine, out.capacity, out.dtype)
    with library_calls.allowed():
        found = library_calls.call(product, tuple(given), {}, routine.__name__, like=product.blank)
    calls.call(operator.iadd, out, found)
    return True
