"""Derivatives and batches of generated loop nests, against differences of the plain function.

`python -m tests.generator.test_nests 200` tries that many.
"""

import contextlib
import linecache
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.generator import nests
from tests.long_tier import long_only
from tostatic import to_static
from tostatic.backends.xla.nests import choice, stretches

STEP = 1e-7
# What makes a small nest take the way of a large one, and a CPU that of an accelerator.
WAYS = [
    contextlib.nullcontext(),
    mock.patch.object(stretches, "on_one_tape", lambda *_: None),
    mock.patch.multiple(
        stretches, on_one_tape=lambda *_: None, _usual_bytes=lambda _: 1, _FEWEST_ROWS=8, _SCANS=0
    ),
    mock.patch.object(choice, "is_scalar", lambda _: False),
]


def function_of(seed):
    text, name, names = nests.source(seed), f"<nest {seed}>", {"np": np}
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), names)
    return names["nest"]


def check(seed):
    plain, lanes = function_of(seed), [nests.inputs(3 * seed + i) for i in range(3)]
    x, w, p = (np.stack(parts) for parts in zip(*lanes))
    dx, dw, _ = nests.inputs(10**6 + seed)
    axes = [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)][seed // 4 % 4]
    args = [part if axis == 0 else part[0] for part, axis in zip((x, w, p), axes)]
    lanes = [[part[i] if axis == 0 else part for part, axis in zip(args, axes)] for i in range(3)]
    values = [plain(*lane) for lane in lanes]
    slopes = [
        (plain(x + STEP * dx, w + STEP * dw, p) - plain(x - STEP * dx, w - STEP * dw, p))
        / (2 * STEP)
        for x, w, p in lanes
    ]
    with jax.enable_x64(True), WAYS[seed % 4]:
        f = to_static(plain, arrays="numpy")
        args, first = [*map(jnp.asarray, args)], [*map(jnp.asarray, lanes[0])]
        each = jax.vmap(jax.value_and_grad(f, (0, 1)), axes)
        got, (by_x, by_w) = jax.jit(each)(*args)
        np.testing.assert_allclose(got, values, rtol=1e-9)
        np.testing.assert_allclose(found := by_x @ dx + by_w * dw, slopes, rtol=1e-4, atol=1e-5)
        forward = jax.jvp(
            lambda x, w: f(x, w, first[2]), first[:2], [jnp.asarray(dx), jnp.asarray(dw)]
        )
        np.testing.assert_allclose(forward[1], found[0], rtol=1e-9)
        by_x, by_w = jax.grad(lambda *xs: jax.vmap(f, axes)(*xs).sum(), (0, 1))(*args)
        np.testing.assert_allclose((by_x * dx).sum() + by_w.sum() * dw, found.sum(), rtol=1e-9)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.usefixtures("verify_after_each_pass")
@long_only
def test_generated_nests(seed):
    check(seed)


if __name__ == "__main__":
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    for seed in range(first, first + int(sys.argv[1])):
        try:
            check(seed)
            print(f"seed {seed} passes", flush=True)
        except Exception as error:
            print(f"seed {seed}: {error!r:.600}\n{nests.source(seed)}", flush=True)
        jax.clear_caches()
