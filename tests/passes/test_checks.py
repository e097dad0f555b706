"""Which stores must wait for the checks before them."""

import math

from tests.passes.outlines import N, X, around
from tostatic.passes.checks import settle_soundness


def test_stores_are_sound_until_the_first_check():
    def f(x, n):
        x[0] = 1
        x[1] = math.sqrt(n - 9)

    shown = ("sound", "check", "set")
    assert around(settle_soundness, f, X, N, shown=shown) == (
        "sound set check sound set",
        "set check sound set",
    )
