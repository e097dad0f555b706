"""Zero divisors and starts out of range give what they give eagerly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")


def test_a_divisor_that_xla_finds_to_be_zero():
    def f(x, n):
        j = 2
        for _ in x[1:][::-1]:
            j += 1
        return 7 // int(j % 7 * (n % 5))

    with pytest.raises(ZeroDivisionError):
        to_static(f)(np.ones(6), np.int64(3))


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_jax_keeps_its_own_answers_for_a_zero_divisor(dtype):
    def f(x, y):
        return jax.lax.div(x, y), jax.lax.rem(x, y)

    x, y = jnp.array([7, 7], dtype), jnp.array([0, 2], dtype)
    np.testing.assert_array_equal(to_static(f)(x, y), f(x, y), strict=True)


def indexes_a_roll(x, first, second):
    return jnp.roll(x, first)[second]


def slices_a_slice(x, first, second):
    return jax.lax.dynamic_slice(jax.lax.dynamic_slice(x, [first], [4]), [second], [2])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@pytest.mark.parametrize("function", [indexes_a_roll, slices_a_slice])
def test_jax_clamps_each_start_as_it_does_eagerly(function, dtype):
    compiled, x = to_static(function), jnp.arange(9) * 10
    for starts in jnp.array([[1, 12], [7, 1], [4, 3], [1, -12]]).astype(dtype):
        np.testing.assert_array_equal(compiled(x, *starts), function(x, *starts))


def test_a_start_of_a_type_too_narrow_for_the_length():
    def f(x, start):
        return jax.lax.dynamic_slice(x, [start], [2], allow_negative_indices=False)

    np.testing.assert_array_equal(to_static(f)(jnp.arange(300), jnp.int8(127)), [127, 128])


@pytest.mark.parametrize("config", [(-1, 0, 0), (-1, 2, 0), (1, -2, 0), (-1, -3, 1), (-6, 2, 0)])
def test_a_crop_before_a_padded_window(config):
    def f(x):
        cropped = jax.lax.pad(x, 0, [(0, 0, 1), config])
        return jax.lax.reduce_window(cropped, 0, jax.lax.add, (1, 2), (1, 1), [(0, 0), (1, 1)])

    x = jnp.arange(1, 6)[None]
    np.testing.assert_array_equal(to_static(f)(x), f(x))
