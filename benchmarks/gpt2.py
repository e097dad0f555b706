"""Tokens a second of the GPT-2 example: compiled whole, eager, and as a jitted step in a loop.

python benchmarks/gpt2.py [--random-weights] [--tokens 64]
"""

import argparse
import functools
import runpy
import time
import types
from pathlib import Path

import jax
import jax.numpy as jnp

gpt2 = types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/gpt2.py")))

PROMPT = [464, 3616, 286, 1204, 318]  # "The meaning of life is"


@functools.partial(jax.jit, donate_argnums=1)
def step(weights, caches, tokens, start):
    """As one would write it by hand: the caches change in place, and one token comes back."""
    logits = gpt2.next_logits(weights, caches, tokens, start)
    return jnp.argmax(logits, keepdims=True), caches


def with_jitted_step(weights, config, prompt, max_new):
    token, caches = step(weights, gpt2.empty_caches(config, len(prompt) + max_new), prompt, 0)
    tokens = []
    while len(tokens) < max_new and (number := token.item()) != config.end_token:
        token, caches = step(weights, caches, token, len(prompt) + len(tokens))
        tokens.append(number)
    token.block_until_ready()
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    config = gpt2.Config()
    weights = gpt2.random_weights(config) if options.random_weights else gpt2.published_weights()
    ways = {
        "to_static": gpt2.generate,
        "jitted step": with_jitted_step,
        "eager JAX": gpt2.generate.__wrapped__,
    }
    tokens, seconds = {}, {name: [] for name in ways}
    for _ in range(1 + options.repeats):  # In turns, so that a busy moment slows all three.
        for name, generate in ways.items():
            start = time.perf_counter()
            tokens[name] = generate(weights, config, jnp.array(PROMPT), options.tokens)
            seconds[name].append(time.perf_counter() - start)

    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, best of {options.repeats}")
    print(f"{'':<12} tokens  tokens/s  first call s  same tokens as eager")
    for name, (first, *rest) in seconds.items():
        count, same = len(tokens[name]), tokens[name] == tokens["eager JAX"]
        print(f"{name:<12} {count:6} {count / min(rest):9.1f} {first:13.1f}  {same}")


if __name__ == "__main__":
    main()
