"""Which of NumPy's and SciPy's callees may run while staging."""

import pkgutil

import numpy as np
import pytest

from tests.agreement import agree
from tostatic import ConversionError, to_static
from tostatic.stage.core import callees
from tostatic.stage.core.callees import Effects

REFUSED = """load loadtxt genfromtxt fromfile fromregex
    get_printoptions set_printoptions printoptions seterrcall geterrcall setbufsize info show_config
    nested_iters memmap poly1d broadcast lib.format.open_memmap
    lib.npyio.DataSource ndarray.dump ndarray.tofile"""
NAMES = [f"numpy.{name}" for name in REFUSED.split()]


def test_callees_with_unknown_effects_are_refused_even_on_constants():
    calls_python = np.frompyfunc(print, 2, 1)
    for callee in [*map(pkgutil.resolve_name, NAMES), calls_python]:
        assert callees.row_of(callee).effects is Effects.UNKNOWN, callee
        with pytest.raises(ConversionError, match="whose effects we do not know"):
            to_static(lambda f=callee: f(np.ones(2), 1))()
    with pytest.raises(ConversionError, match="whose effects we do not know"):
        to_static(lambda: calls_python.reduce(np.ones(2)))()


@pytest.mark.parametrize(
    "name",
    """numpy.add numpy.add.reduce numpy.sum numpy.roots numpy.float32 numpy.ndarray.sum
    numpy.linalg.inv numpy.polynomial.legendre.leggauss scipy.special.erf
    scipy.linalg.solve""".split(),  # noqa: SIM905
)
def test_callees_that_only_compute_are_pure(name):
    assert callees.row_of(pkgutil.resolve_name(name)).effects is Effects.PURE


def test_a_run_time_value_for_a_file_gets_its_own_reason():
    with pytest.raises(ConversionError, match="uses a file"):
        to_static(lambda x: x.tofile("never written"))(np.ones(2))


def test_a_ufunc_of_constants_with_a_large_array_that_is_no_plain_argument():
    def function():
        return np.add(1.0, 2.0, out=np.zeros(20000)), np.add(1.0, [np.zeros(20000)])

    agree(function, lambda: [()])
