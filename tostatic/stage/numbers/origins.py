"""What a JAX array takes from those that it is made of: their devices, and their weak type.

Staging uses one tracer for an array and for NumPy's view of it, and computes with indices and
sizes that plain code has on the host. None of those may pass anything on.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from tostatic.base import checks, dtypes
from tostatic.base.dtypes import is_tracer
from tostatic.ir.program import Program
from tostatic.runtime import placement
from tostatic.sizes.padded import Padded
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.trace import Flag, recording
from tostatic.stage.numbers import indices, scalars, weak_types


def _copy(data: Any) -> Any:
    return dtypes.cast(data, data.dtype, data.weak_type)


def _note_on_host(data: Any) -> Any:
    if recording.builder.owns(data):
        data.ssa.is_on_host = True
    return data


def from_host(data: Any) -> Any:
    """The data of NumPy's array or of a number, on its way to JAX."""
    if not is_tracer(data) or not (placement.matters() or id(data) in weak_types.marks.by_id):
        return data
    return _note_on_host(_copy(data))


def with_sizes_on_host(array: Padded) -> Padded:
    for size in array.sizes:
        _note_on_host(size)
    return array


def made_from(result: Any, sources: Iterable[Any]) -> Any:
    """An array that our own rules have computed, where JAX would have had only these operands."""
    data = result.data if isinstance(result, scalars.Ragged) else result
    if (
        not placement.matters()
        or not recording.builder.owns(data)
        or not hasattr(data.dtype, "kind")
    ):
        return result
    data = from_host(data)
    for source in (x.data if isinstance(x, scalars.Ragged) else x for x in sources):
        if recording.builder.owns(source):
            data = _copy(data)
            recording.builder.region.block.ops[-1].attrs["source"] = source.ssa
    return scalars.Ragged(data, result.sizes) if isinstance(result, scalars.Ragged) else data


def unless_empty(result: Any) -> Any:
    """For an array that JAX makes from nothing if it has no items."""
    if not placement.matters() or not isinstance(result, scalars.Ragged):
        return result
    if not recording.builder.owns(result.data):
        return result
    sizes = (size for size in result.sizes if isinstance(size, scalars.Scalar))
    has_items: Any = functools.reduce(
        indices.both, (indices.compare("gt", x, 0) for x in sizes), True
    )
    if not recording.builder.owns(has_items):
        return result
    data = _copy(result.data)
    recording.builder.region.block.ops[-1].attrs["when"] = has_items.ssa
    return scalars.Ragged(data, result.sizes)


def nested_inputs(program: Program, inputs: Sequence[Any]) -> list[Any]:
    """Lowering will hide that some of these only steer the program, or reach it by the host."""
    if not placement.matters():
        return list(inputs)
    used = set().union(*placement.Placement(program).sources)
    with recording.builder.installed():
        return [
            from_host(x)
            if i not in used and recording.builder.owns(x) and hasattr(x.dtype, "kind")
            else x
            for i, x in enumerate(inputs)
        ]


def nested_results(program: Program, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """It also hides which inputs each result is made from. A transformed one cannot be told."""
    if not placement.matters():
        return list(results)
    found = []
    for result, sources in zip(results, placement.Placement(program).sources):
        olds = [inputs[x] if isinstance(x, int) else None for x in sources]
        with recording.builder.installed():
            found.append(
                made_from(result, olds) if all(map(recording.builder.owns, olds)) else result
            )
    return found


def as_weak_as(result: Any, model: Any) -> Any:
    return weak_if(result, weak_types.flag_of(model))


def weak_if(result: Any, flag: Flag) -> Any:
    if flag is False:
        return result
    result = weak_types.unmarked(result, flag is True)
    if flag is not True:
        weak_types.mark(result, flag)
    return result


def narrowed(data: Any, weak: bool = False, number: scalars.Scalar | None = None) -> Any:
    """As JAX would take it under the user's own x64 setting."""
    with jax.enable_x64(caller.x64):
        dtype = jax.dtypes.canonicalize_dtype(data.dtype)
    if number is not None and number.kind is int and not indices.fits(number, dtype.type):
        with jax.enable_x64(True):
            fits = data == data.astype(dtype)
            checks.check(
                fits, OverflowError, f"Python int {{}} too large to convert to {dtype}", data
            )
    return from_host(indices.converted(data, dtype, weak and dtype.kind != "b"))
