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
from tostatic.sizes.padded import Padded
from tostatic.stage.containers import lists
from tostatic.stage.containers.columns import LongInts, Numbers
from tostatic.stage.containers.contents import Edited, held_by
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import calls, choices
from tostatic.stage.core.protocol import of
from tostatic.stage.core.records import Choice
from tostatic.stage.core.trace import Flag
from tostatic.stage.numbers import indices, mixed, number_prelude
from tostatic.stage.numbers.long_ints import LongInt

Promotion = Callable[[Sequence[Variant]], Variant]


def by_numpy(variants: Sequence[Variant]) -> Variant:
    return number_types.of_kind(np.result_type(*(x.dtype for x in variants)).type)


def holds_mixed(value: object) -> bool:
    is_sequence = _items(value) is not None or lists.rows_of(value) is not None
    return is_sequence and any(map(_is_mixed, _leaves(value)))


def holds_long(value: object) -> bool:
    """Whether it is a long int, or a nest of sequences with one."""
    if rows := lists.rows_of(value):
        return any(isinstance(column, LongInts) for column in rows.plan.columns)
    return isinstance(choices.narrow(value), LongInt) or any(map(holds_long, _items(value) or ()))


def needs_cast(value: object) -> bool:
    """Whether its numbers must each be converted, to make an array of a given dtype."""
    return holds_mixed(value) or holds_long(value)


def unified(value: object, promote: Promotion) -> object:
    """A nest of lists that makes the same array as `value`, and holds no `Mixed`."""
    if lists.rows_of(value) and holds_long(value):
        return calls.call(number_prelude.each_narrowed, value)
    if not holds_mixed(value):
        return value

    def derive() -> Variant | Choice:
        # The numbers of one type come first, since they may settle the matter.
        return _common_type(sorted(map(_as_leaf, _leaves(value)), key=_is_mixed), promote)

    return _converted(value, choices.single_of([promote, *_leaves(value)], derive))


def sort_keys(rows: Rows) -> list[jax.Array | Padded] | None:
    """Arrays that sort as the items do, if there are any. The first matters most."""
    if not rows.data or not all(column.variants for column in rows.plan.columns):
        return None
    rows.require_unchanged()
    keys = []
    for data, whole in zip(rows.in_order(), _whole_columns(rows)):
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


def _whole_columns(rows: Rows) -> list[Any]:
    """In order. One of numbers is given as if it were one number, whose data are arrays."""
    pairs = zip(rows.in_order(), rows.plan.columns)
    return [mixed.unpack(x, column.variants) if column.variants else x[0] for x, column in pairs]


def _items(value: object) -> Sequence[object] | None:
    """Those of a tuple, a list or a deque, if their number is fixed."""
    value = lists.list_behind(choices.narrow(value))
    if type(value) in lists.SEQUENCES:
        return lists.contents(value).data if held_by(value).is_fixed else None
    return value if isinstance(value, tuple) else None


def _leaves(value: object) -> Iterator[object]:
    """The numbers in a nest of sequences, and the `Rows` of those whose length is not fixed."""
    if (items := _items(value)) is not None:
        for item in items:
            yield from _leaves(item)
    elif rows := lists.rows_of(value):
        yield lists.edited_in(lists.list_behind(choices.narrow(value))) or rows
    elif mixed.is_numeric(value := choices.narrow(value)):
        yield value


def _as_leaf(leaf: object) -> object:
    """The rows of edited contents are made anew for each try of a step."""
    return leaf.as_rows() if isinstance(leaf, Edited) else leaf


def _is_mixed(leaf: object) -> bool:
    return bool(of(_as_leaf(leaf)).number_types())


def _alternatives(leaf: object) -> Iterator[list[tuple[Flag, Variant | None]]]:
    """Lists of which exactly one entry holds: a type that is there, or None for none."""
    if not isinstance(leaf, Rows):
        yield [(flag, mixed.variant_of(x).any_value) for flag, x in choices.open_options(leaf)]
        return
    is_item = leaf.used_rows()
    for column, whole in zip(leaf.plan.columns, _whole_columns(leaf)):
        for variant, (flags, _) in zip(column.variants, mixed.options(whole)):
            is_there = (flags & is_item).any()
            yield [(is_there, variant.any_value), (~is_there, None)]


def _common_type(leaves: Sequence[object], promote: Promotion) -> Variant | Choice:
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


def _converted(value: object, variant: Variant) -> object:
    if rows := lists.rows_of(value):
        return lists.new(list, _converted_rows(rows, variant))
    if (items := _items(value)) is not None:
        parts = [_converted(item, variant) for item in items]
        return tuple(parts) if isinstance(items, tuple) else lists.new_list(parts)
    if not choices.is_mixed(value := choices.narrow(value)):
        return value
    data = mixed.converted(value, variant.dtype)
    return jnp.asarray(data) if variant.kind is jax.Array else mixed.number_as(variant, data)


def _converted_rows(rows: Rows, variant: Variant) -> Rows:
    data, columns = list(rows.in_order()), list(rows.plan.columns)
    for i, whole in enumerate(_whole_columns(rows)):
        if choices.is_mixed(whole):
            data[i] = (mixed.converted(whole, variant.dtype),)
            columns[i] = Numbers.of_types((variant,))
    plan = rows.plan._replace(columns=tuple(columns))
    return dataclasses.replace(rows, data=tuple(data), start=0, plan=plan)


def as_stored(items: object, dtype: np.dtype) -> object:
    return calls.call(number_prelude.each_as_stored, items, dtype) if needs_cast(items) else items
