"""What we assume of NumPy's private parts."""

import inspect

import numpy as np
import pytest

from tostatic.base import listener
from tostatic.base import numpy_internals as internals


def test_the_source_behind_a_function():
    source = internals.implementation(np.nanmean)
    assert inspect.isfunction(source) and source([1, np.nan, 3]) == 2
    assert source.__globals__["__name__"] == internals.NAN_FUNCTIONS_MODULE
    assert internals.implementation(np.sum).__globals__["__package__"] == internals.CORE_PACKAGE
    assert internals.implementation(np.add) is np.add


@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_the_source_behind_a_method(name):
    source, x = internals.source_of_method(name), np.arange(6.0).reshape(2, 3)
    assert inspect.isfunction(source)
    np.testing.assert_array_equal(source(x, 1), getattr(x, name)(1))


def test_a_default_that_is_left_out():
    assert type(inspect.signature(np.sum).parameters["initial"].default) is internals.NoValue


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("is_writeable", [True, False])
def test_the_bits_of_an_arrays_flags(order, is_writeable):
    x, both = np.ones((2, 3), order=order), internals.CONTIGUOUS_AND_WRITEABLE
    x.flags.writeable = is_writeable
    assert (x.flags.num & both == both) == (order == "C" and is_writeable)


def test_the_modes_of_an_errstate():
    state = np.errstate(all="ignore", divide="raise", under="warn", invalid="print")
    assert internals.modes_around(state(id)) == ["ignore", "raise", None, "warn", "print"]


def test_the_token_changes_with_the_modes():
    before = internals.token_of_modes()
    with np.errstate(over="raise"):
        assert internals.token_of_modes() is not before
    assert internals.token_of_modes() is before


def test_the_words_in_which_each_flag_is_logged():
    with listener.listening() as heard:
        np.array([1, 1e300, 1e-300, 0]) / np.array([0, 1e-300, 1e300, 0])
    assert [signal.kind for signal in heard] == list(listener.FLAGS)
