"""How containers merge where paths join, if their lengths or their keys differ."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tostatic.ir.program import Type
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage import growth, numbers, symbols, table_values
from tostatic.stage.rows import Flat, Plan, Rows, new_token, plan_for, spoiled, stack, why_no_rows
from tostatic.stage.state import Guess, now
from tostatic.stage.table_values import Table
from tostatic.stage.trace import DATA
from tostatic.stage.values import Poison

if TYPE_CHECKING:
    from tostatic.stage.join import Join, Path, Source


_FEW_KEY_SETS = 4


def _is_sequence(value: Any) -> bool:
    is_items = isinstance(value, Items) and isinstance(value.data, (list, collections.deque))
    return is_items or isinstance(value, Rows)


def regroup(join: Join, sources: Sequence[Source], kinds: list[Any]) -> list[Any]:
    """Lists of different lengths become rows if they can. A table on one path is one on all."""
    if any(isinstance(source.value, Table) for source in sources) or _has_many_key_sets(sources):
        are_held = [isinstance(source.value, (Items, Table)) for source in sources]
        return [(_merge_tables,) if is_held else k for is_held, k in zip(are_held, kinds)]
    members = [source for source in sources if _is_sequence(source.value)]
    lengths = {len(s.value.data) if isinstance(s.value, Items) else None for s in members}
    if len(lengths) < 2 and None not in lengths:
        return kinds
    plan = plan_for(*_parts_of(members))
    tags = [tag for column in plan.columns for tag in column.tags] if plan else []
    if any(now.heap.is_fresh(now.flow.tagged[tag], join.start) for tag in tags):
        # The join may put another object in its place, which a tag would not follow.
        return [(_unlike,) if _is_sequence(s.value) else k for s, k in zip(sources, kinds)]
    if plan is None and not join.loop:
        apart = [(_merge_rows, i) for i in range(len(kinds))]
        return [own if isinstance(s.value, Rows) else k for s, k, own in zip(sources, kinds, apart)]
    kind = (_merge_rows if plan else _unlike,)
    return [kind if _is_sequence(source.value) else k for source, k in zip(sources, kinds)]


def _has_many_key_sets(sources: Sequence[Source]) -> bool:
    """As options of a choice, the subsets of a few keys would soon be too many."""
    held = [source.value for source in sources if isinstance(source.value, Items)]
    layouts = {items.layout for items in held if isinstance(items.data, (dict, set))}
    return len(layouts) > _FEW_KEY_SETS and now.guess(Guess("table", None))


def _merge_tables(join: Join, sources: Sequence[Source]) -> Table:
    return join.part_by_part(
        [source.having(table_values.as_table(source.value)) for source in sources]
    )


def _flats(source: Source) -> list[Flat]:
    items = source.value.values if isinstance(source.value, Items) else []
    return [Flat(item, source.path.moment) for item in items]


def _parts_of(sources: Sequence[Source]) -> tuple[list[Rows], list[Flat]]:
    rows = [source.value for source in sources if isinstance(source.value, Rows)]
    return rows, [flat for source in sources for flat in _flats(source)]


def _unlike(join: Join, sources: Sequence[Source]) -> Poison:
    join.outline.append("unlike")
    return Poison(*why_no_rows(), join.loop.needs if join.loop else DATA)


def _sized(join: Join, values: Sequence[Any], plan: Plan) -> Plan:
    plans = [value.plan for value in values if isinstance(value, Rows)]
    mosts = [x.plan.most if isinstance(x, Rows) else len(x.data) for x in values]
    loop = join.loop
    for outer in plans:
        if outer.loop and outer.loop.is_open and outer.loop is not loop:
            return outer._replace(columns=plan.columns, most=max(mosts))
    capacities = [x.plan.capacity if isinstance(x, Rows) else len(x.data) for x in values]
    if not loop:
        return plan._replace(capacity=max(capacities), most=max(mosts))
    # Only attempts that began with no room for growth show how much one trip adds.
    grown = (i for i, x in enumerate(values) if getattr(x, "plan", plan).grown_for is loop)
    seen = min(next(grown, len(values)), loop.growing.get(join.place, len(values)))
    gain = max(mosts[:seen]) - mosts[0] if math.isfinite(mosts[0]) else math.inf
    if gain and join.place and len(set(capacities)) > 3:  # It is made anew, longer, on each trip.
        loop.growing[join.place] = seen
    capacity = max(loop.capacity(capacities[0], gain), *capacities[:seen], 1)
    size = sum(
        math.prod(symbols.sample(column.shape)) * column.dtype.itemsize for column in plan.columns
    )
    growth.require_memory(capacity * size)
    most = mosts[0] + gain * (loop.trips or math.inf) if gain else mosts[0]
    return plan._replace(capacity=capacity, most=most, loop=loop, grown_for=loop if gain else None)


def _merge_rows(join: Join, sources: Sequence[Source]) -> Rows:
    plan = plan_for(*_parts_of(sources))
    assert plan
    plan = _sized(join, [source.value for source in sources], plan)
    join.outline.append((plan.layout.outline, plan.columns, plan.grown_for))
    needs = join.loop.needs if join.loop else DATA
    makers, starts, lengths, tokens = (list[Any]() for _ in range(4))
    for source in sources:
        if isinstance(rows := source.value, Rows):
            make = functools.partial(_fitted_column, rows, plan)
            start = rows.start if rows.plan.capacity == plan.capacity else 0
            length, token = rows.length, rows.token
        else:
            flats = _flats(source)
            make, start, length = functools.partial(stack, flats, plan), 0, len(flats)
            token = new_token([part for flat in flats for part in flat.mutable], needs)
        for column, value in zip((makers, starts, lengths, tokens), (make, start, length, token)):
            column.append(source.having(value))
    makers = [source.having(functools.cache(source.value)) for source in makers]

    def array(i: int, k: int, shape: tuple[int, ...], dtype: Any) -> Any:
        type = Type((plan.capacity, *shape), dtype)
        return join.phi(type, makers, lambda make: make(i)[k])

    data = tuple(
        tuple(array(i, k, *type) for k, type in enumerate(column.types))
        for i, column in enumerate(plan.columns)
    )
    start = numbers.merge_index(join, starts, plan.capacity)
    least = int(all(numbers.bounds(source.value)[0] > 0 for source in lengths))
    join.outline.append(least)
    length = numbers.merge_index(join, lengths, plan.capacity, least)
    forced, join.forced = join.forced, False
    token, join.forced = join.by_value(tokens), forced
    now.heap.vague[id(token)] = spoiled(needs)
    return Rows(data, start, length, token, plan)


def _fitted_column(rows: Rows, plan: Plan, position: int) -> Any:
    return rows.fitted(plan).data[position]


def after_loop(loop: Any, header: Join, ends: Sequence[Path]) -> None:
    """A counted loop that appends as many items on each trip leaves a length that is known."""
    owners = [place.owner for place in header.writes if place.key is CONTENTS]
    for place in (now.heap.place(owner, CONTENTS) for owner in owners if loop.exact and ends):
        rows, first = place.get(), place.at(header.start)
        before = len(first.data) if isinstance(first, Items) else getattr(first, "length", UNBOUND)
        last = [place.at(end.moment) for end in ends]
        if isinstance(before, int) and all(isinstance(x, Rows) for x in (rows, *last)):
            gains = {numbers.difference(x.length, rows.length) for x in last}
            if len(gains) == 1 and (gain := gains.pop()) is not None:
                length = before + gain * loop.trips
                if 0 <= length <= rows.plan.capacity:
                    now.heap.assign(place, dataclasses.replace(rows, length=length))
