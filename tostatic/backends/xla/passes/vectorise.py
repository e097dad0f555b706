"""Does all the trips of a loop at once, where none depends on another.

Each trip becomes a lane: a position along a new first axis. Trips are independent if all that the
loop carries is sums and arrays that it only adds to, and arrays of which each trip has a slice.
A flag that trips can only clear counts as a sum, under `and`.
Views and index arrays need no care here: a view's accesses are those of its buffer, and an index
that was read from an array is not linear in the counter.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic.ir.ops import INT
from tostatic.ir.program import Atom, Block, Const, Op, Program, Type, Var
from tostatic.passes import rewriting
from tostatic.passes.indices import Indices, starts
from tostatic.passes.linear import Linear
from tostatic.passes.rewriting import Renaming, Writer, integer, kind, number, size, slots

_FEWEST_LANES, _MOST_ELEMENTS = 16, 2**21
_FEWEST_SCATTERED = 1024  # A scatter keeps the loops around it from being one small call.
_MOST_WASTED_TRIPS = 128  # Lanes that have left an inner loop wait for the last one.


class _Dependent(Exception):
    """The loop must stay as it is."""


def vectorise_loops(program: Program) -> Program:
    return _vectorise(program, _is_candidate)


def vectorise_for_gradients(program: Program) -> Program:
    """No lane may run for nothing. Without stores, a batch might take far more memory."""

    def is_safe(op: Op) -> bool:
        inside = [*op.blocks[0].walk()] if _is_candidate(op) else []
        is_whole = all(rewriting.never_breaks(x) for x in inside if x.blocks)
        return is_whole and any(x.name == "set" for x in inside)

    return _vectorise(program, is_safe)


def _vectorise(program: Program, is_chosen: Callable[[Op], bool]) -> Program:
    if not any(map(is_chosen, program.body.walk())):
        return program
    indices = Indices(program)
    renamed: Renaming = {}
    for block, _ in rewriting.each_block(program.body):
        ops: list[Op] = []
        for op in block.ops:
            rewriting.rename([op] if renamed else [], renamed)
            try:
                ops += _Lanes(op, indices).replace(renamed) if is_chosen(op) else [op]
            except _Dependent:
                ops.append(op)
        block.ops = ops
    return program


def vectorise_by_chunks(program: Program) -> Program:
    """An innermost loop with a run-time count leaves only its last few trips to do one by one."""
    indices = functools.cache(lambda: Indices(program))
    for block, _ in rewriting.each_block(program.body):
        for op in filter(_is_counted, [*block.ops]):
            is_plain = not any(x.blocks or x.name == "check" for x in op.blocks[0].ops)
            if is_plain and number(op.inputs[0]) is None:
                with contextlib.suppress(_Dependent):
                    block.ops[(at := block.ops.index(op)) : at] = _whole_chunks(op, indices())
    return program


def _whole_chunks(loop: Op, indices: Indices) -> list[Op]:
    """The ops to put before the loop, which is changed to start where they end."""
    (count, *initial), body, out = loop.inputs, loop.blocks[0], Writer()
    _require(indices.ranges[body.params[0]][1] >= 4 * _FEWEST_LANES)
    # What is read from an array and stored back would go through memory, which costs the gain.
    _require(not any(op.name == "get" and op.inputs[0] in body.params for op in body.ops))
    params, between = ([*map(rewriting.fresh, xs)] for xs in (body.params, loop.outputs))
    width = integer(_FEWEST_LANES)
    lanes = _Lanes(dataclasses.replace(loop, inputs=[width, *params[1:]]), indices)
    lanes.first[lanes.counter] = lanes.out.apply(lax.mul_p, params[0], width)
    results: Renaming = {}
    chunk = Block(params, lanes.replace(results))
    chunks, done, loop.inputs[0] = out.trace(_divided, count, width)
    out.ops.append(Op("for", [chunks, *initial], between, loop.attrs, [chunk], loop.location))
    rewriting.close(out.ops[-1], chunk, [results[x] for x in loop.outputs])
    loop.attrs = {**loop.attrs, "failure": None}  # The last few trips are soon over.
    loop.inputs[2:], body.params[0], head = between[1:], Var(INT), Writer()
    rewriting.rename(body.ops, {lanes.counter: head.apply(lax.add_p, body.params[0], done)})
    body.ops[:0] = head.ops
    return out.ops


def _is_counted(op: Op) -> bool:
    return rewriting.never_breaks(op) and not op.attrs.get("unroll")


def _is_candidate(op: Op) -> bool:
    return _is_counted(op) and _FEWEST_LANES <= (number(op.inputs[0]) or 0) <= _MOST_ELEMENTS


def _require(holds: object) -> None:
    if not holds:
        raise _Dependent


class _Lanes:
    """wide: values that differ by lane. first: their value in lane 0, for linear indices.

    sums, arrays: each state of a carried sum or array, with the parameter that it started as.
    """

    def __init__(self, loop: Op, indices: Indices) -> None:
        self.loop, self.indices, self.out = loop, indices, Writer()
        self.count, self.counter = number(loop.inputs[0]), loop.blocks[0].params[0]
        self.inside = rewriting.defined_in(loop.blocks[0])
        self.new: Renaming = {}
        self.first: Renaming = {self.counter: integer(0)}
        self.wide: set[Atom] = {self.counter}
        self.sums: Renaming = {}
        self.arrays: Renaming = {}
        self.checks: list[Op] = []
        self.slices: dict[Atom, tuple[int, Linear] | None] = {}
        self.elements: dict[Atom | None, Op] = {}  # the reads that start a sum

    def replace(self, renamed: Renaming) -> list[Op]:
        body, carried = self.loop.blocks[0], [*slots(self.loop)][1:]
        origins = rewriting.origins(body)
        self.inside |= renamed.keys()  # Linear forms may still name the outputs of vanished loops.
        for param, first, last, _ in carried:
            _require(rewriting.is_numeric(param) and size(param) < np.inf)
            if origins.get(last) is param:
                self.arrays[param], self.new[param] = param, first
            else:
                self.start_sum(param, 0.0)
        (offsets,) = self.out.trace(lambda: lax.iota(np.int64, self.count))
        (self.new[self.counter],) = self.out.trace(lax.add, offsets, self.first[self.counter])
        self.new[body.params[1]] = rewriting.TRUE
        results: Renaming = {self.loop.outputs[0]: rewriting.TRUE}
        self.block(body)
        for param, first, last, output in carried:
            _require(self.root(last, param) is param)
            results[output] = self.new.get(last, last)
            if param in self.sums:
                (results[output],) = self.out.trace(_total, first, self.widened(last))
        if self.checks:
            self.fail_first_lane()
        renamed |= results
        return self.out.ops

    def fail_first_lane(self) -> None:
        """Make the checks of one trip as they stand: the first that fails, or else the last."""
        body = self.loop.blocks[0]
        _require(all(op.name != "sound" for op in body.walk()))
        (lane,) = self.out.trace(_first_failure, *(self.widened(x.inputs[0]) for x in self.checks))
        ops: list[Op] = []
        needed: set[Atom] = set()
        for op in reversed(body.ops):
            if op.name == "check" or not needed.isdisjoint(op.outputs):
                ops.append(op)
                needed.update(rewriting.reads(op))
        _require(needed.isdisjoint(self.arrays) and not any(op.blocks for op in ops))
        self.new[self.counter] = lane
        for op in reversed(ops):
            self.new.update(zip(op.outputs, self.copy(op, self.read(op.inputs))))

    def read(self, atoms: list[Atom]) -> list[Atom]:
        return [self.new.get(atom, atom) for atom in atoms]

    def widened(self, atom: Atom) -> Atom:
        _require(size(atom) * self.count <= _MOST_ELEMENTS and rewriting.is_numeric(atom))
        if atom in self.wide:
            return self.new[atom]
        return self.out.trace(lambda x: lax.broadcast(x, [self.count]), *self.read([atom]))[0]

    def to_carry(self, atom: Atom) -> Atom:
        return self.new[atom] if atom in self.arrays else self.widened(atom)

    def block(self, block: Block) -> None:
        for op in block.ops[:-1]:
            if op.name == "for":
                self.inner_loop(op)
                continue
            is_access = op.name in ("get", "set")
            _require(self.arrays.keys().isdisjoint(op.inputs[is_access:]))
            if not self.sums.keys().isdisjoint(op.inputs) and not self.ends_sum(op):
                self.add_to_sum(op)
            if op.name == "check":
                _require(block is self.loop.blocks[0])
                self.checks.append(op)
            elif is_access and op.inputs[0] in self.arrays:
                found = self.own_slice(op)
                _require(self.slices.setdefault(self.arrays[op.inputs[0]], found) == found)
                self.slice(op, found[0]) if found else self.scatter(op)
            elif op.name == "get" and (found := self.own_slice(op)):
                self.slice(op, found[0])
            else:
                self.leaf(op)

    def start_sum(self, var: Var, zero: float) -> None:
        """Each lane finds what it adds. Narrower floats would show the new order of additions."""
        dtype = var.type.dtype
        _require(not var.type.shape and (dtype.kind in "biu" or dtype == np.float64))
        start = np.True_ if dtype.kind == "b" else dtype.type(zero)
        self.sums[var], self.new[var] = var, Const(var.type, start)

    def root(self, atom: Atom, state: Atom) -> Atom | None:
        """What `atom` started as. False may be a later state of any flag, such as `state`."""
        atom = state if number(atom) is False else atom
        return self.sums.get(atom) or self.arrays.get(atom)

    def ends_sum(self, op: Op) -> bool:
        """Whether it stores an element back, after adding to it."""
        read = self.elements.get(self.sums.get(op.inputs[1])) if op.name == "set" else None
        return read is not None and read.inputs == [op.inputs[0], *starts(op)]

    def scatter(self, op: Op) -> None:
        """`a[k] += x` for any `k`, where nothing else touches `a`."""
        _require(self.count >= _FEWEST_SCATTERED and self.sums.keys().isdisjoint(starts(op)))
        _require(op.inputs[0].type.dtype.kind != "b")
        if op.name == "get":
            self.start_sum(op.outputs[0], -0.0)  # Adding it changes no element, not even -0.0.
            self.elements[op.outputs[0]] = op
            return
        _require(self.ends_sum(op))
        inputs = [self.new[op.inputs[0]], *map(self.widened, op.inputs[1:])]
        (self.new[op.outputs[0]],) = self.out.trace(_add_at, *inputs)
        self.arrays[op.outputs[0]] = self.arrays[op.inputs[0]]

    def add_to_sum(self, op: Op) -> None:
        roots = [self.sums.get(atom) for atom in op.inputs]
        root = next(filter(None, roots))
        allowed = {"add": ([root, None], [None, root]), "sub": ([root, None],)}
        if root.type.dtype.kind == "b":
            roots = [self.root(atom, root) for atom in op.inputs]
            allowed = {"and": (*allowed["add"], [root, root])}
        _require(roots in (allowed | {"select_n": ([None, root, root],)}).get(kind(op), ()))
        self.sums[op.outputs[0]] = root

    def leaf(self, op: Op) -> None:
        _require(kind(op) in rewriting.PLAIN or kind(op) in ("dot_general", "gather", "sound"))
        if self.wide.isdisjoint(op.inputs):
            self.new.update(zip(op.outputs, self.copy(op, self.read(op.inputs))))
            return
        _require(all(size(x) * self.count <= _MOST_ELEMENTS for x in op.outputs))
        axes = [0 if atom in self.wide else None for atom in op.inputs]
        function = jax.vmap(functools.partial(rewriting.as_it_is, op), axes)
        before = len(self.out.ops)
        self.new.update(zip(op.outputs, self.out.trace(function, *self.read(op.inputs))))
        for new in self.out.ops[before:]:
            new.attrs["rounds"] = op.attrs.get("rounds", "each")
        self.wide.update(op.outputs)
        if op.outputs[0] in self.indices.forms and self.wide & {*op.inputs} <= self.first.keys():
            (self.first[op.outputs[0]],) = self.copy(op, self.in_first_lane(op.inputs))

    def in_first_lane(self, atoms: list[Atom]) -> list[Atom]:
        return [self.first.get(old, new) for old, new in zip(atoms, self.read(atoms))]

    def copy(self, op: Op, inputs: list[Atom]) -> list[Var]:
        outputs = [*map(rewriting.fresh, op.outputs)]
        self.out.ops.append(dataclasses.replace(op, inputs=inputs, outputs=outputs))
        self.indices.learn(self.out.ops[-1])
        ranges = self.indices.ranges
        ranges.update({new: ranges[old] for old, new in zip(op.outputs, outputs) if old in ranges})
        return outputs

    def own_slice(self, op: Op) -> tuple[int, Linear] | None:
        """The one axis along which the access steps with the counter, and its index there."""
        moving = [axis for axis, start in enumerate(starts(op)) if start in self.wide]
        if len(moving) != 1 or op.inputs[0] in self.wide or starts(op)[moving[0]] not in self.first:
            return None
        (axis,) = moving
        form = self.indices.form(starts(op)[axis])
        is_own = form.terms.get(self.counter) == 1 and op.attrs["sizes"][axis] == 1
        is_fixed = op.inputs[0] not in self.arrays or len(self.inside & form.terms.keys()) == 1
        return (axis, form) if is_own and is_fixed and self.indices.is_inside(op, axis) else None

    def slice(self, op: Op, axis: int) -> None:
        sizes, (array,) = op.attrs["sizes"], self.read(op.inputs[:1])
        box = (*sizes[:axis], self.count, *sizes[axis + 1 :])
        lanes = (self.count, *sizes[:axis], *sizes[axis + 1 :])
        corner, (output,) = self.in_first_lane(starts(op)), op.outputs
        _require(size(op.inputs[1] if op.name == "set" else output) * self.count <= _MOST_ELEMENTS)
        if op.name == "set":
            arrange = lambda x: jnp.moveaxis(lax.reshape(x, lanes), 0, axis)  # noqa: E731
            inputs = [array, *self.out.trace(arrange, self.widened(op.inputs[1])), *corner]
            self.new[output] = self.out.add("set", inputs, array.type, sizes=box, drop=())
            self.arrays[output] = self.arrays[op.inputs[0]]
            return
        type, shape = Type(box, array.type.dtype), (self.count, *output.type.shape)
        x = self.out.add("get", [array, *corner], type, sizes=box, drop=())
        (self.new[output],) = self.out.trace(lambda x: jnp.moveaxis(x, axis, 0).reshape(shape), x)
        self.wide.add(output)

    def inner_loop(self, op: Op) -> None:
        old, outer, carried = op.blocks[0], self.out, [*slots(op)]
        breaks = not rewriting.never_breaks(op)
        _require(op.inputs[0] not in self.wide and op.inputs[0] not in self.sums)
        if breaks:
            _require((number(op.inputs[0]) or np.inf) <= _MOST_WASTED_TRIPS)
            _require(all(not x.type.shape and x not in self.sums for x in op.inputs))
            _require(all(kind(x) in rewriting.PLAIN for x in old.ops[:-1]))
        carried = carried[not breaks :]
        initial = [self.to_carry(first) for _, first, _, _ in carried]
        params, outputs = ([Var(x.type) for x in (rewriting.TRUE, *initial)] for _ in range(2))
        counter = self.new[old.params[0]] = Var(INT)
        self.indices.ranges[counter] = self.indices.ranges[old.params[0]]
        self.new[old.params[1]] = self.new[op.outputs[0]] = rewriting.TRUE
        for (param, first, _, output), *new in zip(carried, params[1:], outputs[1:]):
            self.new.update(zip((param, output), new))
            self.wide |= set() if first in self.arrays else {param, output}
            for roots in (self.sums, self.arrays):
                roots |= dict.fromkeys((param, output), roots[first]) if first in roots else {}
        self.out = Writer()
        self.block(old)
        for param, _, last, _ in carried:
            _require(self.root(last, param) is self.root(param, param))
        values = [self.to_carry(last) for _, _, last, _ in carried]
        going: Atom = rewriting.TRUE
        if breaks:
            read = {*rewriting.reads(self.loop)}
            for i, (*_, output) in enumerate(carried):
                if not i or output in read:  # A lane that has left keeps its last value.
                    values[i] = self.out.select(params[1], values[i], params[1 + i])
            (going,) = self.out.trace(_any, values[0])
        inputs = [*self.read(op.inputs[:1]), rewriting.TRUE, *initial]
        body = Block([counter, *params], self.out.ops)
        outer.ops.append(dataclasses.replace(op, inputs=inputs, outputs=outputs, blocks=[body]))
        rewriting.close(outer.ops[-1], body, [going, *values])
        self.out = outer


def _divided(count: Any, width: Any) -> tuple[Any, Any, Any]:
    chunks = lax.div(jnp.maximum(count, 0), width)
    return chunks, (done := chunks * width), count - done


def _first_failure(*conditions: Any) -> Any:
    """A minimum of floats is twice as fast as `argmin`, and lanes are few enough to be exact."""
    ok = functools.reduce(lax.bitwise_and, conditions)
    lanes = jnp.where(ok, np.float32(len(ok) - 1), lax.iota(np.float32, len(ok)))
    return lanes.min().astype(np.int64)


def _any(lanes: Any) -> Any:
    """XLA would look at the elements one after the other."""
    while len(lanes) > _FEWEST_LANES:
        lanes = lanes[: (len(lanes) + 1) // 2] | lanes[len(lanes) // 2 :]
    return lax.reduce_or(lanes, [0])


def _add_at(array: Any, values: Any, *indices: Any) -> Any:
    indices = tuple(x.astype(np.int32) for x in indices) if array.size < 2**31 else indices
    return array.at[indices].add(values, mode="drop", wrap_negative_indices=False)


def _total(start: Any, lanes: Any) -> Any:
    if lanes.dtype.kind == "b":
        return start & ~_any(~lanes)
    return start + lax.reduce_sum(lanes, [0])
