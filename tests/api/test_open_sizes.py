"""A size that has changed becomes an input, and padding never shows."""

import functools
import math

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tests.conformance import harness
from tostatic import ConversionError, not_to_static, to_static
from tostatic.api import open_runner
from tostatic.runtime import launching
from tostatic.stage.numbers.open_sizes import capacity_for


def rows(n, *rest):
    return np.random.default_rng(n).normal(size=(n, *rest))


def on_device(n, *rest):
    return jnp.asarray(rows(n, *rest), "float32")


def compared(function, arguments, sizes=(5, 9, 7)):
    """The compiled function, once it has done what the plain one does for each size."""
    compiled, spec = to_static(function), harness.Case(None)
    for size in sizes:
        want, got = (harness.observe(f, arguments(size), spec)[0] for f in (function, compiled))
        assert list(harness.differences(want, got, f"size {size}", None)) == []
    return compiled


def swap_neighbours(x, weights):
    for i in range(len(x) - 1):
        if x[i] > x[i + 1]:
            x[i], x[i + 1] = x[i + 1], x[i]
    print(len(x), x.shape)
    return x @ weights, x[1:] - x[:-1], x


def test_numpy_code_compiles_once_more_for_all_sizes(monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", "1")
    compiled = compared(swap_neighbours, lambda n: (rows(n), rows(n)), (5, 9, 2, 5000, 70))
    assert len(compiled.programs) == 2
    assert "Open sizes: axis 0 of x, from 2." in compiled.explain(rows(3), rows(3))


def test_xla_gets_a_padded_copy_and_the_caller_its_own_part(monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", "0")
    compiled = compared(swap_neighbours, lambda n: (rows(n), rows(n)), (5, 9, 2, 64, 65, 128))
    assert len(compiled.programs) == 3


def test_what_another_writer_stores_after_the_copy_stands(monkeypatch):
    monkeypatch.setenv("TOSTATIC_KERNELS", "0")

    def first_to_one(x):
        x[0] = 1

    def padded_and_overtaken(array, *rest):
        copy = padded(array, *rest)
        array[1] = 7
        return copy

    compiled, padded = compared(first_to_one, lambda n: (rows(n),)), launching.padded
    monkeypatch.setattr(launching, "padded", padded_and_overtaken)
    compiled(x := np.zeros(3))
    assert x.tolist() == [1, 7, 0]


def test_sizes_that_were_equal_may_part(either_way):
    def arguments(sizes):
        return rows(sizes[0]), rows(sizes[1])

    def function(a, b):
        return len(a) == len(b), a[:, None] * b, a + b

    compared(function, arguments, [(3, 3), (4, 4), (5, 6), (6, 6), (4, 1), (0, 0), (7, 2)])


def test_a_strided_view_may_change_its_length(either_way):
    def doubled(column):
        column *= 2

    compiled = to_static(doubled)
    for n in (3, 4, 9):
        compiled((table := rows(n, 3))[:, 1])
        assert np.array_equal(table, rows(n, 3) * [1, 2, 1])
    assert len(compiled.programs) == 2


@pytest.mark.parametrize("library", [np, jnp])
def test_an_int_that_serves_as_a_size_is_open_too(library):
    def table(n):
        return library.zeros((n, 2)) + library.arange(n)[:, None]

    assert len(compared(table, lambda n: (n,), (3, 4, 30, 1)).programs) == 2
    compared(table, lambda n: (n,), (3, 4, 0, -1))


def continued(prompt):
    tokens = jnp.zeros(len(prompt) + 3, int).at[: len(prompt)].set(jnp.array(prompt))
    return tokens.cumsum()


def padded_with_mean(values):
    table = np.full(len(values) + 3, np.mean(values))
    table[: len(values)] = values
    values.append(len(table))
    return table


@pytest.mark.parametrize("function", [continued, padded_with_mean])
def test_so_is_the_length_of_a_list(function):
    assert len(compared(function, lambda n: (list(range(n)),), (3, 4, 30, 64)).programs) == 2


def attention(x):
    batch, length, width = x.shape
    heads = x.reshape(batch, length, 2, -1).swapaxes(1, 2)
    scores = jnp.where(jnp.tri(length, dtype=bool), heads @ heads.mT, -jnp.inf)
    return (jax.nn.softmax(scores) @ heads).swapaxes(1, 2).reshape(batch * length, width)


def sizes_as_arguments(x):
    n, column = len(x), x[:, 0, 0]
    noise = jax.random.uniform(key := jax.random.key(0), (n, 2)), jax.random.split(key, n)
    chunks = jnp.pad(column, (0, -n % 4)).reshape(-1, 4)
    return noise, chunks, jnp.tile(column, n), jax.lax.top_k(column, n // 2), jnp.linspace(0, 1, n)


def slopes(x):
    return jax.grad(lambda x: jnp.sqrt(jnp.abs(x)).sum() / len(x))(x)


def growing_cache(x):
    cache = jnp.zeros((len(x) + 3, 4))
    return jax.lax.dynamic_update_slice(cache, x[:, 0], (1, 0)), x


def slopes_of_a_norm(x):
    return jax.grad(optax.tree.norm)({"x": x + 1})


def mapped_by_equinox(x):
    return eqx.filter_vmap(lambda row, scale: row.sum() * scale)(x[:, :, 0].T, jnp.arange(3))


@pytest.mark.parametrize(
    "function",
    [attention, sizes_as_arguments, slopes, slopes_of_a_norm, mapped_by_equinox, growing_cache],
)
def test_jax_code_compiles_once_for_a_range_of_sizes(function):
    assert len(compared(function, lambda n: (on_device(n, 3, 4),)).programs) == 2


def test_an_open_size_may_come_to_equal_a_fixed_one():
    compared(lambda x: jnp.array_equal(x, jnp.ones(3)), lambda n: (jnp.ones(n),), (5, 4, 3))


def test_an_array_that_is_handed_back_is_the_callers_own():
    compiled = compared(lambda x: (x, x[:3]), lambda n: (on_device(n),))
    whole, part = compiled(x := on_device(11))
    assert whole is x and part.shape == (3,)


class Noisy(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear, self.norm = nnx.Linear(4, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def test_a_training_step_takes_batches_of_any_size():
    def step(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda model, x: (model(x) ** 3).mean())(model, x)
        optimizer.update(model, grads)
        return loss

    def arguments(n):
        return (model := Noisy()), nnx.Optimizer(model, descent, wrt=nnx.Param), on_device(n, 4)

    descent = optax.sgd(0.1)
    assert len(compared(step, arguments).programs) == 2


def test_linen_draws_the_same_mask_for_any_size():
    def dropped(x):
        return nn.Dropout(0.5, deterministic=False).apply({}, x, rngs=jax.random.key(0))

    assert len(compared(dropped, lambda n: (on_device(n, 4),)).programs) == 2


@pytest.mark.parametrize("library", [np, jnp])
def test_reshape_to_sizes_that_may_not_fit(library):
    def arguments(shape):
        return library.asarray(rows(12)), *map(library.int32, shape)

    shapes = [(3, 4), (2, -1), (5, -1), (5, 2), (-1, -1), (-2, 6), (12, 1), (0, -1)]
    compared(lambda x, a, b: x.reshape(int(a), int(b)), arguments, shapes)


def test_cuts_and_counts_that_only_the_run_knows():
    def function(x, cuts):
        return jnp.split(x, cuts), jax.lax.top_k(x, int(cuts[1]))

    cuts = [(1, 4), (0, 6), (3, 3), (4, 1), (2, 7)]
    compared(function, lambda cuts: (on_device(6), jnp.array(cuts)), cuts)


def seven_doubled(x):
    return x * 2 if x.shape[0] == 7 else x + 1


class Doubler(eqx.Module):
    def __call__(self, x):
        return seven_doubled(x)


class Doubled(eqx.Module):
    values: jax.Array

    def __init__(self, x):
        self.values = seven_doubled(x)


class LinenDoubler(nn.Module):
    def __call__(self, x):
        return seven_doubled(x)


JITTED_LINEN = nn.jit(LinenDoubler)
UNCONVERTED = {
    "jit": jax.jit(seven_doubled),
    "jit of an object": jax.jit(jax.vmap(Doubler(), 1, 1)),
    "filter_jit": eqx.filter_jit(Doubler()),
    "linen": lambda x: JITTED_LINEN().apply({}, x),
    "not_to_static": not_to_static(lambda x: seven_doubled(x)),
    "beneath vmap": jax.vmap(lambda x: UNCONVERTED["not_to_static"](x), 1, 1),
    "__init__": lambda x: Doubled(x).values,
}


@pytest.mark.parametrize("inner", UNCONVERTED.values(), ids=UNCONVERTED)
def test_code_that_is_not_converted_sees_the_real_size(inner):
    compiled = compared(lambda x: inner(x), lambda n: (on_device(n, 2),))
    assert "is not converted" in " ".join(compiled.explain(on_device(7, 2)).split())


def test_code_that_needs_a_fixed_size_keeps_it_and_explain_says_why():
    compiled = compared(lambda x: np.ones((1,) * len(x)), lambda n: (rows(n),))
    text = " ".join(compiled.explain(rows(7)).split())
    assert "each time they change: axis 0 of x, because of" in text and "needs a constant" in text
    assert len(compiled.programs) == 3


def test_an_int_of_a_size_may_still_be_long():
    compared(lambda x: (2 ** len(x), math.factorial(len(x))), lambda n: (rows(n),), (3, 4, 70))


def test_a_table_is_cut_to_a_length_that_jax_has_as_a_symbol():
    def function(table, x):
        return jax.vmap(lambda row: row @ table[None, : len(row), : len(row) - 1])(x.T)

    compiled = compared(function, lambda n: (on_device(64, 70), on_device(n, 2)), (5, 9))
    assert "Open sizes" in compiled.explain(on_device(64, 70), on_device(64, 2))
    with pytest.raises((TypeError, ConversionError)):
        compiled(on_device(64, 70), on_device(65, 2))


def test_layers_that_keep_state_or_ask_for_the_size_take_any():
    def step(metric, norm, state, x):
        x = eqx.nn.RotaryPositionalEmbedding(6)(x)  # It fills a cache of Equinox's.
        x, _ = jax.vmap(norm, (0, None), (0, None), axis_name="batch")(x, state)
        slopes = eqx.filter_vmap(eqx.filter_grad(lambda row: row[0] * row[1]))(x)
        metric.update(values=slopes)
        return slopes

    def arguments(n):
        layer = eqx.nn.make_with_state(eqx.nn.BatchNorm)(6, "batch", mode="batch")
        return nnx.metrics.Average(), *layer, on_device(n, 6)

    compiled = to_static(step)
    for n in (5, 9):
        got, wanted = (
            (f(*given), given[0].compute()) for f in (compiled, step) for given in [arguments(n)]
        )
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), got, wanted)
    assert "Open sizes" in compiled.explain(*arguments(7))


def test_a_size_that_loses_much_time_gets_a_program_of_its_own(monkeypatch):
    compiled = compared(lambda x: x.sum(), lambda n: (on_device(n),))
    ticks = iter(range(0, 10**9, 1000))
    monkeypatch.setattr(open_runner.time, "perf_counter", lambda: next(ticks))
    totals = [compiled(on_device(7)) for _ in range(3)]
    monkeypatch.undo()
    assert totals[0] == pytest.approx(totals[-1]) and len(compiled.programs) == 3
    assert "Open sizes" not in compiled.explain(on_device(7))
    assert "Open sizes" in compiled.explain(on_device(8))


def test_a_short_axis_that_keeps_its_size_is_fixed_again(monkeypatch):
    compiled = compared(lambda x: x @ x[0], lambda n: (rows(10 * n, n),), (5, 9))
    ticks = iter(np.arange(0, 1, 0.002))
    monkeypatch.setattr(open_runner.time, "perf_counter", lambda: next(ticks))
    for x in (rows(n, 3) for n in range(40, 46)):
        np.testing.assert_allclose(compiled(x), x @ x[0])
    monkeypatch.undo()
    assert len(compiled.programs) == 3
    assert "[?, 3]" in str(compiled.get_program(rows(99, 3)))
    assert "[?, ?]" in str(compiled.get_program(rows(9, 4)))


def test_large_arrays_get_little_padding():
    compiled = compared(lambda x: jnp.outer(x, jnp.ones(2**15)).sum(1), lambda n: (on_device(n),))
    assert "from 7 to 12" in compiled.explain(on_device(7))


def test_capacities_are_few_and_waste_little():
    assert len({capacity_for(n, True) for n in range(2, 1025)}) == 7
    assert all(n <= capacity_for(n, False) < 1.5 * n for n in range(2, 1025))


def test_a_kernels_loops_over_long_rows_take_short_ones_too():
    def function(x, n):
        sums = x[:, :n] + x[:, 1:]  # With one column, the first is repeated.
        return sums, sums.sum(), sums.argmax(1), np.where(x > 0, np.nan, x).argmin(1), x.argmax()

    compiled = compared(function, lambda x: (rows(3, x[0]), np.int64(x[1])), [(9, 8), (2000, 1)])
    for columns, n in ((2000, 1999), (2, 1), (70, 1)):
        given = rows(3, columns), np.int64(n)
        for got, wanted in zip(compiled(*given), function(*given), strict=True):
            np.testing.assert_allclose(got, wanted, strict=True)
