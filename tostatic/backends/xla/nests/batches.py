"""A Program for all the lanes of a `vmap`. A value that differs by lane gets a new first axis.

The lanes have one status: the first check to fail in any of them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence, Set
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tostatic.backends.xla import lanes
from tostatic.backends.xla.jaxpr_edits import pick
from tostatic.backends.xla.nests import flows
from tostatic.backends.xla.passes.branches import run_both
from tostatic.backends.xla.passes.predication import can_predicate
from tostatic.ir.ops import BOOL, INT, LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program, Type, Var
from tostatic.passes import rewriting
from tostatic.passes.pipeline import copy_of
from tostatic.passes.rewriting import TRUE, Renaming, Writer, as_program, fresh, integer, kind


def _tests(op: Op) -> list[Atom]:
    """What decides which way a branch or a loop goes."""
    if op.name in LOOPS:
        return [*op.inputs[: op.name == "for"], carried(op)[0]]
    return op.inputs if op.name == "if" else []


def differing(program: Program, given: Sequence[bool]) -> set[Atom]:
    """The values that differ by lane, if the `given` inputs do."""

    def pairs(op: Op) -> Iterator[flows.Flow]:
        yield from flows.flows(op) if kind(op) != "any_lane" else ()
        yield from ((test, var) for test in _tests(op) for var in op.outputs)

    ops = program.body.walk()
    return flows.reached((pair for op in ops for pair in pairs(op)), pick(program.inputs, given))


def parts_ways(program: Program, wide: Set[Atom]) -> bool:
    return any(not wide.isdisjoint(_tests(op)) for op in program.body.walk())


def _batch_of(atom: Atom, count: int) -> Type:
    return Type((count, *atom.type.shape), atom.type.dtype, weak_type=atom.type.weak_type)


def one_by_one(original: Program, given: Sequence[bool], count: int) -> tuple[Program, list[bool]]:
    """A loop over the lanes, and which of its results differ by lane."""
    program, wide = copy_of(original), differing(original, given)
    inputs = [Var(_batch_of(x, count)) if x in wide else x for x in program.inputs]
    results, lane, out = flows.results(program), Var(INT), Writer()

    def access(name: str, operands: list[Atom], one: Atom, type: Type) -> Var:
        starts: list[Atom] = [lane, *[integer(0)] * one.type.ndim]
        return out.add(name, [*operands, *starts], type, sizes=(1, *one.type.shape), drop=(0,))

    own: Renaming = {
        old: access("get", [new], old, old.type)
        for old, new in zip(program.inputs, inputs)
        if old in wide
    }
    differ = [x in wide for x in results]
    rewriting.rename(program.body.ops, own)
    out.ops += program.body.ops[:-1]
    results = flows.results(program)
    params = [
        Var(_batch_of(x, count) if is_wide else x.type) for x, is_wide in zip(results, differ)
    ]
    values = [
        access("set", [param, x], x, param.type) if is_wide else x
        for param, x, is_wide in zip(params, results, differ)
    ]
    block, outputs = Block([lane, Var(BOOL), *params], out.ops), [*map(fresh, params)]
    initial = [integer(count), TRUE, *(Const(x.type) for x in params)]
    loop = Op("for", [*initial], [Var(BOOL), *outputs], {"unroll": None}, [block])
    rewriting.close(loop, block, [TRUE, *values])
    return as_program(program.name, inputs, [loop], outputs), differ


def on_one_path(original: Program, given: Sequence[bool]) -> Program | None:
    """All lanes take both arms and the most trips, and make only the stores that are their own.

    What a lane computes for nothing would spoil a gradient. None if some store cannot be left out.
    """
    if not all(map(can_predicate, original.body.walk())):
        return None
    program = copy_of(original)
    while parts_ways(program, wide := differing(program, given)):
        _join_ways(program.body, wide)
    return program


def _join_ways(block: Block, wide: Set[Atom]) -> None:
    """Only the outermost, since that makes more of what is inside differ."""
    out, renamed = Writer(), Renaming()
    for op in block.ops:
        is_parting = not wide.isdisjoint(_tests(op))
        for inner in () if is_parting else op.blocks:
            _join_ways(inner, wide)
        rewriting.rename([op] if renamed else [], renamed)
        if is_parting:
            renamed.update(zip(op.outputs, (run_both if op.name == "if" else _while_any)(op, out)))
        else:
            out.ops.append(op)
    block.ops = out.ops


def _while_any(loop: Op, out: Writer) -> Sequence[Atom]:
    (body,), params, is_counted = loop.blocks, carried(loop), loop.name == "for"
    counter, trip = body.params[0] if is_counted else Var(INT), Writer()

    def is_going(done: Atom, going: Atom, out: Writer) -> Atom:
        return out.both(going, out.apply(lax.lt_p, done, loop.inputs[0])) if is_counted else going

    def state(done: Atom, values: Sequence[Atom], out: Writer) -> list[Atom]:
        return [*out.trace(lanes.any_lane, is_going(done, values[0], out)), done, *values]

    arms = (body.ops[:-1], body.ops[-1].inputs), (list[Op](), params)
    values = trip.branch(is_going(counter, params[0], trip), *arms, like=params)
    following = state(trip.apply(lax.add_p, counter, integer(1)), values, trip)
    initial = state(integer(0), loop.inputs[is_counted:], out)
    block, outputs = Block([Var(BOOL), counter, *params], trip.ops), [*map(fresh, initial)]
    out.ops.append(Op("while", initial, outputs, {"unroll": None}, [block], loop.location))
    rewriting.close(out.ops[-1], block, following)
    return outputs[2:]


def in_step(program: Program, given: Sequence[bool], count: int) -> tuple[Program, list[bool]]:
    """For lanes that never part ways: each op is done for all of them at once."""
    batcher, out = _Batcher(differing(program, given), count), Writer()
    inputs = batcher.defined(program.inputs)
    batcher.block(program.body, out)
    results = flows.results(program)
    batched = as_program(program.name, inputs, out.ops, batcher.read(results))
    return batched, [x in batcher.wide for x in results]


@dataclasses.dataclass
class _Batcher:
    wide: Set[Atom]
    count: int
    new: Renaming = dataclasses.field(default_factory=dict)

    def read(self, atoms: Sequence[Atom]) -> list[Atom]:
        return [self.new.get(atom, atom) for atom in atoms]

    def defined(self, variables: Sequence[Var]) -> list[Var]:
        new = [Var(_batch_of(x, self.count)) if x in self.wide else fresh(x) for x in variables]
        self.new.update(zip(variables, new))
        return new

    def widened(self, atom: Atom, out: Writer) -> Atom:
        if rewriting.is_undefined(atom):
            return Const(_batch_of(atom, self.count))
        spread = functools.partial(lax.broadcast, sizes=[self.count])
        return self.new[atom] if atom in self.wide else out.trace(spread, *self.read([atom]))[0]

    def like(self, atoms: Sequence[Atom], models: Sequence[Var], out: Writer) -> list[Atom]:
        pairs = zip(atoms, models)
        return [self.widened(x, out) if y in self.wide else self.new.get(x, x) for x, y in pairs]

    def block(self, block: Block, out: Writer) -> None:
        for op in block.ops[:-1]:
            if op.blocks:
                self.region(op, out)
            elif self.wide.isdisjoint(op.inputs):
                out.ops += rewriting.cloned([op], self.new)
            elif op.name == "check":
                inputs = out.trace(_first_failure, *(self.widened(x, out) for x in op.inputs))
                out.ops.append(dataclasses.replace(op, inputs=inputs))
            elif kind(op) == "any_lane":
                (self.new[op.outputs[0]],) = out.trace(_any, *self.read(op.inputs))
            elif op.name != "primitive" and self.wide.isdisjoint(
                op.inputs[1 + (op.name == "set") :]
            ):
                self.access(op, out)
            else:
                self.leaf(op, out)

    def region(self, op: Op, out: Writer) -> None:
        count = len(op.inputs) - len(op.outputs) if op.name in LOOPS else 1
        inputs = self.read(op.inputs[:count]) + self.like(op.inputs[count:], carried(op), out)
        new = Op(op.name, inputs, [], op.attrs, [], op.location)
        for block in op.blocks:
            params, inner = self.defined(block.params), Writer()
            self.block(block, inner)
            values = self.like(block.ops[-1].inputs, carried(op), inner)
            new.blocks.append(Block(params, inner.ops))
            rewriting.close(new, new.blocks[-1], values)
        new.outputs = self.defined(op.outputs)
        out.ops.append(new)

    def access(self, op: Op, out: Writer) -> None:
        count = 1 + (op.name == "set")
        arrays = [self.widened(x, out) for x in op.inputs[:count]]
        starts = self.read(op.inputs[count:])
        dtype = starts[0].type.dtype if starts else INT.dtype
        inputs = [*arrays, Const(Type((), dtype), dtype.type(0)), *starts]
        drop = tuple(axis + 1 for axis in op.attrs.get("drop", ()))
        attrs = {"sizes": (self.count, *op.attrs["sizes"]), "drop": drop}
        out.ops.append(Op(op.name, inputs, self.defined(op.outputs), attrs, [], op.location))

    def leaf(self, op: Op, out: Writer) -> None:
        def store(array: Any, value: Any, *starts: Any) -> list[Any]:
            box = lax.reshape(value, op.attrs["sizes"])
            return [lax.dynamic_update_slice(array, box, starts, allow_negative_indices=False)]

        function = store if op.name == "set" else functools.partial(rewriting.as_it_is, op)
        axes, before = [0 if x in self.wide else None for x in op.inputs], len(out.ops)
        self.new.update(zip(op.outputs, out.trace(jax.vmap(function, axes), *self.read(op.inputs))))
        for new in out.ops[before:]:
            new.attrs["rounds"] = op.attrs.get("rounds", "each")
            if op.name == "set" and kind(new) == "scatter":  # So that a further batch can skip it.
                dropping = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "unique_indices": True}
                new.attrs["params"] = {**new.attrs["params"], **dropping}


def _any(flags: jax.Array) -> jax.Array:
    return lax.reduce_or(flags, [0])


def _first_failure(ok: jax.Array, detail: jax.Array) -> tuple[jax.Array, jax.Array]:
    lane = lax.argmin(ok.astype(jnp.int8), 0, jnp.int32)
    return lax.reduce_and(ok, [0]), lax.dynamic_index_in_dim(detail, lane, keepdims=False)
