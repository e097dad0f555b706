"""Updates in place, beside `nnx.jit` with donation: a module's cache, and a training step.

python benchmarks/in_place.py [--layers 4] [--width 512] [--rounds 12]
"""

import argparse
import resource
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from tostatic import to_static

WORDS, BATCH, LENGTH = 4096, 4, 32


class Layer(nnx.Module):
    def __init__(self):
        self.cache = nnx.Cache(jnp.zeros((16384, 1024)))


def store(layer, i, row):
    layer.cache[...] = layer.cache[...].at[i].set(row)


class Block(nnx.Module):
    def __init__(self, width, rngs):
        self.first, self.second = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        self.attention = nnx.MultiHeadAttention(8, width, decode=False, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x):
        x = x + self.attention(self.first(x), mask=jnp.tri(x.shape[1], dtype=bool))
        return x + self.down(nnx.gelu(self.up(self.second(x))))


class Transformer(nnx.Module):
    def __init__(self, layers, width, rngs):
        self.embed = nnx.Embed(WORDS, width, rngs=rngs)
        self.blocks = nnx.List([Block(width, rngs) for _ in range(layers)])
        self.head = nnx.Linear(width, WORDS, rngs=rngs)

    def __call__(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def loss_of(model, tokens):
    logits = model(tokens[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()


def step(model, optimizer, tokens):
    loss, grads = nnx.value_and_grad(loss_of)(model, tokens)
    optimizer.update(model, grads)
    return loss


def guarded_step(model, optimizer, tokens):
    loss, grads = nnx.value_and_grad(loss_of)(model, tokens)
    if jnp.isfinite(loss):
        optimizer.update(model, grads)
    return loss


def guarded_by_cond(model, optimizer, tokens):
    loss, grads = nnx.value_and_grad(loss_of)(model, tokens)

    def update(model, optimizer, grads):
        optimizer.update(model, grads)

    nnx.cond(jnp.isfinite(loss), update, lambda *_: None, model, optimizer, grads)
    return loss


# Each with its form for `nnx.jit`.
STEPS = {"a training step": (step, step), "one that skips a NaN": (guarded_step, guarded_by_cond)}


def cache_call(is_ours):
    function = to_static(store) if is_ours else nnx.jit(store, donate_argnums=0)
    layer, i, row = Layer(), jnp.array(3), jnp.ones(1024)

    def call():
        function(layer, i, row)
        layer.cache[...].block_until_ready()

    return call


def training_call(name, is_ours, options):
    ours, theirs = STEPS[name]
    function = to_static(ours) if is_ours else nnx.jit(theirs, donate_argnums=(0, 1))
    model = Transformer(options.layers, options.width, nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(1e-4), wrt=nnx.Param)
    tokens = jax.random.randint(jax.random.key(0), (BATCH, LENGTH + 1), 0, WORDS)
    return lambda: function(model, optimizer, tokens).block_until_ready()


def fastest(calls, rounds):
    """Seconds for each call at its fastest. They take turns, so that all meet the same noise."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for position, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def peak_megabytes(name, is_ours):
    """Of a whole process that compiles the step and takes a few."""
    command = [sys.executable, *sys.argv, "--peak-of", name, *["--ours"] * is_ours]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def show(name, ours, theirs, unit):
    print(f"{name}: {ours / theirs:.2f} times ({ours:,.0f} {unit} against {theirs:,.0f} {unit})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--layers", 4), ("--width", 512), ("--rounds", 12)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--peak-of", help=argparse.SUPPRESS)
    parser.add_argument("--ours", action="store_true", help=argparse.SUPPRESS)
    options, sides = parser.parse_args(), (True, False)
    if options.peak_of:
        fastest([training_call(options.peak_of, options.ours, options)], 4)
        unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
        return print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)

    # A new process starts with its parent's peak, so these come first.
    for name in STEPS:
        show(f"{name}, peak memory", *(peak_megabytes(name, x) for x in sides), "MB")
    for name in STEPS:
        times = fastest([training_call(name, x, options) for x in sides], options.rounds)
        show(f"{name}, time", *(x * 1e3 for x in times), "ms")
    times = fastest(list(map(cache_call, sides)), 20 * options.rounds)
    show("one row of a 64 MB cache", *(x * 1e6 for x in times), "µs")


if __name__ == "__main__":
    main()
