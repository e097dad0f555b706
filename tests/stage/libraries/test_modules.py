"""NNX, Equinox and Optax, used as a researcher would, against eager JAX."""

import contextlib
import dataclasses
import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tests.agreement import agree, refuses
from tests.long_tier import long_only
from tostatic import ConversionError, not_to_static, to_static

X = jnp.arange(12.0).reshape(4, 3) / 10
KEY = jax.random.key(0)
GAIN = 1.0
MADE = []


def with_inputs(make):
    """The same objects, with small and large inputs."""

    def calls():
        objects = make()
        return [(*objects, scale * X) for scale in (0.1, 9.0, 2.0)]

    return calls


class Clip(nnx.Module):
    def __init__(self):
        self.count = nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        while jnp.abs(x).max() > 1:
            x = x / 2
            self.count[...] += 1
        return GAIN * x


class Net(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.clip = nnx.Linear(3, 3, use_bias=False, rngs=rngs), Clip()
        self.norm, self.drop = nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, x):
        if x.sum() > 5:
            x = self.drop(self.norm(self.linear(x))) * 3
        return self.clip(x)


def test_a_wrapped_module_follows_train_eval_and_updates():
    plain, model = Net(nnx.Rngs(0)), Net(nnx.Rngs(0))
    compiled = to_static(model)
    for mode in ("train", "train", "eval", "train"):
        for each in (plain, model):
            getattr(each, mode)()
            each.linear.kernel[...] *= 2
        np.testing.assert_allclose(compiled(9 * X), plain(9 * X), atol=1e-5)
    np.testing.assert_allclose(model.norm.mean[...], plain.norm.mean[...], rtol=1e-5)
    assert len(compiled.programs) == 2


@long_only  # The example that trains on digits does the same.
def test_a_training_loop_with_the_optimizer_in_a_while():
    def train(model, optimizer, x):
        steps, loss = 0, jnp.inf
        while steps < 4 and loss > 0.1:
            loss, grads = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
            optimizer.update(model, grads)
            steps += 1
        return steps, loss

    def make():
        model = Net(nnx.Rngs(0))
        rule = optax.chain(
            optax.clip_by_global_norm(1), optax.sgd(lambda n: 0.1 if n < 2 else 0.01)
        )
        return model, nnx.Optimizer(model, rule, wrt=nnx.Param)

    agree(train, with_inputs(make))


class Doubled(nnx.Linear):
    def __call__(self, x):
        return super().__call__(x) * 2 if x.sum() > 5 else x


class Inherits(nnx.Linear):
    pass


def test_the_users_layers_in_a_librarys_container():
    def make():
        rngs = nnx.Rngs(0)
        layers = Doubled(3, 3, rngs=rngs), Inherits(3, 3, rngs=rngs), nnx.relu, Clip()
        return (nnx.Sequential(nnx.Sequential(*layers), nnx.Dropout(0.2, rngs=rngs)),)

    agree(lambda model, x: model(x), with_inputs(make))


class ResetCell(nnx.SimpleCell):
    def __call__(self, carry, x):
        carry, y = super().__call__(carry, x)
        if x.sum() > 2:
            carry = jnp.zeros_like(carry)
        return carry, y


def test_a_cell_with_a_branch_in_a_librarys_rnn():
    cell, carry, want = ResetCell(3, 2, rngs=nnx.Rngs(0)), jnp.zeros((1, 2)), []
    for row in X[::-1]:
        carry, y = cell(carry, row[None])
        want.append(y)
    got = to_static(nnx.RNN(cell))(X[None, ::-1])
    np.testing.assert_allclose(got, jnp.stack(want, 1), atol=1e-5)


@pytest.mark.parametrize("transform", [nnx.jit, nnx.remat])
def test_state_changes_beneath_nnx_transformations_inside(transform):
    plain, model = Net(nnx.Rngs(0)), Net(nnx.Rngs(0))
    got = to_static(lambda model, x: transform(Net.__call__)(model, x))(model, 9 * X)
    np.testing.assert_allclose(got, plain(9 * X), atol=1e-5)
    assert model.clip.count[...] == plain.clip.count[...] > 0


@pytest.mark.parametrize("around", [nnx.grad, nnx.jit])
def test_nnx_transformations_around_carry_the_writes(around):
    def loss(model, x):
        return model(x).sum()

    plain, model = Net(nnx.Rngs(0)), Net(nnx.Rngs(0))
    want = (nnx.grad(loss) if around is nnx.grad else loss)(plain, 9 * X)
    got = around(to_static(loss))(model, 9 * X)
    np.testing.assert_allclose(jax.tree.leaves(got)[-1], jax.tree.leaves(want)[-1], atol=1e-4)
    assert model.clip.count[...] == plain.clip.count[...] > 0


@pytest.mark.parametrize("around", [jax.grad, jax.jit, jax.vmap])
def test_a_write_that_a_transformation_would_lose_is_refused(around):
    clip = Clip()
    with pytest.raises(ConversionError, match="a write to `.*count"):
        around(to_static(lambda x: clip(x).sum()))(9 * X)
    assert clip.count[...] == 0


class Decorated(nnx.Module):
    def __init__(self):
        self.clip = Clip()

    @to_static
    def __call__(self, x):
        return self.clip(x) if x.sum() > 5 else -x


