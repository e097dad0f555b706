"""Ways of writing that are common in public packages, and rare in code written for a compiler."""

import warnings

import numpy as np
import pytest

from tests.agreement import agree
from tests.long_tier import long_only
from tostatic import RunError, to_static


def normals(*shapes, convert=lambda x: x):
    def calls():
        rng = np.random.default_rng(0)
        return [tuple(convert(rng.normal(size=shape)) for shape in shapes) for _ in range(3)]

    return calls


def test_warnings_are_recorded_only_to_hide_them(recwarn):
    def f(x):
        with warnings.catch_warnings(record=True):
            warnings.simplefilter("always")
            if x[0] > 0:
                warnings.warn("hidden", stacklevel=1)
            return x / 0

    agree(f, normals(3))
    assert not recwarn.list


def test_a_number_is_rounded_by_way_of_its_text():
    def f(x):
        return float(f"{x[0]:.2f}"), int(f"{x[1]:.0f}"), int(f"{int(x[2]) % 7}1", 16)

    agree(f, normals(3))
    with pytest.raises(ValueError, match="invalid literal"):
        to_static(f)(np.full(3, [0, np.inf, 0]))
    with pytest.raises(RunError):
        to_static(f)(np.full(3, [0, 1e30, 0]))


@long_only
def test_a_loop_with_a_long_body_stays_a_loop_though_it_fills_a_list():
    def f(x):
        results = [None] * 60
        for i in range(60):
            for _ in range(4):
                x = np.sin(x) * x + np.cos(x) / (2 + x * x)
            results[i] = x
        return results

    agree(f, normals(2))
    assert len(str(to_static(f).get_program(np.ones(2))).splitlines()) < 600


@long_only
def test_a_matrix_that_is_a_list_of_lists():
    def eliminated(a):
        a = [row[:] for row in a]
        for i in range(len(a)):
            for k in range(i + 1, len(a)):
                factor = a[k][i] / a[i][i]
                for j in range(i, len(a)):
                    a[k][j] -= factor * a[i][j]
        return a

    agree(eliminated, normals((10, 10), convert=np.ndarray.tolist), programs=2)
    agree(sorted, normals((100, 2), convert=np.ndarray.tolist), programs=2)
