"""The greedy loop of examples/gpt2.py, ported by hand to jax.lax."""

import functools

import jax
import jax.numpy as jnp
from gpt2 import gpt2
from jax import lax


@functools.partial(jax.jit, static_argnums=(1, 3))
def _padded(weights, config, prompt, max_new):
    def goes_on(state):
        count, _, logits, _ = state
        return (count < max_new) & (jnp.argmax(logits) != config.end_token)

    def step(state):
        count, tokens, logits, caches = state
        token = jnp.argmax(logits)
        logits = gpt2.next_logits(weights, caches, token[None], len(prompt) + count)
        return count + 1, tokens.at[count].set(token), logits, caches

    caches = gpt2.empty_caches(config, len(prompt) + max_new)
    logits = gpt2.next_logits(weights, caches, prompt, 0)
    return lax.while_loop(goes_on, step, (0, jnp.zeros(max_new, jnp.int32), logits, caches))[:2]


def generate(weights, config, prompt, max_new):
    count, tokens = jax.device_get(_padded(weights, config, prompt, max_new))
    return tokens[:count].tolist()
