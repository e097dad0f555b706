"""The compiler is imported when it is first needed, and a saved file does not need it."""

import subprocess
import sys
from pathlib import Path

import pytest

import tostatic

FILE = Path(__file__).with_name("version1.tostatic")
NO_COMPILER = """
compiler = ("tostatic.stage", "tostatic.transpile", "tostatic.numpy", "gast")
assert not [name for name in sys.modules if name.startswith(compiler)]
"""


def run(code):
    start = f"import sys, jax, numpy as np, tostatic\nfile = {str(FILE)!r}\n"
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)
    assert not done.returncode, done.stderr


def test_a_saved_file_runs_without_the_compiler():
    code = """
from tostatic.cli import main
loaded = tostatic.load(file)
loaded(np.ones((3, 2)))
loaded["describe"](np.arange(4.0), 1, "plain")
jax.grad(loaded["loss"])(jax.numpy.ones((3, 2)))
assert not main(["inspect", file])
assert set(tostatic.__all__) <= set(dir(tostatic)) and not hasattr(tostatic, "missing")
"""
    run(code + NO_COMPILER)


@pytest.mark.parametrize(
    "code",
    [
        "from tostatic import *; assert set(tostatic.__all__) <= set(globals())",
        "assert jax.jit(lambda x: tostatic.ops.equal(x, 1))(1) and tostatic.ops.equal(1, 1)",
        "import tostatic.api.function, tostatic.export.saving",  # As `pickle` would begin.
        "tostatic.load(file).save('again')",
    ],
)
def test_the_compiler_comes_by_any_way_in(code, tmp_path):
    run(f"import os; os.chdir({str(tmp_path)!r})\n{code}")


def test_every_public_name_is_there():
    assert all(hasattr(tostatic, name) for name in tostatic.__all__)
