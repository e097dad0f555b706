"""Prints, warnings and log records, which depend on their caller."""

import contextlib
import io
import logging
import os
import sys
import warnings

import numpy as np

from tests.stage.changes import Holder, vector, with_nans
from tests.stage.scenario import scenario


def recording(kind):
    logger, records, handler = kind("recording"), [], logging.Handler()
    handler.emit = records.append
    logger.addHandler(handler)
    return logger, records


@scenario
def a_warning_that_is_shown_once(compiled):

    def f(x):
        warnings.warn("a", stacklevel=1)
        return 0

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("default")
        g = compiled(f)
        g(vector())
        g(vector())
        g(np.ones(2))
        g(vector())
    return len([k for k in w if str(k.message) == "a"])


@scenario
def a_filter_by_module(compiled):

    def f(x):
        warnings.warn("a", stacklevel=1)
        return 0

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", module=__name__)
        compiled(f)(vector())
    return len(w)


@scenario
def a_warning_at_the_callers_line(compiled):

    def h():
        warnings.warn("a", DeprecationWarning, stacklevel=2)

    def f(x):
        h()
        return 0

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        compiled(f)(vector())
    return [(os.path.basename(k.filename), k.lineno) for k in w]


@scenario
def print_and_write_keep_their_order(compiled):

    class Tee:
        def __init__(s):
            s.b = []

        def write(s, t):
            s.b.append(t)

        def flush(s):
            pass

    t = Tee()

    def f(x):
        sys.stdout.write("first")
        print("second")

    with contextlib.redirect_stdout(t):
        compiled(f)(vector())
    return t.b


@scenario
def format_sees_a_write(compiled):
    o = Holder(k=1.0)

    def f(x):
        o.k = x[2]
        print(f"{o.k}")
        t = f"{o.k}"
        o.k = 0.0
        return t

    return compiled(f)(vector())


@scenario
def print_has_the_callers_options(compiled):

    def f(a):
        for _ in range(3):
            a = np.tanh(a @ a)
            print(a[0, :2] / 7)

    o = np.get_printoptions()
    g = compiled(f)
    try:
        np.set_printoptions(precision=3)
        [g(np.ones((400, 400))) for _ in range(5)]
    finally:
        np.set_printoptions(**o)


@scenario
def a_log_record_names_its_caller(compiled):
    lg = logging.Logger("q")
    h = logging.StreamHandler(sys.stdout)
    h.setFormatter(
        logging.Formatter("%(funcName)s %(lineno)d %(module)s %(threadName)s %(message)s")
    )
    lg.addHandler(h)

    def inner(x):
        lg.warning("up", stacklevel=2)

    def f(x):
        lg.warning("v %s", x[0])
        inner(x)

    compiled(f)(with_nans())


@scenario
def a_logger_that_adds_a_level(compiled):

    class L(logging.Logger):
        def _log(self, level, msg, args, stacklevel=1, **k):
            super()._log(level, msg, args, stacklevel=stacklevel + 1, **k)

    lg, got = recording(L)
    compiled(lambda x: lg.info("a %s", x))(np.ones(2))
    return len(got)


@scenario
def write_with_a_keyword(compiled):

    class Out(io.TextIOBase):
        def __init__(self):
            self.parts = []

        def write(self, t, end=""):
            self.parts.append(t + end)

    o = Out()

    def f(x):
        o.write("abc", end="!")

    compiled(f)(1)
    return o.parts
