"""The form of what a host call gives, which is learnt from its real results.

A result is taken apart into a `Sighting` and its leaves. A `Form` is the narrowest that covers some
sightings. A result that it does not cover ends the run, which is tried again with a wider one.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from tostatic.base import dtypes, limits
from tostatic.base.dtypes import PYTHON_DTYPES
from tostatic.base.python_internals import IN_ONE_LIST
from tostatic.errors import RunError
from tostatic.ir.program import Location

Role = Literal[
    "number",
    "numpy",
    "jax",
    "numbers",
    "nest",
    "record",
    "constant",
    "text",
    "given",
    "view",
    "object",
]
Mark = tuple[
    Location | None, str
]  # Where a host call is, and the path of any iterator that it steps.
_NUMBERS = {*PYTHON_DTYPES, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")}
_LONG = 8  # A list of more numbers than this, all of one type, is passed as an array.


class Part(NamedTuple):
    """One node of a result.

    kind: its class, or an array's dtype. ndim: how many sizes it adds to the facts.
    detail: a nest's length or keys, a record's attributes,
        an array's order in memory or weak type, a constant itself, or
        the position of the argument that it is.
    """

    role: Role
    kind: Any = None
    detail: Any = None
    ndim: int = 0


class Sighting(NamedTuple):
    """parts: parents first. facts: the sizes that the call was given, then its own and its strings.

    held: the positions of the parts that can change, and that something else refers to.
    """

    parts: tuple[Part, ...]
    facts: tuple[int | str, ...]
    held: frozenset[int] = frozenset()


NOTHING = Sighting((Part("constant"),), ())


class Outcome(NamedTuple):
    """A result, or else an exception. leaves: for each part, what the program gets of it.

    retained: the positions of the arguments that it refers to in any way.
    """

    sighting: Sighting
    leaves: Sequence[Any]
    error: BaseException | None = None
    retained: Sequence[int] = ()


class Stretch(NamedTuple):
    """The outcomes of calls in a row, which have one sighting. leaves: of one after another."""

    mark: Mark
    sighting: Sighting
    leaves: list[Any]

    def entries(self) -> Iterator[tuple[Mark, Outcome]]:
        for start in range(0, len(self.leaves), count := len(self.sighting.parts)):
            yield self.mark, Outcome(self.sighting, self.leaves[start : start + count])


class Misfit(RunError):
    """A result that the form under `key` does not cover. It shows only if there can be no retry."""

    def __init__(self, name: str, key: Hashable, sighting: Sighting) -> None:
        super().__init__(
            f"`{name}` gave a new kind of result, beneath a transformation of JAX's. Call the "
            "function once without that, or give `host_call` a `result=InputSpec(shape, dtype)`."
        )
        self.key, self.sighting = key, sighting


class LastChance(Misfit):
    """No more can be kept for a retry. One is made now, by a program that should need no other."""

    def __init__(self) -> None:
        super().__init__("next", None, NOTHING)


@dataclasses.dataclass(eq=False)
class Observed:
    """Calls a function with these arguments and keywords, for its `Outcome`."""

    __name__: str

    def __call__(self, function: Callable[..., Any], args: Any, named: Any) -> Outcome:
        return taken_apart([function(*args, **dict(named))])


def taken_apart(
    box: list[Any],
    sizes: Sequence[int] = (),
    given: Sequence[np.ndarray] = (),
    matters: Callable[[Any], bool] = lambda _: True,
) -> Outcome:
    """box: the only reference of ours to each result. given: arguments that they may hold.

    matters: for a part with other references, whether those may be more than garbage.
    """
    parts, leaves, facts, held = list[Part](), list[Any](), list[Any](sizes), []
    pending = _with_holding(box, False)
    while pending:
        value, is_held = pending.pop()
        kind, leaf = type(value), value
        if kind in _NUMBERS:
            part = Part("number", kind)
        elif kind is np.ndarray and value.dtype.type in _NUMBERS and value.dtype.isnative:
            if same := [at for at, x in enumerate(given) if x is value]:
                part, is_held = Part("given", detail=same[0]), False
            else:
                is_held = is_held or not value.flags.writeable or has_held_base(value)
                is_view = is_held and any(np.may_share_memory(x, value) for x in given)
                role: Role = "view" if is_view else "numpy"
                part = Part(role, value.dtype, order_of(value), value.ndim)
                leaf = value.copy() if is_held else value
                facts.extend(value.shape)
        elif value is None or value is NotImplemented:
            part = Part("constant", detail=value)
        elif kind is str:
            part = Part("text", str)
            facts.append(value)
        elif kind is list and len(value) > _LONG and _are_alike(value):
            part, leaf = Part("numbers", type(value[0]), ndim=1), value[:]
            facts.append(len(value))
        elif _is_nest(value) and len(parts) + len(pending) + len(value) < limits.RESULT_ITEMS:
            part, leaf = Part("nest", kind, tuple(value) if kind is dict else len(value)), None
            pending += _with_holding(value.values() if kind is dict else value, is_held)
        elif _is_record(value):
            part, leaf = Part("record", kind, tuple(vars(value))), None
            pending += _with_holding(vars(value).values(), is_held)
        elif isinstance(value, jax.Array) and not dtypes.is_key(value):
            part, leaf = Part("jax", value.dtype, value.weak_type, value.ndim), np.asarray(value)
            facts.extend(value.shape)
        else:
            part = Part("object", kind)
        if (
            is_held
            and (kind in (np.ndarray, list, dict) or part.role == "record")
            and matters(value)
        ):
            held.append(len(parts))
        parts.append(part)
        leaves.append(leaf)
    return Outcome(Sighting(tuple(parts), tuple(facts), frozenset(held)), leaves)


def _with_holding(items: Iterable[Any], are_held: bool) -> list[tuple[Any, bool]]:
    """Each item, the last first, and whether anything but its nest refers to it."""
    flags = [are_held or count > IN_ONE_LIST for count in [*map(sys.getrefcount, items)]]
    return [*zip(items, flags)][::-1]


def has_held_base(array: np.ndarray) -> bool:
    if array.base is None:
        return False
    is_plain = type(array.base) is np.ndarray and array.base.base is None
    return not is_plain or next(map(sys.getrefcount, [array.base])) > IN_ONE_LIST + 1


def order_of(array: np.ndarray) -> tuple[int, ...] | None:
    """Its axes from the outermost in memory, unless that is C's order."""
    if array.ndim < 2 or array.flags.c_contiguous:
        return None
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return None if order == sorted(order) else tuple(order)


