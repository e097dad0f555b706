"""Flax's adapters are there in time, whenever Flax is imported."""

import pytest

from tests.long_tier import later

MODEL = """
import jax
from flax import linen

class Noise(linen.Module):
    def __call__(self, x):
        if x > 0:
            self.make_rng("noise")
        return jax.random.uniform(self.make_rng("noise"))
"""
SCRIPT = """
import jax, jax.numpy as jnp
{before}
from tostatic import to_static
assert to_static(lambda x: jnp.sin(x))(jnp.zeros(())) == 0
{after}

def f(x):
    from flax import nnx
    from model import Noise

    noise = Noise().apply({{}}, x, rngs={{"noise": jax.random.key(0)}})
    parts = nnx.List([nnx.Param(x), nnx.Param(x * 2)])
    return noise, parts[int(x > 0)][...], nnx.jit(lambda part: part[...] + 1)(parts[0])

compiled, inputs = to_static(f), [jnp.float32(1), jnp.float32(-1)]
print([compiled(x) for x in inputs] == [f(x) for x in inputs])
"""


@pytest.mark.parametrize("when", ["after", "inside", *later("before")])
def test_flax_may_be_imported(python, tmp_path, when):
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    imports = {"before": "", "after": "", when: "from flax import linen, nnx"}
    assert python(SCRIPT.format(**imports)) == "True\n"
