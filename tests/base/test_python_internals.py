"""What we assume of CPython's private parts."""

import abc
import collections
import contextlib
import ctypes
import dataclasses
import functools
import importlib
import inspect
import random
import signal
import struct
import subprocess
import sys
import types
import warnings

import pytest

from tests import ROOT
from tostatic.base import python_internals as internals

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(order=True, frozen=True)
class Point:
    x: int

    def __len__(self):
        return 1


@pytest.mark.parametrize("value", [[], (), "", b"", {}, 1, range(0), collections.UserDict(), None])
def test_the_flags_that_patterns_look_at(value):
    kind, flag = type(value), 0
    match value:
        case [*_]:
            flag = internals.SEQUENCE
        case {}:
            flag = internals.MAPPING
    with contextlib.suppress(TypeError):
        match value:
            case kind(_):
                flag |= internals.MATCHES_ITSELF
    every = internals.SEQUENCE | internals.MAPPING | internals.MATCHES_ITSELF
    assert kind.__flags__ & every == flag


def test_mutable_classes():
    kinds = Point, Pair, int, collections.deque, functools.partial
    assert list(filter(internals.is_mutable_class, kinds)) == [Point, Pair]


def test_the_mapping_behind_a_proxy():
    assert internals.mapping_behind(types.MappingProxyType(items := {1: 2})) is items


def test_the_types_of_what_the_library_makes():
    assert type(functools.cache(len)) is internals.Memoised
    assert type(contextlib.contextmanager(lambda: (yield))()) is internals.GeneratorManager
    assert type(vars(Pair)["left"]) is internals.TupleField
    assert Pair.right.__reduce__()[1][0] == 1
    assert type(Point.__dataclass_params__) is internals.DataclassParams
    assert "frozen" in internals.DataclassParams.__slots__
    assert internals.ABC_CACHE in vars(abc.ABC)


def test_the_constructors_that_the_library_calls(monkeypatch):
    """Staging serves these calls, so it knows their arguments."""
    calls = []
    monkeypatch.setattr(functools, internals.Memoised.__name__, lambda *x: calls.append(x) or x[0])
    monkeypatch.setattr(contextlib, internals.GeneratorManager.__name__, lambda *x: calls.append(x))
    monkeypatch.setattr(collections, internals.count_elements.__name__, lambda *x: calls.append(x))
    function = functools.lru_cache(3, True)(lambda: None)
    contextlib.contextmanager(function)(1, a=2)
    collections.Counter("ab")
    monkeypatch.undo()
    assert calls[0][:-1] == (function, 3, True)
    assert calls[1:] == [(function, (1,), {"a": 2}), (collections.Counter(), "ab")]


def test_generated_methods():
    names = "__init__", "__repr__", "__eq__", "__lt__", "__hash__", "__setattr__"
    assert all(internals.is_generated_method(getattr(Point, name)) for name in names)
    assert internals.is_generated_method(Pair.__new__)
    assert not internals.is_generated_method(Point.__len__)


@pytest.mark.parametrize(("name", "inner"), internals.C_MODULES.items())
def test_the_modules_of_c_code(name, inner):
    importlib.import_module(name)
    assert any(map(inspect.isbuiltin, vars(sys.modules[inner]).values()))


def test_the_raw_signal_module():
    assert internals.raw_signal.SIGINT == signal.SIGINT
    for name in ("default_int_handler", "set_wakeup_fd"):
        assert getattr(internals.raw_signal, name) is getattr(signal, name)
    assert internals.raw_signal.getsignal(2) == signal.getsignal(signal.SIGINT)


def test_the_filters_of_warnings_are_those_in_force():
    with warnings.catch_warnings():
        internals.warning_filters().insert(0, ("error", None, BytesWarning, None, 0))
        with pytest.raises(BytesWarning):
            warnings.warn("seen", BytesWarning, stacklevel=1)


def test_a_raise_statement_is_told_from_a_call_that_raises():
    with pytest.raises(ValueError) as stated:
        raise ValueError
    with pytest.raises(ValueError) as called:
        int("")
    assert internals.is_at_raise(stated.tb) and not internals.is_at_raise(called.tb)


@pytest.mark.skipif(sys.version_info < (3, 13, 3), reason="older Pythons keep it by file, or not")
def test_the_source_of_a_command():
    script = (
        "from tostatic.base.python_internals import interactive_source as source\n"
        "assert 'marker' in source((lambda: 0).__code__)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize("use", [len, lambda x: x.shape, lambda x: x[0], lambda x: 1j + x * 1j])
def test_an_error_tells_whether_it_is_about_none(use):
    for value in (None, object()):
        with pytest.raises((AttributeError, TypeError)) as caught:
            use(value)
        assert internals.is_about_none(caught.value) is (value is None)


def test_the_state_of_a_random_generator():
    (generator := random.Random(1)).gauss()
    _, (*words, position), spare = generator.getstate()
    fields = ctypes.string_at(id(generator) + internals.twister_offset(), 2500)
    assert struct.unpack("i624I", fields) == (position, *words)
    assert vars(generator) == {internals.SPARE_GAUSS: spare}


def test_the_fields_of_objects():
    def field(value, offset, kind):
        return kind.from_address(id(value) + offset).value

    number, items = 1.5, [0, 0, 0]
    assert field(number, internals.TYPE_AT, ctypes.c_size_t) == id(float)
    assert field(number, internals.VALUE_AT, ctypes.c_double) == number
    assert field(items, internals.VALUE_AT, ctypes.c_ssize_t) == len(items)


def test_a_frame_knows_which_closure_it_runs():
    def make(value):
        def generator():
            yield internals.function_of(sys._getframe()), value

        return generator, lambda: (internals.function_of(sys._getframe()), value)

    for generator, function in map(make, range(2)):
        assert next(generator())[0] is generator and function()[0] is function


def test_code_that_only_arranges_its_arguments():
    names = {}
    exec("def a(x, y=1): return (x, 2), y\ndef b(x): return x + 1\ndef c(): pass", names)
    assert [internals.only_arranges(names[x].__code__) for x in "abc"] == [True, False, True]


@pytest.mark.parametrize("options", [(None, False), (4, False), (4, True)])
def test_the_arguments_that_a_cache_remembers(options):
    function = functools.lru_cache(*options)(lambda *args, **kwargs: {"result": 0})
    function(1), function(2.5, 3), function(1, k=2)
    assert internals.cached_arguments(function) == [(1,), (2.5, 3)]


@pytest.mark.parametrize("kind", [list, tuple])
def test_the_addresses_of_items_are_their_ids(kind):
    items = kind(map(str, range(1000, 1300)))
    assert internals.item_addresses(items) == struct.pack("300P", *map(id, items))
    assert internals.item_addresses(kind()) == b""
