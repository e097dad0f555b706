"""Builtins that need no loop, and what the prelude cannot say in Python."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import sys
import types
import typing
from abc import ABCMeta
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tostatic.base import spec
from tostatic.base.dtypes import JAX_ARRAY, is_tracer
from tostatic.errors import Refusal
from tostatic.numpy import signals
from tostatic.runtime import tracebacks
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.arrays import ndarrays
from tostatic.stage.containers import lists, long_tuples, tables
from tostatic.stage.containers.text import Text
from tostatic.stage.core import (
    anatomy,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    locations,
    operations,
    outside,
    provenance,
)
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.callees import serves
from tostatic.stage.core.protocol import of, type_of
from tostatic.stage.core.records import Record, needs_constant, record
from tostatic.stage.host import effects, host_prelude, host_values
from tostatic.stage.host.host_values import CAUGHT_TYPE, Caught
from tostatic.stage.loops import iteration, loop_prelude, rolling
from tostatic.stage.numbers import error_modes, indices, mixed, signalling
from tostatic.stage.numbers.scalars import Scalar, is_jax
from tostatic.stage.objects import attributes, unconverted
from tostatic.stage.python import operators, prelude


@serves(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    value = choices.single(value)
    if isinstance(value, Caught):
        return effects.ask(isinstance, value, kinds)
    kind = of(value).real_class
    if kind is type(value) and not isinstance(value, Record):
        attributes.guard_subclass(type(value), kinds)
        each = kinds if isinstance(kinds, tuple) else (kinds,)
        if outside.has(value) and any(map(_decides_for_itself, each)):
            return exceptions.natively(outside.require_answer, isinstance, value, kinds)
        return exceptions.natively(isinstance, value, kinds)
    return _issubclass(kind, kinds)


def _decides_for_itself(kind: Any) -> bool:
    """As a `Protocol` does, by the attributes that an object has just now."""
    test = getattr(type(kind), "__instancecheck__", None)
    return isinstance(kind, type) and test not in (
        type.__instancecheck__,
        ABCMeta.__instancecheck__,
    )


@serves(issubclass)
def _issubclass(kind: Any, parents: Any) -> bool:
    kind, parents = bridges.constant((kind, parents))
    answer = exceptions.natively(issubclass, kind, parents)
    attributes.guard_subclass(kind, parents)
    return answer


@serves(type)
def _type(value: Any, *rest: Any) -> Any:
    if rest:
        raise callees.refusal(type)
    if isinstance(value := choices.single(value), Caught):
        return CAUGHT_TYPE
    if isinstance(value, iteration.Cursor):
        raise Refusal("`type` of an iterator", "Use `isinstance` with `collections.abc.Iterator`.")
    return JAX_ARRAY if is_jax(value) else type_of(value)


@serves(callable)
def _callable(value: Any) -> bool:
    if anatomy.is_object(value := choices.single(value)):
        return attributes.find(type(value), "__call__") is not UNBOUND
    return callable(value)


def _getattr(owner: object, name: str, default: object = UNBOUND) -> Any:
    if default is UNBOUND:
        return operations.get_attribute(owner, name)
    return calls.call(prelude.attribute_or, choices.single(owner), name, default)


serves(typing.cast)(lambda _, value: value)
serves(getattr)(lambda owner, name, *default: _getattr(owner, bridges.constant(name), *default))
serves(setattr)(
    lambda owner, name, value: operations.set_attribute(owner, bridges.constant(name), value)
)
serves(delattr)(
    lambda owner, name: operations.set_attribute(owner, bridges.constant(name), UNBOUND)
)
serves(vars)(lambda owner: operations.get_attribute(owner, "__dict__"))
serves(super)(lambda kind, owner: attributes.Super(kind, owner))
serves(types.MethodType)(lambda function, owner: types.MethodType(function, owner))
serves(slice)(lambda *ends: slice(*ends))
serves(tuple)(lambda items=(): long_tuples.tuple_of(items))
serves(frozenset)(lambda items=(): frozenset(map(tables.as_key, iteration.items_of(items))))


@serves(spec.loop_options)
def _loop_options(*args: Any, **kwargs: Any) -> None:
    named = {name: bridges.constant(value) for name, value in kwargs.items()}
    rolling.set_options(**spec.checked_options(*bridges.constant(args), **named))


for _kind in (property, staticmethod, classmethod, functools.cached_property):
    serves(_kind)(lambda *args, _kind=_kind, **kwargs: heap.born(_kind(*args, **kwargs)))


@serves(functools.partial)
def _partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = heap.born(functools.partial(choices.single(function), *args, **kwargs))
    heap.born(made.keywords)
    return made


@serves(functools.update_wrapper)
def _update_wrapper(wrapper: Any, wrapped: Any, *args: Any, **kwargs: Any) -> Any:
    if outside.has(wrapper):
        raise callees.refusal(functools.update_wrapper)
    return functools.update_wrapper(wrapper, choices.single(wrapped), updated=())


@serves(dataclasses.dataclass)
def _dataclass(kind: Any = None, /, **options: Any) -> Any:
    if kind is None:
        return lambda kind: _dataclass(kind, **options)
    # With slots it makes the class again, which sets off the hooks of its bases.
    with unconverted.watching(None, [type(kind), *kind.__bases__] if options.get("slots") else []):
        return heap.born(exceptions.natively(dataclasses.dataclass, kind, **options))


serves(dataclasses.field)(lambda **options: dataclasses.field(**options))


@serves(list)
def _list(items: Any = ()) -> Any:
    items = choices.single(items)
    if type(items) is list:
        return lists.new(list, lists.contents(items))
    if type(items) is tuple:
        return lists.new_list(items)
    return calls.call(loop_prelude.collect, items)


# Numbers


def _signal_as_numpy(function: Any, scalar: Any, digits: Any = None, *_: Any) -> None:
    if function in (int, float) and issubclass(type_of(scalar), np.complexfloating):
        signalling.act(signals.DISCARDING)
    if function is round and type(digits) is int and error_modes.heeded():
        calls.call(np.round, scalar, digits)


def _to_number(function: Any, method: str) -> None:
    def rule(*args: Any, **kwargs: Any) -> Any:
        if function is int and len(args) == 1:
            args = (mixed.as_index(args[0]),)
        args = tuple(map(choices.single_or_mixed if function is float else choices.single, args))
        value = args[0] if args else None
        if isinstance(value, Text):
            raise needs_constant(value, "is a string that is read as a number")
        if anatomy.is_object(value) and (own := operations.special(value, method)) is not None:
            return calls.call(own, *args[1:], **kwargs)
        if function is round and is_jax(value):
            return calls.unconverted(round, args, kwargs)
        if isinstance(value, Scalar | np.generic) and issubclass(type_of(value), np.inexact):
            _signal_as_numpy(function, value, *args[1:], *kwargs.values())
        data: Any = value.data if isinstance(value, Scalar) else value
        if function is int and is_tracer(data) and not data.ndim and data.dtype.kind in "bi":
            return indices.as_index(data)
        return operators.on_python_numbers(function, *args, **kwargs)

    serves(function)(rule)


for _function in (int, float, complex, round):
    _to_number(_function, f"__{_function.__name__}__")


@serves(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operators.apply(operator.pow, base, exp)
    return operators.on_python_numbers(pow, base, exp, mod)


def _extreme(beats: Any, of_indices: Any) -> Any:
    def of_two(best: Any, other: Any) -> Any:
        # Unlike a branch, this keeps what is known of the bounds.
        data = indices.data(of_indices(*map(operations.index, (best, other))))
        if len(variants := mixed.variants_of(best, other)) == 1:
            return indices.scalar(data, variants[0].kind)
        is_beaten = indices.compare(beats.__name__, *map(operations.index, (other, best)))
        is_int = mixed.either(
            indices.both(is_taken, flag)
            for value, is_taken in ((other, is_beaten), (best, flow.negate(is_beaten)))
            for flag, option in mixed.options(value)
            if type_of(option) is int
        )
        wide = indices.scalar(data, np.int64)
        own = mixed.number_as(variants[0], data) if isinstance(wide, Scalar) else int(wide)
        return mixed.of([(is_int, own)], wide, wide)

    def rule(*args: Any, **kwargs: Any) -> Any:
        values = list(map(choices.narrow, args))
        options = [option for value in values for _, option in mixed.options(value)]
        are_indices = all(type_of(x) in (int, np.int64) and indices.fits(x, int) for x in options)
        if len(args) < 2 or kwargs or not are_indices or Scalar not in map(type, options):
            return calls.call(prelude.extreme, beats, args[0] if len(args) == 1 else args, **kwargs)
        return functools.reduce(of_two, values)

    return rule


serves(min)(_extreme(operator.lt, indices.minimum))
serves(max)(_extreme(operator.gt, indices.maximum))


# Contexts


@record
class Managed(Record):
    """What a `contextlib.contextmanager` function gives."""

    generator: Any


@serves(contextlib._GeneratorContextManager)  # type: ignore[attr-defined]
def _managed(function: Any, args: Any, kwargs: Any) -> Any:
    named = operations.fixed_items(kwargs).data
    if not provenance.is_library(function):
        return Managed(calls.call(function, *args, **named))
    if provenance.package_of(function) not in ("jax", "jaxlib"):
        raise callees.refusal(function)
    return contextlib.contextmanager(function)(*bridges.constant(args), **bridges.constant(kwargs))


def run_inside(manager: Any, body: Callable[[Any], Any]) -> bool:
    """Stage a `with` block if it only sets modes or filters, and say whether it does.

    Unlike any other, it is then no handler, around which each check would have to branch.
    """
    if type(manager) is host_prelude.ErrorState:
        with error_modes.scope(**error_modes.checked(*manager.modes)):
            body(None)
    elif type(manager) is host_prelude.CaughtWarnings and guesses.make(effects.OWN_FILTERS):
        with error_modes.scope(filters=error_modes.added()):
            calls.call(host_prelude.add_filter, *manager.filter)
            body(None)
    else:
        return False
    return True


@serves(sys.exc_info)
def _exc_info() -> tuple[Any, ...]:
    error = _exception()
    return (None, None, None) if error is None else (_type(error), error, traceback_here())


@serves(sys.exception)
def _exception() -> Any:
    if caught := exceptions.being_handled():
        return host_values.as_seen(caught[-1])
    if caller.is_in_handler:
        raise Refusal("a look at the exception that the caller is handling", "Pass it in.")
    guards.identical(guards.answer(sys.exception), None, "the error")
    return None


serves(sys.exit)(lambda *code: exceptions.throw(calls.call(SystemExit, *code)))


@serves(jax.device_get)
def _device_get(value: Any) -> Any:
    return calls.call(jax.tree.map, lambda x: ndarrays.seen_by_numpy(x) if is_jax(x) else x, value)


serves(jax.block_until_ready)(lambda value: value)


# For the prelude


def traceback_here() -> Any:
    return tracebacks.maker(locations.here())()
