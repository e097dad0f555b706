"""XLA updates the arrays and scalars of our loops in place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.accelerators.hlo import copies_in_loops
from tests.backends.compiled_loops import (
    UPDATES,
    X,
    compiled_text,
    rotates_until_it_returns,
    swaps,
    swaps_in_jax,
)
from tests.long_tier import later
from tests.passes.outlines import agrees
from tostatic import to_static

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")


@pytest.mark.parametrize("f", UPDATES)
def test_no_loop_copies_its_array(f):
    assert not copies_in_loops(compiled_text(f, X))
    agrees(f, X)


def test_nor_does_one_in_jax_numpy():
    assert not copies_in_loops(compiled_text(swaps_in_jax, jnp.asarray(X)))
    np.testing.assert_array_equal(to_static(swaps_in_jax)(jnp.asarray(X)), swaps(X))


def test_nor_does_one_beneath_the_callers_jit():
    f, x = to_static(rotates_until_it_returns, arrays="numpy"), jnp.asarray(X)
    assert not copies_in_loops(jax.jit(f).lower(x).compile().as_text())
    np.testing.assert_array_equal(jax.jit(f)(x), rotates_until_it_returns(X))


def test_a_jit_that_is_differentiated_later_keeps_its_branches():
    def f(x):
        for i in range(20):
            if x[i] > 0:
                x = x.at[i].set(jnp.sqrt(x[i]))
        return x.sum()

    jitted, x = jax.jit(to_static(f)), jnp.arange(20.0) - 4
    np.testing.assert_allclose(jitted(x), f(x), rtol=1e-6)
    np.testing.assert_allclose(jax.grad(jitted)(x), jax.grad(f)(x), rtol=1e-6)


@pytest.mark.parametrize(("position", "message"), [(4, "size 4"), (3, "size 3")])
def test_beneath_jit_the_check_that_failed_is_the_one_raised(position, message):
    @to_static(arrays="numpy")
    def f(a, b, p):
        total = a[0]
        for i in range(3):
            total += a[p[i]] + b[p[i]]
        return total

    with pytest.raises(Exception, match=f"index {position} is out of bounds .* {message}"):
        jax.jit(f)(jnp.ones(4), jnp.ones(3), jnp.array([0, 1, position])).block_until_ready()


def test_without_the_passes_a_swap_does_copy(monkeypatch):
    monkeypatch.setenv("TOSTATIC_PASSES", "off")
    monkeypatch.setattr("tostatic.backends.xla.in_place.fences", lambda block: {})
    assert copies_in_loops(compiled_text(swaps, X))


@pytest.mark.parametrize("dtype", ["bool", "float16", "c8", *later("int8", "uint64", "f8")])
def test_scalars_that_trade_places(dtype):
    def f(x, n):
        a, b, c, d = x[0], x[1], x[2], x[3]
        for i in range(n):
            a, b, c, d = b, a, d, x[i % 4] * c
            x[i % 5] = a
        return a, b, c, d

    for n in (-1, 0, 1, 2, 7):
        agrees(f, np.array([1, 0, 2, 1, 3]).astype(dtype), np.int64(n))


def test_a_scalar_that_takes_the_old_value_of_another():
    def gcd(x, y):
        while y:
            x, y = y, x % y
        return x

    agrees(gcd, np.int64(1071), np.int64(462))


@pytest.mark.parametrize("bad", [5, 5000])
def test_a_branch_made_into_loops_still_passes_arrays_on_after_a_failure(bad):
    def f(x, y, bad):
        for i in range(9):
            y[i] = y[bad * (i // 4)]
            if y[i] > 3:
                x[:] = np.sort(x) + 1
            else:
                x[:] = np.sort(-x)
                y[:500] = x[500:]

    agrees(f, X, X + 1, np.int64(bad))
