"""Code that is not converted compares a size that depends on values as plain code does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.agreement import agree, refuses
from tostatic import not_to_static

TABLE = {2: 5.0}


def masks():
    return [(jnp.arange(6.0) - n,) for n in range(6)]


def by_size(x):
    return x.sum() * (2 if x.shape[0] == 2 else 1) + (x.shape != (4,)) + (x.shape[0] % 4 in (3,))


@pytest.mark.parametrize("wrap", [jax.jit, not_to_static])
def test_each_size_that_it_names_is_a_case(wrap):
    inner = wrap(lambda x: by_size(x))
    for _ in range(2):  # The second finds the trace in JAX's cache.
        agree(lambda x: inner(x[x > 0]), masks)


@pytest.mark.parametrize(
    "test",
    [lambda a, b: a == b, lambda a, b: a in TABLE, lambda a, b: TABLE.get(a, 1.0)],
)
def test_any_other_comparison_is_refused(test):
    inner = jax.jit(lambda x, y: x.sum() + y.sum() * test(x.shape[0], y.shape[0]))
    refuses(lambda x: inner(x[x > 0], x[x < 0]), *masks()[2], match="is not converted")


def mean_if_int(x, n):
    return x.sum() / n if isinstance(n, int) else x.sum()


def test_a_jitted_function_may_ask_for_types_unless_it_can_tell_a_size_from_an_int():
    harmless = jax.jit(lambda x: mean_if_int(x, 2) * isinstance(x, jax.Array))
    agree(lambda x: harmless(x[x > 0]), masks)
    telling = jax.jit(lambda x: mean_if_int(x, x.shape[0] + 1))
    refuses(lambda x: telling(x[x > 0]), *masks()[2], match="asks for the type")


@pytest.mark.parametrize("xp", [np, jnp])
def test_an_untouched_function_sees_the_types_that_it_would_in_plain_code(xp):
    @not_to_static
    def scaled(x, k):
        return mean_if_int(x, k) + mean_if_int(x, x.shape[0]) + (type(x) is np.ndarray)

    agree(lambda x, k: scaled(x[x > 0], k), lambda: [(xp.arange(4.0), k) for k in (2, 3, 4)], 2)
