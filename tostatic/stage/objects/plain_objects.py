"""The adapter of any real Python object, and those of classes, modules and a few more."""

from __future__ import annotations

import array
import collections
import decimal
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.guards import Aspect
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import UNBOUND, Items
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    heap,
    moving,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import adapts, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import Poison
from tostatic.stage.core.terms import Mode
from tostatic.stage.objects import attributes, own_classes
from tostatic.stage.objects.attributes import Hook, Member
from tostatic.stage.objects.namespaces import ImportedModules, Namespace

V = TypeVar("V")
SINGULAR = (type, types.ModuleType, enum.Enum, types.NoneType, types.EllipsisType, bool)
_DESCRIBING = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")
_MOST_ITEMS = 10**6 + 1  # Of an iterator that a library gives.
_ARRAYS = (np.ndarray, np.generic, jax.Array)
_ARRAY_HOOKS = {"__array_ufunc__", "__array_function__"}


@adapts(object)
class PlainObject(attributes.AttributeOwner[V]):
    """Answers by Python's own rules. It is the base of the adapters that know more."""

    __slots__ = ()

    def get_item(self, key: Any) -> Any:
        value, key = self.value, choices.single_or_mixed(key)
        if provenance.package_of(type(value)) == "numpy" and not self.taken_apart():
            mode = Mode.KEEP if value is np.s_ else Mode.CONSTANT
            return calls.unconverted(operator.getitem, (value, key), {}, mode)
        return super().get_item(key)

    def as_truth(self) -> Any:
        return bool(self.value) if operations.are_simple(self.value) else super().as_truth()

    def copied(self, copy_part: Callable[[object], object], memo: dict[int, object]) -> object:
        if not anatomy.is_object(value := self.value) or self._is_partial():
            return super().copied(copy_part, memo)
        made = memo[id(value)] = heap.born(anatomy.blank_maker(value)())
        for key in heap.fields(value):
            held = heap.read(value, key)
            # A fixed number of items are each a part.
            held = of(held).copied(copy_part, memo) if type(held) is Items else copy_part(held)
            heap.place(made, key).set(held)
        if heap.address_of(value):
            moving.move(made)
        return made

    # At the boundary

    def entered(self, found: Found) -> object:
        value, source, path = found
        if own_classes.take_back_descriptor(found):
            return value
        own_classes.take_back(type(value), source.through(type), path)
        # An enum's member may also be a tuple or the like, and then has the adapter of that.
        if isinstance(value, SINGULAR) or self.is_singular():
            guards.identical(source, value, path)
            return value
        if (resident := moving.doorways[0](found)) is not UNBOUND:
            return resident
        if id(value) in outside.objects.staged:
            first = outside.objects.found[id(value)].source
            guards.identical(source, first, Aspect("identity", path))
            return outside.objects.staged[id(value)]
        return self.read_in(found)

    def is_singular(self) -> bool:
        """Whether a later call must find this very object."""
        value = self.value
        if value is UNBOUND or value is NotImplemented or type(value) is object:
            return True
        if callees.has_stand_in(value) or provenance.is_fixed(value):
            return True
        is_known = provenance.is_ours(value) or provenance.is_library(value)
        is_closed_descriptor = hasattr(type(value), "__get__") and not (is_known or self.is_open)
        return is_closed_descriptor or provenance.is_sentinel(value)

    def read_in(self, found: Found) -> object:
        """The staged form of a value that has not come in before."""
        require_type(found)
        outside.register(found)
        outside.objects.staged[id(found.value)] = staged = self.guarded(found)
        return staged

    def guarded(self, found: Found) -> object:
        """The same for an object that is registered, and whose type is guarded."""
        value, source, path = found
        if (claimed := value.__class__) is not type(value) and issubclass(claimed, _ARRAYS):
            # A proxy would pass for a constant wherever `isinstance` is asked.
            proxy = f"`{path}`, which is a {type(value).__name__} and no plain array"
            return Poison(proxy, "Pass what it stands for.")
        if isinstance(value, Iterator) and not (self.is_open or provenance.is_stream(value)):
            return calls.apply(bring_iterator, found)
        # The host is given each call's own stream, or object of SciPy's.
        is_hosts = (
            provenance.is_stream(value) or provenance.package_of(type(value)) == provenance.SCIPY
        )
        if not (self.is_open or is_hosts or provenance.is_ours(value)):
            # Its state is hidden, so only calls that are known to be pure can use it.
            guards.identical_while_alive(source, value, path)
            if provenance.package_of(value) in ("string", "textwrap"):
                what = Aspect("attributes", path)
                guards.equal(source.attribute("__dict__"), dict(vars(value)), what)
        elif storage.container_base(type(value)) is collections.deque:
            found.require_same("maxlen")
        return value

    def built(self, recipe: Recipe) -> Build:
        self.note_handed_out()
        return recipe.by_structure(self.value)

    def note_handed_out(self) -> None:
        if heap.is_made(kind := attributes.class_of(self.value)):
            own_classes.hand_out(kind)

    # In libraries

    def to_library(self, bridge: Bridge) -> object:
        self.note_class(bridge)
        if self.taken_apart() or not self._is_cloned():
            return super().to_library(bridge)
        return bridge.clone(self.value)

    def note_class(self, bridge: Bridge) -> None:
        kind = attributes.class_of(self.value)
        if storage.is_python_class(kind) and provenance.is_users(kind):
            bridge.seen.classes[kind] = None

    def from_library(self, bridge: Bridge) -> object:
        value = self.value
        if isinstance(value, Iterator) and bridge.terms.mode is not Mode.KEEP and not self.is_open:
            if len(items := tuple(itertools.islice(value, _MOST_ITEMS + 1))) > _MOST_ITEMS:
                raise Refusal("an iterator with no end", "Write it as a generator function.")
            return calls.apply(iter, bridge.absorb(items))
        if found := self.taken_apart():
            return found.assemble(list(map(bridge.absorb, found.children)))
        return bridge.adopt(value) if self._is_cloned() and not self._is_partial() else value

    def as_operand(self, convert: Callable[[object], object]) -> object:
        if anatomy.is_object(value := self.value) and not provenance.has_library_base(type(value)):
            if takes_over_numpy(value):
                what = f"a NumPy call that a `{type(value).__name__}` would take over"
                raise Refusal(what, "Pass the array that it holds.")
            if (method := self.special("__array__")) is not None:
                return convert(calls.call(method))
        return bridges.constant(value)

    def _is_cloned(self) -> bool:
        return anatomy.is_object(self.value) and not provenance.is_sentinel(self.value)

    def _is_partial(self) -> bool:
        """One cannot be made blank and then filled."""
        return isinstance(self.value, functools.partial)


