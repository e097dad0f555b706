"""Host calls whose result has a form that is learnt (`runtime/result_forms.py`)."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tostatic.base import dtypes, limits, spec
from tostatic.errors import Refusal
from tostatic.ir.program import Type
from tostatic.runtime import result_forms
from tostatic.runtime.result_forms import Form, Outcome, Part, Sighting, Slot, Variant
from tostatic.stage.arrays import memory, ndarrays
from tostatic.stage.arrays.ndarrays import NDArray
from tostatic.stage.core import bridges, calls, flow, guesses, heap, locations, nesting, outside
from tostatic.stage.core.attempts import attempt
from tostatic.stage.core.callees import serves
from tostatic.stage.core.lessons import Bet, Guess
from tostatic.stage.core.records import Poison
from tostatic.stage.core.trace import Traced
from tostatic.stage.host import effects, kept_objects
from tostatic.stage.host.effects import Call, Function
from tostatic.stage.numbers import growth, indices
from tostatic.stage.numbers.indices import Index

_HELD = (
    "a change to what `{}` has given, which something else may refer to",
    "Take a `.copy()`, and change that.",
)


class Size(NamedTuple):
    """A run-time size that the call is given."""

    value: Index
    capacity: int


class Given(NamedTuple):
    """What a result may be made of, besides what is its own.

    keep: gives the value for an object that stays on the host, from its class and its position too.
    """

    sizes: Sequence[Size] = ()
    arrays: Sequence[NDArray] = ()
    keep: Callable[[Traced, type, int], object] = lambda x, kind, _: kept_objects.keep(x, kind)


def seen(key: Hashable) -> tuple[Sighting, ...]:
    """The real results that have been new to the program."""
    return attempt.lessons.results.get(key, ())


def learnt(
    call: Call,
    key: Hashable,
    sightings: Sequence[Sighting],
    given: Given = Given(),  # noqa: B008
    use: Callable[..., object] = lambda value: value,
    layout: Callable[[Sequence[Sighting], Given, str], Layout] | None = None,
) -> object:
    """Record a call that gives an `Outcome`, and stage `use(*its box)`.

    key: under which a result that these sightings do not cover is to be `seen`. With none, the
    program ends here, and that is how it learns the first.
    """
    groups: dict[Hashable, list[Sighting]] = {}
    for sighting in sightings:
        groups.setdefault(sighting.parts, []).append(sighting)
    if len(groups) > limits.RESULT_FORMS:
        what = f"`{call.name}`, which has given over {limits.RESULT_FORMS} kinds of result"
        raise Refusal(what, "Have it give arrays of one dtype and rank, in nests of one form.")
    layouts = [(layout or Layout)(x, given, call.name) for x in groups.values()]
    form = Form(call.name, key, [(x.variant, x.slots) for x in layouts])
    types = [Type(slot.shape, slot.dtype) for slot in form.slots]
    results = iter(effects.emit(call, types, form, [slot.open_axes for slot in form.slots]))
    if not layouts:
        raise flow.Jump(flow.paths.targets[0], flow.ABORTED)
    number = next(results) if form.is_numbered else None
    own = [[next(results) for _ in layout.slots] for layout in layouts]

    def from_here(at: int) -> object:
        is_taken = at == len(layouts) - 1 or number == at
        return flow.branch(
            is_taken, lambda: layouts[at].passed_to(use, own[at]), lambda: from_here(at + 1)
        )

    return from_here(0)


def constants(outcome: Outcome, given: Given, name: str) -> list[object]:
    """The staged box of an outcome that every run would have."""
    layout = Layout([outcome.sighting], given._replace(sizes=()), name)
    leaves = (np.array(outcome.leaves[x.position], x.dtype, order="C") for x in layout.slots)
    return layout.staged(list(leaves))


class Layout:
    """The results of the op for one variant, and the staged values that they make."""

    def __init__(self, sightings: Sequence[Sighting], given: Given, name: str) -> None:
        self.take(Variant(sightings, len(given.sizes)), given, name)

    def take(self, variant: Variant, given: Given, name: str) -> None:
        self.variant, self.given, self.name, self.site = variant, given, name, locations.site()
        self.capacities = {at: size.capacity for at, size in enumerate(given.sizes)}
        self.slots = [Slot(at, True) for at in variant.open]
        for position, part in enumerate(variant.parts):
            if part.role in ("numpy", "jax", "number", "numbers"):
                self.slots.append(self._slot(position, part))
            elif part.role == "view":
                what = f"`{name}`, which is compiled code that gives a view of its argument"
                raise Refusal(what, "Make the call through `tostatic.host_call`, for a copy.")
            elif part.role == "object":
                self.slots.append(Slot(position, False))
        if any(part.role == "jax" for part in variant.parts):
            outside.note_jax()

    def facts_of(self, position: int) -> range:
        return range(*self.variant.starts[position : position + 2])

    def _slot(self, position: int, part: Part) -> Slot:
        fixed, facts = self.variant.fixed, self.facts_of(position)
        open_axes = tuple(at not in fixed for at in facts)
        shape = [int(fixed[at]) if at in fixed else self._capacity(at, part.ndim) for at in facts]
        dtype = part.kind if isinstance(part.kind, np.dtype) else dtypes.dtype_of(part.kind)
        return Slot(position, False, tuple(shape), dtype, open_axes)

    def _capacity(self, at: int, ndim: int) -> int:
        if (at := self.variant.ties[at]) not in self.capacities:
            self.capacities[at] = self.first_capacity(at, ndim)
            if not self.variant.only:
                nesting.nest.unbounded.add(self.site)
                self.capacities[at] = nesting.scaled(self.capacities[at], self.site)
        return self.capacities[at]

    def first_capacity(self, at: int, ndim: int) -> int:
        return max(*self.variant.columns[at], nesting.FIRST_CAPACITY // ndim**2, 1)

    def passed_to(self, use: Callable[..., object], results: Sequence[Any]) -> object:
        return use(*self.staged(results))

    def staged(self, results: Sequence[Any], known: Mapping[int, int] = {}) -> list[object]:
        """known: the open sizes that a branch has decided."""
        facts: dict[int, Any] = {at: size.value for at, size in enumerate(self.given.sizes)}
        leaves: dict[int, Any] = {}
        for slot, data in zip(self.slots, results):
            (facts if slot.is_fact else leaves)[slot.position] = data
        for at in self.variant.open:
            facts[at] = known[at] if at in known else self._open_fact(at, facts[at])
        fixed, ties = self.variant.fixed, self.variant.ties
        self.facts: list[Any] = [fixed.get(at, facts.get(x)) for at, x in enumerate(ties)]
        self.leaves, positions = leaves, iter(range(len(self.variant.parts)))
        return [self._value(position, positions) for position in positions]

    def cut(self, position: int, data: Any, sizes: Sequence[Index]) -> Any:
        return data

    def _open_fact(self, at: int, data: Traced) -> object:
        if at not in self.capacities:
            return kept_objects.keep(data, str, kept_objects.Sample(""))
        growth.check(indices.scalar(data, int), self.capacities[at], self.site)
        size = indices.bounded(indices.scalar(data, int), 0, indices.HIGHEST)
        return indices.minimum(size, self.capacities[at])  # Ops run on after a failed check.

    def _value(self, position: int, rest: Iterator[int]) -> object:
        """rest: the positions of the parts that follow."""
        part = self.variant.parts[position]
        data: Any = self.leaves.get(position)
        facts = [self.facts[at] for at in self.facts_of(position)]
        if data is not None and part.ndim:
            data = self.cut(position, data, facts)
        made: Any
        match part.role:
            case "constant":
                return part.detail
            case "text":
                return facts[0]
            case "given":
                return self.given.arrays[part.detail]
            case "number":
                return indices.scalar(data, part.kind)
            case "object":
                return self.given.keep(data, part.kind, position)
            case "jax":
                data = dtypes.cast(data, data.dtype, weak=True) if part.detail else data
                return ndarrays.ragged(ndarrays.with_sizes(data, facts))
            case "numbers":
                array = ndarrays.new_array(ndarrays.with_sizes(data, facts))
                made = calls.call(np.ndarray.tolist, array)
            case "numpy":
                return self._array(position, ndarrays.with_sizes(data, facts))
            case "record":
                fields = [self._value(next(rest), rest) for _ in part.detail]
                made = heap.assembled(lambda: object.__new__(part.kind), part.detail, fields)
            case "nest":
                keys = part.detail if part.kind is dict else range(part.detail)
                items = [self._value(next(rest), rest) for _ in keys]
                if issubclass(part.kind, tuple):
                    return tuple.__new__(part.kind, items)
                made = heap.born(dict(zip(keys, items)) if part.kind is dict else items)
        self.note_made(position, made, made)
        return made

    def _array(self, position: int, contents: Any) -> NDArray:
        array = ndarrays.new_array(contents)
        if order := self.variant.parts[position].detail:
            array.buffer.strides = memory.packed(array.buffer.shape, bytes(order))
        self.note_made(position, array, array.buffer)
        return array

    def note_made(self, position: int, value: object, owner: object) -> None:
        """The program has a copy, so a write to `owner` would not reach whatever else holds it."""
        if position in self.variant.held:
            heap.sealed(owner, _HELD[0].format(self.name), _HELD[1], self.blame_for_change())

    def blame_for_change(self) -> object:
        return None


# `host_call`


@serves(spec.host_call)
def _host_call(
    function: Function, /, *args: object, result: object = None, **kwargs: object
) -> object:
    call = Call(function, args, kwargs, may_raise=True, is_users=True)
    if result is not None:
        return effects.like(_checked(bridges.constant(result)), call)
    # The function may give anything, so long as nothing looks at that.
    if guesses.make(unused := Guess(Bet.UNUSED, site := locations.site())):
        effects.without_result(call)
        return Poison("the value of a `host_call`", "", frozenset([unused]))
    return learnt(observed(call), site, seen(site) or [result_forms.NOTHING])


def observed(call: Call) -> Call:
    """The same call, for its `Outcome`."""
    args = call.function, call.args, tuple(call.kwargs.items())
    return call._replace(function=result_forms.Observed(call.name), args=args, kwargs={})


def _checked(result: Any) -> object:
    for leaf in jax.tree.leaves(result):
        if not isinstance(leaf, spec.InputSpec) or not all(isinstance(n, int) for n in leaf.shape):
            what = "a `host_call` whose `result` is not made of `InputSpec`s of fixed shape"
            raise Refusal(what, "Leave `result` out, or give the shape and dtype of each array.")
    return result
