"""Keeps the caller's thread free for signals and host calls, while another waits for XLA."""

from __future__ import annotations

import _thread
import functools
import queue
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax

from tostatic.runtime.interrupts import Interrupts

T = TypeVar("T")


class _Waiter:
    """A thread that waits for XLA. Starting one costs more than a short call, so they are kept."""

    idle: ClassVar[list[_Waiter]] = []

    def __init__(self) -> None:
        self.jobs = queue.SimpleQueue[tuple[Callable[[], None], Callable[[], None]]]()
        _thread.start_new_thread(self._work, ())  # As a daemon, which `threading` need not count.

    @classmethod
    def start(cls, job: Callable[[], None], then: Callable[[], None]) -> None:
        try:
            waiter = cls.idle.pop()
        except IndexError:
            waiter = cls()
        waiter.jobs.put((job, then))

    def _work(self) -> None:
        while True:
            job, then = self.jobs.get()
            job()
            del job  # It holds the call's arrays.
            self.idle.append(self)
            then()
            del then


class Relay:
    """XLA calls the host from its own threads, and the user's code needs the caller's: its
    thread-locals, context variables and locks. So another thread waits for XLA, and hands it work.
    """

    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts = interrupts
        self._asked: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def ask(self, work: Callable[[], T]) -> T:
        self._asked.put(work)
        return self._answers.get()

    def serve(self, launch: Callable[[], T]) -> T:
        device, results, errors = jax.default_device.value, [], []

        def wait() -> None:
            try:
                with jax.default_device(device):
                    results.append(launch())
            except BaseException as error:
                errors.append(error)

        _Waiter.start(wait, functools.partial(self._asked.put, None))
        try:
            while work := self._next():
                self._answers.put(work())
        finally:
            self._answers.put(None)  # If we have given up on the program, its next call fails.
        if errors:
            raise errors.pop()
        return results[0]

    def _next(self) -> Callable[[], object] | None:
        while True:
            try:
                # A signal that another thread receives does not end this wait.
                return self._asked.get(timeout=0.02)
            except queue.Empty:
                continue
            except BaseException as error:  # From the handler of a signal.
                if self._interrupts.raised:
                    raise
                self._interrupts.stop(error)


def wait(interrupts: Interrupts, launch: Callable[[], T]) -> T:
    """`launch()`, of a program that does not call the host, so that Ctrl-C can stop it."""
    return interrupts.blocking(launch, lambda x: Relay(interrupts).serve(x))
