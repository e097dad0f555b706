"""A forked process works, or says why it cannot."""

import multiprocessing
import subprocess
import sys
import warnings

import numpy as np
import pytest

from tostatic import ConversionError, to_static


@to_static
def total(x):
    result = 0.0
    for value in x:
        result += value
    return result


@pytest.mark.skipif(sys.platform != "linux", reason="only there is `fork` usual")
def test_a_forked_child_says_what_to_do():
    total(np.arange(5.0))
    with warnings.catch_warnings(action="ignore"):
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        for x in np.arange(5.0), np.arange(3000.0):
            with pytest.raises(ConversionError, match="spawn"):
                pool.apply_async(total, [x]).get(60)


@pytest.mark.skipif(sys.platform != "linux", reason="only there is `fork` usual")
def test_a_child_that_is_forked_before_the_first_call_works(tmp_path):
    (tmp_path / "main.py").write_text(
        "import multiprocessing, numpy, tostatic\n"
        "@tostatic.to_static\n"
        "def double(x): return x * 2\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    print(pool.apply(double, [numpy.arange(3)]))\n"
    )
    command = [sys.executable, tmp_path / "main.py"]
    assert subprocess.check_output(command, text=True, timeout=100) == "[0 2 4]\n"
