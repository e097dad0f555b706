"""Linen's hidden state inside run-time branches and loops: right, or refused."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from tests.agreement import agree, refuses
from tostatic import ConversionError, to_static

X = jnp.arange(12.0).reshape(4, 3) / 10
KEY = jax.random.key(0)
GAIN = 1.0


def inputs(model, scales=(0.1, 9.0)):
    variables = model.init(KEY, X)
    return lambda: [(model, variables, scale * X) for scale in scales]


def apply(model, variables, x):
    return model.apply(variables, x, rngs={"dropout": KEY}, mutable=["batch_stats", "counts"])


class Gated(nn.Module):
    @nn.compact
    def __call__(self, x):
        norm, calls = nn.BatchNorm(False), self.variable("counts", "n", lambda: jnp.zeros(()))
        if self.is_initializing() or x.sum() > 5:
            x = nn.Dropout(0.5, deterministic=self.is_initializing())(norm(x))
            calls.value += 1
        while jnp.abs(x).max() > 0.5:
            x = x / 2
            calls.value = calls.value + 10
        return GAIN * x + calls.value


def test_mutable_collections_and_dropout_in_a_branch():
    agree(apply, inputs(Gated()))


class Shared(nn.Module):
    def setup(self):
        self.block, self.norm = nn.Dense(3), nn.BatchNorm(False)
        self.gain = 2 * self.param("scale", nn.initializers.ones, (3,))

    def __call__(self, x):
        x = self.step(x)
        while jnp.abs(x).sum() > 8:
            x = self.step(x) / 2
        return x

    def step(self, x):
        return x + self.gain * jnp.tanh(self.norm(self.block(x))) / 9


def test_setup_with_batch_norm_in_a_while_loop_and_its_gradient():
    def step(model, variables, x):
        def loss(params):
            y, state = apply(model, {**variables, "params": params}, x)
            return (y**2).sum(), state

        value, state = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        return value, state["scale"]

    agree(step, inputs(Shared()))


class Deep(nn.Module):
    @nn.compact
    def __call__(self, x):
        drop = nn.Dropout(0.3, deterministic=self.is_initializing())
        for _ in range(6):
            x = drop(nn.Dense(3)(x))
        for _ in range(6):
            x = drop(x) + 1
        return x


def test_loops_that_name_modules_or_draw_are_unrolled():
    agree(apply, inputs(Deep()))


@pytest.mark.parametrize("model", [Deep(), Gated()], ids=["deep", "gated"])
def test_init(model):
    agree(lambda key, x: model.init(key, x), lambda: [(KEY, X)])


class LateSetup(nn.Module):
    def setup(self):
        self.unused = self.param("unused", nn.initializers.normal(), (2,))

    def __call__(self, x):
        return jnp.sin(x)


class SetsUpInALoop(nn.Module):
    @nn.compact
    def __call__(self, x):
        inner = LateSetup()
        for _ in range(6):
            x = inner(x)
        return x


def test_a_setup_in_an_abandoned_trial_loses_no_parameter():
    agree(lambda key, x: SetsUpInALoop().init(key, x), lambda: [(KEY, X)])


class Cell(nn.Module):
    def setup(self):
        self.dense, self.ramp = nn.Dense(3), jnp.arange(3.0) * self.param("p", lambda _: 2.0)

    def __call__(self, carry, x):
        carry = self.dense(carry) + x * self.ramp
        if not self.is_initializing() and carry.sum() > 1:
            carry = carry / carry.sum()
        return carry, carry


def test_branches_beneath_lifted_transformations():
    scan = nn.scan(nn.remat(Cell), variable_broadcast="params", split_rngs={"params": False})
    variables = scan().init(KEY, X[0], X)
    got = to_static(lambda variables, x: scan().apply(variables, x[0], x)[0])(variables, X)
    want = X[0]
    for row in X:
        want, _ = Cell().apply(variables, want, row)
    assert jnp.allclose(got, want, atol=1e-5)


def test_sequential_bind_and_method():
    def run(model, variables, x):
        bound = model.bind(variables, mutable=["batch_stats"])
        if x.sum() > 5:
            x = bound.layers[0].step(x)
        return bound(x), bound.variables["batch_stats"]

    agree(run, inputs(nn.Sequential([Shared(), nn.relu])))


def test_globals_that_a_method_reads_are_guarded(monkeypatch):
    args, _ = inputs(Gated())()

    def calls():
        for gain in (1.0, 3.0):
            monkeypatch.setitem(globals(), "GAIN", gain)
            yield args

    agree(apply, calls, programs=2)


class DrawsInAWhile(nn.Module):
    @nn.compact
    def __call__(self, x):
        while x.sum() < 0:
            x = x + jax.random.uniform(self.make_rng("dropout"))
        return x


class DropsOnSomeSteps(nn.Module):
    def setup(self):
        self.dropout = nn.Dropout(0.5, deterministic=self.is_initializing())

    def __call__(self, x):
        while 0 < x.sum() < 80:
            x = self.dropout(x) + 1 if x[0, 0] < 3 else x * 2
        return self.dropout(x)


@pytest.mark.parametrize("model", [DrawsInAWhile(), DropsOnSomeSteps()])
def test_draws_that_differ_by_path_follow_linens_stream(model):
    agree(apply, lambda: [(model, {}, scale * X) for scale in (0.1, -2.0, 20.0)])


def test_a_new_instance_of_a_module_compiles_nothing():
    variables, models = Gated().init(KEY, X), [Gated(), Gated()]
    agree(apply, lambda: [(model, variables, X) for model in models])


class NamesByPath(nn.Module):
    @nn.compact
    def __call__(self, x):
        if x.sum() > 5:
            x = nn.Dense(3)(x)
        return nn.Dense(3)(x)


class SowsByPath(nn.Module):
    def __call__(self, x):
        if x.sum() > 5:
            self.sow("counts", "x", x)
        return self.has_variable("counts", "x")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (NamesByPath(), "automatic name"),
        (SowsByPath(), "creates"),
    ],
)
def test_state_that_differs_by_path_is_refused(model, reason):
    variables = {"params": model.init(KEY, X).get("params", {})}
    refuses(apply, model, variables, X, match=reason)


def test_bound_modules_neither_enter_nor_leave():
    variables = Shared().init(KEY, X)
    with pytest.raises(ConversionError, match="bound already"):
        to_static(lambda bound, x: bound(x))(Shared().bind(variables), X)
    with pytest.raises(ConversionError, match="linen"):
        to_static(lambda variables: Shared().bind(variables))(variables)


def test_the_callers_interceptor_is_not_ignored():
    compiled, (args, _) = to_static(apply), inputs(Gated())()
    compiled(*args)
    doubling = nn.intercept_methods(lambda proceed, args, kwargs, _: 2 * proceed(*args, **kwargs))
    with doubling, pytest.raises(ConversionError, match="intercept_methods"):
        compiled(*args)


class Jitted(nn.Module):
    @nn.jit
    def __call__(self, x):
        return x * X


def test_staging_leaves_nothing_in_the_cache_of_nn_jit():
    for _ in range(2):
        assert jnp.allclose(to_static(lambda x: Jitted().apply({}, x))(X), X * X)
    assert jnp.allclose(Jitted().apply({}, X), X * X)
