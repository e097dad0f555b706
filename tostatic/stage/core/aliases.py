"""Objects that may be one and the same at run time, as after `a = b if flag else c`."""

from __future__ import annotations

import collections
import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir.ops import BOOL
from tostatic.stage.core import calls, heap, join, protocol, records
from tostatic.stage.core.arrivals import Arrival, Path, Phi
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.lessons import DATA
from tostatic.stage.core.trace import Builder, Traced, recording


class _Links(PerAttempt):
    """All are by the id of an object.

    possible: the others that may be the very same object at run time.
    untracked: if not even the program can tell that, what a write leaves in those others.
    merges: the join that has made it. flags: for two objects, the variable that tells.
    anonymous: the data of numbers, and the views, that may be one object with another.
    undefined: the pairs whose variable is yet to be defined, by the builder that has it.
    horizon: see `as_at`.
    """

    def __init__(self) -> None:
        self.possible: dict[int, dict[int, Any]] = {}
        self.untracked: dict[int, records.Poison] = {}
        self.merges: dict[int, join.Merged] = {}
        self.anonymous: dict[int, object] = {}
        self.flags: dict[tuple[int, int], Traced] = {}
        self.undefined: dict[Builder, list[tuple[object, object]]] = collections.defaultdict(list)
        self.horizon: int | None = None


links = _Links()


def of_object(owner: object) -> list[Any]:
    alive = filter(heap.is_alive, links.possible.get(id(owner), {}).values())
    return [x for x in alive if links.horizon is None or not heap.is_fresh(x, links.horizon)]


@contextlib.contextmanager
def as_at(moment: int) -> Iterator[None]:
    """For adding to a path that ended then. What was made later is not on it."""
    before, links.horizon = links.horizon, moment
    try:
        yield
    finally:
        links.horizon = before


def link(a: object, b: object) -> None:
    links.possible.setdefault(id(a), {})[id(b)] = b
    links.possible.setdefault(id(b), {})[id(a)] = a


def may_be(a: object, b: object) -> bool:
    return a is b or id(b) in links.possible.get(id(a), {})


def settle(merged: object, other: object, flag: Any) -> None:
    """Link two objects, where it is known already what tells whether they are one."""
    link(merged, other)
    links.flags[id(merged), id(other)] = links.flags[id(other), id(merged)] = flag


def entangle(owner: object, others: Sequence[object], poison: records.Poison) -> None:
    """Note that `owner` may share its state with `others`, in a way that we do not follow."""
    links.untracked[id(owner)] = poison
    for other in others:
        for alias in (other, *of_object(other)):
            if alias is not owner:
                link(owner, alias)


def are_one(a: object, b: object) -> Any:
    """`a is b`, here and now."""
    if a is not b and (first := heap.address_of(a)) and (second := heap.address_of(b)):
        return protocol.of(calls.apply(operator.eq, first.at, second.at)).as_truth()
    return same_object(a, b)


def same_object(a: object, b: object, views_count: bool = True) -> Any:
    """Whether two objects are one at run time: a bool, a tracer, or a `Poison` if we cannot tell.

    views_count: if not, a buffer is not taken for one of which NumPy may have made it a view.
    Most such flags are never needed, so each is added to its join only when asked for.
    """
    if a is b or id(b) not in links.possible.get(id(a), {}):
        return a is b
    for poison in (links.untracked.get(id(a)), links.untracked.get(id(b))):
        if poison is not None and (views_count or not poison.is_for_view):
            return poison
    if id(a) not in links.merges or heap.is_fresh(b, heap.journal.births[id(a)].moment):
        a, b = b, a
    if id(a) not in links.merges:
        return False
    key, paths = (id(a), id(b)), links.merges[id(a)].join
    if key not in links.flags:
        links.flags[key] = recording.builder.variable(BOOL, DATA, paths.region)
        links.undefined[recording.builder].append((a, b))
    return links.flags[key]


def identity_is_lost() -> Refusal:
    what = "`is` between two tuples, closures, views or JAX arrays, whose identity we do not keep"
    return Refusal(what, "Keep a flag that says which one it is.")


def settle_identities(builder: Builder) -> None:
    """Define the flags that `same_object` gave out, now that every path is known."""
    unsettled = links.undefined[builder]
    while unsettled:
        a, b = unsettled.pop()
        merged, other = links.merges[id(a)], links.merges.get(id(b))
        paths = merged.join
        if paths.op is None:
            continue  # It belongs to an attempt at a loop that was thrown away.
        everywhere = [Arrival(path, (), b) for path in paths.paths]
        theirs = other.sources if other and other.join is paths else everywhere
        sources = [
            Arrival(x.path, x.flags + y.flags, same_object(x.value, y.value, False))
            for x in merged.sources
            for y in theirs
            if x.path is y.path and x.path in paths.paths
        ]
        sources += [Arrival(path, (), False) for path in paths.paths]
        sources = [source for source in sources if not paths.poisoned([source])]
        flag = links.flags[id(a), id(b)]
        paths.define([Phi(flag, sources, lambda x: x if is_tracer(x) else np.bool_(x))])


def forget_identity(number: object) -> Any:
    """Note that a number is passing to or from a variable or a list, which keep only its value."""
    links.anonymous.update((id(leaf), leaf) for leaf in protocol.leaves(number))
    return number


def forget_view(view: Any) -> Any:
    """Likewise for a view, of which they keep only the windows."""
    if view.is_view:
        links.anonymous[id(view)] = view
    return view


def find(paths: join.Join) -> None:
    """Give each object that a join has made the others that it may be."""
    everyone = list(paths.objects.values())
    holders: dict[tuple[Path, int], list[int]] = {}
    for position, merged in enumerate(everyone):
        for source in merged.sources:
            holders.setdefault((source.path, id(source.value)), []).append(position)
    for position, merged in enumerate(everyone):
        older, siblings = {}, set[int]()
        for source in merged.sources:
            for other in (source.value, *links.possible.get(id(source.value), {}).values()):
                siblings.update(holders.get((source.path, id(other)), ()))
                if not heap.is_fresh(other, paths.start) and heap.is_alive(other):
                    older[id(other)] = other
        siblings.discard(position)
        for source in merged.sources:
            others = links.possible.get(id(source.value), {})
            shared = any(key in older or (source.path, key) in holders for key in others)
            if shared and merged.untracked is None:
                merged.untracked = links.untracked.get(id(source.value))
        merged.aliases = [*older.values(), *(everyone[i].owner for i in sorted(siblings))]
