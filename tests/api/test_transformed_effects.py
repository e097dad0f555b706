"""Exceptions, prints and draws beneath JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.agreement import agree, refuses
from tostatic import ConversionError, to_static


def numbers():
    return [(jnp.float32(x),) for x in (0.5, 30.0, -1.0)]


def noisy_halving(x):
    print("start")
    if x < 0:
        raise ValueError("negative")
    steps = 0
    while x > 1:
        x = x / 2
        steps += 1
        print("step", steps)
    if steps > 2:
        print("that was long")
    return x * x


def test_prints_beneath_a_gradient_inside():
    def step(x):
        print("before")
        value = jax.value_and_grad(noisy_halving)(x)
        print("after")
        return value, jax.jvp(noisy_halving, (x,), (x,))

    agree(step, numbers)


def test_prints_beneath_the_callers_gradient():
    agree(noisy_halving, numbers, around=jax.grad, programs=2)


def noisy_loss(x, rng):
    return (x * rng.normal(size=3).astype(np.float32)).sum() ** 2


def test_draws_that_come_first_work_beneath_grad_and_vmap():
    def calls():
        rng = np.random.default_rng(0)
        return [(jnp.ones((2, 3)), rng)] * 2

    agree(lambda x, rng: jax.vmap(jax.grad(noisy_loss), (0, None))(x, rng), calls)
    agree(noisy_loss, calls, around=jax.grad)


def test_effects_that_cannot_keep_their_meaning_are_refused(capsys):
    def draws_in_a_loop(x):
        while x > 1:
            x = x * np.random.uniform()
        return x

    x = jnp.ones(2)
    refuses(lambda x: jax.grad(draws_in_a_loop)(x), x[0], match="beneath `grad`")
    refuses(lambda x: jax.vmap(noisy_halving)(x), x, match="beneath `vmap`")
    refuses(lambda x: lax.map(noisy_halving, x), x, match="only while tracing")
    with pytest.raises(ConversionError, match="only while tracing"):
        jax.jit(to_static(noisy_halving))(x[0])
    assert not capsys.readouterr().out


def root(x):
    if x < 0:
        raise KeyError("negative")
    return jnp.sqrt(x)


@jax.custom_jvp
def custom_root(x):
    return root(x)


custom_root.defjvp(lambda x, dx: (jnp.sqrt(*x), 7 * dx[0]))


HIDING = {
    "scan": (lambda x: lax.scan(lambda c, y: (c + root(y), c), x, jnp.stack([x] * 9))[1][-1], 20),
    "reversed scan": (
        lambda x: lax.scan(lambda c, y: (root(y), c), x, x[None], reverse=True)[0],
        2,
    ),
    "while": (lambda x: lax.while_loop(lambda y: y != 2, lambda y: 0 * root(y) + 2, x), 2),
    "cond": (lambda x: lax.cond(x != 0, root, lambda y: y, x), 2),
    "jit": (lambda x: jax.jit(root)(x), 2),
    "checkpoint": (lambda x: jax.grad(jax.checkpoint(root))(x), 0.25),
    "grad of scan": (lambda x: jax.grad(lambda x: lax.map(root, jnp.stack([x] * 8)).sum())(x), 2),
    "custom_jvp": (lambda x: custom_root(x) + jax.grad(custom_root)(x), 9),
}


@pytest.mark.parametrize("name", HIDING)
def test_an_exception_in_jaxs_control_flow_keeps_its_type_and_can_be_caught(name):
    function, value = HIDING[name]

    def catching(x):
        try:
            return function(x)
        except KeyError:
            return -x

    compiled = to_static(function)
    assert compiled(jnp.float32(4)) == pytest.approx(value)
    with pytest.raises(KeyError, match="negative"):
        compiled(jnp.float32(-4))
    assert to_static(catching)(jnp.float32(-4)) == 4


@pytest.mark.parametrize("around", [jax.grad, lambda f: lambda x: jax.vmap(f)(jnp.stack([-x, x]))])
def test_an_exception_is_not_lost_beneath_the_callers_transformation(around):
    with pytest.raises(KeyError, match="negative"):
        around(to_static(root))(jnp.float32(-4))


def test_beneath_the_callers_jit_it_is_wrapped():
    with pytest.raises(jax.errors.JaxRuntimeError, match="negative"):
        jax.jit(to_static(root))(jnp.float32(-4)).block_until_ready()
        jax.effects_barrier()
