"""Functions replayed on padded arrays give what they give on the trimmed ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.sizes.padding import assert_same, compiled, outcome, padded, size, trimmed, x64  # noqa: F401
from tostatic.base.checks import check
from tostatic.errors import Refusal
from tostatic.sizes import replay
from tostatic.sizes.padded import Padded, fit

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("x64")]


def numbers(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def softmax(xp, x):
    if xp is jnp:
        return jax.nn.softmax(x)
    return np.exp(x) / np.exp(x).sum()


def added_at(xp, x, index, value):
    if xp is jnp:
        return x.at[index].add(value)
    np.add.at(x := x.copy(), index, value)
    return x


VECTOR = {
    "pointwise": lambda xp, x: (xp.log(abs(x)) * 2, xp.where(x > 0, x, 1), xp.clip(x, -1, 0.5)),
    "sums": lambda xp, x: (x.sum(), x.prod(), x.mean(), x.std(), xp.linalg.norm(x), x @ x),
    "truth": lambda xp, x: ((x > -9).all(), (x > 9).any(), xp.count_nonzero(x)),
    "extremes": lambda xp, x: (x.max(), x.min(), x.argmax(), (x > 0).argmin(), (x > 9).max()),
    "cumulative": lambda xp, x: (x.cumsum(), x.cumprod()),
    "softmax": softmax,
    "median": lambda xp, x: xp.median(x) if x.size != 0 else xp.asarray(np.float64("nan")),
    "shortcut": lambda xp, x: xp.asarray(np.float64(-1)) if x.size == 0 else x.sum(),
    "sort": lambda xp, x: (xp.sort(xp.log(x)), xp.argsort(x)),
    "slices": lambda xp, x: (x[1:], x[:1], x[-2:], x[:-1], x[1:3]),
    "strides": lambda xp, x: (x[::-1], x[::2]),
    "last": lambda xp, x: x[-1],
    "diff": lambda xp, x: xp.diff(x),
    "gradient": lambda xp, x: xp.gradient(x),
    "roll": lambda xp, x: xp.roll(x, 2),
    "joined": lambda xp, x: (xp.concatenate([x, xp.ones(2), x[1:]]), xp.stack([x, x], 1)),
    "repeated": lambda xp, x: (xp.tile(x, 2), xp.repeat(x, 2), xp.pad(x, (1, 2)), xp.diag(x)),
    "outer": lambda xp, x: xp.outer(x, x).ravel(),
    "scatter": lambda xp, x: added_at(xp, x, slice(1, -1), 2.0),
    "fixed": lambda xp, x: x * np.arange(3.0),
}


@pytest.mark.parametrize("name", VECTOR)
def test_one_vector(name):
    ours = compiled(lambda x: replay.call(lambda x, w: VECTOR[name](jnp, x), x, np.ones(3)))
    for n in range(6):
        x = numbers(n)
        assert_same(outcome(ours, padded(x, 5)), outcome(VECTOR[name], np, x))


MATRIX = {
    "axes": lambda xp, m: (m.sum(0), m.mean(1), m.T @ m, xp.sort(m, 0), xp.flip(m)),
    "max": lambda xp, m: m.max(1),
    "ravel": lambda xp, m: (m.T.ravel(), m[:, None]),
    "along": lambda xp, m: xp.take_along_axis(m, xp.argsort(m, 1), 1),
}


@pytest.mark.parametrize("name", MATRIX)
def test_two_run_time_axes(name):
    ours = compiled(lambda m: replay.call(MATRIX[name], jnp, m))
    for shape in itertools.product((0, 1, 2, 3), (0, 1, 4)):
        m = numbers(*shape)
        assert_same(outcome(ours, padded(m, 3, 4)), outcome(MATRIX[name], np, m))


PAIR = {
    "add": lambda xp, a, b: xp.where(a > 0, a + b, 0),
    "dot": lambda xp, a, b: xp.dot(a, b),
    "einsum": lambda xp, a, b: xp.einsum("i,i", a, b),
    "stack": lambda xp, a, b: xp.stack([a, b]),
    "concatenate": lambda xp, a, b: xp.concatenate([a, b]),
    "broadcast and not": lambda xp, a, b: ((a + b).mean() + a.sum(), a),
    "array_equal": lambda xp, a, b: xp.array_equal(a * 0, b * 0),
}


@pytest.mark.parametrize("name", PAIR)
def test_two_sizes_that_may_differ(name):
    ours = compiled(lambda a, b: replay.call(PAIR[name], jnp, a, b))
    for m, n in itertools.product(range(4), range(5)):
        a, b = numbers(m), numbers(n) + 1
        actual = outcome(ours, padded(a, 3), padded(b, 4))
        assert_same(actual, outcome(PAIR[name], np, a, b))


def test_only_the_sizes_that_must_agree_are_checked():
    ours = compiled(lambda a, b, c: replay.call(lambda a, b, c: a @ b @ c, a, b, c))
    for m, j, k, n in [(1, 2, 2, 3), (3, 0, 0, 3), (2, 2, 1, 3), (2, 2, 2, 2)]:
        a, b, c = numbers(m, j), numbers(k, n), numbers(3)
        actual = outcome(ours, padded(a, 3, 3), padded(b, 4, 4), jnp.asarray(c))
        assert_same(actual, outcome(lambda a, b, c: a @ b @ c, a, b, c))


def test_a_shared_size_is_kept_and_needs_no_check():
    a = padded(numbers(2), 4)
    b = padded(numbers(2), 5, sizes=a.sizes)
    assert replay.call(jnp.multiply, a, b).sizes[0] is a.sizes[0]
    assert replay.call(jnp.roll, a, 1).sizes[0] is a.sizes[0]

    def dot(a, b, n):
        return replay.call(jnp.dot, Padded(a, (n,)), Padded(b, (n,)))

    names = [eqn.primitive.name for eqn in jax.make_jaxpr(dot)(a.data, a.data, size(2)).eqns]
    assert "check" not in names and names.count("dot_general") == 1


def test_jax_code_keeps_its_dtypes_and_errors():
    def attend(q, keys):
        weights = jax.nn.softmax(jax.nn.relu(keys @ q))
        return weights @ keys / keys.shape[0], keys.argmax(0)

    with jax.enable_x64(False):
        q, keys = jnp.ones(2), numbers(3, 2).astype(np.float32)
        actual = compiled(lambda *args: replay.call_jax(attend, *args))(q, padded(keys, 5))
        assert_same(trimmed(actual), trimmed(jax.jit(attend)(q, keys)))
        with pytest.raises(TypeError):
            replay.call_jax(jnp.dot, padded(keys[:, 0], 5), q)


LOSSES = {
    "log": lambda x, w: jnp.log(x**2 * w.sum() ** 2).sum() + jnp.linalg.norm(x / w),
    "dot": lambda x, w: jax.nn.softmax(x @ w) @ x @ w + x.prod(0).sum(),
    "custom": lambda x, w: (jax.nn.relu(x - x[:1]) + jnp.logaddexp(x * w, x * w)).sum(),
    "cases": lambda x, w: (
        jnp.sqrt(jnp.diff(jnp.sort(x @ w))).sum() + jnp.roll(x, 1, 0).max(initial=0)
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_padding_never_reaches_a_gradient(name):
    def loss(data, w, n):
        return replay.call(LOSSES[name], Padded(data, (n, 2)), w)

    ours, w = compiled(jax.grad(loss, (0, 1))), jnp.asarray(numbers(2))
    for n in (0, 3):
        x = padded(numbers(n, 2), 4)
        dx, dw = compiled(jax.grad(LOSSES[name], (0, 1)))(jnp.asarray(numbers(n, 2)), w)
        expected = [np.concatenate([dx, np.zeros((4 - n, 2))]), np.asarray(dw)]
        assert_same(trimmed(ours(x.data, w, x.sizes[0])), expected)


def test_a_check_sees_no_padding():
    def root(x):
        check((x >= 0).all(), ZeroDivisionError, "negative")
        return jnp.sqrt(x)

    ours = compiled(lambda x: replay.call(root, x))
    assert_same(trimmed(ours(padded([4.0], 3))), np.array([2.0]))
    assert outcome(lambda: ours(padded([-4.0], 3))) is ZeroDivisionError


@pytest.mark.parametrize("function", [jnp.squeeze, jnp.fft.fft, jnp.unstack])
def test_what_has_no_rule_is_refused_by_name(function):
    with pytest.raises(Refusal, match=f"`{function.__name__}`"):
        replay.call(function, padded(numbers(5), 10))


@pytest.mark.parametrize("function", [lambda x, w: x.reshape(-1, 3), lambda x, w: x + jnp.ones(7)])
def test_a_size_that_is_accepted_is_not_taken_to_be_demanded(function):
    with pytest.raises(Refusal, match="run-time size"):
        replay.call(function, padded(numbers(3), 6), np.ones(3))


def test_fit_broadcasts_as_a_store_does():
    ours = compiled(lambda value, n: Padded(fit(value, (2, n), (2, 3)), (2, n)))

    def store(value, n):
        (window := np.zeros((2, n)))[...] = value
        return window

    for lead, m, n in itertools.product(((), (1, 2), (3,)), range(4), range(4)):
        value = numbers(*lead, m)
        actual = outcome(ours, padded(value, *(None,) * len(lead), 4), size(n))
        assert_same(actual, outcome(store, value, n))
