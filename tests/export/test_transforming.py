"""A loaded program beneath JAX's transformations, and pickled."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import tostatic
from tostatic import ConversionError, InputSpec

X = jax.random.normal(jax.random.key(0), (2, 5, 3))
W = jnp.array([1.0, 2.0, 3.0])


class Net(nnx.Module):
    def __init__(self, rngs):
        self.first, self.norm = nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.drop = nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, x):
        return (self.drop(self.norm(self.first(x))) * jnp.arange(4.0)).max()


def saved(tmp_path, function, *specs):
    tostatic.save(function, tmp_path / "f", specs, platforms=["cpu"], gradients=True)
    return tostatic.load(tmp_path / "f")


def shrunk(x):
    if x[0] > 50:
        raise ValueError("too large")
    return (x * W if x.sum() > 0 else -x * x).sum()


def test_vmap_in_any_order_with_the_others(tmp_path):
    program = saved(tmp_path, shrunk, X[0, 0])
    values = jnp.array([[shrunk(x) for x in rows] for rows in X])
    slopes = jnp.array([jax.grad(shrunk)(x) for x in X[0]])
    np.testing.assert_allclose(jax.vmap(jax.vmap(program))(X), values, rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(jax.jit(program))(X[0]), values[0], rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(jax.grad(program))(X[0]), slopes, rtol=1e-6)
    total = jax.jit(jax.grad(lambda x: jax.vmap(program)(x).sum()))
    np.testing.assert_allclose(total(X[0]), slopes, rtol=1e-6)
    with pytest.raises(ValueError, match="too large"):
        jax.vmap(program)(X[0].at[3, 0].set(99))


def test_fine_tuning_has_the_gradients_and_statistics_of_the_original(tmp_path):
    net = Net(nnx.Rngs(0))
    program = saved(tmp_path, net, InputSpec([5, 3], library="jax"))

    def loss(trained, state, x):
        tuned = program.with_weights(trained | state)
        return tuned(x), tuned.weights.state

    step, trained = jax.jit(jax.grad(loss, has_aux=True)), program.weights.trained
    state = program.weights.state
    assert sorted(trained) == [
        "self.first.bias",
        "self.first.kernel",
        "self.norm.bias",
        "self.norm.scale",
    ]
    for x in X:
        got, state = step(trained, state, x)
        want = nnx.grad(Net.__call__)(net, x)
        np.testing.assert_allclose(got["self.first.kernel"], want.first.kernel[...], atol=1e-5)
        np.testing.assert_allclose(state["self.norm.var"], net.norm.var[...], rtol=1e-6)
    with pytest.raises(ConversionError, match="with_weights"):
        jax.grad(program)(X[0])


def test_statistics_are_state_even_if_no_call_changes_them(tmp_path):
    (net := Net(nnx.Rngs(0))).eval()
    program = saved(tmp_path, net, X[0])
    again = pickle.loads(pickle.dumps(program))
    assert {"self.norm.mean", "self.norm.var"} <= again.weights.state.keys()
    np.testing.assert_allclose(again(X[0]), net(X[0]), rtol=1e-6)
    as_argument = saved(tmp_path, lambda model, x: model(x), net, X[0])
    np.testing.assert_allclose(as_argument(net, X[0]), net(X[0]), rtol=1e-6)
