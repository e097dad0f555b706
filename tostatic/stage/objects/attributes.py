"""Python's rules for attributes, on top of places."""

from __future__ import annotations

import abc
import enum
import functools
import inspect
import types
from typing import Any

import jax
import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import storage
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
from tostatic.stage.core.protocol import type_of
from tostatic.stage.core.records import Choice, Record, record
from tostatic.stage.objects import namespaces
from tostatic.transpile import plain

_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_SETTING: Any = type(jax.debug_nans)
_DESCRIBING = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")


@record
class Super(Record):
    """`super(after, owner)`."""

    after: type
    owner: Any

    def get_attribute(self, name: str) -> Any:
        target = choices.single(self.owner)
        is_class = isinstance(target, type) and issubclass(target, self.after)
        kind = target if is_class else type(target)
        if (found := find(kind, name, self.after)) is UNBOUND:
            return _absent(self, name)
        return _bind(found, UNBOUND if is_class else target, kind)


def special(value: object, name: str) -> Any:
    found = find(type(value), name)
    return None if found is UNBOUND or found is None else _bind(found, value, type(value))


def load(owner: object, name: str) -> Any:
    if name == "__class__" and not isinstance(inspect.getattr_static(owner, name), property):
        return type(owner)
    hook = own_hook(owner, "__getattribute__")
    if hook is not None and not provenance.is_library(hook.__func__):
        return calls.call(hook, name)
    return load_plainly(owner, name, own_hook(owner, "__getattr__"))


def store(owner: object, name: str, value: object) -> None:
    """With UNBOUND, delete."""
    method, values = ("__delattr__", ()) if value is UNBOUND else ("__setattr__", (value,))
    if (hook := own_hook(owner, method)) is None:
        return store_plainly(owner, name, value)
    calls.call(hook, name, *values)


def _is_watched(kind: type) -> bool:
    """Whether a class may be changed between calls, so that what we read from it needs a guard."""
    return storage.is_python_class(kind) and not provenance.is_fixed(kind)


def bases_of(kind: type) -> tuple[type, ...]:
    if _is_watched(kind) and id(kind) not in outside.objects.class_copies:  # Those have guards.
        bases = guards.constant(kind).attribute("__mro__")
        guards.identical(bases, kind.__mro__, f"the bases of {kind.__name__}")
    return kind.__mro__


def guard_subclass(kind: type, parents: Any) -> None:
    """A class can get other bases, and an abstract class can register it."""
    bases_of(kind)
    for parent in parents if isinstance(parents, tuple) else (parents,):
        if type(parent) is abc.ABCMeta and not issubclass(kind, parent):
            guards.fails(
                guards.answer(issubclass, kind, parent), f"what {parent.__name__} has registered"
            )


def find(kind: type, name: str, after: type | None = None) -> Any:
    """What the classes of `kind` hold under `name`, or UNBOUND."""
    bases = bases_of(kind)
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if _is_watched(base):
            found = choices.single(heap.read(base, name))
        else:
            found = vars(base).get(name, UNBOUND)
            if found is not UNBOUND and not hasattr(type(found), "__get__"):
                found = outside.held_by_library(found, f"{base.__name__}.{name}")
        if found is not UNBOUND:
            return found
    return UNBOUND


def is_native(value: Any, name: str) -> bool:
    """Whether the type of `value` has no Python code for this method."""
    found = find(type(value), name)
    return found is UNBOUND or (isinstance(found, _METHODS[1:]) and found.__name__ == name)


def own_hook(value: Any, name: str) -> Any:
    """As `special`, if it is written in Python."""
    return None if is_native(value, name) else special(value, name)


def _bind(found: Any, owner: Any, kind: type) -> Any:
    """Python's `__get__`. `owner` is UNBOUND for the class itself."""
    if isinstance(found, Record) or not hasattr(type(found), "__get__"):
        return found
    if provenance.is_compiled(found) and found.__get__(kind) is found:
        return found
    if isinstance(found, _METHODS) or provenance.is_compiled(found):
        return found if owner is UNBOUND else types.MethodType(found, owner)
    if type(found) in (staticmethod, classmethod):
        function = _inside(found, "__func__")
        return function if type(found) is staticmethod else types.MethodType(function, kind)
    if owner is not UNBOUND and type(found).__get__ is property.__get__:
        if found.fget is None:
            exceptions.throw(AttributeError("property has no getter"))
        return calls.call(_inside(found, "fget"), owner)
    if owner is not UNBOUND and type(found) is functools.cached_property:
        store_directly(owner, found.attrname, value := calls.call(_inside(found, "func"), owner))
        return value
    if type(found) is functools._lru_cache_wrapper and owner is not UNBOUND:
        return types.MethodType(found, owner)
    owner = None if owner is UNBOUND else owner
    if storage.is_python_class(type(found)) and (hook := own_hook(found, "__get__")) is not None:
        return calls.call(hook, owner, kind)
    return exceptions.natively(found.__get__, owner, kind)


