"""Long functions, deep ones, and many threads."""

import concurrent.futures
import gc
import itertools
import linecache
import sys
import threading
import time
import warnings

import pytest

from tests.transpile import real_code
from tostatic.transpile.convert import conversion, convert
from tostatic.transpile.plain import Frame

SERIALS = itertools.count()


def define(body):
    name = f"<scale {next(SERIALS)}>"
    text, namespace = f"def f(x):  # {name}\n{body}\n", {}
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), namespace)
    return namespace["f"]


def ifs(count):
    return define("".join(f" if x > {i}:\n  x -= 1\n" for i in range(count)) + " return x")


def seconds(function):
    gc.disable()
    try:
        start = time.thread_time()
        conversion(function)
        return time.thread_time() - start
    finally:
        gc.enable()


def test_time_is_linear_in_the_source():
    def ratio():
        before, long, after = seconds(ifs(100)), seconds(ifs(1000)), seconds(ifs(100))
        return long / ((before + after) / 2)

    assert any(ratio() <= 12 for _ in range(5))  # A busy machine can spoil a trial.


@pytest.mark.parametrize(
    "body",
    [
        " if x < 0: return 0\n" + "".join(f" elif x == {i}: return -{i}\n" for i in range(250)),
        " match x:\n" + "".join(f"  case {i}: return -{i}\n" for i in range(250)),
        " return " + " + ".join("x" * 150),
    ],
    ids=["elif", "match", "sum"],
)
def test_a_long_chain(body):
    f, limit = define(body), sys.getrecursionlimit()
    assert convert(f, Frame)(249) == f(249)
    assert sys.getrecursionlimit() == limit
    sys.setrecursionlimit(limit + 5000)  # for `ast.unparse`, in the check
    try:
        real_code.check_printing(f)
    finally:
        sys.setrecursionlimit(limit)


def test_threads_share_one_conversion_and_leave_warnings_alone():
    functions, barrier = [ifs(5) for _ in range(20)], threading.Barrier(4)

    def work(_):
        barrier.wait()
        return [convert(f, Frame) for f in functions]

    filters, before, interval = warnings.filters, list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    for f, *converted in zip(functions, *results):
        assert all(g.__code__ is conversion(f).code and g(7) == f(7) for g in converted)
    assert warnings.filters is filters and filters == before
