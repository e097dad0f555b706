"""Ctrl-C stops a loop beneath JAX's transformations, and on sharded arrays."""

import os
import re
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import ROOT
from tests.runtime.interrupts.endless import (
    Trainer,
    pressing,
    settled,
    stops,
)
from tostatic import to_static
from tostatic.backends.xla import polls, stopping


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("transform", [jax.grad, lambda f: jax.vmap(f, (0, None))])
def test_beneath_a_transformation(transform, x64):
    with jax.enable_x64(x64):
        expected = transform(settled)(jnp.ones(2), 3)
        inside = to_static(lambda x, n: transform(settled)(x, n))
        for function in (inside, transform(to_static(settled))):
            np.testing.assert_allclose(stops(function), expected, 1e-6)


def test_nothing_is_printed_after_it_beneath_a_transformation(capsys):
    def function(x, n):
        total = settled(x, n)
        if total > 0:
            print("settled")
        return total

    stops(to_static(lambda x, n: jax.grad(function)(x, n)))
    assert capsys.readouterr().out == "settled\n" * 2
    gradient = jax.grad(to_static(function))
    gradient(jnp.ones(2), jnp.int32(3))
    with pytest.raises(KeyboardInterrupt), pressing(delay=2):  # It is compiled for each call.
        gradient(jnp.ones(2), jnp.int32(-1))
    assert capsys.readouterr().out == "settled\n"


def test_a_brief_loop_leaves_the_poll_to_the_one_around_it():
    def sweeps(a, n):
        for _ in range(n):
            for i in range(1, len(a)):
                a = a.at[i].add(a[i - 1])
        return a

    def polled(a, n, flag):
        return stopping.call(to_static(sweeps), [a, n], polls.Poll(flag, 0, None))

    with jax.enable_x64(True):
        text = jax.jit(polled).lower(jnp.ones(300), np.int64(2), jnp.zeros(4, int)).as_text()
    outer, *inner = (
        "dynamic_slice" in x for x in re.findall(r"cond \{(.*?)\} do", text, re.DOTALL)
    )
    assert outer and inner and not any(inner)


def test_a_backward_pass():
    def slow_backwards(x, n):
        for _ in range(n):
            x = stuck(x, n)
        return x.sum()

    def forever(n, cotangent):
        return jax.lax.while_loop(lambda x: (n == 2) & (x[0] < 2), jnp.sin, cotangent), None

    stuck = jax.custom_vjp(lambda x, n: x)
    stuck.defvjp(lambda x, n: (x, n), forever)
    compiled = to_static(slow_backwards)
    assert compiled(jnp.ones(2), jnp.int32(1)) == 2
    jax.grad(compiled)(jnp.ones(2), jnp.int32(1))
    with pytest.raises(KeyboardInterrupt), pressing():
        jax.grad(compiled)(jnp.ones(2), jnp.int32(2)).block_until_ready()


def test_a_gradient_that_was_cut_short_is_never_used():
    def train(model, limits):
        try:
            for n in limits:
                model.weights = model.weights - jax.grad(settled)(model.weights, n)
                model.steps += 1
        except KeyboardInterrupt:
            model.is_done = True

    def model():
        (made := Trainer()).weights = jnp.ones(2)
        return made

    compiled, ours, theirs = to_static(train), model(), model()
    compiled(model(), jnp.array([1, 2, 3]))
    with pressing():
        compiled(ours, jnp.array([1, 2, -1]))
    train(theirs, [1, 2])
    assert ours.steps == 2 and ours.is_done
    np.testing.assert_allclose(ours.weights, theirs.weights, 1e-6)


def on_each_device(x, n):
    for _ in range(70 * jax.lax.axis_index("b") + n % 2**30):  # Pairs of devices go together.
        x = jnp.sin(jax.lax.psum(x, "a"))
    count = jnp.int32(0)
    while count != n:  # Each device leaves this by itself, and must then take the same branch.
        count = (count + 1) % 1009
    return jax.lax.psum(x, "b") if count % 2 else x


def on_several_devices():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    kinds = jax.sharding.AxisType
    for kind, plain in [(kinds.Auto, settled), (kinds.Explicit, jax.grad(settled))]:
        with jax.set_mesh(jax.make_mesh((2,), ("rows",), axis_types=(kind,))):
            compiled = to_static(lambda x, n, f=plain: f(jax.device_put(x, jax.P("rows")), n))
            np.testing.assert_allclose(stops(compiled), plain(jnp.ones(2), 3), 1e-6)
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    whole = {"in_specs": jax.P(), "out_specs": jax.P(), "check_vma": False}
    with jax.set_mesh(mesh):
        compiled = to_static(lambda x, n: jax.shard_map(on_each_device, **whole)(x, n))
        stops(compiled)
        with pytest.raises(KeyboardInterrupt), pressing():
            compiled(jnp.ones(2), jnp.int32(2**30))


def test_sharded_arrays_and_shard_map():
    code = f"import {__name__} as tests; tests.on_several_devices()"
    settings = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=settings, check=True, timeout=200)


def test_a_handler_does_not_stand_in_the_way_of_a_transformation():
    def halved(x):
        try:
            while x > 1:
                x = x / 2
        except KeyboardInterrupt:
            print("stopped")
            return None
        return x

    compiled = to_static(halved)
    assert compiled(jnp.float32(3)) == 0.75
    assert jax.jit(jax.grad(compiled))(3.0) == 0.25
