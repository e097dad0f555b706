"""The weights and state of a loaded program, and training it."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import tostatic
from tostatic import ConversionError, InputSpec

VECTOR, FOUR = InputSpec([None], "float64"), InputSpec([4], "float64")


class Tracker:
    def __init__(self):
        self.w, self.count, self.sums = np.ones(4), 0, np.zeros(4)
        self.moments = {"mean": np.zeros(4), "largest": np.float64(0)}
        self.history = []

    def train(self, x):
        self.count += 1
        self.sums += x * self.w
        mean = 0.5 * (self.moments["mean"] + x)
        self.moments = {"mean": mean, "largest": max(self.moments["largest"], x.max())}
        if x[0] > 1:
            self.history.append(x[0])

    def predict(self, x):
        return x * self.w + self.sums / (self.count + 1) + self.moments["mean"]


def test_entry_points_share_weights_and_state(through_a_file, tmp_path):
    saved, plain = Tracker(), Tracker()
    entries = {"predict": saved.predict, "train": saved.train}
    loaded = through_a_file(entries, {"predict": [FOUR], "train": [FOUR]})
    for step in range(4):
        x = np.arange(4.0) + step
        loaded["train"](x)
        plain.train(x)
        np.testing.assert_allclose(loaded(x), plain.predict(x))
    np.testing.assert_equal(dict(loaded.weights), {f"self.{k}": x for k, x in vars(plain).items()})
    np.testing.assert_equal(vars(saved), vars(Tracker()))
    loaded.weights["self.w"] = plain.w = np.full(4, 2.0)
    loaded.save(tmp_path / "later")
    np.testing.assert_allclose(tostatic.load(tmp_path / "later")(x), plain.predict(x))


def test_a_weight_must_keep_its_type(through_a_file):
    loaded = through_a_file(Tracker().predict, [FOUR])
    with pytest.raises(ValueError, match=r"`self.w` must be float64\[4\], but is float64\[5\]"):
        loaded.weights.update({"self.sums": np.ones(4), "self.w": np.ones(5)})
    with pytest.raises(KeyError):
        loaded.weights["self.typo"] = np.ones(4)
    assert not loaded.weights["self.sums"].any()


def test_an_nnx_model_trains_on_without_flax_objects(through_a_file):
    def parts():
        rngs = nnx.Rngs(0)
        layers = (
            nnx.Linear(3, 4, rngs=rngs),
            nnx.BatchNorm(4, rngs=rngs),
            nnx.Dropout(0.5, rngs=rngs),
        )
        model = nnx.Sequential(*layers)
        # Gradients before a BatchNorm are near zero; a small eps turns their rounding into steps.
        return model, nnx.Optimizer(model, optax.adam(0.1, eps=0.1), wrt=nnx.Param)

    def step(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
        optimizer.update(model, grads)
        return loss

    x = jnp.arange(15.0).reshape(5, 3)
    loaded, plain = through_a_file(functools.partial(step, *parts()), [x]), parts()
    for _ in range(3):
        np.testing.assert_allclose(loaded(x), step(*plain, x), rtol=1e-5)
    assert loaded.weights["optimizer.step"] == 3


def test_a_linen_module_as_an_argument(through_a_file):
    x, weights = jnp.ones(2), {"params": {"kernel": jnp.eye(2), "bias": jnp.ones(2)}}
    loaded = through_a_file(lambda m, w, x: m.apply(w, x), [linen.Dense(2), weights, x])
    assert loaded(linen.Dense(2), weights, x).tolist() == [2, 2]


def test_random_keys_as_arguments_results_and_state(through_a_file):
    state = {"key": jax.random.key(0)}

    def f(key):
        state["key"], own = jax.random.split(state["key"])
        return jax.random.normal(own, [2]) + jax.random.normal(key, [2]), own

    loaded = through_a_file(f, [InputSpec([], "key<fry>")])
    for seed in (1, 2):
        (got, key), (want, own) = loaded(jax.random.key(seed)), f(jax.random.key(seed))
        assert key == own and np.allclose(got, want)


@pytest.mark.parametrize("library", [np, jnp])
def test_fine_tuning_through_a_loop(through_a_file, library):
    w = library.asarray(np.float32([0.5, 0.7]))

    def loss(x, target, w=w):
        if x[0] < 0:
            raise ValueError("negative")
        while x.max() > 1:
            x = x * w
        return ((x - target) ** 2).sum()

    spec = InputSpec([2], library="jax" if library is jnp else "numpy")
    loaded = through_a_file(
        loss, [spec, dataclasses.replace(spec, stop_gradient=True)], gradients=True
    )
    x, target, weights = jnp.array([5.0, 3.0]), jnp.zeros(2), dict(loaded.weights)
    gradient = jax.grad(lambda w, *args: loaded.with_weights(w)(*args), (0, 1, 2))
    want = jax.grad(loss, (2, 0))(x, target, jnp.asarray(w))
    for transformed in (gradient, jax.jit(gradient)):
        by_weights, by_x, by_target = transformed(weights, x, target)
        np.testing.assert_allclose([*by_weights.values(), by_x], want, rtol=1e-5)
        assert not by_target.any()
    before = loaded(x, target)
    loaded.weights.update(jax.tree.map(lambda w, g: w - 1e-3 * g, weights, by_weights))
    assert loaded(x, target) < before
    with pytest.raises(ValueError, match="negative"):
        gradient(weights, -x, target)


def test_gradients_must_have_been_asked_for(through_a_file):
    loaded = through_a_file(lambda x: (x**2).sum(), [jnp.ones(2)])
    assert jax.jit(loaded)(jnp.ones(2)) == 2
    with pytest.raises(ValueError, match="VJP"):
        jax.grad(loaded)(jnp.ones(2))


def test_state_is_not_written_beneath_a_transformation(through_a_file):
    loaded = through_a_file(Tracker().train, [FOUR])
    with pytest.raises(ConversionError, match="writes to"):
        jax.jit(lambda: loaded(np.ones(4)))()
    assert loaded.weights["self.count"] == 0


def test_an_equinox_model_as_state(through_a_file):
    state = {"model": eqx.nn.MLP(2, "scalar", 3, 1, key=jax.random.key(0))}

    def step(x):
        value, change = eqx.filter_value_and_grad(lambda model: model(x))(state["model"])
        state["model"] = eqx.apply_updates(state["model"], change)
        return value

    loaded = through_a_file(step, [x := jnp.ones(2)], platforms=["cpu"])
    for _ in range(2):
        np.testing.assert_allclose(loaded(x), step(x), rtol=1e-5)


class Level:
    def __init__(self):
        self.level = 0.5

    def add(self, count):
        self.level = max(0.5, self.level + count)
        return self.level


@pytest.mark.parametrize("x64", [False, True])
def test_a_number_of_several_types_is_as_wide_as_when_it_was_saved(through_a_file, x64):
    """The sum of a Python float and JAX's int32 has 64 bits only with x64."""
    plain, counts = Level(), [jnp.int32(n) for n in (-1, 3, 1, -9, 2)]
    with jax.enable_x64(x64):
        loaded = through_a_file(Level().add, counts[:1], platforms=["cpu"])
        wanted = [plain.add(count) for count in counts]
    with jax.enable_x64(not x64):
        got = [loaded(count) for count in counts]
    assert repr(got) == repr(wanted)


