"""How containers merge where paths join, if their lengths or their keys differ."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tostatic.ir.program import Type
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.containers import columns, contents, rows
from tostatic.stage.containers.columns import Layout
from tostatic.stage.containers.item_layouts import FlatItem
from tostatic.stage.core import aliases, guesses, heap
from tostatic.stage.core.arrivals import Arrival, Path
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.moving import MOVE, Unlike
from tostatic.stage.core.records import Poison
from tostatic.stage.core.trace import Traced
from tostatic.stage.numbers import growth, indices

_FEW_KEY_SETS = 4  # As options of a choice, the subsets of a few keys would soon be too many.
_FEW_LENGTHS = 2


def into_tables(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    """A dict or a set moves to the arena if it has too many sets of keys."""
    layouts = {s.value.layout for s, x in zip(sources, mergings) if x.regroup is into_tables}
    if len(layouts) > _FEW_KEY_SETS and guesses.make(MOVE):
        raise Unlike
    return mergings


def into_rows(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    """Lists of different lengths become rows if they can."""
    members = {i: sources[i] for i, x in enumerate(mergings) if x.regroup is into_rows}
    held = {i: contents.wrapped(source.value) for i, source in members.items()}
    are_fixed = all(x.is_fixed for x in held.values())
    if are_fixed and len({x.get_length() for x in held.values()}) == 1:
        return mergings
    plan = _common_plan(list(members.values()))
    lengths = {x.get_length() if x.is_fixed else None for x in held.values()}
    if plan is None and (None in lengths or len(lengths) > _FEW_LENGTHS) and guesses.make(MOVE):
        raise Unlike
    if plan is None and not join.loop:  # They stay a choice.
        new = {i: Merging(_merge_rows, (i,)) for i in held if not held[i].is_fixed}
    else:
        # The join may put another object in the place of a new one, which a tag would not follow.
        tagged = [x for column in plan.columns for x in column.tagged] if plan else []
        fits = plan and not any(heap.is_fresh(x, join.start) for x in tagged)
        if not fits and guesses.make(MOVE):
            raise Unlike
        new = dict.fromkeys(held, Merging(_merge_rows if fits else _unlike))
    return [new.get(i, merging) for i, merging in enumerate(mergings)]


def _flats(source: Arrival) -> list[FlatItem]:
    return [FlatItem(item, source.path.moment) for item in source.value.data]


def _common_plan(sources: Sequence[Arrival]) -> rows.RowPlan | None:
    fixed = [source for source in sources if contents.wrapped(source.value).is_fixed]
    plans = [s.value.plan for s in sources if not contents.wrapped(s.value).is_fixed]
    return rows.plan_for(plans, [flat for source in fixed for flat in _flats(source)])


def _unlike(join: Join, sources: Sequence[Arrival]) -> Poison:
    return Poison(*rows.why_no_rows(), join.causes)


def _with_room(join: Join, plan: rows.RowPlan, held: Sequence[Items | rows.Rows]) -> rows.RowPlan:
    """`plan`, with the capacity that these lists need."""
    own = [
        rows.RowPlan(Layout(), (), len(x.data), len(x.data)) if isinstance(x, Items) else x.plan
        for x in held
    ]
    loop, mosts, capacities = join.loop, [x.most for x in own], [x.capacity for x in own]
    for outer in own:
        if outer.loop and outer.loop.is_open and outer.loop is not loop:
            return outer._replace(
                columns=plan.columns, most=max(mosts), has_repeats=plan.has_repeats
            )
    if not loop:
        return plan._replace(capacity=max(capacities), most=max(mosts))
    # Only attempts that began with no room for growth show how much one trip adds.
    seen = next((i for i, x in enumerate(own) if x.grown_for is loop), len(own))
    seen = min(seen, loop.growing.get(join.place.serial if join.place else 0, seen))
    gain = max(mosts[:seen]) - mosts[0] if math.isfinite(mosts[0]) else math.inf
    if gain and join.place and len(set(capacities)) > 3:  # It is made anew, longer, on each trip.
        loop.growing[join.place.serial] = seen
    capacity = max(loop.capacity(capacities[0], gain, plan.item_bytes), *capacities[:seen], 1)
    growth.require_memory(capacity * plan.item_bytes)
    most = mosts[0] + gain * (loop.trips or math.inf) if gain else mosts[0]
    return plan._replace(capacity=capacity, most=most, loop=loop, grown_for=loop if gain else None)


def _merge_rows(join: Join, sources: Sequence[Arrival]) -> rows.Rows:
    common = _common_plan(sources)
    assert common
    plan = _with_room(join, common, [source.value for source in sources])
    join.after_loop[_settle_lengths] = None

    def parts(source: Arrival) -> Iterator[Arrival]:
        """What makes a column's arrays on its path, and its start, its length and its token."""
        make: Callable[[int], columns.Arrays]
        if isinstance(held := source.value, Items):
            flats = _flats(source)
            make, start, length = functools.partial(rows.stack, flats, plan), 0, len(flats)
            token = rows.new_token([part for flat in flats for part in flat.mutable], join.causes)
        else:
            make, length, token = lambda i: held.fitted(plan).data[i], held.length, held.token
            start = held.start if held.plan.capacity == plan.capacity else 0
        return map(source.having, (functools.cache(make), start, length, token))

    def array(i: int, k: int, shape: tuple[int, ...], dtype: np.dtype) -> Traced:
        return join.phi(Type((plan.capacity, *shape), dtype), makers, lambda make: make(i)[k])

    makers, starts, lengths, tokens = zip(*map(parts, sources))
    data = tuple(
        tuple(array(i, k, *type) for k, type in enumerate(column.types))
        for i, column in enumerate(plan.columns)
    )
    start = indices.merge_index(join, starts, plan.capacity)
    least = int(all(indices.bounds(source.value)[0] > 0 for source in lengths))
    length = indices.merge_index(join, lengths, plan.capacity, least)
    forced, join.forced = join.forced, False
    token, join.forced = join.by_value(tokens), forced
    aliases.links.untracked[id(token)] = rows.after_write(join.causes)
    return rows.Rows(data, start, length, token, plan)


def _settle_lengths(header: Join, ends: Sequence[Path]) -> None:
    """A counted loop that appends as many items on each trip leaves a length that is known."""
    loop = header.loop
    assert loop
    for place in [x for x in header.writes if x.key is CONTENTS and loop.exact and ends]:
        held, first, last = place.get(), place.at(header.start), [place.at(x.moment) for x in ends]
        are_rows = all(isinstance(x, rows.Rows) for x in (held, *last))
        if not (are_rows and isinstance(first, (Items, rows.Rows))):
            continue
        before = contents.wrapped(first).get_length()
        gains = {indices.difference(x.length, held.length) for x in last}
        if indices.is_fixed(before) and len(gains) == 1 and (gain := gains.pop()) is not None:
            length = before + gain * (loop.trips or 0)
            if 0 <= length <= held.plan.capacity:
                heap.assign(place, dataclasses.replace(held, length=length))
