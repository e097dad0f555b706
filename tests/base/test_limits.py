"""The limits on recursion, unrolling and work on constants."""

import numpy as np
import pytest

from tostatic import ConversionError, to_static
from tostatic.base import limits
from tostatic.stage import driver


def test_constant_recursion_within_the_limit_and_past_it():
    def power(x, n):
        return x if n == 0 else power(x, n - 1) + 1

    assert to_static(power)(np.zeros(1), 40) == 40
    assert to_static(power)(np.zeros(1), 500) == 500


def test_recursion_that_must_be_inlined_and_is_too_deep():
    def wrapped(x, n):
        return x if n == 0 else wrapped(x, n - 1)[None]

    with pytest.raises(ConversionError, match="a new shape or type at every depth"):
        to_static(wrapped)(np.zeros(1), 500)


def test_too_many_unrolled_ops(monkeypatch):
    def total(x, weights):
        for weight in weights:
            x = x * 0.5 + float(weight)
        return x

    monkeypatch.setattr(limits, "OPS", 200)
    weights = [str(n) for n in range(300)]
    with pytest.raises(ConversionError, match=r"(?s)operations.*Loop over an array"):
        to_static(total)(np.ones(2), weights)
    advised = to_static(total)(np.ones(2), np.array(weights, float))
    np.testing.assert_allclose(advised, total(np.ones(2), weights))


def test_too_much_work_on_constants(monkeypatch):
    def labels(x, count):
        return x * len([f"{i}-{j}".upper() for i in "abcdefgh"[:count] for j in "abcdefgh" * 8])

    monkeypatch.setattr(limits, "STEPS", 500)
    assert to_static(labels)(np.float64(1), 0) == 0
    with pytest.raises(ConversionError, match="assignments and objects"):
        to_static(labels)(np.float64(1), 8)


def test_loops_that_are_staged_again_too_often(monkeypatch):
    def total(x, start):
        for row in x:
            for item in row:
                start = start + item
        return start

    monkeypatch.setattr(limits, "WASTED_STEPS", 20)
    with pytest.raises(ConversionError, match=r"(?s)too many times over.*for item in row"):
        to_static(total)(np.ones((9, 9)), 0)


def test_a_refusal_is_not_followed_by_attempts_without_end(monkeypatch):
    attempts = []
    monkeypatch.setattr(limits, "HOPEFUL_STEPS", 0)
    monkeypatch.setattr(
        driver, "_attempt", lambda *x, f=driver._attempt: attempts.append(1) or f(*x)
    )

    def nested(x):
        for _ in range(5):
            for _ in range(5):
                for _ in range(5):
                    x = x + 1
                    id(x)

    with pytest.raises(ConversionError, match="`id`"):
        to_static(nested)(np.ones(2))
    assert len(attempts) == 2
