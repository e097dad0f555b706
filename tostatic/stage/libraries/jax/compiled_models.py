"""What `to_static` gives for a model, which libraries take apart as they do the model itself."""

from __future__ import annotations

from typing import Any, Self

from tostatic.runtime.steps import Build
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.protocol import Parts, adapts, type_of
from tostatic.stage.core.provenance import Compiled
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.libraries.jax.callables import CompiledFunction
from tostatic.stage.objects.immutables import Composite


class CompiledModel(Compiled):
    """A model and its programs. Like a bound method, it is no more than that pair."""

    _static_programs: Any

    @classmethod
    def _static_around(cls, model: object, programs: Any) -> Self:
        raise NotImplementedError


@adapts(CompiledModel)
class WrappedModel(CompiledFunction, Composite[Any]):
    fields = ("__wrapped__", "_static_programs")
    value: CompiledModel

    def taken_apart(self) -> Parts:
        kind = type(self.value)
        return Parts(kind, self.children, lambda new: kind._static_around(*new))

    def get_attribute(self, name: str) -> object:
        return (
            type_of(self.value.__wrapped__) if name == "__class__" else super().get_attribute(name)
        )

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(type(self.value)._static_around, *self.children)

    def to_library(self, bridge: Bridge) -> object:
        return Composite.to_library(self, bridge)
