"""Lends out the locks that a call holds to its end, while it waits for the user's code.

That code may be waiting for a thread that needs one. The call has read what they protect, so it can
go on only if none of that has changed meanwhile.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tostatic.base import limits, python_internals
from tostatic.errors import Interference
from tostatic.runtime import write_back
from tostatic.runtime.host_objects import HostObjects
from tostatic.runtime.plan import Watched
from tostatic.runtime.steps import Kept

T = TypeVar("T")


class Lender:
    """For one run. It lends after a long wait, and from then on for every wait.

    is_needed: it has come to that. _wait: stands for the one in progress.
    """

    def __init__(self, objects: HostObjects, watched: Sequence[Watched], kept: Kept) -> None:
        self.objects, self.watched, self.kept = objects, watched, kept
        self.is_needed, self.is_over = False, False
        self._wait: object = None
        self._seen: object = None
        self._loans: list[Any] = []
        self._before: list[list[object]] = []
        self._mutex = threading.Lock()
        _overseer.add(self)

    def waiting_for(self, work: Callable[..., T], *args: object) -> T:
        self._wait = object()
        if self.is_needed:
            self._lend(self._wait)
        try:
            return work(*args)
        finally:
            with self._mutex:
                self._wait = None
            if self._loans:
                self._take_back()

    def look_in(self) -> None:
        """From another thread, now and then."""
        wait, seen = self._wait, self._seen
        self._seen = wait
        if wait is not None and wait is seen:
            self._lend(wait)

    def _lend(self, wait: object) -> None:
        with self._mutex:
            if self._wait is not wait or self._loans:
                return
            self.is_needed, self._before = True, self._look()
            for lock in self.objects.held:
                if lock not in self.objects.blocks and python_internals.release_for_owner(lock):
                    self._loans.append(lock)

    def _take_back(self) -> None:
        loans, self._loans = self._loans, []
        self.objects.held = [lock for lock in self.objects.held if lock not in loans]
        self.objects.hold(loans)
        for entry, old, new in zip(self.watched, self._before, self._look()):
            if not write_back.are_same(old, new):
                raise Interference(
                    f"`{entry.path}`, which the compiled function has read, was changed while that "
                    "waited without its lock. Move the `with` block into `tostatic.host_call`."
                )

    def _look(self) -> list[list[object]]:
        return [entry.look(self.kept[entry.owner]) for entry in self.watched]


class _Overseer:
    """One thread for all runs, which ends when there are none."""

    def __init__(self) -> None:
        self._lenders: list[Lender] = []
        self._mutex = threading.Lock()
        self._is_running = False

    def add(self, lender: Lender) -> None:
        with self._mutex:
            self._lenders = [*(x for x in self._lenders if not x.is_over), lender]
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="tostatic locks", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(limits.LOCK_SECONDS)
            with self._mutex:
                lenders = self._lenders = [x for x in self._lenders if not x.is_over]
                if not lenders:
                    self._is_running = False
                    return
            for lender in lenders:
                lender.look_in()


_overseer = _Overseer()
