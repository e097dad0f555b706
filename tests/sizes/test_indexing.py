"""Reads and writes through index arrays and masks give what NumPy, or eager JAX, gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.long_tier import LONG
from tests.sizes.padding import assert_same, compiled, operand, outcome, padded, trimmed, x64  # noqa: F401
from tostatic.numpy.indexing import put, take, update_at
from tostatic.numpy.operand import Operand
from tostatic.sizes.padded import Padded

SLICES = [slice(None), slice(1, None), slice(None, None, -1), slice(-2, 5), slice(None, -1, 2)]


def random_case(seed):
    """An array, an index and a value, as NumPy takes them and as the compiler holds them."""
    rng = np.random.default_rng(seed)

    def one_of(*options):
        return options[rng.integers(len(options))]

    def held(array):
        capacities = [one_of(4, None, None) for _ in array.shape]
        return padded(array, *capacities) if any(capacities) else jnp.asarray(array)

    x = rng.normal(size=rng.choice([0, 1, 2, 3, 3, 3, 3], rng.integers(1, 4)))
    index, axis = [], 0
    for _ in range(rng.integers(1, x.ndim + 2)):
        numbers = rng.integers(-2, 3, size=one_of((2,), (1,), (2, 1), (0,), (3,), ()))
        mask = np.asarray(rng.random(x.shape[axis : axis + one_of(0, 1, 1, 2)]) < 0.6)
        entry = one_of(one_of(None, ...), one_of(*SLICES), -1, numbers, numbers, mask, mask)
        axis += mask.ndim if entry is mask else entry is not None and entry is not ...
        index.append(entry)
    ours = [
        Operand(held(e), "array") if isinstance(e, np.ndarray) and rng.random() < 0.8 else e
        for e in index
    ]
    shape = getattr(outcome(x.__getitem__, tuple(index)), "shape", ())
    value = rng.normal(size=[one_of(1, *[min(n, 4)] * 4) for n in shape[rng.integers(3) :]])
    return (x, tuple(index), value), (held(x), tuple(ours), held(value))


def stored(x, index, value):
    (x := x.copy())[index] = value
    return x


def numpy_take(x, index):
    return take(x, index, library="numpy")


def numpy_put(x, index, value):
    return put(x, index, value, library="numpy")


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("seed", range(40 if LONG else 16))
def test_random_indices(seed):
    plain, ours = random_case(seed)
    assert_same(outcome(compiled(numpy_take), *ours[:2]), outcome(plain[0].__getitem__, plain[1]))
    assert_same(outcome(compiled(numpy_put), *ours), outcome(stored, *plain))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("length", [4, 1000])
def test_the_last_of_equal_indices_wins(length):
    x, index, value = np.zeros(length), np.array([1, 3, 1, 1 - length, 3]), np.arange(5.0)
    args = jnp.asarray(x), (operand(index, 6),), jnp.asarray(value)
    assert_same(trimmed(compiled(numpy_put)(*args)), stored(x, index, value))


@pytest.mark.usefixtures("x64")
def test_a_list_may_mix_constants_and_run_time_numbers():
    x = np.arange(6.0).reshape(3, 2)
    index = ([[operand(np.int64(2))], [0]], [1, 0])
    assert_same(trimmed(compiled(numpy_take)(jnp.asarray(x), index)), x[[[2], [0]], [1, 0]])


@pytest.mark.usefixtures("x64")
def test_storing_a_number_through_a_mask_is_a_select():
    def clear(x):
        return numpy_put(x, (Operand(x > 0, "array"),), jnp.zeros(()))

    text = str(jax.make_jaxpr(clear)(np.ones((2, 3))))
    assert "select_n" in text and "scatter" not in text and "cumsum" not in text


@pytest.mark.parametrize(
    ("method", "values", "options"),
    [
        ("get", (), {}),
        ("get", (), {"mode": "fill", "fill_value": -1}),
        ("set", (5,), {}),
        ("add", (0.5,), {"mode": "clip"}),
        ("multiply", (3,), {}),
        ("max", (2.5,), {}),
    ],
)
def test_jax_clamps_and_drops_at_the_true_size(method, values, options):
    x, index = np.arange(1, 5, dtype=np.float32), np.array([0, -1, 4, -9, 0], np.int32)
    ours = compiled(lambda x, index: update_at(x, (index,), method, *values, **options))
    expected = getattr(jnp.asarray(x).at[index], method)(*values, **options)
    assert_same(trimmed(ours(padded(x, 6), padded(index, 7))), np.asarray(expected))


@pytest.mark.usefixtures("x64")
def test_padding_never_reaches_a_gradient():
    index, value = padded([2, 2], 4), padded([1.0, 2.0], 4)

    def loss(x, values):
        new = update_at(x, (index,), "add", Padded(values, index.sizes))
        return (new**2).sum()

    slopes = compiled(jax.grad(loss, (0, 1)))(jnp.ones(3), value.data)
    assert_same(trimmed(slopes), [np.array([2.0, 2, 8]), np.array([8.0, 8, 0, 0])])