def test_a_compiled_method_inside_compiled_code():
    agree(lambda model, x: model(x), with_inputs(lambda: (nnx.Sequential(Decorated()),)))


class Saturate(eqx.Module):
    limit: jax.Array

    def __call__(self, x, key=None):
        if jnp.abs(x).sum() > self.limit:
            return GAIN * x * self.limit / jnp.abs(x).sum()
        return x


def test_equinox_containers_and_filtered_transformations():
    def step(model, x):
        loss = eqx.filter_value_and_grad(lambda model: (model(x[3]) ** 2).sum())
        value, grads = loss(model)
        return value, eqx.apply_updates(model, grads)(x[0])

    def make():
        layers = eqx.nn.MLP(3, 3, 4, 1, final_activation=Saturate(jnp.array(9.0)), key=KEY)
        return (eqx.nn.Sequential([eqx.nn.Linear(3, 3, key=KEY), Saturate(jnp.ones(())), layers]),)

    model, x = *make(), 9 * X
    got = to_static(step)(model, x)
    # Eager Equinox maps the activation over its input, and so cannot run its branch.
    plain = eqx.tree_at(lambda m: m.layers[2].final_activation, model, lambda y: y)
    np.testing.assert_allclose(got[0], step(plain, x)[0], rtol=1e-4)
    agree(step, with_inputs(lambda: (plain,)))


def test_equinox_state_and_dropout_in_a_branch():
    def step(model, state, x):
        if x.sum() > 5:
            mapped = jax.vmap(model, (0, None), (0, None), axis_name="batch")
            x, state = mapped(x, state)
            x = eqx.nn.Dropout(0.5)(x, key=KEY)
        return x, jax.tree.leaves(state)

    made = eqx.nn.make_with_state(eqx.nn.BatchNorm)(3, "batch", mode="batch")
    agree(step, with_inputs(lambda: made))


def test_equinox_transformations_around():
    def loss(model, x):
        return (model(x) ** 2).sum()

    model = Saturate(jnp.ones(()))
    got = eqx.filter_jit(eqx.filter_vmap(eqx.filter_grad(to_static(loss)), in_axes=(None, 0)))
    want = [eqx.filter_grad(loss)(model, row).limit for row in X]
    np.testing.assert_allclose(got(model, X).limit, want, atol=1e-5)


class Scaled(eqx.Module):
    w: jax.Array

    def __init__(self, x):
        self.w = GAIN * x


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass
class Boxed:
    w: jax.Array

    def tree_flatten(self):
        return (self.w,), None

    @classmethod
    def tree_unflatten(cls, _, parts):
        return cls(GAIN * parts[0])


@not_to_static
def untouched(x):
    return scaled(x)


def scaled(x):
    return GAIN * x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Scaled(x).w,
        lambda x: jax.tree.map(jnp.sin, Boxed(x)).w,
        lambda x: untouched(x),
        lambda x: nnx.Sequential(Clip())(x),
    ],
    ids=["__init__", "tree_unflatten", "not_to_static", "container"],
)
def test_globals_are_guarded_in_code_that_a_library_calls(function, monkeypatch):
    def calls():
        for gain in (1.0, 1.0, 3.0):
            monkeypatch.setitem(globals(), "GAIN", gain)
            yield (X,)

    agree(function, calls, programs=2)


class Counted(nnx.Module):
    def __init__(self):
        MADE.append("one more")


class Random(nnx.Module):
    def __init__(self):
        self.w = nnx.Param(np.random.normal(size=3))


def sets_gain(x):
    global GAIN
    GAIN = 5.0
    return Scaled(x)


def test_what_unconverted_code_would_do_only_once_is_refused():
    refuses(lambda: Counted(), match="changes `MADE`")
    refuses(lambda: Random(), match="uses `np.random.normal`")
    refuses(sets_gain, X, match="reads `GAIN`, which the compiled code has changed")
    assert not MADE and GAIN == 1.0


def test_a_refusal_leaves_the_model_as_it_was():
    def step(model, x):
        return model(x), os.getpgid(0)

    refuses(step, Net(nnx.Rngs(0)), 9 * X, match="getpgid")


def test_an_expert_chosen_at_run_time():
    def route(experts, x):
        return experts[int(x.sum() > 5)](x)

    agree(route, with_inputs(lambda: (nnx.List([nnx.Linear(3, 3, rngs=nnx.Rngs(0)), Clip()]),)))


def test_the_contents_of_a_closure_are_guarded():
    settings, table = {"gain": 1.0}, np.ones(3, np.float32)
    inner = not_to_static(lambda x: x * settings["gain"] * table)
    compiled = to_static(lambda x: inner(x))
    for settings["gain"], table[:] in ((1.0, 1), (2.0, 1), (2.0, 3)):  # noqa: B020
        np.testing.assert_allclose(compiled(X), inner(X))


def test_a_float64_table_that_changes_is_never_stale():
    table = np.ones(3)
    inner = not_to_static(lambda x: x * table)
    compiled = to_static(lambda x: inner(x))
    compiled(X)
    table[:] = 3
    with contextlib.suppress(ConversionError):  # Whether JAX keeps a copy depends on its version.
        np.testing.assert_allclose(compiled(X), 3 * X)
