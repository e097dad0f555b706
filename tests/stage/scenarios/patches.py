"""Functions and methods that are replaced between calls."""

import functools
import logging
import math
import random
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tests.stage.changes import vector, within
from tests.stage.scenario import refused, scenario


@scenario
def a_patched_function_of_numpy(compiled):

    def f(x):
        return x + np.random.normal(size=3)

    np.random.seed(0)
    return within(compiled, f, mock.patch("numpy.random.normal", lambda size: np.zeros(size)))


@scenario
def a_patch_at_the_first_call(compiled):

    def f(x):
        return x + np.random.rand()

    g = compiled(f)
    np.random.seed(0)
    with mock.patch("numpy.random.rand", lambda: 0.5):
        a = g(vector())
    return (a, g(vector()))


@scenario
def a_patched_function_of_math(compiled):

    def f(x):
        return x * math.sqrt(4.0)

    return within(compiled, f, mock.patch("math.sqrt", lambda v: 7.0))


@scenario
def a_patched_builtin(compiled):
    seen = []

    def f(x):
        print("hi")
        return x

    return (within(compiled, f, mock.patch("builtins.print", lambda *a: seen.append(a))), seen)


@scenario
def a_replaced_print_that_reads_state(compiled):

    def f(x):
        print("hi", x[0])

    o = print
    st = SimpleNamespace(master=True)

    def p(*a, **k):
        if st.master:
            o("[0]", *a, **k)

    with mock.patch("builtins.print", p):
        g = compiled(f)
        g(vector())
        st.master = False
        g(vector())


@scenario
def a_patched_method_of_a_generator(compiled):
    r = random.Random(1)

    def f(x):
        return x * r.random()

    return within(compiled, f, mock.patch.object(r, "random", lambda: 2.0))


@scenario
def a_patched_method_of_a_logger(compiled):
    log = logging.getLogger("h2a")
    seen = []

    def f(x):
        log.info("a")
        return x

    with mock.patch.object(log, "info", lambda m: seen.append(m)):
        compiled(f)(vector())
    return seen


@refused("update_wrapper")
def renaming_an_outside_function(compiled):

    def a():
        pass

    def b():
        pass

    def f(x):
        if x[0] > 5:
            functools.update_wrapper(a, b)
        return x

    compiled(f)(vector())
    return a.__name__
