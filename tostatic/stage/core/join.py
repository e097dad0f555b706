"""Merges the states of several paths into one, where they meet.

The same walk serves a branch and a loop's header. Values are grouped by kind, and each group
merges part by part down to variables of the Program. Several groups make a `Choice`.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tostatic.base import limits
from tostatic.base.dtypes import is_tracer
from tostatic.ir import sharding
from tostatic.ir.ops import BOOL
from tostatic.ir.program import Op, Type
from tostatic.runtime.storage import UNBOUND, UNREAD
from tostatic.stage.core import (
    aliases,
    anatomy,
    choices,
    exceptions,
    flow,
    heap,
    locations,
    moving,
    protocol,
    records,
    trace,
)
from tostatic.stage.core.arrivals import Arrival, Path, Phi, operand
from tostatic.stage.core.lessons import DATA, Causes
from tostatic.stage.core.nesting import Loop
from tostatic.stage.core.remarks import notes
from tostatic.stage.core.trace import Region, Traced, recording

Combine = Callable[["Join", list[Arrival]], object]
Regroup = Callable[["Join", Sequence[Arrival], list["Merging"]], list["Merging"]]


@dataclasses.dataclass(frozen=True)
class Merging:
    """How a value merges: `combine` makes one value of all that have an equal merging.

    regroup: first sees all the arrivals and their mergings, and may give them others.
    """

    combine: Combine
    key: tuple[Any, ...] = ()
    regroup: Regroup | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass
class Merged:
    """An object that stands for a different one on each path."""

    owner: Any
    sources: Sequence[Arrival]
    join: Join
    fields: dict[Hashable, object] = dataclasses.field(default_factory=dict)
    aliases: list[object] = dataclasses.field(default_factory=list)
    untracked: records.Poison | None = None
    value: Any = None


class Join:
    """The merged state of several paths. Making one changes nothing: `apply` does.

    start: the moment at which the paths parted.
    loop: the loop whose header this is. Its first path is the entry.
    varying: places that are known to change in that loop.
    given: values to use for the variables, in place of new ones.
    with_values: the paths that give a value, if not all do.
    place: the one being merged. forced: it gets a variable even if all paths agree so far.
    after_loop: what to call, with the header and the ends of the trips, once the loop is complete.
    residents: its stand-ins for objects in the arena. moves: what sends others there.
    """

    def __init__(
        self,
        start: int,
        paths: Sequence[Path],
        loop: Loop | None = None,
        varying: Collection[heap.Place] = (),
        given: Iterator[Any] | None = None,
        with_values: Sequence[Path] = (),
    ) -> None:
        self.start, self.paths, self.loop, self.given = start, paths, loop, given
        # A header's variables hold for one trip, until the loop is complete.
        self.region = Region(recording.builder.region) if loop else recording.builder.region
        self.phis: list[Phi] = []
        self.flags: dict[Hashable, Traced] = {}
        self.objects: dict[Hashable, Merged] = {}
        self.writes: dict[heap.Place, object] = {}
        self.op: Op | None = None
        self.place: heap.Place | None = None
        self.forced = False
        self.after_loop: dict[Callable[[Join, Sequence[Path]], None], None] = {}
        self.residents: dict[Hashable, object] = {}
        self.moves = moving.rules_for(self)
        self.origin = locations.here()

        places = [
            x for x in dict.fromkeys([*varying, *heap.changed(start)]) if x.key is not heap.KNOWN
        ]
        self.require_moved([x.owner for x in places if x.key is heap.ADDRESS])
        values = [Arrival(path, (), path.value) for path in with_values or paths]
        self.value = self.phi(BOOL, values, lambda going: going) if loop else self.merge(values)
        for place in places:
            self.place, self.forced = place, place in varying
            self.merge_place(place)
        self.place, self.forced = None, False
        aliases.find(self)
        self.moves.require_few_aliases()

    @property
    def causes(self) -> Causes:
        """Why the paths differ."""
        return self.loop.causes if self.loop else DATA

    def merge_place(self, place: heap.Place) -> None:
        sources = [Arrival(path, (), place.at(path.moment)) for path in self.paths]
        owners = [source.having(place.owner) for source in sources]
        if not self.have_moved(owners):
            if place.key is heap.ADDRESS:
                return
            with self.moves.merging_fields(owners):
                value = self.merge_field(place, sources)
        elif place.key is heap.ADDRESS:
            value = sources[0].value.joined(self, sources)
        else:
            value = sources[0].value
        if value is not place.at(self.start):
            self.writes[place] = value

    def apply(self) -> None:
        """Make the heap that of the merged state."""
        heap.restore(self.start)
        for place, value in self.writes.items():
            heap.assign(place, value)
        for merged in self.objects.values():
            aliases.links.merges[id(merged.owner)] = merged
            for key, value in merged.fields.items():
                heap.place(merged.owner, key).set(value)
            if merged.untracked is not None:
                aliases.links.untracked[id(merged.owner)] = merged.untracked
            for alias in merged.aliases:
                aliases.link(merged.owner, alias)

    # Objects in the arena

    def require_moved(self, owners: Sequence[object]) -> None:
        """Ask at once for all that have moved on some paths, as each asking may restage a loop."""
        behind = []
        for owner in owners:
            try:
                self.have_moved([Arrival(path, (), owner) for path in self.paths])
            except moving.Move as signal:
                behind += signal.objects
        if behind:
            raise moving.Move(behind)

    @staticmethod
    def have_moved(owners: Sequence[Arrival]) -> bool:
        """Whether these objects are in the arena. If some are, all must be."""
        behind = [x for x in owners if not heap.address_of(x.value, x.path.moment)]
        if 0 < len(behind) < len(owners):
            raise moving.Move(behind)
        return not behind

    def stand_in(self, source: Arrival, make: Callable[[], object], variant: int = 0) -> Arrival:
        """A new object to merge in place of a value. A join that is made again finds it moved."""
        is_entry = self.loop and source.path is self.paths[0]
        known = self.loop.stand_ins if self.loop and is_entry else source.path.stand_ins
        if (key := (id(source.value), variant)) not in known:
            known[key] = source.value, heap.born(make())
        return source.having(known[key][1])

    def by_address(self, sources: Sequence[Arrival]) -> object:
        if (key := _identity(sources)) not in self.residents:
            found = [x.having(heap.address_of(x.value, x.path.moment)) for x in sources]
            made = heap.born(found[0].value.joined(self, found).resident(), self.region)
            self.residents[key] = made
            if isinstance(made, records.Memory):
                made.merge_order(self, sources)
        return self.residents[key]

    # Values

    def merge_field(self, place: heap.Place, sources: Sequence[Arrival]) -> Any:
        if isinstance(place.owner, records.Memory):
            return self.merge_data(sources)
        if place.initial is not UNREAD:
            sources = [s.having(heap.resolve(place, s.value)) for s in sources]
        return self.merge(sources)

    def merge(self, sources: Sequence[Arrival]) -> Any:
        if self.is_unchanged(sources):
            return sources[0].value
        sources = [option for source in sources for option in self.options(source)]
        groups = self.group(sources)
        # Building a string doubles its options at each branch.
        if sum(protocol.of(group[0].value).is_text for _, group in groups) > limits.STRINGS:
            advice = "Collect the pieces of a string in a list, and join that at the end."
            return self.too_many(f"{limits.STRINGS} strings", advice)
        # So may each attempt at a loop, if it computes on constants that do not merge.
        if self.loop and len(groups) > limits.OPTIONS:
            advice = "Carry numbers through the loop, and make the value from them afterwards."
            return self.too_many(f"{limits.OPTIONS} different objects", advice)
        flags = [self.flag(group) for _, group in groups] if groups[1:] else []
        merged = [combine(self, group) for combine, group in groups]
        return records.Choice(tuple(zip(flags, merged))) if flags else merged[0]

    @staticmethod
    def poisoned(sources: Sequence[Arrival]) -> list[Arrival]:
        return [source for source in sources if isinstance(source.value, records.Poison)]

    def is_unchanged(self, sources: Sequence[Arrival]) -> bool:
        """Whether all are one value, which can stay as it is."""
        first = sources[0].value
        return all(s.value is first for s in sources) and self.outlives(first) and not self.forced

    def outlives(self, value: object) -> bool:
        """Whether `value` was made wholly before the paths parted."""
        if is_tracer(value):
            return trace.is_alive(value)
        if heap.is_fresh(value, self.start):
            return False
        found = None if heap.is_made(value) else protocol.parts(value)
        return found is None or all(map(self.outlives, found.children))

    def options(self, source: Arrival, is_latest: bool = False) -> Iterator[Arrival]:
        latest = source.value if is_latest else choices.latest(source.value, source.path.moment)
        if latest is not source.value:
            source, is_latest = source.having(latest), True
        if not isinstance(source.value, records.Choice) or source.value.is_boxed:
            yield source.having(choices.original(source.value)) if is_latest else source
            return
        options = choices.possible(source.value, source.path.moment)
        if source.value.holds_numbers and options[1:]:
            is_whole = len(options) == len(source.value.options)
            narrowed = dataclasses.replace(source.value, options=tuple(options))
            yield source if is_whole else source.having(narrowed)
            return
        for flag, value in options:
            flags = source.flags if len(options) == 1 else (*source.flags, flag)
            yield from self.options(Arrival(source.path, flags, value), is_latest)

    def group(self, sources: Sequence[Arrival]) -> list[tuple[Combine, list[Arrival]]]:
        if poisoned := self.poisoned(sources):
            return [(Join.constant, poisoned)]
        kinds = [protocol.of(source.value) for source in sources]
        addresses = [heap.address_of(x.holder, s.path.moment) for x, s in zip(kinds, sources)]
        self.moves.require_alike(sources, addresses)
        mergings = [x.merging_at(y) if y else x.merging(self) for x, y in zip(kinds, addresses)]
        for regroup in dict.fromkeys(x.regroup for x in mergings if x.regroup):
            mergings = regroup(self, sources, mergings)
        groups: dict[Merging, list[Arrival]] = {}
        for source, merging in zip(sources, mergings):
            groups.setdefault(merging, []).append(source)
        return [(merging.combine, group) for merging, group in groups.items()]

    def by_structure(self, value: object) -> Merging:
        """The usual way to merge: an immutable value by its parts, and an object by its places."""
        is_fresh = heap.is_fresh(value, self.start)
        if (is_fresh or not heap.is_made(value)) and (found := protocol.parts(value)):
            return Merging(Join.part_by_part, (found.layout,))
        if anatomy.is_object(value):
            return Merging(Join.by_value, (type(value), _distinguishing(value)), Join.keep_older)
        if is_fresh and self.loop:
            return Merging(Join.lost)
        is_compared = type(value) in (str, bytes, range)
        return Merging(Join.constant, (type(value), value if is_compared else id(value)))

    def keep_older(self, sources: Sequence[Arrival], mergings: list[Merging]) -> list[Merging]:
        """Objects that are all older than the join stay themselves, under a `Choice`."""
        fresh = {k for s, k in zip(sources, mergings) if heap.is_fresh(s.value, self.start)}
        return [
            Merging(Join.constant, (id(s.value),))
            if k.combine is Join.by_value and k not in fresh
            else k
            for s, k in zip(sources, mergings)
        ]

    def constant(self, sources: Sequence[Arrival]) -> Any:
        return sources[0].value

    def lost(self, sources: Sequence[Arrival]) -> records.Poison:
        what = f"a {type(sources[0].value).__name__} that is made on one trip of a run-time loop"
        advice = "Make it before the loop, or again where it is used."
        return records.Poison(f"{what} and used after that trip", advice, self.causes)

    def too_many(self, things: str, advice: str) -> records.Poison:
        what = f"a value that may be any of over {things}, by the path taken"
        return records.Poison(what, advice, self.causes)

    def part_by_part(self, sources: Sequence[Arrival]) -> Any:
        found = [protocol.parts(source.value) for source in sources]
        assert found[0]
        columns = zip(*(parts.children for parts in found if parts))
        forced = self.forced
        self.forced = forced and not isinstance(sources[0].value, records.Record)
        children = [self.merge(list(map(Arrival.having, sources, column))) for column in columns]
        self.forced = forced
        is_new = heap.is_fresh(sources[0].value, self.start)
        if not is_new and all(new is old for new, old in zip(children, found[0].children)):
            return sources[0].value
        return found[0].assemble(children)

    def already_merged(self, sources: Sequence[Arrival]) -> Merged | None:
        return self.objects.get(_identity(sources))

    def new_object(
        self, sources: Sequence[Arrival], owner: object, origins: Sequence[Arrival]
    ) -> Merged:
        merged = Merged(heap.born(owner, self.region), origins, self)
        heap.seal_like(owner, [origin.value for origin in origins])
        return self.objects.setdefault(_identity(sources), merged)

    def by_value(self, sources: Sequence[Arrival]) -> Any:
        if self.have_moved(sources):
            return self.by_address(sources)
        if merged := self.already_merged(sources):
            return merged.owner
        owner = protocol.of(sources[0].value).blank_for([source.value for source in sources])
        names = dict.fromkeys(
            name for s in sources for name in protocol.of(s.value).changing_places()
        )
        merged = self.new_object(sources, owner, sources)
        protocol.of(owner).merge_layout(self, merged)
        with self.moves.merging_fields(sources):
            for name in names:
                column = []
                for source in sources:
                    place = heap.place(source.value, name)
                    column.append(source.having(heap.resolve(place, place.at(source.path.moment))))
                if any(source.value is not UNBOUND for source in column):
                    merged.fields[name] = self.merge_field(heap.place(owner, name), column)
        return owner

    def merge_data(self, sources: Sequence[Arrival]) -> Any:
        """Merge raw arrays, all of one shape and dtype."""
        first = sources[0].value
        if poisoned := self.poisoned(sources):
            return poisoned[0].value
        if self.is_unchanged(sources):
            return first
        return self.phi(Type(first.shape, first.dtype), sources, lambda data: data)

    # Variables

    def phi(self, type: Type, sources: Sequence[Arrival], convert: Callable[[Any], Any]) -> Traced:
        arrays = (x for source in sources for x in protocol.leaves(source.value))
        type = sharding.joined(type, arrays)
        if self.given:
            tracer = next(self.given)
        else:
            tracer = recording.builder.variable(type, self.causes_of(sources), self.region)
            tracer.origin = self.origin
            if self.place:
                key = self.place.key if isinstance(self.place.key, str) else None
                tracer.ssa.name = notes.names.get(id(self.place.owner), key)
                tracer.ssa.home = self.place.serial

        if not type.shape and type.dtype != BOOL.dtype:
            for value in (tracer, *(source.value for source in sources)):
                aliases.forget_identity(value)
        self.phis.append(Phi(tracer, sources, convert))
        return tracer

    def causes_of(self, sources: Sequence[Arrival]) -> Causes:
        """Unrolling a loop makes no constant of what was none when the loop began."""
        if not self.loop:
            return DATA
        first = (x for s in sources if s.path is self.paths[0] for x in protocol.leaves(s.value))
        return self.loop.causes.union(*(x.causes for x in first if isinstance(x, Traced)))

    def flag(self, sources: Sequence[Arrival]) -> Traced:
        """A bool that tells whether one of `sources` was the real one.

        Choices that go together share their flags, so that a test of one settles the others.
        """
        key = frozenset((source.path, *map(id, source.flags)) for source in sources)
        if key not in self.flags:
            rest = [Arrival(path, (), np.False_) for path in self.paths]
            taken = [source.having(np.True_) for source in sources]
            self.flags[key] = self.phi(BOOL, [*taken, *rest], lambda x: x)
        return self.flags[key]

    def settle_flags(self, paths: Sequence[Path]) -> None:
        """Note which flags are known, given that one of `paths` was the real one."""
        flags = set(map(id, self.flags.values()))
        for phi in (phi for phi in self.phis if id(phi.tracer) in flags):
            taken = [s for s in phi.sources if s.value is np.True_ and s.path in paths]
            if not taken:
                flow.assume(phi.tracer, False)

    def connect(self, op: Op, paths: Sequence[Path], like: Join | None = None) -> None:
        """Define the variables on `op`, and give them their values at the end of each path.

        like: a later join of the same outline, which has seen the paths as they finally are.
        """
        self.op, self.paths = op, paths
        if like:
            for phi, later in zip(self.phis, like.phis):
                phi.sources, phi.convert = later.sources, later.convert
            for merged, again in zip(self.objects.values(), like.objects.values()):
                merged.sources = again.sources
        self.define(self.phis)

    def define(self, phis: Sequence[Phi]) -> None:
        assert self.op
        (self.op.blocks[0].params if self.loop else self.op.outputs).extend(
            phi.tracer.ssa for phi in phis
        )
        by_path: dict[Path, list[list[Arrival]]] = {path: [[] for _ in phis] for path in self.paths}
        for position, phi in enumerate(phis):
            for source in phi.sources:
                if source.path in by_path:
                    by_path[source.path][position].append(source)
        for path, columns in by_path.items():
            exit = path.block.ops[-1]
            with recording.builder.patch(path.block):
                exit.inputs += [operand(phi, column) for phi, column in zip(phis, columns)]


def with_moves(make: Callable[[], Join], entry: Path | None = None) -> Join:
    """The join that `make` gives, once all that it asks for has moved.

    entry: a path that cannot be added to. If an object must move on that, `Move` goes on up.
    """
    for _ in range(limits.OPTIONS):
        try:
            return make()
        except moving.Move as signal:
            if first := [x for x in signal.objects if x.path is entry]:
                raise moving.Move(first) from None
            wanted = signal.objects
        for path in dict.fromkeys(x.path for x in wanted):
            heap.restore(path.moment)
            with recording.builder.reopened(path.region), aliases.as_at(path.ended):
                for owner in (x.value for x in wanted if x.path is path):
                    moving.move(owner)
            path.moment = heap.moment()
    raise limits.exceeded("TYPE_CHANGES")


def _identity(sources: Sequence[Arrival]) -> Hashable:
    return tuple((id(s.path), *map(id, s.flags), id(s.value)) for s in sources)


def _distinguishing(value: object) -> Hashable:
    """Exceptions from different lines stay apart, so that each keeps its own message."""
    if isinstance(value, BaseException):
        raised_at = vars(value).get(exceptions.RAISED_AT)
        return raised_at and (raised_at.location,)
    return value.maxlen if type(value) is collections.deque else None
