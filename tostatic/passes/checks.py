"""Drops the questions about failures and interrupts whose answer is known."""

from __future__ import annotations

from collections.abc import Iterable

from tostatic.ir.ops import can_fail, is_polled
from tostatic.ir.program import Block, Op, Program
from tostatic.passes.rewriting import FALSE, TRUE, Renaming, each_block, rename


def settle_soundness(program: Program) -> Program:
    """`sound` is true wherever nothing can have failed yet."""
    renamed: Renaming = {}
    for op in program.body.ops:
        has_checks = any(x.name in ("check", "host_call") for x in Block(ops=[op]).walk())
        if has_checks or not _settle(op, renamed):
            break
    rename(program.body.ops, renamed)
    return program


def _settle(op: Op, renamed: Renaming) -> bool:
    """Whether all is still sound after the op. No trip starts after an interrupt."""
    if op.name == "sound":
        renamed[op.outputs[0]] = TRUE
    ends = [all(_settle(inner, renamed) for inner in block.ops) for block in op.blocks]
    return all(ends) and not can_fail(op)


def drop_interrupts(program: Program, loops: Iterable[Op] | None = None) -> Program:
    """These loops, or by default all, no longer look out for Ctrl-C."""
    ops = list(program.body.walk())
    for loop in filter(is_polled, ops) if loops is None else loops:
        loop.attrs["failure"] = None
    left = {id(op.attrs.get("failure")) for op in ops}
    unasked = {op for op in ops if op.name == "interrupted" and id(op.attrs["of"]) not in left}
    if unasked:
        for block, _ in each_block(program.body):
            block.ops = [op for op in block.ops if op not in unasked]
        rename(program.body.ops, {op.outputs[0]: FALSE for op in unasked})
    return program
