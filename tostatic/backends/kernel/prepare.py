"""Makes a staged Program fit for a kernel: true sizes, and stores to the caller's own memory."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Mapping

from jax import lax

from tostatic.backends.kernel import costs, masks, tables
from tostatic.backends.kernel.code import Unsupported
from tostatic.backends.kernel.inlining import inline_calls
from tostatic.backends.kernel.updates import update_in_place
from tostatic.errors import RunError
from tostatic.ir.failures import Overflow
from tostatic.ir.ops import LOOPS, can_fail, carried
from tostatic.ir.program import Atom, Block, Meaning, Op, Program, Var
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.pipeline import optimise, run_passes
from tostatic.passes.rewriting import (
    FALSE,
    QUICK,
    Writer,
    each_block,
    fresh,
    is_undefined,
    kind,
)

_CHEAP = 8  # The most ops of a branch whose arms both run.


def prepare(staged: Program, stores: Mapping[int, int]) -> Program:
    """stores: for each output that is the new contents of an outside array, that array's input."""
    program = _with_meanings(staged)
    _drop_contents(program, stores)
    program = run_passes(program, [drop_dead_code])
    for op in program.body.walk():
        if obstacle := tables.obstacle(op):
            raise Unsupported(obstacle, op.location)
    program = optimise(run_passes(program, [inline_calls]), keeps_interrupts=True)
    return run_passes(
        program, [masks.through_bits, update_in_place, _flatten_checked_branches, drop_dead_code]
    )


def _flatten_checked_branches(program: Program) -> Program:
    """LLVM makes a select of a cheap branch, which is never mispredicted, unless it has a check."""
    for block, depth in each_block(program.body):
        writer = Writer()
        for op in block.ops:
            steps = [step for arm in op.blocks for step in arm.ops[:-1]]
            is_cheap = (
                all(kind(x) in QUICK or x.name == "check" for x in steps) and len(steps) <= _CHEAP
            )
            has_axes = any(
                x.type.shape for step in (op, *steps) for x in (*step.inputs, *step.outputs)
            )
            if (
                not (op.name == "if" and depth and is_cheap and any(map(can_fail, steps)))
                or has_axes
            ):
                writer.ops.append(op)
                continue
            for arm, is_other in zip(
                op.blocks, (writer.apply(lax.not_p, op.inputs[0]), op.inputs[0])
            ):
                for step in arm.ops[:-1]:
                    if step.name == "check":
                        step.inputs[0] = writer.apply(lax.or_p, is_other, step.inputs[0])
                    writer.ops.append(step)
            for var, a, b in zip(op.outputs, *(arm.ops[-1].inputs for arm in op.blocks)):
                inputs = [op.inputs[0], b, a]
                writer.ops.append(
                    Op("primitive", inputs, [var], {"primitive": lax.select_n_p, "params": {}})
                )
        block.ops = writer.ops
    return program


# Meanings


def _with_meanings(program: Program) -> Program:
    """A copy, in which each run of ops that is better done by its meaning has given way to that."""
    copies: dict[Op, Op] = {}

    def copy(op: Op) -> Op:
        new = copies[op] = Op(op.name, [*op.inputs], [*op.outputs], {**op.attrs}, [], op.location)
        new.blocks = [Block([*block.params], chosen(block.ops)) for block in op.blocks]
        if op.name == "exit":
            new.attrs["target"] = copies[op.attrs["target"]]
        return new

    def chosen(ops: list[Op]) -> list[Op]:
        return [copy(op) for op in _choose(ops)]

    return Program(program.name, [*program.inputs], copy(program.root))


def _choose(ops: list[Op], outer: Meaning | None = None) -> list[Op]:
    """The ops that are replaced stay, for any other value of theirs that is used. Most are dead.

    outer: the meaning whose run this is.
    """
    result, position = list[Op](), 0
    while position < len(ops):
        meaning = outer.otherwise if outer and not position else ops[position].meaning
        while meaning and ops[position : position + len(meaning.replaces)] != meaning.replaces:
            meaning = meaning.otherwise
        steps = _choose(meaning.replaces, meaning) if meaning else [ops[position]]
        result += (
            _in_place_of(meaning.op, steps) if meaning and _is_better(meaning.op, steps) else steps
        )
        position += len(meaning.replaces) if meaning else 1
    return result


def _is_better(op: Op, steps: list[Op]) -> bool:
    if tables.obstacle(op):
        return False
    return op.name == "sized" or costs.prefers_routine(op, _needed(steps, op.outputs))


def _needed(ops: list[Op], results: Iterable[Atom]) -> list[Op]:
    live, needed = set(results), []
    for op in reversed(ops):
        if op.name == "check" or not live.isdisjoint(op.outputs):
            live.update(op.inputs)
            needed.append(op)
    return needed


def _in_place_of(op: Op, steps: list[Op]) -> list[Op]:
    def is_raised_by_it(step: Op) -> bool:
        failure = step.attrs["failure"].failure if step.name == "check" else None
        is_numpys = failure and not isinstance(failure, Overflow) and failure.error is not RunError
        return op.name == "routine" and bool(is_numpys)

    rest = [
        dataclasses.replace(
            step, outputs=[fresh(x) if x in op.outputs else x for x in step.outputs]
        )
        if not step.blocks
        else step
        for step in steps
        if not is_raised_by_it(step)
    ]
    if checks := list(filter(is_raised_by_it, steps)):
        follows_writes = checks[0].attrs["failure"].follows_writes
        op = dataclasses.replace(
            op, attrs=op.attrs | {"may_raise": True, "follows_writes": follows_writes}
        )
    return [op, *rest]


# The caller's arrays


def _drop_contents(program: Program, stores: Mapping[int, int]) -> None:
    """An outside array needs no output, if stores to its own memory are all that has made that."""
    ops = list(program.body.walk())
    sources: dict[Atom, list[Atom]] = collections.defaultdict(list)
    for op in ops:
        if op.name == "exit":
            for var, atom in zip(carried(op.attrs["target"]), op.inputs):
                sources[var].append(atom)
        elif op.name in LOOPS:
            for var, first, output in zip(carried(op), op.inputs[op.name == "for" :], op.outputs):
                sources[var].append(first)
                sources[output].append(var)
    stored = {op.outputs[0]: op.attrs["outside"] for op in ops if op.attrs.get("outside")}
    sources.update({op.outputs[0]: [op.inputs[0]] for op in ops if op.attrs.get("outside")})
    for position, target in stores.items():
        pending, seen = [program.outputs[position]], set[Atom]([program.inputs[target]])
        while pending:
            if (var := pending.pop()) not in seen and not is_undefined(var):
                seen.add(var)
                if (
                    var not in sources
                    or stored.get(var, program.inputs[target]) is not program.inputs[target]
                ):
                    raise Unsupported(
                        f"the way in which `{program.inputs[target].name}` is written"
                    )
                pending += sources[var]  # type: ignore[arg-type]
        program.outputs[position] = Var(FALSE.type)
        for op in ops:
            if op.name == "exit" and op.attrs["target"] is program.root:
                op.inputs[position] = FALSE
