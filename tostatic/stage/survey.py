"""All that one attempt has seen of the outside world, for `save`, which has no guards to ask."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

from tostatic.ir.program import Var
from tostatic.runtime.guards import Source
from tostatic.runtime.storage import UNREAD
from tostatic.stage.arrays.array_inputs import Room, arrays_in
from tostatic.stage.core import heap, outside
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.heap import Place
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.outside import Found
from tostatic.stage.core.records import Memory
from tostatic.stage.core.trace import Traced, recording
from tostatic.stage.numbers import error_modes


@dataclasses.dataclass
class Survey:
    """arguments: as staged. found, reads: by the id of an outside object; what each place held.

    listed: the ids of the objects whose attributes have been listed.
    unbounded: the sites whose capacity is a mere guess. The rest is as in `outside.inputs` and
    `arrays_in`.
    """

    arguments: list[object]
    found: dict[int, Found]
    reads: dict[int, dict[Hashable, Any]]
    listed: set[int]
    written: list[Place]
    kept: dict[Source, int]
    tracers: list[Traced]
    sources: dict[int, Source]
    paths: dict[int, str]
    buffers: list[tuple[Memory, Traced]]
    constant_numbers: dict[outside.PlaceKey, list[str]]
    asked: error_modes.Asked
    unbounded: set[Hashable]
    identity_matters: bool
    rooms: dict[Room, Traced]
    in_rooms: dict[Var, Sequence[int | Room]]


def of_this_attempt(arguments: list[object]) -> Survey:
    inputs, found, tested = outside.inputs, outside.objects.found, {x.source for x in guards.listed}
    return Survey(
        arguments,
        found,
        {
            owner: {
                k: x.initial for k, x in places.items() if x.is_outside and x.initial is not UNREAD
            }
            for owner, places in heap.journal.places.items()
        },
        {owner for owner, x in found.items() if outside.names_source(x) in tested},
        list(outside.writes.places),
        guards.kept,
        recording.root.inputs,
        inputs.sources,
        inputs.paths,
        inputs.buffers,
        inputs.constant_numbers,
        error_modes.asked(),
        nest.unbounded,
        outside.objects.identity_matters,
        arrays_in.rooms,
        arrays_in.in_rooms,
    )
