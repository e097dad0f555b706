"""The host's side of one call, while its program runs."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from tostatic.errors import RunError
from tostatic.runtime import result_forms, taps, write_back
from tostatic.runtime.endings import Outgrown, located
from tostatic.runtime.feeds import Feed
from tostatic.runtime.held_locks import Lender
from tostatic.runtime.host_functions import Answer, HostFunction
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.interrupts import Interrupts
from tostatic.runtime.plan import Plan, Watched
from tostatic.runtime.relay import Relay
from tostatic.runtime.replay import Replay
from tostatic.runtime.result_forms import Misfit
from tostatic.runtime.steps import Kept, Run
from tostatic.runtime.taps import Tap

T = TypeVar("T")
Arrays = list[np.ndarray]
Serve = Callable[[HostFunction, Arrays], Arrays | None]  # It gives the results, or None to stop.
RUNS: dict[int, Serve] = {}  # By its number, each run by XLA that is in progress.
_numbers = itertools.count(1)


class _Watch:
    """A program reads outside state when it begins, so it would miss a change by `host_call`.

    spoiled: the error for a retry, if state has changed that only a retry would read again.
    """

    def __init__(self, watched: Sequence[Watched], kept: Kept, only_at_end: bool = False) -> None:
        self.kept, self.stamp = kept, write_back.last
        self.spoiled: RunError | None = None
        self.small = [entry for entry in watched if not (entry.is_large or only_at_end)]
        self.at_start = self._look([entry for entry in watched if entry.is_large or only_at_end])

    def call(self, function: HostFunction, run: Run) -> Answer:
        before, results = self._look(self.small), function.answer(run)
        self._compare(function, before)
        return results

    def finish(self, culprit: str) -> None:
        self._compare(culprit, self.at_start)

    def _look(self, entries: Sequence[Watched]) -> list[tuple[Watched, list[object]]]:
        return [(entry, entry.look(self.kept[entry.owner])) for entry in entries]

    def _compare(self, culprit: object, before: list[tuple[Watched, list[object]]]) -> None:
        for entry, old in before:
            new = entry.look(self.kept[entry.owner])
            if write_back.are_same(old, new):
                continue
            # A compiled call on another thread may have done it.
            if write_back.last is self.stamp or write_back.last[1] == threading.get_ident():
                problem = f"`{entry.path}`, which the compiled function reads, changed during"
                self.spoiled = RunError(f"{problem} `{culprit}`. Have that return the new value.")
                if entry.is_read_after_call:
                    raise self.spoiled


class Server:
    """Makes the calls of one run, on the thread that asks.

    replay: None unless there has been another try, or may be one.
    bindings: what a kernel has looked up for the run. This keeps it alive.
    taps, watches: for each step of an iterator that has been made, and for what that can reach.
    """

    def __init__(self, calls: HostCalls, plan: Plan, kept: Kept, interrupts: Interrupts) -> None:
        self.calls, self.plan, self.kept, self.interrupts = calls, plan, kept, interrupts
        if calls.spoiled:
            raise calls.spoiled
        calls.error = None
        self.streams = calls.streams
        for feed in (x.feed for x in plan.host_functions) if self.streams.watchers else ():
            if feed and (watcher := self.streams.watchers.get(feed.path)):
                watcher.fatal = feed.watched
                watcher.check()
        self.watch = _Watch(plan.must_stay, kept) if plan.runs_users_code else None
        self.watches: dict[Feed, _Watch] = {}
        self.taps: dict[HostFunction, Tap] = {}
        if plan.may_outgrow and not calls.replay:
            calls.replay = Replay()
        elif calls.replay:
            calls.replay.rewind()
        self.replay = calls.replay
        self.bindings: dict[object, list[Any]] = {}
        self.lender: Lender | None = None
        if self.streams.held and any(function.is_users for function in plan.host_functions):
            self.lender = Lender(self.streams, plan.watched, kept)

    def __call__(self, function: HostFunction, arrays: Arrays) -> Arrays | None:
        interrupts, replay, streams = self.interrupts, self.replay, self.streams
        try:
            interrupts.hold()
            run = Run(arrays, self.kept, self.streams)
            if replay and replay.is_replaying and (noted := replay.recall(function)) is not None:
                return function.results(noted, run)
            if interrupts.raised and not self.plan.polls:  # Only a failed call can stop it.
                raise interrupts.raised[0]
            if transient := self.plan.transient.get(function):
                streams.supersede(function, ())  # An older file is closed first.
            if function.is_users:
                streams.flush()
            if feed := function.feed:
                answer = (self.taps.get(function) or self._tap(function, feed)).answer(run)
            else:
                interrupts.is_open = function.is_users
                watch = self.watch if function.is_users else None
                ask = functools.partial(watch.call, function) if watch else function.answer
                is_wait = function.is_users and self.lender
                answer = self.lender.waiting_for(ask, run) if self.lender and is_wait else ask(run)
            if replay and self.plan.may_outgrow:
                replay.note(function, answer)
            results = function.results(answer, run)
            if transient:
                streams.supersede(function, [results[at] for at in transient])
            return results
        except BaseException as error:
            self.calls.error = error
            return None
        finally:
            interrupts.is_open = False

    def for_another_thread(self, function: HostFunction, arrays: Arrays) -> Arrays | None:
        if tap := self.taps.get(function):
            tap.note_change_of_thread()
        return (tap and tap.shortcut()) or self(function, arrays)

    def _tap(self, function: HostFunction, feed: Feed) -> Tap:
        plan, kept, replay = self.plan, self.kept, cast(Replay, self.replay)
        self.watches[feed] = _Watch(taps.shared_with(feed, plan, kept), kept, only_at_end=True)
        iterator = taps.guarded(feed, plan, kept, self.streams, self.lender)
        tap = Tap(function, plan, iterator, replay, self.interrupts, self.streams)
        return self.taps.setdefault(function, tap)

    def finish(self) -> None:
        """When the run is over."""
        if self.lender:
            self.lender.is_over = True
        if self.replay:
            self.replay.close()
        for feed in self.watches if not self.calls.error else ():
            feed.is_proven = True
        if self.streams.owed:
            self.streams.hold(self.streams.owed.values())
        if not self.calls.error or isinstance(self.calls.error, Misfit):
            culprits = {f"next({feed.path})": watch for feed, watch in self.watches.items()}
            for culprit, watch in {"host_call": self.watch, **culprits}.items():
                if watch:
                    watch.finish(culprit)
                    self.calls.spoiled = self.calls.spoiled or watch.spoiled


class HostCalls:
    """Makes them in order. A retry gets their results again, without making them again."""

    def __init__(self) -> None:
        self.replay: Replay | None = None
        self.streams = HostObjects()
        self.error: BaseException | None = None
        self.spoiled: RunError | None = None

    @property
    def has_recorded(self) -> bool:
        return bool(self.replay and (self.replay.entries or not self.replay.is_complete))

    def taken(self) -> dict[str, list[object]]:
        """By the path of each iterator, its items so far, or else the last of them."""
        if not (self.replay and self.replay.is_complete):
            return {path: [item] for path, item in self.streams.last_items()}
        items: dict[str, list[object]] = {}
        for path, outcome in self.replay.outcomes():
            if path and not outcome.error and len(box := result_forms.rebuilt(outcome)) == 1:
                items.setdefault(path, []).append(box[0])
        return items

    def close(self) -> None:
        """When the call ends, in whatever way."""
        if self.replay:
            self.replay.forget()
        self.streams.close()

    def require_repeatable(self, outgrown: Outgrown) -> None:
        if self.replay and not self.replay.is_complete:
            is_item = isinstance(outgrown.overflow, Misfit)
            what = "a new kind of item or result came" if is_item else "a capacity was outgrown"
            error = RunError(
                f"{what} after iterators had given more than is kept for a retry. The call has "
                "written nothing, and of the items that it took, this error's `taken` has only the "
                "last. The next call will allow for this."
            )
            raise located(error, outgrown.location) from None

    def during(
        self, launch: Callable[[np.int32], T], plan: Plan, kept: Kept, interrupts: Interrupts
    ) -> T:
        """Give `launch(number)`, and serve the calls from XLA's threads that carry that number."""
        relay, only_draws = Relay(interrupts), all(x.is_draw for x in plan.host_functions)
        server = Server(self, plan, kept, interrupts)

        def on_call(function: HostFunction, arrays: Arrays) -> Arrays | None:
            if (tap := server.taps.get(function)) and tap.anywhere and (results := tap.anywhere()):
                return results
            work = functools.partial(server.for_another_thread, function, arrays)
            return work() if function.is_draw else relay.ask(work)

        RUNS[number := next(_numbers) % 2**31] = on_call
        start = functools.partial(launch, np.int32(number))
        try:
            outcome = interrupts.blocking(start, relay.serve) if only_draws else relay.serve(start)
        finally:
            del RUNS[number]
        server.finish()
        return outcome
