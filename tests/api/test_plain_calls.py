"""A function with `arrays="numpy"` means the same when it runs as plain Python."""

import collections
import dataclasses
import functools
import os
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from tostatic import enable_to_static, to_static

WEIGHTS = jnp.array([1.0, 2.0, 3.0])
Pair = collections.namedtuple("Pair", "left right")
numpy_code = functools.partial(to_static, arrays="numpy")


def running(x):
    x = x.copy()
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x


def energy(x):
    return np.sum(running(x) ** 2)


@dataclasses.dataclass(slots=True)
class Filter:
    state: object
    counts: object
    history: list
    last: object = None

    def step(self, x):
        self.state = running(self.state) + x
        self.counts += 1
        self.history.append(self.state.max())
        self.last = x
        return self


def closure(scale):
    return lambda x: running(scale) * running(WEIGHTS) * x


def fails_half_way(table):
    table["x"] = running(table["x"])
    raise KeyError("stop")


def calls_numpy_code(x, y):
    return INNER(x), INNER(y)


INNER = numpy_code(running)
CALLS = {
    "array": lambda: (numpy_code(energy), [jnp.ones(3)]),
    "NumPy's array": lambda: (numpy_code(running), [np.ones(3)]),
    "nest": lambda: (
        numpy_code(lambda p, s: {"a": [running(p.left["x"]) * s], "b": Pair(p.right, len(p))}),
        [Pair({"x": jnp.ones(3)}, jnp.arange(2)), jnp.float32(2)],
    ),
    "wide results": lambda: (numpy_code(lambda x: (x.argmax(), x * np.ones(3))), [jnp.ones(3)]),
    "object": lambda: (numpy_code(Filter.step), [Filter(jnp.ones(3), np.zeros(1), []), WEIGHTS]),
    "closure and global": lambda: (numpy_code(closure(jnp.ones(3))), [2.0]),
    "partial": lambda: (numpy_code(functools.partial(running, jnp.ones(3))), []),
    "exception": lambda: (numpy_code(fails_half_way), [{"x": jnp.ones(3), "y": jnp.ones(1)}]),
    "nested": lambda: (to_static(calls_numpy_code), [jnp.ones(3), np.ones(3)]),
}


def outcome(name):
    """The text of an array shows its library, its dtype and its values."""
    function, args = CALLS[name]()
    try:
        return repr((function(*args), args, WEIGHTS))
    except KeyError as error:
        return repr((error, args))


@pytest.mark.parametrize("name", CALLS)
def test_with_the_switch_off(name):
    compiled = outcome(name)
    with enable_to_static(False):
        assert outcome(name) == compiled


def test_what_is_not_written_stays_the_same_object():
    x = jnp.ones(3)
    given = [x, (x,)]
    with enable_to_static(False):
        assert numpy_code(lambda items: items[0])(given) is x
        with pytest.raises(ValueError, match="read-only"):
            numpy_code(lambda items: items[0].fill(0))(given)
    assert given[0] is x and given[1][0] is x


def test_gradients_with_the_switch_off():
    with enable_to_static(False):
        assert jax.grad(numpy_code(energy))(jnp.ones(3)).tolist() == [12, 10, 6]


def test_after_a_refusal_and_other_packages_keep_their_arrays():
    def fit(x):
        os.getpgid(0)
        return running(x), scipy.optimize.Bounds(running(x), 9)

    with pytest.warns(UserWarning, match="runs as plain Python"):
        total, bounds = numpy_code(fit, full_graph=False)(jnp.ones(3))
    assert isinstance(total, jax.Array) and total.tolist() == [1, 2, 3]
    assert isinstance(bounds.lb, np.ndarray)


def test_a_call_that_ends_leaves_another_threads_arrays_alone():
    table, inside, resume, results = {"x": WEIGHTS}, threading.Event(), threading.Event(), []

    @numpy_code
    def second(table):
        inside.set()
        resume.wait()
        return running(table["x"])

    thread = threading.Thread(target=lambda: results.append(second(table)), daemon=True)
    with enable_to_static(False):
        numpy_code(lambda table: (thread.start(), inside.wait()))(table)
        resume.set()
        thread.join()
    assert results[0].tolist() == [1, 3, 6] and table["x"] is WEIGHTS
