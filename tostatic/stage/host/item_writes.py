"""Writes to an item of the caller's iterator that something else holds, such as `batch -= mean`.

The program has a copy. At the end of the trip, the host stores in the real item what has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.errors import RunError
from tostatic.runtime import result_forms
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.storage import CONTENTS
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import choices, heap, operations
from tostatic.stage.core.records import VALUE
from tostatic.stage.host import services
from tostatic.stage.host.effects import Call
from tostatic.stage.host.services import NOTHING, OBJECTS


class Held(NamedTuple):
    """An array or a dict, and its position among the parts of its item."""

    position: int
    value: NDArray | dict[Hashable, object]


def around(trip: Callable[[], object], held: Sequence[Held], key: int) -> object:
    """key: that under which the host has the real item."""
    arrays = [(x, heap.read(x.value.buffer, VALUE)) for x in held if isinstance(x.value, NDArray)]
    dicts = [(x, dict(x.value)) for x in held if isinstance(x.value, dict)]

    def store() -> None:
        changes: list[tuple[int, object]] = []
        for (position, array), before in arrays:
            if heap.read(array.buffer, VALUE) is not before:  # type: ignore[union-attr]
                changes.append((position, array))
        for (position, mapping), old in dicts:
            if heap.place(mapping, CONTENTS).times:
                now = operations.fixed_items(mapping).data
                new = tuple((k, x) for k, x in now.items() if k not in old or x is not old[k])
                changes.append((position, (tuple(now), new)))
        if changes:
            NOTHING(Call(store_in_item, (OBJECTS, key, tuple(changes)), {}, may_raise=True))

    return services.until_left(trip, lambda: choices.deciding(store))


def store_in_item(objects: HostObjects, key: int, changes: Sequence[tuple[int, Any]]) -> None:
    parts = result_forms.real_parts(objects.items_taken[key])
    arrays = [x for x in parts if type(x) is np.ndarray]
    for position, new in changes:
        if type(real := parts[position]) is dict:
            names, values = new
            now = {**real, **dict(values)}
            real.clear()
            real.update((name, now[name]) for name in names)
        elif sum(np.may_share_memory(real, other) for other in arrays) > 1:
            raise RunError("a write to an item whose arrays overlap. Take a `.copy()` of it first.")
        elif real.tobytes() != new.tobytes():  # A path that made no write must not fail.
            real[...] = new
