"""The ranges of ints prove checks needless, and never prove too much."""

import itertools

import jax
import numpy as np
import pytest

import tostatic
from tests.passes.outlines import X, agrees, around, is_left_alone
from tostatic import to_static
from tostatic.ir.program import Type, Var
from tostatic.passes import intervals
from tostatic.passes.ranges import use_ranges
from tostatic.passes.rewriting import Writer


def test_the_loops_condition_proves_its_index():
    def f(x):
        j, steps = 19, 0
        while j >= 0 and x[j] < 6:
            j, steps = j - 1, steps + 1
        return steps

    before, after = around(use_ranges, f, X)
    assert before.count("check") >= 3
    assert after == "get while(if(get)())"


def test_a_condition_that_is_one_too_weak_proves_nothing():
    def f(x):
        j = 0
        while j <= 20 and x[j] < 99:
            j += 1
        return j

    assert around(use_ranges, f, X)[1] == "get while(if(check get)())"


@pytest.mark.parametrize(("end", "checks"), [(20, 0), (21, 1)])
def test_a_counter_stays_below_its_stop_wherever_it_starts(end, checks):
    def f(x):
        for i in range(20):
            for j in range(i + 1, end):
                x[i] -= x[j]

    assert around(use_ranges, f, X)[1].count("check") == checks


@pytest.mark.parametrize("start", [-21, -3, 5, 2**63 - 1])
def test_a_start_that_could_wrap_proves_nothing(start):
    def f(x, start):
        for j in range(start, 20):
            x[j] += 1

    agrees(f, X, np.int64(start))


@pytest.mark.parametrize(("end", "is_checked"), [(20, False), (21, True)])
def test_a_bisection_stays_between_its_ends(end, is_checked):
    def f(x):
        low, high = 0, end
        while low < high:
            middle = (low + high) // 2
            if x[middle] < 99:
                low = middle + 1
            else:
                high = middle
        return low

    assert ("check" in around(use_ranges, f, X)[1]) == is_checked


@pytest.mark.parametrize(("step", "checks"), [(1, 0), (2**40, 1)])
def test_a_count_over_nested_loops_cannot_overflow(step, checks):
    def f(x):
        count = 0
        for i in range(20):
            for j in range(i):
                if x[j] > x[i]:
                    count += step
        return count

    assert around(use_ranges, f, X)[1].count("check") == checks


def test_a_large_step_can_overflow():
    def f(x):
        total = 0
        while x > 0:
            x, total = x - 1, total + 2**61
        return total

    assert is_left_alone(use_ranges, f, np.float64(3))
    with pytest.raises(tostatic.RunError, match="64 bits"):
        to_static(f)(np.float64(4))


RULES = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "and": np.bitwise_and, "rem": np.fmod, "div": np.floor_divide,
    "shift_right_arithmetic": np.right_shift,
}  # fmt: skip


@pytest.mark.parametrize("name", RULES)
def test_ranges_hold_every_value_of_a_small_type(name):
    out, operands = Writer(), [Var(Type((), np.dtype(np.int8))) for _ in range(2)]
    out.apply(getattr(jax.lax, f"{name}_p"), *operands)
    ends = itertools.combinations_with_replacement([-128, -3, 0, 1, 2, 100, 127], 2)
    for ranges in map(list, itertools.product(ends, repeat=2)):
        if not (claimed := intervals.forward(out.ops[0], ranges)):
            continue
        inputs = np.meshgrid(*(np.arange(low, high + 1).astype(np.int8) for low, high in ranges))
        results = RULES[name](*inputs)
        assert claimed[0] <= results.min() and results.max() <= claimed[1]
        for value in {int(results.min()), int(results.max())}:
            for x, (low, high) in zip(
                inputs, intervals.backward(out.ops[0], (value, value), ranges)
            ):
                assert (
                    low <= int(x[results == value].min()) <= int(x[results == value].max()) <= high
                )
