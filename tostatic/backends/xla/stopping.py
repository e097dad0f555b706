"""Makes the loops inside a JAX function look at the flag that Ctrl-C sets.

A transformation turns one loop into others, some of which exist only once they are lowered, and a
saved program has no jaxpr at all. So this works on StableHLO, where each of them is a `while`.

Inside a `shard_map` each device takes its own path. Only those that a loop's collectives join are
sure to take the same trips, so only they agree on the flag.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy, stablehlo
from jax.interpreters import mlir

from tostatic.backends.xla import in_place, polls, xla_internals
from tostatic.backends.xla.passes import timing
from tostatic.base import jax_internals
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Op, Program
from tostatic.passes.ranges import find_trips
from tostatic.passes.rewriting import size

_FEW_TRIPS = 8  # JAX's own rules have such loops, which XLA does best with as they are.
_BRIEF, _UNNOTICED = "tostatic_brief_loop", 1e-3  # A name in its location, and its most seconds.
_WHILE, _CALL, _SHARD_MAP = "stablehlo.while", "func.call", "sdy.manual_computation"
_WITH_BLOCKS = (_WHILE, "stablehlo.case", "stablehlo.if")
_SHARD_MAP_ATTRIBUTES = ("in_shardings", "out_shardings", "manual_axes")

stoppable_p = jax_internals.primitive_with_jaxprs("stoppable")


def call(function: Callable[..., Any], args: Sequence[Any], poll: polls.Poll) -> list[Any]:
    """`function(*args)`, beneath `jit` only. The results count only if they are `whole`."""
    jaxpr = jax.make_jaxpr(lambda *xs: function(*xs))(*args)
    return stoppable_p.bind(*args, poll.flag, poll.taken, jaxpr=jaxpr, mesh=poll.mesh)


def mark_brief(program: Program) -> Program:
    """Note the innermost loops that are soon over. A poll may take longer than their trip does."""
    for loop, trips in find_trips(program).items():
        body = loop.blocks[0]
        if not any(op.name in LOOPS or math.inf in map(size, op.inputs) for op in body.walk()):
            loop.attrs["is_brief"] = trips * timing.CPU.seconds(body.ops, math.inf) < _UNNOTICED
    return program


def scope_of(loop: Op) -> contextlib.AbstractContextManager[object]:
    """Where JAX's loop for it is to be made, so that `call` can tell whether it is brief."""
    return jax.named_scope(_BRIEF) if loop.attrs.get("is_brief") else contextlib.nullcontext()


def whole(results: Sequence[jax.Array], poll: polls.Poll) -> jax.Array:
    """If the flag is clear once they have been computed, no loop has ended early."""
    return poll.is_clear(in_place.after(np.int64(0), *results))


@stoppable_p.def_effectful_abstract_eval
def _abstract(*types: Any, jaxpr: ClosedJaxpr, mesh: Any) -> tuple[list[Any], Any]:
    return jaxpr.out_avals, jaxpr.effects


def _lower(context: Any, *args: ir.Value, jaxpr: ClosedJaxpr, mesh: Any) -> Any:
    """It becomes a function of its own, whose last parameters are the flag and the count taken."""

    def stoppable(*inputs: Any) -> list[Any]:
        return jaxpr_as_fun(jaxpr)(*inputs[:-2])

    with jax.enable_x64(True):
        results = mlir.lower_fun(jax.jit(stoppable))(context, *args)
        last = [*ir.InsertionPoint.current.block.operations]
        call = next(op.operation for op in reversed(last) if op.operation.name == _CALL)
        editor = _Editor(context, mesh, context.module_context.symbol_table)
        editor.enter(editor.callee(call))
    return results


mlir.register_lowering(stoppable_p, _lower)


