"""Recipes: how the host makes real Python values out of a program's arrays."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import jax
import numpy as np

from tostatic.base import dtypes, limits
from tostatic.base.checks import Failure
from tostatic.base.dtypes import is_tracer
from tostatic.errors import Refusal
from tostatic.ir.program import Var
from tostatic.runtime import steps
from tostatic.runtime.guards import Source
from tostatic.runtime.steps import Build, Run
from tostatic.stage.core import (
    aliases,
    anatomy,
    attempts,
    choices,
    exceptions,
    guesses,
    heap,
    outside,
    protocol,
    provenance,
    records,
)
from tostatic.stage.core.attempts import PerAttempt, attempt, caller, guards
from tostatic.stage.core.lessons import COPY_ARRAYS, Bet


@provenance.opaque
class HostLeaf(protocol.Kind):
    """Stands for a part in a recipe that the host runs for each of many items."""

    def __init__(self, build: Build) -> None:
        self.build = build

    def built(self, recipe: Recipe) -> Build:
        return self.build


class _AtTheEnd(PerAttempt):
    """checks: each is given the recipe for all that the call hands out, and may drop a guess."""

    def __init__(self) -> None:
        self.checks: list[Callable[[Recipe], None]] = []


at_the_end = _AtTheEnd()


class Recipe:
    """is_live: whether arrays keep their identity and views, or are copied as they are now."""

    def __init__(self, is_live: bool) -> None:
        self.is_live, self.uses_outside = is_live, False
        self.as_jax = is_live and caller.jax_as_numpy
        self.outputs: list[Any] = []
        self.positions: dict[int, int] = {}
        self.stores: dict[int, Var] = {}
        self.jax_arrays: dict[int, bool] = {}  # Of those that the user knows as JAX's: if weak.
        self.builds: dict[int, tuple[Any, Build]] = {}
        # By an arena's arrays: what reads it, and the sorts that this has been given.
        self.arenas: dict[Hashable, tuple[Any, set[int]]] = {}
        self._copies: list[tuple[object, bool]] = []
        # By the id of an outside object: those of the program's that may turn out to be it.
        self.stand_ins: dict[int, list[object]] = {}
        self.remade: set[int] = set()  # The buffers whose call the host makes again.

    def contents(self, data: object, of: Var) -> Build:
        """An output of its own for the new contents of an outside array, whose input is `of`."""
        self.stores[len(self.outputs)] = of
        self.outputs.append(data)
        return partial(steps.output, len(self.outputs) - 1)

    def output(self, data: object) -> Build:
        if not is_tracer(data):
            return partial(steps.constant, data)
        if id(data) not in self.positions:
            self.positions[id(data)] = len(self.outputs)
            self.outputs.append(data)
        return partial(steps.output, self.positions[id(data)])

    def kept(self, source: Source) -> Build:
        self.uses_outside = True
        return partial(steps.kept, guards.keep(source))

    def of(self, value: object) -> Build:
        value = choices.narrow(value, heap.moment())  # A box stays shut.
        if id(value) in self.builds:
            return self.builds[id(value)][1]
        if address := heap.address_of(value):
            return address.built(self)
        if outside.has(value) and not isinstance(value, type):
            return self.kept(outside.objects.found[id(value)].source)
        return protocol.of(value).built(self)

    def by_structure(self, value: object) -> Build:
        """The usual recipe: an immutable value from its parts, and an object from its places."""
        if found := protocol.parts(value):
            return self.applied(found.assemble, tuple(found.children))
        if anatomy.is_object(value) and heap.is_made(value):
            return self.once(value, self._object)
        if type(value) is object and heap.is_made(value):
            return self.once(
                value, lambda _: partial(steps.instance, len(self.builds) - 1, object, None, [])
            )
        leaves, tree = jax.tree.flatten(value)
        if any(map(is_tracer, leaves)):
            return self.applied(partial(jax.tree.unflatten, tree), tuple(leaves))
        return partial(steps.constant, value)

    def choice(self, options: Iterable[tuple[object, object]]) -> Build:
        """The first of these values whose flag is true."""
        return partial(steps.choice, [(self.output(flag), self.of(x)) for flag, x in options])

    def field(self, owner: object, key: object) -> Build:
        place = heap.place(owner, key)
        return self.of(place.get() if place.is_outside else heap.read(owner, key))

    def each(self, values: Iterable[object]) -> list[Build]:
        return list(map(self.of, values))

    def applied(self, function: Callable[..., object], *values: object) -> Build:
        return partial(steps.apply, function, self.each(values))

    def once(self, value: object, make: Callable[[Any], Build]) -> Build:
        if id(value) not in self.builds:
            # It is listed before it is complete, because its parts may lead back to it.
            others, inner = self._aliases(value), list[Build]()
            self.builds[id(value)] = value, partial(steps.once, len(self.builds), others, inner)
            inner.append(make(value))
        return self.builds[id(value)][1]

    def replace(self, value: object, change: Callable[[Build], Build]) -> None:
        """For a value that is made `once`, and that has its recipe already."""
        make = self.builds[id(value)][1].args[-1]  # type: ignore[attr-defined]
        make[0] = change(make[0])

    def _aliases(self, value: object) -> list[tuple[Build, Build]]:
        """The objects that `value` may turn out to be, each with a flag that says so."""
        found = []
        for other in aliases.of_object(value) if self.is_live and not self.as_jax else ():
            if outside.has(other) or records.origin_of(other) or id(other) in self.builds:
                flag = aliases.same_object(value, other, views_count=False)
                if not isinstance(flag, records.Poison):
                    found.append((self.output(flag), self.of(other)))
                    self.stand_ins.setdefault(id(other), []).append(value)
                elif any(x.bet is Bet.COPY for x in flag.causes):
                    raise flag.refusal()
        return found

    def note_copies(self, token: object, has_repeats: bool) -> None:
        """The host makes a list of copies, of the objects that are aliases of `token`."""
        self._copies.append((token, has_repeats))

    def hands_out(self, objects: Iterable[object]) -> bool:
        """Whether the host makes any of these, or a list of the copies that one is the token of."""
        made = self.builds.keys() | {id(token) for token, _ in self._copies}
        return not made.isdisjoint(map(id, objects))

    def require_identities(self) -> None:
        """Start again without such copies, if the caller could tell them from the originals."""
        for check in at_the_end.checks:
            check(self)
        for token, has_repeats in () if self.as_jax else self._copies:
            known = (id(x) in self.builds or records.origin_of(x) for x in aliases.of_object(token))
            if not (has_repeats or any(known)):
                continue
            if copying := [x for x in attempt.guesses if x.bet is Bet.ITEMS]:
                guesses.drop(*[COPY_ARRAYS] if COPY_ARRAYS in copying else copying)
            what = (
                "handing out a list of run-time length, whose items are reached in other ways too"
            )
            raise Refusal(what, "Append a `.copy()`.")

    def _object(self, value: Any) -> Build:
        key, kind = len(self.builds) - 1, type(value)
        if isinstance(value, partial):
            parts = (heap.read(value, name) for name in ("func", "args", "keywords"))
            return self.applied(lambda f, args, named: kind(f, *args, **named), *parts)
        fields = [
            ("__traceback__" if name == exceptions.RAISED_AT else name, self.field(value, name))
            for name in heap.fields(value)
        ]
        if isinstance(value, BaseException):
            args = self.of(heap.read(value, "args"))
            return partial(steps.exception, key, kind, args, fields)
        maxlen = value.maxlen if isinstance(value, collections.deque) else None
        return partial(steps.instance, key, kind, maxlen, fields)


def on_samples(build: Build, recipe: Recipe) -> Any:
    """What `build` gives if every run-time value is one."""

    def sample(data: jax.Array) -> np.ndarray:
        shape = [n if n < limits.OPEN else 1 for n in dtypes.sample_shape(data.shape)]
        return np.ones(shape, data.dtype if isinstance(data.dtype, np.dtype) else int)

    samples = list(map(sample, recipe.outputs))
    with attempts.suspended():
        return build(Run(samples))


def fixed_failure(error: BaseException) -> Failure:
    """Beneath a transformation, an exception can carry only its type and a fixed message."""
    recipe = Recipe(is_live=False)
    build = recipe.of(heap.read(error, "args"))
    if recipe.outputs or recipe.uses_outside:
        return Failure(type(error), "(its message holds values that a JAX transformation hides)")
    return Failure(type(error), str(BaseException(*on_samples(build, recipe))))