def _inside(holder: Any, name: str) -> Any:
    """A part of a descriptor, which cannot be changed."""
    value = getattr(holder, name)
    is_new = heap.is_made(holder)
    return value if is_new else outside.held_by_library(value, getattr(value, "__name__", name))


def is_data_descriptor(found: Any) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


def _absent(owner: Any, name: str) -> Any:
    exceptions.throw(
        AttributeError(f"{type_of(owner).__name__!r} object has no attribute {name!r}")
    )


def load_plainly(owner: Any, name: str, fallback: Any = None) -> Any:
    """`object.__getattribute__`, and then `fallback(name)`."""
    kind = type(owner)
    if isinstance(owner, types.ModuleType):
        return _from_module(owner, name)
    if isinstance(owner, enum.Enum) and name == "value" and anatomy.is_object(owner._value_):
        return outside.adopt(owner._value_, f"{owner}.value")
    is_open = anatomy.is_object(owner) or kind is types.FunctionType
    is_outside_class = isinstance(owner, type) and _is_watched(owner) and outside.has(owner)
    if name == "__dict__" and (is_open or is_outside_class):
        return calls.call(namespaces.Namespace, owner)
    setting = name if owner is jax.config else owner.name if isinstance(owner, _SETTING) else ""
    if setting in caller.settings:
        outside.require_setting(setting)
    found = find(kind, name)
    if is_outside_class and name in _DESCRIBING and isinstance(found, storage.SLOTS):
        return outside.attribute(owner, name, exceptions.natively(getattr, owner, name))
    if isinstance(owner, type) and not is_data_descriptor(found):
        own = find(owner, name)
        if own is not UNBOUND and not isinstance(own, types.ClassMethodDescriptorType):
            return _bind(own, UNBOUND, owner)
    if isinstance(owner, types.MethodType) and found is UNBOUND:
        return operations.get_attribute(owner.__func__, name)
    is_slot = isinstance(found, storage.SLOTS)
    may_be_hidden = outside.has(owner) and not isinstance(owner, type)
    may_be_hidden &= isinstance(found, _METHODS) or not hasattr(type(found), "__get__")
    is_elsewhere = found is UNBOUND or is_slot or may_be_hidden
    if not is_open and (is_elsewhere or provenance.is_opaque_class(kind)):
        return _from_closed(owner, name, found, fallback)
    if not is_open or (is_data_descriptor(found) and not is_slot):
        return _bind(found, owner, kind)

    def finish(value: Any) -> Any:
        if value is not UNBOUND:
            return value
        if found is not UNBOUND and not is_slot:
            return _bind(found, owner, kind)
        return _absent(owner, name) if fallback is None else calls.call(fallback, name)

    if is_slot and isinstance(owner, OSError) and _is_from_args(owner, name):
        return getattr(OSError(*heap.read(owner, "args")), name)
    if not is_slot and not storage.has_dict(owner):
        return finish(UNBOUND)
    return if_bound(stored(owner, name), finish)


def _is_from_args(error: OSError, name: str) -> bool:
    """Such fields are no places, so an error that has passed a join has lost them."""
    is_unset = not outside.has(error) and not heap.place(error, name).times
    return name in ("errno", "strerror") and is_unset and getattr(error, name) is None


def _from_module(module: types.ModuleType, name: str) -> Any:
    if provenance.is_fixed(module):
        value = exceptions.natively(getattr, module, name)
        outside.require_entry(vars(module), name)
        return outside.held_by_library(value, f"{module.__name__}.{name}")
    if name == "__dict__":
        raise Refusal(f"the `__dict__` of the module `{module.__name__}`", "Use `getattr`.")
    value = variable(vars(module), name)
    if value is not UNBOUND:
        return value
    return _from_closed(outside.adopt(module, module.__name__), name, UNBOUND, None)


