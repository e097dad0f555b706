"""How far checks, reads and stores may move past one another."""

from tests.passes.outlines import N, X, around
from tostatic.backends.xla.passes.checks import gather_checks
from tostatic.backends.xla.passes.stores import delay_stores


def test_checks_gather_but_never_pass_a_loop():
    def f(x, n):
        y = x[n] + x[2 * n]
        while y < 9:
            y += 1
        return y + x[3 * n]

    assert around(gather_checks, f, X, N) == (
        "check get check get while() check get",
        "get get check check while() get check",
    )


def test_reads_come_before_stores_that_cannot_reach_them():
    def f(x):
        a = x.copy()
        for i in range(19):
            a[i] = a[i + 1] + a[i]
            a[i + 1] -= a[i]
            if a[i] > 99:
                break
        return a

    assert around(delay_stores, f, X) == (
        "for(get get set get get set get)",
        "for(get get get set set)",
    )


def test_a_store_that_may_lie_outside_is_not_passed():
    def f(x):
        a = x.copy()
        for i in range(20):
            a[i] = i
            if i + 1 < 20:
                a[i + 1] = -1
            if x[i] > 99:
                break
        return a

    assert around(delay_stores, f, X)[1] == "for(set get get set)"
