"""`with lock`. The host takes the lock where the program comes to the block.

That would not protect the caller's objects, since a call reads those as it begins and writes them
as it ends. So if the block uses any, the call holds the lock for all that time, apart from
long waits (`runtime/held_locks.py`).
"""

from __future__ import annotations

import threading
from collections.abc import Hashable

import jax
import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.storage import CONTENTS, Marker
from tostatic.stage.arena import visitors
from tostatic.stage.core import heap, operations, outside, records
from tostatic.stage.core.attempts import PerAttempt, guards
from tostatic.stage.host import services
from tostatic.stage.host.effects import Call
from tostatic.stage.host.services import NOTHING, OBJECTS
from tostatic.stage.loops.iteration import Body


class _Held(PerAttempt):
    """positions: among the kept objects, of the locks that a call takes before all else."""

    def __init__(self) -> None:
        self.positions: set[int] = set()


held = _Held()


def _around(lock: object, body: Body) -> None:
    services.require_own_run()
    NOTHING(Call(HostObjects.lock, (OBJECTS, lock), {}))
    heap.born(Marker("lock"))  # So that earlier reads have earlier moments.
    start = heap.moment()

    def unlock() -> None:
        tails = {id(tail) for _, tail, _ in outside.writes.tails.values()}
        is_owed = any(place and id(place.owner) in tails for place in heap.journal.entries[start:])
        NOTHING(Call(HostObjects.unlock, (OBJECTS, lock, is_owed), {}))

    try:
        services.until_left(lambda: body(True), unlock)
    finally:
        if outside.has(lock) and _uses_outside_data(start):
            held.positions.add(guards.keep(outside.objects.found[id(lock)].source))


def _uses_outside_data(since: int) -> bool:
    is_written = any(x.is_outside or records.origin_of(x.owner) for x in heap.changed(since))
    read = ((outside.objects.found[at].value, key) for at, key in outside.inputs.reads.after(since))
    return is_written or visitors.are_any() or any(_is_data(*place) for place in read)


def _is_data(owner: object, key: Hashable) -> bool:
    """Functions, modules and other objects are only the way to it."""
    if key is ... or key is CONTENTS:
        return True
    value = storage.load(owner, key)
    is_array = isinstance(value, (np.ndarray, np.generic, jax.Array))
    return is_array or type(value) is tuple or operations.are_simple(value)


def _apart(call: Call) -> None:
    what = f"`{call.name}` of a lock, which leaves it unclear what the lock protects"
    raise Refusal(what, "Write `with lock:`.")


for _make in (threading.Lock, threading.RLock):
    _kind = type(_make())
    services.describe(_kind, dict.fromkeys(["acquire", "__enter__"], _apart), around=_around)
    services.serve({_make: services.instance(_kind)})
