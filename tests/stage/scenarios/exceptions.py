"""Exceptions, their fields and their chains, as the caller sees them."""

import sys
from types import SimpleNamespace

from tests.stage.changes import outcome, vector
from tests.stage.scenario import refused, scenario
from tostatic import host_call


@refused("caller is handling")
def the_callers_exception(compiled):

    def f(a):
        return sys.exc_info()[0] is None

    g = compiled(f)
    r = g(vector())
    try:
        raise ZeroDivisionError
    except Exception:
        return (r, g(vector()))


@scenario
def the_callers_exception_ends_the_chain(compiled):

    def f(a):
        try:
            if a[0] > 0:
                raise KeyError(1)
        except KeyError:
            raise ValueError(2)  # noqa: B904

    try:
        raise ZeroDivisionError
    except Exception:
        try:
            compiled(f)(vector())
        except ValueError as e:
            return (type(e.__context__).__name__, type(e.__context__.__context__).__name__)


@scenario
def the_fields_of_an_os_error(compiled):

    def f(x):
        try:
            if x[0] > 0:
                raise OSError(2, "no")
        except OSError as e:
            return (e.errno, e.strerror, str(e))

    return compiled(f)(vector())


@scenario
def the_name_of_an_import_error(compiled):

    def f(x):
        if x[0] > 0:
            raise ImportError("m", name="q")

    try:
        compiled(f)(vector())
    except ImportError as g:
        return (g.name, g.msg, str(g))


@scenario
def an_interrupt_on_the_host_runs_finally(compiled):
    s = SimpleNamespace(done=False)

    def h():
        raise KeyboardInterrupt

    def f(x):
        try:
            host_call(h)
        finally:
            s.done = True
            print("cleanup")

    return (outcome(compiled(f), vector()), s)
