"""Tuples that nest to a run-time depth. Staging holds the address of one, and reads it when used.

A box is a `Choice` with one option, so whatever can take a choice opens it.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tostatic.runtime import arena
from tostatic.runtime.steps import Build
from tostatic.stage.arena import cells, residents, sorts
from tostatic.stage.core import choices, guesses, heap, protocol, provenance
from tostatic.stage.core.arrivals import Arrival, Path
from tostatic.stage.core.callees import serves
from tostatic.stage.core.forms import Group
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.moving import MOVE, Move
from tostatic.stage.core.protocol import Kind, Parts
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Choice
from tostatic.stage.numbers.indices import Index


@provenance.opaque
class Lid(Kind):
    """The resident that has a box's address. value: what it is to hold, if it has yet to move."""

    def __init__(self, value: object = None) -> None:
        self.value = value


class Closed(residents.Resident):
    """The sort of a lid's address. Its block is the compound's own."""

    def __init__(self, compound: sorts.Compound) -> None:
        self.compound = compound

    def blank(self) -> Lid:
        return Lid()

    def places(self) -> list[Hashable]:
        return []

    def read(self, address: residents.Address, key: Hashable) -> object:
        return self.compound.opened(address.at, address.group)

    def on_host(self, recipe: Recipe) -> arena.Sort:
        return self.compound.on_host(recipe)


def address_for(compound: sorts.Compound, at: Index, group: Group) -> residents.Address:
    sort = sorts.sort_of((Closed, compound), lambda: Closed(compound))
    return residents.Address(at, sort, group, cells.current())


class Box(Choice):
    lid: object
    address: Any
    is_boxed = True

    def __init__(self, lid: object) -> None:
        vars(self)["lid"] = lid

    @property
    def options(self) -> tuple[choices.Option, ...]:  # type: ignore[override]
        return ((True, heap.read(self.lid, VALUE)),)

    def taken_apart(self) -> Parts:
        return Parts(Box, [self.lid], lambda new: Box(*new))

    def copied(self, copy_part: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
        address: Any = heap.address_of(self.lid)
        inner = sorts.reached(address.group) if address else []
        is_changing = any(
            isinstance(x, residents.Resident) or not x.is_copied_by_cells for x in inner
        )
        return Box(copy_part(self.lid)) if is_changing else self

    def merging(self, paths: Join) -> Merging:
        return dataclasses.replace(super().merging(paths), regroup=into_boxes)

    def built(self, recipe: Recipe) -> Build:
        return recipe.of(address.as_it_is() if (address := heap.address_of(self.lid)) else self.lid)


@serves(sorts.Compound.boxed)
def _boxed(compound: sorts.Compound, at: Index, group: Group) -> Box:
    return Box(heap.born(address_for(compound, at, group).resident()))


def is_endless(value: object) -> bool:
    """Whether it may be a box, or a tuple with one in it."""
    options = (x for _, x in choices.open_options(value, heap.moment()))
    return any(
        any(map(is_endless, x)) if isinstance(x, tuple) else isinstance(x, Box) for x in options
    )


def into_boxes(join: Join, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
    """Tuples of one layout, if one is in a box already or a loop nests them ever deeper."""
    alike = collections.defaultdict(list)
    for i, source in enumerate(sources):
        if layout := _layout(source.value, source.path.moment):
            alike[layout].append(i)
    mergings = mergings.copy()
    for layout, members in alike.items():
        has_box = any(isinstance(sources[i].value, Box) for i in members)
        is_due = has_box or (join.loop and _deepens([sources[i] for i in members], layout))
        if is_due and (has_box or guesses.make(MOVE)):
            for i in members:
                mergings[i] = Merging(_merge, (layout,))
    return mergings


def _layout(value: object, moment: int) -> Hashable:
    if isinstance(value, Box):
        address: Any = heap.address_of(value.lid, moment)
        return address and address.sort.compound.layout
    found = protocol.parts(value) if isinstance(value, tuple) else None
    return found and found.layout


def _deepens(sources: Sequence[Arrival], layout: Hashable) -> bool:
    """Whether two later paths have each brought a deeper one than all before."""
    depths: dict[Path, int] = {}
    for path, _, value in sources if sources[2:] else ():
        depths[path] = max(depths.get(path, 0), _depth(value, layout, path.moment))
    return len(set(itertools.accumulate(depths.values(), max))) > 2


def _depth(value: object, layout: Hashable, moment: int) -> int:
    """How many of this layout lie within one another."""
    found = [0]
    for _, option in choices.open_options(value, moment):
        inner = option if isinstance(option, tuple) else ()
        below = max((_depth(part, layout, moment) for part in inner), default=0)
        found.append(below + (_layout(option, moment) == layout))
    return max(found)


def _merge(join: Join, sources: Sequence[Arrival]) -> Box:
    def lid_of(source: Arrival) -> Arrival:
        if isinstance(source.value, Box):
            return source.having(source.value.lid)
        return join.stand_in(source, lambda: Lid(source.value), -1)

    lids = list(map(lid_of, sources))
    if behind := [x for x in lids if not heap.address_of(x.value, x.path.moment)]:
        raise Move(behind)
    return Box(join.by_address(lids))
