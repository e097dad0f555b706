"""When a join stops following objects one by one, and has them move to the arena."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tostatic.base.dtypes import is_tracer, sample_shape
from tostatic.runtime import storage
from tostatic.runtime.storage import Items
from tostatic.stage.core import heap, moving, outside, protocol, records
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join

_LARGE = 1024
_FEW = 3  # Objects that nest deeper, or may be more others, are no longer followed one by one.


class _Rules:
    """For one join. inside: the objects that it is merging, the outermost first."""

    def __init__(self, join: Join) -> None:
        self.join = join
        self.inside: list[Sequence[Arrival]] = []

    @contextlib.contextmanager
    def merging_fields(self, owners: Sequence[Arrival]) -> Iterator[None]:
        """An object that leads to a new one of its own class may start a chain of any length."""
        kind = type(owners[0].value)
        around = [outer for outer in self.inside if type(outer[0].value) is kind]
        links = len(around)
        most = _FEW if storage.container_base(kind) else 0 if self.join.loop else 1
        ids = {id(x.value) for x in owners}
        is_cycle = links > most and any(
            ids == {id(x.value) for x in outer} for outer in self.inside
        )
        # A chain that goes on growing may end in objects of the caller's.
        is_growing = self.join.loop and links > _FEW
        own = [x for x in owners if not (is_growing and outside.has(x.value))]
        if links > most and own and all(map(_had_better_move, own)):
            # A tree of containers goes whole, since each `Move` has the join made again.
            whole = (x for x in around if most == _FEW and all(map(_had_better_move, x)))
            raise moving.Move(next(whole, own))
        if is_cycle and moving.may_move(owners[0].value):
            raise moving.Move(owners)
        self.inside.append(owners)
        try:
            yield
        except moving.Unlike:
            raise moving.Move(owners) from None
        self.inside.pop()

    def require_alike(self, sources: Sequence[Arrival], addresses: Sequence[object]) -> None:
        """Objects follow others of their class into the arena, and go there if they are many."""
        objects: dict[type, list[Arrival]] = {}
        for source, address in zip(sources, addresses):
            if not address and moving.may_move(source.value):
                objects.setdefault(type(source.value), []).append(source)
        moved = {type(source.value) for source, address in zip(sources, addresses) if address}
        for kind, alike in objects.items():
            own = [x for x in alike if not outside.has(x.value)]
            if own and kind in moved:
                raise moving.Move(own)
            older = {id(x.value): x for x in alike if not heap.is_fresh(x.value, self.join.start)}
            is_walk = self.join.loop and len({x.path for x in alike}) > _FEW
            if len(older) > _FEW + 1 and (is_walk or all(map(_had_better_move, alike))):
                raise moving.Move(alike)

    def require_few_aliases(self) -> None:
        """Each write to an object is repeated on all that it may be."""
        for merged in self.join.objects.values():
            if len(merged.aliases) > _FEW and all(map(_had_better_move, merged.sources)):
                raise moving.Move(merged.sources)


moving.rules(_Rules)


def _had_better_move(source: Arrival) -> bool:
    """The arena would copy any large arrays that it holds, such as a model's."""
    if not moving.may_move(owner := source.value) or outside.has(owner):
        return False
    held = (heap.place(owner, key).at(source.path.moment) for key in heap.fields(owner))
    items = (x for value in held for x in (value.values if isinstance(value, Items) else [value]))
    parts = (protocol.of(x).holder for x in items)
    arrays: Any = (x for x in parts if is_tracer(x) or isinstance(x, records.Memory))
    return not any(math.prod(sample_shape(x.shape)) > _LARGE for x in arrays)
