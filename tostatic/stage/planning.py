"""Makes the plan of a finished attempt: how a run ends, and what it writes outside."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tostatic.errors import Refusal
from tostatic.runtime import storage
from tostatic.runtime.guards import Source
from tostatic.runtime.plan import Ending, Plan, Write
from tostatic.runtime.storage import CONTENTS, UNREAD
from tostatic.stage import replacements
from tostatic.stage.arena import visitors
from tostatic.stage.arrays import array_inputs, ndarrays, sharing
from tostatic.stage.core import anatomy, choices, flow, guesses, heap, outside, recipes
from tostatic.stage.core.attempts import caller, guards
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.core.records import VALUE, Choice, Leaving
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Flag
from tostatic.stage.host import locks
from tostatic.stage.numbers import error_modes, indices


def plan_for(value: object, recipe: Recipe) -> Plan:
    """value: what the function gives. recipe: gets the arrays that the program must give for it."""
    endings, writes = _endings(value, True, recipe), [*_to_arrays(recipe)]
    changed = _changed_places()
    writes += _to_objects(changed, recipe)
    visited = visitors.finish(recipe)
    replaced = replacements.find(changed, recipe)
    _note_what_was_read(writes[len(writes) - len(changed) :], changed)
    writes += visited
    recipe.require_identities()
    if writes or outside.objects.identity_matters:
        guards.distinct(_distinct_objects())
    if guesses.make(sharing.SHARE):
        array_inputs.require_apart()
    watched = outside.inputs.reads.watched(outside.objects.found)
    unwritten = (x for x in outside.inputs.buffers if x[0].value is x[1])
    only_read = [first.ssa for buffer, first in unwritten if ndarrays.outside_array(buffer)]
    uses_jax, held = outside.inputs.uses_jax, sorted(locks.held.positions)
    return Plan(endings, writes, uses_jax, watched, replaced, only_read, held)


def _endings(value: object, flag: Flag, recipe: Recipe) -> list[Ending]:
    value = choices.narrow(value)
    if isinstance(value, Leaving):
        if not isinstance(error := value.value, Choice):
            return [Ending(recipe.output(flag), recipe.of(error), recipes.fixed_failure(error))]
        options = tuple((own, Leaving(None, x)) for own, x in error.options)
        return _endings(Choice(options), flag, recipe)
    if isinstance(value, Choice) and not value.holds_numbers:
        each = (_endings(x, indices.both(flag, own), recipe) for own, x in value.options)
        return list(itertools.chain.from_iterable(each))
    return [] if value is flow.ABORTED else [Ending(recipe.output(flag), recipe.of(value))]


def _to_arrays(recipe: Recipe) -> Iterator[Write]:
    for buffer, first in outside.inputs.buffers:
        if not buffer.origin or buffer.value is first:
            continue
        array, source, path = buffer.origin
        notes.last_line = line = outside.writes.lines.get((id(buffer), VALUE))
        if caller.jax_as_numpy and not hasattr(array, "flags"):
            what = f"a write to `{path}`, which is a JAX array and cannot change"
            raise Refusal(what, "Write to a `.copy()` of it, and return that.")
        target, data = guards.keep(source), choices.usable(heap.read(buffer, VALUE))
        yield Write(target, ..., recipe.contents(data, first.ssa), path, line)


def _changed_places() -> list[tuple[object, Hashable]]:
    """The owner and the key of each. A key of None stands for a tail."""
    lines, tails = outside.writes.lines, outside.writes.tails
    changed = [x for x in outside.writes.places if not error_modes.is_restored(x)]
    places = [(x.owner, x.key) for x in changed if x.get() is not UNREAD]
    return places + [(x, None) for x, *_ in tails.values() if (id(x), None) in lines]


def _to_objects(changed: list[tuple[object, Hashable]], recipe: Recipe) -> Iterator[Write]:
    lines, tails = outside.writes.lines, outside.writes.tails
    for owner, key in changed:
        notes.last_line = line = lines.get((id(owner), key))
        _, source, path = outside.objects.found[id(owner)]
        build = recipe.field(*(tails[id(owner)][1], CONTENTS) if key is None else (owner, key))
        yield Write(guards.keep(source), key, build, storage.path_to(path, key), line)


def _note_what_was_read(writes: list[Write], changed: list[tuple[object, Hashable]]) -> None:
    """This comes last, so that until now an object is kept only if the call has a use for it."""
    for write, (owner, key) in zip(writes, changed, strict=True):
        if read_as := outside.inputs.read_as.get((id(owner), key)):
            write.before = guards.keep(read_as)


def _distinct_objects() -> list[Source]:
    """The objects that the program takes to be different ones."""
    found = outside.objects.found
    known = [found[key] for key in outside.objects.staged if key in found]
    kinds: Any = np.ndarray, *{type(place.owner) for place in outside.writes.places}
    return [x.source for x in known if anatomy.is_object(x.value) or isinstance(x.value, kinds)]
