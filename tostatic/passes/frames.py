"""Turns a loop that `call`s itself into one that keeps a stack of frames, and has no calls.

Each trip starts one activation, and goes on until the next call:

    while True:
        the body, up to a call or a return
        while it has returned, and a caller waits:
            pop that caller's frame
            what follows its call, up to another call or a return
        leave, if it has returned
        push a frame

What follows a call is a copy of the rest of each block around it, and the frame is what that copy
reads of the activation. The stacks change in one place only, so no branch has to pass them on.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from jax import lax

from tostatic.base import dtypes
from tostatic.ir.meanings import Hole
from tostatic.ir.ops import BOOL, INT, LOOPS, carried
from tostatic.ir.program import Atom, Block, Const, Meaning, Op, Type, Var
from tostatic.ir.recursion import Recursive
from tostatic.passes.rewriting import (
    TRUE,
    Renaming,
    Writer,
    close,
    defined_in,
    fresh,
    integer,
    size,
)

_ZERO, _ONE = integer(0), integer(1)
_LARGE = 512  # In elements.


class _Rest(NamedTuple):
    """The ops that follow `op` in its block."""

    op: Op
    ops: list[Op]


class _Site(NamedTuple):
    """rests: the call's own, and then that of each op around it to which a path goes on.

    frame: the variables that those read, by the keys of their stacks.
    """

    number: int
    rests: list[_Rest]
    frame: dict[Hashable, Var]


def remove_calls(loop: Op, recursion: Recursive) -> None:
    body = loop.blocks[0]
    own = defined_in(body)
    sites = {}
    for number, around in enumerate(_calls_in(body, loop, [])):
        rests = _reached(around)
        sites[around[0].op] = _Site(number, rests, _by_stack(x for x in _read(rests) if x in own))
    _Machine(loop, recursion, sites).write()


# What follows a call


def _calls_in(block: Block, loop: Op, outer: list[_Rest]) -> Iterator[list[_Rest]]:
    for position, op in enumerate(block.ops):
        if op.name == "call" and op.attrs["target"] is loop:
            yield [_Rest(op, block.ops[position + 1 :]), *outer]
        for inner in op.blocks:
            yield from _calls_in(inner, loop, [_Rest(op, block.ops[position + 1 :]), *outer])


def _run_again(rest: _Rest) -> list[Op]:
    return rest.op.blocks[0].ops if rest.op.name in LOOPS else []


def _reached(around: list[_Rest]) -> list[_Rest]:
    rests, targets = [], {around[0].op}
    for rest in around:
        if rest.op in targets:
            rests.append(rest)
            ops = Block(ops=_run_again(rest) + rest.ops).walk()
            targets.update(op.attrs["target"] for op in ops if op.name == "exit")
    return rests


def _read(rests: list[_Rest]) -> dict[Atom, None]:
    found, defined = dict[Atom, None](), set[Atom]()
    for rest in rests:
        if rest.op.name == "for":
            progress = rest.op.inputs[0], rest.op.blocks[0].params[0]
            found.update(dict.fromkeys(progress))
        if again := _run_again(rest):
            inside = defined_in(rest.op.blocks[0])
            found.update({x: None for x in _operands(again) if x not in inside})
        defined.update(rest.op.outputs, defined_in(Block(ops=rest.ops)))
        found.update({x: None for x in _operands(rest.ops) if x not in defined})
    return found


def _operands(ops: list[Op]) -> Iterator[Atom]:
    for op in Block(ops=ops).walk():
        yield from op.inputs
        yield from (x for meaning in op.meanings() for x in meaning.op.inputs)
        yield from (x for x in op.attrs.values() if isinstance(x, Var))


def _by_stack(atoms: Iterator[Atom]) -> dict[Hashable, Var]:
    """Numbers share stacks across calls. An array has its own, which goes if nobody reads it."""
    seen, frame = Counter[Hashable](), dict[Hashable, Var]()
    for var in atoms:
        assert isinstance(var, Var)
        kind = var if var.type.shape else var.type.dtype
        seen[kind] += 1
        frame[kind, seen[kind]] = var
    return frame


# The new loop


@dataclasses.dataclass
class _Stack:
    """extents: for large items, a stack for each axis with their true sizes. A kernel then copies
    no padding. They serve only meanings, and are dead code to XLA.
    """

    array: Var
    item: Type
    extents: list[_Stack]

    @staticmethod
    def of(item: Type, frames: int) -> _Stack:
        is_large = _LARGE < size(Const(item)) < math.inf
        extents = [_Stack.of(INT, frames) for _ in item.shape if is_large]
        return _Stack(Var(Type((frames, *item.shape), item.dtype), "stack"), item, extents)

    @property
    def arrays(self) -> list[Var]:
        return [self.array, *(x.array for x in self.extents)]

    def get(self, position: Atom, type: Type, out: Writer) -> Var:
        sizes = [x.get(position, INT, out) for x in self.extents]
        item = out.add("get", [self.array, *self._starts(position)], type, **self._box)
        if sizes:
            _mean(out, "view", [self.array, position, *sizes], self._window)
        return item

    def set(self, position: Atom, item: Atom, out: Writer) -> list[Var]:
        sizes = [_true_size(item, axis, out) for axis in range(len(self.extents))]
        out.add("set", [self.array, item, *self._starts(position)], self.array.type, **self._box)
        array = out.ops[-1].outputs[0]
        if sizes:
            arguments = *self._window, Hole(2 + len(sizes)), True, ()
            _mean(out, "store", [self.array, position, *sizes, item], arguments)
        return [array, *(x.set(position, n, out)[0] for x, n in zip(self.extents, sizes))]

    def _starts(self, position: Atom) -> list[Atom]:
        return [position, *[_ZERO] * self.item.ndim]

    @property
    def _box(self) -> dict[str, object]:
        return {"sizes": (1, *self.item.shape), "drop": (0,)}

    @property
    def _window(self) -> tuple[object, ...]:
        """Onto an item, for a meaning whose inputs are the stack, a position and the sizes."""
        rank = self.item.ndim
        axes = [(Hole(1), 1, None), *((0, 1, Hole(2 + axis)) for axis in range(rank))]
        box = "box", axes, tuple(range(1, rank + 1)), (1, *self.item.shape)
        return Hole(0), self.array.type.shape, [box]


def _true_size(array: Atom, axis: int, out: Writer) -> Atom:
    capacity = out.apply(lax.add_p, integer(array.type.shape[axis]), _ZERO)
    _mean(out, "extent", [array], (Hole(0), axis))
    return capacity


def _mean(out: Writer, rule: str, inputs: list[Atom], arguments: object) -> None:
    op = out.ops[-1]
    sized = Op("sized", inputs, op.outputs, {"rule": rule, "arguments": arguments})
    op.meaning = Meaning(sized, [op], None)


class _Machine:
    """calling: the block that each call leaves. It gives the callee's depth, its arguments, and
    an item for each stack. The stack with the key None has the number of the call.
    """

    def __init__(self, loop: Op, recursion: Recursive, sites: dict[Op, _Site]) -> None:
        self.loop, self.recursion, self.sites = loop, recursion, sites
        items: dict[Hashable, Type] = {None: INT}
        items |= {key: var.type for site in sites.values() for key, var in site.frame.items()}
        sizes = (math.prod(dtypes.sample_shape(x.shape)) * x.dtype.itemsize for x in items.values())
        self.room = recursion.room(sum(sizes))
        self.stacks = {key: _Stack.of(x, self.room.frames) for key, x in items.items()}
        self.calling = self._block([recursion.depth, *carried(loop), *map(Var, items.values())])

    def _block(self, like: Sequence[Var]) -> Op:
        return Op("block", [], list(map(fresh, like)), {}, [Block()], self.loop.location)

    def write(self) -> None:
        body, out, count = self.loop.blocks[0], Writer(), len(carried(self.loop))
        self.calling.blocks[0].ops = self._until_a_call()
        out.ops.append(self.calling)
        depth, *values = self.calling.outputs
        if self.room.overflow:
            fits = out.apply(lax.le_p, depth, integer(self.room.frames))
            out.ops.append(Op("check", [fits, depth], attrs={"failure": self.room.overflow}))
        top, stacks = out.apply(lax.sub_p, depth, _ONE), self.stacks.values()
        pushed = [x for each, item in zip(stacks, values[count:]) for x in each.set(top, item, out)]
        arrays = [array for stack in stacks for array in stack.arrays]
        body.ops = out.ops
        close(self.loop, body, [TRUE, *values[1:count], depth, *pushed])
        body.params += [self.recursion.depth, *arrays]
        self.loop.inputs += [_ZERO, *(Const(array.type) for array in arrays)]

    def _until_a_call(self) -> list[Op]:
        depth, returns, out = self.recursion.depth, self.recursion.returns, Writer()
        entered = self._block([depth, *returns.outputs])
        entered.blocks[0].ops = _Copy(self, entered, {}).ops(self.loop.blocks[0].ops)
        out.ops.append(entered)
        if not returns.outputs:
            return [*out.ops, Op("unreachable")]
        first = self._while_callers_wait(entered, out)
        params, outputs = ([Var(BOOL, "going"), *map(fresh, entered.outputs)] for _ in range(2))
        trip, body = Writer(), Block(params)
        unwinding = Op("while", first, outputs, {"unroll": None}, [body], self.loop.location)
        resumed = self._resume(params[1], params[2:], trip)
        following = self._while_callers_wait(resumed, trip)
        body.ops = trip.ops
        close(unwinding, body, following)
        return [*out.ops, unwinding, Op("exit", [*outputs[2:]], attrs={"target": returns})]

    def _while_callers_wait(self, returned: Op, out: Writer) -> list[Atom]:
        return [out.apply(lax.gt_p, returned.outputs[0], _ZERO), *returned.outputs]

    def _resume(self, depth: Var, results: Sequence[Var], out: Writer) -> Op:
        """Go on in the caller. The op gives its depth and its results, if it returns in turn."""
        resumed, top = self._block([depth, *results]), out.apply(lax.sub_p, depth, _ONE)
        number = self.stacks[None].get(top, INT, out)

        def after(call: Op, site: _Site) -> list[Op]:
            popped = Writer()
            renamed: Renaming = {
                var: self.stacks[key].get(top, var.type, popped) for key, var in site.frame.items()
            }
            own = popped.apply(lax.sub_p, depth, integer(call.attrs["frames"]))
            renamed |= {self.recursion.depth: own, **dict(zip(call.outputs, results))}
            return popped.ops + _Copy(self, resumed, renamed).rests(site.rests)

        def dispatch(sites: list[tuple[Op, _Site]]) -> list[Op]:
            if len(sites) == 1:
                return after(*sites[0])
            low, high, test = sites[: len(sites) // 2], sites[len(sites) // 2 :], Writer()
            is_low = test.apply(lax.lt_p, number, integer(high[0][1].number))
            arms = [Block(ops=dispatch(half)) for half in (low, high)]
            branch = Op("if", [is_low], [], {}, arms, self.loop.location)
            return [*test.ops, branch, Op("unreachable")]

        resumed.blocks[0].ops = dispatch(list(self.sites.items()))
        out.ops.append(resumed)
        return resumed


class _Copy:
    """Copies part of an activation, in which a call and a return become exits.

    returned: where a return goes. copies: the latest of each op. reached: by an exit.
    """

    def __init__(self, machine: _Machine, returned: Op, renamed: Renaming) -> None:
        self.machine, self.returned, self.renamed = machine, returned, renamed
        self.copies: dict[Op, Op] = {}
        self.reached: set[Op] = set()

    def read(self, atoms: Sequence[Atom]) -> list[Atom]:
        return [self.renamed.get(atom, atom) for atom in atoms]

    def define(self, variables: Sequence[Var]) -> list[Var]:
        self.renamed.update(zip(variables, new := list(map(fresh, variables))))
        return new

    def ops(self, ops: list[Op]) -> list[Op]:
        out: list[Op] = []
        for position, op in enumerate(ops):
            out.append(self._call(op) if op in self.machine.sites else self._op(op))
            if out[-1].name == "exit" or self._is_dead_end(out[-1]):
                ops = ops[: position + 1]
                break
        for op, copy in zip(ops, out):
            copy.meaning = self._meaning(op.meaning, ops)
        return [*out, Op("unreachable")] if out[-1].blocks else out

    def _is_dead_end(self, op: Op) -> bool:
        return op.name in ("block", "if") and op not in self.reached

    def _op(self, op: Op) -> Op:
        attrs = {**op.attrs}
        attrs.update({k: self.read([x])[0] for k, x in attrs.items() if isinstance(x, Var)})
        copy = self.copies[op] = Op(op.name, self.read(op.inputs), [], attrs, [], op.location)
        if op.name == "exit" and attrs["target"] is self.machine.recursion.returns:
            copy.inputs[:0] = self.read([self.machine.recursion.depth])
            attrs["target"] = self.returned
        elif "target" in attrs:
            attrs["target"] = self.copies.get(attrs["target"], attrs["target"])
            self.reached.add(attrs["target"])
        copy.blocks = [Block(self.define(x.params), self.ops(x.ops)) for x in op.blocks]
        copy.outputs = self.define(op.outputs)
        return copy

    def _meaning(self, meaning: Meaning | None, copied: list[Op]) -> Meaning | None:
        if meaning is None:
            return None
        otherwise, op = self._meaning(meaning.otherwise, copied), meaning.op
        if not all(x in self.copies and x in copied for x in meaning.replaces):
            return otherwise
        op = dataclasses.replace(op, inputs=self.read(op.inputs), outputs=self.read(op.outputs))  # type: ignore[arg-type]
        return Meaning(op, [self.copies[x] for x in meaning.replaces], otherwise)

    def _call(self, op: Op) -> Op:
        site = self.machine.sites[op]
        frame: dict[Hashable, Atom] = {None: integer(site.number), **site.frame}
        items = [frame.get(key) or Const(x.item) for key, x in self.machine.stacks.items()]
        attrs = {"target": self.machine.calling}
        return Op("exit", self.read(op.inputs + items), attrs=attrs, location=op.location)

    def rests(self, rests: list[_Rest]) -> list[Op]:
        """Each op around the call becomes a `block` of what is left of it."""
        for op, _ in rests[1:]:
            outputs = list(map(fresh, carried(op)))
            self.copies[op] = Op("block", [], outputs, location=op.location)
        ops = self.ops(rests[0].ops)
        for op, following in rests[1:]:
            if (left := self.copies[op]) in self.reached:
                left.blocks = [Block(ops=ops)]
                ops = [left, *self._after(op, left.outputs), *self.ops(following)]
        return ops

    def _after(self, op: Op, values: list[Var]) -> list[Op]:
        """The trips that are left, if it is a loop."""
        if op.name not in LOOPS:
            self.renamed.update(zip(op.outputs, values))
            return []
        before, trip, body = Writer(), Writer(), op.blocks[0]
        loop = self.copies[op] = Op(op.name, [*values], [], {**op.attrs}, [], op.location)
        count, counter = self.read([op.inputs[0], body.params[0]])
        params = self.define(body.params)
        if op.name == "for":
            done = before.apply(lax.add_p, counter, _ONE)
            loop.inputs.insert(0, before.apply(lax.sub_p, count, done))
            self.renamed[body.params[0]] = trip.apply(lax.add_p, params[0], done)
        loop.blocks = [Block(params, trip.ops + self.ops(body.ops))]
        loop.outputs = self.define(op.outputs)
        return [*before.ops, loop]
