"""Copies all that some objects lead to, by Cheney's method: to reclaim memory, or for `deepcopy`.

roots: the last block, whose cells point to those objects. Copies are made after it, and are gone
through in their turn. A cell that seems to point to a block is taken to, which is always safe.
"""

from __future__ import annotations

from typing import Any

from tostatic.runtime.arena import COUNT, HEADER, OFFSET
from tostatic.stage.arena import cells
from tostatic.stage.arena.block_prelude import copy, peek, poke, small
from tostatic.stage.arena.cells import TAG
from tostatic.stage.core import callees

callees.prelude(__name__)
tag_at: Any = cells.tag_at
top: Any = cells.top
_MOVED = -(2**30)  # In place of a header's tag. Its int is then the address of the copy.


def collect(roots: int, mark: int, *pool_marks: int) -> None:
    """Keep only what the roots, or the blocks before `mark`, lead to. The roots end up there."""
    ends = [top(pool) for pool in range(len(pool_marks))]
    shifts = [end - start for end, start in zip(ends, pool_marks)]
    _copy_all(1, roots, mark, roots - mark, shifts)
    size = top() - roots
    copy(roots, mark, size)
    for at in range(mark + size, top()):
        cells.clear_cell(at)
    cells.set_top(mark + size)
    for pool, start in enumerate(pool_marks):
        size = top(pool) - ends[pool]
        _copy_elements(pool, ends[pool], start, size)
        cells.set_top(start + size, pool)


def duplicate(roots: int, pools: int) -> None:
    """Have the roots point to deep copies. A cell before each says which block it is of."""
    _copy_all(roots, roots, 1, None, [0] * pools)
    at = roots + peek(roots)
    while at < top():
        source, size = peek(at), peek(at, 1)
        cells.put(TAG, source, tag_at(at + 1))
        poke(source, 0, size)
        at = small(at) + 1 + size


def _copy_all(at: int, roots: int, mark: int, shift: int | None, shifts: list[int]) -> None:
    """shift, shifts: by how much the copies will be moved back, if they will."""
    while (at := roots if at == mark else at) < top():
        target = peek(at)
        if tag_at(at) & 1 and mark <= target < roots and tag_at(target) <= HEADER:
            if tag_at(target) != _MOVED:
                _copy_block(target, shift, shifts)
            poke(at, 0, peek(target))
        at = small(at) + 1


def _copy_block(source: int, shift: int | None, shifts: list[int]) -> None:
    if shift is None:
        poke(cells.reserve(1), 0, source)
    new: Any = cells.reserve(size := peek(source))
    copy(source, new, size)
    for pool, back in enumerate(shifts):
        if tag_at(source) == HEADER * (pool + 2):
            offset: Any = cells.reserve(count := peek(source, COUNT), pool)
            _copy_elements(pool, peek(source, OFFSET), offset, count)
            poke(new, OFFSET, offset - back)
    cells.put(TAG, source, _MOVED)
    poke(source, 0, new if shift is None else new - shift)


def _copy_elements(pool: int, source: int, target: int, count: int) -> None:
    for i in range(count):
        cells.copy_element(pool, source + i, target + i)
