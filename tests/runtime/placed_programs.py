"""Where results land on four devices, plain and compiled. `test_devices.py` runs this."""

import contextlib
import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tostatic import ConversionError, to_static

devices, compiling = jax.devices(), functools.cache(to_static)


def compare(function, *args):
    plain, compiled = (jax.tree.leaves(f(*args)) for f in (function, compiling(function)))
    for want, got in zip(plain, compiled, strict=True):
        where = f"line {function.__code__.co_firstlineno}: {got.sharding}, not {want.sharding}"
        assert got.sharding.is_equivalent_to(want.sharding, want.ndim), where
        assert got.committed == want.committed, where
        assert repr(got) == repr(want), where


def refused(reason, function, *args):
    try:
        to_static(function)(*args)
    except ConversionError as error:
        assert reason in str(error), error
    else:
        raise AssertionError(f"{function} was not refused")


def positives(x):
    return [value for value in x if value > 0]


def total_on(x, place):
    total = jnp.zeros(())
    for _ in range(6):
        total = total + jax.device_put(x, place).sum()
    return total


def on_one_path(x, place):
    if x.sum() > 0:
        x = jax.device_put(x * 2, place)
    return x


def resharded(x, layout):
    return jax.device_put(x * 2, layout)


def elsewhere():
    with jax.default_device(devices[2]):
        return jnp.ones(3)


def like(x):
    return jnp.zeros_like(x), jnp.full_like(x, 2)


def added_up(x):
    total = jnp.zeros(8)
    while total[7] < x[7]:
        total = total + x
    return total, total + 1 if x[0] > 0 else FREE * 2


def by_the_host(x):
    return FREE * float(x[0]), FREE + np.asarray(x), FREE[x > 0], FREE[: int(x[7])].sum()


def resized(x):
    return jnp.ones_like(x, shape=(4, 2)), jnp.ones_like(x, shape=x.shape)


def positions(x):
    counts = (x > 0).astype(int)
    empty = jnp.repeat(x, counts), jnp.bincount(counts[x > 0], minlength=2)
    return jnp.where(x > 0), jnp.flatnonzero(x > 0) + 1, empty


def derivatives(x):
    steered = jax.grad(lambda w: (w * w).sum() if x[0] > 0 else (w * np.asarray(x)).sum())
    beside = jax.grad(lambda w: ((w * x).sum(), FREE + 1) if w[0] else (w[0], FREE), has_aux=True)
    return (
        beside(FREE),
        steered(FREE),
        jax.grad(lambda w: (w * jnp.ones_like(w)).sum())(x),
        jax.grad(lambda w: (w * jnp.ones_like(x)).sum())(FREE),
        jax.grad(lambda v, w: (v * v + 1).sum() + (w * x).sum())(FREE, FREE),
    )


def kept_or_new(x):
    y = x * 2 if x.sum() > 0 else jnp.ones((8, 4))
    return y, y + 1


FREE = jnp.ones(8)
second, third = (jax.device_put(jnp.arange(-2.0, 6), device) for device in devices[1:3])
compare(lambda x: x[x > 0], second)
compare(positives, second)
compare(lambda x: jax.device_put(x * 2, devices[2]) + 1, second)
compare(lambda x: jnp.asarray(x, device=devices[2]), np.ones(3, np.float32))
compare(lambda x: jnp.zeros(3, device=devices[2]) + x[0], jnp.ones(3))
compare(lambda x, y: (x * 2, y * 2, jnp.ones(3), x + y), second, jnp.ones(8))
refused("default device", elsewhere)
compare(like, second)
beside = to_static(
    lambda x: (jax.device_put(jnp.ones(8), x.sharding), jnp.ones(2, device=x.device))
)
for x in second, third:
    assert [y.devices() for y in beside(x)] == [x.devices()] * 2
compare(like, second.sum())
compare(lambda: (jnp.ones((), device=devices[2]), jnp.arange(3, device=devices[1])))
compare(lambda x: (jax.random.key(0), x), second)
compare(total_on, jnp.ones(3), devices[3])
refused("different devices", lambda x, y: (x * 2, y * 2), second, third)
refused("some paths", on_one_path, second, devices[2])
refused("some paths", on_one_path, jnp.ones(3), devices[2])
compare(on_one_path, second, devices[1])
for x in FREE, second, -second:
    compare(added_up, x)
compare(by_the_host, second)
assert jax.jit(to_static(added_up))(FREE)[0].sum() == 8
for x in second, second - 9:
    compare(positions, x)
compare(derivatives, second)

for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    mesh = jax.make_mesh((4,), ("d",), (kind,))
    rows, columns = (jax.NamedSharding(mesh, spec) for spec in (jax.P("d"), jax.P(None, "d")))
    x = jax.device_put(jnp.ones((8, 4)), rows)
    for given in x, jax.device_put(x, rows.update(spec=jax.P())):
        compare(resized, given)
    if kind == jax.sharding.AxisType.Auto:
        refused("only XLA knows", lambda x: resized(x * 2), x)
    for context in contextlib.nullcontext, jax.set_mesh:
        with context(mesh):
            compare(like, x)
            compare(kept_or_new, x)
            compare(kept_or_new, -x)
            compare(lambda x: jax.device_put(np.ones((8, 4), "f"), x.sharding), x)
            compare(lambda x, place: jnp.ones((8, 4), device=place), x, columns)
            compare(lambda x: optax.adam(0.1).init({"w": x}), x)
            compare(resharded, x, columns)
            compare(resharded, np.ones((8, 4), np.float32), columns)
            refused("some paths", on_one_path, x, columns)
            compare(on_one_path, x, rows)
refused("`.sharding`", lambda x: jax.device_put(jnp.ones(8), (x * 2).sharding), second)

# Device 3 poses as the GPU that JAX would use by default, and device 0 as the host.
with mock.patch("jax.default_backend", lambda: "gpu"), jax.default_device(devices[3]):
    compare(lambda seed: jax.random.normal(jax.random.key(seed), (4, 4)), 0)
    compare(lambda w, x: jnp.tanh(jnp.dot(x, w)), *np.ones((2, 4, 4), np.float32))
print("all agree")
