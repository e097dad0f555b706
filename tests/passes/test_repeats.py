"""Repeated work is done once, and what never changes is hoisted."""

import numpy as np

from tests.passes.outlines import X, agrees, around
from tostatic.passes.repeats import drop_repeats, hoist_invariants


def test_repeats_go_but_not_those_of_another_arm():
    def f(x, y):
        a = np.sin(x) if y > 0 else np.sin(x) + 1
        return a + np.sin(x) - np.sin(x)

    assert around(drop_repeats, f, np.float64(0), np.float64(1), shown=("if", "sin")) == (
        "if(sin)(sin) sin sin",
        "if(sin)(sin) sin",
    )


def test_zeros_of_either_sign_are_not_repeats():
    agrees(lambda x: (np.signbit(x * 0.0), np.signbit(x * -0.0)), np.float64(1))


def test_only_what_never_changes_is_hoisted():
    def f(x, y):
        while y < 50:
            y = abs(y) + x[2]
        return y

    shown = ("while", "get", "abs")
    assert around(hoist_invariants, f, X + 9, np.float64(1), shown=shown) == (
        "while(abs get)",
        "get while(abs)",
    )
