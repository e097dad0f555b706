"""JAX's transformations around compiled functions and inside them, against eager JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.long_tier import later, pairs
from tostatic import ConversionError, to_static

POINTS = jnp.array([0.3, 2.0, 50.0])


def newton(a):
    x = a
    while abs(x**3 - a) > 1e-5 * a:
        x = x - (x**3 - a) / (3 * x**2)
    return x


def guarded(x):
    y = jnp.sqrt(x - 1) if x > 1 else x * jax.lax.stop_gradient(x)
    for _ in range(9):
        if y > 3:
            break
        y = y * 1.2
    return y


@jax.custom_vjp
def clipped(x):
    return x if x < 10 else 10 + jnp.log(x)


clipped.defvjp(lambda x: (clipped(x), x), lambda x, g: (g * 3 if x > 1 else -g,))

TRANSFORMS = {
    "value_and_grad": jax.value_and_grad,
    "hessian": jax.hessian,
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (jnp.float32(2),)),
    "vjp": lambda f: lambda x: jax.vjp(f, x)[1](jnp.float32(2)),
}


def assert_same(got, want):
    np.testing.assert_allclose(np.array(got), np.array(want), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(("function", "name"), pairs([newton, guarded], TRANSFORMS))
def test_derivatives_around_and_inside(function, name):
    transform = TRANSFORMS[name]
    around = jax.jit(transform(to_static(function)))
    inside = to_static(lambda x: transform(function)(x))
    for x in POINTS[:2] if function is guarded else POINTS[1:2]:
        want = transform(function)(x)
        assert_same(around(x), want)
        assert_same(inside(x), want)


@pytest.mark.parametrize("function", [guarded, lambda x: clipped(x) ** 2, *later(newton)])
def test_jit_of_vmap_of_grad(function):
    want = [jax.grad(function)(x) for x in POINTS]
    assert_same(jax.jit(jax.vmap(jax.grad(to_static(function))))(POINTS), want)
    assert_same(to_static(lambda xs: jax.vmap(jax.grad(function))(xs))(POINTS), want)


def test_checkpoint_and_eager_grad_of_a_python_float():
    want = jax.grad(newton)(2.0)
    assert_same(jax.grad(to_static(newton))(2.0), want)
    assert_same(jax.grad(jax.checkpoint(to_static(newton)))(POINTS[1]), want)
    assert_same(to_static(lambda x: jax.grad(jax.checkpoint(newton))(x))(POINTS[1]), want)


def relax(field, rate):
    field = field.copy()
    while np.abs(np.diff(field)).max() > 0.5:
        for i in range(1, len(field) - 1):
            field[i] += rate * (field[i - 1] - 2 * field[i] + field[i + 1])
        field[0], field[-1] = field[1], field[-2]
    return np.sum(field**2)


def test_numpy_code_with_writes_is_differentiated_and_mapped():
    compiled, field = to_static(relax, arrays="numpy"), np.array([0, 3, 1, 4, 0.0])
    steps = 1e-6 * np.eye(5)
    want = [(relax(field + step, 0.3) - relax(field - step, 0.3)) / 2e-6 for step in steps]
    assert_same(jax.grad(compiled)(jnp.asarray(field), 0.3), want)
    fields = np.stack([field, field[::-1], field / 10])
    got = jax.vmap(compiled, (0, None))(jnp.asarray(fields), 0.3)
    assert_same(got, [relax(row, 0.3) for row in fields])


ON_PADDING = {
    "fft": lambda m: np.abs(np.fft.rfft(m[:, 0])),
    "qr": lambda m: np.linalg.qr(m).R,
    "wide qr": lambda m: np.linalg.qr(m.T).Q,
    "svdvals": lambda m: np.linalg.svdvals(m),
    "pinv": lambda m: np.linalg.pinv(m),
    "lstsq": lambda m: np.linalg.lstsq(m[:, 1:], m[:, 0])[0],
    "eigvalsh": lambda m: np.linalg.eigvalsh(m.T @ m),
    "det": lambda m: np.linalg.det(m.T @ m),
}


@pytest.mark.parametrize("name", ON_PADDING)
def test_padding_does_not_reach_a_gradient(name):
    def f(m):
        return (ON_PADDING[name](m[m[:, 0] > 0][:, m[0] > 0]) ** 3).sum()

    rng = np.random.default_rng(0)
    m = rng.uniform(0.2, 2, (6, 5)) * np.outer([1, -1, 1, 1, -1, 1], [1, 1, -1, -1, 1])
    step = 1e-6 * rng.normal(size=m.shape)
    with jax.enable_x64(True):
        slope = jnp.vdot(jax.grad(to_static(f))(jnp.asarray(m)), step)
    np.testing.assert_allclose(slope, (f(m + step) - f(m - step)) / 2, rtol=1e-5)


def test_numpy_code_is_differentiated_inside_compiled_code():
    compiled, field = to_static(relax, arrays="numpy"), jnp.array([0, 3, 1, 4, 0.0])
    value, slope = to_static(lambda x: (compiled(x, 0.3), jax.grad(compiled)(x, 0.3)))(field)
    assert isinstance(value, jax.Array)
    assert_same(value, relax(np.array(field), 0.3))
    assert_same(slope, jax.grad(compiled)(field, 0.3))


def test_a_loop_that_is_not_differentiated_is_a_plain_while():
    ours = jax.jit(to_static(newton)).lower(POINTS[0]).as_text()
    assert ours.count("stablehlo.while") == 1 and "dynamic_update_slice" not in ours


def test_a_jitted_compiled_function_inside_compiled_code():
    scale = {"by": jnp.float32(2)}
    inner = jax.jit(to_static(lambda x: newton(x) * scale["by"]))
    assert_same(to_static(lambda x: inner(x) + 1)(POINTS[1]), 2 * newton(POINTS[1]) + 1)
    assert_same(to_static(lambda x: inner(x) + 2)(POINTS[1]), 2 * newton(POINTS[1]) + 2)
    assert_same(inner(POINTS[1]), 2 * newton(POINTS[1]))


def test_what_a_custom_rule_reads_is_guarded():
    settings = {"gain": 2.0}
    boosted = jax.custom_vjp(lambda x: x)
    boosted.defvjp(lambda x: (x, None), lambda _, g: (settings["gain"] * g,))

    def function(x):
        return boosted(newton(x))

    inside, around = to_static(lambda x: jax.grad(function)(x)), jax.grad(to_static(function))
    for settings["gain"] in (2.0, 5.0):  # noqa: B020
        assert_same([inside(POINTS[1]), around(POINTS[1])], [jax.grad(function)(POINTS[1])] * 2)


def test_linearize_and_a_partial_that_is_a_pytree():
    def function(scaled, x):
        return jax.linearize(scaled, x)[1](x)

    compiled = to_static(function)
    for gain in POINTS[:2]:
        scaled = jax.tree_util.Partial(lambda gain, x: gain * guarded(x), gain)
        assert_same(compiled(scaled, POINTS[1]), function(scaled, POINTS[1]))


def test_a_ref_is_refused():
    count = jax.new_ref(jnp.zeros(()))

    def bump():
        count[...] += 1

    with pytest.raises(ConversionError, match="jax.Ref"):
        to_static(bump)()
    assert count[...] == 0


def test_a_backward_rule_closes_over_a_run_time_value_and_raises():
    def gradient(x, limit):
        def backward(_, g):
            if limit < 0:
                raise KeyError("limit")
            return (jnp.clip(g, -limit, limit),)

        clip = jax.custom_vjp(lambda x: x)
        clip.defvjp(lambda x: (x, None), backward)
        return jax.grad(lambda x: 9 * clip(newton(x)))(x)

    compiled = to_static(gradient)
    assert_same(compiled(POINTS[1], POINTS[0]), gradient(POINTS[1], POINTS[0]))
    with pytest.raises(KeyError, match="limit"):
        compiled(POINTS[1], -POINTS[0])


@jax.custom_jvp
def doubled_unless_differentiated(x):
    return x * 2


doubled_unless_differentiated.defjvp(lambda primals, tangents: (primals[0] * 3, tangents[0] * 5))


def test_beneath_a_derivative_a_custom_jvp_gives_the_values_of_its_rule():
    def f(x):
        while x.sum() < 30:
            x = x + doubled_unless_differentiated(x[x > 1]).sum()
        rows = jnp.zeros(80)
        for i in range(80):
            rows = rows.at[i].set(doubled_unless_differentiated(x[i % 3]))
        return (rows**2).sum()

    x = jnp.arange(1.0, 4.0)
    got, wanted = (jax.value_and_grad(g)(x) for g in (to_static(f), f))
    assert jax.tree.all(jax.tree.map(np.array_equal, got, wanted))
