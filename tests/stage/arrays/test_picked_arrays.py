"""Arrays that a loop picks from, or cuts into many pieces, with kernels and without."""

import copy

import numpy as np
import pytest

from tests.long_tier import pairs
from tostatic import to_static

pytestmark = pytest.mark.usefixtures("either_way", "verify_after_each_pass")
A, B, C = np.random.default_rng(0).integers(0, 9, (3, 2000)).astype(float)
TURNS = np.random.default_rng(1).integers(0, 3, 41)


def agrees(function, *args):
    def outcome(function):
        own = copy.deepcopy(args)
        try:
            result = function(*own)
        except ValueError:
            return ValueError, own
        return result, own, [result is x for x in own]

    np.testing.assert_equal(outcome(compiled := to_static(function)), outcome(function))
    return compiled.programs[-1]


def by_index(a, b, c, turns):
    layers = [a, b, c]
    for i, k in enumerate(turns):
        layers[k][i] += a[i - 1]
        row = layers[k - 1].reshape(40, 50)[i % 40]
        row -= row[0]
    return layers[turns[0]]


def by_condition(a, b, c, turns):
    own, last = c.copy(), a
    for i, k in enumerate(turns):
        last = own if k else b
        last[i] = own[i - 1] + b[i - 1]
    return own if last is own else last


def swapped(a, b, c, turns):
    for k in turns:
        b[1:-1] = np.maximum(a[2:], c[:-2]) - 1
        a, b, c = (b, c, a) if k else (b, a, c)
    return a


def swapped_copies(a, b, c, turns):
    a, b = first, _ = a * 1, b * 1
    for i, k in enumerate(turns):
        if k:
            a, b = b, a
        a[i] += 1
    return first, b


def replaced_at_times(a, b, c, turns):
    for k in turns:
        a[k] += 1
        a, b = b, (a if k else a + 1)
    return a


@pytest.mark.parametrize(
    "function", [by_index, by_condition, swapped, swapped_copies, replaced_at_times]
)
def test_writes_reach_the_array_that_was_picked(function):
    agrees(function, A, B, C, TURNS)


def test_a_write_to_a_picked_array_stores_no_whole_array():
    def poke(a, b, turns):
        for i, k in enumerate(turns):
            (a if k else b)[i] = 0

    ops = agrees(poke, A, B, TURNS).body.walk()
    assert {op.name for op in ops if any(x.type.shape == A.shape for x in op.outputs)} <= {
        "for",
        "if",
        "block",
        "set",
    }


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: np.array_split(x, 300),
        lambda x: np.split(x.reshape(5, -1), 200, axis=1),
        lambda x: [*x.reshape(100, -1)[::-1]],
    ],
)
def test_a_loop_over_many_slices_stays_a_loop(cut):
    def centred(x):
        pieces, largest = cut(x), []
        for piece in pieces:
            piece -= piece.min()
            largest.append(piece.max())
        return largest, pieces[int(x[1])].copy()

    assert len(list(agrees(centred, A).body.walk())) < 300


JOINS = [np.array, np.stack, np.vstack, lambda x: np.stack(x, axis=1), lambda x: np.array(x, "i2")]


@pytest.mark.parametrize(("join", "last"), pairs(JOINS, [5, 1999]))
def test_a_list_of_slices_of_run_time_size_is_stacked(join, last):
    def windows(x, starts):
        return join([x[i : i + 4] * 2 for i in starts if x[i] > -1])

    agrees(windows, A, np.append(TURNS, last))