def bring_iterator(found: Found) -> object:
    """The staged form of one whose state we cannot see. Its row is with the host's."""
    raise NotImplementedError


def require_type(found: Found) -> None:
    guards.identical(found.source.through(type), type(found.value), Aspect("type", found.path))


def takes_over_numpy(value: object) -> bool:
    value = choices.single(value)
    return anatomy.is_object(value) and not _ARRAY_HOOKS.isdisjoint(dir(type(value)))


# Objects with rules of their own


class _ClassOrModule(PlainObject[V]):
    """A later call must find this very one, and what it holds are outside places."""

    is_open = True

    def entered(self, found: Found) -> V:
        own_classes.take_back(*found)
        guards.identical(found.source, self.value, found.path)
        if not outside.has(self.value):
            outside.register(found)
        return self.value


@adapts(type)
class Class(_ClassOrModule[type]):
    is_guarded = False

    def get_plainly(self, name: str, fallback: Hook = None) -> object:
        kind = self.value
        is_outside = attributes.may_change(kind) and outside.has(kind)
        if is_outside and name == "__dict__":
            return calls.call(Namespace, kind)
        of_metaclass = Member(type(kind), name)
        if is_outside and name in _DESCRIBING and of_metaclass.is_slot:
            return outside.attribute(kind, name, exceptions.natively(getattr, kind, name))
        if not attributes.is_data_descriptor(of_metaclass.value):
            own = Member(kind, name)
            if not (own.is_absent or isinstance(own.value, types.ClassMethodDescriptorType)):
                return own.bound(UNBOUND)
        return self.get_closed(of_metaclass, fallback)

    def get_item(self, key: object) -> object:
        args = self.value, choices.single_or_mixed(key)
        return calls.unconverted(operator.getitem, args, {}, Mode.CONSTANT)


@adapts(types.ModuleType)
class Module(_ClassOrModule[types.ModuleType]):
    def get_plainly(self, name: str, fallback: Hook = None) -> object:
        module = self.value
        if provenance.is_fixed(module):
            value = exceptions.natively(getattr, module, name)
            outside.require_entry(vars(module), name)
            return outside.held_by_library(value, f"{module.__name__}.{name}")
        if module is sys and name == "modules":
            return heap.born(ImportedModules())
        if name == "__dict__":
            raise Refusal(f"the `__dict__` of the module `{module.__name__}`", "Use `getattr`.")
        if (value := attributes.variable(vars(module), name)) is not UNBOUND:
            return value
        outside.adopt(module, module.__name__)
        return self.get_natively(name)


@adapts(type(jax.config), type(jax.debug_nans))
class JaxSettings(PlainObject[Any]):
    """`jax.config`, or the object of one setting."""

    def get_plainly(self, name: str, fallback: Hook = None) -> object:
        if (setting := name if self.value is jax.config else self.value.name) in caller.settings:
            outside.require_setting(setting)
        return super().get_plainly(name, fallback)


@adapts(OSError)
class SystemFailure(PlainObject[OSError]):
    """Its number and its text are no places, so one that has passed a join has lost them."""

    def get_plainly(self, name: str, fallback: Hook = None) -> object:
        if name in ("errno", "strerror") and Member(type(error := self.value), name).is_slot:
            is_unset = not outside.has(error) and not heap.place(error, name).times
            if is_unset and getattr(error, name) is None:
                return getattr(OSError(*heap.read(error, "args")), name)
        return super().get_plainly(name, fallback)


@adapts(Namespace)
class Vars(PlainObject[Namespace]):
    real_class = dict

    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(vars, self.value.owner)

    def to_library(self, bridge: Bridge) -> object:
        return bridge.export(calls.call(dict, self.value))


@adapts(ImportedModules)
class SysModules(Vars):
    def built(self, recipe: Recipe) -> Build:
        return recipe.applied(getattr, sys, "modules")


@adapts(bytearray, memoryview, array.ArrayType, decimal.Context)
class ChangingUnseen(PlainObject[object]):
    def to_library(self, bridge: Bridge) -> object:
        if outside.has(self.value):
            what = f"a look into a `{type(self.value).__name__}`, whose changes we cannot follow"
            raise Refusal(what, "Read it before the call, or through `tostatic.host_call`.")
        return super().to_library(bridge)
