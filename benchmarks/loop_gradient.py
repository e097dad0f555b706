"""Gradients through loops. Run it as `python benchmarks/loop_gradient.py`.

First NumPy loop nests with in-place writes, as multiples of their forward run through XLA. Then
10,000 trips of a `while` with no bound, beside Equinox's checkpointed loop with as many states.
"""

import functools
import time

import equinox.internal
import jax
import jax.numpy as jnp
import numpy as np
from loop_nests import NESTS

from tostatic import to_static
from tostatic.backends.xla.reversible import while_loop

TRIPS = 10_000
REPEATS = 7
LANES = 4


def pendulums(weights, x):
    return x + 1e-4 * jnp.sin(weights * x)


def layer(weights, x):
    return x + 1e-4 * jnp.tanh(x @ weights)


# name: the step, the shape of its weights, the shape of the state
BODIES = {
    "scalar": (pendulums, (), ()),
    "vector of 1,000": (pendulums, (1000,), (1000,)),
    "layer 16 x 64": (layer, (64, 64), (16, 64)),
}


def compiled_gradient(loop, step, args):
    def loss(weights, x, trips):
        end = loop(lambda c: c[0] < trips, lambda c: (c[0] + 1, step(weights, c[1])), (0, x))
        return jnp.sum(end[1] ** 2)

    return jax.jit(jax.grad(loss, argnums=(0, 1))).lower(*args).compile()


def seconds(function, args):
    start = time.perf_counter()
    jax.block_until_ready(function(*args))
    return time.perf_counter() - start


def nests():
    rng = np.random.default_rng(0)
    print(f"{'nest':<15} {'shape':<11} forward ms  jit(grad)    grad  a lane of jit(vmap)")
    for nest, shapes in NESTS.items():
        for shape in shapes:
            batch = jnp.asarray(rng.random((LANES, *shape)), jnp.float32)
            forward, x = to_static(nest, arrays="numpy"), batch[0]
            runs = [(f, x) for f in (forward, jax.jit(jax.grad(forward)), jax.grad(forward))]
            runs.append((jax.jit(jax.vmap(forward)), batch))
            value, gradient, _, values = (f(argument) for f, argument in runs)
            slope = jax.jvp(forward, (x,), (batch[1],))[1]
            np.testing.assert_allclose([value, values[0]], nest(np.asarray(x)), rtol=1e-3)
            np.testing.assert_allclose((gradient * batch[1]).sum(), slope, rtol=1e-2)
            base, *others = np.min(
                [[seconds(f, [argument]) for f, argument in runs] for _ in range(3 * REPEATS)],
                axis=0,
            )
            jitted, eager, mapped = np.divide(others, base)
            print(
                f"{nest.__name__:<15} {shape!s:<11} {base * 1e3:10.2f} {jitted:10.1f} {eager:7.1f} "
                f"{mapped / LANES:20.1f}"
            )


def checkpoints():
    rng = np.random.default_rng(0)
    print(f"{'body':<16} states  ours ms  Equinox ms  time ratio  ours kB  Equinox kB")
    for name, (step, *shapes) in BODIES.items():
        args = *(jnp.asarray(rng.normal(size=shape) / 4, jnp.float32) for shape in shapes), TRIPS
        for states in (16, 128):
            loops = (
                functools.partial(while_loop, slots=states),
                functools.partial(
                    equinox.internal.while_loop, kind="checkpointed", checkpoints=states
                ),
            )
            pair = [compiled_gradient(loop, step, args) for loop in loops]
            for got, want in zip(pair[0](*args), pair[1](*args)):
                np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
            # Taking turns, so that a busy moment on the machine slows both.
            ours, theirs = np.min(
                [[seconds(f, args) for f in pair] for _ in range(REPEATS)], axis=0
            )
            memory = [f.memory_analysis().temp_size_in_bytes / 1e3 for f in pair]
            print(
                f"{name:<16} {states:6} {ours * 1e3:8.1f} {theirs * 1e3:11.1f} "
                f"{ours / theirs:11.2f} {memory[0]:8.1f} {memory[1]:11.1f}"
            )


if __name__ == "__main__":
    nests()
    print()
    checkpoints()
