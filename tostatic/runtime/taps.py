"""One run's steps of one of the caller's iterators."""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from tostatic.base import float_environment, limits
from tostatic.errors import RunError
from tostatic.runtime import feeds, reach
from tostatic.runtime.feeds import Feed
from tostatic.runtime.held_locks import Lender
from tostatic.runtime.host_functions import Answer, HostFunction
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.interrupts import Interrupts
from tostatic.runtime.plan import Plan, Watched
from tostatic.runtime.refills import Watcher
from tostatic.runtime.replay import Replay
from tostatic.runtime.result_forms import Form, LastChance
from tostatic.runtime.steps import Kept, Run

Shortcut = Callable[[], list[np.ndarray] | None]
_LOOKS = 16, 256, 4096  # After so many items, the changes of thread have cost as much as a look.
_NO_KEYWORDS: dict[str, object] = {}


def shared_with(feed: Feed, plan: Plan, kept: Kept) -> list[Watched]:
    """What the program reads, and its iterator might change."""
    iterator = kept[feed.position]
    if (behaviour := reach.behaviour_of(iterator)) not in feed.entangled:
        has = reach.Reach(iterator).has
        feed.needs_locks |= any(has(kept[at], None) for at in plan.locks)
        for write in plan.writes if feed.may_follow_writes else ():
            if has(kept[write.owner], write.key):
                raise RunError(
                    f"`{feed.path}` can reach `{write.path}`, and would not see how the compiled "
                    "function changes that. Call the generator function inside."
                )
        places = [(kept[x.owner], x.key) for x in plan.must_stay]
        feed.entangled[behaviour] = [at for at, place in enumerate(places) if has(*place)]
    return [plan.must_stay[at] for at in feed.entangled[behaviour]]


def guarded(
    feed: Feed, plan: Plan, kept: Kept, objects: HostObjects, lender: Lender | None
) -> Iterator[Any]:
    """What to step in the iterator's place. Code that is yet to be staged may keep an item."""
    iterator, objects.paths[feed.key] = kept[feed.position], feed.path
    if feed.watched or plan.has_unlearnt:
        iterator = objects.watchers.setdefault(feed.path, Watcher(iterator, feed.path, objects))
        iterator.fatal = feed.watched
    if lender:
        lender.is_needed |= feed.needs_locks
        iterator = map(lender.waiting_for, itertools.repeat(next), itertools.repeat(iterator))
    return iterator


class Tap:
    """shortcut: gives the results for the usual item, which are aligned, in C order and only lent.
        If it gives None, `answer` must be asked.
    anywhere: the same for another thread, if the iterator has proved not to need the caller's.
    at_hand: the box or the exception that a shortcut has got, and could not deal with.
    """

    def __init__(
        self,
        function: HostFunction,
        plan: Plan,
        iterator: Iterator[Any],
        replay: Replay,
        interrupts: Interrupts,
        objects: HostObjects,
    ) -> None:
        self.function, self.feed = function, (feed := cast(Feed, function.feed))
        self.iterator, self.replay, self.interrupts = iterator, replay, interrupts
        self.at_hand: list[list[object] | BaseException] = []
        self.anywhere: Shortcut | None = None
        self._handed = 0
        self._may_forget = feed.is_settled and not plan.has_unlearnt
        self._room = limits.REPLAY_BYTES / (8 if self._may_forget else 1)
        self._room = self._room if feed.is_in_loop else math.inf
        is_plain = feed.is_in_loop and not (function.modes or function in plan.transient)
        self.shortcut: Shortcut = self._shortcut(objects) if is_plain else lambda: None

    def answer(self, run: Run) -> Answer:
        if self.at_hand:
            return self.function.next_item(self._take_at_hand, self.feed, run)
        if self.replay.size > self._room:
            if not self.feed.is_prepared:
                raise LastChance
            self.replay.forget() if self._may_forget else self.replay.spill()
        self.interrupts.is_open = True
        answer = self.function.next_item(
            functools.partial(feeds.next_box, self.iterator), self.feed, run
        )
        self.interrupts.is_open = False
        return answer

    def _take_at_hand(self) -> list[object]:
        if isinstance(box := self.at_hand.pop(), BaseException):
            raise box
        return box

    def _shortcut(self, objects: HostObjects) -> Shortcut:
        function, iterator, at_hand, room = self.function, self.iterator, self.at_hand, self._room
        interrupts, replay = self.interrupts, self.replay
        taken, key = objects.items_taken, self.feed.key
        usual = self.feed.usual(cast(Form, function.flatten), function.catches)

        def step() -> list[np.ndarray] | None:
            if at_hand or interrupts.raised or replay.size > room or objects.files:
                return None
            try:
                interrupts.is_open = True
                item = next(iterator)
                interrupts.is_open = False
            except BaseException as error:
                interrupts.is_open = False
                at_hand.append([None, error.value] if isinstance(error, StopIteration) else error)
                return None
            is_kept = replay.is_complete
            for match, match_copying, sighting, size in usual:
                found: Any = (match_copying if is_kept else match)(None, item, _NO_KEYWORDS)
                if type(found) is tuple:
                    if is_kept or replay.is_taped:
                        replay.note_another(function, sighting, found[1], size)
                    taken[key] = item
                    return found[0]
            at_hand.append([item])
            return None

        return step

    def note_change_of_thread(self) -> None:
        """On the caller's thread, when XLA's has had to wait for it."""
        self._handed += 1
        may_move = self._handed in _LOOKS and float_environment.IS_KNOWN and not sys.gettrace()
        if may_move and reach.Reach(self.iterator, 16 * self._handed).is_portable:
            in_context = functools.partial(contextvars.copy_context().run, self.shortcut)
            self.anywhere = float_environment.as_here(in_context)
