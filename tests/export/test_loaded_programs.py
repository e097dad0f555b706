"""A loaded program does what the plain function does."""

import collections
import dataclasses
import functools
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import tostatic
from tostatic import ConversionError, InputSpec, RunError

VECTOR, FOUR = InputSpec([None], "float64"), InputSpec([4], "float64")
MIXING = np.array([[0.5, 0.1, 0.0], [0.0, 0.4, 0.2], [0.3, 0.0, 0.1]])
Pair = collections.namedtuple("Pair", "low high")


class TooLarge(ValueError):
    pass


def settle(x):
    if x.min() < 0:
        raise TooLarge(f"{x.min():.1f} is negative, in a batch of {len(x)}")
    steps = 0
    while x.max() > 1:
        x = x @ MIXING
        steps += 1
    return x + 1e-12, steps


def test_one_file_serves_every_batch_in_a_new_process(tmp_path):
    tostatic.save(settle, tmp_path / "settle", [InputSpec([None, 3], "float64")])
    script = """
import numpy as np, sys, tostatic
settle = tostatic.load("settle")
for size in 1, 2, 7:
    x, steps = settle(np.arange(3.0 * size).reshape(size, 3) * 9)
    print(x.dtype, x.flags.writeable, steps, *x.ravel().tolist())
try:
    settle(-np.ones((2, 3)))
except ValueError as error:
    print(repr(error))
print(*settle["settle"].platforms)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    *lines, raised, platforms = run.stdout.decode().splitlines() or [run.stderr]
    for size, line in zip([1, 2, 7], lines, strict=True):
        want, steps = settle(np.arange(3.0 * size).reshape(size, 3) * 9)
        assert line.split()[:3] == ["float64", "True", str(steps)]
        np.testing.assert_allclose(np.float64(line.split()[3:]), want.ravel(), rtol=1e-14)
    assert raised == "ValueError('-1.0 is negative, in a batch of 2')"
    assert platforms == "cpu cuda tpu"


def test_the_size_is_never_baked_in(through_a_file):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += i * x[i]
        return (-total if x.shape[0] == 1 else total + 1), len(x), x[1:]

    loaded = through_a_file(f, [VECTOR])
    for size in (1, 2, 5, 7):
        np.testing.assert_equal(loaded(np.arange(size) + 2.0), f(np.arange(size) + 2.0))


@dataclasses.dataclass
class Summary:
    mean: float
    parts: list


def test_nested_and_keyword_arguments_and_results(through_a_file):
    def f(batch, *, scale):
        x, (y, z) = batch["x"], batch["rest"]
        return {"z": Pair(x * scale, y), "a": Summary(x.mean(), [z, None, "text"])}

    spec = {"x": VECTOR, "rest": (InputSpec([2], library="jax"), np.int8(1))}
    loaded = through_a_file(f, {"batch": spec, "scale": 2.0})
    y = jnp.ones(2)
    got = loaded(scale=0.5, batch={"x": np.array([2.0, 4.0]), "rest": (y, np.int8(7))})
    assert list(got) == ["z", "a"] and got["z"]._fields == ("low", "high")
    assert got["z"].low.tolist() == [1, 2] and got["z"].high is y
    assert type(got["a"]).__name__ == "Summary"
    assert vars(got["a"]) == {"mean": 3.0, "parts": [7, None, "text"]}


def test_the_spec_decides_the_library(through_a_file):
    def f(x):
        return x, x / 3

    for library, kind in [("numpy", np.ndarray), ("jax", jax.Array)]:
        loaded = through_a_file(f, [InputSpec([None], "int32", library=library)])
        for x in (np.arange(3, dtype="int32"), jnp.arange(3)):
            same, third = loaded(x)
            assert isinstance(same, kind) and isinstance(third, kind)
            assert third.dtype == ("float64" if library == "numpy" else "float32")


def test_the_spec_of_to_static_is_the_default(through_a_file):
    class Model:
        def __init__(self):
            self.w = np.float64(3)

        @tostatic.to_static(input_spec=[VECTOR])
        def forward(self, x):
            return x * self.w

    loaded = through_a_file(Model().forward)
    assert loaded(np.ones(2)).tolist() == [3, 3] and dict(loaded.weights) == {"self.w": 3}


def test_a_number_stays_open_unless_its_value_is_needed(through_a_file):
    loaded = through_a_file(lambda x, axis, power: x.sum(axis) ** power, [np.ones((2, 3)), 1, 2])
    assert loaded(np.ones((2, 3)), 1, 3).tolist() == [27, 27]
    with pytest.raises(
        ValueError, match="`axis` must be int 1, as when it was saved, but is int 0"
    ):
        loaded(np.ones((2, 3)), 0, 3)


def test_writes_reach_the_arguments_even_before_a_failure(through_a_file):
    def f(x, log, at):
        x[0] += 1
        log["calls"] += 1
        log["seen"].append(x[at])

    loaded = through_a_file(f, [FOUR, {"calls": 0, "seen": []}, 1])
    x, log = np.arange(4.0), {"calls": 5, "seen": ["old"]}
    loaded(x, log, 2)
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 4"):
        loaded(x, log, 9)
    assert x.tolist() == [2, 1, 2, 3] and log == {"calls": 7, "seen": ["old", 2]}


def test_results_of_run_time_size(through_a_file):
    def f(x):
        halves = []
        while x.max() > 1:
            tostatic.loop_options(max_steps=10)
            x = x / 2
            halves.append((len(halves), x[0]))
        return x[x > 0.3], halves, jnp.asarray(x)[: len(halves)]

    loaded = through_a_file(f, [FOUR])
    for top in (0.5, 3.0, 9.0):
        x = np.array([top, 0.5, 2 * top, 0])
        np.testing.assert_equal(*(jax.device_get(g(x)) for g in (loaded, f)))
    with pytest.raises(RunError, match="10"):
        loaded(np.full(4, 1e9))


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


def test_arguments_of_any_layout(through_a_file):
    def f(x):
        if x[0, 0] < 0:
            x[0] = x.reshape(-1)[3:].copy()
        return x.sum(0)

    def arguments(first):
        whole = np.arange(12.0).reshape(2, 6) + first
        return whole[:, ::2], np.asfortranarray(whole[:, :3]), whole[::-1, 2::-1]

    loaded = through_a_file(f, [np.ones((2, 3))])
    for ours, theirs in zip(arguments(-20), arguments(-20)):
        np.testing.assert_equal([loaded(ours), ours], [f(theirs), theirs])
    assert loaded(np.broadcast_to(1.0, (2, 3))).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="read-only"):
        loaded(np.broadcast_to([[-1.0], [2.0]], (2, 3)))


def test_open_first_axes_are_one_batch_if_they_must_be(through_a_file):
    def f(x, y, scale=2.0):
        return (x - y) * scale

    loaded, compiled = through_a_file(f, [VECTOR, VECTOR, 1.0]), tostatic.to_static(f, [VECTOR] * 2)
    for x in np.arange(1.0), np.arange(3.0):
        np.testing.assert_equal([loaded(x, -x), compiled(x, -x)], [4 * x] * 2)
    assert len(compiled.programs) == 1
    with pytest.raises(ValueError, match="`x` has batch=3"):
        loaded(x, x[:2])


def test_a_function_as_an_argument_must_be_the_one_that_was_saved(through_a_file):
    def times(factor):
        return lambda x: x * factor

    loaded = through_a_file(lambda f, g, x: f(g(x)), [times(2), np.negative, FOUR])
    assert loaded(times(2), np.negative, np.ones(4))[0] == -2
    assert loaded(**{**loaded["<lambda>"].input_spec, "x": np.ones(4)})[0] == -2
    for others in (times(3), np.negative), (lambda x: x + 2, np.negative), (times(2), jnp.negative):
        with pytest.raises(TypeError, match="as when it was saved"):
            loaded(*others, np.ones(4))
    with pytest.raises(ConversionError, match="holding a ndarray"):
        through_a_file(lambda f, x: f(x), [times(np.ones(4)), FOUR])


def test_an_equinox_model_as_state(through_a_file):
    state = {"model": eqx.nn.MLP(2, "scalar", 3, 1, key=jax.random.key(0))}

    def step(x):
        value, change = eqx.filter_value_and_grad(lambda model: model(x))(state["model"])
        state["model"] = eqx.apply_updates(state["model"], change)
        return value

    loaded = through_a_file(step, [x := jnp.ones(2)], platforms=["cpu"])
    for _ in range(2):
        np.testing.assert_allclose(loaded(x), step(x), rtol=1e-5)


def shifted(x, rest):
    x[0] = rest["y"][0] + rest["z"]


X, Y = np.ones((2, 3)), np.ones(2)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (
            [X.astype("f4"), {"y": Y, "z": 1}],
            TypeError,
            r"`x` must be float64\[n, 3\], but is float32",
        ),
        ([X.T.copy(), {"y": Y, "z": 1}], ValueError, r"`x` .* but is float64\[3, 2\]"),
        ([X.tolist(), {"y": Y, "z": 1}], TypeError, "`x` .* but is list"),
        ([X, {"y": np.ones(5), "z": 1}], ValueError, r"`rest\['y'\]` .*\[5\], and `x` has n=2"),
        ([X[:0], {"y": Y[:0], "z": 1}], ValueError, "must be at least 1"),
        ([X, {"y": Y, "z": 1.5}], TypeError, r"`rest\['z'\]` must be of type int, but is float"),
        ([X, {"y": Y}], TypeError, r"`rest` must have the keys \['y', 'z'\]"),
        ([X, [Y, 1]], TypeError, "`rest` must be of type dict"),
        ([X], TypeError, r"takes \['x', 'rest'\], but was given 1"),
        ([X, {"y": X[:, 0], "z": 1}], ValueError, r"`x` must not share memory with `rest\['y'\]`"),
    ],
)
def test_an_argument_that_does_not_fit(loaded_shifted, args, error, message):
    with pytest.raises(error, match=message):
        loaded_shifted(*args)


@pytest.fixture(scope="module")
def loaded_shifted(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "shifted"
    specs = [InputSpec(["n", 3], "float64"), {"y": InputSpec(["n"], "float64"), "z": 0}]
    tostatic.save(shifted, path, specs)
    return tostatic.load(path)


def test_a_weakly_typed_result_stays_so(through_a_file):
    def scale(x):
        return jnp.where(x > 0, 2.0, 0.5), x * 2

    x, half = jnp.ones(2), jnp.ones(2, jnp.bfloat16)
    for ours, theirs in zip(through_a_file(scale, [x])(x), scale(x), strict=True):
        assert (ours * half).dtype == (theirs * half).dtype
