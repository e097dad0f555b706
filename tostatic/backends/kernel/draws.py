"""Random draws. A kernel tries these ways in turn, and each gives what plain code would get.

1. A retry reads what an earlier try has drawn.
2. A sampler works on the generator's state.
3. The kernel calls the method.
4. It asks the host, which also deals with whatever has gone wrong. Outside loops, it always does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tostatic.backends.kernel import draw_sites, samplers
from tostatic.backends.kernel.arrays import Array, View, constant
from tostatic.backends.kernel.boundary import Boundary, Result
from tostatic.backends.kernel.code import BOOL, INDEX, POINTER, TYPES, Flag, Value
from tostatic.backends.kernel.draw_calls import Binding, is_set, lasting, operands_of
from tostatic.backends.kernel.draw_sites import DrawSite
from tostatic.backends.kernel.status import Status
from tostatic.ir.program import Op
from tostatic.runtime import replay, steps
from tostatic.runtime.host_functions import Draw, HostFunction
from tostatic.runtime.plan import Stop

_TAG = np.dtype(np.uint32)
_FUEL = 16  # For each number.


class Draws:
    """era: it counts the user's host calls, which may give a generator another state."""

    def __init__(self, boundary: Boundary, status: Status) -> None:
        self.boundary, self.status = boundary, status
        self.era = lasting(boundary.code, INDEX)
        self.may_outgrow = any(Stop.of(op).may_outgrow for op in status.codes)

    def instead_of(self, op: Op, arrays: Sequence[Array]) -> list[Array] | None:
        """The results of a host call, if it is a draw."""
        function: HostFunction = op.attrs["function"]
        if function.is_users:
            self.era.set(self.era.get() + 1)
        if not isinstance(function.build, Draw) or function.jax_arrays or not function.types:
            return None
        return _Writer(self, op, function.build, list(map(self._in_memory, arrays))).results()

    def _in_memory(self, array: Array) -> Array:
        """In C order, as XLA would give it: the order can change what is drawn."""
        is_fit = not array.ndim or (array.ndim == 1 and isinstance(array, View))
        return array if is_fit else self.boundary.memory.packed(array)


