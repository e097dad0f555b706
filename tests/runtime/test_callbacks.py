"""JAX's callbacks are plain Python, with the caller's settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

from tostatic import ConversionError, to_static


@pytest.mark.parametrize("inside", ["loop", "scan", "grad"])
def test_callbacks_have_the_callers_x64_setting(inside):
    seen = []

    def order(scores):
        seen.append(jax.enable_x64.value)
        return np.argsort(scores)

    def step(x):
        jax.debug.callback(lambda: seen.append(jax.enable_x64.value))
        ranks = jax.ShapeDtypeStruct(x.shape, jnp.int32)
        return x + jax.pure_callback(order, ranks, jax.lax.stop_gradient(x))

    def function(x):
        while x.sum() < 20:
            x = (
                jax.lax.scan(lambda x, _: (step(x), ()), x, length=2)[0]
                if inside == "scan"
                else step(x)
            )
        return (x * x).sum()

    transform = jax.grad if inside == "grad" else lambda f: f
    x = jnp.array([3.0, 1.0, 2.0])
    assert transform(to_static(function))(x).tolist() == transform(function)(x).tolist()
    assert seen and not any(seen)


def test_a_callback_is_plain_python_with_the_variables_of_its_moment():
    class Scale:
        factor = 1

    def function(x, scale, offset):
        results = []
        for step in 1, 2:
            shifted = lambda v: scipy.signal.medfilt(v) * step * scale.factor + offset  # noqa: B023, E731
            results.append(jax.pure_callback(shifted, x, x))
        return jnp.stack(results)

    compiled, x, scale = to_static(function), jnp.array([3.0, 1.0, 2.0]), Scale()
    for offset in range(4):
        scale = Scale() if offset == 2 else scale
        scale.factor = offset + 2
        assert compiled(x, scale, offset).tolist() == function(x, scale, offset).tolist()
    with pytest.raises(ConversionError, match="closes over"):
        compiled(x, scale, x)
