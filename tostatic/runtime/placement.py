"""Puts each result on the devices where plain JAX would leave it.

Plain JAX places each operation by its own operands. A program runs in one place, and `jit` ignores
a `device_put` inside it. So we work out what each result was made from, and move it afterwards.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import Sharding, make_single_device_sharding

from tostatic.base import jax_internals
from tostatic.errors import Refusal
from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Const, Location, Op, Program

_ADVICE = "Move the arrays before or after the call, or compile the work of each device apart."


class _Put(NamedTuple):
    sharding: Sharding
    location: Location | None


class _Either(NamedTuple):
    """A value that was put somewhere on one path, and on another was not."""

    put: _Put


Source = int | _Put | _Either  # An int is the position of an input.


def matters() -> bool:
    return jax.default_backend() != "cpu" or jax.device_count() > 1


class Layout(NamedTuple):
    """Where one call runs, and where its results go.

    device: None if the inputs say.
    places: for each result, a sharding on its devices, or None if it is uncommitted.
    """

    device: jax.Device | None
    places: list[Sharding | None]


class Placement:
    """sources: for each result, what decides its place. puts: what the program places itself."""

    def __init__(self, program: Program) -> None:
        found = _sources(program)
        self.sources = [found[var] for var in program.outputs]
        self.puts = [_Put(x, op.location) for op in program.body.walk() for _, x in puts(op)]
        self._layouts: dict[tuple[Sharding | None, ...], Layout] = {}

    def layout(self, inputs: Sequence[Any]) -> Layout | None:
        given = tuple(x.sharding if getattr(x, "committed", False) else None for x in inputs)
        if not self.puts and not any(given):
            return None
        if given not in self._layouts:
            device = self._device(given)
            self._layouts[given] = Layout(device, [_place(x, given) for x in self.sources])
        return self._layouts[given]

    def _device(self, given: Sequence[Sharding | None]) -> jax.Device | None:
        spread = [put for put in self.puts if put.sharding.num_devices > 1]
        fixed = {frozenset(x.device_set) for x in (*given, *(x.sharding for x in spread)) if x}
        if len(fixed) > 1:
            location = spread[0].location if spread else None
            raise Refusal("a call whose arrays are on different devices", _ADVICE, None, location)
        wanted = {device for put in self.puts for device in put.sharding.device_set}
        return wanted.pop() if len(wanted) == 1 and not fixed else None


def moved(value: jax.Array, place: Sharding | None) -> jax.Array:
    if place is None:
        return jax_internals.uncommitted(value) if value.committed else value
    if value.committed and value.sharding.device_set == place.device_set:
        return value
    return jax.device_put(value, _replicated(place))


def whole(value: jax.Array) -> jax.Array:
    """The array as a new one would lie: on each device of the current mesh, or else uncommitted."""
    if jax.sharding.get_abstract_mesh().empty:
        return moved(value, None)
    return jax.device_put(value, _replicated(value.sharding))


def beside(array: object, other: Any) -> Any:
    """NumPy's arrays as JAX's, on the devices that `other` is committed to."""
    is_placed = getattr(other, "committed", False)
    return jax.device_put(array, _replicated(other.sharding) if is_placed else None)


def _replicated(place: Sharding) -> Sharding:
    return place.update(spec=jax.P()) if isinstance(place, jax.NamedSharding) else place


def _place(sources: set[Source], given: Sequence[Sharding | None]) -> Sharding | None:
    places = [x.sharding for x in sources if isinstance(x, _Put)]
    places += filter(None, (given[x] for x in sources if isinstance(x, int)))
    for source in sources:
        if isinstance(source, _Either):
            is_free = any(isinstance(x, int) and not given[x] for x in sources)
            is_moved = is_free and source.put.sharding.device_set != {_default_device()}
            if is_moved or len(set(places)) > 1:
                what = "a result that is moved or resharded on some paths only"
                raise Refusal(what, _ADVICE, location=source.put.location)
    if len({frozenset(x.device_set) for x in places}) > 1:
        location = next(x.location for x in sources if isinstance(x, _Put))
        raise Refusal(
            "a result that is made from arrays on different devices", _ADVICE, None, location
        )
    return places[0] if places else None


def _default_device() -> jax.Device:
    return jax.device_put(False).device


def _sources(program: Program) -> dict[Atom, set[Source]]:
    found: dict[Atom, set[Source]] = defaultdict(set)
    found.update({var: {position} for position, var in enumerate(program.inputs)})
    users: dict[Atom, list[Atom]] = defaultdict(list)
    joined: dict[Atom, list[Atom]] = defaultdict(list)
    for op in program.body.walk():
        for var, sharding in puts(op):
            found[var] = {_Put(sharding, op.location)}
        for old, new in flows(op):
            if new not in found:
                users[old].append(new)
            if op.blocks or op.name == "exit":
                joined[new].append(old)
    _spread(found, users, [*found])
    for var, options in joined.items():
        kinds = [found[x] for x in options if found[x]]
        placed = [kind for kind in kinds if all(isinstance(x, _Put) for x in kind)]
        if placed and any(kind != placed[0] for kind in kinds):
            found[var] |= {_Either(x) for x in placed[0] if isinstance(x, _Put)}
            _spread(found, users, [var])
    return found


def _spread(
    found: dict[Atom, set[Source]], users: dict[Atom, list[Atom]], pending: list[Atom]
) -> None:
    while pending:
        old = pending.pop()
        for new in users[old]:
            if not found[old] <= found[new]:
                found[new] |= found[old]
                pending.append(new)


def puts(op: Op) -> Iterator[tuple[Atom, Sharding]]:
    params = op.attrs.get("params", {})
    name = op.attrs["primitive"].name if op.name == "primitive" else ""
    targets = {"device_put": params.get("devices"), "sharding_constraint": [params.get("sharding")]}
    for var, target in zip(op.outputs, targets.get(name, ())):
        target = make_single_device_sharding(target) if isinstance(target, jax.Device) else target
        is_abstract = isinstance(getattr(target, "mesh", None), jax.sharding.AbstractMesh)
        if isinstance(target, Sharding) and not is_abstract:
            yield var, target


def flows(op: Op) -> Iterator[tuple[Atom, Atom]]:
    """Pairs of a value and one that is made from it. A condition or the host passes on no place."""
    pairs: list[tuple[Atom, Atom]] = []
    if op.name == "exit":
        target = op.attrs["target"]
        pairs += zip(op.inputs, carried(target))
        pairs += zip(op.inputs, target.outputs if target.name in LOOPS else ())
    elif op.name in LOOPS:
        first = op.inputs[op.name == "for" :]
        pairs += zip(first, carried(op))
        pairs += zip(first, () if _makes_a_trip(op) else op.outputs)
    elif op.name not in ("if", "host_call"):
        olds = op.inputs[: {"get": 1, "set": 2}.get(op.name)]
        olds += filter(None, map(op.attrs.get, ("like", "source")))
        pairs += itertools.product(olds, op.outputs)
    return (pair for pair in pairs if not getattr(pair[1], "is_on_host", False))


def _makes_a_trip(loop: Op) -> bool:
    tests = loop.inputs[: 1 + (loop.name == "for")]  # Its count, and its first condition.
    return all(isinstance(x, Const) and x.value is not None and x.value > 0 for x in tests)
