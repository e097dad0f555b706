"""What a recursive call gives its caller: the join of the function's returns.

An object that the caller has made reaches the callee as one of the header's, which is a copy. So
a return has the copies that were written to, and says of each object that it gives which others
that is. The caller then repeats the callee's writes on its own objects, as on any alias.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.ir.ops import BOOL
from tostatic.ir.program import Block, Op, Var
from tostatic.runtime.storage import CONTENTS
from tostatic.stage.arena import collector
from tostatic.stage.arrays import windows
from tostatic.stage.arrays.ndarrays import Buffer
from tostatic.stage.containers.rows import Rows
from tostatic.stage.core import aliases, choices, flow, heap, moving, outside, protocol
from tostatic.stage.core.arrivals import Arrival, Path
from tostatic.stage.core.join import Join, Merged
from tostatic.stage.core.nesting import Loop
from tostatic.stage.core.outlines import outline_of
from tostatic.stage.core.records import Poison
from tostatic.stage.core.trace import Flag, recording
from tostatic.stage.numbers import indices

_RESULT, _COPIES = "result", "copies"


class _Way(NamedTuple):
    """One return. given: the header's objects, in the turn that it comes from."""

    path: Path
    given: list[Merged]


class Returns:
    """Those of all turns so far. start: the moment before the first call.

    holder: its places take the result, and the header's objects that some path writes to.
    written: their keys, by the object's position. form: of the header's objects.
    is_stale: the ways are from a header with other objects, and serve only to go on staging.
    moves_all: the joins keep growing, so their objects go to the arena.
    """

    def __init__(self, loop: Loop) -> None:
        self.loop, self.holder = loop, heap.born(heap.Places())
        self.ways: list[_Way] = []
        self.given: list[Merged] = []
        self.written: dict[int, dict[Hashable, None]] = {}
        self.start = self.at_header = heap.moment()
        self.form: object = None
        self.is_stale = self.moves_all = False

    def begin(self, header: Join, at_header: int) -> None:
        form = outline_of(header).objects
        self.is_stale, self.form = form != self.form, form
        self.given, self.at_header = list(header.objects.values()), at_header

    def add(self, paths: Sequence[Path]) -> None:
        """The returns of the turn that has just ended, each with its result as its value."""
        written = {} if self.is_stale else {i: {**keys} for i, keys in self.written.items()}
        for (i, merged), path in itertools.product(enumerate(self.given), paths):
            for key in protocol.of(merged.owner).changing_places():
                place = heap.place(merged.owner, key)
                if place.at(path.moment) is not place.at(self.at_header):
                    written.setdefault(i, {})[key] = None
        if self.is_stale or list(written) != list(self.written):
            self.ways = []
        self.written, self.is_stale = written, False
        for path in paths:
            heap.restore(path.moment)
            heap.write(self.holder, _RESULT, path.value)
            heap.write(self.holder, _COPIES, tuple(self.given[i].owner for i in written))
            path.moment, path.value = heap.moment(), np.True_
            self.ways.append(_Way(path, self.given))

    def known(self) -> Return | None:
        """None if there is no return yet, or if objects must first move on some."""
        try:
            return Return(self) if self.ways else None
        except moving.Move:
            return None

    def joined(self) -> Join:
        joined = Join(self.start, [way.path for way in self.ways], self.loop)
        joined.region.is_open = False  # Until it is in a caller.
        for merged in joined.objects.values():
            if self.is_better_moved(merged):
                raise moving.Move(merged.sources)
        return joined

    def moves(self, position: int) -> bool:
        """Whether one of the header's objects is in the arena at some return."""
        return any(heap.address_of(x.given[position].owner, x.path.moment) for x in self.ways)

    def is_better_moved(self, merged: Merged) -> bool:
        """A container of run-time length would cost each frame its whole capacity."""
        if not moving.may_move(merged.owner) or any(outside.has(x.value) for x in merged.sources):
            return False
        held = choices.open_options(merged.fields.get(CONTENTS))
        return self.moves_all or any(isinstance(x, Rows) for _, x in held)


