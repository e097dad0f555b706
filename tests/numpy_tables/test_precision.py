"""NumPy's products keep every bit on a device whose default is to drop some."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tostatic import to_static

PRODUCTS = {
    "operator": lambda m: m @ m,
    "method": lambda m: m.dot(m[0]),
    "matrix_power": lambda m: np.linalg.matrix_power(m, 5),
    "multi_dot": lambda m: np.linalg.multi_dot([m, m, m]),
    "einsum": lambda m: np.einsum("ij,jk,kl", m, m, m),
    "tensordot": lambda m: np.tensordot(m, m),
    "convolve": lambda m: np.convolve(m[0], m[1]),
    "correlate": lambda m: np.correlate(m[0], m[1], "same"),
    "cov": lambda m: np.cov(m, dtype=np.float32),
    "run-time size": lambda m: m[m[:, 0] > 0] @ m,
}


def precisions(function, argument):
    text = to_static(function).lower(argument).as_text()
    lines = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    return {"HIGHEST" in line for line in lines}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_ask_for_full_precision(name):
    assert precisions(PRODUCTS[name], np.eye(4, dtype=np.float32)) == {True}


def test_the_callers_setting_is_for_jax_code_alone():
    assert precisions(PRODUCTS["operator"], jnp.eye(4)) == {False}
    with jax.default_matmul_precision("bfloat16"):
        assert precisions(PRODUCTS["matrix_power"], np.eye(4, dtype=np.float32)) == {True}
