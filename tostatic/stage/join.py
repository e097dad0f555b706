"""Merges the states of several paths into one, where they meet.

The same walk serves a branch and a loop's header. Values are grouped by kind, and each group
merges part by part down to variables of the Program. Several groups make a `Choice`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tostatic.base import limits
from tostatic.ir import sharding
from tostatic.ir.ops import BOOL
from tostatic.ir.program import Block, Const, Op, Type
from tostatic.runtime.storage import CONTENTS, UNBOUND, UNREAD
from tostatic.stage import (
    anatomy,
    array_joins,
    arrays,
    container_joins,
    number_joins,
    numbers,
    state,
    weak_types,
)
from tostatic.stage.heap import KNOWN, Place
from tostatic.stage.state import now
from tostatic.stage.trace import DATA, Scope, Traced
from tostatic.stage.values import Choice, Mixed, Poison, Record, Text


@dataclasses.dataclass(eq=False)
class Path:
    """One way to reach a join: a block that ends in an exit, the heap then, and a value."""

    block: Block
    moment: int
    value: Any


class Source(NamedTuple):
    """A value that comes along `path`, if all of `flags` are true."""

    path: Path
    flags: tuple[Any, ...]
    value: Any

    def having(self, value: Any) -> Source:
        return Source(self.path, self.flags, value)


@dataclasses.dataclass
class Phi:
    """A variable that takes `convert(value)` from whichever source was the real one."""

    tracer: Any
    sources: Sequence[Source]
    convert: Callable[[Any], Any]


@dataclasses.dataclass
class Merged:
    """An object that stands for a different one on each path."""

    owner: Any
    sources: Sequence[Source]
    join: Join
    fields: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    twins: list[Any] = dataclasses.field(default_factory=list)
    vague: Poison | None = None
    value: Any = None


class Join:
    """start: the moment at which the paths parted.
    loop: the loop whose header this is. Its first path is the entry.
    given: values to use for the variables, in place of new ones.
    with_values: the paths that give a value, if not all do.
    """

    def __init__(
        self,
        start: int,
        paths: Sequence[Path],
        loop: Any = None,
        given: Iterator[Any] | None = None,
        with_values: Sequence[Path] = (),
    ) -> None:
        self.start, self.paths, self.loop, self.given = start, paths, loop, given
        # A header's variables hold for one trip, until the loop is complete.
        self.scope = Scope(now.trace.scope) if loop else now.trace.scope
        self.phis: list[Phi] = []
        self.flags: dict[Hashable, Any] = {}
        self.objects: dict[Hashable, Merged] = {}
        self.outline: list[Any] = []  # equal for two joins whose results correspond
        self.writes: dict[Place, Any] = {}
        self.op: Op | None = None
        self.place: Place | None = None
        self.forced = False
        self.origin = state.here()

        varying = loop.varying if loop else {}
        values = [Source(path, (), path.value) for path in with_values or paths]
        self.value = self.phi(BOOL, values, lambda going: going) if loop else self.merge(values)
        for place in {**varying, **dict.fromkeys(now.heap.changed(start))}:
            if place.key is not KNOWN:
                self.place, self.forced = place, place in varying
                self.merge_place(place)
        self.place, self.forced = None, False
        self.find_twins()

    def merge_place(self, place: Place) -> None:
        mark = len(self.outline)
        sources = [Source(path, (), place.at(path.moment)) for path in self.paths]
        value = self.merge_field(place, sources)
        if value is place.at(self.start):
            del self.outline[mark:]
        else:
            self.outline.append(place.serial)
            self.writes[place] = value

    def apply(self) -> None:
        """Make the heap that of the merged state."""
        heap = now.heap
        heap.restore(self.start)
        for place, value in self.writes.items():
            heap.assign(place, value)
        for merged in self.objects.values():
            heap.merges[id(merged.owner)] = merged
            for key, value in merged.fields.items():
                heap.place(merged.owner, key).set(value)
            if merged.vague is not None:
                heap.vague[id(merged.owner)] = merged.vague
            for twin in merged.twins:
                heap.link(merged.owner, twin)

    # Values

    def merge_field(self, place: Place, sources: Sequence[Source]) -> Any:
        if isinstance(place.owner, arrays.Buffer) and place.key == arrays.VALUE:
            return self.merge_data(sources)
        if place.initial is not UNREAD:
            sources = [s.having(now.heap.resolve(place, s.value)) for s in sources]
        return self.merge(sources)

    def merge(self, sources: Sequence[Source]) -> Any:
        first = sources[0].value
        if all(s.value is first for s in sources) and self.outlives(first) and not self.forced:
            self.outline.append("same")
            return first
        sources = [option for source in sources for option in self.options(source)]
        groups = self.group(sources)
        # Building a string doubles its options at each branch.
        if sum(isinstance(group[0].value, (str, Text)) for _, group in groups) > limits.STRINGS:
            return self.too_many()
        self.outline.append(len(groups))
        if len(groups) == 1:
            return self.combined(*groups[0])
        flags = [self.flag(group) for _, group in groups]
        return Choice(tuple(zip(flags, [self.combined(*group) for group in groups])))

    def combined(self, combine: Callable[[list[Source]], Any], sources: list[Source]) -> Any:
        return weak_types.after_join(self, sources, combine(sources))

    def outlives(self, value: Any) -> bool:
        """Whether `value` was made wholly before the paths parted."""
        if isinstance(value, Traced):
            return value.scope.alive
        if now.heap.is_fresh(value, self.start):
            return False
        found = None if id(value) in now.heap.births else anatomy.parts(value)
        return found is None or all(map(self.outlives, found.children))

    def options(self, source: Source) -> Iterator[Source]:
        if not isinstance(source.value, Choice):
            yield source
            return
        options = now.flow.possible(source.value, source.path.moment)
        if isinstance(source.value, Mixed) and options[1:]:
            is_whole = len(options) == len(source.value.options)
            yield source if is_whole else source.having(Mixed(tuple(options), source.value.wide))
            return
        for flag, value in options:
            flags = source.flags if len(options) == 1 else (*source.flags, flag)
            yield from self.options(Source(source.path, flags, value))

    def group(self, sources: Sequence[Source]) -> list[tuple[Any, list[Source]]]:
        if poisoned := [source for source in sources if isinstance(source.value, Poison)]:
            return [(self.constant, poisoned)]
        groups: dict[Hashable, tuple[Any, list[Source]]] = {}
        kinds = [self.kind(source.value) for source in sources]
        for family in (number_joins, array_joins, container_joins, Join):
            kinds = family.regroup(self, sources, kinds)
        for source, (combine, *kind) in zip(sources, kinds):
            key = (combine, *kind)
            groups.setdefault(key, (functools.partial(combine, self), []))[1].append(source)
        return list(groups.values())

    def kind(self, value: Any) -> tuple[Any, ...]:
        """How to combine values like this one, and what they must have in common."""
        if id(value) in now.outside.views:  # A merged view would be another object.
            return Join.constant, id(value)
        if kind := number_joins.join_kind(value) or array_joins.join_kind(value):
            return kind
        is_fresh = now.heap.is_fresh(value, self.start)
        if (is_fresh or id(value) not in now.heap.births) and (found := anatomy.parts(value)):
            return Join.part_by_part, found.layout
        if anatomy.is_object(value):
            return Join.by_value, type(value), _distinguishing(value)
        if is_fresh and self.loop:
            return (Join.lost,)
        return (
            Join.constant,
            type(value),
            value if type(value) in (str, bytes, range) else id(value),
        )

    def regroup(self, sources: Sequence[Source], kinds: list[Any]) -> list[Any]:
        """Objects that are all older than the join stay themselves, under a `Choice`."""
        fresh = {k for s, k in zip(sources, kinds) if now.heap.is_fresh(s.value, self.start)}
        return [
            (Join.constant, id(s.value)) if k[0] is Join.by_value and k not in fresh else k
            for s, k in zip(sources, kinds)
        ]

    def constant(self, sources: Sequence[Source]) -> Any:
        self.outline.append("same")
        return sources[0].value

    def lost(self, sources: Sequence[Source]) -> Poison:
        self.outline.append("lost")
        what = f"a {type(sources[0].value).__name__} that is made on one trip of a run-time loop"
        advice = "Make it before the loop, or again where it is used."
        return Poison(f"{what} and used after that trip", advice, self.loop.needs)

    def too_many(self) -> Poison:
        self.outline.append("too many")
        what = f"a value that may be any of over {limits.STRINGS} strings, by the path taken"
        advice = "Collect the pieces of a string in a list, and join that at the end."
        return Poison(what, advice, self.loop.needs if self.loop else DATA)

    def part_by_part(self, sources: Sequence[Source]) -> Any:
        found = [anatomy.parts(source.value) for source in sources]
        assert found[0]
        self.outline.append(found[0].layout)
        columns = zip(*(parts.children for parts in found if parts))
        forced = self.forced
        self.forced = forced and not isinstance(sources[0].value, Record)
        children = [self.merge(list(map(Source.having, sources, column))) for column in columns]
        self.forced = forced
        is_new = now.heap.is_fresh(sources[0].value, self.start)
        if not is_new and all(new is old for new, old in zip(children, found[0].children)):
            return sources[0].value
        return found[0].assemble(children)

    def already_merged(self, sources: Sequence[Source]) -> Merged | None:
        merged = self.objects.get(_identity(sources))
        self.outline.append(merged and list(self.objects).index(_identity(sources)))
        return merged

    def new_object(
        self, sources: Sequence[Source], owner: Any, origins: Sequence[Source]
    ) -> Merged:
        merged = Merged(now.heap.born(owner, self.scope), origins, self)
        return self.objects.setdefault(_identity(sources), merged)

    def by_value(self, sources: Sequence[Source]) -> Any:
        if merged := self.already_merged(sources):
            return merged.owner
        self.outline.append(type(sources[0].value))
        owner: Any
        if isinstance(sources[0].value, arrays.Buffer):
            owner = arrays.Buffer.like([s.value for s in sources])
        else:
            owner = anatomy.blank_maker(sources[0].value)()
        names = dict.fromkeys(name for s in sources for name in anatomy.state_of(s.value))
        merged = self.new_object(sources, owner, sources)
        if isinstance(owner, arrays.Buffer):
            wholes = [s.having(arrays.NDArray(s.value, (), False, True)) for s in sources]
            array_joins.merge_memory(self, merged, wholes)
        for name in names:
            column = []
            for source in sources:
                place = now.heap.place(source.value, name)
                column.append(source.having(now.heap.resolve(place, place.at(source.path.moment))))
            if any(source.value is not UNBOUND for source in column):
                self.outline.append(name if name is not CONTENTS else "contents")
                merged.fields[name] = self.merge_field(now.heap.place(owner, name), column)
        return owner

    def merge_data(self, sources: Sequence[Source]) -> Any:
        """Merge raw arrays, all of one shape and dtype."""
        first = sources[0].value
        for source in sources:
            if isinstance(source.value, Poison):
                return self.constant([source])
        if all(s.value is first for s in sources) and self.outlives(first) and not self.forced:
            return self.constant(sources)
        return self.phi(Type(first.shape, first.dtype), sources, lambda data: data)

    # Variables

    def phi(self, type: Type, sources: Sequence[Source], convert: Callable[[Any], Any]) -> Any:
        arrays = (x for source in sources for x in anatomy.leaves(source.value))
        type = sharding.joined(type, arrays)
        self.outline.append((type.shape, type.dtype, type.weak_type, sharding.key(type)))
        if self.given:
            tracer = next(self.given)
        else:
            tracer = now.trace.variable(type, self.needs_of(sources), self.scope)
            tracer.origin = self.origin
            if self.place:
                key = self.place.key if isinstance(self.place.key, str) else None
                tracer.ssa.name = now.flow.names.get(id(self.place.owner), key)
                tracer.ssa.home = self.place.serial
        if not type.shape and type.dtype != BOOL.dtype:
            for value in (tracer, *(source.value for source in sources)):
                numbers.shared(value)
        self.phis.append(Phi(tracer, sources, convert))
        return tracer

    def needs_of(self, sources: Sequence[Source]) -> frozenset[Any]:
        """Unrolling a loop makes no constant of what was none when the loop began."""
        if not self.loop:
            return DATA
        first = (x for s in sources if s.path is self.paths[0] for x in anatomy.leaves(s.value))
        return self.loop.needs.union(*(x.needs for x in first if isinstance(x, Traced)))

    def flag(self, sources: Sequence[Source]) -> Any:
        """A bool that tells whether one of `sources` was the real one.

        Choices that go together share their flags, so that a test of one settles the others.
        """
        key = frozenset((source.path, *map(id, source.flags)) for source in sources)
        if key not in self.flags:
            rest = [Source(path, (), np.False_) for path in self.paths]
            taken = [source.having(np.True_) for source in sources]
            self.flags[key] = self.phi(BOOL, [*taken, *rest], lambda x: x)
        self.outline.append(list(self.flags).index(key))
        return self.flags[key]

    def settle_flags(self, paths: Sequence[Path]) -> None:
        """Note which flags are known, given that one of `paths` was the real one."""
        flags = set(map(id, self.flags.values()))
        for phi in (phi for phi in self.phis if id(phi.tracer) in flags):
            taken = [s for s in phi.sources if s.value is np.True_ and s.path in paths]
            if not taken:
                now.flow.assume(phi.tracer, False)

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
        by_path: dict[Path, list[list[Source]]] = {path: [[] for _ in phis] for path in self.paths}
        for position, phi in enumerate(phis):
            for source in phi.sources:
                if source.path in by_path:
                    by_path[source.path][position].append(source)
        for path, columns in by_path.items():
            exit = path.block.ops[-1]
            with now.trace.patch(path.block):
                exit.inputs += [_operand(phi, column) for phi, column in zip(phis, columns)]

    # Identity

    def find_twins(self) -> None:
        heap, everyone = now.heap, list(self.objects.values())
        holders: dict[tuple[Path, int], list[int]] = {}
        for position, merged in enumerate(everyone):
            for source in merged.sources:
                holders.setdefault((source.path, id(source.value)), []).append(position)
        for position, merged in enumerate(everyone):
            older, siblings = {}, set[int]()
            for source in merged.sources:
                for other in (source.value, *heap.twins.get(id(source.value), {}).values()):
                    siblings.update(holders.get((source.path, id(other)), ()))
                    if not heap.is_fresh(other, self.start) and heap.is_alive(other):
                        older[id(other)] = other
            siblings.discard(position)
            for source in merged.sources:
                others = heap.twins.get(id(source.value), {})
                shared = any(key in older or (source.path, key) in holders for key in others)
                if shared and merged.vague is None:
                    merged.vague = heap.vague.get(id(source.value))
            merged.twins = [*older.values(), *(everyone[i].owner for i in sorted(siblings))]
            self.outline.append((frozenset(older), frozenset(siblings), merged.vague is None))


def _identity(sources: Sequence[Source]) -> Hashable:
    return tuple((id(s.path), *map(id, s.flags), id(s.value)) for s in sources)


def _distinguishing(value: Any) -> Hashable:
    """Exceptions from different lines stay apart, so that each keeps its own message."""
    if isinstance(value, BaseException):
        return vars(value).get(now.flow.RAISED_AT)
    return getattr(value, "maxlen", None) if type(value).__name__ == "deque" else None


def _sharded(value: Any, type: Type) -> Any:
    ops = now.trace.scope.block.ops
    count, value = len(ops), sharding.like(value, type)
    for op in ops[count:]:
        op.attrs["is_for_join"] = True
    return value


def _operand(phi: Phi, sources: list[Source]) -> Any:
    type = phi.tracer.ssa.type
    if not sources:
        return Const(type)
    unconditional = next((i for i, source in enumerate(sources) if not source.flags), -1)
    *others, last = sources[: unconditional + 1] or sources
    data = _sharded(phi.convert(last.value), type)
    for source in reversed(others):
        taken = functools.reduce(jnp.logical_and, source.flags)
        new = _sharded(phi.convert(source.value), type)
        data = taken if new is np.True_ and data is np.False_ else jax.lax.select(taken, new, data)
    return now.trace.atom(data)


def same_object(a: Any, b: Any, views_count: bool = True) -> Any:
    """Whether two objects are one at run time: a bool, a tracer, or a `Poison` if we cannot tell.

    views_count: if not, a buffer is not taken for one of which NumPy may have made it a view.
    Most such flags are never needed, so each is added to its join only when asked for.
    """
    heap = now.heap
    if a is b or id(b) not in heap.twins.get(id(a), {}):
        return a is b
    for vague in (heap.vague.get(id(a)), heap.vague.get(id(b))):
        if vague is not None and (views_count or not isinstance(vague, arrays.MaybeView)):
            return vague
    if id(a) not in heap.merges or heap.is_fresh(b, heap.births[id(a)].moment):
        a, b = b, a
    if id(a) not in heap.merges:
        return False
    key, join = (id(a), id(b)), heap.merges[id(a)].join
    if key not in now.flow.identities:
        now.flow.identities[key] = now.trace.variable(BOOL, DATA, join.scope)
        now.trace.unsettled.append((a, b))
    return now.flow.identities[key]


def settle_identities(trace: Any) -> None:
    """Define the flags that `same_object` gave out, now that every path is known."""
    heap, unsettled = now.heap, trace.unsettled
    while unsettled:
        a, b = unsettled.pop()
        merged, other = heap.merges[id(a)], heap.merges.get(id(b))
        join = merged.join
        if join.op is None:
            continue  # It belongs to an attempt at a loop that was thrown away.
        everywhere = [Source(path, (), b) for path in join.paths]
        theirs = other.sources if other and other.join is join else everywhere
        sources = [
            Source(x.path, x.flags + y.flags, same_object(x.value, y.value, False))
            for x in merged.sources
            for y in theirs
            if x.path is y.path and x.path in join.paths
        ]
        sources += [Source(path, (), False) for path in join.paths]
        sources = [source for source in sources if not isinstance(source.value, Poison)]
        flag = now.flow.identities[id(a), id(b)]
        join.define([Phi(flag, sources, lambda x: x if isinstance(x, Traced) else np.bool_(x))])
