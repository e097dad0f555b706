"""`to_static(model)` goes wherever the model does, and stays compiled there."""

import copy
import gc
import pickle
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tostatic import StaticFunction, not_to_static, to_static

X = jnp.arange(12.0).reshape(4, 3)


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear, self.norm = nnx.Linear(3, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)
        self.deterministic = False

    def __call__(self, x):
        y = self.linear(self.norm(x)) + self.deterministic
        return y * 2 if x.sum() > 0 else y


class Outer(nnx.Module):
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return self.inner(x) + 1


class Perceptron(eqx.Module):
    linear: eqx.nn.Linear
    activation: object = jnp.tanh

    def __call__(self, x):
        y = self.activation(self.linear(x))
        return y * 2 if x.sum() > 0 else y


def perceptron():
    return Perceptron(eqx.nn.Linear(3, 3, key=jax.random.key(0)))


def assert_same(got, want):
    got, want = (jax.tree.leaves_with_path(x) for x in (got, want))
    assert [path for path, _ in got] == [path for path, _ in want]
    for (_, ours), (_, theirs) in zip(got, want):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def as_it_is(function):
    return function


def train_nnx(model, around):
    @around
    def step(model, optimizer):
        loss, grads = nnx.value_and_grad(lambda model: (model(X) ** 2).mean())(model)
        optimizer.update(model, grads)
        return loss

    optimizer = nnx.Optimizer(model, optax.sgd(0.1, 0.9), wrt=nnx.Param)
    return [step(model, optimizer) for _ in range(2)], nnx.state(model), nnx.state(optimizer)


@pytest.mark.parametrize(
    ("around", "outer"),
    [(as_it_is, as_it_is), (nnx.jit, Outer), (to_static, as_it_is), (to_static, Outer)],
)
def test_an_nnx_module_trains(around, outer):
    model = Net()
    compiled = to_static(model)
    assert_same(train_nnx(outer(compiled), around), train_nnx(outer(Net()), as_it_is))
    assert_same(nnx.state(model), nnx.state(compiled))
    assert len(compiled.programs) == (around is not to_static)


def test_states_go_from_the_wrapper_to_the_module_and_back():
    model, other = Net(), Net()
    compiled = to_static(model)
    nnx.update(compiled, jax.tree.map(lambda x: x * 3, nnx.state(other, nnx.Param)))
    nnx.update(other, nnx.state(compiled))
    assert_same(model.linear.kernel, Net().linear.kernel.replace(Net().linear.kernel[...] * 3))
    assert_same(compiled(X), other(X))


@pytest.mark.parametrize(
    "clone",
    [
        lambda x: nnx.merge(*nnx.split(x), copy=True),
        nnx.clone,
        lambda x: jax.tree.map(as_it_is, x),
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_a_copy_is_compiled_and_apart(clone):
    compiled = to_static(nnx.BatchNorm(3, rngs=nnx.Rngs(0)))
    twin = clone(compiled)
    twin(X)
    assert isinstance(twin, StaticFunction) and twin.programs
    assert twin.mean[0] != 0 and compiled.mean[0] == 0


def test_a_module_around_it_sets_its_mode():
    compiled = to_static(model := Net())
    assert isinstance(compiled, Net) and isinstance(compiled, nnx.Module)
    Outer(compiled).eval()
    assert model.deterministic and model.norm.use_running_average


def test_a_module_that_is_no_tree():
    class Counter(nnx.Module, pytree=False):
        def __init__(self):
            self.counts = [nnx.Variable(jnp.array(0))]

        def __call__(self):
            self.counts[0][...] += 1

    compiled = to_static(model := Counter())
    nnx.jit(lambda model: model())(compiled)
    assert model.counts[0][...] == 1 and jax.tree.leaves(compiled) == [model]


def train_equinox(model, around):
    optimizer = optax.sgd(0.1, 0.9)

    @around
    def step(model, state):
        grads = eqx.filter_grad(lambda model: (model(X[1]) ** 2).mean())(model)
        updates, state = optimizer.update(grads, state)
        return eqx.apply_updates(model, updates), state

    state = optimizer.init(eqx.filter(model, eqx.is_array))
    for _ in range(3):
        model, state = step(model, state)
    return model


@pytest.mark.parametrize("around", [as_it_is, eqx.filter_jit, to_static])
def test_an_equinox_module_trains(around):
    compiled = to_static(perceptron())
    ours, theirs = train_equinox(compiled, around), train_equinox(perceptron(), as_it_is)
    assert_same(*(eqx.filter(x, eqx.is_array) for x in (ours, theirs)))
    assert_same(ours(X[0]), theirs(X[0]))
    assert isinstance(ours, StaticFunction) and len(ours.programs) == len(compiled.programs) == 1


def test_its_programs_keep_no_model_alive():
    compiled = to_static(perceptron())
    compiled(X[0])
    first = weakref.ref(compiled.linear.weight)
    compiled = eqx.tree_at(lambda x: x.linear.weight, compiled, jnp.eye(3))
    gc.collect()
    assert first() is None and len(compiled.programs) == 1


def test_compiled_code_maps_it_and_updates_it_in_a_loop():
    def shrink(model):
        assert isinstance(model, Perceptron) and isinstance(model, eqx.Module)
        while abs(model.linear.bias).sum() > 0.1:
            model = eqx.tree_at(lambda x: x.linear.bias, model, model.linear.bias / 2)
        return model, jax.vmap(model)(X), eqx.filter_vmap(model)(X)

    model, *rows = to_static(shrink)(to_static(perceptron()))
    assert isinstance(model, StaticFunction) and abs(model.linear.bias).sum() <= 0.1
    assert_same(rows, [jnp.stack([model.__wrapped__(x) for x in X])] * 2)


@pytest.mark.parametrize("call", [lambda x: nnx.Sequential(x)(X), not_to_static(lambda x: x(X))])
def test_code_that_is_not_converted_calls_it(call):
    ours, theirs = (nnx.BatchNorm(3, rngs=nnx.Rngs(0)) for _ in range(2))
    compiled, wrapped = to_static(lambda x: call(x)), to_static(ours)
    for _ in range(2):
        assert_same(compiled(wrapped), theirs(X))
    assert_same(ours, theirs)


def test_it_is_saved(through_a_file):
    compiled = to_static(perceptron())
    for function in (compiled, lambda x: compiled(x)):
        assert_same(through_a_file(function, [X[0]], platforms=["cpu"])(X[1]), compiled(X[1]))
