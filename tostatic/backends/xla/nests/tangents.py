"""Forward mode: each value gets a tangent, which goes through the same loops and stores."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence, Set

from tostatic.backends.xla.jaxpr_edits import pick
from tostatic.backends.xla.nests import flows, leaves
from tostatic.backends.xla.nests.leaves import zeros
from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Block, Program, Var
from tostatic.passes.pipeline import copy_of
from tostatic.passes.rewriting import Renaming, Writer, as_program


def pushed_forward(original: Program, active: Sequence[bool], moving: Sequence[bool]) -> Program:
    """It takes the inputs and the tangents of the `active`, and gives those of the `moving`."""
    program = copy_of(original)
    given, wanted = pick(program.inputs, active), pick(flows.results(program), moving)
    changes = [Var(var.type) for var in given]
    tangents: Renaming = dict(zip(given, changes))
    _push(program.body, flows.active(program, given, wanted), tangents)
    results = [tangents.get(atom) or zeros(atom) for atom in wanted]
    return as_program(program.name, program.inputs + changes, program.body.ops[:-1], results)


def _push(block: Block, active: Set[Atom], tangents: Renaming) -> None:
    def read(atoms: Sequence[Atom]) -> list[Atom]:
        return [tangents.get(atom) or zeros(atom) for atom in atoms]

    def defined(variables: Sequence[Var]) -> list[Var]:
        tangents.update(zip(variables, new := [Var(var.type) for var in variables]))
        return new

    out = Writer()
    for op in block.ops:
        if op.blocks:
            chosen = [var in active for var in carried(op)]
            if op.name in LOOPS:
                op.inputs += read(pick(op.inputs[op.name == "for" :], chosen))
                op.blocks[0].params += defined(pick(carried(op), chosen))
            for inner in op.blocks:
                _push(inner, active, tangents)
                inner.ops[-1].inputs += read(pick(inner.ops[-1].inputs, chosen))
            op.outputs += defined(pick(op.outputs, chosen))
        elif op.name in ("get", "set") and op.outputs[0] in active:
            count = 1 + (op.name == "set")
            inputs = [*read(op.inputs[:count]), *op.inputs[count:]]
            out.ops.append(dataclasses.replace(op, inputs=inputs, outputs=defined(op.outputs)))
        elif not active.isdisjoint(op.outputs):
            by, of = ([x in active for x in atoms] for atoms in (op.inputs, op.outputs))
            changes = leaves.push(op, by, of, read(pick(op.inputs, by)), out)
            tangents.update(zip(pick(op.outputs, of), changes))
        out.ops.append(op)
    block.ops = out.ops
