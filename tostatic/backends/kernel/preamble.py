"""Finds the NumPy code that comes before a function's JAX code, for a kernel to run first."""

from __future__ import annotations

from collections.abc import Iterator, Set

from tostatic.ir.ops import can_fail, has_effect, is_jaxs
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes.dead_code import drop_dead_code
from tostatic.passes.pipeline import copy_of
from tostatic.passes.rewriting import each_block


def split(staged: Program, given: Set[Var], may_fail: bool) -> tuple[Program, Program]:
    """The preamble, and the rest. That takes the preamble's results after its own inputs.

    given: the inputs that are NumPy's arrays or numbers.
    may_fail: no write of the program's would be lost if the preamble failed.
    """
    first, moved = _leading_ops(staged, given, may_fail)
    rest = copy_of(staged)
    gone = {copy for op, copy in zip(staged.body.walk(), rest.body.walk()) if op in moved}
    for block, _ in list(each_block(rest.body)):
        block.ops = [op for op in block.ops if op not in gone]
    made = {var for op in moved for var in op.outputs}
    read = dict.fromkeys(x for op in drop_dead_code(rest).body.walk() for x in op.inputs)
    passed = [x for x in read if isinstance(x, Var) and x in made]
    root = Op("block", outputs=[Var(x.type) for x in passed], location=staged.root.location)
    root.blocks = [Block(ops=[*first, Op("exit", [*passed], attrs={"target": root})])]
    needed = _free(list(root.blocks[0].walk()))
    rest.inputs += passed
    return Program(staged.name, [x for x in staged.inputs if x in needed], root), rest


def _leading_ops(staged: Program, given: Set[Var], may_fail: bool) -> tuple[list[Op], set[Op]]:
    """Those of the preamble; and those that XLA need not repeat.

    XLA is to see the constants, and a kernel cannot give it a weakly typed value.
    """
    known, varying = set[Atom](given), set[Atom](given)
    first, moved, pending = list[Op](), set[Op](), iter(staged.body.ops)
    while (op := next(pending, None)) and op.name != "unreachable":
        reads = _free(inside := list(_walk(op)))
        is_ordered = any(has_effect(x) or can_fail(x) or _leaves(x, inside) for x in inside)
        is_weak = any(getattr(x.type, "weak_type", True) for x in op.outputs)
        if (
            reads <= known
            and all(_is_pure_numpy(x, inside, may_fail) for x in inside)
            and not (is_weak and is_ordered)
        ):
            first.append(op)
            known.update(op.outputs)
            if is_ordered or not varying.isdisjoint(reads):
                moved.update([] if is_weak else [op])
                varying.update(op.outputs)
        elif op.name == "block":  # Its first ops run whenever it does.
            pending = iter(op.blocks[0].ops)
        elif is_ordered:
            break
    return first, moved


def _walk(op: Op) -> Iterator[Op]:
    return Block(ops=[op]).walk()


def _free(ops: list[Op]) -> set[Var]:
    made = {x for op in ops for x in (*op.outputs, *(y for b in op.blocks for y in b.params))}
    readers = (*ops, *(meaning.op for op in ops for meaning in op.meanings()))
    return {x for op in readers for x in op.inputs if isinstance(x, Var)} - made


def _leaves(op: Op, inside: list[Op]) -> bool:
    return op.name == "exit" and op.attrs["target"] not in inside


def _is_pure_numpy(op: Op, around: list[Op], may_fail: bool) -> bool:
    is_jax = is_jaxs(op) or op.attrs.get("effects")
    is_store = any(meaning.op.attrs.get("outside") for meaning in op.meanings())
    if (
        is_jax
        or is_store
        or op.name in ("host_call", "interrupted", "sound")
        or _leaves(op, around)
    ):
        return False
    return not can_fail(op) or (may_fail and not op.attrs["failure"].follows_writes)
