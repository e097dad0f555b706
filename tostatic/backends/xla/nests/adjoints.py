"""Reverse mode: the Program runs with a tape, and then each of its loops runs backwards.

The cotangent of an array is changed where it lies. A read adds to its part, and a store takes its
part out and leaves zeros. So a trip backwards costs about what it did forwards.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.backends.xla.jaxpr_edits import pick
from tostatic.backends.xla.nests import flows, leaves
from tostatic.backends.xla.nests.leaves import zeros
from tostatic.backends.xla.nests.tapes import Tape
from tostatic.ir.ops import BOOL, INT, LOOPS
from tostatic.ir.program import Atom, Block, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import (
    TRUE,
    Renaming,
    Writer,
    free_in,
    integer,
    is_update,
    kind,
    size,
    slots,
)


class Adjoint:
    """The way back through a Program, from cotangents of `outputs` to those of `inputs`.

    It takes the Program over. `finish` puts both ways together.
    """

    def __init__(self, program: Program, inputs: Sequence[Atom], outputs: Sequence[Atom]) -> None:
        self._active = flows.active(program, inputs, outputs)
        self._in_place = _additions(program)
        self._program, self.tape, self._back = program, Tape(program), Writer()
        self._given = [Var(atom.type) for atom in outputs]
        totals: Renaming = {}
        for atom, cotangent in zip(outputs, self._given):
            self._add(totals, atom, cotangent, self._back)
        self._reverse(program.body, totals, self._back)
        self._results = [totals.get(atom) or zeros(atom) for atom in inputs]

    def finish(self, rows: dict[Op, int]) -> Program:
        """It takes the Program's inputs and then the cotangents. rows: of each loop's columns."""
        program = self._program
        rewriting.rename(self._back.ops, self.tape.record(rows))
        ops = [*program.body.ops[:-1], *self._back.ops]
        return rewriting.as_program(program.name, program.inputs + self._given, ops, self._results)

    def _add(self, totals: Renaming, atom: Atom, part: Atom, out: Writer) -> None:
        if atom in self._active:
            totals[atom] = out.apply(lax.add_p, totals[atom], part) if atom in totals else part

    def _reverse(self, block: Block, totals: Renaming, out: Writer) -> None:
        """totals: the cotangent of each value so far, unless it is zero."""
        for op in reversed(block.ops):
            if totals.keys().isdisjoint(op.outputs):
                continue
            if op.name in LOOPS:
                self._loop(op, totals, out)
            elif op.name == "if":
                self._branch(op, totals, out)
            elif _reads_box(op):
                self._get(op, self._starts(op, out), totals, out)
            elif kind(op) in ("set", "dynamic_update_slice"):
                self._set(op, self._starts(op, out), totals, out)
            elif kind(op) == "gather":
                self._gather(op, totals, out)
            elif kind(op) == "scatter" and _has_unique_indices(op):
                self._scatter(op, totals, out)
            else:
                by = [atom in self._active for atom in op.inputs]
                for atom, part in zip(pick(op.inputs, by), self._pull(op, by, totals, out)):
                    self._add(totals, atom, part, out)

    def _outer(self, op: Op) -> list[Var]:
        return [x for x in free_in([dataclasses.replace(op, inputs=[])]) if x in self._active]

    def _loop(self, op: Op, totals: Renaming, out: Writer) -> None:
        body, own = op.blocks[0], [slot for slot in slots(op) if slot[0] in self._active]
        outer, trips = self._outer(op), self.tape.value(self.tape.trips[op])
        initial = [totals.pop(x, zeros(x)) for x in (*(slot[3] for slot in own), *outer)]
        params, outputs = ([Var(x.type) for x in initial] for _ in range(2))
        counter, head, inner = Var(INT), self.tape.head(body), Writer()
        last = head.apply(lax.sub_p, trips, integer(1))
        self.tape.enter(op, head.apply(lax.sub_p, last, counter))
        within: Renaming = dict(zip(outer, params[len(own) :]))
        for slot, cotangent in zip(own, params):
            self._add(within, slot[2], cotangent, inner)
        self._reverse(body, within, inner)
        values = [within.get(x) or zeros(x) for x in (*(slot[0] for slot in own), *outer)]
        block = Block([counter, Var(BOOL), *params], head.ops + inner.ops)
        attrs = {"unroll": op.attrs.get("unroll")}
        out.ops.append(Op("for", [trips, TRUE, *initial], [Var(BOOL), *outputs], attrs, [block]))
        rewriting.close(out.ops[-1], block, [TRUE, *values])
        totals.update(zip(outer, outputs[len(own) :]))
        for slot, cotangent in zip(own, outputs):
            self._add(totals, slot[1], cotangent, out)

    def _branch(self, op: Op, totals: Renaming, out: Writer) -> None:
        outer, arms = self._outer(op), []
        for arm in op.blocks:
            within, inner = {x: totals[x] for x in totals.keys() & set[Atom](outer)}, Writer()
            for result, output in zip(arm.ops[-1].inputs, op.outputs):
                if output in totals:
                    self._add(within, result, totals[output], inner)
            self._reverse(arm, within, inner)
            values = [within.get(x) or zeros(x) for x in outer]
            arms.append((self.tape.head(arm).ops + inner.ops, values))
        totals.update(zip(outer, out.branch(self.tape.value(op.inputs[0]), *arms, like=outer)))

    def _get(self, op: Op, starts: list[Atom], totals: Renaming, out: Writer) -> None:
        array, part, box = op.inputs[0], totals.pop(op.outputs[0]), _box(op, op.outputs[0])
        if op in self._in_place:
            return
        total = totals.get(array) or zeros(array)
        part = out.apply(lax.add_p, out.add("get", [total, *starts], part.type, **box), part)
        totals[array] = out.add("set", [total, part, *starts], array.type, **box)

    def _set(self, op: Op, starts: list[Atom], totals: Renaming, out: Writer) -> None:
        (array, value), total = op.inputs[:2], totals.pop(op.outputs[0])
        box = _box(op, value)
        self._add(totals, value, out.add("get", [total, *starts], value.type, **box), out)
        if op not in self._in_place:
            total = out.add("set", [total, zeros(value), *starts], array.type, **box)
        self._add(totals, array, total, out)

    def _starts(self, op: Op, out: Writer) -> list[Atom]:
        if kind(op) == "slice":
            return [*map(integer, op.attrs["params"]["start_indices"])]
        starts = [*map(self.tape.value, op.inputs[1 + is_update(op) :])]
        if op.name != "primitive":
            return starts
        box = op.inputs[1] if is_update(op) else op.outputs[0]
        lasts = np.subtract(op.inputs[0].type.shape, box.type.shape).tolist()
        return out.trace(
            lambda *xs: [jnp.clip(x.astype(np.int64), 0, n) for x, n in zip(xs, lasts)], *starts
        )

    def _gather(self, op: Op, totals: Renaming, out: Writer) -> None:
        array, own = op.inputs[0], Writer()
        (part,) = self._pull(op, [True, False], totals, own)
        if array in totals and own.ops and kind(own.ops[-1]) == "scatter-add":
            own.ops[-1].inputs[0] = totals.pop(array)  # In place of zeros.
        out.ops += own.ops
        self._add(totals, array, part, out)

    def _scatter(self, op: Op, totals: Renaming, out: Writer) -> None:
        """The values get what they would if they were added."""
        (array, indices, values), params = op.inputs, op.attrs["params"]
        options = {x: params[x] for x in ("dimension_numbers", "unique_indices", "mode")}
        (own := Writer()).trace(functools.partial(lax.scatter_add, **options), *op.inputs)
        adding = dataclasses.replace(own.ops[-1], outputs=op.outputs)
        self._add(totals, values, self._pull(adding, [False, False, True], totals, out)[0], out)
        inputs = [totals[op.outputs[0]], self.tape.value(indices), zeros(values)]
        self._add(totals, array, out.add("primitive", inputs, array.type, **op.attrs), out)

    def _pull(self, op: Op, by: list[bool], totals: Renaming, out: Writer) -> list[Atom]:
        """What a primitive adds to the cotangents of the chosen inputs."""
        of, own = [var in totals for var in op.outputs], Writer()
        parts = leaves.pull(op, by, of, [totals[var] for var in pick(op.outputs, of)], own)
        for new in own.ops:
            new.inputs = [self.tape.value(x) if x in op.inputs else x for x in new.inputs]
        out.ops += own.ops
        return parts


def _additions(program: Program) -> set[Op]:
    """The read and the store of each `a[i] += x`. It leaves the cotangent of `a` as it is."""
    uses, found = Counter(x for op in program.body.walk() for x in op.inputs), set[Op]()
    for block, _ in rewriting.each_block(program.body):
        makers: dict[Atom, Op] = {x: op for op in block.ops for x in op.outputs if uses[x] == 1}
        for store in (op for op in block.ops if op.name == "set"):
            array, value, *starts = store.inputs
            step = makers.get(value)
            read = makers.get(step.inputs[0]) if step and kind(step) in ("add", "sub") else None
            is_same = read and read.name == "get" and read.inputs == [array, *starts]
            if read and is_same and _box(read, value) == _box(store, value):
                found |= {read, store}
    return found


def _box(op: Op, part: Atom) -> dict[str, tuple[int, ...]]:
    return {"sizes": op.attrs.get("sizes", part.type.shape), "drop": op.attrs.get("drop", ())}


def _reads_box(op: Op) -> bool:
    is_dense = kind(op) == "slice" and {*(op.attrs["params"]["strides"] or ())} <= {1}
    return is_dense or kind(op) in ("get", "dynamic_slice")


def _has_unique_indices(scatter: Op) -> bool:
    indices = scatter.inputs[1]
    is_one = size(indices) == np.prod(indices.type.shape[-1:])
    return bool(scatter.attrs["params"]["unique_indices"] or is_one)
