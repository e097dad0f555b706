"""Independent trips run at once, and dependent ones stay in order."""

import math

import numpy as np
import pytest

from tests.passes.outlines import N, X, agrees, around, is_left_alone
from tostatic.backends.xla.passes.vectorise import vectorise_by_chunks, vectorise_loops


def test_a_loop_of_changing_length_goes_by_chunks():
    def f(x):
        out, total = np.zeros((70, 70)), 0.0
        for i in range(70):
            for j in range(i + 2, 70):
                out[i, j] = x[j] - i
                if x[j] > 0:
                    total += x[j] * j
        return out, total

    before, after = around(vectorise_by_chunks, f, np.arange(70.0) * 7 % 11 - 4, shown=("for",))
    assert (before, after) == ("for(for())", "for(for() for())")


def test_chunks_cover_each_trip_once():
    def f(x, n):
        total = x[0]
        for i in range(min(n, 70)):
            total += x[i]
        return total

    x = np.arange(70.0) ** 2
    assert around(vectorise_by_chunks, f, x, N, shown=("for",))[1] == "for() for()"
    for n in (-17, 0, 15, 16, 17, 64, 99):
        agrees(f, x, np.int64(n))


def test_but_not_if_a_trip_needs_the_one_before():
    def f(x):
        total = 0.0
        for i in range(70):
            for j in range(i):
                total = x[j] - total
        return total

    assert is_left_alone(vectorise_by_chunks, f, np.arange(70.0))


def test_an_independent_nest_loses_its_loops():
    def f(x):
        out, total = np.zeros((20, 20)), 0.0
        for i in range(20):
            for j in range(1, 20):
                out[j, i] = x[i] * x[j - 1]
                if x[j] > 0:
                    total += x[i]
        return out, total

    before, after = around(vectorise_loops, f, X)
    assert (before.count("for"), after.count("for"), after.count("set")) == (2, 0, 1)


def test_lanes_leave_an_inner_loop_each_at_its_own_trip():
    def f(x):
        out = np.zeros(20)
        for i in range(20):
            y = x[i]
            for _ in range(9):
                y *= 2
                if y > 20:
                    break
            out[i] = y
        return out

    assert around(vectorise_loops, f, X) == ("for(get for() set)", "get for() set")


def test_counting_becomes_a_scatter_and_fails_at_the_first_bad_trip():
    def f(x):
        bins = np.zeros(8)
        for value in x:
            bins[int(math.sqrt(value))] += value
        return bins

    x = np.arange(2000.0) % 50
    assert around(vectorise_loops, f, x, shown=("for", "scatter-add")) == ("for()", "scatter-add")
    for first, second in ((81, -1), (-1, 81), (100, 81)):
        x[700], x[900] = first, second
        agrees(f, x)


def shifted(x):
    a = x.copy()
    for i in range(19):
        a[i + 1] = a[i]
    return a


def through_a_view(x):
    a = x.copy()
    later = a[1:]
    for i in range(19):
        later[i] += a[i]
    return a


def through_an_index_array(x):
    a, places = np.zeros(8), np.abs(x).astype(np.int64)
    for i in range(20):
        a[places[i]] = i
    return a


def running_total(x):
    a, total = np.zeros(20), 0.0
    for i in range(20):
        total += x[i]
        a[i] = total
    return a


def two_counts_at_once(x):
    a, places = np.zeros(8), np.tile(np.abs(x), 100).astype(np.int64)
    for i in range(1999):
        j, k = places[i], places[i + 1] // 2
        a[j], a[k] = a[j] + 1, a[k] + 1
    return a


@pytest.mark.parametrize(
    "f", [shifted, through_a_view, through_an_index_array, running_total, two_counts_at_once]
)
def test_dependent_trips_stay_in_order(f):
    assert is_left_alone(vectorise_loops, f, X)
