"""What `host_call` passes to its function, and what becomes of the function's value."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tostatic import InputSpec, RunError, host_call, to_static

POINTS = np.arange(6.0).reshape(3, 2)
STATE = types.SimpleNamespace(value=0)


def returned(function, x):
    return host_call(function, x)


def compared(function, x):
    return 1 if host_call(function, x) is None else 2


def branched_on(function, x):
    return x if host_call(function, x) else -x


def printed(function, x):
    print(f"{host_call(function, x)}")


def stored(function, x):
    STATE.value = host_call(function, x)


def collected(function, x):
    return [host_call(function, row) for row in x[x[:, 0] > 0]]


def kept_from_a_loop(function, x):
    last = 0
    while x.sum() > 1:
        x, last = x / 2, host_call(function, x)
    return last


def passed_on(function, x):
    host_call(print, host_call(function, x))


USES = [returned, compared, branched_on, printed, stored, collected, kept_from_a_loop, passed_on]


@pytest.mark.parametrize("use", USES)
def test_a_value_that_is_used_is_learnt(use, capsys):
    seen = []
    for run in (use, to_static(use)):
        STATE.value = 0
        results = [run(function, POINTS) for function in (lambda _: None, np.sum)]
        seen.append((results, STATE.value, capsys.readouterr().out))
    np.testing.assert_equal(*seen)


def test_a_value_that_is_not_used_may_be_anything():
    seen = []

    def note(x):
        seen.append(float(x))
        return object()

    def log(x):
        return host_call(note, x)

    def f(x):
        for item in x:
            _ = log(item)
            item > 1 and host_call(note, -item)
        return (x * x).sum()

    assert to_static(f)(np.array([1.0, 2.0])) == 5
    assert jax.grad(to_static(f))(jnp.array([3.0])) == 6
    assert seen == [1, 2, -2, 3, -3]


def test_keywords_reach_the_function():
    def f(a, weights):
        square = InputSpec((3, 3), "float64")
        return host_call(cdist, a, 2 * a, metric="cityblock", w=weights + 1, result=square)

    weights = np.array([0.0, 2.0])
    expected = cdist(POINTS, 2 * POINTS, "cityblock", w=weights + 1)
    assert np.array_equal(f(POINTS, weights), expected)
    assert np.array_equal(to_static(f)(POINTS, weights), expected)


def test_keywords_may_have_the_names_of_host_calls_own():
    def add(function, result):
        return function + result

    def f(x):
        bound = functools.partial(add, result=x[1])
        return host_call(bound, function=x[0], result=InputSpec((), "float64"))

    assert to_static(f)(np.array([1.0, 2.0])) == 3


def test_changing_the_copy_of_a_keyword_argument_is_an_error():
    def f(x):
        host_call(np.negative, x, out=x * 2)

    with pytest.raises(RunError, match="changed an argument"):
        to_static(f)(POINTS)
