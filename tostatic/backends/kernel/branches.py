"""Branches. An array that both arms give stays where it is, wherever it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tostatic.backends.kernel import moves
from tostatic.backends.kernel.arrays import Array, Dims, Storage, View, constant
from tostatic.backends.kernel.code import (
    INDEX,
    Cell,
    Index,
    Value,
    same,
)
from tostatic.backends.kernel.flow import Emitter, detach_from_writes, holds, outside_of
from tostatic.ir.program import Atom, Op, Var

_LARGE = 64  # Of two older arrays with more elements, the one that is chosen is not copied.


def branch(emitter: Emitter, op: Op, dead: Sequence[Atom]) -> list[Array]:
    """dead: the arrays that nothing needs afterwards."""
    code, memory = emitter.code, emitter.memory
    kept = [var for var in memory.arrays if var not in dead]
    detach_from_writes(emitter, op, kept)
    for var in emitter.facts.changed(op):
        if var in dead and isinstance(array := memory.arrays[var], View):
            memory.claim(array, kept)
    arms, tails, after, ends = (
        (code.label(), code.label()),
        (code.label(), code.label()),
        code.label(),
        [],
    )
    code.branch(flag := emitter.read(op.inputs[0]).item(), *arms)
    older = set(memory.arrays.values())
    for block, arm, tail in zip(op.blocks, arms, tails):
        code.start(arm)
        with code.apart(), memory.inside(emitter.facts.free(block), kept):
            ends.append(emitter.block(block))
        code.jump(tail)
    memory.forget(dead)
    memory.in_use = {x for end in ends for array in end if array for x in array.reads}
    join, passed = _Join(emitter), dict[Var, Array]()
    chosen: dict[Var, tuple[Array, Array]] = {}
    for var, a, b in zip(op.outputs, *ends):
        is_one = a is b or (None in (a, b) and outside_of(emitter, a or b))
        if var.type.shape and is_one and (array := a or b):
            passed[var] = array
        elif (
            a
            and b
            and {a, b} <= older
            and a.bound > _LARGE
            and not all(map(memory.is_spare, (a, b)))
        ):
            chosen[var] = a, b
    held = {Var(var.type): x for var, pair in chosen.items() for x in pair}
    memory.arrays.update(
        [*passed.items(), *held.items()]
    )  # So that no other result takes their memory.
    for side, tail in enumerate(tails):
        code.start(tail)
        with code.apart():
            if not side:
                joined = {
                    x: join.add(x, a, b)
                    for x, a, b in zip(op.outputs, *ends)
                    if x not in passed and x not in chosen
                }
            join.arrive(side)
        code.jump(after)
    code.start(after)
    memory.forget([*passed, *held])
    passed |= {var: moves.either(flag, *pair) for var, pair in chosen.items()}
    return [passed.get(var) or joined[var]() for var in op.outputs]


class _Join:
    """Where two arms leave their values."""

    def __init__(self, emitter: Emitter) -> None:
        self.code, self.memory = emitter.code, emitter.memory
        self.cells: dict[str, tuple[Cell, Index, Index]] = {}
        self.moves: dict[Storage, tuple[Var, list[Array | None], list[Dims]]] = {}

    def _number(self, a: Index, b: Index, var: Var | None = None) -> Callable[[], Value]:
        """Equal pairs share a cell, so that a size stays the same as the dim that it counts."""
        dtype = var.type.dtype if var else INDEX
        key = f"{dtype} {self.code.typed(a, dtype)} {self.code.typed(b, dtype)}"
        cell, _, _ = self.cells.setdefault(key, (self.code.cell(dtype), a, b))
        return lambda: self.code.once(cell, cell.get)

    def add(self, var: Var, a: Array | None, b: Array | None) -> Callable[[], Array]:
        code, dtype, shape = self.code, var.type.dtype, var.type.shape
        if not shape:
            first, second = (x.item() if x else code.typed(0, dtype) for x in (a, b))
            get = self._number(first, second, var)
            return lambda: constant(get())
        if not (given := a or b):
            return lambda: constant(code.typed(0, dtype), shape)
        dims = [
            x.dims if x else tuple(n if isinstance(n, int) else 0 for n in given.dims)
            for x in (a, b)
        ]
        sizes = [m if same(m, n) else self._number(m, n) for m, n in zip(*dims)]
        spare = (x.storage for x in (a, b) if isinstance(x, View) and self.memory.is_spare(x))
        free = (
            x for x in spare if holds(x, var) and x not in self.moves and not self.memory.readers(x)
        )
        storage = next(free, None) or self.memory.room_for(dtype, shape)
        self.moves[storage] = var, [a, b], dims

        def joined() -> Array:
            found = (code.size(x(), n) if callable(x) else x for x, n in zip(sizes, shape))
            return self.memory.view(storage, dtype, tuple(found))

        return joined

    def arrive(self, side: int) -> None:
        for cell, *pair in self.cells.values():
            cell.set(pair[side])
        targets = [(key, var.type.dtype, dims[side]) for key, (var, _, dims) in self.moves.items()]
        self.memory.move([arrays[side] for _, arrays, _ in self.moves.values()], targets)