class _Writer:
    """Writes one draw, which gives one array or some numbers. count: of the numbers in all."""

    def __init__(self, draws: Draws, op: Op, draw: Draw, arrays: Sequence[Array]) -> None:
        self.draws, self.op, self.draw, self.arrays = draws, op, draw, arrays
        self.boundary, self.function = draws.boundary, op.attrs["function"]
        self.code, self.links = self.boundary.code, self.boundary.links
        self.types = [x.type for x in op.outputs[: len(op.outputs) - self.function.catches]]
        self.is_sound, self.is_made = draws.status.is_sound(), self.code.cell(BOOL, False)
        self.operands = operands_of(draw, arrays) if self.boundary.memory.loops else None
        self.count = sum(math.prod(x.shape) for x in self.types)
        self.is_small = (
            0 < self.count <= replay.LONGEST_DRAW
            and not self.function.is_padded
            and all(x.dtype == self.types[0].dtype and x.dtype.kind in "iuf" for x in self.types)
        )
        self.sampling = self._sampling() if self.is_small else None
        self.site = DrawSite(self.function, draw, self.sampling and self.sampling.source.find)

    def _sampling(self) -> samplers.Sampling | None:
        if self.operands is None:
            return None
        values: list[object] = []
        for index, part in enumerate(self.draw.parts[1:], 1):
            if (operand := self.operands.get(index)) and not operand.array.ndim:
                values.append(operand.array.item())
            elif draw_sites.is_constant(part):
                values.append(part(steps.Run(())))
            else:
                return None
        return samplers.sampling(self.code, self.draw, values, self.types[0].dtype)

    def results(self) -> list[Array]:
        if self.operands is not None:
            if self.sampling or (self.is_small and not any(x.shape for x in self.types)):
                return self._numbers()
            if len(self.types) == 1 and self.types[0].shape:
                return self._array()
        return self._ask()

    def _bind(self) -> Binding:
        era = self.draws.era.get()
        return Binding(self.boundary, self.site, self.arrays, self.operands or {}, era)

    def _ask(self, answer: Value | None = None) -> list[Array]:
        """answer: the list that the host would give, or null."""
        is_padded, fail = (
            self.function.is_padded,
            functools.partial(self.draws.status.fail, self.op),
        )
        results = [
            Result(x.type.dtype, x.type.shape, (is_padded,) * x.type.ndim) for x in self.op.outputs
        ]
        operands = [*self.arrays, constant(self.is_made.get())]
        is_enabled = self.is_sound if answer is None else ~is_set(answer) & self.is_sound
        return self.boundary.ask(
            self.site.finish, operands, results, fail, is_enabled, True, answer
        )

    def _require(self, otherwise: str, flag: Flag) -> None:
        if flag is not True:
            self.code.jump_if(~self.code.typed(flag, BOOL), otherwise, is_seldom=True)

    def _array(self) -> list[Array]:
        """It becomes the kernel's own. If it must be recorded, the host makes the call."""
        code, links, (type,) = self.code, self.links, self.types
        answer = code.cell(POINTER, Value(code, "null", POINTER))
        with code.when(self.is_sound):
            binding = self._bind()
            with code.when(~is_set(binding.marks)):
                outcome = binding.call()
                self.is_made.set(True)
                described = links.object(type.dtype), type.ndim, code.listed(type.shape)
                is_padded = int(self.function.is_padded)
                with code.when(links.support("is_new", BOOL, outcome, *described, is_padded)):
                    items = links.support("new_list", POINTER)
                    for item in (outcome, *[links.object(np.asarray(-1))] * self.function.catches):
                        links.support("push", None, items, item)
                    with code.when(~links.support("has_length", BOOL, items, len(self.op.outputs))):
                        self.boundary.memory.on_exhaustion()
                    binding.clear(draw_sites.OUTCOME)
                    answer.set(items)
        return self._ask(answer.get())

    def _numbers(self) -> list[Array]:
        code, dtype, shape = self.code, self.types[0].dtype, self.types[0].shape
        view = self.boundary.memory.new(dtype, shape or (self.count,))
        self.flat = View.dense(view.storage, view.address, dtype, (self.count,))
        drawn, by_host, done = code.label(), code.label(), code.label()
        require, caught = functools.partial(self._require, by_host), code.cell(INDEX, -1)
        with code.apart():
            require(self.is_sound)
            binding = self._bind()
            code.spend(self.count * _FUEL)
            # One that cannot outgrow anything may still be the retry of one that has.
            with code.when(self.draws.may_outgrow or is_set(binding.marks), is_seldom=True):
                self._recall(binding.marks, done, by_host)
            if self.sampling:
                with code.apart():
                    self._sample(self.sampling, binding, otherwise := code.label())
                code.jump(drawn)
                code.start(otherwise)
            with code.apart():
                require(not shape)
                if not shape:
                    outcome = binding.call()
                    self.is_made.set(True)
                    binding.unbox_all(outcome, self.flat, require)
            code.jump(drawn)
            code.start(drawn)
            if self.draws.may_outgrow:
                self._record(binding.marks)
        code.jump(done)
        code.start(by_host)
        with code.apart():
            given = self._ask()
            if self.function.catches:
                caught.set(given.pop().item())
            for index, array in enumerate(given):
                view.fill(array) if shape else view.put([index], array.item())
        code.jump(done)
        code.start(done)
        results = [view] if shape else [constant(view.at([k])) for k in range(self.count)]
        return [*results, *[constant(caught.get())] * self.function.catches]

    def _sample(self, sampling: samplers.Sampling, binding: Binding, otherwise: str) -> None:
        code, links, require = self.code, self.links, functools.partial(self._require, otherwise)
        require(sampling.sampler.is_valid(*sampling.parameters))
        require(is_set(binding.state))
        if sampling.source.needs_lock:
            lease = code.reserve("[4 x ptr]")
            code.head.append(f"store ptr null, {lease}")
            with code.when(~is_set(code.field(lease, 0)), is_seldom=True):
                places = draw_sites.LOCK, draw_sites.ACQUIRE, draw_sites.RELEASE
                links.support("lease", None, lease, binding.state, *map(binding.item, places))
                require(is_set(code.field(lease, 0)))
        else:
            require(links.support("has_gil", BOOL))
        owner = functools.partial(binding.item, draw_sites.OWNER)
        source = sampling.source(links, binding.state, owner, require)
        with code.loop(self.count) as index:
            self.flat.put([index], sampling.sampler.draw(source, *sampling.parameters))
        source.commit()

    # The tape, which `runtime/replay.py` describes

    def _span(self, marks: Value) -> tuple[Value, Value]:
        start = self.code.field(marks, 0)
        return start, self.code.offset(start, replay.WIDTH * self.count)

    def _recall(self, marks: Value, done: str, by_host: str) -> None:
        """It goes on only if there is nothing to recall, and room to record."""
        code, dtype, (start, end) = self.code, self.flat.dtype, self._span(marks)

        def is_within(mark: int) -> Value:
            return code.pure(BOOL, f"icmp ule {end}, {code.field(marks, 8 * mark).name}")

        with code.when(is_within(1)):
            tag = code.step(_TAG, f"load i32, {code.offset(start, replay.TAG_AT)}")
            self._require(by_host, tag.equals(replay.tag_of(self.function)))
            with code.loop(self.count) as index:
                place = code.offset(start, index * replay.WIDTH)
                self.flat.put([index], code.step(dtype, f"load {TYPES[dtype]}, {place}, align 1"))
            code.set_field(marks, 0, end)
            code.jump_if(True, done)
        self._require(by_host, is_within(2))

    def _record(self, marks: Value) -> None:
        code, (start, end) = self.code, self._span(marks)
        tag = code.typed(replay.tag_of(self.function), _TAG)
        code.do(f"store {tag}, {code.offset(start, replay.TAG_AT)}")
        with code.loop(self.count) as index:
            place = code.offset(start, index * replay.WIDTH)
            code.do(f"store {self.flat.at([index])}, {place}, align 1")
        code.set_field(marks, 0, end)
