"""Distances between a few points, which take less time than a call of SciPy's routine does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import callees, calls, choices, operations
from tostatic.stage.core.callees import Args, Effects, Group, Keywords
from tostatic.stage.host import library_calls
from tostatic.stage.numbers import error_modes

_FEW = 2**12  # Differences.
# By the routine's name, the ufuncs before and after the sum over the coordinates.
_METRICS: dict[str, tuple[np.ufunc, np.ufunc]] = {
    "cdist_euclidean": (np.square, np.sqrt),
    "cdist_sqeuclidean": (np.square, np.positive),
    "cdist_cityblock": (np.absolute, np.positive),
}


def _is_known(routine: object) -> bool:
    return getattr(routine, "__name__", None) in _METRICS


def _are_few(arrays: Args) -> bool:
    if not all(
        type(x) is NDArray and x.is_fixed and x.ndim == 2 and x.dtype == float for x in arrays
    ):
        return False
    (rows, width), (others, other_width) = (x.capacity for x in arrays)
    return width == other_width and 0 < math.prod((rows, others, width)) <= _FEW


@callees.rule_for(Group.MODULE("scipy.spatial"), effects=Effects.HOST, when=_is_known)
def _between(routine: Callable[..., Any], args: Args, kwargs: Keywords) -> object:
    args = tuple(map(choices.single, args))
    if len(args) != 2 or any(x is not None for x in kwargs.values()) or not _are_few(args):
        return library_calls.call(routine, args, kwargs)
    before, after = _METRICS[routine.__name__]
    with error_modes.muted():
        differences = calls.call(np.subtract, operations.get_item(args[0], np.s_[:, None]), args[1])
        found = calls.call(after, calls.call(np.sum, calls.call(before, differences), -1))
    return calls.call(np.ascontiguousarray, found)
