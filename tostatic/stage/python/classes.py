"""Making and copying objects, and the native or generated methods, which have no source."""

from __future__ import annotations

import abc
import collections
import copy
import dataclasses
import enum
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

from tostatic.base import python_internals
from tostatic.errors import Refusal
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.containers import text
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    moving,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.callees import Args, Group, Keywords, serves
from tostatic.stage.core.protocol import of
from tostatic.stage.core.terms import Mode
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import indices
from tostatic.stage.objects import attributes, reflection
from tostatic.stage.python import operators, prelude


@callees.rule_for(Group.ANY(type))
def instantiate(kind: type, args: Args, kwargs: Keywords) -> object:
    is_public = provenance.is_ours(kind) and not callees.is_compilers(kind)
    is_librarys = provenance.has_library_base(kind) and not anatomy.only_holds(kind)
    if (is_librarys or is_public) and not issubclass(kind, BaseException):
        return calls.unconverted(kind, args, kwargs)
    if not attributes.is_native(kind, "__call__"):
        return calls.call(operations.special(kind, "__call__"), *args, **kwargs)
    return _construct(kind, *args, **kwargs)


@callees.rule_for(Group.ANY(enum.EnumMeta))
def _member(kind: type[enum.Enum], args: Args, kwargs: Keywords) -> object:
    if args:
        is_run_time = not indices.is_fixed(choices.single(args[0]))
        missing = operations.get_attribute(kind, "_missing_")
        has_fallback = not provenance.is_library(getattr(missing, "__func__", missing))
        if (is_run_time or has_fallback) and not issubclass(kind, enum.Flag):
            return calls.call(prelude.member, tuple(kind.__members__.values()), *args)
    return calls.unconverted(kind, args, kwargs, Mode.CONSTANT)


def _construct(kind: type, /, *args: object, **kwargs: object) -> object:
    if inspect.isabstract(kind):
        exceptions.natively(object.__new__, kind)
    if hasattr(kind, "__del__") and not provenance.is_library(kind.__del__):
        what = f"making a `{kind.__name__}`, whose `__del__` would not run on every call"
        raise Refusal(what, "Make it before the call, or clean up in `__exit__`.")

    def initialise(made: object) -> object:
        if isinstance(made, kind) or issubclass(of(made).real_class, kind):
            calls.call(operations.special(made, "__init__"), *args, **kwargs)
        return made

    made = calls.call(operations.get_attribute(kind, "__new__"), kind, *args, **kwargs)
    return choices.split(made, initialise)


def blank(base: Any, kind: type, /, *args: object, **kwargs: object) -> object:
    """`base.__new__(kind, ...)`."""
    if base is tuple:
        return tuple.__new__(kind, iteration.items_of(args[0]) if args else ())
    if not anatomy.has_open_instances(kind):
        if base in (int, float, str, frozenset, complex):
            return calls.unconverted(base.__new__, (kind, *args), kwargs, Mode.CONSTANT)
        raise callees.refusal(kind)
    if issubclass(kind, BaseException):
        return heap.born(base.__new__(kind, *args))
    made = heap.born(base.__new__(kind))
    if base is collections.deque:
        limit = choices.single(args[1] if args[1:] else kwargs.get("maxlen"))
        base.__init__(made, (), bridges.constant(limit))
    return made


def _initialise(owner: object, /, *args: object, **kwargs: object) -> None:
    if isinstance(owner, BaseException):
        heap.write(owner, "args", args)
        for name, value in kwargs.items():
            if not isinstance(owner, (ImportError, AttributeError, NameError)):
                exceptions.throw(TypeError(f"{type(owner).__name__}() takes no keyword arguments"))
            heap.write(owner, name, value)
        if args and isinstance(owner, StopIteration):
            heap.write(owner, "value", args[0])
        if args and isinstance(owner, SystemExit):
            heap.write(owner, "code", args if args[1:] else args[0])
    elif (args or kwargs) and of(owner).real_class.__new__ is object.__new__:
        exceptions.throw(TypeError(f"{type(owner).__name__}() takes no arguments"))


@serves(types.SimpleNamespace.__init__)
def _initialise_namespace(owner: object, /, *_: object, **fields: object) -> None:
    for name, value in fields.items():
        heap.write(choices.single(owner), name, value)


# Those that open objects and classes inherit from a builtin type.
NATIVE_METHODS: dict[str, Callable[..., object]] = {
    "__init__": _initialise,
    "__call__": _construct,
    "__getattribute__": lambda owner, name: of(owner).get_plainly(name),
    "__setattr__": lambda owner, name, value: of(owner).set_plainly(name, value),
    "__delattr__": lambda owner, name: of(owner).set_plainly(name, UNBOUND),
    "add_note": lambda *args: calls.call(prelude.add_note, *args),
    "with_traceback": lambda *args: args[0],
}


