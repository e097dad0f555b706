"""Any slice of an array is found again from its base, and the function sees it as NumPy does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from tests.long_tier import LONG
from tostatic import to_static
from tostatic.stage.arrays import sharing

SHAPES = [(24,), (4, 6), (2, 3, 4), (6, 1, 4), (2, 2, 2, 3)]


@st.composite
def cuts(draw):
    """A function from an array of 24 items to a view of it."""
    shape = draw(st.sampled_from(SHAPES))
    index = draw(basic_indices(shape, allow_newaxis=True, allow_ellipsis=False))
    index = (*index, ...) if isinstance(index, tuple) else (index, ...)
    axes = draw(st.permutations(range(np.empty(shape)[index].ndim)))
    return lambda x: x.ravel("K").reshape(shape)[index].transpose(axes)


@settings(max_examples=1000 if LONG else 200, derandomize=True, deadline=None)
@given(cuts())
def test_every_slice_has_a_cut(cut):
    view = cut(np.arange(24))
    assert (sharing.cut_of(view) is not None) == (view.size > 0)


@settings(max_examples=40 if LONG else 15, derandomize=True, deadline=None)
@given(cuts(), cuts(), st.sampled_from("CF"), st.integers(0, 5))
@pytest.mark.slow
def test_a_write_through_one_view_is_seen_through_the_others(first, second, order, start):
    def f(a, b, whole):
        a *= 3
        seen = b.copy()
        b += 100
        return seen, a + 0, whole.sum(), b[..., None]

    def outcome(function):
        whole = np.arange(30).reshape(5, 6).copy(order)
        part = whole.ravel("K")[start : start + 24]
        results = function(first(part), second(part), whole)
        results[-1][...] = -1
        return results, whole

    np.testing.assert_equal(outcome(to_static(f)), outcome(f))


def test_a_view_that_moves_does_not_compile_again():
    @to_static
    def eliminate(m, pivot):
        m -= pivot / 2

    m = np.ones((20, 20))
    for line in *m, *m.T:
        eliminate(m, line)
    assert len(eliminate.programs) <= 4
