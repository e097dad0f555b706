"""Builtins that need no loop, and what the prelude cannot say in Python."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import sys
import types
import typing
from typing import Any

import jax
import numpy as np

from tostatic import spec
from tostatic.checks import Failure
from tostatic.errors import Refusal, RunError
from tostatic.stage import (
    anatomy,
    array_attributes,
    arrays,
    attributes,
    calls,
    containers,
    foreign,
    iteration,
    loops,
    numbers,
    numpy_calls,
    operators,
    prelude,
    rows,
)
from tostatic.stage.libraries import serves
from tostatic.stage.state import now
from tostatic.stage.storage import CONTENTS
from tostatic.stage.values import (
    JAX_ARRAY,
    UNBOUND,
    Record,
    Scalar,
    Text,
    is_jax,
    is_tracer,
    needs_constant,
    record,
    type_of,
)


def _constant(value: Any) -> Any:
    return foreign.Bridge("constant").export(value)


@serves(isinstance)
def _isinstance(value: Any, kinds: Any) -> bool:
    value = now.flow.single(value)
    if isinstance(value, (Record, prelude.Namespace)):
        return now.flow.attempt(
            issubclass, dict if isinstance(value, prelude.Namespace) else type_of(value), kinds
        )
    if isinstance(value, iteration.Generator) and now.flow.attempt(
        issubclass, types.GeneratorType, kinds
    ):
        return True
    return (
        now.flow.attempt(isinstance, value, kinds)
        if not is_jax(value)
        else now.flow.attempt(issubclass, JAX_ARRAY, kinds)
    )


@serves(type)
def _type(value: Any, *rest: Any) -> Any:
    if rest:
        raise calls.refusal(type)
    return JAX_ARRAY if is_jax(value := now.flow.single(value)) else type_of(value)


serves(typing.cast)(lambda _, value: value)
serves(callable)(lambda value: callable(now.flow.single(value)))
serves(getattr)(
    lambda owner, name, default=UNBOUND: attributes.load(owner, _constant(name), default)
)
serves(setattr)(lambda owner, name, value: attributes.store(owner, _constant(name), value))
serves(delattr)(lambda owner, name: attributes.store(owner, _constant(name), UNBOUND))
serves(vars)(lambda owner: attributes.load(owner, "__dict__"))
serves(super)(lambda kind, owner: attributes.Super(kind, owner))
serves(slice)(lambda *ends: slice(*ends))
serves(tuple)(lambda items=(): tuple(iteration.items_of(items)))
serves(frozenset)(lambda items=(): frozenset(map(containers.as_key, iteration.items_of(items))))
serves(spec.loop_options)(
    lambda *args, **kwargs: loops.set_options(
        **spec.checked_options(*_constant(args), **dict(_constant(tuple(kwargs.items()))))
    )
)

for _kind in (property, staticmethod, classmethod, functools.cached_property):
    serves(_kind)(lambda *args, _kind=_kind, **kwargs: now.heap.born(_kind(*args, **kwargs)))


@serves(functools.partial)
def _partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = now.heap.born(functools.partial(now.flow.single(function), *args, **kwargs))
    now.heap.born(made.keywords)
    return made


@serves(functools.update_wrapper)
def _update_wrapper(wrapper: Any, wrapped: Any, *args: Any, **kwargs: Any) -> Any:
    return functools.update_wrapper(wrapper, now.flow.single(wrapped), updated=())


@serves(dataclasses.dataclass)
def _dataclass(kind: Any = None, /, **options: Any) -> Any:
    if kind is None:
        return lambda kind: _dataclass(kind, **options)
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


def _to_number(function: Any, method: str) -> None:
    def rule(*args: Any, **kwargs: Any) -> Any:
        args = tuple(map(now.flow.single, args))
        value = args[0] if args else None
        if isinstance(value, Text):
            raise needs_constant(value, "is a string that is read as a number")
        if anatomy.is_object(value) and (own := attributes.special(value, method)) is not None:
            return calls.call(own, *args[1:], **kwargs)
        if function is round and is_jax(value):
            return foreign.call(round, args, kwargs)
        data: Any = value.data if isinstance(value, Scalar) else value
        if function is int and is_tracer(data) and not data.ndim and data.dtype.kind in "bi":
            return numbers.as_index(data)
        return operators.on_python_numbers(function, *args, **kwargs)

    serves(function)(rule)


for _function in (int, float, complex, round):
    _to_number(_function, f"__{_function.__name__}__")


@serves(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return (
        operators.apply(operator.pow, base, exp)
        if mod is None
        else operators.on_python_numbers(pow, base, exp, mod)
    )


def _extreme(beats: Any, of_indices: Any) -> Any:
    def rule(*args: Any, **kwargs: Any) -> Any:
        values = list(map(now.flow.narrow, args))
        kinds = set(map(type_of, values))
        are_indices = kinds <= {int, np.int64} and all(numbers.fits(x, int) for x in values)
        if len(args) < 2 or kwargs or not are_indices or Scalar not in map(type, values):
            return calls.call(prelude.extreme, beats, args[0] if len(args) == 1 else args, **kwargs)
        # Unlike a branch, this keeps what is known of the bounds.
        result = functools.reduce(of_indices, map(operators.index, values))
        return numbers.scalar(numbers.data(result), numbers.kind_of_sum(list(kinds)))

    return rule


serves(min)(_extreme(operator.lt, numbers.minimum))
serves(max)(_extreme(operator.gt, numbers.maximum))


# Contexts


@record
class Managed(Record):
    """What a `contextlib.contextmanager` function gives."""

    generator: Any


@serves(contextlib._GeneratorContextManager)  # type: ignore[attr-defined]
def _managed(function: Any, args: Any, kwargs: Any) -> Managed:
    return Managed(calls.call(function, *args, **containers.as_items(kwargs).data))


@serves(sys.exc_info)
def _exc_info() -> tuple[Any, ...]:
    caught = now.flow.caught
    return (type(caught[-1]), caught[-1], None) if caught else (None, None, None)


@serves(np.errstate)
def _errstate(**modes: Any) -> Any:
    if any(mode not in ("ignore", "warn", None) for mode in modes.values()):
        what = "an `np.errstate` that acts on floating-point errors, which XLA does not report"
        raise Refusal(what, "Test the operands or the result yourself, with `np.isfinite`.")
    return calls.call(contextlib.nullcontext)


@serves(jax.device_get)
def _device_get(value: Any) -> Any:
    return calls.call(
        jax.tree.map, lambda x: array_attributes.as_numpy(x) if is_jax(x) else x, value
    )


serves(jax.block_until_ready)(lambda value: value)


# For the prelude


def refuse(what: str, advice: str) -> None:
    raise Refusal(what, advice)


def is_same_object(a: Any, b: Any) -> bool:
    """The shortcut that containers take before they compare two items."""
    return a is b


def replace_contents(items: Any, other: Any) -> None:
    now.heap.write(items, CONTENTS, containers.contents(other))


def sorting_order(keys: Any, reverse: Any) -> Any:
    """The positions of `keys` in sorted order, with ties in their own order."""
    reverse = bool(_constant(reverse))
    try:
        constants = _constant(keys)
    except Refusal:
        pass
    else:
        with now.suspended():
            return tuple(
                now.flow.attempt(
                    sorted, range(len(constants)), key=constants.__getitem__, reverse=reverse
                )
            )
    held = containers.contents(keys)
    table = held if isinstance(held, rows.Rows) else rows.from_items(held.data, numbers_only=True)
    if table is None or any(column.shape for column in table.plan.columns):
        return sorting_order(calls.call(prelude.ranks, keys), reverse)
    # Stable sorts, from the last key to the first. A reverse sort is that of the reversed list.
    step = slice(None, None, -1 if reverse else 1)
    order = operators.get_item(numpy_calls.call(np.arange, (table.length,), {}), step)
    for column in map(arrays.new_array, reversed(table.stacked())):
        has_nan = operators.truth(
            numpy_calls.call(np.any, (numpy_calls.call(np.isnan, (column,), {}),), {})
        )
        now.flow.check(
            now.flow.negate(has_nan), Failure(RunError, "a NaN has no place in a sorted list")
        )
        ranks = numpy_calls.call(
            np.argsort, (operators.get_item(column, order),), {"kind": "stable"}
        )
        order = operators.get_item(order, ranks)
    return operators.get_item(order, step)