def _is_generated(function: types.FunctionType) -> bool:
    return python_internals.is_generated_method(function) and not callees.is_compilers(function)


# Under `INSTANCES`, it comes before the row of the library that the class may belong to.
@callees.rule_for(Group.INSTANCES(types.FunctionType), when=_is_generated)
def _call_generated(method: types.FunctionType, args: Args, kwargs: Keywords) -> Any:
    name, owner = method.__name__, choices.single(args[0])
    if name == "__new__":
        staged = types.FunctionType(method.__code__, method.__globals__)
        staged.__defaults__ = heap.read(method, "__defaults__")
        return exceptions.natively(staged, *args, **kwargs)
    kind: Any = next(base for base in type(owner).__mro__ if vars(base).get(name) is method)
    if name == "__init__":
        bound = exceptions.natively(inspect.signature(method).bind, *args, **kwargs)
        return _initialise_dataclass(kind, owner, bound.arguments)
    if name == "__repr__":
        return text.render(method, owner)
    if name in ("__setattr__", "__delattr__"):
        if type(owner) is kind or args[1] in kind.__dataclass_fields__:
            exceptions.natively(method, owner, args[1], *[None] * len(args[2:]))
        return of(owner).set_plainly(args[1], args[2] if args[2:] else UNBOUND)
    if name == "__hash__":
        return calls.unconverted(hash, args, {}, Mode.CONSTANT)
    if type(other := choices.single(args[1])) is not type(owner):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(kind) if field.compare]
    rows = [tuple(operations.get_attribute(x, field) for field in names) for x in (owner, other)]
    return operators.apply(getattr(operator, name), *rows)


def _initialise_dataclass(kind: Any, owner: object, given: dict[str, object]) -> None:
    real, extras = {field.name for field in dataclasses.fields(kind)}, []
    store = of(owner).set_plainly if kind.__dataclass_params__.frozen else of(owner).set_attribute
    parameters = inspect.signature(kind.__init__).parameters
    if not heap.is_made(kind) and not provenance.is_fixed(kind):
        reflection.require_same_defaults(kind.__init__)
    for name, field in kind.__dataclass_fields__.items():
        is_set = name in parameters or (name in real and hasattr(kind, "__slots__"))
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = calls.call(outside.held_by_library(field.default_factory, name))
        elif field.default is not dataclasses.MISSING and is_set:
            default = parameters[name].default if name in parameters else field.default
            value = outside.held_by_library(default, name)
        else:
            continue
        store(name, value) if name in real else extras.append(value)
    if (finish := operations.special(owner, "__post_init__")) is not None:
        calls.call(finish, *extras)


@serves(abc.abstractmethod)
def _abstract(method: object) -> object:
    operations.set_attribute(method, "__isabstractmethod__", True)
    return method


# Copies


@serves(copy.copy)
def _copy(value: object) -> object:
    value = choices.single(value)
    if (own := _own_copier(value, "__copy__")) is not None:
        return calls.call(own)
    return operations.copied(value, lambda part: part, {})


@serves(copy.deepcopy)
def _deepcopy(value: object, given: object = None) -> object:
    memo: dict[int, object] = {}
    linked: list[object] = []
    outside.objects.identity_matters = True

    def visit(part: object) -> object:
        if address := heap.address_of(part):
            linked.append(address)
            return part
        if (own := _own_copier(part, "__deepcopy__")) is not None:
            return calls.call(own, heap.born({}))
        return operations.copied(part, visit, memo)

    with flow.Trial() as trial:
        made = visit(value)
        if not linked:
            return made
        trial.abandon()
    # All of it is copied in the arena, so that the parts which were one are one again.
    return operations.get_item(moving.move(heap.born([value])).duplicate(), 0)


def _own_copier(value: object, name: str) -> object:
    """The user's `__copy__` or `__deepcopy__`, or None if the value's kind makes the copy."""
    of(value).require_copyable()
    if of(value).as_plain() is not value:
        return operations.special(value, name)
    if not anatomy.is_object(value):
        if outside.has(value) and not callable(value) and not isinstance(value, enum.Enum):
            raise _cannot_copy(value, "whose state we cannot see")
        return None
    if provenance.has_library_base(type(value)):
        return None
    if not attributes.is_native(value, name):
        return operations.special(value, name)
    is_plain = all(attributes.is_native(value, hook) for hook in ("__getstate__", "__setstate__"))
    if not is_plain and not dataclasses.is_dataclass(value):
        raise _cannot_copy(value, "which has its own `__getstate__` or `__setstate__`")
    return None


def _cannot_copy(value: object, why: str) -> Refusal:
    what = f"a copy of a `{type(value).__name__}`, {why}"
    return Refusal(what, "Copy it before the call, and pass the copy.")