@dataclasses.dataclass
class _Editor:
    """inputs: the flag and the count taken.

    manual: the axes of the `shard_map`s around. apart: those of them that `Poll` calls so.
    """

    context: Any
    mesh: Any
    functions: ir.SymbolTable
    has_loops: dict[str, bool] = dataclasses.field(default_factory=dict)
    inputs: Sequence[ir.Value] = ()
    manual: frozenset[Hashable] = frozenset()
    apart: frozenset[Hashable] = frozenset()

    def callee(self, call: ir.Operation) -> ir.Operation:
        return self.functions[ir.FlatSymbolRefAttr(call.attributes["callee"]).value].operation

    def loops(self, op: ir.Operation) -> bool:
        if op.name != _CALL:
            return _is_long(op) or any(map(self.loops, _inside(op)))
        name = str(op.attributes["callee"])
        if name not in self.has_loops:
            self.has_loops[name] = self.loops(self.callee(op))
        return self.has_loops[name]

    def joined(self, op: ir.Operation) -> set[Hashable]:
        """The axes along which its collectives join devices."""
        if op.name == "stablehlo.collective_permute":  # On a CPU it waits for every device.
            return set(self.manual)
        if "replica_groups" not in op.attributes:
            inside = [self.callee(op)] if op.name == _CALL else _inside(op)
            return set().union(*map(self.joined, inside))
        if not isinstance(rows := op.attributes["replica_groups"], ir.DenseIntElementsAttr):
            named = stablehlo.ReplicaGroupMeshAxesAttr(rows).axes  # As newer JAX has it.
            return {stablehlo.AxisRefAttr(x).name for x in ir.ArrayAttr(named)}
        groups = np.array(rows)
        groups = np.where(groups < 0, groups[:, :1], groups)  # Short ones are padded.
        places = zip(self.mesh.axis_names, np.unravel_index(groups, self.mesh.axis_sizes))
        return {name for name, at in places if np.ptp(at, axis=1).any()}

    def enter(self, op: ir.Operation) -> None:
        """Edit a function or a `shard_map` whose last parameters are the inputs."""
        body = op.regions[0].blocks[0]
        dataclasses.replace(self, inputs=list(body.arguments)[-2:]).edit(body)

    def edit(self, block: ir.Block) -> None:
        pending = [op.operation for op in block.operations]
        for op in filter(self.loops, pending):
            if op.name == _CALL:
                pending += self.inline(op, self.callee(op))
            elif op.name == _SHARD_MAP:
                self.edit_shard_map(op)
            elif op.name in _WITH_BLOCKS:
                apart = self.manual and self.manual - self.joined(op)
                inner = dataclasses.replace(self, apart=apart)
                for region in op.regions:
                    inner.edit(region.blocks[0])
                op = inner.add_poll(op) if _is_long(op) else op
                if apart != self.apart:
                    self.reconcile(op)

    def edit_shard_map(self, old: ir.Operation) -> None:
        """Its body sees nothing but its own operands."""
        ins, outs, axes = (old.attributes[x] for x in _SHARD_MAP_ATTRIBUTES)
        given, made = (sdy.TensorShardingPerValueAttr(x).shardings for x in (ins, outs))
        if not (given or made) or self.mesh is None:
            return
        mesh = sdy.MeshAttr(sdy.TensorShardingAttr([*given, *made][0]).mesh_or_ref)
        if (
            tuple((x.name, x.size) for x in map(sdy.MeshAxisAttr, mesh.axes))
            != self.mesh.shape_tuple
        ):
            return
        whole = sdy.DimensionShardingAttr.get([], is_closed=True)
        added = (sdy.TensorShardingAttr.get(mesh, x) for x in ([whole], []))
        ins = sdy.TensorShardingPerValueAttr.get([*given, *added])
        with ir.InsertionPoint(old), old.location:
            operands = [*old.operands, *self.inputs]
            new = sdy.ManualComputationOp(old.results.types, operands, ins, outs, axes).operation
        _move_blocks(old, new, self.inputs)
        names = sdy.ManualAxesAttr(axes)
        manual = self.manual | {names[i] for i in range(len(names))}
        dataclasses.replace(self, manual=manual).enter(new)

    def reconcile(self, op: ir.Operation) -> None:
        """Zero the results of an op that was cut short, since devices left it at different points.

        Or else they could go on to take different paths through code that has collectives.
        """
        results = [x for x in op.results if isinstance(x.type, ir.RankedTensorType)]
        uses = [[(use.owner, use.operand_number) for use in x.uses] for x in results]
        if not (used := [(x, places) for x, places in zip(results, uses) if places]):
            return
        with ir.InsertionPoint.after(op), op.location:
            zero = mlir.ir_constant(np.int64(0))
            (turn,) = xla_internals.opaque_call(self.context, zero, *(x for x, _ in used))
            is_clear = self.poll(polls.Poll.is_clear, turn)
            for result, places in used:
                zeros = stablehlo.convert(result.type, stablehlo.broadcast(zero, result.type.shape))
                kept = stablehlo.select(is_clear, result, zeros)
                for user, position in places:
                    user.operands[position] = kept

    def inline(self, call: ir.Operation, callee: ir.Operation) -> list[ir.Operation]:
        """A function cannot see the flag, and other code may call it too."""
        copy = callee.clone(ir.InsertionPoint(call)).operation
        *ops, end = _inside(copy)
        for parameter, value in zip(copy.regions[0].blocks[0].arguments, call.operands):
            parameter.replace_all_uses_with(value)
        for op in ops:
            op.move_before(call)
        _replace(call, list(end.operands))
        copy.erase()
        return ops

    def add_poll(self, old: ir.Operation) -> ir.Operation:
        with ir.InsertionPoint(old), old.location:
            zero, one = mlir.ir_constant(np.int64(0)), mlir.ir_constant(np.int64(1))
            loop: Any = stablehlo.WhileOp([*old.results.types, zero.type], [*old.operands, zero])  # type: ignore[union-attr]
        _move_blocks(old, loop, [zero])
        test, body = (region.blocks[0] for region in loop.regions)
        with loop.location:
            with _ending(test) as going:
                passes = self.poll(polls.Poll.passes, test.arguments[-1])
                going[0] = stablehlo.and_(going[0], passes)
            with _ending(body) as carried:
                carried.append(stablehlo.add(body.arguments[-1], one))
        return loop.operation

    def poll(self, ask: Callable[[polls.Poll, jax.Array], jax.Array], trip: ir.Value) -> ir.Value:
        def answer(flag: jax.Array, taken: jax.Array, trip: jax.Array) -> jax.Array:
            return ask(polls.Poll(flag, taken, self.mesh, self.apart), trip)

        types = [*self.context.avals_in[-2:], jax.typeof(np.int64(0))]
        context = self.context.replace(
            primitive=None, avals_in=types, avals_out=[jax.typeof(np.True_)], tokens_out=None
        )
        # JAX lowers a collective only inside a `shard_map` that it has made itself.
        function = polls.on_each(answer, self.mesh, self.manual) if self.manual else answer
        (found,) = mlir.lower_fun(function, multiple_results=False)(context, *self.inputs, trip)
        if not self.manual:
            return found
        while (made := found.owner.operation).name != _SHARD_MAP:  # Newer JAX adds a constraint.
            found = made.operands[0]
            made.erase()
        copy = stablehlo.convert(found.type, found)
        self.inline(made, made)
        return copy


