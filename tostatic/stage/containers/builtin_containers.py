"""What answers for real tuples, lists, deques, dicts and sets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tostatic.runtime import steps, storage
from tostatic.runtime.guards import Aspect
from tostatic.runtime.steps import Build
from tostatic.runtime.storage import CONTENTS, Items
from tostatic.stage.arena import boxes
from tostatic.stage.containers import (
    container_inputs,
    lists,
    long_tuples,
    mixed_sequences,
    ropes,
    stacking,
    string_inputs,
    words,
)
from tostatic.stage.core import anatomy, choices, heap, operations
from tostatic.stage.core.arrivals import Arrival
from tostatic.stage.core.attempts import guards
from tostatic.stage.core.bridges import Bridge
from tostatic.stage.core.join import Join, Merging
from tostatic.stage.core.outside import Found
from tostatic.stage.core.protocol import Parts, Seq, adapts, of
from tostatic.stage.core.recipes import Recipe
from tostatic.stage.loops import iteration
from tostatic.stage.numbers import scalars
from tostatic.stage.objects import attributes
from tostatic.stage.objects.immutables import Composite, Constant
from tostatic.stage.objects.plain_objects import PlainObject


@adapts(*storage.CONTAINERS)
class Container(PlainObject[Any]):
    def as_sequence(self) -> Seq | None:
        return _native_sequence(storage.container_base(type(self.value)), self.value)

    def field_to_library(self, key: Hashable, bridge: Bridge) -> object:
        if key is CONTENTS:
            return bridge.export(operations.fixed_items(self.value))
        return super().field_to_library(key, bridge)


@adapts(*lists.SEQUENCES)
class List(Container):
    def sample_items(self) -> Sequence[object] | None:
        if type(self.value) is not list:
            return None
        return of(choices.narrow(heap.read(self.value, CONTENTS))).sample_items() or ()

    def as_operand(self, convert: Callable[[object], object]) -> object:
        value = mixed_sequences.unified(lists.taken_out(self.value), mixed_sequences.by_numpy)
        if (array := stacking.stacked(lists.contents(value))) is not None:
            return array
        return list(map(convert, iteration.items_of(value)))

    def stored_as(self, dtype: np.dtype) -> object:
        return mixed_sequences.as_stored(lists.taken_out(self.value), dtype)


@adapts(tuple)
class Tuple(Composite[tuple[object, ...]]):
    def taken_apart(self) -> Parts | None:
        kind = type(value := self.value)
        is_laid_out_as_tuple = kind is tuple or storage.native_base(kind) is tuple
        if not is_laid_out_as_tuple or getattr(value, "__dict__", None):
            return None
        return Parts((kind, len(value)), value, functools.partial(tuple.__new__, kind))

    def read_in(self, found: Found) -> object:
        return self.value if words.guard_at_once(found) else super().read_in(found)

    def merging(self, paths: Join) -> Merging:
        return dataclasses.replace(super().merging(paths), regroup=_regroup_tuples)

    def found_children(self, found: Found) -> Iterable[Found]:
        if storage.has_dict(self.value):  # One with attributes is no mere tuple.
            guards.fails(found.source.attribute("__dict__"), Aspect("attributes", found.path))
        return container_inputs.by_position(found)

    def as_sequence(self) -> Seq | None:
        return _native_sequence(tuple, self.value)

    def as_operand(self, convert: Callable[[object], object]) -> tuple[object, ...]:
        return tuple(map(convert, self.value))

    def stored_as(self, dtype: np.dtype) -> object:
        return mixed_sequences.as_stored(self.value, dtype)

    def built(self, recipe: Recipe) -> Build:
        if not self.taken_apart():
            return PlainObject.built(self, recipe)
        if recipe.is_live and (older := container_inputs.tuples.by_id.get(id(self.value))):
            return recipe.kept(older[1])
        self.note_handed_out()
        return partial(steps.tuple_of, type(self.value), recipe.each(self.value))


def _regroup_tuples(join: Join, sources: Sequence[Arrival], found: list[Merging]) -> list[Merging]:
    return long_tuples.into_long(join, sources, boxes.into_boxes(join, sources, found))


def _native_sequence(base: type, value: object) -> Seq | None:
    return lists.seq_of(base, value) if attributes.is_native(value, "__iter__") else None


@adapts(str, bytes, frozenset, subclasses=False)
class FixedCollection(Constant[Any]):
    @property
    def is_text(self) -> bool:  # type: ignore[override]
        return type(self.value) is str

    def get_item(self, key: object) -> object:
        if self.is_text and scalars.is_run_time(key := choices.single_or_mixed(key)):
            return iteration.item_at(self.as_sequence(), key)
        return super().get_item(key)

    def has_item(self, item: object) -> object:
        is_searched = type(self.value) is frozenset and scalars.is_run_time(choices.narrow(item))
        return None if is_searched else super().has_item(item)

    def as_sequence(self) -> Seq:
        return lists.seq_of(tuple, tuple(self.value))

    def read_in(self, found: Found) -> object:
        older = string_inputs.if_growing(found) if self.is_text else None
        return super().read_in(found) if older is None else older

    def merging(self, paths: Join) -> Merging:
        return ropes.merging(self.value, paths) if self.is_text else super().merging(paths)

    def outlined(self) -> tuple[object, Sequence[object]]:
        return (type(self.value), self.value), ()


@adapts(anatomy.FROZEN_DICT, subclasses=False)
class FrozenDict(Composite[Any]):
    def taken_apart(self) -> Parts:
        kind, keys, items = type(self.value), tuple(self.value), Items(dict(self.value))
        return Parts((kind, items.layout), items.values, lambda new: kind(zip(keys, new)))

    def found_children(self, found: Found) -> Iterable[Found]:
        return container_inputs.by_equal_key(found, self.value.values())

    built = PlainObject.built
