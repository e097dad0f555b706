"""What we assume of NumPy's private parts."""

import ctypes
import inspect
import platform
import struct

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


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_function_that_searches_a_row(name):
    x, found = np.array([2.0, 3.0, 1.0, 2.5]), ctypes.c_ssize_t()
    kind = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)
    kind(internals.search_function(name, x.dtype))(x.ctypes.data, 4, ctypes.addressof(found), 0)
    assert found.value == getattr(x, name)()


def test_the_modes_of_copying():
    assert {x.name for x in internals.CopyMode} == {"ALWAYS", "NEVER", "IF_NEEDED"}
    assert internals.CopyMode.ALWAYS and not internals.CopyMode.NEVER


def test_a_default_that_is_left_out():
    assert type(inspect.signature(np.sum).parameters["initial"].default) is internals.NoValue


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("is_writeable", [True, False])
def test_the_bits_of_an_arrays_flags(order, is_writeable):
    x, both = np.ones((2, 3), order=order), internals.USUAL_FLAGS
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


def test_a_sampler_draws_from_a_bit_generator():
    rng = np.random.default_rng(1)
    normal = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)
    address = internals.bitgen_address(rng.bit_generator)
    drawn = normal(internals.sampler("random_standard_normal"))(address), rng.random()
    twin = np.random.default_rng(1)
    assert drawn == (twin.standard_normal(), twin.random()) and not internals.sampler("random_none")


def test_the_state_of_a_legacy_generator():
    state = np.random.RandomState(bits := np.random.PCG64(1))
    assert internals.bit_generator_of(state) is bits
    if (offset := internals.legacy_state_offset()) is None:
        assert platform.machine() != "x86_64"  # Elsewhere, compilers fuse products with sums.
        return
    state.randn()
    _, has_gauss, gauss = struct.unpack("Pid", ctypes.string_at(id(state) + offset, 24))
    assert (has_gauss, gauss) == (1, state.randn())


def test_a_ufuncs_inner_loop_can_be_called():
    x, out, word = np.eye(2) * 4, np.zeros((2, 2)), ctypes.c_size_t
    dtypes = (x.dtype, x.dtype)
    _, (loop, context, extra) = internals.strided_loop(internals.linalg_loop("inv"), dtypes)
    rows = [x.ctypes.data, out.ctypes.data], [1, 2], [0, 0, *x.strides, *out.strides]
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)(loop)
    assert call(context, *((word * len(row))(*row) for row in rows), extra) == 0
    assert out.tolist() == [[0.25, 0], [0, 0.25]]


def test_the_c_functions_are_where_we_look():
    found = internals.c_functions()
    copy = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_int)
    assert found["PyArray_Type"] == id(np.ndarray)
    assert copy(found["PyArray_NewCopy"])(np.arange(6).reshape(2, 3).T, 0).flags.c_contiguous


def test_a_resize_to_as_many_elements_keeps_the_data_where_it_is():
    found, array, pointer = internals.c_functions(), np.arange(6.0), ctypes.c_void_p
    size = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object)(found["PyArray_Size"])
    resize = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 2, pointer, *[ctypes.c_int] * 2)
    address, lengths = array.ctypes.data, np.array([2, 3])
    shape = np.array([lengths.ctypes.data, 2])
    resize(found["PyArray_Resize"])(array, shape.ctypes.data, 0, 0)
    assert (array.ctypes.data, array.strides, size(array)) == (address, (24, 8), 6)


def test_a_quiet_call_leaves_the_modes_as_they_were():
    with np.errstate(all="raise"):
        assert internals.call_quietly(np.divide, [1.0, 0.0], {}) == np.inf
        assert np.geterr()["divide"] == "raise"
