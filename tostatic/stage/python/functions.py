"""Calls of Python's own kinds of callee. A function is converted, unless it has another row."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import logging
import types
from collections.abc import Callable, Iterable
from typing import Any

import jax

from tostatic.base import installed, python_internals
from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.stage.containers import long_tuples, tables
from tostatic.stage.core import (
    anatomy,
    attempts,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    heap,
    operations,
    outside,
    protocol,
    provenance,
    records,
)
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.callees import Args, Group, Keywords, serves
from tostatic.stage.core.protocol import type_of
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import mixed
from tostatic.stage.python import activations, frame, generators, prelude, stale_caches
from tostatic.stage.python.invocations import Call
from tostatic.transpile import convert, matching

_PLACEHOLDER = getattr(functools, "Placeholder", object())
callees.prelude(matching.__name__)


@callees.rule_for(Group.ANY(types.FunctionType), is_step=False)
def call_converted(function: types.FunctionType, args: Args, kwargs: Keywords) -> object:
    return call_with_frame(frame.Frame, function, args, kwargs)


def call_with_frame(
    meaning: type[frame.Frame], function: types.FunctionType, args: Args, kwargs: Keywords
) -> object:
    flags = function.__code__.co_flags
    if flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        what = f"`{function.__name__}`, which is an `async def`"
        raise Refusal(what, "Compile a plain function, and call that from the coroutine.")
    if outside.has(function):
        outside.bring_cells(function)

    is_generator = flags & inspect.CO_GENERATOR
    needs_no_source = is_generator or python_internals.only_arranges(function.__code__)
    callee = _copy_of(function) if needs_no_source else convert.convert(function, meaning)
    if len(args) < function.__code__.co_argcount:
        callee.__defaults__ = heap.read(function, "__defaults__")
    if function.__kwdefaults__:
        defaults = heap.read(function, "__kwdefaults__")
        callee.__kwdefaults__ = operations.fixed_items(defaults).data
    if is_generator:
        return generators.Generator(function, Call(function, callee, args, kwargs).inlined())
    return activations.call(function, callee, args, kwargs)


def _copy_of(function: types.FunctionType) -> types.FunctionType:
    return types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)


def _has_users_call(callee: object) -> bool:
    kind = type(callee)
    is_librarys = provenance.is_library(kind) and provenance.is_library(kind.__call__)
    return storage.is_python_class(kind) and not is_librarys


@callees.rule_for(Group.ANY(object), when=_has_users_call)
def _call_object(callee: object, args: Args, kwargs: Keywords) -> object:
    return calls.call(operations.special(callee, "__call__"), *args, **kwargs)


@callees.rule_for(Group.SPREAD(), is_step=False)
def _call_spread(function: object, args: Args, kwargs: Keywords) -> object:
    *first, spread = args
    if inspect.isfunction(function) and not callees.row_of(function).is_step:
        code = function.__code__
        if code.co_flags & inspect.CO_VARARGS and code.co_argcount == len(first):
            return call_converted(function, args, kwargs)  # Its scope takes them as they are.
    return calls.call(function, *first, *iteration.items_of(spread.items), **kwargs)


@callees.rule_for(Group.SPREAD(zip), is_step=False)
def _zip_spread(function: object, args: Args, kwargs: Keywords) -> object:
    return _call_spread(zip, args, kwargs) if args[1:] else long_tuples.transposed(args[0].items)


@callees.rule_for(Group.SPREAD(jax.tree.map), Group.SPREAD(jax.tree_util.tree_map), is_step=False)
def _map_spread(function: object, args: Args, kwargs: Keywords) -> object:
    if len(args) != 2 or kwargs:
        return _call_spread(function, args, kwargs)
    return calls.call(prelude.map_trees, args[0], args[1].items)


@callees.rule_for(Group.INSTANCES(functools.partial), when=lambda x: type(x) is functools.partial)
def _call_partial(function: object, args: Args, kwargs: Keywords) -> object:
    return call_partial(parts_of_partial(function), args, kwargs)


def parts_of_partial(function: object) -> tuple[Any, ...]:
    return tuple(heap.read(function, name) for name in ("func", "args", "keywords"))


def call_partial(parts: Iterable[Any], args: Args, kwargs: Keywords) -> object:
    inner, first, keywords = parts
    if sum(x is _PLACEHOLDER for x in first) > len(args):
        exceptions.throw(TypeError("missing positional arguments in 'partial' call"))
    rest = iter(args)
    first = [next(rest) if x is _PLACEHOLDER else x for x in first]
    return calls.call(inner, *first, *rest, **{**operations.fixed_items(keywords).data, **kwargs})


@dataclasses.dataclass
class _Raised:
    """What the guards get in place of a value, from a call that raises."""

    error: Exception


@callees.rule_for(
    Group.INSTANCES(python_internals.Memoised),
    when=lambda function: not provenance.is_library(function.__wrapped__),
)
def _call_memoised(function: Callable[..., object], args: Args, kwargs: Keywords) -> object:
    """It is called now and again by the guards, so its cache decides what the program sees."""
    try:
        keys = tuple(map(tables.as_key, args)), {k: tables.as_key(x) for k, x in kwargs.items()}
    except Refusal as refusal:
        if (found := _without_its_cache(function, args, kwargs)) is not storage.UNBOUND:
            return found
        what = f"a call of the memoised `{function.__name__}` on a value known only at run time"
        advice = (
            "Define it inside the compiled function, where its cache lasts for one call, or call "
            "it through `tostatic.host_call`."
        )
        raise Refusal(what, advice, refusal.culprit) from None

    def ask() -> object:
        try:
            return function(*keys[0], **keys[1])
        except Exception as error:
            return _Raised(error)

    with attempts.suspended():
        value = ask()
    source, path = guards.answer(ask), f"{function.__name__}()"
    if not isinstance(value, _Raised):
        return outside.bring(value, source, path)
    guards.equal(source.through(str), str(value), path)
    exceptions.throw(value.error.with_traceback(None))


class _Uncached(attempts.PerAttempt):
    def __init__(self) -> None:
        self.running: set[int] = set()


_uncached = _Uncached()


def _without_its_cache(function: Any, args: Args, kwargs: Keywords) -> object:
    """A package's function of numbers, if it has no effects and no recursion. Otherwise UNBOUND.

    Its user cannot move it inside, and a call of the host would cost far more than it saves.
    """
    inner, values = getattr(function, "__wrapped__", None), (*args, *kwargs.values())
    is_theirs = inspect.isfunction(inner) and installed.package_at(inner.__code__.co_filename)
    are_plain = all(mixed.is_numeric(x) or operations.are_simple(x) for x in values)
    if not (is_theirs and are_plain) or id(function) in _uncached.running:
        return storage.UNBOUND
    _uncached.running.add(id(function))
    try:
        with flow.Trial() as trial:
            start = heap.moment()
            result = calls.call(outside.adopt(inner, function.__name__), *args, **kwargs)
            places = (x for x in heap.changed(start) if x.key is not heap.KNOWN)
            has_written = any(not heap.is_fresh(place.owner, start) for place in places)
            if has_written or any(op.name == "host_call" for op in trial.region.block.walk()):
                trial.abandon()
                return storage.UNBOUND
    finally:
        _uncached.running.remove(id(function))
    if stale_caches.may_be_stale(function):
        what = f"the memoised `{function.__name__}`, whose cache is older than a setting it reads"
        raise Refusal(what, "Call its `cache_clear`, or call it through `host_call`.", values)
    for leaf in protocol.leaves(result):
        if isinstance(leaf, records.Memory) or anatomy.is_object(leaf):
            what = f"a change to what the memoised `{function.__name__}` has given"
            heap.sealed(leaf, what, "Take a copy, and change that.")
    return result


@callees.rule_for(Group.CODE(python_internals.DISPATCH_CODE))
def _dispatch(function: Any, args: Args, kwargs: Keywords) -> object:
    chosen = _call_memoised(function.dispatch, (type_of(choices.single(args[0])),), {})
    return calls.call(chosen, *args, **kwargs)


serves(logging.getLogger)(lambda *name: _call_memoised(logging.getLogger, name, {}))
