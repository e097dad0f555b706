"""Builtins that need no loop: types, attributes, decorators, contexts and exceptions."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import typing
from abc import ABCMeta
from collections.abc import Callable, Sequence
from typing import Any

import jax

from tostatic.base import spec
from tostatic.errors import Refusal
from tostatic.runtime import tracebacks
from tostatic.runtime.guards import Aspect
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.containers import lists, long_tuples
from tostatic.stage.core import (
    anatomy,
    bridges,
    calls,
    choices,
    exceptions,
    guesses,
    heap,
    locations,
    operations,
    outside,
    protocol,
)
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.callees import serves
from tostatic.stage.core.records import Choice, Poison
from tostatic.stage.core.trace import Flag
from tostatic.stage.host import effects, host_prelude, host_values
from tostatic.stage.loops import loop_prelude, rolling
from tostatic.stage.numbers import error_modes, indices, scalars
from tostatic.stage.objects import attributes, unconverted
from tostatic.stage.python import prelude


@serves(isinstance)
def _is_instance(value: object, kinds: object) -> object:
    if type(value := choices.narrow(value)) is Choice:
        options = choices.possible(value)
        answers = [_is_instance(x, kinds) if _has_one_class(x) else None for _, x in options]
        if all(type(answer) is bool for answer in answers):
            return scalars.boolean(_telling([flag for flag, _ in options], answers))
    if isinstance(value := choices.single(value), host_values.Caught):
        return effects.ask(isinstance, value, kinds)
    if (kind := protocol.of(value).real_class) is not type(value):
        return _issubclass(kind, kinds)
    attributes.guard_subclass(kind, kinds)
    if outside.has(value) and any(map(_decides_for_itself, protocol.leaves(kinds))):
        return exceptions.natively(outside.require_answer, isinstance, value, kinds)
    return exceptions.natively(isinstance, value, kinds)


def _has_one_class(option: object) -> bool:
    is_plain = (
        not isinstance(option, (Choice, Poison, host_values.Caught)) and option is not UNBOUND
    )
    return is_plain or (isinstance(option, Choice) and option.is_boxed)


def _telling(flags: Sequence[Flag], answers: Sequence[object]) -> Flag:
    """The answer for the real option. A test of it rules out those that give the other."""
    if len(set(answers)) == 1:
        return bool(answers[0])
    sides = {
        x: [flag for flag, answer in zip(flags, answers) if answer is x] for x in (True, False)
    }
    result: Any = jax.lax.bitwise_not(indices.all_of(map(jax.lax.bitwise_not, sides[True])))
    result.implies = {x: [(flag, False) for flag in sides[not x]] for x in sides}
    return result


def _decides_for_itself(kind: object) -> bool:
    """As a `Protocol` does, by the attributes that an object has just now."""
    usual = type.__instancecheck__, ABCMeta.__instancecheck__
    return isinstance(kind, type) and type(kind).__instancecheck__ not in usual


@serves(issubclass)
def _issubclass(kind: object, parents: object) -> object:
    if isinstance(kind := choices.narrow(kind), host_values.CaughtClass):
        return effects.ask(isinstance, kind.error, parents)
    kind, parents = bridges.constant((kind, parents))
    answer = exceptions.natively(issubclass, kind, parents)
    attributes.guard_subclass(kind, parents)
    return answer


@serves(type)
def _type(value: object, *rest: object) -> object:
    if rest:
        raise Refusal("a class that is made by calling `type`", "Write a `class` statement.")
    return protocol.of(choices.single(value)).as_type()


@serves(callable)
def _callable(value: object) -> bool:
    if anatomy.is_object(value := choices.single(value)):
        return attributes.find(type(value), "__call__") is not UNBOUND
    return callable(value)


@serves(getattr)
def _getattr(owner: object, name: str, default: object = UNBOUND, /) -> object:
    name = bridges.constant(name)
    if default is UNBOUND:
        return operations.get_attribute(owner, name)
    return calls.call(prelude.attribute_or, choices.single(owner), name, default)


@serves(setattr)
def _setattr(owner: object, name: str, value: object) -> None:
    operations.set_attribute(owner, bridges.constant(name), value)


serves(typing.cast)(lambda _, value: value)
serves(delattr)(lambda owner, name: _setattr(owner, name, UNBOUND))
serves(vars)(lambda owner: operations.get_attribute(owner, "__dict__"))
serves(super)(lambda kind, owner: attributes.Super(kind, owner))
serves(types.MethodType)(lambda function, owner: types.MethodType(function, owner))
serves(slice)(lambda *ends: slice(*ends))
serves(tuple)(lambda items=(): long_tuples.tuple_of(items))


@serves(spec.loop_options)
def _loop_options(*args: object, **kwargs: object) -> None:
    named = {name: bridges.constant(value) for name, value in kwargs.items()}
    rolling.set_options(**spec.checked_options(*bridges.constant(args), **named))


for _kind in (property, staticmethod, classmethod, functools.cached_property):
    serves(_kind)(lambda *args, _kind=_kind, **kwargs: heap.born(_kind(*args, **kwargs)))


@serves(functools.partial)
def _partial(function: object, /, *args: object, **kwargs: object) -> object:
    made = heap.born(functools.partial(choices.single(function), *args, **kwargs))
    heap.born(made.keywords)
    return made


@serves(functools.update_wrapper)
def _update_wrapper(wrapper: Any, wrapped: object, *_: object, **__: object) -> object:
    if outside.has(wrapper):
        what = "`update_wrapper` on a function that is older than the call"
        raise Refusal(what, "Do it before the call.")
    return functools.update_wrapper(wrapper, choices.single(wrapped), updated=())


@serves(dataclasses.dataclass)
def _dataclass(kind: type | None = None, /, **options: object) -> object:
    if kind is None:
        return lambda kind: _dataclass(kind, **options)
    # With slots it makes the class again, which sets off the hooks of its bases.
    with unconverted.watching(None, [type(kind), *kind.__bases__] if options.get("slots") else []):
        return heap.born(exceptions.natively(dataclasses.dataclass, kind, **options))


serves(dataclasses.field)(lambda **options: dataclasses.field(**options))


@serves(list)
def _list(items: object = ()) -> object:
    items = choices.single(items)
    if edited := lists.edited_in(items):
        return lists.new(list, edited.for_a_list())
    if type(items) is list:
        return lists.new(list, lists.contents(items))
    if type(items) is tuple:
        return lists.new_list(items)
    return calls.call(loop_prelude.collect, items)


# Contexts and exceptions


def run_inside(manager: object, body: Callable[[object], object]) -> bool:
    """Stage a `with` block if it only sets modes or filters, and say whether it does.

    Unlike any other, it is then no handler, around which each check would have to branch.
    """
    if type(manager) is host_prelude.ErrorState:
        with error_modes.scope(**error_modes.given_modes(*manager.modes)):
            body(None)
    elif type(manager) is host_prelude.CaughtWarnings and guesses.make(effects.OWN_FILTERS):
        with error_modes.scope(filters=error_modes.added()):
            calls.call(host_prelude.add_filter, *manager.filter)
            body(effects.recorded_warnings(manager.records))
    else:
        return False
    return True


def traceback_here() -> types.TracebackType | None:
    """One that shows the user's line."""
    return tracebacks.maker(locations.here())()


@serves(sys.exc_info)
def _exc_info() -> tuple[object, ...]:
    error = _exception()
    return (None, None, None) if error is None else (_type(error), error, traceback_here())


@serves(sys.exception)
def _exception() -> object:
    if caught := exceptions.being_handled():
        return host_values.as_seen(caught[-1])
    if caller.is_in_handler:
        raise Refusal("a look at the exception that the caller is handling", "Pass it in.")
    guards.identical(guards.answer(sys.exception), None, Aspect("the error"))
    return None


serves(sys.exit)(lambda *code: exceptions.throw(calls.call(SystemExit, *code)))
