"""Which loops are written out."""

import numpy as np

from tests.passes.outlines import N, X, around, is_left_alone
from tostatic.backends.xla.passes.unroll import unroll_loops


def test_only_a_short_loop_is_written_out():
    def f(y, n):
        for _ in range(n):
            for i in range(6):
                y = abs(y) * 2 - i
        return y

    before, after = around(unroll_loops, f, np.float64(1), N, shown=("for", "abs"))
    assert (before, after) == ("for(for(abs))", "for(abs abs abs abs abs abs)")


def test_a_loop_over_arrays_is_not_unrolled():
    def f(x, n):
        for _ in range(n):
            x = abs(x) - 1
        return x

    assert is_left_alone(unroll_loops, f, X, N, shown=("for", "abs"))
