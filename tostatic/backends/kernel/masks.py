"""Selecting by a mask. It is packed into words of bits, which are gone through run by run.

Staging says `true_positions`, and then `take` or `put`. Where a mask covers the whole array,
`through_bits` leaves the positions out: they would take more time and memory than the elements.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax.core import ShapedArray

from tostatic.backends.kernel import threads
from tostatic.backends.kernel.arrays import Array, Formula, View, constant
from tostatic.backends.kernel.calls import Call, Rule, Update, index
from tostatic.backends.kernel.code import BOOL, INDEX, Code, Index, Value, covers, product, same
from tostatic.backends.kernel.memory import Memory
from tostatic.backends.kernel.moves import as_view_in
from tostatic.ir.meanings import Cut, Hole, filled
from tostatic.ir.program import Atom, Op, Program, Var
from tostatic.passes.rewriting import each_block, size

_WORD = 64
_RUN = 8  # A word whose runs are this long on average is copied by runs, and not by bits.
_LONG = 1024  # For a shorter mask, a loop over runs is not worth compiling.


def through_bits(program: Program) -> Program:
    """Each mask is packed once, by `mask_bits`, and its users read that."""
    packings: dict[tuple[Atom, ...], Op] = {}
    for block, _ in each_block(program.body):
        ops = []
        for op in block.ops:
            if op.attrs.get("rule") == "true_positions":
                ops.append(packing := _packing(op))
                packings[tuple(op.outputs)] = packing
                op.inputs, op.outputs = [], op.outputs[:-1]
                op.attrs["arguments"] = (_read(op, packing),)
            ops.append(op)
        block.ops = ops
    for op in program.body.walk():
        if op.attrs.get("rule") in ("take", "put"):
            array, positions, axes, block, _, _, *value = op.attrs["arguments"]
            key = tuple(op.inputs[x.position] for x in (*positions, *block) if isinstance(x, Hole))
            is_whole = len(axes) == len(array.sizes) == len(key) - 1 and len(block) == 1
            if is_whole and key in packings:
                kept = _renumbered(op, (array, *value))
                op.attrs["arguments"] = (*kept, _read(op, packings[key]))
                op.attrs["rule"] += "_true"
    return program


def _packing(op: Op) -> Op:
    """Its outputs are the words, the true bits before each, their total, and the mask's dims."""
    words = ShapedArray((int(size(op.inputs[0])) // _WORD + 1,), INDEX)
    dims = [Var(ShapedArray((), INDEX)) for _ in op.outputs[:-1]]
    outputs = [Var(words), Var(words), op.outputs[-1], *dims]
    return Op("sized", op.inputs, outputs, op.attrs | {"rule": "mask_bits"}, location=op.location)


def _read(op: Op, packing: Op) -> tuple[list[Hole], tuple[int, ...]]:
    """Give an op a packed mask, as the argument that `_Bits.of` takes."""
    first, op.inputs = len(op.inputs), [*op.inputs, *packing.outputs]
    return list(map(Hole, range(first, len(op.inputs)))), packing.inputs[0].type.shape or (1,)


def _renumbered(op: Op, arguments: tuple[object, ...]) -> tuple[object, ...]:
    """Leave an op just the inputs that these arguments stand for."""
    old, op.inputs = op.inputs, []

    def moved(x: Hole | Cut) -> Hole | Cut:
        if isinstance(x, Cut):
            return Cut(*filled((x.array, x.sizes), moved))
        op.inputs.append(old[x.position])
        return Hole(len(op.inputs) - 1)

    return filled(arguments, moved)


def _mask_bits(memory: Memory, mask: Array) -> list[Array]:
    code = memory.code
    count = code.size(code.quotient(mask.count + (_WORD - 1), _WORD), mask.bound // _WORD + 1)
    padded = memory.new(BOOL, (count, _WORD))
    with code.when(code.compare("gt", count, 0)):
        padded.part([count - 1, 0], [1, _WORD]).fill(constant(code.typed(False, BOOL), [1, _WORD]))
    padded.in_shape(mask.dims).fill(mask)
    words, before = memory.new(INDEX, [count]), memory.new(INDEX, [count])
    total = code.cell(INDEX, 0)
    with code.loop(count) as at:
        place = f"{padded.address_of([at, 0])}, align 1, !tbaa !{padded.storage.tag}"
        bytes = code.step(INDEX, f"load <{_WORD} x i8>, {place}").name
        flags = code.step(INDEX, f"icmp ne <{_WORD} x i8> {bytes}, zeroinitializer").name
        words.put([at], word := code.step(INDEX, f"bitcast <{_WORD} x i1> {flags} to i64"))
        before.put([at], so_far := total.get())
        total.set(so_far + code.intrinsic("ctpop", word))
    sizes = code.size(total.get(), mask.bound), *(mask.dims or [1])
    return [words, before, *(constant(code.typed(x, INDEX)) for x in sizes)]


class _Bits(NamedTuple):
    """What `mask_bits` gives. Its parts agree with one another, since no op comes between."""

    words: Array
    before: Array
    total: Index
    dims: tuple[Index, ...]
    bound: int

    @classmethod
    def of(cls, call: Call) -> _Bits:
        (words, before, total, *dims), capacity = call.operands[-1]
        sizes = tuple(map(call.code.size, map(index, dims), capacity))
        bound = math.prod(capacity)
        return cls(words, before, call.code.size(index(total), bound), sizes, bound)

    def flattened(self, array: Array) -> Array | None:
        """An array of the mask's dims as one row, if that takes no copy."""
        is_alike = same(array.dims, self.dims)
        return as_view_in(array, (product(self.dims),)) if is_alike else None

    def each(
        self, dims: Sequence[Index], effort: int, visit: Callable[[Index, list[Index]], None]
    ) -> None:
        """Visit each true element, with its rank and its index. dims: the mask's, or one row."""
        code, count = self.words.code, self.words.dims[0]
        work = code.quotient(self.total * effort, 8) + count
        with (
            threads.shared(code, count, work, self.bound * effort / 8) as chunk,
            code.loop(chunk.length) as step,
        ):
            at = chunk.start + step
            left = code.cell(INDEX, word := self.words.at([at]))
            rank = code.cell(INDEX, self.before.at([at]))
            if self.bound >= _LONG:
                runs = code.intrinsic("ctpop", word & ~(word + word))
                with code.when(runs * _RUN <= code.intrinsic("ctpop", word)), code.repeat() as go:
                    go((bits := left.get()).differs(0))
                    *row, start = _unravelled(code, at * _WORD + (lowest := _lowest(bits)), dims)
                    run = _lowest(~code.instruction("lshr", bits, lowest))
                    length, first = code.minimum(run, dims[-1] - start), rank.get()
                    with code.loop(length) as offset:
                        visit(first + offset, [*row, start + offset])
                    rank.set(first + length)
                    left.set(bits & code.instruction("shl", -2, lowest + length - 1))
            with code.repeat() as go:
                go((bits := left.get()).differs(0))
                visit(first := rank.get(), _unravelled(code, at * _WORD + _lowest(bits), dims))
                rank.set(first + 1)
                left.set(bits & (bits - 1))


def _lowest(bits: Value) -> Value:
    """The position of the lowest bit that is set, or 64."""
    return bits.code.intrinsic("cttz", bits, bits.code.typed(False, BOOL))


def _unravelled(code: Code, position: Index, dims: Sequence[Index]) -> list[Index]:
    """For a position that is inside, so that no size is zero."""
    at: list[Index] = []
    for length in reversed(dims[1:]):
        outer = code.quotient(position, code.maximum(length, 1))
        at.insert(0, position - outer * length)
        position = outer
    return [position, *at]


def _selected(call: Call, bits: _Bits, source: Array) -> View:
    result = call.memory.new(source.dtype, [bits.total])
    bits.each(source.dims, source.effort, lambda rank, at: result.put([rank], source.at(at)))
    return result


def _take_true(call: Call) -> Array:
    source = call.operands[0].fitted((bits := _Bits.of(call)).dims)
    return _selected(call, bits, bits.flattened(source) or source)


def _put_true(call: Call, whole: View) -> None:
    bits, code = _Bits.of(call), call.code
    value = call.memory.apart(call.operands[1].fitted([bits.total]), whole)
    flat = bits.flattened(whole)
    target, dims = (flat, flat.dims) if isinstance(flat, View) else (whole, bits.dims)
    unsure = [axis for axis, length in enumerate(dims) if not covers(target.dims[axis], length)]

    def store(rank: Index, at: list[Index]) -> None:
        with code.when(code.all(code.is_below(at[axis], target.dims[axis]) for axis in unsure)):
            target.put(at, value.at([rank]))

    bits.each(dims, value.effort, store)


def positions_in(call: Call, row: Array) -> Array:
    """`np.flatnonzero` of a mask with one axis."""
    packed = _mask_bits(call.memory, row), [row.bound]
    return _true_positions(dataclasses.replace(call, operands=[packed]))[0]


def _true_positions(call: Call) -> list[Array]:
    """`np.nonzero`."""
    bits, code = _Bits.of(call), call.code
    every = Formula(code, INDEX, [product(bits.dims)], lambda at: code.typed(at[0], INDEX))
    flat = _selected(call, bits, every)

    def along(axis: int) -> Array:
        def element(at: Sequence[Index]) -> Value:
            return code.typed(_unravelled(code, flat.at(at), bits.dims)[axis], INDEX)

        return Formula(code, INDEX, flat.dims, element, flat.reads, 8, flat.pace)

    return list(map(along, range(len(bits.dims)))) if bits.dims[1:] else [flat]


RULES: dict[str, Rule] = {
    "mask_bits": lambda call: _mask_bits(call.memory, *call.operands),
    "take_true": _take_true,
    "true_positions": _true_positions,
}
UPDATES: dict[str, Update] = {"put_true": _put_true}
