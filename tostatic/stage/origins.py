"""What a JAX array takes from those that it is made of: their devices, and their weak type.

Staging uses one tracer for an array and for NumPy's view of it, and computes with indices and
sizes that plain code has on the host. None of those may pass anything on.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tostatic import placement
from tostatic.sizes.padded import Padded
from tostatic.stage import numbers, weak_types
from tostatic.stage.state import now
from tostatic.stage.values import Ragged, is_tracer


def _copy(data: Any) -> Any:
    return numbers.cast(data, data.dtype, data.weak_type)


def _note_on_host(data: Any) -> Any:
    if now.trace.owns(data):
        data.ssa.is_on_host = True
    return data


def from_host(data: Any) -> Any:
    """The data of NumPy's array or of a number, on its way to JAX."""
    if not is_tracer(data) or not (placement.matters() or id(data) in now.flow.weak.by_id):
        return data
    return _note_on_host(_copy(data))


def with_sizes_on_host(array: Padded) -> Padded:
    for size in array.sizes:
        _note_on_host(size)
    return array


def made_from(result: Any, sources: Iterable[Any]) -> Any:
    """An array that our own rules have computed, where JAX would have had only these operands."""
    data = result.data if isinstance(result, Ragged) else result
    if not placement.matters() or not now.trace.owns(data) or not hasattr(data.dtype, "kind"):
        return result
    data = from_host(data)
    for source in (x.data if isinstance(x, Ragged) else x for x in sources):
        if now.trace.owns(source):
            data = _copy(data)
            now.trace.scope.block.ops[-1].attrs["source"] = source.ssa
    return Ragged(data, result.sizes) if isinstance(result, Ragged) else data


def as_weak_as(result: Any, model: Any) -> Any:
    if (flag := weak_types.flag_of(model)) is False:
        return result
    result = weak_types.unmarked(result, flag is True)
    if flag is not True:
        weak_types.mark(result, flag)
    return result
