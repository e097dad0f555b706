"""What a JAX array takes from those that it is made of: their devices, and their weak type.

Staging uses one tracer for an array and for NumPy's view of it, and computes with indices and
sizes that plain code has on the host. None of those may pass anything on.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import jax

from tostatic.base import checks, dtypes
from tostatic.base.dtypes import is_tracer
from tostatic.ir.program import Program, Var
from tostatic.runtime import placement
from tostatic.sizes.padded import Padded
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.trace import Data, Flag, recording
from tostatic.stage.numbers import indices, scalars, weak_types

V = TypeVar("V")


def _copy(data: jax.Array, **attrs: Var) -> jax.Array:
    """Another variable for `data`. attrs: what its op tells the placement of arrays."""
    copy = dtypes.cast(data, data.dtype, data.weak_type)
    if attrs:
        recording.builder.region.block.ops[-1].attrs.update(attrs)
    return copy


def _note_on_host(data: V) -> V:
    if recording.builder.owns(tracer := data):
        tracer.ssa.is_on_host = True
    return data


def _is_plain(data: object) -> bool:
    """Whether it is a variable of the program at hand, and no PRNG key."""
    return recording.builder.owns(data) and hasattr(data.dtype, "kind")


def _from_host(data: Any) -> Any:
    """The data of NumPy's array or of a number, on its way to JAX."""
    if not is_tracer(data) or not (placement.matters() or id(data) in weak_types.marks.by_id):
        return data
    return _note_on_host(_copy(data))


def narrowed(data: Data, weak: bool = False, number: scalars.Scalar | None = None) -> Any:
    """The same, in the dtype that JAX would give it under the user's own x64 setting."""
    with jax.enable_x64(caller.x64):
        dtype = jax.dtypes.canonicalize_dtype(data.dtype)
    if number is not None and number.kind is int and not indices.fits(number, dtype.type):
        message = f"Python int {{}} too large to convert to {dtype}"
        with jax.enable_x64(True):
            checks.check(data == data.astype(dtype), OverflowError, message, data)
    return _from_host(indices.converted(data, dtype, weak and dtype.kind != "b"))


def with_sizes_on_host(array: Padded) -> Padded:
    for size in array.sizes:
        _note_on_host(size)
    return array


def made_from(result: object, sources: Iterable[object]) -> Any:
    """An array that our own rules have computed, where JAX would have had only these operands."""
    if not placement.matters() or not _is_plain(data := scalars.padded_of(result)):
        return result
    data = _from_host(data)
    for source in filter(recording.builder.owns, map(scalars.padded_of, sources)):
        data = _copy(data, source=source.ssa)
    return scalars.padded_like(data, result)


def unless_empty(result: object, source: object = None) -> object:
    """For an array that JAX makes from nothing if it has no items, or if `source` has none."""
    owns, source = recording.builder.owns, result if source is None else source
    if not (isinstance(result, scalars.Ragged) and isinstance(source, scalars.Ragged)):
        return result
    if not (placement.matters() and owns(result.data)):
        return result
    sizes = itertools.filterfalse(indices.is_fixed, source.sizes)
    if not owns(has_items := indices.all_of(indices.compare("gt", x, 0) for x in sizes)):
        return result
    return scalars.Ragged(_copy(result.data, when=has_items.ssa), result.sizes)


def nested_inputs(program: Program, inputs: Sequence[object]) -> list[Any]:
    """Lowering will hide that some of these only steer the program, or reach it by the host."""
    if not placement.matters():
        return list(inputs)
    used = set().union(*placement.Placement(program).sources)
    with recording.builder.installed():
        return [x if i in used or not _is_plain(x) else _from_host(x) for i, x in enumerate(inputs)]


def nested_results(program: Program, inputs: Sequence[object], results: Iterable[V]) -> list[V]:
    """It also hides which inputs each result is made from. A transformed one cannot be told."""
    if not placement.matters():
        return list(results)
    found, builder = [], recording.builder
    for result, sources in zip(results, placement.Placement(program).sources):
        olds = [inputs[x] if isinstance(x, int) else None for x in sources]
        with builder.installed():
            found.append(made_from(result, olds) if all(map(builder.owns, olds)) else result)
    return found


def as_weak_as(result: object, model: object) -> Any:
    return weak_if(result, weak_types.flag_of(model))


def weak_if(result: object, flag: Flag) -> Any:
    if flag is False:
        return result
    result = weak_types.unmarked(result, flag is True)
    if flag is not True:
        weak_types.mark(result, flag)
    return result
