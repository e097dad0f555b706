"""Functions and what wraps them, as values: in joins, from outside, and in a library's hands."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tostatic.runtime import storage
from tostatic.stage.core import callees, calls, heap, operations, outside, provenance
from tostatic.stage.core.attempts import attempt, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Parts, adapts
from tostatic.stage.core.provenance import Compiled
from tostatic.stage.libraries.jax import callbacks, jax_calls
from tostatic.stage.objects import unconverted
from tostatic.stage.objects.plain_objects import PlainObject
from tostatic.stage.python import functions


@adapts(types.FunctionType)
class Function(PlainObject[types.FunctionType]):
    def taken_apart(self) -> Parts | None:
        return _function_parts(self.value) if heap.is_made(self.value) else None

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> object:
        return self.value

    def guarded(self, found: Found) -> Any:
        for name in ("__code__", "__globals__"):
            guards.identical(found.source.attribute(name), getattr(self.value, name), found.path)
        if provenance.is_untouched(self.value):
            outside.require_identity(self.value)
        return self.value

    def to_library(self, bridge: Bridge) -> Any:
        return _exported(bridge, self.value)

    def from_library(self, bridge: Bridge) -> object:
        return self.value


@adapts(Compiled)
class CompiledFunction(PlainObject[Compiled]):
    """It keeps its attributes on what it wraps."""

    def _holder(self, name: str) -> Any:
        is_own = name.startswith("__") or hasattr(type(self.value), name)
        return None if is_own else super().get_attribute("__wrapped__")

    def get_attribute(self, name: str) -> Any:
        if (holder := self._holder(name)) is None:
            return super().get_attribute(name)
        return operations.get_attribute(holder, name)

    def set_attribute(self, name: str, value: object) -> None:
        if (holder := self._holder(name)) is None:
            return super().set_attribute(name, value)
        operations.set_attribute(holder, name, value)

    def to_library(self, bridge: Bridge) -> Any:
        return _exported(bridge, self.value)


@callees.rule_for(Group.INSTANCES(Compiled))
def _call_compiled(function: Compiled, args: Args, kwargs: Keywords) -> Any:
    inner = operations.get_attribute(function, "__wrapped__")
    if function._takes_jax_as_numpy:
        return jax_calls.call_as_numpy(inner, args, kwargs)
    return calls.call(inner, *args, **kwargs)


@adapts(functools.partial, subclasses=False)
class Partial(PlainObject[Any]):
    def to_library(self, bridge: Bridge) -> Any:
        function, args, named = functions.parts_of_partial(self.value)
        function = callbacks.export_callable(function, bridge)
        theirs = functools.partial(function, *bridge.export(args), **bridge.export(named))
        return bridge.stands_for(theirs, self.value)

    def from_library(self, bridge: Bridge) -> Any:
        function, args, named = bridge.absorb(
            (self.value.func, self.value.args, self.value.keywords)
        )
        return calls.call(functools.partial, function, *args, **operations.fixed_items(named).data)


@adapts(jax.custom_jvp, jax.custom_vjp)
class CustomDerivative(PlainObject[Any]):
    def to_library(self, bridge: Bridge) -> Any:
        """JAX may call its rules when staging is over, or keep what it has traced."""
        rules = [heap.read(self.value, key) for key in ("jvp", "fwd", "bwd")]
        bridge.seen.rules.update(id(rule) for rule in rules if outside.has(rule))
        unconverted.guard_reads(rules)
        return super().to_library(bridge)


def _exported(bridge: Bridge, function: Any) -> Any:
    if provenance.is_layer(function) and function.__name__ == "<lambda>":
        return bridge.stands_for(callbacks.wrap(function, bridge), function)
    if provenance.is_fixed(function) and not provenance.is_ours(function):
        return function
    if not isinstance(function, types.FunctionType) or not provenance.is_library(function):
        return bridge.stands_for(callbacks.wrap(function, bridge), function)
    # Linen's methods are converted when they are called.
    is_linens = hasattr(function, "method_handler_wrapped")
    if not outside.has(function) or not function.__closure__ or is_linens:
        return function
    # A library's closure may hold the user's functions, arrays or settings.
    outside.bring_cells(function)
    cells = tuple(types.CellType() for _ in function.__closure__)
    clone = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, cells
    )
    clone.__kwdefaults__ = function.__kwdefaults__
    bridge.stands_for(functools.update_wrapper(clone, function), function)
    with outside.as_constants():
        for cell, original in zip(cells, function.__closure__):
            held = heap.read(original, storage.CELL)
            storage.store(cell, storage.CELL, bridge.export(held))
    return clone


def _function_parts(function: types.FunctionType) -> Parts:
    code, namespace = function.__code__, function.__globals__
    labels = {name: getattr(function, name) for name in functools.WRAPPER_ASSIGNMENTS}

    def assemble(new: Sequence[Any]) -> Any:
        keywords, attributes, defaults, *cells = new
        made = types.FunctionType(code, namespace, None, defaults, tuple(cells))
        made.__kwdefaults__ = dict(keywords) or None
        vars(made).update(attributes)
        for name, label in labels.items():
            setattr(made, name, label)
        return heap.born(made) if attempt.is_active else made

    cells = function.__closure__ or ()
    older = tuple(id(cell) for cell in cells if not heap.is_made(cell))
    named = tuple((function.__kwdefaults__ or {}).items()), tuple(vars(function).items())
    return Parts((id(code), older), (*named, function.__defaults__, *cells), assemble)
