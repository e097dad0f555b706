"""Decides what a call means. What is not converted, or known to be pure or an effect, is refused."""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import types
from typing import Any

import jax
import numpy as np

from tostatic import limits
from tostatic.errors import Refusal
from tostatic.numpy import python_numbers
from tostatic.stage import (
    anatomy,
    array_attributes,
    attributes,
    classes,
    containers,
    effects,
    foreign,
    frame,
    iteration,
    libraries,
    numpy_calls,
    operators,
    prelude,
    prelude_library,
    storage,
    symbols,
    text,
)
from tostatic.stage.state import now
from tostatic.stage.values import Record, is_jax, type_of
from tostatic.transpile import matching
from tostatic.transpile.convert import convert

_CONVERTED = ("tostatic.stage.prelude", "tostatic.stage.prelude_library", matching.__name__)
_PURE_BUILTINS = {
    bin, hex, oct, chr, ord, hash, issubclass, bytes, frozenset, slice, property, staticmethod,
    classmethod, object, dir, collections.namedtuple,
}  # fmt: skip
_REARRANGING = "combinations combinations_with_replacement permutations zip_longest batched".split()  # noqa: SIM905
_PURE_TYPES = {"builtins", "datetime", "decimal", "re"}
_IMMUTABLE = (str, bytes, int, float, complex, range, frozenset, slice, property, type, object)


def is_compiled(value: Any) -> bool:
    return type(value).__module__ == "tostatic.function"


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    while type(function) is types.MethodType:
        function, args = function.__func__, (function.__self__, *args)
    function = libraries.RULES.get(id(function), function)
    if type(function) is types.FunctionType and _is_converted(function):
        return call_converted(function, args, kwargs)
    return now.flow.deciding(lambda: _call_other(function, args, kwargs))


def _is_converted(function: types.FunctionType) -> bool:
    if libraries.is_ours(function):
        return libraries.module_of(function) in _CONVERTED
    if libraries.is_library(function):
        return False
    is_special = libraries.is_untouched(function) or classes.is_generated(function)
    return not (is_special or effects.serves(function) or hasattr(function, "registry"))


