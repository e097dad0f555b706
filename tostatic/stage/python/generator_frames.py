"""The frames of a generator: one that pushes all its items, and one that makes a single step."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, NoReturn

import jax

from tostatic.errors import Refusal
from tostatic.runtime.storage import UNBOUND
from tostatic.stage.core import calls, choices, flow, heap, operations, provenance
from tostatic.stage.core.records import Record, record
from tostatic.stage.core.trace import Flag
from tostatic.stage.host import iterators
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Request
from tostatic.stage.numbers import scalars
from tostatic.stage.python import clean_ups, frame
from tostatic.stage.python.frame import Body, Frame
from tostatic.transpile.plain import Handler, Thunk


class PushingFrame(Frame):
    """A `yield` calls the consumer, which is the body of the loop over the generator."""

    def __init__(self, consumer: iteration.Body, own: Thunk, free: Thunk) -> None:
        super().__init__(own, free)
        self.consumer = consumer

    def emit(self, value: object) -> None:
        self.consumer(value)

    def emit_all(self, items: object) -> object:
        is_users = not provenance.is_our_module(self.scope.globals.get("__name__", ""))
        if is_users and isinstance(items := choices.narrow(items), iterators.OutsideIterator):
            return items.delegated_to(self.consumer)
        return iteration.each(items, self.consumer)


@record
class Point(Record):
    """Where a generator stands. Points do not merge, so only those that are reached are staged."""

    number: int
    static = ("number",)


RUNNING = START = Point(0)
FINISHED = Point(-1)


def is_among(point: object, numbers: Container[int]) -> Flag:
    """A branch on the answer narrows `point`, and each choice that goes with it."""
    sides: dict[bool, list[Flag]] = {True: [], False: []}
    for flag, option in choices.open_options(point):
        sides[option.number in numbers].append(flag)
    if not all(sides.values()):
        return bool(sides[True])
    answer: Any = jax.lax.bitwise_not(functools.reduce(jax.lax.bitwise_or, sides[False]))
    answer.implies = {
        side: [(x, False) for x in sides[not side]] + [(x, True) for x in own if not own[1:]]
        for side, own in sides.items()
    }
    return answer


class Step(NamedTuple):
    """point: where it resumes. kept: the generator's hidden variables.

    suspend: leaves the step, and is given the point and the item.
    """

    code: types.CodeType
    point: object
    request: Request
    kept: object
    suspend: Callable[[Point, object], NoReturn]


class _Part(NamedTuple):
    """A block that holds these points."""

    run: Thunk
    points: range

    def __call__(self) -> object:
        return self.run()


class SteppingFrame(Frame):
    """The hooks of `transpile/resuming.py`.

    A construct that holds the point is staged twice: from there on, and afresh. So only the rest
    of a trip is copied, and a pipeline of generators has one copy of each.

    ends: where each loop goes when it has no item left. clean_ups: how many lie around us.
    """

    exc_info = staticmethod(lambda: calls.call(sys.exc_info))

    def __init__(self, step: Step, own: Thunk, free: Thunk) -> None:
        super().__init__(own, free)
        self.step, self.kept = step, step.kept
        self.now = heap.born(heap.Places(point=step.point))
        self.ends: list[flow.Target] = []
        self.clean_ups = 0

    def part(self, run: Thunk, first: int, stop: int) -> _Part:
        return _Part(run, range(first, stop))

    def reaches(self, last: int) -> object:
        return scalars.boolean(self._is_among(range(last + 1)))

    def _is_among(self, numbers: Container[int]) -> Flag:
        return is_among(heap.read(self.now, "point"), numbers)

    def _if_running(self, then: Thunk, otherwise: Thunk | None = None) -> object:
        return flow.branch(self._is_among([RUNNING.number]), then, otherwise)

    def _resume_in(self, ways: Sequence[tuple[object, Any]], otherwise: Thunk | None) -> object:
        """Take the way whose block holds the point, if there is one."""
        for position, (block, resume) in enumerate(ways):
            if isinstance(block, _Part):
                rest = functools.partial(self._resume_in, ways[position + 1 :], otherwise)
                return flow.branch(self._is_among(block.points), resume, rest)
        return otherwise and otherwise()

    # Yields

    def suspend(self, number: int, item: Thunk) -> object:
        self._if_running(lambda: self._leave(number, item()))
        self._arrive()
        return self.step.request.delivered()

    def delegate(self, number: int, iterator: object) -> object:
        """`yield from iterator`."""

        def run(finished: flow.Target) -> None:
            def end(result: object) -> NoReturn:
                raise flow.Jump(finished, result)

            def ask(request: Request) -> None:
                self._leave(number, iteration.step(iterator, end, request))

            def forward() -> None:
                self._arrive()
                if self.step.request.closes:
                    iteration.close(iterator)
                    self.step.request.delivered()
                if self.step.request is not iteration.NEXT:
                    ask(self.step.request)

            self._if_running(lambda: None, forward)
            ask(iteration.NEXT)

        return flow.block(run)

    def _leave(self, number: int, item: object) -> NoReturn:
        heap.write(self.now, "point", point := Point(number))
        if self.clean_ups:
            clean_ups.note_suspended(self.step.code)
        self.step.suspend(point, item)

    def _arrive(self) -> None:
        heap.write(self.now, "point", RUNNING)
        if self.clean_ups:
            clean_ups.note_resumed()

    def unsteppable(self) -> NoReturn:
        what = "a `yield` in this place, in a generator that is advanced step by step"
        raise Refusal(what, "Give it a statement of its own, outside any `finally`.")

    # Branches and loops

    def resume_if(self, test: Thunk, then: Thunk, otherwise: Thunk | None) -> None:
        ways = [(then, then), (otherwise, otherwise)]
        self._resume_in(ways, lambda: self.if_(test(), then, otherwise))

    def _loop(self, repeat: Callable[[Any], object], body: Body, otherwise: Thunk | None) -> None:
        def resumed(trip: Thunk, end: flow.Target) -> None:
            self.ends.append(end)
            try:
                self._resume_in([(body, trip)], None)
                self._if_running(lambda: repeat(trip))
            finally:
                self.ends.pop()

        super()._loop(lambda trip: flow.block(functools.partial(resumed, trip)), body, otherwise)

    def item(self, iterator: object) -> object:
        return iteration.step(iterator, self.end_loop)

    def end_loop(self, _: object = None) -> NoReturn:
        raise flow.Jump(self.ends[-1])

    # Exceptions

    def try_(
        self, body: Thunk, handlers: list[Handler], otherwise: Thunk | None, final: Thunk | None
    ) -> None:
        blocks = [body, otherwise, *(handler for _, _, handler in handlers)]
        cleans_up = any(isinstance(block, _Part) for block in blocks) and (
            final is not None or any(frame.takes(x[0], GeneratorExit) for x in handlers)
        )
        self.clean_ups += cleans_up
        try:
            super().try_(body, handlers, otherwise, final and (lambda: self._if_running(final)))
        finally:
            self.clean_ups -= cleans_up

    def _handle(self, body: Thunk, handlers: list[Handler], otherwise: Thunk | None) -> None:
        ways = [(x, functools.partial(self._resume_except, x, name)) for _, name, x in handlers]
        afresh = functools.partial(super()._handle, body, handlers, otherwise)
        self._resume_in([*ways, (otherwise, otherwise)], afresh)

    def _run_except(self, handler: Thunk, name: str | None, error: BaseException) -> None:
        if isinstance(handler, _Part):
            heap.write(self.kept, f"error_{handler.points}", error)
        super()._run_except(handler, name, error)

    def _resume_except(self, handler: Any, name: str | None) -> None:
        def run(error: Any) -> None:
            if error is UNBOUND:  # It cannot be, at a point in the handler.
                raise flow.Dead
            self._run_except(handler, name, error)

        choices.split(heap.read(self.kept, f"error_{handler.points}"), run)

    def manager(self, value: object) -> object:  # type: ignore[override]
        """Those that we stage as a scope cannot stay in force while the consumer runs."""
        for _, option in choices.open_options(value):
            is_scope = provenance.is_ours(option) or provenance.is_scope_of_jax(option)
            methods = (operations.special(option, name) for name in ("__enter__", "__exit__"))
            if is_scope or not all(methods):
                what = "this context manager around a `yield`, in a generator that is advanced"
                raise Refusal(f"{what} step by step", "Yield after the `with` block.")
        return value
