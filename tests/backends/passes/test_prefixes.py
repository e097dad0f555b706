"""A reduction over a prefix of run-time length does not read the padding."""

import numpy as np

from tests.passes.outlines import N, around, is_left_alone
from tostatic.backends.xla.passes.prefixes import shorten_sums


def test_a_sum_over_a_prefix_goes_by_chunks():
    def f(x):
        out = np.zeros(150)
        for i in range(150):
            out[i] = np.dot(x[i, :i], 2 * x[0, :i]) + x[1, :i].sum() + out[i - 1]
        return out

    x = np.tril(np.arange(22500.0).reshape(150, 150) % 5) + np.triu(np.full((150, 150), np.nan), 1)
    x[:2] = 3
    before, after = around(shorten_sums, f, x, shown=("for", "dot_general", "reduce_sum"))
    assert (before, after) == ("for(dot_general reduce_sum)", "for(for() for())")


def test_a_sum_padded_with_ones_stays():
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += np.where(np.arange(200) < i, x, 1.0).sum()
        return total

    assert is_left_alone(shorten_sums, f, np.arange(200.0), N)
