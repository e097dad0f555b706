"""The function's own `except` and `finally` see the `KeyboardInterrupt`."""

import contextlib
import os
import threading

import numpy as np
import pytest

from tests.runtime.interrupts.endless import (
    ENDLESS,
    FEW,
    counted,
    pressing,
    warm,
)
from tostatic import ConversionError, host_call, to_static


def test_handlers_run_and_later_loops_go_on():
    def function(state, n):
        try:
            counted(state, n)
        except ValueError:
            return "another"
        except KeyboardInterrupt:
            for _ in range(FEW):
                state[3] += 2
            return "stopped"
        finally:
            state[0] = -1
        return "finished"

    compiled, state = warm(function), np.zeros(4)
    with pressing():
        assert compiled(state, ENDLESS) == "stopped"
    assert state[0] == -1 and state[1] > 0 and state[3] == 6
    assert compiled(state, FEW) == "finished"


def test_each_interrupt_is_taken_once():
    def function(state, n):
        for _ in range(FEW):
            with contextlib.suppress(KeyboardInterrupt):
                counted(state, n)
            state[3] += 10
            if state[3] == 20:
                counted(state, n)

    compiled, state = warm(function), np.zeros(4)
    with pytest.raises(KeyboardInterrupt), pressing(3):
        compiled(state, ENDLESS)
    assert state[3] == 20


def test_a_handler_takes_no_interrupt_from_before_its_try():
    def function(state, n):
        counted(state, n)
        try:
            counted(state, n)
        except KeyboardInterrupt:
            state[3] = 5

    compiled, state = warm(function), np.zeros(4)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, ENDLESS)
    assert state[3] == 0


def test_an_endless_loop_gives_its_list_to_the_handler():
    def function(state, n):
        seen = []
        try:
            while True:
                state[1] += 1
                if state[1] < 5:
                    seen.append(state[1])
                if state[1] == n:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            return seen

    compiled = warm(function)
    with pressing():
        assert compiled(np.zeros(4), ENDLESS) == [1, 2, 3, 4]


def test_a_host_call_is_interrupted_inside():
    def wait(n):
        threading.Event().wait(1000 if n == ENDLESS else 0)

    def function(state, n):
        state[0] = 1
        try:
            host_call(wait, n)
        except KeyboardInterrupt:
            state[1] = 1

    compiled, state = warm(function), np.zeros(4)
    with pressing():
        compiled(state, ENDLESS)
    assert state.tolist() == [1, 1, 0, 0]


def test_clean_up_that_cannot_be_compiled_is_refused_only_if_it_names_ctrl_c():
    def tidy(state, n):
        is_done = False
        try:
            counted(state, n)
            is_done = True
        finally:
            if not is_done:
                os.getpgid(0)

    def named(state, n):
        try:
            counted(state, n)
        except KeyboardInterrupt:
            os.getpgid(0)

    compiled = to_static(tidy)
    compiled(state := np.zeros(4), FEW)
    assert state[1] == FEW
    with pytest.raises(KeyboardInterrupt, match="has not run"), pressing():
        compiled(state, ENDLESS)
    assert state[1] == state[2] > FEW
    with pytest.raises(ConversionError, match="getpgid"):
        to_static(named)(state, FEW)
