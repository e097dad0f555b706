"""Makes the loops inside a JAX function look at the flag that Ctrl-C sets.

A transformation turns one loop into others, some of which exist only once they are lowered, and a
saved program has no jaxpr at all. So this works on StableHLO, where each of them is a `while`.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from tostatic.backends.xla import in_place, polls
from tostatic.base import jax_internals

_FEW_TRIPS = 8  # JAX's own rules have such loops, which XLA does best with as they are.
_WHILE, _CALL = "stablehlo.while", "func.call"
_WITH_BLOCKS = (_WHILE, "stablehlo.case", "stablehlo.if")

stoppable_p = jax_internals.primitive_with_jaxprs("stoppable")


def call(function: Callable[..., Any], args: Sequence[Any], poll: polls.Poll) -> list[Any]:
    """`function(*args)`, beneath `jit` only. The results count only if they are `whole`."""
    jaxpr = jax.make_jaxpr(lambda *xs: function(*xs))(*args)
    return stoppable_p.bind(*args, poll.flag, poll.taken, jaxpr=jaxpr, mesh=poll.mesh)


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
        body = editor.callee(call).regions[0].blocks[0]
        editor.edit(body, list(body.arguments)[-2:])
    return results


mlir.register_lowering(stoppable_p, _lower)


@dataclasses.dataclass
class _Editor:
    context: Any
    mesh: Any
    functions: ir.SymbolTable
    has_loops: dict[str, bool] = dataclasses.field(default_factory=dict)

    def callee(self, call: ir.Operation) -> ir.Operation:
        return self.functions[ir.FlatSymbolRefAttr(call.attributes["callee"]).value].operation

    def loops(self, op: ir.Operation) -> bool:
        if op.name != _CALL:
            return _is_long(op) or any(map(self.loops, _inside(op)))
        name = str(op.attributes["callee"])
        if name not in self.has_loops:
            self.has_loops[name] = self.loops(self.callee(op))
        return self.has_loops[name]

    def edit(self, block: ir.Block, inputs: list[ir.Value]) -> None:
        pending = [op.operation for op in block.operations]
        for op in pending:
            if op.name == _CALL and self.loops(op):
                pending += self.inline(op)
            elif op.name in _WITH_BLOCKS:
                for region in op.regions:
                    self.edit(region.blocks[0], inputs)
                if _is_long(op):
                    self.add_poll(op, inputs)

    def inline(self, call: ir.Operation) -> list[ir.Operation]:
        """A function cannot see the flag, and other code may call it too."""
        copy = self.callee(call).clone(ir.InsertionPoint(call)).operation
        *ops, end = _inside(copy)
        for parameter, value in zip(copy.regions[0].blocks[0].arguments, call.operands):
            parameter.replace_all_uses_with(value)
        for op in ops:
            op.move_before(call)
        _replace(call, list(end.operands))
        copy.erase()
        return ops

    def add_poll(self, old: ir.Operation, inputs: list[ir.Value]) -> None:
        with ir.InsertionPoint(old), old.location:
            zero, one = mlir.ir_constant(np.int64(0)), mlir.ir_constant(np.int64(1))
            loop: Any = stablehlo.WhileOp([*old.results.types, zero.type], [*old.operands, zero])  # type: ignore[union-attr]
            for before, after in zip(old.regions, loop.regions):
                before.blocks[0].append_to(after)
                after.blocks[0].add_argument(zero.type, old.location)  # type: ignore[union-attr]
            test, body = (region.blocks[0] for region in loop.regions)
            with _ending(test) as going:
                going[0] = stablehlo.and_(going[0], self.poll(*inputs, test.arguments[-1]))
            with _ending(body) as carried:
                carried.append(stablehlo.add(body.arguments[-1], one))
        _replace(old, list(loop.results))

    def poll(self, *values: ir.Value) -> ir.Value:
        def passes(flag: Any, taken: Any, trip: Any) -> Any:
            return [polls.Poll(flag, taken, self.mesh).passes(trip)]

        types = [*self.context.avals_in[-2:], jax.typeof(np.int64(0))]
        context = self.context.replace(
            primitive=None, avals_in=types, avals_out=[jax.typeof(np.True_)], tokens_out=None
        )
        return mlir.lower_fun(passes)(context, *values)[0]


def _inside(op: ir.Operation) -> Iterator[ir.Operation]:
    return (x.operation for region in op.regions for block in region for x in block.operations)


def _is_long(op: ir.Operation) -> bool:
    """Whether it is a loop, other than one that counts up to a small constant."""
    if op.name != _WHILE:
        return False
    *steps, _ = (x.operation for x in op.regions[0].blocks[0].operations)
    if [x.name for x in steps] != ["stablehlo.constant", "stablehlo.compare"]:
        return True
    bound = steps[0].attributes["value"]
    return not isinstance(bound, ir.DenseIntElementsAttr) or not 0 < bound[0] <= _FEW_TRIPS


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
