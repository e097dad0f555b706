"""Takes items from one of the caller's iterators, for a program that has learnt their form."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from tostatic.runtime import result_forms
from tostatic.runtime.guards import Guards, Matcher, Source, Step
from tostatic.runtime.result_forms import Form, Outcome, Sighting

# The box of a step holds the item. At the end it holds None, and what a generator has returned.
END = Sighting(result_forms.NOTHING.parts * 2, ())
_PLAIN_ROLES = {"numpy", "jax", "number", "nest", "record", "constant"}


def next_box(iterator: Iterator[object]) -> list[object]:
    try:
        return [next(iterator)]
    except StopIteration as stop:
        return [None, stop.value]


class Usual(NamedTuple):
    """One shape of item, which is told at a tenth of the cost of taking an item apart.

    match: given the item as `args`, it gives the results of the op, or else a string.
    match_copying: it also gives the leaves, as copies, since the iterator may fill them again.
    size: their bytes.
    """

    match: Matcher
    match_copying: Matcher
    sighting: Sighting
    size: int


@dataclasses.dataclass(eq=False)
class Feed:
    """position: the iterator's, among the kept objects. key: the same in each staging.

    is_prepared: the program allows for a short batch and for long lists.
    may_follow_writes: the program may have changed the caller's objects before it asks.
    expected: the sightings in which no part need be asked whether something else refers to it.
    watched: has False if it may use an item after another has come, and True if after the end.
    is_varied: its items have had many shapes, so that one which does not fit is likely.
    entangled: by what an iterator runs, the positions of the watched places that it can reach.
    needs_locks: one can reach a lock that the call holds.
    is_proven: the program has been through a whole call with no retry.
    """

    position: int
    key: int
    path: str
    is_in_loop: bool
    is_prepared: bool
    may_follow_writes: bool
    watched: set[bool]
    expected: Sequence[Sighting] = ()
    is_varied: bool = False

    def __post_init__(self) -> None:
        self.entangled: dict[object, list[int]] = {}
        self.is_proven = self.needs_locks = False
        self._usual: list[Usual] | None = None

    @property
    def is_settled(self) -> bool:
        """Whether a retry is too unlikely to be worth a file of all the items."""
        return self.is_prepared and self.is_proven and not self.is_varied

    def usual(self, form: Form, catches: bool) -> list[Usual]:
        if self._usual is None:
            plain = (x for x in self.expected if {y.role for y in x.parts} <= _PLAIN_ROLES)
            self._usual = [_usual(x, form, catches) for x in plain]
        return self._usual


def _usual(sighting: Sighting, form: Form, catches: bool) -> Usual:
    guards, sizes = Guards(), iter(sighting.facts)
    pending, sources, samples = [guards.args], list[Source](), list[object]()
    for role, kind, detail, ndim in sighting.parts:
        source, shape = pending.pop(), tuple(int(next(sizes)) for _ in range(ndim))
        leaf = source
        if role == "constant":
            guards.identical(source, detail, "")
        elif role == "jax":
            guards.holds(source.through(isinstance, jax.Array), "")
            guards.equal(source.attribute("weak_type"), detail, "")
            leaf = source.through(np.asarray)
        else:
            guards.identical(source.through(type), np.ndarray if role == "numpy" else kind, "")
        if role == "nest":
            guards.equal(source.through(tuple if kind is dict else len), detail, "")
            pending += map(source.item, reversed(detail if kind is dict else range(detail)))
            leaf = Source(Step.CONSTANT, (None,))
        elif role == "record":
            guards.equal(source.through(vars).through(tuple), detail, "")
            pending += map(source.through(vars).item, reversed(detail))
            leaf = Source(Step.CONSTANT, (None,))
        elif role == "number" and kind is int:
            guards.holds(source.method("bit_length").through(range(64).__contains__), "")
        elif role in ("numpy", "jax"):
            guards.equal(source.attribute("shape"), shape, "")
            guards.equal(source.attribute("dtype"), kind, "")
        if role == "numpy" and detail:
            guards.equal(source.through(result_forms.order_of), detail, "")
            leaf = source.through(np.ascontiguousarray)
        elif role == "numpy":
            guards.holds(source.attribute("flags").attribute("c_contiguous"), "")
            guards.holds(source.attribute("flags").attribute("aligned"), "")
        sources.append(leaf)
        samples.append(np.empty(shape, kind) if role in ("numpy", "jax") else 0)
    results = [*form.results(Outcome(sighting, samples), None), *[np.asarray(-1)] * catches]
    given = list(map(guards.constant, results))
    for at, position, dtype in form.leaves_among_results(sighting):
        is_number = sighting.parts[position].role == "number"
        given[at] = sources[position].through(np.array, dtype) if is_number else sources[position]
    match = guards.matcher(given)
    for part, source in zip(sighting.parts, sources):
        guards.keep(source.method("copy") if part.role == "numpy" else source)
    size = sum(getattr(x, "nbytes", 0) for x in samples)
    return Usual(match, guards.matcher(given), sighting, size)
