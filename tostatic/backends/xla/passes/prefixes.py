"""Makes a sum or a dot product over `a[:n]` cost `n`, and not the length of `a`.

Staging gives such a slice the whole length, and puts zeros past `n`. Here the sum becomes a loop
over as many chunks as `n` reaches into, which computes the summands for one chunk at a time.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from jax import lax

from tostatic.ir.ops import BOOL, INT, same_type
from tostatic.ir.program import Atom, Block, Op, Program, Type, Var
from tostatic.passes import rewriting
from tostatic.passes.rewriting import TRUE, Renaming, Writer, integer, kind, number, size

_CHUNK = 32


def shorten_sums(program: Program) -> Program:
    renamed: Renaming = {}
    for block, depth in rewriting.each_block(program.body):
        out, definers = Writer(), dict[Atom, Op]()
        for op in block.ops if depth else ():
            if length := _length(op, definers):
                renamed[op.outputs[0]] = _by_chunks(op, length, definers, out)
                continue
            out.ops.append(op)
            definers |= dict.fromkeys(op.outputs, op)
            if op.blocks or rewriting.is_update(op):  # A read cannot move past it for free.
                definers = {x: y for x, y in definers.items() if y.name != "get"}
        block.ops = out.ops if depth else block.ops
    rewriting.rename(program.body.ops, renamed)
    return program


def _length(op: Op, definers: dict[Atom, Op]) -> Atom | None:
    """`n`, if the op adds up vectors that are all `where(arange < n, ..., 0)`."""
    if kind(op) not in ("dot_general", "reduce_sum") or op.outputs[0].type.shape:
        return None
    lengths = set()
    for atom in op.inputs:
        is_vector = atom.type.ndim == 1 and 4 * _CHUNK <= size(atom) < np.inf
        if not is_vector or atom.type.dtype != op.outputs[0].type.dtype or atom.type.dtype == bool:
            return None
        if kind(select := definers.get(atom)) != "select_n" or not select:
            return None
        mask, zeros = map(definers.get, select.inputs[:2])
        if not (mask and zeros and (kind(mask), kind(zeros)) == ("lt", "broadcast_in_dim")):
            return None
        if kind(definers.get(mask.inputs[0])) != "iota" or number(zeros.inputs[0]) != 0:
            return None
        lengths.add(mask.inputs[1])
    length = lengths.pop()
    return length if not lengths and same_type(length.type, INT) else None


def _by_chunks(op: Op, length: Atom, definers: dict[Atom, Op], out: Writer) -> Atom:
    whole, dtype, body = int(size(op.inputs[0])), op.outputs[0].type.dtype, Writer()
    params = [Var(INT), Var(BOOL), Var(Type((_CHUNK,), dtype))]
    # The last chunk is moved back to fit, and leaves out what the one before it has added.
    wanted = body.apply(lax.mul_p, params[0], integer(_CHUNK))
    start = body.apply(lax.min_p, wanted, integer(whole - _CHUNK))
    chunks: Renaming = {}

    def chunk(atom: Atom, depth: int = 16) -> Atom:
        if atom.type.shape and atom not in chunks:
            chunks[atom] = compute(atom, definers.get(atom) if depth else None, depth)
        return chunks.get(atom, atom)

    def compute(atom: Atom, source: Op | None, depth: int) -> Atom:
        type = Type((_CHUNK,), atom.type.dtype)
        is_elementwise = kind(source) in rewriting.QUICK | rewriting.SLOW
        if source and is_elementwise and all(x.type.shape in ((), (whole,)) for x in source.inputs):
            inputs = [chunk(x, depth - 1) for x in source.inputs]
            body.ops.append(dataclasses.replace(source, inputs=inputs, outputs=[Var(type)]))
            return body.ops[-1].outputs[0]
        if source and source.name == "get":
            array, *corner = source.inputs
            sizes, drop = [*source.attrs["sizes"]], source.attrs["drop"]
            axis = sizes.index(whole)
            if number(corner[axis]) == 0:
                corner[axis], sizes[axis] = start, _CHUNK
                return body.add("get", [array, *corner], type, sizes=tuple(sizes), drop=drop)
        return body.add("get", [atom, start], type, sizes=(_CHUNK,), drop=())

    def add(total: Any, start: Any, wanted: Any, length: Any, *factors: Any) -> Any:
        position = lax.iota(np.int64, _CHUNK) + start
        term = factors[0] * factors[1] if factors[1:] else factors[0]
        return lax.select((position >= wanted) & (position < length), total + term, total)

    factors = [chunk(definers[atom].inputs[2]) for atom in op.inputs]
    (total,) = body.trace(add, params[2], start, wanted, length, *factors)
    (count,) = out.trace(lambda n: lax.div(lax.clamp(0, n, whole) + _CHUNK - 1, _CHUNK), length)
    (zeros,) = out.trace(lambda: lax.full([_CHUNK], 0, dtype))
    outputs = [*map(rewriting.fresh, params[1:])]
    loop = Op("for", [count, TRUE, zeros], outputs, {"unroll": None}, [Block(params, body.ops)])
    rewriting.close(loop, loop.blocks[0], [TRUE, total])
    out.ops.append(loop)
    return out.trace(_sum_by_halves, outputs[1])[0]


def _sum_by_halves(x: Any) -> Any:
    """XLA would add the elements one after the other."""
    while len(x) > 1:
        x = x[: len(x) // 2] + x[len(x) // 2 :]
    return x.reshape(())
