"""A function to call, and threads that call it at once."""

import concurrent.futures
import sys
import threading
import types

import numpy as np


def in_threads(work, count=8):
    barrier, interval = threading.Barrier(count), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-4)
    try:
        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            return list(pool.map(start, range(count)))
    finally:
        sys.setswitchinterval(interval)


def running_peak(x, stats):
    for i in range(1, len(x)):
        if x[i] < x[i - 1]:
            x[i] = x[i - 1]
    stats.total += x[-1]


def check_one_call(function, rng, size):
    x, stats = rng.random(size), types.SimpleNamespace(total=np.float64(1))
    expected = np.maximum.accumulate(x)
    function(x, stats)
    np.testing.assert_array_equal(x, expected)
    assert stats.total == 1 + expected[-1]