class Decoder:
    def __init__(self):
        self.cache = {"keys": (jnp.zeros((1024, 512)),)}

    def step(self, at, rows):
        row = rows.sum(axis=0) + 0 // (at + 1)
        self.cache = {"keys": (self.cache["keys"][0].at[at].set(row),)}


def test_state_is_updated_in_place_unless_something_holds_it(through_a_file):
    def keys(program):
        return program.weights["self.cache"]["keys"][0]

    def is_in_place(at, size=3):
        before = keys(loaded).unsafe_buffer_pointer()
        loaded(at, jnp.ones((size, 512)))
        return keys(loaded).unsafe_buffer_pointer() == before

    spec = [0, tostatic.InputSpec([None, 512], library="jax")]
    loaded = through_a_file(Decoder().step, spec, platforms=["cpu"])
    is_in_place(0)  # Its first memory may be borrowed from NumPy.
    assert is_in_place(1) and is_in_place(2, size=5)
    with pytest.raises(ZeroDivisionError):
        is_in_place(-1)
    holders = {
        keys: lambda x: x,
        lambda x: x.weights["self.cache"]: lambda x: x["keys"][0],
        lambda x: x.weights["self.cache"]["keys"]: lambda x: x[0],
        lambda x: x.with_weights({}): keys,
        lambda x: np.asarray(keys(x)): lambda x: x,
    }
    for at, (hold, read) in enumerate(holders.items(), 3):
        held = hold(loaded)
        assert not is_in_place(at) and read(held)[at, 0] == 0
    assert keys(loaded)[:9, 0].tolist() == [3, 3, 5, 3, 3, 3, 3, 3, 0]
