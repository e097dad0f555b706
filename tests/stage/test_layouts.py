"""A new array comes back in the order that NumPy gives it, which decides what is a view of it."""

import numpy as np
import pytest

import tostatic

C = np.arange(24.0).reshape(2, 3, 4)


def filled_in_a_loop(m):
    out = np.zeros(m.shape, order="F")
    for i in range(int(m.max()) % 2 + 1):
        out[i] = m[i]
    return out


def written_through_a_reshape(m):
    doubled = m * 2
    doubled.reshape(-1)[0] = 7
    return doubled


FUNCTIONS = {
    "asfortranarray": lambda m: np.asfortranarray(m + 1),
    "copy": lambda m: m.copy("F"),
    "ufunc": lambda m: np.sqrt(m) * m.max(),
    "broadcast": lambda m: m + m[0, 0],
    "transposed": lambda m: m.T * 2,
    "two orders": lambda m: m + C,
    "astype": lambda m: m.astype(np.float32),
    "zeros_like": lambda m: np.zeros_like(m),
    "where": lambda m: np.where(m > 3, m, 0),
    "view of it": lambda m: (m * 2)[1:, ::2],
    "loop": filled_in_a_loop,
    "write": written_through_a_reshape,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_strides_are_numpys(name):
    compiled = tostatic.to_static(FUNCTIONS[name])
    for m in (np.asfortranarray(C), C.swapaxes(0, 1).copy().swapaxes(0, 1)):
        got, wanted = compiled(m), FUNCTIONS[name](m)
        assert got.strides == wanted.strides and np.array_equal(got, wanted)


def test_in_a_saved_program(tmp_path):
    spec = [tostatic.InputSpec([None, 3, 4], "float64")]
    tostatic.save(FUNCTIONS["asfortranarray"], tmp_path / "file", spec)
    got = tostatic.load(tmp_path / "file")(C)
    assert got.flags.f_contiguous and np.array_equal(got, C + 1)
