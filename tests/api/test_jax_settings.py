"""JAX's settings act on a compiled function as on the plain one, whenever they are changed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tostatic
from tostatic import to_static
from tostatic.base import jax_internals

WEIGHTS, KEY = jnp.ones((2, 2)), jax.random.PRNGKey(0)


def grown(x):
    while x.sum() < 9:
        x = x * 2 + 1
    return x[x > 3].sum()


def numpy_code(x):
    x = np.asarray(x)
    return np.max(x[x > 0]) + np.inf, x + np.nan


def precise(_):
    with jax.default_matmul_precision("highest"):
        return WEIGHTS @ WEIGHTS


JAX, NUMPY = jnp.array([0.0, 1.0]), np.array([0.0, 1.0])
CASES = {
    "strict dtypes": (jax.numpy_dtype_promotion, "strict", lambda x: x + jnp.arange(2), JAX),
    "strict ranks": (jax.numpy_rank_promotion, "raise", lambda x: x + WEIGHTS, JAX),
    "hidden NaN": (jax.debug_nans, True, lambda x: jnp.where(x > 0, x / x, 0), JAX),
    "hidden infinity": (jax.debug_infs, True, lambda x: jnp.minimum(1 / x, 9), JAX),
    "no NaN": (jax.debug_nans, True, grown, JAX),
    "NumPy's NaN": (jax.debug_nans, True, numpy_code, NUMPY),
    "NumPy's infinity": (jax.debug_infs, True, numpy_code, NUMPY),
    "NumPy's transfers": (jax.transfer_guard, "disallow", numpy_code, NUMPY),
    "no jit": (jax.disable_jit, True, grown, JAX),
    "leaks": (jax.check_tracer_leaks, True, grown, JAX),
    "read": (jax.debug_nans, True, lambda x: x * jax.config.jax_debug_nans, NUMPY),
    "read by itself": (jax.debug_nans, True, lambda x: x * jax.debug_nans.value, NUMPY),
    "experimental": (jax_internals.setting("jax_check_static_indices"), True, lambda x: x[5], JAX),
    "old keys": (jax.legacy_prng_key, "error", lambda x: jax.random.split(KEY) * x, JAX),
    "set inside": (jax.default_matmul_precision, "float32", precise, NUMPY),
}


def outcome(function, x):
    try:
        return repr(function(x))
    except (FloatingPointError, IndexError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize("name", CASES)
def test_a_setting(name):
    setting, value, function, x = CASES[name]
    earlier, later = to_static(function), to_static(function)
    usual = outcome(function, x)
    assert outcome(earlier, x) == usual
    with setting(value):
        assert outcome(earlier, x) == outcome(later, x) == outcome(function, x)
    assert outcome(later, x) == usual


def test_a_setting_that_only_lowering_would_read_is_refused_inside():
    def draw(key):
        with jax.threefry_partitionable(False):
            return jax.random.normal(key)

    with pytest.raises(tostatic.ConversionError, match="around the call"):
        to_static(draw)(jax.random.key(0))
