"""64-bit code beneath transformations whose x64 is off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tostatic.backends.xla.reversible import while_loop
from tostatic.backends.xla.wide import call_with_x64
from tostatic.base.checks import check

XS = jnp.array([0.5, 2.0, 3.0])


def cube(x):
    """Right only with 64 bits, and made of what fails when lowered or transposed without them."""

    def body(c):
        return c[0] + 2**40, c[1].at[jnp.argmax(c[1])].multiply(wide)

    wide = (x.astype(jnp.float64) + 1e9) - lax.optimization_barrier(np.float64(1e9))
    check(wide < 100, ValueError, "too large")
    _, values = while_loop(lambda c: c[0] < 3 * 2**40, body, (0, jnp.array([-1.0, 1.0])))
    return values[1].astype(jnp.float32)


def f(x):
    return call_with_x64(cube, x)


def scanned(function):
    return lambda xs: lax.map(function, xs)


@pytest.mark.parametrize(
    "function, want",
    [
        (jax.vmap(f), XS**3),
        (jax.jit(scanned(f)), XS**3),
        (lambda xs: jax.jvp(jax.vmap(f), (xs,), (xs,))[1], 3 * XS**3),
        (jax.jit(jax.vmap(jax.grad(f))), 3 * XS**2),
        (jax.grad(lambda xs: scanned(jax.checkpoint(f))(xs).sum()), 3 * XS**2),
        (jax.jit(jax.vmap(jax.hessian(f))), 6 * XS),
    ],
    ids=["vmap", "scan", "jvp", "vmap of grad", "grad of scan", "hessian"],
)
def test_transformations(function, want):
    got = function(XS)
    assert got.dtype == jnp.float32 and not jax.config.jax_enable_x64
    np.testing.assert_allclose(got, want, rtol=1e-6)


def test_64_bit_arguments_and_results():
    def function(x):
        big, count = call_with_x64(lambda x, n: (x + np.float64(1e10), n + 1), x, np.int64(2**40))
        assert (big.dtype, count.dtype) == (np.float64, np.int64)
        return call_with_x64(lambda a, n: ((a % 1e10) ** 2 * (n % 4)).astype("float32"), big, count)

    assert jax.jit(function)(3.0) == 9
    assert jax.grad(function)(3.0) == 6
    assert jax.jit(jax.grad(jax.grad(function)))(3.0) == 2
    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.grad(function)))(XS), 2 * XS)


def test_it_may_close_over_tracers():
    assert jax.jit(jax.grad(lambda x: call_with_x64(lambda: x * x)))(3.0) == 6


@pytest.mark.parametrize("x", [3.0, np.array(3.0)])
def test_an_eager_tracer_of_a_64_bit_host_value(x):
    def double(x):
        return while_loop(lambda y: y < 10, lambda y: 2 * y, x)

    assert jax.value_and_grad(lambda x: call_with_x64(double, x))(x) == (12, 4)


def test_a_check_outlives_the_value():
    with pytest.raises(Exception, match="too large"):
        jax.jit(lambda x: (f(x), x)[1])(200.0).block_until_ready()


def test_export_with_a_vjp():

    def function(x):
        double = lambda x: while_loop(lambda y: y < 2.0**40, lambda y: 2 * y, jnp.float64(x))  # noqa: E731
        return call_with_x64(lambda x: (double(x) / 2**40).astype("float32"), x)

    exported = jax.export.export(jax.jit(function))(jnp.float32(1))
    loaded = jax.export.deserialize(exported.serialize(vjp_order=1))
    assert jax.value_and_grad(loaded.call)(jnp.float32(3)) == (1.5, 0.5)
