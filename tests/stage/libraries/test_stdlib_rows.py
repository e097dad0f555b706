"""Callees of the standard library that must not run while staging, and their pure neighbours."""

import abc
import collections
import dataclasses
import datetime
import decimal
import inspect
import itertools
import os
import posixpath
import re
import sys
import time

import numpy as np
import optax
import pytest

from tostatic import ConversionError, to_static


class Base(abc.ABC):  # noqa: B024
    pass


COUNTER = itertools.count()
MOMENT = time.gmtime(0)
PATHS = [posixpath.abspath, posixpath.realpath, posixpath.relpath, posixpath.islink]
PATHS += [posixpath.lexists, posixpath.ismount, posixpath.expanduser, posixpath.expandvars]
REFUSED = [
    *((function, "a") for function in PATHS),
    (inspect.getsource, Base),
    (inspect.currentframe,),
    (inspect.stack,),
    (datetime.datetime.now,),
    (datetime.date.today,),
    (decimal.getcontext,),
    (decimal.setcontext, None),
    (decimal.localcontext,),
    (Base.register, int),
    (itertools.count.__next__, COUNTER),
    (MOMENT.__reduce__,),
    (bytearray, 1),
    (hash, object()),
    (id, 1),
    (eval, "1"),
    (type, "New", (), {}),
    (os.getcwd,),
    (sys.getrecursionlimit,),
]
PURE = [
    (posixpath.basename, "a/b"),
    (inspect.isclass, int),
    (datetime.timedelta, 1),
    (datetime.date(2000, 1, 1).weekday,),
    (decimal.Decimal, "1.5"),
    (re.escape, "a.b"),
    (int.from_bytes, b"a"),
    (hash, 1),
]


def name_of(call):
    return call[0].__qualname__


@pytest.mark.parametrize("call", REFUSED, ids=name_of)
def test_a_callee_that_sees_the_world_is_refused(call):
    function, *args = call
    with pytest.raises(ConversionError, match="effects we do not know|address|calling `type`"):
        to_static(lambda: function(*args)).get_program()


@pytest.mark.parametrize("call", PURE, ids=name_of)
def test_a_pure_callee_runs_on_constants(call):
    function, *args = call
    assert to_static(lambda: function(*args))() == function(*args)


def test_a_dataclass_of_a_library_only_holds_its_fields():
    @dataclasses.dataclass
    class Holder:
        __module__ = optax.__name__
        item: object

    def function(x):
        return Holder(x).item is x

    assert to_static(function)(np.ones(2)) is True


def test_namedtuple_makes_a_class():
    def function(x):
        pair = collections.namedtuple("Pair", ["value", "def"], defaults=[2], rename=True)
        return pair(x)._replace(value=x * 2), pair.__module__

    compiled = to_static(function)
    (first, module), (second, _) = compiled(np.float64(1)), compiled(np.float64(2))
    assert (repr(first), module) == (repr(function(np.float64(1))[0]), __name__)
    assert second == (4, 2) and type(first) is not type(second)
