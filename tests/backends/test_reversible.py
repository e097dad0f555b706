"""The reversible loop, against the same loop written as a masked `scan`."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.long_tier import LONG
from tostatic.backends.xla.reversible import while_loop
from tostatic.base.checks import check

XS = jnp.array([2.0, 30.0, 1.0])


def bounded(test, body, init, **options):
    def step(carry, _):
        return lax.cond(test(carry), body, lambda carry: carry, carry), None

    return lax.scan(step, init, length=40)[0]


def newton(loop, a):
    return loop(lambda x: abs(x * x - a) > 1e-3 * a, lambda x: (x + a / x) / 2, a) ** 3


def mixed(loop, a):
    def body(c):
        key, draw = jax.random.split(c["key"])
        x = lax.cond(c["odd"], jnp.sin, lambda x: x + jnp.log(a), c["x"])
        # The clock has no tangent. A zero one would give NaN at the root of 0.
        x = x + 0.1 * jnp.sqrt(c["clock"]) * jax.random.normal(draw, (2,))
        return {"x": x, "key": key, "odd": ~c["odd"], "i": c["i"] + 1, "clock": c["clock"] + 1}

    init = {"x": jnp.ones(2), "key": jax.random.key(0), "odd": False, "i": 0, "clock": 0.0}
    return loop(lambda c: c["i"] < a, body, init, slots=4)["x"].sum()


def nested(loop, a):
    def body(c):
        return c[0] + 1, jnp.sin(c[1]) + newton(loop, a + c[0]) / 100

    return loop(lambda c: c[0] < jnp.minimum(a, 3), body, (0, a))[1]


def in_scan(loop, a):
    return lax.scan(lambda x, k: (newton(loop, x + k) / 50, None), a, jnp.arange(2.0))[0]


def in_cond(loop, a):
    return lax.cond(a > 1.5, lambda: newton(loop, a), lambda: a * a)


@jax.custom_vjp
def halve_gradient(x):
    return x


halve_gradient.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))


def with_custom_vjp(loop, a):
    return loop(lambda x: x < 40, lambda x: halve_gradient(x) * 1.5 + jnp.sin(a), a + 2) ** 2


def each(function):
    return lambda xs: lax.map(function, xs)


def summed(function):
    return lambda xs: function(xs).sum()


def slope(function):
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


grad, vmap = jax.grad, jax.vmap
TRANSFORMS = {
    "vmap": (vmap, each),
    "jvp": (lambda f: each(slope(f)), lambda f: each(grad(f))),
    "grad": (lambda f: each(grad(f)),) * 2,
    "vmap of grad": (lambda f: vmap(grad(f)), lambda f: each(grad(f))),
    "grad of vmap": (lambda f: grad(summed(vmap(f))), lambda f: each(grad(f))),
    "checkpoint": (lambda f: each(grad(jax.checkpoint(f))), lambda f: each(grad(f))),
    "hessian": (lambda f: vmap(jax.hessian(f)), lambda f: each(grad(grad(f)))),
    "grad of grad": (lambda f: each(grad(grad(f))),) * 2,
    "grad of jvp": (lambda f: each(grad(slope(f))), lambda f: each(grad(grad(f)))),
}
CASES = [(newton, name) for name in TRANSFORMS] + [
    (mixed, "jvp"),
    (mixed, "vmap of grad"),
    (nested, "vmap of grad"),
    (in_scan, "grad"),
    (in_cond, "vmap of grad"),
    (with_custom_vjp, "vmap of grad"),
    (with_custom_vjp, "hessian"),
]
if not LONG:  # These compile longest, and others cover their parts.
    SLOW = [(newton, "grad of grad"), (newton, "grad of jvp"), (mixed, "vmap of grad")]
    SLOW += [(newton, "hessian")]
    CASES = [case for case in CASES if case not in SLOW]


@pytest.mark.parametrize("function, name", CASES)
def test_transformations(function, name):
    ours, reference = TRANSFORMS[name]
    got = jax.jit(ours(lambda a: function(while_loop, a)))(XS)
    want = jax.jit(reference(lambda a: function(bounded, a)))(XS)
    np.testing.assert_allclose(got, want, rtol=2e-4, equal_nan=False)


@pytest.mark.parametrize("slots", [4, 9, 128])
def test_each_trip_is_reversed_once_and_in_order(slots):
    def rotate(n, x):
        body = lambda c: (c[0] + 1, c[1] + jnp.sin(c[0] + c[1]) / 10)  # noqa: E731
        return while_loop(lambda c: c[0] < n, body, (0, x), slots=slots)[1]

    both = jax.jit(lambda n: (grad(rotate, 1)(n, 0.5), jax.jacfwd(rotate, 1)(n, 0.5)))
    for n in [*range(140), 1000, 4097]:
        np.testing.assert_allclose(*both(n), rtol=1e-3)


def test_undifferentiated_it_compiles_as_lax_does():
    def opcodes(loop):
        text = jax.jit(lambda a: newton(loop, a)).lower(2.0).compile().as_text()
        return sorted(re.findall(r" ([a-z-]+)\(", text))

    assert opcodes(while_loop) == opcodes(lax.while_loop)


def test_forward_mode_keeps_no_checkpoints():
    compiled = jax.jit(slope(lambda a: newton(while_loop, a))).lower(2.0).compile()
    assert "f32[128]" not in compiled.as_text()


def countdown(scale, x):
    def body(c):
        check(c[0] > 0, ValueError, "ran on")
        check(c[0] < 50, ValueError, "too far")
        return c[0] - 1, c[1] + jnp.sqrt(c[0] * scale)

    return while_loop(lambda c: c[0] > 0, body, (x, 0.0))[1]


def test_a_finished_lane_fails_no_check_and_gives_no_nan():
    xs = jnp.array([[0.0, 0.0], [1.0, 4.0], [2.0, 0.0]])
    total = lambda scale: vmap(vmap(lambda x: countdown(scale, x)))(xs).sum()  # noqa: E731
    value, gradient = jax.jit(jax.value_and_grad(total))(1.0)
    assert gradient == pytest.approx(value / 2) and value == pytest.approx(total(1.0))


def test_a_check_outlives_the_value():
    with pytest.raises(Exception, match="too far"):
        jax.jit(grad(lambda scale: 0 * countdown(scale, 60.0)))(1.0).block_until_ready()


def test_a_callback_runs_once_for_each_trip():
    seen = []

    def body(x):
        lax.cond(x > 0, lambda: jax.debug.callback(lambda x: seen.append(int(x)), x), lambda: None)
        return 2 * x

    assert grad(lambda x: while_loop(lambda x: x < 200, body, x, slots=4))(1.0) == 256
    jax.effects_barrier()
    assert sorted(seen) == [2**k for k in range(8)]


def test_export_with_a_vjp_and_a_symbolic_batch():
    function = jax.jit(summed(vmap(lambda a: newton(while_loop, a))))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), jnp.float32)
    loaded = jax.export.deserialize(jax.export.export(function)(spec).serialize(vjp_order=1))
    np.testing.assert_allclose(grad(loaded.call)(XS), grad(function)(XS), rtol=1e-6)
