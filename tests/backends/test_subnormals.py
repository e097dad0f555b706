"""NumPy code keeps its subnormals where XLA runs it, and JAX code goes on losing them."""

import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static


def tiny(x, matrix, out):
    weights = np.exp(x)
    out[0] = weights[1] * 0.5
    halvings, left = 0, weights[0]
    while left > 0:
        halvings, left = halvings + 1, left / 2
    return weights / weights.sum(), np.log(weights), matrix @ matrix, np.sort(-weights), halvings


# So many items are shared among the threads.
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 5), (np.float64, 500_000)])
def test_they_are_kept_compiled_and_saved(dtype, size, through_a_file):
    least = np.finfo(dtype).tiny

    def arguments():
        x = np.log(least) - np.linspace(1, 3, size, dtype=dtype)
        return x, np.full((200, 200), np.sqrt(least) / 64), np.zeros(size, dtype)

    wanted = tiny(*(theirs := arguments()))
    for function in (to_static(tiny), through_a_file(tiny, arguments(), platforms=["cpu"])):
        results = function(*(ours := arguments()))
        for got, want in zip([*results, ours[2]], [*wanted, theirs[2]], strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4)
    assert least / 4 > 0
    assert not (jnp.full(500_000, 2e-38) * 0.01).any()


def test_functions_that_newer_versions_of_jax_flush(either_way):
    def parts(x):
        angles = np.arcsin(x), np.arctan2(x, x[::-1]), np.arctan2(x, -3.0), np.arctan2(x, 3.0)
        return np.log10(abs(x)), *np.frexp(x), np.ldexp(x, -3), np.ldexp(x, 900), *angles

    x = np.array([1e-310, -3e-309, 5e-308, -1e-300])
    np.testing.assert_allclose(to_static(parts)(x), parts(x), rtol=1e-11)