def _are_alike(items: list[Any]) -> bool:
    return type(items[0]) in PYTHON_DTYPES and len(set(map(type, items))) == 1


def _is_record(value: Any) -> bool:
    """Whether it is an instance of a dataclass that only holds its fields, and is not SciPy's."""
    if not dataclasses.is_dataclass(kind := type(value)) or kind.__module__.startswith("scipy."):
        return False
    names = {field.name for field in dataclasses.fields(kind)}
    is_flat = kind.__base__ is object and not hasattr(kind, "__del__")
    return is_flat and names == getattr(value, "__dict__", {}).keys()


def real_parts(result: object) -> list[Any]:
    """The objects for which the parts of its sighting stand."""
    parts = taken_apart([result]).sighting.parts
    found, pending = [], list[Any]([result])
    for role, *_ in parts:
        found.append(value := pending.pop())
        if role in ("nest", "record"):
            inner = vars(value) if role == "record" else value
            pending += reversed(inner.values() if type(inner) is dict else inner)
    return found


def rebuilt(outcome: Outcome) -> list[Any]:
    """A box like the one that was taken apart."""
    rest = zip(outcome.sighting.parts, outcome.leaves)

    def value(part: Part, leaf: Any) -> object:
        role, kind, detail, _ = part
        if role not in ("nest", "record"):
            return jax.device_put(leaf) if role == "jax" else leaf
        items = {
            key: value(*next(rest)) for key in (range(detail) if type(detail) is int else detail)
        }
        if role == "record":
            vars(made := object.__new__(kind)).update(items)
            return made
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items.values())
        return items if kind is dict else list(items.values())

    return [value(*first) for first in rest]


