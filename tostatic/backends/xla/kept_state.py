"""Has a Program give back the old values of donated arrays, in a run whose writes are discarded.

After some failures the host stores nothing, and the caller's state must be as it was. Its buffers
are gone by then, so the results that have taken them must hold the old values. The updates are made
to do nothing, which costs no copy. That needs every such failure to come before them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tostatic.backends.xla.passes.predication import is_harmless, predicate
from tostatic.ir.failures import Overflow
from tostatic.ir.ops import BOOL, can_fail
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import TRUE, Writer, kind
from tostatic.runtime.plan import Replaced, Standing, Stop

Edit = Callable[[], None]


def keep_state(program: Program, replaced: Sequence[Replaced]) -> Sequence[Replaced]:
    """Those of `replaced` for which that can be done. It changes `program`."""
    ops = list(program.body.walk())
    if not any(map(_discards, ops)):
        return replaced
    if any(op.attrs.get("is_handled") for op in ops):  # A handler takes a failure back.
        return []
    return _Keeper(program).keep_all(replaced)


def _discards(op: Op) -> bool:
    """Whether the call stores no objects if it fails here."""
    if not can_fail(op):
        return False
    stop = Stop.of(op)
    return stop.standing is not Standing.ALL or isinstance(stop.failure, Overflow)


def _insert(block: Block, before: Op, new: Writer) -> None:
    at = block.ops.index(before)
    block.ops[at:at] = new.ops


class _Site(NamedTuple):
    """An op outside all loops.

    is_stored: whether the run has met no failure that discards the writes, when it comes to the op.
    It is None if that is not known there. is_last: no such failure can follow the op.
    """

    op: Op
    block: Block
    is_stored: Atom | None
    is_last: bool


class _Keeper:
    """Has results keep the values of inputs, in a run whose writes are discarded."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.sites: dict[Op, _Site] = {}
        self.makers: dict[Atom, Op] = {}
        self.kept: dict[Atom, Var] = {}
        self.edits: dict[Atom, list[Edit] | None] = {}
        self._survey(program.body, TRUE, False, True)

    def keep_all(self, replaced: Sequence[Replaced]) -> list[Replaced]:
        kept = []
        for each in replaced:
            if (edits := self._at_end(self.program.body, each.output, each.input)) is not None:
                kept.append(each)
                for edit in edits:
                    edit()
        return kept

    def _survey(self, block: Block, is_stored: Atom | None, is_mixed: bool, is_last: bool) -> None:
        """is_mixed: whether a failure of the other kind may have come, which `sound` would see."""
        _sink(block)
        failures = {op: list(filter(can_fail, _inside(op))) for op in block.ops}
        left = {op for op in block.ops if any(map(_discards, failures[op]))}
        for op, following in zip(block.ops[:], [*block.ops[1:], block.ops[-1]]):
            discards = op in left
            left.discard(op)
            self.sites[op] = _Site(op, block, is_stored, is_last and not left)
            self.makers.update(dict.fromkeys(op.outputs, op))
            for arm in op.blocks if op.name == "if" else ():
                self._survey(arm, is_stored, is_mixed, is_last and not left)
            is_mixed = is_mixed or not all(map(_discards, failures[op]))
            if discards and (is_mixed or (following in left and following.name == "check")):
                is_stored = None
            elif discards:
                is_stored = (new := Writer()).add("sound", [], BOOL)
                _insert(block, following, new)

    def _at_end(self, block: Block, slot: int, old: Var) -> list[Edit] | None:
        """What makes this result of the block `old`; or None if nothing cheap does."""
        exit = block.ops[-1]
        if rewriting.is_undefined(value := exit.inputs[slot]):
            return [functools.partial(exit.inputs.__setitem__, slot, old)]
        return self._keep(self.sites[exit], slot, old) if value is not old else []

    def _keep(self, user: _Site, slot: int, old: Var) -> list[Edit] | None:
        """The same for an operand of an op."""
        value = user.op.inputs[slot]
        if value is old or (user.is_stored is TRUE and user.is_last):
            return []
        maker = self.makers.get(value)
        if maker and isinstance(value, Var) and self.kept.setdefault(value, old) is old:
            # Both arms of a branch may give it.
            if value not in self.edits:
                site = self.sites[maker]
                self.edits[value] = edits = self._at_source(site, maker.outputs.index(value), old)
            else:
                edits = self.edits[value] and []
            if edits is not None:
                return edits
        is_fused = not maker or kind(maker) in rewriting.PLAIN
        if not (is_fused and user.is_last and user.is_stored):
            return None
        return [functools.partial(_select, user, slot, old)]

    def _at_source(self, site: _Site, slot: int, old: Var) -> list[Edit] | None:
        """The same for a result of an op."""
        op = site.op
        if op.name == "if":
            first, second = (self._at_end(arm, slot, old) for arm in op.blocks)
            return None if first is None or second is None else first + second
        if not site.is_last or site.is_stored is None or any(map(_discards, _inside(op))):
            return None
        if kind(op) in rewriting.QUICK | rewriting.SLOW:
            return [functools.partial(_select_result, site, old)]
        if op.name != "while" and not (rewriting.is_update(op) and is_harmless(op)):
            return None
        edits = self._keep(site, slot, old)
        return None if edits is None else [*edits, functools.partial(_stop, site)]


def _select(user: _Site, slot: int, old: Var) -> None:
    assert user.is_stored
    user.op.inputs[slot] = (new := Writer()).select(user.is_stored, user.op.inputs[slot], old)
    _insert(user.block, user.op, new)


def _select_result(site: _Site, old: Var) -> None:
    """For all its readers, or XLA would need the old array for them."""
    assert site.is_stored
    [result], site.op.outputs = site.op.outputs, [Var(old.type)]
    (new := Writer()).select(site.is_stored, site.op.outputs[0], old)
    new.ops[-1].outputs = [result]
    _insert(site.block, site.block.ops[site.block.ops.index(site.op) + 1], new)


def _stop(site: _Site) -> None:
    """Have a loop make no trip, or an update change nothing."""
    assert site.is_stored
    op, new = site.op, Writer()
    if op.name == "while":
        op.inputs[0] = new.both(site.is_stored, op.inputs[0])
    else:
        predicate([op], site.is_stored, new)
        new.ops.remove(op)
    _insert(site.block, op, new)


def _sink(block: Block) -> None:
    """Move what only computes behind the last failure that discards, unless that needs it."""
    failing = (at for at, op in enumerate(block.ops) if any(map(_discards, _inside(op))))
    end, needed, later = max(failing, default=-1) + 1, set[Atom](), dict[Op, None]()
    for op in reversed(block.ops[:end]):
        is_free = op.name in ("primitive", "get", "set") and is_harmless(op) and not can_fail(op)
        if is_free and needed.isdisjoint(op.outputs):
            later[op] = None
        else:
            needed.update(rewriting.reads(op))
    block.ops[:end] = [*(op for op in block.ops[:end] if op not in later), *reversed(later)]


def _inside(op: Op) -> list[Op]:
    return [*Block(ops=[op]).walk()]