class Return:
    """The join of the returns, with variables of its own.

    same: for each object that it has made, whether that is each of its aliases, by their ids.
    passed: the same for the header's objects, by their positions. Other joins define such flags
    only when asked, but these must be the same for every call.
    """

    def __init__(self, returns: Returns) -> None:
        self.returns, self.is_stale = returns, returns.is_stale
        self.given = {way.path: way.given for way in returns.ways}
        self.join = returns.joined()
        self.made = list(self.join.objects.values())
        self.same = [{id(x): self._is(each, x) for x in each.aliases} for each in self.made]
        self.passed = [dict(self._passed_objects(each)) for each in self.made]
        relations = [{i: type(flag) for i, flag in each.items()} for each in self.passed]
        written = {i: set(keys) for i, keys in returns.written.items()}
        self.outline = outline_of(self.join), relations, written, self.is_stale

    @property
    def variables(self) -> list[Var]:
        return [phi.tracer.ssa for phi in self.join.phis]

    def connect(self, op: Op, paths: Sequence[Path]) -> None:
        self.join.connect(Op("while", blocks=[Block()]), paths)
        op.outputs = self.variables

    # Which objects are one

    def _flag(self, pairs: list[Arrival]) -> Flag:
        def convert(pair: tuple[object, object] | None) -> Flag:
            same = pair is not None and aliases.same_object(*pair, views_count=False)
            return same if is_tracer(same) else np.bool_(same is True)

        others = [Arrival(path, (), None) for path in self.given]
        return self.join.phi(BOOL, pairs + others, convert)

    def _is(self, merged: Merged, other: object) -> Flag:
        sibling = next((x for x in self.made if x.owner is other), None)
        theirs = sibling.sources if sibling else [Arrival(path, (), other) for path in self.given]
        return self._flag(
            [
                Arrival(x.path, x.flags + y.flags, (x.value, y.value))
                for x in merged.sources
                for y in theirs
                if x.path is y.path
            ]
        )

    def _passed_objects(self, merged: Merged) -> Iterator[tuple[int, Flag | Poison]]:
        untracked = aliases.links.untracked
        for i in range(len(self.returns.ways[0].given)):
            pairs = [x.having((x.value, self.given[x.path][i].owner)) for x in merged.sources]
            related = [(a, b) for a, b in (x.value for x in pairs) if aliases.may_be(a, b)]
            poisons = [untracked[id(x)] for pair in related for x in pair if id(x) in untracked]
            if poisons:
                yield i, poisons[0]
            elif related:
                yield i, all(x.value[0] is x.value[1] for x in pairs) or self._flag(pairs)

    # In the caller

    def to_caller(self, passed: list[list[Arrival]], reclaims: bool) -> object:
        """Make the heap that after the call, and give the result.

        passed: for each of the header's objects, those of the caller's that it stands for. Those
        that are older than the first call need no mention: the callee has written to them itself.
        reclaims: what the call has dropped in the arena, if that is much.
        """
        start, holder = self.returns.start, self.returns.holder
        passed = [] if self.is_stale else passed
        self.join.region.into = recording.builder.region
        before = {place: place.get() for place in (*heap.changed(start), *self.join.writes)}
        called = heap.moment()
        self.join.apply()
        result, copies = heap.read(holder, _RESULT), heap.read(holder, _COPIES)
        changed = []
        for place, value in before.items():
            if place.key is heap.KNOWN or place.owner is holder:
                heap.assign(place, value)
            elif place.get() is not value:
                changed.append((place.owner, place.key))
        if reclaims:
            collector.collect_if_due(self.join, called)
        for merged, same, flags in zip(self.made, self.same, self.passed):
            self._relate(merged, same, flags if passed else {}, passed)
        if passed:
            for copy, keys in zip(copies, self.returns.written.values()):
                changed += [(copy, key) for key in keys]
        for owner, key in changed:
            for other in filter(self._is_callers, aliases.of_object(owner)):
                _repeat(owner, key, other)
        return result

    def _is_callers(self, owner: object) -> bool:
        is_made = any(owner is merged.owner for merged in self.made)
        return heap.is_fresh(owner, self.returns.start) and not is_made

    def _relate(
        self,
        merged: Merged,
        same: dict[int, Flag],
        flags: dict[int, Flag | Poison],
        passed: list[list[Arrival]],
    ) -> None:
        """Link an object that the call has given to the caller's own that it may be."""
        known: list[tuple[Any, object]] = [(same[id(x)], x) for x in merged.aliases]
        for flag, other in known:
            aliases.settle(merged.owner, other, flag)
        for i, flag in flags.items():
            known += [(_all_of([flag, *x.flags]), x.value) for x in passed[i]]
        ways: dict[int, tuple[object, list[Any]]] = {}
        for flag, other in known:
            for own in filter(self._is_callers, (other, *aliases.of_object(other))):
                both = _all_of([flag, aliases.same_object(other, own)])
                ways.setdefault(id(own), (own, []))[1].append(both)
        for own, each in ways.values():
            if poisons := [flag for flag in each if isinstance(flag, Poison)]:
                aliases.entangle(merged.owner, [own], poisons[0])
            else:
                is_sure = any(flag is True for flag in each)
                aliases.settle(merged.owner, own, is_sure or functools.reduce(jnp.logical_or, each))


def _all_of(flags: list[Any]) -> Flag | Poison:
    poisons = [flag for flag in flags if isinstance(flag, Poison)]
    return poisons[0] if poisons else indices.all_of(flags)


def _repeat(owner: object, key: Hashable, other: object) -> None:
    """Give `other` what a place of `owner` holds, if it is the same object."""
    if isinstance(flag := aliases.same_object(owner, other), Poison):
        for name in protocol.of(other).changing_places():
            heap.assign(heap.place(other, name), flag)
        return

    def store() -> None:
        value = heap.read(owner, key)
        if isinstance(other, Buffer) and not isinstance(value, Poison):
            value = windows.resized(value, other.shape)
        heap.assign(heap.place(other, key), value)

    flow.branch(flag, store)
