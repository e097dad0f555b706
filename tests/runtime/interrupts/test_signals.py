"""Signal handlers, event loops, other threads and the end of the process."""

import asyncio
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests import ROOT
from tests.runtime.interrupts import endless
from tests.runtime.interrupts.endless import (
    ENDLESS,
    counted,
    pressing,
    warm,
)
from tostatic import InputSpec, host_call, to_static


def test_the_users_own_handler_decides():
    presses = []

    def second_time(number, frame):
        presses.append(threading.current_thread())
        if len(presses) == 2:
            sys.exit(7)

    compiled, state = warm(counted), np.zeros(4)
    signal.signal(signal.SIGINT, second_time)
    with pytest.raises(SystemExit, match="7"), pressing(2):
        compiled(state, ENDLESS)
    assert signal.signal(signal.SIGINT, signal.default_int_handler) is second_time
    assert presses == [threading.main_thread()] * 2 and state[1] > 0


def test_an_alarm_that_raises_stops_the_loop_too():
    def time_is_up(number, frame):
        raise TimeoutError

    compiled, state = warm(counted), np.zeros(4)
    before = signal.signal(signal.SIGALRM, time_is_up)
    signal.setitimer(signal.ITIMER_REAL, 0.25)
    with pytest.raises(TimeoutError):
        compiled(state, ENDLESS)
    assert signal.signal(signal.SIGALRM, before) is time_is_up
    assert state[1] == state[2] > 0 and state[3] == 0


def test_an_event_loop_keeps_its_signals():
    compiled, heard = warm(counted), []
    loop = asyncio.new_event_loop()
    loop.add_signal_handler(signal.SIGUSR1, heard.append, True)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(np.zeros(4), ENDLESS)
    signal.raise_signal(signal.SIGUSR1)
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()
    assert heard == [True]


def test_other_threads_are_not_interrupted():
    def until_told(state, n):
        while not host_call(told.is_set, result=InputSpec([], "bool")):
            state[1] += 1
        state[3] = 1

    told, state, compiled = threading.Event(), np.zeros(4), warm(counted)
    other = threading.Thread(target=to_static(until_told), args=(state, ENDLESS))
    other.start()
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(np.zeros(4), ENDLESS)
    told.set()
    other.join()
    assert state[3] == 1


@pytest.mark.parametrize("name", ["printing", "drawing"])
def test_the_process_ends_as_python_does(name):
    code = (
        f"from {endless.__name__} import *\n"
        f"f = warm({name})\nwith pressing(): f(np.zeros(4), ENDLESS)"
    )
    code = f"import signal; signal.signal(2, signal.default_int_handler)\n{code}"
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")
