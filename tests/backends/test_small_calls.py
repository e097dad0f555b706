"""Loop nests as single kernels, and programs in JAX's persistent cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests import ROOT
from tests.backends.compiled_loops import (
    X,
    keeps_a_read_across_an_inner_loop,
)
from tests.passes.outlines import agrees
from tostatic import to_static
from tostatic.backends.xla import small_calls

pytestmark = pytest.mark.usefixtures("verify_after_each_pass")


def sorts(x):
    for _ in range(9):
        x = np.sort(x % 7) * 3
    return x


def test_a_nest_is_one_kernel_unless_it_needs_the_runtime():
    assert to_static(keeps_a_read_across_an_inner_loop).lower(X).as_text().count("small_call") == 1
    assert "small_call" not in to_static(sorts).lower(X).as_text()


def test_a_kernel_that_xla_cannot_compile_is_given_up(monkeypatch):
    def f(x):
        for _ in range(9):
            x = np.fft.fft(x).real / 30
        return x

    monkeypatch.setattr(small_calls, "fits", lambda loop: True)
    np.testing.assert_allclose(to_static(f)(X), f(X), atol=1e-9)


def test_kernels_of_constants_alone():
    def f():
        a = np.ones(5000)
        a[0] = 2
        for i in range(1, 5000):
            a[i] += a[i - 1]
        return a

    agrees(f)


def test_a_second_process_finds_the_program_in_the_persistent_cache(tmp_path):
    script = (
        "import tostatic, tests.backends.compiled_loops as t\n"
        "tostatic.to_static(t.rotates_until_it_returns)(t.X)"
    )
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    entries = []
    for seed in "12":
        environment = os.environ | settings | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=ROOT, check=True)
        entries.append(sorted(tmp_path.glob("*rotates*-cache")))
    assert len(entries[0]) == 1
    assert entries[1] == entries[0]
