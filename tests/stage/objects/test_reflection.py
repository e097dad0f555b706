"""What a program has learnt by importing, or by looking at a class, is checked on each call."""

import abc
import dataclasses
import enum
import inspect
import sys
import types
import typing

import jax
import numpy as np
import pytest

from tostatic import ConversionError, host_call, to_static

X = np.ones(1)


def scaled_if_installed(x):
    try:
        import optional_scaler
    except ImportError:
        return x
    return x * optional_scaler.FACTOR


def scaled_by_name(x):
    try:
        from optional_scaler import FACTOR
    except ImportError:
        return x
    return x * FACTOR


@pytest.mark.parametrize("function", [scaled_if_installed, scaled_by_name])
def test_a_module_that_is_installed_mocked_and_removed(function, tmp_path, monkeypatch):
    compiled = to_static(function)
    assert compiled(X) == 1
    (tmp_path / "optional_scaler.py").write_text("FACTOR = 2.0")
    monkeypatch.syspath_prepend(tmp_path)
    assert compiled(X) == 2
    sys.modules["optional_scaler"] = mock = types.ModuleType("optional_scaler")
    mock.FACTOR = 3.0
    assert compiled(X) == 3
    sys.modules["optional_scaler"] = None
    assert compiled(X) == 1
    del sys.modules["optional_scaler"]


LOOKS = {
    "name": (lambda kind: kind.__name__, lambda kind: setattr(kind, "__name__", "Other")),
    "repr": (lambda kind: str([kind]), lambda kind: setattr(kind, "__qualname__", "Other")),
    "dir": (lambda kind: dir(kind)[-1], lambda kind: setattr(kind, "step", 1)),
    "annotations": (
        lambda kind: list(kind.__annotations__),
        lambda kind: kind.__annotations__.update(size=int),
    ),
    "default": (
        lambda kind: kind().rate,
        lambda kind: setattr(kind.__init__, "__defaults__", (5,)),
    ),
    "signature": (
        lambda kind: inspect.signature(kind.scaled).parameters["by"].default,
        lambda kind: setattr(kind.scaled, "__defaults__", (5,)),
    ),
}


@pytest.mark.parametrize("name", LOOKS)
def test_a_class_that_changes(name):
    @dataclasses.dataclass
    class Config:
        rate: float = 1.0

        def scaled(self, by=2):
            return self.rate * by

    look, change = LOOKS[name]
    compiled = to_static(look)
    before = compiled(Config)
    assert compiled(Config) == before == look(Config) and len(compiled.programs) == 1
    change(Config)
    assert compiled(Config) == look(Config) != before


def test_the_class_that_a_call_defines_does_not_keep_what_the_last_caller_did():
    @to_static
    def counter():
        class Counter:
            count = 0

            def bump(self):
                type(self).count += 1
                return self.count

        return Counter()

    assert [counter().bump() for _ in range(3)] == [1, 1, 1]


def with_classes(x, tell):
    @dataclasses.dataclass(frozen=True)
    class Point:
        x: float

    class Pair(typing.NamedTuple):
        first: float

    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self):
            return 1

    class Square(Shape):
        def area(self):
            return super().area(), Square

    points = []
    while len(points) < x[0] + 1:
        points.append(Point(x[0]))
    host_call(tell, Square)
    return points, Pair(x[0]), Square(), Shape


def test_each_call_makes_its_own_classes():
    def seen(function):
        told = []
        first, second = (function(X, lambda kind: told.append(kind)) for _ in range(2))
        points, pair, square, shape = first
        with pytest.raises(dataclasses.FrozenInstanceError):
            points[0].y = 1
        shape.note = 1
        return [
            [type(a) is type(b) for a, b in zip((points[0], pair), (second[0][0], second[1]))],
            (points[0] == points[1], points == second[0], repr(points), repr(pair)),
            (square.area() == (1, type(square)), square.note, hasattr(second[2], "note")),
            (told == [type(square), type(second[2])], inspect.isabstract(shape)),
        ]

    compiled = to_static(with_classes)
    assert seen(compiled) == seen(with_classes) and len(compiled.programs) == 1


def test_a_class_that_cannot_be_copied_must_stay_inside():
    def sign(x, as_text):
        class Sign(enum.Enum):
            PLUS = 1

        return str([Sign.PLUS, x]) if as_text else Sign.PLUS

    assert to_static(sign)(X, True) == sign(X, True)
    with pytest.raises(ConversionError, match="Define it outside"):
        to_static(sign)(X, False)


def test_the_text_of_a_constant_follows_its_class():
    style = types.SimpleNamespace(mark="#", shown=0)

    class Tag(str):
        def __str__(self):
            return style.mark + self

        def __repr__(self):
            style.shown += 1
            return str(style.shown)

        def __eq__(self, other):
            return self.lower() == other.lower()

    compiled = to_static(lambda tag: str(tag).upper() == "#A" or "-".join([tag, tag]))
    assert compiled(Tag("a")) is True
    style.mark = "@"
    assert [compiled(Tag("a")), compiled(Tag("A"))] == ["a-a", "A-A"]
    counted = to_static(lambda tag: repr(tag))
    assert [counted(Tag("a")) for _ in range(2)] == ["1", "2"]


@pytest.mark.parametrize("prefix", ["__", "_hidden"])
def test_a_getattribute_with_effects(prefix):
    reads = []

    class Recorded:
        rate = 2

        def __getattribute__(self, name):
            if not name.startswith(prefix):
                reads.append(name)
            return super().__getattribute__(name)

    compiled = to_static(lambda config: config.rate)
    if prefix == "__":
        assert [compiled(Recorded()) for _ in range(2)] == [2, 2] and reads == ["rate"] * 2
        return
    with pytest.raises(ConversionError, match="Leave special names out"):
        compiled(Recorded())


def test_each_call_makes_its_own_objects_and_keys():
    class Node:
        pass

    @to_static
    def tagged(x):
        token, node = object(), Node()
        return token, node, {token: x, node: x}

    first, second = tagged(X), tagged(X)
    assert first[0] is not second[0] and len(tagged.programs) == 1
    for token, node, table in (first, second):
        assert list(table) == [token, node]


def test_the_text_of_a_scalar_follows_the_print_options():
    compiled = to_static(lambda: repr(np.float64(2)))
    assert compiled() == "np.float64(2.0)"
    with np.printoptions(legacy="1.25"):
        assert compiled() == "2.0"


def test_the_x64_setting_reads_as_the_callers():
    def read():
        return jax.config.jax_enable_x64, jax.config.x64_enabled, jax.enable_x64.value

    compiled = to_static(read)
    assert compiled() == (False,) * 3
    with jax.enable_x64(True):
        assert compiled() == (True,) * 3
