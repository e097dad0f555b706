"""Removes jumps: afterwards every exit leaves only its own block, and `block` ops are gone.

Code that may be left early gives an `Outcome`: a flag for each target that it may have gone to,
and the values for all of them. What follows it runs only if the flag of its own target is set.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence

from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program, Var
from tostatic.passes.rewriting import FALSE, TRUE, Renaming, close, fresh, number, rename

_LONG_CHAIN = 12  # More early exits in a row than this are split in halves, to nest less deeply.


@dataclasses.dataclass
class Outcome:
    """slots: by a target, its flag. By any other key, a value that targets share."""

    targets: list[Op]
    slots: dict[Hashable, Atom]

    def without(self, target: Op) -> Outcome:
        targets = [other for other in self.targets if other is not target]
        slots = {key: atom for key, atom in self.slots.items() if key is not target}
        return Outcome(targets, slots | ({targets[0]: TRUE} if len(targets) == 1 else {}))


def remove_exits(program: Program) -> Program:
    root, ops = program.root, list[Op]()
    remover = _Remover()
    outcome = remover.rewrite(program.body.ops, ops)
    program.body.ops = ops
    close(root, program.body, _values(outcome, root))
    return program


def _keys(target: Op) -> list[Hashable]:
    """One place has one slot whatever the target, so that an array stays in one buffer."""
    seen: Counter[Hashable] = Counter()
    keys: list[Hashable] = []
    for position, var in enumerate(carried(target)):
        is_shared = var.home is not None and not (position == 0 and target.name in LOOPS)
        stem = (var.home if is_shared else (target, position), var.type.shape, var.type.dtype)
        seen[stem] += 1
        keys.append((stem, seen[stem]))
    return keys


def _values(outcome: Outcome, target: Op) -> list[Atom]:
    return [
        outcome.slots.get(key) or Const(var.type)
        for key, var in zip(_keys(target), carried(target))
    ]


def _absent(key: Hashable, like: Atom) -> Atom:
    return FALSE if isinstance(key, Op) else Const(like.type)


class _Remover:
    def __init__(self) -> None:
        self.renamed: Renaming = {}
        self.loops: list[Op] = []
        self.inside: dict[Op, int] = {}  # how many loops are open inside each target

    def read(self, atoms: Sequence[Atom]) -> list[Atom]:
        return [self.renamed.get(atom, atom) for atom in atoms]

    def rewrite(self, ops: list[Op], out: list[Op]) -> Outcome:
        ops = _halved(ops)
        for position, op in enumerate(ops):
            op.inputs = self.read(op.inputs)
            if op.name == "unreachable":
                break
            if op.name == "exit":
                return self._exit(op)
            if not op.blocks:
                out.append(op)
                continue
            self.inside[op] = len(self.loops) + (op.name in LOOPS)
            rest = ops[position + 1 :]
            if op.name == "if":
                arms: list[list[Op]] = [[], []]
                outcomes = [self.rewrite(block.ops, arm) for block, arm in zip(op.blocks, arms)]
                falling = [i for i in (0, 1) if op in outcomes[i].targets]
                if len(falling) == 1:
                    (i,) = falling
                    outcomes[i] = self._continue(op, outcomes[i], rest, arms[i])
                    return _merge(op, op.inputs[0], arms, outcomes, out)
                outcome = _merge(op, op.inputs[0], arms, outcomes, out)
            elif op.name in LOOPS:
                outcome = self._loop(op, out)
            else:
                outcome = self.rewrite(op.blocks[0].ops, out)
            if outcome.targets != [op]:
                return self._continue(op, outcome, rest, out)
            self.renamed.update(zip(op.outputs, _values(outcome, op)))
        return Outcome([], {})

    def _exit(self, op: Op) -> Outcome:
        target = op.attrs["target"]
        stops = {_keys(loop)[0]: FALSE for loop in self.loops[self.inside.get(target, 0) :]}
        return Outcome([target], {target: TRUE, **stops, **dict(zip(_keys(target), op.inputs))})

    def _continue(self, op: Op, outcome: Outcome, rest: list[Op], out: list[Op]) -> Outcome:
        """Run `rest` if `outcome` went to `op`."""
        if op not in outcome.targets:
            return outcome
        self.renamed.update(zip(op.outputs, _values(outcome, op)))
        if outcome.targets == [op]:
            return self.rewrite(rest, out)
        arms: list[list[Op]] = [[], []]
        outcomes = [self.rewrite(rest, arms[0]), _only_needed(outcome.without(op), self.loops)]
        return _merge(op, outcome.slots[op], arms, outcomes, out)

    def _loop(self, op: Op, out: list[Op]) -> Outcome:
        body, counted, own = list[Op](), op.name == "for", _keys(op)
        attrs = {**op.attrs, "only_raises": True} if _only_raises(op) else op.attrs
        self.loops.append(op)
        inner = self.rewrite(op.blocks[0].ops, body)
        self.loops.pop()
        leaves = [target for target in inner.targets if target is not op]
        extra = [key for key in {**inner.slots, op: None} if key not in own] if leaves else []
        values = [*_values(inner, op), *(inner.slots.get(key, FALSE) for key in extra)]
        added = dict(zip(extra, values[len(own) :]))
        initial = [TRUE if key is op else _absent(key, atom) for key, atom in added.items()]
        block = Block([*op.blocks[0].params, *(Var(atom.type) for atom in initial)], body)
        outputs = [*map(fresh, block.params[counted:])]
        loop = Op(op.name, op.inputs + initial, outputs, attrs, [block], op.location)
        close(loop, block, values)
        out.append(loop)
        return Outcome([op, *leaves], {op: TRUE, **dict(zip(own + extra, outputs))})


def _only_raises(loop: Op) -> bool:
    if loop.name != "for" or not number(loop.inputs[1]):
        return False
    inside = dict.fromkeys(loop.blocks[0].walk())
    leaving = [op for op in inside if op.name == "exit" and op.attrs["target"] not in inside]
    return any(op.attrs.get("raises") for op in leaving) and all(
        number(op.inputs[0]) if op.attrs["target"] is loop else op.attrs.get("raises")
        for op in leaving
    )


def _only_needed(outcome: Outcome, loops: Sequence[Op]) -> Outcome:
    needed = {key for target in outcome.targets for key in (target, *_keys(target))}
    needed |= {_keys(loop)[0] for loop in loops}
    return Outcome(outcome.targets, {key: x for key, x in outcome.slots.items() if key in needed})


def _merge(
    origin: Op, condition: Atom, arms: list[list[Op]], outcomes: list[Outcome], out: list[Op]
) -> Outcome:
    slots = outcomes[0].slots | outcomes[1].slots
    hints = slots | dict(zip(_keys(origin), origin.outputs))
    outputs = [dataclasses.replace(fresh(hints[key]), type=x.type) for key, x in slots.items()]
    op = Op("if", [condition], outputs, {}, [Block(ops=arm) for arm in arms], origin.location)
    for block, outcome in zip(op.blocks, outcomes):
        values = [outcome.slots.get(key) or _absent(key, atom) for key, atom in slots.items()]
        close(op, block, values)
    out.append(op)
    targets = list(dict.fromkeys(outcomes[0].targets + outcomes[1].targets))
    return Outcome(targets, dict(zip(slots, outputs)))


def _halved(ops: list[Op]) -> list[Op]:
    """Put the first half of a long chain of early exits into a `block` of its own."""
    early = [
        i
        for i, op in enumerate(ops)
        if op.name == "if" and any(b.ops[-1].attrs.get("target") is not op for b in op.blocks)
    ]
    if len(early) <= _LONG_CHAIN:
        return ops
    first, second = ops[: early[len(early) // 2]], ops[early[len(early) // 2] :]
    defined = {var for op in first for var in op.outputs}
    readers = Block(ops=second).walk()
    passed = [x for op in readers for x in op.inputs if isinstance(x, Var) and x in defined]
    renamed: dict[Atom, Var] = {var: dataclasses.replace(var, home=None) for var in passed}
    rename(second, renamed)
    block = Op("block", [], list(renamed.values()), blocks=[Block(ops=first)])
    close(block, block.blocks[0], [*renamed])
    return [block, *second]
