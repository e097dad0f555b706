"""`itertools.groupby` must not be seen to read a generator further than Python does."""

import itertools

import numpy as np
import pytest

from tostatic import to_static


def checked(values):
    for value in values:
        if value < -5:
            raise ValueError("out of range")
        yield value > 0


def first_run_of_positives(x):
    for is_positive, run in itertools.groupby(checked(x)):
        if is_positive:
            return sum(1 for _ in run)
    return 0


def test_an_exception_comes_only_when_its_item_is_reached():
    compiled = to_static(first_run_of_positives)
    assert compiled(np.array([-1, 2, 3, -1, -9, 4])) == 2
    assert compiled(np.array([-1, -2, -3, -1, -1, -4])) == 0
    with pytest.raises(ValueError, match="out of range"):
        compiled(np.array([-1, 2, 3, -9, -1, 4]))


def noted(values, log):
    for value in values:
        log.append(value)
        yield value


def test_a_generator_with_effects_is_read_step_by_step():
    def f(values):
        log = []
        for key, _ in itertools.groupby(noted(values, log)):
            if key == 2:
                break
        return log

    assert to_static(f)((1, 1, 2, 3)) == f((1, 1, 2, 3)) == [1, 1, 2]
    assert to_static(f)(np.array([1, 1, 2, 3])) == [1, 1, 2]
