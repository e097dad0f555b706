"""The host's side of one call, while its program runs."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tostatic.errors import RunError
from tostatic.ir.program import Location
from tostatic.runtime import write_back
from tostatic.runtime.host_functions import HostFunction
from tostatic.runtime.interrupts import Interrupts
from tostatic.runtime.plan import Plan, Watched
from tostatic.runtime.relay import Relay
from tostatic.runtime.steps import Kept, Run

T = TypeVar("T")
Arrays = list[np.ndarray]
# By its number, each run in progress. A back end calls it, and gets the results, or None to stop.
RUNS: dict[int, Callable[[HostFunction, Arrays], Arrays | None]] = {}
_numbers = itertools.count(1)


class _Watch:
    """A program reads outside state when it begins, so it would miss a change by `host_call`."""

    def __init__(self, watched: Sequence[Watched], kept: Kept) -> None:
        self.kept, self.stamp = kept, write_back.last
        self.small = [entry for entry in watched if not entry.is_large]
        self.at_start = self._look([entry for entry in watched if entry.is_large])

    def call(self, function: HostFunction, run: Run) -> Arrays:
        before, results = self._look(self.small), function(run)
        self._compare(function, before)
        return results

    def finish(self) -> None:
        self._compare("host_call", self.at_start)

    def _look(self, entries: Sequence[Watched]) -> list[tuple[Watched, list[object]]]:
        return [(entry, entry.look(self.kept[entry.owner])) for entry in entries]

    def _compare(self, culprit: object, before: list[tuple[Watched, list[object]]]) -> None:
        for entry, old in before:
            new = entry.look(self.kept[entry.owner])
            if len(old) == len(new) and all(map(write_back.is_same, old, new)):
                continue
            # A compiled call on another thread may have done it.
            if write_back.last is self.stamp or write_back.last[1] == threading.get_ident():
                problem = f"`{entry.path}`, which the compiled function reads, changed during"
                raise RunError(f"{problem} `{culprit}`. Have that return the new value.")


class HostCalls:
    """Makes them in order. A retry gets their results again, without making them again."""

    def __init__(self) -> None:
        self.results: list[tuple[Location | None, Arrays]] = []
        self.streams: list[object] = []
        self.error: BaseException | None = None

    def during(
        self, launch: Callable[[np.int32], T], plan: Plan, kept: Kept, interrupts: Interrupts
    ) -> T:
        """Give `launch(number)`, and serve the calls that carry that number."""
        watch = _Watch(plan.must_stay, kept)
        earlier, relay = iter(self.results.copy()), Relay(interrupts)

        def make(function: HostFunction, arrays: Arrays) -> Arrays | None:
            try:
                if noted := next(earlier, None):
                    return _again(function, *noted)
                if interrupts.raised and not plan.polls:  # Only a failed call can stop it.
                    raise interrupts.raised[0]
                run = Run(arrays, kept, self.streams)
                interrupts.is_open = function.is_users
                results = watch.call(function, run) if function.is_users else function(run)
            except BaseException as error:
                self.error = error
                return None
            finally:
                interrupts.is_open = False
            if plan.may_outgrow:
                self.results.append((function.location, results))
            return results

        def on_call(function: HostFunction, arrays: Arrays) -> Arrays | None:
            work = functools.partial(make, function, arrays)
            return work() if function.is_draw else relay.ask(work)

        RUNS[number := next(_numbers) % 2**31] = on_call
        start = functools.partial(launch, np.int32(number))
        try:
            only_draws = all(x.is_draw for x in plan.host_functions)
            outcome = interrupts.blocking(start, relay.serve) if only_draws else relay.serve(start)
        finally:
            del RUNS[number]
        if not self.error:
            watch.finish()
        return outcome


def _again(function: HostFunction, location: Location | None, results: Arrays) -> Arrays:
    if location != function.location:
        raise RunError("a retry with more capacity took another path through the code")
    return function.fitted(results)
