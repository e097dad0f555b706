"""What it costs when sizes change from call to call.

python benchmarks/lengths.py [--random-weights]
"""

import argparse
import copy
import functools
import runpy
import time
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from tostatic import to_static

gpt2 = types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/gpt2.py")))
SMALL = gpt2.Config(vocabulary=1000, width=128, heads=4, layers=2, end_token=999)
rng = np.random.default_rng(0)
compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: event.endswith("backend_compile_duration") and compilations.append(1)
)


def swap_neighbours(x):
    for i in range(len(x) - 1):
        if x[i] > x[i + 1]:
            x[i], x[i + 1] = x[i + 1], x[i]


def standardised(x):
    kept = x[np.abs(x[:, 0]) < 2]
    return (kept - kept.mean(0)) / kept.std(0)


def prompt_of(length, config=SMALL):
    return jnp.asarray(rng.integers(config.vocabulary - 1, size=length, dtype=np.int32))


@functools.cache
def small_weights():
    return gpt2.random_weights(SMALL)


# Each program, and its arguments for a length.
PROGRAMS = {
    "a NumPy loop": (swap_neighbours, lambda n: (rng.random(1000 * n),)),
    "NumPy arrays": (standardised, lambda n: (rng.normal(size=(1000 * n, 8)),)),
    "a JAX decoder": (
        gpt2.generate.__wrapped__,
        lambda n: (small_weights(), SMALL, prompt_of(n), 16),
    ),
}


def calls_that_compile(function, arguments):
    compiled, count = to_static(function), 0
    for length in range(5, 205, 5):
        given, before = arguments(length), len(compilations)
        compiled(*given)
        count += len(compilations) > before
    return count


def seconds(function, given):
    given = [copy.copy(x) if isinstance(x, np.ndarray) else x for x in given]
    start = time.perf_counter()
    function(*given)
    return time.perf_counter() - start


def open_against_fixed(function, arguments, length):
    fixed, opened, given = to_static(function), to_static(function), arguments(length)
    opened(*arguments(3))
    times = [(seconds(opened, given), seconds(fixed, given)) for _ in range(20)]
    assert "Open sizes" in opened.explain(*given)
    ours, theirs = map(min, zip(*times))
    return ours / theirs


@functools.partial(jax.jit, donate_argnums=1)
def step(weights, caches, tokens, start):
    logits = gpt2.next_logits(weights, caches, tokens, start)
    return jnp.argmax(logits, keepdims=True), caches


def with_jitted_step(weights, config, prompt, max_new):
    """It compiles once: the cache has one size, and the prompt goes in a token at a time."""
    caches, tokens = gpt2.empty_caches(config, 128), []
    for position, token in enumerate(np.asarray(prompt)):
        token, caches = step(weights, caches, jnp.asarray(token[None]), position)
    while len(tokens) < max_new and (number := token.item()) != config.end_token:
        token, caches = step(weights, caches, token, len(prompt) + len(tokens))
        tokens.append(number)
    return tokens


def thirty_prompts(weights):
    config, totals, texts = gpt2.Config(), [], []
    prompts = [prompt_of(length, config) for length in rng.permutation(np.arange(4, 94, 3))]
    for generate in (gpt2.generate, with_jitted_step):
        start = time.perf_counter()
        texts.append([generate(weights, config, prompt, 32) for prompt in prompts])
        totals.append(time.perf_counter() - start)
    same = sum(a == b for a, b in zip(*texts))
    return f"{totals[0]:.1f} s against {totals[1]:.1f} s; {same} of 30 texts are the same"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-weights", action="store_true")
    options = parser.parse_args()
    for name, program in PROGRAMS.items():
        ratios = ", ".join(f"{open_against_fixed(*program, n):.2f}" for n in (20, 70, 120))
        print(f"{name}: {calls_that_compile(*program)} of 40 calls compile")
        print(f"  time of a warm call, open over fixed, at lengths 20, 70 and 120: {ratios}")
    random = options.random_weights
    weights = gpt2.random_weights(gpt2.Config()) if random else gpt2.published_weights()
    print("GPT-2 on 30 prompts, against a jitted step:", thirty_prompts(weights))


if __name__ == "__main__":
    main()
