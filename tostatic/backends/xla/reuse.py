"""Fits a finished Program to giving some results in the buffers of the inputs that they replace.

XLA always gives the right values. Whether it does so without a copy depends on the Program's form.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence

from tostatic.backends.xla import in_place
from tostatic.backends.xla.kept_state import keep_state
from tostatic.backends.xla.straightening import straighten, swap_arms
from tostatic.base import checks, jaxprs
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Const, Op, Program, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import Renaming, Writer, kind
from tostatic.runtime.plan import Replaced

# These run other code, which may look at the state, or fail and take every result with it.
_CALLING_OUT = (
    "debug_callback", "io_callback", "pure_callback", "ffi_call", "call_exported",
    checks.check_p.name,
)  # fmt: skip
_PRODUCTS = ("conv_general_dilated", "dot_general")
_VIEWS = ("convert_element_type", "reshape", "rev", "transpose")


def arrange(program: Program, staged: Program, replaced: Sequence[Replaced]) -> Sequence[Replaced]:
    """Those of `replaced` that may be donated. It changes `program`, but not what can fail.

    staged: what the passes have made `program` of.
    """
    if any(map(_calls_out, program.body.walk())):
        return []
    is_whole = rewriting.mesh_of(program) is None
    if is_whole:
        straighten(program, staged)
    replaced, ends = keep_state(program, replaced), program.body.ops[-1].inputs
    _orient(program.body, olds := {ends[x.output]: x.input for x in replaced})
    if is_whole:
        _finish_first(program.body, {ends[x.output] for x in replaced})
        _read_first(program.body, olds)
        _multiply_first(program.body, [x.input for x in replaced])
    return replaced


def _calls_out(op: Op) -> bool:
    if op.name != "primitive":
        return False
    inner = tuple(op.attrs["params"].values())
    return kind(op) in _CALLING_OUT or jaxprs.contains(inner, *_CALLING_OUT)


def _orient(block: Block, olds: dict[Atom, Var]) -> None:
    """XLA's conditional works in place only if its second arm passes the array on as it is.

    olds: for each array that ends in a donated buffer, the input that has the buffer.
    """
    for op in reversed(block.ops[:-1]):
        slots = {at: olds[x] for at, x in enumerate(op.outputs) if x in olds}
        if op.name == "if" and slots:
            at = block.ops.index(op)
            block.ops[at : at + 1] = _oriented(op, slots, olds)
        elif op.name in LOOPS:
            olds.update({op.inputs[at + (op.name == "for")]: x for at, x in slots.items()})
        elif slots and rewriting.is_update(op):
            olds[op.inputs[0]] = slots[0]


def _oriented(op: Op, slots: dict[int, Var], olds: dict[Atom, Var]) -> list[Op]:
    """The ops to stand for a branch. starts: what each array is before it."""
    condition, inside = op.inputs[0], set[Atom]().union(*map(rewriting.defined_in, op.blocks))
    ends, origins = [arm.ops[-1].inputs for arm in op.blocks], [*map(rewriting.origins, op.blocks)]
    new, starts = Writer(), dict[int, Atom]()
    for at, old in slots.items():
        a, b = (end[at] for end in ends)
        if a not in inside and b not in inside:  # XLA fuses a select with what has made them.
            ends[0][at] = ends[1][at] = starts[at] = new.select(condition, a, b)
        else:
            firsts = origins[0].get(a, a), origins[1].get(b, b)
            starts[at] = next((x for x in firsts if isinstance(x, Var) and x not in inside), old)
        olds[starts[at]] = old
    for arm, end in zip(op.blocks, ends):
        _orient(arm, inner := {end[at]: old for at, old in slots.items()})
        olds.update(inner)
    changes = [any(end[at] is not start for at, start in starts.items()) for end in ends]
    if not changes[1]:
        return [*new.ops, op]
    swap_arms(op, new)
    if not changes[0]:
        return [*new.ops, op]

    # One arm in each of two branches, with the arrays going through both.
    earlier, idle = op.blocks[1], Block()
    first = Op("if", [condition], list(map(rewriting.fresh, op.outputs)), {}, [earlier, idle])
    earlier.ops[-1].attrs["target"] = first
    rewriting.close(first, idle, [starts.get(at, Const(x.type)) for at, x in enumerate(op.outputs)])
    rewriting.rename(op.blocks[0].ops, {x: first.outputs[at] for at, x in starts.items()})
    op.blocks[1] = Block()
    rewriting.close(op, op.blocks[1], first.outputs)
    return [*new.ops, first, op]


def _finish_first(block: Block, results: set[Atom]) -> None:
    """Have the readers of each new array read that array, as Adam's step reads its moments.

    XLA would compute it again inside each of them, from the old one, which it would then copy.
    """
    read: set[Atom] = set()
    for at, op in reversed([*enumerate(block.ops[:-1])]):
        slots = [slot for slot, x in enumerate(op.outputs) if x in results]
        for arm in op.blocks if slots and op.name == "if" else ():
            _finish_first(arm, {arm.ops[-1].inputs[slot] for slot in slots})
            results.update(arm.ops[-1].inputs[slot] for slot in slots)
        if slots and kind(op) in rewriting.QUICK | rewriting.SLOW and op.outputs[0] in read:
            fenced, op.outputs = op.outputs, [Var(op.outputs[0].type)]
            block.ops.insert(at + 1, _fence(op.outputs, fenced))
        read.update(op.inputs)


def _read_first(block: Block, olds: Mapping[Atom, Var]) -> None:
    """Have what is read from an array be read before a store to it, as in a ring buffer."""
    stores = {op for op in block.ops if rewriting.is_update(op) and op.inputs[0] in olds}
    fences, ops, renamed = in_place.fences(block) if stores else {}, list[Op](), Renaming()
    for op in block.ops:
        atoms = [x for x in fences.get(op, ()) if op in stores and x is not in_place.STATUS]
        if atoms[1:]:
            fenced = list(map(rewriting.fresh, atoms))
            ops.append(_fence([renamed.get(x, x) for x in atoms], fenced))
            renamed.update(zip(atoms, fenced))
        for arm in op.blocks if op.name == "if" else ():
            _read_first(arm, olds)
        rewriting.rename([op], renamed)
        ops.append(op)
    block.ops = ops


def _multiply_first(block: Block, weights: Sequence[Atom]) -> None:
    """Have the products with a weight come before its update.

    The gradient of a layer's input needs the weight, but the weight's update does not wait for it.
    XLA would copy the weight, so that the two could run in either order.
    """
    sources: Renaming = {x: x for x in weights}  # For a view or a cast too, its weight.
    unawaited: dict[Atom, dict[Op, int]] = {}  # For a weight, products that no later one waits for.
    needs: dict[Atom, int] = {}  # For a value, the products that it waits for: a bit for each.
    bit = 1
    for op in block.ops:
        read = {sources[x]: None for x in op.inputs if x in sources}
        needed = functools.reduce(operator.or_, (needs.get(x, 0) for x in op.inputs), 0)
        if read and kind(op) in _PRODUCTS:
            for weight in read:
                earlier = unawaited.get(weight, {}).items()
                unawaited[weight] = {x: own for x, own in earlier if not needed & own} | {op: bit}
            needed, bit = needed | bit, bit << 1
        elif read and kind(op) in _VIEWS:
            sources[op.outputs[0]] = next(iter(read))
        needs.update(dict.fromkeys(op.outputs, needed))

    fences: dict[Op, list[Op]] = {}
    for weight, products in unawaited.items():
        fence = _fence([weight, *(op.outputs[0] for op in products)], [rewriting.fresh(weight)])
        fences.setdefault([*products][-1], []).append(fence)
    ops, renamed = list[Op](), Renaming()
    for op in block.ops:
        rewriting.rename([op], renamed)
        ops += [op, *fences.get(op, ())]
        renamed.update({fence.inputs[0]: fence.outputs[0] for fence in fences.get(op, ())})
    block.ops = ops


def _fence(inputs: Sequence[Atom], outputs: list[Var]) -> Op:
    attrs = {"primitive": in_place.fence_p, "params": {"count": len(outputs)}, "effects": False}
    return Op("primitive", [*inputs], outputs, attrs | {"rounds": "later"})
