"""What passes ask about ops, and how they make new ones."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from tostatic.ir.ops import BOOL, INT, LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Op, Program, Type, Var

Renaming = dict[Atom, Atom]
TRUE, FALSE = Const(BOOL, np.True_), Const(BOOL, np.False_)

# Primitives that take about a cycle for an element, and those that take tens of cycles.
QUICK = frozenset(
    """abs add add_any and clamp clz convert_element_type eq ge gt integer_pow is_finite le lt max
    min mul ne neg not or select_n shift_left shift_right_arithmetic shift_right_logical sign square
    sub xor ceil floor round stop_gradient bitcast_convert_type real imag complex conj
    rounded""".split()  # noqa: SIM905
)
SLOW = frozenset(
    """acos asin atan atan2 cbrt cos cosh div erf exp exp2 expm1 log log1p logistic pow rem rsqrt
    sin sinh sqrt tan tanh""".split()  # noqa: SIM905
)
MOVES = frozenset(
    """broadcast_in_dim concatenate copy dynamic_slice get iota pad reshape rev slice split squeeze
    stack transpose finished""".split()  # noqa: SIM905
)
REDUCTIONS = frozenset(
    "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum".split()  # noqa: SIM905
)
# None of these has an effect, can fail, or takes a time that depends on values.
PLAIN = QUICK | SLOW | MOVES | REDUCTIONS


def kind(op: Op | None) -> str:
    """The name of the op, or of its primitive. JAX's own `while` is told apart from ours."""
    if op is None or op.name != "primitive":
        return op.name if op else ""
    name = op.attrs["primitive"].name
    return "lax.while" if name == "while" else name


def size(atom: Atom) -> float:
    """The number of elements. One that is not known until export's caller gives it is endless."""
    shape = atom.type.shape
    return math.prod(shape) if all(isinstance(n, int) for n in shape) else math.inf


def is_undefined(atom: Atom) -> bool:
    return isinstance(atom, Const) and atom.value is None


def is_numeric(atom: Atom) -> bool:
    return isinstance(atom.type.dtype, np.dtype)


def is_inexact(atom: Atom) -> bool:
    return jax.dtypes.issubdtype(atom.type.dtype, np.inexact)


def number(atom: Atom) -> Any:
    """The value of a scalar constant, as Python's; otherwise None."""
    if isinstance(atom, Var) or atom.type.shape or atom.value is None or not is_numeric(atom):
        return None
    return np.asarray(atom.value).item()


def integer(value: int) -> Const:
    return Const(INT, np.int64(value))


def mesh_of(program: Program) -> jax.sharding.AbstractMesh | None:
    atoms = [*program.inputs, *(x for op in program.body.walk() for x in op.inputs + op.outputs)]
    return next((x.type.sharding.mesh for x in atoms if not x.type.sharding.mesh.empty), None)


def is_update(op: Op) -> bool:
    """Whether the op gives its first input with a part changed, which XLA can do in place."""
    name = op.attrs.get("rule") or kind(op)
    return name.startswith(("scatter", "put")) or name in ("dynamic_update_slice", "set", "store")


def never_breaks(op: Op) -> bool:
    return op.name == "for" and all(map(number, (op.inputs[1], op.blocks[0].ops[-1].inputs[0])))


def has_fixed_trips(op: Op) -> bool:
    return never_breaks(op) and number(op.inputs[0]) is not None


def has_one_trip(loop: Op) -> bool:
    """Whether it is a branch, written as a loop of no trips or one."""
    return number(loop.blocks[0].ops[-1].inputs[0]) is False


def slots(loop: Op) -> Iterator[tuple[Var, Atom, Atom, Var]]:
    """For each value that a loop carries: the parameter, its first and next value, the output."""
    first = loop.inputs[loop.name == "for" :]
    return zip(carried(loop), first, loop.blocks[0].ops[-1].inputs, loop.outputs)


def origins(block: Block) -> Renaming:
    """For each array that the block makes by updates alone, the array that it started as."""
    found: Renaming = {}
    for op in block.ops:
        pairs: list[tuple[Atom, Atom]] = []
        if is_update(op):
            pairs = [(op.outputs[0], op.inputs[0])]
        elif op.blocks and any(var.type.shape for var in op.outputs):
            ends = [
                [inner.get(atom, atom) for atom in part.ops[-1].inputs]
                for part, inner in zip(op.blocks, map(origins, op.blocks))
            ]
            if op.name in LOOPS:
                pairs = [(s[3], s[1]) for s, end in zip(slots(op), ends[0]) if end is s[0]]
            elif op.name == "if":
                pairs = [(output, a) for output, a, b in zip(op.outputs, *ends) if a is b]
        found.update({new: found.get(old, old) for new, old in pairs if new.type.shape})
    return found


def defined_in(block: Block) -> set[Atom]:
    ops = list(block.walk())
    params = [var for op in ops for inner in op.blocks for var in inner.params]
    return {*block.params, *params, *(var for op in ops for var in op.outputs)}


def reads(op: Op) -> list[Atom]:
    """The inputs of the op and of all ops inside it."""
    return op.inputs + [atom for block in op.blocks for x in block.walk() for atom in x.inputs]


def rename(ops: list[Op], renamed: Mapping[Atom, Atom]) -> None:
    for op in Block(ops=ops).walk():
        op.inputs = [renamed.get(atom, atom) for atom in op.inputs]


def fresh(atom: Atom) -> Var:
    return dataclasses.replace(atom) if isinstance(atom, Var) else Var(atom.type)


