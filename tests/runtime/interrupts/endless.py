"""Loops that never end by themselves, and a thread that presses Ctrl-C."""

import contextlib
import itertools
import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static

FEW, ENDLESS = np.int64(3), np.int64(2**62)


@contextlib.contextmanager
def pressing(times=1, delay=0.25):
    def press():
        for _ in range(times):
            time.sleep(delay)
            os.kill(os.getpid(), signal.SIGINT)

    finger = threading.Thread(target=press)
    finger.start()
    try:
        yield
    finally:
        finger.join()


def warm(function, make=lambda: np.zeros(4), **options):
    compiled = to_static(function, **options)
    for _ in range(2):  # The numbers that change become inputs.
        compiled(make(), FEW)
    return compiled


def counted(state, n):
    for _ in range(n):
        state[0] = (state[0] * 1.1 + 1) % 7
        state[1] += 1
        state[2] += 1
    state[3] = 1


def with_a_condition(state, n):
    while state[1] < n:
        state[1:3] += 1
    state[3] = 1


def left_by_a_break(state, n):
    while True:
        if state[1] >= n:
            state[3] = 1
            break
        state[1] += 1
        state[2] += 1


def innermost_of_a_nest(state, n):
    for _ in range(100):
        for j in range(n):
            state[0] = (state[0] * 1.1 + j) % 7
            state[1] += 1
            state[2] += 1
        state[3] += 1


def in_a_generator(state, n):
    def steps():
        for i in itertools.count():
            if i == n:
                return
            yield 1

    for step in steps():
        state[1] += step
        state[2] += step
    state[3] = 1


def drawing(state, n):
    for _ in range(n):
        state[0] = np.random.random()
        state[1:3] += 1
    state[3] = 1


def printing(state, n):
    for i in range(n):
        state[1] += 1
        if i % 1000 == 0:
            print(end="")
        state[2] += 1
    state[3] = 1


LOOPS = [counted, with_a_condition, left_by_a_break, innermost_of_a_nest, in_a_generator]


class Trainer:
    def __init__(self):
        self.steps, self.weights, self.is_done = np.int64(0), jnp.zeros(3, int), False


def settled(x, n):
    steps = 0
    while steps != n:
        x, steps = jnp.sin(x) + 1, (steps + 1) % 7
    return x.sum()


def stops(function):
    """Of `function(x, n)`, which must do as `settled` does beneath some transformation."""
    before = function(jnp.ones(2), jnp.int32(3))
    with pytest.raises(KeyboardInterrupt), pressing():
        jax.block_until_ready(function(jnp.ones(2), jnp.int32(-1)))
    np.testing.assert_array_equal(function(jnp.ones(2), jnp.int32(3)), before)
    return before
