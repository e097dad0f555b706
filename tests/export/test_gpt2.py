import functools
import json
import subprocess
import sys

import jax.numpy as jnp
import pytest

import tostatic
from examples import gpt2

# It may import only what tostatic itself depends on.
LOADER = """
import json, sys
sys.modules.update(dict.fromkeys(["examples", "gpt2", "flax", "optax", "safetensors", "psutil"]))
import jax.numpy as jnp, tostatic

def kilobytes(name):
    return int(dict(line.split(":") for line in open("/proc/self/status"))[name].split()[0])

prompt, is_linux = jnp.array([5, 9, 2]), sys.platform == "linux"
before = is_linux and kilobytes("VmRSS")
generate = tostatic.load("gpt2")
added = is_linux and 1024 * (kilobytes("VmHWM") - before)
print(json.dumps([generate(prompt), added]))
"""


@pytest.mark.slow
def test_it_generates_the_same_tokens_without_its_source(tmp_path):
    config = gpt2.Config(vocabulary=50_000, positions=32, width=256, heads=4, layers=2)
    weights, prompt = gpt2.random_weights(config), jnp.array([5, 9, 2])
    generate = functools.partial(gpt2.generate, weights, config, max_new=6)
    tostatic.save(generate, tmp_path / "gpt2", [tostatic.InputSpec([None], "int32", library="jax")])
    run = subprocess.run([sys.executable, "-c", LOADER], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    tokens, added = json.loads(run.stdout)
    assert tokens == gpt2.generate.__wrapped__(weights, config, prompt, 6) and len(tokens) == 6
    assert added <= 1.5 * sum(weight.nbytes for weight in weights.values())