def variable(owner: Any, name: str) -> Any:
    """What a cell or a module's namespace holds."""
    if type(owner) is dict and isinstance(owner.get(name), plain.LAZY_IMPORT):
        with attempts.suspended():
            exceptions.natively(plain.global_value, owner, name)
    return heap.read(owner, name)


def _has_own(owner: Any, name: str) -> bool:
    return name in storage.namespace(owner)


def if_bound(value: Any, use: Any) -> Any:
    """`use(value)`, with `UNBOUND` in a branch of its own."""
    value = choices.narrow(value)
    options = choices.possible(value) if isinstance(value, Choice) else ()
    for flag, option in options:
        if option is UNBOUND:
            return flow.branch(flag, lambda: use(UNBOUND), lambda: use(choices.narrow(value)))
    return use(value)


def _from_closed(owner: Any, name: str, found: Any, fallback: Any) -> Any:
    """From an object whose state we cannot see."""
    is_watched = outside.has(owner) and not isinstance(owner, type)
    may_be_patched = is_watched and storage.has_dict(owner)
    if isinstance(found, _METHODS) and not (
        may_be_patched and outside.require_answer(_has_own, owner, name)
    ):
        return types.MethodType(found, owner)
    if name == "bit_generator":
        what = "the `bit_generator` of a random generator, which only the host may look into"
        raise Refusal(what, "Read or set its state through `tostatic.host_call`.")
    is_users = fallback is not None and not provenance.is_library(fallback.__func__)
    if found is UNBOUND and is_users and name not in storage.namespace(owner):
        return calls.call(fallback, name)
    if is_watched and not hasattr(owner, name):
        outside.require_absent(owner, name)
    with jax.enable_x64(caller.x64):  # It may be this very setting, which staging has turned on.
        value = exceptions.natively(getattr, owner, name)
    if is_watched:
        return outside.attribute(owner, name, value)
    if isinstance(owner, enum.Enum) and name in vars(owner):
        outside.require_entry(vars(owner), name)
    if isinstance(owner, enum.Enum) and (anatomy.is_object(value) or type(value) is np.ndarray):
        return outside.adopt(value, f"{owner}.{name}")
    is_staged = isinstance(owner, (slice, types.MethodType))
    return value if is_staged else outside.held_by_library(value, name, owner)


def store_plainly(owner: Any, name: str, value: Any) -> None:
    found = find(type(owner), name)
    values = [] if value is UNBOUND else [value]
    if isinstance(found, property):
        setter = _inside(found, "fset" if values else "fdel")
        if setter is None:
            exceptions.throw(AttributeError(f"property {name!r} cannot be changed"))
        return calls.call(setter, owner, *values)
    if is_data_descriptor(found) and not isinstance(found, storage.SLOTS):
        if isinstance(owner, tuple):
            exceptions.throw(AttributeError("can't set attribute"))
        return calls.call(
            operations.special(found, "__set__" if values else "__delete__"), owner, *values
        )
    is_namespace = isinstance(owner, (types.FunctionType, types.ModuleType, type))
    is_open = is_namespace or anatomy.is_object(owner)
    has_room = isinstance(found, storage.SLOTS) or storage.has_dict(owner)
    if not has_room and (is_open or type(owner).__module__ == "builtins"):
        _absent(owner, name)
    if not is_open or name in ("__class__", "__dict__"):
        what = f"an assignment to the attribute `{name}` of a {type_of(owner).__name__}"
        raise Refusal(what, "Do it before the call, or make a new object.")
    store_directly(owner, name, value)


def stored(owner: Any, name: str) -> Any:
    if _is_its_own_namespace(owner):
        return calls.call(dict.get, owner, name, UNBOUND)
    return heap.read(owner, name)


def _is_its_own_namespace(owner: Any) -> bool:
    """After `self.__dict__ = self`, a dict's items are its attributes."""
    return isinstance(owner, dict) and storage.namespace(owner) is owner


def stored_names(owner: Any) -> tuple[str, ...]:
    hidden = (storage.CONTENTS, exceptions.RAISED_AT, *storage.slot_names(type(owner)))
    names: list[Any] = [name for name in heap.fields(owner) if name not in hidden]
    return tuple(name for name in names if choices.single(stored(owner, name)) is not UNBOUND)


def store_directly(owner: Any, name: Any, value: Any) -> None:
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
