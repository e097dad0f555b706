"""Forwards values that a branch or a loop only passes on. It needs exits to be removed first."""

from __future__ import annotations

from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Const, Op, Program
from tostatic.passes.rewriting import (
    FALSE,
    TRUE,
    Renaming,
    is_undefined,
    number,
    origins,
    rename,
    slots,
)


def simplify(program: Program) -> Program:
    _simplify(program.body, {})
    return program


def _equal(a: Atom, b: Atom) -> bool:
    return a is b or (number(a) is not None and repr(number(a)) == repr(number(b)))


def _simplify(block: Block, renamed: Renaming) -> None:
    ops: list[Op] = []
    branches: dict[Atom, Op] = {}  # for a flag, the last branch that tested it or gave it
    for op in block.ops:
        op.inputs = [renamed.get(atom, atom) for atom in op.inputs]
        if op.name in LOOPS:
            _simplify_loop(op, renamed)
        elif op.name == "if" and isinstance(condition := op.inputs[0], Const):
            _simplify(taken := op.blocks[not condition.value], renamed)
            renamed.update(zip(op.outputs, taken.ops.pop().inputs))
            ops += taken.ops
            continue
        elif op.name == "if":
            if earlier := branches.get(op.inputs[0]):
                _use_latest_arrays(op, earlier, renamed)
            branches |= dict.fromkeys(op.inputs + op.outputs, op)
            _simplify_branch(op, renamed)
        ops.append(op)
    block.ops = ops


def _use_latest_arrays(op: Op, earlier: Op, renamed: Renaming) -> None:
    """An array that an earlier branch passed on, on every path to an arm, is not kept apart."""
    for arm, truth in zip(op.blocks, (True, False)):
        arrays = (x for x in earlier.outputs if x.type.shape and x not in renamed)
        if latest := {_value_if(x, op.inputs[0], truth, [earlier]): x for x in arrays}:
            rename(arm.ops, renamed)
            rename(arm.ops, {**latest})


def _value_if(atom: Atom, flag: Atom, truth: bool, ops: list[Op]) -> Atom:
    """What the output of a branch among `ops` surely is, if `flag` equals `truth`."""
    op = next((x for x in ops if x.name == "if" and atom in x.outputs), None)
    if op is None or flag not in op.inputs + op.outputs:
        return atom
    values = set()
    for arm, taken in zip(op.blocks, (TRUE, FALSE)):
        ends: Renaming = {op.inputs[0]: taken, **dict(zip(op.outputs, arm.ops[-1].inputs))}
        if number(ends[flag]) in (None, truth):
            values.add(_value_if(ends[atom], ends[flag], truth, arm.ops))
    return values.pop() if len(values) == 1 else atom


def _simplify_branch(op: Op, renamed: Renaming) -> None:
    for arm in op.blocks:
        _simplify(arm, renamed)
    inside: set[Atom] = {var for arm in op.blocks for inner in arm.ops for var in inner.outputs}
    ends = [arm.ops[-1].inputs for arm in op.blocks]
    if any(is_undefined(atom) and atom.type.shape for atom in ends[0] + ends[1]):
        _fill_arrays(op, inside)
    seen: dict[tuple[Atom, Atom], Atom] = {}
    for output, a, b in zip(op.outputs, *ends):
        if (_equal(a, b) or is_undefined(b)) and a not in inside:
            renamed[output] = a
        elif is_undefined(a) and b not in inside:
            renamed[output] = b
        elif number(a) is True and number(b) is False:
            renamed[output] = op.inputs[0]
        elif seen.setdefault((a, b), output) is not output:
            renamed[output] = seen[a, b]


def _fill_arrays(op: Op, inside: set[Atom]) -> None:
    """Where one arm's value is not read, give its own state of the other's array: one buffer."""
    ends = [arm.ops[-1].inputs for arm in op.blocks]
    starts = [origins(arm) for arm in op.blocks]
    latest = [{start.get(x, x): x for x in end} for start, end in zip(starts, ends)]
    for this, other in ((0, 1), (1, 0)):
        for position, atom in enumerate(ends[other]):
            origin = starts[other].get(atom, atom)
            if atom.type.shape and is_undefined(ends[this][position]) and origin not in inside:
                ends[this][position] = latest[this].get(origin, origin)


def _simplify_loop(op: Op, renamed: Renaming) -> None:
    body = op.blocks[0]
    _simplify(body, renamed)
    inside = {*body.params, *(var for inner in body.ops for var in inner.outputs)}
    fixed: Renaming = {}
    (going, first, last, output), *others = slots(op)
    alike = {last: (first, going, output)}
    for param, first, last, output in sorted(others, key=lambda slot: is_undefined(slot[1])):
        if last is param or _equal(last, first) or is_undefined(last):
            fixed[param] = renamed[output] = first
        elif is_undefined(first) and last not in inside:
            fixed[param] = renamed[output] = last
        elif last in alike and (is_undefined(first) or _equal(first, alike[last][0])):
            _, fixed[param], renamed[output] = alike[last]
        else:
            alike[last] = first, param, output
    # Going over it again for parameters that are no longer read would double with each level.
    if fixed and any(atom in fixed for inner in body.walk() for atom in inner.inputs):
        _simplify(body, fixed)
