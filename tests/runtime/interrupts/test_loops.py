"""What stands when Ctrl-C stops a loop."""

import numpy as np
import pytest

from tests.runtime.interrupts.endless import (
    ENDLESS,
    FEW,
    LOOPS,
    Trainer,
    counted,
    drawing,
    pressing,
    printing,
    warm,
)
from tostatic import InputSpec, to_static


@pytest.mark.parametrize("function", [*LOOPS, drawing, printing])
def test_earlier_writes_stand_and_later_ones_are_not_made(function):
    compiled, state = warm(function), np.zeros(4)
    with pytest.raises(KeyboardInterrupt) as raised, pressing():
        compiled(state, ENDLESS)
    assert state[1] == state[2] > 0 and state[3] == 0
    assert any(entry.name.startswith((function.__name__, "steps")) for entry in raised.traceback)
    compiled(state := np.zeros(4), FEW)
    function(expected := np.zeros(4), FEW)
    assert state[1:].tolist() == expected[1:].tolist()


def test_objects_are_left_as_they_were_at_that_point():
    def train(trainer, n):
        while trainer.steps != n:
            trainer.steps += 1
            trainer.weights = trainer.weights + 1
        trainer.is_done = True

    compiled, trainer = warm(train, Trainer), Trainer()
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(trainer, ENDLESS)
    assert trainer.weights[0] == trainer.steps.astype(np.int32) != 0 and not trainer.is_done


def test_a_loop_whose_results_are_unused_is_still_run():
    def settles(state, n):
        x = state[0]
        while x != n:
            x = (x + 1) % 7
        return True

    compiled = warm(settles)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(np.zeros(4), ENDLESS)


def test_an_array_that_only_another_path_writes_is_left_alone():
    def function(state, n):
        if n == ENDLESS:
            while True:
                pass
        state[:] = np.sqrt(state + n)

    compiled, state = warm(function), np.ones(4)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, ENDLESS)
    assert state.tolist() == [1] * 4


def test_a_loop_that_is_proved_short_does_not_look():
    def scan_back(x, stride):
        j = len(x) - 1
        while j >= 0 and x[j] > 0:
            j -= stride
        return j

    def polls(stride):
        compiled = to_static(scan_back)
        assert compiled(np.arange(50), stride) == 0
        return compiled._static.executables[0].plan.polls

    assert not polls(1) and polls(np.int64(1))


def test_a_program_for_any_size():
    compiled = warm(counted, input_spec=[InputSpec([None], "float64")])
    compiled(state := np.zeros(9), FEW)
    with pytest.raises(KeyboardInterrupt), pressing():
        compiled(state, ENDLESS)
    assert state[1] > FEW
