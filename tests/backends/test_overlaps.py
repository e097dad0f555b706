"""Stores of values that come from elsewhere in the same array, with a reshape nearby."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tests.passes.outlines import agrees
from tostatic import to_static

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")

X, N = np.arange(12.0) ** 2, np.int64(1)


def shifts_and_adds_an_axis(x, n):
    a = x + 1
    a[1:] = a[:-1]
    return a[:, None].copy()


def shifts_through_a_reshape(x, n):
    a = x + 1
    a.reshape(6, 2)[1:] = a[:10].reshape(5, 2)
    return a.reshape(6, 2).copy()


def reverses_the_part_that_it_stores(x, n):
    a = x + 1
    a[2:10] = a[2:10][::-1]
    return a[None].copy()


def spreads_one_of_its_elements(x, n):
    a = x + 1
    a[n:][:6] -= a[n + 1]
    return a[:, None].copy()


def reads_a_copy_that_xla_drops(x, n):
    a = x + 1
    b = a + 0
    a[1:] = b[:-1]
    return a[:, None].copy()


def shifts_in_a_loop(x, n):
    a = x + 1
    for _ in range(n + 1):
        a[1:] = a[:-1]
        a[:, None][a[:, None] > 100] = 0
    return a


def shifts_few_elements_in_a_loop(x, n):
    return shifts_in_a_loop(x[:6], n)


def shifts_in_a_branch(x, n):
    a = x + 1
    if n > 0:
        a[1:] = a[:-1]
        return a[:, None].copy()
    return np.sort(a)[:, None] * 3


def shifts_a_jax_array(x, n):
    a = jnp.asarray(x) + 1
    return np.asarray(a.at[1:].set(a[:-1])[:, None])


STORES = [
    shifts_and_adds_an_axis,
    shifts_through_a_reshape,
    reverses_the_part_that_it_stores,
    spreads_one_of_its_elements,
    reads_a_copy_that_xla_drops,
    shifts_few_elements_in_a_loop,
    shifts_in_a_branch,
    shifts_a_jax_array,
]


@pytest.mark.parametrize("function", STORES)
def test_a_store_reads_first(function):
    agrees(function, X, N)


@pytest.mark.parametrize("x64", [False, True])
def test_beneath_jax_transformations(x64):
    plain = shifts_and_adds_an_axis
    compiled = to_static(plain, arrays="numpy")
    with jax.enable_x64(x64):
        x = jnp.asarray(X)
        np.testing.assert_array_equal(jax.jit(compiled)(x, 1), plain(X, 1))
        rows = jax.jit(jax.vmap(lambda row: compiled(row, 1)))(jnp.stack([x, -x]))
        np.testing.assert_array_equal(rows, [plain(X, 1), plain(-X, 1)])
        slopes = jax.jit(jax.jacrev(compiled))(x, 1)[:, 0]
    np.testing.assert_array_equal(slopes, np.hstack([plain(step, 1) - 1 for step in np.eye(12)]))


@pytest.mark.parametrize("function", [shifts_and_adds_an_axis, shifts_in_a_loop])
def test_in_a_saved_program(tmp_path, function):
    tostatic.save(function, tmp_path / "shift", [X, N])
    np.testing.assert_array_equal(tostatic.load(tmp_path / "shift")(X, N), function(X, N))


def test_random_keys():
    def shift(keys):
        return jax.random.key_data(keys.at[1:].set(keys[:-1])[:, None])

    keys = jax.random.split(jax.random.key(0), 4)
    np.testing.assert_array_equal(to_static(shift)(keys), shift(keys))
    np.testing.assert_array_equal(jax.jit(to_static(shift))(keys), shift(keys))


def test_only_a_store_that_may_overlap_waits():
    def waits(function):
        with jax.enable_x64():
            return "finished" in str(jax.make_jaxpr(to_static(function, arrays="numpy"))(X, 1))

    def keeps_each_element_in_its_place(x, n):
        a, b = x + 1, np.zeros_like(x)
        a[1:5] = np.sin(a[1:5]) * 2
        b[1:] = a[:-1]
        return a, b

    assert waits(shifts_and_adds_an_axis)
    assert not waits(keeps_each_element_in_its_place)


def test_batched_over_a_run_time_number_of_rows():
    def shifted(row):
        return row.at[1:].set(row[:-1]) if row[0] > -1 else row

    @to_static
    def f(x, n):
        return jax.vmap(shifted)(x[:n])

    x = jnp.array([[1.0, 2, 3], [-4, 5, 6], [7, 8, 9]])
    np.testing.assert_array_equal(f(x, np.int64(2)), [[1, 1, 2], [-4, 5, 6]])
