"""Runs what follows a check whether that has passed or not, with its stores predicated.

After a write, each check or `assert` skips the rest by a branch. XLA copies updated arrays in the
deep nest that this makes of a model's layers. Only a call that fails works for nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from jax import lax

from tostatic.backends.xla.passes.predication import is_harmless, predicate
from tostatic.ir.ops import can_fail
from tostatic.ir.program import Atom, Block, Op, Program
from tostatic.passes import rewriting
from tostatic.passes.rewriting import TRUE, Renaming, Writer


def straighten(program: Program, staged: Program) -> None:
    """staged: what the passes have made `program` of. It tells which arms raise."""
    usual: dict[Atom, int] = {
        op.inputs[0]: 1 - which
        for op in staged.body.walk()
        for which, arm in enumerate(op.blocks if op.name == "if" else ())
        if arm.ops[-1].attrs.get("raises")
    }
    usual |= {op.outputs[0]: 0 for op in program.body.walk() if op.name == "sound"}
    _Straightener(usual).rewrite(program.body)


def swap_arms(op: Op, out: Writer) -> None:
    op.inputs[0] = out.apply(lax.not_p, op.inputs[0])
    op.blocks.reverse()


class _Straightener:
    """usual: for the condition of each such branch, the arm that is taken if all is well.

    idle: for a value that is now always computed, what it equals where it would not have been.
    """

    def __init__(self, usual: dict[Atom, int]) -> None:
        self.usual = usual
        self.renamed: Renaming = {}
        self.idle: Renaming = {}

    def rewrite(self, block: Block) -> None:
        self._write(block.ops, TRUE, out := Writer())
        block.ops = out.ops

    def _write(self, ops: Sequence[Op], taken: Atom, out: Writer) -> None:
        """taken: whether the ops are to have any effect."""
        for op in ops:
            rewriting.rename([op], self.renamed)
            if op.name == "if":
                self._branch(op, taken, out)
            elif taken is TRUE:
                out.ops.append(op)
            else:
                predicate([op], taken, out)
                if rewriting.is_update(op):
                    self.idle[op.outputs[0]] = op.inputs[0]

    def _branch(self, op: Op, taken: Atom, out: Writer) -> None:
        usual = self.usual.get(op.inputs[0])
        merges = usual is not None and _is_idle(op.blocks[1 - usual]) and _may_run(op.blocks[usual])
        if usual if merges else (taken is not TRUE and not _is_idle(op.blocks[1])):
            swap_arms(op, out)
        op.inputs[0] = condition = out.both(taken, op.inputs[0])
        (*ops, exit), olds = op.blocks[0].ops, op.blocks[1].ops[-1].inputs
        if not merges:
            for arm in op.blocks:
                self.rewrite(arm)
            self.idle.update(zip(op.outputs, olds) if taken is not TRUE else ())
            return out.ops.append(op)
        start = len(out.ops)
        self._write(ops, condition, out)
        inside: set[Atom] = {x for inner in out.ops[start:] for x in inner.outputs}
        for result, new, old in zip(op.outputs, exit.inputs, olds):
            new = otherwise = self.renamed.get(new, new)
            while otherwise in inside and otherwise in self.idle:
                otherwise = self.idle[otherwise]
            if otherwise is not old and (chosen := out.select(condition, new, old)) is not new:
                # A select of what nobody reads is the other value, which is not ours to describe.
                self.idle.update({} if chosen is old or not chosen.type.shape else {chosen: old})
                new = chosen
            self.renamed[result] = new


def _is_idle(arm: Block) -> bool:
    return len(arm.ops) == 1


def _may_run(arm: Block) -> bool:
    """Whether it can be made to do nothing, and its results be selected."""
    return all(map(rewriting.is_numeric, arm.ops[-1].inputs)) and all(
        any(map(_is_idle, op.blocks)) if op.name == "if" else _is_quiet(op) for op in arm.ops
    )


def _is_quiet(op: Op) -> bool:
    return is_harmless(op) and (op.name == "check" or not can_fail(op))
