"""What a JAX array takes from those that it is made of: their devices, and their weak type.

Staging uses one tracer for an array and for NumPy's view of it, and computes with indices and
sizes that plain code has on the host. None of those may pass anything on.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from tostatic.base import dtypes
from tostatic.base.dtypes import is_tracer
from tostatic.ir.program import Program
from tostatic.runtime import placement
from tostatic.sizes.padded import Padded
from tostatic.stage import numbers, weak_types
from tostatic.stage.state import now
from tostatic.stage.values import Ragged, Scalar

if TYPE_CHECKING:
    from tostatic.stage.mixed import Flag
    from tostatic.stage.rows import Rows


def _copy(data: Any) -> Any:
    return dtypes.cast(data, data.dtype, data.weak_type)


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


def unless_empty(result: Any) -> Any:
    """For an array that JAX makes from nothing if it has no items."""
    if not placement.matters() or not isinstance(result, Ragged):
        return result
    if not now.trace.owns(result.data):
        return result
    sizes = (size for size in result.sizes if isinstance(size, Scalar))
    has_items: Any = functools.reduce(
        numbers.both, (numbers.compare("gt", x, 0) for x in sizes), True
    )
    if not now.trace.owns(has_items):
        return result
    data = _copy(result.data)
    now.trace.scope.block.ops[-1].attrs["when"] = has_items.ssa
    return Ragged(data, result.sizes)


def nested_inputs(program: Program, inputs: Sequence[Any]) -> list[Any]:
    """Lowering will hide that some of these only steer the program, or reach it by the host."""
    if not placement.matters():
        return list(inputs)
    used = set().union(*placement.Placement(program).sources)
    with now.trace.current():
        return [
            from_host(x) if i not in used and now.trace.owns(x) and hasattr(x.dtype, "kind") else x
            for i, x in enumerate(inputs)
        ]


def nested_results(program: Program, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """It also hides which inputs each result is made from. A transformed one cannot be told."""
    if not placement.matters():
        return list(results)
    found = []
    for result, sources in zip(results, placement.Placement(program).sources):
        olds = [inputs[x] if isinstance(x, int) else None for x in sources]
        with now.trace.current():
            found.append(made_from(result, olds) if all(map(now.trace.owns, olds)) else result)
    return found


def as_weak_as(result: Any, model: Any) -> Any:
    return _weak_if(result, weak_types.flag_of(model))


def joined_from(result: Any, rows: Rows) -> Any:
    """What JAX stacks or concatenates is weak if all the items are."""
    if all(x.weak and x.kind is jax.Array and not x.variants[1:] for x in rows.plan.columns):
        return _weak_if(result, True)
    if [x.weak for x in rows.plan.columns] != [None]:
        return result
    is_item = jnp.arange(rows.plan.capacity) < numbers.data(rows.length)
    return _weak_if(result, jnp.all(rows.in_order()[0][1] | ~is_item))


def _weak_if(result: Any, flag: Flag) -> Any:
    if flag is False:
        return result
    result = weak_types.unmarked(result, flag is True)
    if flag is not True:
        weak_types.mark(result, flag)
    return result
