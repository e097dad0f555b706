"""Programs lower for accelerators, with no call to the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static
from tostatic.backends.interface import Target
from tostatic.backends.xla.lowering import lower


def halve(x):
    while x.sum() > 1:
        x = x / 2
        if x[int(x[0])] < 0:
            raise ValueError("negative")
    return x


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowering_for_accelerators(platform):
    def step(x):
        return halve(x) + jax.grad(lambda x: halve(x).sum())(x)

    lowered = lower(to_static(step).get_program(jnp.ones(3)), Target(is_final=True))
    with jax.enable_x64(True):
        traced = jax.jit(lambda x: lowered([x])).trace(np.ones(3, "float32"))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.while" in text and "callback" not in text
