"""Decides what a call means. Python functions are converted, unless they have a rule."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import logging
import types
from typing import Any

import jax
import numpy as np

from tostatic.base import limits
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage import (
    attributes,
    classes,
    containers,
    effects,
    error_modes,
    foreign,
    frame,
    iteration,
    jax_calls,
    libraries,
    native_calls,
    prelude_library,
    tables,
)
from tostatic.stage.state import now
from tostatic.stage.values import Record, Spread, is_jax, type_of
from tostatic.transpile import matching
from tostatic.transpile.convert import convert

_CONVERTED = ("tostatic.stage.prelude", matching.__name__)
_PLACEHOLDER = getattr(functools, "Placeholder", object())


def is_compiled(value: Any) -> bool:
    return type(value).__module__ == "tostatic.api.function"


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    while type(function) is types.MethodType:
        if function.__self__ in now.outside and effects.is_write_of_users_file(function):
            return effects.write_to_users_file(function, args, kwargs)
        function, args = function.__func__, (function.__self__, *args)
    if args and type(args[-1]) is Spread:
        return _call_spread(function, args, kwargs)
    function = libraries.RULES.get(id(function), function)
    if type(function) is types.FunctionType and _is_converted(function):
        return call_converted(function, args, kwargs)
    return now.flow.deciding(lambda: _call_other(function, args, kwargs))


def _call_spread(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    *first, items = *args[:-1], args[-1].items
    if function is zip and not first:
        return iteration.transposed(items)
    if function is print:
        return effects.print_all(tuple(first), items, kwargs)
    if function in (jax.tree.map, jax.tree_util.tree_map) and len(first) == 1 and not kwargs:
        return call(prelude_library.map_trees, *first, items)
    if type(function) is types.FunctionType and _is_converted(function):
        code = function.__code__
        if code.co_flags & inspect.CO_VARARGS and code.co_argcount == len(first):
            return call_converted(function, args, kwargs)  # Its scope takes them as they are.
    return call(function, *first, *iteration.items_of(items), **kwargs)


def _is_converted(function: types.FunctionType) -> bool:
    if libraries.is_ours(function):
        return libraries.module_of(function).startswith(_CONVERTED)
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
            defaults = now.heap.read(function, "__kwdefaults__")
            converted.__kwdefaults__ = containers.as_items(defaults).data
        now.flow.depth += 1
        try:
            if now.flow.depth > limits.NESTING:
                raise now.flow.too_deep()
            return converted(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # The arguments do not fit.
                if libraries.is_ours(function):
                    what = f"these arguments of a builtin or a library function ({error})"
                    raise Refusal(what, "Pass only the usual ones, by position.") from None
                now.flow.genuine[id(error)] = error
            raise
        finally:
            now.flow.depth -= 1

    return iteration.Generator(function, start) if flags & inspect.CO_GENERATOR else start()


def _call_other(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (narrowed := now.flow.single(function)) is not function:
        return call(narrowed, *args, **kwargs)
    kind, is_class = type(function), isinstance(function, type)
    if isinstance(function, Record) or is_jax(function) or not callable(function):
        now.flow.throw(TypeError(f"{type_of(function).__name__!r} object is not callable"))
    if is_compiled(function):
        inner = attributes.load(function, "__wrapped__")
        if getattr(function, "__func__", function)._static.options["arrays"] == "numpy":
            return jax_calls.call_as_numpy(inner, args, kwargs)
        return call(inner, *args, **kwargs)
    if (
        libraries.module_of(function).startswith(("tostatic.stage.", "tostatic.runtime."))
        and not is_class
    ):
        return function(*args, **kwargs)
    if effects.serves(function):
        return effects.call(function, args, kwargs)
    if libraries.package_of(function) == "numpy" and (modes := _modes_around(function)):
        now.outside.require_answer(_modes_around, function)
        with error_modes.scope(**error_modes.checked(*modes)):
            return call(attributes.load(function, "__wrapped__"), *args, **kwargs)
    if libraries.is_untouched(function):
        return _call_untouched(function, args, kwargs)
    if kind is functools.partial:
        return call_partial(parts_of_partial(function), args, kwargs)
    if kind is functools._lru_cache_wrapper and not libraries.is_library(function.__wrapped__):
        return _call_memoised(function, args, kwargs)
    if kind is types.FunctionType and classes.is_generated(function):
        return classes.call_generated(function, args, kwargs)
    if kind is types.FunctionType and hasattr(function, "registry"):
        chosen = _call_memoised(function.dispatch, (type_of(now.flow.single(args[0])),), {})
        return call(chosen, *args, **kwargs)
    if is_class and (not native_calls.is_listed(function) or classes.only_holds(function)):
        return classes.instantiate(function, args, kwargs)
    is_librarys = libraries.is_library(kind) and libraries.is_library(kind.__call__)
    if not is_class and storage.is_python_class(kind) and not is_librarys:
        return call(attributes.special(function, "__call__"), *args, **kwargs)
    return native_calls.call(function, args, kwargs)


def _modes_around(function: Any) -> list[Any]:
    """Those of the `np.errstate` that has decorated this function, if one has."""
    cells = (cell.cell_contents for cell in getattr(function, "__closure__", None) or ())
    states = [x for x in cells if isinstance(x, np.errstate)]
    names = "all", "divide", "over", "under", "invalid"
    return [getattr(state, f"_{name}") for state in states for name in names]


def refusal(function: Any) -> Refusal:
    name = getattr(function, "__qualname__", type(function).__name__)
    return Refusal(
        f"a call of `{name}`, whose effects we do not know",
        "Call it through `tostatic.host_call`, which runs it on every call, or call it outside "
        "and pass in its result.",
    )


def parts_of_partial(function: Any) -> tuple[Any, Any, Any]:
    return tuple(now.heap.read(function, name) for name in ("func", "args", "keywords"))  # type: ignore[return-value]


def call_partial(parts: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inner, first, keywords = parts
    if sum(x is _PLACEHOLDER for x in first) > len(args):
        now.flow.throw(TypeError("missing positional arguments in 'partial' call"))
    rest = iter(args)
    first = [next(rest) if x is _PLACEHOLDER else x for x in first]
    return call(inner, *first, *rest, **{**containers.as_items(keywords).data, **kwargs})


def _call_untouched(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """It is traced: on JAX's tracers if it gets any JAX array, and otherwise on our wrappers."""
    given = [x if isinstance(x, tuple) else (x,) for x in (*args, *kwargs.values())]
    uses_jax = any(is_jax(now.flow.single(leaf)) for leaves in given for leaf in leaves)
    return foreign.call(function, args, kwargs, "jax" if uses_jax else "keep")


@libraries.serves(logging.getLogger)
def _logger(*name: Any) -> Any:
    return _call_memoised(logging.getLogger, name, {})


def _call_memoised(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """It is called now and again by the guards, so its cache decides what the program sees."""
    keys = tuple(map(tables.as_key, args)), {k: tables.as_key(x) for k, x in kwargs.items()}

    def ask() -> Any:
        try:
            return function(*keys[0], **keys[1])
        except Exception as error:
            return _Raised(error)

    with now.suspended():
        value = ask()
    code, path = f"{now.outside.guards.constant(ask)}()", f"{function.__name__}()"
    if not isinstance(value, _Raised):
        return now.outside.bring(value, code, path)
    now.outside.guards.require(f"str({code}) == {str(value)!r}", path)
    now.flow.throw(value.error.with_traceback(None))


@dataclasses.dataclass
class _Raised:
    error: Exception
