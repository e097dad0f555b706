"""State that grows from call to call: how often it compiles, and a warm call beside plain code.

python benchmarks/growing_state.py
"""

from __future__ import annotations

import collections
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tostatic import to_static

BATCH, WIDTH = 32, 8
W = jnp.ones((WIDTH, 4)) / WIDTH
Step = Callable[[Any, Any], object]


def loss(w: jax.Array, states: Any, actions: Any, rewards: Any, nexts: Any) -> jax.Array:
    taken = jnp.take_along_axis(states @ w, actions[:, None], 1)[:, 0]
    return jnp.mean((taken - rewards - 0.9 * (nexts @ w).max(1)) ** 2)


def with_jax(memory: Any, transition: Any) -> object:
    memory.append(transition)
    if len(memory) < BATCH:
        return W
    columns = zip(*random.sample(memory, BATCH))
    return jax.grad(loss)(W, *(jnp.asarray(np.array(x)) for x in columns))


def with_numpy(memory: Any, transition: Any) -> object:
    memory.append(transition)
    if len(memory) < BATCH:
        return 0.0
    states, _, rewards, nexts = map(np.array, zip(*random.sample(memory, BATCH)))
    return float(np.mean((states.sum(1) - rewards - 0.9 * nexts.max(1)) ** 2))


def by_index(memory: Any, transition: Any) -> object:
    memory.append(transition)
    batch = [memory[i] for i in np.random.randint(len(memory), size=BATCH)]
    return jax.grad(loss)(W, *(jnp.asarray(np.array(x)) for x in zip(*batch)))


def best_so_far(history: Any, value: Any) -> object:
    history.append(value)
    return value <= min(history)


def attend(cache: Any, key: Any) -> object:
    cache.append(key)
    keys = jnp.stack(cache)
    return jax.nn.softmax(keys @ key) @ keys


def transition(k: int) -> object:
    return np.full(WIDTH, k / 1e4, np.float32), k % 4, k / 7, np.ones(WIDTH, np.float32)


def replay() -> object:
    return collections.deque(maxlen=10_000)


CASES: dict[str, tuple[Step, Callable[[], Any], Callable[[int], object], int]] = {
    "replay, `random.sample`, JAX": (with_jax, replay, transition, 10_000),
    "replay, `random.sample`, NumPy": (with_numpy, replay, transition, 10_000),
    "replay, by 32 indices, JAX": (by_index, replay, transition, 10_000),
    "history of JAX's scalars": (best_so_far, list, lambda k: jnp.float32(k % 7), 600),
    "cache of keys": (attend, list, lambda k: jnp.full(64, k / 999, jnp.float32), 150),
}


def warm(step: Step, state: Any, item: object) -> float:
    """The least time of a call, on a state that does not grow."""
    times = []
    for _ in range(200):
        start = time.perf_counter()
        jax.block_until_ready(step(state, item))
        times.append(time.perf_counter() - start)
        state.pop()
    return min(times)


def main() -> None:
    print(
        "| State | Items | Calls that compile | Plain, µs | Compiled, µs |\n" + "| --- " * 5 + "|"
    )
    for name, (step, make, item, count) in CASES.items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        compiled, state, programs = to_static(step), make(), set()
        for k in range(count):
            compiled(state, item(k))
            programs.update(compiled._static.executables)
        plain, ours = (1e6 * warm(x, state, item(0)) for x in (step, compiled))
        print(f"| {name} | {count:,} | {len(programs)} | {plain:.0f} | {ours:.0f} |", flush=True)


if __name__ == "__main__":
    main()
