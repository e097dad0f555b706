"""The garbage collector's settings outlast a compilation."""

import gc
import os

import numpy as np
import pytest

from tests.api.callers import check_one_call, in_threads, running_peak
from tostatic import ConversionError, to_static


def test_compiling_puts_back_the_collectors_threshold():
    before = gc.get_threshold()
    in_threads(lambda n: check_one_call(to_static(running_peak), np.random.default_rng(n), 3), 4)
    with pytest.raises(ConversionError):
        to_static(lambda: os.getpgid(0))()
    assert gc.get_threshold() == before
