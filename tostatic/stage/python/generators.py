"""Generator objects. One that a loop takes whole pushes its items, and any other is stepped."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from tostatic.base import python_internals
from tostatic.errors import Refusal
from tostatic.runtime.storage import CELL, UNBOUND
from tostatic.stage.core import (
    aliases,
    bridges,
    callees,
    calls,
    choices,
    exceptions,
    flow,
    guesses,
    heap,
    operations,
    provenance,
)
from tostatic.stage.core.attempts import PerAttempt
from tostatic.stage.core.callees import Args, Keywords, serves
from tostatic.stage.core.nesting import nest
from tostatic.stage.core.records import Leaving, Record, record
from tostatic.stage.loops import iteration
from tostatic.stage.loops.iteration import Body, End, Request, StagedIterator
from tostatic.stage.python import activations, clean_ups, variables
from tostatic.stage.python.generator_frames import (
    FINISHED,
    START,
    Point,
    PushingFrame,
    Step,
    SteppingFrame,
    is_among,
)
from tostatic.transpile import convert
from tostatic.transpile.convert import Form

Cells = dict[str, types.CellType]


class _Running(PerAttempt):
    """generators: those that are in the middle of a step."""

    def __init__(self) -> None:
        self.generators: list[Generator] = []


_running = _Running()


class Generator(StagedIterator):
    """All its state is in places, so it passes through joins as any object does.

    cells: its variables, in the order of `names`. kept: the hidden ones. position: a `Point`.
    """

    methods = (*StagedIterator.methods, "send", "throw", "close")
    fields = ("function", "cells", "kept", "position")
    real_class = types.GeneratorType

    def __init__(self, function: types.FunctionType, unstarted: Any) -> None:
        """unstarted: a real generator, which has bound the arguments and never runs."""
        self.code = code = function.__code__
        given = inspect.getgeneratorlocals(unstarted)
        self.function, self.position = function, START
        self.cells = tuple(variables.new_cell(x, given.get(x, UNBOUND)) for x in self.names)
        self.kept = heap.born(heap.Places())
        if keywords := inspect.getargs(code).varkw:
            heap.born(given[keywords])
        clean_ups.note_made(heap.born(self))

    @property
    def names(self) -> list[str]:
        code = self.code
        return [
            x
            for x in dict.fromkeys(code.co_varnames + code.co_cellvars)
            if x not in code.co_freevars
        ]

    def sort(self) -> Hashable:
        return id(self.code)

    def blank_for(self, others: Any) -> Generator:
        made = super().blank_for(others)
        made.code, made.is_named = self.code, True
        return made

    def _step(self, frame: Callable[..., object], cells: Cells) -> object:
        function = self.field("function")
        return activations.call(
            function, convert.convert(function, frame, Form.STEP, cells), (), {}, frame
        )

    def _cells(self) -> Cells:
        return dict(zip(self.names, map(choices.single, self.field("cells"))))

    def _may_stop(self) -> bool:
        """Whether a StopIteration is likely enough to leave its code to be worth a handler."""
        names = {"next", "StopIteration"}
        return not names.isdisjoint(self.code.co_names) and not provenance.is_ours(self.function)

    # All the items at once

    def may_push(self) -> bool:
        position = choices.narrow(heap.read(self, "position"))
        return position is START and not guesses.is_dropped(iteration.fusing())

    def push(self, body: Body) -> object:
        if self._has_handlers() or self._may_stop():
            return self.run_inside(body, is_context=False)
        self.take()
        return self._push(body)

    def _has_handlers(self) -> bool:
        return convert.conversion(self.field("function"), Form.PUSH).has_handlers

    def _push(self, consumer: Body) -> object:
        function, frame = self.field("function"), functools.partial(PushingFrame, consumer)

        def start(*values: object) -> object:
            # New cells need no merging where the branches and loops around us end.
            cells = {x: variables.new_cell(x, value) for x, value in zip(self.names, values)}
            return convert.convert(function, frame, Form.PUSH, cells)()

        values = tuple(heap.read(cell, CELL) for cell in self._cells().values())
        return activations.call(function, start, values, {}, consumer)

    def run_inside(self, body: Body, is_context: bool) -> object:
        """Run `body` in place of each `yield`. Its jumps wait until the generator has cleaned up.

        A context manager is sent the body's exception. Any other generator is closed.
        """
        held, result = (heap.born(heap.Places(value=None)) for _ in range(2))
        closing, guess = heap.born(GeneratorExit()), None if is_context else self.take()

        def note(leaving: Leaving | None) -> None:
            if leaving and is_context and leaving.target is None:
                flow.resume(leaving)
            heap.write(held, "value", leaving)
            if leaving and guess:
                if self.is_named and self._has_handlers():  # It is not closed just now.
                    guesses.drop(guess)
                exceptions.throw(closing)

        def consume(value: object) -> None:
            choices.split(flow.block(lambda _: body(value), "everything"), note)

        def run(_: flow.Target) -> None:
            heap.write(result, "value", self._push(consume))

        def escape(error: BaseException) -> None:
            if type(error) is not GeneratorExit:
                _escape(error)

        def finish(leaving: Leaving | None) -> None:
            if leaving:
                choices.split(leaving.value, escape)
            choices.split(heap.read(held, "value"), lambda jump: jump and flow.resume(jump))

        choices.split(flow.block(run, None if is_context else "exceptions"), finish)
        return heap.read(result, "value")

    # One item at a time

    def send(self, value: object) -> object:
        return iteration.step(self, iteration.stop, Request(value))

    def throw(self, error: object, *older_form: object) -> object:
        if older_form:
            raise Refusal("`throw` with several arguments", "Pass the exception alone.")
        request = Request(error=SteppingFrame.exception(choices.single(error)))
        return iteration.step(self, iteration.stop, request)

    def close(self) -> object:
        def run(closed: flow.Target) -> None:
            def end(result: object) -> NoReturn:
                raise flow.Jump(closed, result if sys.version_info >= (3, 13) else None)

            def attempt(_: flow.Target) -> None:
                self.advance(end, Request(error=heap.born(GeneratorExit())))

            def ended(leaving: Leaving | None) -> None:
                if not leaving:
                    exceptions.throw(RuntimeError("generator ignored GeneratorExit"))
                choices.split(leaving.value, swallow)

            def swallow(error: BaseException) -> None:
                if not isinstance(error, GeneratorExit):
                    exceptions.throw(error)

            choices.split(flow.block(attempt, "exceptions"), ended)

        return flow.block(run)

    def advance(self, end: End, request: Request = iteration.NEXT) -> object:
        point, kept, cells = (
            choices.usable(heap.read(self, "position")),
            self.field("kept"),
            self._cells(),
        )
        if any(aliases.same_object(self, other) is not False for other in _running.generators):
            raise Refusal("a generator that advances itself", "Make a second one.")

        def run(yielded: flow.Target) -> object:
            def suspend(at: Point, item: object) -> NoReturn:
                heap.write(self, "position", at)
                for loop in nest.loops:
                    loop.points.add((self.code, at.number))
                raise flow.Jump(yielded, item)

            def resume() -> object:
                _running.generators.append(self)
                try:
                    step = Step(self.code, point, request, kept, suspend)
                    frame = functools.partial(SteppingFrame, step)
                    return self._sealed(lambda: self._step(frame, cells))
                finally:
                    _running.generators.pop()

            def finished() -> None:
                if request.error is not None:
                    request.delivered()

            if request.value is not None:
                flow.branch(is_among(point, [START.number]), lambda: _require_none(request.value))
            heap.write(self, "position", FINISHED)  # Unless it yields.
            inert = [FINISHED.number, *[START.number] * (request.error is not None)]
            return end(flow.branch(is_among(point, inert), finished, resume))

        return flow.block(run)

    def _sealed(self, run: Callable[[], object]) -> object:
        """`run()`, from which no StopIteration comes that a caller might take for the end."""
        is_native = provenance.is_ours(self.function)  # It stands for `map` or the like.
        if is_native or not (self._may_stop() or exceptions.is_handled()):
            return run()

        def finish(outcome: object) -> object:
            return choices.split(outcome.value, _escape) if type(outcome) is Leaving else outcome

        return choices.split(flow.block(lambda _: run(), "exceptions"), finish)


def _escape(error: BaseException) -> NoReturn:
    if isinstance(error, StopIteration):
        error = RuntimeError("generator raised StopIteration")
    exceptions.throw(error)


def _require_none(sent: object) -> None:
    def require(option: object) -> None:
        if option is not None:
            exceptions.throw(TypeError("can't send non-None value to a just-started generator"))

    choices.split(sent, require)


@record
class Managed(Record):
    """What a `contextlib.contextmanager` function gives."""

    generator: Generator

    def run_around(self, body: Callable[[object], object]) -> bool:
        self.generator.run_inside(body, is_context=True)
        return True


@serves(python_internals.GeneratorManager)
def _managed(function: Callable[..., Any], args: Args, kwargs: Keywords) -> object:
    named = operations.fixed_items(kwargs).data
    if not provenance.is_library(function):
        return Managed(calls.call(function, *args, **named))
    if provenance.package_of(function) not in ("jax", "jaxlib"):
        raise callees.refusal(function)
    return contextlib.contextmanager(function)(*bridges.constant(args), **bridges.constant(kwargs))
