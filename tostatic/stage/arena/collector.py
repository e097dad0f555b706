"""When a loop reclaims what it has dropped, and what `deepcopy` does in the arena.

A loop looks only at the blocks that it has made itself. Between two trips, nothing can point to
those but older blocks and the loop's own variables, so the callers' values need not be known.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.runtime.arena import BLOCK
from tostatic.stage.arena import cells, collector_prelude, routines
from tostatic.stage.arena.cells import Cell, Column
from tostatic.stage.core import flow, heap, locations
from tostatic.stage.core.attempts import caller
from tostatic.stage.core.join import Join
from tostatic.stage.core.moving import Address
from tostatic.stage.core.records import VALUE
from tostatic.stage.core.trace import recording
from tostatic.stage.loops import rolling
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index, add, mul

_FEW_TRIPS = 4096  # What so few have dropped can wait for a loop further out.
_GROWTH = 4  # By this factor the arena grows before it is gone through again.
_SLACK = 2**12  # In bytes.


def collect_if_due(header: Join, since: int | None = None) -> None:
    """since: for the return from a recursive call, the moment of that call."""
    start = header.start if since is None else since
    loop, arena = header.loop, cells.existing()
    if not (loop and arena and heap.place(arena.cells.top, VALUE) in header.writes):
        return
    is_long = (loop.trips or _FEW_TRIPS + 1) > _FEW_TRIPS and locations.here(directly=True)
    if not is_long or caller.is_transformed or recording.builder is not recording.root:
        return  # Beneath `vmap` both arms of a branch run.
    marks = [cells.as_index(heap.place(x.top, VALUE).at(start)) for x in arena.spaces()]
    kept = arena.kept.setdefault(loop.site, Column(np.int64(0)))

    def size(tops: Sequence[Index]) -> Index:
        return functools.reduce(add, (mul(n, x.item_bytes) for n, x in zip(tops, arena.spaces())))

    def size_now() -> Index:
        return size([space.end() for space in arena.spaces()])

    def collect() -> None:
        owners = list(header.residents.values())
        addresses: list[Any] = list(map(heap.address_of, owners))
        routines.run(collector_prelude.collect, _roots(addresses), *marks)
        for position, (owner, address) in enumerate(zip(owners, addresses), 1):
            moved = address.relocated(cells.peek(marks[0], position))
            heap.assign(heap.place(owner, heap.ADDRESS), moved)
        heap.write(kept, VALUE, indices.data(size_now()))

    live = indices.maximum(cells.as_index(heap.read(kept, VALUE)), size(marks))
    flow.branch(indices.compare("gt", size_now(), add(mul(live, _GROWTH), _SLACK)), collect)


rolling.before_each_trip.append(collect_if_due)


def _roots(addresses: Sequence[Address]) -> Index:
    block = cells.allocate(len(addresses), is_charged=False)
    cells.fill(add(block, 1), [Cell(BLOCK, address.at) for address in addresses])
    return block


def duplicate(address: Address) -> Address:
    roots = _roots([address])
    routines.run(collector_prelude.duplicate, roots, pools=len(cells.current().pools))
    return address.relocated(cells.peek(roots, 1))
