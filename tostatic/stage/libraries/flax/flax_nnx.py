"""NNX: its objects note the trace that they were made under, and know none of our values."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from flax import nnx

from tostatic.base import flax_internals
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import calls, choices, heap, operations, provenance
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Callee, Keywords
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import adapts, type_of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.libraries.jax import jax_calls, passing
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.scalars import is_number, is_run_time
from tostatic.stage.objects import attributes
from tostatic.stage.objects.plain_objects import PlainObject

# What `nnx.jit` gives finds its state by its own identity, so a clone would not do.
for _kind in flax_internals.jitted_classes():
    provenance.opaque(_kind)


@record
class Renewed(Record):
    """An object that notes which trace is current, and is made anew wherever it is needed."""

    kind: type
    static = ("kind",)
    is_renewed = True

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(self.kind)

    def to_library(self, bridge: Bridge) -> object:
        return self.kind()


@adapts(flax_internals.trace_state_class())
class TraceState(PlainObject[object]):
    is_renewed = True

    def entered(self, found: Found) -> Renewed:
        return Renewed(type(self.value))

    def from_library(self, bridge: Bridge) -> Renewed:
        return Renewed(type(self.value))


@adapts(nnx.Pytree)
class Module(PlainObject[nnx.Pytree]):
    def set_attribute(self, name: str, value: object) -> None:
        """NNX only looks at what kind of value it is given, so it gets a sample."""
        owner = self.value
        hook = None if value is UNBOUND else attributes.own_hook(owner, "__setattr__")
        hook = getattr(hook, "__func__", None)
        is_librarys = hook is not None and provenance.is_library(hook)
        if not is_librarys or attributes.is_data_descriptor(attributes.find(type(owner), name)):
            return super().set_attribute(name, value)
        sample = value = choices.single(value)
        if is_run_time(value) and (passing.is_host(value) or passing.is_padded(value)):
            sample = type_of(value)(1) if is_number(value) else np.zeros(0)
        calls.unconverted(hook, (owner, name, sample), {}, Mode.KEEP)
        if sample is not value:
            attributes.store_directly(owner, name, value)

    def field_to_library(self, key: Hashable, bridge: Bridge) -> object:
        held = heap.read(self.value, key)
        if passing.is_varying(held, *PYTHON_DTYPES) and flax_internals.is_static(self.value, key):
            bridge.seen.numbers.append(held)
            return held
        return bridge.export(held)


@jax_calls.row(nnx.List.__getitem__)
def _look_up(function: Callee, args: Args, kwargs: Keywords) -> object:
    if not indices.is_fixed(args[1]):
        return operations.get_item(tuple(iteration.items_of(args[0])), args[1])
    return jax_calls.call(function, args, kwargs)


@jax_calls.row(nnx.Variable.shape.fget)  # type: ignore[attr-defined]
def _shape(function: Callee, args: Args, kwargs: Keywords) -> object:
    """That of an array with a run-time size is ours to give."""
    value = calls.call(operations.get_attribute(args[0], "get_value"))
    return operations.get_attribute(value, "shape")
