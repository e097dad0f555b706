"""NNX: its objects note the trace that they were made under, and know none of our values."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from flax import nnx
from flax.nnx import pytreelib, tracers
from flax.nnx.transforms import compilation

from tostatic.base import flax_internals
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import callees, calls, choices, heap, operations, provenance
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Keywords
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Record, record
from tostatic.stage.core.terms import Mode, Rules
from tostatic.stage.loops import iteration
from tostatic.stage.numbers.scalars import Ragged, Scalar
from tostatic.stage.objects import attributes
from tostatic.stage.objects.plain_objects import PlainObject

# What `nnx.jit` gives finds its state by its own identity, so a clone would not do.
for _kind in vars(compilation).values():
    if (
        isinstance(_kind, type)
        and _kind.__module__ == compilation.__name__
        and "__call__" in vars(_kind)
    ):
        provenance.opaque(_kind)


@record
class Renewed(Record):
    """An object that notes which trace is current, and is made anew wherever it is needed."""

    kind: type
    static = ("kind",)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(self.kind)

    def to_library(self, bridge: Bridge) -> object:
        return self.kind()


@adapts(tracers.TraceState)
class TraceState(PlainObject[object]):
    is_renewed = True

    def entered(self, found: Found) -> Renewed:
        return Renewed(type(self.value))

    def from_library(self, bridge: Bridge) -> Renewed:
        return Renewed(type(self.value))


@adapts(pytreelib.Pytree)
class Module(PlainObject[Any]):
    def set_attribute(self, name: str, value: object) -> None:
        """NNX only looks at what kind of value it is given, so it gets a sample."""
        hook = None if value is UNBOUND else attributes.own_hook(self.value, "__setattr__")
        hook = getattr(hook, "__func__", None)
        is_librarys = hook is not None and provenance.is_library(hook)
        if not is_librarys or attributes.is_data_descriptor(
            attributes.find(type(self.value), name)
        ):
            return super().set_attribute(name, value)
        is_array = isinstance(value := choices.single(value), (NDArray, Ragged))
        sample = np.zeros(0) if is_array else value.kind(1) if isinstance(value, Scalar) else value
        calls.unconverted(hook, (self.value, name, sample), {}, Mode.KEEP)
        if sample is not value:
            attributes.store_directly(self.value, name, value)

    def field_to_library(self, key: Hashable, bridge: Bridge) -> Any:
        held = heap.read(self.value, key)
        if (
            isinstance(held, Scalar)
            and held.is_python
            and flax_internals.is_static(self.value, key)
        ):
            bridge.seen.numbers.append(held)
            return held
        return bridge.export(held)


@callees.rule_for(nnx.List.__getitem__)
def _look_up(function: object, args: Args, kwargs: Keywords) -> Any:
    if isinstance(args[1], Scalar):
        return operations.get_item(tuple(iteration.items_of(args[0])), args[1])
    return calls.unconverted(function, args, kwargs, Rules.JAX)
