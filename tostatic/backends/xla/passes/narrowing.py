"""Keeps a float32 as one, where Python has made a float64 of it and only moves or compares that.

`float(loss)` would otherwise put float64, which a TPU has to emulate, in a program that has none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.ir.ops import LOOPS, carried
from tostatic.ir.program import Atom, Const, Op, Program, Type, Var
from tostatic.passes.rewriting import Renaming, Writer, each_block, kind, number

_NARROW = np.dtype(np.float32)
_TINY = float(np.finfo(_NARROW).tiny)
_KEEPING = frozenset(
    """abs broadcast_in_dim concatenate convert_element_type get max min neg reduce_max reduce_min
    reshape select_n set slice squeeze""".split()  # noqa: SIM905
)
_LOOKING = frozenset("convert_element_type eq ge gt is_finite le lt ne".split())  # noqa: SIM905
# Which way a constant is rounded, so that a float32 on its left compares the same.
_TOWARDS = {"lt": np.inf, "ge": np.inf, "gt": -np.inf, "le": -np.inf}


def narrow_floats(program: Program) -> Program:
    twins = {
        var: Var(Type(var.type.shape, _NARROW), var.name, var.home) for var in _fitting(program)
    }
    if not twins:
        return program
    for block, _ in each_block(program.body):
        out = Writer()
        for op in block.ops:
            _narrow(op, twins, out)
        block.ops = out.ops
    for op in program.body.walk():
        op.outputs = [twins.get(var, var) for var in op.outputs]
        for block in op.blocks:
            block.params = [twins.get(var, var) for var in block.params]
    return program


def _is_wide(atom: Atom) -> bool:
    return atom.type.dtype == np.float64


def _fits(atom: Const) -> bool:
    value = np.asarray(0.0 if atom.value is None else atom.value)
    with np.errstate(all="ignore"):
        is_exact = (value.astype(_NARROW) == value) & ((abs(value) >= _TINY) | (value == 0))
    return bool((is_exact | np.isnan(value)).all())


def _sources(op: Op) -> Iterator[tuple[Var, Sequence[Atom]]]:
    """Variables that hold only what these values do, but for its sign."""
    ends = [block.ops[-1].inputs for block in op.blocks]
    if op.name in LOOPS:
        for param, output, *values in zip(
            carried(op), op.outputs, op.inputs[op.name == "for" :], *ends
        ):
            yield param, [*values, output]
            yield output, [param]
    elif op.name == "if":
        yield from zip(op.outputs, zip(*ends))
    elif kind(op) == "convert_element_type":
        if jnp.issubdtype(op.inputs[0].type.dtype, jnp.floating):
            yield op.outputs[0], op.inputs
    elif kind(op) in _KEEPING:
        yield op.outputs[0], op.inputs


def _fitting(program: Program) -> list[Var]:
    """The float64 variables whose every value is a float32."""
    pairs = (pair for op in program.body.walk() for pair in _sources(op))
    sources = {var: [*filter(_is_wide, atoms)] for var, atoms in pairs if _is_wide(var)}
    users: dict[Atom, list[Var]] = defaultdict(list)
    for var, atoms in sources.items():
        for atom in atoms:
            users[atom].append(var)
    pending = [x for x in users if not (_fits(x) if isinstance(x, Const) else x in sources)]
    while pending:
        pending += [x for x in users[pending.pop()] if sources.pop(x, None) is not None]
    return [*sources]


def _narrow(op: Op, twins: dict[Var, Var], out: Writer) -> None:
    def twin(atom: Atom) -> Atom:
        if isinstance(atom, Var) or not _is_wide(atom):
            return twins.get(atom, atom)  # type: ignore[arg-type]
        value = None if atom.value is None else np.asarray(atom.value, _NARROW)[()]
        return Const(Type(atom.type.shape, _NARROW), value)

    def fits(atom: Atom) -> bool:
        return _is_wide(atom) and (atom in twins if isinstance(atom, Var) else _fits(atom))

    if op.name == "exit" or op.name in LOOPS:
        slots = carried(op.attrs["target"] if op.name == "exit" else op)
        stays = [False] * (op.name == "for") + [var in twins for var in slots]
    elif op.name == "host_call":
        stays = [*map(fits, op.inputs)]
        op.attrs["widened"] = tuple(i for i, is_narrow in enumerate(stays) if is_narrow)
    elif not op.blocks and op.outputs and op.outputs[0] in twins:
        stays = [True] * len(op.inputs)
        if kind(op) == "convert_element_type":
            op.attrs["params"] = {**op.attrs["params"], "new_dtype": _NARROW, "weak_type": False}
    else:
        if kind(op) in _TOWARDS and any(atom in twins for atom in op.inputs):
            op.inputs = [
                _bound(x, _TOWARDS[kind(op)] * side) for x, side in zip(op.inputs, (-1, 1))
            ]
        stays = [kind(op) in _LOOKING and all(map(fits, op.inputs))] * len(op.inputs)
    widened: Renaming = {}
    for atom, is_narrow in zip(op.inputs, stays):
        if atom in twins and not is_narrow:
            params = {
                "new_dtype": atom.type.dtype,
                "weak_type": atom.type.weak_type,
                "sharding": None,
            }
            attrs = {"primitive": lax.convert_element_type_p, "params": params, "effects": False}
            widened[atom] = out.add("primitive", [twin(atom)], atom.type, **attrs)
    op.inputs = [
        twin(x) if is_narrow else widened.get(x, x) for x, is_narrow in zip(op.inputs, stays)
    ]
    out.ops.append(op)


def _bound(atom: Atom, towards: float) -> Atom:
    """A constant as the next float32 in this direction."""
    value = number(atom)
    if value is None or not 2 * _TINY < abs(value) < float(np.finfo(_NARROW).max):
        return atom
    near = np.float32(value)
    if float(near) != value and (float(near) < value) == (towards > 0):
        near = np.nextafter(near, np.float32(towards))
    return Const(atom.type, np.float64(near))
