"""The Python side of a kernel's random draws."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.backends.kernel.sites import Stopped
from tostatic.runtime import steps
from tostatic.runtime.host_calls import Server
from tostatic.runtime.host_functions import Draw, HostFunction

# The items of a binding: what the last call gave or raised; the addresses of the generator's state
# and of the tape's marks; what `find` gave with the state; a lock and two methods; and the call.
OUTCOME, STATE, MARKS, OWNER, LOCK, ACQUIRE, RELEASE, FUNCTION, FIRST_PART = range(9)


def steps_of(build: object) -> set[object]:
    """The steps that a build may take."""
    found, seen, pending = set[object](), set[int](), [build]
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, functools.partial):
            found.add(part.func)
            pending += part.args if part.func is not steps.constant else ()
        elif isinstance(part, (list, tuple)):
            pending += part
    return found


def is_constant(build: steps.Build) -> bool:
    return steps_of(build).isdisjoint((steps.output, steps.kept, steps.stream))


def _unwrap(outcome: object) -> object:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


class DrawSite:
    """One draw of a program. Its sites get the server, and then the draw's operands.

    Only the usual results take the short way. The general host call deals with all others.
    find: gives a generator's state and what owns that, if the kernel may use that state.
    """

    def __init__(self, function: HostFunction, draw: Draw, find: Callable[..., Any] | None) -> None:
        self.function, self.draw, self.find = function, draw, find
        self.parts = [
            functools.partial(steps.constant, part(steps.Run(()))) if is_constant(part) else part
            for part in draw.parts
        ]
        self.count = len(draw.parts) - len(draw.names)
        self.types = [(x.shape, x.dtype) for x in function.types[: -function.catches or None]]
        self.bound = [not k or steps.output not in steps_of(x) for k, x in enumerate(self.parts)]
        self.copies = any(steps.numpy_array in steps_of(part) for part in self.parts)

    def bind(self, given: list[Any]) -> list[Any]:
        server: Server = given.pop(0)
        run = steps.Run(given, server.kept, server.streams)
        values = [part(run) if is_bound else None for part, is_bound in zip(self.parts, self.bound)]
        state, owner = (self.find and self.find(values[0])) or (0, None)
        locking: Any = None, None, None
        if isinstance(owner, np.random.BitGenerator):
            locking = (lock := owner.lock), functools.partial(lock.acquire, False), lock.release
        if replay := server.replay:
            replay.provide_tape()
        marks = ctypes.addressof(replay.marks) if replay else 0
        binding = [None, state, marks, owner, *locking, self.draw.function, *values]
        server.bindings[self] = binding
        return binding

    def finish(self, given: list[Any]) -> list[np.ndarray]:
        """The last operand tells whether the kernel has made the call."""
        if given.pop():
            return self._settle(given[0], given[0].bindings[self][OUTCOME])
        return self.make(given)

    def make(self, given: list[Any]) -> list[np.ndarray]:
        server: Server = given.pop(0)
        function, replay = self.function, server.replay
        if replay and replay.is_replaying:
            return _served(server(function, list(map(np.array, given))))
        run = steps.Run(given, server.kept, server.streams)
        if self.copies:  # No draw keeps or changes an argument, unless that is empty.
            run.unclaimed = {id(x) for x in given if x.size}
        try:
            args, named = [part(run) for part in self.parts], {}
            if names := self.draw.names:
                args, named = args[: self.count], dict(zip(names, args[self.count :]))
            drawn = function.caller(self.draw.function, args, named)
        except BaseException as error:
            inner = error.__traceback__
            for _ in range(2):  # This frame, and the user's line, which it is about to get again.
                inner = inner and inner.tb_next
            return self._settle(server, error.with_traceback(inner))
        results = list(map(np.asarray, drawn)) if type(drawn) is list else [np.asarray(drawn)]
        if len(results) != len(self.types):
            return self._settle(server, drawn)
        for position, (shape, dtype) in enumerate(self.types):
            result = results[position]
            if result.dtype != dtype or not (result.shape == shape or self._fits(result, shape)):
                return self._settle(server, drawn)
            if result.base is not None or not result.flags.carray:
                results[position] = result.copy()
        if function.catches:
            results.append(np.asarray(-1))
        if replay and server.plan.may_outgrow:
            replay.note(function, [result.copy() for result in results])
        return results

    def _fits(self, result: np.ndarray, shape: tuple[int, ...]) -> bool:
        is_alike = self.function.is_padded and result.ndim == len(shape)
        return is_alike and all(map(int.__le__, result.shape, shape))

    @functools.cached_property
    def _settling(self) -> HostFunction:
        """As the draw, but it is given what that has given or raised."""
        return dataclasses.replace(self.function, build=lambda run: (_unwrap, run.values, ()))

    def _settle(self, server: Server, outcome: Any) -> list[np.ndarray]:
        return _served(server(self._settling, [outcome]))


def _served(results: list[np.ndarray] | None) -> list[np.ndarray]:
    if results is None:
        raise Stopped
    return [np.array(x, order="C") for x in results]
