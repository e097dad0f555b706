"""Shares a long loop among the cores, by XLA's own pool of threads.

How it is cut into chunks depends only on its length, so a sum is the same on any machine.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tostatic.backends.kernel.code import BOOL, Code, Index, most

CHUNKS = 64
_GRAIN = 2**15  # The least work of a chunk, in elements. A loop with fewer than four is not shared.


class Chunk(NamedTuple):
    """number: its place among them. total: how many there are, which can be used after the loop."""

    number: Index
    start: Index
    length: Index
    total: Index


def is_worthwhile(code: Code, most_work: float) -> bool:
    return most_work >= 4 * _GRAIN and not code.is_outlined


@contextlib.contextmanager
def shared(
    code: Code, length: Index, work: Index, most_work: float, listens: bool = False
) -> Iterator[Chunk]:
    """The body runs once for each chunk of `range(length)`, on any thread.

    It can use the values that are there, but no cell, and it cannot call Python.
    listens: it looks for Ctrl-C.
    """
    if not is_worthwhile(code, most_work):
        yield Chunk(0, 0, length, 1)
        return
    wanted = code.select(code.compare("lt", work, 4 * _GRAIN), 1, code.quotient(work, _GRAIN))
    wanted = code.minimum(wanted, CHUNKS)
    each = code.maximum(code.quotient(length + (wanted - 1), wanted), 1)
    count = code.quotient(length + (each - 1), each)
    with code.outlined() as part:
        start = part.number * each
        rest = code.size(code.minimum(length - start, each), most(length))
        yield Chunk(part.number, start, rest, count)
    code.call(
        "tostatic_share",
        None,
        code.run,
        part.function,
        part.context,
        count,
        code.typed(listens, BOOL),
    )
    code.spend(work)


@dataclasses.dataclass
class Trips:
    """Watches the body of a loop, to see whether each trip keeps to its own part of the arrays.

    first_tag: storages from this one on are made by the body, so each thread has its own.
    """

    first_tag: int
    needs_one_thread: bool = False
    _written: set[int] = dataclasses.field(default_factory=set)
    _parts: dict[int, frozenset[Hashable]] = dataclasses.field(default_factory=dict)

    def note(self, tag: int, parts: frozenset[Hashable] | None, is_write: bool) -> None:
        """parts: the ways in which what is reached is this trip's alone."""
        if tag < self.first_tag:
            self._parts[tag] = self._parts.get(tag, parts or frozenset()) & (parts or frozenset())
            self._written.update([tag] * is_write)

    @property
    def are_independent(self) -> bool:
        return not self.needs_one_thread and all(self._parts[tag] for tag in self._written)
