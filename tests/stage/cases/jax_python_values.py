"""Python's numbers, None and lists of run-time length, where they meet JAX's libraries."""

import collections

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from tests.conformance.harness import case

Step = collections.namedtuple("Step", "state reward")


def vectors():
    return [(jnp.array([1.0, -2.0, 3.0]) * scale,) for scale in (1, 0.01, 4)]


class Layer(nnx.Module):
    def __init__(self):
        self.weight, self.calls, self.cache = nnx.Param(jnp.ones(3)), 0, nnx.data(None)

    def __call__(self, x):
        self.calls += 1
        return (self.weight[...] * x).sum()


def layer_and_vectors():
    layer = Layer()
    return [(layer, x) for (x,) in vectors()]


@case(layer_and_vectors)
def counter_on_a_module_compiles_once(layer, x):
    return nnx.value_and_grad(lambda layer: layer(x))(layer)[0], layer(x)


@case(layer_and_vectors)
def module_holds_an_array_of_run_time_size(layer, x):
    layer.cache = x[:1]
    while layer.cache.sum() < 3:
        layer.cache = jnp.concatenate([layer.cache, jnp.abs(x[:1]) + 1])
    held, layer.cache = layer.cache, None
    return held


@case(layer_and_vectors)
def best_state_is_restored_or_is_still_none(layer, x):
    best = None
    if x.sum() > 1:
        best = jax.tree.map(lambda weight: weight * x, nnx.state(layer, nnx.Param))
    nnx.update(layer, best)


@case(vectors)
def trajectory_is_stacked_leaf_by_leaf(x):
    steps = []
    while jnp.abs(x).max() > 0.1:
        steps.append(Step(x, x.sum()))
        x = x / 2
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *steps)


class Objective:
    evaluations = 0

    def __call__(self, x):
        self.evaluations += 1
        if x.max() > 10:
            raise FloatingPointError("too large")
        return (x**2).sum()


@case(lambda: [(Objective(), x) for (x,) in vectors()])
def counter_beneath_grad_stands_after_an_exception(objective, x):
    while jnp.abs(x).max() > 0.1:
        x = x - 0.2 * jax.grad(objective)(x)
    return x


@case(vectors)
def auxiliary_number_stays_pythons(x):
    def halved(x):
        steps = 0
        while jnp.abs(x).max() > 0.1:
            x, steps = x / 2, steps + 1
        return x.sum(), steps

    slope, steps = jax.grad(halved, has_aux=True)(x)
    return slope, np.arange(2) * steps


def scaled(x, double):
    return x * 2 if double else x


SCALED = jax.jit(scaled, static_argnames="double")


@case(vectors)
def libraries_see_python_numbers_as_such(x):
    count = int(x.sum())
    with jax.named_scope("part"):
        y = SCALED(x, double=count > 1)
    return y, jnp.isfinite(count).all(), eqx.is_array(count), np.clip(x, 0, 1), np.asarray(x)


@case(vectors)
def item_is_a_constant_to_the_gradient(x):
    return jax.grad(lambda w: (w**2).sum() / (w**2).sum().item())(x)


@case(lambda: [(x, np.arange(3.0) * v, np.float64(v)) for v, (x,) in enumerate(vectors())])
def numpy_values_pass_through_libraries_as_they_are(x, table, rate):
    def loss(x, table):
        table[0] += 1
        return (x * table).sum(), table * rate

    kept = eqx.combine(*eqx.partition({"table": table, "rate": rate}, eqx.is_array))
    return jax.grad(loss, has_aux=True)(x, table.copy()), kept


@case(vectors)
def structure_of_a_tree_differs_by_path(x):
    return jax.tree.map(lambda leaf: leaf * 2, {"a": x, "b": x if x[0] > 0.5 else None})


@case(vectors)
def large_seed(x):
    return jax.random.uniform(jax.random.key(int(x[0]) + 2**33))


@case(vectors)
def debug_print_does_not_follow_a_failure(x):
    share = 1 / float(x[0] - 1)
    jax.debug.print("{}", share)
