"""What the rules for padded arrays cost: models on full buffers, beside the same on fixed shapes.

Both the batch and the length are run-time sizes. Run it as `python benchmarks/padding.py [NAME]`.
"""

import functools
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen

from tostatic.base.jax_internals import jaxpr_of_calls
from tostatic.sizes.dims import Dims, symbol
from tostatic.sizes.interpreter import evaluate

BATCH, LENGTH, WORDS, WIDTH, REPEATS = 8, 128, 2000, 128, 25


class Transformer(linen.Module):
    @linen.compact
    def __call__(self, tokens):
        x, mask = linen.Embed(WORDS, WIDTH)(tokens), linen.make_causal_mask(tokens)
        for _ in range(2):
            x += linen.MultiHeadDotProductAttention(4)(linen.LayerNorm()(x), mask=mask)
            x += linen.Dense(WIDTH)(linen.gelu(linen.Dense(4 * WIDTH)(linen.LayerNorm()(x))))
        return linen.Dense(WORDS)(x)


class Convolutions(linen.Module):
    @linen.compact
    def __call__(self, tokens):
        x = linen.Embed(WORDS, WIDTH)(tokens)
        for _ in range(3):
            x = linen.relu(linen.Conv(WIDTH, (5,))(x))
            x = linen.max_pool(x, (3,), padding="SAME")
        return linen.Dense(64)(x)


class Recurrence(linen.Module):
    @linen.compact
    def __call__(self, tokens):
        x = linen.Embed(WORDS, WIDTH)(tokens)
        return linen.Dense(64)(linen.RNN(linen.OptimizedLSTMCell(WIDTH))(x))


def loss(model, weights, tokens):
    logits = model.apply(weights, tokens)
    labels = tokens % logits.shape[-1]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def on_buffers(function, weights):
    """`function(weights, tokens)`, which takes the sizes of `tokens` too."""
    tokens = jax.ShapeDtypeStruct((symbol(0, 2), symbol(1, 4)), np.int32)
    jaxpr = jaxpr_of_calls(function, weights, tokens)

    def run(weights, tokens, sizes):
        dims = Dims(sizes, (2, 4), (BATCH, LENGTH))
        with jax.enable_x64(False):
            return evaluate(jaxpr, [*jax.tree.leaves(weights), tokens], dims, True, is_jax=True)

    return run


def compiled(function, *args):
    start = time.process_time()
    program = jax.jit(function).lower(*args).compile()
    return functools.partial(program, *args), time.process_time() - start


def seconds(call):
    start = time.process_time()
    jax.block_until_ready(call())
    return time.process_time() - start


def compare(name, function, weights, tokens):
    fixed, fixed_wait = compiled(function, weights, tokens)
    run = on_buffers(function, weights)
    with jax.enable_x64(True):
        padded, wait = compiled(run, weights, tokens, list(map(jnp.int64, tokens.shape)))
        for ours, plain in zip(padded(), jax.tree.leaves(fixed()), strict=True):
            np.testing.assert_allclose(ours, plain, rtol=1e-3, atol=1e-4)
        plain, ours = np.min([(seconds(fixed), seconds(padded)) for _ in range(REPEATS)], 0)
    print(f"| {name} | {plain * 1e3:.1f} | {ours / plain:.2f} | {wait / fixed_wait:.2f} |")


def main():
    tokens = jnp.asarray(np.random.default_rng(0).integers(WORDS, size=(BATCH, LENGTH)), np.int32)
    print("| Model | Fixed, ms of CPU | Padded / fixed | The same, to compile |")
    print("| --- | --- | --- | --- |")
    for model in (Transformer(), Convolutions(), Recurrence()):
        if (name := type(model).__name__) in (sys.argv[1:] or [name]):
            weights = jax.jit(model.init)(jax.random.key(0), tokens)
            compare(f"{name}, forward", model.apply, weights, tokens)
            compare(f"{name}, gradient", jax.grad(functools.partial(loss, model)), weights, tokens)


if __name__ == "__main__":
    main()
