"""The host's side of Ctrl-C: a flag that running loops read, and who sets it.

Python runs a signal's handler only on the main thread, between bytecodes, so not while that thread
is inside XLA. Handing each run to another thread would cost more than a short call takes. So with
the usual handler, one thread that lives for good hears of the signal by the wake-up descriptor.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import itertools
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self, TypeVar

import jax
import numpy as np

from tostatic.base.python_internals import raw_signal
from tostatic.runtime import placement
from tostatic.runtime.launching import shareable

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]
# Each element holds the number of interrupts so far.
_FLAG, NEVER = shareable((64,), np.int32), shareable((64,), np.int32)
_FLAG[:] = NEVER[:] = 0
# Their handlers often raise too. That must not come between a run and its writes.
_OTHERS = [
    getattr(raw_signal, x) for x in ("SIGTERM", "SIGALRM", "SIGHUP") if hasattr(raw_signal, x)
]
_SIGNALS = sorted(raw_signal.valid_signals())[:31]  # Without the real-time ones.
_FOR_GOOD = np.iinfo(_FLAG.dtype).max


class _Listener:
    def __init__(self) -> None:
        self.reader, self.writer = socket.socketpair()
        self.reader.setblocking(False)
        self.writer.setblocking(False)
        self.lock = threading.Lock()
        self.heard: int | None = None  # The interrupts of the run in progress, if there is one.
        # `threading` need not count it: it runs none of the user's code, and writes to no data.
        _thread.start_new_thread(self._listen, ())

    def _listen(self) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self.reader, selectors.EVENT_READ)
        while selector.select():
            with self.lock:
                if (count := self.drain().count(raw_signal.SIGINT)) and self.heard is not None:
                    self.heard += count
                    _FLAG[:] = max(self.heard, _FLAG[0])

    def drain(self) -> bytes:
        with contextlib.suppress(BlockingIOError):
            return self.reader.recv(4096)
        return b""


_listener = functools.cache(_Listener)


@functools.cache
def _as_input(is_live: bool) -> np.ndarray | jax.Array:
    """JAX takes its own arrays far more quickly, but would copy one to another device."""
    flag = _FLAG if is_live else NEVER
    if placement.matters():
        return flag
    with jax.transfer_guard("allow"):
        array = jax.device_put(flag, may_alias=True)
    return array if array.unsafe_buffer_pointer() == flag.ctypes.data else flag


def flag_of_this_thread() -> np.ndarray:
    return _FLAG if threading.current_thread() is threading.main_thread() else NEVER


class Interrupts:
    """Holds back what Ctrl-C raises during one call, until the call's writes have been stored.

    raised: their exceptions. taken: how many of them the program has dealt with.
    is_lazy: it starts to do so only when `hold` is called, because that takes time.
    is_open: the user's own Python is running, so an interrupt is raised there, as usual.
    """

    def __init__(self, has_handlers: bool = False, is_lazy: bool = False) -> None:
        self.has_handlers, self._is_lazy, self._is_held = has_handlers, is_lazy, False
        self.raised: list[BaseException] = []
        self.taken, self.is_open = 0, False

    @property
    def flag(self) -> np.ndarray | jax.Array:
        """What the program reads: the number of interrupts so far."""
        return _as_input(self._is_main)

    def __enter__(self) -> Self:
        if not self._is_lazy:
            self.hold()
        return self

    def hold(self) -> None:
        if self._is_held:
            return
        self._is_main = _thread.get_ident() == threading.main_thread().ident
        self._handlers: dict[int, Handler] = {}
        self._outer, self._is_held = 0, True
        if self._is_main:
            self._outer = _FLAG.item(0)  # A host call may have brought us here.
            if self._outer:
                _FLAG[:] = 0
            for number in (raw_signal.SIGINT, *_OTHERS):
                if callable(handler := raw_signal.getsignal(number)):
                    self._handlers[number] = handler
                    raw_signal.signal(number, self._on_signal)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._is_held:
            return
        if self._is_main and _FLAG.item(0) != self._outer:
            _FLAG[:] = self._outer
        for number, handler in self._handlers.items():
            # A host call may have set a handler of its own.
            if (latest := raw_signal.signal(number, handler)) != self._on_signal:
                raw_signal.signal(number, latest)
        for position, raised in enumerate(self.raised):
            is_dealt_with = position < self.taken or isinstance(error, KeyboardInterrupt)
            if raised is not error and not (is_dealt_with and type(raised) is KeyboardInterrupt):
                raise raised from None

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        try:
            self._handlers[number](number, frame)
        except BaseException as error:
            # The user insists, and the program is in something that has no way to stop.
            if self.is_open or (len(self.raised) > 1 and not self.has_handlers):
                raise
            self.stop(error)

    def stop(self, error: BaseException) -> None:
        """Have the program stop. Only after a `KeyboardInterrupt` may it start other loops."""
        self.raised.append(error)
        if self._is_main:
            count = len(self.raised) if type(error) is KeyboardInterrupt else _FOR_GOOD
            _FLAG[:] = max(count, _FLAG[0])

    def blocking(self, wait: Callable[[], T], elsewhere: Callable[[Callable[[], T]], T]) -> T:
        """`wait()`, which does not return to Python. `elsewhere` runs it on another thread."""
        if not self._handlers:
            return wait()
        # Only running a handler tells if it raises.
        if self._handlers != {raw_signal.SIGINT: raw_signal.default_int_handler}:
            return elsewhere(wait)
        listener = _listener()
        if (taken := raw_signal.set_wakeup_fd(listener.writer.fileno())) != -1:  # By an event loop.
            raw_signal.set_wakeup_fd(taken)
            return elsewhere(wait)
        listener.heard = len(self.raised)
        try:
            return wait()
        finally:
            raw_signal.set_wakeup_fd(-1)
            with listener.lock:
                listener.heard = None
                if self.raised:
                    listener.drain()  # The next call must not hear of it.


def _handlers() -> dict[int, Handler]:
    """Those in Python, which would run on this thread."""
    if _thread.get_ident() != threading.main_thread().ident:
        return {}
    found = list(map(raw_signal.getsignal, _SIGNALS))
    return dict(itertools.compress(zip(_SIGNALS, found), map(callable, found)))


def has_users_handlers() -> bool:
    return bool(_handlers().items() - {(raw_signal.SIGINT, raw_signal.default_int_handler)})


class Postponed:
    """Runs the handlers of signals only at its end, for a time in which they must see nothing."""

    def __enter__(self) -> None:
        self._handlers, self._signals = _handlers(), list[int]()
        for number in self._handlers:
            raw_signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.append(number)
        if number == raw_signal.SIGINT and self._signals.count(number) > 2:  # The user insists.
            self._signals = [x for x in self._signals if x != number]
            self._handlers[number](number, frame)

    def __exit__(self, *_: object) -> None:
        try:
            # Ctrl-C comes last, as the likeliest to raise as soon as it can.
            for number, handler in reversed(self._handlers.items()):
                raw_signal.signal(number, handler)
        finally:
            if self._signals:
                self._deliver(list(dict.fromkeys(self._signals)))

    def _deliver(self, numbers: list[int]) -> None:
        try:
            self._handlers[numbers[0]](numbers[0], sys._getframe())
        finally:
            if numbers[1:]:
                self._deliver(numbers[1:])
