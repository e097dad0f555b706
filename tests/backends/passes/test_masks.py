"""A loop that reads an array only through one mask goes through it once, and not on each trip."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tostatic import to_static
from tostatic.passes.rewriting import each_block, kind


def test_only_a_mask_that_nothing_can_tell_from_its_stores_leaves_the_loop():
    def f(x, at, n):
        sliced, scattered, returned, growing, doubled = (
            jnp.full((6, width), jnp.nan, x.dtype).at[:4].set(1.0) for width in (2, 3, 4, 5, 7)
        )
        rows, total = jnp.arange(6)[:, None], x
        for i in range(9):
            if i == n:
                break
            row = x * (i + 1)
            sliced = lax.dynamic_update_slice(sliced, jnp.tile(row, (2, 2)), (at + i, 0))
            scattered = scattered.at[jnp.array([0, 2]) + at + i].set(row)
            returned, growing = returned.at[at + i].set(row), growing.at[at + i].set(row)
            doubled = doubled.at[at + i].apply(lambda old: old * 2)
            for array, end in zip((sliced, scattered, returned, growing, doubled), (4, 4, 4, i, 4)):
                mask, fill = jnp.broadcast_to(rows < end, array.shape), jnp.full(array.shape, 3.0)
                total += lax.select(mask, array, fill).sum()
        return total, returned

    compiled, plain = to_static(f), jax.jit(f, static_argnums=2)
    for at in (0, 3):
        args = jnp.float32(2), jnp.int32(at), np.int64(3)
        for got, wanted in zip(compiled(*args), plain(*args)):
            np.testing.assert_array_equal(got, wanted)
    body = compiled._static.executables[0].by_xla.lowered.program.body
    inside = [op for block, depth in each_block(body) if depth for op in block.ops]
    masks = [op.inputs[1] for op in inside if kind(op) == "select_n" and op.inputs[0].type.ndim]
    assert {x.type.shape[1] for x in masks if x.type.shape[0] == 6} == {4, 5, 7}
