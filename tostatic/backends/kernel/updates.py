"""Finds the stores that change only a part of their window, and has them touch just that."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from jax import lax

from tostatic.backends.kernel import tables
from tostatic.ir.meanings import Hole
from tostatic.ir.program import Atom, Const, Op, Program
from tostatic.passes.rewriting import (
    FALSE,
    Writer,
    each_block,
    kind,
    number,
    size,
)

_SPREAD = 16  # A mask that picks shorter rows than this is no quicker by its positions.


def update_in_place(program: Program) -> Program:
    """A store of an update of what its window holds makes that update where the window lies."""
    definers: dict[Atom, Op] = {var: op for op in program.body.walk() for var in op.outputs}
    for block, _ in each_block(program.body):
        writer = Writer()
        for op in block.ops:
            if tables.name_of(op) == "store":
                update = _as_update(op, definers, writer)
                if update:
                    op.attrs["update"], op.inputs = update, [*op.inputs, *update.inputs[1:]]
                    op.inputs[_value_at(op)] = FALSE
                if op.attrs.get("outside"):
                    op.inputs[0] = Const(op.inputs[0].type)  # It is in the caller's memory.
            writer.ops.append(op)
        block.ops = writer.ops
    return program


def _value_at(store: Op) -> int:
    return store.attrs["arguments"][3].position


def _is_corner(store: Op, update: Op) -> bool:
    """Whether a store's window is just the corner of the buffer that `update` works on.

    Reading such a window, as in `a[rows, :]`, takes no op.
    """

    def resolved(op: Op, sizes: Iterable[int | Hole]) -> list[object]:
        return [op.inputs[n.position] if isinstance(n, Hole) else n for n in sizes]

    (kind_of_window, *box), *others = store.attrs["arguments"][2]
    if others or kind_of_window != "box":
        return False
    (axes, order, capacities), shape = box, store.inputs[0].type.shape
    is_plain = tuple(order) == tuple(range(len(shape))) and all(x[:2] == (0, 1) for x in axes)
    if not is_plain or tuple(capacities) != shape:
        return False
    if kind(update) == "select_n":
        return True
    seen = update.attrs["arguments"][0].sizes if update.name == "sized" else shape
    return resolved(update, seen) == resolved(store, (length for _, _, length in axes))


def _as_update(store: Op, definers: Mapping[Atom, Op], writer: Writer) -> Op | None:
    """The op that has made the stored value, if that only changes its first input, the window."""

    def is_window(atom: Atom, user: Op) -> bool:
        view, windows = definers.get(atom), store.attrs["arguments"][2]
        if atom is store.inputs[0]:
            return not windows or _is_corner(store, user)
        if view and tables.name_of(view) == "resize":
            return is_window(view.inputs[0], user)
        if not view or tables.name_of(view) != "view":
            return False
        given = [x if number(x) is None else number(x) for x in (*view.inputs, *store.inputs)]
        count = len(view.inputs)
        return view.attrs["arguments"][2] == windows and given[:count] == given[count : 2 * count]

    op = definers.get(store.inputs[_value_at(store)])
    while op and tables.name_of(op) == "resize":
        op = definers.get(op.inputs[0])
    if op and tables.name_of(op) in tables.UPDATES and is_window(op.inputs[0], op):
        return dataclasses.replace(op, inputs=[Const(op.inputs[0].type), *op.inputs[1:]])
    is_select = op and kind(op) == "select_n" and op.inputs[0].type.dtype == bool
    if not (op and is_select and store.attrs.get("is_partial") and len(op.inputs) == 3):
        return None
    mask, kept, value = op.inputs
    along = _only_axis(definers.get(mask))
    if is_window(value, op):
        mask, kept, value = writer.apply(lax.not_p, mask), value, kept
    if not is_window(kept, op):
        return None
    return Op("where", [Const(kept.type), mask, value], op.outputs, {"along": along})


def _only_axis(op: Op | None) -> int | None:
    """If the op spreads one axis over far more, as for `a[:, mask]`, which that becomes."""
    if op is None or kind(op) != "broadcast_in_dim":
        return None
    pairs = zip(op.attrs["params"]["broadcast_dimensions"], op.inputs[0].type.shape)
    axes = [axis for axis, length in pairs if length != 1]
    return (
        axes[0] if len(axes) == 1 and size(op.outputs[0]) > _SPREAD * size(op.inputs[0]) else None
    )
