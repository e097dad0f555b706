"""Instances of subclasses of `np.ndarray`: a plain array, and a dict of attributes."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tostatic.errors import Refusal
from tostatic.numpy.casts import DTYPES
from tostatic.runtime import overlays as on_host
from tostatic.runtime import steps, storage
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arrays import overlays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.arrays.overlays import Entrance, Overlay
from tostatic.stage.core import (
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Seq
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Poison, record
from tostatic.stage.core.terms import Mode
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import scalars
from tostatic.stage.objects import attributes
from tostatic.stage.objects.attributes import Member

# NumPy's own subclasses whose Python is converted like the user's.
CONVERTED = (np.matrix,)
# The hook of a new instance gives it another class at once.
_BECOMING: dict[type, type] = {type(np.ma.masked): np.ma.MaskedArray}


class _Outside(PerAttempt):
    def __init__(self) -> None:
        self.found: list[Found] = []


_outside = _Outside()


@record
class Instance(Overlay):
    """attributes: its `__dict__`, which also serves as its identity."""

    array: Any
    attributes: Any
    kind: type
    static = ("kind",)
    rank = 2

    @property
    def python_type(self) -> type:
        return self.kind

    def as_plain(self) -> Any:
        return choices.single(self.array)

    def parts_for_numpy(self) -> tuple[object, Callable[[Any], object]]:
        return self.array, lambda dummy: dummy

    def own(self, name: str) -> Any:
        """The bound method, if its class has another than `np.ndarray`."""
        member = Member(self.kind, name)
        is_inherited = member.is_absent or member.value is attributes.find(np.ndarray, name)
        return None if is_inherited or member.value is None else member.bound(self)

    def special(self, name: str) -> Any:
        if (member := Member(self.kind, name)).is_absent or member.value is None:
            return None
        if member.is_method:  # Python's rules for the operators of builtin types are not for these.
            method: Any = callees.row_of(member.value).stand_in or member.value
            return types.MethodType(method, self)
        return member.bound(self)

    # Attributes

    def get_attribute(self, name: str) -> object:
        if name == "__class__":
            return self.kind
        if (hook := self.own("__getattribute__")) is not None:
            return calls.call(hook, name)
        return self.get_plainly(name, self.own("__getattr__"))

    def get_plainly(self, name: str, fallback: object = None) -> object:
        if name in ("__class__", "__dict__"):
            return self.kind if name == "__class__" else self.attributes
        if attributes.is_data_descriptor((member := Member(self.kind, name)).value):
            return member.bound(self)

        def finish(value: object) -> object:
            if value is not UNBOUND:
                return value
            if type(member.value) is functools.cached_property:
                function = outside.held_by_library(member.value.func, name)
                self.set_plainly(name, value := calls.call(function, self))
                return value
            if not member.is_absent:
                return member.bound(self)
            return self._absent(name) if fallback is None else calls.call(fallback, name)

        return attributes.if_bound(calls.call(dict.get, self.attributes, name, UNBOUND), finish)

    def _absent(self, name: str) -> NoReturn:
        exceptions.throw(AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}"))

    def attribute(self, name: str) -> object:
        """One that `np.ndarray` computes."""
        if name == "T":
            return calls.apply(np.ndarray.transpose, self)
        if name == "base":
            return Poison(f"the `base` of a `{self.kind.__name__}`", "Use `np.shares_memory`.")
        found = operations.get_attribute(self.array, name)
        if name in ("mT", "real", "imag"):
            return self if found is self.as_plain() else cast(found, self.kind, self)
        return found

    def set_attribute(self, name: str, value: object) -> None:
        method, values = ("__delattr__", ()) if value is UNBOUND else ("__setattr__", (value,))
        if (hook := self.own(method)) is None:
            return self.set_plainly(name, value)
        calls.call(hook, name, *values)

    def set_plainly(self, name: str, value: object) -> None:
        if name in ("__class__", "__dict__"):
            return super().set_plainly(name, value)
        if (member := Member(self.kind, name)).is_slot:
            return operations.set_attribute(self.array, name, value)
        if attributes.is_data_descriptor(member.value):
            return member.assign(self, value)
        if value is UNBOUND:
            old = calls.call(dict.get, self.attributes, name, UNBOUND)
            attributes.if_bound(old, lambda x: self._absent(name) if x is UNBOUND else None)
        operations.set_item(self.attributes, name, value)

    # Python's other operations

    def as_sequence(self) -> Seq | None:
        if self.own("__iter__") is not None:
            return None
        return Seq(self.as_plain().as_sequence().length, partial(operations.get_item, self))

    def as_index(self) -> Any:
        return super().as_index() if self.own("__index__") else self.as_plain().as_index()

    def is_same_as(self, other: Instance) -> Flag:
        return scalars.truth(calls.call(operator.is_, self.attributes, other.attributes))

    def as_operand(self, convert: Callable[[object], object]) -> object:
        return convert(self.array)

    def stored_as(self, dtype: np.dtype) -> object:
        return self.array

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Instance:
        array = operations.copied(self.as_plain(), copy_part, memo)
        held = operations.copied(choices.single(self.attributes), copy_part, memo)
        return memo.setdefault(id(self), Instance(array, held, self.kind))

    def built(self, recipe: Recipe) -> Build:
        def make(_: object) -> Build:
            older = [x.source for x in _outside.found if type(x.value) is self.kind]
            known = partial(steps.tuple_of, tuple, [*map(recipe.kept, older * recipe.is_live)])
            parts = recipe.each([self.array, self.kind, self.attributes])
            return partial(steps.apply, on_host.instance, [*parts, known])

        return self.made_once(recipe, make)

    def to_library(self, bridge: Bridge) -> object:
        if bridge.terms.mode is Mode.JAX and not bridge.terms.keeps_numpy:
            return bridge.export(self.array)
        return super().to_library(bridge)


def blank(array: object, kind: type) -> Instance:
    if not is_followed(kind):
        advice = "Use a plain array, or a class of your own with no `__slots__`."
        raise Refusal(f"making a `{kind.__name__}`", advice)
    return Instance(array, heap.born({}), _BECOMING.get(kind, kind))


def finalised(made: Instance, parent: object) -> Instance:
    if (hook := made.own("__array_finalize__")) is not None:
        calls.call(hook, parent)
    return made


def cast(array: object, kind: type, parent: object) -> Instance:
    """A new instance, as NumPy makes one from `parent`."""
    return finalised(blank(array, kind), parent)


def view_of(array: NDArray) -> NDArray:
    """The same items as another object, whose shape can be changed apart."""
    return array.indexed([slice(None)] * array.ndim)


@storage.per_class
def is_followed(kind: type) -> bool:
    """Whether its instances keep all their state in a dict, and its code can be converted."""
    bases = [x for x in kind.__mro__ if x not in (np.ndarray, object, *CONVERTED)]
    is_python = all(storage.is_python_class(x) and not provenance.is_library(x) for x in bases)
    return is_python and bool(kind.__dictoffset__) and not storage.slot_names(kind)


def fits(array: np.ndarray) -> bool:
    kind = type(array)
    return kind is not np.ndarray and is_followed(kind) and np.asarray(array).dtype in DTYPES


def bring(found: Found) -> object:
    value, source, path = found
    array = overlays.bring_part(found, Found(np.asarray(value), source.through(np.asarray), path))
    held = storage.namespace(value), source.through(storage.namespace), f"vars({path})"
    _outside.found.append(found)
    return Instance(array, outside.bring(*held), type(value))


def absorb(value: np.ndarray) -> Instance:
    array, held = bridges.absorbed((np.asarray(value), storage.namespace(value)))
    return Instance(array, held, type(value))


overlays.ENTRANCES.append(Entrance(fits, bring, absorb))
