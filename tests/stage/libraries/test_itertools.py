"""Loops over `itertools.combinations` and the like stay loops, in Python's order."""

import itertools

import numpy as np
import pytest

from tests.agreement import agree
from tostatic import to_static


def product(items, r):
    return itertools.product(items, repeat=r)


KINDS = [
    itertools.combinations,
    itertools.combinations_with_replacement,
    itertools.permutations,
    product,
]


@pytest.mark.parametrize("kind", KINDS)
def test_the_order_for_a_run_time_length(kind):
    def f(x):
        return list(kind(x[x > 0], 3))

    agree(f, lambda: [(np.arange(5.0) - k,) for k in (-1, 1, 2, 4)])


@pytest.mark.parametrize("kind", KINDS)
def test_short_ones_over_unlike_constants(kind):
    def f(x):
        return x, [list(kind(("a", 1, None)[:n], r)) for n in (0, 1, 3) for r in (0, 1, 2)]

    agree(f, lambda: [(np.ones(1),)])


@pytest.mark.parametrize("kind", KINDS)
def test_the_program_does_not_grow_with_the_pool(kind):
    def f(x):
        return sum(x[i] * x[j] - x[k] for i, j, k in kind(range(len(x)), 3))

    lengths = {len(str(to_static(f).get_program(np.ones(n))).splitlines()) for n in (30, 300)}
    assert len(lengths) == 1


def test_many_short_pools_make_one_loop():
    def f(weights):
        totals = (np.array(signs) @ weights for signs in itertools.product((-1, 1), repeat=12))
        return min(map(abs, totals))

    agree(f, lambda: [(np.sqrt(np.arange(12.0)),)])


def test_the_pool_is_read_at_once_and_rows_stay_views():
    def f(x, rows):
        pairs, total = itertools.combinations(x, 2), 0.0
        for (a, b), (upper, lower) in zip(pairs, itertools.permutations(rows, 2)):
            x += 1
            upper += lower
            total += a * b
        return total

    agree(f, lambda: [(np.arange(6.0), np.eye(4))])


def test_a_list_that_repeats_a_few_objects_is_looped_over():
    def f(x, a, b):
        for step in [a, None, b] * 1000:
            x = x + 1 if step is None else step @ x
        return x

    args = np.ones(2), np.eye(2) / 2, np.eye(2)[::-1].copy()
    agree(f, lambda: [args])
    assert len(str(to_static(f).get_program(*args)).splitlines()) < 60
