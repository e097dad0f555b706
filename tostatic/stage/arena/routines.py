"""Functions of the preludes that know nothing of sorts. Each is staged once, and then copied."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from tostatic.ir.failures import Located
from tostatic.ir.ops import INT
from tostatic.ir.program import Atom, Block, Location, Op, Var
from tostatic.stage.arena import cells
from tostatic.stage.arena.cells import Plan
from tostatic.stage.core import attempts, calls, flow, heap, locations, trace
from tostatic.stage.core.lessons import DATA, Lessons
from tostatic.stage.core.records import VALUE
from tostatic.stage.core.trace import Builder, Traced, recording
from tostatic.stage.numbers import indices
from tostatic.stage.numbers.indices import Index
from tostatic.stage.numbers.scalars import Scalar


class _Routine(NamedTuple):
    """inputs, outputs: the arena's places, and then the arguments or the result."""

    inputs: list[Var]
    ops: list[Op]
    outputs: list[Atom]


def run(
    function: Callable[..., int | None],
    *args: Index,
    ints: Sequence[Index] = (),
    **constants: Hashable,
) -> Any:
    """Stage a call on sizes and addresses, and then on any `ints`. It gives an address, or None."""
    builder, arena = recording.builder, cells.current()
    kind: Any = type(builder)
    routine = _staged(function, len(args), len(ints), tuple(constants.items()), arena.plan, kind)
    given = [*(heap.read(x, VALUE) for x in arena.places()), *map(indices.data, (*args, *ints))]
    renamed: dict[Any, Any] = dict(zip(routine.inputs, map(builder.atom, given)))
    for op in _copied(routine.ops, renamed, locations.here()):
        builder.append(op)

    def value(atom: Atom) -> Any:
        atom = renamed.get(atom, atom)
        return Traced(builder, atom, builder.region, DATA) if isinstance(atom, Var) else atom.value

    for place, before, after in zip(arena.places(), routine.inputs, routine.outputs):
        if after is not before:
            arena.change(place, value(after))
    results = routine.outputs[len(arena.places()) :]
    return cells.small(indices.scalar(value(results[0]), int)) if results else None


@functools.lru_cache(maxsize=256)
def _staged(
    function: Any,
    count: int,
    ints: int,
    constants: tuple[Any, ...],
    plan: Plan,
    kind: type[Builder],
) -> _Routine:
    with attempts.fresh(Lessons()), jax.sharding.use_abstract_mesh(_NO_MESH):
        builder = recording.builder = recording.root = kind()
        with builder.installed():
            places = cells.given(plan).places()
            args = [cells.small(Scalar(builder.input(INT, None), int)) for _ in range(count)]
            args += [Scalar(builder.input(INT, None), int) for _ in range(ints)]
            result = flow.block(lambda _: calls.call(function, *args, **dict(constants)))
            ends = [heap.read(place, VALUE) for place in places]
            ends += [] if result is None else [indices.data(result)]
            last = builder.append(Op("exit", list(map(builder.atom, ends))))
        trace.finish_block(builder.root.block, {})
        return _Routine([x.ssa for x in builder.inputs], builder.root.block.ops[:-1], last.inputs)


_NO_MESH = jax.sharding.AbstractMesh((), ())


def _copied(ops: list[Op], renamed: dict[Any, Any], location: Location | None) -> list[Op]:
    def defined(variables: list[Var]) -> list[Var]:
        return [renamed.setdefault(var, dataclasses.replace(var)) for var in variables]

    copies = []
    for op in ops:
        attrs = dict(op.attrs)
        if op.name == "exit":
            attrs["target"] = renamed[attrs["target"]]
        elif isinstance(failure := attrs.get("failure"), Located):
            attrs["failure"] = dataclasses.replace(failure, location=location)
        inputs = [renamed.get(atom, atom) for atom in op.inputs]
        new = renamed[op] = Op(op.name, inputs, defined(op.outputs), attrs, location=location)
        new.blocks = [
            Block(defined(block.params), _copied(block.ops, renamed, location))
            for block in op.blocks
        ]
        copies.append(new)
    return copies
