"""Python's rules for attributes, on top of places."""

from __future__ import annotations

import abc
import enum
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np

from tostatic.base import python_internals
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.guards import Aspect
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import (
    anatomy,
    attempts,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.protocol import Adapter, leaves, type_of
from tostatic.stage.core.records import Record, record
from tostatic.stage.objects import namespaces
from tostatic.transpile import plain

V = TypeVar("V")
Hook = types.MethodType | None  # A bound special method that is written in Python.
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


# What classes hold


def class_of(value: object) -> type:
    """A class itself, or the class of anything else."""
    return value if isinstance(value, type) else type(value)


def may_change(kind: type) -> bool:
    """Whether a class may be changed between calls, so that what we read from it needs a guard."""
    return storage.is_python_class(kind) and not provenance.is_fixed(kind)


def _bases(kind: type) -> tuple[type, ...]:
    if may_change(kind) and id(kind) not in outside.objects.class_copies:  # Those have guards.
        bases = guards.constant(kind).attribute("__mro__")
        guards.identical(bases, kind.__mro__, Aspect("bases", kind.__name__))
    return kind.__mro__


def guard_subclass(kind: type, parents: object) -> None:
    """A class can get other bases, and an abstract class can register it."""
    _bases(kind)
    for parent in leaves(parents):
        if type(parent) is abc.ABCMeta and not issubclass(kind, parent):
            what = Aspect(f"what {parent.__name__} has registered")
            guards.fails(guards.answer(issubclass, kind, parent), what)


def find(kind: type, name: str, after: type | None = None) -> Any:
    """What the classes of `kind` hold under `name`, or UNBOUND."""
    bases = _bases(kind)
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if may_change(base):
            found = choices.single(heap.read(base, name))
        else:
            found = vars(base).get(name, UNBOUND)
            if found is not UNBOUND and not hasattr(type(found), "__get__"):
                found = outside.held_by_library(found, f"{base.__name__}.{name}")
        if found is not UNBOUND:
            return found
    return UNBOUND


def is_native(value: object, name: str) -> bool:
    """Whether the type of `value` has no Python code for this method."""
    found = find(type(value), name)
    return found is UNBOUND or (isinstance(found, _NATIVE_METHODS) and found.__name__ == name)


def own_hook(value: object, name: str) -> Hook:
    """The bound special method, if it is written in Python."""
    return None if is_native(value, name) else AttributeOwner(value).special(name)


def is_data_descriptor(found: object) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


class Member:
    """What `find` gives, and how that acts as a descriptor."""

    def __init__(self, kind: type, name: str, after: type | None = None) -> None:
        self.kind, self.name, self.value = kind, name, find(kind, name, after)
        self.is_absent, self.binds = self.value is UNBOUND, hasattr(type(self.value), "__get__")
        self.is_method = isinstance(self.value, (types.FunctionType, *_NATIVE_METHODS))
        self.is_slot = isinstance(self.value, storage.SLOTS)

    def bound(self, owner: object) -> Any:
        """Python's `__get__`. `owner` is UNBOUND for the class itself."""
        found, is_compiled = self.value, provenance.is_compiled(self.value)
        if not self.binds or (is_compiled and found.__get__(self.kind) is found):
            return found
        if self.is_method or is_compiled:
            return found if owner is UNBOUND else types.MethodType(found, owner)
        if type(found) is staticmethod:
            return self._part("__func__")
        if type(found) is classmethod:
            return types.MethodType(self._part("__func__"), self.kind)
        if owner is UNBOUND:
            owner = None
        elif self.is_slot and isinstance(owner, Record):
            return owner.attribute(self.name)
        elif type(found).__get__ is property.__get__:
            if found.fget is None:
                exceptions.throw(AttributeError("property has no getter"))
            return calls.call(self._part("fget"), owner)
        elif type(found) is functools.cached_property:
            value = calls.call(self._part("func"), owner)
            store_directly(owner, str(found.attrname), value)
            return value
        elif type(found) is python_internals.Memoised:
            return types.MethodType(self.value, owner)
        hook = own_hook(found, "__get__") if storage.is_python_class(type(found)) else None
        if hook is not None:
            return calls.call(hook, owner, self.kind)
        return exceptions.natively(found.__get__, owner, self.kind)

    def assign(self, owner: object, value: object) -> None:
        """Python's `__set__`, or with UNBOUND its `__delete__`."""
        values = [] if value is UNBOUND else [value]
        if isinstance(self.value, property):
            if (setter := self._part("fset" if values else "fdel")) is None:
                exceptions.throw(AttributeError(f"property {self.name!r} cannot be changed"))
        elif isinstance(owner, tuple):
            exceptions.throw(AttributeError("can't set attribute"))
        else:
            setter = operations.special(self.value, "__set__" if values else "__delete__")
        calls.call(setter, owner, *values)

    def _part(self, name: str) -> Any:
        """A function of the descriptor's, which cannot be changed."""
        part = getattr(self.value, name)
        if heap.is_made(self.value):
            return part
        return outside.held_by_library(part, getattr(part, "__name__", name))


@record
class Super(Record):
    """`super(after, owner)`."""

    after: type
    owner: object

    def get_attribute(self, name: str) -> object:
        owner = choices.single(self.owner)
        kind = class_of(owner) if issubclass(class_of(owner), self.after) else type_of(owner)
        if (member := Member(kind, name, self.after)).is_absent:
            _absent(self, name)
        return member.bound(UNBOUND if kind is owner else owner)


# Reading and assigning


class AttributeOwner(Adapter[V]):
    """The part of a real object's adapter that answers for its attributes."""

    __slots__ = ()

    @property
    def is_open(self) -> bool:
        """Whether its attributes are places."""
        return anatomy.is_object(self.value) or type(self.value) is types.FunctionType

    @property
    def is_guarded(self) -> bool:
        """Whether an attribute that is no place must be read again by each later call."""
        return outside.has(self.value)

    def special(self, name: str) -> Any:
        if self.value is None:
            return None
        member = Member(type(self.value), name)
        return None if member.is_absent else member.bound(self.value)

    def get_attribute(self, name: str) -> Any:
        owner = self.value
        if name == "__class__" and not isinstance(inspect.getattr_static(owner, name), property):
            return type(owner)
        hook = own_hook(owner, "__getattribute__")
        if hook is not None and not provenance.is_library(hook.__func__):
            return calls.call(hook, name)
        return self.get_plainly(name, own_hook(owner, "__getattr__"))

    def get_plainly(self, name: str, fallback: Hook = None) -> object:
        owner = self.value
        if isinstance(owner, enum.Enum) and name == "value" and anatomy.is_object(owner._value_):
            return outside.adopt(owner._value_, f"{owner}.value")
        if name == "__dict__" and self.is_open:
            return calls.call(namespaces.Namespace, owner)
        member = Member(type(owner), name)
        if not self.is_open:
            return self.get_closed(member, fallback)
        if is_data_descriptor(member.value) and not member.is_slot:
            return member.bound(owner)

        def finish(value: object) -> object:
            if value is not UNBOUND:
                return value
            if not (member.is_absent or member.is_slot):
                return member.bound(owner)
            return _absent(owner, name) if fallback is None else calls.call(fallback, name)

        has_room = member.is_slot or storage.has_dict(owner)
        return if_bound(stored(owner, name) if has_room else UNBOUND, finish)

    def get_closed(self, member: Member, fallback: Hook) -> object:
        """From an object whose state we cannot see."""
        owner, name = self.value, member.name
        may_be_hidden = self.is_guarded and (member.is_method or not member.binds)
        is_elsewhere = member.is_absent or member.is_slot or may_be_hidden
        if not (is_elsewhere or provenance.is_opaque_class(member.kind)):
            return member.bound(owner)
        if member.is_method:
            may_be_patched = self.is_guarded and storage.has_dict(owner)
            if not (may_be_patched and outside.require_answer(_has_own, owner, name)):
                return member.bound(owner)
        if name == "bit_generator":
            what = "the `bit_generator` of a random generator, which only the host may look into"
            raise Refusal(what, "Read or set its state through `tostatic.host_call`.")
        is_users = fallback is not None and not provenance.is_library(fallback.__func__)
        if member.is_absent and is_users and not _has_own(owner, name):
            return calls.call(fallback, name)
        return self.get_natively(name)

    def get_natively(self, name: str) -> object:
        """Ask the real object."""
        owner = self.value
        if self.is_guarded and not hasattr(owner, name):
            outside.require_absent(owner, name)
        with jax.enable_x64(caller.x64):  # It may be this very setting, which staging turns on.
            value = exceptions.natively(getattr, owner, name)
        if self.is_guarded:
            return outside.attribute(owner, name, value)
        if isinstance(owner, enum.Enum):
            if name in vars(owner):
                outside.require_entry(vars(owner), name)
            if anatomy.is_object(value) or type(value) is np.ndarray:
                return outside.adopt(value, f"{owner}.{name}")
        return outside.held_by_library(value, name, owner)

    def set_attribute(self, name: str, value: object) -> None:
        method, values = ("__delattr__", ()) if value is UNBOUND else ("__setattr__", (value,))
        if (hook := own_hook(self.value, method)) is None:
            return self.set_plainly(name, value)
        calls.call(hook, name, *values)

    def set_plainly(self, name: str, value: object) -> None:
        owner, member = self.value, Member(type(self.value), name)
        if is_data_descriptor(member.value) and not member.is_slot:
            return member.assign(owner, value)
        has_room = member.is_slot or storage.has_dict(owner)
        if not has_room and (self.is_open or provenance.is_pythons_own(member.kind)):
            _absent(owner, name)
        if not self.is_open or name in ("__class__", "__dict__"):
            return super().set_plainly(name, value)
        store_directly(owner, name, value)


def _has_own(owner: object, name: str) -> bool:
    return name in storage.namespace(owner)


def _absent(owner: object, name: str) -> NoReturn:
    kind = type_of(owner)
    exceptions.throw(AttributeError(f"{kind.__name__!r} object has no attribute {name!r}"))


# The places beneath


def variable(owner: object, name: str) -> object:
    """What a cell or a module's namespace holds."""
    if type(owner) is dict and isinstance(owner.get(name), plain.LAZY_IMPORT):
        with attempts.suspended():
            exceptions.natively(plain.global_value, owner, name)
    return heap.read(owner, name)


def if_bound(value: object, use: Callable[[object], V]) -> V:
    """`use(value)`, with UNBOUND in a branch of its own."""
    for flag, option in choices.open_options(value := choices.narrow(value)):
        if option is UNBOUND and option is not value:
            return flow.branch(flag, lambda: use(UNBOUND), lambda: use(choices.narrow(value)))
    return use(value)


def _is_its_own_namespace(owner: object) -> bool:
    """After `self.__dict__ = self`, a dict's items are its attributes."""
    return storage.namespace(owner) is owner


def stored(owner: object, name: str) -> object:
    if _is_its_own_namespace(owner):
        return calls.call(dict.get, owner, name, UNBOUND)
    return heap.read(owner, name)


def stored_names(owner: object) -> tuple[str, ...]:
    hidden = (storage.CONTENTS, exceptions.RAISED_AT, *storage.slot_names(type(owner)))
    names: list[Any] = [name for name in heap.fields(owner) if name not in hidden]
    return tuple(name for name in names if choices.single(stored(owner, name)) is not UNBOUND)


def store_directly(owner: Any, name: str, value: object) -> None:
    """Past any descriptor. With UNBOUND, delete."""
    is_module = isinstance(owner, types.ModuleType)
    is_fixed = provenance.is_fixed(owner) and not heap.is_made(owner)
    if is_fixed or (is_module and owner.__name__ in ("sys", "builtins")):
        what = f"an assignment to `{owner.__name__}.{name}`, which a library would not see in time"
        raise Refusal(what, "Do it around the call.")
    if _is_its_own_namespace(owner):
        return operations.set_item(owner, name, value)
    owner = vars(owner) if is_module else owner
    if value is UNBOUND:
        if_bound(stored(owner, name), lambda old: _absent(owner, name) if old is UNBOUND else None)
    heap.write(owner, name, value)
