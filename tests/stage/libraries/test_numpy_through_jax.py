"""What JAX only calls or hands back stays NumPy's or Python's, with all its 64 bits."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from jax import lax

from tests.agreement import refuses
from tostatic import to_static


def same(x):
    return x


def shifted(x):
    return x * 0.1 + 1


def loss(w, x):
    return w.sum() * isinstance(x, np.ndarray), shifted(x)


def overwrite(x):
    x[0] = 5
    return x[x > 0.5]


@jax.custom_jvp
def smoothed(w, share=0.1):
    return w * (1 - share - 0.7)


smoothed.defjvp(lambda at, slopes: (smoothed(*at), slopes[0] * (1 - at[1] - 0.7)))
custom = jax.custom_vjp(shifted)
custom.defvjp(lambda x: (shifted(x), None), lambda _, g: (g,))


@jax.custom_gradient
def paired(w, share):
    return w * share, lambda g: (g * (1 - share - 0.7), None)


def scaled(w, share):
    return w * (1 - share - 0.7)


kept = jax.custom_vjp(scaled)
kept.defvjp(lambda w, share: (kept(w, share), share), lambda share, g: (scaled(g, share), None))
partly = jax.custom_jvp(scaled)
partly.defjvps(lambda slope, _, w, share: scaled(slope, share), None)
fixed_jvp = jax.custom_jvp(scaled, nondiff_argnums=(1,))
fixed_jvp.defjvp(lambda x, at, slopes: (fixed_jvp(*at, x), scaled(*slopes, x)))
fixed_vjp = jax.custom_vjp(scaled, nondiff_argnums=(1,))
fixed_vjp.defvjp(lambda w, x: (fixed_vjp(w, x), None), lambda x, _, g: (scaled(g, x),))
flagged = jax.custom_vjp(scaled)
flagged.defvjp(
    lambda w, x: (scaled(w.value, x.value) + x.perturbed, x.value), kept.bwd, symbolic_zeros=True
)
half_jitted = jax.custom_vjp(scaled)
half_jitted.defvjp(lambda w, x: (w, 1 - x - 0.7), jax.jit(lambda share, g: (g * share, None)))


def slopes(functions, w, x):
    return jax.grad(lambda ws: sum(f(w, x).sum() for f, w in zip(functions, ws)))(
        [w] * len(functions)
    )


def nested(w, x):
    inner = jax.checkpoint(lambda w, x, share: (w * 2, x, share, 0.1, x * 1))
    return jax.checkpoint(lambda w, given: inner(w, given, float(x[0])))(w, x)


def without_jit(w, x):
    with jax.disable_jit():
        return JITTED(x), lax.cond(w[0] > 0, shifted, same, x), lax.switch(1, [same, shifted], x)


class Labelled(linen.Module):
    @linen.named_call
    def __call__(self, x):
        return shifted(x)


JITTED, VECTORIZED = jax.jit(shifted), jnp.vectorize(scaled, excluded={1})
FILTERED = eqx.filter_jit(lambda w, share: (scaled(w, share), share * 3))
SCOPED = jax.named_scope("a")(jax.profiler.annotate_function(shifted))
WITH_AUX = [t(loss, has_aux=True) for t in (jax.grad, jax.jacfwd, nnx.grad, eqx.filter_grad)]
PROGRAMS = {
    "named_call": lambda w, x: (jax.named_call(overwrite)(x), x),
    "scopes": lambda w, x: (SCOPED(x), SCOPED(float(x[0])), Labelled().apply({}, x)),
    "a setting": lambda w, x: jax.default_matmul_precision("float32")(shifted)(x),
    "Partial": lambda w, x: jax.tree_util.Partial(shifted, x)(),
    "custom": lambda w, x: (custom(x), custom(float(x[0])), smoothed(w, float(x[0]))),
    "a rule": lambda w, x: jax.value_and_grad(lambda w: smoothed(w)[0])(w),
    "mapped": lambda w, x: (jax.vmap(same)(x), jax.vmap(loss, (0, None), (0, None))(w, x)),
    "touched": lambda w, x: (jax.vmap(lambda r: r * 1)(x), jax.vmap(jax.jit(same))(x)),
    "carried": lambda w, x: lax.scan(lambda carry, row: (carry, row), x, x),
    "a branch": lambda w, x: (lax.cond(True, same, same, x), nnx.cond(True, same, same, x)),
    "derivatives": lambda w, x: (jax.jvp(same, (x,), (x,)), jax.vjp(same, x)[0]),
    "auxiliary": lambda w, x: [transformed(w, x) for transformed in WITH_AUX],
    "constant": lambda w, x: jax.grad(lambda w: (w[0], jnp.array([1, 2])), has_aux=True)(w),
    "identities": lambda w, x: (lax.stop_gradient((x, float(x[0]), w)), jax.checkpoint(same)(x)),
    "jitted": lambda w, x: jax.jit(lambda w: loss(w, lax.stop_gradient(x))[0])(w),
    "reshape": lambda w, x: (jnp.reshape(x, (1, 3)), jnp.reshape(a=x, shape=(1, 3))),
    "rules": lambda w, x: slopes([smoothed, paired, kept, partly], w, float(x[0])),
    "a jitted rule": lambda w, x: jax.jit(lambda w: slopes([kept], w, float(x[0])))(w),
    "static": lambda w, x: slopes([fixed_jvp, fixed_vjp], w, x),
    "excluded": lambda w, x: VECTORIZED(w, x[0]),
    "no jit": without_jit,
    "filtered": lambda w, x: FILTERED(w, float(x[0])),
    "remat": lambda w, x: (nnx.remat(same)(x), jax.checkpoint(lambda: (0.1, x, float(x[0])))()),
    "nested remat": nested,
    "other rules": lambda w, x: slopes([flagged, half_jitted], w, float(x[0])),
    "NNX's carry": lambda w, x: nnx.scan(lambda carry, row: (carry, row))(x, w),
    "run-time size": lambda w, x: (WITH_AUX[0](w, x[x > 0.15]), jax.vmap(same)(x[x > 0.15])),
}


def described(result, x):
    kinds = jax.Array, np.ndarray, float
    return [
        ([isinstance(y, kind) for kind in kinds], y is x, np.shape(y), np.asarray(y).tobytes())
        for y in jax.tree.leaves(result)
    ]


@pytest.mark.parametrize("name", PROGRAMS)
def test_kinds_and_bits_agree(name):
    function, w, (x, y) = PROGRAMS[name], jnp.arange(1.0, 4), np.array([[0.1, 0.2, 0.7]] * 2)
    x, y = x.copy(), y.copy()
    assert described(to_static(function)(w, x), x) == described(function(w, y), y)


def test_numpy_code_keeps_its_stops_and_custom_derivatives():
    compiled = to_static(lambda x: np.sum(lax.stop_gradient(x) + custom(x)), arrays="numpy")
    assert jax.grad(compiled)(jnp.ones(2)).tolist() == [1, 1]


def test_a_rule_that_runs_after_staging_gets_all_the_bits():
    def function(w, x):
        return (kept(w, float(x[0])) + fixed_vjp(w, x)).sum()

    x, w = np.array([0.1, 0.2, 0.7]), jnp.ones(3)
    assert jax.grad(to_static(function))(w, x).tolist() == jax.grad(function)(w, x).tolist()


@pytest.mark.parametrize("custom", [paired, flagged, half_jitted])
def test_a_late_rule_of_another_form_gets_all_the_bits(custom):
    def function(w, x):
        return custom(w, float(x[0])).sum()

    given = jnp.ones(3), np.array([0.1])
    found, expected = (jax.value_and_grad(f)(*given) for f in (to_static(function), function))
    assert described(found, None) == described(expected, None)


@pytest.mark.parametrize("wrap", [same, jax.jit])
def test_a_late_rule_has_the_callers_x64(wrap):
    def noise(at, slopes):
        return at[0], slopes[0] * jax.random.normal(jax.random.key(0))

    def function(w, x):
        return noisy(w) * float(x[0])

    noisy, given = jax.custom_jvp(same), (jnp.float32(1), np.ones(1))
    noisy.defjvp(wrap(noise))
    expected = pytest.approx(jax.grad(function)(*given))
    assert jax.grad(to_static(function))(*given) == expected
    assert to_static(lambda *given: jax.grad(function)(*given))(*given) == expected


def test_a_number_that_a_jitted_rule_takes_as_static_stays_a_constant():
    def function(w, share):
        return custom(w, share)

    custom = jax.custom_jvp(scaled, nondiff_argnums=(1,))
    custom.defjvp(jax.jit(lambda x, at, t: (scaled(*at, x), scaled(*t, x)), static_argnums=0))
    slope = jax.grad(to_static(function))
    for share in 0.1, 0.2:
        assert slope(jnp.float32(1), share) == np.float32(1 - share - 0.7)


def test_a_stopped_array_is_refused_after_a_write_to_its_source():
    def function(x, take):
        stopped = take(lax.stop_gradient(x))
        x[0] = 5
        return stopped + 1

    refuses(lambda x: function(x, same), np.ones(2, np.float32), match="may share memory")
    assert to_static(function)(np.ones(2, np.float32), np.copy).tolist() == [2, 2]


def test_a_decorator_that_changes_x64_is_refused():
    wide = jax.enable_x64(True)(lambda w: w.astype(float))
    refuses(lambda w: wide(w), jnp.ones(2), match="x64 setting")
