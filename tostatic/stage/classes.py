"""Making objects, and the methods that are native or generated and so have no source."""

from __future__ import annotations

import abc
import collections
import copy
import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.storage import CONTENTS, UNBOUND
from tostatic.stage import (
    anatomy,
    arrays,
    attributes,
    bridges,
    calls,
    foreign,
    iteration,
    layouts,
    libraries,
    operators,
    prelude,
    reflection,
    rows,
    text,
)
from tostatic.stage.arrays import NDArray
from tostatic.stage.state import now
from tostatic.stage.values import Record, Scalar, Stream, type_of

_GENERATED = ("<string>", "<dataclass")


def instantiate(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(kind, enum.EnumMeta):
        members: Any = tuple(kind.__members__.values())
        is_run_time = bool(args) and isinstance(now.flow.single(args[0]), Scalar)
        has_fallback = args and not libraries.is_library(
            getattr(missing := attributes.load(kind, "_missing_"), "__func__", missing)
        )
        if (is_run_time or has_fallback) and not issubclass(kind, enum.Flag):
            return calls.call(prelude.member, members, *args)
        return foreign.call(kind, args, kwargs, "constant")
    is_public = libraries.is_ours(kind) and not kind.__module__.startswith("tostatic.stage")
    is_librarys = libraries.has_library_base(kind) and not only_holds(kind)
    if (is_librarys or is_public) and not issubclass(kind, BaseException):
        return foreign.call(kind, args, kwargs)
    if not attributes.is_native(kind, "__call__"):
        return calls.call(attributes.special(kind, "__call__"), *args, **kwargs)
    return construct(kind, *args, **kwargs)


def only_holds(kind: Any) -> bool:
    """Whether making one runs no code but what `namedtuple` or `dataclass` has generated."""
    if type(kind).__call__ is not type.__call__ or hasattr(kind, "__post_init__"):
        return False
    written = [x for x in (kind.__new__, kind.__init__) if isinstance(x, types.FunctionType)]
    is_open = issubclass(kind, tuple) or anatomy.has_open_instances(kind)
    return is_open and bool(written) and all(map(is_generated, written))


def construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if inspect.isabstract(kind):
        now.flow.attempt(object.__new__, kind)
    if hasattr(kind, "__del__") and not libraries.is_library(kind.__del__):
        what = f"making a `{kind.__name__}`, whose `__del__` would not run on every call"
        raise Refusal(what, "Make it before the call, or clean up in `__exit__`.")

    def initialise(made: Any) -> Any:
        if isinstance(made, kind):
            calls.call(attributes.special(made, "__init__"), *args, **kwargs)
        return made

    made = calls.call(attributes.load(kind, "__new__"), kind, *args, **kwargs)
    return now.flow.split(made, initialise)


def blank(base: Any, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`base.__new__(kind, ...)`."""
    if base is tuple:
        return tuple.__new__(kind, iteration.items_of(args[0]) if args else ())
    if not anatomy.has_open_instances(kind):
        if base in (int, float, str, frozenset, complex):
            return foreign.call(base.__new__, (kind, *args), kwargs, "constant")
        raise calls.refusal(kind)
    if issubclass(kind, BaseException):
        return now.heap.born(base.__new__(kind, *args))
    made = now.heap.born(base.__new__(kind))
    if base is collections.deque:
        limit = now.flow.single(args[1] if args[1:] else kwargs.get("maxlen"))
        base.__init__(made, (), bridges.Bridge("constant").export(limit))
    return made


def _initialise(owner: Any, /, *args: Any, **kwargs: Any) -> None:
    if isinstance(owner, BaseException):
        now.heap.write(owner, "args", args)
        for name, value in kwargs.items():
            if not isinstance(owner, (ImportError, AttributeError, NameError)):
                now.flow.throw(TypeError(f"{type(owner).__name__}() takes no keyword arguments"))
            now.heap.write(owner, name, value)
        if args and isinstance(owner, StopIteration):
            now.heap.write(owner, "value", args[0])
        if args and isinstance(owner, SystemExit):
            now.heap.write(owner, "code", args if args[1:] else args[0])
    elif isinstance(owner, types.SimpleNamespace):
        for name, value in kwargs.items():
            now.heap.write(owner, name, value)
    elif (args or kwargs) and type(owner).__new__ is object.__new__:
        now.flow.throw(TypeError(f"{type(owner).__name__}() takes no arguments"))


NATIVE_METHODS: dict[str, Callable[..., Any]] = {
    "__init__": _initialise,
    "__call__": construct,
    "__getattribute__": lambda *args: attributes.load_plainly(*args),
    "__setattr__": lambda *args: attributes.store_plainly(*args),
    "__delattr__": lambda *args: attributes.store_plainly(args[0], args[1], UNBOUND),
    "add_note": lambda *args: calls.call(prelude.add_note, *args),
    "with_traceback": lambda *args: args[0],
}


def is_generated(function: types.FunctionType) -> bool:
    """Whether it is a method that `dataclass` or `namedtuple` has made."""
    if not function.__name__.startswith("__") or "." not in function.__qualname__:
        return False
    inner = getattr(inspect.unwrap(function), "__code__", function.__code__)
    code = inner if function.__name__ == "__repr__" else function.__code__
    is_method = "_tuple_new" in function.__globals__ or "__create_fn__" in inner.co_qualname
    return is_method and code.co_filename.startswith(_GENERATED)


def call_generated(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, owner = method.__name__, now.flow.single(args[0])
    if name == "__new__":
        staged = types.FunctionType(method.__code__, method.__globals__)
        staged.__defaults__ = now.heap.read(method, "__defaults__")
        return now.flow.attempt(staged, *args, **kwargs)
    kind: Any = next(base for base in type(owner).__mro__ if vars(base).get(name) is method)
    if name == "__init__":
        bound = now.flow.attempt(inspect.signature(method).bind, *args, **kwargs)
        return _initialise_dataclass(kind, owner, bound.arguments)
    if name == "__repr__":
        return text.render(method, owner)
    if name in ("__setattr__", "__delattr__"):
        if type(owner) is kind or args[1] in kind.__dataclass_fields__:
            now.flow.attempt(method, owner, args[1], *[None] * len(args[2:]))
        return attributes.store_plainly(owner, args[1], args[2] if args[2:] else UNBOUND)
    if name == "__hash__":
        return foreign.call(hash, args, {}, "constant")
    if type(other := now.flow.single(args[1])) is not type(owner):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(kind) if field.compare]
    rows = [tuple(attributes.load(side, field) for field in names) for side in (owner, other)]
    return operators.apply(getattr(operator, name), *rows)


def _initialise_dataclass(kind: Any, owner: Any, given: dict[str, Any]) -> None:
    real, extras = {field.name for field in dataclasses.fields(kind)}, []
    store = attributes.store_plainly if kind.__dataclass_params__.frozen else attributes.store
    parameters = inspect.signature(kind.__init__).parameters
    if id(kind) not in now.heap.births and not libraries.is_fixed(kind):
        reflection.require_same_defaults(kind.__init__)
    for name, field in kind.__dataclass_fields__.items():
        is_set = name in parameters or (name in real and hasattr(kind, "__slots__"))
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = calls.call(bridges.adopt(field.default_factory, name))
        elif field.default is not dataclasses.MISSING and is_set:
            default = parameters[name].default if name in parameters else field.default
            value = bridges.adopt(default, name)
        else:
            continue
        store(owner, name, value) if name in real else extras.append(value)
    if (finish := attributes.special(owner, "__post_init__")) is not None:
        calls.call(finish, *extras)


@libraries.serves(abc.abstractmethod)
def _abstract(method: Any) -> Any:
    attributes.store(method, "__isabstractmethod__", True)
    return method


# Copies


def copied(value: Any, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
    """A new object like `value`, which holds `copy_part` of each thing that `value` holds."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, NDArray):
        memo[id(value)] = layouts.copy_of(value)
        return memo[id(value)]
    if anatomy.is_object(value) and not isinstance(value, functools.partial):
        made = memo[id(value)] = now.heap.born(anatomy.blank_maker(value)())
        for key in anatomy.fields(value):
            held = now.heap.read(value, key)
            if key is CONTENTS and isinstance(held, storage.Items):
                held = held.with_values(list(map(copy_part, held.values)))
            else:
                held = copy_part(held)
            now.heap.place(made, key).set(held)
        return made
    if isinstance(value, rows.Rows):
        return value.with_copies(copy_part)
    if isinstance(value, arrays.Buffer):
        memo[id(value)] = arrays.new_array(value.data).buffer
        return memo[id(value)]
    found = None if isinstance(value, types.FunctionType) else anatomy.parts(value)
    return found.assemble(list(map(copy_part, found.children))) if found else value


@libraries.serves(copy.copy)
def _copy(value: Any) -> Any:
    value = now.flow.single(value)
    if (own := _own_copier(value, "__copy__")) is not None:
        return calls.call(own)
    return copied(value, lambda part: part, {})


@libraries.serves(copy.deepcopy)
def _deepcopy(value: Any, given: Any = None) -> Any:
    memo: dict[int, Any] = {}
    now.outside.identity_matters = True

    def visit(part: Any) -> Any:
        if (own := _own_copier(part, "__deepcopy__")) is not None:
            return calls.call(own, now.heap.born({}))
        return copied(part, visit, memo)

    return visit(value)


def _own_copier(value: Any, name: str) -> Any:
    if isinstance(value, arrays.Buffer):
        raise Refusal("a deep copy of a list of views", "Take a `.copy()` of each.")
    if isinstance(value, Stream):
        raise Refusal("a copy of a random generator", "Make another from the same seed.")
    if isinstance(value, (Record, type, enum.Enum, storage.Items)):
        return None
    if value in now.outside and not anatomy.is_object(value) and not callable(value):
        raise calls.refusal(copy.deepcopy)
    if not anatomy.is_object(value) or libraries.has_library_base(type_of(value)):
        return None
    if not attributes.is_native(value, name):
        return attributes.special(value, name)
    is_plain = all(attributes.is_native(value, hook) for hook in ("__getstate__", "__setstate__"))
    if not is_plain and not dataclasses.is_dataclass(value):
        raise calls.refusal(copy.deepcopy)
    return None
