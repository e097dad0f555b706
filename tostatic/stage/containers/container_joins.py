"""How containers merge where paths join, if their lengths or their keys differ."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tostatic.base import dtypes
from tostatic.ir.program import Type
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.containers import contents, rows
from tostatic.stage.core import aliases, guesses, heap
from tostatic.stage.core.join import Arrival, Join, Merging, Path
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.records import Poison
from tostatic.stage.numbers import growth, indices

if TYPE_CHECKING:
    from tostatic.stage.containers.rows import Plan

_FEW_KEY_SETS = 4


def _is_sequence(value: Any) -> bool:
    is_items = isinstance(value, Items) and isinstance(value.data, (list, collections.deque))
    return is_items or isinstance(value, rows.Rows)


def merging(join: Join, held: object) -> Merging:
    return dataclasses.replace(join.by_structure(held), regroup=_regroup)


def _regroup(join: Join, sources: Sequence[Arrival], kinds: list[Merging]) -> list[Merging]:
    """Lists of different lengths become rows if they can. A table on one path is one on all."""
    if any(isinstance(source.value, contents.Table) for source in sources) or _has_many_key_sets(
        sources
    ):
        are_held = [isinstance(source.value, (Items, contents.Table)) for source in sources]
        return [Merging(_merge_tables) if is_held else k for is_held, k in zip(are_held, kinds)]
    members = [source for source in sources if _is_sequence(source.value)]
    lengths = {len(s.value.data) if isinstance(s.value, Items) else None for s in members}
    if len(lengths) < 2 and None not in lengths:
        return kinds
    plan = rows.plan_for(*_parts_of(members))
    tags = [tag for column in plan.columns for tag in column.tags] if plan else []
    if any(heap.is_fresh(rows.TAGS.values[tag], join.start) for tag in tags):
        # The join may put another object in its place, which a tag would not follow.
        return [Merging(_unlike) if _is_sequence(s.value) else k for s, k in zip(sources, kinds)]
    if plan is None and not join.loop:
        apart = [Merging(_merge_rows, (i,)) for i in range(len(kinds))]
        return [
            own if isinstance(s.value, rows.Rows) else k for s, k, own in zip(sources, kinds, apart)
        ]
    kind = Merging(_merge_rows if plan else _unlike)
    return [kind if _is_sequence(source.value) else k for source, k in zip(sources, kinds)]


def _has_many_key_sets(sources: Sequence[Arrival]) -> bool:
    """As options of a choice, the subsets of a few keys would soon be too many."""
    held = [source.value for source in sources if isinstance(source.value, Items)]
    layouts = {items.layout for items in held if isinstance(items.data, (dict, set))}
    return len(layouts) > _FEW_KEY_SETS and guesses.make(Guess(Bet.TABLE))


def _merge_tables(join: Join, sources: Sequence[Arrival]) -> contents.Table:
    return join.part_by_part([source.having(contents.as_table(source.value)) for source in sources])


def _flats(source: Arrival) -> list[rows.Flat]:
    items = source.value.values if isinstance(source.value, Items) else []
    return [rows.Flat(item, source.path.moment) for item in items]


def _parts_of(sources: Sequence[Arrival]) -> tuple[list[rows.Rows], list[rows.Flat]]:
    held = [source.value for source in sources if isinstance(source.value, rows.Rows)]
    return held, [flat for source in sources for flat in _flats(source)]


def _unlike(join: Join, sources: Sequence[Arrival]) -> Poison:
    return Poison(*rows.why_no_rows(), join.causes)


def _sized(join: Join, values: Sequence[Any], plan: Plan) -> Plan:
    plans = [value.plan for value in values if isinstance(value, rows.Rows)]
    mosts = [x.plan.most if isinstance(x, rows.Rows) else len(x.data) for x in values]
    loop = join.loop
    for outer in plans:
        if outer.loop and outer.loop.is_open and outer.loop is not loop:
            return outer._replace(columns=plan.columns, most=max(mosts))
    capacities = [x.plan.capacity if isinstance(x, rows.Rows) else len(x.data) for x in values]
    if not loop:
        return plan._replace(capacity=max(capacities), most=max(mosts))
    # Only attempts that began with no room for growth show how much one trip adds.
    grown = (i for i, x in enumerate(values) if getattr(x, "plan", plan).grown_for is loop)
    seen = min(
        next(grown, len(values)),
        loop.growing.get(join.place.serial if join.place else 0, len(values)),
    )
    gain = max(mosts[:seen]) - mosts[0] if math.isfinite(mosts[0]) else math.inf
    if gain and join.place and len(set(capacities)) > 3:  # It is made anew, longer, on each trip.
        loop.growing[join.place.serial] = seen
    capacity = max(loop.capacity(capacities[0], gain), *capacities[:seen], 1)
    size = sum(
        math.prod(dtypes.sample_shape(column.shape)) * column.dtype.itemsize
        for column in plan.columns
    )
    growth.require_memory(capacity * size)
    most = mosts[0] + gain * (loop.trips or math.inf) if gain else mosts[0]
    return plan._replace(capacity=capacity, most=most, loop=loop, grown_for=loop if gain else None)


def _merge_rows(join: Join, sources: Sequence[Arrival]) -> rows.Rows:
    plan = rows.plan_for(*_parts_of(sources))
    assert plan
    plan = _sized(join, [source.value for source in sources], plan)
    causes, join.after_loop[_settle_lengths] = join.causes, None
    makers, starts, lengths, tokens = (list[Any]() for _ in range(4))
    for source in sources:
        if isinstance(held := source.value, rows.Rows):
            make = functools.partial(_fitted_column, held, plan)
            start = held.start if held.plan.capacity == plan.capacity else 0
            length, token = held.length, held.token
        else:
            flats = _flats(source)
            make, start, length = functools.partial(rows.stack, flats, plan), 0, len(flats)
            token = rows.new_token([part for flat in flats for part in flat.mutable], causes)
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
    start = indices.merge_index(join, starts, plan.capacity)
    least = int(all(indices.bounds(source.value)[0] > 0 for source in lengths))
    length = indices.merge_index(join, lengths, plan.capacity, least)
    forced, join.forced = join.forced, False
    token, join.forced = join.by_value(tokens), forced
    aliases.links.untracked[id(token)] = rows.after_write(causes)
    return rows.Rows(data, start, length, token, plan)


def _fitted_column(held: rows.Rows, plan: Plan, position: int) -> Any:
    return held.fitted(plan).data[position]


def _settle_lengths(header: Join, ends: Sequence[Path]) -> None:
    """A counted loop that appends as many items on each trip leaves a length that is known."""
    loop = header.loop
    assert loop
    trips = loop.trips or 0
    owners = [place.owner for place in header.writes if place.key is CONTENTS]
    for place in (heap.place(owner, CONTENTS) for owner in owners if loop.exact and ends):
        held, first = place.get(), place.at(header.start)
        before = len(first.data) if isinstance(first, Items) else getattr(first, "length", UNBOUND)
        last = [place.at(end.moment) for end in ends]
        if isinstance(before, int) and all(isinstance(x, rows.Rows) for x in (held, *last)):
            gains = {indices.difference(x.length, held.length) for x in last}
            if len(gains) == 1 and (gain := gains.pop()) is not None:
                length = before + gain * trips
                if 0 <= length <= held.plan.capacity:
                    heap.assign(place, dataclasses.replace(held, length=length))
