"""On padded arrays, JAX's calls round as they do in plain code, to the bit."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

from tests.sizes.calls import KEY, weights
from tostatic import to_static


def results(x):
    whole = jnp.round(x * 8)  # Its sums are the same in any order.
    return (
        jax.nn.gelu(x),
        jax.nn.hard_swish(x),
        jnp.polyval(jnp.array([0.3, 1.1, 2.2]), x),
        x * x + x,
        x / len(x),
        x / x[0],
        whole.mean(0),
        linen.Dropout(0.3, deterministic=False).apply({}, x.T, rng=KEY),
    )


def test_elementwise_results_and_means():
    compiled, x = to_static(lambda x, n: results(x[:n])), jnp.asarray(weights(64, 16))
    for ours, plain in zip(compiled(x, jnp.int32(41)), results(x[:41]), strict=True):
        np.testing.assert_array_equal(ours, plain, strict=True)
