"""The rows for `inspect`, and for the read-only mappings in which reflection answers."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Iterable
from typing import Any

from tostatic.base import python_internals
from tostatic.runtime import changes, storage
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import calls, choices, exceptions, heap, operations, outside, provenance
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.callees import Args, Effects, Group, Keywords, rule_for, serves
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Seq, adapts, of
from tostatic.stage.core.terms import Mode
from tostatic.stage.objects import attributes, reflection
from tostatic.stage.objects.immutables import Composite
from tostatic.stage.python import functions

# They look at how their first argument is called, so a callback must not stand in for that.
_ABOUT_CODE = (
    inspect.signature, inspect.getfullargspec, inspect.getcallargs, inspect.getdoc,
    inspect.isfunction, inspect.isroutine, inspect.isgeneratorfunction,
    inspect.iscoroutinefunction, inspect.isasyncgenfunction,
)  # fmt: skip
_OVERRIDES = "__signature__", "__wrapped__"


@rule_for(Group.MODULE("inspect"), effects=Effects.PURE)
def _inspect(function: object, args: Args, kwargs: Keywords) -> object:
    for given in filter(outside.has, args):
        outside.require_identity(given)
        reflection.require_same_defaults(given)
    return calls.unconverted(function, args, kwargs, Mode.KEEP)


@rule_for(*_ABOUT_CODE, effects=Effects.PURE)
def _about_code(function: Any, args: Args, kwargs: Keywords) -> object:
    args = *map(_likeness, args[:1]), *args[1:]
    answer = exceptions.natively(function, *args, **kwargs)
    for part in answer if isinstance(answer, tuple) else [answer]:
        if type(part) in (list, dict):  # It is new, and what it holds is staged already.
            heap.born(part)
    return answer


def _likeness(value: object) -> Any:
    """A real callable with the code and the defaults that staging sees, and guards for those."""
    value = choices.single(value)
    if type(value) is types.MethodType:
        return types.MethodType(_likeness(value.__func__), value.__self__)
    if type(value) is functools.partial:
        function, args, named = functions.parts_of_partial(value)
        return functools.partial(_likeness(function), *args, **operations.fixed_items(named).data)
    if provenance.is_compiled(value):
        return _likeness(operations.get_attribute(value, "__wrapped__"))
    if type(value) is types.FunctionType and (outside.has(value) or heap.is_made(value)):
        return _like_function(value)
    if attributes.may_change(kind := attributes.class_of(value)):
        for name in ("__new__", "__init__") if kind is value else ("__call__",):
            reflection.require_same_defaults(attributes.find(kind, name))
        for name in _OVERRIDES:
            calls.call(getattr, value, name, None)  # For its guards.
    return value


def _like_function(function: types.FunctionType) -> types.FunctionType:
    if outside.has(function):
        outside.require_answer(changes.labels_of_function, function)
    defaults = choices.single(heap.read(function, "__defaults__"))
    code, cells = function.__code__, function.__closure__
    like = types.FunctionType(code, function.__globals__, None, defaults, cells)
    for label in functools.WRAPPER_ASSIGNMENTS:
        setattr(like, label, getattr(function, label))
    if (named := choices.single(heap.read(function, "__kwdefaults__"))) is not None:
        like.__kwdefaults__ = dict(operations.fixed_items(named).data)
    vars(like).update(vars(function))
    for name in _OVERRIDES:
        if (held := choices.single(heap.read(function, name))) is not UNBOUND:
            setattr(like, name, _likeness(held))
    return like


# Read-only mappings


@adapts(types.MappingProxyType)
class ReadOnlyMapping(Composite[Any]):
    """The mapping behind it answers for it."""

    @property
    def children(self) -> list[object]:
        return [python_internals.mapping_behind(self.value)]

    def found_children(self, found: Found) -> Iterable[Found]:
        behind = found.source.through(python_internals.mapping_behind)
        return [Found(self.children[0], behind, found.path)]

    def special(self, name: str) -> object:
        if name in ("__eq__", "__ne__", "__or__"):
            return types.MethodType(getattr(operator, name), _behind(self.value))
        if name == "__ror__":
            return lambda other: calls.call(operator.or_, other, _behind(self.value))
        return super().special(name)

    def as_sequence(self) -> Seq | None:
        return of(_behind(self.value)).as_sequence()


def _behind(proxy: types.MappingProxyType[object, object]) -> object:
    """One that a library holds is read as a copy."""
    mapping = python_internals.mapping_behind(proxy)
    if heap.is_made(mapping) or outside.has(mapping):
        return mapping
    is_plain = type(mapping) in storage.CONTAINERS
    return heap.born(mapping.copy()) if is_plain else Bridge().absorb(mapping)


@serves(types.MappingProxyType)
def _read_only(mapping: object) -> object:
    return exceptions.natively(types.MappingProxyType, choices.single(mapping))


@rule_for(Group.METHODS(types.MappingProxyType))
def _of_read_only(method: types.MethodDescriptorType, args: Args, kwargs: Keywords) -> object:
    mapping = _behind(choices.single(args[0]))
    return calls.call(operations.get_attribute(mapping, method.__name__), *args[1:], **kwargs)
