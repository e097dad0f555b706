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
import jax.numpy as jnp
import numpy as np

from tostatic.base import spec
from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal, RunError
from tostatic.numpy import signals
from tostatic.runtime import tracebacks
from tostatic.runtime.storage import CONTENTS, UNBOUND
from tostatic.sizes import padded
from tostatic.stage import (
    anatomy,
    arrays,
    attributes,
    bridges,
    calls,
    containers,
    effects,
    error_modes,
    flow,
    foreign,
    iteration,
    libraries,
    loops,
    mixed,
    mixed_sequences,
    numbers,
    operators,
    prelude,
    prelude_errors,
    rows,
    signalling,
    state,
    tables,
    unconverted,
    values,
)
from tostatic.stage.libraries import serves
from tostatic.stage.state import now
from tostatic.stage.values import (
    CAUGHT_TYPE,
    JAX_ARRAY,
    Caught,
    Record,
    Scalar,
    Text,
    is_jax,
    needs_constant,
    record,
    type_of,
)


def _constant(value: Any) -> Any:
    return bridges.Bridge("constant").export(value)


@serves(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    value = now.flow.single(value)
    if isinstance(value, Caught):
        return effects.ask(isinstance, value, kinds)
    posing: dict[type, type] = {prelude.Namespace: dict, iteration.Generator: types.GeneratorType}
    kind = JAX_ARRAY if is_jax(value) else posing.get(type(value))
    if kind is None and not isinstance(value, Record):
        attributes.guard_subclass(type(value), kinds)
        each = kinds if isinstance(kinds, tuple) else (kinds,)
        if value in now.outside and any(map(_decides_for_itself, each)):
            return now.flow.attempt(now.outside.require_answer, isinstance, value, kinds)
        return now.flow.attempt(isinstance, value, kinds)
    return _issubclass(kind or type_of(value), kinds)


def _decides_for_itself(kind: Any) -> bool:
    """As a `Protocol` does, by the attributes that an object has just now."""
    test = getattr(type(kind), "__instancecheck__", None)
    return isinstance(kind, type) and test not in (
        type.__instancecheck__,
        ABCMeta.__instancecheck__,
    )


@serves(issubclass)
def _issubclass(kind: Any, parents: Any) -> bool:
    kind, parents = _constant((kind, parents))
    answer = now.flow.attempt(issubclass, kind, parents)
    attributes.guard_subclass(kind, parents)
    return answer


@serves(type)
def _type(value: Any, *rest: Any) -> Any:
    if rest:
        raise calls.refusal(type)
    if isinstance(value := now.flow.single(value), Caught):
        return CAUGHT_TYPE
    if isinstance(value, iteration.Cursor):
        raise Refusal("`type` of an iterator", "Use `isinstance` with `collections.abc.Iterator`.")
    return JAX_ARRAY if is_jax(value) else type_of(value)


@serves(callable)
def _callable(value: Any) -> bool:
    if anatomy.is_object(value := now.flow.single(value)):
        return attributes.find(type(value), "__call__") is not UNBOUND
    return callable(value)


serves(typing.cast)(lambda _, value: value)
serves(getattr)(lambda owner, name, *default: attributes.load(owner, _constant(name), *default))
serves(setattr)(lambda owner, name, value: attributes.store(owner, _constant(name), value))
serves(delattr)(lambda owner, name: attributes.store(owner, _constant(name), UNBOUND))
serves(vars)(lambda owner: attributes.load(owner, "__dict__"))
serves(super)(lambda kind, owner: attributes.Super(kind, owner))
serves(types.MethodType)(lambda function, owner: types.MethodType(function, owner))
serves(slice)(lambda *ends: slice(*ends))
serves(tuple)(lambda items=(): iteration.tuple_of(items))
serves(frozenset)(lambda items=(): frozenset(map(tables.as_key, iteration.items_of(items))))


@serves(spec.loop_options)
def _loop_options(*args: Any, **kwargs: Any) -> None:
    named = {name: _constant(value) for name, value in kwargs.items()}
    loops.set_options(**spec.checked_options(*_constant(args), **named))


for _kind in (property, staticmethod, classmethod, functools.cached_property):
    serves(_kind)(lambda *args, _kind=_kind, **kwargs: now.heap.born(_kind(*args, **kwargs)))


@serves(functools.partial)
def _partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = now.heap.born(functools.partial(now.flow.single(function), *args, **kwargs))
    now.heap.born(made.keywords)
    return made


@serves(functools.update_wrapper)
def _update_wrapper(wrapper: Any, wrapped: Any, *args: Any, **kwargs: Any) -> Any:
    if wrapper in now.outside:
        raise calls.refusal(functools.update_wrapper)
    return functools.update_wrapper(wrapper, now.flow.single(wrapped), updated=())


@serves(dataclasses.dataclass)
def _dataclass(kind: Any = None, /, **options: Any) -> Any:
    if kind is None:
        return lambda kind: _dataclass(kind, **options)
    # With slots it makes the class again, which sets off the hooks of its bases.
    with unconverted.watching(None, [type(kind), *kind.__bases__] if options.get("slots") else []):
        return now.heap.born(now.flow.attempt(dataclasses.dataclass, kind, **options))


serves(dataclasses.field)(lambda **options: dataclasses.field(**options))


@serves(list)
def _list(items: Any = ()) -> Any:
    items = now.flow.single(items)
    if type(items) is list:
        return containers.new(list, containers.contents(items))
    if type(items) is tuple:
        return containers.new_list(items)
    return calls.call(prelude.collect, items)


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
        args = tuple(map(now.flow.single_or_mixed if function is float else now.flow.single, args))
        value = args[0] if args else None
        if isinstance(value, Text):
            raise needs_constant(value, "is a string that is read as a number")
        if anatomy.is_object(value) and (own := attributes.special(value, method)) is not None:
            return calls.call(own, *args[1:], **kwargs)
        if function is round and is_jax(value):
            return foreign.call(round, args, kwargs)
        if isinstance(value, Scalar | np.generic) and issubclass(type_of(value), np.inexact):
            _signal_as_numpy(function, value, *args[1:], *kwargs.values())
        data: Any = value.data if isinstance(value, Scalar) else value
        if function is int and is_tracer(data) and not data.ndim and data.dtype.kind in "bi":
            return numbers.as_index(data)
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
        data = numbers.data(of_indices(*map(operators.index, (best, other))))
        if len(variants := mixed.variants_of(best, other)) == 1:
            return numbers.scalar(data, variants[0].kind)
        is_beaten = numbers.compare(beats.__name__, *map(operators.index, (other, best)))
        is_int = mixed.either(
            numbers.both(is_taken, flag)
            for value, is_taken in ((other, is_beaten), (best, now.flow.negate(is_beaten)))
            for flag, option in mixed.options(value)
            if type_of(option) is int
        )
        wide = numbers.scalar(data, np.int64)
        own = mixed.number_as(variants[0], data) if isinstance(wide, Scalar) else int(wide)
        return mixed.of([(is_int, own)], wide, wide)

    def rule(*args: Any, **kwargs: Any) -> Any:
        values = list(map(now.flow.narrow, args))
        options = [option for value in values for _, option in mixed.options(value)]
        are_indices = all(type_of(x) in (int, np.int64) and numbers.fits(x, int) for x in options)
        if len(args) < 2 or kwargs or not are_indices or Scalar not in map(type, options):
            return calls.call(prelude.extreme, beats, args[0] if len(args) == 1 else args, **kwargs)
        return functools.reduce(of_two, values)

    return rule


serves(min)(_extreme(operator.lt, numbers.minimum))
serves(max)(_extreme(operator.gt, numbers.maximum))


# Contexts


@record
class Managed(Record):
    """What a `contextlib.contextmanager` function gives."""

    generator: Any


@serves(contextlib._GeneratorContextManager)  # type: ignore[attr-defined]
def _managed(function: Any, args: Any, kwargs: Any) -> Any:
    named = containers.as_items(kwargs).data
    if not libraries.is_library(function):
        return Managed(calls.call(function, *args, **named))
    if libraries.package_of(function) not in ("jax", "jaxlib"):
        raise calls.refusal(function)
    return contextlib.contextmanager(function)(*_constant(args), **_constant(kwargs))


def run_inside(manager: Any, body: Callable[[Any], Any]) -> bool:
    """Stage a `with` block if it only sets modes or filters, and say whether it does.

    Unlike any other, it is then no handler, around which each check would have to branch.
    """
    if type(manager) is prelude_errors.ErrorState:
        with error_modes.scope(**error_modes.checked(*manager.modes)):
            body(None)
    elif type(manager) is prelude_errors.CaughtWarnings and now.guess(effects.OWN_FILTERS):
        with error_modes.scope(filters=error_modes.added()):
            calls.call(prelude_errors.add_filter, *manager.filter)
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
    if caught := now.flow.being_handled():
        return flow.as_seen(caught[-1])
    if now.is_in_handler:
        raise Refusal("a look at the exception that the caller is handling", "Pass it in.")
    now.outside.guards.require(
        f"{now.outside.guards.constant(sys.exception)}() is None", "the error"
    )
    return None


serves(sys.exit)(lambda *code: now.flow.throw(calls.call(SystemExit, *code)))


@serves(jax.device_get)
def _device_get(value: Any) -> Any:
    return calls.call(jax.tree.map, lambda x: arrays.seen_by_numpy(x) if is_jax(x) else x, value)


serves(jax.block_until_ready)(lambda value: value)


# For the prelude


def refuse(what: str, advice: str) -> None:
    raise Refusal(what, advice)


def traceback_here() -> Any:
    return tracebacks.maker(state.here())()


def is_same_object(a: Any, b: Any) -> Any:
    """The shortcut that containers take before they compare two items, where it would matter."""
    if a is b:
        return True
    if all(_may_hold(x, _is_float) for x in (a, b)):
        pair = [mixed.wide_of(now.flow.single_or_mixed(x)) for x in (a, b)]
        if all(map(_is_float, pair)) and numbers.may_be_one_object(*pair):
            p, q = (operators.truth(operators.apply(operator.ne, x, x)) for x in pair)
            problem = "two NaNs met in a container, where only their identity tells them apart"
            now.flow.check(now.flow.negate(numbers.both(p, q)), Failure(RunError, problem))
    if all(_may_hold(x, lambda x: isinstance(x, arrays.NDArray)) for x in (a, b)):
        try:
            return operators.is_(a, b)
        except Refusal:
            problem = "two equal arrays met in a container, where only identity tells them apart"
            are_equal = operators.truth(calls.call(np.array_equal, a, b))
            now.flow.check(now.flow.negate(are_equal), Failure(RunError, problem))
    return False


def _may_hold(value: Any, test: Any) -> bool:
    options = now.flow.possible(value) if isinstance(value, values.Choice) else [(True, value)]
    return any(test(mixed.wide_of(option)) for _, option in options)


def _is_float(value: Any) -> bool:
    if is_jax(value):
        return value.shape == () and jnp.issubdtype(value.dtype, jnp.inexact)
    return issubclass(type_of(value), (float, complex, np.inexact))


def replace_contents(items: Any, other: Any) -> None:
    now.heap.write(items, CONTENTS, containers.contents(other))


def sorting_order(keys: Any, reverse: Any) -> Any:
    """The positions of `keys` in sorted order, with ties in their own order."""
    reverse = bool(_constant(reverse))
    constants = None
    if not mixed_sequences.holds_mixed(keys):
        with contextlib.suppress(Refusal):
            constants = _constant(keys)
    if constants is not None:
        positions, key = range(len(constants)), constants.__getitem__
        with now.suspended():
            return tuple(now.flow.attempt(sorted, positions, key=key, reverse=reverse))
    held = containers.contents(keys)
    table = held if isinstance(held, rows.Rows) else rows.from_items(held.data, numbers_only=True)
    if table is None or (columns := mixed_sequences.sort_keys(table)) is None:
        return sorting_order(calls.call(prelude.ranks, keys), reverse)
    for data in columns:
        has_nan = jnp.isnan(padded.filled(data)).any()
        now.flow.check(~has_nan, Failure(RunError, "a NaN has no place in a sorted list"))
    return calls.call(prelude.stable_order, tuple(map(arrays.new_array, columns)), reverse)
