"""Run by test_devices.py, in a process of its own that has four CPU devices."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding

from tostatic import to_static

ROWS = jax.P("rows")


def accumulate(x):
    total = jnp.zeros(x.shape)
    while total.sum() < 500:
        total = total + x
    return total if total.max() > 10 else jnp.ones(x.shape)


def descend(x):
    def loss(w):
        y = x @ w
        while y.sum() > 10:
            y = y / 2
        return (y**2).mean()

    w = jnp.ones(3)
    for _ in range(9):
        w = w - 0.01 * jax.grad(loss)(w)
        if w.min() < -5:
            raise ValueError("diverged")
    return x * w


def history(x):
    states = []
    while x.sum() > 10:
        states.append(x := x / 2)
    return x + jnp.stack(states).sum(0)


def check(kind):
    mesh = jax.make_mesh((4,), ("rows",), (kind,))
    x = jax.device_put(jnp.arange(24.0).reshape(8, 3), NamedSharding(mesh, ROWS))
    each = to_static(
        lambda x: jax.shard_map(accumulate, mesh=mesh, in_specs=ROWS, out_specs=ROWS)(x)
    )
    shards = np.split(np.asarray(x), 4)
    by_shard = np.concatenate([accumulate(jnp.asarray(shard)) for shard in shards])
    with jax.set_mesh(mesh) if kind is AxisType.Explicit else contextlib.nullcontext():
        pairs = [(to_static(f)(x), f(x)) for f in (accumulate, descend, history)]
        pairs.append((each(x), by_shard))
    pairs.append((to_static(history)(x), history(x)))
    for got, want in [*pairs, (each(x), by_shard)]:
        np.testing.assert_allclose(got, want, rtol=1e-4)
        assert got.sharding.is_equivalent_to(x.sharding, 2), got.sharding


check(AxisType.Auto)
check(AxisType.Explicit)
chosen = jax.devices()[2]
assert to_static(accumulate, device=chosen)(jnp.ones(3)).devices() == {chosen}
print("all agree")