def call_converted(function: types.FunctionType, args: Any, kwargs: dict[str, Any]) -> Any:
    flags = function.__code__.co_flags
    if flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        what = f"`{function.__name__}`, which is an `async def`"
        raise Refusal(what, "Compile a plain function, and call that from the coroutine.")
    if function in now.outside:
        now.outside.bring_cells(function)

    def start(pushing: bool = False) -> Any:
        converted = convert(function, frame.Frame, pushing)
        if len(args) < function.__code__.co_argcount:
            converted.__defaults__ = now.heap.read(function, "__defaults__")
        if function.__kwdefaults__:
            converted.__kwdefaults__ = containers.as_items(
                now.heap.read(function, "__kwdefaults__")
            ).data
        now.flow.depth += 1
        try:
            if now.flow.depth > limits.NESTING:
                raise limits.exceeded("NESTING")
            return converted(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # The arguments do not fit.
                now.flow.genuine[id(error)] = error
            raise
        finally:
            now.flow.depth -= 1

    return iteration.Generator(function, start) if flags & inspect.CO_GENERATOR else start()


def _call_other(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (narrowed := now.flow.single(function)) is not function:
        return call(narrowed, *args, **kwargs)
    kind = type(function)
    if isinstance(function, Record) or is_jax(function) or not callable(function):
        now.flow.throw(TypeError(f"{type_of(function).__name__!r} object is not callable"))
    if is_compiled(function):
        return call(attributes.load(function, "__wrapped__"), *args, **kwargs)
    if libraries.module_of(function).startswith("tostatic.stage.") and not isinstance(
        function, type
    ):
        return function(*args, **kwargs)
    if effects.serves(function):
        return effects.call(function, args, kwargs)
    if libraries.is_untouched(function):
        return _call_untouched(function, args, kwargs)
    if kind is functools.partial:
        inner, first, keywords = parts_of_partial(function)
        return call(inner, *first, *args, **{**containers.as_items(keywords).data, **kwargs})
    if kind is functools._lru_cache_wrapper and not libraries.is_library(function.__wrapped__):
        return _call_memoised(function, args, kwargs)
    if kind is types.FunctionType and classes.is_generated(function):
        return classes.call_generated(function, args, kwargs)
    if kind is types.FunctionType and hasattr(function, "registry"):
        return call(
            _call_memoised(function.dispatch, (type_of(now.flow.single(args[0])),), {}),
            *args,
            **kwargs,
        )
    if isinstance(function, type) and not _is_listed(function):
        return classes.instantiate(function, args, kwargs)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        if (unbound := _unbound(function)) is not None:
            return call(unbound, function.__self__, *args, **kwargs)
    if hasattr(function, "__objclass__") and args:
        return _call_native_method(function, args, kwargs)
    if not isinstance(function, type) and not libraries.is_library(
        type(function).__call__ if storage.is_python_class(kind) else function
    ):
        if storage.is_python_class(kind):
            return call(attributes.special(function, "__call__"), *args, **kwargs)
    return _call_listed(function, args, kwargs)


def _unbound(method: Any) -> Any:
    owner, name = method.__self__, method.__name__
    if name == "__new__":
        return classes.blank
    if name in ("fromkeys", "from_iterable") and isinstance(owner, type):
        return (
            prelude.from_keys
            if name == "fromkeys"
            else lambda _, x: call(prelude_library.chain_from, x)
        )
    if owner is None or isinstance(owner, (type, types.ModuleType)):
        return None
    return getattr(type(owner), name, None)


def _is_listed(function: Any) -> bool:
    return (
        function in _PURE_BUILTINS
        or libraries.is_library(function)
        or function.__module__ in ("datetime",)
    )


def _call_listed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    package = libraries.package_of(function)
    if function is jax.enable_x64:
        raise Refusal("a change of JAX's x64 setting", "Change it around the call instead.")
    if package in libraries.TRACED or libraries.is_ours(function):
        if libraries.module_of(function) in ("jax._src.tree", "jax._src.tree_util"):
            return foreign.call(function, args, kwargs, "keep")
        return call_jax(function, args, kwargs)
    if isinstance(function, np.vectorize):
        settings = [attributes.load(function, name) for name in ("pyfunc", "otypes", "signature")]
        return call(call(np.vectorize, settings[0], settings[1], signature=settings[2]), *args)
    if package in libraries.NUMPY or isinstance(function, np.ufunc):
        return numpy_calls.call(function, args, kwargs)
    if package == "itertools" and function.__name__ in _REARRANGING:
        count = len(args) if function.__name__ == "zip_longest" else 1
        pools = [tuple(iteration.items_of(pool)) for pool in args[:count]]
        rest = foreign.Bridge("constant").export(args[count:])
        return iteration.cursor_of(tuple(now.flow.attempt(function, *pools, *rest, **kwargs)))
    if isinstance(function, (operator.itemgetter, operator.attrgetter)):
        return call(prelude.getter, function.__reduce__(), *args)
    if function in python_numbers.RULES:
        return operators.on_python_numbers(function, *args, **kwargs)
    if (
        package in libraries.PURE
        or package in _PURE_TYPES - {"builtins"}
        or function in _PURE_BUILTINS
        or getattr(function, "__self__", None) in _IMMUTABLE
    ):
        return foreign.call(function, args, kwargs, "keep" if package == "inspect" else "constant")
    raise refusal(function)


def call_jax(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """JAX takes a size that may be anything as a symbolic dimension, and may give one back."""
    if not now.outside.has_symbols:
        return foreign.call(function, args, kwargs)
    if getattr(function, "__name__", "") == "squeeze" and not args[1:] and not kwargs:
        symbols.require_none(args[0].shape, "`squeeze` with no `axis`")
    named = {name: symbols.as_dimension(value) for name, value in kwargs.items()}
    result = foreign.call(function, symbols.as_dimension(args), named)
    is_shape = type(result) is tuple
    return tuple(map(symbols.as_number, result)) if is_shape else symbols.as_number(result)


def refusal(function: Any) -> Refusal:
    name = getattr(function, "__qualname__", type(function).__name__)
    return Refusal(
        f"a call of `{name}`, whose effects we do not know",
        "Call it through `tostatic.host_call`, which runs it on every call, or call it outside "
        "and pass in its result.",
    )


def _call_native_method(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    base, name, owner = method.__objclass__, method.__name__, now.flow.single(args[0])
    if name in ("__next__", "send"):  # It would change an object that the journal cannot restore.
        raise refusal(method)
    if method is object.__init__ and not anatomy.is_object(owner):
        return None
    if base is collections.defaultdict and name in ("__init__", "__missing__"):
        rule = prelude.default_item if name == "__missing__" else prelude.fill_with_default
        return call(rule, *args, **kwargs)
    if name in ("__repr__", "__str__", "__format__") or (
        base is str and name in text.STRING_METHODS
    ):
        return text.render(method, *args, **kwargs)
    if base is tuple or (container := storage.container_base(base)):
        return containers.method(
            tuple if base is tuple else container, name, owner, *args[1:], **kwargs
        )
    if base is np.ndarray or base is np.ufunc or issubclass(base, np.generic):
        if base is np.ufunc:
            return numpy_calls.call(getattr(owner, name), args[1:], kwargs)
        if name in ("item", "tolist") and isinstance(owner, Record):
            return getattr(array_attributes, name)(*args)
        return numpy_calls.call(method, args, kwargs)
    if (rule := classes.NATIVE_METHODS.get(name)) and (
        anatomy.is_object(owner) or isinstance(owner, type)
    ):
        return rule(owner, *args[1:], **kwargs)
    if method in python_numbers.RULES:
        return operators.on_python_numbers(method, *args, **kwargs)
    if (
        base in _IMMUTABLE
        or base.__module__ in _PURE_TYPES - {"builtins"}
        or libraries.is_library(base)
        or base in (bool, types.MappingProxyType, types.NoneType)
    ):
        mode: Any = "jax" if libraries.package_of(base) in libraries.TRACED else "constant"
        return foreign.call(method, args, kwargs, mode)
    raise refusal(method)


def parts_of_partial(function: Any) -> tuple[Any, Any, Any]:
    return tuple(now.heap.read(function, name) for name in ("func", "args", "keywords"))  # type: ignore[return-value]


def _call_untouched(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """It is traced: on JAX's tracers if it gets any JAX array, and otherwise on our wrappers."""
    leaves = [
        leaf
        for value in (*args, *kwargs.values())
        for leaf in (value if isinstance(value, tuple) else [value])
    ]
    uses_jax = any(is_jax(now.flow.single(leaf)) for leaf in leaves)
    return foreign.call(function, args, kwargs, "jax" if uses_jax else "keep")


def _call_memoised(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """It is called now and again by the guards, so its cache decides what the program sees."""
    keys = tuple(map(containers.as_key, args)), {k: containers.as_key(x) for k, x in kwargs.items()}
    ask = functools.partial(function, *keys[0], **keys[1])
    with now.suspended():
        value = now.flow.attempt(ask)
    return now.outside.bring(
        value, f"{now.outside.guards.constant(ask)}()", f"{function.__name__}()"
    )
