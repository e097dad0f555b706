"""The work of staging and of the passes must not multiply with each level of nesting."""

import itertools

import jax
import numpy as np
import pytest

from tests.passes.outlines import STEPS, agrees, outline
from tostatic import to_static
from tostatic.backends.xla.passes.branches import flatten_branches
from tostatic.passes import pipeline, ranges, simplify
from tostatic.passes.rewriting import number
from tostatic.stage.core import flow
from tostatic.stage.loops import rolling

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")


@pytest.fixture
def budget(monkeypatch):
    """Fails as soon as a function is called too often, before a runaway can fill the memory."""

    def limit(owner, name, most):
        function, calls = getattr(owner, name), itertools.count(1)

        def counted(*args, **kwargs):
            if next(calls) > most:
                pytest.fail(f"over {most} calls of {name}")
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)

    return limit


def branches(x, at, depth):
    found = False
    if depth and x[at] > -depth:
        x[at] += x.cumsum()[at] / 9
        found, at = branches(x, (at + depth) % 4, depth - 1)
        found = found or x[at] > 3
    return found, at


def test_branches_that_become_loops_of_one_trip(budget):
    def f(x, n):
        at = 0
        for _ in range(n):
            found, at = branches(x, at, 12)
            if found:
                break
        return at

    budget(simplify, "_simplify", 400)
    budget(ranges._Analysis, "block", 400)
    agrees(f, np.ones(4), np.int64(3))


def handlers(x, at, depth):
    if depth and x[at] > -depth:
        x[at] += x.cumsum()[at] / 9
        try:
            at = handlers(x, (at + depth) % 4, depth - 1)
            at += int(x[at + int(x[1])]) % 2
        except IndexError:
            at = 0
    return at % 4


def test_loops_that_carry_what_they_never_read(budget):
    def f(x, n):
        at = 0
        for _ in range(n):
            at = handlers(x, at, 9)
        return at

    budget(simplify, "_simplify", 600)
    agrees(f, np.arange(5.0), np.int64(3))


def test_a_branch_in_a_branch_still_shows_that_it_has_one_trip():
    def f(x, n):
        for i in range(n):
            if x[i] > 0:
                x[i] += x.cumsum()[i]
                if x[i] > 2:
                    x[0] += x.cumsum()[i]
                if x[0] > 9:
                    continue
                if x[0] < -9:
                    break
            x[1] += x.cumsum()[i]
        return x

    agrees(f, np.arange(1.0, 5), np.int64(3))
    program = pipeline.copy_of(to_static(f).get_program(np.ones(4), np.int64(3)))
    for step in STEPS[: STEPS.index(flatten_branches) + 1]:
        program = step(program)
    _, *arms = [op for op in program.body.walk() if op.name in ("for", "while")]
    assert [number(op.blocks[0].ops[-1].inputs[0]) for op in arms] == [False] * 3


def indices(x, at, depth):
    for _ in range(int(x[0] > 0) if depth else 0):
        at = indices(x, (at + depth) % 4, depth - 1)
        x[at] += 1
    return at


def test_the_search_for_ranges_gives_up(budget, monkeypatch):
    monkeypatch.setattr(ranges, "_SEARCHED", 1000)
    monkeypatch.setattr(ranges, "_SEARCHED_FOR_EACH", 0)
    budget(ranges._Analysis, "block", 400)
    agrees(lambda x: indices(x, 0, 9), np.ones(4))


def by_count(inner, n):
    total = 0
    for i in range(n):
        total += inner(i)
    return total


def by_test(inner, n):
    total = i = 0
    while i < n:
        total += inner(i)
        i += 1
    return total


def nest(loop, n, innermost, depth, at=0):
    if not depth:
        return innermost(at)
    return loop(lambda i: nest(loop, n, innermost, depth - 1, at + i), n)


@pytest.mark.parametrize(
    ("loop", "n", "depth", "most"),
    [(by_count, None, 8, 80), (by_test, None, 8, 80), (by_count, 5, 6, 100), (by_test, 5, 5, 150)],
)
def test_sums_that_start_as_ints(budget, loop, n, depth, most):
    def f(x, count):
        return nest(loop, n or count, lambda at: x[at % 4], depth)

    budget(rolling, "_roll", most)
    agrees(f, np.arange(4.0), np.int64(2))


def test_jumps_and_errors_from_deep_in_a_draft():
    def f(x, n):
        best, seen = None, 0
        for a in range(n):
            for b in range(n):
                for c in range(n):
                    for d in range(n):
                        seen += x[a + b + c + d]
                        if seen > 40:
                            return best, seen
                        if d > b:
                            break
                        best = x[d:][:1].sum(), c
        return best, seen

    for x, n in [(np.arange(9.0), 3), (np.ones(9), 2), (np.zeros(9), 4), (np.ones(9), 0)]:
        agrees(f, x, np.int64(n))


def test_a_list_that_grows_deep_in_a_draft_unrolls_no_loop():
    def f(x):
        total = 0
        for a in range(5):
            for b in range(6):
                rows = []
                for c in range(7):
                    rows.append(x[a] * b + c)
                total = np.array(rows) + total
        return total

    agrees(f, np.arange(5.0))
    assert outline(to_static(f).get_program(np.ones(5)).body, ["for"]) == "for(for(for()))"


def test_an_array_that_grows_on_some_trips_unrolls_no_loop():
    def f(x):
        found = np.zeros(0)
        for i in range(40):
            if x[i % 5] > i % 3:
                found = np.append(found, i)
        return found

    agrees(f, np.arange(5.0))
    assert outline(to_static(f).get_program(np.ones(5)).body, ["for"]) == "for()"


def test_an_array_of_many_sizes_by_path_is_padded(budget):
    def f(x):
        found = np.zeros(0)
        for name, i in {str(i): i for i in range(40)}.items():
            if x[i % 5] > len(name):
                found = np.append(found, i)
        return found

    budget(flow, "branch", 150)
    agrees(f, np.arange(5.0))


@pytest.mark.parametrize("trips", [range(8), tuple("abcdefgh")])
def test_such_sizes_are_constants_where_they_have_to_be(trips):
    def f(x):
        found = np.ones(1)
        for i, _ in enumerate(trips):
            if x[i % 5] > i % 3:
                found = np.append(found, i)
        return np.linalg.qr(found[:, None], mode="complete")[0].shape

    agrees(f, np.arange(5.0))


def test_loops_beneath_a_transformation_in_a_draft_are_whole():
    def f(x, n):
        def power(y):
            return by_count(lambda i: by_test(lambda j: y**2, n), n)

        return nest(by_count, n, lambda at: jax.vmap(power)(x + at), 3)

    x = jax.numpy.arange(3.0)
    np.testing.assert_allclose(to_static(f)(x, np.int64(2)), f(x, 2))
