"""Writes a Program with no jumps as one function of LLVM's IR."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tostatic.backends.kernel import branches, flow, linalg, loops, sites, tables, windows
from tostatic.backends.kernel.arrays import Array, Dims, View, constant
from tostatic.backends.kernel.boundary import Boundary, Result
from tostatic.backends.kernel.calls import Call, index
from tostatic.backends.kernel.code import BOOL, INDEX, Code, Index, Unsupported, most, same
from tostatic.backends.kernel.draws import Draws
from tostatic.backends.kernel.facts import Facts
from tostatic.backends.kernel.links import Links
from tostatic.backends.kernel.memory import SLOT, Memory
from tostatic.backends.kernel.status import END, Status
from tostatic.ir import meanings
from tostatic.ir.meanings import Cut, Hole
from tostatic.ir.ops import LOOPS
from tostatic.ir.program import Atom, Block, Const, Layout, Location, Op, Program, Var
from tostatic.passes.rewriting import is_undefined

ENTRY = "kernel"
_LONGEST_FORMULA = 64


class Module(NamedTuple):
    """links: the table that it reads. accidents: the places where it may give up.

    shared: the loops whose trips threads share.
    """

    text: str
    links: Links
    accidents: list[Location | None]
    shared: list[Op]


def emit(
    program: Program, failures: Sequence[Op], layouts: Mapping[Var, Layout], largest: float
) -> Module:
    lessons, facts = flow.Lessons(), Facts(program)
    while True:
        emitter, count = _Emitter(program, failures, lessons, facts, Code(largest)), lessons.count
        try:
            emitter.function(layouts)
        except Unsupported as error:
            if lessons.count == count:
                raise Unsupported(error.args[0], emitter.location) from None
        if lessons.count == count:
            return Module(emitter.text(), emitter.links, emitter.status.accidents, emitter.shared)


class _Emitter:
    """numbers: the values with no axes. outside: the caller's arrays that are written to.

    exact: the arrays that Python is to get with their true sizes.
    """

    def __init__(
        self,
        program: Program,
        failures: Sequence[Op],
        lessons: flow.Lessons,
        facts: Facts,
        code: Code,
    ) -> None:
        self.program, self.lessons, self.facts = program, lessons, facts
        self.code, self.location = code, program.root.location
        self.links = Links(self.code)
        ops = list(program.body.walk())
        handled = [op.attrs["of"] for op in ops if op.attrs.get("is_handled")]
        self.status = Status(self.links, failures, handled)
        self.memory = Memory(self.links, self._give_up)
        self.boundary = Boundary(self.memory, self._give_up)
        self.draws = Draws(self.boundary, self.status)
        self.numbers: dict[Atom, Array] = {}
        self.outside: dict[Var, View] = {}
        self.shared: list[Op] = []
        self.shared_loop: Op | None = None
        self.exact = {op.outputs[0] for op in ops if tables.name_of(op) == "exact"}

    def _give_up(self) -> None:
        self.status.give_up(self.location)

    def function(self, layouts: Mapping[Var, Layout]) -> None:
        program, written = self.program, self.facts.written(self.program.root)
        for position, var in enumerate(program.inputs):
            layout, dims = layouts.get(var, Layout()), list[Index](var.type.shape)
            for axis, size in enumerate(layout.sizes):
                if size:
                    dims[axis] = self.code.size(index(self.numbers[size]), var.type.shape[axis])
            view = self.boundary.input(
                position, var.type.dtype, tuple(dims), layout, var in written
            )
            self.define(var, view)
            if var in written:
                self.outside[var] = view
        results, last = self.block(program.body), program.body.ops[-1].inputs
        self.boundary.give(
            [self._for_python(x, array or self.read(x)) for x, array in zip(last, results)]
        )
        self.code.jump(END)
        self.code.start(END)
        count = len(self.memory.slots)
        self.code.forget()
        self.links.support("finish", None, self.code.slots, count, self.status.final())

    def text(self) -> str:
        code, size = self.code, SLOT * len(self.memory.slots)
        families = self.memory.families()
        base = len(families)
        return "\n".join(
            [
                f"define void @{ENTRY}(ptr %run, ptr %call, ptr %table) nounwind {{",
                f"%slots = alloca [{size} x i8], align 8",
                *code.head,
                f"call void @llvm.memset.p0.i64(ptr %slots, i8 0, i64 {size}, i1 false)",
                *code.lines,
                "ret void\n}",
                "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
                *code.outside,
                *(f"!{tag} = !{{!{base + x}, !{base + x}, i64 0}}" for tag, x in families.items()),
                *(f'!{base + tag} = !{{!"{tag}", !{2 * base}, i64 0}}' for tag in families),
                f'!{2 * base} = !{{!"memory"}}',
            ]
        )

    # Values

    def read(self, atom: Atom) -> Array:
        if isinstance(atom, Const):
            return self.code.once(atom, lambda: self.boundary.constant(atom))
        return self.memory.arrays[atom] if atom.type.shape else self.numbers[atom]

    def define(self, var: Var, array: Array) -> None:
        if var.type.shape:
            dims = map(self.code.size, _short_of_zeros(array), var.type.shape)
            self.memory.arrays[var] = array.fitted(list(dims))
            return
        value, (low, high) = array.item(), self.facts.ranges.get(var, (-(2**63), 2**63))
        if value.constant is None and value.dtype == INDEX:
            value = value.alias()
            value.low, value.top = max(low, value.low), high
            value.gaps = self.facts.gaps.get(var, value.gaps)
            value.high = min(high, most(value)) if low >= 0 and high < 2**62 else value.high
            value.trip = self.shared_loop and self.facts.by_trip(var, self.shared_loop)
        self.numbers[var] = constant(value)

    def _for_python(self, atom: Atom, array: Array) -> Array:
        return array if atom in self.exact else array.fitted(atom.type.shape)

    def block(self, block: Block) -> list[Array | None]:
        """The values of its exit. None stands for one that nobody reads."""
        memory, last, shared = (
            self.memory,
            self.facts.last_uses(block),
            self.facts.shared(block),
        )
        memory.forget([var for var in memory.arrays if var not in last])
        *ops, exit = block.ops
        results: Sequence[Array]
        for op in ops:
            self.location = op.location or self.location
            dead = [var for var in self.facts.used(op) if last[var] is op]
            if op.blocks:
                results = (loops.loop if op.name in LOOPS else branches.branch)(self, op, dead)
            else:
                operands = list(map(self.read, op.inputs))
                memory.in_use = {storage for array in operands for storage in array.reads}
                memory.forget(dead)
                results = _OWN.get(op.name, _Emitter._compute)(self, op, operands)
            for var, array in zip(op.outputs, results):
                if var in last or not var.type.shape:
                    self.define(var, array)
            memory.in_use = set()
            for var in filter(memory.arrays.__contains__, op.outputs):
                array = memory.arrays[var]
                limit = _LONGEST_FORMULA if var not in shared else 1 if array.reads else 4
                limit = 0 if block is self.program.body and last[var] is exit else limit
                if array.cost > limit and self.code.are_bounded(array.dims):
                    del memory.arrays[var]
                    memory.arrays[var] = memory.computed(array)
            if self.boundary.may_hold_gil and not memory.loops:
                self.links.support("let_go", None)
                self.boundary.may_hold_gil = False
        values = [None if is_undefined(atom) else self.read(atom) for atom in exit.inputs]
        memory.forget(list(memory.arrays))
        return values

    # Ops with rules

    def _arguments(self, op: Op, operands: Sequence[Array]) -> Any:
        def fill(hole: Hole | Cut) -> Array:
            if isinstance(hole, Hole):
                return operands[hole.position]
            sizes = (n if isinstance(n, int) else index(operands[n.position]) for n in hole.sizes)
            capacity = op.inputs[hole.array.position].type.shape
            return operands[hole.array.position].fitted(list(map(self.code.size, sizes, capacity)))

        return meanings.filled(op.attrs["arguments"], fill)

    def _call(self, op: Op, operands: Sequence[Array]) -> Call:
        name, params = tables.name_of(op), op.attrs.get("params", op.attrs)
        capacities = [var.type.shape for var in op.outputs]
        shapes: Sequence[Dims] = capacities
        if op.name != "sized":
            if (
                name == "select_n"
                and same(operands[0].dims, operands[1].dims)
                and op.inputs[0].type.dtype == BOOL
            ):
                shapes = [operands[0].dims]  # Beyond those, it chooses the zeros.
                operands = [x.fitted(shapes[0]) for x in operands]
            elif name not in tables.KEEP_ZEROS:
                operands = [x.fitted(atom.type.shape) for x, atom in zip(operands, op.inputs)]
        elif isinstance(arguments := self._arguments(op, operands), dict):
            operands, params = arguments["operands"], arguments["params"]
            shapes = [
                tuple(map(self.code.size, map(index, x), y))
                for x, y in zip(arguments["sizes"], capacities)
            ]
        else:
            operands = arguments
        dtype = op.outputs[0].type.dtype
        return Call(
            self.memory, name, operands, params, shapes, dtype, self._give_up, self._on_host
        )

    def _compute(self, op: Op, operands: Sequence[Array]) -> Sequence[Array]:
        if op.attrs.get("has_room") and isinstance(operands[0], View):
            return [windows.at_element(self.memory, operands[0], *operands[1:])]
        call = self._call(op, operands)
        if call.name == "store":
            return [self._store(op, call, operands)]
        if call.name in tables.UPDATES:
            if op.name == "sized":
                target = self.memory.writable(call.operands[0])
            else:
                path = windows.path_of(call)
                target = windows.buffer_for(call, operands[0], op.inputs[0].type.shape, path)
            tables.UPDATES[call.name](call, target)
            return [target]
        results = tables.RULES[call.name](call)
        return [results] if isinstance(results, Array) else results

    def _store(self, op: Op, call: Call, operands: Sequence[Array]) -> View:
        (array, capacity, path, value, is_enabled, sizes), memory = call.operands, self.memory
        if outside := op.attrs.get("outside"):
            buffer = self.outside[outside]
            if buffer.storage in memory.pinned:
                raise Unsupported("an outside array whose old contents are needed")
            memory.detach(buffer.storage)
        else:
            # An array that has all of its true size never needs more room.
            is_whole = sizes and same(array.dims, sizes := tuple(map(index, sizes)))
            buffer = windows.buffer_for(call, array, sizes if is_whole else capacity, path)
        with self.code.when(True if is_enabled is True else is_enabled.item()):
            target = windows.through(call, buffer, path)
            if update := op.attrs.get("update"):
                given = [target, *operands[len(operands) - len(update.inputs) + 1 :]]
                tables.UPDATES[tables.name_of(update)](self._call(update, given), target)
            else:
                windows.assign(call, target, value)
        return buffer

    # The Program's own

    def _check(self, op: Op, operands: Sequence[Array]) -> list[Array]:
        with self.code.when(~operands[0].item(), is_seldom=True):
            self.status.fail(op, index(operands[1]))
        return []

    def _sound(self, op: Op, _: Sequence[Array]) -> list[Array]:
        return [constant(self.code.typed(self.status.is_sound(), BOOL))]

    def _interrupted(self, op: Op, _: Sequence[Array]) -> list[Array]:
        return [constant(self.code.typed(self.status.interrupted(op), BOOL))]

    def _on_host(
        self, function: Callable[..., Any], arrays: Sequence[Array], like: Sequence[Array]
    ) -> list[Array]:
        results = [Result(x.dtype, x.dims, (False,) * x.ndim) for x in like]
        return self.boundary.ask(lambda given: function(*given), arrays, results, self._give_up)

    def _host_call(self, op: Op, operands: Sequence[Array]) -> list[Array]:
        arrays = list(map(self._for_python, op.inputs, operands))
        if (drawn := self.draws.instead_of(op, arrays)) is not None:
            return drawn
        function, fail = op.attrs["function"], functools.partial(self.status.fail, op)
        results = [
            Result(x.type.dtype, x.type.shape, open_axes or (False,) * x.type.ndim)
            for x, open_axes in itertools.zip_longest(op.outputs, function.open_axes)
        ]
        site = (sites.for_lone_call if function.is_alone else sites.for_host_call)(function)
        if function.feed:
            # Only the user's code can fill an item again, and a loop copies what it carries.
            calls = [x.attrs["function"] for x in self.status.codes if x.name == "host_call"]
            is_lent = sum(call.is_users for call in calls) == 1
            site = sites.for_iterator(function, is_lent)
            results = [x._replace(is_lent=is_lent) for x in results]
        is_sound = self.status.is_sound()
        return self.boundary.ask(site, arrays, results, fail, is_sound, not function.is_alone)

    def _routine(self, op: Op, operands: Sequence[Array]) -> list[Array]:
        function, given = op.attrs["function"], self._arguments(op, operands)
        open_axes = [*function.open_axes, *[()] * len(function.caught)]
        results = [Result(x.type.dtype, x.type.shape, y) for x, y in zip(op.outputs, open_axes)]
        site, fail = sites.for_routine(op), functools.partial(self.status.fail, op)
        if not (ufunc := linalg.loop_for(op, given)):
            answers = self.boundary.ask(site, given, results, fail, self.status.is_sound())
            for position, (leaf, axis) in enumerate(function.picks):
                # So that it is known to be the array's own size. One that overflows is not.
                is_own = axis is not None and (leaf, None) in function.picks
                if is_own and not self.status.may_outgrow:
                    size = answers[function.picks.index((leaf, None))].dims[axis]
                    answers[position] = constant(self.code.typed(size, INDEX))
            return answers
        found, may_have_failed = linalg.run(self.memory, ufunc, op, given)
        flags = [self.code.cell(BOOL, True) for _ in function.caught]
        with self.code.when(may_have_failed, is_seldom=True):  # NumPy knows what to raise.
            answers = self.boundary.ask(site, given, results, fail, self.status.is_sound())
            for flag, answer in zip(flags, answers[len(found) :]):
                flag.set(answer.item())
        return [*found, *(constant(flag.get()) for flag in flags)]


def _short_of_zeros(array: Array) -> list[Index]:
    """Its dims, without the zeros that fill a boundless capacity."""
    pairs = zip(array.dims, (array.nonzero or array).dims)
    return [n if isinstance(size, int) and size > array.code.largest else size for size, n in pairs]


_OWN: dict[str, Callable[[_Emitter, Op, Sequence[Array]], Sequence[Array]]] = {
    "check": _Emitter._check,
    "host_call": _Emitter._host_call,
    "interrupted": _Emitter._interrupted,
    "routine": _Emitter._routine,
    "sound": _Emitter._sound,
}
