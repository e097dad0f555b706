"""The helpers of Optax and Flax, which are plain Python around JAX's functions.

They run as they are while that is the same. A run-time number would reach them as a tracer of 32
bits, and they could not branch on it, so then they are converted like the user's own code. The
variables of their closures, such as an optimizer's settings, are places.
"""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Hashable, Iterable

import jax

from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage.core import bridges, callees, choices, flow, heap, outside, provenance
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Callee, Effects, Group, Keywords
from tostatic.stage.libraries.jax import jax_calls, passing
from tostatic.stage.python import functions


@callees.rule_for(
    *map(Group.MODULE, provenance.HELPERS), effects=Effects.PURE, when=provenance.is_helper
)
def _call(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    if not (holds_numbers(function) or _has_numbers([*args, *kwargs.values()])):
        with flow.Trial() as trial:
            try:
                return jax_calls.call(function, args, kwargs)
            except Refusal as refusal:
                if not isinstance(refusal.__cause__, jax.errors.ConcretizationTypeError):
                    raise
                trial.abandon()
    return functions.call_converted(function, args, kwargs)


@jax_calls.row(
    Group.BOUND_TO(jax.tree_util.PyTreeDef), when=lambda x: x.__name__ in ("__eq__", "__ne__")
)
def _compare_structures(method: Callee, args: Args, kwargs: Keywords) -> object:
    return method(*bridges.constant(args))


def holds_numbers(function: types.FunctionType) -> bool:
    """Whether it is a helper's closure over a Python number that is known only at run time."""
    is_followed = heap.is_made(function) or outside.has(function)
    if not (is_followed and provenance.is_helper(function)):
        return False
    if outside.has(function):
        outside.bring_cells(function)
    return _has_numbers([read_as_data(x, storage.CELL) for x in function.__closure__ or ()])


def read_as_data(owner: object, key: Hashable) -> object:
    """Within a library's object too, whose numbers are otherwise constants."""
    before, outside.inputs.wants_constants = outside.inputs.wants_constants, False
    try:
        return heap.read(owner, key)
    finally:
        outside.inputs.wants_constants = before


def _has_numbers(values: Iterable[object], depth: int = 3) -> bool:
    """depth: settings lie no deeper than in a list of dicts."""
    for value in map(choices.narrow, values if depth else ()):
        if choices.is_mixed(value) or passing.is_varying(value, *PYTHON_DTYPES):
            return True
        if type(value) in (list, dict) and (heap.is_made(value) or outside.has(value)):
            held = read_as_data(value, storage.CONTENTS)
            value = tuple(held.values) if isinstance(held, storage.Items) else None
        if dataclasses.is_dataclass(type(value)) and provenance.has_helper_base(type(value)):
            fields = (x for x in dataclasses.fields(value) if x.metadata.get("pytree_node", True))
            value = tuple(read_as_data(value, x.name) for x in fields)
        if type(value) is tuple and _has_numbers(value, depth - 1):
            return True
    return False


def adopted(theirs: types.FunctionType, bridge: Bridge) -> types.FunctionType:
    """A closure that a helper has made, as one that passes through joins."""
    cells = tuple(heap.born(types.CellType()) for _ in theirs.__closure__ or ())
    ours = heap.born(with_cells(theirs, cells))
    bridge.stands_for(theirs, ours)
    for cell, original in zip(cells, theirs.__closure__ or ()):
        storage.store(cell, storage.CELL, bridge.absorb(storage.load(original, storage.CELL)))
    return ours


def with_cells(
    function: types.FunctionType, cells: tuple[types.CellType, ...]
) -> types.FunctionType:
    """A copy that has other variables."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, cells
    )
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    return copy