def _inside(op: ir.Operation) -> Iterator[ir.Operation]:
    return (x.operation for region in op.regions for block in region for x in block.operations)


def _is_long(op: ir.Operation) -> bool:
    """Whether it is a loop, other than a brief one or one that counts up to a small constant."""
    if op.name != _WHILE or _BRIEF in str(op.location):
        return False
    *steps, _ = (x.operation for x in op.regions[0].blocks[0].operations)
    if [x.name for x in steps] != ["stablehlo.constant", "stablehlo.compare"]:
        return True
    bound = steps[0].attributes["value"]
    return not isinstance(bound, ir.DenseIntElementsAttr) or not 0 < bound[0] <= _FEW_TRIPS


def _move_blocks(old: ir.Operation, new: ir.Operation, added: Sequence[ir.Value]) -> None:
    """`new` takes the place of `old`, and its blocks get parameters like those added."""
    for before, after in zip(old.regions, new.regions):
        before.blocks[0].append_to(after)
        for value in added:
            after.blocks[0].add_argument(value.type, old.location)
    _replace(old, list(new.results))


def _replace(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for result, value in zip(op.results, values):
        result.replace_all_uses_with(value)
    op.erase()


@contextlib.contextmanager
def _ending(block: ir.Block) -> Iterator[list[ir.Value]]:
    """Gives what the block returns, to be changed by ops that go at its end."""
    end = block.operations[len(block.operations) - 1].operation
    with ir.InsertionPoint(end):
        yield (values := list(end.operands))
        stablehlo.return_(values)
    end.erase()
