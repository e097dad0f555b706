"""The speed of loaded programs, beside the live function's and plain Python's.

python benchmarks/loaded.py [-k NAME]
"""

import argparse
import functools
import runpy
import statistics
import sys
import tempfile
import time
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import tostatic
from tostatic import InputSpec, to_static

HERE = Path(__file__).parent
sys.path.append(str(HERE / "speed"))
gpt2 = types.SimpleNamespace(**runpy.run_path(str(HERE.parent / "examples/gpt2.py")))
LENGTHS = (5, 12, 40, 70, 100, 200, 300, 600)


def loaded(function, input_spec):
    with tempfile.TemporaryDirectory() as folder:
        tostatic.save(function, Path(folder) / "file", input_spec, platforms=["cpu"])
        return tostatic.load(Path(folder) / "file")


def fastest(functions, args, rounds):
    """The least time of each, after one call whose results must agree."""
    first, *others = (function(*args) for function in functions)
    for result in others:
        np.testing.assert_allclose(result, first, rtol=1e-3, atol=1e-3)
    times = np.full(len(functions), np.inf)
    for _ in range(rounds):
        for at, function in enumerate(functions):
            start = time.perf_counter()
            jax.block_until_ready(function(*args))
            times[at] = min(times[at], time.perf_counter() - start)
    return times


def programs(name):
    module, rows = __import__(name), []
    for key, args in module.inputs().items():
        plain = getattr(module, key)
        slow, live, saved = fastest([plain, to_static(plain), loaded(plain, args)], args, 5)
        rows.append((live / saved, slow / saved))
        print(f"{key:20} {slow * 1e3:9.2f} plain {live * 1e3:9.2f} live {saved * 1e3:9.2f} loaded")
    for other, speeds in zip(("live", "plain"), zip(*rows)):
        mean = statistics.geometric_mean(speeds)
        print(f"{name}, against {other}: geometric mean {mean:.2f}, worst {min(speeds):.2f}")


def sampling():
    """Both have seen other lengths before, as a server has."""
    config = gpt2.Config()
    live = functools.partial(gpt2.generate, gpt2.random_weights(config), config, max_new=32)

    def generate(prompt, key):
        return live(prompt, key=key, temperature=0.8)

    start = time.perf_counter()
    saved = loaded(generate, [InputSpec([None], "int32", library="jax"), jax.random.key(0)])
    print(f"GPT-2 is saved and loaded in {time.perf_counter() - start:.0f} s")
    for length in LENGTHS:
        args = jnp.arange(length), jax.random.key(length)
        ours, theirs = fastest([saved, generate], args, 3)
        print(f"GPT-2 on {length} tokens: {theirs * 1e3:.0f} ms live, {theirs / ours:.2f} loaded")


if __name__ == "__main__":
    parts = {x: functools.partial(programs, x) for x in ("kernels", "models")} | {"gpt2": sampling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", choices=parts)
    for name, run in parts.items():
        if parser.parse_args().k in (None, name):
            run()
