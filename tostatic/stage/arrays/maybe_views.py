"""Arrays that NumPy may have made as views, such as `x.reshape(n, -1)` for a run-time `n`.

To the program each is a copy. If the caller can also reach an array that it may share memory with,
the host makes the call again, and so NumPy decides.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from tostatic.stage.arrays import ndarrays
from tostatic.stage.core import aliases, guesses, heap, protocol
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.join import Join, Merged
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.records import VALUE, Poison

# That no call is needed beyond a join, which would then have to carry its arguments.
_FORGET_CALLS = Guess(Bet.CALLS)
_LONGEST_CHAIN = 4


def buffers_in(values: Iterable[object]) -> list[ndarrays.Buffer]:
    return [x for x in values if isinstance(x, ndarrays.Buffer)]


def _chain(buffer: ndarrays.Buffer, since: int) -> int:
    """How many calls made since then lead to this buffer."""
    if buffer.made_by is None or not heap.is_fresh(buffer, since):
        return 0
    sources = buffers_in(protocol.leaves(buffer.made_by))
    return 1 + max((_chain(x, since) for x in sources), default=0)


def merge_calls(join: Join, merged: Merged, sources: Sequence[Arrival]) -> None:
    if not guesses.is_dropped(_FORGET_CALLS) or all(x.value.made_by is None for x in sources):
        return
    if join.loop and any(_chain(x.value, join.start) > _LONGEST_CHAIN for x in sources):
        merged.owner.made_by = Poison(
            "an array that may be a view of what it was on the trip before, if the caller can "
            "reach both",
            "Take a `.copy()` of it, or make it from the first array on each trip.",
            join.loop.causes,
        )
    else:
        merged.owner.made_by = join.merge([x.having(x.value.made_by) for x in sources])


def to_remake(buffer: ndarrays.Buffer, others: Container[int]) -> Iterator[ndarrays.Buffer]:
    """The buffers whose calls decide what this one shares. others: the new ones that leave too."""
    for alias in buffers_in(aliases.of_object(buffer)):
        if alias.origin or id(alias) in others:
            is_younger = heap.is_fresh(alias, heap.journal.births[id(buffer)].moment)
            old, young = (buffer, alias) if is_younger else (alias, buffer)
            # A merged buffer may be the very one from which the older was made.
            both = [young, old] if id(young) in aliases.links.merges else [young]
            yield from filter(ndarrays.is_maybe_view, both)


def call_of(buffer: ndarrays.Buffer) -> object:
    """The call that gave it. None if it has been written to since, and so is the only one left."""
    if id(buffer) in aliases.links.merges and not guesses.is_dropped(_FORGET_CALLS):
        guesses.drop(_FORGET_CALLS)
    held = (heap.read(source, VALUE) for source in buffers_in(protocol.leaves(buffer.made_by)))
    return None if any(isinstance(x, Poison) for x in held) else buffer.made_by
