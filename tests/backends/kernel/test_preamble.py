"""NumPy code that comes before JAX code is run by a kernel, on the caller's own memory."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static

X = np.random.default_rng(0).integers(0, 50, 20_000).astype(np.float32)
W = jnp.arange(4.0)


def outcome(function, args):
    try:
        result, raised = function(*(args := copy.deepcopy(args))), None
    except (IndexError, ValueError) as error:
        result, raised = None, type(error)
    return raised, [(type(x), np.asarray(x).tobytes()) for x in jax.tree.leaves((result, args))]


def has_preamble(function, *calls):
    compiled = to_static(function)
    for args in calls:
        assert outcome(compiled, args) == outcome(function, args)
    return "a kernel, for NumPy code up to line" in compiled.explain(*calls[0])


def test_ties_and_subnormals_are_numpys():
    def ranked(x, w):
        order, tiny = np.argsort(x), np.sort(x.astype(float) * 1e-320)
        return jnp.asarray(order[:4].astype(np.float32)) * w, order, tiny

    assert has_preamble(ranked, (X, W))


def test_a_loop_with_a_list_and_a_failure_on_some_calls():
    def patches(x, starts, w):
        rows = []
        for start in starts:
            if x[start] > 9:
                rows.append(x[start : start + 4] - x[start])
        return jnp.asarray(np.stack(rows)) @ w

    starts = np.arange(5000)
    calls = [(X, starts, W), (X, starts + 14_999, W), (X, starts * 9, W), (X * 0, starts, W)]
    assert has_preamble(patches, *calls)


def test_a_number_that_changes_and_a_mask():
    def selected(x, least, w):
        return jnp.sum(x[x > least][:100]) * w

    assert has_preamble(selected, (X, 3.0, W), (X, 20.0, W), (X, 60.0, W))


@pytest.mark.parametrize("position", [0, 10**6])
def test_a_write_before_a_failure_stands(position):
    def marked(x, at, w):
        x[0] = -1
        return np.sort(x)[at[0]] * w

    has_preamble(marked, (X, np.array([position]), W))


def test_a_print_comes_before_a_later_failure(capsys):
    def told(x, at, w):
        middle = np.median(x)
        print(middle)
        return np.sort(x)[at[0]] * w

    assert has_preamble(told, (X, np.array([10**6]), W))
    assert capsys.readouterr().out == f"{np.median(X)}\n" * 2


def test_plain_arithmetic_is_left_to_xla():
    assert not has_preamble(lambda x, w: jnp.asarray(x * 2 + 1)[:4] * w, (X, W))


def test_a_long_sort_after_jax_code_is_numpys():
    def last(x):
        doubled = np.asarray(jnp.asarray(x) * 2)
        return np.sort(doubled), np.argsort(doubled, kind="stable"), np.median(doubled)

    x = np.where(X == 3, np.nan, X)
    np.testing.assert_equal((compiled := to_static(last))(x), last(x))
    assert "callback" in compiled.lower(x).as_text()
