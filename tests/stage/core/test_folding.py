"""NumPy stands in for JAX in the arithmetic of constant indices."""

import jax
import numpy as np
from jax import lax

from tostatic.base import jaxprs
from tostatic.passes.rewriting import as_op
from tostatic.stage.core import folding


def test_each_rule_gives_what_jax_does():
    def f():
        rows, columns = (lax.broadcasted_iota(np.int8, (3, 2), axis) for axis in (0, 1))
        a = rows * np.int8(100) - columns
        b = -lax.broadcast_in_dim(lax.iota(np.int8, 3), (3, 2), (0,))
        tests = (a < b) | (a >= b) & ~(a == b), a > b, a <= b, a != b, a.astype(bool)
        chosen = lax.select_n(rows.astype(np.int32), a + a, lax.max(a, b), lax.min(a, b))
        return *tests, chosen, lax.select(a < b, ~a, a & b), a.astype(np.uint32)

    def step(eqn, values):
        assert folding._is_plain(op := as_op(eqn), values)
        used.add(eqn.primitive.name)
        return folding.results_of(op, values)

    used = set()
    with jax.disable_jit():
        closed = jax.make_jaxpr(f)()
    for got, wanted in zip(jaxprs.evaluate(closed, [], step), jax.jit(f)(), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    assert used == set(folding._RULES)
