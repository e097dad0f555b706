"""Real values that never change: those that guards compare, and those made of parts."""

from __future__ import annotations

import datetime
import decimal
import fractions
import pathlib
import re
import types
from collections.abc import Iterable
from typing import ClassVar, TypeVar

import numpy as np

from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import exceptions, operations, outside, provenance
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Parts, adapts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.objects import attributes, plain_objects
from tostatic.stage.objects.attributes import Hook
from tostatic.stage.objects.plain_objects import PlainObject

V = TypeVar("V")
_COMPARED = (
    str, bytes, range, frozenset, np.dtype, np.str_, re.Pattern, pathlib.PurePath,
    fractions.Fraction, decimal.Decimal, datetime.date, datetime.timedelta,
)  # fmt: skip


@adapts(*_COMPARED)
class Constant(PlainObject[V]):
    """A later call may have any value that is equal."""

    def read_in(self, found: Found) -> object:
        value, source, path = found
        if getattr(value, "__dict__", None):
            return super().read_in(found)
        plain_objects.require_type(found)
        bases = (x for x in type(value).__mro__ if issubclass(x, _COMPARED))
        if (base := next(x for x in bases if not provenance.is_users(x))) is type(value):
            guards.equal(source, value, path)
        else:  # The user's subclass may have an equality of its own, and attributes.
            guards.holds(source.through(base.__eq__, value), path)
            guards.fails(source.through(getattr, "__dict__", None), path)
        if isinstance(value, (range, decimal.Decimal, datetime.date)):
            guards.equal(source.through(repr), repr(value), path)
        if isinstance(value, frozenset):
            bring_keys(found)
        return value


def bring_keys(found: Found) -> None:
    """Equal keys may differ in type, and an object that is a key may change."""
    if all(type(key) is str for key in found.value):
        return
    listed, path = found.source.through(tuple), f"the keys of {found.path}"
    guards.equal(guards.answer(map, type, listed).through(tuple), (*map(type, found.value),), path)
    with outside.as_constants():
        for i, key in enumerate(found.value):
            if not isinstance(key, (str, int, np.generic)):
                outside.inputs.reading = 0, None
                outside.bring(key, listed.item(i), f"{path}[{i}]")


class Composite(PlainObject[V]):
    """A value that is made of the attributes named in `fields`, and has no identity of its own."""

    fields: ClassVar[tuple[str, ...]] = ()

    @property
    def children(self) -> list[object]:
        return [getattr(self.value, name) for name in self.fields]

    def taken_apart(self) -> Parts | None:
        kind = type(self.value)
        return Parts(kind, self.children, lambda new: kind(*new))

    def is_singular(self) -> bool:
        return False

    def read_in(self, found: Found) -> object:
        if not (parts := self.taken_apart()):
            return super().read_in(found)
        plain_objects.require_type(found)
        return parts.assemble([outside.bring(*child) for child in self.found_children(found)])

    def found_children(self, found: Found) -> Iterable[Found]:
        return map(found.attribute, self.fields)

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(type(self.value), *self.children)

    def get_natively(self, name: str) -> object:
        if not self.fields:
            return super().get_natively(name)
        return exceptions.natively(getattr, self.value, name)  # What it holds is staged already.


@adapts(slice)
class Slice(Composite[slice]):
    fields = ("start", "stop", "step")


@adapts(types.MethodType)
class Method(Composite[types.MethodType]):
    fields = ("__func__", "__self__")

    def taken_apart(self) -> Parts:
        code = getattr(self.value.__func__, "__code__", self.value.__func__)
        layout = types.MethodType, id(code)
        return Parts(layout, self.children, lambda new: types.MethodType(*new))

    def get_plainly(self, name: str, fallback: Hook = None) -> object:
        if attributes.find(types.MethodType, name) is UNBOUND:
            return operations.get_attribute(self.value.__func__, name)
        return super().get_plainly(name, fallback)


@adapts(types.BuiltinMethodType)
class NativeMethod(PlainObject[types.BuiltinMethodType]):
    """Each read of one makes it anew, so a later call must find only its name and its owner."""

    def is_singular(self) -> bool:
        return isinstance(self.value.__self__, plain_objects.SINGULAR)

    def read_in(self, found: Found) -> object:
        plain_objects.require_type(found)
        guards.equal(found.source.attribute("__name__"), self.value.__name__, found.path)
        outside.bring(*found.attribute("__self__"))
        return self.value
