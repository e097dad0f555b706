"""NumPy's functions keep every bit, even on a device whose default is to drop some."""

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


def composite(x, y, t, m):
    step = float(y[0])
    return [
        np.gradient(x, step),
        np.gradient(x, y[1], edge_order=2),
        np.gradient(x, t, edge_order=2),
        np.gradient(x, np.arange(len(x)) * 3, edge_order=2),
        np.linspace(x, np.where(y > 0, x, y), 7),
        np.linspace(x[0], 3.3, 17),
        np.interp(x, t, y + 1j * x),
        np.polyint(x, 2),
        np.round(x.astype(float) * 1e-20, 25),
        np.percentile(m, abs(x) * 10, 0),
        np.histogram2d(x, y, 3, density=True)[0],
        np.std(m[:2], 0, ddof=0.3),
        np.fft.fftfreq(37, x[0]),
        np.reciprocal(x + 1j * y),
    ]


def test_composite_functions_round_where_numpy_does():
    x, y, t, *m = np.random.default_rng(0).normal(size=(8, 20)).astype(np.float32)
    args = x, y, np.sort(t), np.array(m)
    for got, wanted in zip(to_static(composite)(*args), composite(*args)):
        np.testing.assert_array_equal(got, wanted, strict=True)
