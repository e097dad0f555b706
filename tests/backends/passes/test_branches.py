"""Which branches become predicated ops or loops, and which stay."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.passes.outlines import N, X, after_every_pass, agrees, around, is_left_alone, outline
from tostatic import to_static
from tostatic.backends.xla.passes.branches import flatten_branches
from tostatic.passes import pipeline


def test_a_cheap_branch_becomes_predicated_stores_and_checks():
    def f(x, n):
        a = x.copy()
        if n < 20:
            a[n] = 1
        else:
            a[0] = 2
        return a

    before, after = around(flatten_branches, f, X, N)
    assert (before, after) == ("if(check set)(set)", "get set check get set")
    agrees(f, X, np.int64(99))
    agrees(f, X, np.int64(-99))


def test_a_costly_arm_that_updates_an_array_becomes_a_loop():
    def f(x):
        a = x.copy()
        for i in range(20):
            if x[i] > 0:
                a[i] = np.sort(a)[3]
        return a

    assert around(flatten_branches, f, X) == ("for(get if(get set)())", "for(get while(get set))")


def test_a_costly_branch_stays():
    assert is_left_alone(flatten_branches, lambda x: np.sort(x) if x[0] > 0 else -x, X)


def test_a_branch_stays_for_the_gradient():
    def f(x):
        return jnp.sqrt(x) if x > 0 else 2 * x

    program = to_static(f).get_program(jnp.float32(1))
    assert outline(after_every_pass(program).body) == ""
    assert outline(pipeline.optimise(program).body) == "if()()"
    assert jax.grad(to_static(f))(-1.0) == 2
