"""Sequences of numbers whose types differ by path, on their way to becoming one array.

Only the dtype of the whole matters, so it takes one branch for each dtype, however many they are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.runtime import number_types
from tostatic.runtime.number_types import Variant
from tostatic.stage.containers import lists
from tostatic.stage.containers.rows import Column, Rows
from tostatic.stage.core import calls, choices
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, number_prelude
from tostatic.stage.numbers.mixed import Mixed

Promotion = Callable[[Sequence[Variant]], Variant]


def by_numpy(variants: Sequence[Variant]) -> Variant:
    return number_types.of_kind(np.result_type(*(x.dtype for x in variants)).type)


def by_jax(variants: Sequence[Variant]) -> Variant:
    return mixed.jax_result(variants)


def holds_mixed(value: Any) -> bool:
    return _items(value) is not None and any(map(_is_mixed, _leaves(value)))


def unified(value: Any, promote: Promotion) -> Any:
    """A nest of lists that makes the same array as `value`, and holds no `Mixed`."""
    if not holds_mixed(value):
        return value
    # The numbers of one type come first, since they may settle the matter.
    leaves = sorted(_leaves(value), key=_is_mixed)
    variant = choices.single_of([promote, *leaves], lambda: _common_type(leaves, promote))
    return _converted(value, variant)


def sort_keys(rows: Rows) -> list[Any] | None:
    """Arrays that sort as the items do, if there are any. The first matters most."""
    if not rows.data or not all(column.variants for column in rows.plan.columns):
        return None
    rows.require_unchanged()
    keys = []
    for data, whole in zip(rows.in_order(), rows.whole_columns()):
        keys.append(wide := data[0])
        for flag, option in mixed.options(whole):
            is_weak = mixed.is_constant(option) and type(option) is float
            if mixed.holds(wide.dtype, option) or (is_weak and len(whole.options) == 2):
                continue  # NumPy rounds a Python float before it compares, too.
            if (mixed.variant_of(option).dtype, wide.dtype) != (np.int64, np.float64):
                return None
            own = mixed.converted(option, np.dtype(np.int64))
            keys.append(jnp.where(flag, own - wide.astype(np.int64), 0))  # What rounding has lost.
    return rows.cut(keys)


def _items(value: Any) -> Sequence[Any] | Rows | None:
    value = lists.listed(choices.narrow(value))
    if type(value) in lists.SEQUENCES:
        held = lists.contents(value)
        return held if isinstance(held, Rows) else held.data
    return value if isinstance(value, tuple) else None


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(items := _items(value), Rows):
        yield items
    elif items is not None:
        for item in items:
            yield from _leaves(item)
    elif mixed.is_numeric(value := choices.narrow(value)):
        yield value


def _is_mixed(leaf: Any) -> bool:
    if isinstance(leaf, Rows):
        return any(column.variants[1:] for column in leaf.plan.columns)
    return isinstance(leaf, Mixed)


def _alternatives(leaf: Any) -> Iterator[list[tuple[Flag, Variant | None]]]:
    """Lists of which exactly one entry holds: a type that is there, or None for none."""
    if not isinstance(leaf, Rows):
        options = choices.possible(leaf) if isinstance(leaf, Mixed) else [(True, leaf)]
        yield [(flag, mixed.variant_of(x).any_value) for flag, x in options]
        return
    is_item = jnp.arange(leaf.plan.capacity) < indices.data(leaf.length)
    for column, whole in zip(leaf.plan.columns, leaf.whole_columns()):
        for variant, (flags, _) in zip(column.variants, mixed.options(whole)):
            is_there = (flags & is_item).any()
            yield [(is_there, variant.any_value), (~is_there, None)]


def _common_type(leaves: Sequence[Any], promote: Promotion) -> Any:
    states: dict[Variant | None, Flag] = {None: True}
    for options in (x for leaf in leaves for x in _alternatives(leaf)):
        after: dict[Variant | None, list[Flag]] = {}
        for state, flag in states.items():
            news = [promote([x, state or x]) if x else state for _, x in options]
            for new, (own, _) in zip(news, options if len(set(news)) > 1 else [(True, None)]):
                after.setdefault(new, []).append(indices.both(flag, own))
        states = {state: mixed.either(flags) for state, flags in after.items()}
    # An empty list has had a branch of its own, unless it makes the same array as the widest.
    widest = promote([state for state in states if state])
    found: dict[Variant, list[Flag]] = {}
    for state, flag in states.items():
        found.setdefault((state or widest)._replace(is_weak=False), []).append(flag)
    if len(found) == 1:
        return next(iter(found))
    return Choice(tuple((mixed.either(flags), variant) for variant, flags in found.items()))


def _converted(value: Any, variant: Variant) -> Any:
    def convert(number: Any) -> Any:
        data = mixed.converted(number, variant.dtype)
        return jnp.asarray(data) if variant.kind is jax.Array else mixed.number_as(variant, data)

    if isinstance(items := _items(value), Rows):
        return lists.new(list, _converted_rows(items, variant))
    if items is not None:
        parts = [_converted(item, variant) for item in items]
        return tuple(parts) if isinstance(items, tuple) else lists.new_list(parts)
    return convert(value) if isinstance(value := choices.narrow(value), Mixed) else value


def _converted_rows(rows: Rows, variant: Variant) -> Rows:
    data, columns = list(rows.in_order()), list(rows.plan.columns)
    for i, whole in enumerate(rows.whole_columns()):
        if isinstance(whole, Mixed):
            data[i] = (mixed.converted(whole, variant.dtype),)
            columns[i] = Column.of_numbers((variant,))
    plan = rows.plan._replace(columns=tuple(columns))
    return dataclasses.replace(rows, data=tuple(data), start=0, plan=plan)


def as_stored(items: object, dtype: np.dtype[Any]) -> Any:
    return calls.call(number_prelude.each_as_stored, items, dtype) if holds_mixed(items) else items
