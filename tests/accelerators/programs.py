"""Loops as model code has them."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np

from tests import ROOT

_spec = importlib.util.spec_from_file_location("gpt2", ROOT / "examples" / "gpt2.py")
gpt2 = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(gpt2)

W = jnp.asarray(np.random.default_rng(0).normal(size=(64, 64)) / 8, jnp.float32)


def layers(w, h):
    for _ in (0,) * 12:
        h = jnp.tanh(w @ h * 2)
    return h


def decodes_into_an_array(w, end):
    tokens, cache, h = jnp.zeros(2000, jnp.int32), jnp.zeros((40, 64)), w[0]
    for i in range(40):
        token = jnp.argmax(h)
        tokens = tokens.at[i].set(token)
        if token == end:
            break
        cache = cache.at[i].set(h)
        h = layers(w, w[token] + cache.mean(0))
    return tokens, i


def decodes_before_it_tests(w, end):
    tokens, cache, token = [], jnp.zeros((40, 64)), jnp.int32(0)
    while len(tokens) < 40:
        cache = jax.lax.dynamic_update_slice(cache, w[token][None], (len(tokens), 0))
        token = jnp.argmax(layers(w, cache.sum(0)))
        if token == end:
            return tokens, "ended"
        tokens.append(int(token))
    return tokens, "full"


def asserts_last(w, limit):
    for step in range(50):
        w = w + 0.01 * jnp.tanh(w @ w)
        assert w.max() < limit, f"step {step}"
    return w


def asserts_before_a_store(w, limit):
    history, h = jnp.zeros((50, 64)), w[0]
    for step in range(50):
        if h.max() + step / 100 > limit:
            raise ValueError("too large")
        h = layers(w, h)
        history = history.at[step].set(h)
    return history


def asserts_in_an_inner_loop(w, limit):
    h = w[0]
    for epoch in range(5):
        for step in range(10):
            h = layers(w, h)
            assert h.max() + (10 * epoch + step) / 100 < limit
        w = w * 0.99
    return h


def smooths_noise(key, x):
    noise = np.asarray(jax.random.normal(key, x.shape))
    for i in range(1, len(x)):
        x[i] = 0.5 * x[i - 1] + noise[i] if noise[i] > 0 else x[int(abs(noise[i]) * 10)]
    return jnp.asarray(x[:64], jnp.float32) @ W
