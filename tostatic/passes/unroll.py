"""Does several trips of a small innermost loop at once.

XLA keeps what a loop carries in memory, which costs more than a short body does.
"""

from __future__ import annotations

import dataclasses

from jax import lax

from tostatic.ir.ops import INT
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import Renaming, Writer, fresh, integer, kind, number, size

_FACTOR = 4
_SHORT = 8  # A loop of this many trips does them all at once.
_MOST_OPS = 40


def unroll_loops(program: Program) -> Program:
    for block, _ in rewriting.each_block(program.body):
        out = Writer()
        for op in block.ops:
            if (factor := _factor(op)) > 1:
                _unroll(op, factor, out)
            else:
                out.ops.append(op)
        block.ops = out.ops
    return program


def _factor(loop: Op) -> int:
    if not rewriting.never_breaks(loop) or loop.attrs.get("unroll"):
        return 1
    ops, count = loop.blocks[0].ops[:-1], number(loop.inputs[0])
    if len(ops) > _MOST_OPS or not {*map(kind, ops)} <= {"set", "check", *rewriting.PLAIN}:
        return 1
    values = [x for op in ops for x in (op.inputs[1:2] if op.name == "set" else op.outputs)]
    is_scalar = all(size(value) == 1 for value in values)
    if count is not None and count <= _SHORT:
        return count if is_scalar or all(op.name != "set" for op in ops) else 1
    return _FACTOR if is_scalar else 1


def _unroll(loop: Op, factor: int, out: Writer) -> None:
    count, *initial = loop.inputs
    if (known := number(count)) is not None:
        rounds: Atom = integer(known // factor)
        if known % factor == 0:
            return _repeat(loop, factor, integer(0), [rounds, *initial], loop.outputs, out)
    else:
        rounds = out.apply(lax.div_p, out.apply(lax.max_p, count, integer(0)), integer(factor))
    between = [*map(fresh, loop.outputs)]
    _repeat(loop, factor, integer(0), [rounds, *initial], between, out)
    done = out.apply(lax.mul_p, rounds, integer(factor))
    rest = out.apply(lax.sub_p, count, done)
    _repeat(loop, 1, done, [rest, initial[0], *between[1:]], loop.outputs, out)


def _repeat(
    loop: Op, factor: int, start: Atom, inputs: list[Atom], outputs: list[Var], out: Writer
) -> None:
    """A loop whose trip is `factor` trips of `loop`, counted from `start`."""
    old, body = loop.blocks[0], Writer()
    params = [Var(INT), *map(fresh, old.params[1:])]
    first = body.apply(lax.add_p, body.apply(lax.mul_p, params[0], integer(factor)), start)
    values: list[Atom] = [*params[1:]]
    for trip in range(factor):
        counter = body.apply(lax.add_p, first, integer(trip))
        renamed: Renaming = dict(zip(old.params, [counter, *values]))
        for op in old.ops:
            values, made = [renamed.get(x, x) for x in op.inputs], [*map(fresh, op.outputs)]
            renamed.update(zip(op.outputs, made))
            if op.name != "exit":
                body.ops.append(dataclasses.replace(op, inputs=values, outputs=made))
    new = dataclasses.replace(
        loop, inputs=inputs, outputs=outputs, blocks=[Block(params, body.ops)]
    )
    rewriting.close(new, new.blocks[0], values)
    out.ops.append(new)
