"""How a kernel fails. It leaves at once, unless the Program has something left to do."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from tostatic.backends.kernel import threads
from tostatic.backends.kernel.code import BOOL, FUEL, INDEX, Flag, Index, Value
from tostatic.backends.kernel.links import Links
from tostatic.ir.failures import ACCIDENT, CODE_BITS, CODE_MASK, Overflow
from tostatic.ir.program import Location, Op
from tostatic.runtime.plan import Standing, Stop

END = "end"


class Status:
    """value: as `ir/failures.py` has it. The detail of an accident is its place in `accidents`.

    taken: the interrupts that handlers have dealt with.
    """

    def __init__(self, links: Links, failures: Sequence[Op], handled: Sequence[object]) -> None:
        self.links, self.code = links, links.code
        self.codes = {op: code for code, op in enumerate(failures, 1)}
        self.value, self.taken = self.code.cell(INDEX, 0), self.code.cell(INDEX, 0)
        self.accidents: list[Location | None] = []
        self.may_outgrow = any(isinstance(Stop.of(op).failure, Overflow) for op in failures)
        self._lingering = {
            op
            for op, stop in zip(failures, map(Stop.of, failures))
            if (stop.standing is Standing.ALL and not isinstance(stop.failure, Overflow))
            or any(op.attrs.get("failure") is failure for failure in handled)
        }

    def is_sound(self) -> Flag:
        return self.value.get().equals(0) if self._lingering else True

    def lingers(self, op: Op) -> bool:
        """Whether the Program goes on after it has failed, to a handler or for its writes."""
        return op in self._lingering

    def fail(self, op: Op, detail: Index = 0) -> None:
        """Only the first failure counts."""
        code, is_first = self.code, self.is_sound()
        new = detail * 2**CODE_BITS + self.codes[op]
        self.value.set(code.select(is_first, new, self.value.get()))
        if not self.lingers(op):
            code.jump_if(is_first, END)

    def give_up(self, location: Location | None) -> None:
        """For want of memory, or by a fault of ours."""
        self.value.set(len(self.accidents) * 2**CODE_BITS + ACCIDENT)
        self.accidents.append(location)
        self.code.jump_if(True, END)

    def poll(self, loop: Op, after: str) -> None:
        """Leave the loop if Ctrl-C has come."""
        code = self.code
        with code.when(code.fuel.get() < 0, is_seldom=True):
            code.fuel.set(FUEL)
            with code.when(self.links.support("poll", BOOL, self.taken.get()), is_seldom=True):
                self.fail(loop)
                code.jump_if(True, after)

    def interrupted(self, op: Op) -> Flag:
        answer: Flag = False
        for loop, number in self.codes.items():
            if loop.attrs.get("failure") is op.attrs["of"]:
                answer = answer | (self.value.get() & CODE_MASK).equals(number)
        if op.attrs["is_handled"]:
            with self.code.when(answer, is_seldom=True):
                self.taken.set(self.taken.get() + 1)
                self.value.set(0)
        return answer

    @contextlib.contextmanager
    def shared(self, length: Index, work: Index, listens: bool) -> Iterator[threads.Chunk]:
        """As `threads.shared`, for a body that may fail. The failure of the earliest chunk.totals.

        No failure inside it may linger.
        """
        code, outer, taken = self.code, (self.value, self.taken, self._lingering), self.taken.get()
        statuses = code.reserve(f"[{threads.CHUNKS} x i64]")
        with threads.shared(code, length, work, math.inf, listens) as chunk:
            self.value, self.taken, self._lingering = (
                code.cell(INDEX, 0),
                code.cell(INDEX, taken),
                set(),
            )
            place = code.offset(statuses, 8 * chunk.number)
            with code.apart():
                yield chunk
            code.jump(END)
            code.start(END)
            code.set_field(place, 0, self.value.get())
        self.value, self.taken, self._lingering = outer
        with code.loop(chunk.total) as number:
            status = code.field(code.offset(statuses, 8 * number), 0, INDEX)
            with code.when(status.differs(0), is_seldom=True):
                self.value.set(status)
                code.jump_if(True, END)

    def final(self) -> Value:
        value = self.value.get()
        return self.code.select(value.equals(0), self.taken.get() * 2**CODE_BITS, value)
