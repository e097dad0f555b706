"""Functions and what wraps them, as values: in joins, from outside, and in a library's hands."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tostatic.base import flax_internals
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage.arrays import array_kind, ndarrays
from tostatic.stage.core import aliases, callees, calls, heap, operations, outside, provenance
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.attempts import attempt, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Group, Keywords
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Parts, adapts, type_of
from tostatic.stage.core.provenance import Compiled
from tostatic.stage.libraries.jax import callbacks, helpers, jax_calls, remade
from tostatic.stage.numbers.scalars import is_jax, padded_of
from tostatic.stage.objects import unconverted
from tostatic.stage.objects.plain_objects import PlainObject
from tostatic.stage.python import functions


@adapts(types.FunctionType)
class Function(PlainObject[types.FunctionType]):
    def taken_apart(self) -> Parts | None:
        return _function_parts(self.value) if heap.is_made(self.value) else remade.parts(self.value)

    def merging(self, paths: Join) -> Merging:
        found = remade.parts(self.value)
        return Merging(remade.merged, (found.layout,)) if found else super().merging(paths)

    def copied(self, copy_part: Callable[[object], object], memo: dict[int, object]) -> object:
        return self.value

    def is_same_as(self, other: types.FunctionType) -> None:
        """One that comes out of a join or a list of run-time length is a copy."""
        is_copy = any(id(x) in aliases.links.anonymous for x in (self.value, other))
        if is_copy and other.__code__ is self.value.__code__:
            raise aliases.identity_is_lost()

    def is_singular(self) -> bool:
        """Each optimizer has its own functions. One with no variables is known by its code."""
        function = self.value
        has_defaults = any(x is not None for x in function.__defaults__ or ())
        is_code = self._is_helpers_own and not (has_defaults or function.__kwdefaults__)
        return not is_code and super().is_singular()

    def guarded(self, found: Found) -> object:
        for name in ("__code__", "__globals__"):
            guards.identical(found.source.attribute(name), getattr(self.value, name), found.path)
        if provenance.is_untouched(self.value):
            outside.require_identity(self.value)
        return self.value

    def to_library(self, bridge: Bridge) -> object:
        function = self.value
        if callbacks.is_callback(function):  # A library's object has kept it.
            bridge.seen.has_callbacks = True
            return function
        is_lambda = provenance.is_layer(function) and function.__name__ == "<lambda>"
        if is_lambda or not provenance.is_library(function) or helpers.holds_numbers(function):
            return bridge.stands_for(callbacks.wrap(function, bridge), function)
        is_held = outside.has(function) and not provenance.is_fixed(function)
        is_held |= heap.is_made(function) and provenance.is_helper(function)
        # Linen's methods are converted when they are called.
        if not is_held or not function.__closure__ or flax_internals.is_linen_method(function):
            return function
        # A library's closure may hold the user's functions, arrays or settings.
        if outside.has(function):
            outside.bring_cells(function)
        cells = tuple(types.CellType() for _ in function.__closure__)
        clone = helpers.with_cells(function, cells)
        bridge.stands_for(functools.update_wrapper(clone, function), function)
        with outside.as_constants():
            for cell, original in zip(cells, function.__closure__):
                storage.store(cell, storage.CELL, bridge.export(heap.read(original, storage.CELL)))
        return clone

    def from_library(self, bridge: Bridge) -> object:
        is_new = self._is_helpers_own and not outside.has(self.value)
        return helpers.adopted(self.value, bridge) if is_new else self.value

    @property
    def _is_helpers_own(self) -> bool:
        """Whether a call of a helper has made it, as one does for each optimizer."""
        function = self.value
        is_local = "<locals>" in function.__code__.co_qualname and provenance.is_helper(function)
        return is_local and not (function.__closure__ and provenance.is_fixed(function))


def _function_parts(function: types.FunctionType) -> Parts:
    code, namespace = function.__code__, function.__globals__
    labels = {name: getattr(function, name) for name in functools.WRAPPER_ASSIGNMENTS}

    def assemble(new: Sequence[Any]) -> object:
        keywords, attributes, defaults, *cells = new
        made = types.FunctionType(code, namespace, None, defaults, tuple(cells))
        made.__kwdefaults__ = dict(keywords) or None
        vars(made).update(attributes)
        for name, label in labels.items():
            setattr(made, name, label)
        if attempt.is_active:
            aliases.links.anonymous[id(made)] = heap.born(made)
        return made

    cells = function.__closure__ or ()
    older = tuple(id(cell) for cell in cells if not heap.is_made(cell))
    named = tuple((function.__kwdefaults__ or {}).items()), tuple(vars(function).items())
    return Parts((id(code), older), (*named, function.__defaults__, *cells), assemble)


@adapts(Compiled)
class CompiledFunction(PlainObject[Compiled]):
    """It keeps its attributes on what it wraps."""

    def _holder(self, name: str) -> object:
        is_own = name.startswith("__") or hasattr(type(self.value), name)
        return None if is_own else super().get_attribute("__wrapped__")

    def get_attribute(self, name: str) -> object:
        if (holder := self._holder(name)) is None:
            return super().get_attribute(name)
        return operations.get_attribute(holder, name)

    def set_attribute(self, name: str, value: object) -> None:
        if (holder := self._holder(name)) is None:
            return super().set_attribute(name, value)
        operations.set_attribute(holder, name, value)

    def to_library(self, bridge: Bridge) -> object:
        return bridge.stands_for(callbacks.wrap(self.value, bridge), self.value)


@callees.rule_for(Group.INSTANCES(Compiled))
def _call_compiled(function: Compiled, args: Args, kwargs: Keywords) -> object:
    inner = operations.get_attribute(function, "__wrapped__")
    if function._takes_jax_as_numpy:
        return _call_as_numpy(inner, args, kwargs)
    return calls.call(inner, *args, **kwargs)


def _call_as_numpy(function: object, args: Args, kwargs: Keywords) -> object:
    """A call of a function that is compiled with `arrays="numpy"`."""
    given: list[tuple[ndarrays.NDArray, object]] = []

    def as_numpy(value: object) -> object:
        if not is_jax(value) or jax.dtypes.issubdtype(padded_of(value).dtype, jax.dtypes.extended):
            return value
        array = array_kind.as_numpy(value)
        given.append((array, array.buffer.data))
        return array if array.ndim else ndarrays.element(array)

    def as_jax(value: object) -> object:
        is_numpy = issubclass(type_of(value), (np.ndarray, np.generic))
        return jax_calls.as_jax(value) if is_numpy else value

    new_args, named = calls.call(jax.tree.map, as_numpy, (args, heap.born(kwargs)))
    if not given:
        return calls.call(function, *args, **kwargs)
    result = calls.call(function, *new_args, **operations.fixed_items(named).data)
    if any(array.buffer.data is not data for array, data in given):
        what = "a write to an argument that is a JAX array, and cannot change"
        raise Refusal(what, "Write to a `.copy()` of it, and return that.")
    return calls.call(jax.tree.map, as_jax, result)


@adapts(functools.partial, subclasses=False)
class Partial(PlainObject[functools.partial[object]]):
    def merging(self, paths: Join) -> Merging:
        """One cannot be made blank and then filled, so a new one merges by its parts."""
        if not heap.is_fresh(made := self.value, paths.start):
            return Merging(Join.constant, (id(made),))
        if heap.place(made.keywords, storage.CONTENTS).times or vars(made):
            return Merging(Join.lost)  # It has been changed since it was made.
        return Merging(_merge_partials, (len(made.args), tuple(made.keywords)))

    def outlined(self) -> tuple[object, Sequence[object]]:
        if not heap.is_made(made := self.value):
            return super().outlined()
        return functools.partial, (made.func, made.args, tuple(made.keywords.values()))

    def is_same_as(self, other: object) -> None:
        if any(id(x) in aliases.links.anonymous for x in (self.value, other)):
            raise aliases.identity_is_lost()

    def to_library(self, bridge: Bridge) -> object:
        function, args, named = functions.parts_of_partial(self.value)
        function = callbacks.export_callable(function, bridge)
        theirs = functools.partial(function, *bridge.export(args), **bridge.export(named))
        return bridge.stands_for(theirs, self.value)

    def from_library(self, bridge: Bridge) -> object:
        made = self.value
        function, args, named = bridge.absorb((made.func, made.args, made.keywords))
        return calls.call(functools.partial, function, *args, **operations.fixed_items(named).data)


callees.serves(operator.call)(lambda *args, **kwargs: calls.call(*args, **kwargs))


def _merge_partials(join: Join, sources: Sequence[Arrival]) -> object:
    def parts(source: Arrival) -> Arrival:
        made = source.value
        return source.having((made.func, made.args, tuple(made.keywords.values())))

    function, args, values = join.merge(list(map(parts, sources)))
    if not callable(function):  # It differs by path.
        function, args = operator.call, (function, *args)
    made = functools.partial(function, *args, **dict(zip(sources[0].value.keywords, values)))
    aliases.links.anonymous[id(made)] = heap.born(made, join.region)
    heap.born(made.keywords, join.region)
    return made


@adapts(jax.custom_jvp, jax.custom_vjp)
class CustomDerivative(PlainObject[object]):
    def to_library(self, bridge: Bridge) -> object:
        """JAX may call its rules when staging is over, or keep what it has traced."""
        rules = [heap.read(self.value, key) for key in ("jvp", "fwd", "bwd")]
        bridge.seen.rules.update(id(rule) for rule in rules if outside.has(rule))
        unconverted.guard_reads(rules)
        return super().to_library(bridge)


@adapts(jax_calls.JITTED)
class Jitted(PlainObject[object]):
    def to_library(self, bridge: Bridge) -> object:
        """As a rule it is staged like any other, with the caller's x64 and what is carried."""
        if id(self.value) not in bridge.seen.rules:
            return super().to_library(bridge)
        return bridge.stands_for(callbacks.wrap(self.value, bridge), self.value)
