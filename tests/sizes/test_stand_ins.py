"""A stand-in gives on run-time sizes what JAX's own function gives on the true ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

from tests.long_tier import LONG, later
from tests.sizes.calls import KEY, weights
from tests.sizes.padding import QUICK, assert_same, compiled, outcome, padded
from tostatic.sizes import replay
from tostatic.sizes.dims import Dims, symbol
from tostatic.sizes.interpreter import evaluate
from tostatic.sizes.padded import sized
from tostatic.sizes.stand_ins import for_any_size

TAPS = np.float32([1, -2, 0.5, 3])
MODES = ("full", "same", "valid")
# Each takes the function, a vector, and a matrix with as many rows.
CALLS = {
    "permutation": (random.permutation, lambda f, x, m: f(KEY, x)),
    "range": (random.permutation, lambda f, x, m: f(random.PRNGKey(1), x.shape[0])),
    "rows": (random.permutation, lambda f, x, m: (f(KEY, m), f(KEY, m.T, -1, independent=True))),
    "choice": (random.choice, lambda f, x, m: (f(KEY, m, (2, 2)), f(KEY, x.shape[0]))),
    "apart": (random.choice, lambda f, x, m: f(KEY, m.T, (3,), replace=False, axis=1)),
    "weighted": (random.choice, lambda f, x, m: f(KEY, m, (9,), p=abs(x))),
    "weighted apart": (random.choice, lambda f, x, m: f(KEY, x, (3,), False, abs(x))),
    "searchsorted": (
        jnp.searchsorted,
        lambda f, x, m: [f(jnp.log(x).sort(), jnp.log(m), side) for side in ("left", "right")],
    ),
    "associative_scan": (
        lax.associative_scan,
        lambda f, x, m: (f(jnp.subtract, x), f(lambda a, b: (a[0] / b[0],), (m.T,), True, 1)),
    ),
    "pad": (jnp.pad, lambda f, x, m: [f(m, (9, 1), x) for x in ("reflect", "symmetric", "wrap")]),
    "convolve": (jnp.convolve, lambda f, x, m: [f(x, TAPS, mode) for mode in MODES]),
    "correlate": (jnp.correlate, lambda f, x, m: [f(x, TAPS, mode) for mode in MODES]),
    "as kernel": (jnp.correlate, lambda f, x, m: [f(TAPS, x, mode) for mode in MODES]),
}
WINDOWS = {
    "cache": (lax.dynamic_update_slice, lambda f, m: f(weights(7, 3), m, (2, 1))),
    "cache rows": (lax.dynamic_update_slice_in_dim, lambda f, m: f(weights(7, 2), m, -3, 0)),
    "positions": (lax.dynamic_slice, lambda f, m: m + f(weights(7, 3), (2, 1), m.shape)),
    "last rows": (lax.dynamic_slice_in_dim, lambda f, m: f(m, 9, 3)),
}


def agree(name, lengths, capacity):
    function, call = CALLS[name]

    def of(function, m):
        return call(function, m[:, 0], m)

    ours = compiled(lambda m: replay.call_jax(lambda m: of(for_any_size(function), m), m))
    plain = jax.jit(lambda m: of(function, m), compiler_options=QUICK)
    for n in lengths:
        assert_same(outcome(ours, padded(weights(n, 2), capacity)), outcome(plain, weights(n, 2)))


@pytest.mark.parametrize("name", CALLS if LONG else ["apart", "correlate"])
def test_a_stand_in(name):
    agree(name, [2, 7, *later(0, 1, 3, 4, 8)], 8)


def test_a_long_permutation_is_sorted_once_more():
    agree("permutation", [1625, 1626], 1700)


def test_jax_itself_finds_a_fault_in_the_arguments():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(ValueError, match="mode must be one of"):
        jax.eval_shape(lambda x: for_any_size(jnp.convolve)(x, TAPS, "whole"), x)


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_that_may_not_fit_is_checked(name):
    function, call = WINDOWS[name]
    type = jax.ShapeDtypeStruct((symbol(0, 1), 2), np.float32)
    jaxpr = jax.make_jaxpr(lambda m: call(for_any_size(function), m))(type)

    @compiled
    def ours(m):
        dims = Dims([m.sizes[0]], (1,), (9,))
        (result,) = evaluate(jaxpr, [m.data], dims, True)
        return sized(result, map(dims.size, jaxpr.out_avals[0].shape))

    for m in (weights(n, 2) for n in (2, 7, 8)):
        assert_same(outcome(ours, padded(m, 9)), outcome(call, function, m))
