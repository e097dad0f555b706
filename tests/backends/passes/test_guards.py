"""What only a derivative needs is dropped from a program that will have none."""

import jax.numpy as jnp
from jax import lax

from tests.passes.outlines import around, is_left_alone
from tostatic.backends.xla.passes.guards import drop_guards

X = jnp.float32(2)


def test_a_select_between_a_value_and_itself_goes():
    def f(x):
        return lax.sin(lax.select(x > 1, x, lax.stop_gradient(x)))

    before, after = around(drop_guards, f, X, shown=("select_n", "stop_gradient", "sin"))
    assert (before, after) == ("stop_gradient select_n sin", "sin")


def test_a_select_between_two_values_stays():
    assert is_left_alone(drop_guards, lambda x: lax.select(x > 1, x, -x), X)
