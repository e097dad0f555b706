"""Runs an example with the switch on and off."""

import time

from tostatic import enable_to_static


def timed(function, arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compare(function, problem):
    """`problem()` gives fresh arguments."""
    _, first = timed(function, problem())
    result, compiled = timed(function, problem())
    with enable_to_static(False):
        expected, plain = timed(function, problem())
    print(f"compiled: {result}\nplain:    {expected}")
    print(f"{compiled * 1e3:.1f} ms against {plain * 1e3:.1f} ms, after {first:.1f} s to compile")
