"""What one call keeps on the host: files, locks, generators and the like."""

from __future__ import annotations

import contextlib
import io
import itertools
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

from tostatic.runtime import interrupts

_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_PATIENCE = 0.05  # The seconds between looks at Ctrl-C, in a wait for a lock.


class HostObjects(dict[int, Any]):
    """Each under the number by which the program knows it. They outlast a retry.

    entered: the managers of the `with` blocks that the program is in. It skips their ends if it
        stops early, so the call sees to those.
    held: the locks that the call keeps until it has stored its writes. owed: those it takes then.
    blocks: those of `held` in whose `with` block the program is.
    watchers: by its path, what stands for an iterator whose items the program keeps.
    files: those that it has opened, and that no `with` will close.
    items_taken: the last that each step of an iterator has given. paths: of those iterators.
    latest: for each transient host function, the numbers of what it has made last.
    """

    def __init__(self) -> None:
        self.entered: list[Any] = []
        self.held: list[Any] = []
        self.blocks: list[Any] = []
        self.watchers: dict[str, Any] = {}
        self.owed: dict[int, Any] = {}
        self.items_taken: dict[int, object] = {}
        self.paths: dict[int, str] = {}
        self.latest: dict[Hashable, list[int]] = {}
        self.files: weakref.WeakSet[io.IOBase] | None = None
        self._numbers = itertools.count(1)  # A result that is not given is 0.

    def add(self, value: Any) -> int:
        self[number := next(self._numbers)] = value
        if type(value) in _BUFFERED:
            self.files = self.files or weakref.WeakSet()
            self.files.add(value)
        return number

    def supersede(self, maker: Hashable, numbers: Iterable[Any]) -> None:
        """Drop what a transient host function has made before these."""
        for number in self.latest.get(maker, ()):
            self.pop(number, None)
        self.latest[maker] = list(map(int, numbers))

    def last_items(self) -> list[tuple[str, object]]:
        """Each with the path of its iterator."""
        return [(self.paths[key], item) for key, item in self.items_taken.items()]

    def flush(self) -> None:
        """Python closes a file as soon as nothing holds it, which may be sooner than we do."""
        for file in self.files or ():
            if not file.closed:
                file.flush()

    # Blocks

    def enter(self, manager: Any) -> None:
        manager.__enter__()
        self.entered.append(manager)
        if self.files and isinstance(manager, io.IOBase):
            self.files.discard(manager)
            self.files = self.files or None

    def leave(self, manager: Any) -> None:
        if positions := [at for at, other in enumerate(self.entered) if other is manager]:
            del self.entered[positions[-1]]
        manager.__exit__(None, None, None)

    def lock(self, lock: Any) -> None:
        if lock in self.held:
            self.blocks.append(lock)
        else:
            _acquire(lock)
            self.entered.append(lock)

    def unlock(self, lock: Any, is_owed: bool) -> None:
        """is_owed: the block has added to a container of the caller's, which is done later."""
        if lock in self.blocks:
            self.blocks.remove(lock)
        elif lock not in self.held:
            self.leave(lock)
            if is_owed:
                self.owed[id(lock)] = lock

    def hold(self, locks: Iterable[Any]) -> bool:
        """Keep these until the call ends. It tells whether any had to be taken."""
        wanted = {id(x): x for x in locks if not _is_among(x, self.held + self.entered)}
        for _, lock in sorted(wanted.items()):  # In one order, whichever thread asks.
            _acquire(lock)
            self.held.append(lock)
        return bool(wanted)

    def close(self) -> None:
        """When the call ends, in whatever way."""
        self.watchers.clear()  # They refer back to this.
        if self.held or self.entered:
            with contextlib.ExitStack() as stack:
                stack.callback(self.clear)
                for manager in (*self.held, *self.entered):
                    stack.callback(manager.__exit__, None, None, None)
        self.clear()


def _is_among(value: object, others: list[object]) -> bool:
    return any(other is value for other in others)


def _acquire(lock: Any) -> None:
    """While a program runs, Ctrl-C only sets a flag, and so would not end the wait."""
    if lock.acquire(False):
        return
    before = (flag := interrupts.flag_of_this_thread()).item(0)
    while not lock.acquire(timeout=_PATIENCE):
        if flag.item(0) != before:
            raise KeyboardInterrupt
