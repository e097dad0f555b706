"""Ctrl-C stops a recursion between two of its calls."""

import types

import numpy as np
import pytest

from tests.runtime.interrupts.endless import pressing, warm

YEARS = np.int64(90)


def test_the_writes_so_far_stand(either_way):
    seen = types.SimpleNamespace(calls=0)

    def branching(state, n):
        seen.calls += 1
        state[0] += 1
        return n if n < 2 else branching(state, n - 1) + branching(state, n - 2)

    compiled, state = warm(branching), np.zeros(4)
    before = seen.calls
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, YEARS)
    assert seen.calls - before == state[0] > 0


def test_it_says_that_waiting_calls_have_not_cleaned_up():
    def branching(state, n):
        try:
            return n if n < 2 else branching(state, n - 1) + branching(state, n - 2)
        finally:
            state[0] += 1

    compiled = warm(branching)
    with pytest.raises(KeyboardInterrupt, match="has not run"), pressing():
        compiled(np.zeros(4), YEARS)