def _is_nest(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return {str, int}.issuperset(map(type, value))
    is_named = isinstance(value, tuple) and hasattr(kind, "_fields")
    return kind in (tuple, list) or (is_named and not getattr(value, "__dict__", None))


class Variant:
    """What is common to some sightings with the same parts.

    ties: for each fact, the first one to which it has always been equal. That may be itself.
    fixed: by position, the facts that have never changed. given: how many sizes the call is given.
    only: if it has a program for just some sizes, the positions of those, and their values.
    """

    only: tuple[Sequence[int], set[tuple[Any, ...]]] | None = None

    def __init__(self, sightings: Sequence[Sighting], given: int) -> None:
        self.parts, self.given = sightings[0].parts, given
        self.held = frozenset[int]().union(*(x.held for x in sightings))
        self.columns = columns = list(zip(*(x.facts for x in sightings)))
        firsts: dict[Hashable, int] = {}
        self.ties = [firsts.setdefault(x, at) for at, x in enumerate(columns)]
        self.fixed = {
            at: column[0]
            for at, column in enumerate(columns)
            if self.ties[at] >= given and len(set(column)) == 1
        }
        self._pairs = [(at, x) for at, x in enumerate(self.ties) if at >= given and at != x]
        self._pairs = [pair for pair in self._pairs if pair[0] not in self.fixed]
        # Where the facts of each part begin, and where the last one's end.
        self.starts = [given]
        for part in self.parts:
            self.starts.append(self.starts[-1] + part.ndim + (part.role == "text"))
        # The run-time sizes and strings that are the result's own.
        own = range(given, len(columns))
        self.open = [at for at in own if at not in self.fixed and self.ties[at] == at]

    def covers(self, sighting: Sighting) -> bool:
        facts = sighting.facts
        for at, value in self.fixed.items():
            if facts[at] != value:
                return False
        for at, other in self._pairs:
            if facts[at] != facts[other]:
                return False
        if self.only and tuple([facts[at] for at in self.only[0]]) not in self.only[1]:
            return False
        return sighting.held <= self.held


class Slot(NamedTuple):
    """One result of the op. It is the leaf or the open fact at this position.

    open_axes: which of its sizes are only capacities.
    """

    position: int
    is_fact: bool
    shape: tuple[int, ...] = ()
    dtype: np.dtype = np.dtype(np.int64)
    open_axes: tuple[bool, ...] = ()


class Form:
    """Turns outcomes into the results of an op: a variant's number, then every variant's slots."""

    def __init__(
        self, name: str, key: Hashable, variants: Sequence[tuple[Variant, Sequence[Slot]]]
    ) -> None:
        self.name, self.key, self.is_numbered = name, key, len(variants) > 1
        first = [Slot(0, True)] * self.is_numbered
        self.slots = first + [slot for _, slots in variants for slot in slots]
        self.variants = [variant for variant, _ in variants]
        self._by_parts, start = {}, len(first)
        for number, (variant, slots) in enumerate(variants):
            self._by_parts[variant.parts] = number, variant, start, slots
            start += len(slots)

    @property
    def keeps_objects(self) -> bool:
        """Whether anything stays on the host. A form with no variants keeps nothing."""
        return any(
            part.role == "object" or (part.role == "text" and start not in variant.fixed)
            for variant in self.variants
            for part, start in zip(variant.parts, variant.starts)
        )

    def kept_positions(self) -> Iterator[int]:
        """Of the results that number something on the host."""
        for _, variant, start, slots in self._by_parts.values():
            for at, (position, is_fact, *_) in enumerate(slots, start):
                is_text = is_fact and type(variant.columns[position][0]) is str
                if is_text or (not is_fact and variant.parts[position].role == "object"):
                    yield at

    def leaves_among_results(self, sighting: Sighting) -> list[tuple[int, int, np.dtype]]:
        """For each: its position among the results, and among the parts; and its dtype."""
        _, _, start, slots = self._by_parts[sighting.parts]
        return [(at, x.position, x.dtype) for at, x in enumerate(slots, start) if not x.is_fact]

    def blanks(self, start: int = 0, stop: int | None = None) -> list[np.ndarray]:
        def sizes(slot: Slot) -> list[int]:
            return [0 if is_open else n for n, is_open in zip(slot.shape, slot.open_axes)]

        return [np.zeros(sizes(slot), slot.dtype) for slot in self.slots[start:stop]]

    def results(self, outcome: Outcome, streams: Any) -> list[np.ndarray]:
        """An array that has outgrown its capacity is cut, and a check of its size follows."""
        sighting, leaves = outcome[:2]
        found = self._by_parts.get(sighting.parts)
        if not (found and found[1].covers(sighting)):
            raise Misfit(self.name, self.key, sighting)
        number, _, start, slots = found
        results = []
        for position, is_fact, shape, dtype, open_axes in slots:
            value = sighting.facts[position] if is_fact else leaves[position]
            if type(value) is str or (not is_fact and sighting.parts[position].role == "object"):
                value = streams.add(value)
            try:
                array = np.asarray(value, dtype)
            except OverflowError:
                raise RunError(f"`{self.name}` gave an int that does not fit in 64 bits") from None
            if True in open_axes and any(map(int.__gt__, array.shape, shape)):
                array = array[tuple(map(slice, shape))]
            results.append(array)
        if not self.is_numbered:
            return results
        if len(results) + 1 < len(self.slots):
            results = [*self.blanks(1, start), *results, *self.blanks(start + len(results))]
        return [np.asarray(number), *results]
