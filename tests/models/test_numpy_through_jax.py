"""What JAX only calls or hands back stays NumPy's or Python's, with all its 64 bits."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import refuses
from flax import linen, nnx
from jax import lax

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


class Labelled(linen.Module):
    @linen.named_call
    def __call__(self, x):
        return shifted(x)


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
    "reshape": lambda w, x: jnp.reshape(x, (1, 3)),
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


def test_a_decorator_that_changes_x64_is_refused():
    wide = jax.enable_x64(True)(lambda w: w.astype(float))
    refuses(lambda w: wide(w), jnp.ones(2), match="x64 setting")
