"""Compiles a function to a kernel, and compares it with the plain one."""

import copy
import tracemalloc

import numpy as np

from tostatic import to_static


def kernel_of(compiled):
    (executable, *_) = compiled._static.executables
    assert not isinstance(executable.by_kernel, Exception), executable.by_kernel
    return executable.by_kernel[0]


def agrees(function, *args):
    """To the bit, in the result or the exception, and in what is left in the arguments."""

    def outcome(function):
        own = copy.deepcopy(args)
        try:
            return function(*own), own
        except (IndexError, ValueError) as error:
            return (type(error), str(error)), own

    np.testing.assert_equal(outcome(compiled := to_static(function)), outcome(function))
    return kernel_of(compiled)


def peak_bytes(function, *args):
    """Of a warm call. A kernel's arrays are NumPy's, which tells `tracemalloc` of them."""
    function(*args)
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
