"""Keeps XLA's CPU compiler from copying an array that a loop updates.

XLA fuses a read of an array into the ops that use it. If one of those comes after a store, it
needs the old contents, and copies them on every trip. A fence is a call that it cannot see into:
what passes through one together with the array has been read before the store.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from tostatic.ir.ops import INT, LOOPS
from tostatic.ir.program import Atom, Block, Op, Var
from tostatic.passes.rewriting import is_numeric, is_update, reads, size

_SMALL = 8  # Copying this many elements costs no more than the fusion that a fence prevents.
STATUS = Var(INT, "status")  # Stands for the status, which checks compute from what they read.

after_p = Primitive("after")
after_p.def_impl(lambda value, *others: value)
after_p.def_abstract_eval(lambda type, *others: type)


def after(value: Any, *others: Any) -> Any:
    """`value`, once it and the others have been computed. It costs nothing in a kernel."""
    return after_p.bind(value, *others)


def fence(*values: Any) -> list[Any]:
    """One call for each value, because a call that gave them all would store a tuple."""
    token = after(np.True_, *values)
    return [after(value, token) for value in values]


def opaque_call(context: Any, *values: Any) -> Any:
    types, module = [value.type for value in values], context.module_context
    with ir.InsertionPoint(module.module.body):
        identity: Any = func.FuncOp("after", (types, types[:1]), visibility="private")  # type: ignore[call-arg]
    module.symbol_table.insert(identity)
    with ir.InsertionPoint(identity.add_entry_block()):
        func.ReturnOp([identity.arguments[0]])
    call = func.CallOp(types[:1], ir.FlatSymbolRefAttr.get(identity.name.value), list(values))
    attributes: Any = {"inlineable": ir.StringAttr.get("false")}
    call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(attributes)
    return call.results


mlir.register_lowering(after_p, lambda context, value, *others: [value])
mlir.register_lowering(after_p, opaque_call, platform="cpu")


def fences(block: Block) -> dict[Op, list[Atom]]:
    """What passes through a fence before each op that overwrites an array."""
    inputs = [reads(op) for op in block.ops]
    last_use = {atom: position for position, atoms in enumerate(inputs) for atom in atoms}
    sources: dict[Atom, frozenset[Atom]] = {}  # for each live value, the arrays it was read from
    found = {}
    for position, op in enumerate(block.ops):
        arrays = _overwritten(op)
        pending = (
            [x for x, read in sources.items() if not read.isdisjoint(arrays)] if arrays else []
        )
        if pending := [x for x in pending if is_numeric(x) and x not in arrays]:
            found[op] = [*arrays, *pending]
            sources.update({x: sources[x].difference(arrays) for x in pending})
        read = frozenset(x for x in inputs[position] if size(x) > _SMALL and x not in arrays)
        read = read.union(*(sources.get(x, ()) for x in inputs[position]))
        sources.update({x: read for x in op.outputs if x in last_use and read})
        for atom in inputs[position]:
            if last_use[atom] == position:
                sources.pop(atom, None)
        if op.name == "check":
            sources[STATUS] = sources.get(STATUS, frozenset()) | read
    return found


def _overwritten(op: Op) -> list[Atom]:
    arrays = op.inputs if op.name in LOOPS else op.inputs[:1] if is_update(op) else []
    large = (x for x in arrays if isinstance(x, Var) and is_numeric(x) and size(x) > _SMALL)
    return list(dict.fromkeys(large))
