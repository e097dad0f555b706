"""What a call costs, and how costs grow with the data, the trips and the source."""

import functools
import runpy
import tempfile
import time
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from tostatic import to_static


def fastest(calls, rounds, repeats=1):
    """Seconds for each call at its fastest. They take turns, so that all meet the same noise."""
    best = [np.inf] * len(calls)
    for _ in range(rounds):
        for position, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                result = call()
            jax.block_until_ready(result)
            best[position] = min(best[position], (time.perf_counter() - start) / repeats)
    return best


def compared(calls, unit, rounds, repeats=1):
    scale = {"µs": 1e6, "ms": 1e3}[unit]
    a, b = fastest(calls, rounds, repeats)
    return f"{a / b:.2f} times ({a * scale:.1f} {unit} against {b * scale:.1f} {unit})"


def small_call():
    @to_static
    def ours(x):
        if x.sum() > 0:
            return x * 2
        return x - 1

    theirs, x = jax.jit(lambda x: jnp.where(x.sum() > 0, x * 2, x - 1)), jnp.ones(8)
    return compared([lambda: ours(x), lambda: theirs(x)], "µs", 100, 200)


def model_call():
    from flax import nnx

    rngs = nnx.Rngs(0)
    model, x = nnx.Sequential(*(nnx.Linear(8, 8, rngs=rngs) for _ in range(100))), jnp.ones((1, 8))

    def apply(model, x):
        return model(x)

    ours, theirs = to_static(apply), nnx.jit(apply)
    return compared([lambda: ours(model, x), lambda: theirs(model, x)], "ms", 20, 5)


@to_static
def swap(values):
    a = values.copy()
    for i in range(len(a) - 1):
        if a[i] > a[i + 1]:
            a[i], a[i + 1] = a[i + 1], a[i]
    return a


@to_static
def rotate(values):
    a = values.copy()
    for i in range(len(a) - 2):
        a[i], a[i + 1], a[i + 2] = a[i + 2], a[i], a[i + 1]
    return a


def more_data(function):
    arrays = [np.random.default_rng(0).random(n) for n in (200_000, 20_000)]
    return compared([functools.partial(function, x) for x in arrays], "µs", 50)


def more_branches():
    def stage(count):
        branches = (f"    if x > {n}:\n        y = y * 0.5 + {n}\n" for n in range(count))
        path = Path(tempfile.mkdtemp(dir=folder)) / "branches.py"
        path.write_text(f"def f(x, y):\n{''.join(branches)}    return y\n")
        to_static(runpy.run_path(str(path))["f"]).get_program(np.float64(3), np.float64(1))

    with tempfile.TemporaryDirectory() as folder:
        return compared([lambda: stage(1000), lambda: stage(100)], "ms", 3)


def more_trips():
    def compile_for(trips):
        def logistic(x):
            for _ in range(trips):
                x = 3.7 * x * (1 - x) if x < 0.9 else x / 2
            return x

        to_static(logistic).lower(np.float64(0.3)).compile()

    return compared([lambda: compile_for(1_000_000), lambda: compile_for(1000)], "ms", 5)


def appending():
    def orbit(x, n):
        points = []
        while len(points) < n:
            x = 3.7 * x * (1 - x)
            points.append(x)
        return np.array(points)

    # Each size has its own compiled function, and so its own capacity.
    return [(to_static(orbit), (np.float64(0.3), np.int64(n))) for n in (1_000_000, 100_000)]


def append_time():
    return compared([functools.partial(f, *args) for f, args in appending()], "ms", 20)


def append_memory():
    """What a call allocates, once the list's capacity has grown."""
    sizes = []
    for function, args in appending():
        function(*args)
        tracemalloc.start()
        function(*args)
        sizes.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return f"{sizes[0] / sizes[1]:.2f} times ({sizes[0]:.1f} MB against {sizes[1]:.1f} MB)"


class Mean:
    def __init__(self):
        self.count, self.total = 0, 0.0

    def add(self, value):
        self.count += 1
        self.total += value
        return self.total / self.count


def scaled(x):
    return x * 2 + 1


def added_time(plain, *args):
    calls = [functools.partial(function, *args) for function in (to_static(plain), plain)]
    ours, theirs = fastest(calls, 100, 200)
    return f"{(ours - theirs) * 1e6:.1f} µs more than {theirs * 1e6:.1f} µs"


def segment_means(ends, values):
    means, start = np.zeros(len(ends)), 0
    for i, end in enumerate(ends):
        means[i], start = values[start:end].mean(), end
    return means


def more_segments():
    compiled, sizes = to_static(segment_means), (200_000, 20_000)
    calls = [functools.partial(compiled, np.arange(1, n + 1) * 5, np.ones(5 * n)) for n in sizes]
    return compared(calls, "ms", 20)


MEASURES = [
    ("a tiny NumPy function", "15 µs more than plain", lambda: added_time(scaled, np.ones(8))),
    (
        "a method that updates two attributes",
        "the same",
        lambda: added_time(Mean.add, Mean(), np.float64(2)),
    ),
    ("a warm call of a small JAX function, against `jax.jit`", "at most 2", small_call),
    ("a warm call of an NNX model of 100 layers, against `nnx.jit`", "at most 1", model_call),
    ("ten times the data, in a loop that swaps", "at most 15", lambda: more_data(swap)),
    ("ten times the data, in a loop that rotates", "at most 15", lambda: more_data(rotate)),
    ("ten times the data, in a loop over short slices", "at most 15", more_segments),
    ("staging 1,000 branches in a row, against 100", "at most 15", more_branches),
    ("compiling a million trips, against a thousand", "about 1", more_trips),
    ("the time to append 1,000,000 items, against 100,000", "about 10", append_time),
    ("the memory to append 1,000,000 items, against 100,000", "about 10", append_memory),
]
