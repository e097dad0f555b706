"""Writes out JAX's calls, branches and loops as the Program's own ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from tostatic.base import jax_internals
from tostatic.ir.ops import BOOL, INT
from tostatic.ir.program import Atom, Block, Const, Op, Program, Type, Var
from tostatic.passes.rewriting import (
    TRUE,
    Renaming,
    Writer,
    close,
    each_block,
    integer,
    kind,
    rename,
)

Atoms = Sequence[Atom]


def inline_calls(program: Program) -> Program:
    renamed: Renaming = {}
    for block, _ in list(each_block(program.body)):
        writer = Writer()
        for op in block.ops:
            if kind(op) not in RULES:
                writer.ops.append(op)
                continue
            start = len(writer.ops)
            renamed.update(zip(op.outputs, RULES[kind(op)](writer, op.inputs, op.attrs["params"])))
            for new in Block(ops=writer.ops[start:]).walk():
                new.location = op.location
        block.ops = writer.ops
    for var, atom in renamed.items():
        while atom in renamed:
            atom = renamed[atom]
        renamed[var] = atom
    rename(program.body.ops, renamed)
    return program


def _call(writer: Writer, closed: Any, inputs: Atoms) -> list[Atom]:
    def step(eqn: Any, given: list[Atom]) -> Atoms | None:
        name = "lax.while" if eqn.primitive.name == "while" else eqn.primitive.name
        return RULES[name](writer, given, eqn.params) if name in RULES else None

    return writer.inline(closed, inputs, step)


def _loop(
    writer: Writer, count: Atoms, first: Atoms, trip: Callable[[Writer, list[Var]], Atoms]
) -> list[Var]:
    """count: nothing, or the most trips. The first value says whether to go on."""
    inner, params = Writer(), [Var(atom.type) for atom in (*count, *first)]
    outputs = [Var(atom.type) for atom in first]
    op = Op(
        "for" if count else "while", [*count, *first], outputs, blocks=[Block(params, inner.ops)]
    )
    close(op, op.blocks[0], trip(inner, params))
    writer.ops.append(op)
    return outputs[1:]


def _while(writer: Writer, inputs: Atoms, params: dict[str, Any]) -> Atoms:
    tested, used = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def with_test(writer: Writer, values: Atoms) -> Atoms:
        return [*_call(writer, params["cond_jaxpr"], [*inputs[:tested], *values]), *values]

    def trip(inner: Writer, values: list[Var]) -> Atoms:
        return with_test(
            inner, _call(inner, params["body_jaxpr"], [*inputs[tested:used], *values[1:]])
        )

    return _loop(writer, [], with_test(writer, inputs[used:]), trip)


def _scan(writer: Writer, inputs: Atoms, params: dict[str, Any]) -> Atoms:
    (fixed, carried), length, body = (
        jax_internals.scan_counts(params),
        params["length"],
        params["jaxpr"],
    )
    stacks = [Const(Type((length, *x.shape), x.dtype)) for x in body.out_avals[carried:]]

    def trip(inner: Writer, values: list[Var]) -> Atoms:
        at = (
            inner.apply(lax.sub_p, integer(length - 1), values[0])
            if params["reverse"]
            else values[0]
        )

        def row(name: str, array: Atom, *value: Atom) -> Atom:
            rest = array.type.shape[1:]
            type = array.type if value else Type(rest, array.type.dtype)
            given = [array, *value, at, *[integer(0)] * len(rest)]
            return inner.add(name, given, type, sizes=(1, *rest), drop=(0,))

        rows = [row("get", array) for array in inputs[fixed + carried :]]
        results = _call(inner, body, [*inputs[:fixed], *values[2 : 2 + carried], *rows])
        return [
            TRUE,
            *results[:carried],
            *(row("set", *x) for x in zip(values[2 + carried :], results[carried:])),
        ]

    first = [*inputs[fixed : fixed + carried], *stacks]
    return _loop(writer, [Const(INT, np.int64(length))], [TRUE, *first], trip) if length else first


def _cond(writer: Writer, inputs: Atoms, params: dict[str, Any]) -> Atoms:
    which, *given = inputs

    def among(writer: Writer, position: int) -> Atoms:
        first, *others = params["branches"][position:]
        if not others:
            return _call(writer, first, given)
        last = Const(which.type, which.type.dtype.type(position))
        test = writer.add("primitive", [which, last], BOOL, primitive=lax.le_p, params={})
        arms = Writer(), Writer()
        op = Op(
            "if", [test], list(map(Var, first.out_avals)), blocks=[Block(ops=x.ops) for x in arms]
        )
        close(op, op.blocks[0], _call(arms[0], first, given))
        close(op, op.blocks[1], among(arms[1], position + 1))
        writer.ops.append(op)
        return op.outputs

    return among(writer, 0)


RULES: dict[str, Callable[[Writer, Atoms, dict[str, Any]], Atoms]] = {
    "cond": _cond,
    "custom_jvp_call": lambda writer, inputs, params: _call(writer, params["call_jaxpr"], inputs),
    "jit": lambda writer, inputs, params: _call(writer, params["jaxpr"], inputs),
    "lax.while": _while,
    "scan": _scan,
}
