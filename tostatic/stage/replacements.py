"""Finds the JAX arrays that a call's writes drop, so that their buffers may serve the new ones.

Such an array is in a written place, or in tuples, containers and objects that go with it. Its
source tells the way there, and the same way through the new value leads to its successor.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import jax

from tostatic.base.dtypes import is_tracer
from tostatic.runtime import donation, storage
from tostatic.runtime.guards import Source, Step
from tostatic.runtime.plan import Link, Replaced
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.core import choices, heap, outside
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.trace import recording

_NAMESPACE = storage.Marker("NAMESPACE")


class _Load(NamedTuple):
    """One step of a source, which gives what `parent` stores. With `CONTENTS`, a copy of it."""

    source: Source
    parent: Source
    key: Any


def find(changed: Iterable[tuple[object, Hashable]], recipe: Recipe) -> list[Replaced]:
    """changed: the owner and the key of each written place. All else in the plan must be made."""
    arrays = outside.inputs.jax_arrays
    large = [x for x in recording.builder.inputs if id(x) in arrays and donation.is_large(x.ssa)]
    if not large:
        return []
    read_as = outside.inputs.read_as
    places = {read_as.get((id(owner), key)): (owner, key) for owner, key in changed}
    objects = outside.objects.found
    finalised = {x.source for x in objects.values() if _has_finaliser(x.value)}
    stand_ins = {objects[key].source: x for key, x in recipe.stand_ins.items() if key in objects}
    uses, found = guards.asked.copy(), dict[int, Replaced]()

    def goes(source: Source, successor: object) -> bool:
        """One that stays only where the call leaves it alone then has its successor's values."""
        stays = sum(x is successor for x in stand_ins.get(source, ()))
        return uses[source] == stays and source not in finalised

    for tracer in large:
        source, loads = arrays[id(tracer)].source, list[_Load]()
        while source not in places and (load := _last_load(source)):
            loads.insert(0, load)
            source = load.parent
        if source not in places:
            continue
        owner, key = places[source]
        first = choices.narrow(heap.place(owner, key).get(), heap.moment())
        *_, new = way = [*itertools.accumulate((x.key for x in loads), _follow, initial=first)]
        if not all(map(goes, [source, *(x.source for x in loads)], way)):
            continue
        output = recipe.positions.get(id(new))
        if is_tracer(new) and output not in (None, *found) and jax.typeof(new) == tracer.ssa.type:
            assert output is not None
            found[output] = Replaced(tracer.ssa, output, _links(source, key is CONTENTS, loads))
    return list(found.values())


def _has_finaliser(value: object) -> bool:
    return any("__del__" in vars(kind) for kind in type(value).__mro__)


def _last_load(source: Source) -> _Load | None:
    match source.step, source.name, source.operands:
        case Step.ATTRIBUTE, "__dict__", (Source() as parent,):
            return _Load(source, parent, _NAMESPACE)
        case Step.METHOD, "copy", (Source() as parent,):
            return _Load(source, parent, CONTENTS)
        case Step.CALL, _, (storage.copy_of, Source() as parent):
            return _Load(source, parent, CONTENTS)
        case (
            (Step.ITEM, _, (Source() as parent, key))
            | (Step.METHOD, "get", (Source() as parent, key, _))
            | (Step.CALL, _, (storage.load, Source() as parent, key))
        ) if not isinstance(key, Source):
            return _Load(source, parent, key)
    return None


def _follow(value: Any, key: Any) -> object:
    """What lies at this key in a staged value, on every path; or else None."""
    data = value.data if isinstance(value, Items) else value
    if isinstance(value, (Items, tuple)):
        own = data if isinstance(data, dict) else range(len(data))
        value = data[key] if key in own and not isinstance(data, set) else None
    elif not heap.is_made(value) or heap.address_of(value):
        return None
    elif key is not _NAMESPACE:
        value = heap.read(value, key) if key in heap.fields(value) else None
    return choices.narrow(value, heap.moment())


def _links(first: Source, is_copy: bool, loads: list[_Load]) -> list[Link]:
    """Each is held by what it was loaded from, and the array by the list of inputs as well.

    Of the copies that the matcher makes, only that of a written container outlasts it.
    """
    references = {} if is_copy else {first: 1}
    for load in loads:
        if load.key is not CONTENTS:
            references[load.source] = 1 + (is_copy and load.parent is first)
    references[loads[-1].source if loads else first] += 1
    return [Link(guards.keep(source), count) for source, count in references.items()]
