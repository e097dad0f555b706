"""Functions whose result has a run-time size give what NumPy gives."""

import jax
import numpy as np
import pytest

from tests.sizes.padding import assert_same, compiled, operand, outcome, x64  # noqa: F401
from tostatic.errors import Refusal
from tostatic.numpy.apply import SELECTIONS
from tostatic.sizes.capacity import reserving

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("x64")]

INTS = [np.array(row, int) for row in ([], [0], [2], [0, 3, 0], [1, 0, 1, 2, 0], [2, -1, 2, 4, 9])]
FLOATS = [np.array(row) for row in ([], [np.nan], [1.0, np.nan, 0.0, np.nan, 1.0], [np.inf, 3.0])]
GRIDS = [np.array(rows) for rows in ([[1, 0], [0, 0], [1, 0]], [[2]], [[0, 1, 0]])]
COUNTS = [np.int64(n) for n in (0, 1, 3, 7, -1)]
TENS = np.arange(5.0) * 10


def compare(call, rows):
    """`call(f, *row)` uses NumPy's function `g` as `f(g)`."""
    ours = compiled(lambda *args: call(SELECTIONS.__getitem__, *args))
    for row in rows:
        with reserving(lambda size, most: 32 if most is None else most):
            actual = outcome(ours, *(operand(x, *(5,) * x.ndim) for x in row))
        assert_same(actual, outcome(call, lambda function: function, *row))


ONE = {
    "nonzero": (GRIDS, lambda f, x: (f(np.where)(x), f(np.flatnonzero)(x), f(np.argwhere)(x))),
    "unique": (FLOATS, lambda f, x: (f(np.unique)(x, True, True, True), f(np.unique_counts)(x))),
    "unique rows": (GRIDS, lambda f, x: f(np.unique)(x, True, True, True, axis=0)),
    "unique grid": (GRIDS, lambda f, x: f(np.unique_inverse)(x)),
    "delete many": (INTS, lambda f, x: f(np.delete)(TENS, x)),
    "delete one": (COUNTS, lambda f, i: f(np.delete)(TENS, i)),
    "delete from": (INTS, lambda f, x: (f(np.delete)(x, slice(1, 3)), f(np.delete)(x, -1))),
    "compress": (INTS, lambda f, x: (f(np.compress)(x, TENS[:4]), f(np.extract)([0, 0], x))),
    "trim": (INTS, lambda f, x: [f(np.trim_zeros)(x, ends) for ends in ("f", "b", "fb")]),
    "bincount": (INTS, lambda f, x: f(np.bincount)(x, minlength=2)),
    "weights": (INTS[1:], lambda f, x: f(np.bincount)(x, TENS)),
    "repeat": (INTS, lambda f, x: f(np.repeat)(TENS, x)),
    "arange": (COUNTS, lambda f, n: (f(np.arange)(n), f(np.arange)(9, n, -2))),
    "arange by": (COUNTS, lambda f, n: (f(np.arange)(0, 9, n), f(np.arange)(0, n, 0.7))),
    "arange exact": ([np.float64(49 * k) for k in range(30)], lambda f, x: f(np.arange)(0, x, 49)),
    "linspace": (
        COUNTS,
        lambda f, n: (f(np.linspace)(1, 2, n), f(np.linspace)(0, n, n, False, True)),
    ),
    "filled": (
        COUNTS,
        lambda f, n: (f(np.zeros)(n), f(np.full)((n, 2), [n, 1]), f(np.eye)(n, k=1)),
    ),
}


@pytest.mark.parametrize("name", ONE)
def test_one_run_time_argument(name):
    values, call = ONE[name]
    compare(call, [(x,) for x in values])


@pytest.mark.parametrize("function", [np.union1d, np.setdiff1d, np.setxor1d, np.intersect1d])
def test_sets(function):
    options = {"return_indices": True} if function is np.intersect1d else {}
    compare(lambda f, a, b: f(function)(a, b, **options), [(a, b) for a in INTS for b in FLOATS])


def test_a_result_of_fixed_size_is_left_to_others_or_stays_fixed():
    x, i = operand(TENS), operand(np.int64(1))
    assert SELECTIONS[np.where](x, x, 0) is NotImplemented
    assert SELECTIONS[np.repeat](x, 2) is NotImplemented
    assert SELECTIONS[np.full](3, i) is NotImplemented
    assert isinstance(SELECTIONS[np.delete](x, i).data, jax.Array)


def test_a_size_without_a_bound_is_refused_unless_one_can_be_reserved():
    with pytest.raises(Refusal, match="no known bound"):
        SELECTIONS[np.zeros](operand(np.int64(1)))
