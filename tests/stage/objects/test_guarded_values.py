"""Outside values of unusual classes: a later call must see what has changed, and only that."""

import collections
import enum

import numpy as np
import pytest

from tostatic import ConversionError, to_static


class Colour(enum.Enum):
    RED = 1


class Pair(tuple):
    pass


class Window(collections.deque):
    pass


class Proxy:
    def __init__(self, target):
        self.target = target

    @property
    def __class__(self):
        return type(self.target)

    def __getattr__(self, name):
        return getattr(self.target, name)

    def __add__(self, other):
        return self.target + other


def test_a_string_that_a_library_or_an_enum_holds_is_found_again():
    read = to_static(lambda: (np.__version__, Colour.RED.label))
    for label in ("dark red", "dark red", "light red"):
        Colour.RED.label = label
        assert read() == (np.__version__, label)


def test_a_tuple_that_gains_an_attribute_is_seen_to():
    read, pair = to_static(lambda x: getattr(x, "label", None)), Pair((1, 2))
    assert read(pair) is None
    pair.label = "new"
    assert read(pair) == "new"


def test_the_limit_of_a_subclass_of_deque_is_guarded():
    show = to_static(lambda x: f"{x}")
    for window in (Window([1], 1), Window([1], 2)):
        assert show(window) == f"{window}"


@pytest.mark.parametrize("target", [np.float64(1), np.ones(2)])
def test_a_proxy_of_an_array_may_be_held_but_not_used(target):
    assert to_static(lambda x: 1)(Proxy(target)) == 1
    with pytest.raises(ConversionError, match="a Proxy and no plain array"):
        to_static(lambda x: x + 1)(Proxy(target))
