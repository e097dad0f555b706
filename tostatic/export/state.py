"""Sorts what the entry points read and write into arguments, state and fixed weights.

State is a place that some entry point writes. Arguments and state, with all that they hold, are
*moving*: each call finds them anew, through patterns. Any other array is the same on every call.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import jax
import numpy as np

from tostatic.base import flax_internals
from tostatic.errors import Refusal
from tostatic.export import patterns
from tostatic.export.capture import Capture
from tostatic.export.patterns import Pattern
from tostatic.export.saved import STATE
from tostatic.runtime import storage
from tostatic.runtime.guards import Source
from tostatic.runtime.plan import Write
from tostatic.runtime.storage import CONTENTS, UNBOUND, Items
from tostatic.stage.arrays.array_inputs import Room
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.containers.columns import Layout
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import anatomy, protocol
from tostatic.stage.numbers import mixed, number_inputs, scalars
from tostatic.stage.numbers.long_ints import LongInt
from tostatic.stage.numbers.mixed import Mixed
from tostatic.stage.numbers.scalars import Scalar

Key = tuple[int, Hashable]  # The id of a place's owner, and its key there.
_METHOD = ("__func__", "__self__")
_APART = "Give each its own copy."


def _objects(value: object) -> Iterator[Any]:
    """The real, mutable objects in a staged value."""
    if isinstance(value, (tuple, Items)):
        for part in value.values if isinstance(value, Items) else value:
            yield from _objects(part)
    elif isinstance(value, types.MethodType):
        yield from _objects(value.__self__)
    elif isinstance(value, NDArray):
        yield from [value.buffer.origin.value] if value.buffer.origin else ()
    elif anatomy.is_object(value) and not patterns.is_code(value):
        yield value


class State:
    """weights: by name, the fixed arrays and the state. slots: the name of each written place."""

    def __init__(self, captures: Sequence[Capture]) -> None:
        self.weights: dict[str, Any] = {}
        self.slots: dict[Key, str] = {}
        self._arrays: dict[int, str] = {}
        self._names: set[str] = set()
        held: dict[int, dict[Hashable, list[Any]]] = collections.defaultdict(dict)
        written: dict[Key, tuple[Any, str]] = {}
        for capture in captures:
            for owner, reads in capture.survey.reads.items():
                held[owner] |= {k: list(_objects(x)) for k, x in reads.items()}
            for write in capture.plan.writes:
                if write.key is not ...:
                    owner = capture.kept[write.owner]
                    path = capture.source.readable(write.path)
                    written[id(owner), write.key or CONTENTS] = owner, path
        pending = [x for capture in captures for x in _objects(tuple(capture.survey.arguments))]
        arguments = set(map(id, pending))
        pending += [x for owner, key in written for x in held[owner].get(key, ())]
        self.moving: set[int] = set()
        while pending:
            if id(value := pending.pop()) not in self.moving:
                self.moving.add(id(value))
                pending += [x for objects in held[id(value)].values() for x in objects]
        holders = collections.Counter(
            id(x) for places in held.values() for objects in places.values() for x in objects
        )
        self.shared = {x for x in self.moving if holders[x] + (x in arguments) > 1}
        self.owners: dict[int, Any] = {}
        for (owner_id, key), (owner, path) in written.items():
            if owner_id not in self.moving:
                self.owners[owner_id], self.slots[owner_id, key] = owner, self._name(path)
                if (value := owner if key is CONTENTS else storage.load(owner, key)) is not UNBOUND:
                    self.weights[self.slots[owner_id, key]] = value

    def untrained(self, captures: Sequence[Capture]) -> list[str]:
        """The names of what a call changes, or what its library counts among no parameters."""
        found = [x.value for capture in captures for x in capture.survey.found.values()]
        held = {id(x) for owner in found for x in flax_internals.other_than_parameters(owner)}
        held |= {id(x.kept[w.owner]) for x in captures for w in x.plan.writes if w.key is ...}
        return [
            name
            for name, value in self.weights.items()
            if name in self.slots.values() or id(value) in held or "['batch_stats']" in name
        ]

    def _name(self, name: str) -> str:
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name

    def array_name(self, array: Any, path: str) -> str:
        if id(array) not in self._arrays:
            self._arrays[id(array)] = self._name(path)
            self.weights[self._arrays[id(array)]] = array
        return self._arrays[id(array)]

    def constant_numbers(self, capture: Capture) -> set[str]:
        """The paths of the moving numbers that this staging has taken as constants."""
        return {
            path
            for key, paths in capture.survey.constant_numbers.items()
            if not key[0] or key[0] in self.moving or key in self.slots
            for path in paths
        }


class Binding:
    """How one entry point finds its inputs, and where its writes go.

    arguments, weights: a pattern for each, by name. writes: those to state go to its name.
    answers: the position of the input that tells of the caller's error modes.
    """

    def __init__(self, capture: Capture, state: State) -> None:
        self.capture, self.state, self.survey = capture, state, capture.survey
        self.positions = {var: i for i, var in enumerate(capture.program.inputs)}
        self.buffers = {id(buffer): tracer for buffer, tracer in self.survey.buffers}
        self.kept: set[int | None] = set()
        rooms = self.survey.rooms.items()
        self.rooms = [(x.name, self.positions.pop(size.ssa), x.capacity) for x, size in rooms]
        named = zip(capture.source.specs, capture.survey.arguments)
        self.arguments = [(name, self._pattern(value, name)) for name, value in named]
        self.weights: list[tuple[str, Pattern]] = []
        for (owner, key), name in state.slots.items():
            if key is CONTENTS and owner in self.survey.found:
                self.weights.append((name, self._object(state.owners[owner], name)))
            elif key in (reads := capture.survey.reads.get(owner, {})):
                self.weights.append((name, self._pattern(reads[key], name)))
        answers = capture.survey.asked.answers
        self.answers = None if answers is None else self.positions.pop(answers.ssa)
        for tracer in capture.survey.tracers:
            if tracer.ssa in self.positions:
                self._fixed(tracer, capture.inputs[self.positions[tracer.ssa]])
        self.writes = list(map(self._write, capture.plan.writes))

    def _write(self, write: Write) -> Write:
        owner = self.capture.kept[write.owner]
        if isinstance(write.key, str) and (name := self.state.slots.get((id(owner), write.key))):
            return Write(STATE, name, write.build)
        is_held = write.key is ... and any(
            x is not owner and np.may_share_memory(x, owner) and np.shares_memory(x, owner)
            for x in self.state.weights.values()
            if isinstance(x, np.ndarray)
        )
        if is_held or write.owner not in self.kept:
            raise Refusal(f"a write to `{write.path}`, which is also held elsewhere", _APART)
        return write

    def _keep(self, source: Source) -> int | None:
        self.kept.add(position := self.survey.kept.get(source))
        return position

    def _fixed(self, tracer: jax.core.Tracer, value: object) -> None:
        path = self.capture.source.readable(self.survey.paths[id(tracer)])
        if id(value) in self.state.moving:
            self._refuse_shared(path)
        name = self.state.array_name(value, path)
        library = "jax" if isinstance(value, jax.Array) else "numpy"
        self.weights.append((name, self._array(tracer, name, library)))

    def _array(self, tracer: jax.core.Tracer, path: str, library: str) -> Pattern:
        dtype = tracer.dtype if isinstance(tracer.dtype, np.dtype) else str(tracer.dtype)
        sizes = (getattr(n, "name", n) for n in self.survey.in_rooms.get(tracer.ssa, tracer.shape))
        shape = tuple(size if isinstance(size, int) else str(size) for size in sizes)
        places = self.positions.pop(tracer.ssa), self._keep(self.survey.sources[id(tracer)])
        return partial(patterns.fit_array, path, dtype, shape, library, *places)

    def _refuse_shared(self, path: str) -> None:
        raise Refusal(f"`{path}`, which may be replaced, and is also held elsewhere", _APART)

    def _pattern(self, value: Any, path: str) -> Pattern:
        if not isinstance(value, tuple) and self.state.shared & set(map(id, _objects(value))):
            self._refuse_shared(path)
        if scalars.is_jax(value) and isinstance(data := scalars.padded_of(value), jax.core.Tracer):
            return self._array(data, path, "jax")
        if isinstance(value, NDArray):
            tracer = self.buffers[id(value.buffer)]
            is_jax = isinstance(self.capture.inputs[self.positions[tracer.ssa]], jax.Array)
            return self._array(tracer, path, "jax" if is_jax else "numpy")
        if isinstance(value, Scalar):
            position = self.positions.pop(scalars.data_of(value).ssa)
            return partial(patterns.fit_number, path, value.kind, position)
        if isinstance(value, LongInt):
            limbs = tuple(self.positions.pop(x.data.ssa) for x in value.limbs)
            return partial(patterns.fit_long_int, path, *value.bounds, limbs)
        if isinstance(value, Mixed):
            kinds = tuple((x.kind, x.dtype, x.is_weak) for x in mixed.variants_of(value))
            inputs = tuple(self.positions.pop(x.ssa) for x in number_inputs.inputs_of(value))
            return partial(patterns.fit_number, path, kinds, inputs)
        if isinstance(value, types.MethodType):
            fields = [(x, self._pattern(getattr(value, x), f"{path}.{x}")) for x in _METHOD]
            return partial(patterns.fit_object, path, "method", None, None, None, [], fields)
        if isinstance(value, tuple) or (anatomy.is_object(value) and not patterns.is_code(value)):
            return self._object(value, path)
        found = self.survey.found.get(id(value))
        keep = self._keep(found.source) if found else None
        return partial(patterns.fit_constant, path, value, keep)

    def _object(self, value: object, path: str) -> Pattern:
        keep, names = None, None
        reads: dict[Any, Any] = {CONTENTS: Items(value)} if isinstance(value, tuple) else {}
        # No guard watches a library's serial numbers.
        if not reads and id(value) in self.survey.found:
            found = self.survey.found[id(value)]
            keep, reads = self._keep(found.source), self.survey.reads.get(id(value), {})
            if id(value) in self.survey.listed:
                names = tuple(storage.namespace(value))
        if isinstance(reads.get(CONTENTS), Rows):
            return self._rows(value, path, keep, reads[CONTENTS])
        layout, items = None, []
        if contents := reads.get(CONTENTS):
            data, layout = contents.data, patterns.layout_of(contents.data)
            keys = data if isinstance(data, dict) else range(len(data))
            items = [self._pattern(x, f"{path}[{key!r}]") for key, x in zip(keys, contents.values)]
        # An attribute of a fixed container may be state of its own.
        reads = {
            k: x
            for k, x in reads.items()
            if not (
                k is CONTENTS or (id(value), k) in self.state.slots or protocol.of(x).is_renewed
            )
        }
        fields = [(key, self._pattern(x, f"{path}.{key}")) for key, x in reads.items()]
        kind = type(value).__name__
        return partial(patterns.fit_object, path, kind, keep, layout, names, items, fields)

    def _rows(self, container: object, path: str, keep: int | None, rows: Rows) -> Pattern:
        columns = zip(rows.plan.columns, rows.data)

        def item(layout: Layout) -> object:
            if layout.assemble:
                return [cast(Any, layout.key)[0].__name__, *map(item, layout.children)]
            column, (data,) = next(columns)
            return column.kind, column.dtype, column.shape, self.positions.pop(cast(Any, data).ssa)

        room = self.survey.in_rooms[cast(Any, rows.data[0][0]).ssa][0]
        size = cast(Any, rows.length).data.ssa
        length = room.name if isinstance(room, Room) else self.positions.pop(size)
        kind, maxlen = type(container).__name__, getattr(container, "maxlen", None)
        return partial(patterns.fit_rows, path, kind, keep, maxlen, length, item(rows.plan.layout))
