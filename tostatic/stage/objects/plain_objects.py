"""What answers for a real Python object, by Python's own rules."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND, Items
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Adapter, adapts, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.terms import Mode
from tostatic.stage.objects import attributes, own_classes

V = TypeVar("V")
SINGULAR = (type, types.ModuleType, enum.Enum, types.NoneType, types.EllipsisType, bool)
_ARRAY_HOOKS = {"__array_ufunc__", "__array_function__"}


@adapts(object)
class PlainObject(Adapter[V]):
    """The base of every other adapter."""

    __slots__ = ()

    def special(self, name: str) -> Any:
        return None if self.value is None else attributes.special(self.value, name)

    def get_attribute(self, name: str) -> Any:
        return attributes.load(self.value, name)

    def set_attribute(self, name: str, value: object) -> None:
        attributes.store(self.value, name, value)

    def get_item(self, key: Any) -> Any:
        value, key = self.value, choices.single_or_mixed(key)
        is_numpys = provenance.package_of(type(value)) == "numpy" and not isinstance(value, tuple)
        if is_numpys or isinstance(value, type):
            mode = Mode.KEEP if value is np.s_ else Mode.CONSTANT
            return calls.unconverted(operator.getitem, (value, key), {}, mode)
        return super().get_item(key)

    def as_truth(self) -> Any:
        return bool(self.value) if operations.are_simple(self.value) else super().as_truth()

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
        if not anatomy.is_object(value := self.value) or isinstance(value, functools.partial):
            return super().copied(copy_part, memo)
        made = memo[id(value)] = heap.born(anatomy.blank_maker(value)())
        for key in heap.fields(value):
            held = heap.read(value, key)
            is_fixed = type(held) is Items  # Then its items are the parts.
            heap.place(made, key).set(
                of(held).copied(copy_part, memo) if is_fixed else copy_part(held)
            )
        return made

    # At the boundary

    def entered(self, found: Found) -> Any:
        value, source, path = found
        if own_classes.take_back_descriptor(found):
            return value
        is_class = isinstance(value, type)
        own_classes.take_back(*found if is_class else (type(value), source.through(type), path))
        if self.is_singular():
            guards.identical(source, value, path)
            if (is_class or inspect.ismodule(value)) and not outside.has(value):
                outside.register(found)
            return value
        if id(value) in outside.objects.staged:
            first = outside.objects.found[id(value)].source
            guards.identical(source, first, f"the identity of {path}")
            return outside.objects.staged[id(value)]
        return self.read_in(found)

    def is_singular(self) -> bool:
        """Whether a later call must find this very object."""
        value = self.value
        if isinstance(value, SINGULAR) or value is UNBOUND or value is NotImplemented:
            return True
        if callees.has_stand_in(value) or provenance.is_fixed(value):
            return True
        if provenance.is_sentinel(value) or type(value) is object:
            return True
        is_known = provenance.is_ours(value) or provenance.is_library(value)
        is_open = inspect.isfunction(value) or anatomy.is_object(value)
        return hasattr(type(value), "__get__") and not is_known and not is_open

    def read_in(self, found: Found) -> Any:
        """The staged form of a value that has not come in before."""
        require_type(found)
        outside.register(found)
        outside.objects.staged[id(found.value)] = staged = self.guarded(found)
        return staged

    def guarded(self, found: Found) -> Any:
        """The same for an object that is registered, and whose type is guarded."""
        value, source, path = found
        if not (
            anatomy.is_object(value) or provenance.is_stream(value) or provenance.is_ours(value)
        ):
            # Its state is hidden, so only calls that are known to be pure can use it.
            guards.identical_while_alive(source, value, path)
            if provenance.package_of(value) in ("string", "textwrap"):
                what = f"the attributes of {path}"
                guards.equal(source.attribute("__dict__"), dict(vars(value)), what)
        elif provenance.package_of(type(value)) == "collections" and hasattr(value, "maxlen"):
            found.require_same("maxlen")
        return value

    def built(self, recipe: Recipe) -> Build:
        if heap.is_made(kind := self._class):
            own_classes.note(kind)
        return recipe.by_structure(self.value)

    # In libraries

    def to_library(self, bridge: Bridge) -> Any:
        self.note_class(bridge)
        if self.taken_apart() or not self._is_cloned():
            return super().to_library(bridge)
        return bridge.clone(self.value)

    def note_class(self, bridge: Bridge) -> None:
        if storage.is_python_class(kind := self._class) and provenance.is_users(kind):
            bridge.seen.classes[kind] = None

    def from_library(self, bridge: Bridge) -> Any:
        value, is_open = self.value, anatomy.is_object(self.value)
        if isinstance(value, Iterator) and bridge.terms.mode is not Mode.KEEP and not is_open:
            return calls.apply(iter, bridge.absorb(tuple(_limited(value))))
        if found := self.taken_apart():
            return found.assemble(list(map(bridge.absorb, found.children)))
        is_adopted = self._is_cloned() and not isinstance(value, functools.partial)
        return bridge.adopt(value) if is_adopted else value

    def as_operand(self, convert: Callable[[object], Any]) -> Any:
        if anatomy.is_object(value := self.value) and not provenance.has_library_base(type(value)):
            if takes_over_numpy(value):
                what = f"a NumPy call that a `{type(value).__name__}` would take over"
                raise Refusal(what, "Pass the array that it holds.")
            if (method := self.special("__array__")) is not None:
                return convert(calls.call(method))
        return bridges.constant(value)

    @property
    def _class(self) -> type:
        return self.value if isinstance(self.value, type) else type(self.value)

    def _is_cloned(self) -> bool:
        return anatomy.is_object(self.value) and not provenance.is_sentinel(self.value)


def require_type(found: Found) -> None:
    guards.identical(found.source.through(type), type(found.value), f"the type of {found.path}")


def takes_over_numpy(value: object) -> bool:
    value = choices.single(value)
    return anatomy.is_object(value) and not _ARRAY_HOOKS.isdisjoint(dir(type(value)))


def _limited(iterator: Iterator[Any]) -> Iterator[Any]:
    for count, item in enumerate(iterator):
        if count > 10**6:
            raise Refusal("an iterator with no end", "Write it as a generator function.")
        yield item