def cloned(ops: Sequence[Op], new: Renaming) -> list[Op]:
    """Copies of ops with no jumps, which read as `new` says. It gains their new variables."""

    def defined(variables: list[Var]) -> list[Var]:
        new.update(zip(variables, copies := [*map(fresh, variables)]))
        return copies

    def clone(op: Op, around: Op | None) -> Op:
        attrs = {**op.attrs, "target": around} if op.name == "exit" else {**op.attrs}
        copy = Op(op.name, [new.get(x, x) for x in op.inputs], [], attrs, [], op.location)
        for block in op.blocks:
            copy.blocks.append(Block(defined(block.params), [clone(x, copy) for x in block.ops]))
        copy.outputs = defined(op.outputs)
        return copy

    return [clone(op, None) for op in ops]


def free_in(ops: Sequence[Op]) -> list[Var]:
    """The variables that the ops read and do not define, in the order of their first use."""
    block = Block(ops=[*ops])
    read, inside = (x for op in block.walk() for x in op.inputs), defined_in(block)
    return [x for x in dict.fromkeys(read) if isinstance(x, Var) and x not in inside]


def as_program(name: str, inputs: Sequence[Var], ops: list[Op], results: Sequence[Atom]) -> Program:
    root = Op("block", [], [Var(x.type) for x in results], blocks=[Block(ops=[*ops])])
    close(root, root.blocks[0], results)
    return Program(name, [*inputs], root)


def each_block(block: Block, depth: int = 0) -> Iterator[tuple[Block, int]]:
    """Every block with the number of loops around it, each after the blocks inside it."""
    for op in block.ops:
        for inner in op.blocks:
            yield from each_block(inner, depth + (op.name in LOOPS))
    yield block, depth


def close(op: Op, block: Block, values: Sequence[Atom]) -> None:
    block.ops.append(Op("exit", list(values), attrs={"target": op}))


def bind(primitive: Primitive, params: dict[str, Any], *inputs: Any) -> list[Any]:
    results = primitive.bind(*inputs, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def as_it_is(op: Op, *inputs: Any) -> list[Any]:
    """The results of a `primitive` or a `get`, as JAX computes them."""
    if op.name == "primitive":
        return bind(op.attrs["primitive"], op.attrs["params"], *inputs)
    box = lax.dynamic_slice(inputs[0], inputs[1:], op.attrs["sizes"], allow_negative_indices=False)
    return [lax.reshape(box, op.outputs[0].type.shape)]


def as_op(eqn: Any) -> Op:
    """An equation inside a primitive, so that what is asked of ops can be asked of it."""
    inputs = [Const(x.aval, x.val) if hasattr(x, "val") else Var(x.aval) for x in eqn.invars]
    attrs = {"primitive": eqn.primitive, "params": eqn.params}
    return Op("primitive", [*inputs], [Var(x.aval) for x in eqn.outvars], attrs)


class Writer:
    """Collects new ops."""

    def __init__(self) -> None:
        self.ops: list[Op] = []

    def add(self, name: str, inputs: Sequence[Atom], type: Type, **attrs: Any) -> Var:
        self.ops.append(Op(name, list(inputs), [Var(type)], attrs))
        return self.ops[-1].outputs[0]

    def apply(self, primitive: Primitive, *inputs: Atom) -> Atom:
        """A primitive that has no parameters."""
        type, _ = primitive.abstract_eval(*(atom.type for atom in inputs))
        return self.add("primitive", inputs, type, primitive=primitive, params={}, effects=False)

    def branch(
        self, condition: Atom, *arms: tuple[list[Op], Sequence[Atom]], like: Sequence[Atom]
    ) -> list[Var]:
        """An `if`, from the ops and the results of each arm."""
        op = Op("if", [condition], [*map(fresh, like)], {}, [Block(ops=ops) for ops, _ in arms])
        for block, (_, results) in zip(op.blocks, arms):
            close(op, block, results)
        self.ops.append(op)
        return op.outputs

    def both(self, a: Atom, b: Atom) -> Atom:
        return b if number(a) else a if number(b) else self.apply(lax.and_p, a, b)

    def select(self, condition: Atom, a: Atom, b: Atom) -> Atom:
        if a is b or is_undefined(a) or is_undefined(b):
            return b if is_undefined(a) else a
        if number(a) is False and number(b) is True:
            return self.apply(lax.not_p, condition)
        if number(b) is False:
            return self.both(condition, a)
        return self.apply(lax.select_n_p, condition, b, a)

    def trace(self, function: Callable[..., Any], *inputs: Atom) -> list[Atom]:
        """Whatever a JAX function does."""
        with jax.core.eval_context(), jax.enable_x64(True):
            closed: Any = jax.make_jaxpr(function)(*(atom.type for atom in inputs))
        return self.inline(closed, inputs)

    def inline(
        self,
        closed: Any,
        inputs: Sequence[Atom],
        step: Callable[[Any, list[Atom]], Sequence[Atom] | None] = lambda *_: None,
    ) -> list[Atom]:
        """The ops of a closed jaxpr. step: may write an equation itself, and give its results."""
        jaxpr = closed.jaxpr
        constants = [Const(var.aval, x) for var, x in zip(jaxpr.constvars, closed.consts)]
        atoms: dict[Any, Atom] = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs]))

        def read(values: Sequence[Any]) -> list[Atom]:
            return [Const(x.aval, x.val) if hasattr(x, "val") else atoms[x] for x in values]

        for eqn in jaxpr.eqns:
            if (results := step(eqn, given := read(eqn.invars))) is None:
                results = outputs = [Var(var.aval) for var in eqn.outvars]
                attrs = {"primitive": eqn.primitive, "params": eqn.params, "effects": False}
                self.ops.append(Op("primitive", given, outputs, attrs))
            atoms.update(zip(eqn.outvars, results))
        return read(jaxpr.outvars)
