"""JAX calls on padded arrays, and their gradients, give what they give on the trimmed ones."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.long_tier import LONG, later, long_only
from tests.sizes.calls import CALLS, KEY, weights
from tests.sizes.padding import QUICK, compiled, padded, size, trimmed
from tostatic import to_static
from tostatic.backends.xla import reversible
from tostatic.errors import Refusal
from tostatic.sizes import replay
from tostatic.sizes.padded import Padded, filled

CAPACITIES = {"n": 9, "m": 4}
SIZES = [{"n": 5, "m": 3}, *later({"n": 9, "m": 4}, {"n": 6, "m": 1}, {"n": 2, "m": 2})]
SAMPLE = [
    "bits", "split", "dropout", "reverse", "while in lanes", "custom_vjp", "remat", "strided",
    "max", "top_k of NaN", "flattened", "cache", "segments",
]  # fmt: skip


def arguments(letters):
    for sizes in SIZES:
        x = weights(*(sizes.get(letter) or int(letter) for letter in letters))
        yield x, padded(x, *map(CAPACITIES.get, letters))


def assert_close(actual, expected):
    for ours, plain in zip(*map(jax.tree.leaves, (trimmed(actual), expected)), strict=True):
        if plain.dtype.kind == "f":
            tolerance = 2e-5 * np.nanmax(abs(plain), initial=1)
            np.testing.assert_allclose(ours, plain, 1e-4, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(ours, plain, strict=True)


def loss_of(function, x):
    floats = [y for y in jax.tree.leaves(function(x)) if y.dtype.kind == "f"]
    return sum((jnp.sin(y).sum() for y in floats), jnp.zeros((), x.dtype))


def with_gradient(function, x):
    return jax.tree.leaves(function(x)), jax.grad(functools.partial(loss_of, function))(x)


@pytest.mark.parametrize("name", CALLS if LONG else SAMPLE)
def test_a_call_and_its_gradient_from_inside_and_outside(name):
    letters, function = CALLS[name]
    both = functools.partial(with_gradient, function)

    def outer_loss(data, sizes):
        return replay.call_jax(functools.partial(loss_of, function), Padded(data, sizes))

    @compiled
    def ours(x):
        return replay.call_jax(both, x), jax.grad(outer_loss)(x.data, x.sizes)

    for x, buffer in arguments(letters):
        expected = jax.jit(both, compiler_options=QUICK)(x)
        inside, outside = ours(buffer)
        assert_close(inside, expected)
        assert_close(
            outside, np.asarray(filled(padded(expected[1], *map(CAPACITIES.get, letters))))
        )


def replayed(function, *args):
    return trimmed(compiled(functools.partial(replay.call_jax, function))(*args))


def test_a_gradient_over_no_items_is_zero():
    def loss(w, data, n):
        def total(x):
            last = lax.scan(lambda h, row: (jnp.sqrt(h * w + row), ()), w, x)[0]
            return (x / w).sum() + last

        return replay.call_jax(total, Padded(data, (n,)))

    assert compiled(jax.grad(loss))(jnp.zeros(()), jnp.full(3, np.nan), size(0)) == 1


def test_an_item_that_is_not_finite_meets_only_true_taps():
    def correlate(x, taps):
        return lax.conv(x[None, None], taps[None, None], [1], "VALID")

    x = np.float32([1, 2, 3, np.nan, 1, 2, 3, np.inf, 1, -np.inf, 2, 3, 4])
    taps = np.float32([1, 0, -2])
    np.testing.assert_array_equal(
        replayed(correlate, padded(x, 14), padded(taps, 6)), correlate(x, taps)
    )


def test_a_checkpoint_stays_one():
    def loss(data, n):
        return replay.call_jax(jax.checkpoint(lambda x: jnp.sin(x).sum()), Padded(data, (n,)))

    jaxpr = jax.make_jaxpr(jax.grad(loss))(jnp.ones(4), size(2))
    assert "cos" not in [eqn.primitive.name for eqn in jaxpr.eqns] and "cos" in str(jaxpr)


def test_numbers_that_could_differ_are_refused():
    def noise(x, key):
        return x + jax.random.normal(key, x.shape)

    x = padded(weights(3), 4)
    with pytest.raises(Refusal, match="key<rbg>"):
        replay.call_jax(noise, x, jax.random.key(0, impl="rbg"))
    with jax.threefry_partitionable(False), pytest.raises(Refusal, match="partitionable"):
        replay.call_jax(noise, x, KEY)


@pytest.mark.parametrize("function", [jnp.fft.fft, jnp.linalg.eigh, jnp.linalg.qr])
def test_a_run_time_size_outside_the_batch_is_refused(function):
    with pytest.raises(Refusal, match="run-time size"):
        replay.call_jax(lambda x: function(x @ x.T), padded(weights(3, 2), 4))


@long_only
def test_lanes_that_end_apart_unwind_their_own_trips():
    def loss(x):
        end = reversible.while_loop(lambda x: abs(x).sum() > 0.3, lambda x: jnp.sin(x) / 2, x)
        return (end * end).sum()

    def slope(data, n):
        return filled(replay.call_jax(jax.grad(loss), Padded(data, (n,))))

    rows, lengths = jnp.stack([weights(6), weights(6) / 4]), (5, 2)
    with jax.enable_x64(True):
        slopes = jax.vmap(slope)(rows, jnp.array(lengths))
    for ours, row, n in zip(slopes, rows, lengths):
        assert_close(ours[:n], jax.grad(loss)(row[:n]))


def test_only_the_true_trips_of_a_scan_are_checked():
    @to_static
    def product(x, n):
        def body(h, item):
            assert item > 0, "not positive"
            return h * item, ()

        return lax.scan(body, x[0], x[:n])[0]

    x = jnp.array([1.0, 2, 3, -1])
    assert product(x, jnp.int32(3)) == 6
    with pytest.raises(AssertionError, match="not positive"):
        product(x, jnp.int32(4))
